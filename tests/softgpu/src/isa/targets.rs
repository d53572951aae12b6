//! Moves bytes between a wave's registers and the places that its lanes address.

use super::transfer::{Part, Transfer, Update};
use super::wave::{LANES, Row, Step, Stop, Wave, lanes_of, mask_of};
use crate::memory::{self, PAGE, page_table};
use std::array::from_fn;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};

/// The first registers of the result and of the data.
#[derive(Clone, Copy)]
pub struct Registers {
    pub result: Option<usize>,
    pub inputs: [usize; 2],
}

static ZEROS: [u8; 16] = [0; 16];

/// Each lane's host address. Those of `found` have room for the transfer, and stay valid for the instruction: LDS and
/// scratch memory are the wave's, and its turn pins the page table. The other lanes read zeros and write nothing.
pub struct Targets {
    hosts: [*mut u8; LANES],
    found: u32,
}

impl Targets {
    #[inline]
    pub fn new() -> Self {
        Self { hosts: [ZEROS.as_ptr().cast_mut(); LANES], found: 0 }
    }

    pub fn set(&mut self, lane: usize, bytes: &mut [u8]) {
        self.hosts[lane] = bytes.as_mut_ptr();
        self.found |= 1 << lane;
    }

    /// Finds those of `lanes` whose offset lies in `space`.
    #[inline]
    pub fn set_within(&mut self, space: &mut [u8], offsets: &Row, bytes: u32, lanes: u32) {
        let limit = (space.len() as u32 + 1).saturating_sub(bytes);
        self.found = lanes & mask_of(|lane| offsets[lane] < limit);
        let start = space.as_mut_ptr();
        for (host, &offset) in self.hosts.iter_mut().zip(offsets) {
            *host = if offset < limit { start.wrapping_add(offset as usize) } else { *host };
        }
    }

    /// Adds `lanes` by their device addresses, then runs the transfer.
    #[inline]
    pub fn run_global(
        &mut self,
        wave: &mut Wave,
        addresses: &[u64; LANES],
        lanes: u32,
        transfer: &Transfer,
        registers: Registers,
    ) -> Step {
        let bytes = transfer.bytes() as usize;
        let is_load = matches!(transfer, Transfer::Load { .. });
        let access = if is_load { wave.device.read() } else { wave.device.write() };
        let split = lanes & mask_of(|lane| memory::rest_of_page(addresses[lane]) < bytes);
        // Neighbouring lanes mostly share a page.
        let (mut page, mut host_page) = (u64::MAX, std::ptr::null_mut());
        for lane in lanes_of(lanes & !split) {
            let address = addresses[lane];
            if address / PAGE != page {
                (page, host_page) = (address / PAGE, page_table::translate(address & !(PAGE - 1), access)?);
            }
            self.hosts[lane] = host_page.wrapping_add((address % PAGE) as usize);
        }
        self.found |= lanes & !split;
        if split == 0 {
            self.run(wave, transfer, registers)
        } else {
            self.run_split(wave, addresses, split, transfer, registers)
        }
    }

    /// Lanes whose bytes lie in two pages go through a copy.
    #[cold]
    fn run_split(
        &mut self,
        wave: &mut Wave,
        addresses: &[u64; LANES],
        split: u32,
        transfer: &Transfer,
        registers: Registers,
    ) -> Step {
        let (mut copies, bytes) = ([[0; 16]; LANES], transfer.bytes() as usize);
        for (lane, copy) in copies.iter_mut().enumerate().filter(|(lane, _)| split >> lane & 1 == 1) {
            match transfer {
                Transfer::Load { .. } => memory::read(wave.device, addresses[lane], &mut copy[..bytes])?,
                Transfer::Store { .. } => {}
                Transfer::Atomic { .. } => return Err(Stop::Aperture),
            }
            self.set(lane, copy);
        }
        self.run(wave, transfer, registers)?;
        for lane in lanes_of(split).filter(|_| matches!(transfer, Transfer::Store { .. })) {
            memory::write(wave.device, addresses[lane], &copies[lane][..bytes])?;
        }
        Ok(())
    }

    pub fn run(&self, wave: &mut Wave, transfer: &Transfer, Registers { result, inputs }: Registers) -> Step {
        let first = result.unwrap_or(0);
        match *transfer {
            Transfer::Load { bytes: bytes @ ..4, signed, part } => {
                let values = if bytes == 1 { self.load::<1, 1>() } else { self.load::<2, 1>() };
                let (unused, shift) = (32 - 8 * bytes, if part == Part::High { 16 } else { 0 });
                let extend = |value: u32| if signed { ((value << unused) as i32 >> unused) as u32 } else { value };
                let bits = if part == Part::Whole { u32::MAX } else { 0xffff << shift };
                wave.merge(first, wave.exec(), bits, &from_fn(|lane| extend(values[lane][0]) << shift));
            }
            Transfer::Load { bytes: 4, .. } => self.load_rows::<4, 1>(wave, first),
            Transfer::Load { bytes: 8, .. } => self.load_rows::<8, 2>(wave, first),
            Transfer::Load { bytes: 12, .. } => self.load_rows::<12, 3>(wave, first),
            Transfer::Load { .. } => self.load_rows::<16, 4>(wave, first),
            Transfer::Store { bytes, part } => {
                let (rows, shift) = (&wave.vectors[inputs[0]..], if part == Part::High { 16 } else { 0 });
                match bytes {
                    1 => self.store::<1>(rows, shift),
                    2 => self.store::<2>(rows, shift),
                    4 => self.store::<4>(rows, 0),
                    8 => self.store::<8>(rows, 0),
                    12 => self.store::<12>(rows, 0),
                    _ => self.store::<16>(rows, 0),
                }
            }
            Transfer::Atomic { bytes, update, .. } => {
                return self.update(wave, bytes as usize, update, Registers { result, inputs });
            }
        }
        Ok(())
    }

    /// Each lane's bytes come in one copy: RCCL reads a value and its flag as one word, while another GPU writes it.
    #[inline(always)]
    fn load<const BYTES: usize, const DWORDS: usize>(&self) -> [[u32; DWORDS]; LANES] {
        from_fn(|lane| {
            let mut dwords = [0u32; DWORDS];
            // SAFETY: see the type; ZEROS is as long as the longest transfer.
            unsafe { self.hosts[lane].copy_to_nonoverlapping(dwords.as_mut_ptr().cast(), BYTES) };
            dwords
        })
    }

    #[inline(always)]
    fn load_rows<const BYTES: usize, const DWORDS: usize>(&self, wave: &mut Wave, first: usize) {
        let values = self.load::<BYTES, DWORDS>();
        (0..DWORDS)
            .for_each(|dword| wave.merge(first + dword, wave.exec(), u32::MAX, &from_fn(|lane| values[lane][dword])));
    }

    fn store<const BYTES: usize>(&self, rows: &[Row], shift: u32) {
        for lane in lanes_of(self.found) {
            let dwords: [u32; 4] = from_fn(|dword| if 4 * dword < BYTES { rows[dword][lane] >> shift } else { 0 });
            // SAFETY: see the type.
            unsafe { self.hosts[lane].copy_from_nonoverlapping(dwords.as_ptr().cast(), BYTES) };
        }
    }

    fn update(&self, wave: &mut Wave, bytes: usize, update: Update, registers: Registers) -> Step {
        let mut old_rows = [[0; LANES]; 2];
        for lane in lanes_of(self.found) {
            let host = Some(self.hosts[lane]).filter(|host| host.addr().is_multiple_of(bytes)).ok_or(Stop::Aperture)?;
            let wide =
                |first: usize| u64::from(wave.vectors[first + 1][lane]) << 32 | u64::from(wave.vectors[first][lane]);
            let [a, b] = registers.inputs.map(wide);
            let new = |old| update([old, a, b, 0]);
            // SAFETY: see the type; the address is aligned.
            let old = unsafe {
                match bytes {
                    4 => AtomicU32::from_ptr(host.cast()).update(SeqCst, SeqCst, |old| new(old.into()) as u32).into(),
                    _ => AtomicU64::from_ptr(host.cast()).update(SeqCst, SeqCst, new),
                }
            };
            (old_rows[0][lane], old_rows[1][lane]) = (old as u32, (old >> 32) as u32);
        }
        if let Some(first) = registers.result {
            (first..)
                .zip(&old_rows[..bytes / 4])
                .for_each(|(register, row)| wave.merge(register, wave.exec(), u32::MAX, row));
        }
        Ok(())
    }
}
