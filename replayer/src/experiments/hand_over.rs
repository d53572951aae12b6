//! Takes the memory that was asked for out of a worker that has stopped, into files.

use super::setup::{Source, Until};
use crate::controller::client::Paused;
use crate::protocol::command::{Extent, Location};
use anyhow::{Context, Result};
use hiptape_formats::api::MemoryKind;
use hiptape_formats::ids::CodeId;
use hiptape_state::pointers;
use rustc_hash::FxHashSet;
use std::collections::VecDeque;
use std::io::Write;
use std::path::{Path, PathBuf};

#[derive(Clone, Debug, PartialEq)]
pub enum Origin {
    /// An allocation, or one mapped run of a reservation, by its recorded address.
    Memory {
        kind: MemoryKind,
        address: u64,
    },
    Variable {
        code: CodeId,
        name: String,
    },
}

#[derive(Clone, Debug)]
pub struct Buffer {
    pub origin: Origin,
    pub size: u64,
    pub device: u32,
    /// Holds the bytes. Pointers among them are the recorded ones.
    pub file: PathBuf,
}

/// `earlier` are those of the last stop, which are taken again: a call may have overwritten the only way to one.
pub fn hand_over(
    until: &Until,
    earlier: &[Buffer],
    device: u32,
    folder: &Path,
    worker: &mut Paused,
) -> Result<Vec<Buffer>> {
    let again = earlier.iter().filter_map(|buffer| match buffer.origin {
        Origin::Memory { address, .. } => Some(Source::Around(address)),
        Origin::Variable { .. } => None,
    });
    let mut sources: VecDeque<_> = until.sources.iter().cloned().chain(again).collect();
    let alive = if until.follows_pointers { worker.alive(None)? } else { Vec::new() };
    let (mut buffers, mut taken, mut pointed_at) = (Vec::new(), FxHashSet::default(), FxHashSet::default());
    while let Some(source) = sources.pop_front() {
        let in_memory = |extent: Extent| {
            let origin = Origin::Memory { kind: extent.kind, address: extent.recorded.start };
            (origin, extent.location(), extent.size(), extent.device)
        };
        let wanted: Vec<_> = match source {
            Source::Around(address) => {
                let extents = worker.alive(Some(address))?.into_iter();
                extents.filter(|extent| taken.insert(extent.recorded.start)).map(in_memory).collect()
            }
            Source::From { address, limit } => {
                let whole = worker.alive(Some(address))?.into_iter().find(|extent| extent.recorded.contains(&address));
                let whole = whole.with_context(|| format!("there is no memory at {address:#x}"))?;
                let end = whole.recorded.end.min(address.saturating_add(limit.unwrap_or(u64::MAX)));
                vec![in_memory(Extent { recorded: address..end, ..whole })]
            }
            Source::Variable { code, name, size } => {
                let location = Location::Variable { code, name: name.clone(), size, device };
                vec![(Origin::Variable { code, name }, (location, 0), size, device)]
            }
        };
        let mut note_pointer = |pointer: u64| {
            let around = alive.get(alive.partition_point(|extent| extent.recorded.end <= pointer));
            let new = around.filter(|extent| extent.recorded.contains(&pointer) && pointed_at.insert(extent.base));
            sources.extend(new.map(|_| Source::Around(pointer)));
        };
        for (origin, from, size, device) in wanted {
            let (mut file, path) = tempfile::NamedTempFile::new_in(folder)?.keep()?;
            let (mut written, mut seam) = (Ok(()), Vec::new());
            worker.read(from, size, &mut |_, piece| {
                written = std::mem::replace(&mut written, Ok(())).and_then(|()| file.write_all(piece));
                if until.follows_pointers {
                    // Packed structs hold pointers at any offset, so one can lie across two pieces.
                    seam.extend(piece.iter().take(7));
                    pointers::packed(&seam).chain(pointers::packed(piece)).for_each(|(_, word)| note_pointer(word));
                    seam = piece[piece.len().saturating_sub(7)..].to_vec();
                }
            })?;
            written.context("cannot write to the temporary folder")?;
            buffers.push(Buffer { origin, size, device, file: path });
        }
    }
    Ok(buffers)
}
