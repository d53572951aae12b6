//! Which allocation each address lies in, or last lay in, with the calls that made and freed it. A second [`Buffers`]
//! knows the same of the tensors inside those allocations.

use super::site::Site;
use super::visit::Visit;
use crate::follow::Change;
use crate::source::Source;
use crate::units;
use hiptape_formats::api::{Action, MemoryKind};
use hiptape_state::{Allocation, Tensor};
use rangemap::RangeMap;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::VecDeque;
use std::ops::Range;

/// Hardware reports the page of a fault, not the byte.
pub const PAGE: u64 = 4096;
/// Older frees are forgotten, unless a graph still points at the memory.
const MAX_FREED: usize = 1 << 14;
/// A new tensor remembers this many of those whose bytes it got.
const MAX_REPLACED: usize = 8;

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
    /// Set if this stands for a tensor inside the allocation.
    pub part: Option<Box<Part>>,
    /// Tensors have been cut out of it.
    pub is_pool: bool,
    is_in_a_node: bool,
}

#[derive(Clone, Debug)]
pub struct Part {
    pub tensor: Tensor,
    /// It was made during a capture. A framework keeps those bytes for the graph, even after the tensor is freed.
    pub is_graphs_own: bool,
    /// A kernel has been handed a pointer into its middle, so others may be meant for only a slice too.
    pub is_sliced: bool,
    /// The freed tensors whose bytes it got.
    pub replaces: Vec<BufferId>,
}

impl Buffer {
    fn new(allocation: Allocation, held: u64, visit: &Visit) -> Self {
        let (made, made_ns, (freed, hole, part)) = (visit.site, visit.end_ns(), Default::default());
        Self { allocation, made, made_ns, freed, held, hole, part, is_pool: false, is_in_a_node: false }
    }

    pub fn tensor(&self) -> Option<&Tensor> {
        self.part.as_ref().map(|part| &part.tensor)
    }

    /// `dev3+64`, or `tensor7+64`
    pub fn at(&self, address: u64) -> String {
        match self.tensor() {
            Some(tensor) => offset_from(tensor, tensor.address, address),
            None => offset_from(self.allocation, self.allocation.address, address),
        }
    }

    /// `dev3 (4 KiB)`, or `tensor7 (f32[8,32] from aten::mm, 1 KiB at dev3+512)`
    pub fn label(&self) -> String {
        let Some(tensor) = self.tensor() else {
            return format!("{} ({})", self.allocation, units::size(self.allocation.size));
        };
        let words = tensor.form().into_iter().chain(tensor.operator.iter().map(|name| format!("from {name}")));
        let what = Some(Vec::from_iter(words).join(" ") + ", ").filter(|what| what != ", ").unwrap_or_default();
        let place = offset_from(self.allocation, self.allocation.address, tensor.address);
        format!("{tensor} ({what}{} at {place})", units::size(tensor.size))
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

    pub fn range(&self) -> Range<u64> {
        let part = self.hole.as_ref().map(|(range, _)| range.clone()).or(self.tensor().map(Tensor::range));
        part.unwrap_or(self.allocation.range())
    }
}

fn offset_from(name: impl std::fmt::Display, start: u64, address: u64) -> String {
    match address.wrapping_sub(start) as i64 {
        0 => name.to_string(),
        offset => format!("{name}{offset:+}"),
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
        self.insert(Buffer::new(allocation, held, visit));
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

/// For the one that holds tensors.
impl Buffers {
    pub fn follow_tensors(&mut self, visit: &Visit, allocations: &mut Buffers) {
        for change in visit.seen.changes {
            let (Change::Allocated(allocation) | Change::Freed(allocation)) = change;
            self.forget(allocation.range());
        }
        for step in visit.seen.steps.iter().filter(|_| visit.succeeded()) {
            match step.action {
                Action::AllocatesTensor(new) => _ = self.cut(new.address, visit, allocations),
                Action::FreesTensor { address } => {
                    let alive = self.starting_at(address, visit).filter(|(_, buffer)| buffer.freed.is_none());
                    if let Some((id, _)) = alive {
                        self.buffers.entry(id).and_modify(|buffer| buffer.freed = Some(visit.site));
                        self.retire(id);
                    }
                }
                Action::ReleasesTensor { address } => {
                    let place = self
                        .starting_at(address, visit)
                        .and_then(|(_, it)| self.places.get_key_value(&it.range().start));
                    place.map(|(place, _)| place.clone()).into_iter().for_each(|place| self.forget(place));
                }
                Action::Unmaps { address, size } => self.forget(address..address.saturating_add(size)),
                _ => {}
            }
        }
    }

    pub fn note_pointer(&mut self, tensor: BufferId, address: u64) {
        if let Some(part) = self.buffers.get_mut(&tensor).and_then(|buffer| buffer.part.as_mut()) {
            part.is_sliced |= address != part.tensor.address;
        }
    }

    fn starting_at(&self, address: u64, visit: &Visit) -> Option<(BufferId, &Buffer)> {
        let address = visit.seen.process.state.allocations.unalias(address);
        self.find(address, u64::MAX).filter(|(_, buffer)| buffer.range().start == address)
    }

    fn cut(&mut self, address: u64, visit: &Visit, allocations: &mut Buffers) -> Option<()> {
        let state = &visit.seen.process.state;
        let tensor =
            state.tensors.find(state.allocations.unalias(address)).filter(|it| it.made_by == visit.site.seq)?;
        let (pool, _) = allocations.find(tensor.address, u64::MAX)?;
        let pool = allocations.buffers.get_mut(&pool)?;
        pool.is_pool = true;
        self.forget_alive(tensor.range());
        let replaces = self.places.overlapping(tensor.range()).map(|(_, id)| *id).take(MAX_REPLACED).collect();
        let part =
            Part { tensor: tensor.clone(), is_graphs_own: state.streams.is_any_captured(), is_sliced: false, replaces };
        self.insert(Buffer { part: Some(part.into()), ..Buffer::new(pool.allocation, tensor.size, visit) });
        Some(())
    }

    /// Nothing is known of these bytes any more.
    fn forget(&mut self, range: Range<u64>) {
        if !range.is_empty() {
            self.forget_alive(range.clone());
            self.places.remove(range);
        }
    }

    fn forget_alive(&mut self, range: Range<u64>) {
        let is_alive = |id: &BufferId| self.get(*id).is_some_and(|buffer| buffer.freed.is_none());
        for id in self.places.overlapping(range).map(|(_, id)| *id).filter(is_alive).collect::<Vec<_>>() {
            self.buffers.remove(&id).into_iter().for_each(|buffer| self.places.remove(buffer.range()));
        }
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
