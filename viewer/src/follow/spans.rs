//! The device spans of one chunk of calls after another.

use anyhow::Result;
use hiptape_formats::ids::Seq;
use hiptape_formats::trace::{DeviceSpan, Trace};
use std::ops::Range;

/// Spans of a slow stream can keep any number of chunks open. Further ones are read again each time.
const MAX_KEPT: usize = 4;

/// A chunk of spans serves several chunks of calls, so the last few are kept, by their index and sorted by call.
#[derive(Default)]
pub(super) struct SpanCache {
    kept: Vec<(usize, Vec<DeviceSpan>)>,
    spans: Vec<DeviceSpan>,
}

impl SpanCache {
    /// The same as [`Trace::spans_of`].
    pub fn read(&mut self, trace: &Trace, calls: Range<Seq>) -> Result<&[DeviceSpan]> {
        let spans = &mut self.spans;
        let key = |span: &DeviceSpan| (span.seq, span.start_ns);
        let is_needed = |index: &usize| {
            let queued_by = &trace.span_chunks[*index].seqs;
            queued_by.start < calls.end && calls.start < queued_by.end
        };
        self.kept.retain(|(index, _)| is_needed(index));
        spans.clear();
        for index in (0..trace.span_chunks.len()).filter(is_needed) {
            let all = match self.kept.iter().position(|(kept, _)| *kept == index) {
                Some(place) => self.kept.swap_remove(place).1,
                None => {
                    let mut all = trace.read_spans(index)?;
                    if !all.is_sorted_by_key(key) {
                        all.sort_by_key(key);
                    }
                    all
                }
            };
            let [first, end] = [calls.start, calls.end].map(|seq| all.partition_point(|span| span.seq < seq));
            spans.extend_from_slice(&all[first..end]);
            if self.kept.len() < MAX_KEPT {
                self.kept.push((index, all));
            }
        }
        if !spans.is_sorted_by_key(key) {
            spans.sort_by_key(key);
        }
        Ok(spans)
    }
}
