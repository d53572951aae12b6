//! Runs launches, with the checks or without. A launch that waits can be set aside while others run.

use crate::checks::{Checker, Findings, GroupNotes, LaunchCheck, Occasion, Watch};
use crate::code::Device;
use crate::group::Grid;
use crate::isa::block::Inexact;
use crate::kernel::{Failure, Kernel, Launch};
use crate::schedule::{Core, Progress, Schedule};

pub struct Machine {
    cores: Vec<Core<GroupNotes>>,
    seed: u64,
    /// With one, launches run on one thread, and in one order.
    pub checker: Option<Checker>,
}

pub struct Running {
    schedule: Schedule<GroupNotes>,
    check: Option<Box<LaunchCheck>>,
}

impl Machine {
    /// `seed` decides the garbage in registers and LDS.
    pub fn new(threads: usize, seed: u64) -> Self {
        Self { cores: (0..threads.max(1)).map(|_| Core::default()).collect(), seed, checker: None }
    }

    /// With an occasion, it is checked. Every launch of one machine must be given the same device.
    pub fn start(
        &mut self,
        launch: &Launch,
        occasion: Option<Occasion>,
        device: &dyn Device,
    ) -> Result<Running, Failure> {
        let kernel = Kernel::prepare(launch, device, &mut self.cores[0].windows)?;
        let check = occasion.map(|occasion| Box::new(LaunchCheck::new(occasion)));
        Ok(Running { schedule: Schedule::new(Grid::new(kernel, self.seed)), check })
    }

    /// Runs it for some milliseconds at the most.
    pub fn advance(&mut self, running: &mut Running, device: &dyn Device) -> Result<Progress, Failure> {
        let Running { schedule, check } = running;
        match self.checker.as_mut().zip(check.as_deref_mut()) {
            Some((checker, check)) => {
                let grid = schedule.grid.clone();
                schedule.advance(&mut self.cores, &mut [Watch::new(checker, check, &grid.kernel)], device)
            }
            None => {
                let mut watchers = vec![(); self.cores.len()];
                schedule.advance(&mut self.cores, &mut watchers, device)
            }
        }
    }

    /// For a launch that was stuck: whether memory is still such that it is.
    pub fn is_still_stuck(&mut self, running: &Running, device: &dyn Device) -> bool {
        running.schedule.stuck(&mut self.cores[0].windows, device).is_some()
    }

    /// What the checks have found in a launch, whether or not it is done.
    pub fn finish(&mut self, running: Running) -> Option<Findings> {
        Some(running.check?.finish(self.checker.as_mut()?))
    }
}

impl Running {
    /// Of whole waves.
    pub fn instructions(&self) -> u64 {
        self.schedule.tally.instructions
    }

    /// How many of its workgroups have ended, and how many it has.
    pub fn groups(&self) -> [u64; 2] {
        [self.schedule.tally.ended_groups, self.schedule.grid.kernel.group_count]
    }

    /// Grows while it sleeps, or reads memory past the caches over and over.
    pub fn waits(&self) -> u64 {
        self.schedule.tally.waits
    }

    /// The first thing that it has done that hardware may do otherwise.
    pub fn inexact(&self) -> Option<Inexact> {
        self.schedule.tally.inexact
    }
}
