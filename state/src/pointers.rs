//! Finds what may be pointers in bytes of no known type. Whether one leads anywhere is the caller's to look up.

use hiptape_formats::bytes::{put_word, word, words};
use hiptape_formats::trace::{Blocks, Content};

/// Linux maps nothing lower, and x86-64 has no higher address for a program. Most data fails this, which is quicker than
/// a search.
#[inline(always)]
pub fn is_plausible(word: u64) -> bool {
    (1 << 16..1 << 57).contains(&word)
}

/// Each with its offset, which can be any: a struct can be packed.
#[inline]
pub fn packed(bytes: &[u8]) -> impl Iterator<Item = (usize, u64)> + Clone {
    bytes.windows(8).map(word).enumerate().filter(|(_, word)| is_plausible(*word))
}

/// Each with its offset, in a buffer that lies at `address`. It is too large to try every offset.
#[inline]
pub fn aligned(address: u64, bytes: &[u8]) -> impl Iterator<Item = (usize, u64)> {
    let first = address.wrapping_neg() as usize % 8;
    (first..).step_by(8).zip(words(bytes.get(first..).unwrap_or_default())).filter(|(_, word)| is_plausible(*word))
}

/// [`packed`], in the arguments of each kernel that these blocks hold.
#[inline]
pub fn in_arguments(blocks: Blocks) -> impl Iterator<Item = (usize, u64)> {
    blocks.iter().flat_map(|block| packed(if let Content::KernelArgs(bytes) = block.content { bytes } else { &[] }))
}

/// Replaces each pointer for which `moved` has another, looking at every `step`th offset from `first` on.
#[inline]
pub fn translate(bytes: &mut [u8], first: usize, step: usize, mut moved: impl FnMut(usize, u64) -> Option<u64>) {
    let mut offset = first;
    while offset + 8 <= bytes.len() {
        let new = Some(word(&bytes[offset..])).filter(|word| is_plausible(*word)).and_then(|old| moved(offset, old));
        offset += new.inspect(|&new| put_word(bytes, offset, new)).map_or(step, |_| 8);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const POINTER: u64 = 0x7f12_3456_7800;

    #[test]
    fn a_pointer_is_found_where_the_scan_looks() {
        let bytes = [&[0xff; 3][..], &POINTER.to_le_bytes(), &[0xff; 5]].concat();
        assert!(packed(&bytes).any(|found| found == (3, POINTER)));
        assert_eq!(Vec::from_iter(aligned(0x1005, &bytes)), [(3, POINTER)]);
        assert_eq!(aligned(0x1000, &bytes).count(), 0);
    }

    #[test]
    fn a_translated_pointer_is_not_looked_at_again() {
        let mut bytes = [&[0xff][..], &POINTER.to_le_bytes(), &[0; 7]].concat();
        let mut offsets = Vec::new();
        translate(&mut bytes, 0, 1, |offset, old| {
            offsets.push(offset);
            (old == POINTER).then_some(POINTER + 1)
        });
        assert_eq!((word(&bytes[1..]), offsets.last()), (POINTER + 1, Some(&1)));
    }
}
