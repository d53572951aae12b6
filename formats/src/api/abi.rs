//! The x86-64 System V calling convention, driven by the model: one routine calls any function.

use super::model::{Function, Model};
use super::types::Type;
use std::arch::naked_asm;

const INTEGER_REGISTERS: usize = 6;
const FLOAT_REGISTERS: usize = 8;
/// An undeclared or variadic function is passed this much of its caller's stack, twice what MIOpen's longest signature needs.
const UNDECLARED_STACK_WORDS: usize = 64;
/// No launch has more of its arguments on the stack.
const SHORT_STACK_WORDS: usize = 8;

/// The registers that carry arguments and results. Assembly code relies on this layout.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Registers {
    /// rdi, rsi, rdx, rcx, r8, r9, then the low halves of xmm0 to xmm7.
    pub args: [u64; INTEGER_REGISTERS + FLOAT_REGISTERS],
    /// rax, rdx, xmm0, xmm1. On the way in, rax counts a variadic call's float arguments.
    pub results: [u64; 4],
}

#[derive(Clone, Copy)]
pub enum Home {
    /// An index into [`Registers::args`].
    Register(usize),
    Stack(usize),
}

/// Eight bytes of the arguments, of which those in `mask` are not padding.
struct Word {
    home: Home,
    mask: u64,
}

/// Where one function's arguments and result travel.
pub struct Convention {
    words: Vec<Word>,
    pub stack_words: usize,
    /// Indices into [`Registers::results`]; `None` where the caller passes a buffer for the result in rdi.
    result: Option<Vec<usize>>,
    result_size: usize,
}

impl Convention {
    pub fn of(model: &Model, function: &Function) -> Self {
        let result = float_words(model, &function.result.ty).map(|words| assign(&words, &mut [0, 2]));
        let mut next = [usize::from(result.is_none()), INTEGER_REGISTERS];
        let mut convention = Self { words: Vec::new(), stack_words: 0, result, result_size: function.result.size };
        for param in &function.params {
            let mut after = next;
            let registers = float_words(model, &param.ty).map(|words| assign(&words, &mut after));
            // A struct goes in registers whole or not at all.
            let registers =
                registers.filter(|_| after[0] <= INTEGER_REGISTERS && after[1] <= INTEGER_REGISTERS + FLOAT_REGISTERS);
            for i in 0..param.size.div_ceil(8) {
                let home = registers.as_ref().map_or(Home::Stack(convention.stack_words), |r| Home::Register(r[i]));
                convention.stack_words += usize::from(registers.is_none());
                convention.words.push(Word { home, mask: u64::MAX >> (64 - 8 * (param.size - 8 * i).min(8)) });
            }
            if registers.is_some() {
                next = after;
            }
        }
        if !function.declared || function.is_variadic {
            convention.stack_words = UNDECLARED_STACK_WORDS;
        }
        convention
    }

    /// Where each eight bytes of the model's layout travel, and which of them are not padding.
    pub fn homes(&self) -> impl Iterator<Item = (Home, u64)> {
        self.words.iter().map(|word| (word.home, word.mask))
    }

    /// Appends a call's arguments in the model's layout, with padding zeroed.
    pub fn read_args(&self, registers: &Registers, stack: &[u64], args: &mut Vec<u8>) {
        for word in &self.words {
            let raw = match word.home {
                Home::Register(index) => registers.args[index],
                Home::Stack(index) => stack[index],
            };
            args.extend_from_slice(&(raw & word.mask).to_le_bytes());
        }
    }

    /// Puts arguments in the model's layout where the function expects them.
    #[inline]
    pub fn write_args(&self, args: &[u8], registers: &mut Registers, stack: &mut [u64]) {
        for (word, bytes) in self.words.iter().zip(args.chunks_exact(8)) {
            *match word.home {
                Home::Register(index) => &mut registers.args[index],
                Home::Stack(index) => &mut stack[index],
            } = crate::bytes::word(bytes);
        }
    }

    /// Appends a finished call's result.
    ///
    /// # Safety
    /// `registers` must come from a call of this function whose result buffer, if it has one, is still alive.
    #[inline]
    pub unsafe fn read_result(&self, registers: &Registers, result: &mut Vec<u8>) {
        match &self.result {
            Some(homes) if self.result_size == 4 => result.extend((registers.results[homes[0]] as u32).to_le_bytes()),
            Some(homes) => result
                .extend(homes.iter().flat_map(|&home| registers.results[home].to_le_bytes()).take(self.result_size)),
            // SAFETY: the callee filled the buffer, and returned its address in rax.
            None => result
                .extend(unsafe { std::slice::from_raw_parts(registers.results[0] as *const u8, self.result_size) }),
        }
    }

    /// Calls `target` with arguments in the model's layout, and returns its result.
    ///
    /// # Safety
    /// `target` must have this function's signature, and every pointer in `args` must be valid for it.
    pub unsafe fn call(&self, target: usize, args: &[u8]) -> Vec<u8> {
        let mut result = Vec::new();
        // SAFETY: the caller vouches for all of it.
        unsafe { self.call_into(target, args, &mut result) };
        result
    }

    /// As [`Self::call`], with the result in place of what `result` held. For most functions it allocates nothing.
    ///
    /// # Safety
    /// As for [`Self::call`].
    #[inline]
    pub unsafe fn call_into(&self, target: usize, args: &[u8], result: &mut Vec<u8>) {
        let (mut registers, mut short, mut long) = (Registers::default(), [0; SHORT_STACK_WORDS], Vec::new());
        let stack = short.get_mut(..self.stack_words).unwrap_or_else(|| {
            long.resize(self.stack_words, 0);
            &mut long
        });
        let mut result_buffer = vec![0u64; if self.result.is_none() { self.result_size.div_ceil(8) } else { 0 }];
        registers.args[0] = result_buffer.as_mut_ptr() as u64;
        self.write_args(args, &mut registers, stack);
        result.clear();
        // SAFETY: the caller vouches for the target and the pointers; the result buffer outlives both calls.
        unsafe {
            invoke(target, &mut registers, stack.as_ptr(), stack.len());
            self.read_result(&registers, result);
        }
    }
}

/// For each eight bytes of a type that travels in registers, whether they hold only floats.
fn float_words(model: &Model, ty: &Type) -> Option<Vec<bool>> {
    fn mark(model: &Model, ty: &Type, offset: usize, words: &mut [bool]) {
        match ty {
            Type::Void | Type::Float { .. } => {}
            Type::Struct(id) => model[*id].fields.iter().for_each(|f| mark(model, &f.ty, offset + f.offset, words)),
            Type::Array { of, len } => (0..*len).for_each(|i| mark(model, of, offset + i * model.size_of(of), words)),
            _ => words[offset / 8] = false,
        }
    }
    let size = model.size_of(ty);
    (size <= 16).then(|| {
        let mut words = vec![true; size.div_ceil(8)];
        mark(model, ty, 0, &mut words);
        words
    })
}

/// Takes a register for each word from `next`, which holds the next integer and the next float register.
fn assign(float_words: &[bool], next: &mut [usize; 2]) -> Vec<usize> {
    let take = |&float: &bool| {
        let register = &mut next[usize::from(float)];
        std::mem::replace(register, *register + 1)
    };
    float_words.iter().map(take).collect()
}

/// Calls `target` with these registers and a copy of these stack words, then stores the result registers.
/// C++ exceptions pass through.
///
/// # Safety
/// They must make a valid call of `target`, and `stack` must be readable for `stack_words`.
#[unsafe(naked)]
pub unsafe extern "C-unwind" fn invoke(
    target: usize,
    registers: &mut Registers,
    stack: *const u64,
    stack_words: usize,
) {
    naked_asm!(
        ".cfi_startproc",
        "push rbp",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset rbp, -16",
        "mov rbp, rsp",
        ".cfi_def_cfa_register rbp",
        "push rsi",
        "mov r11, rdi",
        "mov r10, rsi",
        // The stack must be 16-byte aligned at the call.
        "test cl, 1",
        "jnz 2f",
        "push rax",
        "2:",
        "jrcxz 3f",
        "push qword ptr [rdx + 8 * rcx - 8]",
        "dec rcx",
        "jmp 2b",
        "3:",
        "mov rdi, [r10]",
        "mov rsi, [r10 + 8]",
        "mov rdx, [r10 + 16]",
        "mov rcx, [r10 + 24]",
        "mov r8, [r10 + 32]",
        "mov r9, [r10 + 40]",
        ".irp n, 0,1,2,3,4,5,6,7",
        "movq xmm\\n, qword ptr [r10 + 48 + 8 * \\n]",
        ".endr",
        "mov rax, [r10 + 112]",
        "call r11",
        "mov r10, [rbp - 8]",
        "mov [r10 + 112], rax",
        "mov [r10 + 120], rdx",
        "movq qword ptr [r10 + 128], xmm0",
        "movq qword ptr [r10 + 136], xmm1",
        "leave",
        ".cfi_def_cfa rsp, 8",
        "ret",
        ".cfi_endproc",
    )
}
