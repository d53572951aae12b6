//! One file for each kind of finding, and when each is asked.

mod architecture;
mod capture;
mod destroyed_handle;
mod double_free;
mod gpu_fault;
mod hang;
mod leak;
mod out_of_bounds;
mod out_of_memory;
mod race;
mod stale_error;
mod use_after_free;
mod workspace;

use super::buffers::Buffers;
use super::failures::Failures;
use super::finding::Findings;
use super::finish::Finish;
use super::nodes::Nodes;
use super::queues::Queues;
use super::touches::Touch;
use super::visit::Visit;
use hiptape_formats::api::{Action, Library};
use hiptape_state::Step;
use hiptape_state::order::Lane;

/// What the checks share of one process.
#[derive(Clone, Default)]
pub struct Known {
    pub buffers: Buffers,
    pub failures: Failures,
    pub nodes: Nodes,
    pub queues: Queues,
}

/// What those that remember anything have kept.
#[derive(Clone, Default)]
pub struct Checks {
    architectures: architecture::Architectures,
    captures: capture::Captures,
    pub faults: gpu_fault::Faults,
    handles: destroyed_handle::Handles,
    hangs: hang::Hangs,
    last_errors: stale_error::LastErrors,
    races: race::Races,
    shortages: out_of_memory::Shortages,
    workspaces: workspace::Workspaces,
}

impl Checks {
    /// Before the call has taken effect.
    pub fn before(&mut self, visit: &Visit, known: &Known, found: &mut Findings) {
        // HIP's calls of itself carry its own handles, which can lie where a destroyed one did.
        if !visit.seen.is_enclosed {
            self.handles.examine(visit, found);
        }
        if visit.seen.function.library == Library::Hip {
            self.faults.examine(visit, &known.buffers, &known.nodes, &known.queues);
            self.last_errors.examine(visit, found);
            self.captures.examine(visit);
            self.architectures.examine(visit);
            self.shortages.examine(visit, &known.buffers, found);
        } else {
            self.workspaces.examine(visit, &known.buffers, found);
        }
    }

    /// Each step of a call of HIP's, even one that failed, with the memory that it is handed.
    pub fn step(&mut self, visit: &Visit, step: &Step, touches: &[Touch], known: &Known, found: &mut Findings) {
        out_of_bounds::examine(visit, step, &known.buffers, found);
        double_free::examine(visit, step, &known.buffers, found);
        use_after_free::examine(visit, step, touches, &known.buffers, found);
    }

    /// Each step that has put work in a stream.
    pub fn queued(
        &mut self,
        visit: &Visit,
        step: &Step,
        lane: Lane,
        touches: &[Touch],
        known: &Known,
        found: &mut Findings,
    ) {
        let Known { buffers, nodes, queues, .. } = known;
        self.races.examine(visit, lane, touches, buffers, queues, found);
        if let Action::LaunchesGraph { exec } = step.action
            && let Some(graph) = visit.seen.process.state.graphs.get(exec)
        {
            use_after_free::examine_graph(visit, graph, nodes, buffers, found);
            self.races.examine_graph(visit, lane, graph, nodes, buffers, queues, found);
        }
    }

    /// Once the call has taken effect.
    pub fn after(&mut self, visit: &Visit, known: &Known) {
        self.hangs.examine(visit, &known.queues);
    }

    pub fn conclude(&self, end: &Finish, known: &Known, found: &mut Findings) {
        let has_faulted = self.faults.conclude(end, &known.buffers, &known.nodes, &known.queues, found);
        self.architectures.conclude(end, &known.failures, found);
        self.captures.conclude(end, &known.failures, found);
        self.hangs.conclude(end, found);
        self.last_errors.conclude(end, found);
        self.shortages.conclude(end, &known.failures, found);
        self.workspaces.conclude(found);
        // After a fault HIP refuses to free anything.
        if !has_faulted {
            leak::conclude(end, &known.buffers, &self.handles, found);
        }
    }
}
