//! Numbers the places in a program from which it queues work, waits or begins a range.

use crate::follow::{Seen, Subject};
use crate::source::Source;
use hiptape_formats::ids::{CallerId, FunctionId, Seq, StackId, ThreadId};
use hiptape_formats::text::printable;
use rustc_hash::FxHashMap;
use std::ops::Index;
use std::sync::Arc;

/// Further places are told apart without their stacks, and further names of ranges are not followed.
const MAX_PLACES: usize = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct PlaceId(pub(super) u32);

impl PlaceId {
    pub(super) fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Debug)]
pub struct Place {
    /// The last call from there.
    pub seq: Seq,
    pub thread: ThreadId,
    pub function: FunctionId,
    pub caller: CallerId,
    pub stack: Option<StackId>,
    pub(super) has_line: bool,
    /// The first piece of work that it queues.
    pub subject: Option<Subject>,
    /// For a range, its name without digits.
    pub(super) family: Option<Box<str>>,
}

impl Place {
    /// `train.py:21`
    pub fn line(&self, source: &Source) -> Option<String> {
        let place = source.trace.facts.own_frame(self.stack?)?.place()?;
        Some(printable(crate::source::file_name(&place)).into())
    }

    /// `at train.py:21`, or else `from libfoo.so`
    pub fn whereabouts(&self, source: &Source) -> String {
        let caller = || format!("from {}", printable(source.caller(self.caller)));
        self.line(source).map_or_else(caller, |line| format!("at {line}"))
    }

    /// `hipFree at train.py:21`
    pub fn call(&self, source: &Source) -> String {
        format!("{} {}", source.trace.model[self.function].name, self.whereabouts(source))
    }
}

/// With the work goes its device. Threads that run one loop on a GPU each would otherwise halve each other's steps.
type CallKey = (FunctionId, CallerId, Option<StackId>, Option<(Subject, u32)>);

#[derive(Clone, Default)]
pub struct Places {
    list: Vec<Place>,
    calls: FxHashMap<CallKey, PlaceId>,
    /// Each with its last name.
    ranges: FxHashMap<Box<str>, (PlaceId, Arc<str>)>,
}

impl Places {
    /// Also says whether it has been seen before.
    #[inline]
    pub(super) fn of_call(&mut self, seen: &Seen) -> (PlaceId, bool) {
        let (call, work) = (&seen.call, seen.work.first().map(|work| (work.subject, work.stream.device())));
        let (mut key, subject) = ((call.function, call.caller, seen.stack(), work), work.map(|it| it.0));
        if self.list.len() >= MAX_PLACES && !self.calls.contains_key(&key) {
            key.2 = None;
        }
        let new = PlaceId(self.list.len() as u32);
        let id = self.calls.get(&key).copied().unwrap_or_else(|| *self.calls.entry(key).or_insert(new));
        match self.list.get_mut(id.index()) {
            Some(place) => (place.seq, place.thread) = (call.seq, call.thread),
            None => self.list.push(Place {
                stack: key.2,
                has_line: key.2.and(seen.own_frame()).is_some(),
                subject,
                ..place_of(seen)
            }),
        }
        (id, id != new)
    }

    /// Names that differ only in their numbers are one place. `None` if another thread has just begun the same range.
    pub(super) fn of_range(&mut self, seen: &Seen, name: &Arc<str>) -> Option<PlaceId> {
        let family: String = name.chars().filter(|letter| !letter.is_ascii_digit()).collect();
        if let Some((id, last)) = self.ranges.get_mut(family.as_str()) {
            let thread = &mut self.list[id.index()].thread;
            if last == name && *thread != seen.call.thread {
                return None;
            }
            (*last, *thread) = (name.clone(), seen.call.thread);
            return Some(*id);
        }
        let id = Some(PlaceId(self.list.len() as u32)).filter(|_| self.ranges.len() < MAX_PLACES / 16)?;
        self.ranges.insert(family.as_str().into(), (id, name.clone()));
        self.list.push(Place { family: Some(family.into()), ..place_of(seen) });
        Some(id)
    }
}

fn place_of(seen: &Seen) -> Place {
    let (seq, thread, function, caller) = (seen.call.seq, seen.call.thread, seen.call.function, seen.call.caller);
    Place { seq, thread, function, caller, stack: None, has_line: false, subject: None, family: None }
}

impl Index<PlaceId> for Places {
    type Output = Place;

    fn index(&self, id: PlaceId) -> &Place {
        &self.list[id.index()]
    }
}
