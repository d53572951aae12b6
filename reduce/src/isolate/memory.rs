//! Chooses which parts of the buffers a new trace holds. A framework puts small tensors into huge allocations.

use hiptape_formats::api::MemoryKind;
use hiptape_formats::ids::CodeId;
use hiptape_formats::ranges::Ranges;
use hiptape_formats::trace::BLOB_SIZE;
use hiptape_state::{Tensors, pointers};
use std::collections::BTreeMap;
use std::ops::Range;

/// Parts begin and end at multiples of this, so that what a call leaves alone is stored once.
const GRAIN: u64 = BLOB_SIZE as u64;

#[derive(Clone, Debug, PartialEq)]
pub enum Location {
    Memory { kind: MemoryKind, address: u64 },
    Variable { code: CodeId, name: String },
}

/// An allocation or a variable, as a replay saved it around the call.
pub struct Saved<'a> {
    pub place: Location,
    pub device: u32,
    pub before: &'a [u8],
    /// `None` if the call failed, or freed it.
    pub after: Option<&'a [u8]>,
}

/// For each buffer, the offsets that are kept.
pub struct Portion(pub(super) Vec<Ranges>);

impl Portion {
    pub fn whole(buffers: &[Saved]) -> Self {
        Self(buffers.iter().map(|buffer| std::iter::once(0..buffer.before.len() as u64).collect()).collect())
    }

    /// What the call changed, and `reach` bytes from each of these addresses, and from each pointer among those bytes.
    /// A buffer that is not much longer is kept whole. Of these tensors, each that is reached is kept, and no more.
    pub fn near(buffers: &[Saved], mut addresses: Vec<u64>, reach: u64, tensors: &Tensors) -> Self {
        let start =
            |buffer: &Saved| if let Location::Memory { address, .. } = buffer.place { Some(address) } else { None };
        let by_start: BTreeMap<_, _> =
            buffers.iter().zip(0..).filter_map(|(buffer, index)| Some((start(buffer)?, index))).collect();
        let find = |address: u64| {
            let (start, &index) = by_start.range(..=address).next_back()?;
            Some((index, address - start))
                .filter(|&(index, offset): &(usize, u64)| offset < buffers[index].before.len() as u64)
        };
        let tensor_at = |index: usize, offset: u64| {
            let base = start(&buffers[index])?;
            let Range { start, end } = tensors.find(base + offset)?.range();
            Some(start.saturating_sub(base)..end - base)
        };
        let mut kept = vec![Ranges::default(); buffers.len()];
        let mut waiting = Vec::new();
        for (index, buffer) in buffers.iter().enumerate() {
            let grains =
                buffer.before.chunks(BLOB_SIZE).zip(buffer.after.unwrap_or_default().chunks(BLOB_SIZE)).zip(0..);
            for ((before, after), grain) in grains.filter(|((before, after), _)| before != after) {
                let (first, mut next) = (grain * GRAIN, 0);
                while let Some(at) = (next..before.len()).find(|&at| after.get(at) != Some(&before[at])) {
                    let changed = tensor_at(index, first + at as u64).unwrap_or(first..first + GRAIN);
                    next = (changed.end - first) as usize;
                    waiting.push((index, changed));
                }
            }
            waiting.extend(start(buffer).is_none().then_some((index, 0..u64::MAX)));
        }
        loop {
            for (index, offset) in addresses.drain(..).filter_map(find) {
                let is_small = buffers[index].before.len() as u64 <= reach.saturating_mul(2);
                let range = offset / GRAIN * GRAIN..offset.saturating_add(reach).next_multiple_of(GRAIN);
                waiting.push((index, tensor_at(index, offset).unwrap_or(if is_small { 0..u64::MAX } else { range })));
            }
            let Some((index, range)) = waiting.pop() else { return Self(kept) };
            let bytes = buffers[index].before;
            for new in kept[index].outside(range.start..range.end.min(bytes.len() as u64)) {
                let found = pointers::aligned(new.start, &bytes[new.start as usize..new.end as usize]);
                addresses.extend(found.map(|(_, word)| word).filter(|&word| find(word).is_some()));
                kept[index].insert(new);
            }
        }
    }

    pub fn bytes(&self) -> u64 {
        self.0.iter().flat_map(Ranges::iter).map(|range| range.end - range.start).sum()
    }
}
