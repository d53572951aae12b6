//! Runs a launch a slice at a time, within its limits.

use super::check::Place;
use super::engine::Engine;
use super::excuses::of_instruction;
use super::launch::{Flow, Launched};
use super::pace::threads_of;
use super::queue::TaskId;
use super::work::{Dispatch, Work};
use anyhow::{Result, ensure};
use hiptape_emulator::Progress;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// A launch that only polls for so many slices in a row may be waiting for a later call.
const MAX_POLLING_SLICES: u32 = 3;
/// A launch is refused if it would take more than so many times `--timeout`.
const MAX_TIMEOUTS: u32 = 360;

impl Engine {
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
    pub fn advance_launch(&mut self, id: TaskId, work: &Arc<Work>, dispatch: &Dispatch) -> Result<Option<Duration>> {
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
        self.may_poll |= polls;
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
            let signals = findings.signals;
            check.launch_ended(&mut self.codes, slot.start, findings);
            check.touched(&self.machine, (self.queue.job(id), id.index), touched, (&self.memory, &self.queue.order));
            if signals {
                check.races.note_flag();
            }
        }
    }
}
