//! The replays that it takes to find the first kernel whose output differs between two traces.

use super::outputs::{Stage, Task};
use super::results::Results;
use super::setup::Setup;
use crate::controller::attempts::Replay;
use anyhow::{Result, ensure};
use hiptape_formats::ids::Seq;
use hiptape_formats::observation::OtherOutput;
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// Each of `pairs` is a launch of each trace, by its call and the one that described it.
/// An error means that they could not all be compared.
pub fn first_output_that_differs(
    first: &mut Replay,
    second: &mut Replay,
    pairs: &[[(Seq, Seq); 2]],
) -> Result<Option<OtherOutput>> {
    let indices = [0, 1].map(|side| {
        let mut indices = FxHashMap::<_, Vec<_>>::default();
        pairs.iter().enumerate().for_each(|(index, pair)| indices.entry(pair[side]).or_default().push(index));
        Arc::new(indices)
    });
    let mut shortfall = None;
    let mut run = |replay: &mut Replay, side: usize, task| {
        let setup = Setup {
            outputs: Some(Stage { pairs: indices[side].clone(), count: pairs.len(), task }),
            ..Setup::default()
        };
        let (tally, Results { compared, .. }) = Results::of(replay, &setup)?;
        if compared.launches < pairs.len() && !compared.is_full && compared.first.is_none() {
            let why =
                tally.report(&replay.options).causes.first().map(|cause| format!(": {cause}")).unwrap_or_default();
            let (path, ran, all) = (replay.path.display(), compared.launches, pairs.len());
            shortfall.get_or_insert(format!("the replay of {path} ran {ran} of {all} launches by themselves{why}"));
        }
        anyhow::Ok(compared)
    };
    let mut hashes = run(first, 0, Task::Hash)?.hashes;
    while !hashes.is_empty() {
        let other = run(second, 1, Task::Keep(Arc::new(hashes.clone())))?;
        hashes.retain(|output, _| other.is_full && !other.kept.contains_key(output));
        if !other.kept.is_empty()
            && let Some(found) = run(first, 0, Task::Judge(Arc::new(other.kept)))?.first
        {
            return Ok(Some(found));
        }
    }
    ensure!(shortfall.is_none(), "{}", shortfall.unwrap_or_default());
    Ok(None)
}
