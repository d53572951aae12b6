//! Finds two operations that touch the same bytes, one writing, with nothing to order them.

use crate::worker::cpu::queue::Job;
use crate::worker::cpu::work::{Kind, Work};
use hiptape_formats::ids::Seq;
use hiptape_state::order::{Clock, Point};
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

/// A stream's older operations are forgotten past either.
const MAX_USES: usize = 1024;
const MAX_RANGES: usize = 1 << 20;

struct Use {
    seq: Seq,
    work: Arc<Work>,
    point: Point,
    task: usize,
    /// Counts the operations in the order in which they ended here.
    number: u64,
    may_be_done: bool,
    /// What it read and wrote, each in order.
    bytes: [Vec<Range<u64>>; 2],
}

impl Use {
    fn size(&self) -> usize {
        self.bytes[0].len() + self.bytes[1].len()
    }
}

pub struct Side {
    pub seq: Seq,
    pub work: Arc<Work>,
    pub writes: bool,
}

pub struct Race {
    pub sides: [Side; 2],
    pub bytes: Range<u64>,
    /// Why it may be no mistake.
    pub doubt: Option<&'static str>,
}

#[derive(Default)]
pub struct Races {
    /// For each lane: the operations that the program has not waited for, and how many ranges they have.
    lanes: BTreeMap<usize, (VecDeque<Use>, usize)>,
    count: u64,
    /// Operations up to these numbers may have been waited for through memory: by the GPU, and by the CPU.
    signalled: u64,
    polled: u64,
    last_flag: u64,
}

fn first_overlap(one: &[Range<u64>], other: &[Range<u64>]) -> Option<Range<u64>> {
    let (few, many) = if one.len() < other.len() { (one, other) } else { (other, one) };
    few.iter().find_map(|range| {
        let next = many.get(many.partition_point(|it| it.end <= range.start)).filter(|it| it.start < range.end)?;
        Some(range.start.max(next.start)..range.end.min(next.end))
    })
}

impl Races {
    /// Work has read a word that other work may have set to say that it is done.
    pub fn note_signal(&mut self) {
        self.signalled = self.count;
    }

    /// The latest operation may have set a flag in host memory.
    pub fn note_flag(&mut self) {
        self.last_flag = self.count;
    }

    pub fn note_host_change(&mut self) {
        self.polled = self.last_flag;
    }

    /// The call that queued this work has returned.
    pub fn returned(&mut self, point: Point) {
        let uses = self.lanes.get_mut(&point.lane.index()).into_iter().flat_map(|(uses, _)| uses.iter_mut().rev());
        let own = uses.filter(|it| it.point.entered == point.entered);
        own.for_each(|it| it.point.returned = point.returned);
    }

    /// These bytes have a new owner, and HIP has seen to it that the last is done with them.
    pub fn forget(&mut self, range: &Range<u64>) {
        for (uses, size) in self.lanes.values_mut() {
            let touches =
                |old: &Use| old.bytes.iter().any(|all| first_overlap(all, std::slice::from_ref(range)).is_some());
            uses.retain(|old| !touches(old));
            *size = uses.iter().map(Use::size).sum();
        }
    }

    /// `finished` is all that the program has waited for by now.
    pub fn add(&mut self, (job, task): (&Job, usize), bytes: [Vec<Range<u64>>; 2], finished: &Clock) -> Option<Race> {
        self.count += 1;
        let (point, work) = (job.point_of(task), job.tasks[task].work.clone());
        let new = Use { seq: job.seq, work, point, task, number: self.count, may_be_done: job.may_be_done, bytes };
        let race = self.rival(job, &new);
        let (uses, size) = self.lanes.entry(point.lane.index()).or_default();
        *size += new.size();
        uses.push_back(new);
        while let Some(old) =
            uses.front().filter(|old| uses.len() > MAX_USES || *size > MAX_RANGES || finished.covers(&old.point))
        {
            *size -= old.size();
            uses.pop_front();
        }
        race
    }

    fn rival(&self, job: &Job, new: &Use) -> Option<Race> {
        let (mut start, mut ancestors) = (job.start_of(new.task), None);
        start.join(&job.learnt);
        let is_sibling = |old: &Use| job.is_graph && old.seq == new.seq;
        let is_open = |old: &&Use| {
            old.number > self.signalled && (is_sibling(old) || !start.covers(&Point { node: None, ..old.point }))
        };
        let open = || self.lanes.values().flat_map(|(uses, _)| uses.iter().rev().take_while(is_open));
        // Two writes say the most about what is shared.
        let mut pairs = [(1, 1), (1, 0), (0, 1)].into_iter().flat_map(|kinds| open().map(move |old| (old, kinds)));
        pairs.find_map(|(old, (first, second))| {
            let bytes = first_overlap(&old.bytes[first], &new.bytes[second])?;
            let is_ordered = match is_sibling(old) {
                true => ancestors.get_or_insert_with(|| job.ancestors(new.task)).get(old.task) == Some(&true),
                false => start.covers(&old.point) || old.seq == new.seq || old.point.lane == new.point.lane,
            };
            let is_same_fill =
                matches!((&old.work.kind, &new.work.kind), (Kind::Fill(_, one), Kind::Fill(_, other)) if one == other);
            (!is_ordered && !is_same_fill).then_some(())?;
            let doubt = match old {
                Use { may_be_done: true, .. } => {
                    Some("HIP may finish the first before its call returns, but does not promise to.")
                }
                _ if old.number <= self.polled => {
                    Some("The program may have seen a flag in host memory that orders them.")
                }
                _ if is_sibling(old) && job.has_links() => Some("An event or a host function could order them unseen."),
                _ => None,
            };
            let side = |it: &Use, kind| Side { seq: it.seq, work: it.work.clone(), writes: kind == 1 };
            Some(Race { sides: [side(old, first), side(new, second)], bytes, doubt })
        })
    }
}
