//! Learns of each new library before its constructors run: every ordinary shared object calls `__gmon_start__` from
//! its init code. A program that was built with -pg has a function of that name too, which wins, so that one is hooked.

use crate::imports::bind_to_libc;
use crate::install::hook_new_libraries;
use crate::loaded::for_each_object;
use crate::patch::Patcher;
use crate::{exec, live, session, thread};
use std::arch::{global_asm, naked_asm};
use std::ffi::c_char;

/// The label is this definition's address, wherever the loader binds the name.
#[unsafe(naked)]
#[unsafe(no_mangle)]
pub extern "C" fn __gmon_start__() {
    naked_asm!(
        ".globl hiptape_own_trigger",
        ".hidden hiptape_own_trigger",
        "hiptape_own_trigger:",
        "endbr64",
        "jmp {on_init_code}",
        on_init_code = sym on_init_code,
    )
}

global_asm!(
    ".globl hiptape_start",
    ".hidden hiptape_start",
    "hiptape_start:",
    "endbr64",
    "mov rdi, [rip + __gmon_start__@GOTPCREL]",
    "lea rsi, [rip + hiptape_own_trigger]",
    "jmp {start}",
    start = sym start,
);

/// Before libc's own init code, there are no variables.
fn libc_has_started() -> bool {
    // SAFETY: only the pointer is read.
    session::joined().is_some() || !unsafe { libc::environ }.is_null()
}

extern "C" fn on_init_code() {
    bind_to_libc();
    if libc_has_started() {
        hook_new_libraries(true);
    }
}

/// This runs even before libc has started, unless another library has asked to be first too. The loader passes the
/// variables as the third argument.
extern "C" fn start(bound: u64, own: u64, variables: *const *const c_char) {
    bind_to_libc();
    thread::shielded(live::note_start_of_heap);
    // SAFETY: no code of the program's has run.
    thread::shielded(|| unsafe { exec::start(variables) });
    if bound == own {
        return;
    }
    thread::shielded(|| {
        for_each_object(|object| _ = object.export("__gmon_start__").and_then(|it| hook(it.code, bound)))
    });
    if libc_has_started() {
        hook_new_libraries(false);
        if session::joined().is_some() {
            let reason = "the program has its own __gmon_start__ (was it built with -pg?), so calls from libraries' \
                          constructors were not recorded";
            thread::report_gap(reason.into());
        }
    }
}

fn hook(function: std::ops::Range<u64>, bound: u64) -> Option<()> {
    let mut patcher = (function.start == bound).then(|| Patcher::new(bound, 1))?.ok()?;
    patcher.add(&function, entry as *const () as u64, patcher.next_trampoline()).ok()?;
    patcher.commit().ok().map(drop)
}

/// Takes the program's own function in r11.
#[unsafe(naked)]
unsafe extern "C" fn entry() {
    extern "C" fn run_both(original: extern "C" fn()) {
        on_init_code();
        original();
    }
    naked_asm!("endbr64", "mov rdi, r11", "jmp {run_both}", run_both = sym run_both)
}
