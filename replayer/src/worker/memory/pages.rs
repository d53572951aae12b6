//! Whole pages and blocks of addresses.

use std::ops::Range;

/// ROCm gives out device memory in blocks of this size, and a kernel can overrun an allocation up to its block's end.
pub const BLOCK: u64 = 2 << 20;

pub fn round_out(range: &Range<u64>, unit: u64) -> Range<u64> {
    range.start - range.start % unit..range.end.checked_next_multiple_of(unit).unwrap_or(u64::MAX)
}

/// Maps anonymous memory, at `address` unless that is 0. With MAP_FIXED in `flags`, the range must be ours.
pub fn map(address: u64, len: u64, protection: i32, flags: i32) -> Option<u64> {
    let flags = flags | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    // SAFETY: this replaces nothing but a placeholder, or memory that we mapped over one.
    let start = unsafe { libc::mmap(address as _, len as usize, protection, flags, -1, 0) };
    (start != libc::MAP_FAILED).then_some(start as u64)
}
