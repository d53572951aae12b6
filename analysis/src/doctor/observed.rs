//! What `check` has observed, as findings like the doctor's own.

use super::checks::{gpu_fault, hang, race, use_after_free};
use super::diagnosis::add_ranges;
use super::finding::{Findings, Kind};
use super::report::json_of;
use super::{Finding, Severity, Site};
use crate::follow::each_call;
use crate::report::{Form, json_text};
use crate::source::Source;
use crate::units;
use anyhow::Result;
use hiptape_formats::observation::{Mistake, Observation, Part};
use rustc_hash::FxHashMap;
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

pub struct Observed(Vec<Finding>);

impl Observed {
    pub fn new(source: &Source, observations: Vec<Observation>) -> Result<Self> {
        let wanted = observations.iter().flat_map(|observation| &observation.calls);
        let (mut sites, mut outermost): (FxHashMap<_, _>, _) =
            (wanted.map(|(_, seq)| (*seq, None)).collect(), FxHashMap::default());
        if !sites.is_empty() {
            each_call(source, |seen| {
                let call = &seen.call;
                if call.depth == 0 {
                    outermost.insert(call.thread, (call.function, call.caller));
                }
                if let Some(site) = sites.get_mut(&call.seq) {
                    *site = Some(Site::of(
                        call,
                        seen.stack(),
                        outermost.get(&call.thread).copied().filter(|_| call.depth > 0),
                    ));
                }
                Ok(())
            })?;
        }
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
            if form != Form::Json {
                finding.write(out, source)?;
                continue;
            }
            let (mut json, inside) = (json_of(finding, &|_| source), finding.inside.as_ref());
            // No one thread has a part in a race between streams.
            let thread = inside.filter(|_| finding.kind != race::KIND);
            json["kernel"] = inside.map(|it| it.kernel.clone()).into();
            json["workgroup"] = thread.map(|it| it.workgroup.to_vec()).into();
            json["thread"] = thread.map(|it| it.thread.to_vec()).into();
            json["file"] = inside.and_then(|it| it.file.clone()).into();
            json["line"] = inside.and_then(|it| it.line).into();
            writeln!(out, "{}", json_text(&json))?;
        }
        Ok(())
    }
}
