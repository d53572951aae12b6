//! Holds the ranks' parts against each other as their traces are read. Each channel keeps one copy of what was launched
//! in it, until its last rank has been read.

use super::log::Record;
use super::part::{Pace, Part, Signature};
use super::rank::{Rank, RankId};
use crate::follow::{Channel, Traffic};
use hiptape_formats::ranges::Ranges;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::ops::Range;

/// So many are compared to tell a skipped collective from another one.
const WINDOW: usize = 8;

#[derive(Default)]
pub struct Ledger {
    pub ranks: Vec<Rank>,
    pub communicators: FxHashMap<u64, Communicator>,
    pub channels: FxHashMap<Channel, Tally>,
}

#[derive(Default)]
pub struct Communicator {
    /// The largest that any rank gave.
    pub size: u32,
    /// Each with the index of its seat.
    pub members: Vec<(RankId, usize)>,
    pub paces: Vec<(RankId, Pace)>,
}

#[derive(Default)]
pub struct Tally {
    pub counts: Vec<(RankId, u64)>,
    pub proved: u64,
    comparison: Option<Box<Comparison>>,
}

#[derive(Default)]
struct Comparison {
    /// What the ranks that were read first launched, in runs by their first indices.
    common: BTreeMap<u64, Vec<Signature>>,
    /// Where the traces begin that do so at a checkpoint.
    firsts: FxHashMap<RankId, u64>,
    /// Where a rank departs from that, and what it launched from there on.
    departures: FxHashMap<RankId, (u64, Vec<Signature>)>,
    /// The same where only a type differs.
    retypings: FxHashMap<RankId, (u64, Vec<Signature>)>,
}

/// The first place in a channel at which ranks launched different things.
pub struct Disagreement {
    pub index: u64,
    /// The ranks that launched the same there, each with what the first of them went on to launch. The most first.
    pub camps: Vec<(Vec<RankId>, Vec<Signature>)>,
    /// Only the types differ, and RCCL moves the same bytes either way.
    pub is_harmless: bool,
}

impl Ledger {
    pub fn add(&mut self, Record { rank, parts, paces, .. }: Record) {
        let id = RankId(self.ranks.len());
        for (index, seat) in rank.seats.iter().enumerate() {
            let communicator = self.communicators.entry(seat.member.key).or_default();
            communicator.size = communicator.size.max(seat.member.size);
            communicator.members.push((id, index));
        }
        paces.into_iter().for_each(|(key, pace)| self.communicators.entry(key).or_default().paces.push((id, pace)));
        for (channel, part) in parts {
            let size = match channel.traffic {
                Traffic::Pair { .. } | Traffic::Parts { .. } => 2,
                _ => self.communicators.get(&channel.key).map_or(0, |communicator| communicator.size as usize),
            };
            self.channels.entry(channel).or_default().add(id, part, size);
        }
        self.ranks.push(rank);
    }

    /// Traces are read in any order, and nothing that is reported may depend on that.
    pub fn order_of(&self, id: RankId) -> impl Ord + use<> {
        (self.ranks[id.0].file, id)
    }

    /// The ranks of a channel that have a trace, and whether those are all.
    pub fn participants(&self, channel: Channel) -> (Vec<RankId>, bool) {
        let Some(Communicator { size, members, .. }) = self.communicators.get(&channel.key) else {
            return (Vec::new(), false);
        };
        match channel.traffic {
            Traffic::Pair { .. } | Traffic::Parts { .. } if self.channels[&channel].counts.len() == 2 => {
                (self.channels[&channel].counts.iter().map(|(id, _)| *id).collect(), true)
            }
            Traffic::Pair { from, to } | Traffic::Parts { from, to } => {
                let is_one = |(id, seat): &&(RankId, usize)| {
                    let member = self.ranks[id.0].seats[*seat].member;
                    member.size > 0 && [from, to].contains(&member.rank)
                };
                let ids: Vec<_> = members.iter().filter(is_one).map(|(id, _)| *id).collect();
                let is_all = ids.len() == 2;
                (ids, is_all)
            }
            _ => (members.iter().map(|(id, _)| *id).collect(), members.len() >= *size as usize),
        }
    }
}

impl Comparison {
    fn common(&self, indices: Range<u64>) -> impl Iterator<Item = (u64, Signature)> {
        let first = self.common.range(..=indices.start).next_back().map_or(indices.start, |(start, _)| *start);
        self.common.range(first..indices.end.max(first)).flat_map(move |(&start, run)| {
            let skipped = indices.start.saturating_sub(start);
            (start + skipped..indices.end).zip(run.iter().skip(skipped as usize).copied())
        })
    }

    /// Takes in those of a rank's that no other rank had.
    fn extend(&mut self, first: u64, signatures: &[Signature]) {
        let known: Ranges = self.common.iter().map(|(&start, run)| start..start + run.len() as u64).collect();
        for new in known.outside(first..first + signatures.len() as u64) {
            self.common.insert(new.start, signatures[(new.start - first) as usize..(new.end - first) as usize].into());
        }
    }
}

impl Tally {
    fn add(&mut self, id: RankId, Part { first, signatures, proved }: Part, size: usize) {
        let count = first + signatures.len() as u64;
        self.counts.push((id, count));
        self.proved = self.proved.max(proved);
        let comparison = &mut **self.comparison.get_or_insert_default();
        comparison.firsts.extend((first > 0).then_some((id, first)));
        let departure = |differs: fn(Signature, Signature) -> bool| {
            let own = |index: u64| &signatures[(index - first) as usize..];
            let (index, _) = comparison.common(first..count).find(|&(index, common)| differs(common, own(index)[0]))?;
            Some((id, (index, own(index).iter().take(WINDOW).copied().collect())))
        };
        let (retyping, departure) = (departure(|a, b| a != b), departure(|a, b| a.needed() != b.needed()));
        comparison.retypings.extend(retyping);
        match departure {
            Some(departure) => {
                comparison.extend(first, &signatures[..(departure.1.0 - first) as usize]);
                comparison.departures.extend([departure]);
            }
            None => comparison.extend(first, &signatures),
        }
        if self.counts.len() == size && comparison.retypings.is_empty() {
            self.comparison = None;
        }
    }

    pub fn disagreement(&self) -> Option<Disagreement> {
        let comparison @ Comparison { firsts, departures, retypings, .. } = self.comparison.as_deref()?;
        let is_harmless = departures.is_empty();
        let (departures, shown): (_, fn(Signature) -> Signature) =
            if is_harmless { (retypings, |it| it) } else { (departures, Signature::needed) };
        let index = departures.values().map(|(index, _)| *index).min()?;
        let mut camps: Vec<(Vec<RankId>, Vec<Signature>)> = Vec::new();
        let has_it = |(id, count): &&(RankId, u64)| (firsts.get(id).copied().unwrap_or(0)..*count).contains(&index);
        for &(id, count) in self.counts.iter().filter(has_it) {
            let (until, own) = departures.get(&id).map_or((count, &[][..]), |(at, own)| (*at, own));
            let common = comparison.common(index..until).map(|(_, signature)| signature);
            let window: Vec<_> = common.chain(own.iter().copied()).take(WINDOW).map(shown).collect();
            match camps.iter_mut().find(|(_, other)| other[0] == window[0]) {
                Some((ids, _)) => ids.push(id),
                None => camps.push((vec![id], window)),
            }
        }
        camps.sort_by_key(|(ids, window)| (std::cmp::Reverse(ids.len()), window[0]));
        Some(Disagreement { index, camps, is_harmless })
    }
}
