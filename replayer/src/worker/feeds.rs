//! Counts the launches that can have fed a compared byte. It logs how data moves, and reads that log backwards.
//!
//! A kernel can read all of each allocation that it was handed, and write those that its machine code may write. It
//! can also reach whatever has *escaped*: memory whose address was uploaded, textures, arrays and device variables.

use super::memory::addresses::Addresses;
use crate::calls::handed::{Handed, Handouts};
use crate::calls::schedule::{Entry, Follower};
use crate::protocol::event::Fed;
use hiptape_formats::api::{Action, Collective, MemoryKind, Region};
use hiptape_formats::ids::{Seq, SymbolId};
use hiptape_formats::ranges::Ranges;
use hiptape_formats::trace::{Blocks, Content, Facts, Trace};
use hiptape_state::pointers;
use hiptape_state::{Allocations, Step};
use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use std::ops::Range;

/// Stands for the arrays and variables, which copies name by no address.
const UNADDRESSED: Range<u64> = 1..2;
const EVERYTHING: Range<u64> = 0..u64::MAX;
/// So much of an upload is searched for pointers that are not aligned.
const PACKED_BYTES: usize = 4096;

/// Memory that a kernel can read.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Reach {
    range: Range<u64>,
    can_write: bool,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Move {
    Launch(Vec<Reach>),
    Copy {
        from: Range<u64>,
        to: Range<u64>,
        is_solid: bool,
    },
    Overwrite(Range<u64>),
    /// A graph's nodes, in any order.
    Graph(Vec<u32>),
    Compare(Range<u64>, Seq),
}

#[derive(Default)]
pub struct Feeds {
    handouts: Handouts,
    moves: IndexSet<Move, FxBuildHasher>,
    /// Each move, and how often it came in a row.
    log: Vec<(u32, u32)>,
    escaped: Ranges,
    /// Another process may compare it.
    shared: Ranges,
    /// Where each piece of physical memory was first mapped.
    mapped: FxHashMap<u64, Range<u64>>,
    /// Blocks of which no byte was compared to any purpose.
    fruitless: FxHashSet<(Seq, u64)>,
    /// What each captured collective sends.
    captured: FxHashMap<Seq, Vec<Range<u64>>>,
    /// Kept so that a launch like an earlier one allocates nothing.
    spare: Vec<Reach>,
    /// The allocation that a pointer last led to, if only plain calls have come since.
    last_found: Range<u64>,
}

impl Feeds {
    pub fn new(facts: &Facts) -> Self {
        let managed = facts.codes.values().flat_map(|code| &code.managed);
        let escaped = managed.map(|variable| variable.address..variable.address + variable.size);
        Self { escaped: escaped.chain([UNADDRESSED]).collect(), ..Self::default() }
    }

    fn number(&mut self, step: Move) -> u32 {
        self.moves.insert_full(step).0 as u32
    }

    /// Logs a move again, by the number that it was given.
    #[inline]
    pub fn repeat(&mut self, number: u32) {
        match self.log.last_mut() {
            Some((last, count)) if *last == number && *count < u32::MAX => *count += 1,
            _ => self.log.push((number, 1)),
        }
    }

    fn push(&mut self, step: Move) {
        let number = self.number(step);
        self.repeat(number);
    }

    /// The number of a call that does nothing but launch a kernel.
    pub fn launch(&mut self, trace: &Trace, kernel: SymbolId, arguments: &[u8], allocations: &Allocations) -> u32 {
        let mut all = std::mem::take(&mut self.spare);
        all.clear();
        self.handouts.signatures.for_each_in(trace, Some(kernel), arguments, allocations, |handed| {
            if let Some(reach) = Reach::of(handed, allocations, &mut self.last_found) {
                all.push(reach);
            }
        });
        let launch = Move::Launch(all);
        // In a framework's pool, each launch reaches what the last did.
        let last = self.log.last().map(|&(number, _)| number as usize).filter(|&last| self.moves[last] == launch);
        let known = last.or_else(|| self.moves.get_index_of(&launch));
        let number = known.map_or_else(|| self.number(launch.clone()), |known| known as u32);
        if let Move::Launch(all) = launch {
            self.spare = all;
        }
        number
    }

    /// A call starts.
    pub fn observe(&mut self, trace: &Trace, follower: &Follower, entry: &Entry, steps: &[Step]) {
        self.observe_blocks(entry.call().seq, entry.call().inputs);
        if entry.status().is_some_and(|status| status != 0) {
            return;
        }
        let (allocations, mut work) = (&follower.state.allocations, Vec::new());
        let place = |region: Region| match (region.base, region.span()) {
            (0, _) => UNADDRESSED,
            (_, span) => {
                allocations.unalias(span.start)..allocations.unalias(span.start).saturating_add(span.end - span.start)
            }
        };
        let is_solid = |region: Region| region.base != 0 && region.span().end - region.span().start == region.bytes();
        self.handouts.for_each_running(trace, follower, (entry, steps), &mut |action, _, handed| {
            work.extend(match action {
                Action::Launches { .. } => {
                    let reach = |handed: &Handed| Reach::of(*handed, allocations, &mut self.last_found);
                    Some(Move::Launch(handed.iter().filter_map(reach).collect()))
                }
                Action::Copies(copy) => Some(Move::Copy {
                    from: place(copy.src),
                    to: place(copy.dst),
                    is_solid: is_solid(copy.dst) && is_solid(copy.src),
                }),
                Action::Fills(region) if is_solid(region) => Some(Move::Overwrite(place(region))),
                _ => None,
            })
        });
        if steps.iter().any(|step| matches!(step.action, Action::LaunchesGraph { .. })) {
            work = vec![Move::Graph(work.into_iter().map(|node| self.number(node)).collect())];
        }
        work.into_iter().for_each(|step| self.push(step));
        steps.iter().for_each(|step| self.observe_collectives(follower, entry, step));
        steps.iter().for_each(|step| self.observe_memory(step.action, allocations));
        self.last_found = 0..0;
    }

    /// What a collective sends is compared, and what it receives comes from the trace.
    fn observe_collectives(&mut self, follower: &Follower, entry: &Entry, step: &Step) {
        let (call, mut sent, mut received) = (entry.call(), Vec::new(), Vec::new());
        match entry.function().and_then(|function| Collective::of(function, call.args, &call.memory())) {
            Some(collective) if step.runs() => (sent, received) = (collective.sent(), collective.received()),
            Some(collective) => _ = self.captured.insert(call.seq, collective.sent()),
            None if self.captured.is_empty() => {}
            None => follower.for_each_running(step, &call, &mut |_, set_by| {
                sent.extend(self.captured.get(&set_by).into_iter().flatten().cloned())
            }),
        }
        sent.into_iter().for_each(|range| self.push(Move::Compare(range, call.seq)));
        received.into_iter().for_each(|range| self.push(Move::Overwrite(range)));
    }

    fn observe_memory(&mut self, action: Action, allocations: &Allocations) {
        let around = |address| allocations.find(allocations.unalias(address)).map(|found| found.range());
        let from = |address: u64, size| address..address.saturating_add(size);
        match action {
            Action::Allocates { kind: MemoryKind::Variable | MemoryKind::Descriptor, address, size } => {
                self.escaped.insert(from(address, size))
            }
            Action::Allocates { kind: MemoryKind::Imported, address, size } => self.shared.insert(from(address, size)),
            Action::Allocates { address, size, .. } => self.push(Move::Overwrite(from(address, size))),
            Action::Exports { address } => self.shared.extend(around(address)),
            Action::Exposes { address } => self.escaped.extend(around(address)),
            Action::CreatesMemory { handle } => _ = self.mapped.insert(handle, 0..0),
            Action::Maps { address, size, handle } => match self.mapped.get_mut(&handle) {
                Some(first) if first.start == first.end => *first = from(address, size),
                Some(first) => self.escaped.extend([first.clone(), from(address, size)]),
                None => self.shared.insert(from(address, size)),
            },
            _ => {}
        }
    }

    /// The physical memory that is mapped by this handle has been exported.
    pub fn exported(&mut self, handle: u64) {
        self.shared.extend(self.mapped.remove(&handle));
    }

    pub fn observe_blocks(&mut self, seq: Seq, blocks: Blocks) {
        for block in blocks.iter() {
            match block.content {
                Content::ReadBack(_) | Content::Changed(_) => self.push(Move::Compare(block.range(), seq)),
                Content::Sample(bytes) => {
                    self.push(Move::Compare(block.address..block.address + bytes.len() as u64, seq))
                }
                _ => {}
            }
        }
    }

    /// The CPU has put these recorded bytes at an address, where kernels may find the pointers among them.
    pub fn uploaded(&mut self, address: u64, bytes: &[u8], addresses: &Addresses) {
        let (start, limits) = (&bytes[..bytes.len().min(PACKED_BYTES)], addresses.limits());
        let found = pointers::packed(start).chain(pointers::aligned(address, bytes));
        for (_, pointer) in found.filter(|(_, pointer)| limits.contains(pointer)) {
            self.escaped.extend(addresses.find(pointer).map(|found| found.recorded.clone()));
        }
    }

    pub fn note_fruitless(&mut self, seq: Seq, address: u64) {
        self.fruitless.insert((seq, address));
    }

    pub fn count(&self) -> Fed {
        let mut trail = Trail { feeds: self, wanted: Ranges::default(), wants_escaped: false, fed: Fed::default() };
        self.shared.iter().for_each(|range| trail.want(range));
        self.log.iter().rev().for_each(|&(number, count)| trail.undo(number, count));
        trail.fed
    }
}

impl Reach {
    #[inline(always)]
    fn of(handed: Handed, allocations: &Allocations, last_found: &mut Range<u64>) -> Option<Self> {
        let can_write = !handed.is_read_only;
        if !last_found.contains(&handed.pointer) {
            let Some(found) = allocations.find(handed.pointer) else {
                // A pointer before an array's start, or at its end, may stand for any.
                return handed.is_declared.then_some(Self { range: EVERYTHING, can_write });
            };
            *last_found = found.range();
        }
        Some(Self { range: last_found.clone(), can_write })
    }
}

/// The way back from the compared bytes.
struct Trail<'a> {
    feeds: &'a Feeds,
    /// The memory whose contents at this point are compared, or go into what is.
    wanted: Ranges,
    wants_escaped: bool,
    fed: Fed,
}

impl Trail<'_> {
    fn want(&mut self, range: Range<u64>) {
        self.wants_escaped |= self.feeds.escaped.within(range.clone()).next().is_some();
        self.wanted.insert(range);
    }

    /// Whether it writes anything that is wanted. If so, what it reads is wanted too.
    fn follow(&mut self, step: &Move) -> bool {
        let is_wanted = |range: &Range<u64>| self.wanted.within(range.clone()).next().is_some();
        match step {
            Move::Launch(all) if self.wants_escaped || all.iter().any(|it| it.can_write && is_wanted(&it.range)) => {
                all.iter().for_each(|reach| self.want(reach.range.clone()));
                // Most kernels pass nothing on through variables, and that would make every earlier launch count.
                self.wants_escaped |= self.feeds.escaped.iter().any(|range| range != UNADDRESSED);
            }
            Move::Copy { from, to, .. } if is_wanted(to) || *to == UNADDRESSED && self.fed.can > 0 => {
                self.want(from.clone())
            }
            _ => return false,
        }
        true
    }

    fn tell(&mut self, can: u64, cannot: u64) {
        self.fed.can += can;
        self.fed.cannot += cannot;
        self.fed.at_the_end += if self.fed.can == 0 { cannot } else { 0 };
    }

    fn undo(&mut self, number: u32, count: u32) {
        let feeds = self.feeds;
        match &feeds.moves[number as usize] {
            step @ Move::Launch(_) if self.follow(step) => self.tell(count.into(), 0),
            Move::Launch(_) => self.tell(0, count.into()),
            Move::Copy { from, to, is_solid: true } => {
                let parts: Vec<_> = self.wanted.within(to.clone()).collect();
                if count == 1 {
                    self.forget(to);
                }
                let source = |address: u64| from.start.saturating_add(address - to.start);
                parts.into_iter().for_each(|part| self.want(source(part.start)..source(part.end)));
            }
            step @ Move::Copy { .. } => _ = self.follow(step),
            Move::Overwrite(range) => self.forget(range),
            Move::Graph(nodes) => (0..count).for_each(|_| self.undo_graph(nodes)),
            Move::Compare(range, seq) if !feeds.fruitless.contains(&(*seq, range.start)) => self.want(range.clone()),
            Move::Compare(..) => {}
        }
    }

    fn forget(&mut self, range: &Range<u64>) {
        self.feeds.shared.outside(range.clone()).into_iter().for_each(|part| self.wanted.remove(part));
    }

    fn undo_graph(&mut self, nodes: &[u32]) {
        let mut left: Vec<_> = nodes.iter().rev().map(|&node| &self.feeds.moves[node as usize]).collect();
        let launches = |nodes: &[&Move]| nodes.iter().filter(|node| matches!(node, Move::Launch(_))).count() as u64;
        let all = launches(&left);
        while left.extract_if(.., |node| self.follow(node)).count() > 0 {}
        self.tell(all - launches(&left), launches(&left));
    }
}
