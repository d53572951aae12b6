//! Finds what a kernel wrote through each pointer that it was handed, without reading all of a pool.
//!
//! A tensor is read whole, and so is an allocation that is small or is no pool. In a pool, a buffer reaches as far as
//! earlier work shows, with a margin. Where a kernel's changes run into that margin, they are followed further.

use crate::calls::clues::Clues;
use crate::controller::client::Paused;
use crate::protocol::command::{Extent, Location, Operation, Pointer};
use anyhow::Result;
use hiptape_formats::ids::{ProcessId, Seq};
use hiptape_formats::trace::Trace;
use hiptape_state::{Cursor, Tensor};
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;
use std::ops::Range;
use xxhash_rust::xxh3::xxh3_64;

/// An allocation up to this size is read whole.
pub const SMALL: u64 = 1 << 20;
/// One above this size never is, since two copies of it might not fit into the host's memory.
const LARGE: u64 = 1 << 30;
const MARGIN: u64 = 64 << 10;
/// The next pointer into a pool is taken for a buffer's end only this far off.
const LONGEST_GAP: u64 = 4 << 20;

/// The memory that belongs to one pointer, as it was before a kernel.
pub struct Part {
    pub pointer: Pointer,
    pub extent: Extent,
    pub tensor: Option<Tensor>,
    pub start: u64,
    pub before: Vec<u8>,
    /// The buffer cannot reach past this.
    limit: u64,
}

/// A part after its kernel.
pub struct Written {
    pub part: Part,
    pub after: Vec<u8>,
    /// From the first byte that changed to the last, as offsets in the part.
    pub changed: Range<usize>,
    /// Pieces behind the part that the kernel may have written too, each with its address.
    pub beyond: Vec<(u64, Vec<u8>)>,
}

pub struct Writes<'a> {
    pub clues: &'a Clues,
    cursor: Cursor<'a>,
    /// By a buffer's start, the furthest that work is known to have reached from there.
    reached: FxHashMap<u64, u64>,
    /// The same where that is a guess, which the next look puts right.
    guessed: FxHashMap<u64, u64>,
    /// The hash of each piece that has been seen behind a part, by its address.
    pieces: FxHashMap<u64, u64>,
}

pub fn read(worker: &mut Paused, range: Range<u64>) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity((range.end - range.start) as usize);
    let mut keep = |_, piece: &[u8]| bytes.extend_from_slice(piece);
    worker.read((Location::Memory(range.start), 0), range.end - range.start, &mut keep)?;
    Ok(bytes)
}

pub fn is_alive(worker: &mut Paused, range: &Range<u64>) -> Result<bool> {
    Ok(worker
        .alive(Some(range.start))?
        .iter()
        .any(|it| it.recorded.start <= range.start && range.end <= it.recorded.end))
}

/// From the first byte that differs to the last.
pub fn hull(before: &[u8], after: &[u8]) -> Range<usize> {
    const STEP: usize = 256;
    let blocks = || before.chunks(STEP).zip(after.chunks(STEP)).enumerate();
    let bytes = |(index, (old, new)): (usize, (&[u8], &[u8]))| {
        let differs = |at: &usize| old[*at] != new[*at];
        (old != new).then_some(())?;
        Some(index * STEP + (0..old.len()).find(differs)?..index * STEP + (0..old.len()).rfind(differs)? + 1)
    };
    let first = blocks().find_map(bytes);
    first.and_then(|first| Some(first.start..blocks().rev().find_map(bytes)?.end)).unwrap_or(0..0)
}

impl Written {
    pub fn range(&self) -> Range<u64> {
        self.part.start..self.part.start + self.after.len() as u64
    }

    pub fn changed_addresses(&self) -> Range<u64> {
        self.part.start + self.changed.start as u64..self.part.start + self.changed.end as u64
    }
}

impl<'a> Writes<'a> {
    pub fn new(trace: &'a Trace, process: ProcessId, clues: &'a Clues) -> Self {
        let (reached, guessed, pieces) = Default::default();
        Self { clues, cursor: Cursor::new(trace, process), reached, guessed, pieces }
    }

    fn tensor(&mut self, seq: Seq, address: u64) -> Result<Option<Tensor>> {
        Ok(self.cursor.before(seq)?.tensors.find(address).cloned())
    }

    /// Reads the memory of each pointer of an operation that is about to run, in the order of their addresses.
    pub fn before(&mut self, operation: &Operation, worker: &mut Paused) -> Result<Vec<Part>> {
        for copied in &operation.moves {
            // To clear a whole pool says nothing of its first buffer.
            if !copied.covers_allocation {
                self.reach(copied.to.clone());
            }
        }
        let mut pointers = operation.pointers.clone();
        pointers.sort_by_key(|pointer| (pointer.address, pointer.element.is_none()));
        pointers.dedup_by_key(|pointer| pointer.address);
        let (mut parts, mut taken) = (Vec::new(), 0);
        for (index, pointer) in pointers.iter().enumerate() {
            let address = pointer.address;
            let extent = operation.handed.iter().find(|extent| extent.recorded.contains(&address));
            let Some(extent) = extent.filter(|_| address >= taken) else { continue };
            let tensor = self.tensor(operation.seq, address)?;
            let next = pointers.get(index + 1).map_or(u64::MAX, |next| next.address).min(extent.recorded.end);
            let (range, limit) = match (&tensor, self.end_in_pool(extent, address)) {
                (Some(tensor), _) => (tensor.range(), 0),
                (None, Some(end)) => (address..end.min(next), next),
                (None, None) => (0..next, 0),
            };
            let range = range.start.max(taken).max(extent.recorded.start)..range.end.min(extent.recorded.end);
            let (start, before) = (range.start, read(worker, range.clone())?);
            parts.push(Part { pointer: pointer.clone(), extent: extent.clone(), tensor, start, before, limit });
            taken = range.end;
        }
        Ok(parts)
    }

    /// `None` if the allocation is read whole.
    fn end_in_pool(&self, extent: &Extent, address: u64) -> Option<u64> {
        static NO_SPLITS: BTreeSet<u64> = BTreeSet::new();
        let splits = self.clues.splits(extent.base, &extent.name).filter(|_| extent.size() > SMALL);
        let splits = splits.or((extent.size() > LARGE).then_some(&NO_SPLITS))?;
        // The last buffer is taken to be like the one before it.
        let neighbour = splits.range(address + 1..).next().or(splits.range(..address).next_back());
        let gap = neighbour.map_or(0, |neighbour| neighbour.abs_diff(address)).min(LONGEST_GAP);
        let known = [&self.reached, &self.guessed].into_iter().filter_map(|ends| ends.get(&address).copied());
        Some(known.fold(address + gap, u64::max).saturating_add(MARGIN))
    }

    fn reach(&mut self, range: Range<u64>) {
        let end = self.reached.entry(range.start).or_default();
        *end = range.end.max(*end);
    }

    /// `None` if the memory has been freed meanwhile.
    pub fn after(&mut self, part: Part, is_alone: bool, worker: &mut Paused) -> Result<Option<Written>> {
        if !is_alone && !worker.still_has(&part.extent)? {
            return Ok(None);
        }
        let (address, mut end) = (part.pointer.address, part.start + part.before.len() as u64);
        let after = read(worker, part.start..end)?;
        let mut written = Written { changed: hull(&part.before, &after), part, after, beyond: Vec::new() };
        let (limit, changed_to) = (written.part.limit, written.changed_addresses().end);
        if limit == 0 || written.changed.is_empty() {
            return Ok(Some(written));
        }
        self.reach(address..changed_to);
        self.guessed.remove(&address);
        let may_go_on = end - changed_to < MARGIN / 2;
        while may_go_on && end < limit {
            let piece = read(worker, end..(end + 1).next_multiple_of(MARGIN).min(limit))?;
            let (hash, len) = (xxh3_64(&piece), piece.len() as u64);
            // New memory holds one byte throughout.
            let is_unused = || piece[1..] == piece[..piece.len() - 1];
            if len == MARGIN && self.pieces.insert(end, hash).map_or_else(is_unused, |old| old == hash) {
                break;
            }
            written.beyond.push((end, piece));
            end += len;
            self.guessed.insert(address, end);
        }
        Ok(Some(written))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hull_reaches_from_the_first_change_to_the_last() {
        let (before, mut after) = ([0; 1000], [0; 1000]);
        assert!(hull(&before, &after).is_empty());
        (after[300], after[770]) = (1, 1);
        assert_eq!(hull(&before, &after), 300..771);
    }
}
