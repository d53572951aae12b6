//! The steps from which compilers build a correctly rounded division, and the reduction of large angles.

use super::float::Float;
use crate::isa::number::Half;
use crate::isa::table::Table;
use libm::ldexp;

/// What depends on the width.
#[derive(Clone, Copy)]
struct Limits {
    /// Operands near the ends of the range are moved by this power of two.
    shift: i32,
    /// The difference of exponents from which a quotient is near overflow.
    huge_quotient: i32,
    precision: i32,
}

pub fn add(t: &mut Table) {
    steps::<f32>(t, Limits { shift: 64, huge_quotient: 96, precision: 24 });
    steps::<f64>(t, Limits { shift: 128, huge_quotient: 768, precision: 53 });
    t.vector("div_fixup_f16", |quotient: Half, divisor: Half, dividend: Half| fix_up(quotient, divisor, dividend, 11));
    t.vector("trig_preop_f64", two_over_pi_segment);
}

fn steps<T: Float>(t: &mut Table, limits: Limits) {
    let suffix = T::SUFFIX;
    t.vector(format!("div_scale_{suffix}"), move |value: T, divisor: T, dividend: T| {
        let (exponent, changes_quotient) = scale::<T>(value.into(), divisor.into(), dividend.into(), limits);
        let by_zero = divisor.into() == 0.0 || dividend.into() == 0.0;
        (T::round(if by_zero { f64::NAN } else { ldexp(value.into(), exponent) }), changes_quotient && !by_zero)
    });
    t.vector(format!("div_fmas_{suffix}"), move |a: T, b: T, quotient: T, was_scaled: bool| {
        if was_scaled { scale_back(a, b, quotient, limits) } else { T::fused(a, b, quotient) }
    });
    t.vector(format!("div_fixup_{suffix}"), move |quotient: T, divisor: T, dividend: T| {
        fix_up(quotient, divisor, dividend, limits.precision)
    });
}

/// The exponent field that a value has in type T.
fn biased_exponent<T: Float>(value: f64) -> i32 {
    let in_f64 = |value: f64| (value.to_bits() >> 52 & 0x7ff) as i32;
    (in_f64(value) - in_f64(T::SMALLEST_NORMAL) + 1).max(0)
}

/// The power of two for `value`, which is one of the other two, and whether only one of them is moved.
fn scale<T: Float>(value: f64, divisor: f64, dividend: f64, limits: Limits) -> (i32, bool) {
    let tiny = |value: f64| value.abs() < T::SMALLEST_NORMAL;
    let only = |moved: f64, exponent: i32| (if value == moved { exponent } else { 0 }, true);
    let difference = biased_exponent::<T>(dividend) - biased_exponent::<T>(divisor);
    match (tiny(divisor.recip()), tiny(dividend / divisor)) {
        _ if difference >= limits.huge_quotient => only(divisor, limits.shift),
        _ if tiny(divisor) => (limits.shift, false),
        (true, true) => only(divisor, -limits.shift),
        (true, false) => (-limits.shift, false),
        (false, true) => only(dividend, limits.shift),
        _ if biased_exponent::<T>(dividend) <= limits.precision => (limits.shift, false),
        _ => (0, false),
    }
}

/// A fused multiply-add that also undoes the scaling, with one rounding even where the result is denormal.
fn scale_back<T: Float>(a: T, b: T, quotient: T, Limits { shift, precision, .. }: Limits) -> T {
    let sum: f64 = T::fused(a, b, quotient).into();
    if quotient.into().abs() >= 1.0 {
        return T::round(ldexp(sum, shift));
    }
    let result = T::round(ldexp(sum, -shift));
    let half_step = ldexp(T::SMALLEST_NORMAL, shift - precision);
    let error = a.into().mul_add(b.into(), quotient.into() - sum);
    let false_tie = (sum - ldexp(result.into(), shift)).abs() == half_step && error != 0.0;
    if false_tie { T::round(ldexp(sum + half_step.copysign(error), -shift)) } else { result }
}

/// Gives the quotient its sign, or replaces it where the steps before cannot have found it.
fn fix_up<T: Float>(quotient: T, divisor: T, dividend: T, precision: i32) -> T {
    let (quotient, divisor, dividend): (f64, f64, f64) = (quotient.into(), divisor.into(), dividend.into());
    let special = |value: f64| value == 0.0 || !value.is_finite();
    if special(divisor) || special(dividend) {
        return T::round(if (dividend / divisor).is_nan() { f64::NAN } else { dividend / divisor });
    }
    let difference = biased_exponent::<T>(dividend) - biased_exponent::<T>(divisor);
    let magnitude = match quotient {
        _ if difference < -biased_exponent::<T>(1.0) - precision => 0.0,
        overflowed if overflowed.is_nan() => f64::INFINITY,
        _ => quotient,
    };
    T::round(magnitude.copysign(dividend.signum() * divisor.signum()))
}

/// The first 1216 bits of the fraction 2/pi.
#[rustfmt::skip]
const TWO_OVER_PI: [u64; 19] = [
    0xa2f9836e4e441529, 0xfc2757d1f534ddc0, 0xdb6295993c439041, 0xfe5163abdebbc561, 0xb7246e3a424dd2e0,
    0x06492eea09d1921c, 0xfe1deb1cb129a73e, 0xe88235f52ebb4484, 0xe99c7026b45f7e41, 0x3991d639835339f4,
    0x9c845f8bbdf9283b, 0x1ff897ffde05980f, 0xef2f118b5a0a6d1f, 0x6d367ecf27cb09b7, 0x4f463f669e5fea2d,
    0x7527bac7ebe5f17b, 0x3d0739f78a5292ea, 0x6bfb5fb11f8d5d08, 0x56033046fc7b6bab,
];

/// 53 bits of 2/pi, from where they begin to matter for the fraction of `angle` times 2/pi.
fn two_over_pi_segment(angle: f64, segment: u32) -> f64 {
    let exponent = biased_exponent::<f64>(angle);
    let start = 53 * (segment & 31) as i32 + (exponent - 1077).max(0);
    let word = |index: i32| u128::from(TWO_OVER_PI.get(index as usize).copied().unwrap_or(0));
    let bits = (word(start / 64) << 64 | word(start / 64 + 1)) << (start % 64) >> (128 - 53);
    ldexp(bits as f64, -53 - start + if exponent >= 1968 { 128 } else { 0 })
}
