//! Runs work in the order of a job's sequence.
//!
//! Work is held back here, and never on the GPU: streams share hardware queues, so whatever held one up would hold up
//! others. The calls that tie streams together are made at their turns, and find nothing to wait for.

use super::descriptions::{Descriptions, Work};
use super::nodes::{self, Part};
use super::pace::{Hold, Pace, poll};
use crate::protocol::event::Event;
use crate::protocol::sequence::{Spot, WorkId};
use crate::worker::gpu::engine::Engine;
use crate::worker::gpu::engine::issued::Issued;
use crate::worker::gpu::fences::LiveStream;
use crate::worker::holds::Holds;
use anyhow::anyhow;
use hiptape_formats::api::Action;
use hiptape_formats::ids::Seq;
use hiptape_formats::status::{NOT_READY, is_gpu_fault};
use rustc_hash::FxHashMap;
use std::sync::atomic::Ordering::Relaxed;

pub struct Holding {
    pub holds: Holds,
    parked: FxHashMap<WorkId, (Part, LiveStream)>,
}

impl Holding {
    pub fn new(holds: Holds) -> Self {
        Self { holds, parked: FxHashMap::default() }
    }

    /// Keeps a call's work for later. `action` is that of its only step.
    pub fn park(
        &mut self,
        engine: &mut Engine,
        descriptions: &Descriptions,
        issued: &Issued,
        (action, stream): (Action, LiveStream),
    ) {
        let (call, function, callable) = (issued.entry.call(), issued.function, issued.callable);
        let (seq, whole) = (call.seq, WorkId { seq: call.seq, described_by: call.seq });
        let Action::LaunchesGraph { exec } = action else {
            let arguments = engine.arguments_again(call, function).unwrap_or_else(|error| engine.fail(&error));
            self.parked.insert(whole, (nodes::part_of(function, callable, arguments), stream));
            return;
        };
        let parts = nodes::unroll(engine, descriptions, seq, exec, stream);
        if parts.is_empty() {
            engine.reporter.stop([Event::CannotBeHeld(whole)]);
        }
        let park = |(work, part): (Work, Part)| (WorkId { seq, described_by: work.described_by }, (part, stream));
        self.parked.extend(parts.into_iter().map(park));
    }

    /// Runs the work that is due at a spot, a piece at a time.
    pub fn release(&mut self, engine: &Engine, spot: Spot) {
        for work in self.holds.take_due(spot) {
            let lost = || engine.give_up(&anyhow!("the work of call {} was not queued", work.seq));
            let (part, stream) = self.parked.remove(&work).unwrap_or_else(lost);
            // The replayer's own fills and copies may be running.
            require(engine, work, engine.wait_for_all());
            let (runtime, patience) = (engine.runtime, self.holds.patience);
            // The GPU is idle, so it does not matter that this thread has another default stream.
            let status = runtime.aside(stream.device, move || match part() {
                // SAFETY: the stream is HIP's own.
                0 => poll(patience, || unsafe { runtime.call("hipStreamQuery", &[stream.handle]) }.unwrap_or(0)),
                refused => refused,
            });
            require(engine, work, status);
        }
    }

    /// Waits for the work that a call has just queued.
    pub fn wait(&self, engine: &Engine, seq: Seq, streams: &[LiveStream], pace: &mut Pace) {
        streams.iter().for_each(|&stream| pace.queued(stream, Hold::No));
        require(engine, WorkId { seq, described_by: seq }, pace.wait_up_to(self.holds.patience));
    }
}

/// Ends the replay unless the work has succeeded.
fn require(engine: &Engine, work: WorkId, status: u64) {
    let progress = engine.reporter.progress();
    progress.turns.fetch_add(1, Relaxed);
    match status {
        0 => {}
        _ if is_gpu_fault(status) => engine.reporter.stop(engine.statuses.fault(progress.seq(), Some(0), status)),
        NOT_READY => engine.reporter.stop([Event::Outlasts(work)]),
        _ => engine.reporter.stop([Event::CannotBeHeld(work)]),
    }
}
