//! Runs a memory instruction: finds each lane's bytes, and moves them.

use super::decode_memory::{HAS_INDEX, HAS_OFFSET};
use super::instruction::{Format, Instruction, Kind, Operand};
use super::table::Form;
use super::transfer::{Part, Transfer};
use super::wave::{LANES, Step, Stop, Wave, lanes_of};
use super::{bit, field};
use crate::memory::{self, Access, PAGE, page_table};
use std::array::from_fn;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};

/// Where LDS and scratch memory appear among flat addresses.
pub const LDS_APERTURE: u64 = 1 << 48;
pub const SCRATCH_APERTURE: u64 = 2 << 48;

/// The registers that one access uses.
#[derive(Clone, Copy)]
struct Registers {
    result: Option<usize>,
    inputs: [usize; 2],
}

/// Every access is put in terms of flat addresses.
struct Accesses {
    addresses: [u64; LANES],
    /// Lanes that are out of range, where that reads zeros and drops writes.
    dropped: u32,
    /// Whether the apertures lead to LDS and scratch memory.
    apertures: bool,
}

pub fn execute(wave: &mut Wave, instruction: &Instruction, transfer: &Transfer) -> Step {
    let [address, data, base, _] = &instruction.sources;
    let (dwords, offset) = (transfer.bytes().div_ceil(4) as usize, i64::from(instruction.immediate));
    let result = (instruction.result.kind.dwords() > 0).then(|| instruction.result.register());
    let registers = Registers { result, inputs: [data.register(), data.register() + dwords] };
    let (low, start) = (wave.row(address), wave.scalar(base).wrapping_add_signed(offset));
    let addresses = match instruction.format {
        Format::Ds => {
            return in_lds(
                wave,
                instruction,
                transfer,
                Registers { inputs: [data.register(), base.register()], result },
            );
        }
        Format::Buffer => return in_buffer(wave, instruction, transfer, registers),
        Format::Scratch => low.map(|low| SCRATCH_APERTURE + u64::from(low.wrapping_add(start as u32))),
        _ if address.kind.dwords() == 1 => low.map(|low| start.wrapping_add(low.into())),
        _ => {
            let high = &wave.vectors[address.register() + 1];
            from_fn(|lane| start.wrapping_add(u64::from(high[lane]) << 32 | u64::from(low[lane])))
        }
    };
    run(wave, &Accesses { addresses, dropped: 0, apertures: instruction.format != Format::Global }, transfer, registers)
}

fn mask_of(mut holds: impl FnMut(usize) -> bool) -> u32 {
    (0..LANES).fold(0, |mask, lane| mask | u32::from(holds(lane)) << lane)
}

fn in_lds(wave: &mut Wave, instruction: &Instruction, transfer: &Transfer, registers: Registers) -> Step {
    let (bases, bytes, immediate) = (wave.row(&instruction.sources[0]), transfer.bytes(), instruction.immediate as u32);
    let mut access = |offset: u32, registers| {
        let offsets = bases.map(|base| base.wrapping_add(offset));
        let dropped = mask_of(|lane| offsets[lane].saturating_add(bytes) > wave.lds.len() as u32);
        let addresses = offsets.map(|offset| LDS_APERTURE + u64::from(offset));
        run(wave, &Accesses { addresses, dropped, apertures: true }, transfer, registers)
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
        run(wave, &Accesses { addresses, dropped, apertures: false }, &piece, registers)?;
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

/// Finds lanes' bytes. Neighbouring lanes mostly share a page, so the last one is remembered.
struct Locator {
    access: Access,
    apertures: bool,
    page: u64,
    host_page: *mut u8,
}

impl Locator {
    /// None if the bytes lie in two pages.
    #[inline(always)]
    fn find(&mut self, wave: &mut Wave, lane: usize, address: u64, bytes: usize) -> Result<Option<*mut u8>, Stop> {
        if address >= LDS_APERTURE && self.apertures {
            let per_lane = wave.scratch.len() / LANES;
            let space = match address & !0xffff_ffff {
                LDS_APERTURE => &mut wave.lds[..],
                SCRATCH_APERTURE => &mut wave.scratch[lane * per_lane..][..per_lane],
                _ => &mut [],
            };
            let offset = address as u32 as usize;
            return Ok(Some(space.get_mut(offset..offset + bytes).ok_or(Stop::Aperture)?.as_mut_ptr()));
        }
        if memory::rest_of_page(address) < bytes {
            return Ok(None);
        }
        if address / PAGE != self.page {
            self.host_page = page_table::translate(address & !(PAGE - 1), self.access)?;
            self.page = address / PAGE;
        }
        Ok(Some(self.host_page.wrapping_add((address % PAGE) as usize)))
    }
}

fn run(wave: &mut Wave, accesses: &Accesses, transfer: &Transfer, registers: Registers) -> Step {
    match transfer.bytes() {
        1 => run_sized::<1>(wave, accesses, transfer, registers),
        2 => run_sized::<2>(wave, accesses, transfer, registers),
        4 => run_sized::<4>(wave, accesses, transfer, registers),
        8 => run_sized::<8>(wave, accesses, transfer, registers),
        12 => run_sized::<12>(wave, accesses, transfer, registers),
        _ => run_sized::<16>(wave, accesses, transfer, registers),
    }
}

#[inline(always)]
fn gather<const BYTES: usize>(wave: &Wave, first: usize, lane: usize) -> u128 {
    (0..BYTES.div_ceil(4)).map(|dword| u128::from(wave.vectors[first + dword][lane]) << (32 * dword)).sum()
}

#[inline(always)]
fn scatter<const BYTES: usize>(wave: &mut Wave, first: usize, lane: usize, value: u128) {
    (0..BYTES.div_ceil(4)).for_each(|dword| wave.vectors[first + dword][lane] = (value >> (32 * dword)) as u32);
}

fn run_sized<const BYTES: usize>(
    wave: &mut Wave,
    accesses: &Accesses,
    transfer: &Transfer,
    registers: Registers,
) -> Step {
    let access = if matches!(transfer, Transfer::Load { .. }) { wave.device.read() } else { wave.device.write() };
    let mut locator =
        Locator { access, apertures: accesses.apertures, page: u64::MAX, host_page: std::ptr::null_mut() };
    let (result, in_range) = (registers.result.unwrap_or(0), wave.exec() & !accesses.dropped);
    match *transfer {
        Transfer::Load { signed, part, .. } => {
            for lane in lanes_of(wave.exec()) {
                let (address, mut bytes) = (accesses.addresses[lane], [0; 16]);
                if bit(in_range, lane as u32) {
                    match locator.find(wave, lane, address, BYTES)? {
                        // SAFETY: `find` vouches for BYTES bytes there, while the wave's turn pins the page table.
                        Some(host) => unsafe { host.copy_to_nonoverlapping(bytes.as_mut_ptr(), BYTES) },
                        None => bytes = read_across_pages(wave, address, BYTES)?,
                    }
                }
                let mut value = u128::from_le_bytes(bytes);
                if BYTES < 4 {
                    value = widen(value as u32, BYTES, signed, part, wave.vectors[result][lane]).into();
                }
                scatter::<BYTES>(wave, result, lane, value);
            }
        }
        Transfer::Store { part, .. } => {
            let shift = if BYTES < 4 && part == Part::High { 16 } else { 0 };
            for lane in lanes_of(in_range) {
                let bytes = (gather::<BYTES>(wave, registers.inputs[0], lane) >> shift).to_le_bytes();
                match locator.find(wave, lane, accesses.addresses[lane], BYTES)? {
                    // SAFETY: as for a load.
                    Some(host) => unsafe { host.copy_from_nonoverlapping(bytes.as_ptr(), BYTES) },
                    None => memory::write(wave.device, accesses.addresses[lane], &{ bytes }[..BYTES])?,
                }
            }
        }
        Transfer::Atomic { update, .. } => {
            for lane in lanes_of(wave.exec()) {
                let mut old = 0;
                if bit(in_range, lane as u32) {
                    let [a, b] = registers.inputs.map(|first| gather::<BYTES>(wave, first, lane) as u64);
                    let host = locator.find(wave, lane, accesses.addresses[lane], BYTES)?;
                    let host = host.filter(|host| host.addr().is_multiple_of(BYTES)).ok_or(Stop::Aperture)?;
                    // SAFETY: as for a load, and the address is aligned.
                    old = unsafe { update_atomically(host, BYTES, |old| update([old, a, b, 0])) };
                }
                if registers.result.is_some() {
                    scatter::<BYTES>(wave, result, lane, old.into());
                }
            }
        }
    }
    Ok(())
}

#[cold]
fn read_across_pages(wave: &Wave, address: u64, count: usize) -> Result<[u8; 16], Stop> {
    let mut bytes = [0; 16];
    memory::read(wave.device, address, &mut bytes[..count])?;
    Ok(bytes)
}

/// The register after a load of one or two bytes.
fn widen(value: u32, bytes: usize, signed: bool, part: Part, old: u32) -> u32 {
    let value = if signed { super::signed_field(value, 0, 8 * bytes as u32) as u32 } else { value };
    match part {
        Part::Whole => value,
        Part::Low => old & 0xffff_0000 | value & 0xffff,
        Part::High => old & 0xffff | value << 16,
    }
}

/// Returns the old value.
///
/// # Safety
/// `host` points to an aligned, live integer of 4 or 8 `bytes`.
unsafe fn update_atomically(host: *mut u8, bytes: usize, update: impl Fn(u64) -> u64) -> u64 {
    // SAFETY: the caller's promise.
    unsafe {
        match bytes {
            4 => AtomicU32::from_ptr(host.cast()).update(SeqCst, SeqCst, |old| update(old.into()) as u32).into(),
            _ => AtomicU64::from_ptr(host.cast()).update(SeqCst, SeqCst, update),
        }
    }
}
