//! Which bytes nothing wrote, and which depend on a suspect read.
//!
//! The checks follow a second world, in which each suspect read gave other bytes. A byte is marked if it differs there.

use rangemap::RangeSet;
use rustc_hash::FxHashMap;
use std::ops::Range;

pub const PAGE: u64 = 4096;
const UNWRITTEN: u8 = 0x0f;

/// Why a value differs in the second world.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Cause {
    /// The number of the suspect read, or 0.
    pub suspect: u32,
    /// It is no longer just a copy of what that read.
    pub is_computed: bool,
}

impl Cause {
    pub fn is_some(self) -> bool {
        self.suspect != 0
    }

    pub fn or(self, other: Self) -> Self {
        if self.is_some() { self } else { other }
    }

    pub fn computed(self) -> Self {
        Self { is_computed: self.is_some(), ..self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mark {
    Clean,
    Unwritten,
    /// With the bits that differ.
    Depends(u8, Cause),
}

/// What a suspect read gives in the second world: a NaN in each type of float, and a large integer.
pub fn other_byte(address: u64, actual: u8) -> u8 {
    let usual = if address.is_multiple_of(2) { 0xff } else { 0x7f };
    if actual == usual { 0x3c } else { usual }
}

/// The marks of a page, or of a workgroup's LDS.
#[derive(Default)]
pub struct Sheet {
    /// For each dword, a bit for each unwritten byte, and above those one for each that depends.
    pub dwords: Vec<u8>,
    details: Vec<([u8; 4], Cause)>,
}

impl Sheet {
    pub fn reset(&mut self, bytes: usize, is_unwritten: bool) {
        self.dwords.clear();
        self.dwords.resize(bytes.div_ceil(4), if is_unwritten { UNWRITTEN } else { 0 });
    }

    pub fn is_clean(&self) -> bool {
        self.dwords.iter().fold(0, |all, dword| all | dword) == 0
    }

    pub fn get(&self, offset: usize) -> Mark {
        match self.dwords.get(offset / 4).map_or(0, |dword| dword >> (offset % 4) & 0x11) {
            0 => Mark::Clean,
            1 => Mark::Unwritten,
            _ => Mark::Depends(self.details[offset / 4].0[offset % 4], self.details[offset / 4].1),
        }
    }

    pub fn set(&mut self, offset: usize, mark: Mark) {
        let (index, byte, count) = (offset / 4, offset % 4, self.dwords.len());
        let Some(dword) = self.dwords.get_mut(index) else { return };
        *dword &= !(0x11 << byte);
        match mark {
            Mark::Clean => {}
            Mark::Unwritten => *dword |= 1 << byte,
            Mark::Depends(bits, cause) => {
                *dword |= 0x10 << byte;
                self.details.resize(count.max(self.details.len()), Default::default());
                (self.details[index].0[byte], self.details[index].1) = (bits, cause);
            }
        }
    }
}

/// Those of global memory. A page that is all clean or all unwritten takes no room.
#[derive(Default)]
pub struct Marks {
    pub sheets: FxHashMap<u64, Sheet>,
    /// By their numbers.
    unwritten_pages: RangeSet<u64>,
}

impl Marks {
    /// Gives a page a sheet if it has any mark.
    pub fn open(&mut self, page: u64) {
        if self.unwritten_pages.contains(&page) {
            self.unwritten_pages.remove(page..page + 1);
            self.sheets.entry(page).or_default().reset(PAGE as usize, true);
        }
    }

    pub fn get(&self, address: u64) -> Mark {
        match self.sheets.get(&(address / PAGE)) {
            Some(sheet) => sheet.get((address % PAGE) as usize),
            None if self.unwritten_pages.contains(&(address / PAGE)) => Mark::Unwritten,
            None => Mark::Clean,
        }
    }

    /// Marks bytes in one page.
    pub fn set_in_page(&mut self, bytes: Range<u64>, mark: Mark) {
        let page = bytes.start / PAGE;
        self.open(page);
        if mark != Mark::Clean || self.sheets.contains_key(&page) {
            let sheet = self
                .sheets
                .entry(page)
                .or_insert_with(|| Sheet { dwords: vec![0; PAGE as usize / 4], details: Vec::new() });
            bytes.for_each(|address| sheet.set((address % PAGE) as usize, mark));
        }
    }

    /// The numbers of the pages with sheets among these, in order.
    fn sheets_in(&self, pages: Range<u64>) -> Vec<u64> {
        if pages.end.saturating_sub(pages.start) < self.sheets.len() as u64 {
            return pages.filter(|page| self.sheets.contains_key(page)).collect();
        }
        let mut found: Vec<_> = self.sheets.keys().copied().filter(|page| pages.contains(page)).collect();
        found.sort_unstable();
        found
    }

    /// `mark` may be one that depends only for a few bytes.
    pub fn set(&mut self, bytes: Range<u64>, mark: Mark) {
        let whole = bytes.start.div_ceil(PAGE)..bytes.end / PAGE;
        let head_end = bytes.end.min(whole.start.saturating_mul(PAGE));
        for edge in [bytes.start..head_end, head_end.max(whole.end * PAGE)..bytes.end] {
            if !edge.is_empty() {
                self.set_in_page(edge, mark);
            }
        }
        if !whole.is_empty() {
            self.sheets_in(whole.clone()).iter().for_each(|page| _ = self.sheets.remove(page));
            if mark == Mark::Clean { self.unwritten_pages.remove(whole) } else { self.unwritten_pages.insert(whole) }
        }
    }

    /// The parts of a range that are not clean. Unwritten ones are as long as they can be.
    pub fn marked(&self, bytes: Range<u64>) -> Vec<(Range<u64>, Mark)> {
        let pages = bytes.start / PAGE..bytes.end.div_ceil(PAGE);
        let within =
            |pages: &Range<u64>| bytes.start.max(pages.start * PAGE)..bytes.end.min(pages.end.saturating_mul(PAGE));
        let mut parts: Vec<_> =
            self.unwritten_pages.overlapping(&pages).map(|pages| (within(pages), Mark::Unwritten)).collect();
        for page in self.sheets_in(pages) {
            let sheet = &self.sheets[&page];
            for address in within(&(page..page + 1)) {
                match (sheet.get((address % PAGE) as usize), parts.last_mut()) {
                    (Mark::Clean, _) => {}
                    (Mark::Unwritten, Some((last, Mark::Unwritten))) if last.end == address => last.end += 1,
                    (mark, _) => parts.push((address..address + 1, mark)),
                }
            }
        }
        parts
    }
}
