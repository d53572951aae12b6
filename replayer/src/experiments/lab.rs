//! The client that carries out a run's experiments on one worker.

use super::guard::Zone;
use super::hand_over::{Buffer, hand_over};
use super::log;
use super::log::{Measure, Record};
use super::nan::hunt::{Caught, Hunt};
use super::outputs::{Compared, Comparer};
use super::pools::{Pools, Watched};
use super::setup::Setup;
use super::writes::{self, Part, Writes};
use crate::calls::clues::Clues;
use crate::controller::client::{Client, Paused, Resume};
use crate::controller::outcome::{Outcome, any};
use crate::controller::report::Culprit;
use crate::protocol::board::Counts;
use crate::protocol::command::{Goal, Location, Machine, Operation, Pause, Stop};
use crate::protocol::difference::Difference;
use crate::protocol::event::Event;
use anyhow::{Context, Result};
use hiptape_formats::ids::{ProcessId, Seq};
use hiptape_formats::trace::Trace;
use std::collections::BTreeMap;
use std::fs::File;
use std::path::PathBuf;
use xxhash_rust::xxh3::Xxh3;

pub struct Log {
    pub process: ProcessId,
    pub path: PathBuf,
    pub machine: Machine,
}

#[derive(Clone, Debug)]
pub struct Finding {
    pub difference: Difference,
    pub culprit: Option<Culprit>,
}

/// An operation, and how things were before it.
struct Probe {
    operation: Operation,
    parts: Vec<Part>,
    /// Another launch was unfinished at some time during it.
    has_company: bool,
    zones: Vec<Zone>,
    in_pools: Watched,
}

/// What a lab has found and made.
#[derive(Default)]
pub struct Yield {
    pub finding: Option<Finding>,
    pub caught: Caught,
    pub compared: Compared,
    pub log: Option<Log>,
    /// For each stop that was reached, what was asked for, in that order.
    pub buffers: Vec<Vec<Buffer>>,
    /// What was running when the replay failed.
    pub suspect: Option<Culprit>,
    /// Launches that were waited for by themselves, and those that could not be.
    pub alone: u64,
    pub together: u64,
    /// Allocations that could not be guarded.
    pub without_room: u64,
    pub warnings: Vec<(Culprit, String)>,
    pub counts: Counts,
}

pub struct Lab<'a> {
    setup: &'a Setup,
    process: ProcessId,
    log: Option<File>,
    stops_reached: usize,
    /// By their operations' numbers.
    unfinished: BTreeMap<u64, Probe>,
    writes: Option<Writes<'a>>,
    hunt: Option<Hunt<'a>>,
    comparer: Option<Comparer<'a>>,
    pools: Option<Pools<'a>>,
    yielded: Yield,
}

impl Client for Lab<'_> {
    fn paused(&mut self, pause: Pause, worker: &mut Paused) -> Result<Resume> {
        match pause {
            Pause::Ready(machine) => {
                if self.setup.checksums || self.setup.read_backs || self.setup.timing {
                    let (file, path) = tempfile::NamedTempFile::new_in(&self.setup.folder)?.keep()?;
                    (self.log, self.yielded.log) = (Some(file), Some(Log { process: self.process, path, machine }));
                }
                let last = self.setup.until.as_ref().filter(|it| it.node.is_some()).and_then(|it| it.goals.last());
                return Ok(last.copied().or(self.next_goal()).map_or(Resume::GoOn, Resume::RunTo));
            }
            // The graph has run without its node having been alone.
            Pause::Stopped { .. } if self.setup.until.as_ref().is_some_and(|until| until.node.is_some()) => {
                return Ok(Resume::End(vec![Event::Unproven("the node could not be run by itself".into())]));
            }
            Pause::Stopped { device } => return self.stopped(device, worker),
            Pause::Before(operation) => {
                if operation.is_alone && self.is_at_node(&operation, Stop::Before) {
                    self.stopped(operation.device, worker)?;
                }
                let probe = self.probe(operation, worker)?;
                self.unfinished.insert(probe.operation.number, probe);
            }
            Pause::After { finished, seq, is_alone, time_ns } => {
                for (number, was_taken) in finished {
                    let Some(probe) = self.unfinished.remove(&number).filter(|_| was_taken) else { continue };
                    if is_alone && self.is_at_node(&probe.operation, Stop::After) {
                        return self.stopped(probe.operation.device, worker);
                    }
                    if self.finish(probe, seq, is_alone, time_ns, worker)? {
                        return Ok(Resume::End(Vec::new()));
                    }
                }
            }
            Pause::Results { seq, ranges } => {
                for range in ranges {
                    let hash = hash(worker, (Location::Memory(range.start), 0), range.end - range.start)?;
                    self.log(seq, seq, Measure::ReadBack { address: range.start, hash })?;
                }
            }
        }
        Ok(Resume::GoOn)
    }

    fn ended(&mut self, outcome: &Outcome) {
        let has_failed =
            any(std::slice::from_ref(outcome), |it| matches!(it, Event::Reproduced(_) | Event::Faulted(_)));
        let mut running = self.unfinished.values().map(|probe| &probe.operation).filter(|_| has_failed);
        self.yielded.suspect = running.next().map(|first| Culprit {
            seq: first.seq,
            described_by: first.described_by,
            or_up_to: running.next_back().map(|last| last.seq),
            ..Culprit::default()
        });
        self.yielded.counts = outcome.counts;
    }
}

fn hash(worker: &mut Paused, from: (Location, u64), len: u64) -> Result<u64> {
    let mut hasher = Xxh3::new();
    worker.read(from, len, &mut |_, piece| hasher.update(piece))?;
    Ok(hasher.digest())
}

impl<'a> Lab<'a> {
    /// There are `clues` if the setup follows writes.
    pub fn new(setup: &'a Setup, trace: &'a Trace, process: ProcessId, clues: Option<&'a Clues>) -> Self {
        Self {
            setup,
            process,
            log: None,
            stops_reached: 0,
            unfinished: BTreeMap::new(),
            writes: clues.map(|clues| Writes::new(trace, process, clues)),
            hunt: setup.nan.as_ref().map(|plan| Hunt::new(trace, plan)),
            comparer: setup.outputs.as_ref().map(Comparer::new),
            pools: setup.guard.map(|_| Pools::new(trace, process)),
            yielded: Yield::default(),
        }
    }

    pub fn end(self) -> Yield {
        let (caught, compared) = (self.hunt.map(Hunt::end), self.comparer.map(|comparer| comparer.compared));
        let warnings = self.pools.into_iter().flat_map(|pools| pools.warnings.into_values()).collect();
        Yield { warnings, caught: caught.unwrap_or_default(), compared: compared.unwrap_or_default(), ..self.yielded }
    }

    /// Whether the next stop is of this kind, and at the graph's node that an operation is.
    fn is_at_node(&self, operation: &Operation, stop: fn(Seq) -> Stop) -> bool {
        let node = self.setup.until.as_ref().and_then(|until| until.node);
        node == Some(operation.described_by) && self.next_goal().is_some_and(|goal| goal.stop == stop(operation.seq))
    }

    fn next_goal(&self) -> Option<Goal> {
        self.setup.until.as_ref()?.goals.get(self.stops_reached).copied()
    }

    fn stopped(&mut self, device: u32, worker: &mut Paused) -> Result<Resume> {
        let (until, goal) = self.setup.until.as_ref().zip(self.next_goal()).context("there is no stop")?;
        if self.process == until.process {
            let earlier = self.yielded.buffers.last().map_or(&[][..], Vec::as_slice);
            let buffers = hand_over(until, earlier, device, &self.setup.folder, worker)?;
            self.yielded.buffers.push(buffers);
        }
        self.stops_reached += 1;
        let end = || Resume::End(vec![Event::Unproven(format!("the replay stopped {}, as asked", goal.stop))]);
        Ok(self.next_goal().map_or_else(end, Resume::RunTo))
    }

    fn log(&self, seq: Seq, described_by: Seq, measure: Measure) -> Result<()> {
        let record = Record { seq, described_by, measure };
        self.log.iter().try_for_each(|file| log::append(file, &record)).context("cannot write to the temporary folder")
    }

    fn probe(&mut self, operation: Operation, worker: &mut Paused) -> Result<Probe> {
        let (mut zones, mut has_company) = (Vec::new(), false);
        if !operation.kernels.is_empty() {
            for other in self.unfinished.values_mut().filter(|other| !other.operation.kernels.is_empty()) {
                (other.has_company, has_company) = (true, true);
            }
        }
        let is_looked_at = self.hunt.as_ref().is_none_or(|hunt| hunt.looks_at(&operation));
        let writes = self.writes.as_mut().filter(|_| is_looked_at);
        let parts = writes.map(|writes| writes.before(&operation, worker)).transpose()?.unwrap_or_default();
        for extent in operation.handed.iter().filter(|_| self.setup.guard.is_some() && operation.is_alone) {
            let zone = Zone::behind(extent, worker)?;
            self.yielded.without_room += u64::from(zone.is_none());
            zones.extend(zone);
        }
        let pools = self.pools.as_mut().filter(|_| operation.is_alone);
        let in_pools = pools.map(|pools| pools.before(&operation, worker)).transpose()?.unwrap_or_default();
        Ok(Probe { operation, parts, has_company, zones, in_pools })
    }

    /// Looks at an operation that had finished by call `seq`. Returns whether the replay is to end.
    fn finish(
        &mut self,
        probe: Probe,
        seq: Seq,
        is_alone: bool,
        time_ns: Option<u64>,
        worker: &mut Paused,
    ) -> Result<bool> {
        let Operation { seq: first, described_by, .. } = probe.operation;
        let is_launch = !probe.operation.kernels.is_empty();
        let mut culprit = Culprit { seq: first, described_by, ..Culprit::default() };
        if is_launch {
            *if is_alone { &mut self.yielded.alone } else { &mut self.yielded.together } += 1;
            if let Some(difference) = self.inspect(&probe, is_alone, time_ns, worker)? {
                let difference = Difference { seq: first, ..difference };
                self.yielded.finding = Some(Finding { difference, culprit: Some(culprit) });
                return Ok(true);
            }
        }
        let (Probe { operation, parts, has_company, .. }, Some(writes)) = (probe, &mut self.writes) else {
            return Ok(false);
        };
        let written = parts.into_iter().filter_map(|part| writes.after(part, is_alone, worker).transpose());
        let mut written = written.collect::<Result<Vec<_>>>()?;
        if let Some(comparer) = self.comparer.as_mut().filter(|_| is_launch) {
            return Ok(comparer.take(&operation, &written, has_company));
        }
        let Some(hunt) = self.hunt.as_mut().filter(|hunt| hunt.looks_at(&operation)) else { return Ok(false) };
        if is_launch {
            culprit.or_up_to = has_company.then_some(seq);
            hunt.after_kernel(&operation, culprit, &mut written, writes);
        }
        for moved in &operation.moves {
            let mut ranges = [&moved.from, &moved.to].into_iter().filter(|range| !is_alone && !range.is_empty());
            if ranges.try_fold(true, |is_there, range| anyhow::Ok(is_there && writes::is_alive(worker, range)?))? {
                hunt.after_move(first, moved, worker)?;
            }
        }
        Ok(hunt.is_over())
    }

    fn inspect(
        &mut self,
        probe: &Probe,
        is_alone: bool,
        time_ns: Option<u64>,
        worker: &mut Paused,
    ) -> Result<Option<Difference>> {
        let Operation { seq, described_by, node, ref kernels, ref handed, is_whole_graph, .. } = probe.operation;
        if is_alone {
            if let Some(ns) = time_ns {
                self.log(
                    seq,
                    described_by,
                    Measure::Time { kernel: kernels[0].filter(|_| !is_whole_graph), node, ns },
                )?;
            }
            if let Some(kernel) = kernels[0].filter(|_| self.setup.checksums && node.is_some()) {
                self.log(seq, described_by, Measure::Node(kernel))?;
            }
            for extent in handed.iter().filter(|_| self.setup.checksums) {
                let (address, buffer) = (extent.recorded.start, extent.name.clone());
                let hash = hash(worker, extent.location(), extent.size())?;
                self.log(seq, described_by, Measure::Checksum { address, buffer, hash })?;
            }
            if let Some(pools) = &mut self.pools
                && let Some(overrun) = pools.after(&probe.in_pools, &probe.operation, worker)?
            {
                return Ok(Some(overrun));
            }
            for zone in &probe.zones {
                if let Some(overrun) = zone.check(worker)? {
                    return Ok(Some(overrun));
                }
            }
        }
        Ok(None)
    }
}
