//! Numbers in byte strings. Reading is bounds-checked, since the bytes came from someone else.

/// Of x86-64.
pub const PAGE: u64 = 4096;

pub struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    #[inline]
    pub fn take(&mut self, len: usize) -> Option<&'a [u8]> {
        self.0.split_off(..len)
    }

    /// A little-endian integer of `size` bytes.
    #[inline]
    pub fn int(&mut self, size: usize) -> Option<u64> {
        self.take(size).map(word)
    }

    /// Seven bits to a byte, the lowest first.
    #[inline(always)]
    pub fn varint<T: TryFrom<u64>>(&mut self) -> Option<T> {
        let first = *self.0.split_off_first()?;
        let (mut value, mut shift) = (u64::from(first & 0x7f), 7);
        if first < 0x80 {
            return value.try_into().ok();
        }
        loop {
            let byte = *self.0.split_off_first()?;
            value |= u64::from(byte & 0x7f).checked_shl(shift)?;
            if byte < 0x80 {
                return value.try_into().ok();
            }
            shift += 7;
        }
    }

    /// As [`Self::varint`], for times: those have one byte or two at random, which no branch can predict.
    #[inline(always)]
    pub fn time(&mut self) -> Option<u64> {
        match *self.0 {
            [low, high, ..] if low & high < 0x80 => {
                let has_two = low >> 7;
                self.0 = &self.0[1 + usize::from(has_two)..];
                Some(u64::from(low & 0x7f) | u64::from(high * has_two) << 7)
            }
            _ => self.varint(),
        }
    }

    /// The number that [`put_difference`] was given with `before`.
    #[inline(always)]
    pub fn difference(&mut self, before: u64) -> Option<u64> {
        self.time().map(|folded: u64| before.wrapping_add(folded >> 1 ^ (folded & 1).wrapping_neg()))
    }

    /// A byte string that follows its length.
    #[inline]
    pub fn counted(&mut self) -> Option<&'a [u8]> {
        let len = self.varint()?;
        self.take(len)
    }
}

/// The first eight bytes, or fewer, as a little-endian integer.
#[inline]
pub fn word(bytes: &[u8]) -> u64 {
    match bytes.first_chunk() {
        Some(eight) => u64::from_le_bytes(*eight),
        None => bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)),
    }
}

/// A number of four or eight bytes. The shorter goes by way of its decimal form, so that 0.1f is not 0.10000000149.
pub fn float(bytes: &[u8]) -> f64 {
    match bytes.len() {
        4 => f32::from_bits(word(bytes) as u32).to_string().parse().unwrap_or(f64::NAN),
        _ => f64::from_bits(word(bytes)),
    }
}

/// The number that the lowest `width` bits make, with the highest of them as its sign.
pub fn signed(bits: u64, width: usize) -> i64 {
    let unused = 64 - width;
    (bits as i64) << unused >> unused
}

/// Each whole eight bytes, as a little-endian integer.
#[inline]
pub fn words(bytes: &[u8]) -> impl Iterator<Item = u64> {
    bytes.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word))
}

pub fn from_words(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

/// The text in a C array of characters, which has no NUL if it is full.
pub fn until_nul(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or_default()
}

#[inline]
pub fn put_word(bytes: &mut [u8], offset: usize, word: u64) {
    bytes[offset..offset + 8].copy_from_slice(&word.to_le_bytes());
}

/// A place that bytes are appended to.
pub trait Put {
    fn put(&mut self, bytes: &[u8]);
}

impl Put for Vec<u8> {
    #[inline]
    fn put(&mut self, bytes: &[u8]) {
        self.extend_from_slice(bytes);
    }
}

/// Fills it from the start, and panics when it is full.
impl Put for &mut [u8] {
    #[inline(always)]
    fn put(&mut self, bytes: &[u8]) {
        copy_short(self.split_off_mut(..bytes.len()).expect("there is room"), bytes);
    }
}

/// As `copy_from_slice`, with no call of memcpy for the sizes that most values have.
#[inline(always)]
pub fn copy_short(to: &mut [u8], from: &[u8]) {
    #[inline(always)]
    fn copy_ends<const N: usize>(to: &mut [u8], from: &[u8]) {
        let last = from.len() - N;
        to[..N].copy_from_slice(&from[..N]);
        to[last..].copy_from_slice(&from[last..][..N]);
    }
    match from.len() {
        8..=16 => copy_ends::<8>(to, from),
        4..8 => copy_ends::<4>(to, from),
        17..=32 => copy_ends::<16>(to, from),
        0 => {}
        _ => to.copy_from_slice(from),
    }
}

/// Byte by byte, since most numbers have one or two and a call of memcpy costs more.
#[inline(always)]
pub fn put_varint(out: &mut impl Put, value: impl Into<u64>) {
    let mut rest = value.into();
    while rest >= 0x80 {
        out.put(&[rest as u8 | 0x80]);
        rest >>= 7;
    }
    out.put(&[rest as u8]);
}

/// As [`put_varint`], for what [`Cursor::time`] reads.
#[inline(always)]
pub fn put_time(out: &mut Vec<u8>, value: u64) {
    if value >= 1 << 14 {
        return put_varint(out, value);
    }
    let has_two = u8::from(value >= 0x80);
    out.extend_from_slice(&[value as u8 & 0x7f | has_two << 7, (value >> 7) as u8]);
    out.truncate(out.len() - 1 + usize::from(has_two));
}

/// The difference of two numbers, so that a small one of either sign is short.
#[inline(always)]
pub fn folded_difference(value: u64, before: u64) -> u64 {
    let difference = value.wrapping_sub(before) as i64;
    (difference << 1 ^ difference >> 63) as u64
}

#[inline(always)]
pub fn put_difference(out: &mut Vec<u8>, value: u64, before: u64) {
    put_time(out, folded_difference(value, before));
}

pub const COLUMN_BATCH: usize = 256;

/// As [`put_time`] for each of at most [`COLUMN_BATCH`] values. It keeps the length in a register meanwhile.
#[inline(always)]
pub fn put_column(out: &mut Vec<u8>, values: impl Iterator<Item = u64>) {
    let (mut bytes, mut len) = ([0; 2 * COLUMN_BATCH + 1], 0);
    for value in values {
        if value >= 1 << 14 {
            out.extend_from_slice(&bytes[..std::mem::take(&mut len)]);
            put_varint(out, value);
            continue;
        }
        let (has_two, at) = (u8::from(value >= 0x80), len % (2 * COLUMN_BATCH));
        bytes[at..at + 2].copy_from_slice(&[value as u8 & 0x7f | has_two << 7, (value >> 7) as u8]);
        len += 1 + usize::from(has_two);
    }
    out.extend_from_slice(&bytes[..len]);
}

#[inline]
pub fn put_counted(out: &mut impl Put, bytes: &[u8]) {
    put_varint(out, bytes.len() as u64);
    out.put(bytes);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_a_varint() {
        for value in (0..64).flat_map(|bit| [(1u64 << bit) - 1, 1 << bit]) {
            let (mut time, mut varint) = (Vec::new(), Vec::new());
            put_time(&mut time, value);
            put_varint(&mut varint, value);
            assert_eq!(time, varint, "{value}");
            let mut column = Vec::new();
            put_column(&mut column, [1].into_iter().chain([value; COLUMN_BATCH - 1]));
            assert_eq!(column, [vec![1], time.repeat(COLUMN_BATCH - 1)].concat(), "{value}");
            for rest in [&[][..], &[0x7f], &[0xff]] {
                let bytes = [&time, rest].concat();
                let mut cursor = Cursor(&bytes);
                assert_eq!((cursor.time(), cursor.0), (Some(value), rest));
            }
        }
    }
}
