//! `--timing`: each kernel's time here, beside the one that the trace holds.

use super::log;
use super::log::Measure;
use super::results::Results;
use crate::controller::report::KernelTime;
use crate::controller::verdict::Tally;
use anyhow::Result;
use hiptape_formats::ids::Seq;
use hiptape_formats::text::demangle;
use hiptape_formats::trace::{DeviceSpan, SpanKind, Trace};
use std::collections::BTreeMap;

/// The longest first.
pub fn tabulate(trace: &Trace, results: &Results, tally: &mut Tally) -> Result<Vec<KernelTime>> {
    let mut rows = BTreeMap::new();
    let (mut seqs, mut spans) = (Seq(0)..Seq(0), Vec::new());
    for log in &results.logs {
        for record in log::read(&log.path)? {
            let Measure::Time { kernel, node, ns } = record.measure else { continue };
            if let Some(chunk) = trace.chunk_of(record.seq).filter(|_| !seqs.contains(&record.seq)) {
                seqs = trace.chunks[chunk].seqs.clone();
                spans = trace.spans_of(seqs.clone())?;
            }
            let own = spans[spans.partition_point(|span: &DeviceSpan| span.seq < record.seq)..].iter();
            let own = own.take_while(|span| span.seq == record.seq);
            let recorded = match (kernel, node) {
                (None, _) => own.map(|span| (span.start_ns, span.end_ns)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))),
                // Work in a child graph has the index of the node that embeds it, and cannot be told apart.
                _ => {
                    match own.filter(|span| span.kind == SpanKind::Kernel && span.node == node).collect::<Vec<_>>()[..]
                    {
                        [span] => Some((span.start_ns, span.end_ns)),
                        _ => None,
                    }
                }
            };
            let name = kernel.and_then(|id| trace.facts.symbols.get(&id)).map(|symbol| symbol.name.as_str());
            let row = rows.entry(name).or_insert_with(|| KernelTime {
                kernel: name.map_or("whole graphs and library calls".into(), |name| demangle(name).into()),
                recorded_ns: Some(0),
                ..KernelTime::default()
            });
            row.launches += 1;
            row.replayed_ns += ns;
            row.recorded_ns = row.recorded_ns.zip(recorded).map(|(sum, (start, end))| sum.saturating_add(end - start));
        }
    }
    if trace.span_chunks.is_empty() {
        tally.notes.push("the trace holds no device times to compare with".into());
    }
    let mut rows: Vec<_> = rows.into_values().collect();
    rows.sort_by_key(|row| std::cmp::Reverse(row.replayed_ns));
    Ok(rows)
}
