//! One process: what is known of it, and the order in which the checks see each call.

use super::buffers::Buffers;
use super::checks::*;
use super::failures::Failures;
use super::finding::Findings;
use super::nodes::Nodes;
use super::queues::{Job, Pending, Queues};
use super::touches::Touches;
use super::{End, Site, Visit};
use crate::follow::Ending;
use hiptape_formats::api::{Action, Library};
use hiptape_formats::status::is_gpu_fault;

#[derive(Clone, Default)]
pub struct Patient {
    buffers: Buffers,
    pub failures: Failures,
    touches: Touches,
    nodes: Nodes,
    queues: Queues,
    architectures: architecture::Architectures,
    captures: capture::Captures,
    faults: gpu_fault::Faults,
    handles: destroyed_handle::Handles,
    hangs: hang::Hangs,
    last_errors: stale_error::LastErrors,
    races: race::Races,
    shortages: out_of_memory::Shortages,
    workspaces: workspace::Workspaces,
}

impl Patient {
    pub fn examine(&mut self, visit: &Visit, found: &mut Findings) {
        self.failures.examine(visit);
        // HIP's calls of itself carry its own handles, which can lie where a destroyed one did.
        if !visit.seen.is_enclosed {
            self.handles.examine(visit, found);
        }
        if visit.seen.function.library == Library::Hip {
            self.faults.examine(visit, &self.buffers, &self.nodes, &self.queues);
            self.last_errors.examine(visit, found);
            self.captures.examine(visit);
            self.architectures.examine(visit);
            self.shortages.examine(visit, &self.buffers, found);
            self.touches.note_setup(visit);
            self.queues.note_event(visit);
            if !visit.seen.steps.is_empty() {
                self.examine_steps(visit, found);
            }
        } else {
            self.workspaces.examine(visit, &self.buffers, found);
        }
        self.hangs.examine(visit, &self.queues);
    }

    fn examine_steps(&mut self, visit: &Visit, found: &mut Findings) {
        let seen = visit.seen;
        let fault_ns = self.faults.time_ns(visit);
        // Work that faults at once fails the very call that queued it.
        let takes_effect = match visit.status {
            Some(status) => status == 0 || is_gpu_fault(status) && seen.call.start_ns < fault_ns,
            None => seen.ending == Ending::Unfinished,
        };
        for (index, step) in seen.steps.iter().enumerate() {
            out_of_bounds::examine(visit, step, &self.buffers, found);
            double_free::examine(visit, step, &self.buffers, found);
            let touches = self.touches.of(visit, index, &self.buffers);
            use_after_free::examine(visit, step, touches, &self.buffers, found);
            if !takes_effect {
                continue;
            }
            if !step.runs() {
                self.nodes.remember(visit, touches, &mut self.buffers);
                continue;
            }
            let Some(lane) = self.queues.enqueue(visit, step, touches, fault_ns) else { continue };
            self.races.examine(visit, lane, touches, &self.buffers, &self.queues, found);
            if let Action::LaunchesGraph { exec } = step.action
                && let Some(graph) = seen.process.state.graphs.get(exec)
            {
                use_after_free::examine_graph(visit, graph, &self.nodes, &self.buffers, found);
                self.races.examine_graph(visit, lane, graph, &self.nodes, &self.buffers, &self.queues, found);
            }
        }
        // A wait that outlasted a fault does not show that the work finished well.
        if visit.succeeded() && visit.end_ns() < fault_ns {
            self.queues.wait(visit);
        }
        self.buffers.follow(visit);
    }

    /// A kernel that is not known to have finished.
    pub fn running_kernel(&self) -> Option<Site> {
        let runs_kernel =
            |pending: &&Pending| matches!(pending.job, Job::Memory { is_kernel: true, .. } | Job::Graph(_));
        self.queues.pending(None).into_iter().find(runs_kernel).map(|pending| pending.site)
    }

    pub fn conclude(&self, end: &End, found: &mut Findings) {
        let has_faulted = self.faults.conclude(end, &self.buffers, &self.nodes, &self.queues, found);
        self.architectures.conclude(end, &self.failures, found);
        self.captures.conclude(end, &self.failures, found);
        self.hangs.conclude(end, found);
        self.last_errors.conclude(end, found);
        self.shortages.conclude(end, &self.failures, found);
        self.workspaces.conclude(found);
        // After a fault HIP refuses to free anything.
        if !has_faulted {
            leak::conclude(end, &self.buffers, &self.handles, found);
        }
    }
}
