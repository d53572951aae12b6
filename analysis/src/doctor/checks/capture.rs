//! A stream capture was invalidated. The call that does it gets one error, and the capturing thread a different one, later.

use crate::doctor::check::{Check, Known};
use crate::doctor::failures::{CAPTURE_STATUSES, Failures, status_name};
use crate::doctor::finding::{Finding, Findings, Kind, Severity};
use crate::doctor::finish::Finish;
use crate::doctor::site::{Origin, Site};
use crate::doctor::visit::Visit;
use crate::follow::StreamId;
use crate::source::Source;
use crate::units;
use hiptape_formats::api::{Action, Purpose};
use hiptape_formats::status::{CAPTURE_INVALIDATED, CAPTURE_UNJOINED, is_gpu_fault};
use hiptape_state::{CaptureId, Destination, Step};
use rustc_hash::FxHashMap;

pub const KIND: Kind = Kind("capture-broken");

const UNSUPPORTED: u64 = 900;
const UNMATCHED: u64 = 903;
const IMPLICIT: u64 = 906;
const WRONG_THREAD: u64 = 908;
/// More captures than this are never open at once, unless their streams were destroyed.
const MAX_OPEN: usize = 1024;

#[derive(Clone, Copy)]
struct Refusal {
    site: Site,
    status: u64,
    end_ns: u64,
}

#[derive(Clone)]
struct Capture {
    begun: Site,
    stream: StreamId,
    /// The first call that HIP refused because of a capture.
    refused: Option<Refusal>,
    /// The last call that failed for another reason.
    failed: Option<Refusal>,
    /// The other streams whose work nothing waits for yet: the last call in each, and the event if it recorded one.
    forks: FxHashMap<StreamId, (Site, Option<u64>)>,
    is_reported: bool,
}

/// The captures that one line began and another broke.
#[derive(Clone)]
struct Broken {
    finding: Finding,
    /// Where the last of them began.
    begun: Site,
    /// The thread then tried to launch a graph, and could not.
    is_overlooked: bool,
}

#[derive(Clone, Default)]
pub struct Captures {
    broken: FxHashMap<(Origin, Origin), Broken>,
    open: FxHashMap<CaptureId, Capture>,
    /// Another thread's call may begin before a capture does, and be refused after.
    last_refused: Option<Refusal>,
}

impl Check for Captures {
    fn hip_call(&mut self, visit: &Visit, _: &Known, _: &mut Findings) {
        let function = visit.seen.function;
        if let Some(status) = visit.status.filter(|status| *status != 0 && !function.traits.reports_last_error) {
            let failure = Refusal { site: visit.site, status, end_ns: visit.end_ns() };
            // Asking about the null stream gets an error that is only an answer.
            let is_question = function.is(Purpose::AsksAboutCapture);
            match status {
                CAPTURE_INVALIDATED | CAPTURE_UNJOINED => {}
                _ if is_question => {}
                _ if CAPTURE_STATUSES.contains(&status) => {
                    self.last_refused = Some(failure);
                    self.open.values_mut().for_each(|capture| _ = capture.refused.get_or_insert(failure));
                }
                _ => self.open.values_mut().for_each(|capture| capture.failed = Some(failure)),
            }
        }
        visit.seen.steps.iter().for_each(|step| self.follow(visit, step));
    }

    fn conclude(&self, end: &Finish, known: &Known, found: &mut Findings) {
        let Known { failures, .. } = known;
        // A program that gives up at the first error never ends its capture.
        let unended = self.open.values().filter(|capture| !capture.is_reported).filter_map(|capture| {
            let finding = capture.broken(end.source, capture.refused?.site);
            Some(Broken { finding, begun: capture.begun, is_overlooked: false })
        });
        let mut all: Vec<_> = self.broken.values().cloned().chain(unended).collect();
        all.sort_by_key(|broken| broken.finding.seq);
        all.into_iter().for_each(|broken| found.push(broken.weighed(end, failures)));
    }
}

impl Captures {
    fn follow(&mut self, visit: &Visit, step: &Step) {
        let misses_graph = match step.action {
            Action::LaunchesGraph { .. } => !visit.succeeded() && !visit.status.is_some_and(is_gpu_fault),
            Action::Instantiates { .. } => visit.status.is_none(),
            _ => false,
        };
        if misses_graph {
            let own = self.broken.values_mut().filter(|broken| broken.begun.thread == visit.site.thread);
            own.for_each(|broken| broken.is_overlooked = true);
        }
        let (process, source) = (visit.seen.process, visit.source());
        let stream = || process.stream_id(visit.seen.model(), step.stream);
        if let (Action::BeginsCapture { .. }, true) = (step.action, visit.succeeded() && self.open.len() < MAX_OPEN) {
            let refused = self.last_refused.filter(|refused| refused.end_ns > visit.seen.call.start_ns);
            let capture = Capture {
                begun: visit.site,
                stream: stream(),
                refused,
                failed: None,
                forks: FxHashMap::default(),
                is_reported: false,
            };
            return self.open.extend(process.state.streams.capture_of(step.stream).map(|id| (id, capture)));
        }
        let id = match (step.destination, step.action) {
            (Destination::Capture(id), _) => Some(id),
            (_, Action::WaitsForEvent { .. }) => process.state.streams.capture_of(step.stream),
            _ => None,
        };
        let Some((id, capture)) = id.and_then(|id| Some((id, self.open.get_mut(&id)?))) else { return };
        match (visit.status, step.action) {
            (Some(status @ (CAPTURE_INVALIDATED | CAPTURE_UNJOINED)), _) if !capture.is_reported => {
                capture.is_reported = true;
                let culprit = capture.refused.or(capture.failed).map_or(visit.site, |failure| failure.site);
                let (key, has_room) = ((culprit.origin(), capture.begun.origin()), self.broken.len() < MAX_OPEN);
                if let Some(known) = self.broken.get_mut(&key) {
                    (known.finding.count, known.begun) = (known.finding.count + 1, capture.begun);
                } else if has_room {
                    let finding = match status {
                        CAPTURE_UNJOINED => capture.unjoined(visit),
                        _ => capture.broken(source, visit.site),
                    };
                    let finding = finding.details(visit.ranges()).call("noticed by", visit.site);
                    self.broken.insert(key, Broken { finding, begun: capture.begun, is_overlooked: false });
                }
            }
            (Some(0), action) if action.is_work() => {
                if let Action::WaitsForEvent { event } = action {
                    capture.forks.retain(|_, (_, recorded)| *recorded != Some(event));
                }
                let recorded = if let Action::RecordsEvent { event } = action { Some(event) } else { None };
                if stream() != capture.stream {
                    capture.forks.insert(stream(), (visit.site, recorded));
                }
            }
            _ => {}
        }
        let has_ended = process.state.streams.capture_of(step.stream).is_none();
        if has_ended && matches!(step.action, Action::EndsCapture { .. }) {
            self.open.remove(&id);
        }
    }
}

impl Broken {
    /// Frameworks try a capture, and launch the kernels one by one if it fails.
    fn weighed(self, end: &Finish, failures: &Failures) -> Finding {
        let has_fallen_back =
            failures.has_launched_since(&self.begun) || end.has_succeeded() && failures.has_worked_since(&self.begun);
        let (severity, remark) = match self.is_overlooked {
            true if failures.has_launched_since(&self.begun) => (Severity::Warning, OVERLOOKED),
            true => (Severity::Error, OVERLOOKED),
            false if has_fallen_back => (Severity::Note, "The program went on without that graph."),
            false if end.gave_up() => (Severity::Error, ""),
            false => (Severity::Warning, "The program did not give up, but the captured work may never have run."),
        };
        Finding { severity, ..self.finding }.and(remark)
    }
}

const OVERLOOKED: &str = "The program then tried to launch a graph, and could not.";

impl Capture {
    fn name(&self, source: &Source) -> String {
        let begun = self.begun;
        format!("the capture of {} that {} began on {}", self.stream, begun.call(source), begun.whereabouts(source))
    }

    fn broken(&self, source: &Source, noticed: Site) -> Finding {
        let new = |seq, message| Finding::new(KIND, Severity::Error, seq, message);
        let Some(Refusal { site, status, .. }) = self.refused.or(self.failed) else {
            return new(
                noticed.seq,
                format!("Something invalidated {}, though no call failed meanwhile.", self.name(source)),
            )
            .call("begun by", self.begun)
            .next("Look among the calls of every thread for a wait, a query or work in the null stream.")
            .command(format!("dump --filter seq:{}..{}", self.begun.seq, noticed.seq));
        };
        let advice = match status {
            WRONG_THREAD => {
                "Finish the capture on the thread that began it, or begin it with hipStreamCaptureModeRelaxed."
            }
            UNMATCHED => "Finish the capture in the stream that began it.",
            IMPLICIT => {
                "Nothing may use the null stream during a capture. Use the asynchronous form, in a stream of its own."
            }
            UNSUPPORTED if site.thread != self.begun.thread => {
                "Hold that thread back during the capture. An allocation there is also allowed if the capture begins with hipStreamCaptureModeThreadLocal."
            }
            _ => "Move the call out of the capture. A library that allocates on first use needs one run beforehand.",
        };
        let verb = if self.refused.is_some() { "invalidated" } else { "was the last call to fail during" };
        new(site.seq, format!("{} on {}, {verb} {}.", site.call(source), site.whereabouts(source), self.name(source)))
            .and(format!("It returned {}.", status_name(source, status)))
            .call("broken by", site)
            .call("begun by", self.begun)
            .next(advice)
            .command(format!("dump --filter seq:{}..{}", self.begun.seq.min(site.seq), noticed.seq.max(site.seq)))
    }

    fn unjoined(&self, visit: &Visit) -> Finding {
        let source = visit.source();
        let mut forks: Vec<_> = self.forks.iter().map(|(stream, (site, _))| (stream, *site)).collect();
        forks.sort_by_key(|(_, site)| site.seq);
        let names = units::listed(forks.iter().map(|(stream, site)| format!("{} in {stream}", site.name(source))));
        let names = if forks.is_empty() { "some of its work".into() } else { names };
        let message =
            format!("{} ended {}, but nothing waits for {names}.", visit.site.call(source), self.name(source));
        Finding::new(KIND, Severity::Error, visit.site.seq, message)
            .call("left open by", forks.first().map(|(_, site)| *site))
            .call("begun by", self.begun)
            .next("Record an event at the end of each stream that joined the capture, and have the first stream wait for it.")
            .command(format!("dump --filter seq:{}..{}", self.begun.seq, visit.site.seq))
    }
}
