//! Holds the program's calls back while a checkpoint is taken. Each hold has a deadline, after which any thread that
//! waits opens the gate, so no lock that such a thread has can deadlock the program.

use crate::static_local::static_local;
use crate::thread::{shielded, with_thread};
use crate::window::{self, Phase, Steered};
use hiptape_channel::{Notice, now};
use std::cell::Cell;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

const SHUT: u32 = 1 << 31;
const BROKEN: u64 = 0;
const LOOK_INTERVAL: Duration = Duration::from_millis(50);

/// How many threads are inside, and [`SHUT`].
static STATE: AtomicU32 = AtomicU32::new(0);
static HOLDS: AtomicU32 = AtomicU32::new(0);
static DEADLINE: AtomicU64 = AtomicU64::new(BROKEN);

struct Reasons {
    calls: Cell<u32>,
    /// What the thread has begun in one call, to end in another.
    sequences: Cell<u32>,
    /// How many holds there had been when it last came in.
    holds: Cell<u32>,
}

static_local!(unsafe fn reasons() -> &Reasons);

#[inline(always)]
pub fn is_in_call() -> bool {
    reasons().calls.get() > 0
}

#[inline(always)]
pub fn is_inside() -> bool {
    reasons().calls.get() | reasons().sequences.get() > 0
}

#[inline(always)]
fn come_in(steered: &Steered) {
    window::set_outside(steered.phase() != Phase::Inside);
    let holds = HOLDS.load(Acquire);
    if reasons().holds.replace(holds) != holds {
        send_fence();
    }
}

/// Buffers and code have no time of their own, and would overtake the checkpoint that they come after.
#[cold]
fn send_fence() {
    with_thread(|thread| thread.outbox.sender.notice(&Notice::Fence { time: thread.outbox.clock.ticks() }));
}

/// Lasts for one call.
pub struct Pass(());

impl Pass {
    /// Waits while the gate is shut.
    #[inline(always)]
    pub fn new(steered: &Steered) -> Self {
        if !is_inside() {
            while STATE.fetch_add(1, AcqRel) & SHUT != 0 {
                STATE.fetch_sub(1, Release);
                wait_until_open();
            }
            come_in(steered);
        }
        reasons().calls.update(|calls| calls + 1);
        Self(())
    }

    /// For a host function, which the GPU's work waits for.
    pub fn at_once(steered: &Steered) -> Self {
        if !is_inside() {
            STATE.fetch_add(1, AcqRel);
            come_in(steered);
        }
        reasons().calls.update(|calls| calls + 1);
        Self(())
    }

    /// Keeps the thread inside after its call, until a later one ends the sequence.
    #[inline(always)]
    pub fn begin_sequence(&self) {
        reasons().sequences.update(|open| open + 1);
    }

    #[inline(always)]
    pub fn end_sequence(&self) {
        reasons().sequences.update(|open| open.saturating_sub(1));
    }
}

impl Drop for Pass {
    #[inline(always)]
    fn drop(&mut self) {
        reasons().calls.update(|calls| calls - 1);
        if !is_inside() {
            STATE.fetch_sub(1, Release);
        }
    }
}

#[cold]
pub fn wait_until_open() {
    shielded(|| {
        while let state @ SHUT.. = STATE.load(Acquire) {
            if DEADLINE.fetch_update(AcqRel, Acquire, |deadline| (deadline < now()).then_some(BROKEN)).is_ok() {
                return open();
            }
            futex(libc::FUTEX_WAIT, state, LOOK_INTERVAL);
        }
    });
}

fn open() {
    STATE.fetch_and(!SHUT, AcqRel);
    futex(libc::FUTEX_WAKE, i32::MAX as u32, Duration::ZERO);
}

/// Unlike the C library's sleeps, it acts on no cancellation that the program has pending.
fn futex(operation: i32, value: u32, limit: Duration) {
    let timeout = libc::timespec { tv_sec: limit.as_secs() as i64, tv_nsec: limit.subsec_nanos().into() };
    // SAFETY: the word and the timeout are valid for the call.
    unsafe { libc::syscall(libc::SYS_futex, STATE.as_ptr(), operation | libc::FUTEX_PRIVATE_FLAG, value, &timeout) };
}

pub fn nap(time: Duration) {
    futex(libc::FUTEX_WAIT, STATE.load(Acquire), time);
}

/// The gate is shut until this is dropped, or its time is up. There is at most one.
pub struct Hold(());

impl Hold {
    pub fn new(time: Duration) -> Self {
        DEADLINE.store(now() + time.as_nanos() as u64, Release);
        STATE.fetch_or(SHUT, AcqRel);
        Self(())
    }

    /// Gives it this much time from now. Returns whether it still holds.
    pub fn extend(&self, time: Duration) -> bool {
        let later = now().saturating_add(time.as_nanos().try_into().unwrap_or(u64::MAX));
        DEADLINE.fetch_update(AcqRel, Acquire, |deadline| (deadline != BROKEN).then_some(later)).is_ok()
    }

    pub fn is_alone(&self) -> bool {
        STATE.load(Acquire) == SHUT
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        HOLDS.fetch_add(1, Release);
        open();
    }
}

/// Has the holder give up at its next step.
pub fn break_hold() {
    _ = DEADLINE.fetch_update(AcqRel, Acquire, |deadline| (deadline != u64::MAX).then_some(BROKEN));
}

/// A forked child has only the thread that forked.
pub fn forget_other_threads() {
    STATE.store(is_inside().into(), Release);
}
