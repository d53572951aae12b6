//! The functions that `include/hiptape_tensors.h` and the Python module call. No library has them, so they are exported
//! from here, and recorded as a hooked function is.

use crate::fork::follow_forks;
use crate::hook::{LazyHook, LibraryCopy};
use crate::patch::keep;
use crate::prologue::entry;
use crate::session;
use crate::thread::{shielded, with_thread};
use hiptape_channel::Notice;
use hiptape_formats::api::Library;
use std::arch::naked_asm;
use std::ffi::{CStr, c_char};
use std::sync::LazyLock;

/// Each with its place among the library's functions in the model.
macro_rules! exports {
    ($($symbol:ident = $index:literal,)*) => {$(
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        pub extern "C" fn $symbol() {
            naked_asm!("endbr64", "mov r11d, {index}", "jmp {enter}", index = const $index, enter = sym enter)
        }
    )*};
}

exports! {
    hiptape_on_tensor_allocated = 0,
    hiptape_on_tensor_freed = 1,
    hiptape_on_tensor_released = 2,
}

/// Turns the index in r11 into its hook, and leaves the caller's arguments and return address as they were.
#[unsafe(naked)]
unsafe extern "C" fn enter() {
    naked_asm!(
        ".cfi_startproc",
        ".irp register, rdi,rsi,rdx,rcx,r8,r9,rax",
        "push \\register",
        ".cfi_adjust_cfa_offset 8",
        ".endr",
        "mov rdi, r11",
        "call {hook}",
        "mov r11, rax",
        ".irp register, rax,r9,r8,rcx,rdx,rsi,rdi",
        "pop \\register",
        ".cfi_adjust_cfa_offset -8",
        ".endr",
        "test r11, r11",
        "jnz {entry}",
        "ret",
        ".cfi_endproc",
        hook = sym hook,
        entry = sym entry,
    )
}

extern "C" fn hook(index: usize) -> Option<&'static LazyHook> {
    static HOOKS: LazyLock<Vec<LazyHook>> = LazyLock::new(hooks);
    shielded(|| session::join(follow_forks).and_then(|_| HOOKS.get(index)))?
}

fn hooks() -> Vec<LazyHook> {
    extern "C" fn nothing() {}
    let copy = keep(LibraryCopy::new(Library::Tensors, "hiptape".into(), None));
    let hook = |(symbol, id)| LazyHook::new((symbol, Some(id)), [0, nothing as *const () as usize], copy);
    Library::Tensors.symbols(|_| true).map(hook).collect()
}

/// Has `hiptape record` tell the user why tensors are missing.
///
/// # Safety
/// `text` must be a C string.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hiptape_on_tensor_failure(text: *const c_char) {
    shielded(|| session::join(follow_forks));
    // SAFETY: the caller vouches for it.
    let text = unsafe { CStr::from_ptr(text) };
    with_thread(|thread| thread.outbox.sender.notice(&Notice::Warning(text.to_string_lossy().into())));
}
