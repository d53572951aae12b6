//! Whether the GPU has faulted, and when.

use super::finish::Finish;
use super::site::Site;
use super::visit::Visit;
use crate::source::Source;
use hiptape_formats::ids::ProcessId;
use hiptape_formats::status::is_gpu_fault;
use hiptape_formats::trace::GpuFault;

pub const LAUNCH_FAILURE: u64 = 719;

#[derive(Clone, Default)]
pub struct FaultSigns {
    /// The first call that returned a sticky error, that error, and when.
    pub noticed: Option<(Site, u64, u64)>,
    /// A launch that breaks its kernel's bounds gets the status of a trap, without sticking.
    is_launch_refused: bool,
}

pub fn fault_of(source: &Source, process: ProcessId) -> Option<&GpuFault> {
    source.trace.facts.faults.iter().find(|fault| fault.process == process)
}

impl FaultSigns {
    /// By when the fault had happened, as far as is known yet.
    pub fn time_ns(&self, visit: &Visit) -> u64 {
        let reported = fault_of(visit.source(), visit.seen.process_id).map_or(u64::MAX, |fault| fault.time_ns);
        self.noticed.map_or(reported, |(.., noticed_ns)| noticed_ns.min(reported))
    }

    pub fn has_happened(&self, end: &Finish) -> bool {
        self.noticed.is_some() || fault_of(end.source, end.process).is_some()
    }

    pub fn follow(&mut self, visit: &Visit) {
        let seen = visit.seen;
        if let Some(status) = visit.status.filter(|status| is_gpu_fault(*status) && self.noticed.is_none()) {
            let is_echo = self.is_launch_refused
                && (seen.function.traits.reports_last_error || seen.steps.is_empty() && seen.call.depth > 0);
            self.is_launch_refused = status == LAUNCH_FAILURE && (visit.launches_kernel() || is_echo);
            self.noticed = (!self.is_launch_refused).then_some((visit.site, status, visit.end_ns()));
        }
    }
}
