//! Enough of a trace's collectives to find any of them again, and to line its clock up with another rank's.

use hiptape_analysis::follow::{Channel, Numbered, Seen};
use hiptape_formats::ids::Seq;
use std::collections::BTreeMap;

const MARK_EVERY: u64 = 1 << 10;
const MAX_ENDS: usize = 1 << 10;

#[derive(Clone, Default)]
pub struct Collectives {
    /// For each channel and rank, the calls that launched its first and every so many after that.
    marks: BTreeMap<(Channel, u32), Vec<Seq>>,
    /// When some of those ended that end on all ranks at once.
    ends: BTreeMap<(Channel, u64), u64>,
}

/// When a collective ended, if it does so on all ranks at once and this call's work ran it.
pub fn common_end_ns(seen: &Seen, numbered: &Numbered) -> Option<u64> {
    let (work, _) = seen.exchanges.carried.iter().find(|(_, it)| it == numbered)?;
    let ran = seen.work.get(*work)?.ran_ns.as_ref()?;
    numbered.request.collective.operation.is_barrier().then_some(ran.end)
}

impl Collectives {
    pub(super) fn add(&mut self, seen: &Seen) {
        for numbered in &seen.exchanges.launched {
            if let Some((channel, _)) = numbered.id().filter(|(_, number)| number % MARK_EVERY == 1) {
                let seq = if numbered.request.group.is_some() { numbered.request.seq } else { seen.call.seq };
                self.marks.entry((channel, numbered.request.collective.member.rank)).or_default().push(seq);
            }
        }
        for (_, numbered) in &seen.exchanges.carried {
            let id = numbered.id().filter(|(_, number)| number.is_power_of_two() && self.ends.len() < MAX_ENDS);
            self.ends.extend(id.and_then(|id| Some((id, common_end_ns(seen, numbered)?))));
        }
    }

    pub fn ranks(&self, channel: Channel) -> impl Iterator<Item = u32> {
        self.marks.range((channel, 0)..=(channel, u32::MAX)).map(|((_, rank), _)| *rank)
    }

    /// A call that is not after any with a part in that collective.
    pub fn before(&self, (channel, number): (Channel, u64), rank: u32) -> Seq {
        let marks = self.marks.get(&(channel, rank)).map_or(&[][..], Vec::as_slice);
        marks.iter().take(number.div_ceil(MARK_EVERY) as usize).next_back().copied().unwrap_or_default()
    }

    /// What to add to a time of this trace's to get the other's, if they share a collective.
    pub fn lag_behind(&self, other: &Self) -> Option<i128> {
        let lag = |(id, end_ns): (_, &u64)| Some(i128::from(*other.ends.get(id)?) - i128::from(*end_ns));
        let mut lags: Vec<_> = self.ends.iter().filter_map(lag).collect();
        lags.sort_unstable();
        lags.get(lags.len() / 2).copied()
    }
}
