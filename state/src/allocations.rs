//! The allocations that are alive, by address.

use hiptape_formats::api::MemoryKind;
use hiptape_formats::ids::Seq;
use hiptape_formats::ranges::Ranges;
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Allocation {
    pub kind: MemoryKind,
    /// Counts the process's allocations of this kind from 1, in the order in which their calls were entered.
    pub number: u32,
    pub address: u64,
    pub size: u64,
    pub device: u32,
    /// A graph's memory node made it.
    pub in_graph: bool,
}

impl Allocation {
    pub fn range(&self) -> Range<u64> {
        self.address..self.address + self.size
    }

    pub(super) fn outlives_reset_of(&self, device: u32) -> bool {
        self.device != device || self.kind.is_shared()
    }
}

/// Its short name, such as `dev3`, which is the same in every run of a program.
impl fmt::Display for Allocation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}{}", prefix(self.kind), self.number)
    }
}

/// In the order of [`MemoryKind`].
const PREFIXES: [(MemoryKind, &str); 9] = [
    (MemoryKind::Device, "dev"),
    (MemoryKind::Pool, "pooled"),
    (MemoryKind::Pinned, "pinned"),
    (MemoryKind::Managed, "managed"),
    (MemoryKind::Registered, "registered"),
    (MemoryKind::Reserved, "reserved"),
    (MemoryKind::Imported, "imported"),
    (MemoryKind::Variable, "variable"),
    (MemoryKind::Descriptor, "descriptor"),
];

fn prefix(kind: MemoryKind) -> &'static str {
    PREFIXES[kind as usize].1
}

#[derive(Clone, Debug, Default)]
pub struct Allocations {
    alive: BTreeMap<u64, Allocation>,
    /// No allocation has ever lain outside it. Most numbers that might be pointers do, which is quicker than a search.
    limits: Range<u64>,
    /// Where the GPU sees host allocations, if not at their own address: that start, and the allocation's.
    aliases: BTreeMap<u64, u64>,
    /// The parts of reservations that have memory behind them, and of those the ones to which access was granted.
    mapped: Ranges,
    accessible: Ranges,
    /// How much of each reservation is mapped, by its start.
    mapped_sizes: FxHashMap<u64, u64>,
    /// The start and the end of each mapping of host memory in a reservation.
    host_mappings: BTreeMap<u64, u64>,
    /// How often imported memory has been opened again. It lives until it is closed as often.
    reopened: FxHashMap<u64, u32>,
    counts: FxHashMap<MemoryKind, Count>,
}

/// A call can be overtaken by this many others that allocate, and still get its number by its entry.
const MAX_OVERTAKEN: usize = 256;

#[derive(Clone, Debug, Default)]
struct Count {
    total: u32,
    /// The call and the address of each of the last allocations, in the order of their numbers.
    last: VecDeque<(Seq, u64)>,
}

impl Allocations {
    #[inline]
    pub fn find(&self, address: u64) -> Option<&Allocation> {
        self.limits.contains(&address).then(|| self.search(address))?
    }

    fn search(&self, address: u64) -> Option<&Allocation> {
        self.alive
            .range(..=address)
            .next_back()
            .map(|(_, found)| found)
            .filter(|found| found.range().contains(&address))
    }

    /// From the highest address down.
    pub fn overlapping(&self, range: Range<u64>) -> impl Iterator<Item = &Allocation> {
        let below = self.alive.range(..range.end).rev().map(|(_, found)| found);
        below.take_while(move |found| found.range().end > range.start)
    }

    /// The host's address for memory that the GPU sees at another one; any other address as it is.
    #[inline]
    pub fn unalias(&self, address: u64) -> u64 {
        if self.aliases.is_empty() { address } else { self.search_aliases(address) }
    }

    fn search_aliases(&self, address: u64) -> u64 {
        let Some((alias, start)) = self.aliases.range(..=address).next_back() else { return address };
        let offset = address - alias;
        if self.alive.get(start).is_some_and(|found| offset < found.size) { start + offset } else { address }
    }

    /// The memory that both the CPU and the GPU can use, and that a pointer can lead to: the allocation that it points
    /// into, or each mapping of host memory in that reservation.
    pub fn shared_near(&self, address: u64) -> impl Iterator<Item = Range<u64>> + use<'_> {
        let found = self.find(self.unalias(address));
        let mappings = found.into_iter().flat_map(|found| self.host_mappings.range(found.range()));
        let whole = found.filter(|found| found.kind.is_shared()).map(Allocation::range);
        whole.into_iter().chain(mappings.map(|(&start, &end)| start..end))
    }

    /// The parts of reservations that have memory behind them.
    pub fn mapped(&self) -> &Ranges {
        &self.mapped
    }

    /// The memory that an allocation takes up: for a reservation what is mapped, and none for what another owns.
    pub fn held_by(&self, allocation: &Allocation) -> u64 {
        match allocation.kind {
            MemoryKind::Device | MemoryKind::Pool | MemoryKind::Pinned | MemoryKind::Managed => allocation.size,
            MemoryKind::Reserved => self.mapped_sizes.get(&allocation.address).copied().unwrap_or(0),
            _ => 0,
        }
    }

    /// The mapped parts to which access has been granted.
    pub fn accessible(&self) -> &Ranges {
        &self.accessible
    }

    pub fn iter(&self) -> impl Iterator<Item = &Allocation> {
        self.alive.values()
    }

    /// How many of this kind have been named, and how those names start.
    pub(super) fn count(&self, kind: MemoryKind) -> (&'static str, u32) {
        (prefix(kind), self.counts.get(&kind).map_or(0, |count| count.total))
    }

    pub(super) fn counts(&self) -> impl Iterator<Item = (&'static str, u32)> {
        PREFIXES.iter().map(|(kind, _)| self.count(*kind))
    }

    pub(super) fn resume_count(&mut self, prefix: &[u8], total: u32) {
        let kind = PREFIXES.iter().find(|(_, own)| own.as_bytes() == prefix);
        self.counts.extend(kind.map(|(kind, _)| (*kind, Count { total, last: VecDeque::new() })));
    }

    pub fn insert(&mut self, kind: MemoryKind, address: u64, size: u64, device: u32, in_graph: bool) {
        self.add(Allocation { kind, number: 0, address, size, device, in_graph }, None);
    }

    /// For one that was added before, and whose bytes are free.
    pub(super) fn put_back(&mut self, allocation: Allocation) {
        self.alive.entry(allocation.address).or_insert(allocation);
    }

    /// `call` made it. Calls can be followed in another order than they were entered in, as a replay does.
    pub(super) fn add(&mut self, new: Allocation, call: Option<Seq>) {
        let Allocation { kind, address, size, .. } = new;
        let Some(end) = address.checked_add(size).filter(|_| address != 0 && size != 0) else { return };
        if kind == MemoryKind::Variable
            && self.find(address).is_some_and(|found| found.kind == kind && found.size == size)
        {
            return;
        }
        if kind == MemoryKind::Imported && self.alive.get(&address).is_some_and(|found| found.kind == kind) {
            *self.reopened.entry(address).or_default() += 1;
            return;
        }
        // Whatever lay there went away with its owner: a module, a graph, a pool.
        for start in self.overlapping(address..end).map(|old| old.address).collect::<Vec<_>>() {
            self.remove(start);
        }
        let Count { total, last } = self.counts.entry(kind).or_default();
        let call = call.or(last.back().map(|(call, _)| *call)).unwrap_or_default();
        let (place, mut number) = (last.partition_point(|(earlier, _)| *earlier <= call), total.wrapping_add(1));
        for (_, later) in last.range(place..).rev() {
            number = number.wrapping_sub(1);
            let later = self.alive.get_mut(later).filter(|later| (later.kind, later.number) == (kind, number));
            later.into_iter().for_each(|later| later.number = number.wrapping_add(1));
        }
        *total = total.wrapping_add(1);
        last.insert(place, (call, address));
        last.drain(..last.len().saturating_sub(MAX_OVERTAKEN));
        let start = if self.limits.is_empty() { address } else { self.limits.start.min(address) };
        self.limits = start..self.limits.end.max(end);
        self.alive.insert(address, Allocation { number, ..new });
    }

    pub(super) fn free(&mut self, address: u64) {
        match self.reopened.get_mut(&address) {
            Some(count @ 1..) => *count -= 1,
            _ => self.remove(address),
        }
    }

    pub(super) fn map(&mut self, range: Range<u64>, is_host_memory: bool) {
        self.host_mappings.extend(is_host_memory.then_some((range.start, range.end)));
        self.change_mapped(range, Ranges::insert);
    }

    fn change_mapped(&mut self, range: Range<u64>, change: fn(&mut Ranges, Range<u64>)) {
        let size = |mapped: &Ranges| mapped.within(range.clone()).map(|part| part.end - part.start).sum::<u64>();
        let before = size(&self.mapped);
        change(&mut self.mapped, range.clone());
        if let Some(start) = self.find(range.start).map(|reservation| reservation.address) {
            let total = self.mapped_sizes.entry(start).or_default();
            *total = total.saturating_sub(before).saturating_add(size(&self.mapped));
        }
    }

    pub(super) fn grant(&mut self, range: Range<u64>) {
        self.accessible.insert(range);
    }

    pub(super) fn unmap(&mut self, range: Range<u64>) {
        self.change_mapped(range.clone(), Ranges::remove);
        self.accessible.remove(range.clone());
        self.host_mappings.extract_if(range, |_, _| true).for_each(drop);
    }

    fn remove(&mut self, address: u64) {
        self.reopened.remove(&address);
        self.mapped_sizes.remove(&address);
        if self.alive.remove(&address).is_some_and(|removed| removed.kind.is_shared()) {
            self.aliases.retain(|_, start| *start != address);
        }
    }

    pub(super) fn remove_device(&mut self, device: u32) {
        self.alive.retain(|_, allocation| allocation.outlives_reset_of(device));
    }

    pub(super) fn alias(&mut self, alias: u64, address: u64) {
        if let Some(found) = self.find(address).filter(|_| alias != 0 && alias != address) {
            self.aliases.insert(alias.wrapping_sub(address - found.address), found.address);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_go_by_the_calls_entries_in_whatever_order_they_are_followed() {
        for calls in [[1, 2, 3, 4], [2, 3, 1, 4], [4, 3, 2, 1], [1, 4, 2, 3]] {
            let mut all = Allocations::default();
            for call in calls {
                let (kind, address) = (MemoryKind::Device, call << 12);
                all.add(Allocation { kind, number: 0, address, size: 8, device: 0, in_graph: false }, Some(Seq(call)));
                if call == 3 {
                    all.free(address);
                }
            }
            assert_eq!(all.iter().map(ToString::to_string).collect::<Vec<_>>(), ["dev1", "dev2", "dev4"], "{calls:?}");
        }
    }
}
