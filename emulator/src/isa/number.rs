//! Floats of 16 and 8 bits. The former convert without branches, so that whole registers do at once.

use std::cmp::Ordering;

const INFINITY: u32 = 0x7f80_0000;
/// The difference between the exponent biases of f32 and f16, in place.
const REBIAS: u32 = 112 << 23;

#[derive(Clone, Copy)]
pub struct Half(pub u16);

impl Half {
    #[inline(always)]
    pub fn to_f32(self) -> f32 {
        let (sign, rest) = (u32::from(self.0 & 0x8000) << 16, u32::from(self.0 & 0x7fff) << 13);
        let least_normal = REBIAS + (1 << 23);
        let subnormal = (f32::from_bits(least_normal + rest) - f32::from_bits(least_normal)).to_bits();
        let special = INFINITY | rest | u32::from(rest > 0x1f << 23) << 22;
        let finite = if rest < 1 << 23 { subnormal } else { rest + REBIAS };
        f32::from_bits(sign | if rest >= 0x1f << 23 { special } else { finite })
    }

    #[inline(always)]
    pub fn from_f32(value: f32) -> Self {
        let (sign, size) = (value.to_bits() >> 16 & 0x8000, value.to_bits() & 0x7fff_ffff);
        // The last bit of a number near one half is worth as much as that of a subnormal f16.
        let subnormal = (f32::from_bits(size) + 0.5).to_bits().wrapping_sub(0.5f32.to_bits());
        let normal = (size.wrapping_sub(REBIAS).wrapping_add(0xfff + (size >> 13 & 1)) >> 13).min(0x7c00);
        let finite = if size < REBIAS + (1 << 23) { subnormal } else { normal };
        Self((sign | if size > INFINITY { 0x7e00 | size >> 13 & 0x3ff } else { finite }) as u16)
    }

    /// Goes through f32 with an odd last bit where that is inexact, so that the two roundings act as one.
    #[inline(always)]
    pub fn from_f64(value: f64) -> Self {
        Self::from_f32(rounded_to_odd(value))
    }
}

#[inline(always)]
fn rounded_to_odd(value: f64) -> f32 {
    let near = value as f32;
    let toward_zero = near.to_bits() - u32::from(f64::from(near).abs() > value.abs());
    f32::from_bits(toward_zero | u32::from(f64::from(near) != value))
}

impl From<Half> for f64 {
    #[inline(always)]
    fn from(value: Half) -> f64 {
        value.to_f32().into()
    }
}

impl PartialEq for Half {
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        self.to_f32() == other.to_f32()
    }
}

impl PartialOrd for Half {
    #[inline(always)]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        self.to_f32().partial_cmp(&other.to_f32())
    }
}

/// An f32 has so many more bits that rounding a sum or a product twice does no harm.
macro_rules! through_f32 {
    ($($operator:ident $method:ident),*) => {$(
        impl std::ops::$operator for Half {
            type Output = Self;
            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self::from_f32(self.to_f32().$method(other.to_f32()))
            }
        }
    )*};
}
through_f32!(Add add, Sub sub, Mul mul);

#[inline(always)]
pub fn from_bf16(bits: u16) -> f32 {
    f32::from_bits(u32::from(bits) << 16)
}

#[inline(always)]
pub fn to_bf16(value: f64) -> u16 {
    let bits = rounded_to_odd(value).to_bits();
    (if value.is_nan() { bits >> 16 | 0x40 } else { (bits + 0x7fff + (bits >> 16 & 1)) >> 16 }) as u16
}

#[inline(always)]
pub fn flushed(value: f32) -> f32 {
    let bits = value.to_bits();
    f32::from_bits(if bits & INFINITY == 0 { bits & 1 << 31 } else { bits })
}

/// The floats of 8 bits of gfx942. They have no infinity, and a NaN in place of -0.
#[derive(Clone, Copy, PartialEq)]
pub struct Quarter {
    mantissa_bits: i32,
    bias: i32,
}

impl Quarter {
    pub const FP8: Self = Self { mantissa_bits: 3, bias: 8 };
    pub const BF8: Self = Self { mantissa_bits: 2, bias: 16 };
    const NAN: u8 = 0x80;

    pub fn to_f32(self, bits: u8) -> f32 {
        let (size, hidden) = (i32::from(bits & 0x7f), 1 << self.mantissa_bits);
        let exponent = (size / hidden).max(1);
        let value = libm::ldexpf((size - (exponent - 1) * hidden) as f32, exponent - self.bias - self.mantissa_bits);
        match bits {
            Self::NAN => f32::NAN,
            0x81.. => -value,
            _ => value,
        }
    }

    /// To the nearest. With `noise`, that fraction of 2^32 of a step is added, and the rest cut off.
    pub fn round(self, value: f32, noise: Option<u32>) -> u8 {
        let exponent = ((value.to_bits() >> 23 & 0xff) as i32 - 127 + self.bias).max(1);
        let steps = libm::ldexp(value.abs().into(), self.bias + self.mantissa_bits - exponent);
        let steps = noise.map_or(steps.round_ties_even(), |noise| (steps + libm::ldexp(noise.into(), -32)).floor());
        match steps + f64::from((exponent - 1) << self.mantissa_bits) {
            0.0 => 0,
            size @ ..128.0 => size as u8 | u8::from(value < 0.0) << 7,
            _ => Self::NAN,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_half_survives_and_ties_go_to_even() {
        for bits in 0..0x7c00u16 {
            let [own, next] = [bits, bits + 1].map(|bits| f64::from(Half(bits)).min(65536.0));
            let (exponent, mantissa) = (i32::from(bits >> 10), f64::from(bits & 0x3ff));
            assert_eq!(own, libm::ldexp(mantissa + if exponent > 0 { 1024.0 } else { 0.0 }, exponent.max(1) - 25));
            let middle = (own + next) / 2.0;
            let rounded = [own, middle.next_down(), middle, middle.next_up(), -own].map(|it| Half::from_f64(it).0);
            assert_eq!(rounded, [bits, bits, bits + bits % 2, bits + 1, bits | 0x8000]);
        }
        assert!(Half::from_f32(f32::NAN).to_f32().is_nan() && Half::from_f32(1e9).to_f32() == f32::INFINITY);
    }
}
