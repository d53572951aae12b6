//! Where filling new memory is slow, the parts of large allocations that no call names get no memory at all.
//!
//! Nothing can then read a byte that lacks the fill. Whatever touches one faults, and the controller starts over with
//! whole allocations.

use super::Memory;
use super::blocks::Misplaced;
use crate::protocol::event::Event;
use crate::worker::gpu::runtime::place;
use hiptape_formats::ranges::Ranges;
use std::ops::Range;
use std::time::{Duration, Instant};

/// A GPU that takes this long to fill so many bytes, in each of so many tries, does under 2 GB a second. Any other is
/// spared the faults.
const SLOW_FILL: (Duration, u64, usize) = (Duration::from_micros(500), 1 << 20, 3);

impl Memory {
    /// Call this before any work is queued.
    pub fn spare_if_slow(&mut self, device: u32) {
        if self.plan.named.is_all() || !self.in_blocks {
            return;
        }
        let (runtime, (limit, size, tries)) = (self.runtime, SLOW_FILL);
        let allocated = runtime.aside(device, move || {
            let mut address = 0u64;
            // SAFETY: the address's place is valid.
            unsafe { runtime.check("hipMalloc", &[place(&mut address), size]) }.map(|()| address)
        });
        let Ok(address) = allocated else { return };
        self.spares = (0..tries).all(|_| {
            let started = Instant::now();
            self.filler.fill_with(0, address, size, device).is_ok() && started.elapsed() > limit
        });
        // SAFETY: the allocation is ours.
        _ = runtime.aside(device, move || unsafe { runtime.check("hipFree", &[address]) });
    }

    /// Gives an allocation its blocks: all of them, or those of its named parts.
    pub(super) fn acquire(&mut self, recorded: &Range<u64>, device: u32) -> Result<(), Misplaced> {
        let touches = |ranges: &Ranges| ranges.within(recorded.clone()).next().is_some();
        let may_spare = self.spares && !touches(&self.plan.pooled) && !touches(&self.plan.shared);
        let parts = may_spare.then(|| self.plan.named.parts_of(recorded)).flatten();
        self.parts.remove(&recorded.start);
        // An idle block in a gap would hold old bytes.
        parts.iter().for_each(|_| self.blocks.evict(recorded, &mut self.space));
        if let Some(parts) = parts.filter(|_| !self.blocks.holds(recorded, device)) {
            let acquire = |part: &&Range<u64>| self.blocks.acquire(part, device, &self.plan, &mut self.space).is_ok();
            let count = parts.iter().take_while(acquire).count();
            if count == parts.len() {
                self.reporter.send_once("spared", || Event::Spared);
                self.parts.insert(recorded.start, parts);
                return Ok(());
            }
            parts[..count].iter().for_each(|part| self.blocks.release(part.start, false, &mut self.space));
        }
        self.blocks.acquire(recorded, device, &self.plan, &mut self.space)
    }

    /// The parts of an allocation in blocks that have memory, each of which lies in one block.
    pub(super) fn parts_of(&self, recorded: &Range<u64>) -> Vec<Range<u64>> {
        self.parts.get(&recorded.start).cloned().unwrap_or_else(|| vec![recorded.clone()])
    }
}
