//! What executes a trace's calls for a worker.

use crate::protocol::command::{Extent, Goal, Location, Machine};
use crate::protocol::event::Event;
use anyhow::{Error, Result};
use hiptape_formats::checkpoint::Place;
use std::ops::{ControlFlow, Range};

pub trait Executor {
    fn machine(&self) -> Machine;

    /// Replays calls up to the goal, and gives the device of the goal's thread. Or the replay ends, with these events.
    fn run_to(&mut self, goal: Option<Goal>) -> ControlFlow<Vec<Event>, u32>;

    /// Lends the memory, between two runs.
    fn inspect(&mut self, visit: &mut dyn FnMut(&mut dyn Inspect));
}

/// The replayed program's memory, as the commands of the same names reach it.
pub trait Inspect {
    fn alive(&self, around: Option<u64>) -> Vec<Extent>;
    fn arrays(&self) -> Vec<Place>;
    fn read(&mut self, from: Location, offset: u64, bytes: &mut [u8]) -> Result<()>;
    fn fill(&mut self, base: u64, offsets: Range<u64>, byte: u8) -> Result<()>;
    fn room_behind(&mut self, base: u64, limit: u64) -> u64;

    /// Ends the replay after one of those has failed, which may be how a kernel's fault shows.
    fn fail(&mut self, error: &Error) -> !;
}
