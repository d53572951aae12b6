//! Ranks that never came to a collective that others were in. One that was itself waiting is not to blame, and nor is one
//! whose trace merely stops.

use super::disagreements::{self, KIND};
use super::ledger::Communicator;
use super::rank::{Queued, RankId};
use super::roster::{JobFinding, Roster, numbered};
use super::waits::{Standstill, Wait};
use crate::doctor::fate::Fate;
use crate::doctor::finding::{Kind, Severity};
use crate::doctor::site::Site;
use crate::follow::{Numbered, Traffic};
use crate::units;
use hiptape_formats::api::{Exchange, Membership};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;

pub const MISSING: Kind = Kind("missing-trace");

/// Ranks are seldom in step to better than this.
const MIN_WAIT_NS: u64 = 1_000_000_000;
const ADVICE: &str = "Look at what follows that call: a branch that depends on the rank, an early return, an exception, \
                      or data that ran out.";

pub struct Inquiry<'a> {
    roster: &'a Roster,
    standstill: Standstill<'a>,
    hang_after_ns: u64,
    pub findings: Vec<JobFinding>,
    /// For each rank, the finding that says why it could not go on.
    pub causes: Vec<Option<usize>>,
}

impl<'a> Inquiry<'a> {
    pub fn of(roster: &'a Roster, hang_after_ns: u64) -> Self {
        let (standstill, causes) = (Standstill::of(&roster.ledger), vec![None; roster.ledger.ranks.len()]);
        let mut inquiry = Self { roster, standstill, hang_after_ns, findings: Vec::new(), causes };
        let mut communicators: Vec<_> = roster.ledger.communicators.iter().collect();
        communicators.sort_by_key(|(key, it)| (std::cmp::Reverse(it.size), **key));
        let mut is_missing_told = false;
        for (&key, communicator) in communicators {
            is_missing_told |= inquiry.examine_members(key, communicator, is_missing_told);
        }
        disagreements::in_channels(roster).into_iter().for_each(|(finding, ranks)| inquiry.add(finding, ranks));
        inquiry.blame_laggards();
        inquiry.spread();
        inquiry.blame_circles();
        inquiry.blame_failures();
        inquiry.report_cut_traces();
        inquiry
    }

    fn add(&mut self, finding: JobFinding, waiters: impl IntoIterator<Item = RankId>) {
        waiters.into_iter().for_each(|id| _ = self.causes[id.0].get_or_insert(self.findings.len()));
        self.findings.push(finding);
    }

    /// Whoever waits for a rank that has a cause has the same.
    fn spread(&mut self) {
        let mut is_changing = true;
        while std::mem::take(&mut is_changing) {
            for wait in &self.standstill.waits {
                let Some(cause) = wait.laggards.iter().find_map(|id| self.causes[id.0]) else { continue };
                for id in &wait.waiters {
                    is_changing |= self.causes[id.0].is_none();
                    self.causes[id.0].get_or_insert(cause);
                }
            }
        }
    }

    /// It was itself waiting for other ranks, and did not fail of its own accord.
    fn is_held_up(&self, id: RankId) -> bool {
        let rank = self.roster.rank(id);
        let is_unproved = |it: &Queued| it.index >= self.roster.ledger.channels[&it.channel].proved;
        let is_inside = rank.pending.iter().any(is_unproved) || rank.seats.iter().any(|seat| !seat.is_settled);
        let is_waiting = (rank.is_blocked || rank.has_given_up) && is_inside;
        !rank.fate.is_own_failure() && (is_waiting || !self.standstill.fronts[id.0].is_empty())
    }

    /// The longest that any of these had been waiting.
    fn waited_ns(&self, waiters: &[RankId]) -> u64 {
        let waiting = waiters.iter().filter(|&&id| self.is_held_up(id));
        waiting.map(|&id| self.roster.rank(id).idle_ns).max().unwrap_or(0)
    }

    /// How sure it is that a rank was not merely about to come. `None` if it may well have been.
    fn severity(&self, id: RankId, waiters: &[RankId], waited_ns: u64, has_left: bool) -> Option<Severity> {
        let (rank, others) = (self.roster.rank(id), || waiters.iter().map(|&id| self.roster.rank(id)));
        let is_long = waited_ns >= self.hang_after_ns;
        let is_seen_idle = rank.idle_ns >= waited_ns.min(self.hang_after_ns) / 2;
        match rank.fate {
            // The recorders were killed with the job, and this one had been saying until then that nothing happened.
            fate if fate.is_unknown() => {
                (is_long && is_seen_idle && others().all(|it| it.fate.is_unknown())).then_some(Severity::Warning)
            }
            Fate::Running if !is_seen_idle => None,
            fate if is_long || has_left || fate.weight() > 0 => Some(Severity::Error),
            Fate::Signalled => Some(Severity::error_if(waited_ns >= MIN_WAIT_NS)),
            Fate::Stopped(Some(signal_hook::consts::SIGKILL)) if others().all(|it| it.fate != rank.fate) => {
                Some(Severity::Warning)
            }
            _ if waited_ns < MIN_WAIT_NS => None,
            _ => Some(if others().any(|it| it.has_given_up) { Severity::Warning } else { Severity::Note }),
        }
    }

    fn blame_laggards(&mut self) {
        let roster = self.roster;
        let (mut suspects, mut is_listed) = (Vec::new(), FxHashSet::default());
        for (place, wait) in self.standstill.waits.iter().enumerate() {
            let waited_ns = self.waited_ns(&wait.waiters);
            for &id in wait.laggards.iter().filter(|&&id| !self.is_held_up(id)) {
                let has_left =
                    roster.rank(id).seats.iter().any(|it| it.member.key == wait.channel.key && it.left_by.is_some());
                let severity = self.severity(id, &wait.waiters, waited_ns, has_left).filter(|_| is_listed.insert(id));
                suspects.extend(severity.map(|severity| (severity, id, place)));
            }
        }
        // Once a rank has failed, others stop wherever they are, or wait for it outside RCCL.
        let gravest = suspects.iter().map(|&(_, id, _)| roster.rank(id).fate.weight()).max().filter(|&it| it > 1);
        let mut alike: BTreeMap<_, (Vec<RankId>, usize)> = BTreeMap::new();
        for (severity, id, place) in suspects {
            if gravest.is_none_or(|weight| roster.rank(id).fate.weight() == weight) {
                alike.entry((severity, self.doing(id))).or_insert((Vec::new(), place)).0.push(id);
            }
        }
        for ((severity, doing), (ranks, place)) in alike {
            let finding = self.absence(severity, &ranks, &self.standstill.waits[place], &doing);
            let ranks: FxHashSet<_> = ranks.into_iter().collect();
            let waits = self.standstill.waits.iter().filter(|wait| wait.laggards.iter().any(|id| ranks.contains(id)));
            self.add(finding, waits.flat_map(|wait| wait.waiters.clone()).collect::<Vec<_>>());
        }
    }

    /// What a rank was doing instead, as a sentence.
    fn doing(&self, id: RankId) -> String {
        let (roster, rank) = (self.roster, self.roster.rank(id));
        let front = self.standstill.fronts[id.0].first();
        let what = match (rank.unlaunched, front, rank.last_call) {
            (Some(site), ..) => format!("It made {} inside a group that it never ended", roster.spot(id, &site)),
            (_, Some(front), _) => {
                let place = roster.place(front.channel, front.index);
                format!("It was waiting in {}, which is {place}", roster.spot(id, &front.site))
            }
            (.., Some((site, true))) => format!("Its last call was {}", roster.spot(id, &site)),
            (.., Some((site, false))) => format!("It was inside {}", roster.spot(id, &site)),
            (.., None) => "It never used a GPU".into(),
        };
        format!("{what}, and it {}.", rank.fate.text())
    }

    fn absence(&self, severity: Severity, ranks: &[RankId], wait: &Wait, doing: &str) -> JobFinding {
        let (roster, first, waiter) = (self.roster, ranks[0], wait.waiters[0]);
        let (site, run) = roster.find(waiter, wait.channel, wait.index).unzip();
        let (rank, run, place) = (roster.rank(first), run.flatten(), roster.place(wait.channel, wait.index));
        let (names, waiters) = (roster.names(ranks), roster.names(&wait.waiters));
        let what = run.iter().map(Numbered::what).chain(site.map(|site| roster.spot(waiter, &site)));
        let what = what.collect::<Vec<_>>().join(", ");
        let verb = if severity == Severity::Error { "never came" } else { "had not come" };
        let message = match (wait.channel.traffic, run.map(|run| run.request.collective.operation)) {
            (Traffic::Pair { .. }, Some(operation)) => {
                let other = if operation == Exchange::Send { "receive" } else { "send" };
                format!("{names} {verb} to {place}: the {} of {waiters} has no {other} ({what}).", operation.name())
            }
            _ => format!("{names} {verb} to {place}, which {waiters} made ({what})."),
        };
        let waited = match self.waited_ns(&wait.waiters) {
            ..MIN_WAIT_NS => String::new(),
            waited_ns => format!("The wait had lasted {}.", units::duration(waited_ns)),
        };
        let doubt = match (severity, rank.fate) {
            (Severity::Error, _) => String::new(),
            (_, Fate::Signalled) => "Either it crashed, or it was stopped because another process had failed.".into(),
            (_, fate) if fate.is_unknown() => "Every trace is cut off, so it may have come later.".into(),
            _ => format!("It may only have been late: that takes {} to count.", units::duration(self.hang_after_ns)),
        };
        let front = self.standstill.fronts[first.0].first().map(|front| front.site);
        let last_call = rank.last_call.map(|(site, _)| site);
        let own = rank.unlaunched.or(front).or(last_call);
        JobFinding::new(KIND, severity, ranks, message)
            .call(if own == last_call { "its last call" } else { "it made" }, first, own)
            .call("its last collective", first, rank.last_collective.filter(|site| Some(*site) != own))
            .call("waiting in", waiter, site)
            .with(|it| it.and(doing).and(waited).and(doubt).next(ADVICE))
    }

    /// Ranks that wait for each other have made collectives in different orders, or one has skipped a communicator's.
    fn blame_circles(&mut self) {
        let waits = &self.standstill.waits;
        let places: FxHashMap<_, _> =
            waits.iter().enumerate().map(|(place, it)| ((it.channel, it.index), place)).collect();
        let mut is_visited = vec![false; waits.len()];
        for start in 0..waits.len() {
            let (waits, mut path) = (&self.standstill.waits, Vec::new());
            let mut next = Some(start).filter(|&it| waits[it].waiters.iter().any(|id| self.causes[id.0].is_none()));
            while let Some(place) = next.filter(|&place| !std::mem::replace(&mut is_visited[place], true)) {
                path.push(place);
                let mut fronts = waits[place].laggards.iter().flat_map(|id| &self.standstill.fronts[id.0]);
                next = fronts.find_map(|front| places.get(&(front.channel, front.index)).copied());
            }
            let Some(first) = path.iter().position(|&place| Some(place) == next) else { continue };
            let mut circle: Vec<_> = path[first..].iter().map(|&place| &waits[place]).collect();
            circle.sort_by_key(|wait| wait.laggards.len());
            let waiters: Vec<_> = circle.iter().flat_map(|wait| wait.waiters.clone()).collect();
            let is_stuck = |id: &RankId| {
                let rank = self.roster.rank(*id);
                rank.has_given_up || rank.is_blocked || rank.fate.weight() > 1
            };
            if self.waited_ns(&waiters) < MIN_WAIT_NS.min(self.hang_after_ns) || !waiters.iter().any(is_stuck) {
                continue;
            }
            let finding = self.circle(&circle);
            self.add(finding, waiters);
            self.spread();
        }
    }

    /// The wait with the fewest laggards comes first.
    fn circle(&self, circle: &[&Wait]) -> JobFinding {
        let (roster, first) = (self.roster, circle[0]);
        let deadlock = "So they wait for each other: their collectives come in another order.";
        let advice = "Make collectives on different communicators in one order on all ranks, and put a send and a receive \
                      that depend on each other in one group.";
        if circle.get(1).is_some_and(|second| first.laggards.len() < second.laggards.len()) {
            let finding = self.absence(Severity::Error, &first.laggards, first, &self.doing(first.laggards[0]));
            return finding.with(|it| it.and(deadlock).next(advice));
        }
        let sites: Vec<_> = circle.iter().take(4).map(|it| roster.find(it.waiters[0], it.channel, it.index)).collect();
        let step = |(wait, found): (&&Wait, &Option<(Site, _)>)| {
            let spot = found.iter().map(|(site, _)| format!(" ({})", roster.spot(wait.waiters[0], site)));
            let (waiters, laggards) = (roster.names(&wait.waiters), roster.names(&wait.laggards));
            format!(
                "{waiters} waited for {laggards} in {}{}",
                roster.place(wait.channel, wait.index),
                spot.collect::<String>()
            )
        };
        let mut steps: Vec<_> = circle.iter().zip(&sites).map(step).collect();
        steps.extend((circle.len() > sites.len()).then(|| format!("and so on, {} in all", circle.len())));
        let ranks: Vec<_> = circle.iter().flat_map(|wait| wait.laggards.clone()).collect();
        let finding = JobFinding::new(KIND, Severity::Error, &ranks, format!("{}.", steps.join("; ")));
        let mention = |it: JobFinding, (wait, found): (&&Wait, Option<(Site, _)>)| {
            it.call("waiting in", wait.waiters[0], found.map(|(site, _)| site))
        };
        circle.iter().zip(sites).fold(finding, mention).with(|it| it.and(deadlock).next(advice))
    }

    /// A rank can fail after it has launched the collective that the others then wait in.
    fn blame_failures(&mut self) {
        let roster = self.roster;
        let is_told = |id: &RankId| self.findings.iter().any(|it| it.finding.kind == KIND && it.ranks.contains(id));
        let mut failed: Vec<_> = roster.ids().filter(|&id| roster.rank(id).fate.is_own_failure()).collect();
        failed.sort_by_key(|&id| roster.ledger.order_of(id));
        let Some(&first) = failed.first().filter(|_| !failed.iter().any(is_told)) else { return };
        let shares = |id: RankId| {
            roster
                .rank(id)
                .seats
                .iter()
                .any(|seat| roster.rank(first).seats.iter().any(|it| it.member.key == seat.member.key))
        };
        let waiters: Vec<_> = roster.ids().filter(|&id| self.is_held_up(id) && shares(id)).collect();
        if !waiters.is_empty() {
            let message = format!(
                "{} failed first, and {} then waited in a collective.",
                roster.names(&failed),
                roster.names(&waiters)
            );
            let finding = JobFinding::new(KIND, Severity::Error, &failed, message)
                .call("its last call", first, roster.rank(first).last_call.map(|(site, _)| site))
                .with(|it| it.and(self.doing(first)).next("Look at that rank's own findings."));
            self.add(finding, waiters);
            self.spread();
        }
    }

    /// Returns whether it has reported that traces are missing.
    fn examine_members(&mut self, key: u64, communicator: &Communicator, is_missing_told: bool) -> bool {
        let roster = self.roster;
        let mut members: Vec<_> =
            communicator.members.iter().map(|&(id, seat)| (id, &roster.rank(id).seats[seat])).collect();
        members.sort_by_key(|(id, _)| roster.ledger.order_of(*id));
        let ids: Vec<_> = members.iter().map(|(id, _)| *id).collect();
        let is_settled = members.iter().any(|(_, seat)| seat.is_settled);
        if let Some(finding) = disagreements::in_joining(roster, key, communicator).filter(|_| !is_settled) {
            self.add(finding, ids);
            return false;
        }
        let taken: FxHashSet<_> = members.iter().map(|(_, seat)| seat.member.rank).collect();
        let absent = (communicator.size as usize).saturating_sub(members.len());
        let absentees = (0..communicator.size).filter(|rank| !taken.contains(rank)).take(absent.min(1 << 20));
        let (absentees, name) = (numbered(absentees.collect()), Membership::name(key));
        let is_free = |id: &RankId| !ids.contains(id) && !self.is_held_up(*id);
        let free: Vec<_> = roster.ids().filter(|id| absent > 0 && !is_settled && is_free(id)).collect();
        let waited_ns = self.waited_ns(&ids);
        let severity = free.iter().map(|&id| self.severity(id, &ids, waited_ns, false)).reduce(|a, b| Some(a?.max(b?)));
        if let Some(severity) = severity.flatten() {
            let (who, is_sure) = (roster.names(&free), free.len() == absent);
            let who = if is_sure {
                format!("That is {who}. {}", self.doing(free[0]))
            } else {
                format!("Those that did not join are {who}.")
            };
            let message =
                format!("{absentees} of communicator {name} never joined it, and {} waited.", roster.names(&ids));
            let finding = JobFinding::new(KIND, severity.max(Severity::error_if(is_sure)), &free, message)
                .call(
                    "its last call",
                    free[0],
                    roster.rank(free[0]).last_call.filter(|_| is_sure).map(|(site, _)| site),
                )
                .call("waiting in", ids[0], members[0].1.joined_by);
            self.add(finding.with(|it| it.and(who).next(ADVICE)), ids);
            return false;
        }
        // One rank's trace can be examined alone. And those that have yet to join have a trace.
        let is_worth_telling = roster.paths.len() > 1 || waited_ns >= MIN_WAIT_NS.min(self.hang_after_ns);
        let has_outsiders = !is_settled && roster.ledger.ranks.len() >= members.len() + absent;
        // So do those whose trace is cut off before they joined.
        let is_cut = |id: &RankId| roster.rank(*id).fate.is_unknown() && !ids.contains(id);
        let has_outsiders = has_outsiders || roster.ids().filter(is_cut).count() >= absent;
        if absent == 0 || is_missing_told || !is_worth_telling || has_outsiders {
            return false;
        }
        let message = format!(
            "No trace was given for {absentees} of communicator {name}, which has {} ranks.",
            communicator.size
        );
        let waiters: Vec<_> = ids.into_iter().filter(|&id| self.is_held_up(id) && waited_ns >= MIN_WAIT_NS).collect();
        let stuck = (!waiters.is_empty())
            .then(|| format!("There is no telling whether that held up {}.", roster.names(&waiters)));
        let severity = if roster.paths.len() > 1 { Severity::Warning } else { Severity::Note };
        let finding = JobFinding::new(MISSING, severity, &[], message);
        self.add(
            finding.with(|it| it.and(stuck.unwrap_or_default()).next("Give the doctor the traces of all ranks.")),
            [],
        );
        true
    }

    fn report_cut_traces(&mut self) {
        let roster = self.roster;
        let is_lost = |id: &RankId| roster.rank(*id).fate == Fate::CutOff;
        let mut cut: Vec<_> = roster.ids().filter(is_lost).collect();
        if cut.is_empty() || roster.paths.len() == 1 {
            return;
        }
        cut.sort_by_key(|&id| roster.ledger.order_of(id));
        let mut files: Vec<_> = cut.iter().map(|&id| roster.file_name(id)).collect();
        files.dedup();
        let (subject, verb) = if files.len() == 1 { ("trace", "is") } else { ("traces", "are") };
        let message =
            format!("The {subject} of {} {verb} cut off, so what came later is not known.", roster.names(&cut));
        let finding = JobFinding::new(MISSING, Severity::Warning, &[], message).with(|it| {
            let it = it.details([units::listed(files.into_iter())]);
            it.next(
                "Check that the file was copied whole, that its disk had room, and that hiptape itself was not killed.",
            )
        });
        self.findings.push(finding);
    }
}
