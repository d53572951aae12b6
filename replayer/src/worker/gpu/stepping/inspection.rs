//! Reads and fills memory for the controller.

use super::arrays;
use crate::protocol::command::{Extent, Location};
use crate::worker::executor::Inspect;
use crate::worker::gpu::engine::Engine;
use crate::worker::gpu::engine::issued::Issued;
use anyhow::{Context, Error, Result};
use hiptape_formats::api::{MemoryKind, Role};
use hiptape_formats::bytes::{put_word, word};
use hiptape_formats::checkpoint::Place;
use rustc_hash::FxHashMap;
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
        self.engine.lookup().alive(around)
    }

    fn arrays(&self) -> Vec<Place> {
        arrays::list(self.engine)
    }

    fn read(&mut self, from: Location, offset: u64, bytes: &mut [u8]) -> Result<()> {
        let (live, device) = match from {
            Location::Memory(address) => self.locate(address, offset, bytes.len() as u64)?,
            Location::Array(place) => return arrays::read(self.engine, place, offset, bytes),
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

    fn fail(&mut self, error: &Error) -> ! {
        self.engine.fail(error)
    }
}
