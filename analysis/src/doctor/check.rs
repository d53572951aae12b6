//! What a check is shown of one process, and when.

use super::access::Access;
use super::buffers::Buffers;
use super::failures::Failures;
use super::fault::FaultSigns;
use super::finding::Findings;
use super::finish::Finish;
use super::handles::HandleSites;
use super::host_work::HostWork;
use super::nodes::NodeTouches;
use super::operands::OpenOperands;
use super::queues::Queues;
use super::stuck::StuckCalls;
use super::touches::Touch;
use super::visit::Visit;
use hiptape_state::Step;
use hiptape_state::order::Lane;

/// What the checks share of one process.
#[derive(Clone, Default)]
pub struct Known {
    /// Those of the step that has just been queued.
    pub accesses: Vec<Access>,
    pub buffers: Buffers,
    pub failures: Failures,
    pub fault: FaultSigns,
    pub handles: HandleSites,
    pub host_work: HostWork,
    pub nodes: NodeTouches,
    pub operands: OpenOperands,
    pub queues: Queues,
    pub stuck: StuckCalls,
    pub tensors: Buffers,
}

/// One step of a call of HIP's, with the memory that it is handed.
pub type Handed<'a> = (&'a Step, &'a [Touch]);

/// Looks for one kind of finding. Each implements the moments that it needs.
pub trait Check {
    /// A call of HIP's, before it has taken effect.
    fn hip_call(&mut self, _: &Visit, _: &Known, _: &mut Findings) {}

    /// A call of any other library's.
    fn library_call(&mut self, _: &Visit, _: &Known, _: &mut Findings) {}

    /// Each step, even one that failed.
    fn step(&mut self, _: &Visit, _: Handed, _: &Known, _: &mut Findings) {}

    /// Each step that has put work in a stream.
    fn queued(&mut self, _: &Visit, _: Handed, _: Lane, _: &Known, _: &mut Findings) {}

    /// Any call, once it has taken effect.
    fn after(&mut self, _: &Visit, _: &Known, _: &mut Findings) {}

    /// As if the trace ended here. More calls may follow.
    fn conclude(&self, _: &Finish, _: &Known, _: &mut Findings) {}
}
