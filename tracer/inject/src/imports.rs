//! Binds this library's calls of the C library to the C library itself.
//!
//! The loader binds them to whatever is preloaded. Such an interposer usually finds the real function in its
//! constructor, which runs after our code does. Nor should it count, log or fake the recorder's calls.

use crate::dynamic::{Definition, LinkMap, are_equal};
use hiptape_formats::bytes::PAGE;
use std::arch::asm;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// The C library calls whichever allocator the program has, so what it returns must be freed by that one.
const ALLOCATOR: [&[u8]; 5] = [b"malloc", b"calloc", b"realloc", b"posix_memalign", b"free"];

/// Must come before any call of the C library, and makes none.
pub fn bind_to_libc() {
    static IS_BOUND: AtomicBool = AtomicBool::new(false);
    if !IS_BOUND.swap(true, Relaxed)
        && let Some(own) = LinkMap::own()
    {
        for libc in LinkMap::of_libc() {
            own.dynamic().for_each_import(|name, place| _ = bind(name, place, libc));
        }
    }
}

fn bind(name: &[u8], place: *mut u64, libc: &LinkMap) -> Option<()> {
    // SAFETY: the place is a word of our own table of imports.
    let bound = unsafe { place.read_volatile() };
    let versions = || libc.dynamic().definitions(name);
    if ALLOCATOR.iter().any(|own| are_equal(own, name)) || versions().any(|version| address(&version) == bound) {
        return None;
    }
    let real = address(&versions().find(|version| version.is_default)?);
    protect(place, libc::PROT_READ | libc::PROT_WRITE)?;
    // SAFETY: it is writable now, and gets the function that it names.
    unsafe { place.write_volatile(real) };
    protect(place, libc::PROT_READ)
}

fn address(function: &Definition) -> u64 {
    match function.is_indirect {
        // SAFETY: on x86-64, a function that chooses another takes no arguments.
        true => unsafe { std::mem::transmute::<u64, extern "C" fn() -> u64>(function.code.start)() },
        false => function.code.start,
    }
}

fn protect(place: *mut u64, protection: i32) -> Option<()> {
    let status: i64;
    // SAFETY: build.rs has the table of imports put among the pages that are read-only after relocation.
    unsafe {
        asm!(
            "syscall",
            inlateout("rax") libc::SYS_mprotect => status,
            in("rdi") place as u64 / PAGE * PAGE,
            in("rsi") PAGE,
            in("rdx") protection,
            out("rcx") _,
            out("r11") _,
            options(nostack),
        )
    };
    (status == 0).then_some(())
}
