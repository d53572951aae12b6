//! One rank's part in one channel: what it launched there, and how long that took.

use crate::follow::Channel;
use hiptape_formats::api::{Collective, Exchange};
use std::hash::{BuildHasher, Hash};
use xxhash_rust::xxh3::xxh3_64;

const MAX_STRETCHES: usize = 32;

/// A hash of all that the ranks must agree on. The lowest byte stands for a type that need only agree in its bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Signature(u32);

impl Signature {
    fn new(needed: impl Hash, collective: &Collective) -> Self {
        let mixed = |hash: u64| xxh3_64(&hash.to_le_bytes()) as u32;
        let ty = xxh3_64(collective.element.name.as_bytes()) as u8;
        Self(mixed(rustc_hash::FxBuildHasher.hash_one(needed)) << 8 | u32::from(ty))
    }

    /// Without that type.
    pub fn needed(self) -> Self {
        Self(self.0 >> 8 << 8)
    }

    /// Visits each channel that a collective has a place in. What a rank sends to itself has none.
    pub fn for_each(collective: &Collective, mut visit: impl FnMut(Channel, Self)) {
        let Collective { operation, member, element, peer, .. } = *collective;
        let bytes = |count: u64| count.saturating_mul(element.size() as u64);
        let sum = collective.reduction_name().map(|reduction| (reduction, element.name));
        match operation {
            Exchange::Send | Exchange::Receive if peer == Some(member.rank) => {}
            Exchange::Send | Exchange::Receive => {
                visit(Channel::of(collective), Self::new(bytes(collective.count), collective))
            }
            _ => visit(Channel::of(collective), Self::new((operation, bytes(collective.count), peer, sum), collective)),
        }
        Channel::of_parts(collective).for_each(|(channel, count)| visit(channel, Self::new(bytes(count), collective)));
    }
}

#[derive(Default)]
pub struct Part {
    /// How many it had launched before its checkpoint, which `signatures` lacks.
    pub first: u64,
    pub signatures: Vec<Signature>,
    /// Every rank of the channel must have launched so many, or this one's could not have finished.
    pub proved: u64,
}

/// The time that a rank spent in one communicator's collectives.
#[derive(Clone, Default)]
pub struct Pace {
    /// Each stretch covers 2 to this power of them.
    pub scale: u32,
    pub stretches: Vec<Stretch>,
    /// In all of them, sends and receives too.
    pub total_ns: u64,
}

#[derive(Clone, Copy, Default)]
pub struct Stretch {
    /// In those that end on no rank before all have begun.
    pub inside_ns: u64,
    /// By the rank's own clock. Both are 0 if none was timed.
    pub start_ns: u64,
    pub end_ns: u64,
}

impl Stretch {
    fn join(self, next: Self) -> Self {
        let start_ns = if self.end_ns == 0 { next.start_ns } else { self.start_ns };
        Self {
            inside_ns: self.inside_ns.saturating_add(next.inside_ns),
            start_ns,
            end_ns: self.end_ns.max(next.end_ns),
        }
    }
}

impl Pace {
    pub fn add(&mut self, index: u64, start_ns: u64, end_ns: u64) {
        while index >> self.scale >= MAX_STRETCHES as u64 {
            self.widen();
        }
        let place = (index >> self.scale) as usize;
        self.stretches.resize(self.stretches.len().max(place + 1), Stretch::default());
        let inside_ns = end_ns.saturating_sub(start_ns);
        self.stretches[place] = self.stretches[place].join(Stretch { inside_ns, start_ns, end_ns });
    }

    pub fn widen(&mut self) {
        let pairs = self.stretches.chunks(2);
        self.stretches = pairs.map(|pair| pair[0].join(pair.get(1).copied().unwrap_or_default())).collect();
        self.scale += 1;
    }
}
