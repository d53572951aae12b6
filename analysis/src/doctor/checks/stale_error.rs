//! `hipGetLastError` returns the last error of its thread, however long ago that was set and whatever succeeded since.

use crate::doctor::check::{Check, Known};
use crate::doctor::failures::status_name;
use crate::doctor::finding::{Finding, Findings, Kind, Severity};
use crate::doctor::finish::Finish;
use crate::doctor::site::Site;
use crate::doctor::visit::Visit;
use hiptape_formats::api::{Action, Purpose};
use hiptape_formats::ids::ThreadId;
use hiptape_formats::status::{NOT_READY, is_gpu_fault};
use rustc_hash::FxHashMap;

pub const KIND: Kind = Kind("stale-error");

#[derive(Clone)]
struct Unread {
    set_by: Site,
    status: u64,
    end_ns: u64,
    /// The last call that has succeeded since and that a check could be meant for, and whether it was a launch.
    innocent: Option<(Site, bool)>,
}

#[derive(Clone, Default)]
pub struct LastErrors {
    unread: FxHashMap<ThreadId, Unread>,
    /// The last stale report, until the program shows that it has not given up.
    open: Option<(Unread, Site)>,
}

impl Check for LastErrors {
    fn hip_call(&mut self, visit: &Visit, _: &Known, found: &mut Findings) {
        let (seen, thread) = (visit.seen, visit.site.thread);
        match visit.status {
            Some(0) if self.unread.is_empty() && self.open.is_none() => {}
            None => {}
            Some(status) if seen.function.traits.reports_last_error => {
                let Some(unread) = self.unread.get(&thread).cloned() else { return };
                if seen.function.is(Purpose::TakesLastError) {
                    self.unread.remove(&thread);
                }
                let is_repeat = self.open.as_ref().is_some_and(|(open, _)| open.set_by == unread.set_by);
                if status == unread.status && unread.innocent.is_some() && !is_repeat {
                    self.close(visit, found);
                    self.open = Some((unread, visit.site));
                }
            }
            Some(0) => {
                let launches = seen
                    .steps
                    .iter()
                    .any(|step| matches!(step.action, Action::Launches { .. } | Action::LaunchesGraph { .. }));
                if launches && self.open.as_ref().is_some_and(|(_, check)| check.thread == thread) {
                    self.close(visit, found);
                }
                let unread = self.unread.get_mut(&thread).filter(|unread| unread.end_ns < seen.call.start_ns);
                if let Some(unread) = unread.filter(|_| !seen.steps.is_empty()) {
                    unread.innocent = Some((visit.site, launches));
                }
            }
            Some(status) if is_gpu_fault(status) => _ = self.unread.remove(&thread),
            Some(NOT_READY) => {}
            Some(status) => {
                self.unread
                    .insert(thread, Unread { set_by: visit.site, status, end_ns: visit.end_ns(), innocent: None });
            }
        }
    }

    fn conclude(&self, end: &Finish, _: &Known, found: &mut Findings) {
        let Some((unread, check)) = &self.open else { return };
        let finding = |severity| unread.finding(end.source, *check, severity);
        found.push(match (end.gave_up(), unread.blames_a_launch()) {
            (true, true) => finding(Severity::Error),
            (true, false) => finding(Severity::Warning).and("The check may only have been meant to clear it."),
            (false, true) => finding(Severity::Warning).and(WENT_ON),
            (false, false) => finding(Severity::Note).and(WENT_ON),
        });
    }
}

impl LastErrors {
    fn close(&mut self, visit: &Visit, found: &mut Findings) {
        let Some((unread, check)) = self.open.take() else { return };
        let severity = if unread.blames_a_launch() { Severity::Warning } else { Severity::Note };
        found.add((KIND, severity), (&check, Some(&unread.set_by)), |_| {
            unread.finding(visit.source(), check, severity).and(WENT_ON)
        });
    }
}

const WENT_ON: &str = "The program went on, so the check may only have been meant to clear it.";

impl Unread {
    fn blames_a_launch(&self) -> bool {
        self.innocent.is_some_and(|(_, is_launch)| is_launch)
    }

    fn finding(&self, source: &crate::source::Source, check: Site, severity: Severity) -> Finding {
        let (innocent, status) = (self.innocent.map(|(site, _)| site), status_name(source, self.status));
        let (setter, blamed) = (self.set_by.call(source), innocent.map(|site| site.name(source)).unwrap_or_default());
        let message = format!(
            "{} reported {status}, which {setter} had set. It is not about {blamed}, which succeeded.",
            check.call(source)
        );
        Finding::new(KIND, severity, check.seq, message)
            .call("reported by", check)
            .call("set by", self.set_by)
            .call("not set by", innocent)
            .next(
                "Handle the error where it is set. If it is expected there, call hipGetLastError at once to clear it.",
            )
            .command("dump --filter errors")
    }
}
