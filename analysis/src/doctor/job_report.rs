//! A job's findings as `doctor` prints them.

use super::diagnosis::add_ranges;
use super::finding::{Finding, Severity};
use super::job::{Fate, Job, JobFinding, RankId};
use super::report::{folded, json_of, tally};
use crate::report::{Form, json_text};
use crate::source::Source;
use crate::units;
use hiptape_formats::api::Library;
use hiptape_formats::text::printable;
use serde_json::json;
use std::collections::BTreeMap;
use std::io::{self, Write};
use std::sync::Arc;

impl Job {
    pub fn write(&self, out: &mut dyn Write, form: Form) -> io::Result<()> {
        let roster = &self.roster;
        for found in &self.findings {
            let (finding, sources) = self.with_sources(found)?;
            let source_of = |call: usize| &*sources[call];
            if form == Form::Json {
                let mut object = json_of(&finding, &source_of);
                for (call, &id) in found.callers.iter().enumerate() {
                    object["calls"][call]["rank"] = json!(roster.number(id));
                    object["calls"][call]["file"] = json!(roster.file_name(id));
                }
                let mut ranks: Vec<_> = found.ranks.iter().filter_map(|&id| roster.number(id)).collect();
                let mut files: Vec<_> = found.ranks.iter().map(|&id| roster.file_name(id)).collect();
                ranks.sort_unstable();
                files.dedup();
                (object["ranks"], object["files"]) = (json!(ranks), json!(files));
                writeln!(out, "{}", json_text(&object))?;
                continue;
            }
            let owner = |call: usize| match roster.number(found.callers[call]) {
                _ if roster.ids().count() == 1 => String::new(),
                Some(number) => format!("rank {number}, {}: ", source_of(call).name()),
                None => format!("{}: ", source_of(call).name()),
            };
            writeln!(out, "{}", finding.headline())?;
            finding.body_across(&source_of, &owner).iter().try_for_each(|line| writeln!(out, "    {line}"))?;
            writeln!(out)?;
        }
        if form == Form::Json { Ok(()) } else { self.write_ending(out) }
    }

    /// A finding with its ranges, and the trace of each of its calls.
    fn with_sources(&self, found: &JobFinding) -> io::Result<(Finding, Vec<Arc<Source>>)> {
        let open = |&id: &RankId| self.roster.source(id);
        let lost = || io::Error::other("a trace has gone since it was read");
        let mut sources: Vec<_> = found.callers.iter().map(open).collect::<Option<_>>().ok_or_else(lost)?;
        if sources.is_empty() && found.finding.command.is_some() {
            sources.push(found.ranks.first().and_then(open).ok_or_else(lost)?);
        }
        let (mut finding, mut first) = (found.finding.clone(), 0);
        for callers in found.callers.chunk_by(|a, b| a == b) {
            let mut libraries = sources[first].trace.facts.processes.iter().flat_map(|process| &process.libraries);
            // A rank's own findings have theirs.
            if super::job::KINDS.contains(&finding.kind) && libraries.any(|(library, _)| *library == Library::Roctx) {
                add_ranges(&sources[first], finding.calls[first..][..callers.len()].iter_mut().collect());
            }
            first += callers.len();
        }
        Ok((finding, sources))
    }

    fn write_ending(&self, out: &mut dyn Write) -> io::Result<()> {
        let roster = &self.roster;
        let tally = tally(self.findings.iter().map(|found| found.finding.severity), self.calls);
        let folded = folded(self.folded.len());
        if let Some((diagnosis, source)) = self.alone.as_ref().zip(roster.source(RankId(0))) {
            writeln!(out, "{tally}.{folded}")?;
            return diagnosis.write_ending(out, &source);
        }
        writeln!(out, "{tally} of {}.{folded}", units::counted(roster.ids().count() as u64, "rank"))?;
        let mut fates: BTreeMap<Fate, Vec<RankId>> = BTreeMap::new();
        roster.ids().for_each(|id| fates.entry(roster.rank(id).fate).or_default().push(id));
        for (fate, ranks) in fates.iter().rev().filter(|(fate, _)| fates.len() > 1 || **fate != Fate::Exited(0)) {
            let each = if ranks.len() > 1 { "Each of " } else { "" };
            writeln!(out, "{}", printable(&format!("{each}{} {}.", roster.names(ranks), fate.text())))?;
        }
        self.gaps.iter().try_for_each(|(gap, ranks)| {
            writeln!(out, "{}", printable(&format!("The trace of {} is not complete: {gap}", roster.names(ranks))))
        })
    }

    /// The headline of the gravest finding that takes several ranks to see.
    pub(super) fn headline(&self) -> Option<String> {
        let is_top = |it: &&Finding| it.severity < Severity::Note && super::job::KINDS.contains(&it.kind);
        self.findings.iter().map(|found| &found.finding).find(is_top).map(|top| top.headline().to_string())
    }
}
