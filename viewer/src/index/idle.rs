//! Reads a stretch of time again, for the causes of its idle gaps.

use super::snapshot::{Progress, Snapshot};
use hiptape_analysis::lanes::{Level, Owner, Span};
use hiptape_analysis::pace::{Account, Window};
use hiptape_formats::ids::{ProcessId, Seq};
use std::collections::BTreeMap;
use std::ops::Range;

/// The work that ends the last gap is sought among so many calls after the stretch.
const MAX_LATER_CALLS: u64 = 1 << 16;

/// So many earlier calls are read too, for the line from which the first gap began.
const EARLIER_CALLS: u64 = 1 << 10;

pub type Accounts = BTreeMap<ProcessId, Account>;

/// For each process that has timed work. Empty where that would take more calls, or a filter hides work.
pub fn accounts(snapshot: &Snapshot, time: &Range<u64>, max_calls: u64, progress: &Progress) -> Accounts {
    let (trace, mut last_before, mut first) =
        (&snapshot.source.trace, BTreeMap::<ProcessId, Option<&Span>>::new(), None);
    for (id, lane) in snapshot.index.lanes.iter().filter(|_| snapshot.filter.is_empty()) {
        let (Owner::Stream(_), Level::Stacked(_)) = (id.owner, id.level) else { continue };
        let (inside, last) = (lane.overlapping(time), last_before.entry(id.process).or_default());
        *last = lane.spans()[..inside.start].last().into_iter().chain(*last).max_by_key(|span| span.end_ns);
        first = lane.spans()[inside].iter().map(|span| span.seqs[0]).chain(first).min();
    }
    let first = last_before.values().flatten().map(|span| span.seqs[0]).chain(first).min();
    let last = trace.chunks[..trace.chunks.partition_point(|chunk| chunk.time_ns.start <= time.end)].last();
    let is_near = |first: u64| last.is_some_and(|last| last.seqs.start.0 <= max_calls + first);
    let Some(first) = first.filter(|first| is_near(first.0)) else { return Accounts::new() };
    let mut windows: BTreeMap<_, _> =
        last_before.into_keys().map(|id| (id, (Window::new(time.clone()), true))).collect();
    let (mut open, mut later) = (windows.len(), 0);
    snapshot.read_from(Seq(first.0.saturating_sub(EARLIER_CALLS)), progress, |seen| {
        if let Some((window, is_open @ true)) = windows.get_mut(&seen.process_id) {
            *is_open = window.add(seen);
            open -= usize::from(!*is_open);
        }
        later += u64::from(seen.call.start_ns > time.end);
        open > 0 && later < MAX_LATER_CALLS
    });
    windows.into_iter().map(|(id, (window, _))| (id, window.finish(&snapshot.source))).collect()
}
