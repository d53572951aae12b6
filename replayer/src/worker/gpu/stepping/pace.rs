//! Waits for queued work, without waiting for work that needs later calls.
//! It uses events: hipDeviceSynchronize would break any capture that is going on.

use crate::protocol::event::Event;
use crate::worker::gpu::engine::Engine;
use crate::worker::gpu::fences::{Fences, LiveStream};
use hiptape_formats::api::Action;
use hiptape_formats::ids::Seq;
use hiptape_formats::status::NOT_READY;
use hiptape_state::Stream;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// How long a wait for a value gets to find that the value is there already.
const VALUE_WAIT: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_millis(2);

/// How work can hold its stream up.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hold {
    #[default]
    No,
    ForValue,
    /// A host function's stub waits for its recorded turn.
    ForTurn,
}

impl Hold {
    pub fn of(action: &Action) -> Self {
        match action {
            Action::WaitsForValue(_) => Self::ForValue,
            Action::CallsHost { .. } => Self::ForTurn,
            _ => Self::No,
        }
    }
}

pub struct Pace {
    work: Fences,
    /// Behind the work that holds its stream up.
    gates: Fences,
    /// Until then, the gates may open by themselves.
    opening_until: Option<Instant>,
    /// A wait for a value is among them.
    has_value_gate: bool,
    /// Work has outlasted the patience, and has not finished since.
    is_stalled: bool,
    pub patience: Duration,
}

/// Asks until the answer is not `NOT_READY`, or the time is up.
pub fn poll(patience: Duration, mut ask: impl FnMut() -> u64) -> u64 {
    let started = Instant::now();
    loop {
        match (ask(), started.elapsed()) {
            (NOT_READY, waited) if waited < patience => std::thread::sleep((waited / 8).min(LONGEST_PAUSE)),
            (status, _) => return status,
        }
    }
}

impl Pace {
    pub fn new(engine: &Engine, timeout: Duration) -> Self {
        let longest = Duration::from_nanos(engine.statuses.failure.longest_work_ns);
        let [work, gates] = [engine.runtime; 2].map(Fences::new);
        Self {
            work,
            gates,
            opening_until: None,
            has_value_gate: false,
            is_stalled: false,
            patience: timeout.saturating_add(longest.saturating_mul(3)),
        }
    }

    /// HIP no longer knows the events.
    pub fn forget(&mut self, engine: &Engine) {
        [self.work, self.gates] = [engine.runtime; 2].map(Fences::new);
    }

    pub fn forget_streams(&mut self, is_going: &dyn Fn(Stream) -> bool) {
        self.work.forget(is_going);
        self.gates.forget(is_going);
    }

    pub fn queued(&mut self, stream: LiveStream, hold: Hold) {
        if hold != Hold::No {
            self.gates.advance(stream);
            self.has_value_gate |= hold == Hold::ForValue;
            self.opening_until = (hold == Hold::ForValue).then(|| Instant::now() + VALUE_WAIT);
        }
        self.work.advance(stream);
    }

    /// Whether work is held up, and by nothing but host functions.
    pub fn awaits_only_turns(&self) -> bool {
        !self.has_value_gate && !self.is_stalled && self.gates.status() == NOT_READY
    }

    /// 0 if all work has finished, `NOT_READY`, or the status of a fault.
    pub fn status(&self) -> u64 {
        self.work.status()
    }

    /// As [`Self::status`], after waiting if that is of any use. `first` is the oldest of the work.
    pub fn wait(&mut self, engine: &Engine, first: Seq) -> u64 {
        let status = self.wait_a_while(engine, first);
        if status == 0 {
            self.work.retire();
            self.gates.retire();
            self.has_value_gate = false;
        }
        status
    }

    /// As [`Self::status`], for work that nothing holds up.
    pub fn wait_up_to(&mut self, patience: Duration) -> u64 {
        let status = poll(patience, || self.status());
        self.work.retire();
        status
    }

    fn wait_a_while(&mut self, engine: &Engine, first: Seq) -> u64 {
        let opening = self.opening_until.take().map(|until| until.saturating_duration_since(Instant::now()));
        if self.is_stalled || poll(opening.unwrap_or_default(), || self.gates.status()) == NOT_READY {
            let status = self.status();
            self.is_stalled &= status == NOT_READY;
            return status;
        }
        let status = poll(self.patience, || {
            // This wait has its own limit, so the supervisor need not keep one.
            engine.reporter.progress().turns.fetch_add(1, Relaxed);
            self.status()
        });
        self.is_stalled = status == NOT_READY;
        if self.is_stalled {
            let patience = self.patience;
            engine.reporter.send_once("stalled", || {
                Event::Note(format!(
                    "the work of call {first} had not finished after {patience:.0?}, and the replay went on; if the GPU is only slow, raise --timeout"
                ))
            });
        }
        status
    }
}
