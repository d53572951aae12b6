//! Moving values between lanes and between registers: DPP, lane reads, permutes, swaps and indexed moves.

use super::instruction::Format::{Ds, Vector};
use super::instruction::{Instruction, Kind::*};
use super::table::{Action, Form, Table, VOP1};
use super::wave::{LANES, Row, Step, Wave, lanes_of};
use super::{bit, field};
use std::array::from_fn;

/// Which lane each lane takes its value from.
pub struct Shuffle {
    from: [Option<u8>; LANES],
    enabled: u32,
    reads_inactive: bool,
    /// A lane without a source gets zero, instead of being left out.
    zero_fills: bool,
}

impl Shuffle {
    /// DPP16, which works inside rows of 16 lanes.
    pub fn in_rows(word: u32) -> Option<Self> {
        let (control, amount) = (field(word, 8, 9), field(word, 8, 4));
        let mut from = [Option::None; LANES];
        for (lane, from) in (0u32..).zip(&mut from) {
            let own = lane & 15;
            let other = match control {
                0..=0xff => own & 12 | field(control, 2 * (own & 3), 2),
                0x101..=0x10f => own + amount,
                0x111..=0x11f => own.wrapping_sub(amount),
                0x121..=0x12f => own.wrapping_sub(amount) & 15,
                0x140 => own ^ 15,
                0x141 => own ^ 7,
                0x150..=0x15f => amount,
                0x160..=0x16f => own ^ amount,
                _ => return Option::None,
            };
            *from = (other < 16).then_some((lane & 16 | other) as u8);
        }
        let in_row_and_bank = |lane: &u32| bit(word, 28 + lane / 16) && bit(word, 24 + lane / 4 % 4);
        let enabled = (0..32).filter(in_row_and_bank).map(|lane| 1 << lane).sum();
        Some(Self { from, enabled, reads_inactive: bit(word, 18), zero_fills: bit(word, 19) })
    }

    /// DPP8.
    pub fn in_eights(word: u32, reads_inactive: bool) -> Self {
        Self::everywhere(reads_inactive, true, |lane| lane & !7 | field(word, 8 + 3 * (lane & 7), 3))
    }

    fn everywhere(reads_inactive: bool, zero_fills: bool, from: impl Fn(u32) -> u32) -> Self {
        Self { from: from_fn(|lane| Some(from(lane as u32) as u8 & 31)), enabled: u32::MAX, reads_inactive, zero_fills }
    }

    /// Returns the lanes that still take part.
    pub fn apply(&self, row: &mut Row, exec: u32) -> u32 {
        let (before, mut enabled) = (*row, exec & self.enabled);
        for (lane, from) in self.from.iter().enumerate() {
            let from = from.filter(|&from| self.reads_inactive || bit(exec, from.into()));
            row[lane] = from.map_or(0, |from| before[usize::from(from)]);
            enabled &= !(u32::from(from.is_none() && !self.zero_fills) << lane);
        }
        enabled
    }

    fn move_source(&self, wave: &mut Wave, instruction: &Instruction, source: usize) -> Step {
        let mut row = wave.row(&instruction.sources[source]);
        let enabled = self.apply(&mut row, wave.exec());
        wave.merge(instruction.result.register(), enabled, u32::MAX, &row);
        Ok(())
    }
}

pub fn add(t: &mut Table) {
    single_lanes(t);
    permutes(t);
    registers(t);
}

fn single_lanes(t: &mut Table) {
    fn read(wave: &mut Wave, instruction: &Instruction, lane: u64) -> Step {
        wave.set_scalar(&instruction.result, wave.row(&instruction.sources[0])[lane as usize % LANES].into());
        Ok(())
    }
    t.custom(Vector, VOP1 + 2, "readfirstlane_b32", |wave, i| read(wave, i, wave.exec().trailing_zeros().into()))
        .operands(B32, &[B32])
        .form(Form::ScalarResult);
    t.custom(Vector, 864, "readlane_b32", |wave, i| read(wave, i, wave.scalar(&i.sources[1])))
        .operands(B32, &[B32, B32])
        .form(Form::ScalarResult);
    t.custom(Vector, 865, "writelane_b32", |wave, instruction| {
        let [value, lane] = [0, 1].map(|index| wave.scalar(&instruction.sources[index]));
        wave.vectors[instruction.result.register()][lane as usize % LANES] = value as u32;
        Ok(())
    })
    .operands(B32, &[B32, B32]);
}

/// The lane that the LDS crossbar takes a byte address to mean.
fn addressed_lanes(wave: &Wave, instruction: &Instruction) -> Row {
    wave.row(&instruction.sources[0]).map(|address| address.wrapping_add_signed(instruction.immediate) / 4 % 32)
}

fn swizzled(lane: u32, pattern: u32) -> u32 {
    let mask = field(pattern, 0, 5);
    match pattern {
        0..0x8000 => (lane & mask | field(pattern, 5, 5)) ^ field(pattern, 10, 5),
        0x8000..0xc000 => lane & !3 | field(pattern, 2 * (lane & 3), 2),
        0xc000..0xe000 => {
            let amount = field(pattern, 5, 5);
            lane & mask | if bit(pattern, 10) { lane.wrapping_sub(amount) } else { lane + amount } & !mask
        }
        _ => lane.reverse_bits() >> 27 >> mask.count_ones() | lane & mask,
    }
}

fn permutes(t: &mut Table) {
    for (opcode, name, other_row) in [(603, "permlane16_b32", 0), (604, "permlanex16_b32", 16)] {
        t.custom(Vector, opcode, name, move |wave, instruction| {
            let selectors = [1, 2].map(|index| wave.scalar(&instruction.sources[index]) as u32);
            let from = |lane: u32| lane & 16 ^ other_row | field(selectors[lane as usize / 8 % 2], 4 * (lane & 7), 4);
            Shuffle::everywhere(bit(instruction.options, 0), bit(instruction.options, 1), from).move_source(
                wave,
                instruction,
                0,
            )
        })
        .operands(B32, &[B32, B32, B32])
        .form(Form::Permute);
    }
    // It swaps the halves of a wave64.
    t.add(Vector, VOP1 + 103, &"permlane64_b32", Action::Nothing).operands(B32, &[B32]);
    t.custom(Ds, 53, "swizzle_b32", |wave, instruction| {
        Shuffle::everywhere(false, true, |lane| swizzled(lane, instruction.immediate as u32)).move_source(
            wave,
            instruction,
            0,
        )
    })
    .operands(B32, &[B32]);
    t.custom(Ds, 179, "bpermute_b32", |wave, instruction| {
        let from = addressed_lanes(wave, instruction);
        Shuffle::everywhere(false, true, |lane| from[lane as usize]).move_source(wave, instruction, 1)
    })
    .operands(B32, &[B32, B32]);
    t.custom(Ds, 178, "permute_b32", |wave, instruction| {
        let (to, values, mut row) = (addressed_lanes(wave, instruction), wave.row(&instruction.sources[1]), [0; LANES]);
        lanes_of(wave.exec()).for_each(|lane| row[to[lane] as usize] = values[lane]);
        wave.merge(instruction.result.register(), wave.exec(), u32::MAX, &row);
        Ok(())
    })
    .operands(B32, &[B32, B32]);
}

fn registers(t: &mut Table) {
    for (opcode, name, kind, bits) in [(101, "swap_b32", B32, u32::MAX), (102, "swap_b16", B16, 0xffff)] {
        t.custom(Vector, VOP1 + opcode, name, move |wave, instruction| {
            let places = [&instruction.result, &instruction.sources[0]];
            let shifts = places.map(|place| 16 * u32::from(place.modifiers.low_from_high));
            let rows = places.map(|place| wave.row(place));
            for (to, from) in [(0, 1), (1, 0)] {
                let moved = rows[from].map(|value| value >> shifts[from] << shifts[to]);
                wave.merge(places[to].register(), wave.exec(), bits << shifts[to], &moved);
            }
            Ok(())
        })
        .operands(kind, &[kind]);
    }
    // M0 is added to the number of the source, of the destination, or of both.
    for (opcode, name, [from, to]) in
        [(66, "movreld_b32", [0, 1]), (67, "movrels_b32", [1, 0]), (68, "movrelsd_b32", [1, 1])]
    {
        t.custom(Vector, VOP1 + opcode, name, move |wave, instruction| {
            let row = wave.row(&instruction.sources[0].moved(from * wave.m0())?);
            wave.merge(instruction.result.moved(to * wave.m0())?.register(), wave.exec(), u32::MAX, &row);
            Ok(())
        })
        .operands(B32, &[B32]);
    }
}
