//! Which lane each lane takes its value from.

use super::wave::{LANES, Row};
use crate::bits::{bit, field};
use std::array::from_fn;

#[derive(Clone)]
pub struct Shuffle {
    from: [Option<u8>; 2 * LANES],
    enabled: u64,
    reads_inactive: bool,
    /// A lane without a source gets zero, instead of being left out.
    zero_fills: bool,
}

impl Shuffle {
    /// DPP16, which mostly works inside rows of 16 lanes.
    pub fn in_rows(word: u32, is_cdna: bool) -> Option<Self> {
        let (control, amount) = (field(word, 8, 9), field(word, 8, 4));
        let mut from = [None; 2 * LANES];
        for (lane, from) in (0u32..).zip(&mut from) {
            let own = lane & 15;
            let in_row = |other: u32| (other < 16).then_some(lane & !15 | other);
            let source = match control {
                0..=0xff => in_row(own & 12 | field(control, 2 * (own & 3), 2)),
                0x101..=0x10f => in_row(own + amount),
                0x111..=0x11f => in_row(own.wrapping_sub(amount)),
                0x121..=0x12f => in_row(own.wrapping_sub(amount) & 15),
                0x140 => in_row(own ^ 15),
                0x141 => in_row(own ^ 7),
                0x150..=0x15f => in_row(amount),
                0x160..=0x16f if !is_cdna => in_row(own ^ amount),
                0x130 if is_cdna => (lane < 63).then_some(lane + 1),
                0x134 if is_cdna => Some((lane + 1) % 64),
                0x138 if is_cdna => lane.checked_sub(1),
                0x13c if is_cdna => Some((lane + 63) % 64),
                0x142 if is_cdna => (lane & !15).checked_sub(1),
                0x143 if is_cdna => (lane >= 32).then_some(31),
                _ => return None,
            };
            *from = source.map(|lane| lane as u8);
        }
        let in_row_and_bank = |lane: &u32| bit(word, 28 + lane / 16) && bit(word, 24 + lane / 4 % 4);
        let enabled = (0..64).filter(in_row_and_bank).map(|lane| 1 << lane).sum();
        Some(Self { from, enabled, reads_inactive: bit(word, 18) && !is_cdna, zero_fills: bit(word, 19) })
    }

    /// DPP8.
    pub fn in_eights(word: u32, reads_inactive: bool) -> Self {
        Self::everywhere(reads_inactive, true, |lane| lane & !7 | field(word, 8 + 3 * (lane & 7), 3))
    }

    pub fn everywhere(reads_inactive: bool, zero_fills: bool, from: impl Fn(u32) -> u32) -> Self {
        Self { from: from_fn(|lane| Some(from(lane as u32) as u8 % 64)), enabled: u64::MAX, reads_inactive, zero_fills }
    }

    /// Returns the lanes that still take part.
    pub fn apply(&self, column: &mut [Row; 2], lanes: usize, exec: u64) -> u64 {
        let (before, mut enabled) = (*column, exec & self.enabled);
        for (lane, (from, value)) in self.from.iter().zip(&mut column.as_flattened_mut()[..lanes]).enumerate() {
            let from = from.filter(|&from| self.reads_inactive || exec >> from & 1 == 1);
            *value = from.map_or(0, |from| before.as_flattened()[usize::from(from % 64)]);
            enabled &= !(u64::from(from.is_none() && !self.zero_fills) << lane);
        }
        enabled
    }
}
