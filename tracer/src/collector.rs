//! Drains all rings into the trace, in the order of time.

use crate::control::Mailbox;
use crate::policy::Policy;
use crate::processes::is_running;
use crate::sink::Sink;
use crate::source::Source;
use crate::trace_file::Limits;
use hiptape_channel::{Calibration, Session, Slot, now};
use hiptape_formats::trace::{End, Fact, Header, Outcome};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::fs::File;
use std::io::Result;
use std::sync::OnceLock;
use std::sync::mpsc::Receiver;
use std::time::Duration;

/// If the collector is killed, the trace lacks at most this much.
const FLUSH_INTERVAL_NS: u64 = 500_000_000;
/// A rank that makes no calls says so this often, or a hung one on another host would look like a file that was cut off.
const HEARTBEAT_NS: u64 = 2_000_000_000;
/// A ring that is filling cuts these short. The longer one follows a round that found nothing.
const SLEEP: Duration = Duration::from_millis(20);
const IDLE_SLEEP: Duration = Duration::from_millis(100);
/// After a round that drained fewer bytes, the next can wait.
const BUSY_BYTES: u64 = 128 << 10;

pub struct Collected {
    pub calls: u64,
    pub has_warned: bool,
    pub stopped: Option<String>,
}

impl Collected {
    pub fn nothing(reason: String) -> Self {
        Self { calls: 0, has_warned: false, stopped: Some(reason) }
    }
}

/// Collects until the command has ended, or the trace can take no more. `say` is told at once of that, and of each gap,
/// since the command may run for hours yet. `gaps` brings those that are found outside the recorded processes.
pub fn collect(
    (session, mailbox): (&Session, &Mailbox),
    (output, limits): (File, Limits),
    header: &Header,
    (origin, calibration): (u64, Calibration),
    (ended, gaps): (&OnceLock<Outcome>, Receiver<String>),
    say: fn(&str),
) -> Collected {
    let stop = StopOnDrop(session);
    let mut policy = Policy::new(session, origin, limits.path.clone(), mailbox);
    let mut collector = match Sink::new(output, limits, header, calibration, origin, say) {
        Ok(sink) => Collector { session, sources: BTreeMap::new(), sink, gaps },
        Err(error) => return Collected::nothing(format!("the trace is empty, because {error}")),
    };
    let result = collector.run(ended, &mut policy);
    drop(stop);
    let Sink { mut writer, warnings, .. } = collector.sink;
    let result = result.and(writer.wait_for_output());
    let calls = writer.written_calls();
    let stopped = result.err().map(|error| {
        let reason = format!("the trace stops after {calls} calls, because {error}");
        // If even this fails, the trace still lacks its end, and so reads as cut off.
        _ = writer.give_up(reason.clone());
        if ended.get().is_none() {
            say(&format!("recording has stopped, and the command carries on: {reason}"));
        }
        reason
    });
    Collected { calls, has_warned: !warnings.is_empty(), stopped }
}

struct Collector<'a> {
    session: &'a Session,
    sources: BTreeMap<usize, Source>,
    sink: Sink,
    gaps: Receiver<String>,
}

impl Collector<'_> {
    fn run(&mut self, ended: &OnceLock<Outcome>, policy: &mut Policy) -> Result<()> {
        let (mut flushed, mut written) = (now(), now());
        loop {
            let outcome = ended.get();
            let is_due = now() - flushed >= FLUSH_INTERVAL_NS;
            // Whoever had finished before a round has been read to the end by it.
            let check_processes = is_due || outcome.is_some();
            let finished: Vec<_> =
                self.session.slots().filter(|slot| slot.closed || check_processes && !is_running(slot.pid)).collect();
            let drained = self.round()?;
            self.gaps.try_iter().for_each(|gap| self.sink.gap(gap));
            self.note_lost_threads();
            finished.into_iter().for_each(|slot| self.release(slot));
            if check_processes {
                let seen_ns = self.sink.time_ns(self.session.clock().ticks());
                self.sink.endings.take_new(self.session, seen_ns).for_each(|fact| self.sink.writer.fact(fact));
            }
            if let Some(&outcome) = outcome {
                return if policy.finish(&mut self.sink)? { Ok(()) } else { self.finish(outcome) };
            }
            if policy.tick(&mut self.sink)? {
                return Ok(());
            }
            if drained > 0 {
                written = now();
            }
            if is_due {
                self.sink.flush()?;
                if self.sink.needs_heartbeat() && now() - written >= HEARTBEAT_NS {
                    self.sink.admit(0)?;
                    self.sink.writer.flush_until(self.sink.time_ns(self.session.clock().ticks()))?;
                    written = now();
                }
                flushed = now();
            }
            let is_tending = self.sink.tend()?;
            if drained < BUSY_BYTES && !is_tending {
                let until_due = Duration::from_nanos((flushed + FLUSH_INTERVAL_NS).saturating_sub(now()));
                let sleep = policy.idle_time().min(if drained == 0 { IDLE_SLEEP } else { SLEEP });
                self.session.sleep(until_due.min(sleep));
            }
        }
    }

    /// Writes every message stamped before now. The time is read before the rings are, so a message that caused one of
    /// these is among them too. One that was stamped but not yet sent caused nothing, and can come later.
    fn round(&mut self) -> Result<u64> {
        let horizon = self.sink.calibration.update();
        let mut queue = BinaryHeap::new();
        let mut bytes = 0;
        for slot in self.session.slots() {
            let source = match self.sources.entry(slot.index) {
                std::collections::btree_map::Entry::Occupied(entry) => entry.into_mut(),
                vacant => vacant.or_insert(Source::new(self.session.receiver(slot)?)),
            };
            bytes += source.receiver.refresh();
            queue.push(Reverse((0, slot.index)));
        }
        // No message can be stamped after it was read, so one that is has nothing to wait for.
        let impossible = self.session.clock().ticks();
        while let Some(Reverse((_, index))) = queue.pop() {
            let until = queue.peek().map_or(horizon, |Reverse((time, _))| *time);
            let source = self.sources.get_mut(&index).expect("queued above");
            let next = source.drain(until + 1..impossible + 1, &mut self.sink)?;
            queue.extend(next.filter(|&time| time <= horizon).map(|time| Reverse((time, index))));
        }
        Ok(bytes)
    }

    fn note_lost_threads(&mut self) {
        if self.session.lost_threads() > 0 {
            self.sink.gap("some threads could not reach the collector, and their later calls were not recorded".into());
        }
    }

    fn release(&mut self, slot: Slot) {
        if let Some(source) = self.sources.remove(&slot.index) {
            self.session.release(slot, source.receiver);
        }
    }

    fn finish(&mut self, outcome: Outcome) -> Result<()> {
        for pid in self.session.slots().map(|slot| slot.pid).collect::<BTreeSet<_>>() {
            self.sink.gap(format!("process {pid} outlived the command, and its later calls were not recorded"));
        }
        self.sink.settle_spans(true)?;
        let time_ns = self.sink.stamp(self.session.clock().ticks());
        self.sink.writer.fact(Fact::End(End { time_ns, outcome }));
        self.sink.writer.flush()
    }
}

/// However the collector ends, no thread of the program must wait for it.
struct StopOnDrop<'a>(&'a Session);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.stop();
    }
}
