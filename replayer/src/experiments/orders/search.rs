//! Delays each party in turn, and narrows a result that changes down to two items.

use super::items::{Item, ItemId, Party};
use super::runs::{Key, Run};
use super::schedules::{self, Schedule};
use super::timeline::Timeline;
use crate::controller::attempts::Replay;
use crate::controller::verdict::Tally;
use crate::protocol::sequence::{Sequence, WorkId};
use rustc_hash::FxHashSet;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;
use xxhash_rust::xxh3::xxh3_64;

/// How often each of the two orders must give its result again.
pub const REPEATS: u32 = 3;
/// So many pairs that are given the same address get a replay of their own.
const MAX_SWAPS: usize = 16;

/// Why a search has no answer.
pub enum Halt {
    Failed(anyhow::Error),
    OutOfTime,
    Outlasted(WorkId),
    Refused(WorkId),
}

/// Two items that nothing orders, and whose order decides a result.
pub struct Pair {
    pub first: ItemId,
    pub second: ItemId,
    pub key: Key,
    /// The GPU faults unless the second goes ahead.
    pub faults_as_queued: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Variation {
    InOneOrder,
    InLastDigits,
}

/// What a search has learnt, whether or not it came to its end.
#[derive(Default)]
pub struct Progress {
    pub replays: u32,
    /// That of the first replay, with the work in the order of its calls.
    pub tally: Option<Tally>,
    pub delayed: Vec<Party>,
    pub varying: BTreeMap<Key, Variation>,
    /// A result that changes with the order, while it is being narrowed down.
    pub suspect: Option<Key>,
    pub doubt: Option<String>,
}

pub struct Search<'a, 'b> {
    pub replay: &'a mut Replay<'b>,
    pub timeline: &'a Timeline,
    pub deadline: Option<Instant>,
    pub progress: &'a mut Progress,
}

impl Search<'_, '_> {
    pub fn find(&mut self) -> Result<Option<Pair>, Halt> {
        let items = &self.timeline.items;
        let (queued, parties) =
            (schedules::as_queued(items), BTreeSet::from_iter(items.iter().flat_map(Item::parties)));
        // Two streams that share a workspace compute the right thing in either order, unless their work is mixed.
        let mut kinds = FxHashSet::default();
        let clashes =
            parties.iter().flat_map(|&party| schedules::clashes(items, party, &schedules::delaying(items, party)));
        let swaps = clashes.filter(|pair| kinds.insert(pair.map(|id| items[id].accesses.kernel))).take(MAX_SWAPS);
        let swaps = swaps.map(|pair| (Party::One(pair[0]), schedules::swapping(items, &queued, pair)));
        let delays = parties.iter().chain(&[Party::All]).map(|&party| (party, schedules::delaying(items, party)));

        let digest = |schedule: &Schedule| xxh3_64(&Vec::from_iter(schedule.iter().flat_map(|id| id.to_le_bytes())));
        let (mut tried, mut usual) = (FxHashSet::from_iter([digest(&queued)]), None);
        for (party, delayed) in swaps.chain(delays) {
            if !tried.insert(digest(&delayed)) {
                self.progress.delayed.extend((delayed != queued).then_some(party));
                continue;
            }
            let usual = match &mut usual {
                Some(usual) => usual,
                none => none.insert(self.run_twice(&queued)?),
            };
            let run = self.run(&delayed)?;
            self.progress.delayed.push(party);
            if let Some(pair) = self.explain(usual, &run, (&queued, &delayed))? {
                return Ok(Some(pair));
            }
        }
        Ok(None)
    }

    fn run(&mut self, schedule: &[ItemId]) -> Result<Run, Halt> {
        if self.deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            return Err(Halt::OutOfTime);
        }
        let sequence =
            Sequence { held: schedules::held(&self.timeline.items, schedule), loose: self.timeline.loose.clone() };
        let (run, tally) = Run::of(self.replay, sequence).map_err(Halt::Failed)?;
        self.progress.replays += 1;
        if let Some(halt) = run.outlasted.map(Halt::Outlasted).or(run.refused.map(Halt::Refused)) {
            return Err(halt);
        }
        self.progress.tally.get_or_insert(tally);
        self.progress.doubt = self.progress.doubt.take().or_else(|| run.doubt.clone());
        Ok(run)
    }

    /// Notes what varies by itself.
    fn run_twice(&mut self, schedule: &[ItemId]) -> Result<Run, Halt> {
        let (first, second) = (self.run(schedule)?, self.run(schedule)?);
        self.progress.varying.extend(first.differences(&second).into_iter().map(|key| (key, Variation::InOneOrder)));
        Ok(first)
    }

    /// Looks for the cause of the first difference that is not known to vary.
    fn explain(&mut self, usual: &Run, run: &Run, orders: (&[ItemId], &[ItemId])) -> Result<Option<Pair>, Halt> {
        let mut keys = usual.differences(run);
        keys.retain(|key| !self.progress.varying.contains_key(key));
        // A sum of floats that several streams add to has other last digits in each order, in a correct program.
        let rounded = keys.extract_if(.., |key| usual.is_close(*key) && run.is_close(*key));
        self.progress.varying.extend(rounded.map(|key| (key, Variation::InLastDigits)));
        let Some(&key) = keys.first() else { return Ok(None) };
        self.progress.suspect = Some(key);
        let pair = self.narrow(key, usual, orders)?;
        self.progress.suspect = None;
        // The later results may follow from this one.
        self.progress.varying.extend(keys.into_iter().map(|key| (key, Variation::InOneOrder)));
        Ok(pair)
    }

    /// A step at which the result changes, given that it is the usual one at step 0 and another at `last`.
    fn bisect(
        &mut self,
        (key, usual): (Key, &Run),
        mut last: usize,
        at_step: &dyn Fn(usize) -> Schedule,
    ) -> Result<usize, Halt> {
        let mut first = 0;
        let (mut same, mut other) = (at_step(first), at_step(last));
        while last - first > 1 {
            let middle = first.midpoint(last);
            let schedule = at_step(middle);
            if schedule == same || schedule != other && self.run(&schedule)?.value(key) == usual.value(key) {
                (first, same) = (middle, schedule);
            } else {
                (last, other) = (middle, schedule);
            }
        }
        Ok(first)
    }

    fn narrow(
        &mut self,
        key: Key,
        usual: &Run,
        (queued, delayed): (&[ItemId], &[ItemId]),
    ) -> Result<Option<Pair>, Halt> {
        let place = self.bisect((key, usual), queued.len(), &|count| schedules::up_to(delayed, queued, count))?;
        let (second, behind) = (queued[place], schedules::up_to(delayed, queued, place));
        let overtaken = delayed.iter().skip_while(|&&id| id != second).filter(|&&id| id < second).count();
        let passed = self.bisect((key, usual), overtaken, &|count| schedules::overtaking(&behind, place, count))?;
        // These differ only in the order of two neighbours.
        let orders = [passed, passed + 1].map(|count| schedules::overtaking(&behind, place, count));
        let other = self.run(&orders[1])?.value(key);
        for _ in 0..REPEATS {
            let is_steady = other.is_some()
                && other != usual.value(key)
                && self.run(&orders[0])?.value(key) == usual.value(key)
                && self.run(&orders[1])?.value(key) == other;
            if !is_steady {
                return Ok(None);
            }
        }
        let first = behind[place - passed - 1];
        Ok(Some(Pair { first, second, key, faults_as_queued: usual.has_faulted }))
    }
}
