//! The host memory that one call's work can use.

use super::nodes::{KernelNodes, NETWORKS};
use hiptape_formats::api::{Action, Region};
use hiptape_state::{State, Step};
use std::ops::Range;

#[derive(Default)]
pub struct Reach {
    /// What its kernels were handed.
    pub pointers: Vec<u64>,
    /// What its copies, fills and waits for values use, and whether they write there.
    pub spans: Vec<(Range<u64>, bool)>,
    /// A kernel can also use whatever has its address in memory.
    pub has_kernels: bool,
    /// It copies from what may be a managed variable.
    pub reads_variable: bool,
    /// Some of it waits for a host function or a value.
    pub has_gate: bool,
    /// Some of it is work of an unknown kind.
    pub is_unbounded: bool,
}

impl Reach {
    /// `given` are the pointers to watched memory among the call's own kernel arguments.
    pub fn of(steps: &[Step], given: &[u64], state: &State, nodes: &KernelNodes) -> Self {
        let mut reach = Self::default();
        for step in steps.iter().filter(|step| step.runs()) {
            let Action::LaunchesGraph { exec } = step.action else {
                reach.add(step.action, given, state);
                continue;
            };
            reach.is_unbounded |= state.graphs.lost_track_at().is_some();
            let Some(graph) = state.graphs.get(exec) else { continue };
            graph.for_each_running(&mut |node| {
                let given = nodes.get(node.set_by).map_or(&[][..], |handed| &handed.given);
                let own = node.work.iter().filter(|_| node.set_by.0 & NETWORKS == 0);
                own.for_each(|&action| reach.add(action, given, state));
            });
        }
        reach.pointers.sort_unstable();
        reach.pointers.dedup();
        reach
    }

    fn add(&mut self, action: Action, given: &[u64], state: &State) {
        let span = |region: Region| match state.allocations.unalias(region.base) {
            0 => 0..0,
            base => Region { base, ..region }.span(),
        };
        match action {
            Action::Launches { .. } => {
                self.has_kernels = true;
                self.pointers.extend(given);
            }
            Action::Copies(transfer) => {
                self.reads_variable |= transfer.src.base == 0;
                self.spans.extend([(span(transfer.src), false), (span(transfer.dst), true)]);
            }
            Action::Fills(region) => self.spans.push((span(region), true)),
            Action::WaitsForValue(word) => {
                self.has_gate = true;
                self.spans.push((span(word), false));
            }
            Action::CallsHost { .. } => self.has_gate = true,
            Action::Queues => self.is_unbounded = true,
            _ => {}
        }
    }
}
