//! An allocation failed. How much that matters depends on whether the program got over it.

use super::leak::describe;
use crate::arguments::Decoded;
use crate::doctor::buffers::{Buffer, Group, grouped};
use crate::doctor::check::{Check, Known};
use crate::doctor::failures::Aftermath;
use crate::doctor::finding::{Finding, Findings, Kind, Severity};
use crate::doctor::finish::Finish;
use crate::doctor::site::Site;
use crate::doctor::visit::Visit;
use crate::source::Source;
use crate::units;
use hiptape_formats::api::{Action, MemoryKind};
use hiptape_formats::status::OUT_OF_MEMORY;
use hiptape_formats::trace::StackFrame;
use std::collections::BTreeMap;

pub const KIND: Kind = Kind("out-of-memory");

const MAX_GROUPS: usize = 5;
/// So many failures get the list of what was alive, however close together they come.
const FREE_LISTS: u64 = 64;

#[derive(Clone, Default)]
pub struct Shortages {
    /// The last failure, unless an allocation has succeeded since.
    open: Option<(Site, Finding)>,
    failures: u64,
    /// Listing takes as long as there are allocations, so a program that fails all the time gets a list only now and then.
    next_list: u64,
}

impl Check for Shortages {
    fn hip_call(&mut self, visit: &Visit, known: &Known, found: &mut Findings) {
        let Known { buffers, tensors, .. } = known;
        if visit.status == Some(OUT_OF_MEMORY) && !visit.seen.function.traits.reports_last_error {
            self.failures += 1;
            let is_listed = self.failures <= FREE_LISTS || visit.site.seq.0 >= self.next_list;
            if is_listed {
                self.next_list = visit.site.seq.0 + (buffers.len() + tensors.len()) as u64;
            }
            let count = self.open.as_ref().map_or(0, |(_, earlier)| earlier.count) + 1;
            self.open = Some((visit.site, Finding { count, ..shortage(visit, is_listed.then_some(known)) }));
        } else if let Some((site, finding)) = self.open.take_if(|_| visit.succeeded() && allocates(visit)) {
            found.add((KIND, Severity::Note), (&site, None), |_| {
                let finding =
                    finding.and(format!("The program went on, and {} succeeded.", visit.site.call(visit.source())));
                Finding { severity: Severity::Note, ..finding }
            });
        }
    }

    fn conclude(&self, end: &Finish, known: &Known, found: &mut Findings) {
        let Known { failures, .. } = known;
        let Some((site, finding)) = self.open.clone() else { return };
        let (severity, remark) = match failures.aftermath(&site, end) {
            Aftermath::Fatal => (Severity::Error, ""),
            _ if end.has_succeeded() => (Severity::Note, "The program succeeded without it."),
            Aftermath::Handled => (Severity::Note, "The program went on without it."),
            Aftermath::Ignored => (Severity::Warning, "The program went on, and may not have looked at the status."),
            Aftermath::Open if end.signal().is_some() && failures.get(&site).is_some_and(|it| it.is_checked) => {
                (Severity::Note, "The program saw that, and was killed later.")
            }
            Aftermath::Open => (Severity::Warning, "The program did not give up, so it may have expected this."),
        };
        found.push(Finding { severity, ..finding }.and(remark));
    }
}

fn allocates(visit: &Visit) -> bool {
    visit.seen.steps.iter().any(|step| match step.action {
        Action::Allocates { kind, .. } => !matches!(kind, MemoryKind::Variable | MemoryKind::Descriptor),
        action => matches!(action, Action::CreatesMemory { .. } | Action::CreatesArray { .. }),
    })
}

fn bytes<'a>(buffers: impl Iterator<Item = &'a Buffer>) -> u64 {
    buffers.map(|buffer| buffer.held).fold(0, u64::saturating_add)
}

/// The largest first. Many stacks can lead to one line.
fn by_line<'a>(source: &Source, tensors: impl Iterator<Item = &'a Buffer>) -> Vec<(String, Group<'a>)> {
    let mut lines: BTreeMap<String, Group> = BTreeMap::new();
    for Group { first, count, bytes } in grouped(tensors) {
        let line = first.made.own_frame(source).and_then(StackFrame::place);
        let line = line.unwrap_or_else(|| source.caller(first.made.caller).to_string());
        let sum = lines.entry(line).or_insert(Group { first, count: 0, bytes: 0 });
        (sum.count, sum.bytes) = (sum.count + count, sum.bytes.saturating_add(bytes));
    }
    let mut lines = Vec::from_iter(lines);
    lines.sort_by_key(|(_, group)| std::cmp::Reverse(group.bytes));
    lines
}

fn shortage(visit: &Visit, known: Option<&Known>) -> Finding {
    let (seen, source) = (visit.seen, visit.source());
    let asked = seen.steps.iter().find_map(|step| match step.action {
        Action::Allocates { kind, size, .. } => Some((kind, size, seen.process.state.streams.device_of(step.stream))),
        _ => None,
    });
    let current = seen.process.state.streams.current_device(seen.call.thread);
    let (kind, size, device) = asked.unwrap_or((MemoryKind::Device, visit.word("size").unwrap_or(0), current));
    let is_host = |kind| matches!(kind, MemoryKind::Pinned | MemoryKind::Registered);
    let total =
        source.trace.facts.process_of(seen.call.thread).devices.get(device as usize).map(|device| device.memory);
    let total = total.filter(|total| *total > 0 && !is_host(kind));
    let place = match total {
        _ if is_host(kind) => "of pinned host memory".into(),
        Some(total) => format!("on device {device}, which has {}", units::size(total)),
        None => format!("on device {device}"),
    };
    let request = if size > 0 { units::size(size) } else { "memory".into() };
    let message = format!("{} could not get {request} {place}.", visit.site.call(source));
    let mut finding = Finding::new(KIND, Severity::Warning, visit.site.seq, message)
        .details((size == 0).then(|| Decoded::of(seen).invocation().to_string()))
        .details(visit.ranges())
        .call("asked by", visit.site)
        .next("Free or shrink the largest groups. The viewer's memory screen shows how they grew.")
        .command("view");
    if let Some(Known { buffers, tensors, .. }) = known {
        let competes = |buffer: &&Buffer| {
            let own = buffer.allocation;
            buffer.held > 0 && is_host(own.kind) == is_host(kind) && (is_host(kind) || own.device == device)
        };
        let groups = grouped(buffers.alive().filter(competes));
        let held = groups.iter().fold(0u64, |sum, group| sum.saturating_add(group.bytes));
        let count = units::counted(groups.iter().map(|group| group.count).sum(), "allocation");
        finding = finding.and(format!("The process held {} in {count}.", units::size(held)));
        let pooled = bytes(buffers.alive().filter(competes).filter(|buffer| buffer.is_pool));
        if pooled > 0 {
            let used = bytes(tensors.alive().filter(competes));
            let [pooled, used, free] = [pooled, used, pooled.saturating_sub(used)].map(units::size);
            finding = finding.and(format!("Pools had {pooled} of that: {used} in tensors, and {free} free."));
        }
        for (line, group) in by_line(source, tensors.alive().filter(competes)).iter().take(MAX_GROUPS) {
            let (size, count) = (units::size(group.bytes), units::counted(group.count, "tensor"));
            let lead = if group.count > 1 { ", starting with" } else { ":" };
            let text = format!("{size} in {count} from {line}{lead} {}", group.first.label());
            finding = finding.details([text]).call("held by", group.first.made);
        }
        for group in grouped(buffers.alive().filter(competes).filter(|it| !it.is_pool)).iter().take(MAX_GROUPS) {
            finding = finding.details([describe(source, group)]).call("held by", group.first.made);
        }
        if total.is_some_and(|total| held.saturating_add(size) < total / 2) {
            finding = finding.next(
                "This process used little of the device. Look for others that use it, as with rocm-smi --showpids.",
            );
        }
    }
    match total.is_some_and(|total| size > total) {
        true => {
            finding.next("No such request can succeed. Check how its size was computed: a negative one becomes huge.")
        }
        false => finding,
    }
}
