//! A trace with its index at one moment, and the ways to read exact calls through it.

use super::direction::Direction;
use super::findings::FindingsByCall;
use super::inside::{Stretch, WorkInside};
use super::pass::{Index, Pass};
use hiptape_analysis::doctor::{Doctor, Failed, Unhandled};
use hiptape_analysis::filter::Filter;
use hiptape_analysis::follow::{Ending, Follower, Seen, read_ahead};
use hiptape_analysis::lanes::{Lanes, Level, OPEN, Span};
use hiptape_analysis::pace::{Steps, idle_rows};
use hiptape_analysis::source::Source;
use hiptape_analysis::tables::Rows;
use hiptape_analysis::totals::Row;
use hiptape_formats::ids::{ProcessId, Seq};
use std::collections::{BTreeSet, VecDeque};
use std::ops::{ControlFlow, Range};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

/// Folds are opened, and a range's work is added up, only where that takes no more calls than this.
const MAX_UNFOLDED_CALLS: u64 = 1 << 20;

const MAX_RECENT: usize = 6;

/// Shared between a long reading and whoever waits for it.
#[derive(Default)]
pub struct Progress {
    pub cancelled: AtomicBool,
    /// The call that it has reached.
    pub seq: AtomicU64,
}

type Test<'a> = &'a dyn Fn(&Seen) -> bool;

pub struct Snapshot {
    pub source: Arc<Source>,
    pub filter: Arc<Filter>,
    pub index: Index,
    pub totals: Rows,
    unhandled: Unhandled,
    /// None until every call is in, since some depend on how the trace ends. No filter applies to them.
    pub findings: FindingsByCall,
    /// The same holds for these. The process whose steps take longest comes first.
    pub steps: Vec<(ProcessId, Steps)>,
    pub idle: Vec<Row>,
    pub is_live: bool,
    /// Differs between any two snapshots.
    pub generation: u64,
    end_ns: u64,
    /// The states before the chunks that were read last, since a long trace's checkpoints lie far apart.
    recent: Mutex<VecDeque<Arc<Follower>>>,
}

fn has_every_call(index: &Index, source: &Source) -> bool {
    index.calls == source.trace.call_count() && !source.trace.is_partly_open
}

impl Snapshot {
    pub fn new(source: Arc<Source>, filter: Arc<Filter>, mut index: Index, doctor: &Doctor) -> Self {
        static GENERATION: AtomicU64 = AtomicU64::new(0);
        let is_whole = has_every_call(&index, &source);
        if is_whole {
            index.add_open_ranges();
        }
        let (unhandled, pacings) = (doctor.unhandled(), if is_whole { doctor.pace().pacings() } else { Vec::new() });
        index.notices.mark_handled(&unhandled, &source.trace.model);
        Self {
            findings: FindingsByCall::new(if is_whole { doctor.findings(&source) } else { Vec::new() }),
            totals: index.tables.rows(&source, &unhandled),
            unhandled,
            idle: idle_rows(&pacings, &source),
            steps: pacings.into_iter().filter_map(|pacing| Some((pacing.process, pacing.steps?))).collect(),
            is_live: source.is_live(),
            generation: GENERATION.fetch_add(1, Relaxed),
            end_ns: source.trace.duration_ns().max(index.lanes.end_ns()),
            recent: Mutex::default(),
            source,
            filter,
            index,
        }
    }

    /// Indexes the whole trace before it returns.
    pub fn whole(source: Source, filter: Filter) -> Self {
        let mut pass = Pass::default();
        pass.advance(&source, &filter, u64::MAX, |_| Some(()));
        Self::new(source.into(), filter.into(), pass.index, &pass.doctor)
    }

    pub fn is_indexed(&self) -> bool {
        has_every_call(&self.index, &self.source) || self.index.damage.is_some()
    }

    pub fn shortfall(&self) -> Option<String> {
        self.index
            .damage
            .clone()
            .or_else(|| self.source.trace.shortfall().filter(|_| !self.source.trace.is_partly_open))
    }

    /// The end of the recording, or the present if it goes on here.
    pub fn end_ns(&self) -> u64 {
        if self.is_live { self.end_ns.max(self.source.age_ns()) } else { self.end_ns }
    }

    /// The nearest known state from which a chunk can be reached, if it is nearer than `than`.
    fn nearer_state(&self, chunk: usize, than: &Follower) -> Option<Follower> {
        let recent = self.recent.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let known = recent.iter().map(Arc::as_ref).chain(self.index.checkpoint(chunk));
        known
            .filter(|state| (than.next_chunk() + 1..=chunk).contains(&state.next_chunk()))
            .max_by_key(|state| state.next_chunk())
            .cloned()
    }

    fn remember(&self, state: &Follower) {
        let mut recent = self.recent.lock().unwrap_or_else(PoisonError::into_inner);
        recent.truncate(MAX_RECENT - 1);
        recent.push_front(Arc::new(state.clone()));
    }

    /// Visits the calls of these chunks, which ascend, until a break, a cancellation or damage.
    fn read<B>(
        &self,
        chunks: impl IntoIterator<Item = usize>,
        progress: &Progress,
        mut visit: impl FnMut(&Seen) -> ControlFlow<B>,
    ) -> (Follower, Option<B>) {
        let mut follower = Follower::default();
        for run in Vec::from_iter(chunks).chunk_by(|a, b| a + 1 == *b) {
            follower = self.nearer_state(run[0], &follower).unwrap_or(follower);
            let indices = follower.next_chunk()..run[0] + run.len();
            let flow = read_ahead(&self.source, indices.clone(), |chunks| {
                indices.clone().zip(chunks).try_for_each(|(index, chunk)| {
                    let Ok(chunk) = chunk else { return ControlFlow::Break(None) };
                    if index > indices.start && (index..=index + 1).contains(&run[0]) {
                        self.remember(&follower);
                    }
                    progress.seq.store(self.source.trace.chunks[index].seqs.start.0, Relaxed);
                    follower.follow(&self.source, &chunk, |seen| match index >= run[0] {
                        _ if progress.cancelled.load(Relaxed) => ControlFlow::Break(None),
                        true => visit(seen).map_break(Some),
                        false => ControlFlow::Continue(()),
                    })
                })
            });
            if let ControlFlow::Break(found) = flow.unwrap_or(ControlFlow::Break(None)) {
                return (follower, found);
            }
        }
        (follower, None)
    }

    pub fn read_calls(&self, seqs: &BTreeSet<Seq>, progress: &Progress, mut visit: impl FnMut(&Seen)) {
        let chunks: BTreeSet<usize> = seqs.iter().filter_map(|seq| self.source.trace.chunk_of(*seq)).collect();
        let mut wanted = seqs.iter().peekable();
        self.read(chunks, progress, |seen| {
            wanted.next_if_eq(&&seen.call.seq).inspect(|_| visit(seen));
            if wanted.peek().is_some() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        });
    }

    /// Visits calls from one on, for as long as `visit` returns true.
    pub fn read_from(&self, from: Seq, progress: &Progress, mut visit: impl FnMut(&Seen) -> bool) {
        let trace = &self.source.trace;
        self.read(trace.chunk_of(from).unwrap_or(0)..trace.chunks.len(), progress, |seen| {
            if seen.call.seq < from || visit(seen) { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        });
    }

    pub fn read_call<T>(&self, seq: Seq, progress: &Progress, visit: impl FnOnce(&Seen) -> T) -> Option<T> {
        let (mut visit, mut result) = (Some(visit), None);
        self.read_calls(&[seq].into(), progress, |seen| result = visit.take().map(|visit| visit(seen)));
        result
    }

    /// `None` where that would take too long.
    pub fn work_inside(&self, stretch: Stretch, progress: &Progress) -> Option<WorkInside> {
        let trace = &self.source.trace;
        let chunks =
            trace.chunk_of(stretch.first)?..trace.chunks.partition_point(|chunk| chunk.time_ns.start <= stretch.end_ns);
        if trace.chunks[..chunks.end].last()?.seqs.start.0.saturating_sub(stretch.first.0) > MAX_UNFOLDED_CALLS {
            return None;
        }
        let mut inside = WorkInside::default();
        self.read(chunks, progress, |seen| {
            match &seen.call {
                call if call.start_ns > stretch.end_ns => return ControlFlow::Break(()),
                call if call.seq >= stretch.first && call.thread == stretch.thread => inside.add(seen),
                _ => {}
            }
            ControlFlow::Continue(())
        });
        Some(inside)
    }

    /// The call that ended the range which another began.
    pub fn end_of_range(&self, began: Seq, progress: &Progress) -> Option<Seq> {
        let trace = &self.source.trace;
        let ends_it = |seen: &Seen| match seen.process.ranges.changed_by(seen.call.seq) {
            Some(range) if range.began == began && range.end_ns.is_some() => ControlFlow::Break(seen.call.seq),
            _ => ControlFlow::Continue(()),
        };
        let is_open = self
            .index
            .follower
            .processes()
            .iter()
            .flat_map(|process| process.ranges.open())
            .any(|range| range.began == began);
        self.read(
            trace.chunk_of(began).filter(|_| !is_open || !self.is_indexed())?..trace.chunks.len(),
            progress,
            ends_it,
        )
        .1
    }

    /// The state after the last call that had begun by then.
    pub fn follower_at(&self, time_ns: u64, progress: &Progress) -> Follower {
        let trace = &self.source.trace;
        let chunk = trace.chunks.partition_point(|chunk| chunk.time_ns.start <= time_ns).checked_sub(1);
        let calls = chunk.and_then(|chunk| trace.read_chunk(chunk).ok()).unwrap_or_default();
        let last = calls.calls().take_while(|call| call.start_ns <= time_ns).last().map(|call| call.seq);
        let stop =
            |seen: &Seen| if Some(seen.call.seq) == last { ControlFlow::Break(()) } else { ControlFlow::Continue(()) };
        self.read(chunk, progress, stop).0
    }

    /// Up to `limit` calls that pass the filter and the test, the nearest first: from `from` on, or before it.
    pub fn find(&self, from: Seq, direction: Direction, limit: usize, progress: &Progress, test: Test) -> Vec<Seq> {
        self.find_among(&self.index.chunk_passes, from, direction, limit, progress, test)
    }

    /// The same for the calls that are not folded, and for `from` itself.
    pub fn find_unfolded(&self, from: Seq, direction: Direction, limit: usize, progress: &Progress) -> Vec<Seq> {
        let mut candidates = self.index.chunk_has_unfolded.clone();
        self.source
            .trace
            .chunk_of(from)
            .and_then(|chunk| candidates.get_mut(chunk))
            .into_iter()
            .for_each(|it| *it = true);
        self.find_among(&candidates, from, direction, limit, progress, &|seen| !seen.is_folded || seen.call.seq == from)
    }

    /// Whether a call failed, and its caller dealt with that.
    pub fn is_handled(&self, seen: &Seen) -> bool {
        self.unhandled.spares(Failed::of(seen), seen.model())
    }

    /// The nearest call that failed, never returned, or has a finding. With `folds`, handled failures do not count.
    pub fn find_trouble(&self, from: Seq, direction: Direction, folds: bool, progress: &Progress) -> Option<Seq> {
        let test = |seen: &Seen| seen.ending != Ending::Succeeded && !(folds && self.is_handled(seen));
        let failed = self.find_among(&self.index.chunk_has_trouble, from, direction, 1, progress, &test);
        let found = self.findings.nearest(from, direction).filter(|_| self.filter.is_empty());
        failed.into_iter().chain(found).min_by_key(|seq| seq.0.abs_diff(from.0))
    }

    fn find_among(
        &self,
        candidates: &[bool],
        from: Seq,
        direction: Direction,
        limit: usize,
        progress: &Progress,
        test: Test,
    ) -> Vec<Seq> {
        let trace = &self.source.trace;
        let is_candidate = |chunk: &usize| candidates.get(*chunk).copied().unwrap_or(self.index.damage.is_none());
        let passes = |seen: &Seen| test(seen) && self.filter.passes_either(seen);
        let first = trace.chunk_of(from).unwrap_or(trace.chunks.len());
        let mut found = Vec::new();
        if direction == Direction::Forward {
            self.read((first..trace.chunks.len()).filter(is_candidate), progress, |seen| {
                found.extend((seen.call.seq >= from && passes(seen)).then_some(seen.call.seq));
                if found.len() < limit { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            });
            return found;
        }
        // State only runs forward, so each stretch from a known state on is read whole.
        let mut end = (first + 1).min(trace.chunks.len());
        while end > 0 && found.len() < limit && !progress.cancelled.load(Relaxed) {
            let start = self.nearer_state(end - 1, &Follower::default()).map_or(0, |state| state.next_chunk());
            let mut latest = VecDeque::new();
            self.read((start..end).filter(is_candidate), progress, |seen| {
                if seen.call.seq >= from {
                    return ControlFlow::Break(());
                }
                if passes(seen) {
                    latest.truncate(limit - found.len() - 1);
                    latest.push_front(seen.call.seq);
                }
                ControlFlow::Continue(())
            });
            found.extend(latest);
            end = start;
        }
        found
    }

    /// The lanes during a time, with their folds opened. `None` where that would take too long.
    pub fn unfold(&self, time: &Range<u64>, progress: &Progress) -> Option<Lanes> {
        let trace = &self.source.trace;
        let visible = || {
            self.index.lanes.iter().flat_map(|(id, lane)| {
                lane.spans()[lane.overlapping(time)].iter().map(move |span| ((id, *span), lane.name(span)))
            })
        };
        let chunk_of = |seq| trace.chunk_of(seq).unwrap_or(0);
        let folds = visible().map(|(placed, _)| placed).filter(|(_, span)| span.is_fold());
        let chunks: BTreeSet<usize> =
            folds.flat_map(|(_, span)| chunk_of(span.seqs[0])..=chunk_of(span.seqs[1])).collect();
        let calls = chunks.iter().map(|chunk| &trace.chunks[*chunk].seqs).map(|seqs| seqs.end.0 - seqs.start.0);
        if calls.sum::<u64>() > MAX_UNFOLDED_CALLS {
            return None;
        }
        // Long spans from other chunks join in the order of their calls.
        let is_open_range = |level, span: &Span| matches!(level, Level::Range(_)) && span.end_ns == OPEN;
        let mut others: Vec<_> = visible()
            .filter(|((id, span), _)| !chunks.contains(&chunk_of(span.seqs[0])) || is_open_range(id.level, span))
            .collect();
        others.sort_by_key(|((_, span), _)| span.seqs[0]);
        let shows = |span: &Span| span.start_ns < time.end && span.end_ns >= time.start;
        let (mut others, mut lanes) = (others.into_iter().peekable(), Lanes::within(time));
        self.read(chunks, progress, |seen| {
            while let Some((placed, name)) = others.next_if(|((_, span), _)| span.seqs[0] < seen.call.seq) {
                lanes.add_named(placed, name);
            }
            Span::of_call(seen, &self.filter, |id, span| _ = shows(&span).then(|| lanes.add(id, span)));
            lanes.add_ended_range(seen, &self.filter, shows);
            ControlFlow::<()>::Continue(())
        });
        others.for_each(|(placed, name)| lanes.add_named(placed, name));
        Some(lanes)
    }
}
