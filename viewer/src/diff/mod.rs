//! Lines up two traces thread by thread, ignoring addresses, handles and times, and finds their first difference.

mod call;
mod contents;
mod describe;
mod lanes;
mod machines;
mod matching;
mod report;
mod side;
mod token;
mod watched;

pub use report::Report;

use crate::filter::Filter;
use crate::report::info;
use crate::source::Source;
use crate::units;
use anyhow::Result;
use lanes::Threads;
use report::Difference;
use side::{Scope, Side};

const LETTERS: [&str; 2] = ["A", "B"];

/// `pids` chooses one process of each trace. Only calls that pass the filter are compared.
pub fn compare(sources: [&Source; 2], pids: [Option<u32>; 2], filter: &Filter) -> Result<Report> {
    let threads = [0, 1].map(|side| Threads::of(sources[side], pids[side]));
    let lacks_contents = sources.map(|source| source.trace.header.light);
    let has_checksums = threads.each_ref().map(|threads| threads.has_checksums);
    let (contents, shared_memory) = (lacks_contents == [false; 2], !threads.iter().any(|threads| threads.has_raced));
    let scope = Scope { filter, contents, shared_memory, checksums: has_checksums == [true; 2] };
    let mut sides = [0, 1].map(|side| Side::new(sources[side], &threads[side], scope));
    let (calls, mismatch) = matching::first_mismatch(&mut sides);
    let first_difference = match mismatch {
        Some(mismatch) => {
            let describe = |side: usize| {
                mismatch.records[side].as_ref().map(|record| sides[side].describe(record, mismatch.token)).transpose()
            };
            Some(Difference::between([describe(0)?, describe(1)?]))
        }
        None => {
            let [a, b] = sources.map(|source| source.trace.facts.end.map(|end| end.outcome));
            (a != b).then(|| Difference::in_ending(sources.map(|source| info::outcome(&source.trace).1)))
        }
    };
    let mut notes = Vec::new();
    if contents && !shared_memory {
        notes.push("threads raced over host memory that kernels can reach, so its contents were not compared".into());
    }
    for (index, (letter, side)) in LETTERS.into_iter().zip(&sides).enumerate() {
        notes
            .extend(lacks_contents[index].then(|| format!("{letter} holds no buffer contents, so none were compared")));
        notes.extend((has_checksums[index] && !scope.checksums).then(|| format!("only {letter} has checksums")));
        notes.extend(side.has_left_out_memory().then(|| {
            let limit = units::size(watched::MAX_WATCHED);
            format!("kernels can reach more than {limit} of host memory in {letter}, and the rest was not compared")
        }));
        notes.extend(side.source.trace.facts.gaps.iter().map(|gap| format!("{letter} has a gap: {gap}")));
    }
    Ok(Report {
        paths: sources.map(|source| source.path.display().to_string()),
        calls,
        first_difference,
        machines: machines::machines(&sides),
        circumstances: machines::circumstances(&sides),
        notes,
        shortfalls: sides.each_ref().map(Side::shortfall),
    })
}
