//! Finds the last call, up to a chosen one, before which a checkpoint can stand.
//!
//! A replay finishes all queued work there. That changes nothing for work that stays on the device. Work that the CPU
//! has a part in must have been waited for, since the trace tells of that part only in later calls.

use crate::calls::for_each_in;
use anyhow::Result;
use hiptape_formats::api::{Action, Function, MemoryKind, Purpose};
use hiptape_formats::ids::{ProcessId, Seq, ThreadId};
use hiptape_formats::status::is_gpu_fault;
use hiptape_formats::trace::{Call, Content, Trace, Unseen};
use hiptape_state::order::{Clock, Order, Point};
use hiptape_state::{Group, State, Step, Walk};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;

#[derive(Clone, Copy)]
pub struct Moment {
    /// The first call that is kept.
    pub seq: Seq,
    /// What stands in the way of a later one.
    pub obstacle: Option<&'static str>,
}

#[derive(Default)]
struct Process {
    walk: Walk,
    underway: Underway,
    /// Its last call that a checkpoint can stand before, and its first since all processes were quiet at once.
    quiet: Option<Seq>,
    after_all_quiet: Option<Seq>,
    /// It has a call at the chosen one or later.
    last_obstacle: Option<Option<&'static str>>,
}

/// What has begun and not ended.
#[derive(Default)]
struct Underway {
    order: Order,
    open_until_ns: u64,
    /// On each lane, the last work that the CPU has a part in.
    with_host: Vec<Point>,
    watched: FxHashSet<u64>,
    /// The trace has yet to catch up with what the CPU wrote there.
    is_behind: bool,
    graph_memory: FxHashSet<u64>,
    /// The threads that are between the steps of a launch, or in a group of collectives.
    configuring: FxHashMap<ThreadId, u32>,
    groups: FxHashMap<ThreadId, Group<()>>,
    has_imports: bool,
    is_strict: bool,
}

/// For each process that makes a call from `seq` on. With `is_strict`, all work must have been waited for.
pub fn find(trace: &Trace, seq: Seq, pid: Option<u32>, is_strict: bool) -> Result<BTreeMap<ProcessId, Moment>> {
    let mut all = BTreeMap::<ProcessId, Process>::new();
    trace.for_each_call(|call| {
        let id = trace.facts.threads[call.thread.index()].process;
        if pid.is_some_and(|pid| pid != trace.facts.processes[id.index()].pid)
            || trace.facts.is_in_checkpoint(&call) && call.seq >= seq
        {
            return Ok(());
        }
        if call.seq <= seq && all.values().all(|it| it.obstacle(call.start_ns).is_none()) {
            all.values_mut().for_each(|process| process.after_all_quiet = None);
        }
        let process = all.entry(id).or_default();
        process.underway.is_strict = is_strict;
        let (obstacle, is_run) = (process.obstacle(call.start_ns), !trace.facts.is_in_checkpoint(&call));
        if is_run {
            process.after_all_quiet.get_or_insert(call.seq);
        }
        if process.last_obstacle.is_some() {
            return Ok(());
        }
        if is_run && (obstacle.is_none() || process.quiet.is_none()) {
            process.quiet = Some(call.seq);
        }
        if call.seq >= seq {
            process.last_obstacle = Some(obstacle);
        }
        let Process { walk, underway, .. } = process;
        let function = &trace.model[call.function];
        walk.take(&trace.model, &call, |state, steps| {
            underway.follow(function, &call, steps.unwrap_or_default(), state)
        });
        Ok(())
    })?;
    // What processes share must be saved at one moment.
    let is_shared = all.values().any(|process| process.underway.has_imports);
    let moment = |(id, process): (ProcessId, Process)| {
        let (obstacle, first) =
            (process.last_obstacle?, if is_shared { process.after_all_quiet } else { process.quiet }?);
        Some((
            id,
            Moment { seq: first, obstacle: (first < seq).then(|| obstacle.unwrap_or("another process is busy")) },
        ))
    };
    Ok(all.into_iter().filter_map(moment).collect())
}

/// The work that it was stuck on must then stay in the trace, even if a replay would see that finish.
pub fn next_wait_never_returns(trace: &Trace, from: Seq) -> Result<bool> {
    let mut is_unfinished = None;
    for_each_in(trace, from..Seq(trace.call_count()), |call| {
        if is_unfinished.is_none() && trace.model[call.function].does(|action| matches!(action, Action::Waits(_))) {
            is_unfinished = Some(call.exit.is_none());
        }
        Ok(())
    })?;
    Ok(is_unfinished == Some(true))
}

impl Process {
    fn obstacle(&self, now_ns: u64) -> Option<&'static str> {
        let it = &self.underway;
        Some(match () {
            _ if self.walk.state.streams.is_any_captured() => "a stream is being captured",
            _ if now_ns < it.open_until_ns => "another call is in progress",
            _ if !it.configuring.is_empty() => "a launch is being set up",
            _ if it.groups.values().any(Group::is_open) => "a group of collectives is open",
            _ if !it.with_host.is_empty() && it.is_strict => "work that fails or does not end is queued",
            _ if !it.with_host.is_empty() => "work that the CPU has a part in is unfinished",
            _ if it.is_behind => "the trace has not caught up with what the CPU wrote",
            _ if !it.graph_memory.is_empty() => "memory that a graph allocated is alive",
            _ => return None,
        })
    }
}

impl Underway {
    fn follow(&mut self, function: &Function, call: &Call, steps: &[Step], state: &State) {
        self.open_until_ns = self.open_until_ns.max(call.exit.map_or(u64::MAX, |exit| exit.end_ns));
        for block in call.inputs.iter().chain(call.outputs().iter()) {
            match block.content {
                Content::Watched(_) => _ = self.watched.insert(block.address),
                Content::Unseen(unseen) => self.is_behind = unseen != Unseen::Nothing,
                _ => {}
            }
        }
        self.follow_thread(function, call.thread, steps);
        // A launch can report its own fault.
        if call.status(function).is_none_or(|status| status != 0 && !(self.is_strict && is_gpu_fault(status))) {
            return;
        }
        let (now, mut proves, mut placed) = (2 * call.seq.0 + 1, Clock::default(), Vec::new());
        for (index, step) in steps.iter().enumerate().filter(|(_, step)| step.runs()) {
            let has_host = self.run(step.action, state) || self.is_strict;
            if step.action.is_work() {
                let work = self.order.place(state, &steps[index..], &placed, now, &());
                placed.push(work);
                let last = placed.len() - 1;
                self.order.commit(&mut placed[last], now + 1);
                let point = placed[last].point;
                self.with_host.retain(|earlier| !has_host || earlier.lane != point.lane);
                self.with_host.extend(has_host.then_some(point));
            }
        }
        // HIP does not always wait as it destroys a stream, and the recorder may then take the results later.
        let has_results =
            || call.outputs().iter().any(|it| matches!(it.content, Content::ReadBack(_) | Content::Settled));
        let is_in_doubt = steps.iter().any(|step| step.action == Action::DestroysStream) && !has_results();
        let has_waited = call.status(function) == Some(0) && !is_in_doubt;
        for awaited in state.awaited_by(function, steps, &|_| true).into_iter().filter(|_| has_waited) {
            proves.join(&self.order.work_in(awaited.scope, &state.streams));
        }
        self.order.finish(&proves);
        self.order.follow(steps);
        self.with_host.retain(|point| !self.order.finished().covers(point));
    }

    fn follow_thread(&mut self, function: &Function, thread: ThreadId, steps: &[Step]) {
        if function.library.is_networked() {
            self.groups.entry(thread).or_default().take(function, None);
        }
        let begins =
            function.is(Purpose::PushesConfiguration) || steps.iter().any(|it| it.action == Action::ConfiguresLaunch);
        let ends = function.is(Purpose::PopsConfiguration) || function.traits.as_configured;
        if begins || ends {
            let depth = self.configuring.remove(&thread).unwrap_or(0);
            let depth = if begins { depth + 1 } else { depth.saturating_sub(1) };
            self.configuring.extend((depth > 0).then_some((thread, depth)));
        }
    }

    /// Follows an action that runs. Returns whether the CPU has a part in it.
    fn run(&mut self, action: Action, state: &State) -> bool {
        let on_host =
            |address: u64| address != 0 && state.allocations.find(address).is_none_or(|it| it.kind.is_shared());
        match action {
            Action::Launches { .. } => return !self.watched.is_empty(),
            Action::Copies(copy) => return on_host(copy.dst.base) || !self.watched.is_empty(),
            Action::Fills(region) => return on_host(region.base) || !self.watched.is_empty(),
            Action::CallsHost { .. } | Action::WaitsForValue(_) | Action::Queues => return true,
            Action::LaunchesGraph { exec } => {
                let mut has_host = false;
                state.graphs.get(exec).into_iter().for_each(|graph| {
                    graph.for_each_running(&mut |node| {
                        for &action in node.work.iter().filter(|it| !matches!(it, Action::LaunchesGraph { .. })) {
                            if let Action::Allocates { address, .. } = action {
                                self.graph_memory.insert(address);
                            }
                            has_host |= self.run(action, state);
                        }
                    })
                });
                return has_host;
            }
            Action::Frees { address } | Action::Unmaps { address, .. } => {
                self.watched.remove(&address);
                self.graph_memory.remove(&address);
            }
            Action::Allocates { kind: MemoryKind::Imported, .. } | Action::SharesEvent | Action::Exports { .. } => {
                self.has_imports = true
            }
            _ => {}
        }
        false
    }
}
