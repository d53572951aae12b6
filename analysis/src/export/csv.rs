//! One row for each call, and one for each piece of work, range and marker.

use super::slices::Passing;
use crate::arguments::Decoded;
use crate::filter::Filter;
use crate::follow::each_call;
use crate::ranges::Range;
use crate::source::Source;
use anyhow::Result;
use hiptape_formats::ids::{Seq, ThreadId};
use hiptape_formats::text::printable;
use hiptape_formats::whereabouts::Whereabouts;
use std::io::Write;

const COLUMNS: &str =
    "seq,kind,name,pid,tid,depth,start_ns,duration_ns,device,stream,bytes,result,arguments,where,ranges";

/// A spreadsheet runs a cell that begins like a formula, even in quotes, and some split cells at a semicolon too.
fn inert(text: &str) -> String {
    let guard = |part: &str| {
        let is_formula = part.trim_start_matches([' ', '"']).starts_with(['=', '+', '-', '@']);
        if is_formula { format!("'{part}") } else { part.into() }
    };
    printable(text).split(';').map(guard).collect::<Vec<_>>().join(";")
}

fn cells(place: Whereabouts) -> [String; 2] {
    [place.place.clone(), place.range_path()].map(|text| inert(&text.unwrap_or_default()))
}

pub fn write(out: &mut dyn Write, source: &Source, filter: &Filter) -> Result<Option<String>> {
    writeln!(out, "{COLUMNS}")?;
    let number = |number: Option<u64>| number.map(|number| number.to_string()).unwrap_or_default();
    let facts = &source.trace.facts;
    let mut row = |(seq, thread, depth): (Seq, ThreadId, Option<u16>), kind: &str, name: &str, rest: [String; 9]| {
        let (pid, tid) = (facts.process_of(thread).pid.to_string(), facts.threads[thread.index()].tid.to_string());
        let first = [seq.to_string(), kind.into(), inert(name), pid, tid, number(depth.map(u64::from))];
        // Into memory, because the csv crate's errors would hide a closed pipe.
        let mut record = csv::WriterBuilder::new().buffer_capacity(256).from_writer(Vec::new());
        record.write_record(first.iter().chain(&rest))?;
        anyhow::Ok(out.write_all(&record.into_inner()?)?)
    };
    let times = |range: &Range| {
        let mut rest = <[String; 9]>::default();
        (rest[0], rest[1]) = (range.start_ns.to_string(), number(range.duration_ns()));
        rest
    };
    let mut ranges = Passing::default();
    let shortfall = each_call(source, |seen| {
        let call = &seen.call;
        let place = (call.seq, call.thread, Some(call.depth));
        if filter.passes_call(seen) {
            let (decoded, stream) = (Decoded::of(seen), seen.streams().next());
            let args: Vec<_> = decoded.args.iter().map(|(name, value)| format!("{name}={}", value.phrase())).collect();
            let [line, ranges] = cells(seen.whereabouts());
            let rest = [
                call.start_ns.to_string(),
                number(call.duration_ns()),
                number(stream.map(|stream| stream.device().into())),
                stream.map(|stream| stream.to_string()).unwrap_or_default(),
                String::new(),
                inert(&decoded.bare_outcome()),
                inert(&args.join(", ")),
                line,
                ranges,
            ];
            row(place, "call", &decoded.name, rest)?;
        }
        for work in seen.work.iter().filter(|work| filter.passes_work(seen, work)) {
            let [line, ranges] = cells(seen.whereabouts_of(work));
            let rest = [
                number(work.ran_ns.as_ref().map(|ran| ran.start)),
                number(work.duration_ns()),
                work.stream.device().to_string(),
                work.stream.to_string(),
                number(Some(work.bytes).filter(|bytes| *bytes > 0)),
                String::new(),
                String::new(),
                line,
                ranges,
            ];
            row(place, work.subject.kind(), &work.subject.name(source), rest)?;
        }
        ranges
            .ended(seen, filter)
            .map_or(Ok(()), |range| row((range.began, range.thread, None), range.kind(), &range.name, times(range)))
    })?;
    ranges
        .open()
        .try_for_each(|range| row((range.began, range.thread, None), range.kind(), &range.name, times(range)))?;
    Ok(shortfall)
}
