//! The program's memory, at its recorded addresses in the emulator's space. Pageable memory lies outside that space.

use crate::protocol::conditions::Conditions;
use crate::worker::memory::addresses::{Addresses, Kept, Mapping, Supplier};
use crate::worker::memory::pages::{BLOCK, round_out};
use crate::worker::memory::plan::MemoryPlan;
use anyhow::{Context, Result, bail};
use hiptape_emulator::{Backing, Space};
use hiptape_formats::api::MemoryKind;
use hiptape_formats::bytes::PAGE;
use hiptape_formats::ranges::Ranges;
use rustc_hash::FxHashMap;
use std::collections::hash_map::Entry;
use std::ops::Range;
use std::sync::{Arc, Mutex};

/// Where the search for addresses of our own begins, and how many are needed.
const OWN_ADDRESSES: Range<u64> = 1 << 44..3 << 44;
const NOT_THE_PROGRAMS: &str = "it uses memory that the program did not have";

/// What lies behind one of the mappings in [`Addresses`], which must not outlive it.
struct Held {
    backing: Arc<Backing>,
    origin: u64,
    /// Where kernels find it, with any room behind it.
    on_device: Range<u64>,
    /// Other mappings may show the same bytes.
    is_physical: bool,
    is_on_host: bool,
}

pub struct Memory {
    pub space: Space,
    pub addresses: Addresses,
    /// Where loaded code lies.
    pub code: Arc<Mutex<Ranges>>,
    /// All that ever holds allocations. Each part has one backing, so work that runs late finds a freed one's bytes.
    wanted: Ranges,
    arenas: FxHashMap<u64, Arc<Backing>>,
    physical: FxHashMap<u64, Arc<Backing>>,
    held: FxHashMap<u64, Held>,
    /// Freed, but work that was queued earlier has not run.
    dying: Vec<Held>,
    own: Range<u64>,
    fill: u64,
    slack_unit: u64,
    /// The recorded run had no fault, so whatever its kernels touched was mapped.
    keeps_slack: bool,
    padding: u64,
}

impl Memory {
    pub fn new(plan: MemoryPlan, conditions: Conditions, padding: u64, keeps_slack: bool) -> Result<Self> {
        let (code, size) = (Arc::<Mutex<Ranges>>::default(), OWN_ADDRESSES.end - OWN_ADDRESSES.start);
        let loaded = code.clone();
        let kept_at = move |address| loaded.lock().ok()?.find(address).map(Kept::Code);
        let mut free = plan.wanted.outside(OWN_ADDRESSES.start..1 << 47).into_iter();
        let own = free.find(|gap| gap.end - gap.start > size).context("the trace leaves no addresses free")?;
        let (space, arenas, physical, held, dying) = Default::default();
        Ok(Self {
            addresses: Addresses::new(&plan.pageable, Box::new(kept_at)),
            wanted: plan.wanted,
            fill: u64::from_ne_bytes([conditions.fill; 8]),
            slack_unit: if conditions.in_blocks { BLOCK } else { PAGE },
            space,
            code,
            arenas,
            physical,
            held,
            dying,
            own,
            keeps_slack,
            padding,
        })
    }

    /// Addresses that the trace never uses, with a gap on each side.
    pub fn reserve_own(&mut self, size: u64) -> Result<Range<u64>> {
        let start = (self.own.start + BLOCK).next_multiple_of(BLOCK);
        self.own.start = start.checked_add(size).filter(|end| *end < self.own.end).context("no addresses are left")?;
        Ok(start..self.own.start)
    }

    /// Puts zeros there.
    pub fn map_own(&mut self, range: Range<u64>) -> Result<Arc<Backing>> {
        let backing = new_backing(range.end - range.start)?;
        self.space.map(range.clone(), backing.clone(), range.start);
        Ok(backing)
    }

    /// Returns where kernels find it.
    pub fn allocate(&mut self, kind: MemoryKind, range: Range<u64>, device: u32) -> Result<Range<u64>> {
        let size = range.end - range.start;
        let held = if self.padding > 0 && !kind.is_shared() {
            let on_device = self.reserve_own(size.saturating_add(self.padding))?;
            Held {
                backing: new_backing(size + self.padding)?,
                origin: on_device.start,
                on_device,
                is_physical: false,
                is_on_host: kind.is_shared(),
            }
        } else {
            let arena = self.wanted.find(range.start).filter(|it| range.end <= it.end);
            let (origin, backing) = match arena.map(|arena| (self.arenas.entry(arena.start), arena)) {
                Some((Entry::Occupied(known), arena)) => (arena.start, known.get().clone()),
                Some((Entry::Vacant(new), arena)) => {
                    (arena.start, new.insert(new_backing(arena.end - arena.start)?).clone())
                }
                None => (range.start, new_backing(size)?),
            };
            Held { backing, origin, on_device: range.clone(), is_physical: false, is_on_host: kind.is_shared() }
        };
        let start = held.on_device.start;
        let offsets = start - held.origin..start - held.origin + size;
        if kind.is_shared() {
            held.backing.discard(offsets.clone());
            // The CPU uses these bytes directly, so no fill may be left due in them.
            [offsets.start, offsets.end - 1].into_iter().for_each(|edge| _ = held.backing.settle(edge..edge + 1));
        } else if !self.dying.iter().any(|old| overlap(&old.on_device, &range)) {
            held.backing.fill(offsets, self.fill);
        }
        self.insert(kind, range, device, held);
        Ok(start..start + size)
    }

    /// Shows physical memory in a reservation. Returns whether it is new.
    pub fn map(&mut self, range: Range<u64>, (handle, is_on_host): (u64, bool), device: u32) -> Result<bool> {
        let size = range.end - range.start;
        let known = self.physical.get(&handle).filter(|backing| backing.size() >= size).cloned();
        let (is_new, backing) = (known.is_none(), known.map_or_else(|| new_backing(size), Ok)?);
        if is_new && !is_on_host {
            backing.fill(0..size, self.fill);
        }
        self.physical.insert(handle, backing.clone());
        let held = Held { backing, origin: range.start, on_device: range.clone(), is_physical: true, is_on_host };
        self.insert(MemoryKind::Reserved, range, device, held);
        Ok(is_new)
    }

    pub fn forget_physical(&mut self, handle: u64) {
        self.physical.remove(&handle);
    }

    /// The program has asked for the address of a variable that lies at `on_device` here.
    pub fn name_variable(&mut self, recorded: Range<u64>, on_device: u64, device: u32) {
        self.free(&recorded);
        let (kind, supplier) = (MemoryKind::Variable, Supplier::Runtime);
        self.addresses.insert(Mapping {
            kind,
            recorded,
            live: 0,
            on_device,
            device,
            supplier,
            twin: None,
            reopened: 0,
        });
    }

    fn insert(&mut self, kind: MemoryKind, recorded: Range<u64>, device: u32, held: Held) {
        // A graph's allocations share bytes, and each is used in its time.
        self.forget(&recorded).for_each(drop);
        let (live, on_device) =
            (held.backing.host() as u64 + (held.on_device.start - held.origin), held.on_device.start);
        self.space.map(held.on_device.clone(), held.backing.clone(), held.origin);
        if !held.is_physical {
            self.space.slack.insert(round_out(&held.on_device, if kind.is_shared() { PAGE } else { self.slack_unit }));
        }
        self.held.insert(recorded.start, held);
        let supplier = Supplier::Pages;
        self.addresses.insert(Mapping { kind, recorded, live, on_device, device, supplier, twin: None, reopened: 0 });
    }

    fn forget(&mut self, range: &Range<u64>) -> std::vec::IntoIter<Held> {
        let starts: Vec<_> = self.addresses.overlapping(range).map(|old| old.recorded.start).collect();
        let remove = |start| self.addresses.remove(start).and_then(|_| self.held.remove(&start));
        starts.into_iter().filter_map(remove).collect::<Vec<_>>().into_iter()
    }

    /// Kernels can reach it until [`Self::bury`].
    pub fn free(&mut self, range: &Range<u64>) {
        let freed = self.forget(range);
        self.dying.extend(freed);
    }

    /// No work is left that was queued before the frees so far.
    pub fn bury(&mut self) {
        for Held { backing, origin, on_device, is_physical, .. } in std::mem::take(&mut self.dying) {
            let blocks = round_out(&on_device, self.slack_unit);
            let alive: Ranges = self.addresses.overlapping(&blocks).map(|it| it.recorded.clone()).collect();
            for part in alive.outside(on_device) {
                self.space.unmap(part.clone());
                if !is_physical {
                    backing.discard(part.start - origin..part.end - origin);
                }
            }
            let used: Ranges = alive.iter().map(|range| round_out(&range, self.slack_unit)).collect();
            used.outside(blocks)
                .into_iter()
                .filter(|_| !self.keeps_slack)
                .for_each(|part| self.space.slack.remove(part));
        }
    }

    /// Maps up to `limit` bytes behind an allocation, as far as they belong to no other. Returns how many.
    pub fn room_behind(&mut self, base: u64, limit: u64) -> Option<u64> {
        let (held, found) = (self.held.get_mut(&base)?, self.addresses.find(base).filter(|it| !it.kind.is_shared())?);
        let end = found.on_device + (found.recorded.end - base);
        let most = end..end.saturating_add(limit).min(held.origin + held.backing.size());
        let room = self.addresses.overlapping(&most).map(|next| next.recorded.start).min().unwrap_or(most.end);
        held.on_device.end = held.on_device.end.max(room);
        self.space.map(end..room, held.backing.clone(), held.origin);
        Some(room.saturating_sub(end))
    }

    /// Where kernels find a recorded address.
    pub fn on_device(&self, address: u64) -> u64 {
        match self.addresses.find(address) {
            Some(found) => found.on_device + (address - found.recorded.start),
            None => self.addresses.bound(address).filter(|it| it.is_checked_by_hip).map_or(address, |it| it.pointer),
        }
    }

    /// For an address that [`Self::on_device`] has given.
    pub fn is_pageable(&self, address: u64) -> bool {
        !self.space.has(address)
    }

    /// Whether the CPU may read it at any time.
    pub fn is_on_host(&self, address: u64) -> bool {
        let held = self.addresses.find(address).and_then(|found| self.held.get(&found.recorded.start));
        held.is_some_and(|held| held.is_on_host)
    }

    fn pageable(&mut self, address: u64, len: usize) -> Result<&mut [u8]> {
        let bytes = self.addresses.host(&(address..address.saturating_add(len as u64))).context(NOT_THE_PROGRAMS)?;
        // SAFETY: a stand-in stays mapped, and no kernel can reach it.
        Ok(unsafe { &mut *bytes })
    }

    pub fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<()> {
        match self.is_pageable(address) {
            true => bytes.copy_from_slice(self.pageable(address, bytes.len())?),
            false if self.space.read(address, bytes).is_err() => bail!(NOT_THE_PROGRAMS),
            false => {}
        }
        Ok(())
    }

    pub fn write(&mut self, address: u64, bytes: &[u8]) -> Result<()> {
        match self.is_pageable(address) {
            true => self.pageable(address, bytes.len())?.copy_from_slice(bytes),
            false if self.space.write(address, bytes).is_err() => bail!(NOT_THE_PROGRAMS),
            false => {}
        }
        Ok(())
    }

    pub fn fill(&mut self, range: Range<u64>, pattern: u64) -> Result<()> {
        let is_urgent = self.is_on_host(range.start);
        self.space.fill(range, pattern, is_urgent).ok().context(NOT_THE_PROGRAMS)
    }
}

fn new_backing(size: u64) -> Result<Arc<Backing>> {
    Backing::new(size).with_context(|| format!("this machine gives no {size} bytes of addresses"))
}

fn overlap(one: &Range<u64>, other: &Range<u64>) -> bool {
    one.start < other.end && other.start < one.end
}
