//! Writes a trace as its calls arrive. Whatever a frame refers to is written before it, so any prefix of the file is sound.

use super::blobs::{BlobIds, BlobPacker};
use super::call::{Entry, Exit};
use super::chunk::{Chunk, Columns};
use super::facts::{AddedFunction, Fact, Header};
use super::frame::{ARRAY, Label};
use super::frame_writer::{FrameSink, FrameWriter, RawFrame};
use super::kind;
use super::limits;
use super::schema::Unstored;
use super::spans::{DeviceSpan, SpanColumns};
use crate::ids::{BlobId, Seq};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use std::io::{Error, Result, Write};

pub(super) const MAX_CHUNK_SPANS: usize = 1 << 16;
const LIST_SIZE: usize = 512 << 10;

/// The end of a call whose chunk had been written by then.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct LateExit {
    pub seq: Seq,
    pub end_ns: u64,
    pub result: ByteBuf,
    pub outputs: ByteBuf,
}

pub type Writer<W> = Encoder<FrameWriter<W>>;

/// A writer for any sink of frames.
pub struct Encoder<S> {
    frames: Frames<S>,
    schema: Unstored,
    blob_ids: BlobIds,
    blobs: BlobPacker,
    facts: Vec<Fact>,
    chunk: Chunk,
    columns: Columns,
    late_exits: Vec<LateExit>,
    spans: Vec<DeviceSpan>,
}

impl<W: Write> Writer<W> {
    pub fn new(out: W, header: &Header) -> Result<Self> {
        Self::with_sink(FrameWriter::new(out)?, header)
    }
}

impl<S: FrameSink> Encoder<S> {
    pub fn with_sink(sink: S, header: &Header) -> Result<Self> {
        let mut frames = Frames { sink, buffer: Vec::new() };
        let (header, schema) = Unstored::split(header);
        frames.put(Label { kind: kind::HEADER, ..Label::default() }, &header)?;
        frames.sink.flush()?;
        let (blob_ids, blobs, facts, chunk, columns, late_exits, spans) = Default::default();
        Ok(Self { frames, schema, blob_ids, blobs, facts, chunk, columns, late_exits, spans })
    }

    /// Stores up to [`super::BLOB_SIZE`] bytes, unless the same ones are stored already.
    pub fn blob(&mut self, bytes: &[u8]) -> Result<BlobId> {
        let (id, is_new) = self.blob_ids.of(bytes);
        if is_new {
            self.blob_as(id, bytes)?;
        }
        Ok(id)
    }

    /// For a caller that gives out all ids itself, and stores each once.
    pub fn blob_as(&mut self, id: BlobId, bytes: &[u8]) -> Result<()> {
        if !self.blobs.takes(id) {
            self.put_blobs()?;
        }
        self.blobs.add(id, bytes);
        if self.blobs.is_full() { self.put_blobs() } else { Ok(()) }
    }

    pub fn fact(&mut self, fact: Fact) {
        self.facts.push(fact);
    }

    /// Entries and exits must arrive in the order of their times.
    #[inline]
    pub fn enter(&mut self, entry: &Entry) -> Result<Seq> {
        if self.chunk.is_full() {
            self.put_all()?;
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
    #[inline]
    pub fn span(&mut self, span: DeviceSpan) -> Result<()> {
        self.spans.push(span);
        if self.spans.len() == MAX_CHUNK_SPANS { self.put_all() } else { Ok(()) }
    }

    /// Writes all that is waiting. Nothing else is needed to finish a trace.
    pub fn flush(&mut self) -> Result<()> {
        self.put_all()?;
        self.frames.sink.flush()
    }

    /// Flushes, and says that the trace holds all that happened until this time.
    pub fn flush_until(&mut self, time_ns: u64) -> Result<()> {
        self.put_all()?;
        self.frames.put(Label { kind: kind::FACTS, time_ns: time_ns..time_ns, ..Label::default() }, &[(); 0])?;
        self.frames.sink.flush()
    }

    /// Ends the trace with a gap, and without whatever is waiting. This is sound after an error too, if the output
    /// holds no part of the frame that failed, and no later one.
    pub fn give_up(mut self, reason: String) -> Result<()> {
        self.frames.put_list(kind::FACTS, &[Fact::Gap { reason }, Fact::Stopped {}])?;
        self.frames.sink.flush()
    }

    pub fn sink(&mut self) -> &mut S {
        &mut self.frames.sink
    }

    fn put_all(&mut self) -> Result<()> {
        self.put_schema()?;
        self.put_blobs()?;
        // The end is written last, so that a reader who finds it has everything.
        let (end, facts): (Vec<_>, _) =
            self.facts.drain(..).partition(|fact| matches!(fact, Fact::End(_) | Fact::Cut { .. }));
        self.frames.put_list(kind::FACTS, &facts)?;
        self.frames.put_list(kind::LATE_EXITS, &std::mem::take(&mut self.late_exits))?;
        if !self.chunk.is_empty() {
            let (first, count) = (self.chunk.seqs().start.0, self.chunk.len() as u32);
            let time_ns = self.chunk.drain_into(&mut self.columns);
            self.frames.put(Label { kind: kind::CALLS, first, count, time_ns }, &self.columns)?;
        }
        self.put_spans()?;
        self.frames.put_list(kind::FACTS, &end)
    }

    fn put_schema(&mut self) -> Result<()> {
        let named = self.facts.iter().filter_map(|fact| match fact {
            Fact::Library { library, .. } | Fact::Function(AddedFunction { library, .. }) => Some(*library),
            _ => None,
        });
        let used: Vec<_> = named.chain(self.chunk.functions().filter_map(|id| self.schema.library_of(id))).collect();
        for (index, entry) in self.schema.take(&used) {
            self.frames.put(Label { kind: kind::SCHEMA, first: index as u64, ..Label::default() }, entry)?;
        }
        Ok(())
    }

    fn put_spans(&mut self) -> Result<()> {
        self.spans.sort_by_key(|span| span.start_ns);
        let Some(first) = self.spans.iter().map(|span| span.seq.0).min() else { return Ok(()) };
        let end_ns = self.spans.iter().fold(0, |end_ns, span| span.end_ns.max(span.start_ns).max(end_ns));
        let (count, time_ns) = (self.spans.len() as u32, self.spans[0].start_ns..end_ns);
        let columns = SpanColumns::encode(&self.spans);
        self.spans.clear();
        self.frames.put(Label { kind: kind::SPANS, first, count, time_ns }, &columns)
    }

    fn put_blobs(&mut self) -> Result<()> {
        let (ids, pack) = self.blobs.take();
        let label =
            Label { kind: kind::BLOBS, first: ids.start, count: (ids.end - ids.start) as u32, ..Label::default() };
        if ids.is_empty() { Ok(()) } else { put_bytes(&mut self.frames.sink, label, pack) }
    }
}

/// Turns values into frames.
struct Frames<S> {
    sink: S,
    buffer: Vec<u8>,
}

impl<S: FrameSink> Frames<S> {
    fn put(&mut self, label: Label, content: &impl Serialize) -> Result<()> {
        self.buffer.clear();
        rmp_serde::encode::write_named(&mut self.buffer, content).map_err(Error::other)?;
        put_bytes(&mut self.sink, label, &mut self.buffer)
    }

    /// Makes as many frames as it takes to keep each small.
    fn put_list(&mut self, kind: u32, list: &[impl Serialize]) -> Result<()> {
        let (bytes, mut items) = (&mut self.buffer, list.iter().peekable());
        while items.peek().is_some() {
            bytes.splice(.., [ARRAY, 0, 0, 0, 0]);
            let mut count = 0u32;
            while let Some(item) = items.next_if(|_| bytes.len() < LIST_SIZE) {
                rmp_serde::encode::write_named(bytes, item).map_err(Error::other)?;
                count += 1;
            }
            bytes[1..5].copy_from_slice(&count.to_be_bytes());
            put_bytes(&mut self.sink, Label { kind, ..Label::default() }, bytes)?;
        }
        Ok(())
    }
}

/// Leaves another buffer in the place of `bytes`.
fn put_bytes(sink: &mut impl FrameSink, label: Label, bytes: &mut Vec<u8>) -> Result<()> {
    let (most, _) = limits::of_frame(label.kind);
    if bytes.len() > most {
        return Err(Error::other(format!("one call or fact is larger than the limit of {} MiB", most >> 20)));
    }
    *bytes = sink.put(RawFrame { label, bytes: std::mem::take(bytes) })?;
    Ok(())
}
