//! An emulated GPU's memory, which takes room only where it is touched.

use crate::code::{Code, Device};
use crate::memory::{Fault, Memory, Window};
use memmap2::{MmapOptions, MmapRaw, UncheckedAdvice};
use rangemap::{RangeMap, RangeSet};
use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::{Arc, Mutex};

const PAGE: u64 = 4096;
/// A window reaches no further than the next multiple, so the windows that were given say roughly what was touched.
const WINDOW_REACH: u64 = 1 << 20;
const MAX_AHEAD: u64 = 64 << 10;

/// The bytes behind some addresses.
pub struct Backing {
    bytes: MmapRaw,
    /// The offsets that are still to be filled, each with the eight bytes that it repeats from offset 0 on.
    due: Mutex<RangeMap<u64, u64>>,
}

impl Backing {
    /// It holds zeros.
    pub fn new(size: u64) -> io::Result<Arc<Self>> {
        let bytes = MmapOptions::new().len(size.max(1) as usize).no_reserve_swap().map_anon()?.into();
        Ok(Arc::new(Self { bytes, due: Mutex::default() }))
    }

    pub fn size(&self) -> u64 {
        self.bytes.len() as u64
    }

    /// Where it lies in this process. [`Self::fill`] shows there only once the bytes have been used through a space.
    pub fn host(&self) -> *mut u8 {
        self.bytes.as_mut_ptr()
    }

    /// Repeats `pattern` over some offsets, as late as it can.
    pub fn fill(&self, offsets: Range<u64>, pattern: u64) {
        let offsets = offsets.start..offsets.end.min(self.size());
        if !offsets.is_empty() {
            self.due.lock().unwrap().insert(offsets, pattern);
        }
    }

    /// Gives the whole pages among some offsets back to the system. They hold zeros then.
    pub fn discard(&self, offsets: Range<u64>) {
        let pages = offsets.start.next_multiple_of(PAGE)..offsets.end.min(self.size()) / PAGE * PAGE;
        if !pages.is_empty() {
            self.due.lock().unwrap().remove(pages.clone());
            let (start, len) = (pages.start as usize, (pages.end - pages.start) as usize);
            // SAFETY: the pages stay mapped, and nothing holds a reference to them.
            _ = unsafe { self.bytes.unchecked_advise_range(UncheckedAdvice::DontNeed, start, len) };
        }
    }

    /// As [`Self::settle`] for one byte. After a run of settled pages it goes as far again, since more are likely to be used.
    fn settle_ahead(&self, offset: u64) -> Range<u64> {
        let page = offset / PAGE * PAGE;
        let before = self
            .due
            .lock()
            .unwrap()
            .overlapping(page.saturating_sub(MAX_AHEAD)..page)
            .next_back()
            .map(|(due, _)| due.end);
        let run = before.map_or(MAX_AHEAD, |end| page.saturating_sub(end));
        self.settle(offset..offset + run.max(1))
    }

    /// Makes the pages around some offsets hold what they should. Returns how far that is so around the first.
    pub fn settle(&self, offsets: Range<u64>) -> Range<u64> {
        let pages = offsets.start / PAGE * PAGE..offsets.end.next_multiple_of(PAGE).min(self.size());
        let mut due = self.due.lock().unwrap();
        for (part, pattern) in due.overlapping(&pages) {
            let part = part.start.max(pages.start)..part.end.min(pages.end);
            // SAFETY: it lies in the mapping, and no window shows bytes that are due.
            let bytes = unsafe {
                std::slice::from_raw_parts_mut(self.host().add(part.start as usize), (part.end - part.start) as usize)
            };
            let pattern = pattern.rotate_right(8 * (part.start % 8) as u32).to_le_bytes();
            let (words, rest) = bytes.as_chunks_mut();
            words.fill(pattern);
            rest.copy_from_slice(&pattern[..rest.len()]);
        }
        if !pages.is_empty() {
            due.remove(pages.clone());
        }
        let first = pages.start / WINDOW_REACH * WINDOW_REACH;
        let reach = first..(first + WINDOW_REACH).min(self.size());
        due.gaps(&reach).find(|gap| gap.end > pages.start).unwrap_or(pages)
    }
}

#[derive(Clone)]
struct Mapping {
    backing: Arc<Backing>,
    /// The address that its offset 0 would have.
    origin: u64,
    /// Keeps it apart from its neighbours, so that no window spans two.
    start: u64,
}

impl PartialEq for Mapping {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.backing, &other.backing) && (self.origin, self.start) == (other.origin, other.start)
    }
}

/// What kernels have been given windows on.
#[derive(Default)]
pub struct Touched {
    pub read: RangeSet<u64>,
    pub written: RangeSet<u64>,
    /// The first address in no mapping.
    pub stray: Option<u64>,
}

#[derive(Default)]
pub struct Space {
    mappings: RangeMap<u64, Mapping>,
    /// Addresses that a kernel can use without a fault, though nothing is mapped there. Hardware has such slack.
    pub slack: RangeSet<u64>,
    slack_pages: Mutex<BTreeMap<u64, Arc<Backing>>>,
    codes: RangeMap<u64, SameCode>,
    generation: u64,
    touched: Mutex<Touched>,
}

#[derive(Clone)]
struct SameCode(Arc<Code>);

impl PartialEq for SameCode {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Space {
    /// Shows a backing at `addresses`, as far as it reaches. `origin` is the address that its offset 0 would have.
    pub fn map(&mut self, addresses: Range<u64>, backing: Arc<Backing>, origin: u64) {
        let end = addresses.end.min(origin.saturating_add(backing.size()));
        if (origin..end).contains(&addresses.start) {
            self.generation += 1;
            self.mappings.insert(addresses.start..end, Mapping { backing, origin, start: addresses.start });
        }
    }

    pub fn unmap(&mut self, addresses: Range<u64>) {
        if !addresses.is_empty() {
            self.generation += 1;
            self.mappings.remove(addresses);
        }
    }

    pub fn has(&self, address: u64) -> bool {
        self.mappings.contains_key(&address)
    }

    pub fn add_code(&mut self, code: Arc<Code>) {
        if !code.instructions().is_empty() {
            self.codes.insert(code.instructions(), SameCode(code));
        }
    }

    pub fn remove_code(&mut self, code: &Code) {
        if !code.instructions().is_empty() {
            self.codes.remove(code.instructions());
        }
        self.unmap(code.extent.clone());
    }

    /// What has been touched since the last time.
    pub fn take_touched(&mut self) -> Touched {
        self.generation += 1;
        std::mem::take(self.touched.get_mut().unwrap())
    }

    /// Each part of a range with its backing and its offsets there, if all of it is mapped.
    fn parts(&self, addresses: &Range<u64>) -> Result<impl Iterator<Item = (u64, &Backing, Range<u64>)>, Fault> {
        let Range { start, end } = *addresses;
        if let Some(gap) = self.mappings.gaps(addresses).next().filter(|_| start < end) {
            return Err(Fault { address: gap.start, is_read_only: false });
        }
        let parts = self
            .mappings
            .overlapping(start..end)
            .map(move |(own, mapping)| (own.start.max(start)..own.end.min(end), mapping));
        Ok(parts
            .filter(|(part, _)| !part.is_empty())
            .map(|(part, it)| (part.start, &*it.backing, part.start - it.origin..part.end - it.origin)))
    }

    fn visit(&self, address: u64, len: usize, mut visit: impl FnMut(Range<usize>, *mut u8)) -> Result<(), Fault> {
        let addresses = address..address.checked_add(len as u64).ok_or(Fault { address, is_read_only: false })?;
        for (start, backing, offsets) in self.parts(&addresses)? {
            backing.settle(offsets.clone());
            let first = (start - address) as usize;
            visit(
                first..first + (offsets.end - offsets.start) as usize,
                backing.host().wrapping_add(offsets.start as usize),
            );
        }
        Ok(())
    }

    pub fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<(), Fault> {
        // SAFETY: each piece lies in its backing and in `bytes`, and no kernel runs while the space is borrowed so.
        self.visit(address, bytes.len(), |piece, host| unsafe {
            host.copy_to(bytes[piece.clone()].as_mut_ptr(), piece.len())
        })
    }

    pub fn write(&mut self, address: u64, bytes: &[u8]) -> Result<(), Fault> {
        // SAFETY: as in `read`.
        self.visit(address, bytes.len(), |piece, host| unsafe {
            host.copy_from(bytes[piece.clone()].as_ptr(), piece.len())
        })
    }

    /// Repeats the eight bytes of `pattern` from the first address on. With `is_urgent`, that shows at once where the
    /// backing lies in this process.
    pub fn fill(&mut self, addresses: Range<u64>, pattern: u64, is_urgent: bool) -> Result<(), Fault> {
        self.generation += 1;
        for (start, backing, offsets) in self.parts(&addresses)? {
            let phase = offsets.start.wrapping_sub(start - addresses.start) % 8;
            backing.fill(offsets.clone(), pattern.rotate_left(8 * phase as u32));
            // Many small fills would take more room in the list than in memory.
            if is_urgent || offsets.end - offsets.start < PAGE {
                backing.settle(offsets);
            }
        }
        Ok(())
    }

    #[cold]
    fn slack_window(&self, address: u64) -> Option<Window> {
        let page = address / PAGE * PAGE..(address / PAGE * PAGE).checked_add(PAGE)?;
        let gap =
            self.mappings.gaps(&page).find(|gap| gap.contains(&address)).filter(|_| self.slack.contains(&address))?;
        self.touched.lock().unwrap().stray.get_or_insert(address);
        let (mut pages, first) = (self.slack_pages.lock().unwrap(), page.start / WINDOW_REACH * WINDOW_REACH);
        if let std::collections::btree_map::Entry::Vacant(place) = pages.entry(first) {
            place.insert(Backing::new(WINDOW_REACH).ok()?);
        }
        Some(Window {
            start: gap.start,
            end: gap.end,
            host: pages[&first].host().wrapping_add((gap.start - first) as usize),
        })
    }
}

// SAFETY: a window lies in a backing that a mapping or the slack holds. Only `&mut self` ends one, and changes the number.
unsafe impl Memory for Space {
    fn window(&self, address: u64, is_write: bool) -> Result<Window, Fault> {
        let Some((mapped, Mapping { backing, origin, .. })) = self.mappings.get_key_value(&address) else {
            return self.slack_window(address).ok_or(Fault { address, is_read_only: false });
        };
        let settled = backing.settle_ahead(address - origin);
        let (start, end) =
            (mapped.start.max(origin + settled.start), mapped.end.min(origin.saturating_add(settled.end)));
        let mut touched = self.touched.lock().unwrap();
        if is_write { &mut touched.written } else { &mut touched.read }.insert(start..end);
        Ok(Window { start, end, host: backing.host().wrapping_add((start - origin) as usize) })
    }

    fn hold(&self, work: &mut dyn FnMut(u64)) {
        work(self.generation)
    }
}

impl Device for Space {
    fn code_at(&self, address: u64) -> Option<Arc<Code>> {
        self.codes.get(&address).map(|code| code.0.clone())
    }
}
