//! The doctor's findings, by the calls that have a part in them.

use super::direction::Direction;
use hiptape_analysis::doctor::{Finding, Severity};
use hiptape_formats::ids::{Seq, ThreadId};

#[derive(Default)]
pub struct FindingsByCall {
    /// The gravest first.
    pub list: Vec<Finding>,
    /// By call, and then the gravest first.
    parts: Vec<Involvement>,
}

#[derive(Clone, Copy, Debug)]
pub struct Involvement {
    pub seq: Seq,
    pub thread: Option<ThreadId>,
    pub severity: Severity,
    /// As `freed by`. `None` for the call that the finding is about.
    pub role: Option<&'static str>,
    /// Its index in [`FindingsByCall::list`].
    pub finding: usize,
}

impl FindingsByCall {
    pub(super) fn new(list: Vec<Finding>) -> Self {
        let mut parts = Vec::new();
        for (index, finding) in list.iter().enumerate() {
            let part =
                |seq, thread, role| Involvement { seq, thread, severity: finding.severity, role, finding: index };
            let (own, others): (Vec<_>, Vec<_>) = finding.calls.iter().partition(|call| call.site.seq == finding.seq);
            parts.push(part(finding.seq, own.first().map(|call| call.site.thread), None));
            parts.extend(others.iter().map(|call| part(call.site.seq, Some(call.site.thread), Some(call.role))));
        }
        parts.sort_by_key(|part| part.seq);
        parts.dedup_by_key(|part| (part.seq, part.finding));
        Self { list, parts }
    }

    pub fn parts_of(&self, seq: Seq) -> &[Involvement] {
        let from = &self.parts[self.parts.partition_point(|part| part.seq < seq)..];
        &from[..from.partition_point(|part| part.seq == seq)]
    }

    /// The calls that errors and warnings are about, in order.
    pub fn troubled(&self) -> impl DoubleEndedIterator<Item = &Involvement> {
        self.parts.iter().filter(|part| part.role.is_none() && part.severity != Severity::Note)
    }

    /// The nearest of those, from `from` on or before it.
    pub(super) fn nearest(&self, from: Seq, direction: Direction) -> Option<Seq> {
        let mut seqs = self.troubled().map(|part| part.seq);
        if direction == Direction::Forward { seqs.find(|seq| *seq >= from) } else { seqs.rfind(|seq| *seq < from) }
    }
}
