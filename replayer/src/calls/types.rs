//! The types of the numbers that the program read back, where a kernel's signature or a tensor's descriptor tells them.

use super::handed::Handouts;
use super::schedule::{Scope, walk_level};
use super::tensors::Tensors;
use crate::protocol::job::Job;
use crate::protocol::level::Called;
use anyhow::Result;
use hiptape_formats::api::{Action, Model, Transfer};
use hiptape_formats::ids::{ProcessId, Seq};
use hiptape_formats::operations::Element;
use hiptape_formats::trace::{Content, Trace};
use hiptape_state::Allocations;
use std::collections::BTreeMap;
use std::ops::Range;

/// Runs of numbers, in order. What lies between them has no known type.
type Runs = Vec<(Range<u64>, Element)>;

/// By the address of each block of results, and its call.
#[derive(Default)]
pub struct ResultTypes(BTreeMap<(u64, Seq), Runs>);

/// What was last said of the memory from an address on, up to the next such address or `end`.
#[derive(Clone, Copy)]
struct Mark {
    end: u64,
    element: Option<Element>,
    seq: Seq,
}

#[derive(Default)]
struct Marks(BTreeMap<u64, Mark>);

impl ResultTypes {
    /// Empty unless the job lets floats differ, or measures by how much they do.
    pub fn for_job(trace: &Trace, job: &Job) -> Result<Self> {
        let needs_types = job.options.tolerance.is_some() || job.conditions.measures;
        if needs_types { Self::of(trace, job.process, None) } else { Ok(Self::default()) }
    }

    /// Reads the process's calls, up to `last` if that is given.
    pub fn of(trace: &Trace, process: ProcessId, last: Option<Seq>) -> Result<Self> {
        let (mut types, mut marks, mut handouts) = (Self::default(), Marks::default(), Handouts::default());
        let mut tensors = Tensors::default();
        let scope = Scope { called: Called::ALL, ..Scope::default() };
        walk_level(trace, process, scope, |follower, entry, steps| {
            let (call, allocations) = (entry.call(), &follower.state.allocations);
            handouts.for_each_running(trace, follower, (entry, steps), &mut |action, _, handed| match action {
                Action::Launches { .. } => (handed.iter())
                    .filter(|handed| handed.element.is_some() || !handed.is_read_only)
                    .for_each(|handed| marks.point(handed.pointer, handed.element, call.seq, allocations)),
                Action::Copies(transfer) => marks.copy(&transfer, call.seq),
                Action::Allocates { address, size, .. } => marks.clear(address..address.saturating_add(size)),
                _ => {}
            });
            for (at, element) in tensors.follow(entry) {
                marks.point(at, Some(element), call.seq, allocations);
            }
            for (_, value) in entry.function().iter().flat_map(|it| Model::builtin().arguments(it, call.args)) {
                if let Some((number, bytes)) = value.scalar_type(&call.inputs).zip(call.outputs().pointee(value.word()))
                {
                    let run = value.word()..value.word().saturating_add(bytes.len() as u64);
                    types.0.insert((run.start, call.seq), vec![(run, number.element)]);
                }
            }
            for block in call.inputs.iter().chain(call.outputs().iter()) {
                let range = match block.content {
                    Content::ReadBack(_) | Content::Changed(_) => block.range(),
                    Content::Sample(bytes) => block.address..block.address + bytes.len() as u64,
                    Content::Settled => allocations.find(block.address).map_or(0..0, |found| found.range()),
                    _ => continue,
                };
                let runs = marks.runs(range);
                if types.at(block.address, call.seq) != runs {
                    types.0.insert((block.address, call.seq), runs);
                }
            }
            Some(call.seq) != last
        })?;
        Ok(types)
    }

    /// For the block at an address, in this call or the last before it that had one.
    pub fn at(&self, address: u64, seq: Seq) -> &[(Range<u64>, Element)] {
        self.0.range((address, Seq(0))..=(address, seq)).next_back().map_or(&[], |(_, runs)| runs)
    }

    /// The same for one number, and the address of its first byte.
    pub fn around(runs: &[(Range<u64>, Element)], address: u64) -> Option<(u64, Element)> {
        let (run, element) = runs.get(runs.partition_point(|(run, _)| run.end <= address))?;
        run.contains(&address).then(|| (address - (address - run.start) % element.size() as u64, *element))
    }
}

impl Marks {
    fn point(&mut self, pointer: u64, element: Option<Element>, seq: Seq, allocations: &Allocations) {
        self.0.extend(allocations.find(pointer).map(|found| (pointer, Mark { end: found.range().end, element, seq })));
    }

    fn clear(&mut self, range: Range<u64>) {
        self.0.extract_if(range, |_, _| true).for_each(drop);
    }

    fn copy(&mut self, transfer: &Transfer, seq: Seq) {
        let (from, to) = (transfer.src.span(), transfer.dst.span());
        let mut runs = if transfer.src.base == 0 { Vec::new() } else { self.runs(from.clone()) };
        if from.end - from.start != to.end - to.start {
            // The rows lie otherwise at the two ends, so only one type for all of them carries over.
            runs.retain(|(run, _)| *run == from);
            runs.iter_mut().for_each(|(run, _)| run.end = from.start.saturating_add(to.end - to.start));
        }
        if transfer.dst.base == 0 || to.is_empty() {
            return;
        }
        let behind = self.0.range(..to.end).next_back().map(|(_, mark)| *mark).filter(|mark| mark.end > to.end);
        self.clear(to.clone());
        behind.into_iter().for_each(|mark| _ = self.0.entry(to.end).or_insert(mark));
        self.0.insert(to.start, Mark { end: to.end, element: None, seq });
        let shift = |address: u64| to.start + (address - from.start);
        let mark = |(run, element): (Range<u64>, _)| {
            (shift(run.start), Mark { end: shift(run.end), element: Some(element), seq })
        };
        self.0.extend(runs.into_iter().map(mark));
    }

    fn runs(&self, range: Range<u64>) -> Runs {
        let first = self.0.range(..=range.start).next_back().filter(|(_, mark)| mark.end > range.start);
        let first = first.map(|(_, mark)| (range.start, *mark));
        let inside = self.0.range(range.clone()).filter(|(start, _)| **start > range.start);
        let marks: Vec<_> = first.into_iter().chain(inside.map(|(&start, &mark)| (start, mark))).collect();
        let ends = marks.iter().skip(1).map(|(start, _)| *start).chain([range.end]);
        let run = |(&(start, mark), end): (&(u64, Mark), u64)| {
            // A pool hands its memory out again, so an older mark inside the range may be about a buffer that is gone.
            let is_stale = first.is_some_and(|(_, first)| mark.seq < first.seq && mark.element != first.element);
            Some((start..end.min(mark.end), mark.element.filter(|_| !is_stale)?))
        };
        marks.iter().zip(ends).filter_map(run).collect()
    }
}
