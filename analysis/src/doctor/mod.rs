//! Finds a program's mistakes from its trace alone. docs/doctor.md lists what it looks for.
//!
//! `check` lists what the checks share, and each part of that has a file, such as `buffers` or `queues`.
//! Each file in `checks` is one kind of finding, and an `examination` shows them the calls of one process.
//! `job` holds the ranks of a job against each other.

mod access;
mod buffers;
mod check;
mod checks;
mod command;
mod diagnosis;
mod examination;
mod failures;
mod fate;
mod fault;
mod finding;
mod finish;
mod handles;
mod handling;
mod host_work;
pub mod job;
mod job_report;
mod kernel_call;
pub mod last_words;
mod nodes;
pub mod observed;
mod operands;
mod queues;
mod range_log;
mod refusals;
pub mod report;
mod site;
mod stuck;
mod suspects;
mod touches;
mod visit;

pub use checks::KINDS;
pub use command::command_line;
pub use finding::{Finding, Kind, Mention, Severity};
pub use handling::{Failed, Handling, Unhandled};
pub use site::{Site, frame_text};

use crate::follow::Seen;
use crate::pace::Pace;
use crate::source::Source;
use examination::Examination;
use failures::Failure;
use fate::Fate;
use finding::Findings;
use finish::Finish;
use hiptape_formats::ids::ProcessId;
use visit::Visits;

/// An unfinished call is a hang once nothing has made progress for this long.
pub const HANG_AFTER_NS: u64 = 10_000_000_000;

/// Takes a trace's calls in order, and can be asked for its findings at any point.
/// Its memory grows with what the program keeps alive, not with the trace.
#[derive(Clone)]
pub struct Doctor {
    hang_after_ns: u64,
    /// For each process, once it has made a call.
    processes: Vec<Option<Box<Examination>>>,
    visits: Visits,
    pace: Pace,
    found: Findings,
}

impl Default for Doctor {
    fn default() -> Self {
        Self::new(HANG_AFTER_NS)
    }
}

impl Doctor {
    pub fn new(hang_after_ns: u64) -> Self {
        let (processes, visits, pace, found) = Default::default();
        Self { hang_after_ns, processes, visits, pace, found }
    }

    /// It must get every call of a process, whatever filter is in force.
    pub fn add(&mut self, seen: &Seen) {
        let (mut examine, pace) = self.halves();
        pace.add(seen);
        examine(seen);
    }

    /// The two parts of [`Self::add`], which can run on two threads.
    pub fn halves(&mut self) -> (impl FnMut(&Seen) + Send, &mut Pace) {
        let Self { processes, visits, pace, found, .. } = self;
        let examine = move |seen: &Seen| {
            let count = seen.source.trace.facts.processes.len();
            if processes.len() < count {
                processes.resize(count, None);
            }
            let (visit, known) = (visits.of(seen), found.len());
            processes[seen.process_id.index()].get_or_insert_default().examine(&visit, found);
            if found.len() > known {
                visit.ranges().iter().for_each(|line| found.remark(known, seen.call.seq, line));
            }
        };
        (examine, pace)
    }

    /// The gravest first, as if the trace ended after the calls so far. Ask once they have all been added.
    /// Those that are folded are among them.
    pub fn findings(&self, source: &Source) -> Vec<Finding> {
        let mut found = self.found.clone();
        self.ends(source).for_each(|(examined, end)| examined.conclude(&end, &mut found));
        self.pace.pacings().iter().flat_map(|it| checks::speed::notes(it, source)).for_each(|note| found.push(note));
        found.sorted(KINDS)
    }

    /// The failed calls that the program did not deal with.
    pub fn unhandled(&self) -> Unhandled {
        Unhandled::among(self.processes.iter().flatten().map(|examined| &examined.known.failures))
    }

    pub fn pace(&self) -> &Pace {
        &self.pace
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
            Some((
                examined.as_deref()?,
                Finish { source, process, outcome, fate: Fate::of(source, Some(process)), end_ns, hang_after_ns },
            ))
        })
    }
}
