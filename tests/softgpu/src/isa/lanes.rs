//! Runs a vector ALU instruction: prepares its sources, applies its meaning in every lane, and stores the result.

use super::bit;
use super::instruction::{Instruction, Kind, Location, Modifiers, Operand};
use super::table::Action;
use super::value::{Meaning, Output};
use super::wave::{LANES, Row, Rows, STAGING, Step, Stop, Wave};
use half::f16;
use std::array::from_fn;

/// From the first row of each source, to the result's low and high rows and the flags.
pub type LaneFunction = Box<dyn Fn(&Rows, &[usize; 4], &mut [Row; 2]) -> u32 + Send + Sync>;

/// Round to nearest, and keep denormals.
const USUAL_MODE: u32 = 0xf0;
const KEEP_F32_INPUTS: u32 = 4;
const KEEP_F32_RESULTS: u32 = 5;

/// This loop is all that is compiled for each opcode.
pub fn in_every_lane<I, M: Meaning<I>>(meaning: M) -> LaneFunction {
    Box::new(move |rows, sources, [low, high]| {
        let wide = |index: usize| M::SOURCES[index].dwords() == 2;
        let pair = |index: usize| (&rows[sources[index]], &rows[sources[index] + usize::from(wide(index))]);
        let pairs = [pair(0), pair(1), pair(2), pair(3)];
        let mut flags = 0;
        for lane in 0..LANES {
            let read = |index: usize| {
                let (low, high) = pairs[index];
                u64::from(low[lane]) | if wide(index) { u64::from(high[lane]) << 32 } else { 0 }
            };
            let (value, flag) = meaning.apply([read(0), read(1), read(2), read(3)]).parts();
            low[lane] = value as u32;
            if M::Result::RESULT.dwords() == 2 {
                high[lane] = (value >> 32) as u32;
            }
            flags |= u32::from(flag) << lane;
        }
        flags
    })
}

#[derive(Default)]
struct Outcome {
    rows: [Row; 2],
    flags: u32,
    enabled: u32,
}

pub fn execute(wave: &mut Wave, instruction: &Instruction) -> Step {
    let mut outcome = Outcome::default();
    compute(wave, instruction, &mut outcome)?;
    // Both halves of a dual-issue instruction read before either writes.
    if let Some(partner) = &instruction.partner {
        execute(wave, partner)?;
    }
    let result = &instruction.result;
    let [low, high] = &mut outcome.rows;
    match result.kind {
        Kind::None => {}
        Kind::B16 | Kind::F16 => {
            let shift = if result.modifiers.low_from_high { 16 } else { 0 };
            low.iter_mut().for_each(|value| *value <<= shift);
            wave.merge(result.register(), outcome.enabled, 0xffff << shift, low);
        }
        kind => {
            wave.merge(result.register(), outcome.enabled, u32::MAX, low);
            if kind.dwords() == 2 {
                wave.merge(result.register() + 1, outcome.enabled, u32::MAX, high);
            }
        }
    }
    wave.set_scalar(&instruction.flag, (outcome.flags & outcome.enabled).into());
    Ok(())
}

#[inline(always)]
fn compute(wave: &mut Wave, instruction: &Instruction, outcome: &mut Outcome) -> Step {
    let op = instruction.op;
    let Action::Lanes { plain, clamped } = &op.action else { unreachable!("{} has no lane function", op.name) };
    let unusual_mode = wave.mode & 0xff != USUAL_MODE && (op.result.is_float() || op.sources[0].is_float());
    if unusual_mode && wave.mode & 0xcf != USUAL_MODE & 0xcf {
        return Err(Stop::Unmodelled);
    }
    outcome.enabled = wave.exec();
    let mut sources = [0; 4];
    for (index, source) in instruction.sources.iter().enumerate() {
        let shuffle = instruction.shuffle.as_ref().filter(|_| index == 0);
        let modified = source.modifiers != Modifiers::default();
        let widened = source.kind != op.sources[index];
        sources[index] = match source.place {
            _ if source.kind == Kind::None => break,
            Location::Vector(register) if !(modified || widened || unusual_mode || shuffle.is_some()) => {
                register.into()
            }
            _ => STAGING + 2 * index,
        };
        if sources[index] < STAGING {
            continue;
        }
        let exec = outcome.enabled;
        let top = stage(wave, source, sources[index]);
        if let Some(shuffle) = shuffle {
            outcome.enabled = shuffle.apply(&mut wave.vectors[top], exec);
        }
        let (keeps_denormals, top) = (bit(wave.mode, KEEP_F32_INPUTS), &mut wave.vectors[top]);
        if modified {
            modify(top, source.modifiers);
        }
        if widened {
            top.iter_mut().for_each(|value| *value = f16::from_bits(*value as u16).to_f32().to_bits());
        } else if source.kind == Kind::F32 && !keeps_denormals {
            flush(top);
        }
    }
    let function =
        if instruction.clamp && !op.result.is_float() { clamped.as_ref().ok_or(Stop::Unmodelled)? } else { plain };
    outcome.flags = function(&wave.vectors, &sources, &mut outcome.rows);
    if instruction.clamp || instruction.output_modifier != 0 {
        scale_and_clamp(&mut outcome.rows, instruction);
    }
    if unusual_mode && op.result == Kind::F32 && !bit(wave.mode, KEEP_F32_RESULTS) {
        flush(&mut outcome.rows[0]);
    }
    Ok(())
}

/// Copies a source to the rows from `first` on, and returns the last of them, which has the sign.
#[inline(always)]
fn stage(wave: &mut Wave, source: &Operand, first: usize) -> usize {
    let value = wave.scalar(source);
    wave.vectors[first] = match source.kind {
        Kind::Lane => from_fn(|lane| lane as u32),
        Kind::Mask => from_fn(|lane| value as u32 >> lane & 1),
        _ => wave.row(source),
    };
    if source.kind.dwords() < 2 {
        return first;
    }
    wave.vectors[first + 1] = match source.place {
        Location::Vector(_) => wave.vectors[source.register() + 1],
        _ => [(value >> 32) as u32; LANES],
    };
    first + 1
}

fn modify(row: &mut Row, Modifiers { low_from_high, high_from_low, clear, flip }: Modifiers) {
    for value in row {
        let low = if low_from_high { *value >> 16 } else { *value & 0xffff };
        let high = if high_from_low { *value << 16 } else { *value & 0xffff_0000 };
        *value = (low | high) & !clear ^ flip;
    }
}

fn flush(row: &mut Row) {
    row.iter_mut().for_each(|value| *value = super::float::flushed(f32::from_bits(*value)).to_bits());
}

fn scale_and_clamp([low, high]: &mut [Row; 2], instruction: &Instruction) {
    let factor = [1.0, 2.0, 4.0, 0.5][usize::from(instruction.output_modifier)];
    let adjust = |value: f64| match value * factor {
        scaled if !instruction.clamp => scaled,
        scaled if scaled > 0.0 => scaled.min(1.0),
        _ => 0.0,
    };
    let half = |bits: u32| u32::from(f16::from_f64(adjust(f16::from_bits(bits as u16).into())).to_bits());
    for (low, high) in low.iter_mut().zip(high) {
        match instruction.op.result {
            Kind::F16 | Kind::PackedF16 => *low = half(*low) | half(*low >> 16) << 16,
            Kind::F32 => *low = (adjust(f32::from_bits(*low).into()) as f32).to_bits(),
            Kind::F64 => {
                let bits = adjust(f64::from_bits(u64::from(*low) | u64::from(*high) << 32)).to_bits();
                (*low, *high) = (bits as u32, (bits >> 32) as u32);
            }
            _ => {}
        }
    }
}
