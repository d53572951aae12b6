//! Legal orders of the items that touch memory, and the orders between two of them.

use super::items::{Item, ItemId, Kind, Party};
use crate::protocol::sequence::{Spot, WorkId};
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, BTreeSet};

pub type Schedule = Vec<ItemId>;

/// Each item at its own spot.
pub fn as_queued(items: &[Item]) -> Schedule {
    (0..items.len()).filter(|&id| items[id].touches_memory()).collect()
}

struct Delay<'a> {
    items: &'a [Item],
    party: Party,
    /// For each item that has not happened, how many others it still waits for, and the items that wait for it.
    late: Vec<Option<(usize, Vec<ItemId>)>>,
    order: Schedule,
}

/// The party's work runs only when the program waits for it, and all other work as soon as it can. So whatever can
/// overtake that work does.
pub fn delaying(items: &[Item], party: Party) -> Schedule {
    let mut delay = Delay { items, party, late: vec![None; items.len()], order: Vec::new() };
    for (id, item) in items.iter().enumerate() {
        if !item.can_be_late() {
            delay.hasten(item.after.clone());
        }
        let mut count = 0;
        for &before in &item.after {
            if let Some((_, followers)) = &mut delay.late[before] {
                followers.push(id);
                count += 1;
            }
        }
        delay.late[id] = Some((count, Vec::new()));
        if count == 0 && !delay.is_delayed(id) {
            delay.run(id);
        }
    }
    delay.hasten((0..items.len()).collect());
    delay.order
}

impl Delay<'_> {
    fn is_delayed(&self, id: ItemId) -> bool {
        self.items[id].is_of(id, self.party)
    }

    /// Runs an item, and all that has waited only for that.
    fn run(&mut self, id: ItemId) {
        let mut ready = BTreeSet::from([id]);
        while let Some(id) = ready.pop_first() {
            let Some((_, followers)) = self.late[id].take() else { continue };
            self.order.extend(self.items[id].touches_memory().then_some(id));
            for follower in followers {
                let is_delayed = self.is_delayed(follower);
                if let Some((count, _)) = &mut self.late[follower] {
                    *count -= 1;
                    ready.extend((*count == 0 && !is_delayed).then_some(follower));
                }
            }
        }
    }

    /// Runs these, and no more of the party's work than they need.
    fn hasten(&mut self, mut wanted: Vec<ItemId>) {
        let mut needed = BTreeSet::new();
        while let Some(id) = wanted.pop() {
            if self.late[id].is_some() && needed.insert(id) {
                wanted.extend(&self.items[id].after);
            }
        }
        let mut depths = BTreeMap::new();
        for id in needed {
            let before = self.items[id].after.iter().filter_map(|before| depths.get(before));
            let takes_turns = self.party == Party::All && self.items[id].touches_memory();
            depths.insert(id, before.max().unwrap_or(&0) + usize::from(takes_turns));
        }
        BTreeSet::from_iter(depths.into_iter().map(|(id, depth)| (depth, id)))
            .into_iter()
            .for_each(|(_, id)| self.run(id));
    }
}

/// Each piece of the party's work with another that overtakes it in `delayed`, where both are given the same address
/// and one can write there. Of the party's, only the last to read and the last to write are looked at.
pub fn clashes(items: &[Item], party: Party, delayed: &[ItemId]) -> Vec<[ItemId; 2]> {
    let (mut places, mut last, mut found) = (vec![0; items.len()], FxHashMap::default(), Vec::new());
    delayed.iter().enumerate().for_each(|(place, &id)| places[id] = place);
    for (id, item) in items.iter().enumerate() {
        for &(address, writes) in &item.accesses.starts {
            let earlier = [(address, true), (address, !writes)].into_iter().filter_map(|key| last.get(&key).copied());
            found.extend(earlier.filter(|&first: &ItemId| places[id] < places[first]).map(|first| [first, id]));
            last.extend(item.is_of(id, party).then_some(((address, writes), id)));
        }
    }
    found
}

/// The second goes ahead of the first, and as little else changes as can be.
pub fn swapping(items: &[Item], queued: &[ItemId], [first, second]: [ItemId; 2]) -> Schedule {
    up_to(&delaying(items, Party::One(first)), queued, queued.partition_point(|&id| id <= second))
}

/// The first `count` items to be queued are in the order of `delayed`, and the rest follow as they were queued.
pub fn up_to(delayed: &[ItemId], queued: &[ItemId], count: usize) -> Schedule {
    let rest = &queued[count..];
    delayed.iter().filter(|id| rest.first().is_none_or(|first| *id < first)).chain(rest).copied().collect()
}

/// The item at `place` overtakes the `count` before it.
pub fn overtaking(schedule: &[ItemId], place: usize, count: usize) -> Schedule {
    let mut moved = schedule.to_vec();
    moved[place - count..=place].rotate_right(1);
    moved
}

/// The work that a worker must hold back, each with the spot of the last item to be queued of those that it follows.
pub fn held(items: &[Item], schedule: &[ItemId]) -> Vec<(WorkId, Spot)> {
    let (mut newest, mut held) = (0, Vec::new());
    for &id in schedule {
        let (item, work) = (&items[id], items[id].work());
        newest = newest.max(id);
        if matches!(item.kind, Kind::Movable { .. }) && (id < newest || work.seq != work.described_by) {
            held.push((work, items[newest].spot));
        }
    }
    held
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::sequence::Stage;
    use hiptape_formats::ids::Seq;
    use xxhash_rust::xxh3::xxh3_64_with_seed;

    const LANES: usize = 3;

    fn any_items(seed: u64) -> Vec<Item> {
        let (mut items, mut last) = (Vec::new(), [None; LANES]);
        for id in 0..24 {
            let dice = |salt: u8, sides: usize| xxh3_64_with_seed(&[id as u8, salt], seed) as usize % sides;
            let lane = dice(0, LANES);
            let other = (id > 0 && dice(1, 3) == 0).then(|| dice(2, id));
            let kind = [Kind::Wait, Kind::Fixed, Kind::Join].get(dice(3, 12)).copied();
            let (kind, seq) = (kind.unwrap_or(Kind::Movable { lane, branch: None }), Seq(id as u64));
            let after = last[lane].replace(id).into_iter().chain(other).collect();
            items.push(Item { kind, spot: (seq, Stage::Work), described_by: seq, after, accesses: Default::default() });
        }
        items
    }

    /// Whether `first` must have happened before `second` does.
    fn precedes(items: &[Item], first: ItemId, second: ItemId) -> bool {
        let mut is_after = vec![false; items.len()];
        is_after[first] = true;
        for id in first + 1..=second {
            let is_awaited = (first..id).any(|earlier| is_after[earlier] && !items[earlier].can_be_late());
            is_after[id] = is_awaited || items[id].after.iter().any(|&before| is_after[before]);
        }
        first < second && is_after[second]
    }

    fn assert_legal(items: &[Item], schedule: &[ItemId]) {
        assert_eq!(Vec::from_iter(BTreeSet::from_iter(schedule.iter().copied())), as_queued(items));
        for (place, &id) in schedule.iter().enumerate() {
            assert!(!schedule[place..].iter().any(|&later| precedes(items, later, id)), "{schedule:?} {items:?}");
        }
    }

    #[test]
    fn all_that_can_overtake_does_and_each_order_on_the_way_is_legal() {
        for (seed, lane) in (0..20).flat_map(|seed| (0..LANES).map(move |lane| (seed, lane))) {
            let (items, party) = (any_items(seed), Party::Stream(lane));
            let (queued, delayed) = (as_queued(&items), delaying(&items, party));
            let place = |schedule: &[ItemId], id| schedule.iter().position(|&it| it == id).unwrap();
            for &first in queued.iter().filter(|&&id| items[id].parties().any(|it| it == party)) {
                for &second in queued.iter().filter(|&&id| id > first) {
                    let overtakes = place(&delayed, second) < place(&delayed, first);
                    let swapped = swapping(&items, &queued, [first, second]);
                    assert_eq!(overtakes, place(&swapped, second) < place(&swapped, first));
                    assert_eq!(overtakes, !precedes(&items, first, second), "{first} and {second} of {items:?}");
                }
            }
            let delayed = if lane == 0 { delaying(&items, Party::All) } else { delayed };
            for (count, &newest) in queued.iter().enumerate() {
                let (before, after) = (up_to(&delayed, &queued, count), up_to(&delayed, &queued, count + 1));
                let passed = count - place(&after, newest);
                assert_eq!(overtaking(&before, count, passed), after);
                (0..=passed).for_each(|passed| assert_legal(&items, &overtaking(&before, count, passed)));
            }
        }
    }
}
