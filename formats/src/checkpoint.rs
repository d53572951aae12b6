//! A checkpoint: the calls with which a process's part of a trace begins, when its earlier ones are left out.

use crate::api::Tally;
use crate::ids::SymbolId;
use serde::{Deserialize, Serialize};
use std::ops::Range;

/// No piece is longer, so each is one blob.
const MAX_PIECE: u64 = 256 << 10;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    /// The process's calls that begin before this are the checkpoint's. They bring back what was alive then.
    pub time_ns: u64,
    pub calls: u64,
    /// The size of the memory that they fill.
    pub bytes: u64,
    /// How many collectives the process had launched by then.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub collectives: Vec<(Tally, u64)>,
}

/// Where some of a checkpoint's memory lies.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Place {
    /// An allocation, or a mapping in a reservation, by its start.
    Device {
        address: u64,
        device: u32,
    },
    Variable {
        symbol: SymbolId,
        device: u32,
        address: u64,
    },
    /// Its rows are packed, and each piece is of whole rows of one slice. The extent counts elements, and is at least 1.
    Array {
        array: u64,
        device: u32,
        element_size: u64,
        width: u64,
        height: u64,
        depth: u64,
    },
    /// Host memory that kernels can reach.
    Watched {
        address: u64,
        size: u64,
    },
}

impl Place {
    /// The offsets of an array's pieces. A row that is too long for one is cut.
    pub fn pieces_of_array(self) -> impl Iterator<Item = Range<u64>> {
        let Self::Array { element_size, width, height, depth, .. } = self else { return Vec::new().into_iter() };
        let row = (element_size * width).max(1);
        let (run, step) = if row <= MAX_PIECE { (row * height, MAX_PIECE / row * row) } else { (row, MAX_PIECE) };
        let runs = (0..row * height * depth).step_by(run.max(1) as usize);
        let pieces = runs.flat_map(|start| {
            (start..start + run).step_by(step as usize).map(move |at| at..(at + step).min(start + run))
        });
        pieces.collect::<Vec<_>>().into_iter()
    }
}
