//! Runs work in the order of a job's sequence.

use super::engine::Engine;
use crate::protocol::event::Event;
use crate::protocol::sequence::{Spot, Stage, WorkId};
use anyhow::{Context, Result};

impl Engine {
    /// Runs the work that is due at a spot, a piece at a time.
    pub fn release(&mut self, spot @ (seq, stage): Spot) -> Result<()> {
        let Some(holds) = &mut self.holds else { return Ok(()) };
        let due = holds.take_due(spot);
        if stage == Stage::Work && holds.waits_for(seq) {
            self.run_alone(WorkId { seq, described_by: seq });
        }
        for work in due {
            self.run_ready();
            let is_it = |&id: &_| {
                let job = self.queue.job(id);
                job.seq == work.seq && job.tasks[id.index].work.described_by == work.described_by
            };
            let id = self.queue.ready().find(is_it);
            let id = id.with_context(|| format!("the work of call {} cannot run yet", work.seq))?;
            self.queue.task(id).is_held = false;
            self.run_alone(work);
        }
        Ok(())
    }

    /// Ends the replay if the work needs other work in order to end.
    fn run_alone(&mut self, work: WorkId) {
        let is_running = |this: &Self| {
            let mut ready = this.queue.ready().map(|id| (this.queue.job(id), id.index));
            ready.any(|(job, index)| job.seq == work.seq && job.tasks[index].launched.is_some())
        };
        self.run_ready();
        while is_running(self) {
            if !self.step(self.holds.as_ref().map(|holds| holds.patience).unwrap_or_default()) {
                self.stop(vec![Event::Outlasts(work)], false);
            }
        }
        self.run_ready();
    }
}
