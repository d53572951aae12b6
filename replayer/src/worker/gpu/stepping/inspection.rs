//! Finds the memory that pointers lead to, and reads it, for the controller.

use super::descriptions::Launch;
use crate::protocol::command::{Extent, Location, Move, Pointer};
use crate::worker::executor::Inspect;
use crate::worker::gpu::engine::Engine;
use crate::worker::gpu::engine::issued::Issued;
use anyhow::{Context, Error, Result};
use hiptape_formats::api::{Action, MemoryKind, Region, Role};
use hiptape_formats::bytes::{put_word, word};
use hiptape_state::pointers;
use rustc_hash::{FxHashMap, FxHashSet};
use std::ops::Range;

/// By how much each allocation was made larger, by its recorded start.
#[derive(Default)]
pub struct Padding(FxHashMap<u64, u64>);

impl Padding {
    /// Has a call that allocates ask for more. One with a pitch would get another pitch, and is left alone.
    pub fn pad(&mut self, issued: &mut Issued, padding: u64) {
        issued.requests.iter().for_each(|request| _ = self.0.remove(&request.recorded.start));
        let sizes: Vec<_> =
            issued.function.params.iter().filter(|param| matches!(param.meaning.role, Role::Extent)).collect();
        if let ([request], [size]) = (&issued.requests[..], &sizes[..])
            && matches!(request.kind, MemoryKind::Device | MemoryKind::Pool)
            && size.size == 8
        {
            let bytes = &mut issued.arguments.bytes;
            let wider = word(&bytes[size.offset..]).saturating_add(padding);
            put_word(bytes, size.offset, wider);
            self.0.insert(request.recorded.start, padding);
        }
    }
}

pub struct Inspection<'a> {
    pub engine: &'a mut Engine,
    pub padding: &'a Padding,
}

impl Inspection<'_> {
    /// The allocations that any eight bytes of these point into, each once, in order.
    pub fn named_in<'a>(&self, texts: impl Iterator<Item = &'a [u8]>) -> Vec<Extent> {
        let mut seen = FxHashSet::default();
        let starts = texts
            .flat_map(pointers::packed)
            .filter_map(|(_, pointer)| self.start_of(pointer))
            .filter(|&start| seen.insert(start));
        starts.flat_map(|start| self.extents(start)).collect()
    }

    pub fn pointers(&mut self, launches: &[Launch]) -> Vec<Pointer> {
        let (Engine { signatures, trace, follower, memory, .. }, mut pointers) = (&mut *self.engine, Vec::new());
        for Launch { kernel, args } in launches {
            signatures.for_each_in(&trace.facts, *kernel, args, &follower.state.allocations, |handed| {
                let (address, element) = (handed.pointer, handed.element.map(|element| element.name.into()));
                pointers.extend(memory.addresses.find(address).map(|_| Pointer {
                    address,
                    argument: handed.offset,
                    element,
                }));
            });
        }
        pointers
    }

    pub fn moved(&self, action: &Action) -> Option<Move> {
        let (from, to) = match action {
            Action::Copies(copy) => (Some(copy.src), copy.dst),
            Action::Fills(region) => (None, *region),
            _ => return None,
        };
        let allocations = &self.engine.follower.state.allocations;
        // Arrays and variables have no address here.
        let on_device = |region: &Region| {
            let (found, span) = (allocations.find(allocations.unalias(region.base)), region.span());
            let is_device = region.base == 0 || found.is_some_and(|found| !found.kind.is_shared());
            let extents = self.start_of(span.start).map(|start| self.extents(start)).unwrap_or_default();
            let holds = |it: &&Extent| it.recorded.start <= span.start && span.end <= it.recorded.end;
            let around = extents.iter().find(holds).filter(|_| is_device);
            (is_device, around.is_some_and(|it| it.recorded == span), around.map_or(0..0, |_| span.clone()))
        };
        let (is_to_device, covers_allocation, to) = on_device(&to);
        let (is_from_device, _, from) = from.as_ref().map_or((true, false, 0..0), on_device);
        Some(Move { from, to, covers_allocation, is_upload: !is_from_device, is_read_back: !is_to_device })
    }

    fn start_of(&self, pointer: u64) -> Option<u64> {
        let found = self.engine.memory.addresses.find(self.engine.follower.state.allocations.unalias(pointer))?;
        Some(found.recorded.start)
    }

    fn extents(&self, base: u64) -> Vec<Extent> {
        let Some(found) = self.engine.memory.addresses.find(base) else { return Vec::new() };
        let parts = match found.kind {
            MemoryKind::Descriptor => Vec::new(),
            MemoryKind::Reserved => {
                self.engine.follower.state.allocations.accessible().within(found.recorded.clone()).collect()
            }
            _ => vec![found.recorded.clone()],
        };
        let name = self.engine.follower.state.allocations.find(base);
        let name = name.map_or_else(|| format!("{base:#x}"), ToString::to_string);
        let extent = |recorded| Extent { name: name.clone(), kind: found.kind, device: found.device, base, recorded };
        parts.into_iter().map(extent).collect()
    }

    /// Where some bytes are here, and on which device unless the CPU can reach them.
    fn locate(&self, address: u64, offset: u64, len: u64) -> Result<(u64, Option<u32>)> {
        let addresses = &self.engine.memory.addresses;
        match addresses.find(address) {
            Some(found) => {
                let live = found.live + (address - found.recorded.start) + offset;
                Ok((live, (!found.kind.is_shared()).then_some(found.device)))
            }
            None => {
                let stand_in = addresses.host(&(address + offset..address + offset + len));
                Ok((stand_in.context("the program did not have that memory")?.addr() as u64, None))
            }
        }
    }
}

impl Inspect for Inspection<'_> {
    fn alive(&self, around: Option<u64>) -> Vec<Extent> {
        let starts: Vec<_> = match around {
            Some(address) => self.start_of(address).into_iter().collect(),
            None => self.engine.memory.addresses.overlapping(&(0..u64::MAX)).map(|it| it.recorded.start).collect(),
        };
        starts.into_iter().rev().flat_map(|start| self.extents(start)).collect()
    }

    fn read(&mut self, from: Location, offset: u64, bytes: &mut [u8]) -> Result<()> {
        let (live, device) = match from {
            Location::Memory(address) => self.locate(address, offset, bytes.len() as u64)?,
            Location::Variable { code, name, size, device } => {
                let live = self.engine.variable(code, &name, size, device);
                (live.with_context(|| format!("cannot read {name}"))? + offset, Some(device))
            }
        };
        match device {
            Some(device) => self.engine.memory.read_live(live, bytes, device)?,
            // SAFETY: the controller asks only for what is alive or has room, and that stays mapped until a later turn.
            None => unsafe { bytes.as_mut_ptr().copy_from(live as *const u8, bytes.len()) },
        }
        self.engine.memory.addresses.moved_back().translate(bytes, live.wrapping_neg() as usize % 8, 8);
        Ok(())
    }

    fn fill(&mut self, base: u64, offsets: Range<u64>, byte: u8) -> Result<()> {
        let len = offsets.end - offsets.start;
        match self.locate(base, offsets.start, len)? {
            (live, Some(device)) => self.engine.memory.filler.fill_with(byte, live, len, device)?,
            // SAFETY: as for reading.
            (live, None) => unsafe { (live as *mut u8).write_bytes(byte, len as usize) },
        }
        Ok(())
    }

    fn room_behind(&mut self, base: u64, limit: u64) -> u64 {
        let padding = self.padding.0.get(&base).map(|&padding| padding.min(limit));
        padding.unwrap_or_else(|| self.engine.memory.room_behind(base, limit))
    }

    fn fail(&self, error: &Error) -> ! {
        self.engine.fail(error)
    }
}
