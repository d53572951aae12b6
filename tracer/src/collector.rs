//! Drains all rings into the trace, in the order of time.

use crate::source::{Sink, Source};
use hiptape_channel::{Calibration, Session, Slot, now};
use hiptape_formats::trace::{End, Fact, Header, Outcome, Writer};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::fs::File;
use std::io::Result;
use std::sync::OnceLock;
use std::time::Duration;

/// If the collector is killed, the trace lacks at most this much.
const FLUSH_INTERVAL_NS: u64 = 500_000_000;
/// A ring that is filling cuts this short.
const IDLE_SLEEP: Duration = Duration::from_millis(20);
/// After a round that drained fewer bytes, the next can wait.
const BUSY_BYTES: u64 = 128 << 10;

/// Collects until the command has ended. Returns the number of calls, and what the trace lacks.
pub fn collect(
    session: &Session,
    output: File,
    header: &Header,
    (origin, calibration): (u64, Calibration),
    ended: &OnceLock<Outcome>,
) -> (u64, Vec<String>) {
    let _stop = StopOnDrop(session);
    let unwritable = |error| format!("the trace stops early, because it could not be written: {error}");
    // A pipe or a device has no length to cut.
    _ = output.set_len(0);
    let mut collector = match Writer::new(output, header) {
        Ok(writer) => Collector { session, sources: BTreeMap::new(), sink: Sink::new(writer, calibration, origin) },
        Err(error) => return (0, vec![unwritable(error)]),
    };
    let failure = collector.run(ended).err().map(unwritable);
    (collector.sink.calls, collector.sink.gaps.into_iter().chain(failure).collect())
}

struct Collector<'a> {
    session: &'a Session,
    sources: BTreeMap<usize, Source>,
    sink: Sink,
}

impl Collector<'_> {
    fn run(&mut self, ended: &OnceLock<Outcome>) -> Result<()> {
        let mut flushed = now();
        loop {
            let outcome = ended.get();
            let is_due = now() - flushed >= FLUSH_INTERVAL_NS;
            // Whoever had finished before a round has been read to the end by it.
            let check_processes = is_due || outcome.is_some();
            let finished: Vec<_> =
                self.session.slots().filter(|slot| slot.closed || check_processes && !is_running(slot.pid)).collect();
            let drained = self.round()?;
            finished.into_iter().for_each(|slot| self.release(slot));
            if let Some(&outcome) = outcome {
                return self.finish(outcome);
            }
            if is_due {
                self.sink.settle_spans(false)?;
                self.sink.writer.flush()?;
                flushed = now();
            }
            if drained < BUSY_BYTES {
                self.session.sleep(IDLE_SLEEP);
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

    fn release(&mut self, slot: Slot) {
        if let Some(source) = self.sources.remove(&slot.index) {
            self.session.release(slot, source.receiver);
        }
    }

    fn finish(&mut self, outcome: Outcome) -> Result<()> {
        for pid in self.session.slots().map(|slot| slot.pid).collect::<BTreeSet<_>>() {
            self.sink.gap(format!("process {pid} outlived the command, and its later calls were not recorded"));
        }
        if let lost @ 1.. = self.session.lost_threads() {
            self.sink.gap(format!("{lost} threads could not reach the collector, and their calls were not recorded"));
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

fn is_running(pid: u32) -> bool {
    // A zombie has no address space. Its threads are asked one by one, since the first may end before the others.
    let has_memory =
        |task: std::fs::DirEntry| std::fs::read(task.path().join("statm")).is_ok_and(|sizes| !sizes.starts_with(b"0 "));
    std::fs::read_dir(format!("/proc/{pid}/task")).is_ok_and(|tasks| tasks.flatten().any(has_memory))
}
