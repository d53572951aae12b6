//! What deserves a look: failed calls, grouped, and calls that never returned.

use hiptape_analysis::arguments::Decoded;
use hiptape_analysis::doctor::{Failed, Unhandled};
use hiptape_analysis::explain;
use hiptape_analysis::follow::{Ending, Seen};
use hiptape_analysis::phrase::{Phrase, Tone};
use hiptape_formats::api::Model;
use hiptape_formats::ids::{Seq, ThreadId};
use std::collections::BTreeMap;
use std::ops::Range;

const MAX_GROUPS: usize = 1000;
const MAX_UNFINISHED: usize = 1000;

/// One line of the overview, which leads to a call.
#[derive(Clone, Debug)]
pub struct Notice {
    pub seq: Seq,
    pub thread: ThreadId,
    pub start_ns: u64,
    /// That of the last.
    end_ns: u64,
    /// How many calls it stands for, of which `seq` is the first.
    pub count: u64,
    pub is_unfinished: bool,
    /// The program or a library dealt with each of these failures.
    pub is_handled: bool,
    pub text: Phrase,
    pub remark: Phrase,
}

#[derive(Clone, Debug, Default)]
pub struct Notices {
    failed: BTreeMap<Failed, Notice>,
    unfinished: Vec<Notice>,
    /// Without the handled ones, once those are known.
    pub errors: u64,
    pub handled: u64,
}

impl Notices {
    /// The unfinished calls, and then the errors in order.
    pub fn list(&self) -> Vec<&Notice> {
        let mut list: Vec<_> = self.unfinished.iter().chain(self.failed.values()).collect();
        list.sort_by_key(|notice| (!notice.is_unfinished, notice.is_handled, notice.seq));
        list
    }

    pub fn unfinished(&self) -> &[Notice] {
        &self.unfinished
    }

    /// Whether a failure that nobody dealt with may lie in a time.
    pub fn has_error_in(&self, time: &Range<u64>) -> bool {
        self.errors > 0
            && self.failed.values().any(|it| !it.is_handled && it.start_ns < time.end && time.start <= it.end_ns)
    }

    /// It can then take in no more calls.
    pub(super) fn mark_handled(&mut self, unhandled: &Unhandled, model: &Model) {
        for (_, notice) in self.failed.iter_mut().filter(|(failed, _)| unhandled.spares(**failed, model)) {
            (self.errors, self.handled) = (self.errors - notice.count, self.handled + notice.count);
            (notice.is_handled, notice.remark) = (true, Phrase::of(Tone::Faint, "The caller dealt with this itself."));
        }
    }

    pub(super) fn add(&mut self, seen: &Seen) {
        let key = Failed::of(seen);
        self.errors += u64::from(seen.is_error());
        if let Some(group) = self.failed.get_mut(&key) {
            (group.count, group.end_ns) = (group.count + 1, group.end_ns.max(end_of(seen)));
        } else if seen.is_error() && self.failed.len() < MAX_GROUPS {
            self.failed.insert(key, notice(seen));
        } else if seen.ending == Ending::Unfinished && self.unfinished.len() < MAX_UNFINISHED {
            self.unfinished.push(notice(seen));
        }
    }
}

fn end_of(seen: &Seen) -> u64 {
    seen.call.exit.map_or(u64::MAX, |exit| exit.end_ns)
}

fn notice(seen: &Seen) -> Notice {
    let (decoded, call) = (Decoded::of(seen), &seen.call);
    let is_unfinished = seen.ending == Ending::Unfinished;
    let (text, remark) = match seen.awaited.first() {
        Some(awaited) if is_unfinished => {
            (decoded.invocation(), Phrase::of(Tone::Faint, "waits for ").then(awaited.phrase(seen.source)))
        }
        _ if is_unfinished => (decoded.invocation(), Phrase::default()),
        _ => {
            let text = Phrase::of(Tone::Strong, &decoded.name).then(decoded.outcome());
            // Libraries probe for things and handle the failure themselves.
            let nested = (call.depth > 0).then(|| format!(" inside {}", seen.source.caller(call.caller)));
            let text = text.and(Tone::Faint, nested.unwrap_or_default());
            (text, Phrase::of(Tone::Faint, explain::of_call(&decoded).unwrap_or_default()))
        }
    };
    Notice {
        seq: call.seq,
        thread: call.thread,
        start_ns: call.start_ns,
        end_ns: end_of(seen),
        count: 1,
        is_unfinished,
        is_handled: false,
        text,
        remark,
    }
}
