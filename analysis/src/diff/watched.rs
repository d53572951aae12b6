//! Host memory that kernels can reach. When its changes were seen is a matter of timing, so its contents are rebuilt.

use super::token::Token;
use hiptape_formats::trace::BLOB_SIZE;
use std::collections::BTreeMap;

/// More than this, in one process, is not compared.
pub const MAX_WATCHED: u64 = 1 << 30;

#[derive(Default)]
pub struct Piece {
    pub bytes: Vec<u8>,
    /// `None` once the bytes have changed.
    pub token: Option<Token>,
}

#[derive(Default)]
pub struct Contents {
    len: u64,
    /// By index. Each is [`BLOB_SIZE`] long, but the last.
    pub pieces: BTreeMap<u64, Piece>,
    /// The identity of the last call that was handed it.
    pub handed_to: u64,
    /// Work may be writing to it.
    pub is_busy: bool,
}

#[derive(Default)]
pub struct Watched {
    by_start: BTreeMap<u64, Contents>,
    total: u64,
    /// The starts and ends of those that are not followed.
    left_out: BTreeMap<u64, u64>,
    pub has_left_out: bool,
}

impl Watched {
    pub fn watch(&mut self, start: u64, len: u64, is_wanted: bool) {
        self.forget(start);
        if is_wanted && len <= MAX_WATCHED - self.total {
            self.total += len;
            self.by_start.insert(start, Contents { len, ..Contents::default() });
        } else {
            self.left_out.insert(start, start + len);
            self.has_left_out |= is_wanted;
        }
    }

    pub fn forget(&mut self, start: u64) {
        self.total -= self.by_start.remove(&start).map_or(0, |old| old.len);
        self.left_out.remove(&start);
    }

    pub fn is_left_out(&self, address: u64) -> bool {
        self.left_out.range(..=address).next_back().is_some_and(|(_, end)| address < *end)
    }

    /// The start and the contents of the watched memory that holds an address.
    pub fn find(&mut self, address: u64) -> Option<(u64, &mut Contents)> {
        let (&start, contents) = self.by_start.range_mut(..=address).next_back()?;
        (address - start < contents.len).then_some((start, contents))
    }
}

impl Contents {
    pub fn write(&mut self, mut offset: u64, mut bytes: &[u8]) {
        let size = BLOB_SIZE as u64;
        while !bytes.is_empty() && offset < self.len {
            let piece = self.pieces.entry(offset / size).or_default();
            piece.bytes.resize((self.len - offset / size * size).min(size) as usize, 0);
            piece.token = None;
            let room = &mut piece.bytes[(offset % size) as usize..];
            let len = room.len().min(bytes.len());
            room[..len].copy_from_slice(&bytes[..len]);
            (offset, bytes) = (offset + len as u64, &bytes[len..]);
        }
    }
}
