//! Whether this process is inside its window. Outside, it follows only what a checkpoint will need.

use crate::static_local::static_local;
use hiptape_channel::{CheckpointStep, Moment, Plan, Session, Steering};
use std::cell::Cell;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};
use std::sync::{Once, OnceLock};

/// A process goes through them in this order.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Phase {
    Before,
    /// Its window begins with its next checkpoint.
    Opening,
    Inside,
    After,
}

/// This process's part in a recording that has `--start`, `--stop` or `--keep`.
pub struct Steered {
    pub plan: Plan,
    pub steering: &'static Steering,
    pub is_light: bool,
    pub counts_calls: bool,
    phase: AtomicU8,
    /// The last round of checkpoints that it has answered.
    answered: AtomicU32,
    pub calls: AtomicU64,
    /// How many ranges have had the name that starts the window, and the one that stops it.
    pub ranges: [AtomicU64; 2],
}

static STEERED: OnceLock<Steered> = OnceLock::new();

static_local!(unsafe fn outside_call() -> &Cell<bool>);

/// Runs before any call is hooked.
pub fn join(session: &'static Session) {
    static JOINED: Once = Once::new();
    JOINED.call_once(|| {
        let (steering, is_light) = (session.steering(), session.options().light);
        let plan = steering.plan();
        if plan != Plan::default() {
            let counts_calls = [&plan.start, &plan.stop].iter().any(|moment| matches!(moment, Some(Moment::Call(_))));
            let (phase, answered, calls, ranges) = Default::default();
            let steered = Steered { plan, steering, is_light, counts_calls, phase, answered, calls, ranges };
            STEERED.get_or_init(|| steered).begin_process();
        }
    });
}

#[inline(always)]
pub fn steered() -> Option<&'static Steered> {
    STEERED.get()
}

/// Whether this thread is in a call that began outside the window.
#[inline(always)]
pub fn is_outside() -> bool {
    outside_call().get()
}

#[inline(always)]
pub fn set_outside(is_outside: bool) {
    outside_call().set(is_outside);
}

/// What the collector must know before a new thread's first call.
pub fn greeting() -> Option<CheckpointStep> {
    match steered()?.phase() {
        Phase::Before | Phase::Opening => Some(CheckpointStep::Outside),
        Phase::Inside => None,
        Phase::After => Some(CheckpointStep::WindowEnds),
    }
}

impl Steered {
    /// A forked child stays in its parent's phase, unless that is over for all.
    pub fn begin_process(&self) {
        if self.steering.has_stopped() {
            self.advance_to(Phase::After);
        } else if self.plan.start.is_none() || self.steering.has_started() {
            self.advance_to(Phase::Inside);
        }
        self.answer(self.steering.round());
        self.ranges.iter().chain([&self.calls]).for_each(|count| count.store(0, Release));
    }

    #[inline(always)]
    pub fn phase(&self) -> Phase {
        [Phase::Before, Phase::Opening, Phase::Inside, Phase::After][usize::from(self.phase.load(Acquire) % 4)]
    }

    pub fn advance_to(&self, phase: Phase) {
        self.phase.fetch_max(phase as u8, AcqRel);
    }

    #[inline(always)]
    pub fn owes_checkpoint(&self) -> bool {
        match self.phase() {
            Phase::Before => self.steering.has_started(),
            Phase::Opening => true,
            Phase::Inside => self.steering.round() != self.answered.load(Acquire),
            Phase::After => false,
        }
    }

    pub fn answer(&self, round: u32) {
        self.answered.store(round, Release);
    }
}
