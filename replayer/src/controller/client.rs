//! What steers a replay: it is told of each pause, may look at the worker's memory, and says how to go on.

use super::outcome::Outcome;
use crate::protocol::board::{Board, WINDOW_SIZE};
use crate::protocol::command::{Answer, Command, Extent, Goal, Location, Pause};
use crate::protocol::event::Event;
use crate::protocol::lines;
use anyhow::{Context, Result, bail};
use hiptape_formats::checkpoint::Place;
use std::ops::Range;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::Receiver;
use std::time::Duration;

/// No one answer takes this long on a GPU that still works.
const ANSWER_TIME: Duration = Duration::from_secs(120);

/// There is one for each worker.
pub trait Client {
    fn paused(&mut self, pause: Pause, worker: &mut Paused) -> Result<Resume>;

    /// Is asked while the worker runs, which is killed if so.
    fn is_cancelled(&self) -> bool {
        false
    }

    fn ended(&mut self, _outcome: &Outcome) {}
}

/// A plain replay.
impl Client for () {
    fn paused(&mut self, _: Pause, _: &mut Paused) -> Result<Resume> {
        Ok(Resume::GoOn)
    }
}

pub enum Resume {
    GoOn,
    RunTo(Goal),
    /// With these among the worker's events.
    End(Vec<Event>),
}

/// Is handed each piece of memory with its offset.
pub type Visit<'a> = &'a mut dyn FnMut(u64, &[u8]);

/// A worker that waits for commands.
pub struct Paused<'a> {
    pub socket: &'a UnixStream,
    pub answers: &'a Receiver<Answer>,
    pub board: &'a Board,
    /// What it has reported so far.
    pub events: &'a [Event],
}

impl Paused<'_> {
    fn ask(&mut self, command: Command) -> Result<Answer> {
        lines::send(self.socket, &command);
        self.answers.recv_timeout(ANSWER_TIME).context("the worker does not answer")
    }

    /// The allocation that a recorded address lies in, or all of them by their addresses.
    pub fn alive(&mut self, around: Option<u64>) -> Result<Vec<Extent>> {
        let Answer::Extents(extents) = self.ask(Command::Alive { around })? else { bail!("the worker is out of step") };
        Ok(extents)
    }

    pub fn arrays(&mut self) -> Result<Vec<Place>> {
        let Answer::Arrays(arrays) = self.ask(Command::Arrays)? else { bail!("the worker is out of step") };
        Ok(arrays)
    }

    pub fn still_has(&mut self, extent: &Extent) -> Result<bool> {
        Ok(self.alive(Some(extent.base))?.contains(extent))
    }

    /// In pieces whose size any number's size divides.
    pub fn read(&mut self, (from, start): (Location, u64), len: u64, visit: Visit) -> Result<()> {
        for offset in (0..len).step_by(WINDOW_SIZE) {
            let len = WINDOW_SIZE.min((len - offset) as usize);
            self.ask(Command::Read { from: from.clone(), offset: start + offset, len })?;
            // SAFETY: no worker writes there until it is asked again.
            visit(offset, unsafe { &*self.board.window(len) });
        }
        Ok(())
    }

    pub fn fill(&mut self, base: u64, offsets: Range<u64>, byte: u8) -> Result<()> {
        self.ask(Command::Fill { base, offsets, byte }).map(drop)
    }

    pub fn room_behind(&mut self, base: u64, limit: u64) -> Result<u64> {
        let Answer::Room(room) = self.ask(Command::RoomBehind { base, limit })? else {
            bail!("the worker is out of step")
        };
        Ok(room)
    }
}
