//! The file's framing. Each zstd frame follows a label, in a frame that zstd skips, by which a reader finds its way
//! without decompressing anything.

use super::limits::{self, room_for};
use crate::bytes::Cursor;
use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use xxhash_rust::xxh3::xxh3_64;
use zstd::bulk::Decompressor;

/// The format that this release writes. It reads every earlier one.
pub const FORMAT_VERSION: u32 = 2;
/// A skippable frame of 12 bytes: the name, and then the format's version.
pub const SIGNATURE: &[u8; 16] = b"\x5e\x2a\x4d\x18\x0c\0\0\0hiptape\0";
pub const PREAMBLE_SIZE: usize = SIGNATURE.len() + 4;
const LABEL_START: &[u8; 8] = b"\x5f\x2a\x4d\x18\x30\0\0\0";
pub const LABEL_SIZE: usize = LABEL_START.len() + 48;
/// zstd makes no frame smaller than its contents over this.
const BEST_RATIO: u64 = 1 << 15;

/// MessagePack's mark for an array, which a length of four bytes follows.
pub const ARRAY: u8 = 0xdd;

#[derive(Clone, Debug, Default)]
pub struct Label {
    pub kind: u32,
    /// The first call's seq, the spans' lowest seq, the first blob's id or the schema's index, and how many there are.
    pub first: u64,
    pub count: u32,
    pub time_ns: Range<u64>,
}

impl Label {
    pub fn encode(&self, stored_size: u32, raw_size: u32) -> Vec<u8> {
        let mut bytes = LABEL_START.to_vec();
        bytes.extend([self.kind, stored_size, raw_size, self.count].map(u32::to_le_bytes).as_flattened());
        bytes.extend([self.first, self.time_ns.start, self.time_ns.end].map(u64::to_le_bytes).as_flattened());
        bytes.extend(xxh3_64(&bytes).to_le_bytes());
        bytes
    }
}

/// A frame in a file.
#[derive(Clone, Debug)]
pub struct Frame {
    pub label: Label,
    pub offset: u64,
    pub stored_size: u32,
    pub raw_size: u32,
}

impl Frame {
    /// Reads the label at `position`. `None` if it fails its checksum.
    pub fn parse(bytes: &[u8; LABEL_SIZE], position: u64) -> Option<Self> {
        let mut cursor = Cursor(bytes.strip_prefix(LABEL_START)?);
        let [kind, stored_size, raw_size, count] = [(); 4].map(|()| cursor.int(4).unwrap_or(0) as u32);
        let [first, start, end, checksum] = [(); 4].map(|()| cursor.int(8).unwrap_or(0));
        let label = Label { kind, first, count, time_ns: start..end };
        (checksum == xxh3_64(&bytes[..LABEL_SIZE - 8])).then_some(Self {
            label,
            offset: position + LABEL_SIZE as u64,
            stored_size,
            raw_size,
        })
    }

    pub fn end(&self) -> u64 {
        self.offset + u64::from(self.stored_size)
    }

    /// Whether its sizes could be true, so that a label cannot promise much for nothing.
    pub fn is_possible(&self) -> bool {
        let (stored, raw) = (u64::from(self.stored_size), u64::from(self.raw_size));
        raw <= stored * BEST_RATIO && stored <= 2 * raw + 1024
    }

    pub fn read<T: DeserializeOwned>(&self, file: &File) -> Result<T> {
        self.read_within(file, u64::MAX).map(|(content, _)| content)
    }

    /// Returns its weight too, which must not be more than `allowance`.
    pub fn read_within<T: DeserializeOwned>(&self, file: &File, allowance: u64) -> Result<(T, u64)> {
        let (most_bytes, most_values) = limits::of_frame(self.label.kind);
        let too_large = || self.past_limit(&format!("a frame of its kind may hold {} MiB", most_bytes >> 20));
        ensure!(self.raw_size as usize <= most_bytes, too_large());
        let raw = self.decompress(file)?;
        let values = limits::count_values(&raw, most_values).with_context(|| self.damaged())?;
        ensure!(values <= most_values, self.past_limit(&format!("a frame of its kind may hold {most_values} values")));
        let weight = raw.len() as u64 + values * limits::VALUE_WEIGHT;
        ensure!(weight <= allowance, self.past_limit("it has too many facts and late exits for its size"));
        Ok((rmp_serde::from_slice(&raw).with_context(|| self.damaged())?, weight))
    }

    fn decompress(&self, file: &File) -> Result<Vec<u8>> {
        ensure!(self.is_possible(), self.damaged());
        let (mut stored, mut raw) = (room_for(self.stored_size.into())?, room_for(self.raw_size.into())?);
        stored.resize(self.stored_size as usize, 0);
        let mut decompress = || {
            file.read_exact_at(&mut stored, self.offset)?;
            Decompressor::new()?.decompress_to_buffer(&stored, &mut raw)
        };
        ensure!(decompress().with_context(|| self.damaged())? == self.raw_size as usize, self.damaged());
        Ok(raw)
    }

    pub fn past_limit(&self, what: &str) -> String {
        format!("the trace goes past a limit at byte {}: {what}", self.offset)
    }

    pub fn damaged(&self) -> String {
        format!("the trace is damaged at byte {}", self.offset)
    }
}
