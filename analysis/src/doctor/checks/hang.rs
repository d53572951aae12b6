//! Calls that never returned, and threads that were still polling at the end.

use crate::arguments::Decoded;
use crate::doctor::check::{Check, Known};
use crate::doctor::finding::{Finding, Findings, Kind, Severity};
use crate::doctor::finish::Finish;
use crate::doctor::queues::{PendingWork, Queues, WorkKind};
use crate::doctor::site::Site;
use crate::doctor::visit::Visit;
use crate::follow::Ending;
use crate::units;
use hiptape_formats::api::Action;
use hiptape_formats::ids::ThreadId;
use hiptape_formats::status::NOT_READY;
use std::collections::BTreeMap;

pub const KIND: Kind = Kind("hang");

/// A thread that has asked for less than this is only looking in, which allocators do all the time.
const MIN_POLLING_NS: u64 = 50_000_000;
const MAX_AWAITED: usize = 8;
const MAX_OTHERS: usize = 8;
/// SIGILL, SIGABRT, SIGBUS, SIGFPE and SIGSEGV.
const CRASHES: [i32; 5] = [4, 6, 7, 8, 11];

#[derive(Clone)]
struct Stuck {
    site: Site,
    depth: u16,
    start_ns: u64,
    /// When it last asked, if it polls.
    polled_ns: Option<u64>,
    /// The call with its arguments, and the ranges that it lies in.
    details: Vec<String>,
    /// What it polls, as the call's arguments.
    args: Vec<u8>,
    event: Option<u32>,
    /// The first few, and how many there are. `None` if it is no wait.
    awaited: Option<(Vec<PendingWork>, usize)>,
}

#[derive(Clone, Default)]
pub struct Hangs {
    /// For each thread, its innermost unfinished call.
    unfinished: BTreeMap<ThreadId, Stuck>,
    polling: BTreeMap<ThreadId, Stuck>,
    /// When a call last got something done, or a device finished some work. A watchdog's questions do not count.
    progress_ns: u64,
}

impl Check for Hangs {
    fn after(&mut self, visit: &Visit, known: &Known, _: &mut Findings) {
        let Known { queues, .. } = known;
        let (seen, thread) = (visit.seen, visit.site.thread);
        let polls = seen.function.traits.polls;
        // A thread that goes on has left its call, by a longjmp or with an exit that a damaged trace has lost.
        if self.unfinished.get(&thread).is_some_and(|stuck| stuck.depth >= seen.call.depth) {
            self.unfinished.remove(&thread);
        }
        if seen.ending == Ending::Unfinished {
            self.polling.remove(&thread);
            self.unfinished.entry(thread).insert_entry(Stuck::of(visit)).get_mut().describe(visit, queues);
        } else if polls && visit.status == Some(NOT_READY) {
            let stuck = self.polling.entry(thread).or_insert_with(|| Stuck::of(visit));
            let has_lasted = seen.call.start_ns.saturating_sub(stuck.start_ns) >= MIN_POLLING_NS;
            if has_lasted && stuck.polled_ns.replace(visit.end_ns()).is_none() {
                stuck.describe(visit, queues);
            }
        } else if polls {
            if self.polling.get(&thread).is_some_and(|stuck| stuck.args == seen.call.args) {
                self.polling.remove(&thread);
                self.progress_ns = self.progress_ns.max(visit.end_ns());
            }
        } else if seen.steps.iter().any(|step| !matches!(step.action, Action::SetsDevice { .. })) {
            self.polling.remove(&thread);
            let ran = seen.work.iter().filter_map(|work| work.ran_ns.as_ref()).map(|ran| ran.end);
            self.progress_ns = ran.fold(self.progress_ns.max(visit.end_ns()), u64::max);
        }
    }

    fn conclude(&self, end: &Finish, _: &Known, found: &mut Findings) {
        let is_still_asking = |stuck: &&Stuck| {
            let polled_ns = stuck.polled_ns.unwrap_or(0);
            end.end_ns.saturating_sub(polled_ns) < polled_ns.saturating_sub(stuck.start_ns) && !end.has_succeeded()
        };
        let all: Vec<_> = self.unfinished.values().chain(self.polling.values().filter(is_still_asking)).collect();
        for stuck in &all {
            let others = all.iter().filter(|other| other.site.thread != stuck.site.thread).take(MAX_OTHERS);
            let finding = self.finding(end, stuck);
            // A recording can stop in the middle of any call.
            if finding.severity != Severity::Note || !end.source.has_stopped_early() {
                found.push(others.fold(finding, |finding, other| finding.call("also stuck", other.site)));
            }
        }
    }
}

impl Hangs {
    fn finding(&self, end: &Finish, stuck: &Stuck) -> Finding {
        let (source, limit) = (end.source, units::duration(end.hang_after_ns));
        let waited_ns = end.end_ns.saturating_sub(stuck.start_ns);
        let idle_ns = end.end_ns.saturating_sub(self.progress_ns).min(waited_ns);
        let idle = units::duration(idle_ns);
        let crash =
            end.signal().filter(|signal| CRASHES.contains(signal)).and_then(signal_hook::low_level::signal_name);
        let (severity, verdict) = match (idle_ns >= end.hang_after_ns, crash) {
            (true, _) if end.has_succeeded() => (
                Severity::Warning,
                format!("Nothing made progress for {idle}, but the program succeeded, so it may not have needed this."),
            ),
            (true, _) => (Severity::Error, format!("Nothing made progress for {idle}, and the limit is {limit}.")),
            (false, Some(signal)) => {
                (Severity::Note, format!("The program was killed by {signal} meanwhile, perhaps inside this call."))
            }
            _ if waited_ns >= end.hang_after_ns => (
                Severity::Warning,
                format!("Other work made progress until {idle} before the end, so it may only be waiting its turn."),
            ),
            _ => (Severity::Note, format!("It counts as a hang after {limit} without progress.")),
        };
        let state = if stuck.polled_ns.is_some() {
            "had been answered with hipErrorNotReady for"
        } else {
            "had not returned after"
        };
        let name = match source.trace.model[stuck.site.function].is_entry_point() {
            true => stuck.site.call(source),
            false => format!("A host function (#{})", stuck.site.seq),
        };
        let message = format!("{name} on {}, {state} {}.", stuck.site.whereabouts(source), units::duration(waited_ns));
        let mut finding = Finding::new(KIND, severity, stuck.site.seq, message)
            .and(stuck.awaits(end))
            .and(verdict)
            .details(stuck.details.clone())
            .call("stuck in", stuck.site);
        let awaited = stuck.awaited.iter().flat_map(|(awaited, _)| awaited);
        finding = awaited.clone().fold(finding, |finding, pending| finding.call("waits for", pending.site));
        let is_in_callback =
            stuck.site.within.is_some_and(|(function, _)| !source.trace.model[function].is_entry_point());
        match awaited.map(|pending| &pending.job).next() {
            _ if is_in_callback => {
                finding.next("A host function must not call HIP: its stream is waiting for it to return.")
            }
            Some(WorkKind::WaitForValue) => {
                finding.next("Check that something writes the value, and is not itself queued behind this wait.")
            }
            Some(WorkKind::HostFunction) => {
                finding.next("Check what the host function waits for. Its stream goes on only when it returns.")
            }
            Some(WorkKind::Collective(_)) => finding
                .next("Give the doctor the traces of all ranks. If each has made this collective, check the network."),
            Some(_) if !source.trace.header.light => finding
                .next("Replay with a wait after each operation, to find the one that never ends.")
                .command("replay --sync"),
            _ => finding
                .next("See what each thread was doing. Attach a debugger to a live process for their native stacks.")
                .command("dump --filter unfinished"),
        }
    }
}

impl Stuck {
    fn of(visit: &Visit) -> Self {
        let (site, start_ns, args) = (visit.site, visit.seen.call.start_ns, visit.seen.call.args.into());
        Self {
            site,
            depth: visit.seen.call.depth,
            start_ns,
            polled_ns: None,
            details: Vec::new(),
            args,
            event: None,
            awaited: None,
        }
    }

    fn describe(&mut self, visit: &Visit, queues: &Queues) {
        let seen = visit.seen;
        self.details = [Decoded::of(seen).invocation().to_string()].into_iter().chain(visit.ranges()).collect();
        self.event = seen.awaited.iter().find_map(|awaited| awaited.event).filter(|_| seen.work.is_empty());
        self.awaited = queues.awaited_by(visit).map(|clock| {
            let mut pending = queues.pending(Some(&clock));
            // A blocking copy is queued too, behind what holds it up.
            pending.retain(|pending| pending.site.seq != visit.site.seq);
            (pending.iter().take(MAX_AWAITED).copied().cloned().collect(), pending.len())
        });
    }

    fn awaits(&self, end: &Finish) -> String {
        let Some((first, count)) = &self.awaited else { return String::new() };
        let event = self.event.map(|number| format!("event{number}, and so for ")).unwrap_or_default();
        let names = units::listed(
            (0..*count).map(|index| first.get(index).map(|pending| pending.name(end.source)).unwrap_or_default()),
        );
        match count {
            0 => "All the work that it waits for has finished.".into(),
            _ => format!("It waits for {event}{names}."),
        }
    }
}
