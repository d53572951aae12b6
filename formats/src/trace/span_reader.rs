//! The device spans of one range of calls after another.

use super::reader::Trace;
use super::spans::DeviceSpan;
use crate::ids::Seq;
use anyhow::Result;
use std::ops::Range;

/// Spans of a slow stream can keep any number of chunks open. Further ones are read again each time.
const MAX_KEPT: usize = 4;

pub struct SpanReader<'a> {
    trace: &'a Trace,
    /// A chunk of spans serves several chunks of calls, so the last few are kept, by their index and sorted by call.
    kept: Vec<(usize, Vec<DeviceSpan>)>,
}

impl Trace {
    /// [`SpanReader::of`], for a single range.
    pub fn spans_of(&self, calls: Range<Seq>) -> Result<Vec<DeviceSpan>> {
        SpanReader::new(self).of(calls)
    }
}

fn sort(spans: &mut [DeviceSpan]) {
    spans.sort_by_key(|span| (span.seq, span.start_ns));
}

impl<'a> SpanReader<'a> {
    pub fn new(trace: &'a Trace) -> Self {
        Self { trace, kept: Vec::new() }
    }

    /// The spans that these calls queued, in the order of the calls and then of their starts.
    pub fn of(&mut self, calls: Range<Seq>) -> Result<Vec<DeviceSpan>> {
        let (chunks, mut spans) = (&self.trace.span_chunks, Vec::new());
        let is_needed = |index: &usize| chunks[*index].seqs.start < calls.end && calls.start < chunks[*index].seqs.end;
        self.kept.retain(|(index, _)| is_needed(index));
        for index in (chunks.partition_point(|chunk| chunk.seqs.end <= calls.start)..chunks.len()).filter(is_needed) {
            let all = match self.kept.iter().position(|(kept, _)| *kept == index) {
                Some(place) => self.kept.swap_remove(place).1,
                None => {
                    let mut all = self.trace.read_spans(index)?;
                    sort(&mut all);
                    all
                }
            };
            let [first, end] = [calls.start, calls.end].map(|seq| all.partition_point(|span| span.seq < seq));
            spans.extend_from_slice(&all[first..end.max(first)]);
            if self.kept.len() < MAX_KEPT {
                self.kept.push((index, all));
            }
        }
        sort(&mut spans);
        Ok(spans)
    }
}
