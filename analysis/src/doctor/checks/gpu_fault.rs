//! The GPU touched memory that it may not, or a kernel trapped. From then on every call fails, whatever it was.

use crate::doctor::buffers::{Buffer, PAGE};
use crate::doctor::check::{Check, Known};
use crate::doctor::failures::status_name;
use crate::doctor::fault::fault_of;
use crate::doctor::finding::{Finding, Findings, Kind, Severity};
use crate::doctor::finish::Finish;
use crate::doctor::suspects::{Evidence, NEAR_NULL, Scene, Suspect};
use crate::doctor::visit::Visit;
use crate::source::Source;
use crate::units;
use hiptape_formats::api::MemoryKind;
use hiptape_formats::trace::GpuFault;

pub const KIND: Kind = Kind("gpu-fault");

const ILLEGAL_ADDRESS: u64 = 700;
const TIMEOUT: u64 = 702;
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
        let seen = visit.seen;
        if self.diagnosis.is_none() && seen.call.start_ns > known.fault.time_ns(visit) {
            self.diagnosis = Some(diagnose(fault_of(seen.source, seen.process_id), seen.source, known));
        }
    }

    fn conclude(&self, end: &Finish, known: &Known, found: &mut Findings) {
        let (source, fault) = (end.source, fault_of(end.source, end.process));
        if !known.fault.has_happened(end) {
            return;
        }
        let mut finding = self.diagnosis.clone().unwrap_or_else(|| diagnose(fault, source, known));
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

fn diagnose(fault: Option<&GpuFault>, source: &Source, known: &Known) -> Finding {
    let scene = Scene::of(fault, source, known);
    let (suspects, near) = (&scene.suspects, scene.near);
    let what = match (fault, known.fault.noticed) {
        (Some(fault), _) => access(fault, &scene, source),
        (None, Some((_, ILLEGAL_ADDRESS, _))) => {
            "The GPU touched memory that it may not. The trace lacks the address.".into()
        }
        (None, Some((_, TIMEOUT, _))) => "A kernel ran for longer than the driver allows.".into(),
        (None, _) => "A kernel trapped, as it does at a failed assertion or an abort.".into(),
    };
    let name = |suspect: &Suspect| {
        let clue = match suspect.evidence {
            Evidence::HostPointer(it) => format!("host memory {}", it.place()),
            Evidence::Null(it) if it.value == 0 => format!("a null pointer {}", it.place()),
            Evidence::Null(it) | Evidence::Stray(it) => format!("{:#x} {}", it.value, it.place()),
            Evidence::Wrapped { buffer, .. } if let Some(buffer) = known.buffers.get(buffer) => {
                buffer.allocation.to_string()
            }
            Evidence::Handed { .. } if let Some(buffer) = near => buffer.allocation.to_string(),
            _ => return suspect.name(source),
        };
        format!("{} (handed {clue})", suspect.name(source))
    };
    let in_flight = match suspects.is_empty() {
        true => "No work is known to have been in flight.".into(),
        false => format!("In flight: {}.", units::listed(suspects.iter().map(name))),
    };
    let seq = suspects.first().map(|suspect| suspect.pending.site.seq).unwrap_or_default();
    let mut finding = Finding::new(KIND, Severity::Error, seq, what)
        .and(wrap(&scene).unwrap_or_default())
        .and(in_flight)
        .and(likeliest(suspects));
    for suspect in suspects.iter().take(MAX_SUSPECTS) {
        finding = finding.call(IN_FLIGHT, suspect.pending.site).call("node set by", suspect.node);
    }
    if let Some(buffer) = near {
        finding = finding.call("freed by", buffer.freed).call("allocated by", buffer.made);
    }
    let is_in_graph = suspects.first().is_some_and(|suspect| suspect.node.is_some());
    match (source.trace.header.light, is_in_graph) {
        (true, _) => finding.next("Record without --light, and replay with --sync to pin the fault on one launch."),
        (_, true) => finding.next(PIN).command("replay --sync --graphs-as-launches"),
        (_, false) => finding.next(PIN).command("replay --sync"),
    }
}

/// Why the first of several is first.
fn likeliest(suspects: &[Suspect]) -> &'static str {
    match suspects {
        [first, second, ..] if first.evidence.rank() < second.evidence.rank() => {
            "The first is the likeliest, by its arguments."
        }
        [first, _, ..] if !matches!(first.evidence, Evidence::None) => {
            "Their arguments fit alike, so the earliest comes first."
        }
        _ => "",
    }
}

fn wrap(scene: &Scene) -> Option<String> {
    let (Evidence::Wrapped { laps, valid, .. }, buffer) = (scene.suspects.first()?.evidence, scene.near?) else {
        return None;
    };
    let (size, range) = (laps.unsigned_abs(), buffer.allocation.range());
    let distance = if size == 1 { "4 GiB".into() } else { format!("{size} x 4 GiB") };
    let place = match valid.checked_sub(range.start) {
        Some(offset) => format!("a valid place, {} into {}", units::size(offset), buffer.allocation),
        None => format!("the page at or just before the start of {}", buffer.allocation),
    };
    let index = if size == 1 { "index or offset".into() } else { format!("index of {size}-byte elements") };
    Some(match laps > 0 {
        true => format!("That is exactly {distance} below {place}: a 32-bit {index} has probably wrapped."),
        false => format!(
            "That is exactly {distance} above {place}: a negative 32-bit {index} was probably taken as unsigned."
        ),
    })
}

fn access(fault: &GpuFault, scene: &Scene, source: &Source) -> String {
    let reasons: Vec<_> =
        REASONS.iter().filter(|(bit, _)| fault.reasons >> bit & 1 == 1).map(|(_, text)| *text).collect();
    let reasons = if reasons.is_empty() { String::new() } else { format!(" ({})", reasons.join(", ")) };
    let device = fault.device.map_or("The GPU".into(), |device| format!("Device {device}"));
    let place = match scene.near {
        _ if fault.address < NEAR_NULL => "which is a null pointer, or an offset from one".into(),
        Some(buffer) => relation(fault, buffer, source),
        None if scene.is_pageable => "which is pageable host memory".into(),
        None if scene.suspects.first().is_some_and(|it| matches!(it.evidence, Evidence::Stray(_))) => {
            "which is in no allocation".into()
        }
        None => "which is near no allocation, so the pointer may be the host's or never have been set".into(),
    };
    format!("{device} faulted in the page at {:#x}{reasons}, {place}.", fault.address)
}

fn relation(fault: &GpuFault, buffer: &Buffer, source: &Source) -> String {
    let (range, label, address) = (buffer.allocation.range(), buffer.label(), fault.address);
    let fate = buffer.freed.map(|_| format!(", which {}", buffer.fate(source))).unwrap_or_default();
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

const PIN: &str =
    "Replay with a wait after each operation, which pins the fault on one launch and prints its arguments.";
