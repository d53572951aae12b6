//! Finds the memory that pointers lead to, as the controller is told of it.

use super::memory::addresses::Addresses;
use crate::calls::handed::Signatures;
use crate::protocol::command::{Extent, Move, Operation, Pointer};
use hiptape_formats::api::{Action, MemoryKind, Region};
use hiptape_formats::ids::SymbolId;
use hiptape_formats::trace::{Blocks, Content, Trace};
use hiptape_state::{State, pointers};
use rustc_hash::FxHashSet;
use std::ops::Range;

pub struct Launch {
    pub kernel: Option<SymbolId>,
    pub args: Vec<u8>,
}

pub struct Lookup<'a> {
    pub addresses: &'a Addresses,
    pub state: &'a State,
}

impl Lookup<'_> {
    /// The allocation that an address lies in, or all of them.
    pub fn alive(&self, around: Option<u64>) -> Vec<Extent> {
        let starts: Vec<_> = match around {
            Some(address) => self.start_of(address).into_iter().collect(),
            None => self.addresses.overlapping(&(0..u64::MAX)).map(|it| it.recorded.start).collect(),
        };
        starts.into_iter().rev().flat_map(|start| self.extents(start)).collect()
    }

    /// What an operation's launches, copies and fills say of it. The rest is for the caller to fill in.
    pub fn operation(
        &self,
        launches: &[Launch],
        moves: &[Action],
        signatures: &mut Signatures,
        trace: &Trace,
    ) -> Operation {
        Operation {
            kernels: launches.iter().map(|launch| launch.kernel).collect(),
            handed: self.named_in(launches.iter().map(|launch| launch.args.as_slice())),
            pointers: self.pointers(launches, signatures, trace),
            moves: moves.iter().filter_map(|it| self.moved(it)).collect(),
            ..Operation::default()
        }
    }

    /// The host memory that a call's blocks say the GPU has written.
    pub fn results(&self, blocks: Blocks) -> Vec<Range<u64>> {
        let ranges = blocks.iter().filter_map(|block| match block.content {
            Content::ReadBack(_) => Some(block.range()),
            Content::Settled => {
                self.addresses.find(block.address).filter(|it| it.kind.is_shared()).map(|it| it.recorded.clone())
            }
            _ => None,
        });
        ranges.collect()
    }

    /// The allocations that any eight bytes of these point into, each once, in order.
    fn named_in<'a>(&self, texts: impl Iterator<Item = &'a [u8]>) -> Vec<Extent> {
        let mut seen = FxHashSet::default();
        let starts = texts
            .flat_map(pointers::packed)
            .filter_map(|(_, pointer)| self.start_of(pointer))
            .filter(|&start| seen.insert(start));
        starts.flat_map(|start| self.extents(start)).collect()
    }

    fn pointers(&self, launches: &[Launch], signatures: &mut Signatures, trace: &Trace) -> Vec<Pointer> {
        let mut pointers = Vec::new();
        for Launch { kernel, args } in launches {
            signatures.for_each_in(trace, *kernel, args, &self.state.allocations, |handed| {
                let (address, element) = (handed.pointer, handed.element.map(|element| element.name.into()));
                pointers.extend(self.addresses.find(address).map(|_| Pointer {
                    address,
                    argument: handed.offset,
                    element,
                }));
            });
        }
        pointers
    }

    fn moved(&self, action: &Action) -> Option<Move> {
        let (from, to) = match action {
            Action::Copies(copy) => (Some(copy.src), copy.dst),
            Action::Fills(region) => (None, *region),
            _ => return None,
        };
        let allocations = &self.state.allocations;
        // Arrays and variables have no address here.
        let on_device = |region: &Region| {
            let (found, span) = (allocations.find(allocations.unalias(region.base)), region.span());
            let is_device = region.base == 0 || found.is_some_and(|found| !found.kind.is_shared());
            let extents = self.start_of(span.start).map(|start| self.extents(start)).unwrap_or_default();
            let holds = |it: &&Extent| it.recorded.start <= span.start && span.end <= it.recorded.end;
            let around = extents.iter().find(holds).filter(|_| is_device);
            (is_device, around.is_some_and(|it| it.recorded == span), around.map_or(0..0, |_| span.clone()))
        };
        let (is_to_device, covers_allocation, to) = on_device(&to);
        let (is_from_device, _, from) = from.as_ref().map_or((true, false, 0..0), on_device);
        Some(Move { from, to, covers_allocation, is_upload: !is_from_device, is_read_back: !is_to_device })
    }

    fn start_of(&self, pointer: u64) -> Option<u64> {
        let found = self.addresses.find(self.state.allocations.unalias(pointer))?;
        Some(found.recorded.start)
    }

    fn extents(&self, base: u64) -> Vec<Extent> {
        let Some(found) = self.addresses.find(base) else { return Vec::new() };
        let parts = match found.kind {
            MemoryKind::Descriptor => Vec::new(),
            MemoryKind::Reserved => self.state.allocations.accessible().within(found.recorded.clone()).collect(),
            _ => vec![found.recorded.clone()],
        };
        let name = self.state.allocations.find(base);
        let name = name.map_or_else(|| format!("{base:#x}"), ToString::to_string);
        let extent = |recorded| Extent { name: name.clone(), kind: found.kind, device: found.device, base, recorded };
        parts.into_iter().map(extent).collect()
    }
}
