//! Follows the order of a process's work, and keeps the work that may still be running.
//!
//! The program's own locks and joins are not in the trace, so what one thread has waited for counts for all threads.

use super::buffers::BufferId;
use super::kernel_call::KernelCall;
use super::site::Site;
use super::touches::Touch;
use super::visit::Visit;
use crate::follow::{Numbered, StreamId};
use crate::source::Source;
use hiptape_formats::api::{Action, MemoryKind, Region};
use hiptape_formats::bytes::word;
use hiptape_formats::ids::Seq;
use hiptape_formats::trace::Content;
use hiptape_state::order::{Clock, Lane, Launch, Order, Point, Tick};
use hiptape_state::{Graph, Step, Stream};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use std::sync::Arc;

const MAX_LANES: usize = 256;
/// A lane keeps its oldest and its newest unfinished work, and drops what lies between.
const MAX_PENDING: usize = 1024;
const MIN_KEPT: usize = 64;
/// With more host functions set or waiting to run, all are forgotten.
const MAX_HOST_FUNCTIONS: usize = 1 << 12;

/// Calls count in the order of their entries, as if none overlapped.
fn tick(seq: Seq) -> Tick {
    seq.0 + 1
}

/// Where a call's work stands in the order.
pub fn point(seq: Seq, lane: Lane, node: Option<Seq>) -> Point {
    Point { lane, entered: tick(seq), returned: tick(seq), node }
}

/// Work that the program has not waited for.
#[derive(Clone)]
pub struct PendingWork {
    pub site: Site,
    pub stream: StreamId,
    pub job: WorkKind,
}

#[derive(Clone)]
pub enum WorkKind {
    /// With the first few allocations that it was handed.
    Memory {
        is_kernel: bool,
        buffers: [Option<BufferId>; 6],
        kernel: Option<Arc<KernelCall>>,
    },
    Graph(Arc<Graph>),
    /// The first that a kernel of RCCL's runs.
    Collective(Numbered),
    HostFunction,
    WaitForValue,
}

impl PendingWork {
    /// `kernel scale (#12) in stream 1`
    pub fn name(&self, source: &Source) -> String {
        let what = match &self.job {
            WorkKind::Collective(run) => {
                let call = Site::of_request(&run.request).call(source);
                return format!("{call} {} ({}; {})", in_stream(self.stream), run.what(), run.place());
            }
            WorkKind::HostFunction => "the host function of ",
            _ => "",
        };
        format!("{what}{} {}", self.site.name(source), in_stream(self.stream))
    }
}

/// `in stream 1`, or `in the null stream`
pub fn in_stream(stream: StreamId) -> String {
    format!("in {}{stream}", if matches!(stream, StreamId::Null { .. }) { "the " } else { "" })
}

#[derive(Clone)]
struct Queue {
    /// `None` once a later stream may have its handle.
    stream: Option<Stream>,
    id: StreamId,
    pending: VecDeque<PendingWork>,
}

#[derive(Clone, Default)]
pub struct Queues {
    order: Order<MAX_LANES>,
    /// By lane.
    queues: Vec<Queue>,
    /// The last work that was queued, if that is a graph with event nodes or host nodes.
    launch: Option<Box<Launch>>,
    /// What the program has waited for, and what device times show to have finished.
    finished: Clock,
    /// What the program can have learnt to be finished because a host function ran. JAX never waits in another way.
    announced: Clock,
    /// The id of the host function that each call has put in a node, and what the next runs of each come after.
    host_nodes: FxHashMap<Seq, u64>,
    host_runs: FxHashMap<u64, VecDeque<Clock>>,
    host_runs_kept: usize,
    /// When the last of the host functions that have begun ends.
    host_runs_end_ns: u64,
    /// The same for the waits that have begun.
    waits_end_ns: u64,
    /// The last call whose work could tell the program or another stream how far its stream has got, unseen by HIP.
    last_signal: Option<Seq>,
    /// Work may be held up by something that the trace does not show.
    has_gates: bool,
}

impl Queues {
    /// Whether earlier work and the last that was queued may run in either order.
    pub fn are_unordered(&self, old: &Point, new: &Point) -> bool {
        let is_covered = || match self.launch.as_ref().zip(new.node) {
            Some((launch, node)) => launch.start_of(node).covers(old),
            None => self.order.work_on(new.lane).covers(old),
        };
        !self.is_awaited(old) && !is_covered() && !self.order.is_held_up(old)
    }

    pub fn is_awaited(&self, point: &Point) -> bool {
        self.order.finished().covers(point) || self.announced.covers(point)
    }

    /// Whether flags in memory or another process could order later work after this call's.
    pub fn may_hide_order_since(&self, seq: Seq) -> bool {
        self.has_gates || self.last_signal >= Some(seq)
    }

    /// Such a one counts as awaited already, and yet holds its stream up.
    pub fn is_host_function_running(&self, visit: &Visit) -> bool {
        visit.seen.call.start_ns < self.host_runs_end_ns
    }

    /// Whether one has run since then, or is still to.
    pub fn has_host_function_since(&self, time_ns: u64) -> bool {
        time_ns < self.host_runs_end_ns || self.host_runs.values().any(|runs| !runs.is_empty())
    }

    /// Another thread's wait counts from its entry, so the work that it waits for may in truth still be running.
    pub fn is_wait_running(&self, visit: &Visit) -> bool {
        visit.seen.call.start_ns < self.waits_end_ns
    }

    pub fn stream(&self, lane: Lane) -> StreamId {
        self.queues[lane.index()].id
    }

    /// The unfinished work that `picks` takes, in the order of its calls.
    fn picked(&self, picks: impl Fn(&Point) -> bool) -> Vec<&PendingWork> {
        let mut all = Vec::new();
        for (lane, queue) in self.order.lanes().zip(&self.queues) {
            let open = queue.pending.iter().map(|pending| (pending, point(pending.site.seq, lane, None)));
            all.extend(
                open.filter(|(_, point)| !self.order.finished().covers(point) && picks(point))
                    .map(|(pending, _)| pending),
            );
        }
        all.sort_by_key(|pending| pending.site.seq);
        all
    }

    /// Work that has no device time either, in the order of its calls. With a clock, only what it covers some of.
    pub fn pending(&self, covered_by: Option<&Clock>) -> Vec<&PendingWork> {
        self.picked(|point| !self.finished.covers(point) && covered_by.is_none_or(|clock| clock.covers_any_of(point)))
    }

    /// Work that has a device time, but that the program has not waited for. The latest first.
    pub fn timed(&self) -> Vec<&PendingWork> {
        self.picked(|point| self.finished.covers(point)).into_iter().rev().collect()
    }

    /// Follows what a call says about order beside the work that it queues.
    pub fn note_event(&mut self, visit: &Visit) {
        let (seen, seq) = (visit.seen, visit.site.seq);
        if !seen.function.is_entry_point() {
            let start = self.host_runs.get_mut(&word(seen.call.args)).and_then(VecDeque::pop_front);
            start.into_iter().for_each(|start| self.announced.join(&start));
            self.host_runs_end_ns = self.host_runs_end_ns.max(visit.end_ns());
        }
        for step in seen.steps {
            match step.action {
                Action::SharesEvent => self.has_gates = true,
                Action::CallsHost { .. } if !step.runs() => {
                    if self.host_nodes.len() == MAX_HOST_FUNCTIONS {
                        self.host_nodes.clear();
                    }
                    self.host_nodes.extend(host_function_of(visit).map(|id| (seq, id)));
                }
                _ => {}
            }
        }
    }

    /// Follows a step that runs, and returns its lane if it is work. Device times after `fault_ns` prove nothing.
    pub fn enqueue(
        &mut self,
        visit: &Visit,
        step: &Step,
        (touches, kernel): (&[Touch], Option<&Arc<KernelCall>>),
        fault_ns: u64,
    ) -> Option<Lane> {
        if !step.action.is_work() && touches.is_empty() {
            return None;
        }
        let (seen, now) = (visit.seen, tick(visit.site.seq));
        let mut placed =
            self.order.place(&seen.process.state, &seen.steps[seen.steps.element_offset(step)?..], &[], now, &());
        self.order.commit(&mut placed, now);
        self.launch = placed.launch;
        let lane = placed.point.lane;
        self.open(visit, lane, step.stream);
        let job = self.take_in(visit, lane, &step.action, touches, kernel);
        let has_run = !seen.work.is_empty()
            && seen.work.iter().all(|work| work.ran_ns.as_ref().is_some_and(|ran| ran.end < fault_ns));
        if has_run {
            self.finished.join(self.order.work_on(lane));
        }
        let (queue, awaited) = (&mut self.queues[lane.index()], self.order.finished().tick(lane));
        while queue.pending.pop_front_if(|oldest| tick(oldest.site.seq) <= awaited).is_some() {}
        if let Some(job) = job {
            if queue.pending.len() == MAX_PENDING {
                let running = queue.pending.partition_point(|old| tick(old.site.seq) <= self.finished.tick(lane));
                let timed = running.saturating_sub(MIN_KEPT);
                queue.pending.drain(if timed > MIN_KEPT { 0..timed } else { 3 * MIN_KEPT..MAX_PENDING / 2 });
            }
            queue.pending.push_back(PendingWork { site: visit.site, stream: queue.id, job });
        }
        Some(lane)
    }

    fn open(&mut self, visit: &Visit, lane: Lane, stream: Stream) {
        if self.queues.get(lane.index()).is_none_or(|queue| queue.stream != Some(stream)) {
            let id = visit.seen.process.stream_id(visit.seen.model(), stream);
            let queue = Queue { stream: Some(stream), id, pending: VecDeque::new() };
            match self.queues.get_mut(lane.index()) {
                Some(old) => *old = queue,
                None => self.queues.push(queue),
            }
        }
    }

    fn take_in(
        &mut self,
        visit: &Visit,
        lane: Lane,
        action: &Action,
        touches: &[Touch],
        kernel: Option<&Arc<KernelCall>>,
    ) -> Option<WorkKind> {
        let state = &visit.seen.process.state;
        let is_private = |region: &Region| {
            let found = state.allocations.find(region.base);
            found.is_some_and(|found| matches!(found.kind, MemoryKind::Device | MemoryKind::Pool))
        };
        let can_signal = match action {
            Action::Copies(copy) => !is_private(&copy.dst),
            Action::Fills(region) => !is_private(region),
            // A library's kernel sets no flag but in the memory that it is handed.
            Action::Launches { .. } if touches.iter().any(Touch::is_operand) => {
                !touches.iter().all(|touch| is_private(&Region::linear(touch.start, 1)))
            }
            Action::RecordsEvent { .. } | Action::WaitsForEvent { .. } | Action::Frees { .. } => false,
            _ => true,
        };
        if can_signal {
            self.last_signal = Some(visit.site.seq);
        }
        let memory = |is_kernel| WorkKind::Memory {
            is_kernel,
            buffers: std::array::from_fn(|index| touches.get(index).map(|touch| touch.buffer)),
            kernel: kernel.cloned(),
        };
        match *action {
            Action::Launches { .. } if let Some((_, run)) = visit.seen.exchanges.carried.first() => {
                Some(WorkKind::Collective(run.clone()))
            }
            Action::Launches { .. } => Some(memory(true)),
            _ if visit.seen.is_networks => None,
            Action::Copies(_) | Action::Fills(_) => Some(memory(false)),
            Action::CallsHost { .. } => {
                let start = self.order.work_on(lane).clone();
                host_function_of(visit).into_iter().for_each(|id| self.expect_run(id, start.clone()));
                Some(WorkKind::HostFunction)
            }
            Action::WaitsForValue(_) => {
                self.has_gates = true;
                Some(WorkKind::WaitForValue)
            }
            Action::LaunchesGraph { exec } => {
                self.has_gates |= self.launch.as_ref().is_some_and(|launch| launch.hides_order);
                let nodes = self.launch.iter().flat_map(|launch| &launch.host_nodes);
                let runs = nodes.filter_map(|node| Some((*self.host_nodes.get(&node.node)?, node.start.clone())));
                runs.collect::<Vec<_>>().into_iter().for_each(|(id, start)| self.expect_run(id, start));
                state.graphs.get(exec).cloned().map(WorkKind::Graph)
            }
            _ => None,
        }
    }

    fn expect_run(&mut self, id: u64, start: Clock) {
        self.host_runs_kept += 1;
        if self.host_runs_kept >= MAX_HOST_FUNCTIONS {
            self.host_runs.retain(|_, runs| !runs.is_empty());
            self.host_runs_kept = self.host_runs.values().map(VecDeque::len).sum();
            if self.host_runs_kept > MAX_HOST_FUNCTIONS / 2 {
                (self.host_runs, self.host_runs_kept) = Default::default();
            }
        }
        self.host_runs.entry(id).or_default().push_back(start);
    }

    /// Follows what a call that succeeded has waited for.
    pub fn wait(&mut self, visit: &Visit) {
        if let Some(clock) = self.awaited_by(visit) {
            self.waits_end_ns = self.waits_end_ns.max(visit.end_ns());
            self.order.finish(&clock);
            self.finished.join(&clock);
        }
        self.order.follow(visit.seen.steps);
        for step in visit.seen.steps {
            if let Action::CreatesStream { stream: handle, .. } = step.action {
                self.queues
                    .iter_mut()
                    .for_each(|queue| _ = queue.stream.take_if(|old| *old == Stream::Created { handle }));
            }
        }
    }

    /// The work that must finish before a call returns. `None` if it is no wait.
    pub fn awaited_by(&self, visit: &Visit) -> Option<Clock> {
        let streams = &visit.seen.process.state.streams;
        let clocks = visit.seen.waits.iter().map(|awaited| self.order.work_in(awaited.scope, streams));
        clocks.reduce(|mut all, clock| {
            all.join(&clock);
            all
        })
    }
}

/// The id of the host function that a call hands to HIP.
fn host_function_of(visit: &Visit) -> Option<u64> {
    let mut blocks = visit.seen.call.inputs.iter();
    blocks.find_map(|block| if let Content::HostFunction(id) = block.content { Some(id) } else { None })
}
