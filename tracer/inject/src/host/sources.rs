//! Notices that host memory has changed while a copy or a kernel may still have to read it, for the doctor's `host-race`.
//! It keeps a few hashes of each source, and so costs the same for any size. Who made the change is for the doctor to tell.

use super::nodes::{KernelNodes, NETWORKS};
use crate::live::Live;
use crate::outbox::Outbox;
use hiptape_formats::api::{Action, Transfer};
use hiptape_formats::trace::Content;
use hiptape_state::order::{Placed, Point, Tick};
use hiptape_state::{Allocations, State, Step, pointers};
use rustc_hash::FxBuildHasher;
use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::ops::Range;

/// Older ones are forgotten.
const MAX_SOURCES: usize = 64;
/// A source is cut into so many pieces, and the start of each is hashed.
const PIECES: u64 = 32;
const MIN_PIECE: u64 = 4;
const MAX_HASHED: u64 = 2048;
/// How far a kernel reads is not known, so only this much at each of its pointers is followed.
const AT_POINTER: u64 = 64;

struct Source {
    reader: Point,
    bytes: Range<u64>,
    hashes: [u64; PIECES as usize],
}

#[derive(Default)]
pub struct Sources(VecDeque<Source>);

impl Source {
    /// Hashes it anew, and returns the bytes from the first to the last piece that had changed.
    fn refresh(&mut self, live: &Live) -> Option<Range<u64>> {
        let size = (self.bytes.end - self.bytes.start).div_ceil(PIECES).max(MIN_PIECE);
        let mut changed: Option<Range<u64>> = None;
        for (start, known) in self.bytes.clone().step_by(size as usize).zip(&mut self.hashes) {
            let piece = start..self.bytes.end.min(start + size.min(MAX_HASHED));
            let hash = FxBuildHasher.hash_one(live.range(&piece)?);
            if std::mem::replace(known, hash) != hash {
                changed.get_or_insert(piece.clone()).end = piece.end;
            }
        }
        changed
    }

    fn report_change(&mut self, live: &Live, outbox: &mut Outbox) {
        if let Some(changed) = self.refresh(live) {
            outbox.blocks.push(changed.start, Content::Rewritten(changed.end - changed.start));
        }
    }

    fn overlaps(&self, bytes: &Range<u64>) -> bool {
        self.bytes.start < bytes.end && bytes.start < self.bytes.end
    }
}

/// The first `len` bytes from an address on, as far as they lie in memory that the CPU shares with the GPU.
fn shared_at(address: u64, len: u64, allocations: &Allocations) -> Option<Range<u64>> {
    let start = allocations.unalias(address);
    let around = allocations.shared_near(start).find(|range| range.contains(&start))?;
    Some(start..around.end.min(start.saturating_add(len))).filter(|bytes| !bytes.is_empty())
}

impl Sources {
    /// Takes in the work that a call queues, for which `placed` has one place each.
    pub fn enter(
        &mut self,
        (steps, placed): (&[Step], &[Placed]),
        nodes: &KernelNodes,
        state: &State,
        live: &Live,
        outbox: &mut Outbox,
    ) {
        let allocations = &state.allocations;
        for (step, placed) in steps.iter().filter(|step| step.runs() && step.action.is_work()).zip(placed) {
            let reader = Point { returned: placed.point.entered + 1, ..placed.point };
            match step.action {
                Action::Launches { .. } => {
                    let at_pointer = |(_, address)| shared_at(address, AT_POINTER, allocations);
                    let handed: Vec<_> =
                        pointers::in_arguments(outbox.blocks.blocks()).filter_map(at_pointer).collect();
                    handed.into_iter().for_each(|bytes| self.add(reader, bytes, live, outbox));
                }
                Action::LaunchesGraph { exec } if let Some(graph) = state.graphs.get(exec) => {
                    graph.for_each_running(&mut |node| {
                        for &start in nodes.get(node.set_by).iter().flat_map(|handed| &handed.given) {
                            shared_at(start, AT_POINTER, allocations)
                                .into_iter()
                                .for_each(|bytes| self.add(reader, bytes, live, outbox));
                        }
                        for action in node.work.iter().filter(|_| node.set_by.0 & NETWORKS == 0) {
                            self.follow_move(reader, action, allocations, live, outbox);
                        }
                    })
                }
                action => self.follow_move(reader, &action, allocations, live, outbox),
            }
        }
    }

    fn follow_move(
        &mut self,
        reader: Point,
        action: &Action,
        allocations: &Allocations,
        live: &Live,
        outbox: &mut Outbox,
    ) {
        if let Action::Copies(Transfer { src, .. }) = action
            && let Some(bytes) =
                src.runs().next().and_then(|run| shared_at(run.start, run.end - run.start, allocations))
        {
            self.add(reader, bytes, live, outbox);
        }
        // From here on, a change may be the GPU's.
        if let Action::Copies(Transfer { dst, .. }) | Action::Fills(dst) = action {
            self.finish_those(|source| source.overlaps(&dst.span()), live, outbox);
        }
    }

    fn add(&mut self, reader: Point, bytes: Range<u64>, live: &Live, outbox: &mut Outbox) {
        let mut hashes = None;
        // What has changed until now is what the new reader is meant to find.
        self.0.retain_mut(|old| {
            old.overlaps(&bytes).then(|| old.report_change(live, outbox));
            hashes = hashes.or((old.bytes == bytes).then_some(old.hashes));
            old.bytes != bytes
        });
        let mut source = Source { reader, bytes, hashes: hashes.unwrap_or_default() };
        hashes.is_none().then(|| source.refresh(live));
        self.0.truncate(MAX_SOURCES - 1);
        self.0.push_front(source);
    }

    /// A wait has shown some work to have finished, and the program does not know that yet.
    pub fn finish(&mut self, has_finished: impl Fn(&Point) -> bool, live: &Live, outbox: &mut Outbox) {
        self.finish_those(|source| has_finished(&source.reader), live, outbox);
    }

    /// Another thread may have queued work during the wait that began at `entered`. The trace has that work after the wait,
    /// so the doctor could not tell its changes from the CPU's.
    pub fn forget_overtaken(&mut self, entered: Tick, has_finished: impl Fn(&Point) -> bool) {
        if self.0.iter().any(|source| source.reader.entered > entered) {
            self.0.retain(|source| !has_finished(&source.reader));
        }
    }

    fn finish_those(&mut self, picks: impl Fn(&Source) -> bool, live: &Live, outbox: &mut Outbox) {
        self.0.retain_mut(|source| picks(source).then(|| source.report_change(live, outbox)).is_none());
    }
}
