//! The CPU can wait for the GPU with no call, by polling a flag in host memory. It may then change the results before the
//! recorder sees them, so those are not stored as the GPU's for certain.

use crate::live::Live;
use hiptape_formats::api::Memory;
use hiptape_formats::bytes::word;
use hiptape_state::order::{Clock, Point};
use rustc_hash::FxHashSet;
use std::collections::VecDeque;
use std::ops::Range;

/// The program can know of all that came before older flags.
const MAX_FLAGS: usize = 64;
const MAX_AWAITED: usize = 1 << 12;

/// A call's work, and all that it comes after.
pub struct Past {
    pub call: Point,
    pub before: Clock,
}

impl Past {
    pub fn covers(&self, point: &Point) -> bool {
        point.entered == self.call.entered || self.before.covers(point)
    }
}

/// A fill of one word of host memory, which has no use but to be polled.
struct Flag {
    word: Range<u64>,
    /// What shows that it has been set.
    value: Option<u64>,
    past: Past,
}

/// Work that may set a flag, or may just give a small result.
pub enum Hint {
    Copy {
        word: Range<u64>,
        found: u64,
    },
    /// With the watched ranges that it was given.
    Kernel(Vec<u64>),
}

#[derive(Default)]
pub struct Polls {
    flags: VecDeque<Flag>,
    /// The words that streams wait for, which are not meant for the CPU.
    awaited: FxHashSet<u64>,
    /// The last on each lane.
    hints: Vec<(Hint, Past)>,
    /// The work that the program may have learnt of, and the last graph launch that told of its own.
    known: Clock,
    known_launch: Option<Point>,
}

pub fn read_word(range: &Range<u64>, live: &Live) -> Option<u64> {
    let len = Some(range.end - range.start).filter(|len| *len <= 8)?;
    live.read(range.start, len as usize).map(word)
}

impl Polls {
    /// Whether nothing is on its way that the program could poll.
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.flags.is_empty() && self.hints.is_empty()
    }

    pub fn add_flag(&mut self, word: Range<u64>, value: Option<u64>, past: Past, live: &Live) {
        if self.awaited.contains(&word.start) {
            return;
        }
        if self.flags.len() == MAX_FLAGS {
            self.flags.pop_front().into_iter().for_each(|old| self.known.join(&old.past.before));
        }
        let is_new = |value: &u64| {
            read_word(&word, live) != Some(*value)
                && self.flags.iter().all(|old| old.word != word || old.value.is_some_and(|old| old != *value))
        };
        self.flags.push_back(Flag { value: value.filter(is_new), word, past });
    }

    pub fn stream_waits_for(&mut self, address: u64) {
        self.flags.retain(|flag| flag.word.start != address);
        if self.awaited.len() == MAX_AWAITED {
            self.awaited.clear();
        }
        self.awaited.insert(address);
    }

    pub fn add_hint(&mut self, hint: Hint, past: Past) {
        self.hints.retain(|(_, old)| old.call.lane != past.call.lane);
        self.hints.push((hint, past));
    }

    /// What the flags that are set now show to have finished.
    pub fn take_set_flags(&mut self, live: &Live) -> Vec<Past> {
        let is_set = |flag: &Flag| flag.value.is_some() && read_word(&flag.word, live) == flag.value;
        let (set, unset): (VecDeque<_>, _) = std::mem::take(&mut self.flags).into_iter().partition(is_set);
        self.flags = unset;
        set.into_iter().map(|flag| flag.past).collect()
    }

    /// The program goes on to queue more work, and has not waited: it may have polled a word that has arrived.
    pub fn look_at_copies(&mut self, live: &Live) {
        self.take_hints(|hint| matches!(hint, Hint::Copy { word, found } if read_word(word, live) != Some(*found)));
    }

    /// No more than a few words have changed in the watched range that starts here.
    pub fn note_small_change(&mut self, start: u64) {
        self.take_hints(|hint| matches!(hint, Hint::Kernel(given) if given.contains(&start)));
    }

    fn take_hints(&mut self, has_shown: impl Fn(&Hint) -> bool) {
        for (_, past) in self.hints.extract_if(.., |(hint, _)| has_shown(hint)) {
            self.known.join(&past.before);
            self.known_launch = past.call.node.map(|_| past.call).or(self.known_launch);
        }
    }

    /// Whether the program may have learnt that this work has finished.
    pub fn may_know(&self, point: &Point) -> bool {
        self.known.covers(point)
            || self.known_launch.is_some_and(|flag| flag.entered == point.entered && flag.node != point.node)
            || self.flags.iter().any(|flag| flag.past.covers(point))
    }

    pub fn returned(&mut self, call: Point) {
        let pasts = self.flags.iter_mut().map(|flag| &mut flag.past).chain(self.hints.iter_mut().map(|(_, past)| past));
        pasts.filter(|past| past.call.entered == call.entered).for_each(|past| past.call.returned = call.returned);
    }

    pub fn finish(&mut self, has_finished: impl Fn(&Point) -> bool) {
        self.flags.retain(|flag| !has_finished(&flag.past.call));
        self.hints.retain(|(_, past)| !has_finished(&past.call));
    }
}
