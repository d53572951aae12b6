//! Writes a trace as its calls arrive. Whatever a frame refers to is written before it, so any prefix of the file is sound.

use super::blobs::BlobPacker;
use super::chunk::Columns;
use super::frame::{FrameWriter, Label, kind};
use super::spans::SpanColumns;
use super::{Chunk, DeviceSpan, Entry, Exit, FORMAT_VERSION, Fact, Header};
use crate::ids::{BlobId, Seq};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use std::io::{Result, Write};

pub(super) const MAX_CHUNK_SPANS: usize = 1 << 16;

/// The end of a call whose chunk had been written by then.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct LateExit {
    pub seq: Seq,
    pub end_ns: u64,
    pub result: ByteBuf,
    pub outputs: ByteBuf,
}

pub struct Writer<W: Write> {
    frames: FrameWriter<W>,
    blobs: BlobPacker,
    facts: Vec<Fact>,
    chunk: Chunk,
    columns: Columns,
    late_exits: Vec<LateExit>,
    spans: Vec<DeviceSpan>,
    written_calls: u64,
}

impl<W: Write> Writer<W> {
    pub fn new(out: W, header: &Header) -> Result<Self> {
        let mut frames = FrameWriter::new(out, FORMAT_VERSION)?;
        frames.write(Label { kind: kind::HEADER, ..Label::default() }, header)?;
        Ok(Self {
            frames,
            blobs: BlobPacker::default(),
            facts: Vec::new(),
            chunk: Chunk::default(),
            columns: Columns::default(),
            late_exits: Vec::new(),
            spans: Vec::new(),
            written_calls: 0,
        })
    }

    /// Stores up to [`super::BLOB_SIZE`] bytes, unless the same ones are stored already.
    pub fn blob(&mut self, bytes: &[u8]) -> Result<BlobId> {
        let id = self.blobs.add(bytes);
        if self.blobs.is_full() {
            self.flush_blobs()?;
        }
        Ok(id)
    }

    pub fn fact(&mut self, fact: Fact) {
        self.facts.push(fact);
    }

    /// Entries and exits must arrive in the order of their times.
    #[inline]
    pub fn enter(&mut self, entry: &Entry) -> Result<Seq> {
        if self.chunk.is_full() {
            self.flush()?;
        }
        Ok(self.chunk.enter(entry))
    }

    #[inline]
    pub fn leave(&mut self, seq: Seq, exit: &Exit) {
        if self.chunk.seqs().contains(&seq) {
            self.chunk.leave(seq, exit);
        } else {
            let (result, outputs) = (exit.result.to_vec().into(), exit.outputs.0.to_vec().into());
            self.late_exits.push(LateExit { seq, end_ns: exit.end_ns, result, outputs });
        }
    }

    /// Spans may arrive in any order, each after the entry of its call.
    pub fn span(&mut self, span: DeviceSpan) -> Result<()> {
        self.spans.push(span);
        if self.spans.len() == MAX_CHUNK_SPANS { self.flush() } else { Ok(()) }
    }

    /// Writes all that is waiting. Nothing else is needed to finish a trace.
    pub fn flush(&mut self) -> Result<()> {
        self.flush_blobs()?;
        // The end is written last, so that a reader who finds it has everything.
        let (end, facts): (Vec<_>, _) = self.facts.drain(..).partition(|fact| matches!(fact, Fact::End(_)));
        self.frames.write_list(kind::FACTS, &facts)?;
        let late_exits = std::mem::take(&mut self.late_exits);
        self.frames.write_list(kind::LATE_EXITS, &late_exits)?;
        if !self.chunk.is_empty() {
            let seqs = self.chunk.seqs();
            let (count, time_ns) = (self.chunk.len() as u32, self.chunk.time_span());
            self.chunk.drain_into(&mut self.columns);
            self.frames.write(Label { kind: kind::CALLS, first: seqs.start.0, count, time_ns }, &self.columns)?;
            self.output().flush()?;
            self.written_calls = seqs.end.0;
        }
        self.flush_spans()?;
        self.frames.write_list(kind::FACTS, &end)?;
        self.output().flush()
    }

    /// Ends the trace with a gap, and without whatever is waiting. This is sound after an error too, if the output
    /// holds no part of the frame that failed.
    pub fn give_up(mut self, reason: String) -> Result<()> {
        self.frames.write_list(kind::FACTS, &[Fact::Gap { reason }])
    }

    /// How many calls have reached the output.
    pub fn written_calls(&self) -> u64 {
        self.written_calls
    }

    pub fn output(&mut self) -> &mut W {
        self.frames.output()
    }

    fn flush_spans(&mut self) -> Result<()> {
        self.spans.sort_by_key(|span| span.start_ns);
        let Some(first) = self.spans.iter().map(|span| span.seq.0).min() else { return Ok(()) };
        let end_ns = self.spans.iter().fold(0, |end_ns, span| span.end_ns.max(span.start_ns).max(end_ns));
        let (count, time_ns) = (self.spans.len() as u32, self.spans[0].start_ns..end_ns);
        let columns = SpanColumns::encode(&self.spans);
        self.spans.clear();
        self.frames.write(Label { kind: kind::SPANS, first, count, time_ns }, &columns)
    }

    fn flush_blobs(&mut self) -> Result<()> {
        let (ids, pack) = self.blobs.take();
        let label =
            Label { kind: kind::BLOBS, first: ids.start, count: (ids.end - ids.start) as u32, ..Label::default() };
        if ids.is_empty() { Ok(()) } else { self.frames.write_encoded(label, pack) }
    }
}
