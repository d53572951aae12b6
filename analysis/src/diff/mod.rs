//! Lines up two traces thread by thread, ignoring addresses, handles and times, and finds their first difference.

mod call;
mod contents;
mod describe;
mod lanes;
mod machines;
mod matching;
mod report;
mod side;
mod suspects;
mod token;
mod watched;
mod weighing;

pub use report::Report;

use crate::filter::Filter;
use crate::report::info;
use crate::source::Source;
use crate::units;
use anyhow::{Result, ensure};
use lanes::Threads;
use matching::Matcher;
use report::{Difference, LETTERS};
use side::{Scope, Side};
use suspects::Doubt;
use weighing::Mismatch;

/// `pids` chooses one process of each trace. Only calls that pass the filter are compared.
pub fn compare(sources: [&Source; 2], pids: [Option<u32>; 2], filter: &Filter) -> Result<Report> {
    let threads = [0, 1].map(|side| Threads::of(sources[side], pids[side]));
    let lacks_contents = sources.map(|source| source.trace.header.light);
    let has_checksums = threads.each_ref().map(|threads| threads.has_checksums);
    let (contents, shared_memory) = (lacks_contents == [false; 2], !threads.iter().any(|threads| threads.has_raced));
    let compilations = threads[0].hiprtc_calls == threads[1].hiprtc_calls;
    let polls = threads.iter().any(|threads| threads.has_polls);
    let staging = !polls || threads.iter().any(|threads| threads.has_watched);
    let checksums = has_checksums == [true; 2];
    let scope = Scope { filter, contents, shared_memory, checksums, compilations, event_ends: !polls, staging };
    let mut sides = [0, 1].map(|side| Side::new(sources[side], &threads[side], scope));
    let Matcher { calls, first, mut suspects, .. } = matching::run(&mut sides);
    let is_narrowed = !filter.is_empty() || pids != [None; 2];
    ensure!(
        !is_narrowed || sides.iter().any(Side::has_calls),
        "there is nothing to compare: no call of either trace passes the filter"
    );
    let describe = |mismatch: &Mismatch| {
        let place = |side: usize| {
            mismatch.records[side].as_ref().map(|record| sides[side].describe(record, mismatch.token)).transpose()
        };
        anyhow::Ok(Difference::between([place(0)?, place(1)?]))
    };
    let [a, b] = sources.map(|source| source.trace.facts.end.map(|end| end.outcome));
    let ending = (a != b).then(|| Difference::in_ending(sources.map(|source| info::outcome(&source.trace).1)));
    let culprit = suspects.take_culprit(first.as_ref());
    let mismatches = culprit.iter().map(|(_, culprit)| culprit).chain(&first);
    let mut differences = mismatches.map(describe).chain(ending.map(Ok));
    let first_difference = differences.next().transpose()?;
    let mut notes = Vec::new();
    if let Some((kind, _)) = &culprit {
        let doubt =
            if *kind == Doubt::Buffer { "an allocator may have chosen that" } else { "that may be uninitialised" };
        let next = differences.next().transpose()?.map_or("none".into(), |next| next.summary());
        notes.push(format!("{doubt}; the next difference is {next}"));
    }
    for (what, example) in [
        ("as perhaps uninitialised, words of structs that differ", suspects.likeliest_member()),
        ("as perhaps an allocator's choice, that the runs use different buffers", suspects.first_buffer()),
    ] {
        notes.extend(example.map(describe).transpose()?.map(|first| format!("set aside {what}: {}", first.summary())));
    }
    if !compilations {
        notes.push("one run compiled more than the other, as with a cold cache, so hiprtc was not compared".into());
    }
    let mut devices =
        sources.iter().flat_map(|source| &source.trace.facts.processes).flat_map(|process| &process.devices);
    if devices.any(|device| device.large_bar) {
        notes.push("what the CPU read straight from device memory, through a large BAR, was not compared".into());
    }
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
