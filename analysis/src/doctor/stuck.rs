//! The calls that never returned, and the threads that keep polling.

use super::fate::Fate;
use super::finish::Finish;
use super::queues::{PendingWork, Queues};
use super::site::Site;
use super::visit::Visit;
use crate::arguments::Decoded;
use crate::follow::{Ending, StreamId};
use crate::units;
use hiptape_formats::api::Action;
use hiptape_formats::ids::ThreadId;
use hiptape_formats::status::NOT_READY;
use signal_hook::consts::SIGABRT;
use std::collections::BTreeMap;

/// A thread that has asked for less than this is only looking in, which allocators do all the time.
const MIN_POLLING_NS: u64 = 50_000_000;
const MAX_AWAITED: usize = 8;

#[derive(Clone)]
pub struct Stuck {
    pub site: Site,
    depth: u16,
    pub start_ns: u64,
    /// When it last asked, if it polls.
    pub polled_ns: Option<u64>,
    /// The call with its arguments, and the ranges that it lies in.
    pub details: Vec<String>,
    /// What it polls, as the call's arguments.
    args: Vec<u8>,
    event: Option<u32>,
    /// The first few, and how many there are. `None` if it is no wait.
    pub awaited: Option<(Vec<PendingWork>, usize)>,
    /// It does nothing but wait, and the work that it waits for has not finished.
    pub is_asleep: bool,
    pub streams: Vec<StreamId>,
}

#[derive(Clone, Default)]
pub struct StuckCalls {
    /// For each thread, its innermost unfinished call.
    unfinished: BTreeMap<ThreadId, Stuck>,
    polling: BTreeMap<ThreadId, Stuck>,
    /// When a call last got something done, or a device finished some work. A watchdog's questions do not count.
    progress_ns: u64,
}

impl StuckCalls {
    /// Takes in any call, once it has taken effect.
    pub fn follow(&mut self, visit: &Visit, queues: &Queues) {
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

    pub fn unfinished(&self) -> impl Iterator<Item = &Stuck> {
        self.unfinished.values()
    }

    /// With the threads that were still polling.
    pub fn all(&self, end: &Finish) -> Vec<&Stuck> {
        let is_still_asking = |stuck: &&Stuck| {
            let polled_ns = stuck.polled_ns.unwrap_or(0);
            end.end_ns.saturating_sub(polled_ns) < polled_ns.saturating_sub(stuck.start_ns) && !end.has_succeeded()
        };
        self.unfinished().chain(self.polling.values().filter(is_still_asking)).collect()
    }

    /// How long nothing had made progress at the end, while the call was stuck.
    pub fn idle_ns(&self, stuck: &Stuck, end: &Finish) -> u64 {
        end.end_ns.saturating_sub(self.progress_ns.max(stuck.start_ns))
    }

    /// The call that a fatal signal of the process's own is likeliest to have come from. No trace says which thread got it.
    pub fn crashed_in(&self, end: &Finish) -> Option<&Stuck> {
        let (died_ns, is_abort) = match end.fate {
            Fate::Crashed(signal) => (end.end_ns, signal == SIGABRT),
            Fate::Signalled => (end.source.trace.facts.processes[end.process.index()].ending_seen_ns, true),
            _ => return None,
        };
        // Watchdogs abort, and so does HIP 6 when a kernel traps. Launchers kill the ranks that wait.
        let may_be_innocent = |stuck: &Stuck| {
            let waits_for_work = stuck.awaited.as_ref().is_some_and(|(_, count)| *count > 0);
            is_abort && (waits_for_work || died_ns.saturating_sub(stuck.start_ns) >= end.hang_after_ns)
        };
        let has_hung = |stuck: &Stuck| {
            stuck.awaited.is_some() && died_ns.saturating_sub(self.progress_ns.max(stuck.start_ns)) >= end.hang_after_ns
        };
        let busy = self.unfinished().filter(|stuck| !stuck.is_asleep && !may_be_innocent(stuck) && !has_hung(stuck));
        busy.max_by_key(|stuck| stuck.start_ns)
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
            is_asleep: false,
            streams: Vec::new(),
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
        let only_waits = seen.steps.iter().all(|step| matches!(step.action, Action::Waits(_)));
        self.is_asleep = only_waits && self.awaited.as_ref().is_some_and(|(_, count)| *count > 0);
        self.streams = seen.streams().collect();
    }

    /// `hipFree (#9) on thread 2, from app`
    pub fn name(&self, end: &Finish) -> String {
        let name = match end.source.trace.model[self.site.function].is_entry_point() {
            true => self.site.call(end.source),
            false => format!("A host function (#{})", self.site.seq),
        };
        format!("{name} on {}", self.site.whereabouts(end.source))
    }

    pub fn awaits(&self, end: &Finish) -> String {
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
