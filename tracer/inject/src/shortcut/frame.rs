//! A lighter way in and out, for a function that takes no floats and returns a status.

use crate::hook::{Hook, record_in_full};
use hiptape_formats::api::abi::{Convention, Home, Registers, invoke};
use std::arch::naked_asm;

const REGISTERS: usize = 6;
/// The frame pointer lies between the registers and the return address, which the caller's stack arguments follow.
const RETURN_ADDRESS: usize = REGISTERS + 1;
const STACK: usize = RETURN_ADDRESS + 1;

/// Where eight bytes of a function's arguments lie in its [`Frame`], and which of them are not padding.
#[derive(Clone, Copy)]
pub struct Place {
    index: usize,
    mask: u64,
}

impl Place {
    /// In the order of the model's layout. `None` if any is in a float register.
    pub fn all(convention: &Convention) -> Option<Vec<Self>> {
        let place = |(home, mask)| match home {
            Home::Register(index) => (index < REGISTERS).then_some(Self { index, mask }),
            Home::Stack(index) => Some(Self { index: STACK + index, mask }),
        };
        convention.homes().map(place).collect()
    }
}

/// The stack as [`entry`] leaves it, on which all of a call's arguments lie in one row.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Frame(*mut u64);

impl Frame {
    #[inline(always)]
    fn word(self, index: usize) -> u64 {
        // SAFETY: a frame is only read where its own function's arguments lie, while the call lasts.
        unsafe { *self.0.add(index) }
    }

    #[inline(always)]
    pub fn get(self, place: Place) -> u64 {
        self.word(place.index) & place.mask
    }

    pub fn return_address(self) -> u64 {
        self.word(RETURN_ADDRESS)
    }

    fn registers(self) -> Registers {
        let mut registers = Registers::default();
        registers.args[..REGISTERS].copy_from_slice(&std::array::from_fn::<_, REGISTERS, _>(|index| self.word(index)));
        registers
    }

    /// Passes the program's call on.
    #[inline(always)]
    pub fn call_original(self, hook: &Hook) -> u64 {
        type InRegisters = extern "C-unwind" fn(u64, u64, u64, u64, u64, u64) -> u64;
        type WithTwoOnStack = extern "C-unwind" fn(u64, u64, u64, u64, u64, u64, u64, u64) -> u64;
        let [a, b, c, d, e, f] = std::array::from_fn(|index| self.word(index));
        // SAFETY: the function finds each argument where the program had put it.
        unsafe {
            match hook.convention.stack_words {
                0 => std::mem::transmute::<usize, InRegisters>(hook.original)(a, b, c, d, e, f),
                2 => std::mem::transmute::<usize, WithTwoOnStack>(hook.original)(
                    a,
                    b,
                    c,
                    d,
                    e,
                    f,
                    self.word(STACK),
                    self.word(STACK + 1),
                ),
                stack_words => {
                    let mut registers = self.registers();
                    invoke(hook.original, &mut registers, self.0.add(STACK), stack_words);
                    registers.results[0]
                }
            }
        }
    }

    #[inline(never)]
    fn record_in_full(self, hook: &'static Hook) -> u64 {
        let mut registers = self.registers();
        // SAFETY: these are the call's own arguments.
        unsafe { record_in_full(hook, &mut registers, self.return_address(), self.0.add(STACK)) };
        registers.results[0]
    }
}

/// Takes the [`Hook`] in r11.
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
        ".irp register, r9,r8,rcx,rdx,rsi,rdi",
        "push \\register",
        ".endr",
        "mov rdi, r11",
        "mov rsi, rsp",
        "and rsp, -16",
        "call {on_call}",
        "leave",
        ".cfi_def_cfa rsp, 8",
        "ret",
        ".cfi_endproc",
        on_call = sym on_call,
    )
}

extern "C-unwind" fn on_call(hook: &'static Hook, frame: Frame) -> u64 {
    let shortcut = hook.shortcut.as_ref().filter(|_| hook.copy.introduction.is_complete());
    shortcut.and_then(|shortcut| shortcut.record(hook, frame)).unwrap_or_else(|| frame.record_in_full(hook))
}
