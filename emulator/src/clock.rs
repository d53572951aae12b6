//! The clocks that kernels and the host share.

use std::time::Duration;

/// The rate of `wall_clock64`, as on hardware.
pub const WALL_CLOCK_HZ: u64 = 100_000_000;
pub const SHADER_CLOCK_MHZ: u64 = 2500;

fn read(clock: libc::clockid_t) -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is a valid place for the result.
    unsafe { libc::clock_gettime(clock, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

pub fn nanoseconds() -> u64 {
    read(libc::CLOCK_MONOTONIC).as_nanos() as u64
}

pub fn wall_clock() -> u64 {
    nanoseconds() / (1_000_000_000 / WALL_CLOCK_HZ)
}

pub fn shader_cycles() -> u64 {
    nanoseconds().wrapping_mul(SHADER_CLOCK_MHZ / 100) / 10
}

pub fn thread_cpu_time() -> Duration {
    read(libc::CLOCK_THREAD_CPUTIME_ID)
}
