//! The allocations and tensors that accesses must stay inside, and those that have been freed.

use rangemap::RangeMap;
use std::ops::Range;
use std::sync::Arc;

/// Times are any count that grows, such as the numbers of calls.
#[derive(Clone, Debug, PartialEq)]
pub struct Region {
    pub range: Range<u64>,
    pub name: String,
    /// It lies inside an allocation.
    pub is_tensor: bool,
    /// `None` for memory that is not the program's, whose use is not checked.
    pub made_at: Option<u64>,
    pub freed_at: Option<u64>,
    /// A tensor that had these bytes before.
    pub earlier: Option<String>,
}

impl Region {
    /// Work that was queued before a free may still use it.
    pub fn is_freed_by(&self, time: u64) -> bool {
        self.freed_at.is_some_and(|freed| freed < time)
    }
}

/// A freed one stays until its bytes are another's.
#[derive(Default)]
pub struct Regions {
    allocations: RangeMap<u64, Arc<Region>>,
    tensors: RangeMap<u64, Arc<Region>>,
    /// No region has ever lain outside it.
    pub limits: Range<u64>,
}

impl Regions {
    pub fn add(&mut self, mut region: Region) {
        let range = region.range.clone();
        if range.is_empty() {
            return;
        }
        if region.made_at.is_some() {
            let start = if self.limits.is_empty() { range.start } else { self.limits.start.min(range.start) };
            self.limits = start..self.limits.end.max(range.end);
        }
        if region.is_tensor {
            region.earlier = self.tensors.overlapping(&range).next().map(|(_, old)| old.name.clone());
            self.tensors.insert(range, region.into());
        } else {
            self.tensors.remove(range.clone());
            self.allocations.insert(range, region.into());
        }
    }

    /// Of the one that starts there. With no time, its bytes may be used from now on without being announced.
    pub fn end(&mut self, start: u64, is_tensor: bool, time: Option<u64>) {
        let all = if is_tensor { &mut self.tensors } else { &mut self.allocations };
        let Some((range, region)) = all.get_key_value(&start).filter(|(_, region)| region.range.start == start) else {
            return;
        };
        let (range, freed) = (range.clone(), Region { freed_at: region.freed_at.or(time), ..(**region).clone() });
        match time {
            Some(_) => all.insert(range.clone(), freed.into()),
            None => all.remove(range.clone()),
        }
        if !is_tensor {
            self.tensors.remove(range);
        }
    }

    /// The innermost that holds an address, and the addresses around it for which that is so.
    pub fn around(&self, address: u64) -> Option<(Range<u64>, &Arc<Region>)> {
        if let Some((range, tensor)) = self.tensors.get_key_value(&address) {
            return Some((range.clone(), tensor));
        }
        let (range, allocation) = self.allocations.get_key_value(&address)?;
        let start =
            self.tensors.overlapping(range.start..address).next_back().map_or(range.start, |(last, _)| last.end);
        let end = self.tensors.overlapping(address..range.end).next().map_or(range.end, |(next, _)| next.start);
        Some((start..end, allocation))
    }

    pub fn find(&self, address: u64) -> Option<&Arc<Region>> {
        self.tensors.get(&address).or_else(|| self.allocations.get(&address))
    }

    pub fn allocation(&self, address: u64) -> Option<&Arc<Region>> {
        self.allocations.get(&address)
    }
}
