//! Shows memory and operations to the controller, and host memory to its judge.

use super::engine::Engine;
use super::queue::TaskId;
use super::work::{Kind, NO_TEXTURES};
use crate::protocol::command::{Extent, Location, Operation, Pause};
use crate::protocol::event::Event;
use crate::worker::executor::Inspect;
use crate::worker::host_bytes::device::{Advance, Device};
use crate::worker::lookup::{Launch, Lookup};
use crate::worker::memory::addresses::Addresses;
use anyhow::{Context, Error, Result};
use hiptape_formats::checkpoint::Place;
use hiptape_formats::ids::Seq;
use std::ops::Range;
use std::time::Duration;

/// A kernel that polls for so long is taken to wait for the bytes that the CPU is about to write.
const POLLING_TIME: Duration = Duration::from_secs(1);

impl Engine {
    pub fn pause(&mut self, why: Pause) {
        self.reporter.pause(why, self);
    }

    /// Which of its job's operations a task belongs to, if any: its own, or that of the whole job.
    fn operation_of(&self, id: TaskId) -> Option<Option<usize>> {
        let job = self.queue.job(id);
        let is_whole = job.is_graph && !self.manner.unrolls_graphs;
        let is_shown = is_whole || job.tasks[id.index].work.is_on_memory();
        (self.manner.steps && is_shown).then_some((!is_whole).then_some(id.index))
    }

    /// A task is about to run.
    pub fn announce(&mut self, id: TaskId) {
        let job = self.queue.job(id);
        let Some(key) = self.operation_of(id).filter(|key| !job.operations.contains_key(key)) else { return };
        let (task, seq) = (&job.tasks[id.index], job.seq);
        let all = key.map_or(&job.tasks[..], |index| &job.tasks[index..=index]).iter().map(|task| &task.work);
        let dispatches = all.clone().filter_map(|work| work.dispatch());
        let launches: Vec<_> =
            dispatches.map(|it| Launch { kernel: Some(it.kernel), args: it.arguments.clone() }).collect();
        let moves: Vec<_> =
            all.filter(|it| matches!(it.kind, Kind::Copy(..) | Kind::Fill(..))).map(|it| it.action).collect();
        let lookup = Lookup { addresses: &self.memory.addresses, state: &self.follower.state };
        let [count, unfinished] = self.operations;
        let operation = Operation {
            number: count + 1,
            seq,
            described_by: if key.is_some() { task.work.described_by } else { seq },
            node: key.and(task.node),
            is_whole_graph: key.is_none(),
            device: task.work.device,
            is_alone: unfinished == 0,
            ..lookup.operation(&launches, &moves, &mut self.signatures, self.trace)
        };
        self.operations = [count + 1, unfinished + 1];
        self.queue.job_mut(id).operations.insert(key, count + 1);
        self.pause(Pause::Before(operation));
    }

    /// A task has run. If it was a launch, that took so long.
    pub fn finish(&mut self, id: TaskId, took: Option<Duration>) {
        let key = self.operation_of(id).filter(|key| key.is_some() || self.queue.job(id).is_last(id.index));
        let job = self.queue.job_mut(id);
        job.spent += took.unwrap_or_default();
        let (number, seq) = (key.and_then(|key| job.operations.remove(&key)), job.seq);
        let spent = number.map(|_| std::mem::take(&mut job.spent).as_nanos() as u64);
        self.queue.finish(id);
        if let Some(number) = number {
            self.operations[1] -= 1;
            let is_alone = self.operations == [number, 0];
            let time_ns = spent.filter(|&ns| is_alone && self.manner.times && ns > 0);
            self.pause(Pause::After { finished: vec![(number, true)], seq, is_alone, time_ns });
        }
    }

    pub fn note_upload(&mut self, range: Range<u64>) {
        let start = self.memory.on_device(range.start);
        if !self.memory.is_pageable(start) {
            self.note_written(start..start.saturating_add(range.end - range.start));
            self.wake();
        }
    }

    /// The program may have seen these bytes of host memory change, with no wait.
    pub fn note_change(&mut self, range: Range<u64>, seq: Seq) {
        if let Some(check) = &mut self.check {
            check.read_back(&mut self.machine, &mut self.codes, range, seq);
            check.races.note_host_change();
        }
        self.wake();
    }
}

impl Device for Engine {
    fn addresses(&self) -> &Addresses {
        &self.memory.addresses
    }

    fn addresses_mut(&mut self) -> &mut Addresses {
        &mut self.memory.addresses
    }

    fn read(&mut self, address: u64, bytes: &mut [u8]) -> Result<()> {
        self.memory.read(self.memory.on_device(address), bytes)
    }

    fn write(&mut self, address: u64, bytes: &[u8]) -> Result<()> {
        self.memory.write(self.memory.on_device(address), bytes)
    }

    fn advance(&mut self) -> Advance {
        match self.step(POLLING_TIME) {
            true => Advance::More,
            false if self.queue.is_empty() => Advance::Done,
            false => {
                // It gets those bytes next.
                self.wake();
                Advance::Stuck
            }
        }
    }

    fn catch_up(&mut self) {
        self.run_ready();
        self.wait_for(Some(&self.due.clone()));
    }

    fn excuse(&self, address: u64) -> Option<String> {
        let start = self.memory.on_device(address);
        let inexact = self
            .excuses
            .within(&(start..start.saturating_add(1)))
            .map(|excuse| format!("the CPU may differ from a GPU here: {excuse}"));
        let is_behind = !self.queue.has_finished(Some(&self.due));
        inexact.or_else(|| is_behind.then(|| format!("work was still waiting here: {}", self.obstacle())))
    }
}

impl Inspect for Engine {
    fn alive(&self, around: Option<u64>) -> Vec<Extent> {
        self.lookup().alive(around)
    }

    fn arrays(&self) -> Vec<Place> {
        Vec::new()
    }

    fn read(&mut self, from: Location, offset: u64, bytes: &mut [u8]) -> Result<()> {
        let start = match from {
            Location::Memory(address) => self.memory.on_device(address),
            Location::Array(_) => anyhow::bail!(NO_TEXTURES),
            Location::Variable { code, name, device, .. } => self
                .codes
                .variable(code, &name, device, &mut self.memory)
                .with_context(|| format!("cannot read {name}"))?,
        };
        self.memory.read(start + offset, bytes)?;
        self.memory.addresses.moved_back().translate(bytes, (start + offset).wrapping_neg() as usize % 8, 8);
        Ok(())
    }

    fn fill(&mut self, base: u64, offsets: Range<u64>, byte: u8) -> Result<()> {
        let start = self.memory.on_device(base);
        self.memory.fill(start + offsets.start..start + offsets.end, u64::from_ne_bytes([byte; 8]))
    }

    fn room_behind(&mut self, base: u64, limit: u64) -> u64 {
        self.memory.room_behind(base, limit).unwrap_or(0)
    }

    fn fail(&mut self, error: &Error) -> ! {
        let doubt = format!("the replay on the CPU stopped at call {}: {error:#}", self.reporter.progress().seq());
        self.stop(vec![Event::Doubt(doubt)], false)
    }
}
