//! The program so far, which the other files add to.

use super::addresses::{Addresses, NamedMemory};
use super::body::{Body, CallIndex};
use super::lookahead::Lookahead;
use super::sharing::Sharing;
use crate::source::Source;
use anyhow::Result;
use hiptape_formats::api::Library;
use hiptape_formats::ids::{CodeId, Seq, SymbolId, ThreadId};
use hiptape_formats::trace::{BlobReader, BlocksBuf};
use hiptape_state::Stream;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

pub(super) struct Program<'a> {
    pub source: &'a Source,
    pub folder: &'a Path,
    pub blobs: BlobReader<'a>,
    pub lookahead: Lookahead,
    /// What comes before HIP starts, and the rest of `main`.
    pub registrations: Vec<String>,
    pub body: Body,
    /// The handles and allocations that have a variable.
    pub declared: BTreeSet<String>,
    pub codes: BTreeMap<CodeId, String>,
    pub symbols: BTreeMap<SymbolId, String>,
    pub addresses: Addresses,
    pub sharing: Sharing,
    pub files: usize,
    pub libraries: BTreeSet<Library>,
    pub last_calls: BTreeMap<ThreadId, Option<CallIndex>>,
    /// The calls in flight, by their ends.
    pub exits: BTreeMap<(u64, Seq), PendingExit>,
    pub capturing: Vec<Stream>,
    pub longest_wait_ns: u64,
    /// The status that reported a GPU fault, and when the first call began that never returned.
    pub fault: Option<String>,
    pub unfinished_since_ns: Option<u64>,
}

/// The end of a call. It waits for the calls that other threads began before it, whose memory its blocks can hold.
pub(super) struct PendingExit {
    pub seq: Seq,
    pub call: Option<CallIndex>,
    pub is_inside: bool,
    pub made: Vec<NamedMemory>,
    pub outputs: BlocksBuf,
}

impl<'a> Program<'a> {
    pub fn new(source: &'a Source, folder: &'a Path, mut lookahead: Lookahead) -> Self {
        Self {
            source,
            folder,
            blobs: source.trace.blobs(),
            addresses: Addresses::new(&lookahead.pageable(), std::mem::take(&mut lookahead.found)),
            lookahead,
            registrations: Vec::new(),
            body: Body::default(),
            declared: BTreeSet::new(),
            codes: BTreeMap::new(),
            symbols: BTreeMap::new(),
            sharing: Sharing::default(),
            files: 0,
            libraries: BTreeSet::new(),
            last_calls: BTreeMap::new(),
            exits: BTreeMap::new(),
            capturing: Vec::new(),
            longest_wait_ns: 0,
            fault: None,
            unfinished_since_ns: None,
        }
    }

    pub fn create(&self, name: &str) -> Result<File> {
        Ok(File::options().write(true).create_new(true).mode(0o600).open(self.folder.join(name))?)
    }
}
