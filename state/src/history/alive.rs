//! Which object each handle and address stands for now.

use super::record::Object;
use hiptape_formats::ids::ThreadId;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Key {
    /// By its value alone, since one can pass for several types.
    Handle(u64),
    /// These three go by their starts.
    Allocation(u64),
    Mapping(u64),
    Tensor(u64),
    Capture(u32),
    /// One device's access to another.
    Peer(u32, u64),
    StartedRange(u64),
    /// The tops of a thread's stacks.
    PushedRange(ThreadId),
    PushedContext(ThreadId),
    /// These two only hold settings.
    Device(u32),
    Thread(ThreadId),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Life {
    pub object: Object,
    /// What it is a part of, and ends with; or else itself.
    pub whole: Object,
}

#[derive(Default)]
pub(super) struct Alive {
    /// Each key's object comes last. Those before it are the rest of a stack, or the earlier references to it.
    lives: BTreeMap<Key, Vec<Life>>,
    parts: FxHashMap<Object, Vec<Key>>,
    /// What another thread may be about to end, though its key has been given out again by a call that ends at this time.
    displaced: Vec<(Key, Life, u64)>,
    count: u64,
}

impl Alive {
    pub fn get(&self, key: Key) -> Option<Life> {
        self.lives.get(&key)?.last().copied()
    }

    pub fn captures(&self) -> impl Iterator<Item = (Key, Life)> {
        self.within(Key::Capture(0)..Key::Capture(u32::MAX))
    }

    pub fn threads(&self) -> impl Iterator<Item = (Key, Life)> {
        self.within(Key::Thread(ThreadId(0))..Key::Thread(ThreadId(u32::MAX)))
    }

    pub fn objects(&self) -> impl Iterator<Item = Object> {
        self.lives.values().flatten().chain(self.displaced.iter().map(|(_, life, _)| life)).map(|life| life.object)
    }

    pub fn within(&self, keys: Range<Key>) -> impl DoubleEndedIterator<Item = (Key, Life)> {
        let keys = keys.start..keys.end.max(keys.start);
        self.lives.range(keys).filter_map(|(key, lives)| Some((*key, *lives.last()?)))
    }

    /// A new object, on top of any that has the key.
    pub fn push(&mut self, key: Key, whole: Option<Object>) -> Object {
        self.count += 1;
        let object = Object::new(self.count, matches!(key, Key::Allocation(_) | Key::Mapping(_) | Key::Tensor(_)));
        self.lives.entry(key).or_default().push(Life { object, whole: whole.unwrap_or(object) });
        whole.into_iter().for_each(|whole| self.parts.entry(whole).or_default().push(key));
        object
    }

    /// The whole that has one key gets another.
    pub fn name_again(&mut self, known: Key, new: Key) {
        if let Some(Life { whole, .. }) = self.get(known).filter(|_| new != Key::Handle(0))
            && self.get(new).is_none_or(|life| life.whole != whole)
        {
            self.lives.insert(new, vec![Life { object: whole, whole }]);
        }
    }

    /// The key is gone, but its object may live on under another.
    pub fn forget(&mut self, key: Key) {
        self.lives.remove(&key);
    }

    /// Makes way for a new object, whose call ends at this time.
    pub fn displace(&mut self, key: Key, end_ns: u64) {
        if let Some(old) = self.lives.remove(&key).and_then(|mut lives| lives.pop()) {
            self.displaced.push((key, old, end_ns));
        }
    }

    /// Forgets what no call that begins from now on can end.
    pub fn advance_to(&mut self, time_ns: u64) {
        for (_, life, _) in self.displaced.extract_if(.., |(.., end_ns)| *end_ns <= time_ns).collect::<Vec<_>>() {
            self.end_parts(life.object);
        }
    }

    pub fn is_displaced(&self, key: Key) -> bool {
        self.displaced.iter().any(|(own, ..)| *own == key)
    }

    pub fn end(&mut self, key: Key) -> Option<Life> {
        let ended = match self.displaced.iter().position(|(own, ..)| *own == key) {
            Some(index) => self.displaced.remove(index).1,
            None => self.pop(key)?,
        };
        self.end_parts(ended.object);
        Some(ended)
    }

    fn pop(&mut self, key: Key) -> Option<Life> {
        let lives = self.lives.get_mut(&key)?;
        let top = lives.pop();
        if lives.is_empty() {
            self.lives.remove(&key);
        }
        top
    }

    fn end_parts(&mut self, whole: Object) {
        for key in self.parts.remove(&whole).into_iter().flatten() {
            // One that ended earlier may have passed its key on.
            if self.get(key).is_some_and(|part| part.whole == whole) {
                self.pop(key);
            }
        }
    }

    /// Drops what has ended without a call of its own.
    pub fn retain(&mut self, is_alive: impl Fn(Key) -> bool) {
        self.lives.retain(|key, _| is_alive(*key));
    }
}
