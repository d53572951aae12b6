//! The work that has been queued and has not finished, and which of it can run.

use super::launch::Launched;
use super::work::{Kind, Work};
use hiptape_formats::ids::{Seq, ThreadId};
use hiptape_state::order::{Clock, Launch, Order, Placed, Point, Scope, Tick};
use hiptape_state::{State, Step, Streams};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

pub struct Task {
    pub work: Arc<Work>,
    /// In a graph: the launched graph's node that it is, or that embeds it.
    pub node: Option<u32>,
    /// The earlier tasks of its job that it waits for.
    pub after: Vec<usize>,
    /// The bytes that a copy took from pageable memory when it was queued.
    pub staged: Option<Vec<u8>>,
    pub launched: Option<Box<Launched>>,
    /// It waits for its place in the job's sequence.
    pub is_held: bool,
    pub has_begun: bool,
    pub is_done: bool,
}

impl Task {
    pub fn new(work: Arc<Work>, node: Option<u32>, after: Vec<usize>) -> Self {
        Self { work, node, after, staged: None, launched: None, is_held: false, has_begun: false, is_done: false }
    }
}

/// One step's work: a task, or one for each node of a graph.
pub struct Job {
    pub seq: Seq,
    pub tasks: Vec<Task>,
    pub is_graph: bool,
    pub is_checked: bool,
    /// HIP may finish it before its call returns.
    pub may_be_done: bool,
    /// What the program knew to have finished when it queued this.
    pub learnt: Clock,
    /// The operation that it is, or that its running task is, once the controller has been told.
    pub operations: FxHashMap<Option<usize>, u64>,
    /// How long the launches of that operation have taken.
    pub spent: Duration,
    point: Point,
    start: Clock,
    links: Option<Box<Launch>>,
    first_open: usize,
}

impl Job {
    pub fn point_of(&self, index: usize) -> Point {
        Point { node: self.is_graph.then(|| self.tasks[index].work.described_by), ..self.point }
    }

    /// The other jobs' work that has finished when a task starts.
    pub fn start_of(&self, index: usize) -> Clock {
        self.links
            .as_ref()
            .map_or_else(|| self.start.clone(), |links| links.start_of(self.tasks[index].work.described_by))
    }

    /// For each earlier task, whether this one waits for it.
    pub fn ancestors(&self, index: usize) -> Vec<bool> {
        let mut is_before = vec![false; index + 1];
        is_before[index] = true;
        for later in (0..=index).rev() {
            if is_before[later] {
                self.tasks[later].after.iter().for_each(|&before| is_before[before] = true);
            }
        }
        is_before
    }

    /// Whether it is a graph with event nodes or host nodes.
    pub fn has_links(&self) -> bool {
        self.links.is_some()
    }

    fn open(&self) -> impl Iterator<Item = usize> {
        self.open_from(0)
    }

    fn open_from(&self, first: usize) -> impl Iterator<Item = usize> {
        (self.first_open.max(first)..self.tasks.len()).filter(|&index| !self.tasks[index].is_done)
    }

    pub fn is_last(&self, index: usize) -> bool {
        self.open().all(|open| open == index)
    }

    fn holds_up(&self, clock: &Clock) -> bool {
        clock.covers_any_of(&self.point) && self.open().any(|index| clock.covers(&self.point_of(index)))
    }
}

/// One thread's work on one lane. Where two threads' calls overlapped, neither's work waits for the other's.
type Chain = (usize, ThreadId);

/// A task of a chain's first job.
#[derive(Clone, Copy, Default)]
pub struct TaskId {
    chain: Chain,
    pub index: usize,
}

/// Between its two turns.
#[derive(Default)]
struct OpenCall {
    thread: ThreadId,
    entered: Tick,
    placed: Vec<Placed>,
    awaited: Option<Clock>,
    awaits_own_work: bool,
}

#[derive(Default)]
pub struct Queue {
    pub order: Order,
    now: Tick,
    open: FxHashMap<Seq, OpenCall>,
    /// Only those that have work.
    chains: BTreeMap<Chain, VecDeque<Job>>,
    /// For each host function: how many runs have ended in the recording and not here, and how many the other way round.
    released: FxHashMap<u64, u64>,
    early: FxHashMap<u64, u64>,
    /// Those that had a run while several of their tasks could.
    ambiguous: FxHashSet<u64>,
}

impl Queue {
    pub fn is_empty(&self) -> bool {
        self.chains.is_empty()
    }

    fn open_call(&mut self, seq: Seq) -> &mut OpenCall {
        self.now += 1;
        self.open.entry(seq).or_insert_with(|| OpenCall { entered: self.now, ..OpenCall::default() })
    }

    /// A call that has started waits for this, as it is before the call's own work.
    pub fn add_wait(&mut self, seq: Seq, scope: Scope, streams: &Streams) {
        let work = self.order.work_in(scope, streams);
        let call = self.open_call(seq);
        call.awaited.get_or_insert_default().join(&work);
        call.awaits_own_work |= matches!(scope, Scope::Before(_));
    }

    /// Other threads' later calls come after this one's work from now on. Gives what it waits for, if anything, and
    /// where its work stands.
    pub fn returned(&mut self, seq: Seq) -> (Option<Clock>, Vec<Point>) {
        let Some(OpenCall { thread, mut placed, mut awaited, awaits_own_work, .. }) = self.open.remove(&seq) else {
            return (None, Vec::new());
        };
        self.now += 1;
        for placed in &mut placed {
            self.order.commit(placed, self.now);
            let jobs = self
                .chains
                .get_mut(&(placed.point.lane.index(), thread))
                .into_iter()
                .flat_map(|jobs| jobs.iter_mut().rev());
            jobs.take_while(|job| job.seq == seq).for_each(|job| job.point = placed.point);
            awaited = awaited.map(|clock| if awaits_own_work { clock.with(placed.point, None) } else { clock });
        }
        (awaited, placed.iter().map(|placed| placed.point).collect())
    }

    /// Queues the first of `steps`, which runs these tasks.
    pub fn push(
        &mut self,
        state: &State,
        steps: &[Step],
        (seq, thread): (Seq, ThreadId),
        tasks: Vec<Task>,
    ) -> Option<&mut Job> {
        let call = self.open_call(seq);
        call.thread = thread;
        let (entered, mut earlier) = (call.entered, std::mem::take(&mut call.placed));
        let placed = self.order.place(state, steps, &earlier, entered, &());
        let (start, learnt) = (self.order.start_of(&placed), self.order.finished().clone());
        let (point, links) = (placed.point, placed.launch.clone());
        earlier.push(placed);
        self.open_call(seq).placed = earlier;
        let is_graph = tasks.first()?.node.is_some();
        let (is_checked, may_be_done, operations, spent, first_open) = Default::default();
        let jobs = self.chains.entry((point.lane.index(), thread)).or_default();
        jobs.push_back(Job {
            seq,
            tasks,
            is_graph,
            is_checked,
            may_be_done,
            learnt,
            operations,
            spent,
            point,
            start,
            links,
            first_open,
        });
        jobs.back_mut()
    }

    pub fn job(&self, id: TaskId) -> &Job {
        &self.chains[&id.chain][0]
    }

    pub fn job_mut(&mut self, id: TaskId) -> &mut Job {
        &mut self.chains.get_mut(&id.chain).expect("its job is unfinished")[0]
    }

    pub fn task(&mut self, id: TaskId) -> &mut Task {
        &mut self.job_mut(id).tasks[id.index]
    }

    /// The next task that waits for no other, or the first.
    pub fn next_ready(&self, last: Option<TaskId>) -> Option<TaskId> {
        self.chains.range(last.unwrap_or_default().chain..).find_map(|(&chain, jobs)| {
            let (job, skipped) = (&jobs[0], last.filter(|last| last.chain == chain));
            let is_ready = |&index: &usize| {
                let mut others = self.chains.iter().filter(|(other, _)| **other != chain).peekable();
                job.tasks[index].after.iter().all(|&before| job.tasks[before].is_done)
                    && (others.peek().is_none() || {
                        let start = job.start_of(index);
                        !others.any(|(_, jobs)| jobs[0].holds_up(&start))
                    })
            };
            job.open_from(skipped.map_or(0, |last| last.index + 1)).find(is_ready).map(|index| TaskId { chain, index })
        })
    }

    pub fn ready(&self) -> impl Iterator<Item = TaskId> {
        std::iter::successors(self.next_ready(None), |&last| self.next_ready(Some(last)))
    }

    pub fn finish(&mut self, id: TaskId) {
        let job = self.job_mut(id);
        job.tasks[id.index].is_done = true;
        let first_open = job.open().next();
        match first_open {
            Some(index) => job.first_open = index,
            None if self.chains[&id.chain].len() == 1 => _ = self.chains.remove(&id.chain),
            None => _ = self.chains.entry(id.chain).or_default().pop_front(),
        }
    }

    /// Without a clock, whether all has.
    pub fn has_finished(&self, clock: Option<&Clock>) -> bool {
        !self.chains.values().any(|jobs| clock.is_none_or(|clock| jobs[0].holds_up(clock)))
    }

    pub fn unfinished(&self) -> impl Iterator<Item = (&Job, usize)> {
        self.chains.values().flatten().flat_map(|job| job.open().map(move |index| (job, index)))
    }

    fn host_function(&self, id: TaskId) -> Option<u64> {
        if let Kind::HostFunction(function) = self.job(id).tasks[id.index].work.kind { Some(function) } else { None }
    }

    /// A run of a host function starts. Returns what the program can tell from that to have finished.
    pub fn start_host_function(&mut self, function: u64) -> Option<Clock> {
        let is_it = |(job, index): &(&Job, usize)| matches!(job.tasks[*index].work.kind, Kind::HostFunction(own) if own == function);
        let ready: Vec<_> = self.ready().filter(|&id| self.host_function(id) == Some(function)).collect();
        if ready.len() > 1 {
            self.ambiguous.insert(function);
        }
        let first = ready.first().map(|&id| (self.job(id), id.index));
        let (job, index) = first.or_else(|| self.unfinished().filter(is_it).min_by_key(|(job, _)| job.seq))?;
        let node = job.tasks[index].work.described_by;
        let own = job.links.iter().flat_map(|links| &links.host_nodes).find(|it| it.node == node);
        Some(own.map_or_else(|| job.start.clone(), |own| own.start.clone()))
    }

    /// Where a run could have been either of two, and this work needs the other: lets that end too.
    pub fn release_other(&mut self, clock: Option<&Clock>) -> bool {
        let needed =
            self.ready().filter(|&id| clock.is_none_or(|clock| clock.covers(&self.job(id).point_of(id.index))));
        let function =
            needed.filter_map(|id| self.host_function(id)).find(|function| self.ambiguous.contains(function));
        function
            .inspect(|&function| self.release_early(function))
            .is_some_and(|function| self.ambiguous.remove(&function))
    }

    /// A run of a host function has had its turn.
    pub fn release(&mut self, id: u64) {
        match self.early.get_mut(&id) {
            Some(count @ 1..) => *count -= 1,
            _ => *self.released.entry(id).or_default() += 1,
        }
    }

    /// Its next run ends before its turn.
    pub fn release_early(&mut self, id: u64) {
        *self.released.entry(id).or_default() += 1;
        *self.early.entry(id).or_default() += 1;
    }

    /// Whether a run of it may end now.
    pub fn take_release(&mut self, id: u64) -> bool {
        let Some(count) = self.released.remove(&id) else { return false };
        self.released.extend((count > 1).then_some((id, count - 1)));
        true
    }
}
