//! Lets a closure over ordinary numbers give an instruction's meaning, and with it the types of its operands.

use super::number::Half;
use super::operand::Kind;

pub trait Input: Copy + 'static {
    const KIND: Kind;
    fn read(bits: u64) -> Self;
}

/// A number, a flag (`bool`), or both.
pub trait Output {
    const RESULT: Kind;
    const FLAG: bool = false;
    fn parts(self) -> (u64, bool);
}

macro_rules! numbers {
    ($($type:ty: $kind:ident, $read:expr, $write:expr;)*) => {$(
        impl Input for $type {
            const KIND: Kind = Kind::$kind;
            #[inline(always)]
            fn read(bits: u64) -> Self {
                $read(bits)
            }
        }

        impl Output for $type {
            const RESULT: Kind = Kind::$kind;
            #[inline(always)]
            fn parts(self) -> (u64, bool) {
                ($write(self), false)
            }
        }
    )*};
}

#[inline(always)]
fn halves<T: Input>(bits: u64) -> [T; 2] {
    [T::read(bits), T::read(bits >> 16)]
}

#[inline(always)]
fn join<T: Output>([low, high]: [T; 2]) -> u64 {
    low.parts().0 | high.parts().0 << 16
}

numbers! {
    u16: B16, |bits| bits as u16, u64::from;
    i16: B16, |bits| bits as i16, |x| u64::from(x as u16);
    u32: B32, |bits| bits as u32, u64::from;
    i32: B32, |bits| bits as i32, |x| u64::from(x as u32);
    u64: U64, |bits| bits, |x| x;
    i64: I64, |bits| bits as i64, |x| x as u64;
    Half: F16, |bits| Half(bits as u16), |x: Half| u64::from(x.0);
    f32: F32, |bits| f32::from_bits(bits as u32), |x: f32| u64::from(x.to_bits());
    f64: F64, f64::from_bits, f64::to_bits;
    [u16; 2]: B32, halves, join;
    [i16; 2]: B32, halves, join;
    [Half; 2]: PackedF16, halves, join;
    [f32; 2]: U64, |bits| [f32::read(bits), f32::read(bits >> 32)], |[x, y]: [f32; 2]| x.parts().0 | y.parts().0 << 32;
    [u8; 4]: B32, |bits| (bits as u32).to_le_bytes(), |x| u64::from(u32::from_le_bytes(x));
}

impl Input for bool {
    const KIND: Kind = Kind::Mask;
    #[inline(always)]
    fn read(bits: u64) -> Self {
        bits != 0
    }
}

impl Output for bool {
    const RESULT: Kind = Kind::None;
    const FLAG: bool = true;
    #[inline(always)]
    fn parts(self) -> (u64, bool) {
        (0, self)
    }
}

impl<T: Output> Output for (T, bool) {
    const RESULT: Kind = T::RESULT;
    const FLAG: bool = true;
    #[inline(always)]
    fn parts(self) -> (u64, bool) {
        (self.0.parts().0, self.1)
    }
}

#[derive(Clone, Copy)]
pub struct Lane(pub u32);

impl Input for Lane {
    const KIND: Kind = Kind::Lane;
    #[inline(always)]
    fn read(bits: u64) -> Self {
        Self(bits as u32)
    }
}

pub trait Meaning<Inputs>: Send + Sync + 'static {
    const SOURCES: [Kind; 4];
    type Result: Output;
    fn apply(&self, sources: [u64; 4]) -> Self::Result;
}

macro_rules! meanings {
    ($(($($input:ident $index:tt),*))*) => {$(
        impl<F, R: Output, $($input: Input),*> Meaning<($($input,)*)> for F
        where
            F: Fn($($input),*) -> R + Send + Sync + 'static,
        {
            const SOURCES: [Kind; 4] = {
                let mut kinds = [Kind::None; 4];
                $(kinds[$index] = $input::KIND;)*
                kinds
            };
            type Result = R;
            #[inline(always)]
            fn apply(&self, sources: [u64; 4]) -> R {
                self($($input::read(sources[$index])),*)
            }
        }
    )*};
}

meanings!((A 0) (A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3));
