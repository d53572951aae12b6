//! A call's arguments where they lie, and a light way to pass them on if none is a float and the result is a status.

use hiptape_formats::api::abi::{Convention, Home, Registers, invoke};

const REGISTERS: usize = 6;
/// The frame pointer lies between the registers and the return address, which the caller's stack arguments follow.
const RETURN_ADDRESS: usize = size_of::<Registers>() / 8 + 1;
const STACK: usize = RETURN_ADDRESS + 1;

/// Where eight bytes of a function's arguments lie in its [`Frame`], and which of them are not padding.
#[derive(Clone, Copy)]
pub struct FrameWord {
    index: usize,
    mask: u64,
}

impl FrameWord {
    /// In the order of the model's layout. `None` if any is in a float register.
    pub fn all(convention: &Convention) -> Option<Vec<Self>> {
        let place = |(home, mask)| match home {
            Home::Register(index) => (index < REGISTERS).then_some(Self { index, mask }),
            Home::Stack(index) => Some(Self { index: STACK + index, mask }),
        };
        convention.homes().map(place).collect()
    }
}

/// The stack as the entry routine leaves it, on which all of a call's arguments lie in one row.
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
    pub fn get(self, place: FrameWord) -> u64 {
        self.word(place.index) & place.mask
    }

    pub fn return_address(self) -> u64 {
        self.word(RETURN_ADDRESS)
    }

    /// Where that lies.
    pub fn return_place(self) -> u64 {
        self.0.wrapping_add(RETURN_ADDRESS) as u64
    }

    /// Returns what `take` leaves for rax. It gets the registers, the return address and the arguments on the stack.
    ///
    /// # Safety
    /// As for `take`.
    #[inline(always)]
    pub unsafe fn pass_to<H>(
        self,
        hook: H,
        take: unsafe extern "C-unwind" fn(H, &mut Registers, u64, *mut u64),
    ) -> u64 {
        // SAFETY: the frame starts with the registers, and the caller vouches for the rest.
        unsafe {
            let registers = &mut *self.0.cast::<Registers>();
            take(hook, registers, self.return_address(), self.stack());
            registers.results[0]
        }
    }

    /// Passes the program's call on.
    #[inline(always)]
    pub fn call_original(self, original: usize, stack_words: usize) -> u64 {
        type InRegisters = extern "C-unwind" fn(u64, u64, u64, u64, u64, u64) -> u64;
        type WithTwoOnStack = extern "C-unwind" fn(u64, u64, u64, u64, u64, u64, u64, u64) -> u64;
        let [a, b, c, d, e, f] = std::array::from_fn(|index| self.word(index));
        // SAFETY: the function finds each argument where the program had put it.
        unsafe {
            match stack_words {
                0 => std::mem::transmute::<usize, InRegisters>(original)(a, b, c, d, e, f),
                2 => std::mem::transmute::<usize, WithTwoOnStack>(original)(
                    a,
                    b,
                    c,
                    d,
                    e,
                    f,
                    self.word(STACK),
                    self.word(STACK + 1),
                ),
                _ => {
                    let mut registers = Registers::default();
                    registers.args[..REGISTERS].copy_from_slice(&[a, b, c, d, e, f]);
                    invoke(original, &mut registers, self.stack(), stack_words);
                    registers.results[0]
                }
            }
        }
    }

    /// Where the caller's arguments on the stack start.
    fn stack(self) -> *mut u64 {
        self.0.wrapping_add(STACK)
    }
}
