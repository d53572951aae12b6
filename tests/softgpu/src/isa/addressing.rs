//! Runs a memory instruction: finds where each lane's bytes are.

use super::decode_memory::{HAS_INDEX, HAS_OFFSET};
use super::instruction::{Format, Instruction, Kind, Operand};
use super::table::Form;
use super::targets::{Registers, Targets};
use super::transfer::Transfer;
use super::wave::{EXEC, LANES, Step, Stop, Wave, lanes_of, mask_of};
use super::{bit, field};
use crate::memory;
use std::array::from_fn;

/// Where LDS and scratch memory appear among flat addresses.
pub const LDS_APERTURE: u64 = 1 << 48;
pub const SCRATCH_APERTURE: u64 = 2 << 48;

pub fn execute(wave: &mut Wave, instruction: &Instruction, transfer: &Transfer) -> Step {
    let [address, data, base, _] = &instruction.sources;
    let (dwords, offset) = (transfer.bytes().div_ceil(4) as usize, i64::from(instruction.immediate));
    let result = (instruction.result.kind.dwords() > 0).then(|| instruction.result.register());
    let registers = Registers { result, inputs: [data.register(), data.register() + dwords] };
    let (low, start) = (wave.row(address), wave.scalar(base).wrapping_add_signed(offset));
    let bytes = transfer.bytes() as usize;
    let mut targets = Targets::new();
    match instruction.format {
        Format::Ds => {
            let registers = Registers { inputs: [data.register(), base.register()], result };
            return in_lds(wave, instruction, transfer, registers);
        }
        Format::Buffer => return in_buffer(wave, instruction, transfer, registers),
        Format::Scratch => {
            for lane in lanes_of(wave.exec()) {
                let address = SCRATCH_APERTURE + u64::from(low[lane].wrapping_add(start as u32));
                targets.set(lane, in_aperture(wave, lane, address, bytes)?);
            }
        }
        format => {
            let high = if address.kind.dwords() == 2 { &wave.vectors[address.register() + 1] } else { &[0; LANES] };
            let addresses = from_fn(|lane| start.wrapping_add(u64::from(high[lane]) << 32 | u64::from(low[lane])));
            let local = if format == Format::Flat { mask_of(|lane| addresses[lane] >= LDS_APERTURE) } else { 0 };
            for lane in lanes_of(wave.exec() & local) {
                targets.set(lane, in_aperture(wave, lane, addresses[lane], bytes)?);
            }
            return targets.run_global(wave, &addresses, wave.exec() & !local, transfer, registers);
        }
    }
    targets.run(wave, transfer, registers)
}

fn in_aperture(wave: &mut Wave, lane: usize, address: u64, bytes: usize) -> Result<&mut [u8], Stop> {
    let (per_lane, offset) = (wave.scratch.len() / LANES, address as u32 as usize);
    let space = match address & !0xffff_ffff {
        LDS_APERTURE => &mut wave.lds[..],
        SCRATCH_APERTURE => &mut wave.scratch[lane * per_lane..][..per_lane],
        _ => &mut [],
    };
    space.get_mut(offset..offset + bytes).ok_or(Stop::Aperture)
}

fn in_lds(wave: &mut Wave, instruction: &Instruction, transfer: &Transfer, registers: Registers) -> Step {
    let (bases, bytes, immediate) = (wave.row(&instruction.sources[0]), transfer.bytes(), instruction.immediate as u32);
    let mut access = |offset: u32, registers| {
        let mut targets = Targets::new();
        let offsets = from_fn(|lane| bases[lane].wrapping_add(offset));
        targets.set_within(&mut wave.lds, &offsets, bytes, wave.scalars[usize::from(EXEC)]);
        targets.run(wave, transfer, registers)
    };
    let Form::TwoAddresses(stride) = instruction.op.form else { return access(immediate, registers) };
    access(field(immediate, 0, 8) * stride * bytes, registers)?;
    let result = registers.result.map(|first| first + bytes as usize / 4);
    access(field(immediate, 8, 8) * stride * bytes, Registers { result, inputs: [registers.inputs[1]; 2] })
}

/// The four scalar registers that describe a buffer.
pub struct BufferDescriptor {
    pub base: u64,
    pub stride: u64,
    records: u64,
    pub last_word: u32,
}

impl BufferDescriptor {
    pub fn read(wave: &Wave, operand: &Operand) -> Result<Self, Stop> {
        let [low, high, records, last_word] = from_fn(|index| wave.scalars[operand.register() + index]);
        let (is_swizzled, adds_lane) = (high >> 30 != 0, bit(last_word, 23));
        let base = u64::from(high & 0xffff) << 32 | u64::from(low);
        let descriptor = Self { base, stride: field(high, 16, 14).into(), records: records.into(), last_word };
        if is_swizzled || adds_lane { Err(Stop::Unmodelled) } else { Ok(descriptor) }
    }

    /// `end` is the offset just past the access.
    pub fn holds(&self, index: u64, end: u64) -> bool {
        match field(self.last_word, 28, 2) {
            0 => index < self.records && end <= self.stride,
            1 => index < self.records,
            2 => self.records != 0,
            _ => end <= self.records,
        }
    }
}

/// Each lane's index and offset in a buffer.
pub fn buffer_positions(wave: &Wave, instruction: &Instruction) -> [(u64, u64); LANES] {
    let (has_index, has_offset) = (bit(instruction.options, HAS_INDEX), bit(instruction.options, HAS_OFFSET));
    let rows = &wave.vectors[instruction.sources[0].register()..];
    from_fn(|lane| {
        let offset = if has_offset { rows[usize::from(has_index)][lane] } else { 0 };
        (if has_index { rows[0][lane].into() } else { 0 }, u64::from(offset) + instruction.immediate as u64)
    })
}

fn in_buffer(wave: &mut Wave, instruction: &Instruction, transfer: &Transfer, registers: Registers) -> Step {
    let buffer = BufferDescriptor::read(wave, &instruction.sources[2])?;
    let start = buffer.base + u64::from(wave.scalar(&instruction.sources[3]) as u32);
    let positions = buffer_positions(wave, instruction);
    // Each dword of a wide load or store is checked against the range by itself.
    let piece = match *transfer {
        Transfer::Load { bytes: 8.., signed, part } => Transfer::Load { bytes: 4, signed, part },
        Transfer::Store { bytes: 8.., part } => Transfer::Store { bytes: 4, part },
        whole => whole,
    };
    for dword in 0..(transfer.bytes() / piece.bytes()) as usize {
        let skipped = 4 * dword as u64;
        let addresses = positions.map(|(index, offset)| start + index * buffer.stride + offset + skipped);
        let dropped =
            mask_of(|lane| !buffer.holds(positions[lane].0, positions[lane].1 + skipped + u64::from(piece.bytes())));
        let registers = Registers {
            result: registers.result.map(|first| first + dword),
            inputs: registers.inputs.map(|first| first + dword),
        };
        Targets::new().run_global(wave, &addresses, wave.exec() & !dropped, &piece, registers)?;
    }
    Ok(())
}

pub fn load_scalars(wave: &mut Wave, instruction: &Instruction) -> Step {
    let [_, _, base, offset] = &instruction.sources;
    let offset = wave.scalar(offset).wrapping_add_signed(instruction.immediate.into());
    let dwords = usize::from(instruction.result.kind.dwords());
    let (start, readable) = if base.kind == Kind::U64 {
        (wave.scalar(base), dwords)
    } else {
        let buffer = BufferDescriptor::read(wave, base)?;
        (buffer.base, dwords.min(((buffer.records * buffer.stride.max(1)).saturating_sub(offset) / 4) as usize))
    };
    let mut words = [[0; 4]; 16];
    memory::read(wave.device, start.wrapping_add(offset) & !3, words[..readable].as_flattened_mut())?;
    let registers = &mut wave.scalars[instruction.result.register()..][..dwords];
    registers.iter_mut().zip(words).for_each(|(register, word)| *register = u32::from_le_bytes(word));
    Ok(())
}
