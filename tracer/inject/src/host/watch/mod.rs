//! Decides which of the host memory that kernels can reach is compared, and when. No call says when it changes.
//!
//! At first all of it is compared at each launch and wait. Once that has used up its credit, the watch is *lean*: memory is
//! swept at the first launch after a wait that can use it, and when a wait returns. Other launches get a glance.

mod for_work;

use super::burden::Burden;
use super::candidates::{Candidates, Target};
use super::outstanding::Outstanding;
use super::shadow::Shadow;
use super::watched::{InReach, Look, Scene, WINDOW, Watched};
use crate::live::Live;
use crate::outbox::Outbox;
use hiptape_channel::now;
use hiptape_formats::bytes::PAGE;
use hiptape_formats::ranges::Ranges;
use hiptape_formats::trace::{Circumstance, Content, Fact, Unseen};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// The weight that is compared before the watch turns lean. No look counts as less than a window.
const CREDIT: u64 = 256 * WINDOW;
/// Up to this weight, all that running work can use is compared when a wait begins.
const CHEAP: u64 = 16 * WINDOW;

/// When a look is taken.
#[derive(Clone, Copy, PartialEq)]
pub enum Occasion {
    /// A call queues work, which [`Watch::reach`] is told of.
    Work,
    /// The same, where the program may have polled, or where the queue may be full behind a kernel that waits for a flag.
    Passing,
    /// A call may block until running work has seen what the CPU wrote.
    Blocking,
    /// Work has finished, or a host function has. The program may now change what that work used.
    Progress,
}

#[derive(Default)]
pub struct Watch {
    pub candidates: Candidates,
    watched: BTreeMap<u64, Watched>,
    /// The starts of those that have escaped, and of those that are in the reach of unfinished work.
    escaped: BTreeSet<u64>,
    in_use: BTreeSet<u64>,
    /// All that has escaped has been swept since the last progress, and is unsettled.
    are_escaped_in_use: bool,
    /// The last launch that passed over all of that.
    passed_escaped_at: u64,
    weight: u64,
    spent: u64,
    is_lean: bool,
    /// The GPU may have written to any of it since the last look. A lean watch knows that of each piece instead.
    was_busy: bool,
    /// Counts of looks, of those at progress, and of launches.
    looks: u64,
    waits: u64,
    launches: u64,
    /// The count of launches at the last look, and at the last that was not just for new work.
    earlier_launches: u64,
    looked_after: u64,
    /// What the trace says now.
    unseen: Unseen,
    has_caveat: bool,
    burden: Burden,
}

impl Watch {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.watched.is_empty()
    }

    /// Whether a kernel may use watched memory that it was not handed.
    #[inline]
    pub fn suspects_any_kernel(&self) -> bool {
        !self.is_empty() && (!self.is_lean || !self.escaped.is_empty())
    }

    /// Counts a launch that takes no look.
    #[inline]
    pub fn pass_launch(&mut self) {
        self.launches += 1;
    }

    /// How many launches there have been since running work's memory was looked at, if there is any.
    #[inline]
    pub fn launches_since_look(&self) -> u64 {
        if self.in_use.is_empty() { 0 } else { self.launches - self.looked_after }
    }

    /// The start of the watched memory that holds an address.
    pub fn find(&self, address: u64) -> Option<u64> {
        self.watched
            .range(..=address)
            .next_back()
            .filter(|(_, found)| found.shadow.range().contains(&address))
            .map(|(start, _)| *start)
    }

    /// Whether an address lies in watched memory that running work can write.
    pub fn is_given(&self, address: u64, outstanding: &Outstanding) -> bool {
        self.find(address).is_some_and(|start| self.watched[&start].is_given(outstanding))
    }

    /// Watches all that `bytes`, which lie at `address`, point into.
    pub fn follow_pointers(&mut self, address: u64, bytes: &[u8], scene: &mut Scene) {
        let found = self.candidates.in_buffer(address, bytes, scene.allocations);
        self.expose(found, true, scene);
    }

    /// Watches these, and all that they point into.
    pub fn expose(&mut self, targets: Vec<Target>, escaped: bool, scene: &mut Scene) {
        let mut queue: Vec<_> = targets.into_iter().map(|target| (target, escaped)).collect();
        while let Some((Target { range, pointer }, escaped)) = queue.pop() {
            if !self.watched.contains_key(&range.start) {
                let Some(shadow) = Shadow::of(&range, scene.live) else { continue };
                let found = self.candidates.in_buffer(range.start, &shadow.bytes, scene.allocations);
                queue.extend(found.into_iter().map(|target| (target, true)));
                let mut new = Watched::new(shadow, pointer, scene);
                (new.whole_at, new.launches_seen) = (self.looks, self.launches);
                self.weight += new.weight();
                self.watched.insert(range.start, new);
            }
            let watched = &self.watched[&range.start];
            let escapes = escaped && !watched.escaped;
            let is_suspect = escapes && self.is_lean && scene.outstanding.has_writer();
            if is_suspect && watched.whole_at != self.looks {
                let mut look = Look::default();
                self.sweep(range.start, true, &mut look, scene);
                queue.extend(look.pointed_at.into_iter().map(|target| (target, true)));
            }
            let watched = self.watched.get_mut(&range.start).expect("added above");
            if escapes {
                (watched.escaped, watched.is_suspect, watched.pointer) = (true, is_suspect, pointer);
                self.are_escaped_in_use = false;
                self.escaped.insert(range.start);
            }
            if is_suspect || watched.unsettled && watched.in_reach == InReach::Nothing {
                watched.in_reach = InReach::All;
                self.in_use.insert(range.start);
            }
        }
    }

    /// Each range's start, and its bytes as the trace knows them.
    pub fn shadows(&self) -> impl Iterator<Item = (u64, &[u8])> {
        self.watched.iter().map(|(start, watched)| (*start, &watched.shadow.bytes[..]))
    }

    pub fn forget(&mut self, start: u64) {
        self.weight -= self.watched.remove(&start).map_or(0, |gone| gone.weight());
        self.escaped.remove(&start);
        self.in_use.remove(&start);
    }

    /// Any of it may go with no call to free it.
    pub fn note_reset(&mut self) {
        self.watched.values_mut().for_each(|watched| watched.is_hips = false);
    }

    /// The memory that starts here is about to go.
    pub fn release(&mut self, start: u64, scene: &mut Scene) {
        if self.is_lean && self.in_use.contains(&start) {
            let mut look = Look::default();
            self.sweep(start, false, &mut look, scene);
            self.expose(look.pointed_at, true, scene);
        }
        self.audit(start..start + 1, scene.live, scene.outbox);
        self.forget(start);
    }

    /// Looks for changes that no look will find any more, in the memory that starts in this range.
    pub fn audit(&mut self, starts: Range<u64>, live: &Live, outbox: &mut Outbox) {
        let is_missed = |it: &Watched| !it.unsettled && it.launches_seen != self.launches && it.has_changed(live);
        if self.is_lean && !self.has_caveat && self.watched.range(starts).any(|(_, it)| is_missed(it)) {
            self.report_passed_over(outbox);
        }
    }

    /// A kernel can keep an address in device memory for a later one. So a change may have mattered to any launch.
    fn report_passed_over(&mut self, outbox: &mut Outbox) {
        if self.is_lean && !std::mem::replace(&mut self.has_caveat, true) {
            let reason = "host memory changed while launches that were not handed it went by without a comparison, and \
                          an earlier kernel may have kept its address for them";
            outbox.fact(Fact::Caveat { reason: reason.into() });
        }
    }

    /// Compares all of it, while no work is running.
    pub fn catch_up(&mut self, scene: &mut Scene) {
        self.looks += 1;
        self.timed(Look::default(), scene, Self::sweep_all);
    }

    /// Records changes. Takes and returns what a [`Look`] holds under the names `is_unsure` and `hardly_changed`.
    pub fn look(&mut self, occasion: Occasion, is_unsure: bool, scene: &mut Scene) -> Vec<u64> {
        (self.looks, self.earlier_launches) = (self.looks + 1, self.launches);
        if occasion != Occasion::Work || self.in_use.is_empty() {
            self.looked_after = self.launches;
        }
        self.waits += u64::from(occasion == Occasion::Progress);
        self.are_escaped_in_use &= occasion != Occasion::Progress;
        self.spent = self.spent.saturating_add(if self.is_empty() { 0 } else { self.weight.max(WINDOW) });
        if self.spent > CREDIT && !std::mem::replace(&mut self.is_lean, true) {
            scene.outbox.circumstance(Circumstance::ComparesInPart {});
        }
        let mut look = Look { is_unsure, ..Look::default() };
        if !self.is_lean && !self.is_empty() {
            let is_busy = scene.outstanding.has_writer();
            look.was_busy = std::mem::replace(&mut self.was_busy, is_busy) || is_busy;
            look = self.timed(look, scene, Self::sweep_all);
        } else if !self.in_use.is_empty() && occasion != Occasion::Work {
            look = self.timed(look, scene, |watch, look, scene| match occasion {
                Occasion::Passing => watch.look_at_running(WINDOW, look, scene),
                // What the CPU has filled for work that is held up, a replay must put back before that work goes on.
                Occasion::Blocking if !scene.outstanding.has_gate() => watch.look_at_running(CHEAP, look, scene),
                _ => watch.look_at_running(u64::MAX, look, scene),
            });
        }
        if occasion == Occasion::Progress && std::mem::take(&mut self.unseen) != Unseen::Nothing {
            scene.outbox.blocks.push(0, Content::Unseen(Unseen::Nothing));
        }
        look.hardly_changed
    }

    fn timed(&mut self, mut look: Look, scene: &mut Scene, run: impl FnOnce(&mut Self, &mut Look, &mut Scene)) -> Look {
        let began_ns = now();
        (look.may_sample, look.launches) = (self.is_lean, self.earlier_launches);
        run(self, &mut look, scene);
        if look.has_passed_over_change {
            self.report_passed_over(scene.outbox);
        }
        self.burden.add(began_ns, self.weight - PAGE * self.watched.len() as u64, scene.outbox);
        self.expose(std::mem::take(&mut look.pointed_at), true, scene);
        look
    }

    fn sweep_all(&mut self, look: &mut Look, scene: &mut Scene) {
        for start in Vec::from_iter(self.watched.keys().copied()) {
            let before = self.watched[&start].idle_changes;
            self.sweep(start, true, look, scene);
            // What keeps changing for no work that we know of is for a kernel that has kept its address.
            if self.watched[&start].idle_changes > before.max(1) && self.weight <= CHEAP {
                self.spent = 0;
            }
        }
    }

    fn sweep(&mut self, start: u64, is_whole: bool, look: &mut Look, scene: &mut Scene) {
        let watched = self.watched.get_mut(&start).expect("only what is watched is swept");
        watched.note_passed_over(self.passed_escaped_at);
        watched.sweep(is_whole, look, &self.candidates, scene);
        if is_whole || watched.in_reach == InReach::All {
            (watched.whole_at, watched.launches_seen) = (self.looks, self.launches);
        }
        self.are_escaped_in_use &= watched.unsettled || !watched.escaped;
        // Work that is held up may yet read it.
        if !watched.may_be_written() && watched.in_reach != InReach::Nothing && !scene.outstanding.has_gate() {
            (watched.in_reach, watched.swept_after) = (InReach::Nothing, None);
            self.in_use.remove(&start);
        }
    }

    /// Compares what unfinished work can use, up to a weight.
    fn look_at_running(&mut self, mut left: u64, look: &mut Look, scene: &mut Scene) {
        let (mut next, mut glanced) = (0, Vec::new());
        while let Some(&start) = self.in_use.range(next..).next() {
            let watched = self.watched.get_mut(&start).expect("what is in use is watched");
            if let Some(rest) = left.checked_sub(watched.weight_in_reach()) {
                left = rest;
                self.sweep(start, false, look, scene);
            } else if let Some(rest) = left.checked_sub(WINDOW) {
                left = rest;
                watched.note_passed_over(self.passed_escaped_at);
                glanced.push((start, watched.glance(&[], look, &self.candidates, scene)));
            } else {
                break;
            }
            next = start + 1;
        }
        if glanced.is_empty() && self.in_use.range(next..).next().is_none() {
            return;
        }
        if look.hardly_changed.is_empty() {
            return self.admit(Unseen::ByWait, scene.outbox);
        }
        // That may be a flag, by which the CPU tells a running kernel of new input.
        for (start, compared) in self.in_use.range(next..).map(|&start| (start, Ranges::default())).chain(glanced) {
            self.watched.get_mut(&start).expect("what is in use is watched").note_skipped(compared);
        }
        self.admit(Unseen::ByLaunch, scene.outbox);
    }

    fn admit(&mut self, unseen: Unseen, outbox: &mut Outbox) {
        if unseen > self.unseen {
            self.unseen = unseen;
            outbox.blocks.push(0, Content::Unseen(unseen));
        }
    }

    /// A host function has returned, and what it held back runs now.
    pub fn let_work_go(&mut self, outstanding: &Outstanding) {
        self.was_busy |= outstanding.has_writer();
        for start in &self.in_use {
            let watched = self.watched.get_mut(start).expect("what is in use is watched");
            watched.unsettled |= watched.is_given(outstanding);
        }
    }

    /// Whether the GPU may have written something that no look has seen yet.
    pub fn has_unseen_results(&self, live: &Live) -> bool {
        let may_be_written = |it: &&Watched| if self.is_lean { it.may_be_written() } else { self.was_busy };
        self.watched.values().filter(may_be_written).any(|it| it.has_changed(live))
    }
}
