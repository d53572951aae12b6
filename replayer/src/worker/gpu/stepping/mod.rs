//! Replays work one operation at a time, as the job's [`Manner`] asks, and pauses around each for the controller.

mod arrays;
pub mod descriptions;
mod holding;
pub mod inspection;
pub mod nodes;
pub mod pace;
pub mod stopwatch;

use crate::calls::schedule::Turn;
use crate::protocol::command::{Operation, Pause};
use crate::protocol::event::Event;
use crate::protocol::job::{Job, Manner};
use crate::protocol::sequence::Spot;
use crate::worker::gpu::engine::Engine;
use crate::worker::gpu::engine::issued::Issued;
use crate::worker::gpu::fences::LiveStream;
use crate::worker::gpu::status::Judgement;
use crate::worker::holds::Holds;
use crate::worker::lookup::Lookup;
use anyhow::{Context, Result};
use descriptions::{Descriptions, Work};
use hiptape_formats::api::Action;
use hiptape_formats::ids::Seq;
use hiptape_formats::status::{NOT_READY, is_gpu_fault};
use hiptape_formats::trace::Blocks;
use hiptape_state::Step;
use holding::Holding;
use inspection::{Inspection, Padding};
use nodes::Part;
use pace::Pace;
use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use stopwatch::Stopwatch;

pub struct Stepper {
    manner: Manner,
    pub pace: Pace,
    pub padding: Padding,
    descriptions: Descriptions,
    holding: Option<Holding>,
    stopwatch: Stopwatch,
    /// How many calls are queueing work right now.
    pub in_flight: usize,
    operations: u64,
    /// Those that have been announced and not seen to finish, each with its call.
    unfinished: VecDeque<(u64, Seq)>,
    /// Those among them that have been queued, each with whether HIP took it.
    queued: Vec<(u64, bool)>,
    timed: Option<u64>,
}

/// The stepper's share of a call between its start and its return.
pub struct Stepped {
    streams: Vec<LiveStream>,
    number: u64,
    work: Work,
    /// What runs in place of the call, and what is to follow it.
    part: Option<Part>,
    rest: VecDeque<(Work, Part)>,
}

impl Stepped {
    /// Issues the graph node that stands in for the call this time, if one does. Returns its status.
    pub fn issue_part(&mut self) -> Option<u64> {
        self.part.take().map(|part| part())
    }
}

fn needs_clear_way(step: &Step) -> bool {
    let is_on_memory = matches!(
        step.action,
        Action::Launches { .. } | Action::LaunchesGraph { .. } | Action::Copies(_) | Action::Fills(_)
    );
    is_on_memory && step.runs()
}

impl Stepper {
    pub fn new(engine: &mut Engine, job: &Job) -> Result<Self> {
        for substitute in &job.manner.substitutes {
            let image = std::fs::read(&substitute.file)?;
            let replaced = engine.code.replace(substitute.recorded, &image, &substitute.name);
            replaced.with_context(|| format!("cannot use {}", substitute.file.display()))?;
            substitute.own_variable.iter().for_each(|name| engine.reporter.send(Event::own_variable(name)));
        }
        Ok(Self {
            manner: job.manner.clone(),
            pace: Pace::new(engine, job.options.hang_timeout),
            padding: Padding::default(),
            descriptions: Descriptions::default(),
            holding: Holds::of(job, &engine.statuses.failure).map(Holding::new),
            stopwatch: Stopwatch::default(),
            in_flight: 0,
            operations: 0,
            unfinished: VecDeque::new(),
            queued: Vec::new(),
            timed: None,
        })
    }

    /// Whether a turn starts work that a host function may hold up, and that is to run by itself.
    pub fn is_in_the_way_of(&self, engine: &Engine, turn: &Turn) -> bool {
        let is_work = || engine.follower.steps(&turn.entry).iter().any(needs_clear_way);
        self.manner.clears_the_way && turn.is_start && is_work() && self.is_held_up()
    }

    pub fn is_held_up(&self) -> bool {
        self.manner.clears_the_way && self.pace.awaits_only_turns()
    }

    /// Whether no other turn is to be taken until the call has returned.
    pub fn goes_alone(&self, issued: &Issued) -> bool {
        let launches = |step: &Step| matches!(step.action, Action::Launches { .. } | Action::LaunchesGraph { .. });
        self.manner.clears_the_way && issued.steps.iter().any(|step| step.runs() && launches(step))
            || self.waits_in_sequence(issued)
            || self.holding.as_ref().is_some_and(|holding| holding.holds.holds(issued.entry.call().seq))
    }

    fn waits_in_sequence(&self, issued: &Issued) -> bool {
        let waits = |holding: &Holding| holding.holds.waits_for(issued.entry.call().seq);
        self.holding.as_ref().is_some_and(waits) && issued.steps.iter().any(needs_clear_way)
    }

    /// Runs the work that has been held back until this spot.
    pub fn release(&mut self, engine: &Engine, spot: Spot) {
        self.holding.iter_mut().for_each(|holding| holding.release(engine, spot));
    }

    /// Waits for what the last node of a graph had left unfinished, and announces the next.
    pub fn next_part(&mut self, engine: &mut Engine, issued: &Issued, mut stepped: Stepped) -> Option<Stepped> {
        if self.manner.clears_the_way {
            self.catch_up(engine, issued);
        }
        let (work, part) = stepped.rest.pop_front()?;
        Some(Stepped { number: self.announce(engine, &work, stepped.streams[0]), work, part: Some(part), ..stepped })
    }

    fn pause(&self, engine: &mut Engine, why: Pause) {
        engine.reporter.pause(why, &mut Inspection { engine, padding: &self.padding });
    }

    /// The call is ready to be issued.
    pub fn before(&mut self, engine: &mut Engine, issued: &mut Issued) -> Option<Stepped> {
        (!self.manner.is_plain()).then_some(())?;
        let seq = issued.entry.call().seq;
        self.show_results(engine, seq, issued.entry.call().inputs);
        issued.entry.status().is_none_or(|status| status == 0 || is_gpu_fault(status)).then_some(())?;
        self.descriptions.observe(engine, issued);
        if self.manner.clears_the_way && issued.steps.iter().any(needs_clear_way) {
            self.catch_up(engine, issued);
        }
        let streams = &engine.follower.state.streams;
        let enters_capture = |step: &Step| step.runs() && streams.capture_of(step.stream).is_some();
        if self.manner.stops_in.is_some() && !self.manner.steps && issued.steps.iter().any(enters_capture) {
            // The stop may lie inside the capture, where the stream's earlier work cannot be waited for.
            self.pace.wait(engine, seq);
        }
        if self.manner.padding > 0 {
            self.padding.pad(issued, self.manner.padding);
        }
        let steps: Vec<&Step> = issued.steps.iter().filter(|step| step.runs() && step.action.is_work()).collect();
        let mut streams: Vec<_> = steps.iter().filter_map(|step| engine.live_stream(step)).collect();
        streams.dedup_by_key(|stream| stream.recorded);
        let (stream, mut rest) = (*streams.first()?, VecDeque::new());
        if let (Action::LaunchesGraph { exec }, true) = (steps[0].action, self.manner.unrolls_graphs) {
            rest = nodes::unroll(engine, &self.descriptions, seq, exec, stream);
        }
        let (work, part) = match rest.pop_front() {
            Some((work, part)) => (work, Some(part)),
            None if let Some(holding) = self.holding.as_mut().filter(|holding| holding.holds.holds(seq)) => {
                holding.park(engine, &self.descriptions, issued, (steps[0].action, stream));
                (Work::default(), Some(Box::new(|| 0u64) as Part))
            }
            None => (self.descriptions.work(engine, issued), None),
        };
        self.in_flight += 1;
        Some(Stepped { number: self.announce(engine, &work, stream), streams, work, part, rest })
    }

    /// The call, or one node in its place, has returned. Returns what is left of it, if there is another node to issue.
    pub fn after(&mut self, engine: &mut Engine, issued: &Issued, stepped: Option<Stepped>) -> Option<Stepped> {
        (!self.manner.is_plain()).then_some(())?;
        let status = issued.function.status(&issued.result);
        if status == 0 && issued.steps.iter().any(|step| step.action == Action::ResetsDevice) {
            self.pace.forget(engine);
            self.stopwatch = Stopwatch::default();
        }
        if let Some(Stepped { streams, number, work, .. }) = &stepped {
            if self.timed == Some(*number) {
                self.stopwatch.stop(engine, streams[0]);
            }
            if self.manner.steps || self.manner.stops_in.is_some() {
                streams.iter().for_each(|&stream| self.pace.queued(stream, work.hold));
            }
            if let Some(holding) = self.holding.as_ref().filter(|_| status == 0 && self.waits_in_sequence(issued)) {
                holding.wait(engine, work.seq, streams, &mut self.pace);
            }
            self.queued.extend(self.manner.steps.then_some((*number, status == 0)));
        }
        self.catch_up(engine, issued);
        let left = Some(stepped?).filter(|stepped| status == 0 && !stepped.rest.is_empty());
        self.in_flight -= usize::from(left.is_none());
        left
    }

    /// Pauses for the host memory that a call's blocks say the GPU has written.
    pub fn show_results(&self, engine: &mut Engine, seq: Seq, blocks: Blocks) {
        let ranges = if self.manner.shows_results { engine.lookup().results(blocks) } else { Vec::new() };
        if !ranges.is_empty() {
            self.pause(engine, Pause::Results { seq, ranges });
        }
    }

    /// Returns the operation's number.
    fn announce(&mut self, engine: &mut Engine, work: &Work, stream: LiveStream) -> u64 {
        let kernels: Vec<_> = work.launches.iter().map(|launch| launch.kernel).collect();
        let is_replaced =
            |kernel: &&Option<_>| self.manner.substitutes.iter().any(|new| Some(new.recorded) == **kernel);
        engine
            .reporter
            .progress()
            .replaced_launches
            .fetch_add(kernels.iter().filter(is_replaced).count() as u64, Relaxed);
        self.operations += 1;
        let (number, is_alone) = (self.operations, self.unfinished.is_empty());
        if self.manner.steps {
            let Work { seq, described_by, node, is_whole_graph, .. } = *work;
            self.unfinished.push_back((number, seq));
            let lookup = Lookup { addresses: &engine.memory.addresses, state: &engine.follower.state };
            let own = lookup.operation(&work.launches, &work.moves, &mut engine.signatures, engine.trace);
            let device = stream.device;
            let operation = Operation { number, seq, described_by, node, is_whole_graph, device, is_alone, ..own };
            self.pause(engine, Pause::Before(operation));
        }
        if self.manner.times && is_alone && !work.launches.is_empty() {
            self.timed = Some(number);
            self.stopwatch.start(engine, &work.launches, stream);
        }
        number
    }

    /// Waits for the queued operations, unless they wait for later calls.
    fn catch_up(&mut self, engine: &mut Engine, issued: &Issued) {
        let Some(&(first, first_seq)) = self.unfinished.front().filter(|_| !self.queued.is_empty()) else { return };
        let seq = issued.entry.call().seq;
        match self.pace.wait(engine, first_seq) {
            0 => {}
            NOT_READY => return,
            status => match engine.statuses.judge(seq, issued.function, Some(0), status, || status) {
                Judgement::Final(events) => engine.reporter.stop(events),
                _ => return,
            },
        }
        // Calls that came in between may have changed the buffers too.
        let is_alone = self.unfinished.len() == 1 && first_seq == seq;
        let finished = std::mem::take(&mut self.queued);
        let numbers: rustc_hash::FxHashSet<_> = finished.iter().map(|(number, _)| *number).collect();
        self.unfinished.retain(|(number, _)| !numbers.contains(number));
        let time_ns = (is_alone && self.timed == Some(first)).then(|| self.stopwatch.read(engine)).flatten();
        self.pause(engine, Pause::After { finished, seq, is_alone, time_ns });
    }
}
