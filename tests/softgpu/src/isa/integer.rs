//! The vector ALU's integer and bit operations.

use super::table::{Table, VOP1, VOP2};
use super::value::{Input, Lane, Output};

pub fn add(t: &mut Table) {
    sums(t);
    products(t);
    bits(t);
    bytes(t);
    extremes::<i32>(t, "i32", [VOP2 + 17, VOP2 + 18, 538]);
    extremes::<u32>(t, "u32", [VOP2 + 19, VOP2 + 20, 539]);
    extremes::<i16>(t, "i16", [780, 778, 586]);
    extremes::<u16>(t, "u16", [779, 777, 587]);
    t.vector(610, "maxmin_u32", |a: u32, b: u32, c: u32| a.max(b).min(c));
    t.vector(611, "minmax_u32", |a: u32, b: u32, c: u32| a.min(b).max(c));
    t.vector(612, "maxmin_i32", |a: i32, b: i32, c: i32| a.max(b).min(c));
    t.vector(613, "minmax_i32", |a: i32, b: i32, c: i32| a.min(b).max(c));

    let conditions = "f lt eq le gt ne ge t";
    t.orderings::<i16>(48, "i16", "- lt eq le gt ne ge");
    t.orderings::<u16>(56, "u16", "- lt eq le gt ne ge");
    t.orderings::<i32>(64, "i32", conditions);
    t.orderings::<u32>(72, "u32", conditions);
    t.orderings::<i64>(80, "i64", conditions);
    t.orderings::<u64>(88, "u64", conditions);

    t.vector(VOP1 + 1, "mov_b32", |a: u32| a);
    t.vector(VOP1 + 28, "mov_b16", |a: u16| a);
    t.vector(VOP2 + 1, "cndmask_b32", |a: u32, b: u32, second: bool| if second { b } else { a });
    t.vector(605, "cndmask_b16", |a: u16, b: u16, second: bool| if second { b } else { a });
    t.vector(VOP1 + 106, "cvt_i32_i16", |a: i16| i32::from(a));
    t.vector(VOP1 + 107, "cvt_u32_u16", |a: u16| u32::from(a));
    t.vector(803, "cvt_pk_u16_u32", |a: u32, b: u32| [a, b].map(|x| x.min(0xffff) as u16));
    t.vector(804, "cvt_pk_i16_i32", |a: i32, b: i32| [a, b].map(|x| x.clamp(-0x8000, 0x7fff) as i16));
    t.vector(VOP1 + 98, "sat_pk_u8_i16", |a: [i16; 2]| u16::from_le_bytes(a.map(|x| x.clamp(0, 255) as u8)));
}

fn extremes<T: Input + Output + Ord>(t: &mut Table, suffix: &str, [min, max, min3]: [u32; 3]) {
    t.vector(min, format!("min_{suffix}"), T::min);
    t.vector(max, format!("max_{suffix}"), T::max);
    t.vector(min3, format!("min3_{suffix}"), |a: T, b: T, c: T| a.min(b).min(c));
    t.vector(min3 + 3, format!("max3_{suffix}"), |a: T, b: T, c: T| a.max(b).max(c));
    t.vector(min3 + 6, format!("med3_{suffix}"), |a: T, b: T, c: T| a.min(b).max(a.max(b).min(c)));
}

fn sums(t: &mut Table) {
    t.vector(VOP2 + 37, "add_nc_u32", u32::wrapping_add).clamped(u32::saturating_add);
    t.vector(VOP2 + 38, "sub_nc_u32", u32::wrapping_sub).clamped(u32::saturating_sub);
    t.vector(VOP2 + 39, "subrev_nc_u32", |a: u32, b: u32| b.wrapping_sub(a))
        .clamped(|a: u32, b: u32| b.saturating_sub(a));
    t.vector(806, "add_nc_i32", i32::wrapping_add).clamped(i32::saturating_add);
    t.vector(805, "sub_nc_i32", i32::wrapping_sub).clamped(i32::saturating_sub);
    t.vector(771, "add_nc_u16", u16::wrapping_add).clamped(u16::saturating_add);
    t.vector(772, "sub_nc_u16", u16::wrapping_sub).clamped(u16::saturating_sub);
    t.vector(781, "add_nc_i16", i16::wrapping_add).clamped(i16::saturating_add);
    t.vector(782, "sub_nc_i16", i16::wrapping_sub).clamped(i16::saturating_sub);
    t.vector(768, "add_co_u32", u32::overflowing_add).clamped(|a: u32, b: u32| (a.saturating_add(b), a > !b));
    t.vector(769, "sub_co_u32", u32::overflowing_sub).clamped(|a: u32, b: u32| (a.saturating_sub(b), a < b));
    t.vector(770, "subrev_co_u32", |a: u32, b: u32| b.overflowing_sub(a));
    // Written with comparisons, which vectorise as carry flags do not.
    t.vector(VOP2 + 32, "add_co_ci_u32", |a: u32, b: u32, carry: bool| {
        (a.wrapping_add(b).wrapping_add(carry.into()), (a > !b) | (a == !b) & carry)
    });
    t.vector(VOP2 + 33, "sub_co_ci_u32", u32::borrowing_sub);
    t.vector(VOP2 + 34, "subrev_co_ci_u32", |a: u32, b: u32, borrow: bool| b.borrowing_sub(a, borrow));
    t.vector(597, "add3_u32", |a: u32, b: u32, c: u32| a.wrapping_add(b).wrapping_add(c));
    t.vector(581, "xad_u32", |a: u32, b: u32, c: u32| (a ^ b).wrapping_add(c));
    t.vector(582, "lshl_add_u32", |a: u32, n: u32, c: u32| a.wrapping_shl(n).wrapping_add(c));
    t.vector(583, "add_lshl_u32", |a: u32, b: u32, n: u32| a.wrapping_add(b).wrapping_shl(n));
}

pub fn multiply_high(a: u32, b: u32) -> u32 {
    ((u64::from(a) * u64::from(b)) >> 32) as u32
}

pub fn multiply_high_signed(a: i32, b: i32) -> i32 {
    ((i64::from(a) * i64::from(b)) >> 32) as i32
}

pub fn multiply_add<T: Into<i64>>(a: T, b: T, c: impl Into<i64>) -> i64 {
    a.into() * b.into() + c.into()
}

pub fn saturate<T: TryFrom<i64>>(value: i64, [least, most]: [T; 2]) -> T {
    T::try_from(value).unwrap_or(if value < 0 { least } else { most })
}

fn products(t: &mut Table) {
    let (u24, i24) = (|a: u32| a & 0xff_ffff, |a: i32| a << 8 >> 8);
    t.vector(VOP2 + 9, "mul_i32_i24", move |a: i32, b: i32| i24(a).wrapping_mul(i24(b)));
    t.vector(VOP2 + 10, "mul_hi_i32_i24", move |a: i32, b: i32| multiply_high_signed(i24(a), i24(b)));
    t.vector(VOP2 + 11, "mul_u32_u24", move |a: u32, b: u32| u24(a).wrapping_mul(u24(b)));
    t.vector(VOP2 + 12, "mul_hi_u32_u24", move |a: u32, b: u32| multiply_high(u24(a), u24(b)));
    t.vector(522, "mad_i32_i24", move |a: i32, b: i32, c: i32| multiply_add(i24(a), i24(b), c) as i32);
    t.vector(523, "mad_u32_u24", move |a: u32, b: u32, c: u32| multiply_add(u24(a), u24(b), c) as u32);
    t.vector(577, "mad_u16", |a: u16, b: u16, c: u16| multiply_add(a, b, c) as u16)
        .clamped(|a: u16, b: u16, c: u16| saturate(multiply_add(a, b, c), [0, u16::MAX]));
    t.vector(595, "mad_i16", |a: i16, b: i16, c: i16| multiply_add(a, b, c) as i16)
        .clamped(|a: i16, b: i16, c: i16| saturate(multiply_add(a, b, c), [i16::MIN, i16::MAX]));
    t.vector(601, "mad_u32_u16", |a: u16, b: u16, c: u32| multiply_add(a, b, c) as u32);
    t.vector(602, "mad_i32_i16", |a: i16, b: i16, c: i32| multiply_add(a, b, c) as i32);
    t.vector(766, "mad_u64_u32", |a: u32, b: u32, c: u64| (u64::from(a) * u64::from(b)).overflowing_add(c));
    // The flag is bit 64 of the sum.
    t.vector(767, "mad_i64_i32", |a: i32, b: i32, c: i64| {
        let sum = i128::from(a) * i128::from(b) + i128::from(c);
        (sum as i64, sum < 0)
    });
    t.vector(773, "mul_lo_u16", u16::wrapping_mul);
    t.vector(812, "mul_lo_u32", u32::wrapping_mul);
    t.vector(813, "mul_hi_u32", multiply_high);
    t.vector(814, "mul_hi_i32", multiply_high_signed);
}

/// A search for a bit gives all ones when it finds none.
pub fn or_none(position: u32, width: u32) -> u32 {
    if position == width { u32::MAX } else { position }
}

pub fn leading_signs(a: i32) -> u32 {
    or_none((a ^ a >> 31).leading_zeros(), 32)
}

pub fn field_mask(width: u32, offset: u32) -> u32 {
    (1u32.wrapping_shl(width) - 1).wrapping_shl(offset)
}

fn bits(t: &mut Table) {
    t.vector(VOP2 + 24, "lshlrev_b32", |n: u32, a: u32| a.wrapping_shl(n));
    t.vector(VOP2 + 25, "lshrrev_b32", |n: u32, a: u32| a.wrapping_shr(n));
    t.vector(VOP2 + 26, "ashrrev_i32", |n: u32, a: i32| a.wrapping_shr(n));
    t.vector(824, "lshlrev_b16", |n: u16, a: u16| a << (n & 15));
    t.vector(825, "lshrrev_b16", |n: u16, a: u16| a >> (n & 15));
    t.vector(826, "ashrrev_i16", |n: u16, a: i16| a >> (n & 15));
    t.vector(828, "lshlrev_b64", |n: u32, a: u64| a.wrapping_shl(n));
    t.vector(829, "lshrrev_b64", |n: u32, a: u64| a.wrapping_shr(n));
    t.vector(830, "ashrrev_i64", |n: u32, a: i64| a.wrapping_shr(n));
    t.vector(VOP2 + 27, "and_b32", |a: u32, b: u32| a & b);
    t.vector(VOP2 + 28, "or_b32", |a: u32, b: u32| a | b);
    t.vector(VOP2 + 29, "xor_b32", |a: u32, b: u32| a ^ b);
    t.vector(VOP2 + 30, "xnor_b32", |a: u32, b: u32| !(a ^ b));
    t.vector(VOP1 + 55, "not_b32", |a: u32| !a);
    t.vector(866, "and_b16", |a: u16, b: u16| a & b);
    t.vector(867, "or_b16", |a: u16, b: u16| a | b);
    t.vector(868, "xor_b16", |a: u16, b: u16| a ^ b);
    t.vector(VOP1 + 105, "not_b16", |a: u16| !a);
    t.vector(576, "xor3_b32", |a: u32, b: u32, c: u32| a ^ b ^ c);
    t.vector(598, "lshl_or_b32", |a: u32, n: u32, c: u32| a.wrapping_shl(n) | c);
    t.vector(599, "and_or_b32", |a: u32, b: u32, c: u32| a & b | c);
    t.vector(600, "or3_b32", |a: u32, b: u32, c: u32| a | b | c);
    t.vector(VOP1 + 56, "bfrev_b32", u32::reverse_bits);
    t.vector(VOP1 + 57, "clz_i32_u32", |a: u32| or_none(a.leading_zeros(), 32));
    t.vector(VOP1 + 58, "ctz_i32_b32", |a: u32| or_none(a.trailing_zeros(), 32));
    t.vector(VOP1 + 59, "cls_i32", leading_signs);
    t.vector(528, "bfe_u32", |a: u32, offset: u32, width: u32| a.wrapping_shr(offset) & field_mask(width, 0));
    t.vector(529, "bfe_i32", |a: i32, offset: u32, width: u32| match 32 - (width & 31) {
        32 => 0,
        unused => a.wrapping_shr(offset) << unused >> unused,
    });
    t.vector(530, "bfi_b32", |mask: u32, a: u32, b: u32| mask & a | !mask & b);
    t.vector(797, "bfm_b32", field_mask);
    t.vector(534, "alignbit_b32", |high: u32, low: u32, n: u32| (joined(high, low) >> (n & 31)) as u32);
    t.vector(535, "alignbyte_b32", |high: u32, low: u32, n: u32| (joined(high, low) >> (8 * (n & 3))) as u32);
    t.vector(798, "bcnt_u32_b32", |a: u32, b: u32| a.count_ones().wrapping_add(b));
    t.vector(799, "mbcnt_lo_u32_b32", |a: u32, b: u32, Lane(lane)| {
        (a & field_mask(lane, 0)).count_ones().wrapping_add(b)
    });
    t.vector(800, "mbcnt_hi_u32_b32", |_: u32, b: u32| b);
}

fn joined(high: u32, low: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

fn bytes(t: &mut Table) {
    type Bytes = [u8; 4];
    t.vector(580, "perm_b32", |high: u32, low: u32, selectors: Bytes| {
        let both = joined(high, low);
        selectors.map(|selector| match selector {
            0..8 => (both >> (8 * selector)) as u8,
            8..12 => 0xff * (both >> (16 * (selector - 8) + 15) & 1) as u8,
            12 => 0,
            _ => 0xff,
        })
    });
    t.vector(533, "lerp_u8", |a: Bytes, b: Bytes, c: Bytes| {
        [0, 1, 2, 3].map(|i| ((u32::from(a[i]) + u32::from(b[i]) + u32::from(c[i] & 1)) / 2) as u8)
    });
    let distance = |a: Bytes, b: Bytes, skips_zero: bool| -> u32 {
        (0..4).filter(|&i| !skips_zero || b[i] != 0).map(|i| u32::from(a[i].abs_diff(b[i]))).sum()
    };
    t.vector(546, "sad_u8", move |a: Bytes, b: Bytes, c: u32| c.wrapping_add(distance(a, b, false)));
    t.vector(547, "sad_hi_u8", move |a: Bytes, b: Bytes, c: u32| c.wrapping_add(distance(a, b, false) << 16));
    t.vector(569, "msad_u8", move |a: Bytes, b: Bytes, c: u32| c.wrapping_add(distance(a, b, true)));
    t.vector(548, "sad_u16", |a: [u16; 2], b: [u16; 2], c: u32| {
        c.wrapping_add(u32::from(a[0].abs_diff(b[0])) + u32::from(a[1].abs_diff(b[1])))
    });
    t.vector(549, "sad_u32", |a: u32, b: u32, c: u32| a.abs_diff(b).wrapping_add(c));
}
