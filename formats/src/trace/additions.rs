//! What a later release has put into a trace, and this one passes over.

use super::facts::Fact;
use serde::de::value::MapAccessDeserializer;
use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, IntoDeserializer, MapAccess, Visitor};
use serde::{Deserialize, forward_to_deserialize_any};
use std::collections::BTreeSet;

/// No more names are kept, however many a file makes up.
const MAX_NAMES: usize = 32;
const ANNOUNCEMENT: &str = "addition";

/// Comes before the first use of anything that the format did not have at its start.
#[derive(Deserialize)]
pub(super) struct Announcement {
    /// Such as `block 17`, `fact tensor`, `frame 8` or `library rocblas`.
    name: String,
    /// A replay without it is not faithful.
    #[serde(default)]
    needed: bool,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Additions {
    names: BTreeSet<String>,
    /// Without their announcement, blocks of unknown kinds are damage.
    pub has_blocks: bool,
}

impl Additions {
    pub fn pass_over(&mut self, name: String) {
        self.names.extend((self.names.len() < MAX_NAMES).then_some(name));
    }

    /// Returns the gap that it leaves, if a replay needs it. That stays true of a copy which this release writes.
    pub fn announce(&mut self, Announcement { name, needed }: Announcement) -> Option<Fact> {
        let reason =
            format!("a replay needs the trace's {name}, which hiptape {} does not know", env!("CARGO_PKG_VERSION"));
        self.has_blocks |= name.starts_with("block ");
        self.pass_over(name);
        needed.then_some(Fact::Gap { reason })
    }

    pub fn notice(&self) -> Option<String> {
        let names = Vec::from_iter(self.names.iter().map(String::as_str)).join(", ");
        (!self.names.is_empty())
            .then(|| format!("a later hiptape wrote this trace, and this one passes over its {names}"))
    }
}

/// One item of a frame of facts.
pub(super) enum StoredFact {
    Known(Fact),
    Announcement(Announcement),
    Unknown(String),
}

impl<'de> Deserialize<'de> for StoredFact {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(StoredFactVisitor)
    }
}

struct StoredFactVisitor;

impl<'de> Visitor<'de> for StoredFactVisitor {
    type Value = StoredFact;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("a map with one key")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<StoredFact, A::Error> {
        let key: String = map.next_key()?.ok_or_else(|| Error::invalid_length(0, &self))?;
        if key == ANNOUNCEMENT {
            return map.next_value().map(StoredFact::Announcement);
        }
        let mut is_known = false;
        let fact = Fact::deserialize(AfterKey { key: &key, map: &mut map, is_known: &mut is_known });
        if is_known { fact.map(StoredFact::Known) } else { map.next_value().map(|IgnoredAny| StoredFact::Unknown(key)) }
    }
}

/// A map whose key has been read. It leaves the value unread unless the enum has a variant of that name.
struct AfterKey<'a, A> {
    key: &'a str,
    map: &'a mut A,
    is_known: &'a mut bool,
}

impl<'de, A: MapAccess<'de>> Deserializer<'de> for AfterKey<'_, A> {
    type Error = A::Error;

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, A::Error> {
        *self.is_known = variants.contains(&self.key);
        self.deserialize_any(visitor)
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, A::Error> {
        visitor.visit_enum(MapAccessDeserializer::new(self))
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit unit_struct newtype_struct
        seq tuple tuple_struct map struct identifier ignored_any
    }
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for AfterKey<'_, A> {
    type Error = A::Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, A::Error> {
        seed.deserialize(self.key.into_deserializer()).map(Some)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, A::Error> {
        self.map.next_value_seed(seed)
    }
}
