//! Works out who was waiting for whom. It lets the unfinished collectives run, on paper, until none can.

use super::ledger::Ledger;
use super::rank::{Queued, RankId};
use crate::follow::{Channel, Traffic};
use hiptape_state::Stream;
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, VecDeque};

type Place = (Channel, u64);

/// A place in a channel that some ranks have got to, and others have not.
pub struct Wait {
    pub channel: Channel,
    pub index: u64,
    pub waiters: Vec<RankId>,
    pub laggards: Vec<RankId>,
}

pub struct Standstill<'a> {
    pub waits: Vec<Wait>,
    /// For each rank, the collectives at the front of its streams that cannot run.
    pub fronts: Vec<Vec<&'a Queued>>,
}

/// One stream's collectives.
type Queue<'a> = (RankId, VecDeque<&'a Queued>);

impl<'a> Standstill<'a> {
    pub fn of(ledger: &'a Ledger) -> Self {
        let mut queues: Vec<Queue> = Vec::new();
        let mut holders: FxHashMap<Place, usize> = FxHashMap::default();
        for (id, rank) in (0..).map(RankId).zip(&ledger.ranks) {
            let mut streams: BTreeMap<Option<Stream>, VecDeque<&Queued>> = BTreeMap::new();
            for queued in rank.pending.iter().filter(|it| it.index >= ledger.channels[&it.channel].proved) {
                streams.entry(queued.run.as_ref().map(|(stream, _)| *stream)).or_default().push_back(queued);
                *holders.entry((queued.channel, queued.index)).or_default() += 1;
            }
            queues.extend(streams.into_values().map(|queue| (id, queue)));
        }
        let stuck = run(ledger, &mut queues, &holders);
        let (mut fronts, mut behind) = (vec![Vec::new(); ledger.ranks.len()], FxHashMap::default());
        for ((id, queue), front) in queues.iter().zip(stuck) {
            fronts[id.0].extend(front);
            for queued in queue {
                behind
                    .entry((*id, queued.channel))
                    .and_modify(|it| *it = queued.index.min(*it))
                    .or_insert(queued.index);
            }
        }
        let mut waits: Vec<_> =
            ledger.channels.keys().filter_map(|&channel| wait_in(ledger, channel, &behind)).collect();
        waits.sort_by_key(|wait| (std::cmp::Reverse(wait.waiters.len()), wait.channel));
        Self { waits, fronts }
    }
}

/// Takes from each queue all that has got to its front. Returns what of that cannot run.
fn run<'a>(ledger: &Ledger, queues: &mut [Queue<'a>], holders: &FxHashMap<Place, usize>) -> Vec<Vec<&'a Queued>> {
    let mut limits = FxHashMap::default();
    let mut can_run = |&(channel, index): &Place| {
        index
            < *limits.entry(channel).or_insert_with(|| {
                let ((ranks, is_all), tally) = (ledger.participants(channel), &ledger.channels[&channel]);
                let clash = tally.disagreement().filter(|it| !it.is_harmless).map(|it| it.index);
                let least = tally.counts.iter().map(|(_, count)| *count).chain(clash).min().unwrap_or(0);
                if is_all && tally.counts.len() >= ranks.len() { least } else { 0 }
            })
    };
    let mut fronts: Vec<Vec<&Queued>> = vec![Vec::new(); queues.len()];
    let mut arrivals: FxHashMap<Place, Vec<usize>> = FxHashMap::default();
    let mut free: Vec<usize> = (0..queues.len()).collect();
    while let Some(next) = free.pop() {
        let queue = &mut queues[next].1;
        let Some(batch) = queue.front().map(|first| first.batch) else { continue };
        fronts[next].extend(std::iter::from_fn(|| queue.pop_front_if(|queued| queued.batch == batch)));
        for place in fronts[next].iter().map(|queued| (queued.channel, queued.index)).collect::<Vec<_>>() {
            let arrived = arrivals.entry(place).or_default();
            arrived.push(next);
            if arrived.len() == holders[&place] && can_run(&place) {
                for &holder in &*arrived {
                    fronts[holder].retain(|queued| (queued.channel, queued.index) != place);
                    free.extend(fronts[holder].is_empty().then_some(holder));
                }
            }
        }
    }
    fronts
}

/// `behind` has the first of each rank's collectives in a channel that is queued behind another which cannot run.
fn wait_in(ledger: &Ledger, channel: Channel, behind: &FxHashMap<(RankId, Channel), u64>) -> Option<Wait> {
    (!matches!(channel.traffic, Traffic::Parts { .. })).then_some(())?;
    let tally = &ledger.channels[&channel];
    let counts: FxHashMap<_, _> = tally.counts.iter().copied().collect();
    let reached = |id: RankId| behind.get(&(id, channel)).or(counts.get(&id)).copied().unwrap_or(0);
    // A trace that lacks what others have finished tells nothing of what came after.
    let mut ranks = ledger.participants(channel).0;
    ranks.retain(|&id| reached(id) >= tally.proved);
    ranks.sort_by_key(|&id| ledger.order_of(id));
    let index = ranks.iter().map(|&id| reached(id)).min()?;
    let (laggards, waiters): (Vec<_>, Vec<_>) = ranks.iter().partition(|&&id| reached(id) == index);
    let follows_clash = tally.disagreement().is_some_and(|it| !it.is_harmless && it.index < index);
    (!waiters.is_empty() && !follows_clash).then_some(Wait { channel, index, waiters, laggards })
}
