//! Whether one launch can have fed another, through the buffers that kernels and copies are handed.

use crate::lead::Launch;
use anyhow::Result;
use hiptape_analysis::follow::{Seen, each_call};
use hiptape_analysis::source::Source;
use hiptape_formats::api::Action;
use hiptape_formats::ids::{ProcessId, Seq, SymbolId};
use hiptape_state::pointers;
use rustc_hash::{FxHashMap, FxHashSet};

/// Frameworks take memory for their pools in larger blocks.
pub const SMALLEST_POOL: u64 = 1 << 20;

/// A tensor or an allocation by its start, or else a place in a pool.
type Buffer = (ProcessId, u64);

#[derive(Default)]
pub struct Flow {
    /// A chain of work leads from the first launch to the second.
    pub is_fed: bool,
    /// How often the second's kernel ran before the first launch, and between the two.
    pub runs_before: u64,
    pub runs_between: u64,
}

#[derive(Clone, Default)]
struct Operation {
    kernel: Option<SymbolId>,
    buffers: Vec<Buffer>,
}

struct Follower {
    from: Launch,
    to: Launch,
    /// By the calls that described them.
    nodes: FxHashMap<Seq, Operation>,
    reached: Option<FxHashSet<Buffer>>,
    runs: FxHashMap<Option<SymbolId>, [u64; 2]>,
    flow: Flow,
}

fn buffer(seen: &Seen, pointer: u64) -> Option<Buffer> {
    let state = &seen.process.state;
    let around = state.allocations.find(pointer)?;
    let untold = if around.size < SMALLEST_POOL { around.address } else { pointer };
    Some((seen.process_id, state.tensors.find(pointer).map_or(untold, |tensor| tensor.address)))
}

impl Follower {
    fn add(&mut self, seen: &Seen) {
        let seq = seen.call.seq;
        for step in seen.steps {
            let (kernel, pointers) = match step.action {
                Action::Launches { .. } => {
                    let pointers = pointers::in_arguments(seen.call.inputs).map(|(_, pointer)| pointer);
                    (seen.kernels().next(), pointers.collect())
                }
                Action::Copies(copy) => (None, vec![copy.src.base, copy.dst.base]),
                Action::LaunchesGraph { exec } if let Some(graph) = seen.process.state.graphs.get(exec) => {
                    graph.for_each_running(&mut |node| {
                        let operation = self.nodes.get(&node.set_by).cloned().unwrap_or_default();
                        self.run(Launch { seq, described_by: node.set_by }, operation)
                    });
                    continue;
                }
                _ => continue,
            };
            let buffers = pointers.into_iter().filter_map(|pointer| buffer(seen, pointer)).collect();
            match step.runs() {
                true => self.run(Launch { seq, described_by: seq }, Operation { kernel, buffers }),
                false => _ = self.nodes.insert(seq, Operation { kernel, buffers }),
            }
        }
    }

    fn run(&mut self, launch: Launch, Operation { kernel, buffers }: Operation) {
        let is_fed = self.reached.as_ref().is_some_and(|reached| buffers.iter().any(|it| reached.contains(it)));
        let runs = self.runs.entry(kernel).or_default();
        if launch == self.to {
            self.flow = Flow { is_fed, runs_before: runs[0], runs_between: runs[1] };
        }
        runs[usize::from(self.reached.is_some())] += 1;
        if is_fed || launch == self.from {
            self.reached.get_or_insert_default().extend(buffers);
        }
    }
}

/// It takes each kernel to read and write all that it is handed, so a chain may be there that carries nothing.
pub fn between(source: &Source, from: Launch, to: Launch) -> Result<Flow> {
    let (nodes, reached, runs, flow) = Default::default();
    let mut follower = Follower { from, to, nodes, reached, runs, flow };
    each_call(source, |seen| {
        if seen.call.seq <= to.seq {
            follower.add(seen);
        }
        Ok(())
    })?;
    Ok(follower.flow)
}
