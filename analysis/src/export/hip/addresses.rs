//! Recorded addresses as expressions of C++.

use hiptape_formats::api::MemoryKind;
use hiptape_formats::bytes::PAGE;
use hiptape_formats::ranges::Ranges;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// As in `moved`, in support/addresses.h.
const FOUND_REACH: u64 = 64 << 20;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Provenance {
    Allocated(MemoryKind),
    /// Where the GPU saw host memory, if not at its own address.
    Alias,
    ManagedVariable,
    Pageable,
}

#[derive(Clone)]
pub(super) struct NamedMemory {
    pub range: Range<u64>,
    /// An expression for its start.
    pub name: String,
    pub provenance: Provenance,
    is_freed: bool,
}

impl NamedMemory {
    pub fn new(range: Range<u64>, name: String, provenance: Provenance) -> Self {
        Self { range, name, provenance, is_freed: false }
    }

    pub fn at(&self, address: u64) -> String {
        offset_from(&self.name, address - self.range.start)
    }

    pub fn is_on_host(&self) -> bool {
        if let Provenance::Allocated(kind) = self.provenance { kind.is_shared() } else { true }
    }

    /// Its `Kind` in support/addresses.h, if it can be put at its recorded address.
    fn placed_as(&self) -> Option<&'static str> {
        match self.provenance {
            Provenance::Allocated(MemoryKind::Device) => Some("DEVICE"),
            Provenance::Allocated(MemoryKind::Pool) => Some("POOLED"),
            Provenance::Allocated(MemoryKind::Pinned | MemoryKind::Managed) => Some("SHARED"),
            _ => None,
        }
    }
}

fn offset_from(start: &str, offset: u64) -> String {
    if offset == 0 { start.into() } else { format!("{start} + {offset}") }
}

#[derive(Default)]
pub(super) struct Addresses {
    /// Each by its start. What has been freed stays until something else lies there.
    allocated: BTreeMap<u64, NamedMemory>,
    pageable: BTreeMap<u64, NamedMemory>,
    /// Those that the program can only learn from its results.
    found: BTreeSet<u64>,
}

fn find(memories: &BTreeMap<u64, NamedMemory>, address: u64) -> Option<&NamedMemory> {
    memories.range(..=address).next_back().map(|(_, memory)| memory).filter(|memory| memory.range.contains(&address))
}

impl Addresses {
    pub fn new(pageable: &Ranges, found: BTreeSet<u64>) -> Self {
        let named = |(range, number): (Range<u64>, u32)| {
            (range.start, NamedMemory::new(range, format!("host{number}"), Provenance::Pageable))
        };
        Self { allocated: BTreeMap::new(), pageable: pageable.iter().zip(1..).map(named).collect(), found }
    }

    pub fn pageable_declarations(&self) -> impl Iterator<Item = String> {
        self.pageable.values().map(|NamedMemory { range, name, .. }| {
            format!("char* {name} = host_memory({}, {});", range.end - range.start, range.start % PAGE)
        })
    }

    /// Returns the statement that tells the running program the same.
    pub fn add(&mut self, memory: NamedMemory) -> String {
        let Range { start, end } = memory.range;
        let first = find(&self.allocated, start).map_or(start, |old| old.range.start);
        self.allocated.extract_if(first..end, |_, _| true).count();
        let kind = memory.placed_as().map(|kind| format!(", {kind}")).unwrap_or_default();
        let statement = format!("was_at({}, {start:#x}, {}{kind});", memory.name, end - start);
        self.allocated.insert(start, memory);
        statement
    }

    pub fn free(&mut self, start: u64) {
        self.allocated.entry(start).and_modify(|memory| memory.is_freed = true);
    }

    fn live(&self, address: u64) -> Option<&NamedMemory> {
        find(&self.allocated, address).filter(|memory| !memory.is_freed)
    }

    /// The memory that the CPU had at an address. It reaches registered memory by the name that it had before.
    pub fn for_cpu(&self, address: u64) -> Option<&NamedMemory> {
        let live =
            self.live(address).filter(|memory| memory.provenance != Provenance::Allocated(MemoryKind::Registered));
        live.or_else(|| find(&self.pageable, address)).or_else(|| find(&self.allocated, address))
    }

    /// Whether kernels and the CPU both have it, which is not so of memory that is merely copied.
    pub fn is_allocated(&self, address: u64) -> bool {
        self.live(address).is_some()
    }

    /// For a word among a kernel's arguments, if it is an address.
    pub fn for_kernel(&self, address: u64) -> Option<String> {
        let ending = || find(&self.allocated, address.checked_sub(1)?);
        let allocated = find(&self.allocated, address).or_else(ending).map(|memory| memory.at(address));
        let near = address.saturating_sub(FOUND_REACH)..address.saturating_add(FOUND_REACH);
        allocated.or_else(|| self.found.range(near).next().map(|_| format!("moved({address:#x})")))
    }

    /// For what is certain to be an address.
    pub fn pointer(&self, address: u64, is_for_kernel: bool) -> String {
        let own = self.live(address).filter(|_| is_for_kernel).or_else(|| self.for_cpu(address));
        own.map(|memory| memory.at(address))
            .or_else(|| self.for_kernel(address))
            .unwrap_or_else(|| if address == 0 { "nullptr".into() } else { format!("(char*){address:#x}") })
    }

    /// For a call that looks at the allocation itself.
    pub fn as_allocated(&self, address: u64) -> String {
        match self.for_cpu(address).filter(|memory| memory.placed_as().is_some()) {
            Some(memory) => offset_from(&format!("as_allocated({})", memory.name), address - memory.range.start),
            None => self.pointer(address, false),
        }
    }
}
