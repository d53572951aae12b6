//! What the program can have learnt about its work from host memory, with no call that waits.

use super::items::ItemId;
use crate::calls::LARGEST_FLAG;
use crate::calls::handed::Handed;
use crate::protocol::sequence::DISCARD_SIZE;
use anyhow::Result;
use hiptape_formats::api::{Action, MemoryKind, Region};
use hiptape_formats::trace::{BlobReader, Blocks, Content};
use hiptape_state::{Allocation, Allocations, pointers};
use std::ops::Range;

/// A larger upload is not searched for the address of a flag.
const LARGEST_TABLE: u64 = 1 << 20;
/// With more uses than this, the oldest work is not delayed any further.
const MAX_USES: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    /// A kernel is handed it, and never writes through that pointer.
    Reads,
    /// The work writes it, or it is pageable memory, which stands for other bytes in the next call that names it.
    Owns,
    /// The CPU can poll it and reset it, and leave no sign of that in a trace.
    Signals,
}

pub type Use = (Range<u64>, Role);

/// What one piece of work does to host memory.
pub fn uses(action: Action, handed: &[Handed], allocations: &Allocations) -> Vec<Use> {
    let of_side = |side: Region, is_written: bool| {
        let (span, start) = (side.span(), allocations.unalias(side.span().start));
        let (len, is_pageable) = (span.end - span.start, side.base != 0 && allocations.find(start).is_none());
        let is_result = is_written && allocations.shared_near(start).any(|shared| shared.contains(&start));
        let must_end = if is_pageable { len >= DISCARD_SIZE } else { len <= LARGEST_FLAG };
        let role = if must_end { Role::Signals } else { Role::Owns };
        (is_pageable || is_result).then(|| (start..start.saturating_add(len), role))
    };
    let of_pointer = |handed: &Handed| {
        let role = match allocations.find(handed.pointer) {
            _ if handed.is_read_only => Role::Reads,
            Some(found) if found.kind == MemoryKind::Managed => Role::Owns,
            _ => Role::Signals,
        };
        allocations.shared_near(handed.pointer).map(move |range| (range, role))
    };
    match action {
        Action::Copies(copy) => of_side(copy.dst, true).into_iter().chain(of_side(copy.src, false)).collect(),
        Action::Fills(region) => of_side(region, true).into_iter().collect(),
        Action::Launches { .. } => handed.iter().flat_map(of_pointer).collect(),
        _ => Vec::new(),
    }
}

/// What a call's blocks show.
#[derive(Default)]
pub struct Signs {
    /// The work that has finished.
    pub finished: Vec<ItemId>,
    /// Any work may have.
    pub is_unclear: bool,
    pub cpu_wrote: bool,
}

/// The uses of host memory by work that can be late.
#[derive(Default)]
pub struct Host {
    uses: Vec<(Use, ItemId)>,
    /// Pinned memory whose address was uploaded, so that any kernel can raise a flag there.
    escaped: Vec<Allocation>,
}

fn overlap(a: &Range<u64>, b: &Range<u64>) -> bool {
    a.start < b.end && b.start < a.end
}

impl Host {
    /// Returns the work that must have finished before the next call.
    pub fn add(&mut self, id: ItemId, uses: &[Use]) -> Vec<ItemId> {
        self.uses.extend(uses.iter().map(|it| (it.clone(), id)));
        self.uses.drain(..self.uses.len().saturating_sub(MAX_USES)).map(|(_, id)| id).collect()
    }

    /// Whether a kernel can signal to the CPU without being handed the memory for that.
    pub fn is_within_any_reach(&mut self, allocations: &Allocations) -> bool {
        self.escaped.retain(|escaped| allocations.find(escaped.address) == Some(escaped));
        !self.escaped.is_empty()
    }

    pub fn find_escapes(&mut self, blocks: Blocks, allocations: &Allocations, blobs: &mut BlobReader) -> Result<()> {
        for block in blocks.iter() {
            if let Content::Upload(data) | Content::Changed(data) = block.content
                && data.len <= LARGEST_TABLE
            {
                for (_, pointer) in pointers::aligned(block.address, &blobs.read(data)?) {
                    let found = allocations.find(allocations.unalias(pointer));
                    let is_pinned = |it: &&Allocation| matches!(it.kind, MemoryKind::Pinned | MemoryKind::Registered);
                    let new = found.filter(is_pinned).filter(|it| !self.escaped.contains(it));
                    self.escaped.extend(new);
                }
            }
        }
        Ok(())
    }

    pub fn clear(&mut self) {
        self.uses.clear();
    }

    pub fn take_owners(&mut self, range: &Range<u64>) -> Vec<ItemId> {
        let owners = self.uses.extract_if(.., |((used, role), _)| *role != Role::Reads && overlap(used, range));
        owners.map(|(_, id)| id).collect()
    }

    pub fn read(&mut self, blocks: Blocks, allocations: &Allocations) -> Signs {
        let (mut signs, mut is_given) = (Signs::default(), false);
        for block in blocks.iter() {
            let range = match block.content {
                Content::Given => {
                    is_given = true;
                    continue;
                }
                // The CPU may have written this before it queued the work that is late.
                Content::Late(_) => {
                    signs.is_unclear = true;
                    continue;
                }
                Content::Settled => {
                    let users = self.uses.extract_if(.., |((used, _), _)| used.contains(&block.address));
                    signs.finished.extend(users.map(|(_, id)| id));
                    continue;
                }
                Content::Watched(len) => block.address..block.address.saturating_add(len),
                Content::Upload(_) | Content::ReadBack(_) | Content::Changed(_) => block.range(),
                _ => continue,
            };
            signs.finished.extend(self.take_owners(&range));
            match block.content {
                // A kernel may have found the address in memory.
                Content::Changed(_) if is_given && !self.uses.iter().any(|((used, _), _)| overlap(used, &range)) => {
                    signs.is_unclear = true
                }
                Content::Changed(_) | Content::Upload(_) => signs.cpu_wrote |= allocations.find(range.start).is_some(),
                _ => {}
            }
        }
        signs
    }
}
