//! What experiments yield, and what that does to the verdict.

use super::setup::Setup;
use super::snapshot::Buffer;
use crate::controller::explain::{name_of_call, symbol_name, with_call};
use crate::controller::supervisor::Outcome;
use crate::controller::verdict::Tally;
use crate::protocol::difference::Difference;
use crate::protocol::event::Event;
use anyhow::Result;
use hiptape_formats::ids::{ProcessId, Seq};
use hiptape_formats::trace::{Device, Trace};
use serde::{Deserialize, Serialize};
use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// The operation that an experiment points at.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Culprit {
    pub seq: Seq,
    /// The call that holds its arguments, which is another one for a graph's node.
    pub described_by: Seq,
    /// It could not be waited for by itself, so any operation up to this one may be to blame.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub or_up_to: Option<Seq>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kernel: Option<String>,
    /// That call with its arguments, for the caller to fill in. Until then it is the function's name.
    pub call: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finding {
    pub difference: Difference,
    pub culprit: Option<Culprit>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Yield {
    Finding(Box<Finding>),
    Log(Log),
    /// The stop was reached, and this is what was asked for, in that order.
    Buffers(Vec<Buffer>),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Log {
    pub process: ProcessId,
    #[serde(with = "crate::protocol::any_path")]
    pub path: PathBuf,
    pub devices: Vec<Device>,
    pub hip_version: String,
}

/// Counters on the board, so that they outlive a runtime that aborts.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Gauges<T = AtomicU64> {
    /// How many operations have not been seen to finish. The first of them, the call that described it, and the last.
    pub pending: T,
    pub first: T,
    pub first_described_by: T,
    pub last: T,
    /// Launches that were waited for by themselves, and those that could not be.
    pub alone: T,
    pub together: T,
    pub without_room: T,
    pub unrolled: T,
    pub replaced: T,
}

impl Gauges {
    pub fn read(&self) -> Gauges<u64> {
        let Self { pending, first, first_described_by, last, alone, together, without_room, unrolled, replaced } = self;
        let [pending, first, first_described_by, last, alone, together, without_room, unrolled, replaced] =
            [pending, first, first_described_by, last, alone, together, without_room, unrolled, replaced]
                .map(|gauge| gauge.load(Relaxed));
        Gauges { pending, first, first_described_by, last, alone, together, without_room, unrolled, replaced }
    }
}

#[derive(Default)]
pub struct Results {
    pub finding: Option<Finding>,
    pub logs: Vec<Log>,
    pub buffers: Option<Vec<Buffer>>,
    /// What was running when the replay failed.
    suspect: Option<Culprit>,
    readings: Vec<Gauges<u64>>,
}

impl Results {
    pub fn note_end(&mut self, outcome: &Outcome) {
        let Gauges { pending, first, first_described_by, last, .. } = outcome.gauges;
        let is_failure = |event: &Event| matches!(event, Event::Reproduced(_) | Event::Faulted(_));
        if pending > 0 && outcome.events.iter().any(is_failure) {
            self.suspect.get_or_insert(Culprit {
                seq: Seq(first),
                described_by: Seq(first_described_by),
                or_up_to: (pending > 1).then_some(Seq(last)),
                ..Culprit::default()
            });
        }
        self.readings.push(outcome.gauges);
    }

    pub fn add(&mut self, yielded: Yield) {
        match yielded {
            Yield::Finding(new) => {
                if self.finding.as_ref().is_none_or(|old| new.difference.seq < old.difference.seq) {
                    self.finding = Some(*new);
                }
            }
            Yield::Log(log) => self.logs.push(log),
            Yield::Buffers(buffers) => self.buffers = Some(buffers),
        }
    }

    pub fn sum(&self, reading: impl Fn(&Gauges<u64>) -> u64) -> u64 {
        self.readings.iter().map(reading).sum()
    }

    /// Says what was done and found. A finding takes the place of the first difference.
    pub fn weigh(mut self, trace: &Trace, setup: &Setup, tally: &mut Tally) -> Result<Option<Culprit>> {
        if tally.calls > 0 {
            self.say_what_was_done(setup, tally);
        }
        let mut culprit = self.suspect.take();
        if let Some(Finding { mut difference, culprit: blamed }) = self.finding {
            difference.call = name_of_call(trace, difference.seq)?;
            if let Some(Difference { seq, call, .. }) = tally.difference.replace(difference) {
                tally.notes.push(format!("the replay also differs from the recording, first at call {seq} ({call})"));
            }
            culprit = blamed;
        }
        if let Some(culprit) = &mut culprit {
            culprit.call = name_of_call(trace, culprit.described_by)?;
            culprit.kernel = with_call(trace, culprit.described_by, |call| symbol_name(trace, &call))?;
            let found = tally.difference.as_mut().filter(|difference| difference.message.is_some());
            if let Some(bytes) = found.and_then(|difference| difference.bytes.as_mut()) {
                (bytes.last_kernel, bytes.last_kernel_seq) = (culprit.kernel.clone(), Some(culprit.seq));
            }
        }
        Ok(culprit)
    }

    fn say_what_was_done(&self, setup: &Setup, tally: &mut Tally) {
        let (alone, together) = (self.sum(|readings| readings.alone), self.sum(|readings| readings.together));
        if setup.waits() && self.finding.is_none() && self.suspect.is_none() {
            tally.notes.push("each operation was waited for, which can hide a race between streams".into());
            if let Some(search) = setup.nan {
                let what = if search.infinities { "NaN or infinity" } else { "NaN" };
                tally.notes.push(format!("no new {what} was found after {} launches", alone + together));
            }
            if setup.guard.is_some() {
                tally.notes.push(format!("no write past an allocation's end was found after {alone} launches"));
            }
        }
        if together > 0 {
            let text = format!("{together} launches could not be waited for by themselves, since a stream was held up");
            match setup.guard {
                Some(_) => tally.unproven.push(text + ", and were not guarded"),
                None => tally.notes.push(text),
            }
        }
        if setup.graphs_as_launches {
            let count = self.sum(|readings| readings.unrolled);
            tally.notes.push(format!("launches of graphs that were run node by node: {count}"));
        }
        match self.sum(|readings| readings.replaced) {
            _ if setup.substitutes.is_empty() => {}
            0 => tally.unproven.push("the kernel that was to be replaced never ran".into()),
            count => tally.notes.push(format!("launches that ran a replacement, and not the recorded kernel: {count}")),
        }
    }
}
