//! Two 16-bit operations at once, mixed precision, dot products and matrix products.

use super::decode_vector::DUAL_DOT_BF16;
use super::float::{self, Float};
use super::instruction::{Format, Instruction, Kind, Location};
use super::integer::{multiply_add, saturate};
use super::table::{Form, Table, VOP2};
use super::wave::{LANES, Row, Step, Stop, Wave};
use super::{bit, field, signed_field};
use half::{bf16, f16};
use std::array::from_fn;

fn both<T: Copy>(f: impl Fn(T, T) -> T) -> impl Fn([T; 2], [T; 2]) -> [T; 2] {
    move |a, b| [f(a[0], b[0]), f(a[1], b[1])]
}

fn both_of_three<T: Copy>(f: impl Fn(T, T, T) -> T) -> impl Fn([T; 2], [T; 2], [T; 2]) -> [T; 2] {
    move |a, b, c| [f(a[0], b[0], c[0]), f(a[1], b[1], c[1])]
}

pub fn add(t: &mut Table) {
    t.vop3p(0, "pk_mad_i16", both_of_three(|a: i16, b, c| multiply_add(a, b, c) as i16))
        .clamped(both_of_three(|a: i16, b, c| saturate(multiply_add(a, b, c), [i16::MIN, i16::MAX])));
    t.vop3p(1, "pk_mul_lo_u16", both(u16::wrapping_mul));
    t.vop3p(2, "pk_add_i16", both(i16::wrapping_add)).clamped(both(i16::saturating_add));
    t.vop3p(3, "pk_sub_i16", both(i16::wrapping_sub)).clamped(both(i16::saturating_sub));
    t.vop3p(4, "pk_lshlrev_b16", both(|n: u16, a| a << (n & 15)));
    t.vop3p(5, "pk_lshrrev_b16", both(|n: u16, a| a >> (n & 15)));
    t.vop3p(6, "pk_ashrrev_i16", both(|n: i16, a| a >> (n & 15)));
    t.vop3p(7, "pk_max_i16", both(i16::max));
    t.vop3p(8, "pk_min_i16", both(i16::min));
    t.vop3p(9, "pk_mad_u16", both_of_three(|a: u16, b, c| multiply_add(a, b, c) as u16))
        .clamped(both_of_three(|a: u16, b, c| saturate(multiply_add(a, b, c), [0, u16::MAX])));
    t.vop3p(10, "pk_add_u16", both(u16::wrapping_add)).clamped(both(u16::saturating_add));
    t.vop3p(11, "pk_sub_u16", both(u16::wrapping_sub)).clamped(both(u16::saturating_sub));
    t.vop3p(12, "pk_max_u16", both(u16::max));
    t.vop3p(13, "pk_min_u16", both(u16::min));
    t.vop3p(14, "pk_fma_f16", both_of_three(f16::fused));
    t.vop3p(15, "pk_add_f16", both(|a: f16, b| a + b));
    t.vop3p(16, "pk_mul_f16", both(|a: f16, b| a * b));
    t.vop3p(17, "pk_min_f16", both(float::min::<f16>));
    t.vop3p(18, "pk_max_f16", both(float::max::<f16>));
    t.vector(VOP2 + 60, "pk_fmac_f16", both_of_three(f16::fused)).form(Form::Accumulate);

    t.vop3p(32, "fma_mix_f32", f32::fused).form(Form::Mixed { high: false });
    for (opcode, name, high) in [(33, "fma_mixlo_f16", false), (34, "fma_mixhi_f16", true)] {
        t.vop3p(opcode, name, |a: f32, b: f32, c: f32| f16::from_f32(a.mul_add(b, c))).form(Form::Mixed { high });
    }
    dot_products(t);
    matrix_products(t);
}

fn dot<T: Into<f64> + Copy>(a: [T; 2], b: [T; 2], c: impl Into<f64>) -> f64 {
    a[0].into() * b[0].into() + a[1].into() * b[1].into() + c.into()
}

/// Element `index` of the `bits`-wide integers in `word`.
fn element(word: u32, index: u32, bits: u32, signed: bool) -> i64 {
    if signed { signed_field(word, index * bits, bits).into() } else { field(word, index * bits, bits).into() }
}

fn integer_dot(a: u32, b: u32, bits: u32, signs: u32) -> i64 {
    (0..32 / bits).map(|index| element(a, index, bits, bit(signs, 0)) * element(b, index, bits, bit(signs, 1))).sum()
}

fn dot_products(t: &mut Table) {
    let brain = |pair: [u16; 2]| pair.map(bf16::from_bits);
    let of_halves = |a: [f16; 2], b: [f16; 2], c: f32| dot(a, b, c) as f32;
    let of_brains = move |a: [u16; 2], b: [u16; 2], c: f32| dot(brain(a), brain(b), c) as f32;
    t.vop3p(19, "dot2_f32_f16", of_halves);
    t.vop3p(26, "dot2_f32_bf16", of_brains);
    t.vector(VOP2 + 2, "dot2acc_f32_f16", of_halves).form(Form::Accumulate);
    t.vector(DUAL_DOT_BF16, "dot2acc_f32_bf16", of_brains).form(Form::Accumulate);
    t.vector(614, "dot2_f16_f16", |a: [f16; 2], b: [f16; 2], c: f16| f16::round(dot(a, b, c)));
    t.vector(615, "dot2_bf16_bf16", move |a: [u16; 2], b: [u16; 2], c: u16| {
        bf16::from_f64(dot(brain(a), brain(b), bf16::from_bits(c))).to_bits()
    });
    for (opcode, bits) in [(22, 8), (24, 4)] {
        let signed = move |a: u32, b: u32, c: i32, signs: u32| integer_dot(a, b, bits, signs) + i64::from(c);
        t.vop3p(opcode, format!("dot{}_i32_iu{bits}", 32 / bits), move |a, b, c, signs| signed(a, b, c, signs) as i32)
            .form(Form::Signs)
            .clamped(move |a, b, c, signs| saturate(signed(a, b, c, signs), [i32::MIN, i32::MAX]));
        let unsigned = move |a: u32, b: u32, c: u32| integer_dot(a, b, bits, 0) + i64::from(c);
        t.vop3p(opcode + 1, format!("dot{}_u32_u{bits}", 32 / bits), move |a, b, c| unsigned(a, b, c) as u32)
            .clamped(move |a, b, c| saturate(unsigned(a, b, c), [0, u32::MAX]));
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Element {
    F32,
    F16,
    Bf16,
    Integer(u32),
}

impl Element {
    fn bits(self) -> u32 {
        match self {
            Self::F32 => 32,
            Self::F16 | Self::Bf16 => 16,
            Self::Integer(bits) => bits,
        }
    }

    fn read(self, word: u32, index: u32, signed: bool) -> f64 {
        match self {
            Self::F32 => f32::from_bits(word).into(),
            Self::F16 => f16::from_bits((word >> (16 * index)) as u16).into(),
            Self::Bf16 => bf16::from_bits((word >> (16 * index)) as u16).into(),
            Self::Integer(32) => (word as i32).into(),
            Self::Integer(bits) => element(word, index, bits, signed) as f64,
        }
    }

    fn write(self, value: f64, clamp: bool) -> u32 {
        match self {
            Self::F32 => (value as f32).to_bits(),
            Self::F16 => f16::round(value).to_bits().into(),
            Self::Bf16 => bf16::from_f64(value).to_bits().into(),
            Self::Integer(_) if clamp => value as i32 as u32,
            Self::Integer(_) => value as i64 as u32,
        }
    }
}

fn matrix_products(t: &mut Table) {
    use Element::*;
    let variants = [
        ("f32", "f16", F32, F16),
        ("f32", "bf16", F32, Bf16),
        ("f16", "f16", F16, F16),
        ("bf16", "bf16", Bf16, Bf16),
        ("i32", "iu8", Integer(32), Integer(8)),
        ("i32", "iu4", Integer(32), Integer(4)),
    ];
    for (opcode, (sum_name, factor_name, sum, factor)) in (64..).zip(variants) {
        let name = format!("wmma_{sum_name}_16x16x16_{factor_name}");
        let factors = Kind::Dwords(factor.bits() as u8 / 2);
        t.custom(Format::Vop3p, opcode, name, move |wave, instruction| {
            multiply_matrices(wave, instruction, sum, factor)
        })
        .operands(Kind::Dwords(8), &[factors, factors, Kind::Dwords(8)]);
    }
}

/// Lane n holds row n of A and column n of B, again from lane 16 on. Register r of the sum holds rows 2r and 2r + 1.
fn multiply_matrices(wave: &mut Wave, instruction: &Instruction, sum: Element, factor: Element) -> Step {
    let (signs, half) = (instruction.options >> 3, field(instruction.options, 2, 1) * u32::from(sum.bits() == 16));
    if signs != 0 && sum != Element::Integer(32) {
        return Err(Stop::Unmodelled);
    }
    let per_word = 32 / factor.bits();
    let [a, b]: [[[f64; 16]; LANES]; 2] = from_fn(|source| {
        let rows = &wave.vectors[instruction.sources[source].register()..];
        from_fn(|lane| {
            from_fn(|k| factor.read(rows[k / per_word as usize][lane], k as u32 % per_word, bit(signs, source as u32)))
        })
    });
    let addend = &instruction.sources[2];
    let results: [Row; 8] = from_fn(|register| {
        let (old, old_half) = match addend.place {
            Location::Vector(first) => (wave.vectors[usize::from(first) + register], half),
            _ => (wave.row(addend), 0),
        };
        from_fn(|lane| {
            let row = &a[2 * register + lane / 16 + (lane & 16)];
            let products: f64 = row.iter().zip(&b[lane]).map(|(a, b)| a * b).sum();
            sum.write(products + sum.read(old[lane], old_half, true), instruction.clamp) << (16 * half)
        })
    });
    for (register, row) in (instruction.result.register()..).zip(&results) {
        wave.merge(register, wave.exec(), u32::MAX >> (32 - sum.bits()) << (16 * half), row);
    }
    Ok(())
}
