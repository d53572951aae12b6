//! Finds a program's mistakes from its trace alone. docs/debugging.md lists what it looks for.
//!
//! `buffers`, `failures`, `touches`, `nodes` and `queues` follow what the checks share.
//! Each file in `checks` is one kind of finding.

mod buffers;
mod checks;
mod failures;
mod finding;
mod nodes;
mod patient;
mod queues;
pub mod report;
mod site;
mod touches;

pub use finding::{Finding, Kind, Mention, Severity};
pub use site::{Site, frame_text};

use crate::follow::{Ending, Seen};
use crate::source::Source;
use failures::Failure;
use finding::Findings;
use hiptape_formats::api::Action;
use hiptape_formats::ids::{CallerId, FunctionId, ProcessId};
use hiptape_formats::trace::Outcome;
use patient::Patient;
use signal_hook::consts::{SIGABRT, SIGSEGV};

/// An unfinished call is a hang once nothing has made progress for this long.
pub const HANG_AFTER_NS: u64 = 10_000_000_000;

/// Takes a trace's calls in order, and can be asked for its findings at any point.
/// Its memory grows with what the program keeps alive, not with the trace.
#[derive(Clone)]
pub struct Doctor {
    hang_after_ns: u64,
    /// For each process, once it has made a call.
    patients: Vec<Option<Box<Patient>>>,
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
        Self { hang_after_ns, patients: Vec::new(), outermost: Vec::new(), found: Findings::default() }
    }

    /// It must get every call of a process, whatever filter is in force.
    pub fn add(&mut self, seen: &Seen) {
        let (call, facts) = (&seen.call, &seen.source.trace.facts);
        if self.outermost.len() < facts.threads.len() || self.patients.len() < facts.processes.len() {
            self.outermost.resize(facts.threads.len(), None);
            self.patients.resize(facts.processes.len(), None);
        }
        let outermost = &mut self.outermost[call.thread.index()];
        if call.depth == 0 {
            *outermost = Some((
                (call.function, call.caller),
                seen.ending == Ending::Succeeded && seen.function.is_entry_point(),
            ));
        }
        let (within, absorbs) = outermost.filter(|_| call.depth > 0).unzip();
        let (site, is_absorbed) = (Site::of(call, within), seen.is_enclosed || absorbs == Some(true));
        let visit = Visit { seen, site, status: call.status(seen.function), is_absorbed };
        let known = self.found.len();
        self.patients[seen.process_id.index()].get_or_insert_default().examine(&visit, &mut self.found);
        if self.found.len() > known {
            visit.ranges().iter().for_each(|line| self.found.remark(known, call.seq, line));
        }
    }

    /// The gravest first, as if the trace ended after the calls so far. Ask once they have all been added.
    pub fn findings(&self, source: &Source) -> Vec<Finding> {
        let mut found = self.found.clone();
        self.ends(source).for_each(|(patient, end)| patient.conclude(&end, &mut found));
        found.sorted()
    }

    /// Each function and status of the failed calls that the program did not deal with.
    pub fn unhandled_failures(&self) -> impl Iterator<Item = (FunctionId, u64)> {
        let failures = self.patients.iter().flatten().flat_map(|patient| patient.failures.unhandled());
        failures.map(|failure| (failure.site.function, failure.status))
    }

    /// The last failed call that may explain a wrong result or the program's end, with the count of all such.
    fn lead(&self, source: &Source) -> Option<Failure> {
        let of_process = |(patient, end): (&Patient, End)| patient.failures.leads(&end).copied().collect::<Vec<_>>();
        let leads: Vec<_> = self.ends(source).flat_map(of_process).collect();
        let mut last = *leads.iter().max_by_key(|failure| failure.site.seq)?;
        last.count = leads.iter().map(|failure| failure.count).sum();
        Some(last)
    }

    fn running_kernel(&self) -> Option<Site> {
        self.patients.iter().flatten().find_map(|patient| patient.running_kernel())
    }

    fn ends<'a>(&'a self, source: &'a Source) -> impl Iterator<Item = (&'a Patient, End<'a>)> {
        let running_ns = if source.is_live() { source.age_ns() } else { 0 };
        let (end_ns, hang_after_ns) = (source.trace.duration_ns().max(running_ns), self.hang_after_ns);
        let outcome = source.trace.facts.end.map(|end| end.outcome);
        self.patients.iter().zip((0..).map(ProcessId)).filter_map(move |(patient, process)| {
            Some((patient.as_deref()?, End { source, process, outcome, end_ns, hang_after_ns }))
        })
    }
}

/// A call, as each check is shown it.
struct Visit<'a> {
    seen: &'a Seen<'a>,
    site: Site,
    /// `None` if it never returned.
    status: Option<u64>,
    /// It lies inside a call of HIP's, or a library's call that succeeded, so the program never sees its status.
    is_absorbed: bool,
}

impl Visit<'_> {
    fn source(&self) -> &Source {
        self.seen.source
    }

    fn succeeded(&self) -> bool {
        self.status == Some(0)
    }

    fn launches_kernel(&self) -> bool {
        self.seen.steps.iter().any(|step| matches!(step.action, Action::Launches { .. }))
    }

    fn end_ns(&self) -> u64 {
        self.seen.call.exit.map_or(u64::MAX, |exit| exit.end_ns)
    }

    fn word(&self, param: &str) -> Option<u64> {
        self.seen.function.word(param, self.seen.call.args)
    }

    /// Why a graph's nodes and edges may not be what the trace shows.
    fn doubt_about_graphs(&self) -> Option<&'static str> {
        let doubt = "The program edited a node that it found by walking edges, so the graph may have changed unseen.";
        self.seen.process.state.graphs.lost_track_at().map(|_| doubt)
    }

    /// `In the roctx range step 3 > backward.`
    fn ranges(&self) -> Option<String> {
        let names: Vec<&str> = self.seen.process.ranges.around(self.site.thread).map(|range| &*range.name).collect();
        (!names.is_empty()).then(|| format!("In the roctx range {}.", names.join(" > ")))
    }

    /// `It returned hipErrorInvalidValue.`
    fn outcome(&self) -> String {
        match self.status {
            Some(status) => {
                format!("It returned {}.", self.seen.model().status_name(self.seen.function.library, status))
            }
            None => "It never returned.".into(),
        }
    }
}

/// How the trace ends, for the findings that depend on it.
struct End<'a> {
    source: &'a Source,
    process: ProcessId,
    /// The recorded command's. `None` while it runs, or if the trace is cut off.
    outcome: Option<Outcome>,
    end_ns: u64,
    hang_after_ns: u64,
}

impl End<'_> {
    fn has_succeeded(&self) -> bool {
        self.outcome == Some(Outcome::Exited(0))
    }

    fn signal(&self) -> Option<i32> {
        fatal_signal(self.outcome?)
    }

    /// It failed of its own accord, as after a status that it cannot go on from.
    fn gave_up(&self) -> bool {
        self.outcome.is_some() && !self.has_succeeded() && self.signal().is_none_or(|signal| signal == SIGABRT)
    }
}

/// A shell or a launcher passes its child's crash on as a status. Other such statuses may be HIP's, cut to a byte.
fn fatal_signal(outcome: Outcome) -> Option<i32> {
    match outcome {
        Outcome::Killed(signal) => Some(signal),
        Outcome::Exited(status) => [SIGABRT, SIGSEGV].into_iter().find(|signal| status == 128 + signal),
    }
}
