//! The contents of memory at one call, for a caller that makes something of them.

use super::hand_over::Buffer;
use super::results::Results;
use super::setup::{Setup, Source, Until};
use crate::controller::attempts::Replay;
use crate::controller::report::Report;
use crate::protocol::command::Stop;
use anyhow::{Context, Result};
use hiptape_formats::code::Contents;
use hiptape_formats::ids::{CodeId, Seq};
use hiptape_formats::trace::Trace;
use hiptape_state::pointers;
use std::collections::{BTreeMap, BTreeSet};
use tempfile::TempDir;

#[derive(Clone, Debug, Default)]
pub struct Wanted {
    /// Each stands for the allocation that it lies in. One that lies in none is ignored.
    pub addresses: Vec<u64>,
    /// Every device variable of this code, and the memory of its `__managed__` ones.
    pub variables_of: Vec<CodeId>,
    /// Also the allocations that those point into, and so on.
    pub follow_pointers: bool,
    /// At the node that this call described, of the graph that is launched, and not around the whole launch.
    pub node: Option<Seq>,
}

pub struct Snapshot {
    /// Of the replay up to the last stop, which is `incomplete` at best.
    pub report: Report,
    /// For each stop that was reached.
    pub buffers: Vec<Vec<Buffer>>,
    _folder: TempDir,
}

/// Replays the call's process once. At each of `stops`, which are at that call, it waits for the GPU and reads memory.
pub fn snapshot(replay: &mut Replay, stops: &[Stop], wanted: &Wanted) -> Result<Snapshot> {
    let (trace, folder) = (replay.trace, tempfile::tempdir()?);
    let mut until = Until { node: wanted.node, follows_pointers: wanted.follow_pointers, ..Until::new(trace, stops)? };
    let mut addresses = wanted.addresses.clone();
    for &code in &wanted.variables_of {
        until.sources.extend(variables(trace, code)?.into_iter().map(|(name, size)| Source::Variable {
            code,
            name,
            size,
        }));
        addresses.extend(trace.facts.codes[&code].managed.iter().map(|variable| variable.address));
    }
    let addresses: BTreeSet<_> = addresses.into_iter().filter(|&address| pointers::is_plausible(address)).collect();
    until.sources.extend(addresses.into_iter().map(Source::Around));
    let (tally, Results { buffers, .. }) =
        Results::of(replay, &Setup { until: Some(until), folder: folder.path().into(), ..Setup::default() })?;
    Ok(Snapshot { report: tally.report(&replay.options), buffers, _folder: folder })
}

/// The variables that the program's source defines, with their sizes, but for the `__managed__` ones.
pub fn variables(trace: &Trace, id: CodeId) -> Result<BTreeMap<String, u64>> {
    let code = trace.facts.codes.get(&id).with_context(|| format!("the trace lacks code {id}"))?;
    let is_managed = |name: &str| code.managed.iter().any(|managed| managed.name == name);
    Ok(variables_in(&Contents::parse(&trace.blobs().code(code)?)?).filter(|(name, _)| !is_managed(name)).collect())
}

pub fn variables_in(contents: &Contents) -> impl Iterator<Item = (String, u64)> {
    contents.own_variables().map(|(name, size)| (name.into(), size))
}
