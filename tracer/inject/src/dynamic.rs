//! A loaded object's tables of symbols. Only listing all functions calls the C library, so the rest can be used before
//! [`crate::imports`] has made that safe.

use libc::Elf64_Sym;
use std::ffi::CStr;
use std::ops::Range;

const DT_PLTRELSZ: u64 = 2;
const DT_HASH: u64 = 4;
const DT_STRTAB: u64 = 5;
const DT_SYMTAB: u64 = 6;
const DT_RELA: u64 = 7;
const DT_RELASZ: u64 = 8;
const DT_JMPREL: u64 = 23;
const DT_GNU_HASH: u64 = 0x6fff_fef5;
const DT_VERSYM: u64 = 0x6fff_fff0;
const R_GLOB_DAT: u32 = 6;
const R_JUMP_SLOT: u32 = 7;
const STT_OBJECT: u8 = 1;
const STT_FUNC: u8 = 2;
const STT_GNU_IFUNC: u8 = 10;
const VERSION_IS_HIDDEN: u16 = 0x8000;

/// Valid while the object stays loaded.
#[derive(Clone, Copy)]
pub struct Dynamic {
    base: u64,
    entries: *const [u64; 2],
}

pub struct Definition {
    pub name: &'static [u8],
    pub code: Range<u64>,
    /// Its code only chooses the function.
    pub is_indirect: bool,
    /// It is the version of its name that new programs get.
    pub is_default: bool,
}

/// The start of the loader's record of an object.
#[repr(C)]
pub struct LinkMap {
    base: u64,
    path: *const u8,
    entries: *const [u64; 2],
    next: Option<&'static LinkMap>,
}

impl LinkMap {
    /// Only for the start of a process, when no other thread can change the list.
    pub fn all() -> impl Iterator<Item = &'static Self> {
        #[repr(C)]
        struct Debug {
            version: i32,
            first: Option<&'static LinkMap>,
        }
        unsafe extern "C" {
            static _r_debug: Debug;
        }
        // SAFETY: the loader fills this in for debuggers, before it runs any init code.
        std::iter::successors(unsafe { _r_debug.first }, |object| object.next)
    }

    /// This library.
    pub fn own() -> Option<&'static Self> {
        unsafe extern "C" {
            static _DYNAMIC: [u64; 2];
        }
        Self::all().find(|object| object.entries == &raw const _DYNAMIC)
    }

    /// Before glibc 2.34, the functions for threads are in a library of their own.
    pub fn of_libc() -> impl Iterator<Item = &'static Self> {
        Self::all().filter(|object| {
            let name = object.path().rsplit(|&byte| byte == b'/').next().unwrap_or_default();
            are_equal(name, b"libc.so.6") || are_equal(name, b"libpthread.so.0")
        })
    }

    pub fn path(&self) -> &'static [u8] {
        // SAFETY: the loader's names are C strings.
        unsafe { until_nul(self.path) }
    }

    pub fn dynamic(&self) -> Dynamic {
        Dynamic { base: self.base, entries: self.entries }
    }
}

impl Dynamic {
    /// # Safety
    /// `entries` must be the dynamic segment of an object that is loaded at `base`.
    pub unsafe fn new(base: u64, entries: u64) -> Self {
        Self { base, entries: entries as _ }
    }

    fn value(self, tag: u64) -> Option<u64> {
        // SAFETY: the dynamic segment holds pairs of words, up to one with the tag 0.
        let entries = (0..).map(|index| unsafe { *self.entries.add(index) });
        entries.take_while(|[own, _]| *own != 0).find(|[own, _]| *own == tag).map(|[_, value]| value)
    }

    fn table<T>(self, tag: u64) -> Option<*const T> {
        // The loader relocates these only where the segment is writable.
        self.value(tag).map(|address| if address < self.base { address + self.base } else { address } as *const T)
    }

    /// The symbols that share a hash bucket with `name`, or all of them.
    fn candidates(self, name: Option<&[u8]>) -> Option<Range<u32>> {
        let Some(table) = self.table::<u32>(DT_GNU_HASH) else {
            // SAFETY: the second word of a classic hash table counts the symbols.
            return self.table::<u32>(DT_HASH).map(|table| 0..unsafe { *table.add(1) });
        };
        // SAFETY: the loader relies on this same table: a header, a filter, the buckets, and chains that end on an odd word.
        unsafe {
            let [bucket_count, first, filter_words, _] = *table.cast::<[u32; 4]>();
            let buckets = std::slice::from_raw_parts(table.add(4 + 2 * filter_words as usize), bucket_count as usize);
            let hash =
                |name: &[u8]| name.iter().fold(5381u32, |hash, &byte| hash.wrapping_mul(33).wrapping_add(byte.into()));
            let chain = match name {
                Some(name) => buckets[hash(name).checked_rem(bucket_count)? as usize],
                None => *buckets.iter().max()?,
            };
            let hashes = buckets.as_ptr_range().end;
            let last = (chain.checked_sub(first).filter(|_| chain != 0)?..)
                .find(|&index| *hashes.add(index as usize) & 1 == 1)?;
            Some(if name.is_some() { chain } else { first }..first + last + 1)
        }
    }

    /// The functions of this name that it defines.
    pub fn definitions(self, name: &[u8]) -> impl Iterator<Item = Definition> {
        self.of_kinds(Some(name), [STT_FUNC, STT_GNU_IFUNC], |_| true)
    }

    /// Those whose names start with two bytes that pass.
    pub fn all_definitions(self, may_be_wanted: impl Fn([u8; 2]) -> bool) -> impl Iterator<Item = Definition> {
        self.of_kinds(None, [STT_FUNC, STT_GNU_IFUNC], may_be_wanted)
    }

    /// The address of a function or a variable that it defines.
    pub fn address_of(self, name: &[u8]) -> Option<u64> {
        self.of_kinds(Some(name), [STT_FUNC, STT_OBJECT], |_| true).next().map(|definition| definition.code.start)
    }

    fn of_kinds(
        self,
        name: Option<&[u8]>,
        [one, other]: [u8; 2],
        may_be_wanted: impl Fn([u8; 2]) -> bool,
    ) -> impl Iterator<Item = Definition> {
        let tables = self.table::<Elf64_Sym>(DT_SYMTAB).zip(self.table::<u8>(DT_STRTAB));
        let versions = self.table::<u16>(DT_VERSYM);
        self.candidates(name).unwrap_or_default().filter_map(move |index| {
            let (symbols, names) = tables?;
            // SAFETY: the hash table vouches for the index, and the symbol for its name.
            let (symbol, own_name, version) = unsafe {
                let symbol = &*symbols.add(index as usize);
                let (kind, text) = (symbol.st_info & 0xf, names.add(symbol.st_name as usize));
                let is_defined = (kind == one || kind == other) && symbol.st_shndx != 0;
                (is_defined && *text != 0 && may_be_wanted([*text, *text.add(1)])).then_some(())?;
                let version = versions.map_or(0, |versions| *versions.add(index as usize));
                // A library can export megabytes of names, for which `strlen` is worth its call.
                (symbol, if name.is_some() { until_nul(text) } else { CStr::from_ptr(text.cast()).to_bytes() }, version)
            };
            let (start, kind) = (self.base + symbol.st_value, symbol.st_info & 0xf);
            name.is_none_or(|name| are_equal(name, own_name)).then_some(Definition {
                name: own_name,
                code: start..start + symbol.st_size,
                is_indirect: kind == STT_GNU_IFUNC,
                is_default: version & VERSION_IS_HIDDEN == 0,
            })
        })
    }

    /// Each name that the loader has bound for it, and the word that holds the address.
    pub fn for_each_import(self, mut visit: impl FnMut(&[u8], *mut u64)) -> Option<()> {
        let (symbols, names) = (self.table::<Elf64_Sym>(DT_SYMTAB)?, self.table::<u8>(DT_STRTAB)?);
        for (table, size) in [(DT_RELA, DT_RELASZ), (DT_JMPREL, DT_PLTRELSZ)] {
            let Some((table, size)) = self.table::<[u64; 3]>(table).zip(self.value(size)) else { continue };
            // SAFETY: the loader has applied these relocations, each of which names a symbol and its place.
            unsafe {
                for &[place, info, _] in std::slice::from_raw_parts(table, size as usize / size_of::<[u64; 3]>()) {
                    if matches!(info as u32, R_GLOB_DAT | R_JUMP_SLOT) {
                        let name = names.add((*symbols.add((info >> 32) as usize)).st_name as usize);
                        visit(until_nul(name), (self.base + place) as *mut u64);
                    }
                }
            }
        }
        Some(())
    }
}

/// The reads are volatile, or the compiler would call `strlen`.
unsafe fn until_nul(text: *const u8) -> &'static [u8] {
    // SAFETY: the caller vouches that it is a C string.
    unsafe { std::slice::from_raw_parts(text, (0..).take_while(|&at| text.add(at).read_volatile() != 0).count()) }
}

/// Without `bcmp`.
pub fn are_equal(one: &[u8], other: &[u8]) -> bool {
    // SAFETY: a reference can be read.
    one.len() == other.len() && one.iter().zip(other).all(|(a, b)| unsafe { std::ptr::read_volatile(a) } == *b)
}
