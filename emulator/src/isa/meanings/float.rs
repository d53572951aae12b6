//! The vector ALU's f16, f32 and f64 operations, and conversions.

use crate::bits::{bit, signed_field};
use crate::isa::instruction::{Form, Nature};
use crate::isa::number::{Half, Quarter, flushed};
use crate::isa::table::Table;
use crate::isa::value::{Input, Output};
use std::f64::consts::TAU;
use std::num::FpCategory;

/// Whatever is exact in f64, or rounded there harmlessly, is written once for all three widths.
pub trait Float: Input + Output + Into<f64> + PartialOrd {
    const SUFFIX: &str;
    const SMALLEST_NORMAL: f64;
    const QUIET_BIT: u64;
    fn round(value: f64) -> Self;
    fn fused(a: Self, b: Self, c: Self) -> Self;
}

impl Float for Half {
    const SUFFIX: &str = "f16";
    const SMALLEST_NORMAL: f64 = 1.0 / 16384.0;
    const QUIET_BIT: u64 = 1 << 9;

    #[inline(always)]
    fn round(value: f64) -> Self {
        Self::from_f64(value)
    }

    #[inline(always)]
    fn fused(a: Self, b: Self, c: Self) -> Self {
        Self::round(f64::from(a) * f64::from(b) + f64::from(c))
    }
}

impl Float for f32 {
    const SUFFIX: &str = "f32";
    const SMALLEST_NORMAL: f64 = f32::MIN_POSITIVE as f64;
    const QUIET_BIT: u64 = 1 << 22;

    #[inline(always)]
    fn round(value: f64) -> Self {
        value as f32
    }

    #[inline(always)]
    fn fused(a: Self, b: Self, c: Self) -> Self {
        a.mul_add(b, c)
    }
}

impl Float for f64 {
    const SUFFIX: &str = "f64";
    const SMALLEST_NORMAL: f64 = f64::MIN_POSITIVE;
    const QUIET_BIT: u64 = 1 << 51;

    #[inline(always)]
    fn round(value: f64) -> Self {
        value
    }

    #[inline(always)]
    fn fused(a: Self, b: Self, c: Self) -> Self {
        a.mul_add(b, c)
    }
}

/// A NaN loses to a number, and -0 is less than +0.
#[inline(always)]
fn extreme<T: Float>(a: T, b: T, is_least: bool) -> T {
    let (x, y, is_nan) = (a.parts().0, b.parts().0, |it: T| it.partial_cmp(&it).is_none());
    let of_equals = if is_least { x | y } else { x & y };
    let of_numbers = if a == b {
        of_equals
    } else if (a < b) == is_least {
        x
    } else {
        y
    };
    let with_nan = if is_nan(b) { x | T::QUIET_BIT } else { y };
    T::read(if is_nan(a) {
        with_nan
    } else if is_nan(b) {
        x
    } else {
        of_numbers
    })
}

#[inline(always)]
pub fn min<T: Float>(a: T, b: T) -> T {
    extreme(a, b, true)
}

#[inline(always)]
pub fn max<T: Float>(a: T, b: T) -> T {
    extreme(a, b, false)
}

pub fn add(t: &mut Table) {
    arithmetic(t);
    conversions(t);
    quarters(t);
    functions(t);
    every_width::<Half>(t);
    every_width::<f32>(t);
    every_width::<f64>(t);
    narrow_widths::<Half>(t);
    narrow_widths::<f32>(t);
    // These round twice, and the f32 ones know no denormals.
    let unfused = |a: f32, b: f32, c: f32| flushed(flushed(flushed(a) * flushed(b)) + flushed(c));
    for (name, form) in
        [("mad", Form::Plain), ("mac", Form::Accumulate), ("madmk", Form::Literal(1)), ("madak", Form::Literal(2))]
    {
        t.vector(format!("{name}_f32"), unfused).form(form);
        t.vector(format!("{name}_f16"), |a: Half, b: Half, c: Half| a * b + c).form(form);
    }
    t.vector("mad_dx9_zero_f32", move |a: f32, b: f32, c: f32| if a == 0.0 || b == 0.0 { c } else { unfused(a, b, c) });
    t.vector("cmp_class_f16", |a: Half, classes: u16| in_class(a, classes.into()));
    // As an integer, so that no mode flushes it first.
    t.vector("cmp_class_f32", |a: u32, classes: u32| in_class(f32::from_bits(a), classes));
    t.vector("cmp_class_f64", in_class::<f64>);
    cube_faces(t);
}

fn in_class<T: Float>(a: T, classes: u32) -> bool {
    let value: f64 = a.into();
    let rank = match value.classify() {
        FpCategory::Nan => return bit(classes, (a.parts().0 & T::QUIET_BIT != 0).into()),
        FpCategory::Zero => 0,
        FpCategory::Infinite => 3,
        _ => 1 + u32::from(value.abs() >= T::SMALLEST_NORMAL),
    };
    bit(classes, if value.is_sign_negative() { 5 - rank } else { 6 + rank })
}

fn every_width<T: Float>(t: &mut Table) {
    let suffix = T::SUFFIX;
    t.orderings::<T>(suffix, "f lt eq le gt lg ge o u nge nlg ngt nle neq nlt t");
    t.vector(format!("min_{suffix}"), min::<T>);
    t.vector(format!("max_{suffix}"), max::<T>);
    t.vector(format!("fma_{suffix}"), T::fused);
    t.vector(format!("fmac_{suffix}"), T::fused).form(Form::Accumulate);
    t.vector(format!("fract_{suffix}"), |a: T| match T::round(a.into() - a.into().floor()) {
        // A tiny negative number gives the last value below one.
        one if one.into() == 1.0 => T::read(one.parts().0 - 1),
        fraction => fraction,
    });
}

fn narrow_widths<T: Float>(t: &mut Table) {
    let suffix = T::SUFFIX;
    t.vector(format!("min3_{suffix}"), |a: T, b: T, c: T| min(min(a, b), c));
    t.vector(format!("max3_{suffix}"), |a: T, b: T, c: T| max(max(a, b), c));
    t.vector(format!("med3_{suffix}"), |a: T, b: T, c: T| {
        let any_nan = [a, b, c].iter().any(|&x| x.into().is_nan());
        if any_nan { min(min(a, b), c) } else { max(min(a, b), min(max(a, b), c)) }
    });
    t.vector(format!("maxmin_{suffix}"), |a: T, b: T, c: T| min(max(a, b), c));
    t.vector(format!("minmax_{suffix}"), |a: T, b: T, c: T| max(min(a, b), c));
    t.vector(format!("fmamk_{suffix}"), T::fused).form(Form::Literal(1));
    t.vector(format!("fmaak_{suffix}"), T::fused).form(Form::Literal(2));
}

/// For a type narrower than f64, in which the product is exact.
#[inline(always)]
fn scaled<T: Float>(a: T, exponent: i32) -> T {
    T::round(a.into() * f64::from_bits(((exponent.clamp(-400, 400) + 1023) as u64) << 52))
}

fn exponent(a: impl Float) -> i32 {
    libm::frexp(a.into()).1
}

fn arithmetic(t: &mut Table) {
    t.vector("add_f16", |a: Half, b: Half| a + b);
    t.vector("sub_f16", |a: Half, b: Half| a - b);
    t.vector("subrev_f16", |a: Half, b: Half| b - a);
    t.vector("mul_f16", |a: Half, b: Half| a * b);
    t.vector("add_f32", |a: f32, b: f32| a + b);
    t.vector("sub_f32", |a: f32, b: f32| a - b);
    t.vector("subrev_f32", |a: f32, b: f32| b - a);
    t.vector("mul_f32", |a: f32, b: f32| a * b);
    t.vector("add_f64", |a: f64, b: f64| a + b);
    t.vector("mul_f64", |a: f64, b: f64| a * b);
    // In these, zero times anything is zero.
    let dx9_fma = |a: f32, b: f32, c: f32| if a == 0.0 || b == 0.0 { c } else { a.mul_add(b, c) };
    t.vector("mul_dx9_zero_f32", |a: f32, b: f32| if a == 0.0 || b == 0.0 { 0.0 } else { a * b });
    t.vector("fmac_dx9_zero_f32", dx9_fma).form(Form::Accumulate);
    t.vector("fma_dx9_zero_f32", dx9_fma);
    t.vector("ldexp_f16", |a: Half, n: i16| scaled(a, n.into()));
    t.vector("ldexp_f32", scaled::<f32>);
    t.vector("ldexp_f64", libm::ldexp);
    t.vector("frexp_exp_i16_f16", |a: Half| exponent(a) as i16);
    t.vector("frexp_exp_i32_f32", |a: f32| exponent(a));
    t.vector("frexp_exp_i32_f64", |a: f64| exponent(a));
}

/// The sine of an angle in turns, exactly zero where it should be.
fn sine(turns: f64) -> f64 {
    let reduced = turns - turns.round();
    let folded = if reduced.abs() > 0.25 { 0.5f64.copysign(reduced) - reduced } else { reduced };
    if turns == 0.0 { turns } else { (folded * TAU).sin() }
}

/// One function in each width. Most of those that hardware approximates know no f32 denormals.
fn function(t: &mut Table, name: &str, nature: Nature, exact: impl Fn(f64) -> f64 + Copy + Send + Sync + 'static) {
    let keeps_denormals = nature == Nature::Computes || matches!(name, "sin" | "cos");
    let flush = move |a: f32| if keeps_denormals { a } else { flushed(a) };
    t.vector(format!("{name}_f16"), move |a: Half| Half::from_f64(exact(a.into()))).nature(nature);
    t.vector(format!("{name}_f32"), move |a: f32| flush(exact(flush(a).into()) as f32)).nature(nature);
    t.vector(format!("{name}_f64"), exact).nature(nature);
}

/// The hardware's approximations are within an ulp or so. These are the rounded exact values.
fn functions(t: &mut Table) {
    function(t, "trunc", Nature::Computes, f64::trunc);
    function(t, "ceil", Nature::Computes, f64::ceil);
    function(t, "rndne", Nature::Computes, f64::round_ties_even);
    function(t, "floor", Nature::Computes, f64::floor);
    function(t, "rcp", Nature::Approximates, f64::recip);
    function(t, "sqrt", Nature::Approximates, f64::sqrt);
    function(t, "rsq", Nature::Approximates, |x| x.sqrt().recip());
    // It serves integer division, which corrects it.
    t.vector("rcp_iflag_f32", |a: f32| flushed(flushed(a).recip()));
    // These gain nothing from vector instructions, so they share one loop.
    type Function = (&'static str, Nature, fn(f64) -> f64);
    let others: [Function; 5] = [
        ("frexp_mant", Nature::Computes, |x| libm::frexp(x).0),
        ("sin", Nature::Approximates, sine),
        ("cos", Nature::Approximates, |x| sine(x - x.round() + 0.25)),
        ("exp", Nature::Approximates, f64::exp2),
        ("log", Nature::Approximates, f64::log2),
    ];
    others.into_iter().for_each(|(name, nature, exact)| function(t, name, nature, exact));
}

fn quarters(t: &mut Table) {
    for (name, format) in [("fp8", Quarter::FP8), ("bf8", Quarter::BF8)] {
        t.vector(format!("cvt_f32_{name}"), move |a: u32| format.to_f32(a as u8));
        t.vector(format!("cvt_pk_f32_{name}"), move |a: u32| [a as u8, (a >> 8) as u8].map(|it| format.to_f32(it)));
        t.vector(format!("cvt_pk_{name}_f32"), move |a: f32, b: f32| {
            u16::from_le_bytes([a, b].map(|it| format.round(it, None)))
        });
        t.vector(format!("cvt_sr_{name}_f32"), move |a: f32, noise: u32| u32::from(format.round(a, Some(noise))))
            .form(Form::ByteResult)
            .nature(Nature::Approximates);
    }
}

fn half_toward_zero(a: f32) -> Half {
    let near = Half::from_f32(a);
    Half(near.0 - u16::from(near.to_f32().abs() > a.abs()))
}

fn signed_norm(a: impl Float) -> i16 {
    (a.into().clamp(-1.0, 1.0) * 32767.0).round_ties_even() as i16
}

fn unsigned_norm(a: impl Float) -> u16 {
    (a.into() * 65535.0).round_ties_even() as u16
}

/// Rust's casts saturate and turn NaN into zero, as the hardware does.
fn conversions(t: &mut Table) {
    t.vector("cvt_i32_f64", |a: f64| a as i32);
    t.vector("cvt_f64_i32", |a: i32| f64::from(a));
    t.vector("cvt_f32_i32", |a: i32| a as f32);
    t.vector("cvt_f32_u32", |a: u32| a as f32);
    t.vector("cvt_u32_f32", |a: f32| a as u32);
    t.vector("cvt_i32_f32", |a: f32| a as i32);
    t.vector("cvt_f16_f32", Half::from_f32);
    t.vector("cvt_f32_f16", Half::to_f32);
    t.vector("cvt_nearest_i32_f32", |a: f32| (f64::from(a) + 0.5).floor() as i32);
    t.vector("cvt_floor_i32_f32", |a: f32| a.floor() as i32);
    t.vector("cvt_off_f32_i4", |a: u32| signed_field(a, 0, 4) as f32 / 16.0);
    t.vector("cvt_f32_f64", |a: f64| a as f32);
    t.vector("cvt_f64_f32", |a: f32| f64::from(a));
    for byte in 0..4 {
        t.vector(format!("cvt_f32_ubyte{byte}"), move |a: u32| f32::from((a >> (8 * byte)) as u8));
    }
    t.vector("cvt_u32_f64", |a: f64| a as u32);
    t.vector("cvt_f64_u32", |a: u32| f64::from(a));
    t.vector("cvt_f16_u16", |a: u16| Half::from_f32(a.into()));
    t.vector("cvt_f16_i16", |a: i16| Half::from_f32(a.into()));
    t.vector("cvt_u16_f16", |a: Half| a.to_f32() as u16);
    t.vector("cvt_i16_f16", |a: Half| a.to_f32() as i16);
    t.vector("cvt_norm_i16_f16", |a: Half| signed_norm(a));
    t.vector("cvt_norm_u16_f16", |a: Half| unsigned_norm(a));
    t.vector("cvt_pk_rtz_f16_f32", |a: f32, b: f32| [a, b].map(half_toward_zero));
    t.vector("cvt_pk_i16_f32", |a: f32, b: f32| [a as i16, b as i16]);
    t.vector("cvt_pk_u16_f32", |a: f32, b: f32| [a as u16, b as u16]);
    t.vector("pack_b32_f16", |a: Half, b: Half| [a, b]).moves();
    t.vector("cvt_pk_norm_i16_f16", |a: Half, b: Half| [a, b].map(signed_norm));
    t.vector("cvt_pk_norm_u16_f16", |a: Half, b: Half| [a, b].map(unsigned_norm));
    t.vector("cvt_pk_norm_i16_f32", |a: f32, b: f32| [a, b].map(signed_norm));
    t.vector("cvt_pk_norm_u16_f32", |a: f32, b: f32| [a, b].map(unsigned_norm));
    t.vector("cvt_pk_u8_f32", |a: f32, byte: u32, mut bytes: [u8; 4]| {
        bytes[byte as usize & 3] = a.round_ties_even() as u8;
        bytes
    });
}

/// The face of a cube that a direction points at, the two coordinates on it, and twice the major axis.
fn cube_faces(t: &mut Table) {
    for (part, name) in ["id", "sc", "tc", "ma"].into_iter().enumerate() {
        t.vector(format!("cube{name}_f32"), move |x: f32, y: f32, z: f32| {
            let parts = if z.abs() >= x.abs() && z.abs() >= y.abs() {
                if z < 0.0 { [5.0, -x, -y, 2.0 * z] } else { [4.0, x, -y, 2.0 * z] }
            } else if y.abs() >= x.abs() {
                if y < 0.0 { [3.0, x, -z, 2.0 * y] } else { [2.0, x, z, 2.0 * y] }
            } else if x < 0.0 {
                [1.0, z, -y, 2.0 * x]
            } else {
                [0.0, -z, -y, 2.0 * x]
            };
            parts[part]
        });
    }
}
