//! Compares what the paired launches of two traces write, one replay at a time.
//!
//! An allocator may give a kernel another block in each run, with other leftovers in it. So a hash of the bytes that
//! changed can tell that two outputs are the same, and only the bytes themselves that they differ.

use super::writes::Written;
use crate::protocol::command::Operation;
use hiptape_formats::bytes::word;
use hiptape_formats::ids::Seq;
use hiptape_formats::observation::OtherOutput;
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::sync::Arc;
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// A replay ends once it has kept so many bytes.
const BUDGET: usize = 128 << 20;
/// Where Linux maps memory, differently in each run.
const ADDRESSES: Range<u64> = 0x7000_0000_0000..0x8000_0000_0000;

/// A pair of launches by its index, and a pointer by its offset among their arguments.
pub type Output = (usize, usize);

/// What a pointer leads to.
#[derive(Debug)]
pub struct Kept {
    before: Vec<u8>,
    after: Vec<u8>,
}

#[derive(Clone, Debug)]
pub enum Task {
    /// In the first trace.
    Hash,
    /// In the second: the outputs whose hashes are not these.
    Keep(Arc<FxHashMap<Output, u64>>),
    /// In the first again.
    Judge(Arc<FxHashMap<Output, Kept>>),
}

#[derive(Clone, Debug)]
pub struct Stage {
    /// The pairs, by this trace's call and the one that described the launch. A child graph can run twice in one.
    pub pairs: Arc<FxHashMap<(Seq, Seq), Vec<usize>>>,
    pub count: usize,
    pub task: Task,
}

#[derive(Default)]
pub struct Compared {
    pub launches: usize,
    pub hashes: FxHashMap<Output, u64>,
    pub kept: FxHashMap<Output, Kept>,
    /// There was more to keep.
    pub is_full: bool,
    pub first: Option<OtherOutput>,
}

impl Compared {
    pub fn absorb(&mut self, other: Self) {
        self.launches += other.launches;
        self.hashes.extend(other.hashes);
        self.kept.extend(other.kept);
        self.is_full |= other.is_full;
        self.first = self.first.take().into_iter().chain(other.first).min_by_key(|first| first.pair);
    }
}

pub struct Comparer<'a> {
    stage: &'a Stage,
    runs: FxHashMap<(Seq, Seq), usize>,
    kept_bytes: usize,
    pub compared: Compared,
}

/// The offsets at which two buffers differ, of those that a kernel changed in either.
fn differences<'a>(before: [&'a [u8]; 2], after: [&'a [u8]; 2]) -> impl Iterator<Item = usize> + 'a {
    let len = after[0].len().min(after[1].len());
    let words = (0..len).step_by(8).map(move |start| start..len.min(start + 8));
    let differs = move |range: &Range<usize>| {
        let [a, b] = after.map(|bytes| word(&bytes[range.clone()]));
        a != b && !(ADDRESSES.contains(&a) && ADDRESSES.contains(&b))
    };
    let is_written = move |at: usize| (0..2).any(|side| before[side][at] != after[side][at]);
    words.filter(differs).flatten().filter(move |&at| after[0][at] != after[1][at] && is_written(at))
}

impl<'a> Comparer<'a> {
    pub fn new(stage: &'a Stage) -> Self {
        Self { stage, runs: FxHashMap::default(), kept_bytes: 0, compared: Compared::default() }
    }

    /// Returns whether the replay has done its task.
    pub fn take(&mut self, operation: &Operation, all: &[Written], has_company: bool) -> bool {
        let key = (operation.seq, operation.described_by);
        let Some(pairs) = self.stage.pairs.get(&key) else { return false };
        let runs = self.runs.entry(key).or_default();
        let Some(&pair) = pairs.get(std::mem::replace(runs, *runs + 1)) else { return false };
        self.compared.launches += 1;
        for pointer in &operation.pointers {
            let Some(written) = all.iter().find(|it| it.range().contains(&pointer.address)) else { continue };
            let (output, start) = ((pair, pointer.argument), (pointer.address - written.part.start) as usize);
            let changed = written.changed.start.max(start)..written.changed.end.max(start);
            let is_written = !changed.is_empty();
            let hash = if is_written {
                xxh3_64_with_seed(&written.after[changed.clone()], (changed.start - start) as u64)
            } else {
                0
            };
            let (before, after) = (&written.part.before[start..], &written.after[start..]);
            match &self.stage.task {
                Task::Hash => _ = self.compared.hashes.insert(output, hash),
                Task::Keep(hashes) if hashes.get(&output).is_some_and(|other| *other != hash) => {
                    self.kept_bytes += 2 * after.len();
                    self.compared.kept.insert(output, Kept { before: before.into(), after: after.into() });
                }
                Task::Judge(kept) if let Some(other) = kept.get(&output) => {
                    let mut found = differences([before, &other.before], [after, &other.after]);
                    let Some(offset) = found.next() else { continue };
                    let within = pointer.address - written.part.extent.base;
                    let within = if within == 0 { String::new() } else { format!("+{within:#x}") };
                    let shown = offset..(offset + 8).min(after.len()).min(other.after.len());
                    self.compared.first = Some(OtherOutput {
                        pair,
                        buffer: written.part.extent.name.clone() + &within,
                        tensor: written.part.tensor.as_ref().and_then(|tensor| tensor.form()),
                        offset: offset as u64,
                        differing_bytes: 1 + found.count() as u64,
                        bytes: [after, &other.after].map(|bytes| bytes[shown.clone()].into()),
                        has_company,
                    });
                    return true;
                }
                _ => {}
            }
        }
        self.compared.is_full = self.kept_bytes > BUDGET;
        self.compared.is_full || self.compared.launches == self.stage.count
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn leftovers_that_no_kernel_touched_are_no_difference() {
        let (before, after) = ([&[9, 2, 7, 7][..], &[8, 8, 8, 8]], [&[1, 2, 7, 7][..], &[1, 2, 8, 5]]);
        assert_eq!(Vec::from_iter(differences(before, after)), [3]);
    }
}
