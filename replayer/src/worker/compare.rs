//! Compares the bytes that came back with the recorded ones.

use super::memory::addresses::SamePointer;
use crate::calls::types::ResultTypes;
use crate::protocol::conditions::{FILLS, OTHER_FILLS};
use crate::protocol::difference::Excerpt;
use crate::protocol::tolerance::{Float, Tolerance, Tolerated};
use hiptape_formats::bytes::{from_words, word};
use hiptape_formats::operations::Element;
use std::ops::Range;
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// An excerpt has room for four numbers of any type, wherever the first begins.
const EXCERPT: Range<usize> = 7..32;
/// With the order of its terms, a sum of floats changes by no more than about this share of the largest such sum.
const ROUNDING: f64 = 1e-5;

/// Whether the bytes at an address can be the same sums of `f32` or of `f64`, added up in another order.
pub fn differ_by_rounding(address: u64, recorded: &[u8], replayed: &[u8]) -> bool {
    [Float::F32, Float::F64].into_iter().any(|float| {
        let (size, mut largest, mut error) = (float.size(), 0f64, 0f64);
        let mut differing = recorded.chunks(size).zip(replayed.chunks(size)).filter(|(old, new)| old != new);
        let are_floats = differing.all(|(old, new)| {
            let [a, b] = [old, new].map(|bytes| float.value(bytes));
            (largest, error) = (largest.max(a.abs()), error.max((a - b).abs()));
            float.error(old, new, true).is_some()
        });
        are_floats && address.is_multiple_of(size as u64) && error <= ROUNDING * largest
    })
}

/// Some differing bytes: how many, and the first.
#[derive(Debug, Default, PartialEq)]
pub struct Differing {
    pub count: u64,
    pub first: Option<First>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct First {
    pub address: u64,
    /// As text.
    pub recorded: String,
    pub replayed: String,
    pub excerpt: Excerpt,
}

#[derive(Clone, Copy, Default)]
pub struct Rules<'a> {
    /// What new memory was filled with.
    pub fill: Option<u8>,
    pub tolerance: Option<Tolerance>,
    pub types: &'a [(Range<u64>, Element)],
}

/// The comparison of one buffer, fed piece by piece.
#[derive(Default)]
pub struct Comparison<'a> {
    rules: Rules<'a>,
    total: u64,
    holding_fill: u64,
    pub different: Differing,
    /// Bytes that differ and still hold the fill: nothing wrote them here.
    pub unwritten: Differing,
    pub tolerated: Tolerated,
}

/// Is asked about two words that differ.
pub type Pointers<'a> = &'a mut dyn FnMut(u64, u64) -> Option<SamePointer>;

impl<'a> Comparison<'a> {
    pub fn new(rules: Rules<'a>) -> Self {
        Self { rules, ..Self::default() }
    }

    /// How many bytes were compared to some purpose. Unwritten ones prove nothing, even where they are equal by chance.
    pub fn checked(&self) -> u64 {
        if self.unwritten.count > 0 { self.beside_fill() } else { self.total }
    }

    pub fn beside_fill(&self) -> u64 {
        self.total.saturating_sub(self.holding_fill)
    }

    /// Of all that differs, if anything does.
    pub fn digest(&self) -> Option<u64> {
        let of = |Differing { count, first }: &Differing| {
            first.as_ref().map_or([0; 3], |first| [*count, first.address, first.excerpt.digest])
        };
        let words = [of(&self.different), of(&self.unwritten)].concat();
        (self.different.count + self.unwritten.count > 0).then(|| xxh3_64_with_seed(&from_words(&words), 0))
    }

    pub fn feed(&mut self, address: u64, recorded: &[u8], replayed: &[u8], pointers: Pointers) {
        let fill = self.rules.fill;
        self.total += recorded.len() as u64;
        self.holding_fill += fill.map_or(0, |fill| replayed.iter().filter(|&&byte| byte == fill).count() as u64);
        let mut done = if recorded == replayed { recorded.len() } else { 0 };
        while let Some(at) = (done..recorded.len()).find(|&at| recorded[at] != replayed[at]) {
            let starts = at.saturating_sub(7).max(done)..=at;
            let pointer = starts
                .filter(|start| start + 8 <= recorded.len())
                .find_map(|start| Some((start, pointers(word(&recorded[start..]), word(&replayed[start..]))?)));
            if let Some((start, sameness)) = pointer {
                self.total -= if sameness == SamePointer::InHeap { 8 } else { 0 };
                done = start + 8;
                continue;
            }
            let (unit, float) = self.unit(address, at, recorded.len());
            done = unit.end;
            let (old, new) = (&recorded[unit.clone()], &replayed[unit.clone()]);
            let is_unwritten = old.iter().zip(new).all(|(old, new)| old == new || Some(*new) == fill);
            let holds_only_fill = new.iter().all(|&byte| Some(byte) == fill);
            if !holds_only_fill && float.is_some_and(|(float, is_assumed)| self.tolerates(float, is_assumed, old, new))
            {
                continue;
            }
            let show = |bytes: &[u8]| match float.filter(|(float, _)| unit.len() == float.size()) {
                Some((float, is_assumed)) if !is_assumed || float.error(old, new, true).is_some() => {
                    float.value(&bytes[unit.clone()]).to_string()
                }
                _ => bytes[unit.start..].iter().take(8).map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(" "),
            };
            let differing = if is_unwritten { &mut self.unwritten } else { &mut self.different };
            differing.count += unit.len() as u64;
            let first = differing.first.get_or_insert_with(|| {
                let around = unit.start.saturating_sub(EXCERPT.start)..(unit.start + EXCERPT.end).min(recorded.len());
                let [old, new] = [recorded, replayed].map(|bytes| bytes[around.clone()].to_vec());
                let excerpt = Excerpt {
                    address: address + around.start as u64,
                    recorded: old,
                    replayed: new,
                    ..Excerpt::default()
                };
                First {
                    address: address + unit.start as u64,
                    recorded: show(recorded),
                    replayed: show(replayed),
                    excerpt,
                }
            });
            let is_telling = |byte: &u8| *byte != FILLS[0] && !OTHER_FILLS.contains(byte);
            for (at, (_, &byte)) in (address + unit.start as u64..)
                .zip(old.iter().zip(new))
                .filter(|(_, (old, new))| old != new && is_telling(new))
            {
                first.excerpt.digest = xxh3_64_with_seed(&[byte], first.excerpt.digest ^ at);
            }
        }
    }

    /// The bytes that are judged together with the one at `at`. With a tolerance, the float that they are, if they are
    /// one, and whether that is only assumed.
    fn unit(&self, address: u64, at: usize, len: usize) -> (Range<usize>, Option<(Float, bool)>) {
        let Some(tolerance) = self.rules.tolerance else { return (at..at + 1, None) };
        // Code without a type for floats of 16 bits holds them in unsigned shorts.
        let is_stand_in = |element: Element| element.name == "u16" && tolerance.assumed.size() == 2;
        let known = ResultTypes::around(self.rules.types, address + at as u64).filter(|&(_, it)| !is_stand_in(it));
        let (start, float) = match known {
            Some((start, element)) => {
                (start.saturating_sub(address) as usize, Float::of(element).map(|it| (it, false)))
            }
            None => (at - at % tolerance.assumed.size(), Some((tolerance.assumed, true))),
        };
        (float.map_or(at..at + 1, |(float, _)| start..(start + float.size()).min(len)), float)
    }

    fn tolerates(&mut self, float: Float, is_assumed: bool, recorded: &[u8], replayed: &[u8]) -> bool {
        let limit = self.rules.tolerance.map_or(0.0, |tolerance| tolerance.limit);
        let Some(error) = float.error(recorded, replayed, is_assumed).filter(|&error| error <= limit) else {
            return false;
        };
        self.tolerated.add(Tolerated { count: 1, assumed: is_assumed.into(), largest_error: error });
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn compare_by(rules: Rules, recorded: &[u8], replayed: &[u8]) -> (u64, u64, u64) {
        let mut comparison = Comparison::new(rules);
        comparison.feed(0, recorded, replayed, &mut |old, new| ((old, new) == (1, 2)).then_some(SamePointer::Moved));
        (comparison.checked(), comparison.different.count, comparison.unwritten.count)
    }

    fn compare(recorded: &[u8], replayed: &[u8]) -> (u64, u64, u64) {
        compare_by(Rules { fill: Some(9), ..Rules::default() }, recorded, replayed)
    }

    #[test]
    fn unwritten_bytes_are_neither_different_nor_checked() {
        assert_eq!(compare(&[1, 9, 3], &[1, 9, 3]), (3, 0, 0));
        assert_eq!(compare(&[1, 9, 3], &[1, 9, 9]), (1, 0, 1));
        assert_eq!(compare(&[1, 2, 3], &[1, 5, 9]), (2, 1, 1));
    }

    #[test]
    fn a_moved_pointer_is_the_same_pointer_at_any_offset() {
        assert_eq!(compare(&1u64.to_le_bytes(), &2u64.to_le_bytes()), (8, 0, 0));
        assert_eq!(compare(&[7, 1, 0, 0, 0, 0, 0, 0, 0], &[7, 2, 0, 0, 0, 0, 0, 0, 0]), (9, 0, 0));
        assert_eq!(compare(&1u64.to_le_bytes(), &3u64.to_le_bytes()), (8, 1, 0));
    }

    #[test]
    fn a_known_type_comes_before_the_assumed_one() {
        let [old, new] = [1.0f32, 1.0001].map(f32::to_le_bytes);
        let differing = |tolerance: &str, element| {
            let rules = Rules { fill: None, tolerance: tolerance.parse().ok(), types: &[(0..4, element)] };
            compare_by(rules, &old, &new).1
        };
        assert_eq!(differing("f64:1e-3", Element::FLOAT), 0);
        assert_eq!(differing("f32:1e-3", Element { name: "i32", bits: 32 }), 2);
        let shorts = Element { name: "u16", bits: 16 };
        let differing = |tolerance: &str| {
            let rules = Rules { fill: None, tolerance: tolerance.parse().ok(), types: &[(0..4, shorts)] };
            compare_by(rules, &[0, 0x40, 0, 0x40], &[1, 0x40, 0, 0x40]).1
        };
        assert_eq!([differing("bf16:0.1"), differing("f32:0.1")], [0, 1]);
    }
}
