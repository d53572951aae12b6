//! The recorder can catch bytes that a replay never sees, since later work restores what was there before, or sees only
//! after a host function's turn. It must not put them back. They are kept aside until the recording moves on from them.

use hiptape_formats::ids::Seq;
use std::collections::BTreeMap;
use std::ops::Range;

/// Recorded bytes by their address, with the call that saw them.
#[derive(Default)]
pub struct Passing(BTreeMap<u64, (Seq, Vec<u8>)>);

impl Passing {
    pub fn keep(&mut self, address: u64, bytes: &[u8], seq: Seq) {
        match self.0.range_mut(..address).next_back() {
            Some((start, (seen_at, run))) if *seen_at == seq && start + run.len() as u64 == address => {
                run.extend(bytes)
            }
            _ => _ = self.0.insert(address, (seq, bytes.into())),
        }
    }

    /// The recording has newer bytes for this range.
    pub fn supersede(&mut self, range: Range<u64>) {
        self.split_at(range.start);
        self.split_at(range.end);
        self.0.extract_if(range, |_, _| true).for_each(drop);
    }

    fn split_at(&mut self, address: u64) {
        if let Some((start, (seq, run))) = self.0.range_mut(..address).next_back()
            && address - start < run.len() as u64
        {
            let rest = (*seq, run.split_off((address - start) as usize));
            self.0.insert(address, rest);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Those that did not pass after all.
    pub fn take(&mut self) -> impl Iterator<Item = (u64, (Seq, Vec<u8>))> + use<> {
        std::mem::take(&mut self.0).into_iter()
    }
}
