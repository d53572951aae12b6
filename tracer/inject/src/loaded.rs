//! The objects that the dynamic loader has mapped, read where they lie.

use crate::dynamic::{Definition, Dynamic};
use hiptape_formats::bytes::PAGE;
use libc::{Elf64_Phdr, c_int, c_void, dl_phdr_info};
use std::ffi::CStr;
use std::ops::Range;
use std::sync::RwLock;
use std::sync::atomic::AtomicU64;

/// A child that was forked during a walk would find the loader's list locked for ever. So a fork waits for ours.
pub static WALKS: RwLock<()> = RwLock::new(());

/// Changes whenever an object is loaded or unloaded.
pub static GENERATION: AtomicU64 = AtomicU64::new(0);

pub struct Object<'a>(&'a dl_phdr_info);

pub struct Export {
    /// Valid while the object stays loaded.
    pub name: &'static str,
    pub code: Range<u64>,
}

/// The loader keeps the list still meanwhile, so `visit` must not load anything or wait for another thread.
pub fn for_each_object(mut visit: impl FnMut(Object)) {
    unsafe extern "C" fn step(info: *mut dl_phdr_info, _: usize, visit: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid description, and the pointer that it was given below.
        unsafe { (*visit.cast::<&mut dyn FnMut(Object)>())(Object(&*info)) };
        0
    }
    let mut visit: &mut dyn FnMut(Object) = &mut visit;
    let _walking = WALKS.read();
    // SAFETY: `step` takes this very pointer.
    unsafe { libc::dl_iterate_phdr(Some(step), (&raw mut visit).cast()) };
}

impl<'a> Object<'a> {
    /// Empty for the executable.
    pub fn path(&self) -> String {
        // SAFETY: the loader's names are C strings.
        unsafe { CStr::from_ptr(self.0.dlpi_name) }.to_string_lossy().into()
    }

    /// The file's path, from any folder.
    pub fn full_path(&self) -> String {
        let path = self.path();
        let full = if path.is_empty() { std::env::current_exe() } else { std::path::absolute(&path) };
        full.map_or(path, |full| full.display().to_string())
    }

    /// What has been added to the file's addresses.
    pub fn base(&self) -> u64 {
        self.0.dlpi_addr
    }

    /// The bytes of its notes, each with its place in the file.
    pub fn notes(&self) -> Vec<(u64, Vec<u8>)> {
        let constants = self.constants();
        let mapped =
            self.segments(libc::PT_NOTE).filter(|(_, at)| constants.contains(&at.start) && at.end <= constants.end);
        // SAFETY: these segments lie in readable pages.
        let bytes = |at: Range<u64>| unsafe { std::slice::from_raw_parts(at.start as _, (at.end - at.start) as usize) };
        mapped.map(|(header, at)| (header.p_offset, bytes(at).to_vec())).collect()
    }

    /// Counts every load and unload in the process so far.
    pub fn generation(&self) -> u64 {
        self.0.dlpi_adds + self.0.dlpi_subs
    }

    fn segments(&self, kind: u32) -> impl Iterator<Item = (&'a Elf64_Phdr, Range<u64>)> + use<'a> {
        let base = self.0.dlpi_addr;
        // SAFETY: the loader's description gives the headers and their number.
        let headers = unsafe { std::slice::from_raw_parts(self.0.dlpi_phdr, self.0.dlpi_phnum.into()) };
        let chosen = headers.iter().filter(move |header| header.p_type == kind);
        chosen.map(move |header| {
            (header, base.wrapping_add(header.p_vaddr)..base.wrapping_add(header.p_vaddr + header.p_memsz))
        })
    }

    pub fn code(&self) -> impl Iterator<Item = Range<u64>> + use<'a> {
        self.segments(libc::PT_LOAD).filter(|(header, _)| header.p_flags & libc::PF_X != 0).map(|(_, range)| range)
    }

    /// The pages at its start that are mapped, and never written: code, strings and bundles.
    pub fn constants(&self) -> Range<u64> {
        let mut pages = 0..0;
        for (header, range) in self.segments(libc::PT_LOAD) {
            let start = range.start - range.start % PAGE;
            if header.p_flags & (libc::PF_R | libc::PF_W) != libc::PF_R || !pages.is_empty() && start > pages.end {
                break;
            }
            pages = if pages.is_empty() { start } else { pages.start }..range.end.next_multiple_of(PAGE);
        }
        pages
    }

    /// The words that are constant once the loader has filled them in, such as tables of virtual functions.
    pub fn relocated_constants(&self) -> &'a [u64] {
        self.segments(libc::PT_GNU_RELRO).next().map_or(&[], |(_, at)| {
            let start = at.start.next_multiple_of(8);
            // SAFETY: the segment lies in readable pages.
            unsafe { std::slice::from_raw_parts(start as _, at.end.saturating_sub(start) as usize / 8) }
        })
    }

    fn dynamic(&self) -> Option<Dynamic> {
        // SAFETY: it is this object's dynamic segment.
        self.segments(libc::PT_DYNAMIC).next().map(|(_, at)| unsafe { Dynamic::new(self.base(), at.start) })
    }

    /// Of a function or a variable that it exports.
    pub fn address_of(&self, name: &str) -> Option<u64> {
        self.dynamic()?.address_of(name.as_bytes())
    }

    /// `may_be_wanted` is given the first two bytes of each name.
    pub fn exports(&self, may_be_wanted: impl Fn([u8; 2]) -> bool) -> impl Iterator<Item = Export> {
        let all = self.dynamic().map(|dynamic| dynamic.all_definitions(may_be_wanted));
        all.into_iter().flatten().filter_map(Export::of)
    }

    pub fn export(&self, name: &str) -> Option<Export> {
        self.dynamic()?.definitions(name.as_bytes()).find_map(Export::of)
    }
}

impl Export {
    fn of(function: Definition) -> Option<Self> {
        Some(Self { name: str::from_utf8(function.name).ok().filter(|_| !function.is_indirect)?, code: function.code })
    }
}
