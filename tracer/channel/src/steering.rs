//! How the collector tells the recorded processes when to record, and when to take a checkpoint.

use serde::{Deserialize, Serialize};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64};
use std::time::Duration;

/// The longest name of a range that a moment can have, in bytes.
pub const MAX_RANGE_NAME: usize = 1024;

/// Where a window begins or ends.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Moment {
    /// Since the command was started.
    Time(Duration),
    /// Where a process's `number`th range of this name begins, counted from 1.
    Range {
        name: String,
        number: u64,
    },
    /// Before a process's call of this number, counted from 1. Calls inside others, and registrations, do not count.
    Call(u64),
    Profiler,
    Manual,
}

/// Which part of the run is recorded. The default is all of it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    pub start: Option<Moment>,
    pub stop: Option<Moment>,
    pub keep: Option<Duration>,
}

/// What a checkpoint may cost.
#[derive(Clone, Copy, Debug)]
pub struct Allowance {
    /// The bytes that it may store.
    pub room: u64,
    /// The bytes that it may read.
    pub reading: u64,
    /// The trace is running out of room, so there is no time to wait for a good moment.
    pub is_urgent: bool,
}

/// Lies in the session's shared memory, and starts as zeros.
#[repr(C)]
pub struct Steering {
    plan: [AtomicU8; 2 * MAX_RANGE_NAME + 256],
    room: AtomicU64,
    reading: AtomicU64,
    is_urgent: AtomicBool,
    round: AtomicU32,
    has_started: AtomicBool,
    has_stopped: AtomicBool,
}

impl Steering {
    /// Only before any process has joined.
    pub fn set_plan(&self, plan: &Plan) {
        let bytes = rmp_serde::to_vec(plan).expect("a plan is plain data");
        assert!(bytes.len() <= self.plan.len(), "the name of a range is too long");
        self.plan.iter().zip(bytes).for_each(|(place, byte)| place.store(byte, Relaxed));
    }

    pub fn plan(&self) -> Plan {
        rmp_serde::from_slice(&self.plan.each_ref().map(|byte| byte.load(Relaxed))).unwrap_or_default()
    }

    pub fn allow(&self, Allowance { room, reading, is_urgent }: Allowance) {
        self.is_urgent.store(is_urgent, Relaxed);
        self.room.store(room, Relaxed);
        self.reading.store(reading, Relaxed);
    }

    pub fn allowance(&self) -> Allowance {
        Allowance {
            room: self.room.load(Relaxed),
            reading: self.reading.load(Relaxed),
            is_urgent: self.is_urgent.load(Relaxed),
        }
    }

    /// Asks each process inside its window for one more checkpoint.
    pub fn begin_round(&self) {
        self.round.fetch_add(1, Release);
    }

    #[inline]
    pub fn round(&self) -> u32 {
        self.round.load(Acquire)
    }

    /// Begins every process's window.
    pub fn start(&self) {
        self.has_started.store(true, Release);
    }

    #[inline]
    pub fn has_started(&self) -> bool {
        self.has_started.load(Acquire)
    }

    /// Ends every process's window.
    pub fn stop(&self) {
        self.has_stopped.store(true, Release);
    }

    #[inline]
    pub fn has_stopped(&self) -> bool {
        self.has_stopped.load(Acquire)
    }
}
