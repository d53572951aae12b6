//! Executes a trace's work in the emulator. No call is made: the API model says what each would do.
//!
//! Work runs as soon as all that it comes after has, as on a GPU of endless speed.

mod check;
mod code;
mod ending;
mod engine;
mod excuses;
mod following;
mod holding;
mod hostcalls;
mod inspection;
mod launch;
mod launching;
mod memory;
mod moving;
mod pace;
mod plan;
mod printf;
mod queue;
mod queueing;
mod running;
mod work;

use crate::calls::lookup::with_call;
use crate::calls::schedule::{Entry, Schedule, Scope, Turn};
use crate::calls::types::ResultTypes;
use crate::protocol::command::{Goal, Machine, Pause, Stop};
use crate::protocol::event::Event;
use crate::protocol::job::Job;
use crate::protocol::sequence::Stage;
use crate::worker::executor::{Executor, Inspect};
use crate::worker::host_bytes::{HostBytes, Moment, Setting};
use crate::worker::host_runs::HostRuns;
use crate::worker::host_work::HostWork;
use crate::worker::reporter::Reporter;
use anyhow::{Result, bail, ensure};
use engine::Engine;
use hiptape_formats::api::Library;
use hiptape_formats::bytes::word;
use hiptape_formats::status::is_gpu_fault;
use hiptape_formats::trace::{BlobReader, Content, Trace};
use plan::Plan;
use std::ops::ControlFlow::{self, Continue};
use std::sync::atomic::Ordering::Relaxed;

pub struct Cpu {
    engine: Engine,
    schedule: Schedule<'static>,
    host_bytes: HostBytes,
    host_runs: HostRuns,
    blobs: BlobReader<'static>,
    /// The recorded time at which the last call that is to be checked had ended.
    end_ns: Option<u64>,
}

impl Cpu {
    pub fn start(job: &Job, reporter: &'static Reporter) -> Result<Self> {
        let trace: &Trace = Box::leak(Box::new(Trace::open(&job.trace)?));
        let only = job.manner.checks.and_then(|checks| checks.only);
        let end_ns =
            only.map(|seq| with_call(trace, seq, |call| Goal::at(Stop::After(seq), &call).end_ns)).transpose()?;
        let mut plan = Plan::new(trace, job.process, end_ns.or(job.manner.ends_at_ns))?;
        let types = ResultTypes::for_job(trace, job)?;
        reporter.send(Event::Expects(Box::new(plan.failure.clone())));
        Ok(Self {
            host_bytes: HostBytes::new(reporter, job, types, std::mem::take(&mut plan.feeds)),
            engine: Engine::new(trace, job, reporter, plan)?,
            schedule: Schedule::new(
                trace,
                job.process,
                Scope { has_tensors: job.manner.checks.is_some(), ..Scope::default() },
            )?
            .reading_ahead(),
            host_runs: HostRuns::default(),
            blobs: trace.blobs(),
            end_ns,
        })
    }

    /// Takes the turns before a recorded time, or all.
    fn run_until(&mut self, end_ns: Option<u64>) -> Result<()> {
        while self.schedule.peek().is_some_and(|turn| end_ns.is_none_or(|end| turn.time < end)) {
            let Some(Turn { entry, is_start, .. }) = self.schedule.take()? else { break };
            let progress = self.engine.reporter.progress();
            progress.seq.store(entry.call().seq.0, Relaxed);
            progress.turns.fetch_add(1, Relaxed);
            progress.calls.fetch_add((is_start && entry.within.is_none()).into(), Relaxed);
            match (entry.is_host_function(), is_start) {
                (true, _) => self.run_host_function(&entry, is_start)?,
                (false, true) => self.start_call(&entry)?,
                (false, false) => self.finish_call(&entry)?,
            }
            self.run_ready();
        }
        Ok(())
    }

    fn run_ready(&mut self) {
        self.engine.run_ready();
        self.compare_sent();
    }

    fn compare_sent(&mut self) {
        for (expected, live) in std::mem::take(&mut self.engine.sent) {
            self.host_bytes.compare_sent(&expected, &live, &mut self.engine);
        }
    }

    fn start_call(&mut self, entry: &Entry) -> Result<()> {
        let steps = self.engine.follower.steps(entry);
        self.act_on_blocks(entry, Moment::Entry)?;
        if entry.within.is_some() {
            return self.act_on_blocks(entry, Moment::Exit);
        }
        if entry.status().is_none_or(|status| status == 0) {
            let (Engine { follower, signatures, trace, .. }, bytes) = (&mut self.engine, &mut self.host_bytes);
            HostWork { trace, follower, signatures, bytes, runs: &mut self.host_runs, follows_writers: true }
                .follow(entry, &steps);
        }
        self.engine.release((entry.call().seq, Stage::Entry))?;
        self.engine.start_call(entry, &steps)?;
        self.engine.release((entry.call().seq, Stage::Work))
    }

    fn finish_call(&mut self, entry: &Entry) -> Result<()> {
        let is_hip = entry.function().is_some_and(|function| function.library == Library::Hip);
        let awaited = self.engine.call_returned(entry.call().seq);
        match entry.status() {
            Some(status) if is_hip && is_gpu_fault(status) => self.engine.miss_fault(entry.call().seq, Some(status)),
            Some(0) => {
                self.engine.due = awaited.unwrap_or_default();
                self.act_on_blocks(entry, Moment::Exit)?;
                self.engine.end_wait(entry.call().seq);
            }
            _ => {}
        }
        self.engine.release((entry.call().seq, Stage::Exit))
    }

    fn run_host_function(&mut self, entry: &Entry, is_start: bool) -> Result<()> {
        let (call, id) = (entry.call(), word(entry.call().args));
        ensure!(
            call.exit.is_some(),
            "the program's own host function never returned, and a trace does not hold its code"
        );
        if is_start {
            self.host_runs.open += 1;
            self.engine.due = self.engine.queue.start_host_function(id).unwrap_or_default();
            self.act_on_blocks(entry, Moment::Entry)?;
            self.engine.end_wait(call.seq);
        } else {
            self.act_on_blocks(entry, Moment::HostFunctionExit)?;
            (self.host_runs.ended, self.host_runs.open) = (self.host_runs.ended + 1, self.host_runs.open - 1);
            self.engine.queue.release(id);
        }
        Ok(())
    }

    fn act_on_blocks(&mut self, entry: &Entry, moment: Moment) -> Result<()> {
        let (call, engine) = (entry.call(), &mut self.engine);
        let (blocks, time) = match call.exit {
            Some(exit) if moment != Moment::Entry => (exit.outputs, exit.end_ns),
            _ if moment != Moment::Entry => return Ok(()),
            _ => (call.inputs, call.start_ns),
        };
        blocks.any_symbol().map_or(Ok(()), |symbol| engine.place_managed(symbol))?;
        let (blobs, host_runs, is_running) = (&mut self.blobs, &self.host_runs, &|| false);
        let mut setting = Setting { seq: call.seq, time, moment, device: engine, blobs, is_running, host_runs };
        self.host_bytes.apply(blocks, &mut setting)?;
        for block in blocks.iter() {
            match block.content {
                Content::Upload(_) => engine.note_upload(block.range()),
                Content::Changed(_) => engine.note_change(block.range(), call.seq),
                _ => {}
            }
        }
        let ranges = if engine.manner.shows_results { engine.lookup().results(blocks) } else { Vec::new() };
        if !ranges.is_empty() {
            engine.pause(Pause::Results { seq: call.seq, ranges });
        }
        Ok(())
    }

    /// Finishes all that is queued. Host functions whose turns are still to come end now, if they touch no memory.
    fn drain(&mut self, stop: Stop) -> Result<()> {
        let mut ahead = self.schedule.clone();
        while !self.engine.wait_for(None) {
            let Some(Turn { entry, is_start, .. }) = ahead.take()?.filter(|_| self.host_runs.is_any_due()) else {
                bail!("the work that is queued {stop} waits for a later call: {}", self.engine.obstacle())
            };
            if entry.is_host_function() && !is_start {
                let call = entry.call();
                let uses_memory = call.outputs().iter().any(|block| block.content.data().is_some());
                ensure!(!uses_memory, "work that is queued {stop} waits for a host function (call {})", call.seq);
                self.engine.queue.release_early(word(call.args));
            }
        }
        self.run_ready();
        Ok(())
    }

    fn reach(&mut self, Goal { stop, end_ns }: Goal) -> Result<u32> {
        self.run_until(Some(end_ns))?;
        let next = self.schedule.peek().filter(|turn| turn.is_start && stop == Stop::Before(turn.entry.call().seq));
        next.cloned().map_or(Ok(()), |turn| self.act_on_blocks(&turn.entry, Moment::Entry))?;
        self.drain(stop)?;
        let streams = &self.engine.follower.state.streams;
        with_call(self.engine.trace, stop.seq(), |call| streams.current_device(call.thread))
    }

    fn run_to_end(&mut self) -> Result<Vec<Event>> {
        self.run_until(self.end_ns)?;
        if let Some(seq) = self.engine.manner.checks.and_then(|checks| checks.only) {
            // It may be the launch that never ends.
            if self.engine.failure.hang().is_none() {
                self.drain(Stop::After(seq))?;
            }
            return Ok(self.engine.hang().unwrap_or_default());
        }
        self.host_bytes.forget(0..u64::MAX);
        let ending = self.engine.conclude();
        self.compare_sent();
        Ok(ending.into_iter().chain([Event::Fed(self.host_bytes.feeds.count())]).collect())
    }
}

impl Executor for Cpu {
    fn machine(&self) -> Machine {
        Machine { devices: self.engine.devices.to_vec(), hip_version: "none, on the CPU".into(), ..Machine::default() }
    }

    fn run_to(&mut self, goal: Option<Goal>) -> ControlFlow<Vec<Event>, u32> {
        let Some(goal) = goal else {
            let events = self.run_to_end().unwrap_or_else(|error| self.engine.fail(&error));
            self.engine.stop(events, true)
        };
        Continue(self.reach(goal).unwrap_or_else(|error| self.engine.fail(&error)))
    }

    fn inspect(&mut self, visit: &mut dyn FnMut(&mut dyn Inspect)) {
        visit(&mut self.engine)
    }
}
