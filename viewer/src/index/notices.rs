//! What deserves a look: failed calls, grouped, and calls that never returned.

use hiptape_analysis::arguments::Decoded;
use hiptape_analysis::doctor::Doctor;
use hiptape_analysis::explain;
use hiptape_analysis::follow::{Ending, Seen};
use hiptape_analysis::phrase::{Phrase, Tone};
use hiptape_formats::api::Model;
use hiptape_formats::ids::{FunctionId, Seq, ThreadId};
use std::collections::BTreeMap;

const MAX_GROUPS: usize = 1000;
const MAX_UNFINISHED: usize = 1000;

/// One line of the overview, which leads to a call.
#[derive(Clone, Debug)]
pub struct Notice {
    pub seq: Seq,
    pub thread: ThreadId,
    pub start_ns: u64,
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
    failed: BTreeMap<(FunctionId, Ending), Notice>,
    unfinished: Vec<Notice>,
    /// Without the handled ones, once those are known.
    pub errors: u64,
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

    /// For a doctor that has seen every call.
    pub(super) fn mark_handled(&mut self, doctor: &Doctor, model: &Model) {
        let unhandled: Vec<_> = doctor.unhandled_failures().collect();
        for (&(function, ending), notice) in &mut self.failed {
            let is_echo = model[function].traits.reports_last_error;
            let is_own = |&(failed, status): &_| ending == Ending::Failed(status) && (is_echo || failed == function);
            notice.is_handled = ending != Ending::Threw && !unhandled.iter().any(is_own);
            if notice.is_handled {
                self.errors -= notice.count;
                notice.remark = Phrase::of(Tone::Faint, "The caller dealt with this itself.");
            }
        }
    }

    pub(super) fn add(&mut self, seen: &Seen) {
        let key = (seen.call.function, seen.ending);
        self.errors += u64::from(seen.is_error());
        if let Some(group) = self.failed.get_mut(&key) {
            group.count += 1;
        } else if seen.is_error() && self.failed.len() < MAX_GROUPS {
            self.failed.insert(key, notice(seen));
        } else if seen.ending == Ending::Unfinished && self.unfinished.len() < MAX_UNFINISHED {
            self.unfinished.push(notice(seen));
        }
    }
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
        count: 1,
        is_unfinished,
        is_handled: false,
        text,
        remark,
    }
}
