//! `--repeat`: finds the first result that varies between replays.
//!
//! The replays first run at full speed, since waiting hides races. Only then are they repeated with a checksum after
//! each kernel, to name the one.

use super::lab::Finding;
use super::log;
use super::log::{Measure, Record};
use super::results::Results;
use super::setup::Setup;
use crate::controller::attempts::Replay;
use crate::controller::report::Culprit;
use crate::controller::verdict::Tally;
use crate::protocol::difference::{ByteDifference, Difference};
use anyhow::Result;

/// The first record of `other` that measures the same thing as one of `first`, with another hash. With it comes that hash.
fn first_variation(first: &Results, other: &Results) -> Result<Option<(Record, u64)>> {
    let hash_of = |record: &Record| match record.measure {
        Measure::Checksum { address, hash, .. } | Measure::ReadBack { address, hash } => Some((address, hash)),
        Measure::Time { .. } | Measure::Node(_) => None,
    };
    let mut found = Vec::new();
    for log in &other.logs {
        let Some(base) = first.logs.iter().find(|base| base.process == log.process) else { continue };
        let mut base = log::read(&base.path)?.filter(|record| hash_of(record).is_some()).peekable();
        // One run may lack what it could not wait for.
        found.extend(log::read(&log.path)?.find_map(|record| {
            let (address, hash) = hash_of(&record)?;
            while base.next_if(|old| old.seq < record.seq).is_some() {}
            let is_alike = |old: &Record| {
                (old.seq, old.described_by) == (record.seq, record.described_by)
                    && hash_of(old).is_some_and(|(at, _)| at == address)
            };
            let (_, old) = hash_of(&base.next_if(is_alike)?)?;
            (old != hash).then_some((record, old))
        }));
        std::fs::remove_file(&log.path)?;
    }
    Ok(found.into_iter().min_by_key(|(record, _)| record.seq))
}

fn finding((record, old): (Record, u64), run: u32) -> Option<Finding> {
    let Record { seq, described_by, measure } = record;
    let (what, hash, bytes) = match measure {
        Measure::Checksum { address, buffer, hash } => {
            let what = format!("what {buffer} holds after it");
            (what, hash, Some(ByteDifference { host_address: address, buffer, ..ByteDifference::default() }))
        }
        Measure::ReadBack { hash, .. } => ("what the program has read back by then".into(), hash, None),
        Measure::Time { .. } | Measure::Node(_) => return None,
    };
    Some(Finding {
        culprit: bytes.is_some().then(|| Culprit { seq, described_by, ..Culprit::default() }),
        difference: Difference {
            seq,
            what: "varies".into(),
            recorded: format!("{old:016x}"),
            replayed: format!("{hash:016x}"),
            message: Some(format!("{what} varies between runs 1 and {run}")),
            bytes,
            ..Difference::default()
        },
    })
}

/// `tally` and `results` are those of the first run, and get what the others add.
pub fn find_variation(
    replay: &mut Replay,
    setup: &Setup,
    runs: u32,
    tally: &mut Tally,
    results: &mut Results,
) -> Result<()> {
    let at_full_speed = Setup { read_backs: true, ..setup.changes_only() };
    let same_pace = Setup { sync: setup.waits(), checksums: setup.checksums, ..at_full_speed };
    let mut varying = None;
    for run in 2..=runs {
        let (other, found) = Results::of(replay, &same_pace)?;
        varying = first_variation(results, &found)?.and_then(|found| finding(found, run));
        if tally.failure.is_some() != other.failure.is_some() {
            let text = format!("the recorded failure happens again in only one of runs 1 and {run}");
            tally.unproven.push(text);
        }
        if tally.difference.is_none() && other.difference.is_some() {
            tally.notes.push(format!("run {run} differs from the recording, and run 1 does not"));
        }
        tally.absorb(other);
        if varying.is_some() {
            break;
        }
    }
    let has_read_back = tally.checked_bytes > 0;
    if varying.as_ref().map_or(!has_read_back, |found| found.culprit.is_none()) {
        let one_by_one = Setup { checksums: true, ..setup.changes_only() };
        let first = Results::of(replay, &one_by_one)?.1;
        let mut kernel = None;
        for run in 2..=runs {
            kernel =
                first_variation(&first, &Results::of(replay, &one_by_one)?.1)?.and_then(|found| finding(found, run));
            if kernel.is_some() {
                break;
            }
        }
        // A kernel that comes after the result cannot be its cause.
        let kernel =
            kernel.filter(|kernel| varying.as_ref().is_none_or(|read| kernel.difference.seq <= read.difference.seq));
        if varying.is_some() && kernel.is_none() {
            tally.notes.push(format!(
                "no kernel's buffers varied before that in {runs} runs that waited after each operation: look for a missing wait between streams"
            ));
        }
        varying = kernel.or(varying);
    }
    tally.notes.extend(varying.is_none().then(|| format!("no result varied in {runs} runs")));
    results.finding = varying;
    Ok(())
}
