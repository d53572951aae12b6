//! A worker's way to its controller.

use super::executor::Inspect;
use crate::protocol::board::{Board, Progress};
use crate::protocol::command::{Answer, Command, Goal, Pause};
use crate::protocol::event::Event;
use crate::protocol::job::Job;
use crate::protocol::lines;
use anyhow::{Context, Result, ensure};
use rustc_hash::FxHashSet;
use sendfd::RecvWithFd;
use std::fs::File;
use std::io::BufReader;
use std::os::fd::{AsFd, FromRawFd};
use std::os::unix::net::UnixStream;
use std::sync::{Mutex, OnceLock};

pub struct Reporter {
    pub board: Board,
    pub worker: usize,
    events: Mutex<UnixStream>,
    commands: Mutex<BufReader<UnixStream>>,
    topics: Mutex<FxHashSet<String>>,
    /// Why results that are merely rounded otherwise may be the replay's own doing.
    pub other_rounding: OnceLock<&'static str>,
}

impl Reporter {
    /// The controller sends the board's descriptor first, and then the job.
    pub fn connect() -> Result<(Self, Job)> {
        let (socket, mut board) = (UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?), [-1]);
        let received = socket.recv_with_fd(&mut [0], &mut board).map_or(0, |(_, descriptors)| descriptors);
        ensure!(received == 1, "only `hiptape replay` can start a worker");
        // SAFETY: the descriptor has just arrived, so nothing else owns it.
        let board = Board::map(&unsafe { File::from_raw_fd(board[0]) })?;
        let mut commands = BufReader::new(socket.try_clone()?);
        let job: Job = lines::receive(&mut commands).context("the controller sent no job")?;
        let (events, commands) = (socket.into(), commands.into());
        Ok((
            Self {
                board,
                worker: job.worker,
                events,
                commands,
                topics: Mutex::default(),
                other_rounding: OnceLock::new(),
            },
            job,
        ))
    }

    pub fn progress(&self) -> &Progress {
        self.board.progress(self.worker)
    }

    pub fn send(&self, event: Event) {
        lines::send(&self.events.lock().expect("a panic ends the worker"), &event);
    }

    /// Sends only the first event on each topic.
    pub fn send_once(&self, topic: &str, event: impl FnOnce() -> Event) {
        let mut topics = self.topics.lock().expect("a panic ends the worker");
        if !topics.contains(topic) {
            topics.insert(topic.into());
            self.send(event());
        }
    }

    /// Obeys the controller until it says to go on. Returns the new goal, if it gives one.
    pub fn pause(&self, why: Pause, memory: &mut dyn Inspect) -> Option<Goal> {
        let mut commands = self.commands.lock().expect("a panic ends the worker");
        self.send(Event::Paused(why));
        loop {
            let answer = match lines::receive(&mut *commands).unwrap_or(Command::End) {
                Command::GoOn => return None,
                Command::RunTo(goal) => return Some(goal),
                Command::End => self.stop([]),
                Command::Alive { around } => Ok(Answer::Extents(memory.alive(around))),
                Command::Arrays => Ok(Answer::Arrays(memory.arrays())),
                Command::Read { from, offset, len } => {
                    // SAFETY: the controller asks one worker at a time, and waits for the answer.
                    memory.read(from, offset, unsafe { &mut *self.board.window(len) }).map(|()| Answer::Done)
                }
                Command::Fill { base, offsets, byte } => memory.fill(base, offsets, byte).map(|()| Answer::Done),
                Command::RoomBehind { base, limit } => Ok(Answer::Room(memory.room_behind(base, limit))),
            };
            self.send(Event::Answers(answer.unwrap_or_else(|error| memory.fail(&error))));
        }
    }

    /// Ends the worker at once: the GPU may be stuck, and other threads may be inside HIP.
    pub fn stop(&self, events: impl IntoIterator<Item = Event>) -> ! {
        events.into_iter().chain([Event::Finished]).for_each(|event| self.send(event));
        // SAFETY: neither call has a precondition. The flush is for what kernels printed.
        unsafe {
            libc::fflush(std::ptr::null_mut());
            libc::_exit(0)
        }
    }
}
