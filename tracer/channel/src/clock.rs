//! The clock of every message. Where the kernel trusts the CPU's counter, threads read that, at half the cost of asking
//! for the time, and the collector converts.

use std::arch::x86_64::{_mm_lfence, _rdtsc};

/// A rate that is measured over this long is exact enough, and still follows the kernel's adjustments.
const RATE_INTERVAL_NS: u64 = 1_000_000_000;

/// CLOCK_MONOTONIC in nanoseconds.
pub fn now() -> u64 {
    read_clock(libc::CLOCK_MONOTONIC)
}

pub fn read_clock(clock: libc::clockid_t) -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is a valid place for the result.
    unsafe { libc::clock_gettime(clock, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

#[derive(Clone, Copy)]
pub struct Clock {
    pub(crate) is_counter: bool,
}

impl Clock {
    /// The kernel uses the counter only if it is steady, and the same on all CPUs.
    pub(crate) fn of_this_machine() -> Self {
        let source = std::fs::read("/sys/devices/system/clocksource/clocksource0/current_clocksource");
        Self { is_counter: source.is_ok_and(|source| source == b"tsc\n") }
    }

    /// Later than the ticks of whatever this thread has seen another do.
    #[inline]
    pub fn ticks(self) -> u64 {
        // SAFETY: every x86-64 CPU has the instruction.
        unsafe { _mm_lfence() };
        self.unordered_ticks()
    }

    /// Half the cost, but the CPU may read it before earlier loads. For an event that no other thread's can have caused.
    #[inline]
    pub fn unordered_ticks(self) -> u64 {
        // SAFETY: as above.
        if self.is_counter { unsafe { _rdtsc() } } else { now() }
    }
}

#[derive(Clone, Copy)]
struct Reading {
    ticks: u64,
    ns: u64,
}

impl Reading {
    /// The tightest of three, since any one can be interrupted.
    fn take(clock: Clock) -> Self {
        let bracketed = |_| {
            let (before, ns, after) = (clock.ticks(), now(), clock.ticks());
            (after.wrapping_sub(before), Self { ticks: before.midpoint(after), ns })
        };
        (0..3).map(bracketed).min_by_key(|(width, _)| *width).expect("there are three").1
    }
}

/// Turns recent ticks into CLOCK_MONOTONIC.
pub struct Calibration {
    clock: Clock,
    /// The rate is measured from the first of these, until the second is old enough to take its place.
    bases: [Reading; 2],
    latest: Reading,
    /// With 32 bits after the point.
    ns_per_tick: u64,
}

impl Calibration {
    pub fn new(clock: Clock) -> Self {
        let latest = Reading::take(clock);
        Self { clock, bases: [latest; 2], latest, ns_per_tick: 0 }
    }

    /// Returns the present ticks, which no later load overtakes.
    pub fn update(&mut self) -> u64 {
        self.advance(Reading::take(self.clock));
        // SAFETY: every x86-64 CPU has the instruction.
        unsafe { _mm_lfence() };
        self.latest.ticks
    }

    fn advance(&mut self, reading: Reading) {
        // The counter can start again when the machine wakes.
        if reading.ticks < self.latest.ticks {
            self.bases = [reading; 2];
        } else if reading.ns - self.bases[1].ns >= RATE_INTERVAL_NS {
            self.bases = [self.bases[1], reading];
        }
        let (ns, ticks) = (reading.ns - self.bases[0].ns, reading.ticks - self.bases[0].ticks);
        self.ns_per_tick =
            (u128::from(ns) << 32).checked_div(ticks.into()).map_or(self.ns_per_tick, |rate| rate as u64);
        self.latest = reading;
    }

    /// Never later than the last update.
    #[inline]
    pub fn ns(&self, ticks: u64) -> u64 {
        let ago = u128::from(self.latest.ticks.saturating_sub(ticks)) * u128::from(self.ns_per_tick);
        self.latest.ns.saturating_sub((ago >> 32) as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ticks_become_the_time_at_which_they_were_read() {
        for clock in [Clock::of_this_machine(), Clock { is_counter: false }] {
            let mut calibration = Calibration::new(clock);
            std::thread::sleep(std::time::Duration::from_millis(5));
            let (before, ticks, after) = (now(), clock.ticks(), now());
            std::thread::sleep(std::time::Duration::from_millis(5));
            calibration.update();
            assert!((before - 20_000..after + 20_000).contains(&calibration.ns(ticks)));
        }
    }

    #[test]
    fn the_rate_outlasts_a_restart_of_the_counter() {
        let start = Reading { ticks: 9000, ns: 1000 };
        let mut calibration =
            Calibration { bases: [start; 2], latest: start, ..Calibration::new(Clock { is_counter: false }) };
        calibration.advance(Reading { ticks: 11_000, ns: 2000 });
        calibration.advance(Reading { ticks: 400, ns: 5000 });
        assert_eq!([200, 10_000].map(|ticks| calibration.ns(ticks)), [4900, 5000]);
    }
}
