//! The routine that a hooked function jumps to, unless it has a shortcut.

use crate::call::OpenCall;
use crate::checkpoint::visit::Visit;
use crate::device::handlers;
use crate::hook::{Hook, LazyHook};
use crate::thread::shielded;
use crate::window;
use hiptape_formats::api::abi::{Registers, invoke};
use std::arch::naked_asm;

/// Saves the argument registers as [`Registers`], and calls `$record` with the hook in r11.
macro_rules! entry {
    ($name:ident, $record:ident) => {
        #[unsafe(naked)]
        pub unsafe extern "C-unwind" fn $name() {
            naked_asm!(
                ".cfi_startproc",
                "endbr64",
                "push rbp",
                ".cfi_def_cfa_offset 16",
                ".cfi_offset rbp, -16",
                "mov rbp, rsp",
                ".cfi_def_cfa_register rbp",
                "sub rsp, {size}",
                "and rsp, -16",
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
                "mov rdx, [rbp + 8]",
                "lea rcx, [rbp + 16]",
                "call {record}",
                "mov rax, [rsp + 112]",
                "mov rdx, [rsp + 120]",
                "movq xmm0, qword ptr [rsp + 128]",
                "movq xmm1, qword ptr [rsp + 136]",
                "leave",
                ".cfi_def_cfa rsp, 8",
                "ret",
                ".cfi_endproc",
                size = const size_of::<Registers>(),
                record = sym $record,
            )
        }
    };
}

entry!(entry, receive);
entry!(lazy_entry, record_lazily);

/// # Safety
/// As for [`record_in_full`].
unsafe extern "C-unwind" fn record_lazily(
    lazy: &'static LazyHook,
    registers: &mut Registers,
    return_address: u64,
    stack: *mut u64,
) {
    let hook = shielded(|| lazy.get()).unwrap_or_else(|| lazy.get());
    // SAFETY: the caller vouches for the arguments.
    unsafe { receive(hook, registers, return_address, stack) }
}

/// # Safety
/// As for [`record_in_full`].
unsafe extern "C-unwind" fn receive(
    hook: &'static Hook,
    registers: &mut Registers,
    return_address: u64,
    stack: *mut u64,
) {
    let visit = window::steered().and_then(|steered| Visit::begin(steered, hook, registers.args[0]));
    let stack_words = hook.convention.stack_words;
    // SAFETY: the caller vouches for the arguments, and a call that is skipped is passed on as it came.
    unsafe {
        match &visit {
            Some(visit) if visit.skips(registers, std::slice::from_raw_parts(stack, stack_words)) => {
                invoke(hook.original, registers, stack, stack_words)
            }
            _ => record_in_full(hook, registers, return_address, stack),
        }
    }
    visit.into_iter().for_each(|visit| visit.end(registers.results[0]));
}

/// # Safety
/// The arguments must be those of a call of the hook's function.
pub unsafe extern "C-unwind" fn record_in_full(
    hook: &'static Hook,
    registers: &mut Registers,
    return_address: u64,
    stack: *mut u64,
) {
    // SAFETY: these are the function's arguments on its caller's stack, which the ABI lets a callee change.
    let stack = unsafe { std::slice::from_raw_parts_mut(stack, hook.convention.stack_words) };
    let mut call = OpenCall::enter(hook, registers, stack, return_address);
    if let Some(activity) = hook.copy.activity.filter(|_| hook.registers_profiler) {
        registers.args[0] = activity.register(registers.args[0]);
    }
    if hook.function.traits.registers && hook.copy.activity.is_some() {
        // A library that is being closed takes its kernels' names with it.
        shielded(handlers::catch_up);
    }
    let timed = call.as_mut().and_then(|call| call.timed.take()).inspect(|timed| timed.before());
    call.iter().flat_map(|call| &call.staging).for_each(|staging| staging.begin());
    // SAFETY: this is the program's own call, passed on. If it throws, dropping `call` records that.
    unsafe { invoke(hook.original, registers, stack.as_ptr(), stack.len()) };
    if let Some(timed) = timed {
        timed.after(hook, registers);
    }
    if let Some(mut call) = call {
        call.finish_staging(registers);
        call.leave(registers);
    }
}
