//! Finds where each lane of a memory instruction has its bytes.

use super::access::{Access, Space};
use super::buffer::{Bounds, BufferDescriptor, HAS_INDEX, buffer_positions};
use super::instruction::{Form, Format, Instruction};
use super::operand::{Kind, Location, PARKED, STAGING};
use super::transfer::Transfer;
use super::wave::{LANES, Outcome, Row, Stop, Wave, mask_of, row_of};
use crate::bits::{bit, field, joined, ones};

/// Where LDS and scratch memory appear among flat addresses.
pub const LDS_APERTURE: u64 = 1 << 48;
pub const SCRATCH_APERTURE: u64 = 2 << 48;

/// Is handed each access in turn. It may change the registers that the addresses came from.
pub trait Visit: FnMut(&mut Wave, &Access) -> Outcome {}
impl<F: FnMut(&mut Wave, &Access) -> Outcome> Visit for F {}

#[inline(always)]
pub fn for_each_access(
    wave: &mut Wave,
    instruction: &Instruction,
    transfer: &Transfer,
    mut visit: impl Visit,
) -> Outcome {
    let [address, data, base, _] = &instruction.sources;
    let dwords = transfer.bytes().div_ceil(4) as u16;
    let (result, inputs) = (instruction.result.place, [data.register(), data.register() + dwords]);
    let mut access = Access {
        offsets: [0; LANES],
        base: 0,
        space: Space::Global,
        half: 0,
        lanes: 0,
        transfer: *transfer,
        result,
        inputs,
    };
    if instruction.format == Format::Smem {
        return for_scalars(wave, instruction, access, visit);
    }
    if instruction.loads_to_lds {
        access.result = Location::Vector(PARKED);
    }
    for half in wave.halves() {
        let lanes = wave.exec_of(half);
        if lanes == 0 {
            continue;
        }
        (access.half, access.lanes) = (half, lanes);
        let (low, immediate) = (wave.row(half, address, 0), instruction.immediate);
        match instruction.format {
            Format::Ds => in_lds(wave, instruction, &low, &mut access, &mut visit)?,
            Format::Buffer => in_buffer(wave, instruction, &mut access, &mut visit)?,
            Format::Scratch => {
                let start = (wave.scalar(base) as u32).wrapping_add_signed(immediate);
                (access.space, access.offsets) = (Space::Scratch, row_of(|lane| low[lane].wrapping_add(start)));
                visit(wave, &access)?
            }
            format => {
                let high = if address.dwords == 2 { wave.row(half, address, 1) } else { [0; LANES] };
                let (start, mut left) = (wave.scalar(base).wrapping_add_signed(immediate.into()), lanes);
                while left != 0 {
                    let top = high[left.trailing_zeros() as usize % LANES];
                    access.lanes = left & mask_of(|lane| high[lane] == top);
                    (access.space, access.base, access.offsets) =
                        (Space::Global, start.wrapping_add(joined(top, 0)), low);
                    if format == Format::Flat && [LDS_APERTURE, SCRATCH_APERTURE].contains(&joined(top, 0)) {
                        access.space = if joined(top, 0) == LDS_APERTURE { Space::FlatLds } else { Space::Scratch };
                        (access.base, access.offsets) = (0, row_of(|lane| low[lane].wrapping_add_signed(immediate)));
                    }
                    visit(wave, &access)?;
                    left &= !access.lanes;
                }
            }
        }
        if instruction.loads_to_lds {
            let start = field(wave.m0(), 0, 16).wrapping_add_signed(immediate);
            let offsets = row_of(|lane| start.wrapping_add(4 * (half * LANES + lane) as u32));
            let (transfer, result, inputs) = (Transfer::STORE_DWORD, Location::None, [PARKED; 2]);
            visit(wave, &Access { offsets, base: 0, space: Space::Lds, half, lanes, transfer, result, inputs })?;
        }
    }
    Ok(())
}

/// The location that is some registers further on.
#[inline(always)]
fn beyond(place: Location, dwords: u16) -> Location {
    if let Location::Vector(first) = place { Location::Vector(first + dwords) } else { place }
}

#[inline(always)]
fn in_lds(
    wave: &mut Wave,
    instruction: &Instruction,
    bases: &Row,
    access: &mut Access,
    visit: &mut impl Visit,
) -> Outcome {
    let (bytes, immediate) = (access.transfer.bytes(), instruction.immediate as u32);
    let data = [1, 2].map(|index| instruction.sources[index].register());
    let (count, step, offsets) = match instruction.op.form {
        Form::TwoAddresses(stride) => (2, stride * bytes, [immediate & 255, immediate >> 8]),
        _ => (1, 1, [immediate; 2]),
    };
    access.offsets = row_of(|lane| bases[lane].wrapping_add(offsets[0] * step));
    (access.space, access.result, access.inputs) = (Space::Lds, instruction.result.place, data);
    visit(wave, access)?;
    if count == 2 {
        access.offsets = row_of(|lane| bases[lane].wrapping_add(offsets[1] * step));
        (access.result, access.inputs) = (beyond(instruction.result.place, (bytes / 4) as u16), [data[1]; 2]);
        visit(wave, access)?;
    }
    Ok(())
}

#[inline(always)]
fn in_buffer(wave: &mut Wave, instruction: &Instruction, access: &mut Access, visit: &mut impl Visit) -> Outcome {
    let buffer = BufferDescriptor::read(wave, instruction);
    let start = buffer.base + u64::from(wave.scalar(&instruction.sources[3]) as u32);
    let [indices, offsets] = buffer_positions(wave, access.half, instruction);
    (access.space, access.base, access.offsets) = (Space::Global, start, offsets);
    match (buffer.is_swizzled, buffer.adds_lane) {
        (false, false) => {}
        // The scalar part of the address counts the bytes of the whole wave.
        (true, true) if wave.shape.is_cdna => {
            (access.space, access.base) = (Space::Scratch, 0);
            access.offsets = row_of(|lane| offsets[lane].wrapping_add(start as u32 / 64));
            return visit(wave, access);
        }
        _ => return Err(Stop::Unmodelled),
    }
    let is_raw = buffer.bounds == Bounds::Offset && !bit(instruction.options, HAS_INDEX);
    let limit = (buffer.records + 1).saturating_sub(access.transfer.bytes().into()).min(u32::MAX.into()) as u32;
    if is_raw && access.lanes & mask_of(|lane| offsets[lane] >= limit) == 0 {
        return visit(wave, access);
    }
    partly_in_buffer(wave, &buffer, &indices, access, visit)
}

/// Each dword of a wide load or store is held against the bounds by itself.
#[inline(never)]
fn partly_in_buffer(
    wave: &mut Wave,
    buffer: &BufferDescriptor,
    indices: &Row,
    whole: &Access,
    visit: &mut dyn Visit,
) -> Outcome {
    let transfer = match whole.transfer {
        Transfer::Load { bytes: 8.., .. } => Transfer::LOAD_DWORD,
        Transfer::Store { bytes: 8.., .. } => Transfer::STORE_DWORD,
        narrow => narrow,
    };
    for dword in 0..(whole.transfer.bytes() / transfer.bytes()) as u16 {
        let skipped = 4 * u64::from(dword);
        let end = |lane: usize| u64::from(whole.offsets[lane]) + skipped + u64::from(transfer.bytes());
        let mut left = whole.lanes & mask_of(|lane| buffer.holds(indices[lane].into(), end(lane)));
        let (result, inputs) = (beyond(whole.result, dword), whole.inputs.map(|first| first + dword));
        let piece = Access { transfer, result, inputs, ..*whole };
        if left != whole.lanes {
            visit(wave, &Access { space: Space::Nowhere, lanes: whole.lanes & !left, ..piece })?;
        }
        while let Some(index) = ones(left).next().map(|lane| indices[lane]) {
            let (base, lanes) = (
                whole.base + u64::from(index) * buffer.stride + skipped,
                left & mask_of(|lane| indices[lane] == index),
            );
            visit(wave, &Access { base, lanes, ..piece })?;
            left &= !lanes;
        }
    }
    Ok(())
}

/// Where a scalar memory instruction starts, and how many of its dwords are inside its buffer.
#[inline(always)]
pub fn scalar_address(wave: &Wave, instruction: &Instruction) -> (u64, u64) {
    let [_, _, base, offset] = &instruction.sources;
    let offset = wave.scalar(offset).wrapping_add_signed(instruction.immediate.into());
    if base.kind == Kind::U64 {
        return (wave.scalar(base).wrapping_add(offset) & !3, u64::MAX);
    }
    let buffer = BufferDescriptor::read(wave, instruction);
    (buffer.base.wrapping_add(offset) & !3, (buffer.records * buffer.stride.max(1)).saturating_sub(offset) / 4)
}

#[inline(always)]
fn for_scalars(wave: &mut Wave, instruction: &Instruction, mut access: Access, mut visit: impl Visit) -> Outcome {
    let ((base, inside), data) = (scalar_address(wave, instruction), &instruction.sources[1]);
    let dwords = access.transfer.bytes() / 4;
    (access.base, access.offsets, access.inputs) =
        (base, row_of(|lane| 4 * lane as u32), [STAGING, STAGING + dwords as u16]);
    for dword in 0..u16::from(data.dwords) {
        let value = wave.scalars[usize::from(data.register() + dword)];
        // An atomic has one lane with all of the data.
        (wave.bank_mut(0)[STAGING + dword][0], wave.bank_mut(0)[STAGING][usize::from(dword)]) = (value, value);
    }
    let count = match access.transfer {
        Transfer::Atomic { .. } => 1,
        Transfer::Load { .. } => {
            access.transfer = Transfer::LOAD_DWORD;
            dwords
        }
        Transfer::Store { .. } => {
            access.transfer = Transfer::STORE_DWORD;
            dwords
        }
    };
    let (all, held) = ((1 << count) - 1, (1 << inside.min(count.into())) - 1);
    for (space, lanes) in [(Space::Global, held), (Space::Nowhere, all & !held)] {
        if lanes != 0 {
            visit(wave, &Access { space, lanes, ..access })?;
        }
    }
    Ok(())
}
