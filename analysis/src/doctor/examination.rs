//! One process: keeps what is known of it up to date, and shows the checks each call.

use super::access::Access;
use super::check::{Check, Known};
use super::checks::Checks;
use super::finding::Findings;
use super::finish::Finish;
use super::queues::{PendingWork, WorkKind};
use super::site::Site;
use super::touches::Touches;
use super::visit::Visit;
use crate::follow::Ending;
use hiptape_formats::api::Library;
use hiptape_formats::status::is_gpu_fault;

#[derive(Clone, Default)]
pub struct Examination {
    pub known: Known,
    touches: Touches,
    checks: Checks,
}

impl Examination {
    pub fn examine(&mut self, visit: &Visit, found: &mut Findings) {
        self.known.failures.examine(visit);
        self.known.handles.follow(visit);
        if visit.seen.function.library == Library::Hip {
            self.known.fault.follow(visit);
            self.checks.hip_call(visit, &self.known, found);
            self.touches.note_setup(visit);
            self.known.queues.note_event(visit);
            if !visit.seen.steps.iter().all(|step| step.action.only_chooses()) {
                self.examine_steps(visit, found);
            }
        } else {
            self.known.operands.follow(visit);
            self.checks.library_call(visit, &self.known, found);
        }
        self.known.tensors.follow_tensors(visit, &mut self.known.buffers);
        self.known.stuck.follow(visit, &self.known.queues);
        self.checks.after(visit, &self.known, found);
    }

    fn examine_steps(&mut self, visit: &Visit, found: &mut Findings) {
        let (seen, known) = (visit.seen, &mut self.known);
        let fault_ns = known.fault.time_ns(visit);
        // Work that faults at once fails the very call that queued it.
        let takes_effect = match visit.status {
            Some(status) => status == 0 || is_gpu_fault(status) && seen.call.start_ns < fault_ns,
            None => seen.ending == Ending::Unfinished,
        };
        for (index, step) in seen.steps.iter().enumerate() {
            // RCCL orders its own work in ways that the trace does not show.
            let (touches, kernel) = if seen.is_networks {
                (&[][..], None)
            } else {
                self.touches.of(visit, index, &known.buffers, &known.tensors, &known.operands)
            };
            for touch in touches.iter().filter(|touch| touch.how.is_kernels() && touch.is_meant) {
                touch.tensor.into_iter().for_each(|tensor| known.tensors.note_pointer(tensor, touch.start));
            }
            self.checks.step(visit, (step, touches), known, found);
            if takes_effect && !step.runs() {
                known.nodes.remember(visit, (touches, kernel), &mut known.buffers, &mut known.tensors);
            } else if takes_effect
                && let Some(lane) = known.queues.enqueue(visit, step, (touches, kernel.as_ref()), fault_ns)
            {
                known.accesses.clear();
                Access::list(visit, (step, lane), (touches, kernel.as_ref()), &known.nodes, &mut known.accesses);
                self.checks.queued(visit, (step, touches), lane, known, found);
                known.host_work.follow(visit, (step, lane), &known.accesses, &known.queues);
            }
        }
        // A wait that outlasted a fault does not show that the work finished well.
        if visit.succeeded() && visit.end_ns() < fault_ns {
            known.queues.wait(visit);
        }
        known.buffers.follow(visit);
    }

    /// A kernel that is not known to have finished.
    pub fn running_kernel(&self) -> Option<Site> {
        let runs_kernel = |pending: &&PendingWork| {
            matches!(pending.job, WorkKind::Memory { is_kernel: true, .. } | WorkKind::Graph(_))
        };
        self.known.queues.pending(None).into_iter().find(runs_kernel).map(|pending| pending.site)
    }

    pub fn conclude(&self, end: &Finish, found: &mut Findings) {
        self.checks.conclude(end, &self.known, found);
    }
}
