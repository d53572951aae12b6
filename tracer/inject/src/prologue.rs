//! The routine that every hooked function jumps to.

use crate::entry::receive;
use crate::hook::{Hook, LazyHook};
use crate::shortcut::{self, Frame};
use crate::thread::shielded;
use hiptape_formats::api::abi::Registers;
use std::arch::naked_asm;

/// Takes the [`LazyHook`] in r11. It saves the argument registers right below the frame pointer, as a [`Frame`] has them.
#[unsafe(naked)]
pub unsafe extern "C-unwind" fn entry() {
    naked_asm!(
        ".cfi_startproc",
        "endbr64",
        "push rbp",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset rbp, -16",
        "mov rbp, rsp",
        ".cfi_def_cfa_register rbp",
        "sub rsp, {size}",
        "mov [rsp], rdi",
        "mov [rsp + 8], rsi",
        "mov [rsp + 16], rdx",
        "mov [rsp + 24], rcx",
        "mov [rsp + 32], r8",
        "mov [rsp + 40], r9",
        ".irp n, 0,1,2,3,4,5,6,7",
        "movq qword ptr [rsp + 48 + 8 * \\n], xmm\\n",
        ".endr",
        "mov [rsp + 112], rax",
        "mov rdi, r11",
        "mov rsi, rsp",
        "and rsp, -16",
        "call {dispatch}",
        "mov rdx, [rbp - {size} + 120]",
        "movq xmm0, qword ptr [rbp - {size} + 128]",
        "movq xmm1, qword ptr [rbp - {size} + 136]",
        "leave",
        ".cfi_def_cfa rsp, 8",
        "ret",
        ".cfi_endproc",
        size = const size_of::<Registers>(),
        dispatch = sym dispatch,
    )
}

/// Returns what goes into rax.
extern "C-unwind" fn dispatch(lazy: &'static LazyHook, frame: Frame) -> u64 {
    let hook = lazy.ready().unwrap_or_else(|| work_out(lazy));
    if hook.shortcut.is_some() {
        return shortcut::on_call(hook, frame);
    }
    // SAFETY: these are the arguments of a call of the hook's function.
    unsafe { frame.pass_to(hook, receive) }
}

#[cold]
fn work_out(lazy: &'static LazyHook) -> &'static Hook {
    shielded(|| lazy.get()).unwrap_or_else(|| lazy.get())
}
