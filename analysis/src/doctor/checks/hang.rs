//! Calls that never returned, and threads that were still polling at the end.

use crate::doctor::check::{Check, Known};
use crate::doctor::fate::Fate;
use crate::doctor::finding::{Finding, Findings, Kind, Severity};
use crate::doctor::finish::Finish;
use crate::doctor::queues::{WorkKind, in_stream};
use crate::doctor::stuck::Stuck;
use crate::report::info::signal_name;
use crate::units;
use hiptape_formats::api::Library;

pub const KIND: Kind = Kind("hang");

const MAX_OTHERS: usize = 8;

#[derive(Clone, Default)]
pub struct Hangs;

impl Check for Hangs {
    fn conclude(&self, end: &Finish, known: &Known, found: &mut Findings) {
        let (mut all, crashed) = (known.stuck.all(end), known.stuck.crashed_in(end));
        all.retain(|stuck| crashed.is_none_or(|crashed| crashed.site != stuck.site) || end.fate == Fate::Signalled);
        for stuck in &all {
            let (holder, idle_ns) = (held_up_by(stuck, &all, end), known.stuck.idle_ns(stuck, end));
            let finding = finding(end, stuck, holder, idle_ns);
            // A recording can stop in the middle of any call.
            if finding.severity == Severity::Note && end.source.has_stopped_early() {
                continue;
            }
            let is_other = |other: &&&Stuck| other.site != stuck.site && holder.is_none_or(|it| it.site != other.site);
            let others = all.iter().filter(is_other).take(MAX_OTHERS);
            let finding = others.fold(finding, |finding, other| finding.call("also stuck", other.site));
            if holder.is_some() { found.push_as_cause(finding) } else { found.push(finding) }
        }
    }
}

/// Another thread's wait, which was under way when a call of HIP's began that has no reason to block. One for the same
/// stream comes first.
fn held_up_by<'a>(stuck: &Stuck, all: &[&'a Stuck], end: &Finish) -> Option<&'a Stuck> {
    let is_hip = |stuck: &Stuck| {
        let function = &end.source.trace.model[stuck.site.function];
        function.library == Library::Hip && function.is_entry_point()
    };
    let is_in_callback = stuck.site.within.is_some_and(|(outer, _)| !end.source.trace.model[outer].is_entry_point());
    let should_not_block = stuck.polled_ns.is_none()
        && (stuck.awaited.is_none() || end.source.trace.model[stuck.site.function].traits.polls);
    let waits = all
        .iter()
        .filter(|other| other.awaited.is_some() && other.polled_ns.is_none() && other.start_ns < stuck.start_ns);
    let holder = waits.min_by_key(|other| (shared_stream(stuck, other).is_none(), other.start_ns));
    holder.copied().filter(|_| is_hip(stuck) && should_not_block && !is_in_callback)
}

fn shared_stream(stuck: &Stuck, wait: &Stuck) -> Option<String> {
    let awaited = wait.awaited.iter().flat_map(|(awaited, _)| awaited).map(|pending| pending.stream);
    awaited.chain(wait.streams.iter().copied()).find(|stream| stuck.streams.contains(stream)).map(in_stream)
}

fn behind(stuck: &Stuck, holder: &Stuck, end: &Finish) -> String {
    let (thread, wait) = (end.source.thread_label(holder.site.thread), holder.site.call(end.source));
    match shared_stream(stuck, holder) {
        Some(stream) => format!("It should not block, but it acts {stream}, for which {thread} waits in {wait}."),
        None => format!("It should not block, but {thread} was already waiting in {wait}."),
    }
}

fn finding(end: &Finish, stuck: &Stuck, holder: Option<&Stuck>, idle_ns: u64) -> Finding {
    let (source, limit) = (end.source, units::duration(end.hang_after_ns));
    let (waited_ns, idle) = (end.end_ns.saturating_sub(stuck.start_ns), units::duration(idle_ns));
    let crash = if let Fate::Crashed(signal) = end.fate { Some(signal_name(signal)) } else { None };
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
    let message = format!("{}, {state} {}.", stuck.name(end), units::duration(waited_ns));
    let mut finding = Finding::new(KIND, severity, stuck.site.seq, message)
        .and(holder.map_or_else(|| stuck.awaits(end), |holder| behind(stuck, holder, end)))
        .and(verdict)
        .details(stuck.details.clone())
        .call("stuck in", stuck.site)
        .call("behind", holder.map(|holder| holder.site));
    let awaited = stuck.awaited.iter().flat_map(|(awaited, _)| awaited);
    finding = awaited.clone().fold(finding, |finding, pending| finding.call("waits for", pending.site));
    let is_in_callback = stuck.site.within.is_some_and(|(function, _)| !source.trace.model[function].is_entry_point());
    match awaited.map(|pending| &pending.job).next() {
            _ if is_in_callback => {
                finding.next("A host function must not call HIP: its stream is waiting for it to return.")
            }
            _ if holder.is_some() => finding.next(
                "HIP can hold a lock while a thread waits. If the awaited work needs this thread to go on, make this call before that wait begins, or wait by polling an event.",
            ),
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
