//! What a file may ask of its reader. Real traces stay far below these, and docs/format.md states them.

use super::kind;
use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};

pub const MAX_NESTING: usize = 32;
/// With those that repeat, each of which a reader looks at again.
pub const MAX_CHUNK_PAYLOADS: usize = 512 << 20;
pub const MAX_FUNCTIONS: usize = 1 << 16;
/// Each can make a reader link the whole schema again.
pub const MAX_LIBRARIES: usize = 64;
pub const MAX_CODE_SIZE: u64 = 4 << 30;
/// What a reader holds for a MessagePack value, beyond its bytes.
pub const VALUE_WEIGHT: u64 = 32;

/// The most bytes and values in a frame of this kind, once it is decompressed.
pub fn of_frame(kind: u32) -> (usize, u64) {
    match kind {
        kind::HEADER | kind::SCHEMA => (16 << 20, 1 << 20),
        kind::FACTS => (32 << 20, 1 << 21),
        kind::BLOBS | kind::SPANS => (8 << 20, 1 << 18),
        _ => (256 << 20, 1 << 20),
    }
}

/// The weight of all facts and late exits, which a reader holds at once.
pub fn held(file_size: u64) -> u64 {
    file_size.saturating_mul(64).saturating_add(256 << 20).min(2 << 30)
}

/// A real span takes at least two bytes.
pub fn spans(file_size: u64) -> u64 {
    file_size.saturating_mul(4).saturating_add(1 << 22)
}

/// An empty buffer of a size that a file has claimed. Under a cap on memory, this is an error and not an abort.
pub fn room_for(size: u64) -> anyhow::Result<Vec<u8>> {
    let mut buffer = Vec::new();
    anyhow::ensure!(buffer.try_reserve_exact(size as usize).is_ok(), "there is no memory for {size} bytes of it");
    Ok(buffer)
}

/// Counts the values in MessagePack, and stops past `most`. A byte can be a value that takes dozens once it is parsed.
pub fn count_values(bytes: &[u8], most: u64) -> Result<u64, rmp_serde::decode::Error> {
    let (mut parser, mut count) = (rmp_serde::Deserializer::from_read_ref(bytes), 0);
    parser.set_max_depth(MAX_NESTING);
    Counter { count: &mut count, most }
        .deserialize(&mut parser)
        .or_else(|error| if count > most { Ok(()) } else { Err(error) })?;
    Ok(count)
}

struct Counter<'a> {
    count: &'a mut u64,
    most: u64,
}

impl Counter<'_> {
    fn inner(&mut self) -> Counter<'_> {
        Counter { count: self.count, most: self.most }
    }
}

impl<'de> DeserializeSeed<'de> for Counter<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<(), D::Error> {
        *self.count += 1;
        if *self.count > self.most { Err(Error::custom("too many values")) } else { parser.deserialize_any(self) }
    }
}

macro_rules! accept {
    ($($visit:ident($($scalar:ty)?))*) => {$(
        fn $visit<E>(self, $(_: $scalar)?) -> Result<(), E> {
            Ok(())
        }
    )*};
}

impl<'de> Visitor<'de> for Counter<'_> {
    type Value = ();

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("plain data")
    }

    accept! { visit_unit() visit_bool(bool) visit_i64(i64) visit_u64(u64) visit_f64(f64) visit_str(&str) visit_bytes(&[u8]) }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<(), A::Error> {
        while list.next_element_seed(self.inner())?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<(), A::Error> {
        while map.next_entry_seed(std::marker::PhantomData::<IgnoredAny>, self.inner())?.is_some() {}
        Ok(())
    }
}
