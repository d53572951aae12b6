//! Weighs what the replays of a trace's processes have found.

use super::explain::{excuse_fault, explain};
use super::outcome::Outcome;
use super::report::{Report, Verdict};
use crate::calls::lookup::with_call;
use crate::protocol::difference::{ByteDifference, Difference};
use crate::protocol::event::{Checked, Event, Fed};
use crate::protocol::level::Level;
use crate::protocol::options::Options;
use crate::protocol::tolerance::{Float, Tolerated};
use anyhow::Result;
use hiptape_formats::code::{hidden_arguments, kernel_notes, object_for};
use hiptape_formats::ids::{ProcessId, Seq};
use hiptape_formats::trace::{self, Circumstance, Ending, Trace};
use std::collections::BTreeSet;

const NO_HEAP: &str = "a kernel can call malloc, and a checkpoint does not hold that heap";
const MOVED_FUNCTIONS: &str = "a kernel can call through pointers, and a checkpoint lacks the new addresses of the device \
                               functions that memory pointed at";
const UNAUDITED: &str = "the recording ended before all host memory was compared again, and an earlier kernel may have kept \
                         its address for launches that were not handed it";
const MAY_BE_SAME_KERNEL: &str = "this may be the recorded memory fault at another page, but several kernels were in \
                                  flight, and the trace does not show which one faulted; --sync names the one \
                                  that faults here";

#[derive(Default)]
pub struct Tally {
    pub level: Level,
    pub calls: u64,
    pub checked_bytes: u64,
    same_statuses: u64,
    same_outputs: u64,
    tolerated: Tolerated,
    /// Of each process, unless its replay stopped early.
    fed: Vec<Option<Fed>>,
    depends_on_fill: Option<u8>,
    covered_by: Option<(Float, f64)>,
    /// The CPU could write to device memory in the process that differs.
    has_large_bar: bool,
    doubts: Vec<String>,
    /// The trace of a run's end is cut off. That leaves no doubt of a failure which it shows.
    pub cut_off: Option<String>,
    pub unproven: Vec<String>,
    pub caveats: Vec<String>,
    fault_excuses: Vec<String>,
    pub notes: Vec<String>,
    pub difference: Option<Difference>,
    unwritten: Option<Difference>,
    pub failure: Option<String>,
    pub checked: Checked,
}

fn add_new(list: &mut Vec<String>, text: String) {
    list.extend((!list.contains(&text)).then_some(text));
}

fn may_have_missed(seq: Seq) -> String {
    format!(
        "from call {seq} on, kernels could reach more host memory than was compared at each launch, so they may have \
         missed a change of the CPU's here; to record all of it, hand a kernel a pointer to what the CPU has filled, or \
         wait before the CPU fills it"
    )
}

/// What kernels may have left behind before a checkpoint, and it cannot bring back.
fn lacks_of_checkpoint(trace: &Trace, process: ProcessId) -> BTreeSet<&'static str> {
    let recorded = &trace.facts.processes[process.index()];
    let lacks = |code| {
        let object = object_for(&trace.blobs().code(code).ok()?, &recorded.devices.first()?.target).ok()??;
        let has_heap = hidden_arguments(&object).ok()?.values().flatten().any(|it| it.kind.starts_with("hidden_heap"));
        let calls_pointers = kernel_notes(&object).ok()?.values().any(|notes| notes.may_call_pointers);
        Some([has_heap.then_some(NO_HEAP), calls_pointers.then_some(MOVED_FUNCTIONS)])
    };
    let codes = trace.facts.codes.values().filter(|_| recorded.checkpoint.is_some());
    codes.filter_map(lacks).flatten().flatten().collect()
}

/// Whether the process ended before the recorder's last look at the host memory that it had passed over.
fn is_unaudited(trace: &Trace, process: ProcessId) -> bool {
    let all = &trace.facts.processes[process.index()].circumstances;
    all.contains(&Circumstance::ComparesInPart {}) && !all.iter().any(|it| matches!(it, Circumstance::Exiting { .. }))
}

/// How a process failed, if the command's status does not show that.
fn own_failure(trace: &Trace, process: ProcessId) -> Option<String> {
    let (recorded, outcome) = (&trace.facts.processes[process.index()], trace.facts.end.map(|end| end.outcome));
    let how = match (recorded.ending?, outcome) {
        (Ending::Exited(0), _) | (Ending::Killed, Some(trace::Outcome::Killed(_))) => return None,
        (Ending::Exited(own), Some(trace::Outcome::Exited(status))) if status == i32::from(own) => return None,
        (Ending::Exited(own), _) => format!("failed with status {own}"),
        (Ending::Killed, _) => "crashed or was killed: it ended by a signal".into(),
    };
    Some(format!("in the recording, process {} {how}", recorded.pid))
}

impl Tally {
    pub fn new(doubts: Vec<String>, notes: Vec<String>) -> Self {
        Self {
            checked: Checked { is_whole: doubts.is_empty(), ..Checked::default() },
            doubts,
            notes,
            ..Self::default()
        }
    }

    pub fn doubt(&mut self, text: String) {
        add_new(&mut self.doubts, text);
    }

    pub fn has_difference(&self) -> bool {
        self.difference.is_some()
    }

    pub fn add(&mut self, trace: &Trace, process: ProcessId, outcome: Outcome) -> Result<()> {
        let counts = outcome.counts;
        self.calls += counts.calls;
        self.checked_bytes += counts.checked_bytes;
        self.same_statuses += counts.same_statuses;
        self.same_outputs += counts.same_outputs;
        self.tolerated.add(counts.tolerated);
        if outcome.difference().is_some() {
            trace.facts.caveats.iter().for_each(|text| add_new(&mut self.caveats, text.clone()));
            self.caveats.extend(lacks_of_checkpoint(trace, process).into_iter().map(String::from));
            self.caveats.extend(is_unaudited(trace, process).then(|| UNAUDITED.into()));
            counts.missed_since.into_iter().for_each(|seq| add_new(&mut self.caveats, may_have_missed(seq)));
        }
        let devices = &trace.facts.processes[process.index()].devices;
        self.has_large_bar |= outcome.difference().is_some() && devices.iter().any(|device| device.large_bar);
        self.notes.extend(own_failure(trace, process));
        let (mut fed, mut checked) = (None, Checked::default());
        let keep_first = |first: &mut Option<Difference>, found: Difference| {
            if first.as_ref().is_none_or(|first| found.seq < first.seq) {
                *first = Some(explain(trace, process, found)?);
            }
            anyhow::Ok(())
        };
        for event in outcome.events {
            if let Event::Differs(Difference { seq, .. }) = event
                && with_call(trace, seq, |call| trace.facts.is_in_checkpoint(&call)).unwrap_or(false)
            {
                add_new(
                    &mut self.doubts,
                    format!("the checkpoint cannot be restored here: call {seq} is one of its own"),
                );
            }
            match event {
                Event::Differs(difference) => keep_first(&mut self.difference, difference)?,
                Event::Unwritten(difference) => keep_first(&mut self.unwritten, difference)?,
                Event::Faulted(_) if outcome.expected_fault => {}
                Event::Faulted(seq) => self.fault_excuses.extend(excuse_fault(trace, process, seq)?),
                Event::OtherPage(_) => add_new(&mut self.fault_excuses, MAY_BE_SAME_KERNEL.into()),
                Event::Note(text) => add_new(&mut self.notes, text),
                Event::Doubt(text) => add_new(&mut self.doubts, text),
                Event::Unproven(text) => add_new(&mut self.unproven, text),
                Event::Caveat(text) => add_new(&mut self.caveats, text),
                Event::Reproduced(text) => _ = self.failure.get_or_insert(text),
                Event::Fed(counted) => fed = Some(counted),
                Event::DependsOnFill(fill) => self.depends_on_fill = Some(fill),
                Event::Covered(float, limit) => self.covered_by = Some((float, limit)),
                Event::Checked(found) => checked = found,
                Event::Expects(_)
                | Event::Paused(_)
                | Event::Answers(_)
                | Event::OtherRelease(_)
                | Event::AddressTaken
                | Event::Spared
                | Event::OtherResult(_)
                | Event::Outlasts(_)
                | Event::CannotBeHeld(_)
                | Event::OtherLevel(..)
                | Event::Finished => {}
            }
        }
        self.fed.push(fed);
        self.checked.launches += checked.launches;
        self.checked.is_whole &= checked.is_whole;
        self.checked.observations.extend(checked.observations);
        Ok(())
    }

    /// Takes in whatever speaks against a match in another replay of the same trace.
    pub fn absorb(&mut self, other: Self) {
        other.doubts.into_iter().for_each(|text| add_new(&mut self.doubts, text));
        other.unproven.into_iter().for_each(|text| add_new(&mut self.unproven, text));
        other.caveats.into_iter().for_each(|text| add_new(&mut self.caveats, text));
        other.fault_excuses.into_iter().for_each(|text| add_new(&mut self.fault_excuses, text));
        self.difference = self.difference.take().or(other.difference);
        self.unwritten = self.unwritten.take().or(other.unwritten);
    }

    /// What the other replays have shown of the difference.
    fn diagnosis(&self) -> Vec<String> {
        let Some(difference @ Difference { message: None, .. }) = &self.difference else { return Vec::new() };
        let unwritten = self.depends_on_fill.map(|fill| {
            let inputs = match &difference.bytes {
                Some(ByteDifference { last_kernel: Some(kernel), unwritten_inputs, .. }) if !unwritten_inputs.is_empty() => {
                    format!("; {kernel} was handed {}, which no earlier call had written", unwritten_inputs.join(" and "))
                }
                _ => String::new(),
            };
            format!("the result depends on memory that nothing wrote: it is another with new memory filled with {fill:#04x}{inputs}")
        });
        let covered = self.covered_by.filter(|_| unwritten.is_none()).map(|(assumed, limit)| {
            let numbers = difference.bytes.as_ref().and_then(|bytes| bytes.numbers.as_ref());
            let name = numbers.map_or(assumed.element().name, |numbers| &numbers.element);
            let if_so = if numbers.is_some() { String::new() } else { format!(", if the numbers are {name}") };
            format!("--tolerance {name}:{limit:.0e} would cover every difference that was seen{if_so}")
        });
        let large_bar = self.has_large_bar.then(|| {
            "the recorded GPU has a large BAR, so the CPU could write to device memory directly; a write that the trace \
             does not hold is a possible cause"
                .to_string()
        });
        unwritten.into_iter().chain(covered).chain(large_bar).collect()
    }

    /// The launches of all processes, if each was replayed to its end.
    fn launches(&self) -> Option<Fed> {
        let sum = |a: Fed, b: Fed| Fed {
            can: a.can + b.can,
            cannot: a.cannot + b.cannot,
            at_the_end: a.at_the_end + b.at_the_end,
        };
        self.fed.iter().copied().reduce(|a, b| Some(sum(a?, b?))).flatten()
    }

    pub fn report(mut self, options: &Options) -> Report {
        let (launches, diagnosis) = (self.launches().filter(|_| self.difference.is_none()), self.diagnosis());
        let (doubt, mut causes, mut notes) = (self.doubts.first().cloned(), self.doubts, self.notes);
        notes.extend(diagnosis);
        if self.failure.is_some() { &mut notes } else { &mut causes }.extend(self.cut_off);
        if self.difference.is_some() {
            causes.extend(self.caveats.into_iter().chain(self.fault_excuses))
        } else {
            causes.extend(self.unproven);
            notes.extend(self.caveats)
        }
        let unwritten = self.unwritten.take().filter(|_| self.difference.is_none());
        match &unwritten {
            Some(first) if options.ignore_unwritten => notes.push(format!("bytes that nothing wrote were left out, first in call {}", first.seq)),
            Some(_) => causes.push(
                "the only bytes that differ are ones that nothing wrote here: padding, a half-used buffer, or a kernel that did nothing; \
                 --ignore-unwritten leaves them out"
                    .into(),
            ),
            None => {}
        }
        if causes.is_empty() && self.difference.is_none() && self.failure.is_none() {
            match launches.unwrap_or_default() {
                _ if self.checked_bytes == 0 => {
                    causes.push("nothing was compared: the program read nothing back from the GPU".into())
                }
                Fed { can: 0, cannot: 1.., .. } => causes.push(
                    "no kernel was checked: the program read back nothing that any of them could have written".into(),
                ),
                Fed { at_the_end: 0, .. } => {}
                Fed { at_the_end: 1, .. } => {
                    notes.push("the last launch was not checked: nothing that it could write was read back".into())
                }
                Fed { at_the_end: count, .. } => notes.push(format!(
                    "the last {count} launches were not checked: nothing that they could write was read back"
                )),
            }
        }
        notes.extend(options.tolerance.map(|tolerance| self.tolerated.describe(tolerance)));
        let verdict = match (&self.difference, &self.failure) {
            _ if !causes.is_empty() => Verdict::Incomplete,
            (Some(_), _) => Verdict::Diverged,
            (None, Some(_)) => Verdict::Reproduced,
            (None, None) => Verdict::Match,
        };
        Report {
            verdict,
            level: self.level,
            calls: self.calls,
            checked_bytes: self.checked_bytes,
            checked_launches: launches.map(|fed| fed.can),
            unchecked_launches: launches.map(|fed| fed.cannot),
            same_statuses: self.same_statuses,
            same_outputs: self.same_outputs,
            tolerated: options.tolerance.map(|_| self.tolerated.count),
            largest_error: options.tolerance.map(|_| self.tolerated.largest_error),
            differs_only_where_unwritten: unwritten.is_some(),
            doubt,
            depends_on_fill: self.depends_on_fill.is_some(),
            nan_read_back: None,
            strays: Vec::new(),
            first_difference: self.difference.or(unwritten.filter(|_| !options.ignore_unwritten)),
            failure: self.failure,
            culprit: None,
            rival: None,
            hits: Vec::new(),
            causes,
            notes,
            timing: Vec::new(),
            written: Vec::new(),
        }
    }
}
