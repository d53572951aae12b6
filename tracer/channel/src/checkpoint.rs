//! What a process sends of a checkpoint: the steps of taking it, and the pieces of its memory.

use hiptape_formats::bytes::Cursor;
pub use hiptape_formats::checkpoint::Place;
use hiptape_formats::ids::SymbolId;
use serde::{Deserialize, Serialize};

/// From `Begin` to `End` or `Abandon`, the process has no call open.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum CheckpointStep {
    /// Before each thread's first call: the process's window has not begun, so it sends only what a checkpoint needs.
    Outside,
    Begin,
    /// `bytes` counts all memory that was read, whatever it takes to store.
    End {
        pause_ns: u64,
        bytes: u64,
    },
    /// Any pieces since a `Begin` are void.
    Abandon {
        pause_ns: u64,
        why: Obstacle,
    },
    /// The calls that the process enters from now on are outside its window. It may say so again.
    WindowEnds,
}

/// Why no checkpoint was taken.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Obstacle {
    /// Its memory needs more than this many bytes, which is all that the disk or the trace has left.
    NoRoom { bytes: u64 },
    /// Reading this many bytes would pause the program for too much of its time so far.
    TooSoon { bytes: u64 },
    /// Something that the program is doing. The process tries again by itself.
    Busy(String),
}

pub struct Piece<'a> {
    pub place: Place,
    pub offset: u64,
    pub bytes: PieceBytes<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PieceBytes<'a> {
    /// At most one blob.
    Stored(&'a [u8]),
    Repeated {
        byte: u8,
        len: u64,
    },
}

const HEAD_WORDS: usize = 10;

impl<'a> Piece<'a> {
    pub(crate) fn encode(&self) -> ([u64; HEAD_WORDS], &'a [u8]) {
        let [kind, a, b, c, d, e, f] = match self.place {
            Place::Device { address, device } => [0, address, device.into(), 0, 0, 0, 0],
            Place::Variable { symbol, device, address } => [1, symbol.0.into(), device.into(), address, 0, 0, 0],
            Place::Array { array, device, element_size, width, height, depth } => {
                [2, array, device.into(), element_size, width, height, depth]
            }
            Place::Watched { address, size } => [3, address, size, 0, 0, 0, 0],
        };
        let (byte, repeats, stored) = match self.bytes {
            PieceBytes::Stored(bytes) => (0, 0, bytes),
            PieceBytes::Repeated { byte, len } => (byte, len, &[][..]),
        };
        ([kind, a, b, c, d, e, f, self.offset, byte.into(), repeats], stored)
    }

    pub(crate) fn decode(mut cursor: Cursor<'a>) -> Option<Self> {
        let mut head = [0; HEAD_WORDS];
        head.iter_mut().try_for_each(|word| cursor.int(8).map(|value| *word = value))?;
        let [kind, a, b, c, width, height, depth, offset, byte, len] = head;
        let place = match kind {
            0 => Place::Device { address: a, device: b as u32 },
            1 => Place::Variable { symbol: SymbolId(a as u32), device: b as u32, address: c },
            2 => Place::Array { array: a, device: b as u32, element_size: c, width, height, depth },
            3 => Place::Watched { address: a, size: b },
            _ => return None,
        };
        let bytes =
            if len == 0 { PieceBytes::Stored(cursor.0) } else { PieceBytes::Repeated { byte: byte as u8, len } };
        Some(Self { place, offset, bytes })
    }
}
