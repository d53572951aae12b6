//! HIP is used while the process exits, and so perhaps while it is being torn down.
//!
//! Destructors free things then, and join threads that do. That is sound, unless such a call never returns or fails.

use crate::doctor::check::{Check, Known};
use crate::doctor::fate::Fate;
use crate::doctor::finding::{Finding, Findings, Kind, Severity};
use crate::doctor::finish::Finish;
use crate::doctor::site::Site;
use crate::doctor::visit::Visit;
use crate::units;
use hiptape_formats::ids::ThreadId;
use hiptape_formats::trace::Circumstance;
use std::collections::BTreeMap;

pub const KIND: Kind = Kind("during-exit");

/// One thread's calls that had not returned when the exit began.
#[derive(Clone)]
struct Late {
    first: Site,
    count: u64,
    /// The first that began later, and does more than ask.
    first_use: Option<Site>,
    failure: Option<(Site, String)>,
    is_networks: bool,
}

#[derive(Clone, Default)]
pub struct LateCalls(BTreeMap<ThreadId, Late>);

/// The thread that exits, and when it began to.
fn exit_among(circumstances: &[Circumstance]) -> Option<(u32, u64)> {
    circumstances
        .iter()
        .find_map(|it| if let Circumstance::Exiting { tid, time_ns } = *it { Some((tid, time_ns)) } else { None })
}

impl Check for LateCalls {
    fn hip_call(&mut self, visit: &Visit, _: &Known, _: &mut Findings) {
        let (seen, site) = (visit.seen, visit.site);
        let exit = exit_among(&seen.source.trace.facts.processes[seen.process_id.index()].circumstances);
        let Some((_, exit_ns)) = exit.filter(|(_, exit_ns)| visit.end_ns() > *exit_ns) else { return };
        if seen.is_enclosed || !seen.function.returns_status {
            return;
        }
        let new = Late { first: site, count: 0, first_use: None, failure: None, is_networks: seen.is_networks };
        let late = self.0.entry(site.thread).or_insert(new);
        late.count += 1;
        late.first_use = late.first_use.or((visit.uses_gpu() && seen.call.start_ns > exit_ns).then_some(site));
        if late.failure.is_none() && seen.is_error() && !visit.is_absorbed {
            late.failure = Some((site, visit.outcome()));
        }
    }

    fn conclude(&self, end: &Finish, known: &Known, found: &mut Findings) {
        let (source, Some((exiting, _))) = (end.source, exit_among(end.circumstances())) else { return };
        let has_crashed = matches!(end.fate, Fate::Crashed(_) | Fate::Signalled) && !known.fault.has_happened(end);
        let crashed = known.stuck.crashed_in(end).filter(|_| has_crashed);
        for (thread, late) in &self.0 {
            let tid = source.trace.facts.threads[thread.index()].tid;
            let runs_on = tid != exiting
                && !end.circumstances().contains(&Circumstance::ThreadEnded { tid })
                && end.fate != Fate::Running
                && !end.fate.is_unknown();
            let stuck = known.stuck.unfinished().find(|stuck| stuck.site.thread == *thread);
            let never_returned =
                |site: Site| format!("{} never returned, and the process {}.", site.call(source), end.fate.text());
            let is_a_librarys = late.is_networks || source.caller(late.first.caller).contains(".so");
            let (severity, effect) = match (stuck, &late.failure) {
                (Some(stuck), _) if crashed.is_some_and(|it| it.site == stuck.site) => {
                    (Severity::Error, never_returned(stuck.site))
                }
                // It is the work that hangs, whenever it is waited for.
                (Some(stuck), _) if stuck.awaited.as_ref().is_some_and(|(_, count)| *count > 0) => continue,
                (Some(stuck), _) if known.stuck.idle_ns(stuck, end) >= end.hang_after_ns => {
                    (Severity::Error, never_returned(stuck.site))
                }
                (_, Some((site, outcome))) if has_crashed || runs_on && end.fate == Fate::Exited(0) => {
                    (Severity::error_if(has_crashed), format!("{} failed. {outcome}", site.call(source)))
                }
                _ if !runs_on => continue,
                _ if has_crashed => {
                    (Severity::error_if(late.first_use.is_some()), format!("The process then {}.", end.fate.text()))
                }
                // It is only what came of giving up.
                _ if matches!(end.fate, Fate::Exited(1..) | Fate::Faulted) => {
                    (Severity::Note, "The program was giving up.".into())
                }
                _ if late.first_use.is_none() || late.is_networks => {
                    (Severity::Note, "It only asked, or was about to return.".into())
                }
                _ => (
                    Severity::error_if(!is_a_librarys),
                    "Nothing stopped the thread, so HIP is torn down under it.".into(),
                ),
            };
            let site = late.first_use.unwrap_or(late.first);
            let who = source.trace.facts.threads.iter().position(|it| it.process == end.process && it.tid == exiting);
            let who = who
                .filter(|_| tid != exiting)
                .map_or("the process".into(), |index| source.thread_label(ThreadId(index as u32)));
            let message = format!(
                "{} on {}, ran after {who} had begun to exit. The thread made {} from then on.",
                site.call(source),
                site.whereabouts(source),
                units::counted(late.count, "call")
            );
            let finding = Finding::new(KIND, severity, site.seq, message).and(effect).call("called", site);
            let finding = finding.call("stuck in", stuck.map(|it| it.site).filter(|it| *it != site));
            let finding = Finding { is_folded: is_a_librarys && severity == Severity::Note, ..finding };
            found.push(finding.next(match tid == exiting {
                true => "Release it before main returns: a static object's destructor can run after HIP's own.",
                false => "Stop the thread, and join it, before main returns or anything calls exit.",
            }));
        }
    }
}
