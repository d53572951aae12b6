//! The records of buffer contents: what copies moved, and what lay in host memory that kernels can reach.

use super::describe::Part;
use super::lanes::Lane;
use super::side::{Process, Reader};
use super::token::{Token, digest};
use crate::follow::Seen;
use anyhow::Result;
use hiptape_formats::api::Action;
use hiptape_formats::trace::{BLOB_SIZE, Block, Blocks, BlocksBuf, Content, Data};
use hiptape_state::pointers;

impl Reader<'_> {
    /// `own` is the call's lane and identity, if it is compared.
    pub fn contents(&mut self, seen: &Seen, own: Option<(Lane, u64)>, process: &mut Process) -> Result<()> {
        let call = &seen.call;
        let at_entry = self.copied_blocks(seen, own, call.inputs, process)?;
        self.watched_blocks(seen, at_entry.blocks(), process)?;
        if let Some((_, identity)) = own {
            self.handed(seen, identity, process);
        }
        let at_exit = self.copied_blocks(seen, own, call.outputs(), process)?;
        self.watched_blocks(seen, at_exit.blocks(), process)
    }

    /// Takes what copies moved. Returns the blocks of watched memory.
    fn copied_blocks(
        &mut self,
        seen: &Seen,
        own: Option<(Lane, u64)>,
        blocks: Blocks,
        process: &mut Process,
    ) -> Result<BlocksBuf> {
        let mut rest = BlocksBuf::new();
        for block in blocks.iter() {
            let is_watched = process.watched.find(block.address).is_some();
            let is_pinned = seen.process.state.allocations.find(block.address).is_some();
            match block.content {
                Content::Watched(len) => process.watched.watch(block.address, len, self.scope.shared_memory),
                Content::Upload(_) | Content::ReadBack(_) | Content::Changed(_) | Content::Given | Content::Settled
                    if is_watched =>
                {
                    rest.push(block.address, block.content);
                }
                _ if process.watched.is_left_out(block.address) => {}
                // Whether a host function has filled it by the time of the copy's call is a matter of timing.
                Content::Upload(_) if is_pinned && !process.host_functions.is_empty() => {}
                // That is what its target held before, which may be anything.
                Content::Upload(_) if seen.function.traits.may_copy_less => {}
                Content::Upload(data) => self.buffer(seen, own, &block, data, process)?,
                Content::ReadBack(data) => {
                    let copy = process.fetched.range(..=block.address).next_back().map(|(_, copy)| *copy);
                    // A graph's copy can arrive for some runs of a host function, and not for others.
                    let run = own.filter(|_| !seen.function.is_entry_point());
                    let key = match copy.filter(|(end, _)| block.address < *end) {
                        Some((_, copy)) => copy.map(|copy| (Lane::Data(digest((copy, run))), copy)),
                        None => own.map(|(_, identity)| (Lane::Data(digest(own)), identity)),
                    };
                    self.buffer(seen, key, &block, data, process)?;
                }
                _ => {}
            }
        }
        Ok(rest)
    }

    fn watched_blocks(&mut self, seen: &Seen, blocks: Blocks, process: &mut Process) -> Result<()> {
        for block in blocks.iter() {
            let Some((start, contents)) = process.watched.find(block.address) else { continue };
            match (block.content, block.content.data()) {
                (Content::Given, _) => contents.is_busy = true,
                (Content::Settled, _) => {
                    contents.is_busy = false;
                    self.watched(seen, start, "shared memory", process);
                }
                (_, Some(data)) => {
                    let write = |offset, piece: &[u8]| contents.write(block.address - start + offset, piece);
                    self.blobs.for_each_piece(data, write)?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Takes the watched memory that a call gives to a kernel or a copy, unless earlier work may be writing to it.
    fn handed(&mut self, seen: &Seen, identity: u64, process: &mut Process) {
        let mut addresses: Vec<_> = pointers::in_arguments(seen.call.inputs).map(|(_, address)| address).collect();
        for step in seen.steps {
            if let Action::Copies(copy) = step.action {
                addresses.extend([copy.src.base, copy.dst.base]);
            }
        }
        for address in addresses.into_iter().map(|address| seen.process.state.allocations.unalias(address)) {
            let Some((start, contents)) = process.watched.find(address) else { continue };
            contents.handed_to = identity;
            // A host function may write to it at any time.
            if !std::mem::replace(&mut contents.is_busy, true) && process.host_functions.is_empty() {
                self.watched(seen, start, "upload", process);
            }
        }
    }

    fn buffer(
        &mut self,
        seen: &Seen,
        place: Option<(Lane, u64)>,
        block: &Block,
        data: Data,
        process: &Process,
    ) -> Result<()> {
        let Some(place) = place else { return Ok(()) };
        let (wanted, identities) = (self.wanted_token(seen), &process.identities);
        let what = if matches!(block.content, Content::Upload(_)) { "upload" } else { "read-back" };
        let mut tokens = vec![Token::number(digest((what, data.len)))];
        if wanted == Some(0) {
            self.found = Some(Part::of_length(what, data.len));
        }
        if self.wanted.is_none() || wanted.is_some() {
            self.blobs.for_each_piece(data, |offset, piece| {
                if wanted == Some(tokens.len()) {
                    self.found = Some(Part::of_bytes(seen, what, identities, block.address, offset, piece));
                }
                tokens.push(identities.bytes(seen.process, piece, seen.call.start_ns));
            })?;
        }
        self.add(seen, place, tokens).is_result = what != "upload";
        Ok(())
    }

    fn watched(&mut self, seen: &Seen, start: u64, what: &'static str, process: &mut Process) {
        let Process { identities, watched, .. } = process;
        let at_ns = seen.call.start_ns;
        let Some((_, contents)) = watched.find(start) else { return };
        let mut tokens = Vec::new();
        for piece in contents.pieces.values_mut() {
            tokens.push(*piece.token.get_or_insert_with(|| identities.bytes(seen.process, &piece.bytes, at_ns)));
        }
        if let Some((index, piece)) = self.wanted_token(seen).and_then(|token| contents.pieces.iter().nth(token)) {
            self.found = Some(Part::of_bytes(seen, what, identities, start, index * BLOB_SIZE as u64, &piece.bytes));
        }
        let key = (what, identities.locate(seen.process, start, at_ns), contents.handed_to);
        self.add(seen, (Lane::Data(digest(key)), contents.handed_to), tokens).is_result = what != "upload";
    }
}
