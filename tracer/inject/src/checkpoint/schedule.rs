//! Picks the moment for a checkpoint that this process owes: where one of the program's own waits has left the GPU
//! idle, or failing that, after a drain of bounded length. Tries that fail are spaced, so that they cost little.

use super::drain::poll_until;
use super::helper::{self, Outcome, tell};
use super::hip::Hip;
use super::memory::stalled;
use crate::gate::{self, Hold};
use crate::process::{Shared, shared};
use crate::thread::{has_stopped, shielded, tid, with_thread};
use crate::window::{Phase, Steered};
use hiptape_channel::{CheckpointStep, Moment, Obstacle, now};
use hiptape_state::{STREAM_PER_THREAD, Stream};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

/// How long the program's own waits are given to leave the GPU idle.
const PATIENCE: Duration = Duration::from_secs(1);
/// How long a look at the GPU may take.
const GLANCE: Duration = Duration::from_millis(5);
/// How long a drain may take under `--keep`, and where a window is to begin.
const DRAIN: Duration = Duration::from_secs(1);
const FIRST_DRAIN: Duration = Duration::from_secs(5);
/// What a hold gets beyond that, for calls of HIP's that are slow the first time.
const SLACK: Duration = Duration::from_secs(5);
/// After a try that failed, the program runs this many times as long before the next of its kind.
const SPACING: u64 = 50;
const NO_ROOM_INTERVAL: Duration = Duration::from_secs(10);

const CAPTURING: &str = "a stream was being captured";

/// Where the program is.
#[derive(Clone, Copy, PartialEq)]
pub enum Chance {
    BeforeCall,
    /// The compiler's start-up code may be registering, and HIP must not be started for it.
    BeforeRegistration,
    AfterWait,
}

/// Only the thread that has the [`Turn`] uses the times.
static IS_TRYING: AtomicBool = AtomicBool::new(false);
/// When the process first found that it owes this checkpoint, or 0.
static OWED_SINCE: AtomicU64 = AtomicU64::new(0);
static NEXT_GLANCE: AtomicU64 = AtomicU64::new(0);
static NEXT_DRAIN: AtomicU64 = AtomicU64::new(0);
/// Pauses that the collector has not been told of.
static UNTOLD_NS: AtomicU64 = AtomicU64::new(0);

static HAS_TOLD_OF_CAPTURE: AtomicBool = AtomicBool::new(false);

struct Turn(());

impl Turn {
    fn take() -> Option<Self> {
        (!IS_TRYING.swap(true, Acquire)).then(|| Self(()))
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        IS_TRYING.store(false, Release);
    }
}

/// One try. The gate opens before the turn passes on.
struct Try {
    steered: &'static Steered,
    /// It would begin the window.
    is_first: bool,
    began: u64,
    limit: Duration,
    hold: Hold,
    _turn: Turn,
}

fn ns(time: Duration) -> u64 {
    time.as_nanos() as u64
}

/// This thread is in no call.
#[cold]
pub fn offer(steered: &'static Steered, chance: Chance) {
    if shielded(|| try_now(steered, chance)).flatten().is_some_and(|step| step.run()) {
        gate::wait_until_open();
    }
}

enum Next {
    /// There is no memory to read.
    Empty(Try),
    Read(Try, Hip),
    GiveUp(Try, &'static str),
    /// For the end of a capture, which costs nothing.
    Wait,
}

impl Next {
    /// Returns whether the helper has taken over.
    fn run(self) -> bool {
        match self {
            Self::Empty(attempt) => {
                with_thread(|thread| tell(thread, CheckpointStep::Begin));
                attempt.finish(Outcome::Taken(0));
                false
            }
            Self::Wait => {
                let step = CheckpointStep::Abandon { pause_ns: 0, why: Obstacle::Busy(CAPTURING.into()) };
                with_thread(|thread| tell(thread, step));
                false
            }
            Self::GiveUp(attempt, reason) => {
                attempt.finish(Outcome::NotIdle(reason));
                false
            }
            Self::Read(attempt, hip) => shielded(|| {
                helper::run(move || {
                    let Try { steered, is_first, began, limit, .. } = attempt;
                    let outcome = helper::take(steered, is_first, hip, &attempt.hold, began + ns(limit));
                    attempt.finish(outcome);
                })
            })
            .is_some(),
        }
    }
}

fn try_now(steered: &'static Steered, chance: Chance) -> Option<Next> {
    let (turn, began) = (Turn::take().filter(|_| steered.owes_checkpoint() && !has_stopped())?, now());
    let is_first = steered.phase() < Phase::Inside;
    let hip = || {
        let inventory = &shared().inventory;
        inventory.hip.filter(|_| !inventory.is_forked && !steered.is_light).map(Hip)
    };
    if chance == Chance::BeforeRegistration && hip().is_some() {
        return None;
    }
    let is_captured = || shared().state.streams.is_any_captured();
    if is_captured() {
        _ = OWED_SINCE.compare_exchange(0, began, Relaxed, Relaxed);
        let is_late = is_first || began - OWED_SINCE.load(Relaxed) >= ns(PATIENCE);
        return (is_late && !HAS_TOLD_OF_CAPTURE.swap(true, Relaxed)).then_some(Next::Wait);
    }
    let limit = limit_now(steered, is_first, chance, began)?;
    let hold = Hold::new(limit + SLACK);
    let attempt = Try { steered, is_first, began, limit, hold, _turn: turn };
    if !poll_until(began + ns(limit), || attempt.hold.is_alone()) {
        return Some(Next::GiveUp(attempt, "another thread stayed inside a call"));
    }
    if is_captured() {
        return Some(Next::GiveUp(attempt, CAPTURING));
    }
    let Some(hip) = hip() else { return Some(Next::Empty(attempt)) };
    Some(match hindrance(hip) {
        Some(reason) => Next::GiveUp(attempt, reason),
        None => Next::Read(attempt, hip),
    })
}

/// How long this try may wait. `None` if it is not the time for one.
fn limit_now(steered: &Steered, is_first: bool, chance: Chance, now: u64) -> Option<Duration> {
    let is_new = OWED_SINCE.compare_exchange(0, now, Relaxed, Relaxed).is_ok();
    let is_exact = is_first && !matches!(steered.plan.start, Some(Moment::Time(_)));
    let is_overdue =
        is_exact || steered.steering.allowance().is_urgent || now - OWED_SINCE.load(Relaxed) >= ns(PATIENCE);
    if is_overdue && now >= NEXT_DRAIN.load(Relaxed) {
        return Some(if is_first { FIRST_DRAIN } else { DRAIN });
    }
    // A window that begins late loses calls, so it also tries at once. A light trace needs no idle GPU.
    let is_likely = chance == Chance::AfterWait || is_first && (is_new || steered.is_light);
    (is_likely && now >= NEXT_GLANCE.load(Relaxed)).then_some(GLANCE)
}

/// What keeps the GPU from being drained, or its memory from being of use. No call is open.
fn hindrance(hip: Hip) -> Option<&'static str> {
    // SAFETY: signal 0 only asks whether the thread exists.
    let is_alive = |tid: u32| unsafe { libc::syscall(libc::SYS_tgkill, libc::getpid(), tid, 0) == 0 };
    let own = tid();
    let Shared { inventory, state, .. } = &mut *shared();
    inventory.private_streams.retain(|stream, &mut tid| match *stream {
        // These calls succeed, and so leave the thread's last error as it is.
        Stream::PerThread { thread, device } if tid == own && device == state.streams.current_device(thread) => {
            let marker = hip.mark(STREAM_PER_THREAD);
            inventory.markers.extend(marker.map(|event| (device, event)));
            marker.is_none()
        }
        // HIP waits for a thread's stream as the thread ends.
        _ => is_alive(tid),
    });
    if inventory.has_several_hips {
        Some("the process uses several copies of HIP")
    } else if !inventory.private_streams.is_empty() {
        Some("another thread had not waited for its per-thread stream")
    } else {
        (!inventory.graph_memory.is_empty()).then_some("memory that a graph allocated had not been freed")
    }
}

impl Try {
    fn finish(self, outcome: Outcome) {
        // The last step must be in the ring before any call.
        let is_whole = self.hold.extend(Duration::MAX);
        let (ended, is_first) = (now(), self.is_first);
        let (pause_ns, retry) = (ended - self.began, ended + SPACING * (ended - self.began));
        let why = match outcome {
            Outcome::Taken(bytes) if is_whole => return self.succeed(pause_ns, bytes, is_first),
            Outcome::NotIdle(_) if self.limit == GLANCE => {
                NEXT_GLANCE.store(retry, Relaxed);
                UNTOLD_NS.fetch_add(pause_ns, Relaxed);
                return;
            }
            Outcome::NotIdle(reason) if pause_ns < ns(self.limit) => Obstacle::Busy(reason.into()),
            Outcome::NotIdle(reason) => Obstacle::Busy(format!("{reason} after {:?}", self.limit)),
            // The trace that goes on holds the failure, which is all that is wanted of it.
            Outcome::Broken if !is_first => return self.settle(),
            Outcome::Broken => Obstacle::Busy("the GPU had failed".into()),
            Outcome::Taken(_) => stalled(),
            Outcome::Failed(why) => why,
        };
        NEXT_DRAIN.store(retry, Relaxed);
        match why {
            Obstacle::Busy(_) => {}
            _ if is_first => {
                [&NEXT_GLANCE, &NEXT_DRAIN].iter().for_each(|next| next.store(retry + ns(NO_ROOM_INTERVAL), Relaxed))
            }
            // The collector will ask again.
            _ => self.settle(),
        }
        let pause_ns = pause_ns + UNTOLD_NS.swap(0, Relaxed);
        with_thread(|thread| tell(thread, CheckpointStep::Abandon { pause_ns, why }));
    }

    fn succeed(self, pause_ns: u64, bytes: u64, is_first: bool) {
        with_thread(|thread| {
            if is_first {
                shared().progress = Default::default();
            }
            self.settle();
            tell(thread, CheckpointStep::End { pause_ns: pause_ns + UNTOLD_NS.swap(0, Relaxed), bytes });
        });
        self.steered.advance_to(Phase::Inside);
    }

    fn settle(&self) {
        self.steered.answer(self.steered.steering.round());
        [&OWED_SINCE, &NEXT_GLANCE, &NEXT_DRAIN].iter().for_each(|time| time.store(0, Relaxed));
    }
}

/// HIP must not be taken down under the helper.
pub fn finish_before_exit() {
    shielded(|| {
        poll_until(now() + ns(SLACK), || {
            gate::break_hold();
            Turn::take().map(std::mem::forget).is_some()
        })
    });
}

/// HIP cannot be used in a child that was forked after it had started.
pub fn begin_forked_child(steered: &Steered) {
    gate::forget_other_threads();
    steered.begin_process();
    IS_TRYING.store(false, Release);
    [&OWED_SINCE, &NEXT_GLANCE, &NEXT_DRAIN, &UNTOLD_NS].iter().for_each(|time| time.store(0, Relaxed));
    shielded(|| {
        let inventory = &mut shared().inventory;
        inventory.is_forked = inventory.hip.is_some();
    });
}
