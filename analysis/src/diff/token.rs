//! Values in a form that is the same in every run of a program, wherever its memory lay.

use crate::follow::Process;
use hiptape_formats::bytes::word;
use hiptape_formats::ids::{HandleTypeId, Seq};
use hiptape_state::pointers;
use rustc_hash::{FxHashMap, FxHashSet};
use std::hash::{Hash, Hasher};
use std::ops::Range;
use xxhash_rust::xxh3::Xxh3Default;

/// No allocation is larger, so a trace that says so costs no more time.
const MAX_REGIONS: usize = 1 << 10;

pub fn digest(value: impl Hash) -> u64 {
    let mut hasher = Xxh3Default::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// What a handle or an address stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    /// An allocation, by the place of its creation among its thread's calls, and an offset in it.
    Object(u64, u64),
    /// A stream, an event or the like, in the same way.
    Handle(u64),
    /// An object that has ended, or whose creation was not compared. It can be any.
    Lost,
    /// The program's own memory.
    Elsewhere,
    /// The digest of bytes, with each pointer among them replaced by its target.
    Bytes(u64),
}

/// A word of no known type can be both a number and an address.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Token {
    pub number: Option<u64>,
    pub target: Option<Target>,
}

impl Token {
    pub fn number(number: u64) -> Self {
        Self { number: Some(number), target: None }
    }

    pub fn target(target: Target) -> Self {
        Self { number: None, target: Some(target) }
    }

    pub fn identity(&self) -> Option<u64> {
        match self.target? {
            Target::Object(identity, _) | Target::Handle(identity) => Some(identity),
            _ => None,
        }
    }

    pub fn matches(&self, other: &Self) -> bool {
        self.number.is_some() && self.number == other.number
            || self.target.zip(other.target).is_some_and(|(a, b)| a == b || a == Target::Lost || b == Target::Lost)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum IdentityKey {
    Allocation(u64),
    Handle(HandleTypeId, u64),
}

/// One process's objects. Their short names would not do: threads race for the numbers.
#[derive(Default)]
pub struct Identities {
    /// The call that created each, and its identity.
    objects: FxHashMap<IdentityKey, (Seq, u64)>,
    /// The high halves of the addresses that it is known to have used.
    regions: FxHashSet<u64>,
}

impl Identities {
    pub fn saw_address(&mut self, address: u64) {
        self.regions.insert(address >> 32);
    }

    pub fn allocated(&mut self, range: Range<u64>, by: Seq, identity: Option<u64>) {
        self.regions.extend((range.start >> 32..=range.end >> 32).take(MAX_REGIONS));
        self.objects.extend(identity.map(|identity| (IdentityKey::Allocation(range.start), (by, identity))));
    }

    pub fn created(&mut self, ty: HandleTypeId, value: u64, by: Seq, identity: u64) {
        self.objects.insert(IdentityKey::Handle(ty, value), (by, identity));
    }

    fn object(&self, key: IdentityKey, created_by: Seq, target: impl FnOnce(u64) -> Target) -> Target {
        let known = self.objects.get(&key).filter(|(by, _)| *by == created_by);
        known.map_or(Target::Lost, |&(_, identity)| target(identity))
    }

    pub fn handle(&self, process: &Process, ty: HandleTypeId, value: u64, at_ns: u64) -> Token {
        match process.handles.get(ty, value, at_ns) {
            Some(handle) => {
                Token::target(self.object(IdentityKey::Handle(ty, value), handle.created_by, Target::Handle))
            }
            // Null, and the default streams.
            None if value <= 2 => Token::number(value),
            None => Token::target(Target::Elsewhere),
        }
    }

    pub fn locate(&self, process: &Process, address: u64, at_ns: u64) -> Target {
        let address = process.state.allocations.unalias(address);
        match process.allocation(address, at_ns) {
            Some((_, true)) => Target::Lost,
            Some((made, false)) => {
                let start = made.allocation.address;
                self.object(IdentityKey::Allocation(start), made.by, |identity| {
                    Target::Object(identity, address - start)
                })
            }
            None => Target::Elsewhere,
        }
    }

    pub fn pointer(&self, process: &Process, address: u64, at_ns: u64) -> Token {
        if address == 0 { Token::number(0) } else { Token::target(self.locate(process, address, at_ns)) }
    }

    #[inline]
    pub fn word(&self, process: &Process, word: u64, at_ns: u64) -> Token {
        let is_address = (1..1 << 15).contains(&(word >> 32)) && self.regions.contains(&(word >> 32));
        Token { number: Some(word), target: is_address.then(|| self.locate(process, word, at_ns)) }
    }

    /// A token for each word of a struct, in which a pointer can lie across two.
    pub fn packed_words(&self, process: &Process, bytes: &[u8], at_ns: u64) -> Vec<Token> {
        let mut replaced = bytes.to_vec();
        for (at, address) in pointers::packed(bytes).filter(|(at, _)| at % 8 != 0) {
            if let Some(target @ Target::Object(..)) = self.word(process, address, at_ns).target {
                replaced[at..at + 8].copy_from_slice(&digest(target).to_le_bytes());
            }
        }
        let token = |(own, replaced): (&[u8], &[u8])| {
            let token = self.word(process, word(own), at_ns);
            Token { target: token.target.or((own != replaced).then(|| Target::Bytes(word(replaced)))), ..token }
        };
        bytes.chunks(8).zip(replaced.chunks(8)).map(token).collect()
    }

    pub fn bytes(&self, process: &Process, bytes: &[u8], at_ns: u64) -> Token {
        let (mut replaced, hash) = (None, xxhash_rust::xxh3::xxh3_64);
        for (index, bytes_of_word) in bytes.chunks_exact(8).enumerate() {
            if let Some(target) = self.word(process, word(bytes_of_word), at_ns).target {
                let copy = replaced.get_or_insert_with(|| bytes.to_vec());
                copy[8 * index..][..8].copy_from_slice(&digest(target).to_le_bytes());
            }
        }
        let number = hash(bytes);
        Token { number: Some(number), target: Some(Target::Bytes(replaced.as_deref().map_or(number, hash))) }
    }
}
