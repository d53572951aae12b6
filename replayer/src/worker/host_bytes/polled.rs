//! The CPU can wait with no call, by polling a flag, and then reuse the results before the recorder has seen them. Its bytes
//! then pass for the GPU's, so a difference proves nothing while such memory is not as recorded.

use super::patience::{WORD, missing};
use super::watched::Watched;
use crate::calls::LARGEST_FLAG;
use crate::protocol::event::REUSED;
use crate::worker::memory::addresses::Addresses;
use hiptape_formats::ranges::Ranges;
use hiptape_formats::trace::{Blocks, Content};
use std::collections::BTreeMap;
use std::ops::Range;

const LOWERED: &str = "a kernel has set host memory that never changed in the recording; the CPU may have \
                       polled it and reset it between two calls, which no trace shows";
/// So many differing words show what kind the others are.
const MAX_WORDS: usize = 1 << 16;

/// The blocks among which a comparison stands. Their changes may not have been taken in yet.
#[derive(Clone, Copy, Default)]
pub struct Current<'a> {
    pub blocks: Blocks<'a>,
    /// The changes came while the program was inside HIP.
    pub are_the_gpus: bool,
}

/// What one call shows of the changes in one piece of watched memory, in bytes.
#[derive(Default)]
pub struct Changes {
    pub recorded: u64,
    /// Those of the numbers that the GPU has made here too.
    pub alike: u64,
}

impl Changes {
    /// Among many changes, a flag is one number: more that are alike are rather the right part of a wrong result.
    pub fn may_hold_flag(&self) -> bool {
        let most = if self.recorded <= LARGEST_FLAG { LARGEST_FLAG } else { size_of::<u64>() as u64 };
        (1..=most).contains(&self.alike)
    }
}

/// The GPU has set what may be a flag, or is about to. The CPU can learn from it that any queued work has finished.
pub fn note_flag(watched: &mut BTreeMap<u64, Watched>) {
    watched.values_mut().for_each(|it| it.may_be_reused |= it.writers.is_any());
}

/// Why the CPU may be to blame for a difference.
pub fn excuse(watched: &BTreeMap<u64, Watched>, now: Current, addresses: &Addresses) -> Option<&'static str> {
    let changes = now.blocks.iter().filter(|block| matches!(block.content, Content::Changed(_)));
    let changed: Ranges = changes.map(|block| block.range()).collect();
    let certain = if now.are_the_gpus { &changed } else { &Ranges::default() };
    watched.iter().find_map(|(&start, it)| {
        let all = start..start + it.expected.len() as u64;
        // SAFETY: watched memory is mapped, and nothing here relies on bytes that the GPU changes meanwhile.
        let memory = unsafe { &*addresses.watched(&all)? };
        (*memory != *it.expected).then_some(())?;
        let differs = |part: Range<u64>| {
            let offsets = (part.start - start) as usize..(part.end - start) as usize;
            memory[offsets.clone()] != it.expected[offsets]
        };
        let is_reused = || it.may_be_reused && certain.outside(all).into_iter().any(differs);
        has_lowered_flag(start, it, memory, &changed).then_some(LOWERED).or_else(|| is_reused().then_some(REUSED))
    })
}

/// Whether `memory` differs as it would if a kernel had raised a flag or written a result, and the CPU had seen that and
/// cleared it with no call in between. The recording then shows no change there at all.
fn has_lowered_flag(start: u64, watched: &Watched, memory: &[u8], changed: &Ranges) -> bool {
    let is_lowered = |word: Range<u64>| {
        let offsets = word.start - start..word.end - start;
        let recorded = &watched.expected[offsets.start as usize..offsets.end as usize];
        [0, 0xff].iter().any(|idle| recorded.iter().all(|byte| byte == idle))
            && watched.changed.within(offsets).next().is_none()
            && changed.find(word.start).is_none()
    };
    let all = Vec::from_iter(missing(start, &watched.expected, memory).take(MAX_WORDS).map(is_lowered));
    all.contains(&true) && (all.len() * WORD <= LARGEST_FLAG as usize || !all.contains(&false))
}
