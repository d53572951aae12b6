//! Fields of words, and sets of lanes.

/// `width` bits of `word`, from bit `start` up.
#[inline(always)]
pub const fn field(word: u32, start: u32, width: u32) -> u32 {
    word >> start & ((1 << width) - 1)
}

#[inline(always)]
pub const fn signed_field(word: u32, start: u32, width: u32) -> i32 {
    ((word >> start) << (32 - width)) as i32 >> (32 - width)
}

#[inline(always)]
pub const fn bit(word: u32, index: u32) -> bool {
    word >> index & 1 == 1
}

#[inline(always)]
pub const fn joined(high: u32, low: u32) -> u64 {
    (high as u64) << 32 | low as u64
}

/// The numbers of the set bits.
#[inline(always)]
pub fn ones(mask: impl Into<u64>) -> impl Iterator<Item = usize> {
    let mut mask = mask.into();
    std::iter::from_fn(move || {
        let index = (mask != 0).then(|| mask.trailing_zeros() as usize);
        mask &= mask.wrapping_sub(1);
        index
    })
}

/// Endless words that look random.
pub fn garbage(seed: u64) -> impl Iterator<Item = u64> {
    std::iter::successors(Some(seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) | 1), |&x| {
        let x = x ^ x << 13;
        let x = x ^ x >> 7;
        Some(x ^ x << 17)
    })
}
