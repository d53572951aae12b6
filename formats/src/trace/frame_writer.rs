//! Compresses frames, and writes each with its label.

use super::frame::FORMAT_VERSION;
use super::frame::{LABEL_SIZE, Label, SIGNATURE};
use super::kind;
use std::io::{Cursor, Result, Write};
use zstd::bulk::Compressor;

const LEVEL: i32 = 1;
/// At this level zstd does little more than copy.
const STORING_LEVEL: i32 = -1000;
/// Random data is told by this many bytes from each stretch of this length.
const SAMPLE: (usize, usize) = (512, 32 << 10);

/// A frame before it is compressed.
pub struct RawFrame {
    pub(super) label: Label,
    /// MessagePack.
    pub bytes: Vec<u8>,
}

/// Where a trace's frames go, in their order.
pub trait FrameSink {
    /// Returns a buffer to use again, since fresh memory costs more than filling it.
    fn put(&mut self, frame: RawFrame) -> Result<Vec<u8>>;

    /// Returns once every frame has reached the output.
    fn flush(&mut self) -> Result<()>;
}

/// Hands each frame, with its label, to the output in one piece.
pub struct FrameWriter<W> {
    out: W,
    compressor: Compressor<'static>,
    stored: Vec<u8>,
    calls: u64,
}

impl<W: Write> FrameWriter<W> {
    pub fn new(mut out: W) -> Result<Self> {
        out.write_all(&[SIGNATURE.as_slice(), &FORMAT_VERSION.to_le_bytes()].concat())?;
        let mut compressor = Compressor::new(LEVEL)?;
        compressor.include_checksum(true)?;
        Ok(Self { out, compressor, stored: Vec::new(), calls: 0 })
    }

    pub fn write(&mut self, RawFrame { label, bytes }: &RawFrame) -> Result<()> {
        let level = if label.kind == kind::BLOBS && self.looks_random(bytes)? { STORING_LEVEL } else { LEVEL };
        self.compressor.set_compression_level(level)?;
        self.stored.clear();
        self.stored.reserve(LABEL_SIZE + zstd::zstd_safe::compress_bound(bytes.len()));
        self.stored.resize(LABEL_SIZE, 0);
        let mut after_label = Cursor::new(&mut self.stored);
        after_label.set_position(LABEL_SIZE as u64);
        let stored_size = self.compressor.compress_to_buffer(bytes, &mut after_label)?;
        self.stored[..LABEL_SIZE].copy_from_slice(&label.encode(stored_size as u32, bytes.len() as u32));
        self.out.write_all(&self.stored)?;
        if label.kind == kind::CALLS {
            self.calls += u64::from(label.count);
        }
        Ok(())
    }

    /// How many calls the output has been given.
    pub fn calls(&self) -> u64 {
        self.calls
    }

    fn looks_random(&mut self, raw: &[u8]) -> Result<bool> {
        let sample = raw.chunks_exact(SAMPLE.1).map(|stretch| &stretch[..SAMPLE.0]).collect::<Vec<_>>().concat();
        self.compressor.set_compression_level(LEVEL)?;
        Ok(sample.len() >= 8 * SAMPLE.0 && self.compressor.compress(&sample)?.len() >= sample.len())
    }
}

impl<W: Write> FrameSink for FrameWriter<W> {
    fn put(&mut self, frame: RawFrame) -> Result<Vec<u8>> {
        self.write(&frame).map(|()| frame.bytes)
    }

    fn flush(&mut self) -> Result<()> {
        self.out.flush()
    }
}
