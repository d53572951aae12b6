//! An allocation was freed twice.

use crate::doctor::check::{Check, Handed, Known};
use crate::doctor::finding::{Findings, Kind, Severity};
use crate::doctor::visit::Visit;
use hiptape_formats::api::{Action, MemoryKind};
use hiptape_formats::status::is_gpu_fault;

pub const KIND: Kind = Kind("double-free");

#[derive(Clone, Default)]
pub struct DoubleFrees;

impl Check for DoubleFrees {
    fn step(&mut self, visit: &Visit, (step, _): Handed, known: &Known, found: &mut Findings) {
        let Known { buffers, .. } = known;
        let Action::Frees { address } = step.action else { return };
        let Some((_, buffer)) = buffers.find(address, visit.seen.call.start_ns) else { return };
        let Some(first) = buffer.freed.filter(|_| buffer.allocation.address == address && buffer.hole.is_none()) else {
            return;
        };
        let (source, kind) = (visit.source(), buffer.allocation.kind);
        // A texture's descriptor is reported as a handle. If HIP took the address, it is an allocation that the trace lacks.
        if kind == MemoryKind::Descriptor
            || visit.succeeded() && kind != MemoryKind::Pool
            || visit.status.is_some_and(is_gpu_fault)
        {
            return;
        }
        let was_reset = source.trace.model[first.function].does(|action| *action == Action::ResetsDevice);
        found.add((KIND, Severity::error_if(!was_reset)), (&visit.site, Some(&first)), |new| {
        new(format!("{} frees {}, which {}.", visit.site.call(source), buffer.label(), buffer.fate(source)))
            .and(if was_reset { "That does no harm while the address is unused." } else { "" })
            .details([visit.outcome()])
            .call("freed again by", visit.site)
            .call("first freed by", first)
            .call("allocated by", buffer.made)
            .next("Remove one of the two. Once the address has been handed out again, the second frees another allocation.")
            .command(format!("dump --filter uses:{}", buffer.allocation))
    });
    }
}
