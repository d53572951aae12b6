//! Suspects a graph of using a block of a pool that has been given to another tensor, where no tensors were recorded.

use super::memory::RECORD_TENSORS;
use super::outcome::Outcome;
use crate::kinds;
use crate::lead::{Launch, Lead, Method, name_of_launch};
use anyhow::Result;
use hiptape_analysis::doctor::observed::mentions;
use hiptape_analysis::doctor::{Finding, Severity};
use hiptape_analysis::follow::{Seen, each_call};
use hiptape_analysis::source::Source;
use hiptape_analysis::units::size;
use hiptape_formats::api::Action;
use hiptape_formats::ids::{ProcessId, Seq};
use hiptape_state::pointers;
use rustc_hash::FxHashMap;

/// An upload to a captured pointer that is longer than any before the capture.
#[derive(Clone)]
struct Eviction {
    by: Seq,
    place: String,
    sizes: [u64; 2],
}

#[derive(Default)]
struct Blocks {
    /// By an address: the longest upload that started there, and the last node that was then handed it.
    uploads: FxHashMap<(ProcessId, u64), (u64, Option<Seq>)>,
    /// By the node.
    evictions: FxHashMap<Seq, Eviction>,
    first: Option<(Launch, Eviction)>,
}

impl Blocks {
    fn add(&mut self, seen: &Seen) {
        let (state, seq) = (&seen.process.state, seen.call.seq);
        for step in seen.steps {
            match step.action {
                Action::Copies(copy) if step.runs() => {
                    let (to, Some(pool)) = (copy.dst.span(), state.allocations.find(copy.dst.base)) else { continue };
                    let (longest, node) = self.uploads.entry((seen.process_id, to.start)).or_default();
                    let sizes = [*longest, to.end - to.start];
                    if let Some(node) = node.filter(|_| sizes[1] > sizes[0]) {
                        let place = format!("{pool}+{}", to.start.saturating_sub(pool.address));
                        self.evictions.insert(node, Eviction { by: seq, place, sizes });
                    }
                    *longest = sizes[1].max(sizes[0]);
                }
                Action::Launches { .. } if !step.runs() => {
                    for (_, pointer) in pointers::in_arguments(seen.call.inputs) {
                        self.uploads.entry((seen.process_id, pointer)).and_modify(|(_, node)| *node = Some(seq));
                    }
                }
                Action::LaunchesGraph { exec } if self.first.is_none() && !self.evictions.is_empty() => {
                    if let Some(graph) = state.graphs.get(exec) {
                        graph.for_each_running(&mut |node| {
                            let launch = Launch { seq, described_by: node.set_by };
                            let evicted = self.evictions.get(&node.set_by).map(|it| (launch, it.clone()));
                            self.first = self.first.take().or(evicted);
                        });
                    }
                }
                _ => {}
            }
        }
    }
}

pub fn evictions(source: &Source) -> Result<Outcome> {
    let mut blocks = Blocks::default();
    each_call(source, |seen| {
        blocks.add(seen);
        Ok(())
    })?;
    let Some((launch, Eviction { by, place, sizes })) = blocks.first else {
        return Ok(Outcome::whole([], "a graph's input that a longer copy has overwritten since the capture"));
    };
    let calls = mentions(source, &[launch.calls(), vec![("overwritten by", by)]].concat())?;
    let ([old, new], name) = (sizes.map(size), name_of_launch(&calls, source));
    let message = format!(
        "{name} is handed {place}. That had been given {old} when it was captured, and #{by} has copied {new} there since, \
         so the pool may have given the block to another tensor."
    );
    let finding = Finding::new(kinds::USE_AFTER_FREE, Severity::Warning, launch.seq, message).next(RECORD_TENSORS);
    let evidence = "A program may also refill a graph's input with more than it first held.";
    Ok(Outcome::whole([Lead::new(Finding { calls, ..finding }, Method::Pools, evidence)], ""))
}
