//! Decides by the results whether a suspect counts as a difference.

use super::side::Record;
use super::suspects::{Doubt, is_allocation, looks_stale};
use super::token::{Target, Token};
use hiptape_formats::ids::Seq;
use rustc_hash::{FxHashMap, FxHashSet};

pub struct Mismatch {
    /// One is `None` if its trace has nothing in the other's place.
    pub records: [Option<Record>; 2],
    pub token: usize,
}

impl Mismatch {
    /// In the first trace that has a record.
    pub fn seq(&self) -> Seq {
        self.records.iter().flatten().next().expect("one side has a record").seq
    }

    pub fn is_in_results(&self) -> bool {
        self.records.iter().flatten().any(|record| record.is_result)
    }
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
    suspects: FxHashMap<Doubt, Suspect>,
    /// Those that differ, and have no same result yet.
    unproven: Vec<Doubt>,
    /// The identities of the objects and calls of the first trace that those can have affected.
    reached: FxHashSet<u64>,
    /// For a buffer of the first trace, the one that last took its place in the second, and in which call.
    stand_ins: FxHashMap<Target, (Target, u64)>,
    /// One has done so in two uses running, as when an allocator gave it out. A wrong argument is wrong once.
    is_renamed: bool,
}

impl Suspects {
    /// Returns whether the two records agree in this token, or it has become a suspect.
    pub fn excuses(&mut self, member: Option<Doubt>, records: [&Record; 2], token: usize) -> bool {
        let tokens = records.map(|record| &record.tokens[token]);
        if let Some(member) = member.filter(|_| tokens.into_iter().any(looks_stale)) {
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
        let Some(kind) = tokens.into_iter().all(is_allocation).then_some(Doubt::Buffer).or(member) else {
            return false;
        };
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
    pub fn take_culprit(&mut self, other: Option<&Mismatch>) -> Option<(Doubt, Mismatch)> {
        let limit = other.map_or(Seq(u64::MAX), Mismatch::seq);
        // An argument can change results, but it is no reason for another call or another upload.
        let can_be_cause = other.is_none_or(Mismatch::is_in_results);
        let counts = |kind: &Doubt, suspect: &Suspect| {
            let is_cleared = suspect.looks_stale || suspect.same_result.is_some_and(|same| same < limit);
            let is_sure = *kind == Doubt::Buffer && !self.is_renamed;
            suspect.seq().is_some_and(|seq| seq <= limit) && (is_sure || can_be_cause && !is_cleared)
        };
        let counting = self.suspects.iter_mut().filter(|(kind, suspect)| counts(kind, suspect));
        let (kind, culprit) = counting.min_by_key(|(_, suspect)| suspect.place())?;
        Some((*kind, culprit.first.take()?))
    }

    /// The first that does not look uninitialised, or else the first.
    pub fn likeliest_member(&self) -> Option<&Mismatch> {
        let members = self.suspects.iter().filter(|(kind, suspect)| **kind != Doubt::Buffer && suspect.first.is_some());
        members.min_by_key(|(_, suspect)| (suspect.looks_stale, suspect.place()))?.1.first.as_ref()
    }

    pub fn first_buffer(&self) -> Option<&Mismatch> {
        self.suspects.get(&Doubt::Buffer)?.first.as_ref()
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
