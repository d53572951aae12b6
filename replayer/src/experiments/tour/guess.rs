//! Guesses the type of bytes that nothing describes.

use crate::experiments::nan::numbers::{Bytes, Sought, magnitude};
use crate::protocol::tolerance::Float;
use hiptape_formats::api::Element;
use std::ops::Range;

/// So many bytes are likely to be a buffer's own, where what follows may be left from others.
const START: usize = 32;

/// The type in which they look most like a program's numbers. `None` if they are all zeros or the fill.
pub fn likely_element(bytes: &[u8], fill: u8) -> Option<Element> {
    let written: Vec<_> = bytes.chunks_exact(4).filter(|word| *word != [fill; 4]).flatten().copied().collect();
    let likely =
        |len: usize| fitting(Bytes { address: 0, now: &written[..len.min(written.len())], before: None }, fill);
    written.iter().any(|&byte| byte != 0).then(|| likely(usize::MAX).or_else(|| likely(START)).unwrap_or(Element::BYTE))
}

fn fitting(bytes: Bytes, fill: u8) -> Option<Element> {
    let is_small = |number: i64| number.unsigned_abs() < 1 << 24;
    let as_float = |float, sizes| looks_like(bytes, float, sizes, fill).then(|| float.element());
    let may_be_narrow = bytes.now.len() >= START && !bytes.are_halves(Float::F16);
    let narrow = || as_float(Float::Bf16, 1e-9..1e6).or_else(|| as_float(Float::F16, 6e-5..6e4));
    match bytes.now {
        _ if are_mostly(bytes, Float::F64, |bits| is_small(bits as i64)) => Element::named("i64"),
        _ if are_mostly(bytes, Float::F32, |bits| is_small((bits as i32).into())) => Element::named("i32"),
        flags if flags.iter().all(|&byte| byte <= 1) => Some(Element::BYTE),
        _ => (may_be_narrow.then(narrow).flatten())
            .or_else(|| as_float(Float::F32, 1e-20..1e20))
            .or_else(|| as_float(Float::F64, 1e-60..1e60)),
    }
}

/// Zeros tell nothing.
fn are_mostly(bytes: Bytes, width: Float, is_usual: impl Fn(u64) -> bool) -> bool {
    let telling = || bytes.numbers(width).map(|(_, bits)| bits).filter(|bits| bits & magnitude(width) != 0);
    telling().count() > 0 && 10 * telling().filter(|&bits| is_usual(bits)).count() >= 9 * telling().count()
}

fn looks_like(bytes: Bytes, float: Float, sizes: Range<f64>, fill: u8) -> bool {
    let (all, sought) = (|| bytes.numbers(float).map(|(_, bits)| bits), Sought { infinities: true, fill });
    let size = |bits: u64| float.element().decoder().map_or(0.0, |decode| decode(bits).abs());
    // A wrong guess must not show NaNs that the program never had.
    let has_odd_nan = all().any(|bits| size(bits).is_nan() && !sought.is_canonical(float, bits));
    // The lower halves of wider numbers end in zeros where those are round, and are all alike where they are the same.
    let (pairs, first) = (|| all().step_by(2).zip(all().skip(1).step_by(2)), all().next());
    let is_round = |bits: u64| bits.trailing_zeros() >= if float.size() == 2 { 8 } else { 29 };
    let are_round = pairs().all(|(low, _)| is_round(low)) && pairs().any(|(low, high)| low == 0 || !is_round(high));
    let is_half = pairs().count() > 1 && (are_round || pairs().all(|(low, high)| Some(low) == first && low != high));
    let is_usual = |bits| sizes.contains(&size(bits)) || !size(bits).is_finite();
    !has_odd_nan && (float == Float::F64 || !is_half) && are_mostly(bytes, float, is_usual)
}

#[cfg(test)]
mod tests {
    use super::*;
    use half::{bf16, f16};

    #[test]
    fn usual_numbers_show_their_type() {
        let likely = |now: Vec<u8>| likely_element(&now, 0xa5).map(|element| element.name);
        let series: [fn(f32) -> f32; 5] =
            [f32::sin, |at| at.sin().max(0.0), |at| at, |_| 0.1, |at| if at < 99.0 { f32::NAN } else { at.cos() }];
        for (index, series) in series.into_iter().enumerate() {
            let values = || (0..512).map(|at| series(at as f32));
            assert_eq!(likely(values().flat_map(f32::to_le_bytes).collect()), Some("f32"), "{index}");
            let wide = values().map(|it| f64::from(it) * if index == 2 { 1.0 } else { 1.1 });
            assert_eq!(likely(wide.flat_map(f64::to_le_bytes).collect()), Some("f64"), "{index}");
        }
        let weights = || (0..512).map(|at| (at as f32).sin() / 20.0);
        assert_eq!(likely(weights().flat_map(|it| f16::from_f32(it).to_le_bytes()).collect()), Some("f16"));
        assert_eq!(likely(weights().flat_map(|it| bf16::from_f32(it).to_le_bytes()).collect()), Some("bf16"));
        assert_eq!(likely((-9..99).flat_map(i32::to_le_bytes).collect()), Some("i32"));
        assert_eq!(likely((-9..99).flat_map(i64::to_le_bytes).collect()), Some("i64"));
        assert_eq!(likely(0.3f32.to_le_bytes().into()), Some("f32"));
        let mask = || (0..224).map(|at| u8::from(at % 7 > 0));
        assert_eq!(likely(mask().collect()), Some("u8"));
        assert_eq!(likely(weights().skip(1).take(8).flat_map(f32::to_le_bytes).chain(mask()).collect()), Some("f32"));
        assert_eq!(likely([[0; 8], [0xa5; 8]].concat()), None);
    }

    #[test]
    fn a_few_numbers_are_enough() {
        let likely = |now: Vec<u8>| likely_element(&now, 0xa5).map(|element| element.name);
        for (seed, around) in (0..600).zip([0.0, 1.5].into_iter().cycle()) {
            let values = |count| (0..count).map(move |at| ((seed * 32 + at) as f32).powi(2).sin() + around);
            assert_eq!(likely(values(16).flat_map(f32::to_le_bytes).collect()), Some("f32"), "{seed}");
            let narrow = likely(values(32).flat_map(|it| f16::from_f32(it).to_le_bytes()).collect());
            assert_ne!(narrow, Some("f32"), "{seed}");
        }
    }
}
