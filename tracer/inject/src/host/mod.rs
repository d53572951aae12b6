//! Records the bytes that pass between the CPU and the GPU, without ever waiting for the GPU: an upload when it is
//! queued, and a read-back when one of the program's own waits proves that it has arrived.

mod burden;
mod candidates;
mod memory;
mod nodes;
mod outstanding;
mod polls;
mod queue;
mod reach;
mod samples;
mod shadow;
mod sources;
mod watch;
mod watched;

pub use memory::HostMemory;
pub use nodes::NETWORKS;

use crate::live::Live;
use crate::outbox::{Outbox, Payload};
use crate::symbols::Symbol;
use candidates::Target;
use hiptape_formats::api::{Action, Function, Memory, Transfer};
use hiptape_formats::code::KernelArg;
use hiptape_formats::ids::Seq;
use hiptape_formats::trace::Content;
use hiptape_state::order::{Awaited, Clock, Placed, Point, Scope, Tick};
use hiptape_state::{Destination, State, Step, Stream};
use memory::scene;
use nodes::Handed;
use outstanding::Write;
use queue::Queuing;
use reach::Reach;
use std::ops::Range;
use watch::Occasion;
use watched::Scene;

/// While work on watched memory is unfinished, each so many launches take the full way, and look for a flag there.
const LOOK_PERIOD: u64 = 512;

/// What a call's exit needs from its entry.
#[derive(Default)]
pub struct InFlight {
    entered: Tick,
    placed: Vec<Placed>,
    /// What it waits for, and the work in all of that as it began.
    awaited: Vec<Awaited>,
    proves: Clock,
    write_keys: Vec<(u64, u64)>,
}

impl InFlight {
    /// Tells the graph nodes that the call sets from all others.
    pub fn seq(&self) -> Seq {
        Seq(self.entered)
    }
}

/// The device memory that a step can write to, if any. `Some(None)` stands for all.
fn written_by(action: Action) -> Option<Option<Range<u64>>> {
    match action {
        Action::Copies(Transfer { dst, .. }) | Action::Fills(dst) => Some(Some(dst.span())),
        Action::Launches { .. } | Action::LaunchesGraph { .. } | Action::CallsHost { .. } | Action::Queues => {
            Some(None)
        }
        _ => None,
    }
}

impl HostMemory {
    fn tick(&mut self) -> Tick {
        self.tick += 1;
        self.tick
    }

    /// The CPU can read and write the memory of these devices.
    pub fn note_large_bars(&mut self, devices: Vec<u32>) {
        self.samples.turn_on(devices);
    }

    pub fn enter(
        &mut self,
        state: &State,
        (function, steps): (&Function, &[Step]),
        kernel: Option<&Symbol>,
        live: &Live,
        outbox: &mut Outbox,
    ) -> InFlight {
        let mut call = InFlight { entered: self.tick(), ..InFlight::default() };
        self.open_calls.push((call.entered, steps.iter().all(|step| matches!(step.action, Action::Waits(_)))));
        call.awaited = state.awaited_by(function, steps, &|address| live.read(address, 1).is_some());
        call.awaited.iter().for_each(|awaited| call.proves.join(&self.order.work_in(awaited.scope, &state.streams)));
        let running = || steps.iter().enumerate().filter(|(_, step)| step.runs());
        let queues_work = running().any(|(_, step)| step.action.is_work());
        let may_block =
            !call.awaited.is_empty() || running().any(|(_, step)| matches!(step.action, Action::Frees { .. }));
        if queues_work || may_block {
            self.look_at_entry(steps, (queues_work, may_block), state, live, outbox);
        }
        let given = self.expose(state, steps, kernel, live, outbox);
        if queues_work && !self.watch.is_empty() {
            self.watch.reach(&Reach::of(steps, &given, state, &self.nodes), scene!(self, state, live, outbox));
        }
        self.note_arguments(call.seq(), steps, &given, state, outbox);
        self.samples.enter(steps, live, outbox);
        for (index, step) in running() {
            written_by(step.action).into_iter().for_each(|range| self.samples.disturb(range));
            match step.action {
                Action::Frees { address } => {
                    state
                        .allocations
                        .find(address)
                        .into_iter()
                        .for_each(|freed| self.samples.disturb(Some(freed.range())));
                    self.release(address..address.saturating_add(1), state, live, outbox)
                }
                Action::Unmaps { address, size } => {
                    self.samples.disturb(None);
                    self.release(address..address.saturating_add(size), state, live, outbox)
                }
                Action::ResetsDevice => {
                    self.samples.disturb(None);
                    self.watch.note_reset()
                }
                action if action.is_work() => {
                    let placed = self.order.place(state, &steps[index..], &call.placed, call.entered, live);
                    let write_keys = &mut call.write_keys;
                    let mut queuing =
                        Queuing { host: self, write_keys, placed: &placed, state, live, outbox, node: None };
                    if let (Action::Copies(copy), true) = (action, function.traits.may_copy_less) {
                        queuing.keep(&copy.dst);
                    }
                    queuing.add(&steps[index..], &given);
                    call.placed.push(placed);
                }
                _ => {}
            }
        }
        if !self.watch.candidates.is_empty() {
            self.sources.enter((steps, &call.placed), &self.nodes, state, live, outbox);
        }
        call
    }

    /// Whether a lone launch with these arguments and no managed variables adds no block, and can skip [`Self::enter`].
    #[inline(always)]
    pub fn ignores_launch(&self, args: &[u8], layout: &[KernelArg], state: &State, live: &Live) -> bool {
        let candidates = &self.watch.candidates;
        !self.watch.suspects_any_kernel()
            && (self.outstanding.is_empty() || self.outstanding.work.is_empty() && !self.wants_passing_look())
            && (candidates.is_empty() || candidates.in_arguments(args, layout, &state.allocations).is_empty())
            && !(self.samples.is_on() && self.samples.has_changed(live))
    }

    #[inline(always)]
    fn wants_passing_look(&self) -> bool {
        !self.polls.is_idle() || self.watch.launches_since_look() >= LOOK_PERIOD
    }

    /// Follows such a launch if samples are taken, or if it may put unfinished work before other work.
    /// [`Self::leave_launch`] must then get the result.
    #[inline(always)]
    pub fn enter_launch(&mut self, stream: Stream, args: &[u8], state: &State) -> Option<Tick> {
        self.watch.pass_launch();
        let is_followed =
            self.samples.is_on() || !self.outstanding.is_empty() && !self.placed_streams.contains(&stream);
        is_followed.then(|| self.place_launch(stream, args, state))
    }

    #[inline(never)]
    fn place_launch(&mut self, stream: Stream, args: &[u8], state: &State) -> Tick {
        let (action, destination, entered) = (Action::Launches { kernel: 0 }, Destination::Stream, self.tick());
        let step = Step { action, stream, destination, names_legacy: false };
        self.open_launches.push(self.order.place(state, &[step], &[], entered, &()));
        if self.samples.is_on() {
            self.samples.disturb(None);
            self.samples.add_kernel(args);
            return entered;
        }
        // The blocking streams come after what the null stream has now come after.
        if matches!(stream, Stream::Null { .. }) {
            self.placed_streams.clear();
        }
        self.placed_streams.push(stream);
        entered
    }

    #[inline(never)]
    pub fn leave_launch(&mut self, entered: Tick, succeeded: bool) {
        let Some(index) = self.open_launches.iter().position(|open| open.point.entered == entered) else { return };
        let (mut placed, now) = (self.open_launches.swap_remove(index), self.tick());
        if !succeeded || now != entered + 1 {
            self.placed_streams.clear();
        }
        if succeeded {
            self.order.commit(&mut placed, now);
        }
        if succeeded && self.samples.is_on() {
            self.samples.add_writer(placed.point, None);
        }
    }

    /// Watches the host memory that the call hands to kernels. Returns the pointers to it that are in its arguments.
    fn expose(
        &mut self,
        state: &State,
        steps: &[Step],
        kernel: Option<&Symbol>,
        live: &Live,
        outbox: &mut Outbox,
    ) -> Vec<u64> {
        let layout = kernel.and_then(Symbol::kernel_args).unwrap_or_default();
        let managed = kernel.map_or(&[][..], |kernel| &kernel.code.managed);
        let mut in_arguments = Vec::new();
        for args in kernel_args(outbox) {
            in_arguments.extend(self.watch.candidates.in_arguments(args, layout, &state.allocations));
        }
        let mut escaped: Vec<_> =
            managed.iter().map(|variable| Target::whole(variable.address..variable.address + variable.size)).collect();
        for step in steps {
            match step.action {
                Action::Exposes { address } => escaped.extend(Target::near(address, &state.allocations)),
                Action::WaitsForValue(region) | Action::AddsTo(region) => {
                    in_arguments.extend(Target::near(region.base, &state.allocations))
                }
                _ => {}
            }
        }
        // Arguments that no launch goes with are kept for a later one.
        if !steps.iter().any(|step| step.action.is_work()) {
            escaped.append(&mut in_arguments);
        }
        let given = in_arguments.iter().map(|target| target.pointer).collect();
        self.watch.expose(in_arguments, false, scene!(self, state, live, outbox));
        self.watch.expose(escaped, true, scene!(self, state, live, outbox));
        given
    }

    /// Keeps what the call's kernel is handed: for its node, or for the next samples.
    fn note_arguments(&mut self, call: Seq, steps: &[Step], given: &[u64], state: &State, outbox: &Outbox) {
        let args = kernel_args(outbox).filter(|_| self.samples.is_on());
        if steps.iter().all(Step::runs) {
            return args.collect::<Vec<_>>().into_iter().for_each(|args| self.samples.add_kernel(args));
        }
        let handed = Handed { given: given.into(), args: args.flatten().copied().collect() };
        if !handed.given.is_empty() || !handed.args.is_empty() {
            self.nodes.insert(call, handed, &state.graphs, Seq(self.open_calls[0].0));
        }
    }

    /// The memory that starts in this range is about to go. A copy into it that nothing waited for may have arrived and
    /// been read all the same.
    fn release(&mut self, starts: Range<u64>, state: &State, live: &Live, outbox: &mut Outbox) {
        for range in state.allocations.shared_near(starts.start).filter(|range| starts.contains(&range.start)) {
            self.watch.release(range.start, scene!(self, state, live, outbox));
            let writes = self.outstanding.take_writes_into(&range, |_| true);
            self.read_back(writes, true, live, outbox);
        }
    }

    pub fn leave(
        &mut self,
        mut call: InFlight,
        state: &State,
        steps: &[Step],
        succeeded: bool,
        live: &Live,
        outbox: &mut Outbox,
    ) {
        let (entered, now) = (call.entered, self.tick());
        let only_waits = self.open_calls.extract_if(.., |(open, _)| *open == entered).any(|(_, only_waits)| only_waits);
        self.outstanding.returned(entered, &call.write_keys, now);
        self.placed_streams.clear();
        if !succeeded {
            if !call.placed.is_empty() {
                self.outstanding.finish(|point| point.entered == entered);
            }
            return self.polls.finish(|point| point.entered == entered);
        }
        let work = steps.iter().filter(|step| step.runs() && step.action.is_work());
        for (placed, step) in call.placed.iter_mut().zip(work) {
            self.order.commit(placed, now);
            self.polls.returned(placed.point);
            if let Some(range) = written_by(step.action).filter(|_| self.samples.is_on()) {
                self.samples.add_writer(placed.point, range);
            }
        }
        // Another thread's call can hold on to a stream, whose destruction then waits for nothing.
        let is_overlapped = now != entered + 1 || !self.open_calls.is_empty() || !self.open_launches.is_empty();
        let may_not_wait = is_overlapped && steps.iter().any(|step| step.action == Action::DestroysStream);
        if !call.awaited.is_empty() && !may_not_wait {
            self.take_results(call, now, state, live, outbox);
            // An open call may have queued work already, or be taking memory away.
            if only_waits && self.open_launches.is_empty() && self.open_calls.iter().all(|&(_, only_waits)| only_waits)
            {
                self.samples.take(steps, &state.allocations, live, outbox);
            }
        }
        self.order.follow(steps);
        if self.samples.is_on() {
            self.samples.follow(steps, state, live);
        }
        steps.iter().for_each(|step| self.note_shared(step.action, state));
    }

    /// A call that waits has succeeded.
    fn take_results(&mut self, mut call: InFlight, now: Tick, state: &State, live: &Live, outbox: &mut Outbox) {
        let awaits_own_work = call.awaited.iter().any(|awaited| matches!(awaited.scope, Scope::Before(_)));
        if awaits_own_work && now == call.entered + 1 {
            call.placed.iter().for_each(|placed| call.proves.join(self.order.work_on(placed.point.lane)));
        }
        self.order.finish(&call.proves);
        let has_finished =
            |point: &Point| call.proves.covers(point) || awaits_own_work && point.entered == call.entered;
        self.sources.forget_overtaken(call.entered, has_finished);
        let arrived = self.finish(has_finished, live, outbox);
        // A replay may not wait here.
        let is_incidental = call.awaited.iter().any(|awaited| awaited.is_incidental);
        self.read_back(arrived, is_incidental, live, outbox);
        self.polls.finish(has_finished);
        self.samples.finish(has_finished);
        self.look(Occasion::Progress, is_incidental, state, live, outbox);
    }

    /// Drops the work that has finished, and returns the writes among it.
    fn finish(&mut self, has_finished: impl Fn(&Point) -> bool, live: &Live, outbox: &mut Outbox) -> Vec<Write> {
        // Another thread may have filled a source, and let its stream go on, since the last look.
        self.look_at_sources(live, outbox);
        self.sources.finish(&has_finished, live, outbox);
        self.outstanding.finish(has_finished)
    }

    fn note_shared(&mut self, action: Action, state: &State) {
        match action {
            Action::Allocates { kind, address, size } if kind.is_shared() => {
                // What lay here may have gone without a call to free it, as in hipDeviceReset.
                self.watch.forget(address);
                self.watch.candidates.add(address..address + size)
            }
            Action::Maps { address, handle, .. } if state.is_host_memory(handle) => state
                .allocations
                .find(address)
                .into_iter()
                .for_each(|reserved| self.watch.candidates.add(reserved.range())),
            Action::Aliases { alias: alias @ 1.., address } => {
                for range in state.allocations.shared_near(address) {
                    self.watch.candidates.add(
                        alias.saturating_sub(address.saturating_sub(range.start))
                            ..alias + range.end.saturating_sub(address),
                    );
                }
            }
            _ => {}
        }
    }

    /// The program's own code has run since the last look, and may have polled.
    fn look_at_entry(
        &mut self,
        steps: &[Step],
        (queues_work, may_block): (bool, bool),
        state: &State,
        live: &Live,
        outbox: &mut Outbox,
    ) {
        let is_passing = self.wants_passing_look() || self.outstanding.has_gate();
        for step in steps {
            if let Action::WaitsForValue(word) = step.action {
                self.polls.stream_waits_for(state.allocations.unalias(word.base));
            }
        }
        if queues_work {
            self.polls.look_at_copies(live);
        }
        let shown = self.polls.take_set_flags(live);
        if !shown.is_empty() {
            let arrived = self.finish(|point| shown.iter().any(|past| past.covers(point)), live, outbox);
            self.read_back(arrived, true, live, outbox);
        }
        let occasion = match () {
            () if !shown.is_empty() => Occasion::Progress,
            () if may_block => Occasion::Blocking,
            () if is_passing => Occasion::Passing,
            () => Occasion::Work,
        };
        for start in self.look(occasion, !shown.is_empty(), state, live, outbox) {
            self.polls.note_small_change(start);
        }
    }

    /// Records what has changed in the sources of copies that are held up.
    fn look_at_sources(&mut self, live: &Live, outbox: &mut Outbox) {
        let ranges: Vec<Range<u64>> = self.outstanding.sources().map(|source| source.shadow.range()).collect();
        for (index, range) in ranges.into_iter().enumerate() {
            for part in self.outstanding.at_rest(range) {
                let changes = self.outstanding.sources().nth(index).expect("listed above").shadow.refresh(&part, live);
                // Work that writes there may have come since the copy was queued. The watch then tells of the change.
                if changes.is_empty() || self.watch.is_given(part.start, &self.outstanding) {
                    continue;
                }
                let source = self.outstanding.sources().nth(index).expect("listed above");
                for changed in changes {
                    outbox.buffer(changed.start, source.shadow.slice(&changed), Payload::Upload);
                    source.changed.insert(changed);
                }
            }
        }
    }

    /// Records again what other calls saw change there. A replay may have to end a host function before their turns.
    fn repeat_sources(&mut self, live: &Live, outbox: &mut Outbox) {
        let changed = self.outstanding.take_held_back_changes();
        for range in changed.iter().flat_map(|range| self.outstanding.at_rest(range)) {
            live.range(&range).into_iter().for_each(|bytes| outbox.buffer(range.start, bytes, Payload::Upload));
        }
    }

    /// Records what has changed in those, and in watched memory. Takes and returns what [`watch::Watch::look`] does.
    fn look(
        &mut self,
        occasion: Occasion,
        is_unsure: bool,
        state: &State,
        live: &Live,
        outbox: &mut Outbox,
    ) -> Vec<u64> {
        self.look_at_sources(live, outbox);
        self.watch.look(occasion, is_unsure, scene!(self, state, live, outbox))
    }

    pub fn watched(&self) -> impl Iterator<Item = (u64, &[u8])> {
        self.watch.shadows()
    }

    /// The GPU is idle, and has run work that we have not followed. Device memory points into `exposed`.
    pub fn catch_up(&mut self, exposed: Vec<Range<u64>>, state: &State, live: &Live, outbox: &mut Outbox) {
        self.watch.catch_up(scene!(self, state, live, outbox));
        self.watch.expose(exposed.into_iter().map(Target::whole).collect(), true, scene!(self, state, live, outbox));
    }

    /// All that the function comes after has finished, and it may read the results.
    pub fn begin_host_function(&mut self, id: u64, state: &State, live: &Live, outbox: &mut Outbox) {
        let Some(start) = self.outstanding.reach_gate(id) else { return };
        let arrived = self.finish(|point| start.covers(point), live, outbox);
        self.read_back(arrived, false, live, outbox);
        self.polls.finish(|point| start.covers(point));
        self.look(Occasion::Progress, false, state, live, outbox);
    }

    pub fn end_host_function(&mut self, id: u64, state: &State, live: &Live, outbox: &mut Outbox) {
        if outbox.light {
            return;
        }
        self.repeat_sources(live, outbox);
        self.look(Occasion::Progress, false, state, live, outbox);
        self.outstanding.pass_gate(id);
        self.watch.let_work_go(&self.outstanding);
    }
}

fn kernel_args(outbox: &Outbox) -> impl Iterator<Item = &[u8]> {
    let blocks = outbox.blocks.blocks().iter();
    blocks.filter_map(|block| if let Content::KernelArgs(args) = block.content { Some(args) } else { None })
}
