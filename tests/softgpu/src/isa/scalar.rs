//! The scalar ALU.

use super::instruction::Format::{Sop1, Sop2, Sopc, Sopk};
use super::instruction::Kind;
use super::integer::{leading_signs, or_none};
use super::table::{Form::Accumulate, Table};
use super::value::Input;

type Logic = fn(u64, u64) -> u64;

const AND_NOT0: Logic = |a, b| !a & b;
const AND_NOT1: Logic = |a, b| a & !b;
const OR_NOT1: Logic = |a, b| a | !b;
const LOGIC: [(&str, Logic); 6] = [
    ("and", |a, b| a & b),
    ("or", |a, b| a | b),
    ("xor", |a, b| a ^ b),
    ("nand", |a, b| !(a & b)),
    ("nor", |a, b| !(a | b)),
    ("xnor", |a, b| !(a ^ b)),
];

/// Most results set SCC unless they are zero.
fn tested<T: PartialEq + Default>(value: T) -> (T, bool) {
    let nonzero = value != T::default();
    (value, nonzero)
}

pub fn add(t: &mut Table) {
    arithmetic(t);
    bits(t);
    moves(t);
    comparisons::<i32, i16>(t, 0, "i32");
    comparisons::<u32, u16>(t, 6, "u32");
    t.scalar(Sopc, 16, "cmp_eq_u64", |a: u64, b: u64| a == b);
    t.scalar(Sopc, 17, "cmp_lg_u64", |a: u64, b: u64| a != b);

    let logic = LOGIC.into_iter().chain([("and_not1", AND_NOT1), ("or_not1", OR_NOT1)]);
    for (opcode, (name, logic)) in (22..).step_by(2).zip(logic) {
        t.scalar(Sop2, opcode, format!("{name}_b32"), move |a: u32, b: u32| tested(logic(a.into(), b.into()) as u32));
        t.scalar(Sop2, opcode + 1, format!("{name}_b64"), move |a: u64, b: u64| tested(logic(a, b)));
    }
    let more = [("and_not0", AND_NOT0), ("or_not0", |a, b| !a | b), ("and_not1", AND_NOT1), ("or_not1", OR_NOT1)];
    for (opcode, (name, logic)) in (32..).step_by(2).zip(LOGIC.into_iter().chain(more)) {
        change_exec(t, opcode, &format!("{name}_saveexec"), logic, true);
    }
    change_exec(t, 52, "and_not0_wrexec", AND_NOT0, false);
    change_exec(t, 54, "and_not1_wrexec", AND_NOT1, false);
}

fn change_exec(t: &mut Table, opcode: u32, name: &str, logic: Logic, gives_old: bool) {
    t.custom(Sop1, opcode, format!("{name}_b32"), move |wave, instruction| {
        let old = wave.exec();
        let new = logic(wave.scalar(&instruction.sources[0]), old.into()) as u32;
        wave.set_scalar(&instruction.result, if gives_old { old } else { new }.into());
        wave.set_exec(new);
        wave.scc = new != 0;
        Ok(())
    })
    .operands(Kind::B32, &[Kind::B32]);
}

fn comparisons<T: Input + Ord + From<Short>, Short: Input>(t: &mut Table, first: u32, suffix: &str) {
    let (less, equal, greater) = (1, 2, 4);
    let conditions = [
        ("eq", equal),
        ("lg", less | greater),
        ("gt", greater),
        ("ge", greater | equal),
        ("lt", less),
        ("le", less | equal),
    ];
    for (opcode, (name, accepted)) in (first..).zip(conditions) {
        let holds = move |a: T, b: T| accepted >> (a.cmp(&b) as i32 + 1) & 1 == 1;
        t.scalar(Sopc, opcode, format!("cmp_{name}_{suffix}"), holds);
        t.scalar(Sopk, opcode + 3, format!("cmpk_{name}_{suffix}"), move |a: T, b: Short| holds(a, b.into()));
    }
}

fn arithmetic(t: &mut Table) {
    t.scalar(Sop2, 0, "add_u32", u32::overflowing_add);
    t.scalar(Sop2, 1, "sub_u32", u32::overflowing_sub);
    t.scalar(Sop2, 2, "add_i32", i32::overflowing_add);
    t.scalar(Sop2, 3, "sub_i32", i32::overflowing_sub);
    t.scalar(Sop2, 4, "addc_u32", u32::carrying_add);
    t.scalar(Sop2, 5, "subb_u32", u32::borrowing_sub);
    t.scalar(Sop2, 6, "absdiff_i32", |a: i32, b: i32| tested(a.wrapping_sub(b).wrapping_abs()));
    for shift in 1..=4 {
        t.scalar(Sop2, 13 + shift, format!("lshl{shift}_add_u32"), move |a: u32, b: u32| {
            let sum = (u64::from(a) << shift) + u64::from(b);
            (sum as u32, sum >> 32 != 0)
        });
    }
    t.scalar(Sop2, 18, "min_i32", |a: i32, b: i32| (a.min(b), a < b));
    t.scalar(Sop2, 19, "min_u32", |a: u32, b: u32| (a.min(b), a < b));
    t.scalar(Sop2, 20, "max_i32", |a: i32, b: i32| (a.max(b), a >= b));
    t.scalar(Sop2, 21, "max_u32", |a: u32, b: u32| (a.max(b), a >= b));
    t.scalar(Sop2, 44, "mul_i32", u32::wrapping_mul);
    t.scalar(Sop2, 45, "mul_hi_u32", super::integer::multiply_high);
    t.scalar(Sop2, 46, "mul_hi_i32", super::integer::multiply_high_signed);
    t.scalar(Sop1, 21, "abs_i32", |a: i32| tested(a.wrapping_abs()));
    t.scalar(Sopk, 15, "addk_i32", |k: i16, old: i32| old.overflowing_add(k.into())).form(Accumulate);
    t.scalar(Sopk, 16, "mulk_i32", |k: i16, old: i32| old.wrapping_mul(k.into())).form(Accumulate);
}

/// A bit field, whose offset is in the low bits of `control` and whose width is in bits 16 to 22.
fn extract(value: i128, control: u32, offset_mask: u32, signed: bool) -> i128 {
    let (shifted, unused) = (value >> (control & offset_mask), 128 - (control >> 16 & 0x7f));
    match unused {
        128 => 0,
        _ if signed => shifted << unused >> unused,
        _ => ((shifted as u128) << unused >> unused) as i128,
    }
}

/// Gathers a result from each group of four bits that is not zero.
fn quads(value: u64, bits_for: fn(u32) -> u64) -> u64 {
    (0..16).filter(|quad| value >> (4 * quad) & 15 != 0).map(bits_for).sum()
}

fn bits(t: &mut Table) {
    t.scalar(Sop2, 8, "lshl_b32", |a: u32, n: u32| tested(a.wrapping_shl(n)));
    t.scalar(Sop2, 9, "lshl_b64", |a: u64, n: u32| tested(a.wrapping_shl(n)));
    t.scalar(Sop2, 10, "lshr_b32", |a: u32, n: u32| tested(a.wrapping_shr(n)));
    t.scalar(Sop2, 11, "lshr_b64", |a: u64, n: u32| tested(a.wrapping_shr(n)));
    t.scalar(Sop2, 12, "ashr_i32", |a: i32, n: u32| tested(a.wrapping_shr(n)));
    t.scalar(Sop2, 13, "ashr_i64", |a: i64, n: u32| tested(a.wrapping_shr(n)));
    t.scalar(Sop2, 38, "bfe_u32", |a: u32, b: u32| tested(extract(a.into(), b, 31, false) as u32));
    t.scalar(Sop2, 39, "bfe_i32", |a: i32, b: u32| tested(extract(a.into(), b, 31, true) as i32));
    t.scalar(Sop2, 40, "bfe_u64", |a: u64, b: u32| tested(extract(a.into(), b, 63, false) as u64));
    t.scalar(Sop2, 41, "bfe_i64", |a: i64, b: u32| tested(extract(a.into(), b, 63, true) as i64));
    t.scalar(Sop2, 42, "bfm_b32", super::integer::field_mask);
    t.scalar(Sop2, 43, "bfm_b64", |width: u32, offset: u32| (1u64.wrapping_shl(width) - 1).wrapping_shl(offset));
    for (opcode, name, first, second) in [(50, "ll", 0, 0), (51, "lh", 0, 1), (52, "hh", 1, 1), (53, "hl", 1, 0)] {
        t.scalar(Sop2, opcode, format!("pack_{name}_b32_b16"), move |a: [u16; 2], b: [u16; 2]| [a[first], b[second]]);
    }
    t.scalar(Sop1, 4, "brev_b32", u32::reverse_bits);
    t.scalar(Sop1, 5, "brev_b64", u64::reverse_bits);
    t.scalar(Sop1, 8, "ctz_i32_b32", |a: u32| or_none(a.trailing_zeros(), 32));
    t.scalar(Sop1, 9, "ctz_i32_b64", |a: u64| or_none(a.trailing_zeros(), 64));
    t.scalar(Sop1, 10, "clz_i32_u32", |a: u32| or_none(a.leading_zeros(), 32));
    t.scalar(Sop1, 11, "clz_i32_u64", |a: u64| or_none(a.leading_zeros(), 64));
    t.scalar(Sop1, 12, "cls_i32", leading_signs);
    t.scalar(Sop1, 13, "cls_i32_i64", |a: i64| or_none((a ^ a >> 63).leading_zeros(), 64));
    t.scalar(Sop1, 14, "sext_i32_i8", |a: u32| i32::from(a as i8));
    t.scalar(Sop1, 15, "sext_i32_i16", |a: u32| i32::from(a as i16));
    t.scalar(Sop1, 16, "bitset0_b32", |n: u32, old: u32| old & !1u32.wrapping_shl(n)).form(Accumulate);
    t.scalar(Sop1, 17, "bitset0_b64", |n: u32, old: u64| old & !1u64.wrapping_shl(n)).form(Accumulate);
    t.scalar(Sop1, 18, "bitset1_b32", |n: u32, old: u32| old | 1u32.wrapping_shl(n)).form(Accumulate);
    t.scalar(Sop1, 19, "bitset1_b64", |n: u32, old: u64| old | 1u64.wrapping_shl(n)).form(Accumulate);
    t.scalar(Sop1, 20, "bitreplicate_b64_b32", |a: u32| {
        (0..32).map(|n| u64::from(a >> n & 1) * (3 << (2 * n))).sum::<u64>()
    });
    t.scalar(Sop1, 22, "bcnt0_i32_b32", |a: u32| tested(a.count_zeros()));
    t.scalar(Sop1, 23, "bcnt0_i32_b64", |a: u64| tested(a.count_zeros()));
    t.scalar(Sop1, 24, "bcnt1_i32_b32", |a: u32| tested(a.count_ones()));
    t.scalar(Sop1, 25, "bcnt1_i32_b64", |a: u64| tested(a.count_ones()));
    t.scalar(Sop1, 26, "quadmask_b32", |a: u32| tested(quads(a.into(), |quad| 1 << quad) as u32));
    t.scalar(Sop1, 27, "quadmask_b64", |a: u64| tested(quads(a, |quad| 1 << quad)));
    t.scalar(Sop1, 28, "wqm_b32", |a: u32| tested(quads(a.into(), |quad| 15 << (4 * quad)) as u32));
    t.scalar(Sop1, 29, "wqm_b64", |a: u64| tested(quads(a, |quad| 15 << (4 * quad))));
    t.scalar(Sop1, 30, "not_b32", |a: u32| tested(!a));
    t.scalar(Sop1, 31, "not_b64", |a: u64| tested(!a));
    for wanted in 0..2 {
        t.scalar(Sopc, 12 + wanted, format!("bitcmp{wanted}_b32"), move |a: u32, n: u32| {
            a.wrapping_shr(n) & 1 == wanted
        });
        t.scalar(Sopc, 14 + wanted, format!("bitcmp{wanted}_b64"), move |a: u64, n: u32| {
            a.wrapping_shr(n) as u32 & 1 == wanted
        });
    }
}

fn moves(t: &mut Table) {
    t.scalar(Sop1, 0, "mov_b32", |a: u32| a);
    t.scalar(Sop1, 1, "mov_b64", |a: u64| a);
    t.scalar(Sop1, 2, "cmov_b32", |a: u32, scc: bool, old: u32| if scc { a } else { old }).form(Accumulate);
    t.scalar(Sop1, 3, "cmov_b64", |a: u64, scc: bool, old: u64| if scc { a } else { old }).form(Accumulate);
    t.scalar(Sop2, 48, "cselect_b32", |a: u32, b: u32, scc: bool| if scc { a } else { b });
    t.scalar(Sop2, 49, "cselect_b64", |a: u64, b: u64, scc: bool| if scc { a } else { b });
    t.scalar(Sopk, 0, "movk_i32", |k: i16| i32::from(k));
    t.scalar(Sopk, 2, "cmovk_i32", |k: i16, scc: bool, old: i32| if scc { k.into() } else { old }).form(Accumulate);
    // M0 is added to the number of the source or of the destination.
    for (opcode, name, [from, to]) in [(64, "movrels", [1, 0]), (66, "movreld", [0, 1])] {
        for (wide, kind) in [(0, Kind::B32), (1, Kind::U64)] {
            t.custom(Sop1, opcode + wide, format!("{name}_b{}", 32 << wide), move |wave, instruction| {
                let value = wave.scalar(&instruction.sources[0].moved(from * wave.m0())?);
                wave.set_scalar(&instruction.result.moved(to * wave.m0())?, value);
                Ok(())
            })
            .operands(kind, &[kind]);
        }
    }
}
