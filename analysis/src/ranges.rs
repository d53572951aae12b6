//! The ranges and markers with which a program labels its work through roctx.

use hiptape_formats::api::{Function, Library, Purpose};
use hiptape_formats::bytes::word;
use hiptape_formats::ids::{FunctionId, Seq, ThreadId};
use hiptape_formats::text::printable;
use hiptape_formats::trace::{Call, Entry};
use std::collections::BTreeMap;
use std::sync::Arc;

/// Of one thread's nested ranges, and of a process's started ones. A program that never ends its ranges has more.
const MAX_OPEN: usize = 64;
const MAX_NAME: usize = 200;

/// OpenRanges with one place never overlap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum RangeLevel {
    /// Pushed and popped, inside so many others.
    Nested(u8),
    /// Started and stopped, in any order and by any thread. The number is the lowest that was free.
    Started(u8),
    Marker,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Range {
    /// Safe to print.
    pub name: Arc<str>,
    /// The one that began it.
    pub thread: ThreadId,
    pub place: RangeLevel,
    pub began: Seq,
    pub function: FunctionId,
    pub start_ns: u64,
    pub end_ns: Option<u64>,
}

impl Range {
    pub fn duration_ns(&self) -> Option<u64> {
        self.end_ns.filter(|_| self.place != RangeLevel::Marker).map(|end_ns| end_ns - self.start_ns)
    }

    /// The framework's operator that it stands for, as in `aten::add, op_id = 7` from PyTorch's `emit_nvtx`.
    pub fn operator(&self) -> Option<&str> {
        let is_path =
            |name: &&str| name.contains("::") && name.chars().all(|c| c.is_alphanumeric() || "_:.".contains(c));
        self.name.split(',').next().filter(is_path)
    }

    pub fn kind(&self) -> &'static str {
        if self.place == RangeLevel::Marker { "marker" } else { "range" }
    }
}

#[derive(Clone, Debug, Default)]
struct Stack {
    open: Vec<Range>,
    /// Pushes that found it full, whose pops must not end another range.
    excess: u64,
}

/// Those of one process.
#[derive(Clone, Debug, Default)]
pub struct OpenRanges {
    nested: BTreeMap<ThreadId, Stack>,
    started: BTreeMap<u64, Range>,
    last: Option<(Seq, Range)>,
}

impl OpenRanges {
    /// The range that this call, the last one followed, began or ended. A marker ends as it begins.
    #[inline]
    pub fn changed_by(&self, seq: Seq) -> Option<&Range> {
        self.last.as_ref().filter(|(by, _)| *by == seq).map(|(_, range)| range)
    }

    pub fn open(&self) -> impl Iterator<Item = &Range> {
        self.nested.values().flat_map(|stack| &stack.open).chain(self.started.values())
    }

    #[inline]
    pub fn innermost(&self, thread: ThreadId) -> Option<&Range> {
        self.nested.get(&thread)?.open.last()
    }

    #[inline]
    pub fn has_had_nested(&self) -> bool {
        !self.nested.is_empty()
    }

    /// The open ranges that a thread began: those that it started, and then its nested ones from the outside in.
    pub fn around(&self, thread: ThreadId) -> impl Iterator<Item = &Range> {
        let started = self.started.values().filter(move |range| range.thread == thread);
        started.chain(self.nested.get(&thread).into_iter().flat_map(|stack| &stack.open))
    }

    #[inline]
    pub fn follow(&mut self, function: &Function, call: &Call) {
        if function.library == Library::Roctx {
            self.last = self.change(function, call).map(|range| (call.seq, range));
        }
    }

    fn change(&mut self, function: &Function, call: &Call) -> Option<Range> {
        let begun = |place| {
            let text = function.word("message", call.args).and_then(|address| call.inputs.pointee(address));
            let text = String::from_utf8_lossy(text.unwrap_or_default());
            let name = printable(&text[..text.floor_char_boundary(MAX_NAME)]).into();
            let Entry { thread, function, start_ns, .. } = call.entry;
            Range { name, thread, place, began: call.seq, function, start_ns, end_ns: None }
        };
        let end_ns = call.exit.map_or(call.start_ns, |exit| exit.end_ns);
        let ended = |range: Range| Range { end_ns: Some(end_ns.max(range.start_ns)), ..range };
        match function.traits.purpose {
            Purpose::Marks => Some(Range { end_ns: Some(call.start_ns), ..begun(RangeLevel::Marker) }),
            Purpose::PushesRange => {
                let stack = self.nested.entry(call.thread).or_default();
                if stack.open.len() == MAX_OPEN {
                    stack.excess += 1;
                    return None;
                }
                stack.open.push(begun(RangeLevel::Nested(stack.open.len() as u8)));
                stack.open.last().cloned()
            }
            Purpose::PopsRange => {
                let stack = self.nested.get_mut(&call.thread)?;
                let was_excess = stack.excess > 0;
                stack.excess = stack.excess.saturating_sub(1);
                stack.open.pop_if(|_| !was_excess).map(ended)
            }
            Purpose::StartsRange if self.started.len() < MAX_OPEN => {
                let is_free = |place: &RangeLevel| self.around(call.thread).all(|range| range.place != *place);
                let range = begun((0..MAX_OPEN as u8).map(RangeLevel::Started).find(is_free)?);
                self.started.insert(word(call.result(function)?), range.clone());
                Some(range)
            }
            Purpose::StopsRange => self.started.remove(&function.word("id", call.args)?).map(ended),
            _ => None,
        }
    }
}
