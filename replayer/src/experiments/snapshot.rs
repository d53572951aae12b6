//! The contents of memory at one call, for a caller that makes something of them.

use super::Replay;
use super::setup::{Setup, Source, Stop, Until};
use crate::calls::handed::could_be_pointer;
use crate::controller::report::Report;
use anyhow::{Context, Result};
use hiptape_formats::api::MemoryKind;
use hiptape_formats::code::Contents;
use hiptape_formats::ids::CodeId;
use hiptape_formats::trace::Trace;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use tempfile::TempDir;

#[derive(Clone, Debug, Default)]
pub struct Wanted {
    /// Each stands for the allocation that it lies in. One that lies in none is ignored.
    pub addresses: Vec<u64>,
    /// Every device variable of this code, and the memory of its `__managed__` ones.
    pub variables_of: Vec<CodeId>,
    /// Also the allocations that those point into, and so on.
    pub follow_pointers: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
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

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Buffer {
    pub origin: Origin,
    pub size: u64,
    pub device: u32,
    /// Holds the bytes. Pointers among them are the recorded ones.
    #[serde(with = "crate::protocol::any_path")]
    pub file: PathBuf,
}

pub struct Snapshot {
    /// Of the replay up to the stop, which is `incomplete` at best.
    pub report: Report,
    /// `None` if the stop was not reached.
    pub buffers: Option<Vec<Buffer>>,
    _folder: TempDir,
}

/// Replays the call's process up to `stop`, waits for the GPU, and reads memory.
pub fn snapshot(replay: &mut Replay, stop: Stop, wanted: &Wanted) -> Result<Snapshot> {
    let (trace, folder) = (replay.trace, tempfile::tempdir()?);
    let mut until = Until { follows_pointers: wanted.follow_pointers, ..Until::new(trace, stop)? };
    let mut addresses = wanted.addresses.clone();
    for &code in &wanted.variables_of {
        until.sources.extend(variables(trace, code)?.into_iter().map(|(name, size)| Source::Variable {
            code,
            name,
            size,
        }));
        addresses.extend(trace.facts.codes[&code].managed.iter().map(|variable| variable.address));
    }
    // The job travels as one argument, whose length the system limits.
    let addresses: BTreeSet<_> = addresses.into_iter().filter(|&address| could_be_pointer(address)).collect();
    until.sources.extend(addresses.into_iter().map(Source::Around));
    let mut tally = replay.gather(&Setup { until: Some(until), folder: folder.path().into(), ..Setup::default() })?;
    let buffers = tally.results.buffers.take();
    Ok(Snapshot { report: tally.report(&replay.options), buffers, _folder: folder })
}

/// The variables that the program's source defines, with their sizes, but for the `__managed__` ones.
pub fn variables(trace: &Trace, id: CodeId) -> Result<BTreeMap<String, u64>> {
    let code = trace.facts.codes.get(&id).with_context(|| format!("the trace lacks code {id}"))?;
    let is_managed = |name: &str| code.managed.iter().any(|managed| managed.name == name);
    Ok(variables_in(&Contents::parse(&trace.blobs().code(code)?)?).filter(|(name, _)| !is_managed(name)).collect())
}

pub fn variables_in(contents: &Contents) -> impl Iterator<Item = (String, u64)> {
    let is_the_compilers =
        |name: &str| name.ends_with(".kd") || name.ends_with(".managed") || name.starts_with("__hip_cuid_");
    let own = contents.variable_sizes.iter().filter(move |(name, size)| **size > 0 && !is_the_compilers(name));
    own.map(|(name, size)| (name.clone(), *size))
}
