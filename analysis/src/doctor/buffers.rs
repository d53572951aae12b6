//! Which allocation each address lies in, or last lay in, with the calls that made and freed it.

use super::site::Site;
use super::visit::Visit;
use crate::follow::Change;
use crate::source::Source;
use crate::units;
use hiptape_formats::api::{Action, MemoryKind};
use hiptape_state::Allocation;
use rangemap::RangeMap;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::VecDeque;
use std::ops::Range;

/// Hardware reports the page of a fault, not the byte.
pub const PAGE: u64 = 4096;
/// Older frees are forgotten, unless a graph still points at the memory.
const MAX_FREED: usize = 1 << 14;

/// Unlike an address, it is not used again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct BufferId(u64);

#[derive(Clone, Debug)]
pub struct Buffer {
    pub allocation: Allocation,
    pub made: Site,
    /// Until then, another thread's call may mean the address's previous owner.
    made_ns: u64,
    pub freed: Option<Site>,
    /// The memory that it takes up, which for a reservation is what is mapped.
    pub held: u64,
    /// Set if this stands for a part of a reservation that has been unmapped: that part, and the reservation.
    pub hole: Option<(Range<u64>, BufferId)>,
    is_in_a_node: bool,
}

impl Buffer {
    /// `dev3+64`
    pub fn at(&self, address: u64) -> String {
        match address.wrapping_sub(self.allocation.address) as i64 {
            0 => self.allocation.to_string(),
            offset => format!("{}{offset:+}", self.allocation),
        }
    }

    /// `dev3 (4 KiB)`
    pub fn label(&self) -> String {
        format!("{} ({})", self.allocation, units::size(self.allocation.size))
    }

    /// `hipFree (#9) had freed`, for one that has been.
    pub fn fate(&self, source: &Source) -> String {
        let verb = match self.allocation.kind {
            _ if self.hole.is_some() => "unmapped",
            MemoryKind::Registered => "unregistered",
            MemoryKind::Descriptor => "destroyed",
            _ => "freed",
        };
        format!("{} had {verb}", self.freed.map(|site| site.call(source)).unwrap_or_default())
    }

    fn range(&self) -> Range<u64> {
        self.hole.as_ref().map_or_else(|| self.allocation.range(), |(range, _)| range.clone())
    }
}

#[derive(Clone, Default)]
pub struct Buffers {
    buffers: FxHashMap<BufferId, Buffer>,
    /// The last owner of each address.
    places: RangeMap<u64, BufferId>,
    /// Encloses every place there has been, which rules out most words that are no pointer.
    bounds: Range<u64>,
    /// The oldest first.
    freed: VecDeque<BufferId>,
    /// Forgotten but for the graph nodes that point at them.
    kept_for_nodes: Vec<BufferId>,
    last_id: BufferId,
}

impl Buffers {
    pub fn get(&self, id: BufferId) -> Option<&Buffer> {
        self.buffers.get(&id)
    }

    #[inline]
    pub fn may_hold(&self, address: u64) -> bool {
        self.bounds.contains(&address)
    }

    /// What a call that began at `at_ns` meant by an address, if that is certain.
    pub fn find(&self, address: u64, at_ns: u64) -> Option<(BufferId, &Buffer)> {
        let id = *self.may_hold(address).then(|| self.places.get(&address))??;
        self.get(id).filter(|buffer| buffer.made_ns <= at_ns).map(|buffer| (id, buffer))
    }

    /// The places that overlap a range, in order, with the nearest one on each side.
    pub fn around(&self, range: Range<u64>) -> Vec<(Range<u64>, BufferId, &Buffer)> {
        let below = self.places.overlapping(0..range.start).rev().find(|(place, _)| place.end <= range.start);
        let above = self.places.overlapping(range.end..u64::MAX).find(|(place, _)| place.start >= range.end);
        let places = below.into_iter().chain(self.places.overlapping(range)).chain(above);
        places.filter_map(|(place, &id)| Some((place.clone(), id, self.get(id)?))).collect()
    }

    /// In no order.
    pub fn alive(&self) -> impl Iterator<Item = &Buffer> {
        self.buffers.values().filter(|buffer| buffer.freed.is_none())
    }

    pub fn len(&self) -> usize {
        self.buffers.len()
    }

    pub fn keep_for_node(&mut self, id: BufferId) {
        self.buffers.entry(id).and_modify(|buffer| buffer.is_in_a_node = true);
    }

    /// `needed` are those that nodes still point at.
    pub fn release_from_nodes(&mut self, needed: &FxHashSet<BufferId>) {
        for id in self.kept_for_nodes.extract_if(.., |id| !needed.contains(id)) {
            self.buffers.remove(&id);
        }
    }

    pub fn follow(&mut self, visit: &Visit) {
        let steps = visit.seen.steps;
        let really_frees = || {
            steps.iter().any(|step| step.runs() && matches!(step.action, Action::Frees { .. } | Action::ResetsDevice))
        };
        for change in visit.seen.changes {
            match *change {
                Change::Allocated(allocation) => self.allocate(allocation, visit),
                Change::Freed(allocation) => self.free(allocation, really_frees().then_some(visit.site)),
            }
        }
        for step in steps.iter().filter(|_| visit.succeeded()) {
            match step.action {
                Action::Maps { address, size, .. } => _ = self.remap(visit, address, size, None),
                Action::Unmaps { address, size } => _ = self.remap(visit, address, size, Some(visit.site)),
                _ => {}
            }
        }
    }

    fn allocate(&mut self, allocation: Allocation, visit: &Visit) {
        let held = visit.seen.process.state.allocations.held_by(&allocation);
        let (made, made_ns) = (visit.site, visit.end_ns());
        self.insert(Buffer { allocation, made, made_ns, freed: None, held, hole: None, is_in_a_node: false });
    }

    fn insert(&mut self, buffer: Buffer) -> BufferId {
        self.last_id.0 += 1;
        self.place(buffer.range(), self.last_id);
        self.buffers.insert(self.last_id, buffer);
        self.last_id
    }

    /// With no site, it went away with its owner, or a graph will free it: a later use proves nothing.
    fn free(&mut self, allocation: Allocation, site: Option<Site>) {
        let Some((id, buffer)) = self.find(allocation.address, u64::MAX) else { return };
        let id = buffer.hole.as_ref().map_or(id, |(_, reservation)| *reservation);
        let Some(buffer) = self.buffers.get_mut(&id).filter(|buffer| buffer.allocation == allocation) else { return };
        buffer.freed = site;
        self.place(allocation.range(), id);
        match site {
            Some(_) => self.retire(id),
            None => {
                self.places.remove(allocation.range());
                self.buffers.remove(&id);
            }
        }
    }

    fn remap(&mut self, visit: &Visit, address: u64, size: u64, unmapped_by: Option<Site>) -> Option<()> {
        let (id, buffer) = self.find(address, u64::MAX)?;
        let id = buffer.hole.as_ref().map_or(id, |(_, reservation)| *reservation);
        let reservation = self.buffers.get_mut(&id).filter(|found| found.allocation.kind == MemoryKind::Reserved)?;
        let range = address..address.saturating_add(size).min(reservation.allocation.range().end);
        reservation.held = visit.seen.process.state.allocations.held_by(&reservation.allocation);
        if unmapped_by.is_none() {
            self.place(range, id);
        } else {
            let hole = Buffer { freed: unmapped_by, held: 0, hole: Some((range, id)), ..reservation.clone() };
            let hole = self.insert(Buffer { is_in_a_node: false, ..hole });
            self.retire(hole);
        }
        Some(())
    }

    fn retire(&mut self, id: BufferId) {
        self.freed.push_back(id);
        let Some(oldest) = (self.freed.len() > MAX_FREED).then(|| self.freed.pop_front()).flatten() else { return };
        let Some(buffer) = self.buffers.get(&oldest) else { return };
        let own = self.places.overlapping(buffer.range()).filter(|(_, owner)| **owner == oldest);
        for place in own.map(|(place, _)| place.clone()).collect::<Vec<_>>() {
            match buffer.hole {
                Some((_, reservation)) => self.places.insert(place, reservation),
                None => self.places.remove(place),
            }
        }
        match buffer.is_in_a_node {
            true => self.kept_for_nodes.push(oldest),
            false => _ = self.buffers.remove(&oldest),
        }
    }

    fn place(&mut self, range: Range<u64>, id: BufferId) {
        if range.is_empty() {
            return;
        }
        let lowest = if self.bounds.is_empty() { range.start } else { self.bounds.start.min(range.start) };
        self.bounds = lowest..self.bounds.end.max(range.end);
        self.places.insert(range, id);
    }
}

/// Live allocations that one line of the program made on one device.
pub struct Group<'a> {
    pub first: &'a Buffer,
    pub count: u64,
    pub bytes: u64,
}

/// The largest first.
pub fn grouped<'a>(buffers: impl Iterator<Item = &'a Buffer>) -> Vec<Group<'a>> {
    let mut groups = FxHashMap::default();
    for buffer in buffers {
        let key = (buffer.made.origin(), buffer.made.within, buffer.allocation.device);
        let group = groups.entry(key).or_insert(Group { first: buffer, count: 0, bytes: 0 });
        (group.count, group.bytes) = (group.count + 1, group.bytes.saturating_add(buffer.held));
        group.first = std::cmp::min_by_key(group.first, buffer, |buffer| buffer.made.seq);
    }
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.sort_by_key(|group| (std::cmp::Reverse(group.bytes), group.first.made.seq));
    groups
}
