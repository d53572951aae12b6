//! Files that were made to do harm. Their labels and checksums are right, so only the parsers stand in the way.

mod additions;
mod bombs;
mod fuzz;

use hiptape_formats::bytes::word;
use hiptape_formats::trace::Trace;
use xxhash_rust::xxh3::xxh3_64;

const HEADER: u32 = 1;
const FACTS: u32 = 2;
const CALLS: u32 = 3;
const LATE_EXITS: u32 = 4;
const BLOBS: u32 = 5;
const SPANS: u32 = 6;
const SCHEMA: u32 = 7;

/// A frame as docs/format.md describes it.
#[derive(Clone, Default)]
struct Frame {
    kind: u32,
    count: u32,
    /// `first`, `start_ns` and `end_ns`.
    numbers: [u64; 3],
    raw: Vec<u8>,
}

impl Frame {
    fn of(kind: u32, raw: Vec<u8>) -> Self {
        Self { kind, raw, ..Self::default() }
    }

    fn encode(&self) -> Vec<u8> {
        self.labelled(&zstd::bulk::compress(&self.raw, 1).unwrap(), self.raw.len() as u32)
    }

    fn labelled(&self, stored: &[u8], raw_size: u32) -> Vec<u8> {
        let mut bytes =
            [0x184d_2a5f, 48, self.kind, stored.len() as u32, raw_size, self.count].map(u32::to_le_bytes).concat();
        bytes.extend(self.numbers.map(u64::to_le_bytes).as_flattened());
        bytes.extend(xxh3_64(&bytes).to_le_bytes());
        [&bytes, stored].concat()
    }
}

fn frames_of(file: &[u8]) -> Vec<Frame> {
    let (mut rest, mut frames) = (&file[20..], Vec::new());
    while let Some(label) = rest.split_off(..56) {
        let [kind, stored_size, raw_size, count] = [8, 12, 16, 20].map(|at| word(&label[at..at + 4]) as u32);
        let raw = zstd::bulk::decompress(rest.split_off(..stored_size as usize).unwrap(), raw_size as usize).unwrap();
        frames.push(Frame { kind, count, numbers: [24, 32, 40].map(|at| word(&label[at..])), raw });
    }
    frames
}

fn open(encoded_frames: &[u8]) -> anyhow::Result<Trace> {
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, [b"\x5e\x2a\x4d\x18\x0c\0\0\0hiptape\0\x01\0\0\0", encoded_frames].concat())?;
    Trace::open(file.path())
}

fn message_pack(value: &impl serde::Serialize) -> Vec<u8> {
    rmp_serde::to_vec_named(value).unwrap()
}
