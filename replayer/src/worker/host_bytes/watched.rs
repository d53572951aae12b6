//! Host memory that kernels can reach, as the recording had it.

use super::passing::Passing;
use super::writers::Writers;
use hiptape_formats::ids::Seq;
use hiptape_formats::ranges::Ranges;
use std::collections::BTreeMap;
use std::ops::Range;

const PIECE: usize = 4096;

pub struct Watched {
    /// What it held at this point of the recording.
    pub expected: Vec<u8>,
    /// The offsets that no block has covered yet, since queued copies were about to write there.
    pub unsent: Ranges,
    /// Work has been queued here since it last settled.
    pub is_busy: bool,
    pub writers: Writers,
    /// Recorded bytes that are not in `expected`.
    pub passing: Passing,
    /// Bytes were put back that a kernel may have written and then restored, as with a lock.
    pub may_be_stale: bool,
    /// A flag can have told the CPU that the work which writes here has finished.
    pub may_be_reused: bool,
    /// The first call at which it changed in the recording only, while kernels that promise not to write to it ran.
    /// That is the CPU's input if a later kernel is handed the bytes; else they may be a result that is missing here.
    pub guessed_at: Option<Seq>,
    /// The first call at which it held other bytes here, while work was still running in the recording.
    pub unsettled_at: Option<Seq>,
    /// The offsets at which the recording has changed since it last settled.
    pub changed: Ranges,
}

impl Watched {
    pub fn new(start: u64, bytes: &[u8], seq: Seq) -> Self {
        let len = bytes.len() as u64;
        Self {
            expected: bytes.into(),
            unsent: std::iter::once(0..len).collect(),
            is_busy: false,
            writers: Writers::new(start..start + len, seq),
            passing: Passing::default(),
            may_be_stale: false,
            may_be_reused: false,
            guessed_at: None,
            unsettled_at: None,
            changed: Ranges::default(),
        }
    }

    /// Puts back only what the CPU changed, so that a wrong result next to it is still found. With `may_be_ahead`, the
    /// copies that had not begun in the recording may have finished here, and their targets are left alone.
    pub fn upload(&mut self, offset: usize, new: &[u8], memory: &mut [u8], may_be_ahead: bool) {
        let offsets = offset as u64..(offset + new.len()) as u64;
        for part in self.unsent.within(offsets.clone()).filter(|_| may_be_ahead) {
            let part = part.start as usize..part.end as usize;
            self.expected[part.clone()].copy_from_slice(&new[part.start - offset..part.end - offset]);
        }
        self.unsent.remove(offsets);
        // No work can be writing the bytes in between.
        let is_at_rest = !self.is_busy && self.unsent.is_empty() && !may_be_ahead;
        let pieces = memory.chunks_mut(PIECE).zip(self.expected[offset..][..new.len()].chunks_mut(PIECE));
        for ((live, expected), new) in pieces.zip(new.chunks(PIECE)).filter(|((_, expected), new)| expected != new) {
            if is_at_rest && live == expected {
                live.copy_from_slice(new);
            } else {
                let bytes = live.iter_mut().zip(&*expected).zip(new).filter(|((_, old), new)| old != new);
                bytes.for_each(|((byte, _), new)| *byte = *new);
            }
            expected.copy_from_slice(new);
        }
    }
}

pub fn find<'a>(watched: &'a mut BTreeMap<u64, Watched>, range: &Range<u64>) -> Option<(u64, &'a mut Watched)> {
    let (&start, watched) = watched.range_mut(..=range.start).next_back()?;
    (range.end <= start + watched.expected.len() as u64).then_some((start, watched))
}
