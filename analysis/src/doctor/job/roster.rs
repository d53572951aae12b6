//! What a job's ranks are called, and the way back to their traces.

use super::ledger::Ledger;
use super::part::Signature;
use super::rank::{Rank, RankId};
use crate::doctor::finding::{Finding, Kind, Severity};
use crate::doctor::site::Site;
use crate::follow::{Channel, Numbered, Traffic, each_call};
use crate::source::Source;
use crate::units;
use hiptape_formats::api::Membership;
use hiptape_formats::ids::Seq;
use hiptape_formats::trace::StackFrame;
use rustc_hash::FxHashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

const MAX_OPEN: usize = 32;
const MAX_RUNS: usize = 12;

/// A finding whose calls can lie in several traces.
#[derive(Clone)]
pub struct JobFinding {
    pub finding: Finding,
    /// The ranks that it is about.
    pub ranks: Vec<RankId>,
    /// The rank of each of its calls.
    pub callers: Vec<RankId>,
}

impl JobFinding {
    pub(super) fn new(kind: Kind, severity: Severity, ranks: &[RankId], message: String) -> Self {
        Self { finding: Finding::new(kind, severity, Seq(0), message), ranks: ranks.into(), callers: Vec::new() }
    }

    /// The first call is the one that the finding is about.
    pub(super) fn call(mut self, role: &'static str, rank: RankId, site: impl Into<Option<Site>>) -> Self {
        let Some(site) = site.into() else { return self };
        if self.callers.is_empty() {
            self.finding.seq = site.seq;
        }
        self.callers.push(rank);
        self.with(|finding| finding.call(role, site))
    }

    pub(super) fn with(self, change: impl FnOnce(Finding) -> Finding) -> Self {
        Self { finding: change(self.finding), ..self }
    }
}

pub struct Roster {
    pub paths: Vec<PathBuf>,
    pub(super) ledger: Ledger,
    /// Each rank's in the communicator that holds them all, if there is one.
    numbers: Vec<Option<u32>>,
    open: Mutex<FxHashMap<usize, Arc<Source>>>,
}

impl Roster {
    pub(super) fn new(paths: Vec<PathBuf>, ledger: Ledger) -> Self {
        let seated = ledger.ranks.iter().filter(|rank| !rank.seats.is_empty()).count();
        let whole = ledger.communicators.iter().filter(|(_, it)| it.members.len() == seated);
        let world = whole.max_by_key(|(key, it)| (it.size, std::cmp::Reverse(it.members[0].1), **key));
        let mut numbers = vec![None; ledger.ranks.len()];
        for &(id, seat) in world.iter().flat_map(|(_, world)| &world.members) {
            let member = ledger.ranks[id.0].seats[seat].member;
            numbers[id.0] = (member.size > 0).then_some(member.rank);
        }
        Self { paths, ledger, numbers, open: Mutex::default() }
    }

    pub fn rank(&self, id: RankId) -> &Rank {
        &self.ledger.ranks[id.0]
    }

    pub fn ids(&self) -> impl Iterator<Item = RankId> + use<> {
        (0..self.ledger.ranks.len()).map(RankId)
    }

    pub fn number(&self, id: RankId) -> Option<u32> {
        self.numbers[id.0]
    }

    /// A job has too many traces to keep them all open.
    pub fn source(&self, id: RankId) -> Option<Arc<Source>> {
        let (file, mut open) = (self.rank(id).file, self.open.lock().unwrap_or_else(PoisonError::into_inner));
        if !open.contains_key(&file) {
            if open.len() == MAX_OPEN {
                open.clear();
            }
            open.insert(file, Source::open(&self.paths[file]).ok()?.into());
        }
        open.get(&file).cloned()
    }

    pub fn file_name(&self, id: RankId) -> String {
        self.paths[self.rank(id).file].display().to_string()
    }

    /// `rank 3`, or `ranks 0-2, 5`. A rank with no number goes by its trace.
    pub fn names(&self, ids: &[RankId]) -> String {
        let numbers: Vec<_> = ids.iter().filter_map(|&id| self.number(id)).collect();
        let by_trace = |&id: &RankId| match self.rank(id) {
            Rank { process: None, .. } => self.file_name(id),
            Rank { pid, .. } => format!("pid {pid} of {}", self.file_name(id)),
        };
        let mut others: Vec<_> = ids.iter().filter(|&&id| self.number(id).is_none()).map(by_trace).collect();
        others.sort();
        others.dedup();
        let numbered = (!numbers.is_empty()).then(|| numbered(numbers));
        units::listed(numbered.into_iter().chain(others).collect::<Vec<_>>().into_iter())
    }

    /// `hipMemcpy at train.py:21`
    pub(super) fn spot(&self, id: RankId, site: &Site) -> String {
        let Some(source) = self.source(id) else { return format!("call #{}", site.seq) };
        let line = site.own_frame(&source).and_then(StackFrame::place).map(|place| format!(" at {place}"));
        format!("{}{}", source.trace.model[site.function].name, line.unwrap_or_default())
    }

    /// `collective 3 on communicator 1a2b3c4d`
    pub(super) fn place(&self, channel: Channel, index: u64) -> String {
        let (number, name) = (units::count(index + 1), Membership::name(channel.key));
        match channel.traffic {
            Traffic::Collectives => format!("collective {number} on communicator {name}"),
            Traffic::Splits => format!("split {number} of communicator {name}"),
            Traffic::Pair { from, to } => format!("send {number} from {from} to {to} on communicator {name}"),
            Traffic::Parts { from, to } => format!("all-to-all-v {number}, from {from} to {to} on communicator {name}"),
        }
    }

    /// The call of a rank's at a place in a channel. One that had finished is found by reading the trace again.
    pub(super) fn find(&self, id: RankId, channel: Channel, index: u64) -> Option<(Site, Option<Numbered>)> {
        let rank = self.rank(id);
        if let Some(queued) = rank.pending.iter().find(|queued| (queued.channel, queued.index) == (channel, index)) {
            return Some((queued.site, queued.run.clone().map(|(_, run)| run)));
        }
        let seat = rank.seats.iter().find(|seat| seat.member.key == channel.key)?;
        let source = self.source(id)?;
        let earlier =
            source.trace.facts.processes[rank.process?.index()].checkpoint.iter().flat_map(|it| &it.collectives);
        let own = earlier.filter(|(tally, _)| (tally.channel, tally.rank) == (channel, seat.member.rank));
        let (mut passed, mut found) = (own.map(|(_, count)| *count).max().unwrap_or(0), None);
        (passed <= index).then_some(())?;
        // The error only ends the search.
        _ = each_call(&source, |seen| {
            let launched = seen.exchanges.launched.iter().filter(|_| Some(seen.process_id) == rank.process);
            for numbered in launched.filter(|it| it.request.collective.member == seat.member) {
                Signature::for_each(&numbered.request.collective, |own, _| passed += u64::from(own == channel));
                if passed > index {
                    found = Some(numbered.clone());
                    anyhow::bail!("found");
                }
            }
            Ok(())
        });
        found.map(|numbered| (Site::of_request(&numbered.request), Some(numbered)))
    }
}

/// `rank 3`, or `ranks 0-2, 5`
pub fn numbered(mut numbers: Vec<u32>) -> String {
    numbers.sort_unstable();
    numbers.dedup();
    let runs: Vec<_> = numbers.chunk_by(|a, b| a + 1 == *b).collect();
    let text = |run: &&[u32]| if let [first, .., last] = run { format!("{first}-{last}") } else { run[0].to_string() };
    let more: usize = runs.iter().skip(MAX_RUNS).map(|run| run.len()).sum();
    let list = runs.iter().take(MAX_RUNS).map(text).collect::<Vec<_>>().join(", ");
    match (numbers.len(), more) {
        (1, _) => format!("rank {list}"),
        (_, 0) => format!("ranks {list}"),
        _ => format!("ranks {list} and {} more", units::count(more as u64)),
    }
}
