//! Ordinary device memory at chosen addresses. A block is one reservation with one mapping of virtual memory or, where
//! that will not do, one allocation that was steered there.

use super::fill::{ACCESS_READ_WRITE, LOCATION_TYPE_DEVICE, set_access};
use super::space::{Space, with_margins};
use crate::worker::gpu::hsa::access::{open_allocation, open_mapping};
use crate::worker::gpu::hsa::interface::Agent;
use crate::worker::gpu::hsa::steering::steered;
use crate::worker::gpu::runtime::{Refused, Runtime, place};
use crate::worker::memory::pages::round_out;
use crate::worker::memory::plan::MemoryPlan;
use hiptape_formats::bytes::PAGE;
use hiptape_formats::status::OUT_OF_MEMORY;
use std::collections::BTreeMap;
use std::ops::Range;

const ALLOCATION_TYPE_PINNED: u32 = 1;

/// Why memory is not at its recorded address.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Misplaced {
    Taken,
    HintIgnored,
    RuntimesChoice,
    Refused(Refused),
}

impl std::fmt::Display for Misplaced {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Taken => f.write_str("the address is taken in this process"),
            Self::HintIgnored => f.write_str("this runtime does not reserve the addresses that it is asked for"),
            Self::RuntimesChoice => f.write_str("the runtime had to allocate it, and chose another"),
            Self::Refused(refused) => refused.fmt(f),
        }
    }
}

struct Block {
    range: Range<u64>,
    device: u32,
    /// Of its physical memory, if it is virtual memory.
    handle: Option<u64>,
    users: usize,
    peers: Vec<Agent>,
}

pub struct Blocks {
    runtime: &'static Runtime,
    by_start: BTreeMap<u64, Block>,
    uses_virtual_memory: bool,
    /// What an allocation's range is rounded out to.
    unit: u64,
}

impl Blocks {
    pub fn new(runtime: &'static Runtime, unit: u64, uses_virtual_memory: bool) -> Self {
        Self { runtime, by_start: BTreeMap::new(), uses_virtual_memory, unit }
    }

    fn find(&mut self, address: u64) -> Option<&mut Block> {
        self.by_start
            .range_mut(..=address)
            .next_back()
            .map(|(_, block)| block)
            .filter(|block| block.range.contains(&address))
    }

    pub fn end_around(&mut self, address: u64) -> Option<u64> {
        self.find(address).map(|block| block.range.end)
    }

    pub fn holds(&self, range: &Range<u64>, device: u32) -> bool {
        let block = self.by_start.range(..=range.start).next_back();
        block.is_some_and(|(_, block)| block.device == device && range.end <= block.range.end)
    }

    /// Whether an idle block may have to make way for other memory at `range`.
    pub fn is_in_the_way(&self, range: &Range<u64>) -> bool {
        let room = with_margins(&round_out(range, self.unit));
        let near = self.by_start.range(..room.end).rev().map(|(_, block)| block);
        near.take_while(|block| block.range.end > room.start).any(|block| block.users == 0)
    }

    /// Makes sure that `range` is memory of `device`, until [`Self::release`].
    pub fn acquire(
        &mut self,
        range: &Range<u64>,
        device: u32,
        plan: &MemoryPlan,
        space: &mut Space,
    ) -> Result<(), Misplaced> {
        if self.holds(range, device)
            && let Some(block) = self.find(range.start)
        {
            block.users += 1;
            return Ok(());
        }
        let blocks = round_out(range, self.unit);
        let mut wanted = plan.pooled.find(range.start).map_or(blocks.clone(), |run| run.start..run.end.max(blocks.end));
        self.evict(&wanted, space);
        // The slack around it gives way to whatever else lies there, now or later.
        let pages = round_out(range, PAGE);
        let free = space.around(pages.start).filter(|free| pages.end <= free.end).ok_or(Misplaced::Taken)?;
        wanted = wanted.start.max(free.start)..wanted.end.min(free.end);
        if let Some(part) = plan
            .not_blocks
            .outside(wanted.clone())
            .into_iter()
            .find(|part| part.start <= pages.start && pages.end <= part.end)
        {
            wanted = part;
        }
        let is_virtual = self.uses_virtual_memory && plan.shared.within(wanted.clone()).next().is_none();
        let handle = match self.make(&wanted, device, is_virtual, space) {
            Err(Misplaced::Refused(Refused { status: OUT_OF_MEMORY, .. })) => {
                self.evict(&(0..u64::MAX), space);
                self.make(&wanted, device, is_virtual, space)
            }
            made => made,
        }?;
        self.by_start.insert(wanted.start, Block { range: wanted, device, handle, users: 1, peers: Vec::new() });
        Ok(())
    }

    /// An idle block that is kept stays mapped until its addresses are needed.
    pub fn release(&mut self, address: u64, keep: bool, space: &mut Space) {
        let Some(block) = self.find(address) else { return };
        block.users -= 1;
        if !keep {
            self.evict(&(address..address + 1), space);
        }
    }

    /// Unmaps the idle blocks that touch `range`.
    pub fn evict(&mut self, range: &Range<u64>, space: &mut Space) {
        let first = self.find(range.start).map_or(range.start, |block| block.range.start);
        for (_, Block { range, device, handle, .. }) in
            self.by_start.extract_if(first..range.end, |_, block| block.users == 0)
        {
            let (runtime, start, len) = (self.runtime, range.start, range.end - range.start);
            runtime.aside(device, move || match handle {
                Some(_) => unmap(runtime, start, len, handle),
                None => free(runtime, start),
            });
            space.take_back(range);
        }
    }

    fn make(
        &mut self,
        range: &Range<u64>,
        device: u32,
        is_virtual: bool,
        space: &mut Space,
    ) -> Result<Option<u64>, Misplaced> {
        let (runtime, start, len) = (self.runtime, range.start, range.end - range.start);
        if is_virtual {
            // With the placeholder still there, HIP reports success and reserves another address.
            space.release(range).then_some(()).ok_or(Misplaced::Taken)?;
            let mapped = runtime.aside(device, move || map(runtime, start, len, device));
            return mapped.map(Some).inspect_err(|_| space.take_back(range.clone()));
        }
        self.evict(&with_margins(range), space);
        let mut aim = space.aim_at(range.clone());
        let (made, aim) = runtime.aside(device, move || (steered(&mut aim, || allocate(runtime, start, len)), aim));
        space.end_aim(aim);
        made.map(|()| None)
    }

    /// Lets a GPU reach the block at `address`.
    pub fn grant(&mut self, address: u64, agent: Agent) {
        let Some(block) = self.find(address).filter(|block| !block.peers.contains(&agent)) else { return };
        block.peers.push(agent);
        match block.handle {
            Some(_) => open_mapping(&block.range, agent),
            None => open_allocation(block.range.start, &block.peers),
        }
    }
}

fn allocate(runtime: &Runtime, start: u64, len: u64) -> Result<(), Misplaced> {
    let mut address = 0u64;
    // SAFETY: the address's place is valid.
    unsafe { runtime.check("hipMalloc", &[place(&mut address), len]) }.map_err(Misplaced::Refused)?;
    if address != start {
        free(runtime, address);
        return Err(Misplaced::RuntimesChoice);
    }
    Ok(())
}

fn free(runtime: &Runtime, start: u64) {
    // SAFETY: the allocation is ours.
    _ = unsafe { runtime.check("hipFree", &[start]) };
}

fn map(runtime: &Runtime, start: u64, len: u64, device: u32) -> Result<u64, Misplaced> {
    let (mut reserved, mut handle) = (0u64, 0u64);
    // A hipMemAllocationProp.
    let mut properties = [ALLOCATION_TYPE_PINNED, 0, LOCATION_TYPE_DEVICE, device, 0, 0, 0, 0];
    // SAFETY: each place is valid, and the range is one that HIP has just reserved.
    unsafe {
        runtime.check("hipMemAddressReserve", &[place(&mut reserved), len, 0, start, 0]).map_err(Misplaced::Refused)?;
        if reserved != start {
            unmap(runtime, reserved, len, None);
            return Err(Misplaced::HintIgnored);
        }
        let created = runtime.check("hipMemCreate", &[place(&mut handle), len, place(&mut properties), 0]);
        let mapped = created.and_then(|()| runtime.check("hipMemMap", &[start, len, 0, handle, 0]));
        mapped
            .and_then(|()| set_access(runtime, start..start + len, device, ACCESS_READ_WRITE))
            .map(|()| handle)
            .map_err(|refused| {
                unmap(runtime, start, len, created.ok().map(|()| handle));
                Misplaced::Refused(refused)
            })
    }
}

/// If a step fails, the addresses stay taken, and a later allocation there is translated.
fn unmap(runtime: &Runtime, start: u64, len: u64, handle: Option<u64>) {
    // SAFETY: the reservation and the handle are ours.
    unsafe {
        if let Some(handle) = handle {
            _ = runtime.check("hipMemUnmap", &[start, len]);
            _ = runtime.check("hipMemRelease", &[handle]);
        }
        _ = runtime.check("hipMemAddressFree", &[start, len]);
    }
}
