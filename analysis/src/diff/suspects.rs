//! What differs between runs of many a healthy program, and so counts only if the results do not speak against it.
//!
//! A struct that a kernel takes by value holds whatever lay on the stack, as padding or as a member that the kernel
//! sets itself. And a framework's allocator hands out whichever of its free blocks comes first in a hash table.

use super::token::{Target, Token};
use std::ops::Range;

/// Where Linux puts a process's heap, libraries and stacks, differently in each run.
const HOST_ADDRESSES: Range<u64> = 0x5500_0000_0000..0x8000_0000_0000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Doubt {
    /// One word of one type of struct, by a digest.
    Member(u64),
    /// Any argument that points into another allocation, or elsewhere in one.
    Buffer,
}

pub fn is_allocation(token: &Token) -> bool {
    matches!(token.target, Some(Target::Object(..) | Target::Lost))
}

/// It is an address of the host's own, as stale bytes often are.
pub fn looks_stale(token: &Token) -> bool {
    !is_allocation(token) && HOST_ADDRESSES.contains(&token.number.unwrap_or(0))
}
