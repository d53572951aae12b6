//! Which addresses a trace uses, and for what.

use super::kind::is_special;
use super::named::Named;
use super::pages::{BLOCK, round_out};
use crate::calls::schedule::{Entry, Follower};
use hiptape_formats::api::{Action, MemoryKind, Region};
use hiptape_formats::bytes::PAGE;
use hiptape_formats::ranges::Ranges;
use hiptape_formats::trace::Content;
use hiptape_state::Step;
use rustc_hash::FxHashSet;
use std::collections::BTreeMap;
use std::ops::Range;

const MAX_EARLY_BYTES: u64 = 256 << 20;

#[derive(Default)]
pub struct MemoryPlan {
    /// All that must be held.
    pub wanted: Ranges,
    /// Pages of host allocations, and the program's own reservations.
    pub not_blocks: Ranges,
    /// Pooled allocations lie across blocks, so each such run of blocks is mapped as one.
    pub pooled: Ranges,
    /// The program's pageable memory that copies touch.
    pub pageable: Ranges,
    /// The blocks that ever hold ordinary device memory.
    pub ordinary: Ranges,
    /// Allocations that are exported to another process or copied between devices. HIP does neither with virtual memory.
    pub shared: Ranges,
    /// The addresses of exported allocations that no block can stand for: a pool must know its own, and HIP opens a
    /// handle at the start of the allocation that it knows.
    pub exported_alone: FxHashSet<u64>,
    /// The first blocks, each with its device. Mapping waits for the null stream, which a program that holds streams
    /// up with host functions or flags may not expect, so such a program gets these before it starts.
    pub early_blocks: Vec<(Range<u64>, u32)>,
    pub named: Named,
    pub holds_streams_up: bool,
    pub has_urgent_streams: bool,
    /// The runtime is to choose every device address.
    pub moves_all: bool,
    early_bytes: u64,
    /// For each device, the bytes in use, and the most that were.
    usage: BTreeMap<u32, (u64, u64)>,
}

impl MemoryPlan {
    pub fn observe(&mut self, follower: &Follower, entry: &Entry, steps: &[Step]) {
        let (allocations, call) = (&follower.state.allocations, entry.call());
        for block in call.inputs.iter() {
            if let Content::Watched(len) = block.content {
                self.holds_streams_up = true;
                self.want_pages(&(block.address..block.address + len));
            }
        }
        for block in
            call.inputs.iter().chain(call.outputs().iter()).filter(|_| !self.named.is_all()).collect::<Vec<_>>()
        {
            match block.content {
                Content::KernelArgs(bytes) => self.named.name_pointers(bytes),
                Content::Sample(bytes) => self.named.name(&(block.address..block.address + bytes.len() as u64)),
                content if content.data().is_some() => self.named.name(&block.range()),
                _ => {}
            }
        }
        let succeeded = entry.status() == Some(0);
        for step in steps {
            match step.action {
                Action::Allocates { kind, address, size } if succeeded && address != 0 => {
                    self.allocate(
                        kind,
                        entry.function().is_some_and(|function| is_special(kind, function, call.args)),
                        address..address.saturating_add(size),
                        follower.state.streams.device_of(step.stream),
                    );
                }
                Action::Frees { address } if succeeded => {
                    if let Some(freed) = allocations
                        .find(address)
                        .filter(|freed| matches!(freed.kind, MemoryKind::Device | MemoryKind::Pool))
                    {
                        let (used, _) = self.usage.entry(freed.device).or_default();
                        *used = used.saturating_sub(freed.size);
                    }
                }
                Action::Exports { address } => match allocations.find(address) {
                    Some(found)
                        if found.kind == MemoryKind::Pool
                            || !found.address.is_multiple_of(BLOCK)
                            || self.pooled.find(found.address).is_some() =>
                    {
                        self.exported_alone.insert(found.address);
                    }
                    found => self.shared.extend(found.map(|found| found.range())),
                },
                Action::CreatesStream { priority, .. } => self.has_urgent_streams |= priority < 0,
                Action::CallsHost { .. } | Action::WaitsForValue(_) => self.holds_streams_up = true,
                Action::Fills(region) => self.named.name(&region.span()),
                Action::Copies(transfer) => {
                    [transfer.dst, transfer.src].iter().for_each(|side| self.named.name(&side.span()));
                    let on_device = |side: Region| allocations.find(side.base).filter(|found| !found.kind.is_shared());
                    if let (Some(dst), Some(src)) = (on_device(transfer.dst), on_device(transfer.src))
                        && dst.device != src.device
                    {
                        self.shared.extend([dst.range(), src.range()]);
                    }
                    // A freed device pointer crashes HIP, which takes it for host memory. It must do so here too.
                    let is_dangling = |side: &Region| call.exit.is_none() && self.wanted.find(side.base).is_some();
                    let is_pageable = |side: &Region| {
                        side.base != 0
                            && allocations.find(allocations.unalias(side.base)).is_none()
                            && !is_dangling(side)
                    };
                    for side in [transfer.dst, transfer.src].into_iter().filter(is_pageable).collect::<Vec<_>>() {
                        // HIP refuses a copy that is larger than any address space without touching it.
                        let end = if succeeded || side.span().end - side.base < 1 << 40 {
                            side.span().end
                        } else {
                            side.base
                        };
                        self.pageable.insert(round_out(&(side.base..end.max(side.base.saturating_add(1))), PAGE));
                    }
                }
                _ => {}
            }
        }
    }

    fn want_pages(&mut self, range: &Range<u64>) {
        self.wanted.insert(round_out(range, PAGE));
        self.not_blocks.insert(round_out(range, PAGE));
    }

    fn allocate(&mut self, kind: MemoryKind, is_special: bool, range: Range<u64>, device: u32) {
        match kind {
            MemoryKind::Device | MemoryKind::Pool => {
                let (blocks, size) = (round_out(&range, BLOCK), range.end - range.start);
                let (used, peak) = self.usage.entry(device).or_default();
                *used = used.saturating_add(size);
                *peak = (*peak).max(*used);
                if !is_special
                    && self.wanted.within(blocks.clone()).next().is_none()
                    && self.early_bytes.saturating_add(size) <= MAX_EARLY_BYTES
                {
                    self.early_bytes += blocks.end - blocks.start;
                    self.early_blocks.push((range.clone(), device));
                }
                if kind == MemoryKind::Device && !is_special {
                    self.named.allocate(&range);
                }
                self.pooled.extend((kind == MemoryKind::Pool).then(|| blocks.clone()));
                self.ordinary.extend((!is_special).then(|| blocks.clone()));
                self.wanted.insert(blocks);
            }
            MemoryKind::Pinned | MemoryKind::Managed | MemoryKind::Registered | MemoryKind::Reserved => {
                self.want_pages(&range)
            }
            // The runtime chooses these. Holding the recorded address keeps live pointers from looking like recorded ones.
            MemoryKind::Imported | MemoryKind::Variable | MemoryKind::Descriptor => {
                self.wanted.insert(round_out(&range, PAGE))
            }
        }
    }

    pub fn peak(&self, device: u32) -> u64 {
        self.usage.get(&device).map_or(0, |(_, peak)| *peak)
    }
}
