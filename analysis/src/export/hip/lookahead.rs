//! What the first statement already needs to know of the later calls.

use super::selection::Choice;
use crate::follow::{Change, Seen};
use anyhow::Result;
use hiptape_formats::api::{Action, MemoryKind};
use hiptape_formats::bytes::{PAGE, word, words};
use hiptape_formats::ids::{SymbolId, ThreadId};
use hiptape_formats::ranges::Ranges;
use hiptape_formats::trace::{BlobReader, Content, Data};
use hiptape_state::{Allocation, pointers};
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// ROCm maps device memory in blocks of this size.
const DEVICE_BLOCK: u64 = 2 << 20;
/// All that a process maps lies this close together.
const NEAR: u64 = 1 << 40;
/// How far into a variable or a block of the heap a program goes, from the address that a result gave it.
const COPY_REACH: u64 = 64 << 10;
/// Numbers can look like addresses too, in any quantity.
const MAX_ADDRESSES: usize = 1 << 20;
/// A call that failed may have been given any size.
const MAX_FAILED_COPY: u64 = 1 << 30;

#[derive(Default)]
pub(super) struct Lookahead {
    /// Each kernel and variable in the order of its first use, and the devices that named any.
    pub symbols: Vec<SymbolId>,
    pub devices: BTreeSet<u32>,
    pub threads: BTreeSet<ThreadId>,
    /// The addresses that allocations had, in whole blocks or pages, by their device. `None` is the host.
    pub layout: BTreeMap<Option<u32>, Ranges>,
    /// A kernel's arguments seem to hold an address that is not whole.
    pub hides_addresses: bool,
    /// Addresses in no allocation that the GPU wrote first: of device functions, of variables, or in the heap.
    pub found: BTreeSet<u64>,
    given: BTreeSet<u64>,
    first_address: Option<u64>,
    /// What was copied from or to, or registered, outside the live allocations; and whether a device's memory had lain there.
    unallocated: Vec<(Range<u64>, bool)>,
    /// The addresses outside those allocations whose contents were recorded.
    recorded: Ranges,
    /// When work was last handed each allocation, and when a graph was last launched.
    handed_ns: FxHashMap<u64, u64>,
    graph_ns: u64,
    /// For each allocation that the CPU shares: when kernels that may write to it were launched, and since when any may have its address.
    written_ns: FxHashMap<u64, BTreeSet<u64>>,
    escaped_ns: FxHashMap<u64, u64>,
}

impl Lookahead {
    pub fn add(&mut self, seen: &Seen, choice: Choice, blobs: &mut BlobReader) -> Result<()> {
        self.note_work(seen);
        if choice == Choice::Made {
            self.threads.insert(seen.call.thread);
            self.note_memory(seen);
        }
        for block in seen.call.inputs.iter().chain(seen.call.outputs().iter()) {
            match block.content {
                Content::Symbol(id) if choice == Choice::Made => {
                    self.symbols.extend((!self.symbols.contains(&id)).then_some(id));
                    self.devices.extend(seen.steps.iter().map(|it| seen.process.state.streams.device_of(it.stream)));
                }
                Content::KernelArgs(bytes) => {
                    let handed = pointers::packed(bytes).filter_map(|(_, address)| live(seen, address));
                    self.handed_ns.extend(handed.map(|allocation| (allocation.address, seen.call.start_ns)));
                    self.hides_addresses |= choice == Choice::Made && hides_address(seen, bytes);
                    self.note_writers(seen, bytes);
                    self.note_addresses(seen, Data::inline(bytes), false, blobs)?;
                }
                Content::Sample(bytes) => self.note_addresses(seen, Data::inline(bytes), true, blobs)?,
                content if choice != Choice::Inside => {
                    let Some(data) = content.data() else { continue };
                    self.note_addresses(seen, data, !matches!(content, Content::Upload(_)), blobs)?;
                    self.note_escapes(seen, data, blobs)?;
                    self.recorded.extend(live(seen, block.address).is_none().then(|| block.range()));
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn note_work(&mut self, seen: &Seen) {
        for step in seen.steps.iter().filter(|step| step.runs()) {
            match step.action {
                Action::LaunchesGraph { .. } => self.graph_ns = seen.call.start_ns,
                Action::Copies(copy) => {
                    self.handed_ns.extend(live(seen, copy.src.base).map(|it| (it.address, seen.call.start_ns)));
                }
                _ => {}
            }
        }
    }

    fn note_writers(&mut self, seen: &Seen, arguments: &[u8]) {
        let shared = |(offset, address)| Some((offset as u32, shared(seen, address)?));
        let handed: Vec<_> = pointers::packed(arguments).filter_map(shared).collect();
        let all = || pointers::packed(arguments).filter(|(_, address)| live(seen, *address).is_some());
        let kernel = seen.call.inputs.any_symbol().filter(|_| !handed.is_empty());
        let uses = kernel.map(|kernel| seen.source.uses(kernel, all().map(|(offset, _)| offset as u32).collect()));
        let runs_now = seen.steps.iter().any(|step| step.runs() && matches!(step.action, Action::Launches { .. }));
        for (_, start) in handed.into_iter().filter(|it| uses.as_ref().is_none_or(|uses| uses.at(it.0).may_write)) {
            match runs_now {
                true => _ = self.written_ns.entry(start).or_default().insert(seen.call.start_ns),
                false => _ = self.escaped_ns.entry(start).or_insert(seen.call.start_ns),
            }
        }
    }

    fn note_escapes(&mut self, seen: &Seen, data: Data, blobs: &mut BlobReader) -> Result<()> {
        blobs.for_each_piece(data, |offset, piece| {
            for start in pointers::aligned(offset, piece).filter_map(|(_, address)| shared(seen, address)) {
                self.escaped_ns.entry(start).or_insert(seen.call.start_ns);
            }
        })
    }

    /// Whether a kernel that was launched in this time can write to the memory that starts here.
    pub fn may_be_written(&self, start: u64, time_ns: Range<u64>) -> bool {
        self.escaped_ns.get(&start).is_some_and(|escaped_ns| *escaped_ns < time_ns.end)
            || self
                .written_ns
                .get(&start)
                .and_then(|all| all.range(time_ns.start..).next())
                .is_some_and(|at| *at < time_ns.end)
    }

    fn note_memory(&mut self, seen: &Seen) {
        for change in seen.changes {
            let Change::Allocated(allocation) = change else { continue };
            let (device, unit) = match allocation.kind {
                MemoryKind::Device | MemoryKind::Pool => (Some(allocation.device), DEVICE_BLOCK),
                MemoryKind::Pinned | MemoryKind::Managed => (None, PAGE),
                _ => continue,
            };
            let Range { start, end } = allocation.range();
            self.first_address.get_or_insert(start);
            self.layout
                .entry(device)
                .or_default()
                .insert(start / unit * unit..end.saturating_add(unit - 1) / unit * unit);
        }
        let most = if seen.is_error() { MAX_FAILED_COPY } else { u64::MAX };
        for step in seen.steps {
            let ranges = match step.action {
                Action::Copies(copy) => [copy.dst, copy.src].map(|side| side.base..side.span().end),
                Action::Allocates { kind: MemoryKind::Registered, address, size } => {
                    [address..address.saturating_add(size), 0..0]
                }
                _ => continue,
            };
            for Range { start, end } in ranges.into_iter().filter(|range| range.start != 0 && !range.is_empty()) {
                let is_alias = seen.process.state.allocations.unalias(start) != start;
                let found = seen.process.allocation(start, seen.call.start_ns);
                let own = found.filter(|(made, _)| made.allocation.kind != MemoryKind::Registered);
                if !is_alias && own.is_none_or(|(_, is_freed)| is_freed) {
                    let was_devices = own.is_some_and(|(made, _)| !made.allocation.kind.is_shared());
                    self.unallocated.push((start..end.min(start.saturating_add(most)), was_devices));
                }
            }
        }
    }

    fn note_addresses(&mut self, seen: &Seen, data: Data, is_result: bool, blobs: &mut BlobReader) -> Result<()> {
        let first = self.first_address;
        let is_near = |word: &u64| first.is_none_or(|first| first.abs_diff(*word) < NEAR);
        blobs.for_each_piece(data, |offset, piece| {
            let addresses = pointers::aligned(offset, piece).map(|(_, address)| address).filter(is_near);
            for address in addresses.filter(|address| *address >= NEAR && live(seen, *address).is_none()) {
                let (own, other) =
                    if is_result { (&mut self.found, &self.given) } else { (&mut self.given, &self.found) };
                own.extend((own.len() < MAX_ADDRESSES && !other.contains(&address)).then_some(address));
            }
        })
    }

    /// The program's own memory, which no HIP call allocated.
    pub fn pageable(&self) -> Ranges {
        let is_hosts = |(range, was_devices): &&(Range<u64>, bool)| {
            let below = self.found.range(range.start.saturating_sub(COPY_REACH)..=range.start).next_back();
            let is_recorded = self.recorded.within(range.clone()).next().is_some();
            below != Some(&range.start) && (is_recorded || !was_devices && below.is_none())
        };
        self.unallocated.iter().filter(is_hosts).map(|(range, _)| range.clone()).collect()
    }

    /// Whether work from this time on can take the memory that starts here as its input.
    pub fn is_used_from(&self, start: u64, time_ns: u64) -> bool {
        self.graph_ns.max(self.handed_ns.get(&start).copied().unwrap_or(0)) >= time_ns
    }
}

fn live<'a>(seen: &Seen<'a>, address: u64) -> Option<&'a Allocation> {
    let allocations = &seen.process.state.allocations;
    allocations.find(allocations.unalias(address))
}

/// The start of the allocation, if the CPU can use it too.
fn shared(seen: &Seen, address: u64) -> Option<u64> {
    live(seen, address).filter(|it| it.kind.is_shared() || it.kind == MemoryKind::Reserved).map(|it| it.address)
}

/// Looks for an address with a tag in its top bits, or whose halves lie apart.
fn hides_address(seen: &Seen, arguments: &[u8]) -> bool {
    /// Pairs are tried, so their number needs a bound.
    const MAX_UPPER_HALVES: usize = 16;
    let is_address = |address| live(seen, address).is_some();
    let mut rest = arguments.to_vec();
    pointers::translate(&mut rest, 0, 1, |_, address| is_address(address).then_some(0));
    let halves = || rest.windows(4).map(word).filter(|half| *half != 0);
    let starts_address = |half: &u64| {
        let addresses = half << 32..(half << 32 | u64::from(u32::MAX));
        seen.process.state.allocations.overlapping(addresses).next().is_some()
    };
    let mut uppers = halves().filter(starts_address).take(MAX_UPPER_HALVES);
    words(&rest).any(|word| is_address(word << 16 >> 16))
        || uppers.any(|upper| halves().any(|lower| is_address(upper << 32 | lower)))
}
