//! One piece of host memory that kernels can reach, and the blocks that tell of its changes.

use super::candidates::{Candidates, Target};
use super::outstanding::{Origin, Outstanding};
use super::shadow::{FINE, Shadow};
use crate::live::Live;
use crate::outbox::{Outbox, Payload};
use hiptape_formats::api::MemoryKind;
use hiptape_formats::bytes::PAGE;
use hiptape_formats::ranges::Ranges;
use hiptape_formats::trace::Content;
use hiptape_state::Allocations;
use std::ops::Range;

/// So much is compared from each pointer that a kernel is handed.
pub const WINDOW: u64 = 256 << 10;
const MAX_FRONTS: usize = 4;

/// What the watch needs from the call that it serves.
pub struct Scene<'a> {
    pub allocations: &'a Allocations,
    pub outstanding: &'a mut Outstanding,
    pub live: &'a Live,
    pub outbox: &'a mut Outbox,
}

/// One round of comparisons, and what it has found.
#[derive(Default)]
pub struct Look {
    /// The GPU may have been writing to any watched memory since the last one.
    pub was_busy: bool,
    /// No wait that a replay can rely on has shown that work has finished, and the CPU may have changed its results.
    pub is_unsure: bool,
    /// Samples may show that memory is readable.
    pub may_sample: bool,
    /// How many launches came before this call, and whether one passed over memory that has turned out to have changed.
    pub launches: u64,
    pub has_passed_over_change: bool,
    /// The memory that the changed bytes point into.
    pub pointed_at: Vec<Target>,
    /// The start of each piece in which only a few words have changed.
    pub hardly_changed: Vec<u64>,
}

#[derive(Default)]
pub struct Watched {
    pub shadow: Shadow,
    /// HIP has allocated it, so it stays mapped until a call frees it.
    pub is_hips: bool,
    /// Its address lies in memory, so any kernel may have it.
    pub escaped: bool,
    /// The GPU may have written to it since it last settled.
    pub unsettled: bool,
    /// It escaped while kernels were running, which may have found it.
    pub is_suspect: bool,
    /// The targets of copies that were on their way when it was first watched. A replay may find other bytes there until
    /// those have arrived, so they are sent only then.
    unsent: Vec<(Origin, Range<u64>)>,
    pub in_reach: InReach,
    /// The parts that were compared at each launch that could use them. `None` stands for all of it.
    timely: Option<Ranges>,
    /// The last pointer to it, and where the latest runs of changes have ended. A CPU that fills a ring goes on there.
    pub pointer: u64,
    fronts: Vec<u64>,
    /// How far changes may yet be followed beyond the windows, until it is next swept.
    spare: u64,
    /// These go by the watch's counts: the wait after which a launch has swept it, the last look that a kernel's use of it
    /// went with, and the look and the launch at which all of it was last compared.
    pub swept_after: Option<u64>,
    pub reached_at: u64,
    pub whole_at: u64,
    pub launches_seen: u64,
    /// How often it has changed since any work could use it.
    pub idle_changes: u32,
}

/// What unfinished work can use of it.
#[derive(Default, PartialEq)]
pub enum InReach {
    #[default]
    Nothing,
    Parts(Ranges),
    All,
}

impl Watched {
    /// Sends its contents.
    pub fn new(shadow: Shadow, pointer: u64, scene: &mut Scene) -> Self {
        let unsent = announce(&shadow, scene);
        let kind = scene.allocations.find(shadow.start).map(|found| found.kind);
        let is_hips = matches!(kind, Some(MemoryKind::Pinned | MemoryKind::Managed));
        Self { shadow, is_hips, unsettled: !unsent.is_empty(), unsent, pointer, ..Self::default() }
    }

    pub fn len(&self) -> u64 {
        self.shadow.bytes.len() as u64
    }

    /// What comparing all of it costs, in bytes. Each piece needs a system call.
    pub fn weight(&self) -> u64 {
        self.len() + PAGE
    }

    pub fn weight_in_reach(&self) -> u64 {
        match &self.in_reach {
            InReach::Parts(parts) => parts.iter().map(|part| part.end - part.start + PAGE).sum(),
            _ => self.weight(),
        }
    }

    pub fn is_given(&self, outstanding: &Outstanding) -> bool {
        if self.escaped { outstanding.has_writer() } else { outstanding.has_writer_of(self.shadow.start) }
    }

    pub fn may_be_written(&self) -> bool {
        self.unsettled || self.is_suspect
    }

    pub fn has_changed(&self, live: &Live) -> bool {
        live.range(&self.shadow.range()).is_some_and(|now| now != self.shadow.bytes)
    }

    /// The part of it that a span covers, in whole pages from its start, so that no number is cut in two.
    pub fn around(&self, span: &Range<u64>) -> Range<u64> {
        let Range { start, end } = self.shadow.range();
        let [first, last] = [span.start, span.end].map(|address| address.clamp(start, end) - start);
        start + first - first % PAGE..end.min(start + last.next_multiple_of(PAGE))
    }

    pub fn add_to_reach(&mut self, part: Range<u64>) {
        match &mut self.in_reach {
            _ if part == self.shadow.range() => self.in_reach = InReach::All,
            InReach::Nothing => self.in_reach = InReach::Parts(Ranges::from_iter([part])),
            InReach::Parts(parts) => parts.insert(part),
            InReach::All => {}
        }
    }

    /// A launch can use it, and only these parts have been compared.
    pub fn note_skipped(&mut self, compared: Ranges) {
        self.timely = Some(match &self.timely {
            Some(timely) => compared.iter().flat_map(|part| timely.within(part)).collect(),
            None => compared,
        });
    }

    /// This launch was the last that passed over all escaped memory.
    pub fn note_passed_over(&mut self, launch: u64) {
        if self.escaped && launch > self.launches_seen {
            self.note_skipped(Ranges::default());
        }
    }

    /// Compares all of it, or all that is in reach, and says if it has settled.
    pub fn sweep(&mut self, is_whole: bool, look: &mut Look, candidates: &Candidates, scene: &mut Scene) {
        let mut changed = match &self.in_reach {
            InReach::Parts(parts) if !is_whole => {
                parts.clone().iter().flat_map(|part| self.refresh(&part, look, scene.live)).collect()
            }
            _ => self.refresh(&self.shadow.range(), look, scene.live),
        };
        let is_given = self.is_given(scene.outstanding);
        changed = self.without_unsent(changed);
        if !is_given && !self.unsent.is_empty() {
            changed.extend(self.take_arrived(scene).iter());
        }
        let settles = !is_given && (self.unsettled || (look.was_busy || self.is_suspect) && !changed.is_empty());
        self.send(&changed, look, candidates, scene);
        (self.timely, self.spare) = (None, self.len());
        self.unsettled &= !settles;
        self.is_suspect &= is_given;
        if settles && look.is_unsure {
            // Watching it anew keeps a difference from counting as the GPU's.
            announce(&self.shadow, scene);
        } else if settles {
            scene.outbox.blocks.push(self.shadow.start, Content::Settled);
        }
    }

    pub fn compare(&mut self, part: &Range<u64>, look: &mut Look, candidates: &Candidates, scene: &mut Scene) {
        let changed = self.refresh(part, look, scene.live);
        self.send(&self.without_unsent(changed), look, candidates, scene);
    }

    /// Compares a window from each pointer and each front, and goes on for as long as it finds changes. So a buffer that
    /// the CPU has just filled is found whole. Returns what it has compared.
    pub fn glance(&mut self, pointers: &[u64], look: &mut Look, candidates: &Candidates, scene: &mut Scene) -> Ranges {
        let window = |from: u64| self.around(&(from..from.saturating_add(WINDOW)));
        let last = pointers.is_empty().then_some(&self.pointer);
        let windows: Ranges = pointers.iter().chain(last).chain(&self.fronts).copied().map(window).collect();
        let (mut compared, mut changed, mut end) = (Ranges::default(), Vec::new(), 0);
        for mut part in windows.iter() {
            part.start = part.start.max(end);
            while !part.is_empty() {
                let found = self.refresh(&part, look, scene.live);
                let goes_on = found.last().is_some_and(|last| last.end + WINDOW / 2 > part.end) && self.spare > 0;
                changed.extend(found);
                compared.insert(part.clone());
                end = part.end;
                part = end..if goes_on { self.shadow.range().end.min(end + WINDOW) } else { end };
                self.spare = self.spare.saturating_sub(part.end - part.start);
            }
        }
        self.send(&self.without_unsent(changed), look, candidates, scene);
        compared
    }

    fn refresh(&mut self, part: &Range<u64>, look: &Look, live: &Live) -> Vec<Range<u64>> {
        if look.may_sample && !part.is_empty() {
            live.sample(part, self.is_hips);
        }
        self.shadow.refresh(part, live)
    }

    fn without_unsent(&self, changed: Vec<Range<u64>>) -> Vec<Range<u64>> {
        if self.unsent.is_empty() {
            return changed;
        }
        let unsent: Ranges = self.unsent.iter().map(|(_, range)| range.clone()).collect();
        changed.into_iter().flat_map(|range| unsent.outside(range)).collect()
    }

    /// Returns what the copies that were on their way have written.
    fn take_arrived(&mut self, scene: &mut Scene) -> Ranges {
        let unsent: Ranges = self.unsent.iter().map(|(_, range)| range.clone()).collect();
        let writes = self.unsent.drain(..).filter(|(origin, _)| !scene.outstanding.is_held_back(origin));
        let arrived: Ranges = writes.map(|(_, range)| range).collect();
        // Copies behind a running host function have not begun, so their targets hold the CPU's bytes.
        for range in unsent.iter().flat_map(|range| arrived.outside(range)) {
            scene.outbox.buffer(range.start, self.shadow.slice(&range), Payload::Upload);
        }
        arrived
    }

    fn send(&mut self, changed: &[Range<u64>], look: &mut Look, candidates: &Candidates, scene: &mut Scene) {
        if changed.is_empty() {
            return;
        }
        if self.unsettled {
            scene.outbox.blocks.push(self.shadow.start, Content::Given);
        }
        self.idle_changes += u32::from(self.in_reach == InReach::Nothing);
        look.has_passed_over_change |= self.in_reach != InReach::All && self.launches_seen < look.launches;
        let payload = if look.was_busy || self.may_be_written() { Payload::Changed } else { Payload::Upload };
        for range in changed {
            for late in self.timely.iter().flat_map(|timely| timely.outside(range.clone())) {
                scene.outbox.blocks.push(late.start, Content::Late(late.end - late.start));
            }
            let bytes = self.shadow.slice(range);
            scene.outbox.buffer(range.start, bytes, payload);
            look.pointed_at.extend(candidates.in_buffer(range.start, bytes, scene.allocations));
        }
        let is_small = matches!(changed, [only] if only.end - only.start <= FINE as u64);
        look.hardly_changed.extend(is_small.then_some(self.shadow.start));
        if self.len() > WINDOW {
            self.move_fronts(changed);
        }
    }

    fn move_fronts(&mut self, changed: &[Range<u64>]) {
        for run in changed.chunk_by(|a, b| b.start.saturating_sub(a.end) < WINDOW / 2) {
            let (start, end) = (run[0].start, run[run.len() - 1].end);
            self.fronts.retain(|front| !(start.saturating_sub(WINDOW)..=end).contains(front));
            self.fronts.push(end);
            self.fronts.drain(..self.fronts.len().saturating_sub(MAX_FRONTS));
        }
    }
}

/// Sends newly watched memory. Copies that are on their way into it count as its first writers.
/// Returns their targets, which it leaves out.
fn announce(shadow: &Shadow, scene: &mut Scene) -> Vec<(Origin, Range<u64>)> {
    scene.outbox.blocks.push(shadow.start, Content::Watched(shadow.bytes.len() as u64));
    let writes = scene.outstanding.take_writes_into(&shadow.range(), |_| true);
    let within = |range: &Range<u64>| range.start.max(shadow.start)..range.end.min(shadow.range().end);
    let in_doubt: Ranges = writes.iter().map(|write| within(&write.range)).collect();
    for range in in_doubt.outside(shadow.range()) {
        scene.outbox.buffer(range.start, shadow.slice(&range), Payload::Upload);
    }
    writes.iter().for_each(|write| scene.outstanding.add_writer(write.origin.clone(), Some(shadow.start)));
    writes.into_iter().map(|write| (write.origin, within(&write.range))).collect()
}
