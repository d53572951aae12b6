//! The routine that a hooked function jumps to, unless it has a shortcut.

use crate::call::OpenCall;
use crate::device::{Activity, TimedCall};
use crate::machine::Introduction;
use crate::shortcut::Shortcut;
use hiptape_formats::api::abi::{Convention, Registers, invoke};
use hiptape_formats::api::{Function, Library, Model};
use hiptape_formats::bytes::from_words;
use hiptape_formats::ids::FunctionId;
use std::arch::naked_asm;
use std::sync::OnceLock;

/// One loaded copy of a library. A process can hold several of HIP.
pub struct LibraryCopy {
    pub library: Library,
    pub path: String,
    /// By the function's id in the built-in model.
    pub hooks: OnceLock<Vec<Option<&'static Hook>>>,
    pub introduction: Introduction,
    /// `None` unless it is HIP and device times are recorded.
    pub activity: Option<&'static Activity>,
}

impl LibraryCopy {
    pub fn new(library: Library, path: String, activity: Option<&'static Activity>) -> Self {
        Self { library, path, hooks: OnceLock::new(), introduction: Introduction::default(), activity }
    }

    /// Calls one of its functions, unrecorded. Returns whether it has the function, and the call succeeded.
    ///
    /// # Safety
    /// `args` must be valid for the function, one word for each parameter.
    pub unsafe fn probe(&self, name: &str, args: &[u64]) -> bool {
        // SAFETY: the caller vouches for the arguments.
        Model::builtin().function_named(name).is_some_and(|id| unsafe { self.probe_by_id(id, args) })
    }

    /// # Safety
    /// As for [`Self::probe`].
    pub unsafe fn probe_by_id(&self, id: FunctionId, args: &[u64]) -> bool {
        self.hooks.get().and_then(|hooks| hooks[id.index()]).is_some_and(|hook| {
            // SAFETY: the trampoline has this function's signature, and the caller vouches for the arguments.
            hook.function.status(&unsafe { hook.convention.call(hook.original, &from_words(args)) }) == 0
        })
    }
}

pub struct Hook {
    pub function: &'static Function,
    /// In the built-in model; `None` for a function that it lacks.
    pub id: Option<u32>,
    pub convention: Convention,
    pub shortcut: Option<Shortcut>,
    pub original: usize,
    pub copy: &'static LibraryCopy,
    /// It is the function by which a profiler registers its callback.
    pub registers_profiler: bool,
}

/// Saves the argument registers as [`Registers`], and calls [`record_in_full`] with the [`Hook`] in r11.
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
        record = sym record_in_full,
    )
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
    let call = OpenCall::enter(hook, registers, stack, return_address);
    if let Some(activity) = hook.copy.activity.filter(|_| hook.registers_profiler) {
        registers.args[0] = activity.register(registers.args[0]);
    }
    let timed = hook.copy.activity.and_then(|_| TimedCall::before(hook));
    // SAFETY: this is the program's own call, passed on. If it throws, dropping `call` records that.
    unsafe { invoke(hook.original, registers, stack.as_ptr(), stack.len()) };
    if let Some(timed) = timed {
        timed.after(hook, registers);
    }
    if let Some(call) = call {
        call.leave(registers);
    }
}
