//! The client that carries out a run's experiments on one worker.

use super::guard::Zone;
use super::hand_over::{Buffer, hand_over};
use super::log;
use super::log::{Measure, Record};
use super::nan::Nans;
use super::setup::Setup;
use crate::controller::client::{Client, Paused, Resume};
use crate::controller::outcome::{Outcome, any};
use crate::controller::report::Culprit;
use crate::protocol::board::Counts;
use crate::protocol::command::{Goal, Location, Machine, Operation, Pause};
use crate::protocol::difference::Difference;
use crate::protocol::event::Event;
use anyhow::{Context, Result};
use hiptape_formats::ids::{ProcessId, Seq};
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
    nans: Vec<Nans>,
    zones: Vec<Zone>,
}

/// What a lab has found and made.
#[derive(Default)]
pub struct Yield {
    pub finding: Option<Finding>,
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
    pub counts: Counts,
}

pub struct Lab<'a> {
    setup: &'a Setup,
    process: ProcessId,
    log: Option<File>,
    stops_reached: usize,
    /// By their operations' numbers.
    unfinished: BTreeMap<u64, Probe>,
    pub yielded: Yield,
}

impl Client for Lab<'_> {
    fn paused(&mut self, pause: Pause, worker: &mut Paused) -> Result<Resume> {
        match pause {
            Pause::Ready(machine) => {
                if self.setup.checksums || self.setup.read_backs || self.setup.timing {
                    let (file, path) = tempfile::NamedTempFile::new_in(&self.setup.folder)?.keep()?;
                    (self.log, self.yielded.log) = (Some(file), Some(Log { process: self.process, path, machine }));
                }
                return Ok(self.next_goal().map_or(Resume::GoOn, Resume::RunTo));
            }
            Pause::Stopped { device } => return self.stopped(device, worker),
            Pause::Before(operation) => {
                let probe = self.probe(operation, worker)?;
                self.unfinished.insert(probe.operation.number, probe);
            }
            Pause::After { finished, seq, is_alone, time_ns } => {
                let probes = finished.into_iter().filter_map(|(number, was_taken)| {
                    self.unfinished.remove(&number).filter(|probe| was_taken && !probe.operation.kernels.is_empty())
                });
                for probe in probes.collect::<Vec<_>>() {
                    *if is_alone { &mut self.yielded.alone } else { &mut self.yielded.together } += 1;
                    if let Some(difference) = self.inspect(&probe, is_alone, time_ns, worker)? {
                        let Operation { seq: first, described_by, .. } = probe.operation;
                        let or_up_to = (!is_alone).then_some(seq);
                        let culprit = Some(Culprit { seq: first, described_by, or_up_to, ..Culprit::default() });
                        self.yielded.finding =
                            Some(Finding { difference: Difference { seq: first, ..difference }, culprit });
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
    pub fn new(setup: &'a Setup, process: ProcessId) -> Self {
        Self { setup, process, log: None, stops_reached: 0, unfinished: BTreeMap::new(), yielded: Yield::default() }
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
        let (mut nans, mut zones) = (Vec::new(), Vec::new());
        for extent in &operation.handed {
            nans.extend(self.setup.nan.map(|search| Nans::of(worker, extent, search)).transpose()?);
        }
        for extent in operation.handed.iter().filter(|_| self.setup.guard.is_some() && operation.is_alone) {
            let zone = Zone::behind(extent, worker)?;
            self.yielded.without_room += u64::from(zone.is_none());
            zones.extend(zone);
        }
        Ok(Probe { operation, nans, zones })
    }

    fn inspect(
        &self,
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
            for zone in &probe.zones {
                if let Some(overrun) = zone.check(worker)? {
                    return Ok(Some(overrun));
                }
            }
        }
        for (extent, before) in handed.iter().zip(&probe.nans) {
            if worker.still_has(extent)?
                && let Some(new) = before.first_new(worker, extent)?
            {
                return Ok(Some(new));
            }
        }
        Ok(None)
    }
}
