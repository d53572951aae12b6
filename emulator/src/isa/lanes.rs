//! Runs any vector ALU instruction: prepares its sources, applies its meaning in every lane, and stores the result.

use super::instruction::{Action, Instruction};
use super::lane_loop::{Places, Share};
use super::number::{Half, flushed};
use super::operand::{EXEC, Kind, Location, Modifiers, Operand, Part, Rest, STAGED_RESULT, STAGING, Uniform};
use super::wave::{Bank, INDEXING, LANES, Outcome, Row, Stop, USUAL_MODE, Wave, row_of};
use crate::bits::{bit, field, joined};

const KEEP_F32_INPUTS: u32 = 4;
const KEEP_F32_RESULTS: u32 = 5;

/// The bits of the mode that bear on an instruction.
pub fn mode_bits(instruction: &Instruction) -> u32 {
    INDEXING | if instruction.op.result.is_float() || instruction.op.sources[0].is_float() { 0xff } else { 0 }
}

/// Whether a source reaches the meaning as its register or its constant has it.
pub fn is_unchanged(instruction: &Instruction, index: usize) -> bool {
    let source = &instruction.sources[index];
    source.modifiers == Modifiers::default()
        && source.part.is_none_or(|part| part.shift == 0 && part.width == 16 && source.kind.is_half())
        && source.kind == instruction.op.sources[index]
        && (index > 0 || instruction.shuffle.is_none())
}

#[inline(always)]
pub fn execute(wave: &mut Wave, instruction: &Instruction) -> Outcome {
    let op = instruction.op;
    let Action::Lanes { plain, clamped } = &op.action else {
        unreachable!("{} has no lane function", instruction.name)
    };
    let unusual = (wave.mode ^ USUAL_MODE) & mode_bits(instruction);
    if unusual & 0xcf != 0 {
        return Err(Stop::Unmodelled);
    }
    let indexed = |wave: &Wave, operand: &Operand, slot: usize| match operand.place {
        Location::Vector(_) if unusual & INDEXING != 0 && slot < 4 && bit(wave.m0(), 12 + slot as u32) => {
            operand.moved(field(wave.m0(), 0, 8)).ok_or(Stop::Unmodelled)
        }
        _ => Ok(*operand),
    };
    let (mut enabled, mut mask) = (wave.exec(), 0);
    let mut places = Places { sources: [0; 4], result: STAGED_RESULT };
    for (index, source) in instruction.sources.iter().enumerate() {
        match source.kind {
            Kind::None | Kind::Lane => continue,
            Kind::Mask => {
                mask = wave.scalar(source);
                continue;
            }
            _ => {}
        }
        let source = indexed(wave, source, if index < 3 { index } else { usize::MAX })?;
        let flushes = source.kind == Kind::F32 && bit(unusual, KEEP_F32_INPUTS);
        places.sources[index] = match source.place {
            Location::Vector(row) if !flushes && is_unchanged(instruction, index) => row,
            _ => stage(wave, instruction, (index, &source), flushes, &mut enabled),
        };
    }
    let function =
        if instruction.clamp && !op.result.is_float() { clamped.as_ref().ok_or(Stop::Unmodelled)? } else { plain };
    let (result, mut flags) = (indexed(wave, &instruction.result, 3)?, 0);
    for half in wave.halves() {
        let (lanes, bank) = ((enabled >> (32 * half)) as u32, wave.bank_mut(half));
        let share = Share { lanes: u32::MAX, mask: (mask >> (32 * half)) as u32, first_lane: (half * LANES) as u32 };
        flags |= u64::from(function(bank, &places, share) & lanes) << (32 * half);
        if instruction.clamp || instruction.output_modifier != 0 {
            scale_and_clamp(bank, instruction);
        }
        if op.result == Kind::F32 && bit(unusual, KEEP_F32_RESULTS) {
            flush(&mut bank[STAGED_RESULT]);
        }
        store(bank, &result, lanes);
    }
    wave.set_scalar(&instruction.flag, flags);
    if instruction.sets_exec {
        let exec = Operand { dwords: wave.shape.halves as u8, ..Operand::new(Location::Scalar(EXEC), Kind::Mask) };
        wave.write(Uniform::target(&exec), flags);
    }
    Ok(())
}

/// Makes a copy of a source as the meaning is to see it, and returns its first row. A shuffle may disable lanes.
#[inline(always)]
fn stage(
    wave: &mut Wave,
    instruction: &Instruction,
    (index, source): (usize, &Operand),
    flushes: bool,
    enabled: &mut u64,
) -> u16 {
    let (first, dwords) = (STAGING + 2 * index as u16, u16::from(source.dwords.min(2)));
    for dword in 0..dwords {
        for half in wave.halves() {
            wave.bank_mut(half)[first + dword] = wave.row(half, source, dword);
        }
        if let Some(shuffle) = instruction.shuffle.as_ref().filter(|_| index == 0) {
            let mut column = [wave.bank(0)[first + dword], wave.bank(wave.shape.halves - 1)[first + dword]];
            *enabled = shuffle.apply(&mut column, wave.shape.lanes(), wave.exec());
            wave.set_column(first + dword, u64::MAX, &column);
        }
    }
    for half in wave.halves() {
        let top = &mut wave.bank_mut(half)[first + dwords - 1];
        if let Some(Part { shift, width, rest }) = source.part {
            let (above, unused) = (32 - shift - width, 32 - width);
            *top = match rest {
                Rest::Sign => row_of(|lane| ((top[lane] << above) as i32 >> unused) as u32),
                _ => row_of(|lane| top[lane] << above >> unused),
            };
        }
        let Modifiers { low_from_high, high_from_low, clear, flip } = source.modifiers;
        let shifts = [low_from_high, high_from_low].map(|is_moved| 16 * u32::from(is_moved));
        *top = row_of(|lane| (top[lane] >> shifts[0] & 0xffff | top[lane] << shifts[1] & 0xffff_0000) & !clear ^ flip);
        if source.kind != instruction.op.sources[index] {
            *top = row_of(|lane| Half(top[lane] as u16).to_f32().to_bits());
        } else if flushes {
            flush(top);
        }
    }
    first
}

#[inline(always)]
fn store(bank: &mut Bank, result: &Operand, lanes: u32) {
    for dword in 0..u16::from(result.dwords) {
        let (mut row, mut bits) = (bank[STAGED_RESULT + dword], u32::MAX);
        if let Some(Part { shift, width, rest }) = result.part {
            let unused = 32 - width;
            row = match rest {
                Rest::Sign => row_of(|lane| (((row[lane] << unused) as i32 >> unused) as u32) << shift),
                _ => row_of(|lane| row[lane] << unused >> unused << shift),
            };
            bits = if rest == Rest::Kept { u32::MAX >> unused << shift } else { u32::MAX };
        }
        bank.merge(result.register() + dword, lanes, bits, &row);
    }
}

#[inline(always)]
fn flush(row: &mut Row) {
    *row = row_of(|lane| flushed(f32::from_bits(row[lane])).to_bits());
}

#[inline(never)]
fn scale_and_clamp(bank: &mut Bank, instruction: &Instruction) {
    let factor = [1.0, 2.0, 4.0, 0.5][usize::from(instruction.output_modifier)];
    let adjust = |value: f64| match value * factor {
        scaled if !instruction.clamp => scaled,
        scaled if scaled > 0.0 => scaled.min(1.0),
        _ => 0.0,
    };
    let half = |bits: u32| u32::from(Half::from_f64(adjust(Half(bits as u16).into())).0);
    let [low, high] = [bank[STAGED_RESULT], bank[STAGED_RESULT + 1]];
    let double = |lane: usize| adjust(f64::from_bits(joined(high[lane], low[lane]))).to_bits();
    bank[STAGED_RESULT] = match instruction.op.result {
        Kind::F16 | Kind::PackedF16 => row_of(|lane| half(low[lane]) | half(low[lane] >> 16) << 16),
        Kind::F32 => row_of(|lane| (adjust(f32::from_bits(low[lane]).into()) as f32).to_bits()),
        Kind::F64 => {
            bank[STAGED_RESULT + 1] = row_of(|lane| (double(lane) >> 32) as u32);
            row_of(|lane| double(lane) as u32)
        }
        _ => low,
    };
}
