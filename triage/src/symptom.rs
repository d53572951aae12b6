//! What the user saw go wrong.

use crate::kinds;
use crate::lead::{Lead, Method};
use hiptape_analysis::doctor::Kind;
use hiptape_analysis::report::info;
use hiptape_analysis::source::Source;
use hiptape_formats::trace::Outcome;

/// A trace that is cut off counts, since nothing says that its run went well.
pub fn has_failed(source: &Source) -> bool {
    source.trace.facts.end.is_none_or(|end| end.outcome != Outcome::Exited(0))
}

/// One sentence.
pub fn describe<'a>(source: &Source, leads: impl Iterator<Item = &'a Lead> + Clone) -> String {
    let ending = match (source.trace.facts.end.map(|end| end.outcome), info::outcome(&source.trace).1) {
        (None, _) if source.is_live() => "the program is still running".into(),
        (None, _) => "the trace ends before the program did".into(),
        (Some(Outcome::Killed(_)), how) => format!("the program was {how}"),
        (Some(Outcome::Exited(_)), how) => format!("the program {how}"),
    };
    let sign_of = |lead: &Lead| if lead.method == Method::Nans { kinds::NAN } else { lead.kind() };
    let has =
        |kind: Kind| leads.clone().any(|lead| sign_of(lead) == kind && (lead.is_shown() || kind == kinds::VARIES));
    let signs = [
        (kinds::GPU_FAULT, "The GPU faulted"),
        (kinds::CRASH, "A call crashed"),
        (kinds::HANG, "A call never returned"),
        (kinds::NAN, "The GPU computed NaNs"),
        (kinds::FAILED_CALL, "A call failed"),
        (kinds::VARIES, "The results are not the same in each run"),
    ];
    match signs.into_iter().find(|(kind, _)| has(*kind)) {
        Some((_, sign)) => format!("{sign}, {} {ending}.", if has_failed(source) { "and" } else { "though" }),
        None => format!("T{}.", &ending[1..]),
    }
}
