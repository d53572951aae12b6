//! What one replay of a trace may do otherwise than another, to show what a result depends on.

use serde::{Deserialize, Serialize};

/// What new memory is filled with: at first, and in a second replay. A wrong byte can equal one of them by chance, but
/// not both.
pub const FILLS: [u8; 2] = [0xa5, 0x5a];
/// These show whether a result depends on new memory. That of a real GPU is mostly zeros.
pub const OTHER_FILLS: [u8; 2] = [0, FILLS[1]];

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Conditions {
    /// What new device memory holds.
    pub fill: u8,
    /// Device memory comes in whole blocks, as ROCm has it by default.
    pub in_blocks: bool,
    pub virtual_memory: bool,
    /// Bytes that hold the fill count as unwritten. Else they are results like any other.
    pub fill_is_marker: bool,
    /// It goes on past bytes that differ, and finds the tolerance that would let them all through.
    pub measures: bool,
}

impl Conditions {
    pub fn usual(fill: u8) -> Self {
        Self { fill, in_blocks: true, virtual_memory: true, fill_is_marker: true, measures: false }
    }
}
