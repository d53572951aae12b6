//! Infers tensors where none were announced. A range that was uploaded by itself, and that a kernel is
//! later handed by its start, is taken for a tensor. Until then, no kernel that lacks a pointer to it should change it.

use super::neighbours::read;
use crate::calls::handed::Handouts;
use crate::calls::lookup::{symbol_name, with_call};
use crate::calls::schedule::walk;
use crate::controller::client::Paused;
use crate::experiments::guard::ZONE_SIZE;
use crate::protocol::command::Operation;
use anyhow::Result;
use hiptape_formats::api::Action;
use hiptape_formats::ids::{ProcessId, Seq};
use hiptape_formats::trace::Trace;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// One upload is watched during this many launches at most.
const MAX_LAUNCHES: usize = 256;

#[derive(Clone)]
pub struct Upload {
    /// Its first bytes.
    range: Range<u64>,
    by: Seq,
}

/// A launch, and the call that described it.
type Launch = (Seq, Seq);

/// By a launch: the uploads that lie just behind what it was handed.
pub struct Uploads(BTreeMap<Launch, Vec<Upload>>);

impl Uploads {
    pub fn of(trace: &Trace, process: ProcessId) -> Result<Self> {
        let (mut handouts, mut all) = (Handouts::default(), BTreeMap::<_, Vec<_>>::new());
        // Those that nothing has used yet, by their starts: each with its end, its call, and the launches since.
        let mut unused: BTreeMap<u64, (u64, Seq, Vec<Launch>)> = BTreeMap::new();
        walk(trace, process, |follower, entry, steps| {
            let (seq, allocations) = (entry.call().seq, &follower.state.allocations);
            handouts.for_each_running(trace, follower, (entry, steps), &mut |action, described_by, handed| {
                let mut take = |range: Range<u64>| {
                    let below = unused.range(..range.start).next_back().filter(|(_, it)| it.0 > range.start);
                    let first = below.map_or(range.start, |(start, _)| *start);
                    unused.extract_if(first..range.end.max(first), |_, _| true).last()
                };
                match action {
                    Action::Copies(copy) => {
                        let to = copy.dst.span();
                        take(to.clone());
                        let is_upload = allocations.find(copy.src.base).is_none_or(|it| it.kind.is_shared());
                        let is_inner = allocations.find(to.start).is_some_and(|it| {
                            it.address < to.start && to.end <= it.range().end && !it.kind.is_shared()
                        });
                        if is_upload && is_inner && copy.dst.bytes() == to.end - to.start {
                            unused.insert(to.start, (to.end, seq, Vec::new()));
                        }
                    }
                    Action::Fills(region) => _ = take(region.span()),
                    Action::Frees { address } => _ = allocations.find(address).map(|freed| take(freed.range())),
                    Action::Allocates { address, size, .. } | Action::Unmaps { address, size } => {
                        take(address..address.saturating_add(size));
                    }
                    Action::Launches { .. } => {
                        let pointers: BTreeSet<_> = handed.iter().map(|it| it.pointer).collect();
                        for &pointer in &pointers {
                            let used = take(pointer..pointer.saturating_add(1)).filter(|(start, _)| *start == pointer);
                            let Some((start, (end, by, launches))) = used else { continue };
                            let upload = Upload { range: start..end.min(start.saturating_add(ZONE_SIZE)), by };
                            launches.into_iter().for_each(|launch| all.entry(launch).or_default().push(upload.clone()));
                        }
                        for &pointer in &pointers {
                            // One that has the start of an allocation, and no other part, may be meant for all of it.
                            let is_part =
                                |whole: &Range<u64>| pointers.range(whole.start + 1..whole.end).next().is_some();
                            let Some(pool) = allocations.find(pointer).map(|it| it.range()).filter(is_part) else {
                                continue;
                            };
                            let end = pointers.range(pointer + 1..pool.end).next().map_or(pool.end, |next| *next);
                            if let Some((_, (.., launches))) = unused.range_mut(pointer..end).next() {
                                launches.extend((launches.len() < MAX_LAUNCHES).then_some((seq, described_by)));
                            }
                        }
                    }
                    _ => {}
                }
            });
            true
        })?;
        Ok(Self(all))
    }

    /// Those that an operation should leave alone, each with what it holds now.
    pub fn before(&self, operation: &Operation, worker: &mut Paused) -> Result<Vec<(Upload, Vec<u8>)>> {
        let uploads = self.0.get(&(operation.seq, operation.described_by));
        uploads.into_iter().flatten().map(|it| Ok((it.clone(), read(worker, it.range.clone())?))).collect()
    }
}

impl Upload {
    /// A warning, if the operation has changed it.
    pub fn check(
        &self,
        before: &[u8],
        operation: &Operation,
        trace: &Trace,
        worker: &mut Paused,
    ) -> Result<Option<String>> {
        let after = read(worker, self.range.clone())?;
        let changed = before.iter().zip(after).position(|(before, after)| *before != after);
        let pool = operation.handed.iter().find(|extent| extent.recorded.contains(&self.range.start));
        let Some((changed, pool)) = changed.zip(pool) else { return Ok(None) };
        let place = |address: u64| format!("{}+{}", pool.name, address - pool.base);
        let handed = operation.pointers.iter().map(|it| it.address).filter(|it| pool.recorded.contains(it));
        let kernel = with_call(trace, operation.described_by, |call| symbol_name(trace, &call))?;
        Ok(Some(format!(
            "{} (call {}), which was handed only {}, changed bytes at {}. Call {} uploaded those by themselves, \
             and a later kernel is handed them, so they seem to be another tensor",
            kernel.as_deref().unwrap_or("a kernel"),
            operation.seq,
            Vec::from_iter(handed.map(place)).join(" and "),
            place(self.range.start + changed as u64),
            self.by
        )))
    }
}
