//! What takes the files of several ranks: the job's findings, one clock, and the way from a collective to its twin.

use super::details::Details;
use super::task::Task;
use crate::index::collectives::common_end_ns;
use crate::index::{Direction, Progress, Snapshot};
use hiptape_analysis::doctor::Finding;
use hiptape_analysis::doctor::job::{Job, Request};
use hiptape_analysis::follow::{Channel, Numbered, Seen};
use hiptape_formats::ids::Seq;
use hiptape_formats::trace::Process;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// A live job is read again and again, with pauses so many times as long.
const REST: u32 = 3;

#[derive(Default)]
pub struct Ranks(Task<(), (Option<Job>, Duration)>);

/// The rank that keeps a call waiting, and what it did instead.
pub struct Culprit {
    pub name: String,
    pub file: usize,
    pub seq: Option<Seq>,
}

impl Ranks {
    /// Returns whether the findings are up to date.
    pub fn update(&mut self, snapshots: &[&Arc<Snapshot>]) -> bool {
        let has_ranks = |it: &&Arc<Snapshot>| it.source.trace.facts.processes.iter().any(Process::has_network);
        let is_due = snapshots.iter().any(has_ranks) && snapshots.iter().all(|it| it.is_indexed());
        let Some(newest) = snapshots.iter().max_by_key(|it| it.generation).filter(|_| is_due) else { return true };
        let paths: Vec<_> = snapshots.iter().map(|it| it.source.path.clone()).collect();
        let pause = self.0.get(&()).map_or(Duration::ZERO, |(_, took)| *took * REST);
        self.0.want((), newest, move |_, _| {
            std::thread::sleep(pause);
            let start = Instant::now();
            (Job::of(paths, &Request::across_ranks()).ok(), start.elapsed())
        })
    }

    fn job(&self) -> Option<&Job> {
        self.0.get(&())?.0.as_ref()
    }

    /// Each with the file of the call that it is about, if it is about one.
    pub fn findings(&self) -> impl Iterator<Item = (Option<usize>, &Finding)> {
        self.job().into_iter().flat_map(|job| {
            job.findings.iter().map(|it| (it.callers.first().map(|&id| job.roster.rank(id).file), &it.finding))
        })
    }

    pub fn culprit_for(&self, file: usize, details: &Details) -> Option<Culprit> {
        let job = self.job()?;
        let (id, seq) = job.culprit_for(file, details.process, |seq| details.stands_for(seq))?;
        Some(Culprit { name: job.roster.names(&[id]), file: job.roster.rank(id).file, seq })
    }
}

/// When each file's recording began. Collectives tell that where files share one, and wall clocks do elsewhere.
pub fn starts(snapshots: &[&Arc<Snapshot>]) -> Vec<i128> {
    let (mut starts, mut reached) = (vec![None; snapshots.len()], Vec::new());
    for (first, snapshot) in snapshots.iter().enumerate() {
        if starts[first].is_none() {
            starts[first] = Some(snapshot.source.trace.header.started_unix_ns.into());
            reached.push(first);
        }
        while let Some(known) = reached.pop() {
            for (file, other) in snapshots.iter().enumerate() {
                if starts[file].is_none()
                    && let Some(lag) = other.index.collectives.lag_behind(&snapshots[known].index.collectives)
                {
                    starts[file] = starts[known].map(|start| start + lag);
                    reached.push(file);
                }
            }
        }
    }
    starts.into_iter().flatten().collect()
}

/// One collective as another rank made it.
#[derive(Clone, Copy)]
pub struct Twin {
    pub file: usize,
    pub rank: u32,
    id: (Channel, u64),
}

#[derive(Clone, Copy)]
pub struct Sighting {
    /// The call that asked for it, or launched its graph.
    pub call: Seq,
    pub work: Option<(Seq, u32)>,
    pub common_end_ns: Option<u64>,
}

impl Twin {
    /// On the next rank that has a part in its channel, round and round.
    pub fn of(numbered: &Numbered, snapshots: &[&Arc<Snapshot>], direction: Direction) -> Option<Self> {
        let (id, own) = (numbered.id()?, numbered.request.collective.member.rank);
        let files = snapshots.iter().enumerate();
        let twins =
            files.flat_map(|(file, it)| it.index.collectives.ranks(id.0).map(move |rank| Self { file, rank, id }));
        let distance = |it: &Self| {
            if direction == Direction::Forward { it.rank.wrapping_sub(own) } else { own.wrapping_sub(it.rank) }
        };
        twins.filter(|it| it.rank != own).min_by_key(distance)
    }

    pub fn on(self, file: usize, rank: u32) -> Self {
        Self { file, rank, ..self }
    }

    pub fn find(self, snapshot: &Snapshot, progress: &Progress) -> Option<Sighting> {
        let is_it = |it: &Numbered| it.id() == Some(self.id) && it.request.collective.member.rank == self.rank;
        let is_later = |it: &Numbered| {
            let is_own = it.request.collective.member.rank == self.rank;
            is_own && it.id().is_some_and(|(channel, number)| channel == self.id.0 && number > self.id.1)
        };
        let mut found: Option<Sighting> = None;
        snapshot.read_from(snapshot.index.collectives.before(self.id, self.rank), progress, |seen: &Seen| {
            if seen.exchanges.all().into_iter().any(is_it) {
                found.get_or_insert(Sighting { call: seen.call.seq, work: None, common_end_ns: None });
            }
            let carried = &seen.exchanges.carried;
            let Some((found, (work, numbered))) = found.as_mut().zip(carried.iter().find(|(_, it)| is_it(it))) else {
                return !carried.iter().any(|(_, it)| is_later(it));
            };
            (found.work, found.common_end_ns) = (Some((seen.call.seq, *work as u32)), common_end_ns(seen, numbered));
            false
        });
        found
    }
}
