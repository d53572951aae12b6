//! All that the doctor makes of one trace, or of one process in it.

use super::failures::Failure;
use super::range_log::RangeLog;
use super::{Doctor, Finding, Mention, Severity, Site};
use crate::follow::{Seen, each_call, visit_calls};
use crate::source::Source;
use anyhow::{Result, ensure};
use hiptape_formats::ids::Seq;
use std::collections::BTreeMap;
use std::time::Instant;

#[derive(Default)]
pub struct Diagnosis {
    pub findings: Vec<Finding>,
    /// Those that a healthy run has too.
    pub folded: Vec<Finding>,
    /// Why the trace stops short of the recording's end, if it does.
    pub shortfall: Option<String>,
    doctor: Doctor,
    ranges: RangeLog,
    /// Some of the findings' calls lie too far from both ends of the trace for that.
    lacks_ranges: bool,
    pub(super) pid: Option<u32>,
    pub(super) calls: u64,
    /// The last that the program itself made.
    pub(super) last_call: Option<Seq>,
    pub(super) lead: Option<Failure>,
    pub(super) running_kernel: Option<Site>,
}

pub struct FailedCall {
    pub site: Site,
    pub status: u64,
    /// Work was lost by it, the program asked for the error's text, or it made no call after it.
    pub is_grave: bool,
}

impl Diagnosis {
    /// With a `pid`, of that process only.
    pub fn of(source: &Source, hang_after_ns: u64, pid: Option<u32>) -> Result<Self> {
        Self::until(source, hang_after_ns, pid, None)
    }

    pub(super) fn until(
        source: &Source,
        hang_after_ns: u64,
        pid: Option<u32>,
        deadline: Option<Instant>,
    ) -> Result<Self> {
        let (mut diagnosis, started) = (Self::new(hang_after_ns, pid), Instant::now());
        let shortfall = each_call(source, |seen| {
            is_in_time(seen, deadline)?;
            if pid.is_none_or(|pid| pid == source.trace.facts.process_of(seen.call.thread).pid) {
                diagnosis.add(seen);
            }
            Ok(())
        })?;
        diagnosis.conclude(source, shortfall);
        if deadline.is_none_or(|deadline| Instant::now() + started.elapsed() < deadline) {
            diagnosis.complete_ranges(source);
        }
        Ok(diagnosis)
    }

    pub(super) fn new(hang_after_ns: u64, pid: Option<u32>) -> Self {
        Self { doctor: Doctor::new(hang_after_ns), pid, ..Self::default() }
    }

    #[inline]
    pub(super) fn add(&mut self, seen: &Seen) {
        self.doctor.add(seen);
        self.ranges.follow(seen);
        self.calls += 1;
        if seen.call.depth == 0
            && !seen.is_networks
            && seen.function.is_entry_point()
            && !seen.function.traits.registers
        {
            self.last_call = Some(seen.call.seq);
        }
    }

    /// It takes no more calls after this.
    pub(super) fn conclude(&mut self, source: &Source, shortfall: Option<String>) {
        let doctor = std::mem::take(&mut self.doctor);
        (self.findings, self.lead, self.running_kernel) =
            (doctor.findings(source), doctor.lead(source), doctor.running_kernel());
        let ranges = std::mem::take(&mut self.ranges);
        for call in self.findings.iter_mut().flat_map(|finding| &mut finding.calls) {
            let found = ranges.around(&call.site);
            self.lacks_ranges |= found.is_none();
            call.ranges = found.unwrap_or_default();
        }
        self.folded = self.findings.extract_if(.., |finding| finding.is_folded).collect();
        self.shortfall = shortfall;
    }

    pub(super) fn complete_ranges(&mut self, source: &Source) {
        if self.lacks_ranges {
            add_ranges(source, self.findings.iter_mut().flat_map(|finding| &mut finding.calls).collect());
        }
    }

    pub fn unfold(&mut self) {
        self.findings.append(&mut self.folded);
    }

    /// The last that failed, unless the program got over it.
    pub fn failed_call(&self) -> Option<FailedCall> {
        let Failure { site, status, is_loss, is_worded, .. } = self.lead?;
        Some(FailedCall { site, status, is_grave: is_loss || is_worded || self.last_call == Some(site.seq) })
    }

    pub fn has_error(&self) -> bool {
        self.findings.iter().any(|finding| finding.severity == Severity::Error)
    }
}

#[inline]
pub(super) fn is_in_time(seen: &Seen, deadline: Option<Instant>) -> Result<()> {
    ensure!(
        !seen.call.seq.0.is_multiple_of(256) || deadline.is_none_or(|deadline| Instant::now() < deadline),
        "out of time"
    );
    Ok(())
}

/// Reads the trace again for them, up to the last of the calls.
pub(super) fn add_ranges(source: &Source, calls: Vec<&mut Mention>) {
    let mut ranges = BTreeMap::new();
    let seqs = calls.iter().map(|call| call.site.seq).collect();
    visit_calls(source, &seqs, |seen| _ = ranges.insert(seen.call.seq, seen.ranges()));
    for call in calls {
        call.ranges = ranges.get(&call.site.seq).cloned().unwrap_or_default();
    }
}
