//! Opens a trace: reads its facts, and indexes its chunks and blobs by their labels.

use super::additions::{Additions, StoredFact};
use super::blobs::BlobReader;
use super::block::Blocks;
use super::call::{Call, Exit};
use super::chunk::{Chunk, MAX_CHUNK_CALLS};
use super::facts::{AddedFunction, Fact, Facts, Header};
use super::frame::{FORMAT_VERSION, Frame, LABEL_SIZE, Label, PREAMBLE_SIZE, SIGNATURE};
use super::kind;
use super::limits;
use super::schema::{Listed, Listing};
use super::spans::{DeviceSpan, SpanColumns};
use super::writer::{LateExit, MAX_CHUNK_SPANS};
use crate::api::{Declarations, Library, Model};
use crate::bytes::word;
use crate::ids::Seq;
use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::de::DeserializeOwned;
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

/// Why a file that may be the start of a trace does not open.
#[derive(Clone, Copy, Debug)]
pub struct HeaderCutOff(&'static str);

impl std::fmt::Display for HeaderCutOff {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(self.0)
    }
}

#[derive(Clone, Debug)]
pub struct ChunkInfo {
    pub seqs: Range<Seq>,
    /// From its first entry to its last entry or exit.
    pub time_ns: Range<u64>,
    frame: Frame,
}

/// Spans reach the recorder late and in batches, so the ranges of their chunks can overlap.
#[derive(Clone, Debug)]
pub struct SpanChunkInfo {
    /// The calls that queued its spans all lie in here.
    pub seqs: Range<Seq>,
    /// From its first start to its last end.
    pub time_ns: Range<u64>,
    pub count: usize,
    frame: Frame,
}

#[derive(Clone, Debug)]
pub struct Trace {
    pub header: Header,
    /// The trace's own declarations, with this release's notes.
    pub model: Cow<'static, Model>,
    pub facts: Facts,
    pub chunks: Vec<ChunkInfo>,
    pub span_chunks: Vec<SpanChunkInfo>,
    file: Arc<File>,
    /// The entries of the schema that have not been read.
    unread: Vec<Option<Listed>>,
    additions: Additions,
    /// By their first ids.
    blob_packs: BTreeMap<u64, Frame>,
    late_exits: BTreeMap<Seq, LateExit>,
    /// Where the next label lies.
    position: u64,
    /// The weight of its facts and late exits, and the number of its spans.
    held: u64,
    span_count: u64,
    damage: Option<String>,
    /// The recorder last said at this time that nothing more had happened.
    quiet_until_ns: u64,
    /// It was opened with a deadline, and has more that was not read by then.
    pub is_partly_open: bool,
}

impl Trace {
    /// Opens whatever is intact; [`Self::shortfall`] says what is not.
    pub fn open(path: &Path) -> Result<Self> {
        Self::open_until(path, None)
    }

    /// Reads no more labels once `deadline` has passed, and leaves those to [`Self::catch_up`].
    pub fn open_until(path: &Path, deadline: Option<Instant>) -> Result<Self> {
        Self::open_file(path, deadline).with_context(|| format!("cannot read {}", path.display()))
    }

    fn open_file(path: &Path, deadline: Option<Instant>) -> Result<Self> {
        ensure!(path.metadata()?.is_file(), "it is not a regular file");
        let file = File::open(path)?;
        let mut preamble = Vec::new();
        (&file).take(PREAMBLE_SIZE as u64).read_to_end(&mut preamble)?;
        ensure!(!preamble.is_empty(), HeaderCutOff("the file is empty"));
        ensure!(preamble.iter().zip(SIGNATURE).all(|(a, b)| a == b), "it is not a hiptape trace");
        let cut_off = HeaderCutOff("the trace is cut off before the end of its header");
        ensure!(preamble.len() == PREAMBLE_SIZE, cut_off);
        let version = word(&preamble[SIGNATURE.len()..]);
        ensure!(
            (1..=FORMAT_VERSION.into()).contains(&version),
            "it needs a hiptape that reads format version {version}; this one reads up to version {FORMAT_VERSION}"
        );
        let frame = frame_at(&file, PREAMBLE_SIZE as u64, file.metadata()?.len())?.context(cut_off)?;
        ensure!(frame.label.kind == kind::HEADER, frame.damaged());
        let mut header: Header = frame.read(&file)?;
        let listing: Listing = if header.schema.is_empty() { frame.read(&file)? } else { Listing::default() };
        if !listing.libraries.is_empty() {
            header.schema = listing.first_schema().context("its schema is damaged")?;
        }
        let model = match &header.schema {
            // Only this release's own declarations are borrowed.
            Cow::Borrowed(_) => Cow::Borrowed(Model::builtin()),
            Cow::Owned(schema) => Cow::Owned(Model::new(schema).context("its schema is damaged")?),
        };
        let mut trace = Self {
            model,
            header,
            facts: Facts::default(),
            chunks: Vec::new(),
            span_chunks: Vec::new(),
            file: Arc::new(file),
            unread: listing.libraries.into_iter().map(Some).collect(),
            additions: Additions::default(),
            blob_packs: BTreeMap::new(),
            late_exits: BTreeMap::new(),
            position: frame.end(),
            held: 0,
            span_count: 0,
            damage: None,
            quiet_until_ns: 0,
            is_partly_open: false,
        };
        trace.read_labels(deadline)?;
        Ok(trace)
    }

    /// Takes in what has been written since the trace was opened. Returns whether there was any.
    pub fn catch_up(&mut self) -> Result<bool> {
        self.read_labels(None)
    }

    fn read_labels(&mut self, deadline: Option<Instant>) -> Result<bool> {
        let (before, size) = (self.position, self.file.metadata()?.len());
        self.is_partly_open = false;
        while self.damage.is_none() {
            if self.position < size && deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                self.is_partly_open = true;
                break;
            }
            match self.take_frame(size) {
                Ok(true) => {}
                Ok(false) => break,
                Err(error) => self.damage = Some(error.to_string()),
            }
        }
        Ok(self.position != before)
    }

    fn take_frame(&mut self, size: u64) -> Result<bool> {
        let Some(frame) = frame_at(&self.file, self.position, size)? else { return Ok(false) };
        let (label, end) = (&frame.label, frame.end());
        match label.kind {
            kind::FACTS => {
                self.quiet_until_ns = self.quiet_until_ns.max(label.time_ns.end);
                for fact in self.hold::<StoredFact>(&frame, size)? {
                    let Some(fact) = self.known(fact) else { continue };
                    ensure!(
                        fact.is_within_limits(),
                        frame.past_limit("some code, variable or kernel argument is too large")
                    );
                    if let Fact::Function(function) = &fact {
                        ensure!(
                            self.model.functions.len() < limits::MAX_FUNCTIONS,
                            frame.past_limit("too many functions")
                        );
                        add(self.model.to_mut(), function).context("the trace's schema is damaged")?;
                    }
                    self.facts.add(fact).with_context(|| frame.damaged())?;
                }
            }
            kind::CALLS => {
                // Each call has a byte in six columns.
                let most = MAX_CHUNK_CALLS.min(frame.raw_size as usize / 6);
                ensure!(
                    label.first == self.call_count() && (1..=most).contains(&(label.count as usize)),
                    frame.damaged()
                );
                let seqs = Seq(label.first)..Seq(label.first + u64::from(label.count));
                self.chunks.push(ChunkInfo { seqs, time_ns: label.time_ns.clone(), frame });
            }
            kind::LATE_EXITS => {
                for exit in self.hold::<LateExit>(&frame, size)? {
                    let chunk = self.chunk_of(exit.seq).with_context(|| frame.damaged())?;
                    let time_ns = &mut self.chunks[chunk].time_ns;
                    time_ns.end = time_ns.end.max(exit.end_ns);
                    self.late_exits.insert(exit.seq, exit);
                }
            }
            kind::SPANS => {
                let (seqs, count) = (Seq(label.first)..Seq(self.call_count()), label.count as usize);
                ensure!(!seqs.is_empty() && count <= MAX_CHUNK_SPANS, frame.damaged());
                self.span_count += count as u64;
                ensure!(self.span_count <= limits::spans(size), frame.past_limit("it has too many spans for its size"));
                self.span_chunks.push(SpanChunkInfo { seqs, time_ns: label.time_ns.clone(), count, frame });
            }
            kind::BLOBS => {
                let end_of = |label: &Label| label.first.saturating_add(label.count.into());
                let below = self.blob_packs.range(..end_of(label)).next_back();
                let is_apart = below.is_none_or(|(_, other)| end_of(&other.label) <= label.first);
                ensure!(label.count > 0 && is_apart, frame.damaged());
                self.blob_packs.insert(label.first, frame);
            }
            kind::SCHEMA => self.take_schema(&frame)?,
            kind::HEADER => bail!(frame.damaged()),
            other => self.additions.pass_over(format!("frame {other}")),
        }
        self.position = end;
        Ok(true)
    }

    fn known(&mut self, fact: StoredFact) -> Option<Fact> {
        match fact {
            StoredFact::Known(fact) => return Some(fact),
            StoredFact::Announcement(announcement) => return self.additions.announce(announcement),
            StoredFact::Unknown(key) => self.additions.pass_over(format!("fact {key}")),
        }
        None
    }

    fn take_schema(&mut self, frame: &Frame) -> Result<()> {
        let (index, entry) = (frame.label.first as usize, frame.read::<Declarations>(&self.file)?);
        let listed = self.unread.get_mut(index).and_then(Option::take).with_context(|| frame.damaged())?;
        ensure!(Listed::of(&entry) == Listed::of(&self.header.schema[index]), frame.damaged());
        if !Library::ALL.contains(&entry.name) {
            self.additions.pass_over(format!("library {}", listed.name));
        }
        if entry == self.header.schema[index] {
            return Ok(());
        }
        let schema = self.header.schema.to_mut();
        let stand_in = std::mem::replace(&mut schema[index], entry);
        let linked = Model::new(schema).and_then(|mut model| {
            self.facts.added_functions.iter().try_for_each(|function| add(&mut model, function)).map(|()| model)
        });
        let linked = linked.inspect_err(|_| schema[index] = stand_in);
        self.model = Cow::Owned(linked.map_err(|error| anyhow!("the trace's schema is damaged: {error:#}"))?);
        Ok(())
    }

    /// Reads a list that stays in memory.
    fn hold<T: DeserializeOwned>(&mut self, frame: &Frame, file_size: u64) -> Result<Vec<T>> {
        let (list, weight) = frame.read_within(&self.file, limits::held(file_size).saturating_sub(self.held))?;
        self.held += weight;
        Ok(list)
    }

    /// Why the file stops before the recording did, if it does.
    pub fn shortfall(&self) -> Option<String> {
        let cause = match &self.damage {
            Some(damage) => damage,
            None if self.facts.end.is_none() && self.facts.cut_ns.is_none() => {
                "the trace is cut off, or still being recorded"
            }
            None => return None,
        };
        Some(format!("{cause}; its first {} calls are intact", self.call_count()))
    }

    pub fn is_damaged(&self) -> bool {
        self.damage.is_some()
    }

    /// Whether it was ended on purpose while the command went on, and has not grown since.
    pub fn is_cut(&self) -> bool {
        let is_last = |cut_ns| self.chunks.last().is_none_or(|chunk| chunk.time_ns.start <= cut_ns);
        self.facts.end.is_none() && self.facts.cut_ns.is_some_and(is_last)
    }

    /// When its part of the run began: 0, unless the earlier calls are left out.
    pub fn start_ns(&self) -> u64 {
        self.chunks.first().filter(|_| self.facts.has_checkpoint()).map_or(0, |chunk| chunk.time_ns.start)
    }

    /// What a later release has put into it that this one does not know, if anything. What a replay needs of that is
    /// among the gaps too.
    pub fn passed_over(&self) -> Option<String> {
        self.additions.notice()
    }

    pub fn call_count(&self) -> u64 {
        self.chunks.last().map_or(0, |chunk| chunk.seqs.end.0)
    }

    /// How long the recording ran, as far as the file tells.
    pub fn duration_ns(&self) -> u64 {
        self.chunks
            .iter()
            .map(|chunk| chunk.time_ns.end)
            .chain(self.span_chunks.iter().map(|chunk| chunk.time_ns.end))
            .chain(self.facts.end.map(|end| end.time_ns))
            .chain(self.facts.cut_ns)
            .fold(self.quiet_until_ns, u64::max)
    }

    /// The bytes of the file that have been taken in.
    pub fn size(&self) -> u64 {
        self.position
    }

    /// The size of all buffer contents and code: as stored, and decompressed.
    pub fn blob_sizes(&self) -> (u64, u64) {
        let sum = |size: fn(&Frame) -> u32| self.blob_packs.values().map(|pack| u64::from(size(pack))).sum();
        (sum(|pack| pack.stored_size), sum(|pack| pack.raw_size))
    }

    /// The index of the chunk that holds a call.
    pub fn chunk_of(&self, seq: Seq) -> Option<usize> {
        Some(self.chunks.partition_point(|chunk| chunk.seqs.end <= seq)).filter(|&index| index < self.chunks.len())
    }

    /// Whether a call ended after its chunk had been written.
    pub fn has_late_exit(&self, seq: Seq) -> bool {
        self.late_exits.contains_key(&seq)
    }

    pub fn read_chunk(&self, index: usize) -> Result<Chunk> {
        let ChunkInfo { seqs, frame, .. } = &self.chunks[index];
        let has_unknown_blocks = self.additions.has_blocks;
        let decoded =
            Chunk::decode(seqs.clone(), frame.read(&self.file)?, &self.model, &self.facts, has_unknown_blocks);
        let mut chunk = decoded.with_context(|| frame.damaged())?;
        let too_large = || frame.past_limit("the calls of a chunk may hold 512 MiB");
        ensure!(chunk.payload_bytes() <= limits::MAX_CHUNK_PAYLOADS, too_large());
        for (&seq, late) in self.late_exits.range(seqs.clone()) {
            let exit = Exit { end_ns: late.end_ns, result: &late.result, outputs: Blocks(&late.outputs) };
            ensure!(chunk.leave_late(seq, &exit, &self.model, has_unknown_blocks), frame.damaged());
        }
        Ok(chunk)
    }

    /// Visits every call in order, holding one chunk at a time.
    pub fn for_each_call(&self, mut visit: impl FnMut(Call) -> Result<()>) -> Result<()> {
        (0..self.chunks.len()).try_for_each(|index| self.read_chunk(index)?.calls().try_for_each(&mut visit))
    }

    /// One of [`Self::span_chunks`], in the order of the spans' starts.
    pub fn read_spans(&self, index: usize) -> Result<Vec<DeviceSpan>> {
        let SpanChunkInfo { seqs, time_ns, count, frame } = &self.span_chunks[index];
        let fits = |span: &DeviceSpan| {
            seqs.contains(&span.seq) && time_ns.start <= span.start_ns && span.end_ns <= time_ns.end
        };
        let spans = frame.read::<SpanColumns>(&self.file)?.decode(*count);
        spans
            .filter(|spans| spans.iter().all(fits) && spans.is_sorted_by_key(|span| span.start_ns))
            .with_context(|| frame.damaged())
    }

    pub fn blobs(&self) -> BlobReader<'_> {
        BlobReader::new(&self.file, &self.blob_packs)
    }
}

fn add(model: &mut Model, AddedFunction { name, library, declaration }: &AddedFunction) -> Result<()> {
    model.add(name, *library, declaration.as_ref()).map(drop)
}

/// The frame whose label lies at `position`, or `None` if the file ends before the frame does.
fn frame_at(file: &File, position: u64, size: u64) -> Result<Option<Frame>> {
    if position + LABEL_SIZE as u64 > size {
        return Ok(None);
    }
    let mut label = [0; LABEL_SIZE];
    file.read_exact_at(&mut label, position)?;
    let Some(frame) = Frame::parse(&label, position).filter(Frame::is_possible) else {
        bail!("the trace is damaged at byte {position}")
    };
    Ok(Some(frame).filter(|frame| frame.end() <= size))
}
