//! Turns a trace's calls into items, by the rules of order that the doctor and the recorder go by.
//!
//! Where the program may know more than those rules do, work is taken to have finished. That can hide a race, and
//! cannot make one up.

use super::branches::Branches;
use super::host::{self, Host, Role, Use};
use super::items::{Accesses, Item, ItemId, Kind};
use crate::calls::handed::{Handed, Handouts};
use crate::calls::schedule::{Entry, Follower, Schedule, Scope as Replayed, Turn};
use crate::protocol::sequence::{Stage, WorkId};
use anyhow::Result;
use hiptape_formats::api::{Action, Function, Library, MemoryKind, Wait};
use hiptape_formats::ids::{ProcessId, Seq, SymbolId};
use hiptape_formats::status::is_gpu_fault;
use hiptape_formats::trace::{Blocks, Trace};
use hiptape_state::Step;
use hiptape_state::order::{Clock, Link, Order, Placed, Point, Scope, Tick};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::VecDeque;
use std::ops::Range;

/// What earlier replays have shown.
#[derive(Default)]
pub struct Lessons {
    /// Kernels that wait for other work, or for the CPU.
    pub spinning: FxHashSet<SymbolId>,
    pub graphs_stay_whole: bool,
}

#[derive(Default)]
pub struct Timeline {
    pub items: Vec<Item>,
    pub loose: Vec<Range<Seq>>,
    /// How many calls' work is loose, and how many may signal to the CPU.
    pub loose_calls: u64,
    pub signalling_calls: u64,
    /// How many graphs with branches are launched whole, or are too wide.
    pub unsplit_graphs: u64,
    /// The kernel of each call that launches or describes one, and the kernels of each graph that is launched whole.
    kernels: FxHashMap<Seq, Vec<SymbolId>>,
    /// The last call with work had loose work.
    was_loose: bool,
}

/// All that may keep work from ending until a later call. While there is any, nothing is held back or waited for.
#[derive(Default)]
struct Gates {
    host_functions: u64,
    /// Waits for values and kernels that spin, and the kernels that were queued meanwhile, until the program has
    /// waited for them. Only the last of each lane.
    unfinished: FxHashMap<usize, Point>,
    /// Another process may wait for this one's work, or the other way round.
    is_shared: bool,
}

/// Follows one process.
struct Reader<'a> {
    trace: &'a Trace,
    lessons: &'a Lessons,
    timeline: &'a mut Timeline,
    follower: Follower,
    handouts: Handouts,
    order: Order,
    now: Tick,
    /// For each lane, the calls whose work can be late, each with its last item.
    lanes: Vec<VecDeque<(Point, ItemId)>>,
    host: Host,
    gates: Gates,
    /// What each call that has not returned waits for.
    awaited: FxHashMap<Seq, Clock>,
    /// The last value that a stream has written to each word.
    values: FxHashMap<u64, (u64, Point)>,
}

/// What a call runs.
#[derive(Default)]
struct Running {
    /// By the calls that described it.
    uses: FxHashMap<Seq, Vec<Use>>,
    accesses: FxHashMap<Seq, Accesses>,
    kernels: Vec<SymbolId>,
    host_functions: u64,
    may_wait_for_value: bool,
    is_any: bool,
}

impl Timeline {
    /// The processes follow each other, as their replays do.
    pub fn of(trace: &Trace, processes: impl Iterator<Item = ProcessId>, lessons: &Lessons) -> Result<Self> {
        let (mut timeline, mut blobs) = (Self::default(), trace.blobs());
        for process in processes {
            let (follower, handouts, order, now, lanes, host, gates, awaited, values) = Default::default();
            timeline.was_loose = false;
            let timeline = &mut timeline;
            let mut reader = Reader {
                trace,
                lessons,
                timeline,
                follower,
                handouts,
                order,
                now,
                lanes,
                host,
                gates,
                awaited,
                values,
            };
            let mut schedule = Schedule::new(trace, process, Replayed::default())?;
            while let Some(Turn { entry, is_start, .. }) = schedule.take()? {
                let blocks = if is_start { entry.call().inputs } else { entry.call().outputs() };
                reader.host.find_escapes(blocks, &reader.follower.state.allocations, &mut blobs)?;
                if is_start { reader.start(&entry) } else { reader.finish(&entry) }
            }
            reader.wait_for_all(Seq::default());
        }
        timeline.loose.sort_by_key(|calls| calls.start);
        // Those of processes that ran at the same time overlap.
        timeline
            .loose
            .dedup_by(|next, last| (next.start < last.end).then(|| last.end = last.end.max(next.end)).is_some());
        Ok(timeline)
    }

    pub fn kernels_of(&self, work: WorkId) -> &[SymbolId] {
        self.kernels.get(&work.described_by).map_or(&[], Vec::as_slice)
    }

    fn push(&mut self, kind: Kind, work: WorkId, stage: Stage, after: Vec<ItemId>) -> ItemId {
        let (spot, accesses) = ((work.seq, stage), Accesses::default());
        self.items.push(Item { kind, spot, described_by: work.described_by, after, accesses });
        self.items.len() - 1
    }

    fn note_work(&mut self, seq: Seq, is_loose: bool) {
        self.loose_calls += u64::from(is_loose);
        match (std::mem::replace(&mut self.was_loose, is_loose), is_loose, self.loose.last_mut()) {
            (true, true, Some(calls)) => calls.end = calls.end.max(Seq(seq.0 + 1)),
            (_, true, _) => self.loose.push(seq..Seq(seq.0 + 1)),
            _ => {}
        }
    }
}

fn own(seq: Seq) -> WorkId {
    WorkId { seq, described_by: seq }
}

fn starts(action: Action, handed: &[Handed]) -> Vec<(u64, bool)> {
    match action {
        Action::Copies(copy) => vec![(copy.src.base, false), (copy.dst.base, true)],
        Action::Fills(region) => vec![(region.base, true)],
        _ => handed.iter().map(|handed| (handed.pointer, !handed.is_read_only)).collect(),
    }
}

/// Whether it takes away or changes something that work may need, without a word on which work.
fn disturbs(action: Action) -> bool {
    matches!(
        action,
        Action::Frees { .. }
            | Action::Unmaps { .. }
            | Action::GrantsAccess { .. }
            | Action::FreesArray { .. }
            | Action::Exposes { .. }
            | Action::UnloadsModule { .. }
            | Action::ResetsDevice
            | Action::DestroysContext { .. }
            | Action::BeginsCapture { .. }
    )
}

impl Reader<'_> {
    fn wait_for(&mut self, seq: Seq, after: Vec<ItemId>) {
        if !after.is_empty() {
            self.timeline.push(Kind::Wait, own(seq), Stage::Entry, after);
        }
    }

    fn wait_for_all(&mut self, seq: Seq) {
        let last = self.lanes.iter_mut().filter_map(|lane| std::mem::take(lane).pop_back()).map(|(_, id)| id).collect();
        self.wait_for(seq, last);
        self.host.clear();
    }

    /// The last item of each lane that a clock holds.
    fn items_in(&self, clock: &Clock) -> Vec<ItemId> {
        let last = |lane: &VecDeque<(Point, ItemId)>| {
            Some(lane[lane.partition_point(|(point, _)| clock.covers_any_of(point)).checked_sub(1)?].1)
        };
        self.lanes.iter().filter_map(last).collect()
    }

    fn wait_for_clock(&mut self, seq: Seq, clock: &Clock) {
        self.wait_for(seq, self.items_in(clock));
        for lane in &mut self.lanes {
            lane.drain(..lane.partition_point(|(point, _)| clock.covers_any_of(point)));
        }
    }

    fn is_gated(&self) -> bool {
        let Gates { host_functions, unfinished, is_shared } = &self.gates;
        *host_functions > 0 || !unfinished.is_empty() || *is_shared || self.follower.state.streams.is_any_captured()
    }

    fn read_blocks(&mut self, seq: Seq, stage: Stage, blocks: Blocks) {
        let signs = self.host.read(blocks, &self.follower.state.allocations);
        self.wait_for(seq, signs.finished);
        if signs.is_unclear {
            self.wait_for_all(seq);
        } else if signs.cpu_wrote && self.lanes.iter().any(|lane| !lane.is_empty()) {
            self.timeline.push(Kind::HostWrite, own(seq), stage, Vec::new());
        }
    }

    fn start(&mut self, entry: &Entry) {
        let (call, steps) = (entry.call(), self.follower.steps(entry));
        let is_plain = entry.within.is_none() && !entry.is_host_function();
        let function = entry.function().filter(|function| {
            is_plain
                && function.library == Library::Hip
                && (function.no_replay.is_none() || function.traits.dispensable)
        });
        let status = entry.status().filter(|&status| !is_gpu_fault(status));
        if function.is_none() || status.is_none() {
            self.wait_for_all(call.seq);
        }
        self.read_blocks(call.seq, Stage::Entry, call.inputs);
        let mut running = self.running(entry, &steps);
        match (entry.function(), status) {
            (Some(function), Some(0)) => {
                self.follow_waits(call.seq, function, &steps);
                let (known, mut accesses) = (self.timeline.items.len(), std::mem::take(&mut running.accesses));
                self.queue(call.seq, function, &steps, running);
                for item in self.timeline.items[known..].iter_mut().filter(|item| item.touches_memory()) {
                    item.accesses = accesses.remove(&item.described_by).unwrap_or_default();
                }
                self.order.follow(&steps);
            }
            // It failed, or never returned.
            _ if running.is_any => {
                self.wait_for_all(call.seq);
                self.timeline.note_work(call.seq, true);
            }
            _ => {}
        }
        self.follower.apply(entry, &steps);
    }

    fn finish(&mut self, entry: &Entry) {
        let call = entry.call();
        if entry.is_host_function() {
            self.gates.host_functions = self.gates.host_functions.saturating_sub(1);
        }
        if let Some(clock) = self.awaited.remove(&call.seq) {
            self.order.finish(&clock);
            self.gates.unfinished.retain(|_, point| !clock.covers(point));
        }
        self.read_blocks(call.seq, Stage::Exit, call.outputs());
    }

    fn running(&mut self, entry: &Entry, steps: &[Step]) -> Running {
        let (call, mut running, kernels) = (entry.call(), Running::default(), &mut self.timeline.kernels);
        for step in steps {
            if let Action::Launches { kernel } = step.action {
                kernels.entry(call.seq).or_default().extend(call.inputs.symbol(kernel));
            }
        }
        let allocations = &self.follower.state.allocations;
        self.handouts.for_each_running(self.trace, &self.follower, (entry, steps), &mut |action, by, handed| {
            match action {
                Action::Launches { .. } => running.kernels.extend(kernels.get(&by).into_iter().flatten()),
                Action::CallsHost { .. } => running.host_functions += 1,
                Action::WaitsForValue(_) | Action::Exposes { .. } if by != call.seq => {
                    running.may_wait_for_value = true
                }
                // A batch of memory operations may hold such a wait.
                Action::Queues => {
                    let is_batch = steps.iter().any(|step| matches!(step.action, Action::Exposes { .. }));
                    running.may_wait_for_value |= by != call.seq || is_batch;
                }
                _ => {}
            }
            let kernel = kernels.get(&by).and_then(|kernels| kernels.first().copied());
            running.accesses.insert(by, Accesses { kernel, starts: starts(action, handed) });
            let uses = host::uses(action, handed, allocations);
            if !uses.is_empty() {
                running.uses.entry(by).or_default().extend(uses);
            }
        });
        running.is_any = steps.iter().any(is_awaitable);
        running
    }

    /// Work that the call waits for, or that it takes something away from.
    fn follow_waits(&mut self, seq: Seq, function: &Function, steps: &[Step]) {
        for awaited in self.follower.state.awaited_by(function, steps, &|_| true) {
            let clock = self.order.work_in(awaited.scope, &self.follower.state.streams);
            self.wait_for_clock(seq, &clock);
            self.awaited.entry(seq).or_default().join(&clock);
        }
        for step in steps.iter().filter(|step| step.runs()) {
            let state = &self.follower.state;
            let is_pooled = |address| state.allocations.find(address).is_some_and(|it| it.kind == MemoryKind::Pool);
            match step.action {
                Action::Frees { address } if function.stream.is_some() && is_pooled(address) => {
                    self.wait_for_clock(seq, &self.order.work_in(Scope::Before(step.stream), &state.streams))
                }
                Action::Allocates { kind: MemoryKind::Pool, .. } if self.lanes.iter().any(|lane| !lane.is_empty()) => {
                    self.timeline.push(Kind::Reuse, own(seq), Stage::Exit, Vec::new());
                }
                Action::Exports { .. } | Action::SharesEvent | Action::Allocates { kind: MemoryKind::Imported, .. } => {
                    self.gates.is_shared = true;
                    self.wait_for_all(seq);
                }
                action if disturbs(action) => self.wait_for_all(seq),
                _ => {}
            }
        }
    }

    /// Puts a call's work in order. Returns where it stands, and all that it comes after.
    fn place(&mut self, steps: &[Step], running: &mut Running) -> (Vec<Point>, Clock) {
        let (mut placed, mut start) = (Vec::<Placed>::new(), Clock::default());
        self.now += 2;
        for index in (0..steps.len()).filter(|&index| steps[index].runs() && steps[index].action.is_work()) {
            placed.push(self.order.place(&self.follower.state, &steps[index..], &placed, self.now - 1, &()));
            let last = placed.last().expect("it was just pushed");
            start.join(&self.order.start_of(last));
            match Link::of(&steps[index..]) {
                Some(Link::Writes { word, value }) => {
                    self.values.insert(word.base, (value, Point { returned: self.now, ..last.point }));
                }
                Some(Link::Expects { word, condition }) => {
                    running.may_wait_for_value |= !self.values.get(&word.base).is_some_and(|(value, point)| {
                        condition.is_met_by(*value) && start.covers(point) && !self.order.finished().covers(point)
                    })
                }
                _ => running.may_wait_for_value |= matches!(steps[index].action, Action::WaitsForValue(_)),
            }
        }
        placed.iter_mut().for_each(|placed| self.order.commit(placed, self.now));
        (placed.iter().map(|placed| placed.point).collect(), start)
    }

    fn queue(&mut self, seq: Seq, function: &Function, steps: &[Step], mut running: Running) {
        let (points, start) = self.place(steps, &mut running);
        if !running.is_any {
            return;
        }
        let spins = running.kernels.iter().any(|kernel| self.lessons.spinning.contains(kernel));
        self.gates.host_functions += running.host_functions;
        if spins || running.may_wait_for_value || self.is_gated() && !running.kernels.is_empty() {
            self.gates.unfinished.extend(points.iter().map(|point| (point.lane.index(), *point)));
        }
        let is_loose = self.is_gated();
        self.timeline.note_work(seq, is_loose);
        if is_loose {
            return self.wait_for_all(seq);
        }
        let is_movable = function.library == Library::Hip
            && !function.traits.as_configured
            && !self.awaited.contains_key(&seq)
            && steps[1..].iter().all(|step| step.action == Action::Waits(Wait::StreamIfHostMemory));
        match steps[0].action {
            Action::LaunchesGraph { exec } => self.queue_graph(seq, exec, (points[0], &start), running),
            Action::Launches { .. } | Action::Copies(_) | Action::Fills(_) if is_movable => {
                let kind = Kind::Movable { lane: points[0].lane.index(), branch: None };
                let id = self.timeline.push(kind, own(seq), Stage::Work, self.items_in(&start));
                self.add_late(points[0], id, &[id], &running);
            }
            _ => {
                // A read-back may go where an upload that is late has its bytes.
                let uses = running.uses.values().flatten();
                let is_pageable = |(range, _): &&Use| self.follower.state.allocations.find(range.start).is_none();
                let mut after = self.items_in(&start);
                after.extend(uses.filter(is_pageable).flat_map(|(range, _)| self.host.take_owners(range)));
                self.timeline.push(Kind::Fixed, own(seq), Stage::Work, after);
            }
        }
    }

    fn queue_graph(&mut self, seq: Seq, exec: u64, (point, start): (Point, &Clock), running: Running) {
        let graphs = &self.follower.state.graphs;
        let can_split = graphs.lost_track_at().is_none() && !self.lessons.graphs_stay_whole;
        let Some(branches) = graphs.get(exec).filter(|_| can_split).and_then(|graph| Branches::of(graph)) else {
            self.timeline.unsplit_graphs += u64::from(graphs.get(exec).is_some_and(|graph| !graph.is_chain()));
            self.timeline.kernels.insert(seq, running.kernels);
            self.wait_for_all(seq);
            self.timeline.push(Kind::Fixed, own(seq), Stage::Work, Vec::new());
            return;
        };
        self.timeline.unsplit_graphs += u64::from(branches.is_too_wide);
        let (outside, first) = (self.items_in(start), self.timeline.items.len());
        for node in branches.nodes {
            let (lane, branch) = (point.lane.index(), (branches.count > 1).then_some(node.branch));
            let kind = if node.described_by.is_some() { Kind::Movable { lane, branch } } else { Kind::Join };
            let after =
                if node.after.is_empty() { outside.clone() } else { node.after.iter().map(|it| first + it).collect() };
            self.timeline.push(
                kind,
                WorkId { seq, described_by: node.described_by.unwrap_or(seq) },
                Stage::Work,
                after,
            );
        }
        let nodes: Vec<_> = (first..self.timeline.items.len()).collect();
        let last = self.timeline.push(Kind::Join, own(seq), Stage::Work, nodes.clone());
        self.add_late(point, last, &nodes, &running);
    }

    /// Notes a call's items that can be late. `last` comes after them all.
    fn add_late(&mut self, point: Point, last: ItemId, items: &[ItemId], running: &Running) {
        self.lanes.resize_with(self.lanes.len().max(point.lane.index() + 1), VecDeque::new);
        self.lanes[point.lane.index()].push_back((point, last));
        let uses = |id: ItemId| Some((id, running.uses.get(&self.timeline.items[id].described_by)?));
        let mut due: Vec<_> =
            items.iter().copied().filter_map(uses).flat_map(|(id, uses)| self.host.add(id, uses)).collect();
        if running.uses.values().flatten().any(|(_, role)| *role == Role::Signals)
            || !running.kernels.is_empty() && self.host.is_within_any_reach(&self.follower.state.allocations)
        {
            self.timeline.signalling_calls += 1;
            due.push(last);
        }
        self.wait_for(self.timeline.items[last].spot.0, due);
    }
}

/// Events only tie other work together.
fn is_awaitable(step: &Step) -> bool {
    step.runs() && step.action.is_work() && Link::of_event(step.action).is_none()
}
