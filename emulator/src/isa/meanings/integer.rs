//! The vector ALU's integer and bit operations.

use crate::bits::joined;
use crate::isa::instruction::Form;
use crate::isa::table::Table;
use crate::isa::value::{Input, Lane, Output};

pub fn add(t: &mut Table) {
    sums(t);
    products(t);
    bits(t);
    bytes(t);
    extremes::<i32>(t, "i32");
    extremes::<u32>(t, "u32");
    extremes::<i16>(t, "i16");
    extremes::<u16>(t, "u16");
    t.vector("maxmin_u32", |a: u32, b: u32, c: u32| a.max(b).min(c));
    t.vector("minmax_u32", |a: u32, b: u32, c: u32| a.min(b).max(c));
    t.vector("maxmin_i32", |a: i32, b: i32, c: i32| a.max(b).min(c));
    t.vector("minmax_i32", |a: i32, b: i32, c: i32| a.min(b).max(c));

    let conditions = "f lt eq le gt ne ge t";
    t.orderings::<i16>("i16", conditions);
    t.orderings::<u16>("u16", conditions);
    t.orderings::<i32>("i32", conditions);
    t.orderings::<u32>("u32", conditions);
    t.orderings::<i64>("i64", conditions);
    t.orderings::<u64>("u64", conditions);

    t.vector("mov_b32", |a: u32| a).moves();
    t.vector("mov_b64", |a: u64| a).moves();
    for (name, to, from) in [("read", false, true), ("write", true, false), ("mov", true, true)] {
        t.vector(format!("accvgpr_{name}_b32"), |a: u32| a).form(Form::Accumulators(to, from)).moves();
    }
    t.vector("mov_b16", |a: u16| a).moves();
    t.vector("cndmask_b32", |a: u32, b: u32, second: bool| if second { b } else { a }).moves();
    t.vector("cndmask_b16", |a: u16, b: u16, second: bool| if second { b } else { a }).moves();
    t.vector("cvt_i32_i16", |a: i16| i32::from(a));
    t.vector("cvt_u32_u16", |a: u16| u32::from(a)).moves();
    t.vector("cvt_pk_u16_u32", |a: u32, b: u32| [a, b].map(|x| x.min(0xffff) as u16));
    t.vector("cvt_pk_i16_i32", |a: i32, b: i32| [a, b].map(|x| x.clamp(-0x8000, 0x7fff) as i16));
    t.vector("sat_pk_u8_i16", |a: [i16; 2]| u16::from_le_bytes(a.map(|x| x.clamp(0, 255) as u8)));
}

fn extremes<T: Input + Output + Ord>(t: &mut Table, suffix: &str) {
    t.vector(format!("min_{suffix}"), T::min);
    t.vector(format!("max_{suffix}"), T::max);
    t.vector(format!("min3_{suffix}"), |a: T, b: T, c: T| a.min(b).min(c));
    t.vector(format!("max3_{suffix}"), |a: T, b: T, c: T| a.max(b).max(c));
    t.vector(format!("med3_{suffix}"), |a: T, b: T, c: T| a.min(b).max(a.max(b).min(c)));
}

fn sums(t: &mut Table) {
    t.clamping("add_nc_u32", u32::wrapping_add, u32::saturating_add);
    t.clamping("sub_nc_u32", u32::wrapping_sub, u32::saturating_sub);
    t.clamping("subrev_nc_u32", |a: u32, b: u32| b.wrapping_sub(a), |a: u32, b: u32| b.saturating_sub(a));
    t.clamping("add_nc_i32", i32::wrapping_add, i32::saturating_add);
    t.clamping("sub_nc_i32", i32::wrapping_sub, i32::saturating_sub);
    t.clamping("add_nc_u16", u16::wrapping_add, u16::saturating_add);
    t.clamping("sub_nc_u16", u16::wrapping_sub, u16::saturating_sub);
    t.clamping("subrev_nc_u16", |a: u16, b: u16| b.wrapping_sub(a), |a: u16, b: u16| b.saturating_sub(a));
    t.clamping("add_nc_i16", i16::wrapping_add, i16::saturating_add);
    t.clamping("sub_nc_i16", i16::wrapping_sub, i16::saturating_sub);
    // These are written with comparisons, which vectorise as carry flags do not.
    t.clamping(
        "add_co_u32",
        |a: u32, b: u32| (a.wrapping_add(b), a > !b),
        |a: u32, b: u32| (a.saturating_add(b), a > !b),
    );
    t.clamping(
        "sub_co_u32",
        |a: u32, b: u32| (a.wrapping_sub(b), a < b),
        |a: u32, b: u32| (a.saturating_sub(b), a < b),
    );
    t.vector("subrev_co_u32", |a: u32, b: u32| (b.wrapping_sub(a), b < a));
    t.vector("add_co_ci_u32", |a: u32, b: u32, carry: bool| {
        (a.wrapping_add(b).wrapping_add(carry.into()), (a > !b) | (a == !b) & carry)
    });
    let minus =
        |a: u32, b: u32, borrow: bool| (a.wrapping_sub(b).wrapping_sub(borrow.into()), (a < b) | (a == b) & borrow);
    t.vector("sub_co_ci_u32", minus);
    t.vector("subrev_co_ci_u32", move |a: u32, b: u32, borrow: bool| minus(b, a, borrow));
    t.vector("add3_u32", |a: u32, b: u32, c: u32| a.wrapping_add(b).wrapping_add(c));
    t.vector("xad_u32", |a: u32, b: u32, c: u32| (a ^ b).wrapping_add(c));
    t.vector("lshl_add_u32", |a: u32, n: u32, c: u32| a.wrapping_shl(n).wrapping_add(c));
    t.vector("lshl_add_u64", |a: u64, n: u32, c: u64| (a << (n & 7)).wrapping_add(c));
    t.vector("add_lshl_u32", |a: u32, b: u32, n: u32| a.wrapping_add(b).wrapping_shl(n));
}

#[inline(always)]
pub fn multiply_high(a: u32, b: u32) -> u32 {
    ((u64::from(a) * u64::from(b)) >> 32) as u32
}

#[inline(always)]
pub fn multiply_high_signed(a: i32, b: i32) -> i32 {
    ((i64::from(a) * i64::from(b)) >> 32) as i32
}

#[inline(always)]
pub fn multiply_add<T: Into<i64>>(a: T, b: T, c: impl Into<i64>) -> i64 {
    a.into() * b.into() + c.into()
}

#[inline(always)]
pub fn saturate<T: TryFrom<i64>>(value: i64, [least, most]: [T; 2]) -> T {
    T::try_from(value).unwrap_or(if value < 0 { least } else { most })
}

fn products(t: &mut Table) {
    let (u24, i24) = (|a: u32| a & 0xff_ffff, |a: i32| a << 8 >> 8);
    t.vector("mul_i32_i24", move |a: i32, b: i32| i24(a).wrapping_mul(i24(b)));
    t.vector("mul_hi_i32_i24", move |a: i32, b: i32| multiply_high_signed(i24(a), i24(b)));
    t.vector("mul_u32_u24", move |a: u32, b: u32| u24(a).wrapping_mul(u24(b)));
    t.vector("mul_hi_u32_u24", move |a: u32, b: u32| multiply_high(u24(a), u24(b)));
    t.vector("mad_i32_i24", move |a: i32, b: i32, c: i32| multiply_add(i24(a), i24(b), c) as i32);
    t.vector("mad_u32_u24", move |a: u32, b: u32, c: u32| multiply_add(u24(a), u24(b), c) as u32);
    t.clamping(
        "mad_u16",
        |a: u16, b: u16, c: u16| multiply_add(a, b, c) as u16,
        |a: u16, b: u16, c: u16| saturate(multiply_add(a, b, c), [0, u16::MAX]),
    );
    t.clamping(
        "mad_i16",
        |a: i16, b: i16, c: i16| multiply_add(a, b, c) as i16,
        |a: i16, b: i16, c: i16| saturate(multiply_add(a, b, c), [i16::MIN, i16::MAX]),
    );
    t.vector("mad_u32_u16", |a: u16, b: u16, c: u32| multiply_add(a, b, c) as u32);
    t.vector("mad_i32_i16", |a: i16, b: i16, c: i32| multiply_add(a, b, c) as i32);
    t.vector("mad_u64_u32", |a: u32, b: u32, c: u64| {
        let product = u64::from(a) * u64::from(b);
        (product.wrapping_add(c), product > !c)
    });
    // The flag is bit 64 of the sum.
    t.vector("mad_i64_i32", |a: i32, b: i32, c: i64| {
        let product = i64::from(a) * i64::from(b);
        (product.wrapping_add(c), c < -product)
    });
    t.vector("mul_lo_u16", u16::wrapping_mul);
    t.vector("mul_lo_u32", u32::wrapping_mul);
    t.vector("mul_hi_u32", multiply_high);
    t.vector("mul_hi_i32", multiply_high_signed);
}

/// A search for a bit gives all ones when it finds none.
#[inline(always)]
pub fn or_none(position: u32, width: u32) -> u32 {
    if position == width { u32::MAX } else { position }
}

#[inline(always)]
pub fn leading_signs(a: i32) -> u32 {
    or_none((a ^ a >> 31).leading_zeros(), 32)
}

#[inline(always)]
pub fn field_mask(width: u32, offset: u32) -> u32 {
    (1u32.wrapping_shl(width) - 1).wrapping_shl(offset)
}

fn bits(t: &mut Table) {
    t.vector("lshlrev_b32", |n: u32, a: u32| a.wrapping_shl(n)).moves();
    t.vector("lshrrev_b32", |n: u32, a: u32| a.wrapping_shr(n)).moves();
    t.vector("ashrrev_i32", |n: u32, a: i32| a.wrapping_shr(n));
    t.vector("lshlrev_b16", |n: u16, a: u16| a << (n & 15)).moves();
    t.vector("lshrrev_b16", |n: u16, a: u16| a >> (n & 15)).moves();
    t.vector("ashrrev_i16", |n: u16, a: i16| a >> (n & 15));
    t.vector("lshlrev_b64", |n: u32, a: u64| a.wrapping_shl(n)).moves();
    t.vector("lshrrev_b64", |n: u32, a: u64| a.wrapping_shr(n)).moves();
    t.vector("ashrrev_i64", |n: u32, a: i64| a.wrapping_shr(n));
    t.vector("and_b32", |a: u32, b: u32| a & b).moves();
    t.vector("or_b32", |a: u32, b: u32| a | b).moves();
    t.vector("xor_b32", |a: u32, b: u32| a ^ b);
    t.vector("xnor_b32", |a: u32, b: u32| !(a ^ b));
    t.vector("not_b32", |a: u32| !a);
    t.vector("and_b16", |a: u16, b: u16| a & b).moves();
    t.vector("or_b16", |a: u16, b: u16| a | b).moves();
    t.vector("xor_b16", |a: u16, b: u16| a ^ b);
    t.vector("not_b16", |a: u16| !a);
    t.vector("xor3_b32", |a: u32, b: u32, c: u32| a ^ b ^ c);
    t.vector("lshl_or_b32", |a: u32, n: u32, c: u32| a.wrapping_shl(n) | c).moves();
    t.vector("and_or_b32", |a: u32, b: u32, c: u32| a & b | c).moves();
    t.vector("or3_b32", |a: u32, b: u32, c: u32| a | b | c).moves();
    t.vector("bfrev_b32", u32::reverse_bits);
    t.vector("clz_i32_u32", |a: u32| or_none(a.leading_zeros(), 32));
    t.vector("ctz_i32_b32", |a: u32| or_none(a.trailing_zeros(), 32));
    t.vector("cls_i32", leading_signs);
    t.vector("bfe_u32", |a: u32, offset: u32, width: u32| a.wrapping_shr(offset) & field_mask(width, 0)).moves();
    t.vector("bfe_i32", |a: i32, offset: u32, width: u32| match 32 - (width & 31) {
        32 => 0,
        unused => a.wrapping_shr(offset) << unused >> unused,
    });
    t.vector("bfi_b32", |mask: u32, a: u32, b: u32| mask & a | !mask & b).moves();
    t.vector("bfm_b32", field_mask);
    t.vector("alignbit_b32", |high: u32, low: u32, n: u32| (joined(high, low) >> (n & 31)) as u32).moves();
    t.vector("alignbyte_b32", |high: u32, low: u32, n: u32| (joined(high, low) >> (8 * (n & 3))) as u32).moves();
    t.vector("bcnt_u32_b32", |a: u32, b: u32| a.count_ones().wrapping_add(b));
    let below = |mask: u32, count: u32| if count < 32 { mask & field_mask(count, 0) } else { mask }.count_ones();
    t.vector("mbcnt_lo_u32_b32", move |a: u32, b: u32, Lane(lane)| below(a, lane).wrapping_add(b));
    t.vector("mbcnt_hi_u32_b32", move |a: u32, b: u32, Lane(lane)| below(a, lane.saturating_sub(32)).wrapping_add(b));
}

fn bytes(t: &mut Table) {
    type Bytes = [u8; 4];
    t.vector("perm_b32", |high: u32, low: u32, selectors: Bytes| {
        let both = joined(high, low);
        selectors.map(|selector| match selector {
            0..8 => (both >> (8 * selector)) as u8,
            8..12 => 0xff * (both >> (16 * (selector - 8) + 15) & 1) as u8,
            12 => 0,
            _ => 0xff,
        })
    })
    .moves();
    t.vector("lerp_u8", |a: Bytes, b: Bytes, c: Bytes| {
        [0, 1, 2, 3].map(|i| ((u32::from(a[i]) + u32::from(b[i]) + u32::from(c[i] & 1)) / 2) as u8)
    });
    let distance = |a: Bytes, b: Bytes, skips_zero: bool| -> u32 {
        (0..4).filter(|&i| !skips_zero || b[i] != 0).map(|i| u32::from(a[i].abs_diff(b[i]))).sum()
    };
    t.vector("sad_u8", move |a: Bytes, b: Bytes, c: u32| c.wrapping_add(distance(a, b, false)));
    t.vector("sad_hi_u8", move |a: Bytes, b: Bytes, c: u32| c.wrapping_add(distance(a, b, false) << 16));
    t.vector("msad_u8", move |a: Bytes, b: Bytes, c: u32| c.wrapping_add(distance(a, b, true)));
    t.vector("sad_u16", |a: [u16; 2], b: [u16; 2], c: u32| {
        c.wrapping_add(u32::from(a[0].abs_diff(b[0])) + u32::from(a[1].abs_diff(b[1])))
    });
    t.vector("sad_u32", |a: u32, b: u32, c: u32| a.abs_diff(b).wrapping_add(c));
}
