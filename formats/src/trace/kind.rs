//! The kinds of frame.

pub const HEADER: u32 = 1;
pub const FACTS: u32 = 2;
pub const CALLS: u32 = 3;
pub const LATE_EXITS: u32 = 4;
pub const BLOBS: u32 = 5;
pub const SPANS: u32 = 6;
pub const SCHEMA: u32 = 7;
