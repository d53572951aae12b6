//! Points a loaded library's imports at other functions.

use hiptape_formats::bytes::PAGE;
use memmap2::Mmap;
use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSymbol, ObjectSymbolTable, RelocationTarget};
use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;

/// In the library that defines `marker`, while no other thread uses it. Returns how many imports were changed.
pub fn redirect(marker: &CStr, hooks: &[(&str, *const ())]) -> Option<usize> {
    // SAFETY: zeros are a valid `Dl_info`, and `dladdr` gives a path that lives as long as the library.
    let (path, base) = unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(libc::dlsym(libc::RTLD_DEFAULT, marker.as_ptr()), &mut info) != 0).then_some(())?;
        (OsStr::from_bytes(CStr::from_ptr(info.dli_fname).to_bytes()), info.dli_fbase as u64)
    };
    // SAFETY: the loader has the same file mapped.
    let bytes = unsafe { Mmap::map(&File::open(path).ok()?) }.ok()?;
    let elf = ElfFile64::<Endianness>::parse(&*bytes).ok()?;
    let symbols = elf.dynamic_symbol_table()?;
    let slots = elf.dynamic_relocations()?.filter_map(|(offset, relocation)| {
        let RelocationTarget::Symbol(index) = relocation.target() else { return None };
        let name = symbols.symbol_by_index(index).ok().filter(|symbol| symbol.is_undefined())?.name().ok()?;
        Some((base + offset, hooks.iter().find(|(hooked, _)| *hooked == name)?.1))
    });
    // SAFETY: the loader wrote the import's address to this word, in a page that holds no code.
    let point = |&(slot, hook): &(u64, *const ())| unsafe {
        let is_open = libc::mprotect((slot - slot % PAGE) as _, PAGE as usize, libc::PROT_READ | libc::PROT_WRITE) == 0;
        is_open.then(|| (slot as *mut *const ()).write_unaligned(hook)).is_some()
    };
    Some(slots.filter(point).count())
}
