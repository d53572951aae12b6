//! `--reorder`: forces other legal orders on a trace's work, to find two operations whose order changes a result.
//!
//! The orders are worked out here, from the trace. A worker only runs one of them, a piece of work at a time.

mod branches;
mod host;
mod items;
mod runs;
mod schedules;
mod search;
mod timeline;

use super::lab::Finding;
use super::results::{Results, name};
use super::setup::Setup;
use crate::controller::attempts::Replay;
use crate::controller::report::{Culprit, Report};
use crate::controller::verdict::Tally;
use crate::protocol::difference::Difference;
use anyhow::Result;
use hiptape_formats::ids::{ProcessId, Seq};
use hiptape_formats::signature::Signature;
use hiptape_formats::trace::Trace;
use items::{Item, Kind, Party};
use runs::Key;
use search::{Halt, Pair, Progress, REPEATS, Search, Variation};
use std::time::Instant;
use timeline::{Lessons, Timeline};

pub struct Reordered {
    pub dependence: Dependence,
    pub replays: u32,
    /// What was tried, and what could not be.
    pub notes: Vec<String>,
}

/// How a trace's results depend on the order of its work.
#[derive(Debug)]
pub enum Dependence {
    /// Each order that was tried gave the same.
    None,
    /// Each of two orders repeated its own result, and the two differ.
    Race(Box<Race>),
    /// The result of this call varies in one order, or only in its last digits.
    Varies { seq: Seq, message: String },
    /// Why there is no answer.
    Unknown(String),
}

#[derive(Debug)]
pub struct Race {
    /// It was queued first.
    pub first: Culprit,
    /// It can overtake the first. With `is_with_host`, this is the call before which the CPU wrote.
    pub second: Culprit,
    pub is_with_host: bool,
    /// The call whose result changes, or `None` if the GPU faults in one of the orders.
    pub result: Option<Seq>,
    pub message: String,
}

impl Replay<'_> {
    /// No replay starts after the deadline. An error means that the trace is unreadable.
    pub fn reorder(&mut self, deadline: Option<Instant>) -> Result<Reordered> {
        Ok(self.search_orders(deadline)?.0)
    }

    /// The same with no deadline, as the report of an experiment.
    pub fn report_orders(&mut self) -> Result<Report> {
        let (Reordered { dependence, mut notes, .. }, tally) = self.search_orders(None)?;
        let mut tally = match tally {
            Some(tally) => tally,
            None => self.steer(&Default::default(), &|_| ())?.0,
        };
        tally.notes.append(&mut notes);
        let (mut results, mut rival) = (Results::default(), None);
        let found = |seq, what: &str, message, culprit| {
            let difference = Difference { seq, what: what.into(), message: Some(message), ..Difference::default() };
            Some(Finding { difference, culprit })
        };
        match dependence {
            Dependence::None => {}
            Dependence::Race(race) => {
                results.finding = found(race.first.seq, "race", race.message, Some(race.first));
                rival = Some(race.second);
            }
            Dependence::Varies { seq, message } => results.finding = found(seq, "varies", message, None),
            Dependence::Unknown(why) => tally.doubt(why),
        }
        let culprit = results.weigh(self.trace, &Setup::default(), &mut tally)?;
        Ok(Report { culprit, rival, ..tally.report(&self.options) })
    }

    fn search_orders(&mut self, deadline: Option<Instant>) -> Result<(Reordered, Option<Tally>)> {
        let (trace, pid, mut lessons, mut replays) = (self.trace, self.options.pid, Lessons::default(), 0);
        let is_chosen = |process: &ProcessId| pid.is_none_or(|pid| trace.facts.processes[process.index()].pid == pid);
        let processes = std::collections::BTreeSet::from_iter(trace.facts.threads.iter().map(|thread| thread.process));
        loop {
            let timeline = Timeline::of(trace, processes.iter().copied().filter(is_chosen), &lessons)?;
            let mut progress = Progress { replays, ..Progress::default() };
            let found = Search { replay: self, timeline: &timeline, deadline, progress: &mut progress }.find();
            replays = progress.replays;
            let dependence = match found {
                Ok(Some(pair)) => Dependence::Race(Box::new(race(trace, &timeline, &pair)?)),
                Ok(None) => without_race(&progress, trace),
                Err(Halt::Failed(error)) => return Err(error),
                Err(Halt::OutOfTime) => Dependence::Unknown(match progress.suspect {
                    Some(key) => format!(
                        "{} changed with the order, but the time ran out before the cause was found",
                        subject(key)
                    ),
                    None => "the time ran out before each order was tried".into(),
                }),
                Err(Halt::Outlasted(work)) => {
                    let known = lessons.spinning.len();
                    lessons.spinning.extend(timeline.kernels_of(work));
                    if lessons.spinning.len() > known {
                        continue;
                    }
                    Dependence::Unknown(format!(
                        "the work of call {} does not end by itself; if it is only slow, raise --timeout",
                        work.seq
                    ))
                }
                Err(Halt::Refused(_)) if !std::mem::replace(&mut lessons.graphs_stay_whole, true) => continue,
                Err(Halt::Refused(work)) => {
                    Dependence::Unknown(format!("the work of call {} cannot be delayed", work.seq))
                }
            };
            let notes = notes(trace, &timeline, &lessons, &progress, &dependence);
            return Ok((Reordered { dependence, replays, notes }, progress.tally));
        }
    }
}

fn subject(key: Key) -> String {
    match key {
        Key::Fault => "whether the GPU faults".into(),
        Key::Block(seq, _) => format!("what the program has read back by call {seq}"),
    }
}

fn without_race(progress: &Progress, trace: &Trace) -> Dependence {
    if let Some((&key, variation)) = progress.varying.first_key_value() {
        let seq = if let Key::Block(seq, _) = key { seq } else { Seq(trace.call_count().saturating_sub(1)) };
        let how = match variation {
            Variation::InOneOrder => {
                "varies even with the work in one order, as with float atomics, a clock or a race inside a kernel"
            }
            Variation::InLastDigits => {
                "varies with the order of the work, but only in the last digits of floats, as with float atomics"
            }
        };
        return Dependence::Varies { seq, message: format!("{} {how}", subject(key)) };
    }
    match (&progress.doubt, &progress.tally) {
        (Some(doubt), _) => Dependence::Unknown(doubt.clone()),
        (_, Some(tally)) if tally.checked_bytes == 0 && tally.failure.is_none() => {
            Dependence::Unknown("no result could show a race: nothing that the program read back was compared".into())
        }
        _ => Dependence::None,
    }
}

fn race(trace: &Trace, timeline: &Timeline, pair: &Pair) -> Result<Race> {
    let describe = |item: &Item| {
        let work = item.work();
        let mut culprit = Culprit { seq: work.seq, described_by: work.described_by, ..Culprit::default() };
        name(trace, &mut culprit)?;
        let kernel = match timeline.kernels_of(work) {
            [only] => {
                trace.facts.symbols.get(only).map(|symbol| format!("kernel {}", Signature::of(&symbol.name).short))
            }
            _ => None,
        };
        let (what, seq) = (kernel.unwrap_or_else(|| culprit.call.clone()), work.seq);
        let text = match item.kind {
            Kind::HostWrite => format!("the CPU's write before call {seq}"),
            Kind::Reuse => format!("the reuse of pooled memory by {what} (call {seq})"),
            _ if work.described_by != seq => {
                format!("{what} (the node of call {}, launched by call {seq})", work.described_by)
            }
            _ => format!("{what} (call {seq})"),
        };
        anyhow::Ok((culprit, text))
    };
    let [first, second] = [pair.first, pair.second].map(|id| &timeline.items[id]);
    let (is_with_host, (first, one), (second, other)) =
        (second.kind == Kind::HostWrite, describe(first)?, describe(second)?);
    let (result, effect) = match pair.key {
        Key::Block(seq, _) => (Some(seq), format!("{} depends on which comes first", subject(pair.key))),
        Key::Fault if pair.faults_as_queued => (None, "the GPU faults if they come in that order".into()),
        Key::Fault => (None, "the GPU faults if the second comes first".into()),
    };
    Ok(Race { first, second, is_with_host, result, message: format!("nothing orders {one} and {other}, and {effect}") })
}

fn notes(
    trace: &Trace,
    timeline: &Timeline,
    lessons: &Lessons,
    progress: &Progress,
    found: &Dependence,
) -> Vec<String> {
    let count = |is_it: fn(&&Party) -> bool| progress.delayed.iter().filter(is_it).count();
    let [streams, branches] = [count(|it| matches!(it, Party::Stream(_))), count(|it| matches!(it, Party::Branch(_)))];
    let replays = progress.replays;
    let mut notes = Vec::new();
    match found {
        Dependence::Race(_) => {
            let times = REPEATS + 1;
            return vec![format!("each of the two orders gave its own result {times} times; the search took {replays} replays")];
        }
        Dependence::None if progress.delayed.is_empty() => {
            notes.push("no work was found that other work or the CPU can overtake".into())
        }
        _ => notes.push(format!(
            "no race was found in {replays} replays; streams that were delayed: {streams}; branches of graphs: {branches}"
        )),
    }
    if let count @ 1.. = timeline.loose_calls {
        notes.push(format!(
            "calls whose work was not reordered, since a host function, a wait for a value, a kernel that spins, a capture or another process was involved: {count}"
        ));
    }
    if let count @ 1.. = timeline.signalling_calls {
        notes.push(format!(
            "calls whose work was not delayed, since the CPU may poll what it writes, or it is a large upload: {count}"
        ));
    }
    let symbols = lessons.spinning.iter().filter_map(|kernel| trace.facts.symbols.get(kernel));
    let spinning = std::collections::BTreeSet::from_iter(symbols.map(|symbol| Signature::of(&symbol.name).short));
    if !spinning.is_empty() {
        let names = Vec::from_iter(spinning).join(", ");
        notes.push(format!("taken to spin, for not ending by itself: {names}; if that is only slow, raise --timeout"));
    }
    if let count @ 1.. = timeline.unsplit_graphs {
        notes.push(format!("launches of graphs whose branches could not each be delayed: {count}"));
    }
    notes
}
