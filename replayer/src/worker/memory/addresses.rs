//! Where each recorded address is in this process.

use super::moved::Shifts;
use super::pages::{BLOCK, map};
use super::twin::Twin;
use hiptape_formats::api::MemoryKind;
use hiptape_formats::bytes::PAGE;
use hiptape_formats::ranges::Ranges;
use hiptape_state::pointers;
use std::collections::BTreeMap;
use std::ops::Range;

/// A recorded copy through a dangling pointer must fit in the guard. The less is for where address space is limited.
const GUARD_SIZES: [u64; 2] = [1 << 38, 1 << 20];

/// Who has put memory behind an allocation's addresses.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Supplier {
    /// The recorded call.
    Runtime,
    /// The replayer, in a block of device memory or in pages of the host's.
    Block,
    Pages,
}

#[derive(Clone, Debug)]
pub struct Mapping {
    pub kind: MemoryKind,
    pub recorded: Range<u64>,
    /// Where calls find it, and where kernels do. The two differ only for host memory.
    pub live: u64,
    pub on_device: u64,
    pub device: u32,
    pub supplier: Supplier,
    /// What the recorded call made, where the replayer supplied the memory.
    pub twin: Option<Twin>,
    /// How many more times it was imported than closed, beyond the first.
    pub reopened: u32,
}

/// An address among a call's arguments, and the memory that it may lead to.
#[derive(Clone, Debug)]
pub struct Bound {
    pub pointer: u64,
    pub range: Range<u64>,
    /// `None` for a stand-in, or the guard.
    pub kind: Option<MemoryKind>,
    /// HIP knows where it ends, and refuses to go further.
    pub is_checked_by_hip: bool,
}

/// Why two words that differ are the same pointer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SamePointer {
    /// Both lead to the same byte.
    Moved,
    /// Both lie in the heap of kernels, whose layout differs in each run.
    InHeap,
}

/// What ROCm keeps at an address that no replayed call allocated.
pub enum Kept {
    Heap,
    /// Loaded code with its variables, which lies in this range.
    Code(Range<u64>),
}

type KeptAt = Box<dyn Fn(u64) -> Option<Kept> + Send>;

#[derive(Default)]
pub struct Addresses {
    kept_at: Option<KeptAt>,
    mappings: BTreeMap<u64, Mapping>,
    /// Recorded allocations that kernels find elsewhere now.
    moved: Shifts,
    /// The same for code and the heap of kernels, as results have shown them.
    learned: Shifts,
    /// For the program's pageable memory.
    stand_ins: Shifts,
    /// Inaccessible memory, which stands for any address that means nothing.
    pub guard: u64,
    guard_size: u64,
}

impl Addresses {
    pub fn new(pageable: &Ranges, kept_at: KeptAt) -> Self {
        let mut stand_ins = Shifts::default();
        for range in pageable.iter() {
            let live = map(0, range.end - range.start, libc::PROT_READ | libc::PROT_WRITE, 0);
            live.into_iter().for_each(|live| stand_ins.insert(range.clone(), live));
        }
        let guard = GUARD_SIZES.into_iter().find_map(|size| Some((map(0, size, libc::PROT_NONE, 0)?, size)));
        let (guard, guard_size) = guard.unwrap_or((PAGE, PAGE));
        Self { kept_at: Some(kept_at), stand_ins, guard, guard_size, ..Self::default() }
    }

    pub fn find(&self, address: u64) -> Option<&Mapping> {
        self.mappings
            .range(..=address)
            .next_back()
            .map(|(_, found)| found)
            .filter(|found| found.recorded.contains(&address))
    }

    pub fn overlapping(&self, range: &Range<u64>) -> impl Iterator<Item = &Mapping> {
        self.mappings
            .range(..range.end)
            .rev()
            .map(|(_, found)| found)
            .take_while(|found| found.recorded.end > range.start)
    }

    /// From the start of the lowest allocation to the end of the highest.
    pub fn limits(&self) -> Range<u64> {
        let ends = self.mappings.first_key_value().zip(self.mappings.last_key_value());
        ends.map_or(0..0, |((&lowest, _), (_, highest))| lowest..highest.recorded.end)
    }

    /// The twin of the allocation that an address lies in, and that allocation.
    pub fn twin(&self, address: u64) -> Option<(&Twin, &Range<u64>)> {
        self.find(address).and_then(|found| Some((found.twin.as_ref()?, &found.recorded)))
    }

    pub fn insert(&mut self, mapping: Mapping) {
        self.move_for_kernels(mapping.recorded.clone(), mapping.on_device);
        self.mappings.insert(mapping.recorded.start, mapping);
    }

    pub fn remove(&mut self, start: u64) -> Option<Mapping> {
        let mapping = self.mappings.remove(&start)?;
        self.moved.remove(start);
        if mapping.kind.is_shared() {
            self.moved.remove_all_to(mapping.on_device);
        }
        Some(mapping)
    }

    /// Notes where kernels find a range, which may be the recorded GPU's alias of a host allocation.
    pub fn move_for_kernels(&mut self, recorded: Range<u64>, live: u64) {
        if recorded.start != live {
            self.moved.insert(recorded, live);
        }
    }

    /// An address as a call is given it.
    pub fn live(&self, address: u64) -> Option<u64> {
        self.bound(address).map(|bound| bound.pointer)
    }

    /// The same, with the memory that it may lead to.
    pub fn bound(&self, address: u64) -> Option<Bound> {
        let within = |(recorded, live): (Range<u64>, u64), kind, is_checked_by_hip| {
            let (pointer, range) =
                (live + (address - recorded.start), live..live.saturating_add(recorded.end - recorded.start));
            (address < recorded.end).then_some(Bound { pointer, range, kind, is_checked_by_hip })
        };
        match self.find(address) {
            Some(Mapping { recorded, live, kind, .. }) => {
                let is_checked = !matches!(kind, MemoryKind::Reserved | MemoryKind::Descriptor);
                within((recorded.clone(), *live), Some(*kind), is_checked)
            }
            None => (self.moved.around(address).and_then(|found| within(found, None, true)))
                .or_else(|| within(self.stand_ins.around(address)?, None, false)),
        }
    }

    /// MIOpen and hipDNN take only memory that the GPU can reach. HIP would let their copies overrun a stand-in.
    pub fn for_library(&self, address: u64) -> Bound {
        let is_gpus = |bound: &Bound| bound.kind.is_some() || bound.is_checked_by_hip;
        self.bound(address).filter(is_gpus).unwrap_or_else(|| self.guard_bound(address))
    }

    /// For an address that means nothing. It is aligned as that is, since HIP may refuse it for that.
    pub fn guard_bound(&self, address: u64) -> Bound {
        Bound {
            pointer: self.guard + address % PAGE,
            range: self.guard..self.guard + self.guard_size,
            kind: None,
            is_checked_by_hip: false,
        }
    }

    /// The memory that stands for a range of the program's host memory. Nothing else in this process can be reached.
    pub fn host(&self, range: &Range<u64>) -> Option<*mut [u8]> {
        self.reach(range, MemoryKind::is_shared)
    }

    /// The same for memory that the recorder watched, which the program may have mapped into a reservation.
    pub fn watched(&self, range: &Range<u64>) -> Option<*mut [u8]> {
        self.reach(range, |kind| kind.is_shared() || kind == MemoryKind::Reserved)
    }

    fn reach(&self, range: &Range<u64>, is_on_host: fn(MemoryKind) -> bool) -> Option<*mut [u8]> {
        let start = match self.find(range.start) {
            Some(found) if is_on_host(found.kind) && range.end <= found.recorded.end => {
                found.live + (range.start - found.recorded.start)
            }
            _ => self.stand_ins.shift(range)?,
        };
        Some(std::ptr::slice_from_raw_parts_mut(start as *mut u8, (range.end - range.start) as usize))
    }

    /// Gives the pages of a stand-in back to the system, so that memory does not grow with all that was ever uploaded.
    pub fn discard(&self, range: &Range<u64>) {
        let pages = range.start.next_multiple_of(PAGE)..range.end - range.end % PAGE;
        if let Some(start) = self.stand_ins.shift(&pages).filter(|_| !pages.is_empty()) {
            // SAFETY: it is our own anonymous memory, and reads as zeros afterwards.
            unsafe { libc::madvise(start as _, (pages.end - pages.start) as usize, libc::MADV_DONTNEED) };
        }
    }

    /// For [`Self::translate`] only: it turns the pointers that kernels have here into the recorded ones.
    pub fn moved_back(&self) -> Self {
        Self { moved: self.moved.reversed(), learned: self.learned.reversed(), ..Self::default() }
    }

    pub fn anything_moved(&self) -> bool {
        !self.moved.is_empty() || !self.learned.is_empty()
    }

    /// The pointer that kernels need in place of a recorded one, if that points into moved memory or just past it.
    pub fn moved(&self, pointer: u64) -> Option<u64> {
        let (at, found) = (pointer..pointer, self.find(pointer));
        match self.moved.shift(&at) {
            Some(live) => found.is_none_or(|found| found.on_device != found.recorded.start).then_some(live),
            None => self.learned.shift(&at).filter(|_| found.is_none()),
        }
    }

    /// Holds a word of a result against the recorded one. No call says where ROCm put code, with its functions and
    /// variables, or the heap of kernels. So a result that points there is how later arguments can be translated.
    pub fn same_pointer(&mut self, recorded: u64, live: u64) -> Option<SamePointer> {
        (pointers::is_plausible(recorded) && pointers::is_plausible(live)).then_some(())?;
        let is_known = self.moved(recorded) == Some(live);
        if self.find(recorded).is_some() || self.moved.around(recorded).is_some() {
            return is_known.then_some(SamePointer::Moved);
        }
        match self.kept_at.as_ref()?(live).filter(|_| self.find(live).is_none())? {
            Kept::Heap => {
                self.learned.insert(recorded..(recorded + 1).next_multiple_of(BLOCK) - 1, live);
                Some(SamePointer::InHeap)
            }
            // Code is loaded on a page boundary, so another place in its page is another function or variable.
            Kept::Code(code) => (recorded % PAGE == live % PAGE).then(|| {
                let start = recorded.saturating_sub(live - code.start);
                self.learned.insert(start..start + (code.end - code.start), code.start);
                SamePointer::Moved
            }),
        }
    }

    /// Translates each word of `bytes` that looks like a moved pointer, trying every `step`th offset from `first`.
    #[inline]
    pub fn translate(&self, bytes: &mut [u8], first: usize, step: usize) {
        let widest = |a: (u64, u64), b: (u64, u64)| (a.0.min(b.0), a.1.max(b.1));
        if let Some((lowest, highest)) = self.moved.limits().into_iter().chain(self.learned.limits()).reduce(widest) {
            pointers::translate(bytes, first, step, |_, old| {
                (lowest..=highest).contains(&old).then(|| self.moved(old))?
            });
        }
    }
}
