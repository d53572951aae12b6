//! What `check` has observed, as findings like the doctor's own.

use super::checks::{gpu_fault, hang, race, use_after_free};
use super::diagnosis::add_ranges;
use super::finding::{Findings, Kind};
use super::report::json_of;
use super::{Finding, Mention, Severity, Site};
use crate::follow::each_call;
use crate::report::{Form, json_text};
use crate::source::Source;
use crate::units;
use anyhow::Result;
use hiptape_formats::ids::Seq;
use hiptape_formats::observation::{Mistake, Observation, Part};
use rustc_hash::FxHashMap;
use serde_json::Value as Json;
use std::io::{self, Write};

/// Causes come before what follows from them.
const KINDS: [(Mistake, Kind); 9] = [
    (Mistake::OutOfBounds, Kind("out-of-bounds")),
    (Mistake::UseAfterFree, use_after_free::KIND),
    (Mistake::StreamRace, race::KIND),
    (Mistake::SharedRace, Kind("shared-race")),
    (Mistake::KernelRace, Kind("kernel-race")),
    (Mistake::Barrier, Kind("barrier")),
    (Mistake::UnwrittenRead, Kind("unwritten-read")),
    (Mistake::Hang, hang::KIND),
    (Mistake::GpuFault, gpu_fault::KIND),
];

fn role(part: Part) -> &'static str {
    match part {
        Part::Launched => "launched by",
        Part::SetNode => "node set by",
        Part::First => "first",
        Part::Second => "second",
        Part::Allocated => "allocated by",
        Part::Freed => "freed by",
        Part::ReadBack => "read back by",
    }
}

/// Each of these calls that the trace has.
fn sites(source: &Source, seqs: impl Iterator<Item = Seq>) -> Result<FxHashMap<Seq, Option<Site>>> {
    let (mut sites, mut outermost): (FxHashMap<_, _>, _) =
        (seqs.map(|seq| (seq, None)).collect(), FxHashMap::default());
    if !sites.is_empty() {
        each_call(source, |seen| {
            let call = &seen.call;
            if call.depth == 0 {
                outermost.insert(call.thread, (call.function, call.caller));
            }
            if let Some(site) = sites.get_mut(&call.seq) {
                let within = outermost.get(&call.thread).copied().filter(|_| call.depth > 0);
                *site = Some(Site::of(call, seen.stack(), within));
            }
            Ok(())
        })?;
    }
    Ok(sites)
}

/// For a finding that a replay has made: these calls, each with its role.
pub fn mentions(source: &Source, calls: &[(&'static str, Seq)]) -> Result<Vec<Mention>> {
    let sites = sites(source, calls.iter().map(|(_, seq)| *seq))?;
    let mention = |&(role, seq): &(_, Seq)| Some(Mention { role, site: sites[&seq]?, ranges: Vec::new() });
    let mut all: Vec<_> = calls.iter().filter_map(mention).collect();
    add_ranges(source, all.iter_mut().collect());
    Ok(all)
}

/// As the doctor gives it, with where in a kernel it happened.
pub fn json_with_thread(finding: &Finding, source: &Source) -> Json {
    let (mut json, inside) = (json_of(finding, &|_| source), finding.inside.as_ref());
    // No one thread has a part in a race between streams.
    let thread = inside.filter(|_| finding.kind != race::KIND);
    json["kernel"] = inside.map(|it| it.kernel.clone()).into();
    json["workgroup"] = thread.map(|it| it.workgroup.to_vec()).into();
    json["thread"] = thread.map(|it| it.thread.to_vec()).into();
    json["file"] = inside.and_then(|it| it.file.clone()).into();
    json["line"] = inside.and_then(|it| it.line).into();
    json
}

pub struct Observed(pub Vec<Finding>);

impl Observed {
    pub fn new(source: &Source, observations: Vec<Observation>) -> Result<Self> {
        let sites = sites(source, observations.iter().flat_map(|it| &it.calls).map(|(_, seq)| *seq))?;
        let mut found = Findings::default();
        for Observation { mistake, is_proved, seq, message, details, calls, next, count, inside } in observations {
            let kind = KINDS.iter().find(|(own, _)| *own == mistake).map_or(gpu_fault::KIND, |(_, kind)| *kind);
            let finding = Finding::new(kind, Severity::error_if(is_proved), seq, message).details(details).next(next);
            let finding = calls.into_iter().fold(finding, |finding, (part, seq)| finding.call(role(part), sites[&seq]));
            found.push(Finding { count, inside, ..finding });
        }
        let mut findings = found.sorted(&KINDS.map(|(_, kind)| kind));
        add_ranges(source, findings.iter_mut().flat_map(|finding| &mut finding.calls).collect());
        Ok(Self(findings))
    }

    pub fn has_error(&self) -> bool {
        self.0.iter().any(|finding| finding.severity == Severity::Error)
    }

    /// `1 error and 0 warnings in 12 launches`
    pub fn tally(&self, launches: u64) -> String {
        let count = |severity: Severity| {
            units::counted(self.0.iter().filter(|finding| finding.severity == severity).count() as u64, severity.name())
        };
        let launches = format!("{} launch{}", units::count(launches), if launches == 1 { "" } else { "es" });
        format!("{} and {} in {launches}", count(Severity::Error), count(Severity::Warning))
    }

    pub fn write(&self, out: &mut dyn Write, source: &Source, form: Form) -> io::Result<()> {
        for finding in &self.0 {
            match form {
                Form::Json => writeln!(out, "{}", json_text(&json_with_thread(finding, source)))?,
                Form::Text => finding.write(out, source)?,
            }
        }
        Ok(())
    }
}
