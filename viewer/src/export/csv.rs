//! One row for each call, and one for each piece of work.

use crate::arguments::Decoded;
use crate::filter::Filter;
use crate::follow::each_call;
use crate::source::Source;
use anyhow::Result;
use hiptape_formats::text::printable;
use std::io::Write;

const COLUMNS: &str = "seq,kind,name,pid,tid,depth,start_ns,duration_ns,device,stream,bytes,result,arguments";

/// A spreadsheet runs a cell that begins like a formula, even in quotes, and some split cells at a semicolon too.
fn inert(text: &str) -> String {
    let guard = |part: &str| {
        let is_formula = part.trim_start_matches([' ', '"']).starts_with(['=', '+', '-', '@']);
        if is_formula { format!("'{part}") } else { part.into() }
    };
    printable(text).split(';').map(guard).collect::<Vec<_>>().join(";")
}

pub fn write(out: &mut dyn Write, source: &Source, filter: &Filter) -> Result<Option<String>> {
    writeln!(out, "{COLUMNS}")?;
    let number = |number: Option<u64>| number.map(|number| number.to_string()).unwrap_or_default();
    each_call(source, |seen| {
        let (call, facts) = (&seen.call, &source.trace.facts);
        let (pid, tid) = (facts.process_of(call.thread).pid, facts.threads[call.thread.index()].tid);
        let mut row = |kind: &str, name: &str, rest: [String; 7]| {
            let first = [
                call.seq.to_string(),
                kind.into(),
                inert(name),
                pid.to_string(),
                tid.to_string(),
                call.depth.to_string(),
            ];
            // Into memory, because the csv crate's errors would hide a closed pipe.
            let mut record = csv::WriterBuilder::new().buffer_capacity(256).from_writer(Vec::new());
            record.write_record(first.iter().chain(&rest))?;
            anyhow::Ok(out.write_all(&record.into_inner()?)?)
        };
        if filter.passes_call(seen) {
            let (decoded, stream) = (Decoded::of(seen), seen.streams().next());
            let args: Vec<_> = decoded.args.iter().map(|(name, value)| format!("{name}={}", value.phrase())).collect();
            let rest = [
                call.start_ns.to_string(),
                number(call.duration_ns()),
                number(stream.map(|stream| stream.device().into())),
                stream.map(|stream| stream.to_string()).unwrap_or_default(),
                String::new(),
                inert(decoded.outcome().to_string().trim_start_matches([' ', '='])),
                inert(&args.join(", ")),
            ];
            row("call", &decoded.name, rest)?;
        }
        for work in seen.work.iter().filter(|work| filter.passes_work(seen, work)) {
            let rest = [
                number(work.ran_ns.as_ref().map(|ran| ran.start)),
                number(work.duration_ns()),
                work.stream.device().to_string(),
                work.stream.to_string(),
                number(Some(work.bytes).filter(|bytes| *bytes > 0)),
                String::new(),
                String::new(),
            ];
            row(work.subject.kind(), &work.subject.name(source), rest)?;
        }
        Ok(())
    })
}
