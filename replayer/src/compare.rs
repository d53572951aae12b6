//! Compares the bytes that came back with the recorded ones.

use crate::options::Tolerance;
use hiptape_formats::bytes::word;

#[derive(Clone, Debug, PartialEq)]
pub struct Sample {
    pub address: u64,
    pub recorded: String,
    pub replayed: String,
}

/// Some differing bytes: how many, and the first.
#[derive(Debug, Default, PartialEq)]
pub struct Tally {
    pub count: u64,
    pub first: Option<Sample>,
}

/// The comparison of one buffer, fed piece by piece.
pub struct Comparison<'a> {
    /// What new memory was filled with.
    fill: Option<u8>,
    tolerance: Option<Tolerance>,
    /// The pointer that stands for a recorded one here, if it moved.
    moved: &'a dyn Fn(u64) -> Option<u64>,
    total: u64,
    holding_fill: u64,
    pub different: Tally,
    /// Bytes that differ and still hold the fill: nothing wrote them here.
    pub unwritten: Tally,
}

impl<'a> Comparison<'a> {
    pub fn new(fill: Option<u8>, tolerance: Option<Tolerance>, moved: &'a dyn Fn(u64) -> Option<u64>) -> Self {
        Self {
            fill,
            tolerance,
            moved,
            total: 0,
            holding_fill: 0,
            different: Tally::default(),
            unwritten: Tally::default(),
        }
    }

    /// How many bytes were compared to some purpose. Unwritten ones prove nothing, even where they are equal by chance.
    pub fn checked(&self) -> u64 {
        if self.unwritten.count > 0 { self.beside_fill() } else { self.total }
    }

    pub fn beside_fill(&self) -> u64 {
        self.total - self.holding_fill
    }

    pub fn feed(&mut self, address: u64, recorded: &[u8], replayed: &[u8]) {
        self.total += recorded.len() as u64;
        self.holding_fill += self.fill.map_or(0, |fill| replayed.iter().filter(|&&byte| byte == fill).count() as u64);
        if recorded == replayed {
            return;
        }
        let unit = self.tolerance.map_or(1, |tolerance| tolerance.size());
        for (index, (old, new)) in
            recorded.chunks(unit).zip(replayed.chunks(unit)).enumerate().filter(|(_, (old, new))| old != new)
        {
            let offset = index * unit;
            let is_unwritten = new.iter().all(|&byte| Some(byte) == self.fill);
            if self.is_moved_pointer(offset, recorded, replayed)
                || !is_unwritten && self.tolerance.is_some_and(|tolerance| tolerance.allows(old, new))
            {
                continue;
            }
            let tolerance = self.tolerance.filter(|tolerance| old.len() == tolerance.size());
            let show = |bytes: &[u8]| match tolerance {
                Some(tolerance) => tolerance.value(&bytes[offset..][..unit]).to_string(),
                None => bytes[offset..].iter().take(8).map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(" "),
            };
            let tally = if is_unwritten { &mut self.unwritten } else { &mut self.different };
            tally.count += old.len() as u64;
            tally.first.get_or_insert_with(|| Sample {
                address: address + offset as u64,
                recorded: show(recorded),
                replayed: show(replayed),
            });
        }
    }

    fn is_moved_pointer(&self, offset: usize, recorded: &[u8], replayed: &[u8]) -> bool {
        let start = offset - offset % 8;
        recorded.len() - start >= 8 && (self.moved)(word(&recorded[start..])) == Some(word(&replayed[start..]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn compare(recorded: &[u8], replayed: &[u8]) -> (u64, u64, u64) {
        let mut comparison = Comparison::new(Some(9), None, &|pointer| (pointer == 1).then_some(2));
        comparison.feed(0, recorded, replayed);
        (comparison.checked(), comparison.different.count, comparison.unwritten.count)
    }

    #[test]
    fn unwritten_bytes_are_neither_different_nor_checked() {
        assert_eq!(compare(&[1, 9, 3], &[1, 9, 3]), (3, 0, 0));
        assert_eq!(compare(&[1, 9, 3], &[1, 9, 9]), (1, 0, 1));
        assert_eq!(compare(&[1, 2, 3], &[1, 5, 9]), (2, 1, 1));
    }

    #[test]
    fn a_moved_pointer_is_the_same_pointer() {
        assert_eq!(compare(&1u64.to_le_bytes(), &2u64.to_le_bytes()), (8, 0, 0));
        assert_eq!(compare(&1u64.to_le_bytes(), &3u64.to_le_bytes()), (8, 1, 0));
    }
}
