//! Writes a new trace from an old one, call by call, in flat memory. The caller decides what to keep, change and add.

mod draft;
mod facts;
mod part;

pub use draft::{Draft, DraftExit};
pub use facts::listed as listed_facts;
pub use part::Part;

use crate::ids::{BlobId, Seq};
use crate::trace::{
    BLOB_SIZE, BlobReader, Block, Blocks, BlocksBuf, Call, Data, DeviceSpan, End, Entry, Fact, Facts, Header, Storage,
    Trace, Writer,
};
use anyhow::{Context, Result};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::io::Write;
use std::ops::Range;

/// Longer contents go into blobs, where repeats are stored once.
const MAX_INLINE: usize = 128;
/// The table of copied blobs starts afresh at this size.
const MAX_REMEMBERED: usize = 1 << 20;

/// Calls go in by the order of their starts, and no two starts or ends may have the same time. A call that is not
/// handed over is dropped, with its spans and with the blobs that only it uses.
pub struct Rewriter<'a, W: Write> {
    source: &'a Trace,
    blobs: BlobReader<'a>,
    writer: Writer<W>,
    copied_blobs: FxHashMap<BlobId, BlobId>,
    /// The calls in flight, by their ends.
    exits: BTreeMap<(u64, Seq), DraftExit>,
    /// The source's spans for one chunk of calls.
    spans: (Range<Seq>, Vec<DeviceSpan>),
    /// These are written last, since a reader who finds either takes the trace to be whole.
    end: Option<End>,
    cut_ns: Option<u64>,
}

impl<'a, W: Write> Rewriter<'a, W> {
    /// `header` and `facts` are the source's, changed at will. Calls keep their ids, so the schema must stay, and so
    /// must the order of processes, threads and callers.
    pub fn new(source: &'a Trace, out: W, header: &Header, facts: &Facts) -> Result<Self> {
        let mut rewriter = Self {
            source,
            blobs: source.blobs(),
            writer: Writer::new(out, header)?,
            copied_blobs: FxHashMap::default(),
            exits: BTreeMap::new(),
            spans: (Seq(0)..Seq(0), Vec::new()),
            end: None,
            cut_ns: None,
        };
        rewriter.add_facts(facts.clone())?;
        Ok(rewriter)
    }

    /// For a rewriter that began with none, before its first call.
    pub fn add_facts(&mut self, facts: Facts) -> Result<()> {
        (self.end, self.cut_ns) = (facts.end, facts.cut_ns);
        for mut fact in facts::listed(Facts { cut_ns: None, ..facts }) {
            if let Fact::Code { code, .. } = &mut fact {
                code.blobs = code.blobs.iter().map(|&id| self.copy_blob(id)).collect::<Result<_>>()?;
            }
            self.writer.fact(fact);
        }
        Ok(())
    }

    /// Writes a call, changed or not, with the spans that the source has for its `seq`. Returns its new seq.
    pub fn copy(&mut self, call: Call) -> Result<Seq> {
        let seq = self.add(call)?;
        if !self.spans.0.contains(&call.seq) {
            let chunk = self.source.chunk_of(call.seq).with_context(|| format!("there is no call {}", call.seq))?;
            let seqs = self.source.chunks[chunk].seqs.clone();
            self.spans = (seqs.clone(), self.source.spans_of(seqs)?);
        }
        let first = self.spans.1.partition_point(|span| span.seq < call.seq);
        for span in self.spans.1[first..].iter().take_while(|span| span.seq == call.seq) {
            self.writer.span(DeviceSpan { seq, ..*span })?;
        }
        Ok(seq)
    }

    /// Writes a call without spans, whatever its `seq`. Its contents are either the source's blobs, or inline at any size.
    pub fn add(&mut self, call: Call) -> Result<Seq> {
        let (inputs, outputs) = (self.store_blocks(call.inputs)?, self.store_blocks(call.outputs())?);
        self.put(call, inputs.blocks(), outputs)
    }

    /// The same for a call whose blobs are the new trace's.
    pub fn add_stored(&mut self, call: Draft) -> Result<Seq> {
        let outputs = call.exit.as_ref().map(|exit| exit.outputs.clone());
        self.put(call.view(), call.inputs.blocks(), outputs.unwrap_or_default())
    }

    fn put(&mut self, call: Call, inputs: Blocks, outputs: BlocksBuf) -> Result<Seq> {
        self.leave_before(call.start_ns);
        let seq = self.writer.enter(&Entry { inputs, ..call.entry })?;
        if let Some(exit) = call.exit {
            self.exits
                .insert((exit.end_ns, seq), DraftExit { end_ns: exit.end_ns, result: exit.result.into(), outputs });
        }
        Ok(seq)
    }

    /// Adds a span to a call, by its new seq.
    pub fn span(&mut self, span: DeviceSpan) -> Result<()> {
        Ok(self.writer.span(span)?)
    }

    /// Adds a fact that refers to no blob.
    pub fn fact(&mut self, fact: Fact) {
        match fact {
            Fact::End(end) => self.end = Some(end),
            fact => self.writer.fact(fact),
        }
    }

    /// Stores bytes for a call of [`Self::add_stored`].
    pub fn store(&mut self, bytes: &[u8]) -> Result<Vec<BlobId>> {
        bytes.chunks(BLOB_SIZE).map(|blob| Ok(self.writer.blob(blob)?)).collect()
    }

    pub fn finish(mut self) -> Result<()> {
        self.leave_before(u64::MAX);
        self.cut_ns.into_iter().for_each(|time_ns| self.writer.fact(Fact::Cut { time_ns }));
        self.end.into_iter().for_each(|end| self.writer.fact(Fact::End(end)));
        Ok(self.writer.flush()?)
    }

    fn leave_before(&mut self, time_ns: u64) {
        while let Some(first) = self.exits.first_entry().filter(|first| first.key().0 <= time_ns) {
            let ((_, seq), exit) = first.remove_entry();
            self.writer.leave(seq, &exit.view());
        }
    }

    fn copy_blob(&mut self, id: BlobId) -> Result<BlobId> {
        if let Some(&copy) = self.copied_blobs.get(&id) {
            return Ok(copy);
        }
        if self.copied_blobs.len() == MAX_REMEMBERED {
            self.copied_blobs.clear();
        }
        let copy = self.writer.blob(self.blobs.blob(id)?)?;
        self.copied_blobs.insert(id, copy);
        Ok(copy)
    }

    fn store_blocks(&mut self, blocks: Blocks) -> Result<BlocksBuf> {
        let mut stored = BlocksBuf::new();
        for Block { address, mut content } in blocks.iter() {
            let ids = content.data().map(|data| self.store_data(data)).transpose()?.flatten();
            if let (Some(data), Some(ids)) = (content.data_mut(), &ids) {
                data.storage = Storage::Blobs(ids);
            }
            stored.push(address, content);
        }
        Ok(stored)
    }

    /// The encoded ids of its blobs in the new trace, or `None` if it stays inline.
    fn store_data(&mut self, data: Data) -> Result<Option<Vec<u8>>> {
        let ids = match data.storage {
            Storage::Inline(bytes) if bytes.len() <= MAX_INLINE => return Ok(None),
            Storage::Inline(bytes) => self.store(bytes)?,
            Storage::Blobs(_) => data.blobs().map(|id| self.copy_blob(id)).collect::<Result<_>>()?,
        };
        Ok(Some(ids.iter().flat_map(|id| id.0.to_le_bytes()).collect()))
    }
}
