//! A kernel was handed ordinary host memory, which this GPU cannot reach. Some can, so only a fault there shows it.

use crate::doctor::check::{Check, Known};
use crate::doctor::fault::fault_of;
use crate::doctor::finding::{Finding, Findings, Kind, Severity};
use crate::doctor::finish::Finish;
use crate::doctor::suspects::{Evidence, Scene};
use crate::doctor::visit::Visit;
use crate::source::Source;
use hiptape_formats::ids::ProcessId;

pub const KIND: Kind = Kind("host-pointer");

/// Set before the first call that began after the fault, while the memory is as it was.
#[derive(Clone, Default)]
pub struct HostPointers(Option<Option<Finding>>);

impl Check for HostPointers {
    fn hip_call(&mut self, visit: &Visit, known: &Known, _: &mut Findings) {
        if self.0.is_none() && visit.seen.call.start_ns > known.fault.time_ns(visit) {
            self.0 = Some(diagnose(visit.source(), visit.seen.process_id, known));
        }
    }

    fn conclude(&self, end: &Finish, known: &Known, found: &mut Findings) {
        let finding = self.0.clone().unwrap_or_else(|| diagnose(end.source, end.process, known));
        finding.into_iter().for_each(|finding| found.push(finding));
    }
}

fn diagnose(source: &Source, process: ProcessId, known: &Known) -> Option<Finding> {
    let fault = fault_of(source, process)?;
    let scene = Scene::of(Some(fault), source, known);
    let suspect = scene.suspects.first()?;
    let Evidence::HostPointer(argument) = suspect.evidence else { return None };
    let (device, launch) = (suspect.pending.stream.device(), suspect.pending.site);
    let target = source.trace.facts.processes[process.index()]
        .devices
        .get(device as usize)
        .map(|it| format!(" ({})", it.target));
    let types = suspect.node.unwrap_or(launch).symbol.map(|symbol| source.signature(symbol));
    let ty = types.as_ref().and_then(|it| it.params.get(argument.index as usize)).map(|ty| format!(" ({ty})"));
    let message = format!(
        "{} was handed {:#x} {}{}. That is pageable host memory, which device {device}{} cannot reach, and it faulted there.",
        suspect.name(source),
        argument.value,
        argument.place(),
        ty.unwrap_or_default(),
        target.unwrap_or_default()
    );
    let finding = Finding::new(KIND, Severity::Error, launch.seq, message)
        .call("launched by", launch)
        .call("node set by", suspect.node);
    Some(finding.next("Copy the data into memory from hipMalloc, or take it from hipHostMalloc or hipMallocManaged, or pin it with hipHostRegister."))
}
