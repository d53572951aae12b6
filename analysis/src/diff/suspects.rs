//! What differs between runs of many a healthy program, and so counts only if the results do not speak against it.
//!
//! A struct that a kernel takes by value holds whatever lay on the stack, as padding or as a member that the kernel
//! sets itself. And a framework's allocator hands out whichever of its free blocks comes first in a hash table.

use super::matching::Mismatch;
use super::side::Record;
use super::token::{Target, Token};
use hiptape_formats::ids::Seq;
use rustc_hash::{FxHashMap, FxHashSet};
use std::ops::Range;

/// Where Linux puts a process's heap, libraries and stacks, differently in each run.
const HOST_ADDRESSES: Range<u64> = 0x5500_0000_0000..0x8000_0000_0000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// One word of one type of struct, by a digest.
    Member(u64),
    /// Any argument that points into another allocation, or elsewhere in one.
    Buffer,
}

#[derive(Default)]
struct Suspect {
    /// The first call in which it differed.
    first: Option<Mismatch>,
    /// It has held an address of the host's own, which is how stale bytes look.
    looks_stale: bool,
    /// The first result that can depend on that call, and was the same in both traces.
    same_result: Option<Seq>,
}

#[derive(Default)]
pub struct Suspects {
    suspects: FxHashMap<Kind, Suspect>,
    /// Those that differ, and have no same result yet.
    unproven: Vec<Kind>,
    /// The identities of the objects and calls of the first trace that those can have affected.
    reached: FxHashSet<u64>,
    /// For a buffer of the first trace, the one that last took its place in the second, and in which call.
    stand_ins: FxHashMap<Target, (Target, u64)>,
    /// One has done so in two uses running, as when an allocator gave it out. A wrong argument is wrong once.
    is_renamed: bool,
}

impl Suspects {
    /// Returns whether the two records agree in this token, or it has become a suspect.
    pub fn excuses(&mut self, member: Option<Kind>, records: [&Record; 2], token: usize) -> bool {
        let tokens = records.map(|record| &record.tokens[token]);
        let is_allocation = |token: &&Token| matches!(token.target, Some(Target::Object(..) | Target::Lost));
        let is_hosts = |token: &&Token| !is_allocation(token) && HOST_ADDRESSES.contains(&token.number.unwrap_or(0));
        if let Some(member) = member.filter(|_| tokens.iter().any(is_hosts)) {
            self.suspects.entry(member).or_default().looks_stale = true;
        }
        if let [Some(a @ Target::Object(..)), Some(b)] = tokens.map(|token| token.target)
            && !self.is_renamed
        {
            let call = records[0].call;
            let last = if tokens[0].matches(tokens[1]) {
                self.stand_ins.remove(&a)
            } else {
                self.stand_ins.insert(a, (b, call))
            };
            self.is_renamed = last.is_some_and(|(stand_in, by)| stand_in == b && by != call);
        }
        if tokens[0].matches(tokens[1]) {
            return true;
        }
        let Some(kind) = tokens.iter().all(is_allocation).then_some(Kind::Buffer).or(member) else { return false };
        let suspect = self.suspects.entry(kind).or_default();
        if suspect.first.is_none() {
            suspect.first = Some(Mismatch { records: records.map(|record| Some(record.clone())), token });
            self.unproven.push(kind);
            self.reached.insert(records[0].call);
        }
        true
    }

    /// Takes a record of the first trace that agrees with its counterpart.
    pub fn follow(&mut self, record: &Record) {
        if self.unproven.is_empty() {
            return;
        }
        let objects = || record.tokens.iter().filter_map(Token::identity).chain([record.call]);
        if !objects().any(|object| self.reached.contains(&object)) {
            return;
        }
        self.reached.extend(objects());
        self.unproven.retain(|kind| {
            let suspect = self.suspects.get_mut(kind).expect("it has differed");
            suspect.same_result = Some(record.seq).filter(|seq| record.is_result && suspect.seq() <= Some(*seq));
            suspect.same_result.is_none()
        });
        if self.unproven.is_empty() {
            self.reached.clear();
        }
    }

    /// Takes the one that counts as the first difference, if any does. `other` is the first that is no suspect.
    pub fn take_culprit(&mut self, other: Option<&Mismatch>) -> Option<(Kind, Mismatch)> {
        let limit = other.map_or(Seq(u64::MAX), Mismatch::seq);
        // An argument can change results, but it is no reason for another call or another upload.
        let can_be_cause = other.is_none_or(Mismatch::is_in_results);
        let counts = |kind: &Kind, suspect: &Suspect| {
            let is_cleared = suspect.looks_stale || suspect.same_result.is_some_and(|same| same < limit);
            let is_sure = *kind == Kind::Buffer && !self.is_renamed;
            suspect.seq().is_some_and(|seq| seq <= limit) && (is_sure || can_be_cause && !is_cleared)
        };
        let counting = self.suspects.iter_mut().filter(|(kind, suspect)| counts(kind, suspect));
        let (kind, culprit) = counting.min_by_key(|(_, suspect)| suspect.place())?;
        Some((*kind, culprit.first.take()?))
    }

    /// The first that does not look uninitialised, or else the first.
    pub fn likeliest_member(&self) -> Option<&Mismatch> {
        let members = self.suspects.iter().filter(|(kind, suspect)| **kind != Kind::Buffer && suspect.first.is_some());
        members.min_by_key(|(_, suspect)| (suspect.looks_stale, suspect.place()))?.1.first.as_ref()
    }

    pub fn first_buffer(&self) -> Option<&Mismatch> {
        self.suspects.get(&Kind::Buffer)?.first.as_ref()
    }
}

impl Suspect {
    fn seq(&self) -> Option<Seq> {
        self.first.as_ref().map(Mismatch::seq)
    }

    fn place(&self) -> Option<(Seq, usize)> {
        self.first.as_ref().map(|first| (first.seq(), first.token))
    }
}
