//! Lines up two traces thread by thread, ignoring addresses, handles and times, and finds their first difference.

mod call;
mod contents;
mod describe;
mod lanes;
mod machines;
mod matching;
mod pairing;
mod report;
mod results;
mod side;
mod suspects;
mod token;
mod watched;
mod weighing;
mod work;

pub use report::Report;
pub use results::{FindOutput, Pair};

use crate::filter::Filter;
use crate::report::info;
use crate::source::Source;
use crate::units;
use anyhow::{Result, ensure};
use hiptape_formats::ids::Seq;
use lanes::Threads;
use matching::Matcher;
use report::{Difference, LETTERS};
use results::Results;
use side::{Scope, Side};
use suspects::Doubt;
use weighing::Mismatch;

const SAME_UNTIL: &str = "the results stayed the same until another difference";
const OTHER_STARTS: &str = "a checkpoint stands for earlier calls, so a difference means little unless both traces begin at one \
                            point of their runs, as with `record --start range:NAME#N`";
const NEXT: &str = "the next difference is";

/// As [`compare`], by what the GPU computed. How the machines differ is only shown.
pub fn compare_results(
    sources: [&Source; 2],
    pids: [Option<u32>; 2],
    filter: &Filter,
    find: FindOutput,
) -> Result<Report> {
    for source in sources {
        let path = source.path.display();
        ensure!(!source.trace.header.light, "{path} holds no results: it was recorded with --light, or stripped");
    }
    let threads = [0, 1].map(|side| Threads::of(sources[side], pids[side]));
    let mut report = compare_calls(sources, &threads, pids, &Filter::default(), Seq(0))?;
    report.ignore_machines();
    report.notes.clear();
    let results = Results::of(sources, &threads, filter)?;
    report.results = Some(results.count());
    // Copies of one recording have one layout, so their checksums say what each machine computed.
    let [a, b] = sources.map(|source| (source.trace.call_count(), source.trace.duration_ns()));
    if a != b || !report.first_difference.as_ref().is_some_and(Difference::is_in_checksums) {
        let (difference, launches) = results.first_kernel(find, &mut report.notes)?;
        (report.first_difference, report.calls) = (difference.or_else(|| ending(sources)), launches);
    }
    Ok(report)
}

fn ending(sources: [&Source; 2]) -> Option<Difference> {
    let [a, b] = sources.map(|source| source.trace.facts.end.map(|end| end.outcome));
    (a != b).then(|| Difference::in_ending(sources.map(|source| info::outcome(&source.trace).1)))
}

/// `pids` chooses one process of each trace. Only calls that pass the filter are compared.
pub fn compare(sources: [&Source; 2], pids: [Option<u32>; 2], filter: &Filter) -> Result<Report> {
    let (filter, note) = from_one_start(sources, filter);
    let mut report = compare_from_there(sources, pids, &filter)?;
    report.notes.extend(note);
    Ok(report)
}

/// Where a checkpoint stands for calls that the other trace has. Only the parts of one recording have one clock.
fn from_one_start(sources: [&Source; 2], filter: &Filter) -> (Filter, Option<String>) {
    let checkpoints = |source: &Source| {
        source.trace.facts.processes.iter().filter_map(|it| it.checkpoint.as_ref().map(|it| it.time_ns)).max()
    };
    let ([a, b], [one, other]) = (sources.map(checkpoints), sources.map(|source| &source.trace.header));
    match a.max(b).filter(|_| a != b) {
        None => (filter.clone(), None),
        Some(start_ns) if (&one.host, one.started_unix_ns) == (&other.host, other.started_unix_ns) => {
            let note =
                format!("only the calls from {} on were compared, where a checkpoint is", units::duration(start_ns));
            (filter.clone().since(start_ns), Some(note))
        }
        Some(_) => (filter.clone(), Some(OTHER_STARTS.into())),
    }
}

fn compare_from_there(sources: [&Source; 2], pids: [Option<u32>; 2], filter: &Filter) -> Result<Report> {
    let threads = [0, 1].map(|side| Threads::of(sources[side], pids[side]));
    let mut report = compare_calls(sources, &threads, pids, filter, Seq(0))?;
    let has_results = filter.is_empty() && sources.iter().all(|source| !source.trace.header.light);
    // Workers share out a framework's calls differently in each run, which pairs the wrong bytes too.
    let has_workers = threads.iter().any(Threads::are_several);
    let is_doubtful = |first: &&Difference| {
        has_results && first.seqs() != [None; 2] && !first.is_in_checksums() && (!first.is_in_results() || has_workers)
    };
    let Some(first) = report.first_difference.as_ref().filter(is_doubtful) else { return Ok(report) };
    let results = Results::of(sources, &threads, filter)?;
    let (in_data, is_same_work) = (results.first_in_data()?, results.have_the_same_work());
    // Workers race for an allocator's blocks, and host functions give them back sooner or later.
    let is_timing = has_workers && (!first.shapes_work() || threads.iter().all(|threads| threads.has_host_functions));
    let last_same = results.last_same().filter(|same| first.seqs()[0].is_some_and(|seq| seq < *same));
    let is_later_cause = |next: &Difference| last_same.is_some() && next.seqs()[0] > last_same && !next.is_in_results();
    let later = last_same.map(|from| compare_calls(sources, &threads, pids, filter, from)).transpose()?;
    // The first difference may take effect late, so one that many healthy runs have does not take its place.
    let later = later.filter(|later| later.doubt.is_none()).and_then(|later| later.first_difference);
    let (why, next) = match (later.filter(is_later_cause), in_data) {
        (_, None) if !results.speak_for(first.seqs()) || !first.is_in_a_call() && !has_workers => return Ok(report),
        (_, None) if !is_same_work || report.doubt == Some(Doubt::Buffer) && !is_timing => {
            report.notes.push("this changed nothing that the program read back".into());
            return Ok(report);
        }
        (_, None) => ("it changed no result", ending(sources)),
        (Some(next), _) => (SAME_UNTIL, Some(next)),
        (_, Some(next)) if is_later_cause(&next) => (SAME_UNTIL, Some(next)),
        (_, next) if has_workers && is_same_work && first.is_in_a_call() && !first.shapes_work() => {
            ("the GPU was given the same work", next)
        }
        _ => return Ok(report),
    };
    report.notes.retain(|note| !note.contains(NEXT));
    report.notes.insert(0, format!("set aside, since {why}: {}", first.summary()));
    report.first_difference = next;
    Ok(report)
}

/// Passes the values that already differ before call `from` of the first trace.
fn compare_calls(
    sources: [&Source; 2],
    threads: &[Threads; 2],
    pids: [Option<u32>; 2],
    filter: &Filter,
    from: Seq,
) -> Result<Report> {
    let lacks_contents = sources.map(|source| source.trace.header.light);
    let has_checksums = threads.each_ref().map(|threads| threads.has_checksums);
    let (contents, shared_memory) = (lacks_contents == [false; 2], !threads.iter().any(|threads| threads.has_raced));
    let compilations = threads[0].hiprtc_calls == threads[1].hiprtc_calls;
    let polls = threads.iter().any(|threads| threads.has_polls);
    let staging = !polls || threads.iter().any(|threads| threads.has_watched);
    let checksums = has_checksums == [true; 2];
    let scope = Scope { filter, contents, shared_memory, checksums, compilations, event_ends: !polls, staging };
    let mut sides = [0, 1].map(|side| Side::new(sources[side], &threads[side], scope));
    let Matcher { calls, first, mut suspects, .. } = matching::run(&mut sides, from);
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
    let culprit = suspects.take_culprit(first.as_ref());
    let mismatches = culprit.iter().map(|(_, culprit)| culprit).chain(&first);
    let mut differences = mismatches.map(describe).chain(ending(sources).map(Ok));
    let first_difference = differences.next().transpose()?;
    let mut notes = Vec::new();
    if let Some((kind, _)) = &culprit {
        let doubt =
            if *kind == Doubt::Buffer { "an allocator may have chosen that" } else { "that may be uninitialised" };
        let next = differences.next().transpose()?.map_or("none".into(), |next| next.summary());
        notes.push(format!("{doubt}; {NEXT} {next}"));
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
        results: None,
        first_difference,
        doubt: culprit.map(|(kind, _)| kind),
        machines: machines::machines(&sides),
        circumstances: machines::circumstances(&sides),
        notes,
        shortfalls: sides.each_ref().map(Side::shortfall),
    })
}
