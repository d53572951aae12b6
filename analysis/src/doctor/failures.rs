//! What the program did about each call that failed. Libraries probe all the time, and only the rest is worth a word.

use super::finish::Finish;
use super::site::Site;
use super::visit::Visit;
use crate::follow::Ending;
use crate::source::Source;
use hiptape_formats::api::{Action, Library};
use hiptape_formats::ids::{FunctionId, Seq, ThreadId};
use hiptape_formats::status::{OUT_OF_MEMORY, is_gpu_fault};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// The statuses by which HIP refuses a call because of a stream capture.
pub const CAPTURE_STATUSES: std::ops::RangeInclusive<u64> = 900..=908;

/// The last of a thread's failures of one function with one status.
#[derive(Clone, Copy, Debug)]
pub struct Failure {
    pub site: Site,
    pub status: u64,
    pub count: u64,
    /// It was to compute, move, wait for or free something, which no later call makes up for.
    pub is_loss: bool,
    is_a_librarys: bool,
    /// A check of the last error returned it before any further work.
    pub is_checked: bool,
    /// The thread asked for the status's name or text, as error reports do.
    pub is_worded: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Aftermath {
    /// The program dealt with it.
    Handled,
    /// Its thread went on, with no sign of that.
    Ignored,
    /// Its thread did no more work, and the program failed of its own accord.
    Fatal,
    /// Its thread did no more work, and the program has not given up.
    Open,
}

type ByCause = BTreeMap<(FunctionId, u64), Failure>;

#[derive(Clone, Default)]
struct ThreadHistory {
    /// The last call that queued a kernel, a copy or a fill, and the last that queued a kernel.
    worked: Option<Seq>,
    launched: Option<Seq>,
    /// The failures since that work, and the earlier ones that were not handled.
    recent: ByCause,
    ignored: ByCause,
}

#[derive(Clone, Default)]
pub struct Failures {
    threads: FxHashMap<ThreadId, ThreadHistory>,
}

impl Failures {
    pub fn examine(&mut self, visit: &Visit) {
        let (function, thread) = (visit.seen.function, self.threads.entry(visit.site.thread).or_default());
        match visit.seen.ending {
            Ending::Failed(status) if function.traits.reports_last_error => {
                thread.with_status(status).for_each(|failure| failure.is_checked = true);
            }
            Ending::Failed(status) if !visit.is_absorbed => {
                let count = thread.recent.get(&(visit.site.function, status)).map_or(0, |earlier| earlier.count);
                thread.recent.insert((visit.site.function, status), Failure::of(visit, status, count + 1));
            }
            Ending::Succeeded => thread.go_on(visit),
            _ => {}
        }
    }

    pub fn has_worked_since(&self, site: &Site) -> bool {
        self.threads.get(&site.thread).is_some_and(|thread| thread.worked > Some(site.seq))
    }

    pub fn has_launched_since(&self, site: &Site) -> bool {
        self.threads.get(&site.thread).is_some_and(|thread| thread.launched > Some(site.seq))
    }

    /// `None` if it is settled.
    pub fn get(&self, site: &Site) -> Option<&Failure> {
        let thread = self.threads.get(&site.thread)?;
        let mut all = thread.recent.values().chain(thread.ignored.values());
        all.find(|failure| failure.site.function == site.function && failure.site.seq >= site.seq)
    }

    pub fn aftermath(&self, site: &Site, end: &Finish) -> Aftermath {
        match self.get(site) {
            None => Aftermath::Handled,
            Some(_) if self.has_worked_since(site) => Aftermath::Ignored,
            Some(failure) if failure.is_dismissed() && end.signal().is_some() => Aftermath::Open,
            Some(_) if end.gave_up() => Aftermath::Fatal,
            Some(_) => Aftermath::Open,
        }
    }

    /// Those that may explain a wrong result, or how the program ended.
    pub fn leads<'a>(&'a self, end: &'a Finish) -> impl Iterator<Item = &'a Failure> {
        self.unhandled().filter(|failure| match end.signal() {
            Some(_) => failure.is_loss && !failure.is_checked || self.aftermath(&failure.site, end) == Aftermath::Fatal,
            None => true,
        })
    }

    pub fn unhandled(&self) -> impl Iterator<Item = &Failure> {
        // An allocator clears the error too, and then reports the shortage in its own words.
        let is_probe = |last: &Failure| last.is_a_librarys && last.is_dismissed() && last.status != OUT_OF_MEMORY;
        self.threads.values().flat_map(move |thread| {
            thread.recent.values().filter(move |failure| !is_probe(failure)).chain(thread.ignored.values())
        })
    }
}

impl ThreadHistory {
    fn with_status(&mut self, status: u64) -> impl Iterator<Item = &mut Failure> {
        self.recent.values_mut().filter(move |failure| failure.status == status)
    }

    fn go_on(&mut self, visit: &Visit) {
        let (seq, function) = (visit.site.seq, visit.seen.function);
        for step in visit.seen.steps.iter().filter(|step| step.runs()) {
            match step.action {
                Action::Launches { .. } | Action::LaunchesGraph { .. } => {
                    (self.worked, self.launched) = (Some(seq), Some(seq))
                }
                Action::Copies(_) | Action::Fills(_) => self.worked = Some(seq),
                _ => {}
            }
        }
        if self.recent.is_empty() {
            return;
        }
        if self.worked == Some(seq) {
            for (cause, mut failure) in std::mem::take(&mut self.recent) {
                if !failure.is_settled_by_going_on() {
                    failure.count += self.ignored.get(&cause).map_or(0, |earlier| earlier.count);
                    self.ignored.insert(cause, failure);
                }
            }
        } else if let Some(status) = status_asked_about(visit) {
            self.with_status(status).for_each(|failure| failure.is_worded = true);
        } else if function.library == Library::Hip {
            // It has tried again, as in another module or with a smaller size.
            self.recent.retain(|(tried, _), failure| *tried != visit.site.function || failure.is_loss);
        }
    }
}

/// The status that a call is given as an argument.
fn status_asked_about(visit: &Visit) -> Option<u64> {
    let (model, function) = (visit.seen.model(), visit.seen.function);
    let status_type = model.type_named(function.library.status_type())?;
    let mut arguments = model.arguments(function, visit.seen.call.args);
    arguments.find(|(param, _)| param.ty == *status_type).map(|(_, status)| status.word())
}

impl Failure {
    fn of(visit: &Visit, status: u64, count: u64) -> Self {
        let loses = |action: Action| action.is_work() || matches!(action, Action::Waits(_) | Action::Frees { .. });
        Self {
            site: visit.site,
            status,
            count,
            is_loss: is_gpu_fault(status) || visit.seen.steps.iter().any(|step| loses(step.action)),
            is_a_librarys: visit.source().caller(visit.site.caller).contains(".so"),
            is_checked: false,
            is_worded: false,
        }
    }

    /// It was cleared without a word.
    fn is_dismissed(&self) -> bool {
        !self.is_loss && self.is_checked && !self.is_worded
    }

    /// A library looks at its statuses, which a program may never do.
    fn is_settled_by_going_on(&self) -> bool {
        CAPTURE_STATUSES.contains(&self.status) || !self.is_loss && (self.is_a_librarys || self.is_checked)
    }
}

pub fn status_name(source: &Source, status: u64) -> String {
    source.trace.model.status_name(Library::Hip, status)
}
