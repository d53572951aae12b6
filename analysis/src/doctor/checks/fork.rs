//! A child that was forked after HIP had started uses it. The runtime's threads, queues and memory stay with the parent.

use crate::doctor::check::{Check, Known};
use crate::doctor::fate::Fate;
use crate::doctor::finding::{Finding, Findings, Kind, Severity};
use crate::doctor::finish::Finish;
use crate::doctor::site::Site;
use crate::doctor::visit::Visit;
use hiptape_formats::trace::Circumstance;

pub const KIND: Kind = Kind("fork");

#[derive(Clone, Default)]
pub struct Forks {
    first: Option<Site>,
    /// The first that does more than ask.
    first_use: Option<Site>,
    /// The first that failed, and how.
    failure: Option<(Site, String)>,
}

impl Check for Forks {
    fn hip_call(&mut self, visit: &Visit, _: &Known, _: &mut Findings) {
        let function = visit.seen.function;
        if function.returns_status && !visit.seen.is_enclosed {
            self.first.get_or_insert(visit.site);
            if self.first_use.is_none() && visit.uses_gpu() {
                self.first_use = Some(visit.site);
            }
            if self.failure.is_none() && visit.seen.is_error() && visit.uses_gpu() {
                self.failure = Some((visit.site, visit.outcome()));
            }
        }
    }

    fn conclude(&self, end: &Finish, known: &Known, found: &mut Findings) {
        let is_forked = end.circumstances().contains(&Circumstance::ForkedAfterStart {});
        let Some(first) = self.first_use.or(self.first).filter(|_| is_forked) else { return };
        let (source, process) = (end.source, &end.source.trace.facts.processes[end.process.index()]);
        let stuck = known
            .stuck
            .unfinished()
            .next()
            .filter(|stuck| end.fate != Fate::Running || known.stuck.idle_ns(stuck, end) >= end.hang_after_ns);
        let has_failed = matches!(end.fate, Fate::Exited(1..) | Fate::Crashed(_) | Fate::Signalled | Fate::Faulted);
        let (severity, effect) = match (stuck, &self.failure) {
            (Some(stuck), _) => (Severity::Error, format!("{} never returned.", stuck.site.call(source))),
            (_, Some((site, outcome))) => {
                (Severity::error_if(has_failed), format!("{} failed. {outcome}", site.call(source)))
            }
            _ if self.first_use.is_none() => (
                Severity::Note,
                "It only asked questions, which may have been answered from its parent's state.".into(),
            ),
            _ if has_failed => (Severity::Error, format!("It then {}.", end.fate.text())),
            _ => (Severity::Warning, "No call failed, but that is luck.".into()),
        };
        let message = format!(
            "Process {} called {}, but it was forked after its parent ({}) had started HIP, which HIP does not support.",
            process.pid,
            first.call(source),
            process.parent_pid
        );
        let finding = Finding::new(KIND, severity, first.seq, message).and(effect).call("first use", first);
        found.push(finding.call("stuck in", stuck.map(|it| it.site).filter(|it| *it != first)).next(
            "Fork before the first call of HIP's, or start the child anew: in Python, with multiprocessing's \"spawn\" or \"forkserver\".",
        ));
    }
}
