//! Finds the kernel that made the NaNs which the program got, and how.

use super::outcome::{Outcome, obstacle};
use crate::lab::Lab;
use crate::lead::{Launch, Lead, Method, with_calls};
use crate::survey::Survey;
use crate::symptom::has_failed;
use crate::{flow, kinds};
use anyhow::Result;
use hiptape_analysis::doctor::{Finding, Severity};
use hiptape_analysis::source::Source;
use hiptape_analysis::units;
use hiptape_formats::ids::Seq;
use hiptape_replayer::{Culprit, Experiments, NanOrigin, NanSearch, Report};

/// A kernel that a search has named, with what it says of it.
struct Maker {
    culprit: Culprit,
    message: String,
    is_of_infinities: bool,
}

impl Maker {
    fn of(report: &Report) -> Option<Self> {
        let culprit = report.culprit.clone().filter(|culprit| culprit.nan_origin.is_some())?;
        let found = report.first_difference.as_ref()?;
        Some(Self { culprit, message: found.message.clone()?, is_of_infinities: found.what == "infinity" })
    }

    /// What stands out about its inputs.
    fn remarks(&self) -> &[String] {
        if let Some(NanOrigin::Computed(remarks)) = &self.culprit.nan_origin { remarks } else { &[] }
    }

    fn was_handed(&self, sort: &str) -> bool {
        self.remarks().iter().any(|remark| remark.ends_with(&format!("was {sort}.")))
    }
}

fn replay(lab: &Lab, source: &Source, search: NanSearch) -> Result<Report> {
    lab.replay(source, |replay| replay.experiment(&Experiments { find_nan: Some(search), ..Default::default() }))
}

/// Whether NaNs or infinities appeared before a launch that failed, in work that can have fed it. They make wild indices.
pub fn before(lab: &Lab, source: &Source, failed: Launch) -> Result<Outcome> {
    const NONE: &str = "NaNs and infinities that can have fed the failure";
    let report = replay(lab, source, NanSearch { infinities: true, ..NanSearch::default() })?;
    let Some(first) = Maker::of(&report) else { return Ok(Outcome::of_replay(&report, [], NONE)) };
    let (maker, overflow) = match first.is_of_infinities {
        true => match Maker::of(&replay(lab, source, NanSearch::default())?) {
            Some(maker) => (maker, Some(first)),
            None => (first, None),
        },
        false => (first, None),
    };
    let launch = Launch::of(&maker.culprit);
    let flow = flow::between(source, launch, failed)?;
    let is_sudden = flow.runs_before > 0 && flow.runs_between == 0;
    // Masks are full of infinities.
    if !flow.is_fed || maker.is_of_infinities && !is_sudden {
        return Ok(Outcome::whole([], NONE));
    }
    let overflow = match overflow {
        Some(overflow) if flow::between(source, Launch::of(&overflow.culprit), launch)?.is_fed => Some(overflow),
        _ => None,
    };
    let mut evidence = "Its results can have fed the launch that failed".to_string();
    if is_sudden {
        let times = units::counted(flow.runs_before, "time");
        evidence += &format!(", whose kernel ran well {times} before that, and fails the first time after");
    }
    let finding = Finding { severity: Severity::Warning, ..describe(source, &maker, overflow.as_ref(), None)? };
    Ok(Outcome::whole([Lead::new(finding, Method::Nans, evidence + ".")], ""))
}

pub fn search(lab: &Lab, source: &Source) -> Result<Outcome> {
    let run = |search| replay(lab, source, search);
    let report = run(NanSearch::default())?;
    let Some(first) = Maker::of(&report) else {
        let lead = report.nan_read_back.filter(|_| has_failed(source)).map(|seq| from_nowhere(source, seq));
        return Ok(Outcome::of_replay(&report, lead.transpose()?, "NaNs: no kernel makes one"));
    };
    // Correct programs make NaNs too, and mask them. Those that count are the ones that come out.
    let followed = run(NanSearch { must_be_read: true, ..NanSearch::default() })?;
    let read_back = followed.nan_read_back;
    let maker = Maker::of(&followed).filter(|root| !root.was_handed("a NaN") || root.culprit.seq <= first.culprit.seq);
    let (maker, place) = (maker.unwrap_or(first), lab.place());
    let (severity, evidence) = match read_back {
        Some(seq) => (
            Severity::Error,
            format!("A replay {place} saw them appear in this kernel, and the program then reads NaNs at #{seq}."),
        ),
        None if has_failed(source) && Survey::of(source)?.ends_soon_after(maker.culprit.seq) => (
            Severity::Error,
            format!("A replay {place} saw the run's first NaNs appear in this kernel, shortly before it failed."),
        ),
        None if has_failed(source) || obstacle(&followed).is_some() => {
            (Severity::Warning, "They were not seen to reach the program, so it may mask them.".into())
        }
        None => return Ok(Outcome::whole([], "NaNs: kernels make some, but the program reads none back")),
    };
    let overflow = match maker.was_handed("infinite") {
        true => {
            Maker::of(&run(NanSearch { infinities: true, must_be_read: read_back.is_some(), ..NanSearch::default() })?)
        }
        false => None,
    };
    let overflow = overflow.filter(|it| it.culprit.seq < maker.culprit.seq);
    let finding = describe(source, &maker, overflow.as_ref(), read_back)?;
    Ok(Outcome::whole([Lead::new(Finding { severity, ..finding }, Method::Nans, evidence)], ""))
}

/// `overflow` made the infinities that the maker was handed.
fn describe(source: &Source, maker: &Maker, overflow: Option<&Maker>, read_back: Option<Seq>) -> Result<Finding> {
    let Maker { culprit, message, .. } = maker;
    let mut calls = Launch::of(culprit).calls();
    let (kind, next) = match culprit.nan_origin {
        Some(NanOrigin::Unwritten) => {
            (kinds::UNWRITTEN_READ, "Write or clear that memory first. Even 0 times it is a NaN if it holds one.")
        }
        Some(NanOrigin::Leftover(writer)) => {
            calls.push(("last written by", writer));
            (kinds::UNWRITTEN_READ, "Clear that buffer before this kernel. A pool hands blocks out as they were left.")
        }
        Some(NanOrigin::Upload(seq)) => {
            calls.push(("uploaded by", seq));
            (kinds::NAN, "Look at the data on the host: it held NaNs when it was copied to the GPU.")
        }
        _ if overflow.is_some() => (kinds::NAN, "Keep the values in range where the infinities first appear."),
        _ => (kinds::NAN, "Keep its inputs in the range that it is defined for, or fix what computes them."),
    };
    calls.extend(overflow.map(|it| ("overflow in", it.culprit.described_by)));
    calls.extend(culprit.allocated_by.map(|seq| ("allocated by", seq)));
    calls.extend(read_back.filter(|seq| *seq != culprit.seq).map(|seq| ("read back by", seq)));
    let finding = Finding::new(kind, Severity::Error, culprit.seq, format!("kernel {message}."));
    let finding = maker.remarks().iter().fold(finding, Finding::and);
    let earlier = overflow.map(|it| format!("Before that, at #{}, {}.", it.culprit.seq, it.message));
    with_calls(finding.and(earlier.unwrap_or_default()).next(next), source, &calls)
}

fn from_nowhere(source: &Source, seq: Seq) -> Result<Lead> {
    let message = format!("Call #{seq} reads back what look like NaNs, and no kernel was seen to make them.");
    let finding = Finding::new(kinds::NAN, Severity::Warning, seq, message)
        .next("See whether the program uploaded them, or a kernel wrote them through a pointer in memory.");
    Ok(Lead::new(with_calls(finding, source, &[("read back by", seq)])?, Method::Nans, "They may be no floats."))
}
