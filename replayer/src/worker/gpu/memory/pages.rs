//! Host memory that the replayer maps itself: what the program registered, its `__managed__` variables, and ordinary
//! pinned memory that the runtime would not put at its address.

use super::Memory;
use super::blocks::Misplaced;
use crate::protocol::event::Event;
use crate::worker::gpu::runtime::place;
use crate::worker::memory::addresses::{Mapping, Supplier};
use crate::worker::memory::pages::{map, round_out};
use anyhow::{Context, Result};
use hiptape_formats::api::MemoryKind;
use hiptape_formats::bytes::PAGE;
use hiptape_formats::ranges::Ranges;
use std::ops::Range;

const REGISTER_PORTABLE_MAPPED: u64 = 3;

impl Memory {
    /// Memory for a `__managed__` variable, which no call allocates. Returns the address that kernels need.
    pub fn place_variable(&mut self, recorded: Range<u64>) -> Result<u64> {
        if self.addresses.find(recorded.start).is_none() {
            let mapping = self.supply_pinned(MemoryKind::Managed, &recorded, 0)?;
            self.addresses.insert(mapping);
        }
        Ok(self.addresses.moved(recorded.start).unwrap_or(recorded.start))
    }

    /// At the recorded address if that can be had.
    pub fn supply_pages(&mut self, kind: MemoryKind, recorded: &Range<u64>, device: u32) -> Option<Mapping> {
        let pages = round_out(recorded, PAGE);
        let live = match self.open(pages.clone()).inspect_err(|why| self.report_moved(*why)) {
            Ok(()) => recorded.start,
            Err(_) => map(0, pages.end - pages.start, libc::PROT_READ | libc::PROT_WRITE, 0)? + recorded.start % PAGE,
        };
        let (recorded, supplier) = (recorded.clone(), Supplier::Pages);
        Some(Mapping { kind, recorded, live, on_device: live, device, supplier, twin: None, reopened: 0 })
    }

    /// The same, within the GPU's reach.
    pub fn supply_pinned(&mut self, kind: MemoryKind, recorded: &Range<u64>, device: u32) -> Result<Mapping> {
        let mapping = self.supply_pages(kind, recorded, device).context("out of memory")?;
        let (runtime, args) = (self.runtime, [mapping.live, recorded.end - recorded.start, REGISTER_PORTABLE_MAPPED]);
        // SAFETY: we have just mapped this range.
        runtime.aside(device, move || unsafe { runtime.check("hipHostRegister", &args) })?;
        Ok(Mapping { on_device: self.device_pointer(mapping.live, device)?, ..mapping })
    }

    fn open(&mut self, pages: Range<u64>) -> Result<(), Misplaced> {
        self.blocks.evict(&pages, &mut self.space);
        self.space.take_back(pages.clone());
        // Registered ranges can share a page.
        for part in self.opened.outside(pages) {
            self.space.open(&part).then_some(()).ok_or(Misplaced::Taken)?;
            self.opened.insert(part);
        }
        Ok(())
    }

    pub fn device_pointer(&self, start: u64, device: u32) -> Result<u64> {
        let runtime = self.runtime;
        let pointer = runtime.aside(device, move || {
            let mut pointer = 0u64;
            // SAFETY: the pointer's place is valid.
            unsafe { runtime.check("hipHostGetDevicePointer", &[place(&mut pointer), start, 0]) }.map(|()| pointer)
        })?;
        if pointer != start {
            let why = "pointers were translated, because this GPU sees host memory at other addresses";
            self.reporter.send_once("aliased", || Event::Caveat(why.into()));
        }
        Ok(pointer)
    }

    pub fn release_pages(&mut self, &Mapping { kind, ref recorded, live, device, .. }: &Mapping) {
        if kind != MemoryKind::Registered {
            let runtime = self.runtime;
            // SAFETY: we registered this range.
            _ = runtime.aside(device, move || unsafe { runtime.check("hipHostUnregister", &[live]) });
        }
        let pages = round_out(recorded, PAGE);
        let in_use: Ranges = self.addresses.overlapping(&pages).map(|other| round_out(&other.recorded, PAGE)).collect();
        for part in in_use.outside(pages).into_iter().filter(|_| live == recorded.start) {
            self.opened.remove(part.clone());
            self.space.close(part);
        }
    }
}
