//! Runs workers to their end, and accounts for those that crash or hang.

use super::client::{Client, Paused, Resume};
use super::outcome::Outcome;
use crate::protocol::board::{Board, Progress};
use crate::protocol::command::{Answer, Command, Pause};
use crate::protocol::difference::Difference;
use crate::protocol::event::Event;
use crate::protocol::failure::{Failure, is_crash};
use crate::protocol::job::Job;
use crate::protocol::level::Called;
use crate::protocol::lines;
use anyhow::Result;
use hiptape_formats::ids::Seq;
use rustix::fs::{MemfdFlags, memfd_create};
use sendfd::SendWithFd;
use std::fs::File;
use std::io::BufReader;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::{self, Child, ExitStatus};
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::mpsc;
use std::time::{Duration, Instant};

const PERSONALITY_DEFAULT: u64 = 0;
const POLL: Duration = Duration::from_millis(50);
/// A call that returned in the recording gets at least this long: starting HIP on a busy machine is slow.
const MIN_TIMEOUT_OF_FINISHED: Duration = Duration::from_secs(60);
/// A library may have to compile and time its kernels, which it had done long before the recording.
const MIN_TIMEOUT_OF_LIBRARY: Duration = Duration::from_secs(20 * 60);
/// An early estimate of the time that is left can be too long by this factor.
const ESTIMATES_SLACK: u32 = 20;
/// The cause of a replay that its deadline ended.
pub const OUT_OF_TIME: &str = "there was not enough time";

struct Worker {
    child: Child,
    socket: UnixStream,
    answers: mpsc::Receiver<Answer>,
    events: Vec<Event>,
    failure: Option<Failure>,
    /// It has stopped, and waits for the others to: they may use its memory.
    stopped: Option<Pause>,
    was_ended: bool,
    is_finished: bool,
    has_ended: bool,
}

/// Runs the jobs at the same time, each for its client. `start` makes the command that runs [`crate::work`].
pub fn supervise(
    jobs: &[Job],
    clients: &mut [impl Client],
    start: &dyn Fn(&Job) -> process::Command,
    show_progress: &mut dyn FnMut(Seq, Duration),
) -> Result<Vec<Outcome>> {
    // SAFETY: it takes a number. Workers inherit it, so their layouts differ even where that has been turned off.
    unsafe { libc::personality(PERSONALITY_DEFAULT) };
    // The wheel runs on glibc 2.17, which lacks this function.
    let file = File::from(memfd_create("board", MemfdFlags::CLOEXEC)?);
    let board = Board::map(&file)?;
    let (sender, receiver) = mpsc::channel();
    let workers = jobs.iter().map(|job| Worker::start(start(job), job, &file, sender.clone()));
    let mut workers = workers.collect::<Result<Vec<_>>>()?;

    let (mut turns, mut moved_at, mut shown_at) = (0, Instant::now(), Instant::now());
    while workers.iter().any(|worker| !worker.has_ended) {
        let received = receiver.recv_timeout(POLL).ok();
        let has_paused = matches!(received, Some((_, Some(Event::Paused(_)))));
        match received {
            Some((index, Some(Event::Paused(pause @ Pause::Stopped { .. })))) => workers[index].stopped = Some(pause),
            Some((index, Some(Event::Paused(pause)))) => {
                let command = workers[index].consult(&mut clients[index], pause, &board);
                lines::send(&workers[index].socket, &command);
            }
            Some((index, Some(event))) => workers[index].take(event),
            Some((index, None)) => {
                workers[index].end(board.progress(index))?;
                board.progress(index).next_time.store(u64::MAX, Release);
            }
            None => {}
        }
        if workers.iter().all(|worker| worker.stopped.is_some() || worker.has_ended) {
            let consult =
                |(worker, client): (&mut Worker, _)| worker.stopped.take().map(|it| worker.consult(client, it, &board));
            let commands: Vec<_> = workers.iter_mut().zip(&mut *clients).map(consult).collect();
            for (worker, command) in workers.iter().zip(commands) {
                command.iter().for_each(|command| lines::send(&worker.socket, command));
            }
            moved_at = Instant::now();
        }
        for (worker, _) in workers.iter_mut().zip(&*clients).filter(|(_, client)| client.is_cancelled()) {
            (worker.was_ended, worker.is_finished) = (true, true);
            worker.child.kill()?;
        }
        if shown_at.elapsed() >= POLL {
            shown_at = Instant::now();
            show_progress(board.progress(0).seq(), Duration::from_millis(board.progress(0).left_ms.load(Relaxed)));
        }
        let now = (0..jobs.len()).map(|index| board.progress(index).turns.load(Relaxed)).sum();
        // A worker reads the whole trace before it says what it expects, which takes as long as it takes.
        if std::mem::replace(&mut turns, now) != now
            || has_paused
            || workers.iter().any(|worker| worker.failure.is_none() && !worker.has_ended)
        {
            moved_at = Instant::now();
        }
        for (job, worker) in jobs.iter().zip(&mut workers).filter(|(_, worker)| worker.stopped.is_none()) {
            worker.check_stall(board.progress(job.worker), moved_at.elapsed(), job)?;
            worker.check_deadline(board.progress(job.worker), job)?;
        }
    }
    let outcome = |(index, worker): (usize, Worker)| Outcome {
        events: worker.events,
        counts: board.progress(index).counts(),
        expected_fault: worker.failure.is_some_and(|failure| failure.involves_gpu()),
        was_ended: worker.was_ended,
        client: index,
    };
    let outcomes: Vec<_> = workers.into_iter().enumerate().map(outcome).collect();
    clients.iter_mut().zip(&outcomes).for_each(|(client, outcome)| client.ended(outcome));
    Ok(outcomes)
}

impl Worker {
    /// `events` gets each with the worker's number, and `None` once it has gone.
    fn start(
        mut command: process::Command,
        job: &Job,
        board: &File,
        events: mpsc::Sender<(usize, Option<Event>)>,
    ) -> Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        let child = command.stdin(OwnedFd::from(theirs)).spawn()?;
        socket.send_with_fd(&[0], &[board.as_raw_fd()])?;
        lines::send(&socket, job);
        let ((answered, answers), mut reader, index) =
            (mpsc::channel(), BufReader::new(socket.try_clone()?), job.worker);
        std::thread::spawn(move || {
            while let Some(event) = lines::receive(&mut reader) {
                match event {
                    Event::Answers(answer) => _ = answered.send(answer),
                    event => _ = events.send((index, Some(event))),
                }
            }
            _ = events.send((index, None));
        });
        let (events, failure, stopped, was_ended, is_finished, has_ended) = Default::default();
        Ok(Self { child, socket, answers, events, failure, stopped, was_ended, is_finished, has_ended })
    }

    fn take(&mut self, event: Event) {
        match event {
            _ if self.is_finished => {}
            Event::Expects(failure) => self.failure = Some(*failure),
            Event::Finished => self.is_finished = true,
            event => self.events.push(event),
        }
    }

    /// Lends the paused worker to its client, and returns how that wants it to go on.
    fn consult(&mut self, client: &mut impl Client, pause: Pause, board: &Board) -> Command {
        match client
            .paused(pause, &mut Paused { socket: &self.socket, answers: &self.answers, board, events: &self.events })
        {
            Ok(Resume::GoOn) => return Command::GoOn,
            Ok(Resume::RunTo(goal)) => return Command::RunTo(goal),
            Ok(Resume::End(events)) => {
                self.events.extend(events);
                self.was_ended = true;
            }
            // It has ended by itself, and says why.
            Err(error) if error.downcast_ref() == Some(&mpsc::RecvTimeoutError::Disconnected) => {}
            Err(error) => self.events.push(Event::Doubt(format!("the replay stopped: {error:#}"))),
        }
        Command::End
    }

    fn end(&mut self, progress: &Progress) -> Result<()> {
        let status = self.child.wait()?;
        if !self.is_finished {
            let release = |event: &Event| if let Event::OtherRelease(it) = event { Some(it.clone()) } else { None };
            let release = self.events.iter().find_map(release).filter(|_| progress.fault(None).is_none());
            let events = crash(status, &self.failure.clone().unwrap_or_default(), progress);
            if let (Some(release), [Event::Differs(_)]) = (release, &events[..]) {
                self.events.push(Event::Doubt(format!("the crash may be this release's own: {release}")));
            }
            self.events.extend(events);
        }
        (self.is_finished, self.has_ended) = (true, true);
        Ok(())
    }

    fn check_deadline(&mut self, progress: &Progress, job: &Job) -> Result<()> {
        let Some(deadline) = job.options.deadline.filter(|_| !self.is_finished) else { return Ok(()) };
        let needed = Duration::from_millis(progress.left_ms.load(Relaxed)) / ESTIMATES_SLACK;
        if deadline.saturating_duration_since(Instant::now()) > needed {
            return Ok(());
        }
        self.events.push(Event::Doubt(OUT_OF_TIME.into()));
        self.is_finished = true;
        Ok(self.child.kill()?)
    }

    fn check_stall(&mut self, progress: &Progress, still_for: Duration, job: &Job) -> Result<()> {
        let timeout = job.options.hang_timeout;
        let least = if job.called == Called::Hip { MIN_TIMEOUT_OF_FINISHED } else { MIN_TIMEOUT_OF_LIBRARY };
        let Some(failure) = self.failure.as_ref().filter(|_| !self.is_finished) else { return Ok(()) };
        let is_stuck_as_recorded =
            progress.stuck_calls.load(Relaxed) > 0 && progress.next_time.load(Relaxed) == u64::MAX;
        // Work that was slow in the recording is given time here too.
        let limit = match is_stuck_as_recorded {
            true => timeout.saturating_add(Duration::from_nanos(failure.longest_wait_ns).saturating_mul(3)),
            false => {
                timeout.max(least).saturating_add(Duration::from_nanos(failure.longest_stretch_ns).saturating_mul(10))
            }
        };
        if still_for < limit {
            return Ok(());
        }
        self.events.push(match failure.hang().filter(|_| is_stuck_as_recorded) {
            Some(call) => {
                Event::Reproduced(format!("call {} ({}) hangs again: no progress for {limit:.0?}", call.seq, call.name))
            }
            None => Event::Doubt(format!(
                "no progress for {limit:.0?} at call {}; if the GPU is only slow, raise --timeout",
                progress.seq()
            )),
        });
        self.is_finished = true;
        Ok(self.child.kill()?)
    }
}

fn crash(status: ExitStatus, failure: &Failure, progress: &Progress) -> Vec<Event> {
    let seq = progress.seq();
    let unfinished = failure.unfinished.iter().find(|call| call.seq == seq && progress.stuck_calls.load(Relaxed) > 0);
    let differs = |replayed| {
        let recorded =
            failure.crash.map_or("no crash".into(), |signal| format!("a crash with signal {signal} elsewhere"));
        Difference { seq, what: "outcome".into(), recorded, replayed, ..Difference::default() }
    };
    let died_alike = |signal| failure.crash == Some(signal) || failure.has_unknown_signal && is_crash(signal);
    vec![match (status.signal(), unfinished) {
        (Some(libc::SIGABRT), _) if let Some(fault) = progress.fault(None) => {
            return failure.weigh_fault(seq, fault, differs(format!("{fault}, and the process crashed with signal 6")));
        }
        (Some(signal), Some(call)) if died_alike(signal) && failure.fault.page.is_none() => {
            Event::Reproduced(format!("call {seq} ({}) crashed again with signal {signal}", call.name))
        }
        (Some(signal), _) if is_crash(signal) && progress.turns.load(Relaxed) > 0 => {
            Event::Differs(differs(format!("the process crashed with signal {signal}, and no kernel had failed")))
        }
        _ => Event::Doubt(format!("the replay ended at call {seq} with {status}")),
    }]
}
