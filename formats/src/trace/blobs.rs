//! Blobs: pieces of buffers and code, each stored once, packed several to a frame.

use super::block::{BLOB_SIZE, Data, Storage};
use super::facts::Code;
use super::frame::{ARRAY, Frame};
use super::limits::room_for;
use crate::ids::BlobId;
use anyhow::{Context, Result, ensure};
use rustc_hash::FxHashMap;
use serde_bytes::ByteBuf;
use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::ops::Range;
use xxhash_rust::xxh3::xxh3_128;

const PACK_SIZE: usize = 1 << 20;
/// The table of hashes starts afresh at this size, which keeps a long recording's memory flat.
const MAX_REMEMBERED: usize = 7 << 17;
const CACHED_PACKS: usize = 8;

/// MessagePack's mark for bytes, which a length of four bytes follows.
const BYTES: u8 = 0xc6;

/// Gives the same bytes the same id.
#[derive(Default)]
pub struct BlobIds {
    known: FxHashMap<u128, BlobId>,
    next: u64,
}

impl BlobIds {
    /// The id, and whether it is new.
    pub fn of(&mut self, bytes: &[u8]) -> (BlobId, bool) {
        if self.known.len() == MAX_REMEMBERED {
            self.known.clear();
        }
        let id = *self.known.entry(xxh3_128(bytes)).or_insert(BlobId(self.next));
        let is_new = id.0 == self.next;
        self.next += u64::from(is_new);
        (id, is_new)
    }

    pub fn retain(&mut self, is_kept: impl Fn(BlobId) -> bool) {
        self.known.retain(|_, id| is_kept(*id));
    }
}

#[derive(Default)]
pub(super) struct BlobPacker {
    waiting: Range<u64>,
    /// The waiting blobs, already as their frame holds them, which saves a copy.
    pack: Vec<u8>,
}

impl BlobPacker {
    /// A pack's ids are consecutive.
    pub fn takes(&self, id: BlobId) -> bool {
        self.waiting.is_empty() || self.waiting.end == id.0
    }

    pub fn add(&mut self, id: BlobId, bytes: &[u8]) {
        if self.waiting.is_empty() {
            self.waiting.start = id.0;
            self.pack.splice(.., [ARRAY, 0, 0, 0, 0]);
            self.pack.reserve_exact(PACK_SIZE + BLOB_SIZE);
        }
        self.waiting.end = id.0 + 1;
        self.pack[1..5].copy_from_slice(&((self.waiting.end - self.waiting.start) as u32).to_be_bytes());
        self.pack.push(BYTES);
        self.pack.extend((bytes.len() as u32).to_be_bytes());
        self.pack.extend_from_slice(bytes);
    }

    pub fn is_full(&self) -> bool {
        !self.waiting.is_empty() && self.pack.len() >= PACK_SIZE
    }

    /// The ids of the waiting blobs, and their pack, for which another buffer may be left.
    pub fn take(&mut self) -> (Range<u64>, &mut Vec<u8>) {
        let next = self.waiting.end;
        (std::mem::replace(&mut self.waiting, next..next), &mut self.pack)
    }
}

/// Reads buffer contents and code, keeping the last few packs at hand.
pub struct BlobReader<'a> {
    file: &'a File,
    packs: &'a BTreeMap<u64, Frame>,
    cache: VecDeque<(u64, Vec<ByteBuf>)>,
}

impl<'a> BlobReader<'a> {
    pub(super) fn new(file: &'a File, packs: &'a BTreeMap<u64, Frame>) -> Self {
        Self { file, packs, cache: VecDeque::new() }
    }

    pub fn blob(&mut self, id: BlobId) -> Result<&[u8]> {
        let missing = || format!("the trace lacks blob {id}");
        let (&pack, frame) = self.packs.range(..=id.0).next_back().with_context(missing)?;
        let cached = self.cache.iter().position(|(index, _)| *index == pack).and_then(|at| self.cache.remove(at));
        let entry = match cached {
            Some(entry) => entry,
            None => (pack, frame.read(self.file)?),
        };
        self.cache.truncate(CACHED_PACKS - 1);
        self.cache.push_front(entry);
        let blob = self.cache[0].1.get((id.0 - pack) as usize);
        Ok(blob.with_context(missing)?)
    }

    /// Hands over the contents piece by piece, each with its offset.
    pub fn for_each_piece(&mut self, data: Data, mut visit: impl FnMut(u64, &[u8])) -> Result<()> {
        match data.storage {
            Storage::Inline(bytes) => visit(0, bytes),
            Storage::Blobs(_) => self.for_each_blob(data.len, data.blobs(), visit)?,
        }
        Ok(())
    }

    pub fn read(&mut self, data: Data) -> Result<Vec<u8>> {
        let mut bytes = room_for(data.len)?;
        self.for_each_piece(data, |_, piece| bytes.extend_from_slice(piece))?;
        Ok(bytes)
    }

    pub fn code(&mut self, code: &Code) -> Result<Vec<u8>> {
        ensure!(!code.blobs.is_empty(), "the trace holds no code: it was recorded with --light, or stripped");
        let mut bytes = room_for(code.size)?;
        self.for_each_blob(code.size, code.blobs.iter().copied(), |_, piece| bytes.extend_from_slice(piece))?;
        Ok(bytes)
    }

    fn for_each_blob(
        &mut self,
        len: u64,
        ids: impl Iterator<Item = BlobId>,
        mut visit: impl FnMut(u64, &[u8]),
    ) -> Result<()> {
        let mut offset = 0;
        for id in ids {
            let blob = self.blob(id)?;
            ensure!(
                !blob.is_empty() && blob.len() as u64 == (len - offset).min(BLOB_SIZE as u64),
                "blob {id} has the wrong size"
            );
            visit(offset, blob);
            offset += blob.len() as u64;
        }
        ensure!(offset == len, "the trace lacks the end of a buffer");
        Ok(())
    }
}
