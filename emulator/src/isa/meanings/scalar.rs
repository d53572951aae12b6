//! The scalar ALU.

use super::integer::{field_mask, leading_signs, multiply_high, multiply_high_signed, or_none};
use crate::isa::instruction::Form::Accumulate;
use crate::isa::operand::{EXEC, Kind, Location, Operand, SCC};
use crate::isa::table::Table;
use crate::isa::value::Input;
use crate::isa::wave::Stop;

/// Most results set SCC unless they are zero.
fn tested<T: PartialEq + Default>(value: T) -> (T, bool) {
    let nonzero = value != T::default();
    (value, nonzero)
}

pub fn add(t: &mut Table) {
    arithmetic(t);
    bits(t);
    moves(t);
    comparisons::<i32, i16>(t, "i32");
    comparisons::<u32, u16>(t, "u32");
    t.scalar("cmp_eq_u64", |a: u64, b: u64| a == b);
    t.scalar("cmp_lg_u64", |a: u64, b: u64| a != b);
    logic(t, "and", |a, b| a & b);
    logic(t, "or", |a, b| a | b);
    logic(t, "xor", |a, b| a ^ b);
    logic(t, "nand", |a, b| !(a & b));
    logic(t, "nor", |a, b| !(a | b));
    logic(t, "xnor", |a, b| !(a ^ b));
    logic(t, "and_not0", |a, b| !a & b);
    logic(t, "and_not1", |a, b| a & !b);
    logic(t, "or_not0", |a, b| !a | b);
    logic(t, "or_not1", |a, b| a | !b);
}

fn logic(t: &mut Table, name: &str, logic: impl Fn(u64, u64) -> u64 + Copy + Send + Sync + 'static) {
    t.scalar(format!("{name}_b32"), move |a: u32, b: u32| tested(logic(a.into(), b.into()) as u32)).moves();
    t.scalar(format!("{name}_b64"), move |a: u64, b: u64| tested(logic(a, b))).moves();
    for (verb, gives_old) in [("saveexec", true), ("wrexec", false)] {
        for (bits, kind) in [(32, Kind::B32), (64, Kind::U64)] {
            let exec = Operand::new(Location::Scalar(EXEC), kind);
            t.custom(format!("s_{name}_{verb}_b{bits}"), move |wave, instruction| {
                let old = wave.scalar(&exec);
                let new = logic(wave.scalar(&instruction.sources[0]), old) & u64::MAX >> (64 - bits);
                wave.set_scalar(&instruction.result, if gives_old { old } else { new });
                wave.set_scalar(&exec, new);
                wave.scalars[usize::from(SCC)] = (new != 0).into();
                Ok(())
            })
            .operands(kind, &[kind]);
        }
    }
}

fn comparisons<T: Input + Ord + From<Short>, Short: Input>(t: &mut Table, suffix: &str) {
    // The bits of a name's number say which of less, equal and greater make it true.
    for (accepted, name) in (1..).zip(["lt", "eq", "le", "gt", "lg", "ge"]) {
        let holds = move |a: T, b: T| accepted >> (a.cmp(&b) as i32 + 1) & 1 == 1;
        t.scalar(format!("cmp_{name}_{suffix}"), holds);
        t.scalar(format!("cmpk_{name}_{suffix}"), move |a: T, b: Short| holds(a, b.into()));
    }
}

fn arithmetic(t: &mut Table) {
    t.scalar("add_u32", u32::overflowing_add);
    t.scalar("sub_u32", u32::overflowing_sub);
    t.scalar("add_i32", i32::overflowing_add);
    t.scalar("sub_i32", i32::overflowing_sub);
    t.scalar("addc_u32", u32::carrying_add);
    t.scalar("subb_u32", u32::borrowing_sub);
    t.scalar("absdiff_i32", |a: i32, b: i32| tested(a.wrapping_sub(b).wrapping_abs()));
    for shift in 1..=4 {
        t.scalar(format!("lshl{shift}_add_u32"), move |a: u32, b: u32| {
            let sum = (u64::from(a) << shift) + u64::from(b);
            (sum as u32, sum >> 32 != 0)
        });
    }
    t.scalar("min_i32", |a: i32, b: i32| (a.min(b), a < b));
    t.scalar("min_u32", |a: u32, b: u32| (a.min(b), a < b));
    t.scalar("max_i32", |a: i32, b: i32| (a.max(b), a >= b));
    t.scalar("max_u32", |a: u32, b: u32| (a.max(b), a >= b));
    t.scalar("mul_i32", u32::wrapping_mul);
    t.scalar("mul_hi_u32", multiply_high);
    t.scalar("mul_hi_i32", multiply_high_signed);
    t.scalar("abs_i32", |a: i32| tested(a.wrapping_abs()));
    t.scalar("addk_i32", |k: i16, old: i32| old.overflowing_add(k.into())).form(Accumulate);
    t.scalar("mulk_i32", |k: i16, old: i32| old.wrapping_mul(k.into())).form(Accumulate);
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
    t.scalar("lshl_b32", |a: u32, n: u32| tested(a.wrapping_shl(n))).moves();
    t.scalar("lshl_b64", |a: u64, n: u32| tested(a.wrapping_shl(n))).moves();
    t.scalar("lshr_b32", |a: u32, n: u32| tested(a.wrapping_shr(n))).moves();
    t.scalar("lshr_b64", |a: u64, n: u32| tested(a.wrapping_shr(n))).moves();
    t.scalar("ashr_i32", |a: i32, n: u32| tested(a.wrapping_shr(n)));
    t.scalar("ashr_i64", |a: i64, n: u32| tested(a.wrapping_shr(n)));
    t.scalar("bfe_u32", |a: u32, b: u32| tested(extract(a.into(), b, 31, false) as u32)).moves();
    t.scalar("bfe_i32", |a: i32, b: u32| tested(extract(a.into(), b, 31, true) as i32));
    t.scalar("bfe_u64", |a: u64, b: u32| tested(extract(a.into(), b, 63, false) as u64)).moves();
    t.scalar("bfe_i64", |a: i64, b: u32| tested(extract(a.into(), b, 63, true) as i64));
    t.scalar("bfm_b32", field_mask);
    t.scalar("bfm_b64", |width: u32, offset: u32| (1u64.wrapping_shl(width) - 1).wrapping_shl(offset));
    for (name, first, second) in [("ll", 0, 0), ("lh", 0, 1), ("hh", 1, 1), ("hl", 1, 0)] {
        t.scalar(format!("pack_{name}_b32_b16"), move |a: [u16; 2], b: [u16; 2]| [a[first], b[second]]).moves();
    }
    t.scalar("brev_b32", u32::reverse_bits);
    t.scalar("brev_b64", u64::reverse_bits);
    t.scalar("ctz_i32_b32", |a: u32| or_none(a.trailing_zeros(), 32));
    t.scalar("ctz_i32_b64", |a: u64| or_none(a.trailing_zeros(), 64));
    t.scalar("ff0_i32_b32", |a: u32| or_none(a.trailing_ones(), 32));
    t.scalar("ff0_i32_b64", |a: u64| or_none(a.trailing_ones(), 64));
    t.scalar("clz_i32_u32", |a: u32| or_none(a.leading_zeros(), 32));
    t.scalar("clz_i32_u64", |a: u64| or_none(a.leading_zeros(), 64));
    t.scalar("cls_i32", leading_signs);
    t.scalar("cls_i32_i64", |a: i64| or_none((a ^ a >> 63).leading_zeros(), 64));
    t.scalar("sext_i32_i8", |a: u32| i32::from(a as i8));
    t.scalar("sext_i32_i16", |a: u32| i32::from(a as i16));
    t.scalar("bitset0_b32", |n: u32, old: u32| old & !1u32.wrapping_shl(n)).form(Accumulate);
    t.scalar("bitset0_b64", |n: u32, old: u64| old & !1u64.wrapping_shl(n)).form(Accumulate);
    t.scalar("bitset1_b32", |n: u32, old: u32| old | 1u32.wrapping_shl(n)).form(Accumulate);
    t.scalar("bitset1_b64", |n: u32, old: u64| old | 1u64.wrapping_shl(n)).form(Accumulate);
    t.scalar("bitreplicate_b64_b32", |a: u32| (0..32).map(|n| u64::from(a >> n & 1) * (3 << (2 * n))).sum::<u64>());
    t.scalar("bcnt0_i32_b32", |a: u32| tested(a.count_zeros()));
    t.scalar("bcnt0_i32_b64", |a: u64| tested(a.count_zeros()));
    t.scalar("bcnt1_i32_b32", |a: u32| tested(a.count_ones()));
    t.scalar("bcnt1_i32_b64", |a: u64| tested(a.count_ones()));
    t.scalar("quadmask_b32", |a: u32| tested(quads(a.into(), |quad| 1 << quad) as u32));
    t.scalar("quadmask_b64", |a: u64| tested(quads(a, |quad| 1 << quad)));
    t.scalar("wqm_b32", |a: u32| tested(quads(a.into(), |quad| 15 << (4 * quad)) as u32));
    t.scalar("wqm_b64", |a: u64| tested(quads(a, |quad| 15 << (4 * quad))));
    t.scalar("not_b32", |a: u32| tested(!a));
    t.scalar("not_b64", |a: u64| tested(!a));
    for wanted in 0..2 {
        t.scalar(format!("bitcmp{wanted}_b32"), move |a: u32, n: u32| a.wrapping_shr(n) & 1 == wanted);
        t.scalar(format!("bitcmp{wanted}_b64"), move |a: u64, n: u32| a.wrapping_shr(n) as u32 & 1 == wanted);
    }
}

fn moves(t: &mut Table) {
    t.scalar("mov_b32", |a: u32| a).moves();
    t.scalar("mov_b64", |a: u64| a).moves();
    t.scalar("cmov_b32", |a: u32, scc: bool, old: u32| if scc { a } else { old }).form(Accumulate);
    t.scalar("cmov_b64", |a: u64, scc: bool, old: u64| if scc { a } else { old }).form(Accumulate);
    t.scalar("cselect_b32", |a: u32, b: u32, scc: bool| if scc { a } else { b }).moves();
    t.scalar("cselect_b64", |a: u64, b: u64, scc: bool| if scc { a } else { b }).moves();
    t.scalar("movk_i32", |k: i16| i32::from(k));
    t.scalar("cmovk_i32", |k: i16, scc: bool, old: i32| if scc { k.into() } else { old }).form(Accumulate);
    // M0 is added to the number of the source or of the destination.
    for (name, [from, to]) in [("movrels", [1, 0]), ("movreld", [0, 1])] {
        for (bits, kind) in [(32, Kind::B32), (64, Kind::U64)] {
            t.custom(format!("s_{name}_b{bits}"), move |wave, instruction| {
                let places =
                    instruction.sources[0].moved(from * wave.m0()).zip(instruction.result.moved(to * wave.m0()));
                let (source, result) = places.ok_or(Stop::Unmodelled)?;
                wave.set_scalar(&result, wave.scalar(&source));
                Ok(())
            })
            .operands(kind, &[kind]);
        }
    }
}
