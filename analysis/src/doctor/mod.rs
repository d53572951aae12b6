//! Finds a program's mistakes from its trace alone. docs/debugging.md lists what it looks for.
//!
//! `buffers`, `failures`, `fault`, `handles`, `operands`, `touches`, `nodes` and `queues` follow what the checks share.
//! Each file in `checks` is one kind of finding, and an `examination` shows them the calls of one process.
//! `job` holds the ranks of a job against each other.

mod buffers;
mod check;
mod checks;
mod command;
mod diagnosis;
mod examination;
mod failures;
mod fault;
mod finding;
mod finish;
mod handles;
pub mod job;
mod job_report;
pub mod last_words;
mod nodes;
pub mod observed;
mod operands;
mod queues;
pub mod report;
mod site;
mod touches;
mod visit;

pub use checks::KINDS;
pub use finding::{Finding, Kind, Mention, Severity};
pub use site::{Site, frame_text};

use crate::follow::{Ending, Seen};
use crate::source::Source;
use examination::Examination;
use failures::Failure;
use finding::Findings;
use finish::Finish;
use hiptape_formats::ids::{CallerId, FunctionId, ProcessId};
use visit::Visit;

/// An unfinished call is a hang once nothing has made progress for this long.
pub const HANG_AFTER_NS: u64 = 10_000_000_000;

/// Takes a trace's calls in order, and can be asked for its findings at any point.
/// Its memory grows with what the program keeps alive, not with the trace.
#[derive(Clone)]
pub struct Doctor {
    hang_after_ns: u64,
    /// For each process, once it has made a call.
    processes: Vec<Option<Box<Examination>>>,
    /// For each thread, its last call of depth 0, and whether that answers for the failures inside it.
    outermost: Vec<Option<((FunctionId, CallerId), bool)>>,
    found: Findings,
}

impl Default for Doctor {
    fn default() -> Self {
        Self::new(HANG_AFTER_NS)
    }
}

impl Doctor {
    pub fn new(hang_after_ns: u64) -> Self {
        Self { hang_after_ns, processes: Vec::new(), outermost: Vec::new(), found: Findings::default() }
    }

    /// It must get every call of a process, whatever filter is in force.
    pub fn add(&mut self, seen: &Seen) {
        let (call, facts) = (&seen.call, &seen.source.trace.facts);
        if self.outermost.len() < facts.threads.len() || self.processes.len() < facts.processes.len() {
            self.outermost.resize(facts.threads.len(), None);
            self.processes.resize(facts.processes.len(), None);
        }
        let outermost = &mut self.outermost[call.thread.index()];
        if call.depth == 0 {
            *outermost = Some((
                (call.function, call.caller),
                seen.ending == Ending::Succeeded && seen.function.is_entry_point(),
            ));
        }
        let (within, absorbs) = outermost.filter(|_| call.depth > 0).unzip();
        let (site, is_absorbed) =
            (Site::of(call, seen.stack(), within), seen.is_enclosed || absorbs.unwrap_or(seen.is_networks));
        let visit = Visit { seen, site, status: call.status(seen.function), is_absorbed };
        let known = self.found.len();
        self.processes[seen.process_id.index()].get_or_insert_default().examine(&visit, &mut self.found);
        if self.found.len() > known {
            visit.ranges().iter().for_each(|line| self.found.remark(known, call.seq, line));
        }
    }

    /// The gravest first, as if the trace ended after the calls so far. Ask once they have all been added.
    pub fn findings(&self, source: &Source) -> Vec<Finding> {
        let mut found = self.found.clone();
        self.ends(source).for_each(|(examined, end)| examined.conclude(&end, &mut found));
        found.sorted(KINDS)
    }

    /// Each function and status of the failed calls that the program did not deal with.
    pub fn unhandled_failures(&self) -> impl Iterator<Item = (FunctionId, u64)> {
        let failures = self.processes.iter().flatten().flat_map(|examined| examined.known.failures.unhandled());
        failures.map(|failure| (failure.site.function, failure.status))
    }

    /// The last failed call that may explain a wrong result or the program's end, with the count of all such.
    fn lead(&self, source: &Source) -> Option<Failure> {
        let of_process =
            |(examined, end): (&Examination, Finish)| examined.known.failures.leads(&end).copied().collect::<Vec<_>>();
        let leads: Vec<_> = self.ends(source).flat_map(of_process).collect();
        let mut last = *leads.iter().max_by_key(|failure| failure.site.seq)?;
        last.count = leads.iter().map(|failure| failure.count).sum();
        Some(last)
    }

    fn running_kernel(&self) -> Option<Site> {
        self.processes.iter().flatten().find_map(|examined| examined.running_kernel())
    }

    fn ends<'a>(&'a self, source: &'a Source) -> impl Iterator<Item = (&'a Examination, Finish<'a>)> {
        let running_ns = if source.is_live() { source.age_ns() } else { 0 };
        let (end_ns, hang_after_ns) = (source.trace.duration_ns().max(running_ns), self.hang_after_ns);
        let outcome = source.trace.facts.end.map(|end| end.outcome);
        self.processes.iter().zip((0..).map(ProcessId)).filter_map(move |(examined, process)| {
            Some((examined.as_deref()?, Finish { source, process, outcome, end_ns, hang_after_ns }))
        })
    }
}
