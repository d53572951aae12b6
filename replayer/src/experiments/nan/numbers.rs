//! Finds the NaNs in bytes, and tells whether bytes of no known type can be floats at all.
//!
//! Almost any data holds NaNs when it is read as the wrong type: the low half of one f32 in 32 is one as an f16, and so is
//! every small negative integer. But those have any bits, where a GPU makes only the few that are canonical.

use crate::protocol::tolerance::Float;
use hiptape_formats::bytes::word;
use std::ops::Range;

/// So many neighbours are enough to tell numbers from noise.
const SAMPLE: usize = 512;

/// What counts as a find.
#[derive(Clone, Copy, Debug)]
pub struct Sought {
    pub infinities: bool,
    /// What new memory holds.
    pub fill: u8,
}

/// How well the type is known.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Typing {
    /// The trace gives it for this buffer.
    Given,
    /// The user gives it for whatever has none.
    Assumed,
    Guessed,
}

/// The new NaNs in a buffer.
#[derive(Clone, Debug)]
pub struct Nans {
    pub float: Float,
    /// From the first to the last.
    pub addresses: Range<u64>,
    pub count: u64,
    /// Those of the first.
    pub bits: u64,
}

/// Bytes as they are now, and as they were if that is known.
#[derive(Clone, Copy)]
pub struct Bytes<'a> {
    pub address: u64,
    pub now: &'a [u8],
    pub before: Option<&'a [u8]>,
}

pub fn magnitude(float: Float) -> u64 {
    u64::MAX >> (65 - 8 * float.size())
}

impl<'a> Bytes<'a> {
    /// Each with its offset.
    pub fn numbers(self, float: Float) -> impl Iterator<Item = (usize, u64)> + Clone + 'a {
        let (size, first) = (float.size(), self.address.wrapping_neg() as usize % float.size());
        (first..).step_by(size).zip(self.now.get(first..).unwrap_or_default().chunks_exact(size).map(word))
    }

    /// Of 16-bit numbers, whether they are the halves of wider ones. Then neighbours are far apart in size, or the lower
    /// halves vary far more than the upper ones, or those are zeros.
    pub fn are_halves(self, float: Float) -> bool {
        let (infinity, shift) = (float.infinity(), float.infinity().trailing_zeros());
        let sample = |places: &'static [u64]| {
            let is_wanted = move |(offset, _): &_| places.contains(&((self.address + *offset as u64) % 4));
            self.numbers(float).take(SAMPLE).filter(is_wanted).map(|(_, bits)| bits)
        };
        // From one exponent to the next, as a share of their whole range.
        let mean_step = |places| {
            let exponents = sample(places).map(|bits| bits & infinity).filter(|&it| it != 0 && it != infinity);
            let steps = exponents.clone().zip(exponents.skip(1)).map(|(a, b)| a.abs_diff(b) >> shift);
            let (pairs, sum) = steps.fold((0, 0), |(pairs, sum), step| (pairs + 1, sum + step));
            (pairs >= 4).then(|| sum as f64 / f64::from(pairs) / (infinity >> shift) as f64)
        };
        mean_step(&[0, 2]).is_some_and(|step| step > 0.2)
            || mean_step(&[0]).zip(mean_step(&[2])).is_some_and(|(lower, upper)| lower > 2.0 * upper + 0.1)
            || sample(&[2]).count() >= 4 && sample(&[2]).all(|bits| bits == 0)
    }
}

impl Sought {
    /// The bits that a number has in new memory.
    pub fn filled(self, float: Float) -> u64 {
        word(&[self.fill; 8][..float.size()])
    }

    /// Whether new memory holds NaNs of any type.
    pub fn is_in_the_fill(self) -> bool {
        self.is_one(Float::F16, self.filled(Float::F16))
    }

    fn is_one(self, float: Float, bits: u64) -> bool {
        bits & magnitude(float) >= float.infinity() + u64::from(!self.infinities)
    }

    pub fn is_any_in(self, float: Float, address: u64, now: &[u8]) -> bool {
        Bytes { address, now, before: None }.numbers(float).any(|(_, bits)| self.is_one(float, bits))
    }

    /// Arithmetic gives the quiet NaN with no payload, or passes one on. Some conversions to 16 bits set every bit.
    pub fn is_canonical(self, float: Float, bits: u64) -> bool {
        let (infinity, all) = (float.infinity(), magnitude(float));
        let quiet = infinity | infinity >> 1;
        [infinity, quiet, self.filled(float) & all].contains(&(bits & all)) || float.size() == 2 && bits == all
    }

    /// `None` if there are no new ones, or the bytes are not of this type. A NaN is new unless the same bits were there.
    pub fn find(self, bytes: Bytes, float: Float, typing: Typing) -> Option<Nans> {
        let (size, mut found) = (float.size(), None::<Nans>);
        let (all, lowest) = (magnitude(float), float.infinity() + u64::from(!self.infinities));
        // The sign, and all but the last bits of a small negative integer.
        let negative = (all << 1 | 1) & !(all >> (4 * size));
        for (offset, bits) in bytes.numbers(float).filter(|(_, bits)| bits & all >= lowest) {
            let old = bytes.before.map_or(self.filled(float), |before| word(&before[offset..offset + size]));
            match typing {
                _ if bits == old => continue,
                Typing::Given => {}
                _ if self.is_canonical(float, bits) => {}
                Typing::Assumed if bits & negative != negative => {}
                _ => return None,
            }
            let address = bytes.address + offset as u64;
            let nans = found.get_or_insert(Nans { float, addresses: address..address, count: 0, bits });
            (nans.addresses.end, nans.count) = (address + size as u64, nans.count + 1);
        }
        found.filter(|_| typing == Typing::Given || size > 2 || !bytes.are_halves(float))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use half::{bf16, f16};

    fn guess(now: &[u8]) -> Option<(Float, u64)> {
        let (sought, bytes) = (Sought { infinities: false, fill: 0xa5 }, Bytes { address: 0, now, before: None });
        Float::ALL.into_iter().find_map(|it| sought.find(bytes, it, Typing::Guessed)).map(|it| (it.float, it.count))
    }

    #[test]
    fn a_nan_is_guessed_in_its_own_type_only() {
        let values = |nan: usize| (0..64).map(move |at| if at == nan { f32::NAN } else { (at as f32 + 0.3).sin() });
        let each = |nan| {
            [
                (Float::F32, Vec::from_iter(values(nan).flat_map(f32::to_le_bytes))),
                (Float::F64, values(nan).flat_map(|it| f64::from(it).to_le_bytes()).collect()),
                (Float::F16, values(nan).flat_map(|it| f16::from_f32(it).to_le_bytes()).collect()),
                (Float::Bf16, values(nan).flat_map(|it| bf16::from_f32(it).to_le_bytes()).collect()),
            ]
        };
        for nan in [0, 7, 63] {
            each(nan).into_iter().for_each(|(float, bytes)| assert_eq!(guess(&bytes), Some((float, 1))));
        }
        each(64).into_iter().for_each(|(_, bytes)| assert_eq!(guess(&bytes), None));
    }

    #[test]
    fn integers_and_halves_of_floats_are_no_nans() {
        assert_eq!(guess(&[3i64, -100, 1, -1].map(i64::to_le_bytes).concat()), None);
        assert_eq!(guess(&[17i32, 0x7e00, 900, 4, 12].map(i32::to_le_bytes).concat()), None);
        let floats = [0x3f80_7e00u32, 0x3f91_0523, 0x3f12_f1c7, 0x3ea0_0c11, 0x3f33_6b02];
        assert_eq!(guess(&floats.map(u32::to_le_bytes).concat()), None);
    }
}
