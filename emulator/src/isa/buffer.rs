//! Buffers, which four scalar registers describe.

use super::instruction::Instruction;
use super::wave::{LANES, Row, Wave, row_of};
use crate::bits::{bit, field, joined};

/// Options of a buffer instruction: what its address registers hold.
pub const HAS_OFFSET: u32 = 0;
pub const HAS_INDEX: u32 = 1;

/// What must hold for an access to be inside.
#[derive(Clone, Copy, PartialEq)]
pub enum Bounds {
    IndexAndStride,
    Index,
    NotEmpty,
    Offset,
}

pub struct BufferDescriptor {
    pub base: u64,
    pub stride: u64,
    pub records: u64,
    pub bounds: Bounds,
    /// The lanes' dwords take turns in it. That is how gfx90a reaches scratch memory.
    pub is_swizzled: bool,
    pub adds_lane: bool,
    pub last_word: u32,
}

impl BufferDescriptor {
    #[inline(always)]
    pub fn read(wave: &Wave, instruction: &Instruction) -> Self {
        let word = |index: u16| wave.scalars[usize::from((instruction.sources[2].register() + index) as u8)];
        let (high, last_word) = (word(1), word(3));
        let stride = field(high, 16, 14).into();
        let bounds = match (wave.shape.is_cdna, field(last_word, 28, 2)) {
            (true, _) if bit(instruction.options, HAS_INDEX) && stride != 0 => Bounds::Index,
            (true, _) | (false, 3) => Bounds::Offset,
            (false, 0) => Bounds::IndexAndStride,
            (false, 1) => Bounds::Index,
            (false, _) => Bounds::NotEmpty,
        };
        let (base, records) = (joined(high & 0xffff, word(0)), word(2).into());
        let is_swizzled = high >> (30 + u32::from(wave.shape.is_cdna)) != 0;
        Self { base, stride, records, bounds, is_swizzled, adds_lane: bit(last_word, 23), last_word }
    }

    /// `end` is the offset just past the access.
    #[inline(always)]
    pub fn holds(&self, index: u64, end: u64) -> bool {
        match self.bounds {
            Bounds::IndexAndStride => index < self.records && end <= self.stride,
            Bounds::Index => index < self.records,
            Bounds::NotEmpty => self.records != 0,
            Bounds::Offset => end <= self.records,
        }
    }
}

/// Each lane's index and offset in a buffer.
#[inline(always)]
pub fn buffer_positions(wave: &Wave, half: usize, instruction: &Instruction) -> [Row; 2] {
    let (has_index, has_offset) = (bit(instruction.options, HAS_INDEX), bit(instruction.options, HAS_OFFSET));
    let row = |is_there, dword| if is_there { wave.row(half, &instruction.sources[0], dword) } else { [0; LANES] };
    let offsets = row(has_offset, has_index.into());
    [row(has_index, 0), row_of(|lane| offsets[lane].wrapping_add_signed(instruction.immediate))]
}
