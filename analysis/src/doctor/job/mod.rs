//! Examines a whole job: the traces of its ranks, or one trace that holds several. docs/ranks.md has what it looks for.
//!
//! `reading` takes each trace through a `log`, which leaves a `rank` and its `part`s for the `ledger` to compare.
//! `waits` finds who waited for whom. `disagreements`, `absences` and `stragglers` make the findings.

mod absences;
mod disagreements;
mod ledger;
mod log;
mod part;
mod rank;
mod reading;
mod roster;
mod stragglers;
mod waits;

pub use super::fate::Fate;
pub use rank::RankId;
pub use reading::Request;
pub use roster::{JobFinding, Roster};

use super::checks::{self, gpu_fault, hang};
use super::diagnosis::Diagnosis;
use super::finding::{Kind, Severity};
use absences::Inquiry;
use anyhow::Result;
use hiptape_formats::ids::{ProcessId, Seq};
use reading::Reading;
use std::collections::BTreeMap;
use std::path::PathBuf;

pub const KINDS: [Kind; 3] = [disagreements::KIND, absences::MISSING, stragglers::KIND];

pub struct Job {
    pub roster: Roster,
    /// The gravest first.
    pub findings: Vec<JobFinding>,
    /// Those that a healthy job has too.
    pub folded: Vec<JobFinding>,
    pub calls: u64,
    /// What the traces lack, each with the ranks that say so.
    pub gaps: BTreeMap<String, Vec<RankId>>,
    /// That of the only process, if there is no other.
    pub alone: Option<Diagnosis>,
    /// For each rank that was kept waiting, the rank that held it up, and the call that this made instead.
    causes: Vec<Option<(RankId, Option<Seq>)>>,
}

impl Job {
    pub fn of(paths: Vec<PathBuf>, request: &Request) -> Result<Self> {
        let Reading { ledger, findings: own, calls, gaps, alone, .. } = Reading::of(&paths, request)?;
        let roster = Roster::new(paths, ledger);
        let Inquiry { mut findings, causes, .. } = Inquiry::of(&roster, request.hang_after_ns);
        // Those that only waited are in that finding already.
        let is_explained = |id: RankId| causes[id.0].is_some_and(|it| findings[it].finding.severity == Severity::Error);
        let mut folded = Vec::new();
        for mut alike in own.into_values() {
            alike.retain(|(id, finding)| finding.kind != hang::KIND || !is_explained(*id));
            alike.sort_by_key(|(id, _)| roster.ledger.order_of(*id));
            let mut ranks: Vec<_> = alike.iter().map(|(id, _)| *id).collect();
            ranks.dedup();
            let Some((first, mut finding)) = alike.into_iter().next() else { continue };
            if alone.is_none() {
                finding.message =
                    format!("{}: {}", hiptape_formats::text::printable(&roster.names(&ranks)), finding.message);
            }
            folded.push(JobFinding { callers: vec![first; finding.calls.len()], finding, ranks });
        }
        let cause_of = |(id, cause): (RankId, &Option<usize>)| {
            let JobFinding { finding, ranks, callers } = &findings[(*cause)?];
            let culprit = *ranks.iter().find(|other| **other != id)?;
            let call = callers.iter().zip(&finding.calls).find(|(caller, _)| **caller == culprit);
            let last_call = roster.rank(culprit).last_call.map(|(site, _)| site);
            Some((culprit, call.map(|(_, call)| call.site).or(last_call).map(|site| site.seq)))
        };
        let causes = roster.ids().zip(&causes).map(cause_of).collect();
        findings.extend(stragglers::find(&roster).into_iter().chain(folded));
        // What one rank alone did says more than what all did.
        let order: Vec<_> = [gpu_fault::KIND].iter().chain(&KINDS).chain(checks::KINDS).copied().collect();
        findings.sort_by_key(|JobFinding { finding, ranks, .. }| (finding.rank(&order), ranks.len(), finding.seq));
        let folded = findings.extract_if(.., |it| it.finding.is_folded).collect();
        Ok(Self { roster, findings, folded, calls, gaps, alone, causes })
    }

    pub fn unfold(&mut self) {
        self.findings.append(&mut self.folded);
    }

    pub fn has_error(&self) -> bool {
        self.findings.iter().any(|it| it.finding.severity == Severity::Error)
    }

    /// If a process was left waiting at or after this call: the rank that held it up, and what that did instead.
    pub fn culprit_for(
        &self,
        file: usize,
        process: ProcessId,
        is_stuck: impl Fn(Seq) -> bool,
    ) -> Option<(RankId, Option<Seq>)> {
        self.roster.ids().find_map(|id| {
            let rank = self.roster.rank(id);
            let joins = rank.seats.iter().filter(|seat| !seat.is_settled).map(|seat| seat.joined_by.seq);
            let mut calls = rank.pending.iter().flat_map(|it| [it.site.seq, Seq(it.batch)]).chain(joins);
            self.causes[id.0].filter(|_| (rank.file, rank.process) == (file, Some(process)) && calls.any(&is_stuck))
        })
    }
}
