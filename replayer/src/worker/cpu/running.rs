//! Runs the queued work that can run.

use super::engine::Engine;
use super::launch::{Flow, Launched};
use super::queue::TaskId;
use super::work::{Kind, Work};
use crate::worker::executor::Inspect;
use anyhow::{Context, Result};
use hiptape_formats::api::{Region, Transfer};
use hiptape_formats::bytes::word;
use hiptape_state::order::Clock;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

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
            if can_run && !self.queue.task(id).is_held && self.run(id) {
                return true;
            }
            last = Some(id);
        }
        aside.is_some_and(|(id, quiet)| quiet < patience && self.run(id))
    }

    /// Memory has changed, so a launch that got no further may now.
    pub fn wake(&mut self) {
        let ready: Vec<_> = if std::mem::take(&mut self.may_poll) { self.queue.ready().collect() } else { Vec::new() };
        for id in ready {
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
}
