//! Puts each allocation at its recorded address, so that pointers in structs and in device memory need no translation.
//!
//! Ordinary device memory goes into [`blocks`]. Every other kind is made by the recorded call, which is steered to the
//! address. Where either fails, the memory lies where the runtime has put it, and pointers are translated.

pub mod blocks;
pub mod contents;
pub mod fill;
pub mod pages;
pub mod space;
mod sparing;
pub mod twin;

use crate::protocol::conditions::Conditions;
use crate::protocol::event::Event;
use crate::worker::gpu::fences::LiveStream;
use crate::worker::gpu::hsa::access::take_grants;
use crate::worker::gpu::hsa::interface::Agent;
use crate::worker::gpu::hsa::own_memory::kept_at;
use crate::worker::gpu::hsa::steering::Aim;
use crate::worker::gpu::runtime::{Runtime, place};
use crate::worker::memory::addresses::{Addresses, Mapping, Supplier};
use crate::worker::memory::pages::{BLOCK, round_out};
use crate::worker::memory::plan::MemoryPlan;
use crate::worker::memory::twin::Twin;
use crate::worker::reporter::Reporter;
use anyhow::{Context, ensure};
use blocks::{Blocks, Misplaced};
use fill::Filler;
use hiptape_formats::api::MemoryKind;
use hiptape_formats::bytes::PAGE;
use hiptape_formats::ids::Seq;
use hiptape_formats::ranges::Ranges;
use rustc_hash::FxHashMap;
use space::{Space, with_margins};
use std::ops::Range;
use twin::TwinAccess;

pub struct Memory {
    pub addresses: Addresses,
    pub filler: Filler,
    runtime: &'static Runtime,
    reporter: &'static Reporter,
    plan: MemoryPlan,
    space: Space,
    blocks: Blocks,
    twin_access: TwinAccess,
    /// Host memory that has been opened at its recorded address.
    opened: Ranges,
    being_freed: Vec<(Seq, Mapping)>,
    /// ROCm packs small allocations into blocks and keeps some idle ones, so that a stray access need not fault.
    /// Without this, each allocation has only its own pages, for as long as it lives.
    in_blocks: bool,
    /// Large allocations have memory only in these parts, by their starts.
    spares: bool,
    parts: FxHashMap<u64, Vec<Range<u64>>>,
}

/// An allocation that a recorded call is about to make.
pub struct Request {
    pub kind: MemoryKind,
    pub recorded: Range<u64>,
    pub device: u32,
    is_special: bool,
    supplier: Supplier,
    pub aim: Option<Aim>,
}

impl Request {
    /// The memory is there already, so the call need only make a twin.
    pub fn wants_twin(&self) -> bool {
        self.supplier == Supplier::Block
    }
}

fn is_in_the_way(old: &Mapping, wanted: &Range<u64>) -> bool {
    let is_large = |range: &Range<u64>| range.end - range.start >= BLOCK;
    let taken = round_out(&old.recorded, if is_large(&old.recorded) || is_large(wanted) { BLOCK } else { 1 });
    old.kind != MemoryKind::Pool && taken.start < wanted.end && wanted.start < taken.end
}

impl Memory {
    pub fn new(
        runtime: &'static Runtime,
        reporter: &'static Reporter,
        plan: MemoryPlan,
        space: Space,
        Conditions { fill, in_blocks, virtual_memory, .. }: Conditions,
    ) -> Self {
        Self {
            addresses: Addresses::new(&plan.pageable, Box::new(kept_at)),
            filler: Filler::new(runtime, fill, plan.has_urgent_streams),
            runtime,
            reporter,
            plan,
            space,
            blocks: Blocks::new(runtime, if in_blocks { BLOCK } else { PAGE }, virtual_memory),
            twin_access: TwinAccess::default(),
            opened: Ranges::default(),
            being_freed: Vec::new(),
            in_blocks,
            spares: false,
            parts: FxHashMap::default(),
        }
    }

    pub fn map_early_blocks(&mut self) {
        for (range, device) in self.plan.early_blocks.iter().filter(|_| self.plan.holds_streams_up) {
            if self.blocks.acquire(range, *device, &self.plan, &mut self.space).is_ok() {
                self.blocks.release(range.start, true, &mut self.space);
            }
        }
    }

    /// Whether making room for an allocation may wait for a GPU's work, as mapping and unmapping do.
    pub fn may_wait_for(&self, kind: MemoryKind, is_special: bool, recorded: &Range<u64>, device: u32) -> bool {
        let changes_blocks = match kind {
            MemoryKind::Device | MemoryKind::Pool if !is_special => {
                !self.plan.moves_all && !self.blocks.holds(recorded, device)
            }
            _ => self.blocks.is_in_the_way(recorded),
        };
        changes_blocks || self.being_freed.iter().any(|(_, old)| is_in_the_way(old, recorded))
    }

    /// Before the call that allocates.
    pub fn request(
        &mut self,
        kind: MemoryKind,
        is_special: bool,
        recorded: Range<u64>,
        device: u32,
    ) -> anyhow::Result<Request> {
        let mut request =
            Request { kind, recorded: recorded.clone(), device, is_special, supplier: Supplier::Runtime, aim: None };
        if self.opened_before(&request).is_some() {
            return Ok(request);
        }
        // Whatever still lies there went away with its owner: a module, a graph, a pool.
        let stale: Vec<_> = self.addresses.overlapping(&recorded).map(|old| old.recorded.start).collect();
        stale.into_iter().for_each(|start| self.discard(start));
        self.hasten_frees(&recorded);
        match kind {
            MemoryKind::Imported | MemoryKind::Variable | MemoryKind::Descriptor => {}
            MemoryKind::Device | MemoryKind::Pool if self.plan.moves_all => {}
            MemoryKind::Device | MemoryKind::Pool
                if is_special || self.plan.exported_alone.contains(&recorded.start) =>
            {
                // The runtime would take a whole block for a small one, and ordinary memory may need that block.
                let blocks = round_out(&recorded, BLOCK);
                if recorded.end - recorded.start >= BLOCK || self.plan.ordinary.within(blocks.clone()).next().is_none()
                {
                    request.aim = self.aim_at(blocks, device);
                }
            }
            MemoryKind::Device | MemoryKind::Pool => match self.acquire(&recorded, device) {
                Ok(()) => request.supplier = Supplier::Block,
                Err(why) => self.report_moved(why),
            },
            MemoryKind::Pinned | MemoryKind::Managed => {
                request.aim = self.aim_at(round_out(&recorded, PAGE), device);
                if request.aim.is_none() {
                    self.report_moved(Misplaced::Taken);
                }
            }
            MemoryKind::Registered => {
                // The call is given this memory, so there must be some.
                let mapping = self.supply_pages(kind, &recorded, device);
                self.addresses.insert(mapping.context("there is no room for the memory that it registers")?);
            }
            MemoryKind::Reserved => {
                self.blocks.evict(&recorded, &mut self.space);
                if !self.space.release(&round_out(&recorded, PAGE)) {
                    self.report_moved(Misplaced::Taken);
                }
            }
        }
        Ok(request)
    }

    /// HIP counts how often one handle is opened, and gives the same memory each time.
    fn opened_before(&self, request: &Request) -> Option<&Mapping> {
        let is_same = |old: &&Mapping| (old.kind, &old.recorded) == (request.kind, &request.recorded);
        self.addresses.find(request.recorded.start).filter(is_same).filter(|old| old.kind == MemoryKind::Imported)
    }

    fn aim_at(&mut self, pages: Range<u64>, device: u32) -> Option<Aim> {
        // Or what HIP allocates as it starts on a device could be taken for the call's own memory.
        self.filler.stream(device);
        self.blocks.evict(&with_margins(&pages), &mut self.space);
        self.space.aim_at(pages)
    }

    /// The recorded runtime handed out memory that another thread was still freeing, so that call's wait was over.
    fn hasten_frees(&mut self, wanted: &Range<u64>) {
        for (_, old) in self.being_freed.extract_if(.., |(_, old)| is_in_the_way(old, wanted)).collect::<Vec<_>>() {
            _ = self.runtime.wait_for(old.device);
            self.release(old, false);
        }
    }

    /// Before the call that frees. No later call can name the memory, but queued work may still use it.
    pub fn begin_free(&mut self, call: Seq, address: u64) {
        match self.addresses.remove(address) {
            Some(open @ Mapping { reopened: more @ 1.., .. }) => {
                self.addresses.insert(Mapping { reopened: more - 1, ..open })
            }
            last => self.being_freed.extend(last.map(|mapping| (call, mapping))),
        }
    }

    /// After that call. `stream` is the one that it ran on. With `must_not_wait`, its block stays mapped.
    pub fn end_free(&mut self, call: Seq, stream: Option<LiveStream>, must_not_wait: bool) {
        for (_, freed) in self.being_freed.extract_if(.., |(by, _)| *by == call).collect::<Vec<_>>() {
            if let (MemoryKind::Pool, Some(stream)) = (freed.kind, stream) {
                self.filler.freed_in_order(freed.recorded.clone(), stream);
            }
            self.release(freed, must_not_wait);
        }
    }

    /// How many bytes behind the allocation that starts here are mapped and belong to none, up to `limit`.
    pub fn room_behind(&mut self, start: u64, limit: u64) -> u64 {
        let Some(found) = self.addresses.find(start) else { return 0 };
        let end = found.recorded.end;
        let mapped_end = match found.kind {
            _ if found.supplier == Supplier::Block => self.blocks.end_around(start).unwrap_or(end),
            MemoryKind::Pinned | MemoryKind::Managed if found.live == start && start.is_multiple_of(PAGE) => {
                end.next_multiple_of(PAGE)
            }
            _ => end,
        };
        let behind = end..mapped_end.min(end.saturating_add(limit));
        let neighbours = self.addresses.overlapping(&behind).chain(self.being_freed.iter().map(|(_, old)| old));
        neighbours
            .map(|other| other.recorded.start)
            .filter(|&start| start >= end)
            .fold(behind.end, u64::min)
            .saturating_sub(end)
    }

    fn report_moved(&self, why: Misplaced) {
        self.reporter.send_once("moved", || {
            Event::Caveat(format!(
                "pointers were translated, because some memory is not at its recorded address: {why}"
            ))
        });
    }

    /// After that call, which gave `result`, of the size that its arguments here say. `stream` is the one that it ran
    /// on, unless it went into a graph.
    pub fn allocated(
        &mut self,
        request: Request,
        (result, given): (u64, u64),
        stream: Option<LiveStream>,
    ) -> anyhow::Result<()> {
        if let Some(old) = self.opened_before(&request).cloned() {
            self.addresses.insert(Mapping { reopened: old.reopened + 1, ..old });
            return Ok(());
        }
        let Request { kind, recorded, device, is_special, supplier, aim } = request;
        self.space.end_aim(aim);
        let (size, made) = (recorded.end - recorded.start, Twin { live: result..result.saturating_add(given) });
        let given = match kind {
            _ if supplier == Supplier::Block => size,
            MemoryKind::Variable | MemoryKind::Imported => self.size_from(result, device)?,
            _ => given,
        };
        ensure!(size <= given, "it gives {given} bytes here, and the trace says {size}");
        let mut mapping =
            Mapping { kind, recorded, live: result, on_device: result, device, supplier, twin: None, reopened: 0 };
        let (start, has_missed) = (mapping.recorded.start, result != mapping.recorded.start);
        match kind {
            _ if supplier == Supplier::Block => {
                self.twin_access.add(&made, start).into_iter().for_each(|agent| self.grant(start, agent));
                mapping = Mapping { live: start, on_device: start, twin: Some(made), ..mapping };
            }
            MemoryKind::Pinned if has_missed && !is_special => {
                mapping = Mapping { twin: Some(made), ..self.supply_pinned(kind, &mapping.recorded, device)? };
            }
            MemoryKind::Registered => {
                let supplier = self.addresses.find(start).map_or(supplier, |supplied| supplied.supplier);
                mapping = Mapping { supplier, on_device: self.device_pointer(result, device)?, ..mapping };
            }
            MemoryKind::Reserved if has_missed => {
                self.report_moved(Misplaced::HintIgnored);
                self.space.take_back(round_out(&mapping.recorded, PAGE));
            }
            MemoryKind::Device | MemoryKind::Pool | MemoryKind::Pinned | MemoryKind::Managed if has_missed => {
                self.report_moved(Misplaced::RuntimesChoice)
            }
            _ => {}
        }
        match (kind, stream) {
            (MemoryKind::Device, _) => {
                for part in self.parts_of(&mapping.recorded) {
                    self.filler.fill_soon(mapping.live + (part.start - start), part.end - part.start, device);
                }
            }
            (MemoryKind::Pool, Some(stream)) => self.filler.fill_in_order(&mapping.recorded, mapping.live, stream),
            _ => {}
        }
        self.addresses.insert(mapping);
        Ok(())
    }

    /// The call has not allocated after all.
    pub fn withdraw(&mut self, request: Request) {
        self.space.end_aim(request.aim);
    }

    /// Gives the blocks the access that HIP has given to their twins since the last time.
    pub fn follow_access(&mut self) {
        // The rest are the blocks themselves, and the program's own mappings.
        let mut grants = take_grants();
        grants.retain(|(range, _)| self.plan.wanted.find(range.start).is_none());
        for (range, agent) in grants {
            self.twin_access.grant(range, agent).into_iter().for_each(|start| self.grant(start, agent));
        }
    }

    fn grant(&mut self, start: u64, agent: Agent) {
        self.parts_of(&(start..start)).iter().for_each(|part| self.blocks.grant(part.start, agent));
    }

    /// How many bytes HIP knows of from an address on.
    fn size_from(&self, start: u64, device: u32) -> anyhow::Result<u64> {
        let runtime = self.runtime;
        Ok(runtime.aside(device, move || {
            let (mut base, mut size) = (0u64, 0u64);
            // SAFETY: both places are valid.
            unsafe { runtime.check("hipMemGetAddressRange", &[place(&mut base), place(&mut size), start]) }
                .map(|()| (base + size).saturating_sub(start))
        })?)
    }

    /// Gives up the memory of a mapping that has been taken out of [`Self::addresses`], once its call has freed it.
    fn release(&mut self, mapping: Mapping, keeps_block: bool) {
        let Mapping { kind, ref recorded, live, .. } = mapping;
        match mapping.supplier {
            Supplier::Runtime if live == recorded.start => {
                let is_on_device = matches!(kind, MemoryKind::Device | MemoryKind::Pool);
                self.space.take_back(round_out(recorded, if is_on_device { BLOCK } else { PAGE }))
            }
            Supplier::Runtime => {}
            Supplier::Block => {
                mapping.twin.iter().for_each(|twin| self.twin_access.remove(twin, kind == MemoryKind::Pool));
                let keep = kind == MemoryKind::Pool || self.in_blocks && recorded.end - recorded.start < BLOCK;
                for part in self.parts_of(recorded) {
                    self.blocks.release(part.start, keep || keeps_block, &mut self.space);
                }
                self.parts.remove(&recorded.start);
            }
            Supplier::Pages => self.release_pages(&mapping),
        }
    }

    /// Before hipDeviceReset, after which HIP no longer knows our mappings, streams and events.
    pub fn reset(&mut self, device: u32) {
        _ = self.runtime.wait_for(device);
        let is_gone = |mapping: &&Mapping| mapping.device == device && !mapping.kind.is_shared();
        let gone: Vec<_> =
            self.addresses.overlapping(&(0..u64::MAX)).filter(is_gone).map(|mapping| mapping.recorded.start).collect();
        gone.into_iter().for_each(|start| self.discard(start));
        self.blocks.evict(&(0..u64::MAX), &mut self.space);
        self.filler = Filler::new(self.runtime, self.filler.byte, self.plan.has_urgent_streams);
    }

    fn discard(&mut self, start: u64) {
        if let Some(mapping) = self.addresses.remove(start) {
            self.release(mapping, false);
        }
    }
}
