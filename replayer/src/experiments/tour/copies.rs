//! Copies a launch's buffers out of a paused worker, and guesses what the trace does not say of them.

use super::guess::likely_element;
use crate::calls::clues::Clues;
use crate::controller::client::Paused;
use crate::experiments::writes::{SMALL, hull, is_alive};
use crate::protocol::board::WINDOW_SIZE;
use crate::protocol::command::Location;
use crate::protocol::conditions::FILLS;
use anyhow::{Context, Result, ensure};
use hiptape_formats::api::Element;
use hiptape_formats::capture::{Captured, Request, Wanted};
use rustc_hash::FxHashMap;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// In a pool, a kernel's changes are looked for this far past the place where the next buffer seems to start.
const MARGIN: u64 = 16 << 20;
const SAMPLE: u64 = 4096;
const NO_ROOM: &str = "cannot write to the temporary folder; TMPDIR chooses another";

/// `visit` is shown each piece with its offset.
fn copy(
    (address, len): (u64, u64),
    is_cancelled: &AtomicBool,
    worker: &mut Paused,
    mut visit: impl FnMut(u64, &[u8]) -> std::io::Result<()>,
) -> Result<File> {
    let (file, mut written) = (tempfile::tempfile().context(NO_ROOM)?, Ok(()));
    for offset in (0..len).step_by(WINDOW_SIZE) {
        ensure!(!is_cancelled.load(Relaxed), "it was cancelled");
        worker.read((Location::Memory(address), offset), (len - offset).min(WINDOW_SIZE as u64), &mut |_, piece| {
            written = file.write_all_at(piece, offset).and_then(|()| visit(offset, piece));
        })?;
        std::mem::replace(&mut written, Ok(())).context(NO_ROOM)?;
    }
    Ok(file)
}

fn guess(file: &File, offsets: Range<u64>) -> Option<Element> {
    let start = offsets.start & !7;
    let mut now = vec![0; (offsets.end - start).min(SAMPLE) as usize];
    file.read_exact_at(&mut now, start).ok()?;
    likely_element(&now, FILLS[0])
}

pub struct Copier<'a> {
    clues: &'a Clues,
    is_cancelled: &'a AtomicBool,
    /// By a buffer's address, how far the last launch that was seen to write it reached.
    written: FxHashMap<u64, u64>,
}

impl<'a> Copier<'a> {
    pub fn new(clues: &'a Clues, is_cancelled: &'a AtomicBool) -> Self {
        Self { clues, is_cancelled, written: FxHashMap::default() }
    }

    pub fn before(&self, request: &Request, worker: &mut Paused) -> Result<Vec<Option<Captured>>> {
        let Self { clues, is_cancelled, written } = self;
        let one = |&Wanted { address, len, is_sized }: &Wanted| {
            let alive = worker.alive(Some(address))?;
            let Some(extent) = alive.iter().find(|extent| extent.recorded.contains(&address)) else { return Ok(None) };
            let splits = clues.splits(extent.base, &extent.name).filter(|_| !is_sized && extent.size() > SMALL);
            let gap = splits.map(|splits| splits.range(address + 1..).next().map(|next| next - address));
            // The next place that was pointed at may be that of a buffer from another time.
            let gap = gap.map(|gap| gap.map(|gap| gap.max(written.get(&address).copied().unwrap_or(0))));
            let len = len.min(extent.recorded.end - address);
            let len = gap.map_or(len, |gap| len.min(gap.unwrap_or(0) + MARGIN));
            let (own, mut written_to) = (gap.flatten().unwrap_or(len).min(len), 0);
            let before = copy((address, len), is_cancelled, worker, |offset, piece| {
                let piece =
                    &piece[..piece.len().min(if gap.is_some() { own.saturating_sub(offset) as usize } else { 0 })];
                let last = piece.chunks(4).rposition(|word| word.iter().any(|&byte| byte != FILLS[0]));
                written_to = last.map_or(written_to, |last| own.min(offset + 4 * last as u64 + 4));
                Ok(())
            })?;
            let (told, guessed) = (clues.described(request.launch.seq, address), guess(&before, 0..own));
            Ok(Some(Captured { before, after: None, len, likely_len: gap.map(|_| written_to), told, guessed }))
        };
        request.buffers.iter().map(one).collect()
    }

    pub fn after(&mut self, request: &Request, buffers: &mut [Option<Captured>], worker: &mut Paused) -> Result<()> {
        let mut old = Vec::new();
        for (&Wanted { address, .. }, buffer) in request.buffers.iter().zip(buffers) {
            let Some(buffer) = buffer else { continue };
            if !is_alive(worker, &(address..address + buffer.len))? {
                continue;
            }
            let mut changed = None::<Range<u64>>;
            let after = copy((address, buffer.len), self.is_cancelled, worker, |offset, piece| {
                old.resize(piece.len(), 0);
                buffer.before.read_exact_at(&mut old, offset)?;
                if let found = hull(&old, piece)
                    && !found.is_empty()
                {
                    let start = changed.as_ref().map_or(offset + found.start as u64, |changed| changed.start);
                    changed = Some(start..offset + found.end as u64);
                }
                Ok(())
            })?;
            // A pool hands its memory out again, so what the kernel wrote says more than what was there.
            if let Some(changed) = changed {
                buffer.likely_len = buffer.likely_len.map(|len| len.max(changed.end));
                let end = changed.end.next_multiple_of(4).min(buffer.len);
                self.written.insert(address, end);
                buffer.guessed = guess(&after, changed.start..end).or(buffer.guessed);
            }
            buffer.after = Some(after);
        }
        Ok(())
    }
}
