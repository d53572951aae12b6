//! Pairs the work of two traces.

use super::work::{Item, Launch, Work};
use crate::source::Source;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::VecDeque;

/// The first item of each trace that the other lacks.
pub type Odd<'a> = [Option<&'a Item>; 2];

/// Order counts only where one thread has them all in each trace.
pub fn odd_ones(lists: [&[Item]; 2]) -> Option<Odd<'_>> {
    let [a, b] = lists;
    if lists.iter().all(|list| list.iter().all(|item| item.thread == list[0].thread)) {
        let same = a.iter().zip(b).take_while(|(a, b)| a.digest == b.digest).count();
        return (same < a.len().max(b.len())).then(|| [a.get(same), b.get(same)]);
    }
    let odd = [0, 1].map(|side| lacking(lists[side], lists[1 - side]).next());
    odd.iter().any(Option::is_some).then_some(odd)
}

/// Those of `own` that have no counterpart in `other`, in any order.
pub fn lacking<'a>(own: &'a [Item], other: &[Item]) -> impl Iterator<Item = &'a Item> + use<'a> {
    let mut left = FxHashMap::<u64, i64>::default();
    other.iter().for_each(|item| *left.entry(item.digest).or_default() += 1);
    own.iter().filter(move |item| {
        let count = left.entry(item.digest).or_default();
        *count -= 1;
        *count < 0
    })
}

/// The first result that differs, and what kind it is.
pub fn odd_result([a, b]: &[Work; 2]) -> Option<(&'static str, Odd<'_>)> {
    let both = a.shared.iter().filter_map(|(key, own)| Some([own, b.shared.get(key)?]));
    let shared = both.filter(|[a, b]| a.digest != b.digest).map(|both| ("shared memory", both.map(Some)));
    let read_back = odd_ones([&a.read_backs, &b.read_backs]).map(|odd| ("read-back", odd));
    shared.chain(read_back).min_by_key(|(_, odd)| odd[0].or(odd[1]).map(|item| item.seq))
}

/// The nth launch of a kernel on a stream goes with the nth on the other's stream. Streams go by the thread that first
/// launched on them, since threads race for their numbers. The pairs are in the first trace's order.
pub fn launches<'a>(sources: [&Source; 2], works: &'a [Work; 2]) -> Vec<[&'a Launch; 2]> {
    let streams = works.each_ref().map(|work| {
        let mut known = FxHashSet::default();
        let mut firsts: Vec<_> = work.launches.iter().filter(|it| known.insert((it.process, it.stream))).collect();
        firsts.sort_by_key(|first| (first.process, first.thread));
        FxHashMap::from_iter(firsts.into_iter().enumerate().map(|(rank, it)| ((it.process, it.stream), rank)))
    });
    let key = |side: usize, launch: &Launch| {
        let name = launch.kernel.and_then(|id| sources[side].trace.facts.symbols.get(&id)).map(|it| it.name.as_str());
        let stream =
            streams[side].get(&(launch.process, launch.stream)).filter(|_| streams[0].len() == streams[1].len());
        (launch.process, stream.copied(), name)
    };
    let mut waiting = FxHashMap::<_, VecDeque<_>>::default();
    works[1].launches.iter().for_each(|launch| waiting.entry(key(1, launch)).or_default().push_back(launch));
    works[0].launches.iter().filter_map(|own| Some([own, waiting.get_mut(&key(0, own))?.pop_front()?])).collect()
}
