//! Decides when windows begin and end and when checkpoints are taken, and tells the user what stood in the way.

use crate::control::{Mailbox, Reply, Request};
use crate::sink::Sink;
use crate::spacing::Spacing;
use bytesize::ByteSize;
use hiptape_channel::{Allowance, CheckpointStep, Moment, Obstacle, Plan, Session, now};
use hiptape_formats::ids::ProcessId;
use rustc_hash::FxHashSet;
use std::fs::File;
use std::io::Result;
use std::path::PathBuf;
use std::thread::JoinHandle;
use std::time::Duration;

/// After a window's end, the calls that are open get this long to return, and their work to be reported.
const GRACE_NS: u64 = 200_000_000;
/// While `--max-size` needs a checkpoint and none comes, it is asked for this often.
const REMINDER_NS: u64 = 100_000_000;

pub struct Policy<'a> {
    session: &'a Session,
    plan: Plan,
    origin: u64,
    path: PathBuf,
    mailbox: &'a Mailbox,
    last_request: u64,
    /// It is served after the next round, which brings all calls that were made before it.
    request: Option<(Request, Reply)>,
    spacing: Option<Spacing>,
    /// `--max-size` may ask for a round from then on.
    next_urgent_ns: u64,
    has_told_of_spacing: bool,
    /// The processes whose windows have yet to begin.
    outside: FxHashSet<ProcessId>,
    has_begun: bool,
    has_been_late: bool,
    has_any_ended: bool,
    /// When the trace is to say that it is whole, since each process so far has ended its window.
    cut_ns: Option<u64>,
    closes_ns: Option<u64>,
    waiting_for_close: Vec<Reply>,
    saving: Vec<JoinHandle<()>>,
}

fn spelled(ns: u64) -> String {
    match ns as f64 / 1e9 {
        seconds @ ..0.1 => format!("{:.1} ms", seconds * 1e3),
        seconds @ ..100.0 => format!("{seconds:.1} s"),
        seconds => format!("{:.0} min", seconds / 60.0),
    }
}

impl<'a> Policy<'a> {
    pub fn new(session: &'a Session, origin: u64, path: PathBuf, mailbox: &'a Mailbox) -> Self {
        let plan = session.steering().plan();
        Self {
            session,
            origin,
            path,
            mailbox,
            last_request: 0,
            request: None,
            cut_ns: None,
            spacing: plan.keep.map(|keep| Spacing::new(keep.as_nanos() as u64)),
            next_urgent_ns: 0,
            has_told_of_spacing: false,
            outside: FxHashSet::default(),
            has_begun: plan.start.is_none(),
            has_been_late: false,
            has_any_ended: false,
            closes_ns: None,
            waiting_for_close: Vec::new(),
            saving: Vec::new(),
            plan,
        }
    }

    fn now_ns(&self) -> u64 {
        now() - self.origin
    }

    fn time_of(moment: &Option<Moment>) -> Option<u64> {
        if let Some(Moment::Time(time)) = moment { Some(time.as_nanos() as u64) } else { None }
    }

    /// How long it has nothing to do, unless a process or the user says something.
    pub fn idle_time(&self) -> Duration {
        if self.request.is_some() {
            return Duration::ZERO;
        }
        let (times, now_ns) = ([&self.plan.start, &self.plan.stop].map(Self::time_of), self.now_ns());
        let all = times.into_iter().chain([self.closes_ns, self.spacing.as_ref().map(Spacing::next_ns)]).flatten();
        Duration::from_nanos(all.filter_map(|time| time.checked_sub(now_ns)).min().unwrap_or(u64::MAX))
    }

    /// Follows a round of the collector's. Returns whether the window has ended, and the trace with it.
    pub fn tick(&mut self, sink: &mut Sink) -> Result<bool> {
        let (steering, now_ns) = (self.session.steering(), self.now_ns());
        self.hear_steps(sink);
        if let Some((request, reply)) = self.request.take() {
            self.serve(request, reply, sink);
        }
        self.request = self.mailbox.take(&mut self.last_request);
        if !self.outside.is_empty() || !self.has_begun {
            steering.allow(Allowance { room: sink.room_for_checkpoint(), ..steering.allowance() });
        }
        if Self::time_of(&self.plan.start).is_some_and(|start_ns| now_ns >= start_ns) {
            steering.start();
        }
        if Self::time_of(&self.plan.stop).is_some_and(|stop_ns| now_ns >= stop_ns) {
            self.stop();
        }
        // Another process may yet start, and have a window of its own.
        if self.cut_ns.take_if(|cut_ns| now_ns >= *cut_ns).is_some() && !sink.writer.has_working_members() {
            sink.mark_cut()?;
        }
        match self.closes_ns {
            None => self.ask_for_checkpoints(sink),
            Some(closes_ns) if now_ns >= closes_ns => return self.close(sink).map(|()| true),
            Some(_) => {}
        }
        Ok(false)
    }

    fn stop(&mut self) {
        self.session.steering().stop();
        self.closes_ns.get_or_insert(self.now_ns() + GRACE_NS);
    }

    fn has_stopped(&self) -> bool {
        self.closes_ns.is_some()
    }

    fn close(&mut self, sink: &mut Sink) -> Result<()> {
        self.explain_emptiness(sink);
        sink.end_window()?;
        let done = format!("the recording has stopped, and {} is complete", self.path.display());
        self.waiting_for_close.drain(..).for_each(|reply| reply.send(Ok(done.clone().into())));
        Ok(())
    }

    /// The command has ended. Returns whether the window had ended first, so that how it did is no part of the trace.
    pub fn finish(&mut self, sink: &mut Sink) -> Result<bool> {
        self.hear_steps(sink);
        let has_ended = self.has_stopped() || self.has_any_ended && !sink.writer.has_working_members();
        if has_ended || !self.has_begun {
            self.close(sink)?;
        }
        Ok(has_ended || !self.has_begun)
    }

    fn explain_emptiness(&self, sink: &mut Sink) {
        let Some(start) = self.plan.start.as_ref().filter(|_| !self.has_begun) else { return };
        let why = match start {
            _ if self.has_been_late => "no checkpoint could be taken".into(),
            _ if self.session.steering().has_started() => "the command made no call in it".into(),
            _ if self.has_stopped() || self.has_any_ended => "it was stopped first".into(),
            Moment::Time(_) => format!("the command ended after {}", spelled(self.now_ns())),
            Moment::Range { name, number: 1 } => format!("no roctx range was named exactly `{name}`"),
            Moment::Range { name, number } => format!("no process had {number} roctx ranges named exactly `{name}`"),
            Moment::Call(number) => format!("no process made {number} calls"),
            Moment::Profiler => "the command called neither hipProfilerStart nor roctxProfilerResume".into(),
            Moment::Manual => "nobody ran `hiptape control PID start`".into(),
        };
        sink.warn(&format!("the window never began, so the trace is empty: {why}"));
    }

    fn ask_for_checkpoints(&mut self, sink: &mut Sink) {
        let now_ns = self.now_ns();
        let Some(spacing) = self.spacing.as_mut().filter(|_| self.has_begun && !sink.writer.is_taking()) else {
            return;
        };
        // A trace that reached its size would stop, and lack the very end that it is kept for.
        let is_urgent = now_ns >= self.next_urgent_ns && sink.wants_checkpoint();
        if !is_urgent && now_ns < spacing.next_ns() || !sink.takes_checkpoint() {
            return;
        }
        let reading = if is_urgent { u64::MAX } else { spacing.affordable(now_ns) / process_count(self.session) };
        if is_urgent && spacing.affordable(now_ns) == 0 {
            sink.warn("there is so little room that checkpoints come more often, and may take over 5% of the run");
        }
        spacing.begin_round(now_ns);
        self.next_urgent_ns = now_ns + REMINDER_NS;
        self.session.steering().allow(Allowance { room: sink.room_for_checkpoint(), reading, is_urgent });
        self.session.steering().begin_round();
    }

    fn hear_steps(&mut self, sink: &mut Sink) {
        // A process that starts inside the window needs no checkpoint.
        self.has_begun = self.has_begun || sink.writer.has_members();
        for (process, step) in std::mem::take(&mut sink.steps) {
            match step {
                CheckpointStep::Outside => _ = self.outside.insert(process),
                CheckpointStep::Begin => {}
                CheckpointStep::End { pause_ns, bytes } => {
                    self.outside.remove(&process);
                    (self.has_begun, self.next_urgent_ns) = (true, 0);
                    self.space(pause_ns, bytes, sink);
                }
                CheckpointStep::Abandon { pause_ns, why } => self.hear_obstacle(process, pause_ns, why, sink),
                CheckpointStep::WindowEnds => {
                    self.outside.remove(&process);
                    (self.has_any_ended, self.cut_ns) = (true, Some(self.now_ns() + GRACE_NS));
                }
            }
        }
    }

    fn space(&mut self, pause_ns: u64, bytes: u64, sink: &mut Sink) {
        let now_ns = self.now_ns();
        let Some(spacing) = &mut self.spacing else { return };
        spacing.add_pause(pause_ns);
        if let Some(interval_ns) = spacing.after_checkpoint(now_ns, pause_ns, bytes) {
            let cause = format!("a checkpoint paused the program for {}", spelled(pause_ns));
            self.tell_of_spacing(&cause, interval_ns, sink);
        }
    }

    fn tell_of_spacing(&mut self, cause: &str, interval_ns: u64, sink: &mut Sink) {
        if !std::mem::replace(&mut self.has_told_of_spacing, true) {
            let interval = spelled(interval_ns);
            sink.warn(&format!(
                "--keep keeps more than was asked: {cause}, so the next comes in {interval}, to hold pauses under 5% of the run"
            ));
        }
    }

    fn hear_obstacle(&mut self, process: ProcessId, pause_ns: u64, why: Obstacle, sink: &mut Sink) {
        let (now_ns, is_first) = (self.now_ns(), self.outside.contains(&process));
        self.has_been_late |= is_first;
        let cause = match why {
            Obstacle::TooSoon { bytes } => {
                let Some(spacing) = &mut self.spacing else { return };
                spacing.add_pause(pause_ns);
                if let Some(interval_ns) = spacing.after_refusal(now_ns, bytes * process_count(self.session)) {
                    self.tell_of_spacing(&format!("a checkpoint must read {}", ByteSize(bytes)), interval_ns, sink);
                }
                return;
            }
            Obstacle::NoRoom { .. } => {
                if let Some(spacing) = &mut self.spacing {
                    spacing.add_pause(pause_ns);
                    spacing.after_checkpoint(now_ns, pause_ns, 0);
                    self.next_urgent_ns = spacing.next_ns();
                }
                "the GPU's memory needs more room than the disk, --reserve and --max-size leave".into()
            }
            Obstacle::Busy(cause) => {
                self.spacing.iter_mut().for_each(|spacing| spacing.add_pause(pause_ns));
                cause
            }
        };
        let effect = match is_first {
            true => "The window begins as soon as one can be",
            false => "Until one can be, the trace goes on growing, as far as --max-size and the disk allow",
        };
        sink.warn(&format!("no checkpoint could be taken, because {cause}. {effect}"));
    }

    fn serve(&mut self, request: Request, reply: Reply, sink: &mut Sink) {
        let steering = self.session.steering();
        match request {
            Request::Name => reply.send(Ok(self.path.clone().into())),
            Request::Start if self.has_stopped() => reply.send(Err("its window has ended, and it has only one".into())),
            Request::Start if self.plan.start.is_none() || steering.has_started() => {
                reply.send(Ok("it is recording already".into()))
            }
            Request::Start => {
                steering.allow(Allowance { room: sink.room_for_checkpoint(), ..steering.allowance() });
                steering.start();
                reply.send(Ok("the window begins with the program's next call".into()));
            }
            Request::Stop => {
                self.stop();
                self.waiting_for_close.push(reply);
            }
            Request::Save(_) if !self.has_begun => {
                reply.send(Err("its window has not begun, so it holds nothing".into()))
            }
            // A copy that fails is no reason to stop recording.
            Request::Save(path) => match File::options().write(true).open(path).and_then(|copy| sink.save(copy)) {
                Ok(copy) => {
                    let save = || reply.send(copy().map(|calls| calls.to_string().into()).map_err(|it| it.to_string()));
                    self.saving.retain(|thread| !thread.is_finished());
                    self.saving.extend(std::thread::Builder::new().spawn(save));
                }
                Err(error) => reply.send(Err(error.to_string())),
            },
        }
    }
}

fn process_count(session: &Session) -> u64 {
    session.slots().map(|slot| slot.pid).collect::<FxHashSet<_>>().len().max(1) as u64
}

impl Drop for Policy<'_> {
    fn drop(&mut self) {
        self.saving.drain(..).for_each(|thread| _ = thread.join());
        self.mailbox.close(&format!("its recording has ended, and is in {}", self.path.display()));
    }
}
