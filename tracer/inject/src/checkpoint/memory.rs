//! Lists the memory that a checkpoint holds, and streams it through one buffer.

use super::hip::Hip;
use super::pieces::{Pieces, stored_size};
use crate::gate::Hold;
use crate::inventory::{Array, UNMAPPED};
use crate::process::{Shared, shared};
use crate::symbols::variables::Owner;
use crate::thread::Thread;
use hiptape_channel::{Obstacle, Place};
use hiptape_formats::api::MemoryKind;
use hiptape_formats::trace::{BLOB_SIZE, SymbolKind};
use hiptape_state::{Allocation, pointers};
use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

/// A multiple of a blob's size, and large enough for a copy to reach the bus's speed.
const BUFFER_SIZE: usize = 8 << 20;
/// For one buffer to be read and taken by the collector, or for HIP to load one variable's code.
const STEP_LIMIT: Duration = Duration::from_secs(20);

struct Part {
    place: Place,
    device: u32,
    /// Starts at 0 for an array.
    range: Range<u64>,
}

pub struct Memory<'a> {
    hip: Hip,
    hold: &'a Hold,
    parts: Vec<Part>,
    /// What cannot be read.
    lacks: BTreeSet<String>,
}

fn busy(reason: &str) -> Obstacle {
    Obstacle::Busy(reason.into())
}

pub fn stalled() -> Obstacle {
    busy("the pause made no progress, or the program is ending")
}

impl<'a> Memory<'a> {
    /// The GPU is idle.
    pub fn list(hip: Hip, hold: &'a Hold, thread: &mut Thread) -> Result<Self, Obstacle> {
        let mut memory = Self { hip, hold, parts: Vec::new(), lacks: BTreeSet::new() };
        memory.go_on()?;
        memory.list_allocations();
        memory.list_arrays();
        memory.list_variables(thread)?;
        Ok(memory)
    }

    fn go_on(&self) -> Result<(), Obstacle> {
        self.hold.extend(STEP_LIMIT).then_some(()).ok_or_else(stalled)
    }

    fn list_allocations(&mut self) {
        let (mut whole, mut mapped) = (Vec::new(), Vec::new());
        let Shared { state, inventory, .. } = &*shared();
        let (allocations, devices) = (&state.allocations, &inventory.devices);
        for allocation @ &Allocation { kind, address, device, in_graph, .. } in allocations.iter() {
            match kind {
                _ if in_graph || inventory.networks.contains(&address) => {}
                MemoryKind::Device | MemoryKind::Pool => whole.push((allocation.range(), device)),
                MemoryKind::Reserved => mapped.extend(allocations.accessible().within(allocation.range())),
                _ => {}
            }
        }
        if allocations.mapped().iter().any(|range| !allocations.accessible().outside(range).is_empty()) {
            self.lacks.extend(inventory.has_remapped.then(|| UNMAPPED.into()));
        }
        // Memory can go with its owner, as that of a pool does.
        for (range, device) in whole.into_iter().filter(|(range, _)| self.hip.range_at(range.start).is_some()) {
            self.parts.push(Part { place: Place::Device { address: range.start, device }, device, range });
        }
        for mut rest in mapped {
            while let Some(mapping) = self.hip.range_at(rest.start).filter(|_| !rest.is_empty()) {
                let (address, end) = (rest.start, mapping.end.min(rest.end));
                let is_hosts = allocations.shared_near(address).any(|shared| shared.contains(&address));
                let reader = devices.iter().find(|&&device| !is_hosts && self.hip.can_read_mapping(device, address));
                let part = |&device| Part { place: Place::Device { address, device }, device, range: address..end };
                self.parts.extend(reader.map(part));
                rest.start = end;
            }
        }
    }

    fn list_arrays(&mut self) {
        let arrays = shared().inventory.arrays.clone();
        for (array, Array { device, element_size }) in arrays {
            let Some([width, height, depth]) = self.hip.extent_of(array) else { continue };
            let place = Place::Array { array, device, element_size, width, height, depth };
            self.parts.push(Part { place, device, range: 0..element_size * width * height * depth });
        }
    }

    fn list_variables(&mut self, thread: &mut Thread) -> Result<(), Obstacle> {
        let (variables, devices, modules) = {
            let Shared { symbols, inventory, .. } = &mut *shared();
            let variables = symbols.variables(&thread.live(), &mut thread.outbox);
            let hidden = symbols.hidden_variable(&variables);
            self.lacks.extend(hidden.map(|name| format!("the device variable {name}, which no call can name")));
            self.lacks.extend(symbols.uses_heap().then(|| "what kernels have allocated with malloc".into()));
            (variables, inventory.devices.clone(), inventory.modules.clone())
        };
        for (owner, symbol) in variables {
            self.go_on()?;
            let SymbolKind::Variable { size: size @ 1.. } = symbol.kind else { continue };
            let mut add = |device, address: Option<u64>| {
                let place = |address| Place::Variable { symbol: symbol.id, device, address };
                let part = |address| Part { place: place(address), device, range: address..address + size };
                self.parts.extend(address.map(part));
            };
            match owner {
                Owner::Bundle { address } => {
                    for &device in devices.iter().filter(|&&device| self.hip.choose(device)) {
                        add(device, self.hip.locate_registered(address));
                    }
                }
                Owner::Module { module, name } => match modules.get(&module) {
                    // HIP aborts if it is asked on another device than the one that first used the library.
                    Some(known) if known.is_library && devices.iter().any(|&device| device != known.device) => {
                        self.lacks.insert("the variables of a hipLibrary_t, since several GPUs may have it".into());
                    }
                    Some(known) if self.hip.choose(known.device) => {
                        add(known.device, self.hip.locate_in_module(module, known.is_library, &name))
                    }
                    _ => {}
                },
            }
        }
        Ok(())
    }

    pub fn size(&self) -> u64 {
        let watched: usize = shared().host.watched().map(|(_, bytes)| bytes.len()).sum();
        self.parts.iter().map(|part| part.range.end - part.range.start).sum::<u64>() + watched as u64
    }

    /// If it might not fit, this reads it once to see how much is more than one repeated byte.
    pub fn check_room(&self, room: u64) -> Result<(), Obstacle> {
        if self.size() <= room {
            return Ok(());
        }
        let mut needed: u64 = shared().host.watched().map(|(_, bytes)| stored_size(bytes)).sum();
        let fits = |needed| (needed <= room).then_some(()).ok_or(Obstacle::NoRoom { bytes: room });
        fits(needed)?;
        self.read(|_, _, bytes| {
            needed += stored_size(bytes);
            fits(needed)
        })
    }

    /// `visit` gets each buffer, with its offset in its part.
    fn read(&self, mut visit: impl FnMut(&Part, u64, &[u8]) -> Result<(), Obstacle>) -> Result<(), Obstacle> {
        let mut buffer = vec![0; BUFFER_SIZE];
        for part @ Part { place, device, range } in &self.parts {
            let (size, mut offset) = (range.end - range.start, 0);
            while offset < size {
                self.go_on()?;
                let mut len = (size - offset).min(BUFFER_SIZE as u64);
                let is_read = self.hip.choose(*device)
                    && if let &Place::Array { array, element_size, width, height: rows, .. } = place {
                        let row_bytes = width * element_size;
                        let (row, layer) = (offset / row_bytes % rows, offset / row_bytes / rows);
                        len = (len / row_bytes).min(rows - row) * row_bytes;
                        len > 0 && self.hip.read_rows(array, [row, layer], row_bytes, &mut buffer[..len as usize])
                    } else {
                        self.hip.read(range.start + offset, &mut buffer[..len as usize])
                    };
                is_read.then_some(()).ok_or_else(|| busy("HIP refused to copy some of the GPU's memory"))?;
                visit(part, offset, &buffer[..len as usize])?;
                offset += len;
            }
        }
        Ok(())
    }

    /// `is_first` says that uploads have not been followed so far, and so neither have the pointers in them.
    pub fn send(&self, is_first: bool, thread: &mut Thread) -> Result<(), Obstacle> {
        let may_be_shared = |kind: MemoryKind| kind.is_shared() || kind == MemoryKind::Reserved;
        let scans = is_first && shared().state.allocations.iter().any(|found| may_be_shared(found.kind));
        let (mut pieces, mut pointed_at) = (Pieces::default(), BTreeSet::new());
        self.read(|part, start, bytes| {
            let block_size = match part.place {
                Place::Array { element_size, width, .. } => {
                    let row = (width * element_size) as usize;
                    (BLOB_SIZE / row).max(1) * row
                }
                _ => BLOB_SIZE,
            };
            for (offset, block) in (start..).step_by(block_size).zip(bytes.chunks(block_size)) {
                if pieces.add(part.place, offset, block, &mut thread.outbox.sender) && scans {
                    let allocations = &shared().state.allocations;
                    let words = pointers::aligned(part.range.start + offset, block);
                    let found = words.flat_map(|(_, word)| allocations.shared_near(word));
                    pointed_at.extend(found.map(|range| (range.start, range.end)));
                }
            }
            (!thread.outbox.sender.is_abandoned()).then_some(()).ok_or_else(stalled)
        })?;
        let Shared { state, host, inventory, .. } = &mut *shared();
        if is_first {
            let pointed_at = pointed_at.into_iter().map(|(start, end)| start..end).collect();
            host.catch_up(pointed_at, state, &thread.live(), &mut thread.outbox);
            thread.outbox.blocks.clear();
        }
        for (address, bytes) in host.watched() {
            let place = Place::Watched { address, size: bytes.len() as u64 };
            for (offset, block) in (0..).step_by(BLOB_SIZE).zip(bytes.chunks(BLOB_SIZE)) {
                self.go_on()?;
                pieces.add(place, offset, block, &mut thread.outbox.sender);
            }
        }
        pieces.flush(&mut thread.outbox.sender);
        self.lacks.iter().for_each(|what| inventory.report_lack(what, &mut thread.outbox));
        inventory.note_checkpoint();
        Ok(())
    }
}
