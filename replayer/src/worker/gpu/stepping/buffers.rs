//! Finds the memory that pointers lead to, and reads it.

use crate::calls::handed::could_be_pointer;
use crate::worker::gpu::engine::Engine;
use anyhow::{Context, Result};
use hiptape_formats::api::{Action, MemoryKind};
use hiptape_formats::bytes::word;
use hiptape_formats::ranges::Ranges;
use hiptape_state::Step;
use std::collections::HashSet;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

/// Memory is read in pieces of this size, which any number's size divides.
const PIECE: u64 = 8 << 20;

/// Is handed each piece with its offset.
pub type Visit<'a> = &'a mut dyn FnMut(u64, &[u8]);

/// An allocation, or a part of one that can be read.
#[derive(Clone, Debug)]
pub struct Extent {
    pub name: String,
    pub kind: MemoryKind,
    pub device: u32,
    /// The recorded start of the allocation.
    pub base: u64,
    pub recorded: Range<u64>,
    pub live: u64,
}

#[derive(Default)]
pub struct Buffers {
    /// The parts of reservations that have memory behind them.
    accessible: Ranges,
}

impl Buffers {
    /// Follows a call that has succeeded.
    pub fn observe(&mut self, steps: &[Step]) {
        for step in steps {
            match step.action {
                Action::GrantsAccess { address, size } => self.accessible.insert(address..address.saturating_add(size)),
                Action::Unmaps { address, size } => self.accessible.remove(address..address.saturating_add(size)),
                _ => {}
            }
        }
    }

    /// The allocation that a recorded pointer lies in.
    pub fn around(&self, engine: &Engine, pointer: u64) -> Vec<Extent> {
        let allocations = &engine.follower.state.allocations;
        let Some(found) = engine.memory.addresses.find(allocations.unalias(pointer)) else { return Vec::new() };
        let base = found.recorded.start;
        let parts = match found.kind {
            MemoryKind::Descriptor => Vec::new(),
            MemoryKind::Reserved => self.accessible.within(found.recorded.clone()).collect(),
            _ => vec![found.recorded.clone()],
        };
        let name = allocations.find(base).map_or_else(|| format!("{base:#x}"), ToString::to_string);
        let extent = |recorded: Range<u64>| {
            let live = found.live + (recorded.start - base);
            Extent { name: name.clone(), kind: found.kind, device: found.device, base, recorded, live }
        };
        parts.into_iter().map(extent).collect()
    }

    /// The allocations that any eight bytes of these point into, each once, in order.
    pub fn named_in<'a>(&self, engine: &Engine, texts: impl Iterator<Item = &'a [u8]>) -> Vec<Extent> {
        let (allocations, mut seen) = (&engine.follower.state.allocations, HashSet::new());
        let pointers = texts.flat_map(|bytes| bytes.windows(8)).map(word).filter(|&pointer| could_be_pointer(pointer));
        let found = pointers.filter_map(|pointer| engine.memory.addresses.find(allocations.unalias(pointer)));
        let starts = found.map(|found| found.recorded.start).filter(|&start| seen.insert(start));
        starts.flat_map(|start| self.around(engine, start)).collect()
    }
}

impl Extent {
    pub fn size(&self) -> u64 {
        self.recorded.end - self.recorded.start
    }

    pub fn is_alive(&self, engine: &Engine) -> bool {
        let found = engine.follower.state.allocations.find(self.base);
        engine.memory.addresses.find(self.base).is_some() && found.is_none_or(|found| found.to_string() == self.name)
    }

    pub fn read(&self, engine: &mut Engine, visit: Visit) -> Result<()> {
        let read = match self.kind.is_shared() {
            true => read_host(engine, &self.recorded, visit),
            false => read_device(engine, self.live, self.size(), self.device, visit),
        };
        read.with_context(|| format!("cannot read {}", self.name))
    }
}

/// Reads recorded host addresses. Pointers that were translated become the recorded ones again.
pub fn read_host(engine: &Engine, range: &Range<u64>, visit: Visit) -> Result<()> {
    let memory = engine.memory.addresses.watched(range).context("the program did not have that memory")?;
    let back = engine.memory.addresses.moved_back();
    // SAFETY: the memory stays mapped until a later turn.
    for (offset, piece) in (0..).step_by(PIECE as usize).zip(unsafe { &*memory }.chunks(PIECE as usize)) {
        let mut piece = piece.to_vec();
        back.translate(&mut piece, range.start.wrapping_neg() as usize % 8, 8);
        visit(offset, &piece);
    }
    Ok(())
}

/// The same for device memory, by its address here.
pub fn read_device(engine: &mut Engine, live: u64, size: u64, device: u32, visit: Visit) -> Result<()> {
    let (back, mut piece) = (engine.memory.addresses.moved_back(), Vec::new());
    for offset in (0..size).step_by(PIECE as usize) {
        let len = PIECE.min(size - offset);
        piece.resize(len as usize, 0);
        engine.memory.read_live(live + offset, &mut piece, device)?;
        back.translate(&mut piece, live.wrapping_neg() as usize % 8, 8);
        visit(offset, &piece);
        // To the supervisor, this is progress.
        engine.reporter.progress().turns.fetch_add(1, Relaxed);
    }
    Ok(())
}
