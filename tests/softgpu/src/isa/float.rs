//! The vector ALU's f16, f32 and f64 operations, and conversions.

use super::table::{Form, Table, VOP1, VOP2};
use super::value::{Input, Output};
use half::f16;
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

impl Float for f16 {
    const SUFFIX: &str = "f16";
    const SMALLEST_NORMAL: f64 = 1.0 / 16384.0;
    const QUIET_BIT: u64 = 1 << 9;

    /// Goes through f32 with an odd last bit where that is inexact, so that the two roundings act as one.
    fn round(value: f64) -> Self {
        let near = value as f32;
        let toward_zero = near.to_bits() - u32::from(f64::from(near).abs() > value.abs());
        f16::from_f32(f32::from_bits(toward_zero | u32::from(f64::from(near) != value)))
    }

    fn fused(a: Self, b: Self, c: Self) -> Self {
        Self::round(f64::from(a) * f64::from(b) + f64::from(c))
    }
}

impl Float for f32 {
    const SUFFIX: &str = "f32";
    const SMALLEST_NORMAL: f64 = f32::MIN_POSITIVE as f64;
    const QUIET_BIT: u64 = 1 << 22;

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

    fn round(value: f64) -> Self {
        value
    }

    #[inline(always)]
    fn fused(a: Self, b: Self, c: Self) -> Self {
        a.mul_add(b, c)
    }
}

pub fn flushed(value: f32) -> f32 {
    if value.is_subnormal() { 0f32.copysign(value) } else { value }
}

/// A NaN loses to a number, and -0 is less than +0.
fn extreme<T: Float>(a: T, b: T, least: bool) -> T {
    let (x, y): (f64, f64) = (a.into(), b.into());
    match (x.is_nan(), y.is_nan()) {
        (true, true) => T::read(a.parts().0 | T::QUIET_BIT),
        (true, false) => b,
        (false, false) if x.total_cmp(&y).is_lt() != least => b,
        _ => a,
    }
}

pub fn min<T: Float>(a: T, b: T) -> T {
    extreme(a, b, true)
}

pub fn max<T: Float>(a: T, b: T) -> T {
    extreme(a, b, false)
}

pub fn add(t: &mut Table) {
    arithmetic(t);
    conversions(t);
    functions(t);
    every_width::<f16>(t, 0, [VOP2 + 58, VOP2 + 57, 584, VOP1 + 95]);
    every_width::<f32>(t, 1, [VOP2 + 15, VOP2 + 16, 531, VOP1 + 32]);
    every_width::<f64>(t, 2, [809, 810, 532, VOP1 + 62]);
    narrow_widths::<f16>(t, [585, 608, VOP2 + 54]);
    narrow_widths::<f32>(t, [537, 606, VOP2 + 43]);
    t.comparison(125, "class_f16", |a: f16, classes: u16| in_class(a, classes.into()));
    // As an integer, so that no mode flushes it first.
    t.comparison(126, "class_f32", |a: u32, classes: u32| in_class(f32::from_bits(a), classes));
    t.comparison(127, "class_f64", in_class::<f64>);
    cube_faces(t);
}

fn in_class<T: Float>(a: T, classes: u32) -> bool {
    let value: f64 = a.into();
    let rank = match value.classify() {
        FpCategory::Nan => return super::bit(classes, (a.parts().0 & T::QUIET_BIT != 0).into()),
        FpCategory::Zero => 0,
        FpCategory::Infinite => 3,
        _ => 1 + u32::from(value.abs() >= T::SMALLEST_NORMAL),
    };
    super::bit(classes, if value.is_sign_negative() { 5 - rank } else { 6 + rank })
}

fn every_width<T: Float>(t: &mut Table, index: u32, [least, most, fma, fract]: [u32; 4]) {
    let suffix = T::SUFFIX;
    t.orderings::<T>(16 * index, suffix, "f lt eq le gt lg ge o u nge nlg ngt nle neq nlt t");
    t.vector(least, format!("min_{suffix}"), min::<T>);
    t.vector(most, format!("max_{suffix}"), max::<T>);
    t.vector(fma, format!("fma_{suffix}"), T::fused);
    t.vector(fract, format!("fract_{suffix}"), |a: T| match T::round(a.into() - a.into().floor()) {
        // A tiny negative number gives the last value below one.
        one if one.into() == 1.0 => T::read(one.parts().0 - 1),
        fraction => fraction,
    });
}

fn narrow_widths<T: Float>(t: &mut Table, [min3, maxmin, fmac]: [u32; 3]) {
    let suffix = T::SUFFIX;
    t.vector(min3, format!("min3_{suffix}"), |a: T, b: T, c: T| min(min(a, b), c));
    t.vector(min3 + 3, format!("max3_{suffix}"), |a: T, b: T, c: T| max(max(a, b), c));
    t.vector(min3 + 6, format!("med3_{suffix}"), |a: T, b: T, c: T| {
        let any_nan = [a, b, c].iter().any(|&x| x.into().is_nan());
        if any_nan { min(min(a, b), c) } else { max(min(a, b), min(max(a, b), c)) }
    });
    t.vector(maxmin, format!("maxmin_{suffix}"), |a: T, b: T, c: T| min(max(a, b), c));
    t.vector(maxmin + 1, format!("minmax_{suffix}"), |a: T, b: T, c: T| max(min(a, b), c));
    t.vector(fmac, format!("fmac_{suffix}"), T::fused).form(Form::Accumulate);
    t.vector(fmac + 1, format!("fmamk_{suffix}"), T::fused).form(Form::Literal(1));
    t.vector(fmac + 2, format!("fmaak_{suffix}"), T::fused).form(Form::Literal(2));
}

fn scaled<T: Float>(a: T, exponent: i32) -> T {
    T::round(libm::ldexp(a.into(), exponent))
}

fn exponent(a: impl Float) -> i32 {
    libm::frexp(a.into()).1
}

fn arithmetic(t: &mut Table) {
    t.vector(VOP2 + 50, "add_f16", |a: f16, b: f16| a + b);
    t.vector(VOP2 + 51, "sub_f16", |a: f16, b: f16| a - b);
    t.vector(VOP2 + 52, "subrev_f16", |a: f16, b: f16| b - a);
    t.vector(VOP2 + 53, "mul_f16", |a: f16, b: f16| a * b);
    t.vector(VOP2 + 3, "add_f32", |a: f32, b: f32| a + b);
    t.vector(VOP2 + 4, "sub_f32", |a: f32, b: f32| a - b);
    t.vector(VOP2 + 5, "subrev_f32", |a: f32, b: f32| b - a);
    t.vector(VOP2 + 8, "mul_f32", |a: f32, b: f32| a * b);
    t.vector(807, "add_f64", |a: f64, b: f64| a + b);
    t.vector(808, "mul_f64", |a: f64, b: f64| a * b);
    // In these, zero times anything is zero.
    let dx9_fma = |a: f32, b: f32, c: f32| if a == 0.0 || b == 0.0 { c } else { a.mul_add(b, c) };
    t.vector(VOP2 + 7, "mul_dx9_zero_f32", |a: f32, b: f32| if a == 0.0 || b == 0.0 { 0.0 } else { a * b });
    t.vector(VOP2 + 6, "fmac_dx9_zero_f32", dx9_fma).form(Form::Accumulate);
    t.vector(521, "fma_dx9_zero_f32", dx9_fma);
    t.vector(VOP2 + 59, "ldexp_f16", |a: f16, n: i16| scaled(a, n.into()));
    t.vector(796, "ldexp_f32", scaled::<f32>);
    t.vector(811, "ldexp_f64", scaled::<f64>);
    t.vector(VOP1 + 90, "frexp_exp_i16_f16", |a: f16| exponent(a) as i16);
    t.vector(VOP1 + 63, "frexp_exp_i32_f32", |a: f32| exponent(a));
    t.vector(VOP1 + 60, "frexp_exp_i32_f64", |a: f64| exponent(a));
}

/// The sine of an angle in turns, exactly zero where it should be.
fn sine(turns: f64) -> f64 {
    let reduced = turns - turns.round();
    let folded = if reduced.abs() > 0.25 { 0.5f64.copysign(reduced) - reduced } else { reduced };
    if turns == 0.0 { turns } else { (folded * TAU).sin() }
}

/// The hardware's approximations are within an ulp or so. These are the rounded exact values.
fn functions(t: &mut Table) {
    /// The name, VOP1 opcodes for f16, f32 and f64 (0 for none), and whether f32 denormals always become zero.
    type Function = (&'static str, [u32; 3], bool, fn(f64) -> f64);
    let functions: [Function; 13] = [
        ("trunc", [93, 33, 23], false, f64::trunc),
        ("ceil", [92, 34, 24], false, f64::ceil),
        ("rndne", [94, 35, 25], false, f64::round_ties_even),
        ("floor", [91, 36, 26], false, f64::floor),
        ("frexp_mant", [89, 64, 61], false, |x| libm::frexp(x).0),
        ("sin", [96, 53, 0], false, sine),
        ("cos", [97, 54, 0], false, |x| sine(x - x.round() + 0.25)),
        ("exp", [88, 37, 0], true, f64::exp2),
        ("log", [87, 39, 0], true, f64::log2),
        ("rcp", [84, 42, 47], true, f64::recip),
        ("rcp_iflag", [0, 43, 0], true, f64::recip),
        ("rsq", [86, 46, 49], true, |x| x.sqrt().recip()),
        ("sqrt", [85, 51, 52], true, f64::sqrt),
    ];
    for (name, [half, single, double], flushes, function) in functions {
        if half != 0 {
            t.vector(VOP1 + half, format!("{name}_f16"), move |a: f16| f16::round(function(a.into())));
        }
        let flush = move |a: f32| if flushes { flushed(a) } else { a };
        t.vector(VOP1 + single, format!("{name}_f32"), move |a: f32| flush(function(flush(a).into()) as f32));
        if double != 0 {
            t.vector(VOP1 + double, format!("{name}_f64"), function);
        }
    }
}

fn half_toward_zero(a: f32) -> f16 {
    let near = f16::from_f32(a);
    f16::from_bits(near.to_bits() - u16::from(near.to_f32().abs() > a.abs()))
}

fn signed_norm(a: impl Float) -> i16 {
    (a.into().clamp(-1.0, 1.0) * 32767.0).round_ties_even() as i16
}

fn unsigned_norm(a: impl Float) -> u16 {
    (a.into() * 65535.0).round_ties_even() as u16
}

/// Rust's casts saturate and turn NaN into zero, as the hardware does.
fn conversions(t: &mut Table) {
    t.vector(VOP1 + 3, "cvt_i32_f64", |a: f64| a as i32);
    t.vector(VOP1 + 4, "cvt_f64_i32", |a: i32| f64::from(a));
    t.vector(VOP1 + 5, "cvt_f32_i32", |a: i32| a as f32);
    t.vector(VOP1 + 6, "cvt_f32_u32", |a: u32| a as f32);
    t.vector(VOP1 + 7, "cvt_u32_f32", |a: f32| a as u32);
    t.vector(VOP1 + 8, "cvt_i32_f32", |a: f32| a as i32);
    t.vector(VOP1 + 10, "cvt_f16_f32", f16::from_f32);
    t.vector(VOP1 + 11, "cvt_f32_f16", f16::to_f32);
    t.vector(VOP1 + 12, "cvt_nearest_i32_f32", |a: f32| (f64::from(a) + 0.5).floor() as i32);
    t.vector(VOP1 + 13, "cvt_floor_i32_f32", |a: f32| a.floor() as i32);
    t.vector(VOP1 + 14, "cvt_off_f32_i4", |a: u32| super::signed_field(a, 0, 4) as f32 / 16.0);
    t.vector(VOP1 + 15, "cvt_f32_f64", |a: f64| a as f32);
    t.vector(VOP1 + 16, "cvt_f64_f32", |a: f32| f64::from(a));
    for byte in 0..4 {
        t.vector(VOP1 + 17 + byte, format!("cvt_f32_ubyte{byte}"), move |a: u32| f32::from((a >> (8 * byte)) as u8));
    }
    t.vector(VOP1 + 21, "cvt_u32_f64", |a: f64| a as u32);
    t.vector(VOP1 + 22, "cvt_f64_u32", |a: u32| f64::from(a));
    t.vector(VOP1 + 80, "cvt_f16_u16", |a: u16| f16::from_f32(a.into()));
    t.vector(VOP1 + 81, "cvt_f16_i16", |a: i16| f16::from_f32(a.into()));
    t.vector(VOP1 + 82, "cvt_u16_f16", |a: f16| a.to_f32() as u16);
    t.vector(VOP1 + 83, "cvt_i16_f16", |a: f16| a.to_f32() as i16);
    t.vector(VOP1 + 99, "cvt_norm_i16_f16", |a: f16| signed_norm(a));
    t.vector(VOP1 + 100, "cvt_norm_u16_f16", |a: f16| unsigned_norm(a));
    t.vector(VOP2 + 47, "cvt_pk_rtz_f16_f32", |a: f32, b: f32| [a, b].map(half_toward_zero));
    t.vector(774, "cvt_pk_i16_f32", |a: f32, b: f32| [a as i16, b as i16]);
    t.vector(775, "cvt_pk_u16_f32", |a: f32, b: f32| [a as u16, b as u16]);
    t.vector(785, "pack_b32_f16", |a: f16, b: f16| [a, b]);
    t.vector(786, "cvt_pk_norm_i16_f16", |a: f16, b: f16| [a, b].map(signed_norm));
    t.vector(787, "cvt_pk_norm_u16_f16", |a: f16, b: f16| [a, b].map(unsigned_norm));
    t.vector(801, "cvt_pk_norm_i16_f32", |a: f32, b: f32| [a, b].map(signed_norm));
    t.vector(802, "cvt_pk_norm_u16_f32", |a: f32, b: f32| [a, b].map(unsigned_norm));
    t.vector(550, "cvt_pk_u8_f32", |a: f32, byte: u32, mut bytes: [u8; 4]| {
        bytes[byte as usize & 3] = a.round_ties_even() as u8;
        bytes
    });
}

/// The face of a cube that a direction points at, the two coordinates on it, and twice the major axis.
fn cube_faces(t: &mut Table) {
    for (part, name) in ["id", "sc", "tc", "ma"].into_iter().enumerate() {
        t.vector(524 + part as u32, format!("cube{name}_f32"), move |x: f32, y: f32, z: f32| {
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
