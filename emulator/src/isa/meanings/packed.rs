//! Two operations at once, mixed precision and dot products.

use super::float::{self, Float};
use super::integer::{multiply_add, saturate};
use crate::bits::{bit, field, signed_field};
use crate::isa::instruction::{Action, Form, Nature::Approximates};
use crate::isa::number::{Half, from_bf16, to_bf16};
use crate::isa::operand::Kind;
use crate::isa::table::Table;

fn both<T: Copy>(f: impl Fn(T, T) -> T) -> impl Fn([T; 2], [T; 2]) -> [T; 2] {
    #[inline(always)]
    move |a, b| [f(a[0], b[0]), f(a[1], b[1])]
}

fn both_of_three<T: Copy>(f: impl Fn(T, T, T) -> T) -> impl Fn([T; 2], [T; 2], [T; 2]) -> [T; 2] {
    #[inline(always)]
    move |a, b, c| [f(a[0], b[0], c[0]), f(a[1], b[1], c[1])]
}

pub fn add(t: &mut Table) {
    t.clamping(
        "pk_mad_i16",
        both_of_three(|a: i16, b, c| multiply_add(a, b, c) as i16),
        both_of_three(|a: i16, b, c| saturate(multiply_add(a, b, c), [i16::MIN, i16::MAX])),
    );
    t.vector("pk_mul_lo_u16", both(u16::wrapping_mul));
    t.clamping("pk_add_i16", both(i16::wrapping_add), both(i16::saturating_add));
    t.clamping("pk_sub_i16", both(i16::wrapping_sub), both(i16::saturating_sub));
    t.vector("pk_lshlrev_b16", both(|n: u16, a| a << (n & 15)));
    t.vector("pk_lshrrev_b16", both(|n: u16, a| a >> (n & 15)));
    t.vector("pk_ashrrev_i16", both(|n: i16, a| a >> (n & 15)));
    t.vector("pk_max_i16", both(i16::max));
    t.vector("pk_min_i16", both(i16::min));
    t.clamping(
        "pk_mad_u16",
        both_of_three(|a: u16, b, c| multiply_add(a, b, c) as u16),
        both_of_three(|a: u16, b, c| saturate(multiply_add(a, b, c), [0, u16::MAX])),
    );
    t.clamping("pk_add_u16", both(u16::wrapping_add), both(u16::saturating_add));
    t.clamping("pk_sub_u16", both(u16::wrapping_sub), both(u16::saturating_sub));
    t.vector("pk_max_u16", both(u16::max));
    t.vector("pk_min_u16", both(u16::min));
    t.vector("pk_fma_f16", both_of_three(Half::fused));
    t.vector("pk_add_f16", both(|a: Half, b| a + b));
    t.vector("pk_mul_f16", both(|a: Half, b| a * b));
    t.vector("pk_min_f16", both(float::min::<Half>));
    t.vector("pk_max_f16", both(float::max::<Half>));
    t.vector("pk_fmac_f16", both_of_three(Half::fused)).form(Form::Accumulate);

    t.vector("fma_mix_f32", f32::fused).form(Form::Mixed { high: false });
    for (name, high) in [("fma_mixlo_f16", false), ("fma_mixhi_f16", true)] {
        t.vector(name, |a: f32, b: f32, c: f32| Half::from_f32(a.mul_add(b, c))).form(Form::Mixed { high });
    }
    for (name, each, sources) in [
        ("fma_f32", "v_fma_f32", 3),
        ("mul_f32", "v_mul_f32", 2),
        ("add_f32", "v_add_f32", 2),
        ("mov_b32", "v_mov_b32", 2),
    ] {
        t.add(&format_args!("v_pk_{name}"), Action::Pair(each))
            .operands(Kind::Dwords(2), &[Kind::Dwords(2); 3][..sources]);
    }
    float_dots(t);
    integer_dots::<4>(t);
    integer_dots::<8>(t);
    integer_dots::<16>(t);
}

#[inline(always)]
fn dot<T: Into<f64> + Copy>(a: [T; 2], b: [T; 2], c: impl Into<f64>) -> f64 {
    a[0].into() * b[0].into() + a[1].into() * b[1].into() + c.into()
}

fn float_dots(t: &mut Table) {
    let brain = |pair: [u16; 2]| [from_bf16(pair[0]), from_bf16(pair[1])];
    let of_halves = |a: [Half; 2], b: [Half; 2], c: f32| dot(a, b, c) as f32;
    let of_brains = move |a: [u16; 2], b: [u16; 2], c: f32| dot(brain(a), brain(b), c) as f32;
    for (name, form) in [("dot2", Form::Plain), ("dot2acc", Form::Accumulate)] {
        t.vector(format!("{name}_f32_f16"), of_halves).form(form).nature(Approximates);
        t.vector(format!("{name}_f32_bf16"), of_brains).form(form).nature(Approximates);
    }
    t.vector("dot2_f16_f16", |a: [Half; 2], b: [Half; 2], c: Half| Half::from_f64(dot(a, b, c))).nature(Approximates);
    t.vector("dot2_bf16_bf16", move |a: [u16; 2], b: [u16; 2], c: u16| to_bf16(dot(brain(a), brain(b), from_bf16(c))))
        .nature(Approximates);
}

/// The two low bits of `signs` say which of the words hold signed elements.
#[inline(always)]
fn integer_dot<const BITS: u32>(a: u32, b: u32, signs: u32) -> i64 {
    let element = |word: u32, index: u32, is_signed: bool| -> i64 {
        if is_signed { signed_field(word, index * BITS, BITS).into() } else { field(word, index * BITS, BITS).into() }
    };
    (0..32 / BITS).map(|index| element(a, index, bit(signs, 0)) * element(b, index, bit(signs, 1))).sum()
}

fn integer_dots<const BITS: u32>(t: &mut Table) {
    let (count, signed) =
        (32 / BITS, |a: u32, b: u32, c: i32, signs: u32| integer_dot::<BITS>(a, b, signs) + i64::from(c));
    let wrapped = move |a: u32, b: u32, c: i32, signs: u32| signed(a, b, c, signs) as i32;
    let clamped = move |a: u32, b: u32, c: i32, signs: u32| saturate(signed(a, b, c, signs), [i32::MIN, i32::MAX]);
    t.clamping(format!("dot{count}_i32_iu{BITS}"), wrapped, clamped).form(Form::Signs);
    for (name, form) in [("", Form::Plain), ("acc", Form::Accumulate)] {
        let name = format!("dot{count}{name}_i32_i{BITS}");
        t.clamping(name, move |a, b, c| wrapped(a, b, c, 3), move |a, b, c| clamped(a, b, c, 3)).form(form);
    }
    let unsigned = |a: u32, b: u32, c: u32| integer_dot::<BITS>(a, b, 0) + i64::from(c);
    let clamped = move |a, b, c| saturate(unsigned(a, b, c), [0, u32::MAX]);
    t.clamping(format!("dot{count}_u32_u{BITS}"), move |a, b, c| unsigned(a, b, c) as u32, clamped);
}
