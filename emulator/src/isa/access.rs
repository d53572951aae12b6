//! Moves bytes between a wave's registers and the places that its lanes address.

use super::operand::{Location, STAGED_RESULT};
use super::transfer::{Narrow, Transfer, Update};
use super::wave::{Bank, LANES, Outcome, Row, Stop, Wave, mask_of, row_of};
use crate::bits::{joined, ones};
use crate::memory::{Fault, Port};
use crate::simd::transposed;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};

/// The most bytes that one lane moves.
pub const WIDEST: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Space {
    Global,
    Lds,
    /// LDS by a flat address, where going past the end is an error.
    FlatLds,
    /// Each lane's own.
    Scratch,
    /// Outside a buffer: loads give zero, and the rest does nothing.
    Nowhere,
}

/// A part of a memory instruction: one transfer, in some lanes of one half, at `base` plus each one's offset.
/// A scalar instruction has a lane for each dword.
#[derive(Clone, Copy)]
// The offsets are read right after they were written, which is quick only if no vector spans two cache lines.
#[repr(C, align(64))]
pub struct Access {
    pub offsets: Row,
    pub base: u64,
    pub space: Space,
    pub half: usize,
    pub lanes: u32,
    pub transfer: Transfer,
    pub result: Location,
    /// The first rows of the data.
    pub inputs: [u16; 2],
}

#[inline(always)]
fn is_contiguous(offsets: &Row, lanes: u32, bytes: u32) -> bool {
    let follows = mask_of(|lane| offsets[lane] == offsets[0].wrapping_add(lane as u32 * bytes));
    lanes & follows == u32::MAX && offsets[0] < u32::MAX - 1024
}

impl Access {
    #[inline(always)]
    pub fn address(&self, lane: usize) -> u64 {
        self.base.wrapping_add(self.offsets[lane % LANES].into())
    }

    /// Whether all lanes take part, each right behind the one before.
    #[inline(always)]
    pub fn is_contiguous(&self, lanes: u32) -> bool {
        is_contiguous(&self.offsets, lanes, self.transfer.bytes())
    }

    /// The lanes whose bytes lie below the offset `end`.
    #[inline(always)]
    pub fn lanes_below(&self, end: usize) -> u32 {
        let limit = (end as u32 + 1).saturating_sub(self.transfer.bytes());
        self.lanes & mask_of(|lane| self.offsets[lane] < limit)
    }

    #[inline(always)]
    pub fn perform(&self, wave: &mut Wave, port: &mut Port, lds: &mut [u8]) -> Outcome {
        let (mut left, bytes) = (self.lanes, u64::from(self.transfer.bytes()));
        while left != 0 {
            let (mut offsets, scratch_offsets);
            offsets = &self.offsets;
            let (host, lanes) = match self.space {
                Space::Global => {
                    let first = left.trailing_zeros() as usize;
                    let (address, offset) = (self.address(first), self.offsets[first % LANES]);
                    let window = port.window(address, self.transfer.writes())?;
                    let Some(room) = (window.end - address).checked_sub(bytes) else {
                        self.straddle(wave, port, first)?;
                        left &= left - 1;
                        continue;
                    };
                    let least = offset - (address - window.start).min(offset.into()) as u32;
                    let span = (u64::from(offset).saturating_add(room)).min(u32::MAX.into()) as u32 - least;
                    let inside = left & mask_of(|lane| self.offsets[lane].wrapping_sub(least) <= span);
                    (window.host_of(address).wrapping_sub(offset as usize), inside)
                }
                Space::Lds | Space::FlatLds => (lds.as_mut_ptr(), left & self.lanes_below(lds.len())),
                Space::Scratch => {
                    let each = wave.scratch.len() / wave.shape.lanes();
                    scratch_offsets =
                        row_of(|lane| self.offsets[lane].wrapping_add(((self.half * LANES + lane) * each) as u32));
                    offsets = &scratch_offsets;
                    (wave.scratch.as_mut_ptr(), left & self.lanes_below(each))
                }
                Space::Nowhere => (std::ptr::null_mut(), 0),
            };
            if lanes == 0 {
                return self.miss(wave, left);
            }
            // SAFETY: the bytes of those lanes were just found to lie in a window, in LDS or in the scratch memory.
            unsafe { self.run(wave, host, offsets, lanes) }?;
            left &= !lanes;
        }
        Ok(())
    }

    #[inline(never)]
    fn miss(&self, wave: &mut Wave, lanes: u32) -> Outcome {
        match self.space {
            Space::FlatLds | Space::Scratch => Err(Stop::Aperture),
            _ if self.result == Location::None => Ok(()),
            _ if self.transfer.writes() => ones(lanes).try_for_each(|lane| self.on_copy(wave, lane, &mut [0; WIDEST])),
            // SAFETY: a load only reads, and each lane has the same zeros.
            _ => unsafe { self.run_rarely(wave, [0; WIDEST].as_mut_ptr(), lanes) },
        }
    }

    /// For a lane whose bytes lie in two windows.
    #[cold]
    fn straddle(&self, wave: &mut Wave, port: &mut Port, lane: usize) -> Outcome {
        let (mut copy, bytes) = (self.peek(lane, port, &[])?, self.transfer.bytes() as usize);
        self.on_copy(wave, lane, &mut copy)?;
        if self.transfer.writes() {
            port.write(self.address(lane), &copy[..bytes])?;
        }
        Ok(())
    }

    /// What one lane's place in global memory or LDS holds.
    pub fn peek(&self, lane: usize, port: &mut Port, lds: &[u8]) -> Result<[u8; WIDEST], Fault> {
        let (mut copy, bytes) = ([0; WIDEST], self.transfer.bytes() as usize);
        match self.space {
            Space::Global => port.read(self.address(lane), &mut copy[..bytes])?,
            _ if let Some(own) = lds.get(self.offsets[lane] as usize..).and_then(|it| it.get(..bytes)) => {
                copy[..bytes].copy_from_slice(own)
            }
            _ => {}
        }
        Ok(copy)
    }

    /// Runs one lane's transfer as if its address led to `copy`.
    pub fn on_copy(&self, wave: &mut Wave, lane: usize, copy: &mut [u8; WIDEST]) -> Outcome {
        let mut aligned = u128::from_le_bytes(*copy);
        // SAFETY: it is as long as the longest transfer.
        unsafe { self.run_rarely(wave, (&raw mut aligned).cast(), 1 << lane) }?;
        *copy = aligned.to_le_bytes();
        Ok(())
    }

    /// # Safety
    /// As for [`Self::run`], with offsets of 0.
    #[inline(never)]
    unsafe fn run_rarely(&self, wave: &mut Wave, host: *mut u8, lanes: u32) -> Outcome {
        // SAFETY: the caller's.
        unsafe { Self { offsets: [0; LANES], ..*self }.run(wave, host, &[0; LANES], lanes) }
    }

    /// # Safety
    /// For each of `lanes`, of which there is one at least, `host` plus its offset must lead to room for the transfer.
    #[inline(always)]
    unsafe fn run(&self, wave: &mut Wave, host: *mut u8, offsets: &Row, lanes: u32) -> Outcome {
        let (places, is_cdna) = (Places { host, offsets, lanes }, wave.shape.is_cdna);
        let first = if let Location::Vector(first) = self.result { first } else { STAGED_RESULT };
        let bank = wave.bank_mut(self.half);
        match self.transfer {
            Transfer::Load { bytes: bytes @ ..4, is_signed, part } => {
                let [values] = if bytes == 1 { places.load::<1, 1>() } else { places.load::<2, 1>() };
                let (unused, shift) = (32 - 8 * bytes, if part == Narrow::High { 16 } else { 0 });
                let extend = |value: u32| if is_signed { ((value << unused) as i32 >> unused) as u32 } else { value };
                let own = if part == Narrow::Whole { u32::MAX } else { 0xffff << shift };
                // With error correction, the Instinct GPUs clear the other half.
                let bits = if is_cdna { u32::MAX } else { own };
                bank.merge(first, lanes, bits, &row_of(|lane| extend(values[lane]) << shift & own));
            }
            Transfer::Load { bytes: 4, .. } => places.load_rows::<4, 1>(bank, first),
            Transfer::Load { bytes: 8, .. } => places.load_rows::<8, 2>(bank, first),
            Transfer::Load { bytes: 12, .. } => places.load_rows::<12, 3>(bank, first),
            Transfer::Load { .. } => places.load_rows::<16, 4>(bank, first),
            Transfer::Store { bytes, part } => {
                let (first, shift) = (self.inputs[0], if part == Narrow::High { 16 } else { 0 });
                match bytes {
                    1 => places.store::<1, 1>(bank, first, shift),
                    2 => places.store::<2, 1>(bank, first, shift),
                    4 => places.store::<4, 1>(bank, first, 0),
                    8 => places.store::<8, 2>(bank, first, 0),
                    12 => places.store::<12, 3>(bank, first, 0),
                    _ => places.store::<16, 4>(bank, first, 0),
                }
            }
            Transfer::Atomic { bytes, update, .. } => {
                places.update(bank, bytes as usize, update, self.inputs, first)?
            }
        }
        if let Location::Scalar(register) = self.result {
            self.give_scalars(wave, register.into(), lanes);
        }
        Ok(())
    }

    #[inline(never)]
    fn give_scalars(&self, wave: &mut Wave, first: usize, lanes: u32) {
        for lane in ones(lanes) {
            for dword in 0..self.transfer.bytes() as usize / 4 {
                wave.scalars[first + lane + dword] = wave.bank(0)[STAGED_RESULT + dword as u16][lane];
            }
        }
    }
}

/// Two dwords that must move as one, as a value and its flag in RCCL. The compiler would split a plain copy.
#[derive(Clone, Copy)]
#[repr(C, packed)]
struct Pair(u64);

/// Lanes whose offsets from `host` lead to room for a transfer.
struct Places<'a> {
    host: *mut u8,
    offsets: &'a Row,
    lanes: u32,
}

impl Places<'_> {
    #[inline(always)]
    fn of(&self, lane: usize) -> *mut u8 {
        self.host.wrapping_add(self.offsets[lane % LANES] as usize)
    }

    /// Gives four lanes of each dword at a time, with the number of the first lane. Lanes that take no part get any
    /// value. Each lane's bytes come in one copy: RCCL reads a value and its flag as one word, while another GPU writes it.
    #[inline(always)]
    fn gather<const BYTES: usize>(&self, mut give: impl FnMut(usize, [[u32; 4]; 4])) {
        let mut offsets = *self.offsets;
        if self.lanes != u32::MAX {
            let first = offsets[self.lanes.trailing_zeros() as usize % LANES];
            offsets = row_of(|lane| if self.lanes & 1 << lane != 0 { offsets[lane] } else { first });
        }
        for quad in 0..LANES / 4 {
            let mut lanes = [[0u32; 4]; 4];
            for (lane, dwords) in lanes.iter_mut().enumerate() {
                let host = self.host.wrapping_add(offsets[4 * quad + lane] as usize);
                // SAFETY: see the type. The place is that of a lane that takes part.
                unsafe { host.copy_to_nonoverlapping(dwords.as_mut_ptr().cast(), BYTES) };
            }
            give(4 * quad, transposed(lanes));
        }
    }

    #[inline(always)]
    fn load<const BYTES: usize, const DWORDS: usize>(&self) -> [Row; DWORDS] {
        let mut rows = [[0; LANES]; DWORDS];
        self.gather::<BYTES>(
            #[inline(always)]
            |lane, dwords| {
                for dword in 0..DWORDS {
                    rows[dword][lane..lane + 4].copy_from_slice(&dwords[dword]);
                }
            },
        );
        rows
    }

    #[inline(always)]
    fn load_rows<const BYTES: usize, const DWORDS: usize>(&self, bank: &mut Bank, first: u16) {
        if BYTES == 4 && self.is_contiguous() {
            // SAFETY: see the type.
            bank[first] = unsafe { self.of(0).cast::<Row>().read_unaligned() };
        } else if self.lanes == u32::MAX {
            self.gather::<BYTES>(
                #[inline(always)]
                |lane, dwords| {
                    for dword in 0..DWORDS {
                        bank[first + dword as u16][lane..lane + 4].copy_from_slice(&dwords[dword]);
                    }
                },
            )
        } else if self.lanes.count_ones() <= 8 {
            for lane in ones(self.lanes) {
                for (dword, value) in self.read::<DWORDS>(lane).into_iter().enumerate() {
                    bank[first + dword as u16][lane % LANES] = value;
                }
            }
        } else {
            for (dword, row) in self.load::<BYTES, DWORDS>().iter().enumerate() {
                bank.merge(first + dword as u16, self.lanes, u32::MAX, row);
            }
        }
    }

    #[inline(always)]
    fn read<const DWORDS: usize>(&self, lane: usize) -> [u32; DWORDS] {
        if !DWORDS.is_multiple_of(2) {
            // SAFETY: see the type.
            return unsafe { self.of(lane).cast::<[u32; DWORDS]>().read_unaligned() };
        }
        let mut dwords = [0; DWORDS];
        for (index, pair) in dwords.as_chunks_mut::<2>().0.iter_mut().enumerate() {
            // SAFETY: see the type.
            let Pair(both) = unsafe { self.of(lane).cast::<Pair>().add(index).read_volatile() };
            *pair = [both as u32, (both >> 32) as u32];
        }
        dwords
    }

    /// For dwords.
    #[inline(always)]
    fn is_contiguous(&self) -> bool {
        self.lanes == u32::MAX && is_contiguous(self.offsets, self.lanes, 4)
    }

    #[inline(always)]
    fn store<const BYTES: usize, const DWORDS: usize>(&self, bank: &Bank, first: u16, shift: u32) {
        if BYTES == 4 && self.is_contiguous() {
            // SAFETY: see the type.
            return unsafe { self.of(0).cast::<Row>().write_unaligned(bank[first]) };
        }
        let mut left = self.lanes;
        while left != 0 {
            let (lane, mut dwords) = (left.trailing_zeros() as usize % LANES, [0u32; DWORDS]);
            for (dword, value) in dwords.iter_mut().enumerate() {
                *value = bank[first + dword as u16][lane] >> shift;
            }
            if BYTES.is_multiple_of(8) {
                for (index, pair) in dwords.as_chunks::<2>().0.iter().enumerate() {
                    // SAFETY: see the type.
                    unsafe { self.of(lane).cast::<Pair>().add(index).write_volatile(Pair(joined(pair[1], pair[0]))) };
                }
            } else {
                // SAFETY: see the type.
                unsafe { self.of(lane).copy_from_nonoverlapping(dwords.as_ptr().cast(), BYTES) };
            }
            left &= left - 1;
        }
    }

    #[inline(never)]
    fn update(&self, bank: &mut Bank, bytes: usize, update: Update, inputs: [u16; 2], result: u16) -> Outcome {
        for lane in ones(self.lanes) {
            let host = Some(self.of(lane)).filter(|host| host.addr().is_multiple_of(bytes)).ok_or(Stop::Aperture)?;
            let [a, b] = inputs.map(|first| joined(bank[first + 1][lane], bank[first][lane]));
            let new = |old| update([old, a, b, 0]);
            // SAFETY: see the type; the address is aligned.
            let old = unsafe {
                match bytes {
                    4 => AtomicU32::from_ptr(host.cast()).update(SeqCst, SeqCst, |old| new(old.into()) as u32).into(),
                    _ => AtomicU64::from_ptr(host.cast()).update(SeqCst, SeqCst, new),
                }
            };
            (0..bytes as u16 / 4).for_each(|dword| bank[result + dword][lane] = (old >> (32 * dword)) as u32);
        }
        Ok(())
    }
}
