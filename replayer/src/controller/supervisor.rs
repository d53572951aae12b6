//! Runs workers to their end, and accounts for those that crash or hang.

use crate::experiments::results::Gauges;
use crate::protocol::board::{Board, Counts, Progress};
use crate::protocol::difference::Difference;
use crate::protocol::event::Event;
use crate::protocol::failure::Failure;
use crate::protocol::job::Job;
use crate::protocol::level::Called;
use anyhow::Result;
use hiptape_formats::ids::Seq;
use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::mpsc;
use std::time::{Duration, Instant};

const PERSONALITY_DEFAULT: u64 = 0;
const POLL: Duration = Duration::from_millis(50);
/// A call that returned in the recording gets at least this long: starting HIP on a busy machine is slow.
const MIN_TIMEOUT_OF_FINISHED: Duration = Duration::from_secs(60);
/// A library may have to compile and time its kernels, which it had done long before the recording.
const MIN_TIMEOUT_OF_LIBRARY: Duration = Duration::from_secs(20 * 60);

#[derive(Default)]
pub struct Outcome {
    pub events: Vec<Event>,
    pub counts: Counts,
    /// The recorded process ended in a GPU fault.
    pub expected_fault: bool,
    pub gauges: Gauges<u64>,
}

impl Outcome {
    pub fn difference(&self) -> Option<&Difference> {
        self.events.iter().find_map(|event| if let Event::Differs(found) = event { Some(found) } else { None })
    }
}

pub fn first_difference(outcomes: &[Outcome]) -> Option<&Difference> {
    outcomes.iter().filter_map(Outcome::difference).min_by_key(|difference| difference.seq)
}

pub fn any(outcomes: &[Outcome], is_it: impl Fn(&Event) -> bool) -> bool {
    outcomes.iter().flat_map(|outcome| &outcome.events).any(is_it)
}

struct Worker {
    child: Child,
    events: Vec<Event>,
    failure: Option<Failure>,
    is_finished: bool,
    has_ended: bool,
}

/// Runs the jobs at the same time. `start` makes the command that runs [`crate::work`] on its next argument.
pub fn supervise(
    jobs: &[Job],
    start: &dyn Fn(&Job) -> Command,
    show_progress: &mut dyn FnMut(Seq),
) -> Result<Vec<Outcome>> {
    // SAFETY: it takes a number. Workers inherit it, so their layouts differ even where that has been turned off.
    unsafe { libc::personality(PERSONALITY_DEFAULT) };
    let file = tempfile::tempfile()?;
    let board = Board::map(&file)?;
    let (sender, receiver) = mpsc::channel();
    let mut workers = Vec::new();
    for job in jobs {
        let mut child =
            start(job).arg(serde_json::to_string(job)?).stdin(file.try_clone()?).stdout(Stdio::piped()).spawn()?;
        let (lines, sender, index) =
            (BufReader::new(child.stdout.take().expect("piped above")).lines(), sender.clone(), job.worker);
        std::thread::spawn(move || {
            let events = lines.map_while(Result::ok).filter_map(|line| serde_json::from_str::<Event>(&line).ok());
            events.map(Some).chain([None]).for_each(|event| _ = sender.send((index, event)));
        });
        workers.push(Worker { child, events: Vec::new(), failure: None, is_finished: false, has_ended: false });
    }

    let (mut turns, mut moved_at) = (0, Instant::now());
    while workers.iter().any(|worker| !worker.has_ended) {
        match receiver.recv_timeout(POLL) {
            Ok((index, Some(event))) => workers[index].take(event),
            Ok((index, None)) => {
                workers[index].end(board.progress(index))?;
                board.progress(index).next_time.store(u64::MAX, Release);
            }
            Err(_) => show_progress(board.progress(0).seq()),
        }
        let now = (0..jobs.len()).map(|index| board.progress(index).turns.load(Relaxed)).sum();
        // A worker reads the whole trace before it says what it expects, which takes as long as it takes.
        if std::mem::replace(&mut turns, now) != now
            || workers.iter().any(|worker| worker.failure.is_none() && !worker.has_ended)
        {
            moved_at = Instant::now();
        }
        for (job, worker) in jobs.iter().zip(&mut workers) {
            worker.check_stall(board.progress(job.worker), moved_at.elapsed(), job)?;
        }
    }
    let outcome = |(index, worker): (usize, Worker)| Outcome {
        events: worker.events,
        counts: board.progress(index).counts(),
        expected_fault: worker.failure.is_some_and(|failure| failure.involves_gpu()),
        gauges: board.progress(index).gauges.read(),
    };
    Ok(workers.into_iter().enumerate().map(outcome).collect())
}

impl Worker {
    fn take(&mut self, event: Event) {
        match event {
            _ if self.is_finished => {}
            Event::Expects(failure) => self.failure = Some(*failure),
            Event::Finished => self.is_finished = true,
            event => self.events.push(event),
        }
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
    vec![match (status.signal(), unfinished) {
        (Some(libc::SIGABRT), _) if let Some(fault) = progress.fault(None) => {
            return failure.weigh_fault(seq, fault, differs(format!("{fault}, and the process crashed with signal 6")));
        }
        (Some(signal), Some(call)) if failure.crash == Some(signal) && failure.fault.page.is_none() => {
            Event::Reproduced(format!("call {seq} ({}) crashed again with signal {signal}", call.name))
        }
        (Some(signal), _) if crate::protocol::failure::is_crash(signal) && progress.turns.load(Relaxed) > 0 => {
            Event::Differs(differs(format!("the process crashed with signal {signal}, and no kernel had failed")))
        }
        _ => Event::Doubt(format!("the replay ended at call {seq} with {status}")),
    }]
}
