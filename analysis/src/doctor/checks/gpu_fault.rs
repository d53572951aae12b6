//! The GPU touched memory that it may not, or a kernel trapped. From then on every call fails, whatever it was.

use crate::doctor::buffers::{Buffer, BufferId, Buffers, PAGE};
use crate::doctor::check::{Check, Known};
use crate::doctor::failures::status_name;
use crate::doctor::fault::fault_of;
use crate::doctor::finding::{Finding, Findings, Kind, Severity};
use crate::doctor::finish::Finish;
use crate::doctor::nodes::NodeTouches;
use crate::doctor::queues::{PendingWork, Queues, WorkKind};
use crate::doctor::site::Site;
use crate::doctor::visit::Visit;
use crate::source::Source;
use crate::units;
use hiptape_formats::api::MemoryKind;
use hiptape_formats::trace::GpuFault;

pub const KIND: Kind = Kind("gpu-fault");

const ILLEGAL_ADDRESS: u64 = 700;
const TIMEOUT: u64 = 702;
/// Below this, an address is a null pointer and an offset.
const NEAR_NULL: u64 = 1 << 24;
const MAX_SUSPECTS: usize = 8;
/// The bits of `hsa_amd_memory_fault_reason_t`.
const REASONS: [(u32, &str); 7] = [
    (0, "page not present"),
    (1, "write to a read-only page"),
    (2, "page not executable"),
    (3, "host-only memory"),
    (4, "ECC error in memory"),
    (5, "the address is imprecise"),
    (6, "ECC error in SRAM"),
];

#[derive(Clone, Default)]
pub struct Faults {
    /// Made before the first call that began after the fault, while the memory is as it was.
    diagnosis: Option<Finding>,
}

impl Check for Faults {
    fn hip_call(&mut self, visit: &Visit, known: &Known, _: &mut Findings) {
        let Known { buffers, nodes, queues, .. } = known;
        let seen = visit.seen;
        if self.diagnosis.is_none() && seen.call.start_ns > known.fault.time_ns(visit) {
            let scene = FaultScene { source: seen.source, buffers, nodes, queues };
            self.diagnosis = Some(scene.diagnose(fault_of(seen.source, seen.process_id), known.fault.noticed));
        }
    }

    fn conclude(&self, end: &Finish, known: &Known, found: &mut Findings) {
        let Known { buffers, nodes, queues, .. } = known;
        let (source, fault) = (end.source, fault_of(end.source, end.process));
        if !known.fault.has_happened(end) {
            return;
        }
        let scene = FaultScene { source, buffers, nodes, queues };
        let mut finding = self.diagnosis.clone().unwrap_or_else(|| scene.diagnose(fault, known.fault.noticed));
        if let Some((site, status, _)) = known.fault.noticed {
            let report = format!("{} was the first call to return {}.", site.call(source), status_name(source, status));
            finding.seq =
                finding.calls.first().filter(|call| call.role == IN_FLIGHT).map_or(site.seq, |call| call.site.seq);
            finding = finding.details([report]).call("reported by", site);
        }
        found.push(finding);
    }
}

const IN_FLIGHT: &str = "in flight";

struct FaultScene<'a> {
    source: &'a Source,
    buffers: &'a Buffers,
    nodes: &'a NodeTouches,
    queues: &'a Queues,
}

/// Work that may have been running.
struct Suspect<'a> {
    pending: &'a PendingWork,
    /// The call that made its node, if it is in a graph.
    node: Option<Site>,
    is_kernel: bool,
    handed: Vec<BufferId>,
}

impl FaultScene<'_> {
    fn diagnose(&self, fault: Option<&GpuFault>, noticed: Option<(Site, u64, u64)>) -> Finding {
        let mut suspects = self.suspects(fault);
        let near = fault.and_then(|fault| self.nearest(fault.address, &suspects));
        let was_handed = |suspect: &Suspect| near.is_some_and(|(id, _)| suspect.handed.contains(&id));
        suspects.sort_by_key(|suspect| (!was_handed(suspect), !suspect.is_kernel));
        let what = match (fault, noticed) {
            (Some(fault), _) => self.access(fault, near.map(|(_, buffer)| buffer)),
            (None, Some((_, ILLEGAL_ADDRESS, _))) => {
                "The GPU touched memory that it may not. The trace lacks the address.".into()
            }
            (None, Some((_, TIMEOUT, _))) => "A kernel ran for longer than the driver allows.".into(),
            (None, _) => "A kernel trapped, as it does at a failed assertion or an abort.".into(),
        };
        let name = |suspect: &Suspect| {
            let launch = suspect.pending.name(self.source);
            let name = suspect.node.map_or(launch.clone(), |node| format!("{} of {launch}", node.name(self.source)));
            near.filter(|_| was_handed(suspect))
                .map_or(name.clone(), |(_, buffer)| format!("{name} (handed {})", buffer.allocation))
        };
        let in_flight = match suspects.is_empty() {
            true => "No work is known to have been in flight.".into(),
            false => format!("In flight: {}.", units::listed(suspects.iter().map(name))),
        };
        let seq = suspects.first().map(|suspect| suspect.pending.site.seq).unwrap_or_default();
        let mut finding = Finding::new(KIND, Severity::Error, seq, what).and(in_flight);
        for suspect in suspects.iter().take(MAX_SUSPECTS) {
            finding = finding.call(IN_FLIGHT, suspect.pending.site).call("node set by", suspect.node);
        }
        if let Some((_, buffer)) = near {
            finding = finding.call("freed by", buffer.freed).call("allocated by", buffer.made);
        }
        let is_in_graph = suspects.first().is_some_and(|suspect| suspect.node.is_some());
        match (self.source.trace.header.light, is_in_graph) {
            (true, _) => finding.next("Record without --light, and replay with --sync to pin the fault on one launch."),
            (_, true) => finding.next(PIN).command("replay --sync --graphs-as-launches"),
            (_, false) => finding.next(PIN).command("replay --sync"),
        }
    }

    fn suspects(&self, fault: Option<&GpuFault>) -> Vec<Suspect<'_>> {
        let mut suspects = Vec::new();
        let mut graphs = rustc_hash::FxHashSet::default();
        let (mut pending, device) = (self.queues.pending(None), fault.and_then(|fault| fault.device));
        // A kernel that traps can still get a device time, and so can one whose fault is reported late.
        if fault.is_none() || pending.is_empty() {
            let mut timed = self.queues.timed().into_iter();
            pending = timed.next().into_iter().chain(pending).chain(timed).collect();
        }
        for pending in
            pending.into_iter().filter(|pending| device.is_none_or(|device| device == pending.stream.device()))
        {
            match &pending.job {
                WorkKind::Memory { is_kernel, buffers } => {
                    let handed = buffers.iter().flatten().copied().collect();
                    suspects.push(Suspect { pending, node: None, is_kernel: *is_kernel, handed });
                }
                WorkKind::Graph(graph) if graphs.insert(std::sync::Arc::as_ptr(graph)) => {
                    self.nodes.for_each(graph, |given| {
                        let handed = given.touches.iter().map(|touch| touch.buffer).collect();
                        suspects.push(Suspect {
                            pending,
                            node: Some(given.site),
                            is_kernel: given.site.symbol.is_some(),
                            handed,
                        });
                    })
                }
                _ => {}
            }
        }
        suspects
    }

    /// The allocation that the page lies in, or else the likeliest one for an access to have run out of.
    fn nearest(&self, address: u64, suspects: &[Suspect]) -> Option<(BufferId, &Buffer)> {
        let page = address..address.saturating_add(PAGE);
        let gap = |buffer: &Buffer| {
            let range = buffer.allocation.range();
            range.start.saturating_sub(page.end - 1).max(page.start.saturating_sub(range.end - 1))
        };
        let handed: rustc_hash::FxHashSet<_> = suspects.iter().flat_map(|suspect| &suspect.handed).copied().collect();
        let around = self.buffers.around(page.clone());
        let inside = around.iter().filter(|(place, ..)| place.start < page.end && page.start < place.end);
        let inside = inside
            .map(|&(_, id, buffer)| (id, buffer))
            .min_by_key(|(id, buffer)| (!handed.contains(id), buffer.freed.is_none()));
        // Small allocations share a block, so an overrun can cross several before it faults.
        let own = handed
            .iter()
            .filter_map(|id| Some((*id, self.buffers.get(*id)?)))
            .min_by_key(|(id, buffer)| (gap(buffer), *id));
        let own = own.filter(|(_, buffer)| gap(buffer) < MAX_GAP);
        let neighbour = around.iter().map(|&(_, id, buffer)| (id, buffer)).min_by_key(|(_, buffer)| gap(buffer));
        inside.or(own).or(neighbour.filter(|(_, buffer)| gap(buffer) < MAX_GAP)).filter(|_| address >= NEAR_NULL)
    }

    fn access(&self, fault: &GpuFault, near: Option<&Buffer>) -> String {
        let reasons: Vec<_> =
            REASONS.iter().filter(|(bit, _)| fault.reasons >> bit & 1 == 1).map(|(_, text)| *text).collect();
        let reasons = if reasons.is_empty() { String::new() } else { format!(" ({})", reasons.join(", ")) };
        let device = fault.device.map_or("The GPU".into(), |device| format!("Device {device}"));
        let place = match near {
            _ if fault.address < NEAR_NULL => "which is a null pointer, or an offset from one".into(),
            Some(buffer) => self.relation(fault, buffer),
            None => "which is near no allocation, so the pointer may be the host's or never have been set".into(),
        };
        format!("{device} faulted in the page at {:#x}{reasons}, {place}.", fault.address)
    }

    fn relation(&self, fault: &GpuFault, buffer: &Buffer) -> String {
        let (range, label, address) = (buffer.allocation.range(), buffer.label(), fault.address);
        let fate = buffer.freed.map(|_| format!(", which {}", buffer.fate(self.source))).unwrap_or_default();
        let remark = match buffer.allocation {
            _ if buffer.freed.is_some() => fate.clone(),
            allocation if allocation.kind == MemoryKind::Reserved => {
                ", where nothing is mapped or access was not granted".into()
            }
            allocation
                if !allocation.kind.is_shared() && fault.device.is_some_and(|device| device != allocation.device) =>
            {
                format!(", which is device {}'s and needs peer access", allocation.device)
            }
            _ => String::new(),
        };
        match address {
            _ if address == range.end => format!("right after the end of {label}{fate}"),
            _ if address > range.end => format!("{} past the end of {label}{fate}", units::size(address - range.end)),
            _ if address.saturating_add(PAGE) == range.start => format!("right before the start of {label}{fate}"),
            _ if address.saturating_add(PAGE) < range.start => {
                format!("{} before the start of {label}{fate}", units::size(range.start - address))
            }
            _ if address <= range.start => format!("at the start of {label}{remark}"),
            _ => format!("{} into {label}{remark}", units::size(address - range.start)),
        }
    }
}

/// A 32-bit index into 8-byte elements reaches this far.
const MAX_GAP: u64 = 1 << 35;
const PIN: &str =
    "Replay with a wait after each operation, which pins the fault on one launch and prints its arguments.";
