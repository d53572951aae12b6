//! Runs the queued work that can run.

use super::check::Place;
use super::engine::Engine;
use super::excuses::of_instruction;
use super::launch::{Flow, Launched};
use super::pace::threads_of;
use super::queue::TaskId;
use super::work::{Dispatch, Exchange, Kind, Work};
use crate::calls::collectives::{Expected, Side};
use crate::worker::executor::Inspect;
use anyhow::{Context, Result, ensure};
use hiptape_emulator::Progress;
use hiptape_formats::api::{Region, Transfer};
use hiptape_formats::bytes::word;
use hiptape_formats::ids::Seq;
use hiptape_state::order::Clock;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// A launch that only polls for so many slices in a row may be waiting for a later call.
const MAX_POLLING_SLICES: u32 = 3;
/// A launch is refused if it would take more than so many times `--timeout`.
const MAX_TIMEOUTS: u32 = 360;
const PIECE: u64 = 1 << 20;
/// Pageable memory of a smaller upload is not worth giving back.
const DISCARD_SIZE: u64 = 16 << 20;

/// The runs of two regions of as many bytes, cut to the same small sizes.
fn pieces(copy: &Transfer) -> impl Iterator<Item = (u64, Range<u64>)> {
    let (mut targets, mut sources, mut to, mut from) = (copy.dst.runs(), copy.src.runs(), 0..0, 0..0);
    std::iter::from_fn(move || {
        if to.is_empty() {
            to = targets.next()?;
        }
        if from.is_empty() {
            from = sources.next()?;
        }
        let len = PIECE.min(to.end - to.start).min(from.end - from.start);
        (to.start, from.start) = (to.start + len, from.start + len);
        Some((to.start - len, from.start - len..from.start))
    })
}

impl Engine {
    pub fn run_ready(&mut self) {
        while self.step(Duration::ZERO) {}
    }

    /// Returns whether that work has finished, or all if no clock is given.
    pub fn wait_for(&mut self, clock: Option<&Clock>) -> bool {
        while !self.queue.has_finished(clock) && (self.step(self.patience()) || self.queue.release_other(clock)) {}
        self.queue.has_finished(clock)
    }

    /// Runs one task, or a slice of one. A launch that was set aside runs if no other can, for up to `patience`.
    /// Returns whether anything ran.
    pub fn step(&mut self, patience: Duration) -> bool {
        let (mut last, mut aside) = (None, None::<(TaskId, Duration)>);
        while let Some(id) = self.queue.next_ready(last) {
            let can_run = match self.queue.task(id).launched.as_deref() {
                Some(Launched { flow: Flow::Aside, quiet, .. }) => {
                    aside = aside.filter(|(_, least)| least <= quiet).or(Some((id, *quiet)));
                    false
                }
                Some(Launched { flow: Flow::Stuck(_), running, .. }) => {
                    !self.machine.is_still_stuck(running, &self.memory.space)
                }
                _ => true,
            };
            if can_run && self.run(id) {
                return true;
            }
            last = Some(id);
        }
        aside.is_some_and(|(id, quiet)| quiet < patience && self.run(id))
    }

    /// Memory has changed, so a launch that got no further may now.
    pub fn wake(&mut self) {
        for id in self.queue.ready().collect::<Vec<_>>() {
            let polling = self.queue.task(id).launched.iter_mut().filter(|launched| launched.polling_slices > 0);
            polling.for_each(|launched| launched.quiet = Duration::ZERO);
        }
    }

    /// Returns false if it has to wait.
    fn run(&mut self, id: TaskId) -> bool {
        let (work, seq) = (self.queue.task(id).work.clone(), self.queue.job(id).seq);
        self.try_run(id, &work).with_context(|| self.name(&work, seq)).unwrap_or_else(|error| self.fail(&error))
    }

    fn try_run(&mut self, id: TaskId, work: &Arc<Work>) -> Result<bool> {
        match work.kind {
            Kind::HostFunction(function) if !self.queue.take_release(function) => return Ok(false),
            Kind::Wait(at, condition) => {
                let bytes = &mut [0; 8][..at.bytes().min(8) as usize];
                self.memory.read(self.memory.on_device(at.base), bytes)?;
                if !condition.is_met_by(word(bytes)) {
                    return Ok(false);
                }
                self.check.iter_mut().for_each(|check| check.races.note_signal());
            }
            _ => {}
        }
        self.reporter.progress().turns.fetch_add(1, Relaxed);
        if !std::mem::replace(&mut self.queue.task(id).has_begun, true) {
            self.announce(id);
        }
        let mut took = None;
        match &work.kind {
            Kind::Launch(dispatch) => match self.advance_launch(id, work, dispatch)? {
                None => return Ok(true),
                spent => took = spent,
            },
            Kind::Copy(copy, variable) => {
                let mut place = |side: Region| match variable.filter(|_| side.base == 0) {
                    Some((symbol, offset)) => {
                        anyhow::Ok(Region { base: self.variable(symbol, work.device)?.saturating_add(offset), ..side })
                    }
                    None => Ok(Region { base: self.memory.on_device(side.base), ..side }),
                };
                let copy = Transfer { dst: place(copy.dst)?, src: place(copy.src)? };
                self.copy(id, &copy)?
            }
            Kind::Fill(region, pattern) => {
                let region = Region { base: self.memory.on_device(region.base), ..*region };
                for run in region.runs() {
                    self.memory.fill(run.clone(), *pattern)?;
                    self.note_written(run);
                }
                self.note_moved(id, None, &region);
            }
            Kind::Collective(exchanges) => {
                exchanges.iter().try_for_each(|it| self.exchange(it, self.queue.job(id).seq))?
            }
            _ => {}
        }
        self.finish(id, took);
        if work.is_on_memory() {
            self.wake();
        }
        Ok(true)
    }

    /// The bytes of a region in pageable memory, as they are now.
    pub fn gather(&mut self, region: &Region) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        for (_, from) in pieces(&Transfer { dst: *region, src: *region }) {
            let known = bytes.len();
            bytes.resize(known + (from.end - from.start) as usize, 0);
            self.memory.read(from.start, &mut bytes[known..])?;
        }
        Ok(bytes)
    }

    fn copy(&mut self, id: TaskId, copy: &Transfer) -> Result<()> {
        let (staged, seq) = (self.queue.task(id).staged.take(), self.queue.job(id).seq);
        let [is_upload, is_to_pageable] = [copy.src, copy.dst].map(|side| self.memory.is_pageable(side.base));
        let is_read_back = is_to_pageable || self.memory.is_on_host(copy.dst.base);
        let (mut staged, mut buffer) = (staged.as_deref(), Vec::new());
        for (to, from) in pieces(copy) {
            let len = from.end - from.start;
            let bytes = match &mut staged {
                Some(staged) => staged.split_off(..len as usize).context("its bytes are missing")?,
                None => {
                    buffer.resize(len as usize, 0);
                    self.memory.read(from.start, &mut buffer).map(|()| &buffer[..])?
                }
            };
            self.memory.write(to, bytes)?;
            self.note_written(to..to + len);
            if !is_upload {
                self.excuses.copied(to, from.clone());
                match (&mut self.check, &mut self.machine.checker) {
                    (Some(check), _) if is_read_back => check.read_back(&mut self.machine, &mut self.codes, from, seq),
                    (_, Some(checker)) => checker.copied(to, from),
                    _ => {}
                }
            }
            self.reporter.progress().turns.fetch_add(1, Relaxed);
        }
        if is_upload && copy.src.bytes() >= DISCARD_SIZE && self.nodes.is_empty() {
            self.memory.addresses.discard(&copy.src.span());
        }
        self.note_moved(id, Some(&copy.src), &copy.dst);
        Ok(())
    }

    fn exchange(&mut self, &Exchange { id, side, ref range }: &Exchange, seq: Seq) -> Result<()> {
        let bytes = self.stored.take((id, side), range, &mut self.blobs)?;
        let bytes = bytes.context("the collective did not finish in the recording, and one rank cannot show why")?;
        let place = self.memory.on_device(range.start);
        if side == Side::Received {
            self.note_written(place..place + bytes.len() as u64);
            return self.memory.write(place, &bytes);
        }
        let mut live = vec![0; bytes.len()];
        self.memory.read(place, &mut live)?;
        self.check.iter_mut().for_each(|check| check.read_back(&mut self.machine, &mut self.codes, range.clone(), seq));
        self.sent.push((Expected { seq, address: range.start, bytes }, live));
        Ok(())
    }

    /// Something other than a kernel has put bytes there that are the same on any machine.
    pub fn note_written(&mut self, range: Range<u64>) {
        self.excuses.set(range.clone(), None);
        self.machine.checker.iter_mut().for_each(|checker| checker.set_written(range.clone(), true));
    }

    fn note_moved(&mut self, id: TaskId, from: Option<&Region>, to: &Region) {
        let runs = |side: &Region| Vec::from_iter(side.runs().filter(|run| !self.memory.is_pageable(run.start)));
        if let Some(check) = &mut self.check {
            let touched = [from.map(runs).unwrap_or_default(), runs(to)];
            check.touched(&self.machine, (self.queue.job(id), id.index), touched, (&self.memory, &self.queue.order));
        }
    }

    fn start_launch(&mut self, id: TaskId, work: &Arc<Work>, dispatch: &Dispatch) -> Result<Box<Launched>> {
        let kernel = self.codes.kernel(dispatch.kernel, work.device, &mut self.memory)?;
        let is_replaced = self.codes.substitute(dispatch.kernel).is_some();
        self.reporter.progress().replaced_launches.fetch_add(is_replaced.into(), Relaxed);
        for loaded in std::mem::take(&mut self.codes.new) {
            self.check.iter_mut().for_each(|check| check.add_unchecked(&mut self.machine, loaded.code.extent.clone()));
        }
        let (compute_units, hostcalls) =
            (self.codes.device(work.device)?.compute_units, &mut |memory: &mut _| self.hostcalls.address(memory));
        let (launch, slot) = self.launcher.lay_out((dispatch, &kernel), compute_units, &mut self.memory, hostcalls)?;
        let job = self.queue.job(id);
        let place = Place { seq: job.seq, work: work.clone(), loaded: kernel.loaded.clone() };
        let occasion = self.check.as_mut().filter(|_| job.is_checked).map(|check| check.occasion(place, slot.start));
        let running = match self.machine.start(&launch, occasion, &self.memory.space) {
            Ok(running) => running,
            Err(failure) => self.fail_launch(id, failure, &kernel, None),
        };
        let (spent, quiet, polling_slices, excuse, written) = Default::default();
        Ok(Box::new(Launched {
            running,
            kernel,
            slot,
            flow: Flow::Running,
            spent,
            quiet,
            polling_slices,
            excuse,
            written,
        }))
    }

    /// Returns how long it took, once it has ended.
    fn advance_launch(&mut self, id: TaskId, work: &Arc<Work>, dispatch: &Dispatch) -> Result<Option<Duration>> {
        let mut launched = match self.queue.task(id).launched.take() {
            Some(launched) => launched,
            None => self.start_launch(id, work, dispatch)?,
        };
        let ([ended_before, _], waits_before, started) =
            (launched.running.groups(), launched.running.waits(), Instant::now());
        let progress = self.machine.advance(&mut launched.running, &self.memory.space);
        let ([ended, groups], took) = (launched.running.groups(), started.elapsed());
        self.follow_touched(id, &mut launched, work);
        let threads = threads_of(&dispatch.grid) * (ended - ended_before) as f64 / groups.max(1) as f64;
        self.load.note(dispatch.kernel, threads, took, self.reporter.progress());
        self.hostcalls.serve(&mut self.memory)?;
        let has_moved = ended > ended_before || matches!(progress, Ok(Progress::Interrupted));
        let polls = !has_moved && launched.running.waits() > waits_before;
        launched.spent += took;
        launched.quiet = if ended > ended_before { Duration::ZERO } else { launched.quiet + took };
        launched.polling_slices = if polls { launched.polling_slices + 1 } else { 0 };
        launched.flow = match progress {
            Err(failure) => self.fail_launch(id, failure, &launched.kernel.clone(), Some(launched)),
            Ok(Progress::Done) => {
                let spent = launched.spent;
                self.end_launch(id, launched);
                return Ok(Some(spent));
            }
            Ok(Progress::Stuck(wait)) if launched.quiet < self.patience() => Flow::Stuck(wait),
            _ if launched.polling_slices >= MAX_POLLING_SLICES || launched.quiet >= self.patience() => Flow::Aside,
            _ => Flow::Running,
        };
        let limit = self.timeout.saturating_mul(MAX_TIMEOUTS).as_secs_f64();
        let whole = launched.spent.as_secs_f64() * groups as f64 / ended.max(1) as f64;
        ensure!(
            ended == 0 || launched.spent < self.timeout || whole < limit,
            "its {groups} workgroups would take {:.1} hours here, and the limit is {MAX_TIMEOUTS} times --timeout",
            whole / 3600.0
        );
        self.queue.task(id).launched = Some(launched);
        Ok(None)
    }

    fn follow_touched(&mut self, id: TaskId, launched: &mut Launched, work: &Work) {
        let (touched, seq) = (self.memory.space.take_touched(), self.queue.job(id).seq);
        if launched.excuse.is_none() {
            let own = launched.running.inexact().map(|inexact| of_instruction(&self.name(work, seq), inexact));
            let stray = |address| {
                format!(
                    "{} touches {address:#x}, which lies in no allocation, so it holds other bytes here",
                    self.name(work, seq)
                )
            };
            let inherited = || touched.read.iter().find_map(|range| self.excuses.within(range)).cloned();
            launched.excuse = own.or_else(|| touched.stray.map(stray)).map(Into::into).or_else(inherited);
        }
        let is_programs =
            |range: &Range<u64>| !self.hostcalls.buffer.contains(&range.start) && !launched.slot.contains(&range.start);
        let written: Vec<_> = touched.written.into_iter().filter(is_programs).collect();
        if !self.queue.job(id).is_checked {
            written
                .iter()
                .for_each(|range| self.machine.checker.iter_mut().for_each(|it| it.set_written(range.clone(), true)));
        }
        launched.written.extend(written);
        if launched.excuse.is_some() {
            std::mem::take(&mut launched.written)
                .iter()
                .for_each(|range| self.excuses.set(range, launched.excuse.clone()));
        }
    }

    /// It may not have come to its end.
    pub fn end_launch(&mut self, id: TaskId, launched: Box<Launched>) {
        let Launched { running, slot, .. } = *launched;
        self.launcher.clear(slot.clone(), &mut self.memory);
        if let Some((check, mut findings)) = self.check.as_mut().zip(self.machine.finish(running)) {
            let touched = [&mut findings.read, &mut findings.written].map(std::mem::take);
            if findings.polls {
                check.races.note_signal();
            }
            check.launch_ended(&mut self.codes, slot.start, findings);
            check.touched(&self.machine, (self.queue.job(id), id.index), touched, (&self.memory, &self.queue.order));
        }
    }
}
