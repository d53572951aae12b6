//! Bounds-checked reading of byte strings that came from someone else.

use integer_encoding::VarInt;

pub struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    pub fn take(&mut self, len: usize) -> Option<&'a [u8]> {
        self.0.split_off(..len)
    }

    /// A little-endian integer of `size` bytes.
    pub fn int(&mut self, size: usize) -> Option<u64> {
        self.take(size).map(word)
    }

    pub fn varint<T: VarInt>(&mut self) -> Option<T> {
        let (value, len) = T::decode_var(self.0)?;
        self.take(len).map(|_| value)
    }

    /// A byte string that follows its length.
    pub fn counted(&mut self) -> Option<&'a [u8]> {
        let len = self.varint()?;
        self.take(len)
    }
}

/// The first eight bytes, or fewer, as a little-endian integer.
pub fn word(bytes: &[u8]) -> u64 {
    match bytes.first_chunk() {
        Some(eight) => u64::from_le_bytes(*eight),
        None => bytes.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)),
    }
}

pub fn put_word(bytes: &mut [u8], offset: usize, word: u64) {
    bytes[offset..offset + 8].copy_from_slice(&word.to_le_bytes());
}

pub fn put_varint(out: &mut Vec<u8>, value: impl VarInt) {
    let mut buffer = [0; 10];
    let len = value.encode_var(&mut buffer);
    out.extend_from_slice(&buffer[..len]);
}

pub fn put_counted(out: &mut Vec<u8>, bytes: &[u8]) {
    put_varint(out, bytes.len());
    out.extend_from_slice(bytes);
}
