//! Reads two traces side by side, and pairs the records of each lane.

use super::lanes::Lane;
use super::side::{Record, Side};
use super::token::digest;
use super::weighing::{Mismatch, Suspects};
use hiptape_formats::ids::Seq;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::VecDeque;

#[derive(Default)]
pub struct Matcher {
    /// The records that wait for their counterparts, and the side that they are from.
    waiting: FxHashMap<Lane, (usize, VecDeque<Record>)>,
    counts: [usize; 2],
    /// The first that is no suspect.
    pub first: Option<Mismatch>,
    pub suspects: Suspects,
    /// How many pairs of calls were compared.
    pub calls: u64,
    /// Values that differ before this call of the first trace are passed, there and wherever they differ again.
    from: Seq,
    passed: FxHashSet<u64>,
}

/// Reads as far as the first mismatch, and in any case until a call passes the filter.
pub fn run(sides: &mut [Side; 2], from: Seq) -> Matcher {
    let mut matcher = Matcher { from, ..Matcher::default() };
    while !matcher.is_settled() || !sides.iter().any(Side::has_calls) {
        let unread = (0..2).filter(|&side| !sides[side].is_done());
        let Some(side) = unread.min_by_key(|&side| matcher.counts[side]) else { break };
        sides[side].read_chunk(|record| matcher.take(side, record));
        matcher.give_up_on(sides);
    }
    matcher
}

impl Matcher {
    fn take(&mut self, side: usize, record: Record) {
        let lane = record.lane;
        let (waiting_side, queue) = self.waiting.entry(lane).or_insert((side, VecDeque::new()));
        let Some(other) = (*waiting_side != side).then(|| queue.pop_front()).flatten() else {
            self.counts[side] += 1;
            return queue.push_back(record);
        };
        self.counts[1 - side] -= 1;
        if queue.is_empty() {
            self.waiting.remove(&lane);
        }
        self.calls += u64::from(record.index == 0 && matches!(lane, Lane::Thread(..) | Lane::HostFunction(_)));
        let [a, b] = if side == 0 { [record, other] } else { [other, record] };
        let (common, mut members) = (a.tokens.len().min(b.tokens.len()), a.members.iter().peekable());
        let differs = |token: &usize| {
            let member = members.next_if(|(index, _)| index == token).map(|(_, member)| *member);
            if self.suspects.excuses(member, [&a, &b], *token) {
                return false;
            }
            // A call's first tokens are its name and, for a launch, its kernel.
            let value = digest((a.tokens[..2.min(*token)].iter().map(|it| it.number).collect::<Vec<_>>(), token));
            self.passed.extend((a.seq < self.from && *token > 0 && !a.is_result).then_some(value));
            !self.passed.contains(&value)
        };
        match (0..common).find(differs).or((a.tokens.len() != b.tokens.len()).then_some(common)) {
            Some(token) => self.consider(Mismatch { records: [Some(a), Some(b)], token }),
            None => self.suspects.follow(&a),
        }
    }

    /// Takes the records whose counterparts can no longer come.
    fn give_up_on(&mut self, sides: &[Side; 2]) {
        let can_come = |lane, side: &Side| !side.is_done() && side.threads.goes_on(lane, side.next);
        let alone: Vec<_> = self.waiting.extract_if(|&lane, (side, _)| !can_come(lane, &sides[1 - *side])).collect();
        for (lane, (side, mut queue)) in alone {
            self.counts[side] -= queue.len();
            let mut records = [None, None];
            records[side] = queue.pop_front();
            if !matches!(lane, Lane::Data(_)) {
                self.consider(Mismatch { records, token: 0 });
            }
        }
    }

    /// Whether a record comes before the first mismatch so far. The two traces' numbers drift apart, so they are
    /// compared across the traces only where that mismatch has no record on this side.
    fn is_earlier(&self, side: usize, record: &Record) -> bool {
        let first =
            self.first.as_ref().and_then(|first| first.records[side].as_ref().or(first.records[1 - side].as_ref()));
        first.is_none_or(|first| (record.seq, record.index) < (first.seq, first.index))
    }

    fn consider(&mut self, mismatch: Mismatch) {
        let is_shared = |side: &usize| self.first.as_ref().is_some_and(|first| first.records[*side].is_some());
        let own = (0..2).filter_map(|side| Some((side, mismatch.records[side].as_ref()?)));
        let (side, record) = own.min_by_key(|(side, _)| !is_shared(side)).expect("one side has a record");
        if self.is_earlier(side, record) {
            self.first = Some(mismatch);
        }
    }

    fn is_settled(&self) -> bool {
        self.first.is_some() && self.waiting.values().all(|(side, queue)| !self.is_earlier(*side, &queue[0]))
    }
}
