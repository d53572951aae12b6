//! Acts on a call's blocks of host memory: puts back what the CPU wrote, and checks what the GPU wrote.

pub mod device;
mod late;
mod passing;
mod patience;
mod polled;
pub mod results;
mod watched;
pub mod writers;

use crate::calls::LARGEST_FLAG;
use crate::calls::collectives::Expected;
use crate::calls::types::ResultTypes;
use crate::protocol::event::{Event, REUSED};
use crate::protocol::job::Job;
use crate::protocol::level::Called;
use crate::worker::feeds::Feeds;
use crate::worker::host_runs::HostRuns;
use crate::worker::reporter::Reporter;
use device::{Advance, Device};
use hiptape_state::{Allocations, pointers};
use late::Lateness;
use patience::Patience;
use polled::{Changes, Current};
use results::{Judge, Source};
use watched::{Watched, find};
use writers::Reach;

use anyhow::{Context, Result};
use hiptape_formats::ids::Seq;
use hiptape_formats::trace::{BlobReader, Block, Blocks, Content, Data};
use std::collections::BTreeMap;
use std::ops::Range;

/// When blocks were recorded.
#[derive(Clone, Copy, PartialEq)]
pub enum Moment {
    Entry,
    /// The calling thread was inside HIP since the last look, so it wrote nothing.
    Exit,
    HostFunctionExit,
}

pub struct HostBytes {
    reporter: &'static Reporter,
    judge: Judge,
    pub feeds: Feeds,
    /// Samples are of what the recorded kernels were handed, and a library may run others here.
    takes_samples: bool,
    patience: Patience,
    lateness: Lateness,
    ignore_unwritten: bool,
    watched: BTreeMap<u64, Watched>,
}

/// What is known of a recorded change, once the GPU has had its time to make it here.
struct Change {
    is_given: bool,
    is_stalled: bool,
    /// The memory was seen to hold all of it, if only for a moment.
    has_arrived: bool,
}

/// What acting on blocks needs from the engine.
pub struct Setting<'a> {
    pub seq: Seq,
    pub time: u64,
    pub moment: Moment,
    pub device: &'a mut dyn Device,
    pub blobs: &'a mut BlobReader<'static>,
    /// Whether the GPU may be still to write what the blocks tell of.
    pub is_running: &'a dyn Fn() -> bool,
    pub host_runs: &'a HostRuns,
}

impl Setting<'_> {
    /// The GPU may be writing to it, so each use must bear with bytes that change under it.
    fn memory<'m>(&self, range: &Range<u64>) -> Result<&'m mut [u8]> {
        let memory = self
            .device
            .addresses()
            .watched(range)
            .context("it holds bytes for memory that the program did not have")?;
        // SAFETY: the memory stays mapped until a later turn, and only the thread whose turn it is uses it.
        Ok(unsafe { &mut *memory })
    }

    fn is_on_host(&self, range: &Range<u64>) -> bool {
        self.device.addresses().host(range).is_some()
    }

    /// Recorded bytes as they should be here.
    fn translated(&mut self, address: u64, data: Data) -> Result<Vec<u8>> {
        let mut bytes = self.blobs.read(data)?;
        self.device.addresses().translate(&mut bytes, address.wrapping_neg() as usize % 8, 8);
        Ok(bytes)
    }
}

impl HostBytes {
    pub fn new(reporter: &'static Reporter, job: &Job, types: ResultTypes, feeds: Feeds) -> Self {
        Self {
            reporter,
            judge: Judge::new(reporter, job, types),
            feeds,
            takes_samples: job.called == Called::Hip,
            patience: Patience::new(reporter),
            lateness: Lateness::new(reporter),
            ignore_unwritten: job.options.ignore_unwritten,
            watched: BTreeMap::new(),
        }
    }

    pub fn apply(&mut self, blocks: Blocks, setting: &mut Setting) -> Result<()> {
        let mut given = None;
        let mut has_waited = false;
        let (mut is_stalled, mut announced) = (false, None::<Range<u64>>);
        let now = Current { blocks, are_the_gpus: setting.moment == Moment::Exit };
        let mut changes_by_start = BTreeMap::<u64, Changes>::new();
        if self.lateness.may_end_in(blocks) && Self::holds_late_changes(blocks, setting)? {
            self.lateness.acquit();
        }
        for block in blocks.iter() {
            if matches!(block.content, Content::ReadBack(_) | Content::Sample(_) | Content::Settled) {
                setting.device.catch_up();
            }
            match block.content {
                Content::Upload(data) => {
                    self.lateness.weigh_upload();
                    let is_first = announced.as_ref().is_some_and(|range| range.contains(&block.address));
                    self.upload(&block, data, setting.host_runs.has_let_work_go() && !is_first, setting)?
                }
                Content::ReadBack(data) => self.read_back(&block, data, now, setting)?,
                Content::Sample(bytes) => self.sample(block.address, bytes, now, setting)?,
                Content::Watched(len) => {
                    self.forget(block.address..block.address + 1);
                    let bytes = setting.memory(&(block.address..block.address + len))?;
                    announced = Some(block.address..block.address + len);
                    self.watched.insert(block.address, Watched::new(block.address, bytes, setting.seq));
                }
                Content::Given => given = Some(block.address),
                Content::Changed(data) => {
                    let (new, memory) = (setting.translated(block.address, data)?, setting.memory(&block.range())?);
                    let start = find(&mut self.watched, &block.range()).map(|(start, _)| start);
                    let is_given = start.is_some() && start == given;
                    let has_settled = is_given
                        && blocks.iter().any(|other| other.content == Content::Settled && Some(other.address) == start);
                    let is_own = setting.moment == Moment::HostFunctionExit && !is_given;
                    let mut has_arrived = *memory == *new;
                    if !has_waited && !has_settled && !is_own && !has_arrived {
                        is_stalled = !self.wait_for_gpu(block.address, &new, blocks, setting)?;
                        // While the GPU runs, only the bytes end a wait. It may have written others over them since.
                        has_arrived = *memory == *new || !is_stalled && (setting.is_running)();
                        has_waited = !has_arrived;
                    }
                    self.lateness.weigh(block.address, &new, if has_arrived { &new } else { memory });
                    let change = Change { is_given, is_stalled, has_arrived };
                    let alike = self.changed(&block, &new, memory, change, setting);
                    if let Some(start) = start.filter(|_| is_given) {
                        let changes = changes_by_start.entry(start).or_default();
                        changes.recorded += data.len;
                        changes.alike += alike;
                    }
                }
                Content::Settled => self.settle(block.address, now, setting)?,
                Content::Late(len) => self.lateness.announce(block.address..block.address + len),
                Content::Unseen(unseen) => self.lateness.set(unseen, setting.seq),
                _ => continue,
            }
            if block.content == Content::Settled || has_waited || setting.moment == Moment::HostFunctionExit {
                self.patience.level_at = setting.time;
            }
        }
        if changes_by_start.values().any(Changes::may_hold_flag) {
            polled::note_flag(&mut self.watched);
        }
        self.find_escapes(blocks, setting)
    }

    /// Whether the GPU has made all the changes among the blocks that were found late. The CPU then made none of them.
    fn holds_late_changes(blocks: Blocks, setting: &mut Setting) -> Result<bool> {
        let mut late = Vec::new();
        setting.device.catch_up();
        for block in blocks.iter() {
            match block.content {
                Content::Late(len) => late.push(block.address..block.address + len),
                Content::Upload(_) if !late.is_empty() => return Ok(false),
                Content::Changed(data) if !late.is_empty() => {
                    let (new, memory) = (setting.translated(block.address, data)?, setting.memory(&block.range())?);
                    if late::differs(late.drain(..), block.address, &new, memory) {
                        return Ok(false);
                    }
                }
                _ => {}
            }
        }
        Ok(true)
    }

    /// Notes the watched memory whose address the blocks have put where any kernel may find it.
    fn find_escapes(&mut self, blocks: Blocks, setting: &Setting) -> Result<()> {
        let changes =
            || blocks.iter().filter(|block| matches!(block.content, Content::Upload(_) | Content::Changed(_)));
        if changes().next().is_none() || !self.watched.values().any(|it| it.writers.can_escape_at(setting.seq)) {
            return Ok(());
        }
        // Memory holds pointers as they are here.
        let addresses = setting.device.addresses();
        let moved = self.watched.keys().take_while(|_| addresses.anything_moved());
        let starts: BTreeMap<_, _> = moved.map(|&start| (addresses.moved(start).unwrap_or(start), start)).collect();
        for block in changes() {
            let is_watched = setting.is_on_host(&block.range()) || find(&mut self.watched, &block.range()).is_some();
            let bytes = if is_watched { &*setting.memory(&block.range())? } else { &[] };
            for (_, word) in pointers::aligned(block.address, bytes) {
                let recorded = starts.range(..=word).next_back().map_or(word, |(here, start)| start + (word - here));
                let found = find(&mut self.watched, &(recorded..recorded + 1));
                let escaping = found.filter(|(_, watched)| watched.writers.can_escape_at(setting.seq));
                escaping.into_iter().for_each(|(_, watched)| watched.writers.escape());
            }
        }
        Ok(())
    }

    fn upload(&mut self, block: &Block, data: Data, may_be_ahead: bool, setting: &mut Setting) -> Result<()> {
        if find(&mut self.watched, &block.range()).is_none() && !setting.is_on_host(&block.range()) {
            // With a large BAR, the CPU writes straight into device memory.
            let bytes = setting.translated(block.address, data)?;
            self.feeds.uploaded(block.address, &bytes, setting.device.addresses());
            return setting.device.write(block.address, &bytes);
        }
        let (memory, addresses) = (setting.memory(&block.range())?, setting.device.addresses());
        let is_plain = find(&mut self.watched, &block.range()).is_none() && !addresses.anything_moved();
        setting.blobs.for_each_piece(data, |offset, piece| {
            self.feeds.uploaded(block.address + offset, piece, addresses);
            if is_plain {
                memory[offset as usize..][..piece.len()].copy_from_slice(piece)
            }
        })?;
        match find(&mut self.watched, &block.range()) {
            Some((start, watched)) => {
                let new = setting.translated(block.address, data)?;
                watched.upload((block.address - start) as usize, &new, memory, may_be_ahead)
            }
            None if !is_plain => memory.copy_from_slice(&setting.translated(block.address, data)?),
            None => {}
        }
        Ok(())
    }

    fn read_back(&mut self, block: &Block, data: Data, now: Current, setting: &mut Setting) -> Result<()> {
        let mut mapped;
        let memory = match setting.is_on_host(&block.range()) {
            true => &*setting.memory(&block.range())?,
            // The program has mapped host memory into a reservation.
            false => {
                mapped = setting.blobs.read(data)?;
                setting.device.read(block.address, &mut mapped)?;
                &mapped
            }
        };
        let at = (block.address, setting.seq);
        let checked = self.judge.compare(Source::ReadBack, at, (&self.watched, now), setting.device, |compare| {
            setting.blobs.for_each_piece(data, |offset, piece| {
                compare(block.address + offset, piece, &memory[offset as usize..][..piece.len()])
            })
        })?;
        self.note_checked(checked, at);
        Ok(())
    }

    /// Compares numbers that a library has handed to the program itself.
    pub fn result(&mut self, at: (u64, Seq), recorded: &[u8], live: &[u8], device: &mut dyn Device) -> Result<()> {
        let compare = |compare: results::Piece| {
            compare(at.0, recorded, live);
            Ok(())
        };
        self.judge.compare(Source::ReadBack, at, (&self.watched, Current::default()), device, compare).map(drop)
    }

    fn sample(&mut self, address: u64, recorded: &[u8], now: Current, setting: &mut Setting) -> Result<()> {
        let (at, mut live, mut checked) = ((address, setting.seq), recorded.to_vec(), 0);
        if self.takes_samples {
            setting.device.read(address, &mut live)?;
            checked = self.judge.compare(Source::Sample, at, (&self.watched, now), setting.device, |compare| {
                compare(address, recorded, &live);
                Ok(())
            })?;
        }
        self.note_checked(checked, at);
        Ok(())
    }

    pub fn compare_sent(&mut self, expected: &Expected, live: &[u8], device: &mut dyn Device) {
        let at = (expected.address, expected.seq);
        let checked =
            self.judge.compare(Source::ReadBack, at, (&self.watched, Current::default()), device, |compare| {
                compare(expected.address, &expected.bytes, live);
                Ok(())
            });
        self.note_checked(checked.unwrap_or(0), at);
    }

    fn note_checked(&mut self, checked: u64, (address, seq): (u64, Seq)) {
        if checked == 0 {
            self.feeds.note_fruitless(seq, address);
        }
    }

    /// Waits until the GPU has written `new` at `address`, or has nothing left to do. Returns false if it seems to be
    /// waiting itself, for other bytes than those that only the CPU can have written. Those among `blocks` it puts back.
    fn wait_for_gpu(&mut self, address: u64, new: &[u8], blocks: Blocks, setting: &mut Setting) -> Result<bool> {
        let memory = setting.memory(&(address..address + new.len() as u64))?;
        if self.are_only_flags(blocks) {
            self.patience.note_awaited(address, new, memory);
        }
        let wait = |this: &mut Self, setting: &mut Setting| {
            while std::hint::black_box(&*memory) != new {
                match setting.device.advance() {
                    Advance::Done => break,
                    Advance::More => {}
                    Advance::Stuck => return std::hint::black_box(&*memory) == new,
                }
            }
            this.patience.wait(address, new, memory, (setting.seq, setting.time), setting.is_running)
        };
        if wait(self, setting) || self.put_back_inputs(blocks, setting)? && wait(self, setting) {
            return Ok(true);
        }
        self.patience.note_awaited(address, new, memory);
        Ok(false)
    }

    /// Whether all that has changed is a few bytes that no work can write. Nothing then hints that the CPU had waited
    /// for the GPU, so the GPU need get no more time than it had.
    fn are_only_flags(&mut self, blocks: Blocks) -> bool {
        blocks.iter().filter(|block| matches!(block.content, Content::Changed(_))).all(|block| {
            let (range, watched) = (block.range(), find(&mut self.watched, &block.range()));
            range.end - range.start <= LARGEST_FLAG && watched.is_some_and(|(_, it)| it.writers.rule_out(range, false))
        })
    }

    /// Returns whether there were any.
    fn put_back_inputs(&mut self, blocks: Blocks, setting: &mut Setting) -> Result<bool> {
        let mut is_any = false;
        for block in blocks.iter() {
            let Content::Changed(data) = block.content else { continue };
            let Some((start, watched)) = find(&mut self.watched, &block.range()) else { continue };
            let new = setting.translated(block.address, data)?;
            for part in watched.writers.unwritable(block.range()) {
                let new = &new[(part.start - block.address) as usize..(part.end - block.address) as usize];
                let memory = setting.memory(&part)?;
                is_any |= self.patience.note_awaited(part.start, new, memory);
                watched.upload((part.start - start) as usize, new, memory, false);
            }
        }
        Ok(is_any)
    }

    /// A byte that the GPU wrote alike here is checked. One that it left alone is put back, and is not.
    /// Returns the size of the numbers in watched memory that it wrote wholly alike.
    fn changed(
        &mut self,
        block: &Block,
        new: &[u8],
        memory: &mut [u8],
        Change { is_given, is_stalled, has_arrived }: Change,
        setting: &Setting,
    ) -> u64 {
        let (seq, reporter, is_ignored) = (setting.seq, self.reporter, self.ignore_unwritten);
        let at = (block.address, seq);
        let Some((start, watched)) = find(&mut self.watched, &block.range()) else {
            let is_same = has_arrived || *memory == *new || self.judge.tolerates(at, block.address, new, memory);
            match is_same {
                true => self.judge.count(new.len() as u64),
                false => reporter.send_once("unwaited", || {
                    Event::Doubt(format!(
                        "at call {seq}, bytes differ that the program polled for, or freed with no wait; the CPU may have changed them"
                    ))
                }),
            }
            return 0;
        };
        // A GPU that waits for these bytes, or a host function's run, shows that the CPU wrote at this time.
        let is_shown = is_stalled || setting.moment == Moment::HostFunctionExit;
        let is_during_call = setting.moment == Moment::Exit && self.lateness.is_level();
        let is_unlikely = !is_shown && (is_during_call || !watched.is_busy);
        let is_unexplained = is_given && (is_unlikely || !watched.writers.rule_out(block.range(), is_stalled));
        // A host function whose turn has not come stalls the GPU too.
        let is_gated = is_given && is_stalled && new.len() as u64 > LARGEST_FLAG && setting.host_runs.is_any_due();
        let may_pass = !is_ignored && (is_unexplained && !is_stalled || is_gated);
        watched.passing.supersede(block.range());
        watched.unsent.remove(block.address - start..block.range().end - start);
        watched.changed.insert(block.address - start..block.range().end - start);
        let (mut checked, mut alike, mut put_back) = (0, 0, false);
        let expected = &mut watched.expected[(block.address - start) as usize..][..new.len()];
        let unit = self.judge.unit(at);
        let units = memory.chunks_mut(unit).zip(expected.chunks_mut(unit)).zip(new.chunks(unit));
        let mut live = Vec::new();
        for (((place, old), new), address) in units.zip((block.address..).step_by(unit)) {
            // It is read once: what the GPU writes meanwhile must not be taken for missing, and be undone.
            live.clear();
            live.extend_from_slice(if has_arrived { new } else { place });
            let changed = (0..new.len()).filter(|&at| old[at] != new[at]);
            alike += if live != old && live == new { new.len() as u64 } else { 0 };
            if live != old && self.judge.tolerates(at, address, new, &live) {
                checked += changed.count() as u64;
            } else if changed.clone().any(|at| live[at] != old[at] && live[at] != new[at]) {
                watched.unsettled_at.get_or_insert(seq);
            } else if may_pass
                && changed.clone().any(|at| live[at] != new[at])
                && changed.clone().all(|at| watched.writers.is_overwritten(address + at as u64))
            {
                watched.passing.keep(address, new, seq);
                continue;
            } else {
                for at in changed {
                    match live[at] == new[at] {
                        true => checked += 1,
                        false => (place[at], put_back) = (new[at], true),
                    }
                }
            }
            old.copy_from_slice(new);
        }
        if is_gated && !watched.passing.is_empty() {
            report_passing(reporter, seq);
        }
        if put_back && is_given {
            if is_unexplained {
                report_missing(reporter, seq, is_ignored);
                watched.may_be_stale |= !is_ignored && !is_stalled && watched.unsettled_at.is_none();
            } else if !is_shown {
                watched.guessed_at.get_or_insert(seq);
                reporter.send_once("guessed", || {
                    Event::Note(format!("from call {seq} on, host memory changed while kernels ran that only read it; that is the CPU's input, and was not compared"))
                });
            }
        }
        self.judge.count(checked);
        self.note_checked(checked, at);
        alike
    }

    /// No work that could write to it is left, so all of it must be as it was.
    fn settle(&mut self, start: u64, now: Current, setting: &mut Setting) -> Result<()> {
        let Some(watched) = self.watched.get_mut(&start) else { return Ok(()) };
        let memory = setting.memory(&(start..start + watched.expected.len() as u64))?;
        if setting.host_runs.has_let_work_go() {
            // If work that was held back then has written to it, it settles again later.
            let is_same = *memory == *watched.expected;
            watched.unsettled_at = (!is_same).then_some(setting.seq);
            return Ok(());
        }
        for (address, (seq, bytes)) in watched.passing.take() {
            let at = (address - start) as usize;
            for ((live, expected), new) in memory[at..].iter_mut().zip(&mut watched.expected[at..]).zip(bytes) {
                let old = std::mem::replace(expected, new);
                if *live == old && old != new {
                    *live = new;
                    report_missing(self.reporter, seq, self.ignore_unwritten);
                }
            }
        }
        self.judge.compare(Source::Watched, (start, setting.seq), (&self.watched, now), setting.device, |compare| {
            compare(start, &self.watched[&start].expected, memory);
            Ok(())
        })?;
        let watched = self.watched.get_mut(&start).expect("found above");
        (watched.is_busy, watched.may_be_stale, watched.unsettled_at, watched.changed) = Default::default();
        watched.may_be_reused = false;
        watched.writers.settle(setting.host_runs.open > 0);
        Ok(())
    }

    /// Whether the GPU may have made a change at this address. `given` is the last [`Content::Given`] before its block.
    pub fn may_be_result(&self, address: u64, given: Option<u64>) -> bool {
        let around = self.watched.range(..=address).next_back();
        let around = around.filter(|(start, it)| address - *start < it.expected.len() as u64);
        given.is_some_and(|given| around.is_none_or(|(start, _)| *start == given))
    }

    /// Whether queued work can write these bytes, and has never been seen to wait for them.
    pub fn can_be_written(&mut self, range: Range<u64>) -> bool {
        !self.patience.has_awaited_any(range.clone())
            && find(&mut self.watched, &range).is_some_and(|(_, watched)| !watched.writers.rule_out(range, false))
    }

    /// A call keeps kernel arguments for later work, as a graph's node does.
    pub fn keep_arguments(&mut self, inputs: Blocks, allocations: &Allocations) {
        for (_, pointer) in pointers::in_arguments(inputs).filter(|_| !self.watched.is_empty()).collect::<Vec<_>>() {
            for range in allocations.shared_near(pointer) {
                self.watched.get_mut(&range.start).into_iter().for_each(|watched| watched.writers.escape());
            }
        }
    }

    /// A call is about to queue work.
    pub fn queued(&mut self, seq: Seq, time: u64, allocations: &Allocations, reach: impl FnOnce() -> Reach) {
        if self.watched.values().all(|watched| !watched.is_busy) {
            self.patience.level_at = time;
        }
        let Some(reach) = (!self.watched.is_empty()).then(reach) else { return };
        for watched in self.watched.values_mut() {
            watched.is_busy = true;
            if !watched.passing.is_empty() || watched.may_be_stale {
                report_passing(self.reporter, seq);
            }
            if watched.writers.queue(seq, &reach) {
                watched.guessed_at = None;
                // What this work makes of those bytes can outlast them.
                if watched.may_be_reused && watched.unsettled_at.is_some() {
                    self.reporter.send_once(REUSED, || Event::Caveat(REUSED.into()));
                }
            }
        }
        if reach.may_set_flag(allocations) {
            polled::note_flag(&mut self.watched);
        }
    }

    /// The memory that starts within this range is going away.
    pub fn forget(&mut self, starts: Range<u64>) {
        for (start, mut watched) in self.watched.extract_if(starts, |_, _| true) {
            self.patience.forget(start..start + watched.expected.len() as u64);
            let lasting = watched.passing.take().map(|(_, (seq, _))| seq);
            watched
                .guessed_at
                .into_iter()
                .chain(lasting)
                .for_each(|seq| report_missing(self.reporter, seq, self.ignore_unwritten));
            if let Some(seq) = watched.unsettled_at {
                self.reporter.send_once("unsettled", || {
                    Event::Doubt(format!("host memory held other bytes at call {seq}, and the program never waited for the kernels that write to it"))
                });
            }
        }
    }
}

/// Work may read the memory, and would find other bytes here if the CPU wrote them after all.
fn report_passing(reporter: &Reporter, seq: Seq) {
    reporter.send_once("passing", || {
        Event::Caveat(format!(
            "by call {seq}, host memory held bytes that queued work was still to write here, and they were not compared; if the CPU wrote them, --ignore-unwritten takes them as the CPU's"
        ))
    });
}

fn report_missing(reporter: &Reporter, seq: Seq, is_ignored: bool) {
    let text = format!("host memory had changed by call {seq} and did not here");
    reporter.send_once("missing", || match is_ignored {
        true => Event::Note(text + ": it was taken as the CPU's input, and not compared"),
        false => Event::Unproven(
            text + ": either the CPU wrote it while a kernel ran, or the kernel did nothing here; --ignore-unwritten takes it as the CPU's",
        ),
    });
}
