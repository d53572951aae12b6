//! A kernel, a copy or a graph node was handed memory that had been freed.

use crate::doctor::buffers::{Buffer, Buffers, PAGE};
use crate::doctor::check::{Check, Handed, Known};
use crate::doctor::finding::{Findings, Kind, Severity};
use crate::doctor::nodes::Given;
use crate::doctor::touches::{How, Touch};
use crate::doctor::visit::Visit;
use hiptape_formats::api::{Action, MemoryKind};
use hiptape_formats::status::is_gpu_fault;
use hiptape_state::order::Lane;

pub const KIND: Kind = Kind("use-after-free");

enum Evidence {
    Proved,
    Doubted(&'static str),
    /// There is a likelier explanation.
    None,
}

#[derive(Clone, Default)]
pub struct UsesAfterFree;

impl Check for UsesAfterFree {
    fn step(&mut self, visit: &Visit, (step, touches): Handed, known: &Known, found: &mut Findings) {
        let Known { buffers, tensors, .. } = known;
        for touch in touches {
            let freed = buffers.get(touch.buffer).filter(|buffer| buffer.freed.is_some());
            let Some(buffer) = freed.or_else(|| freed_tensor(touch, tensors)) else { continue };
            let evidence = match touch.how {
                // A node may get other arguments before its graph is launched.
                how if how.is_kernels() && !step.runs() => continue,
                _ if freed.is_none() => of_tensor(touch, touches, buffer, tensors),
                how if how.is_kernels() => of_kernel(visit, touch, touches, buffer, buffers),
                _ => of_copy(visit, touch, buffer),
            };
            let Some((severity, doubt)) = evidence.weigh() else { continue };
            found.add((KIND, severity), (&visit.site, buffer.freed.as_ref()), |new| {
                let (source, what) = (visit.source(), touch.phrase(&buffer.at(touch.start)));
                new(format!("{} {what}, which {}.", visit.site.name(source), buffer.fate(source)))
                    .and(doubt)
                    .details(what_it_was(buffer))
                    .details((!visit.succeeded()).then(|| visit.outcome()))
                    .call("used by", visit.site)
                    .call("freed by", buffer.freed)
                    .call("allocated by", buffer.made)
                    .next("Free it only after its last use, or pass the allocation that replaced it.")
                    .command(format!("dump --filter uses:{}", buffer.allocation))
            });
        }
    }

    /// RCCL's kernels take their buffers from memory, so only its call shows them.
    fn library_call(&mut self, visit: &Visit, known: &Known, found: &mut Findings) {
        let Some(asked) = visit.seen.exchanges.asked.as_ref().filter(|asked| asked.number.is_some()) else { return };
        for (verb, range) in asked.request.collective.uses() {
            let Some((_, buffer)) = known.buffers.find(range.start, visit.seen.call.start_ns) else { continue };
            let evidence = match buffer.allocation.kind {
                _ if buffer.freed.is_none() => Evidence::None,
                MemoryKind::Device if !buffer.allocation.in_graph && !reaches_host_memory(visit) => Evidence::Proved,
                _ => Evidence::Doubted("The address may have another owner by now."),
            };
            let Some((severity, doubt)) = evidence.weigh() else { continue };
            found.add((KIND, severity), (&visit.site, buffer.freed.as_ref()), |new| {
                let (source, place) = (visit.source(), buffer.at(range.start));
                new(format!("{} {verb} {place}, which {}.", visit.site.call(source), buffer.fate(source)))
                    .and(doubt)
                    .call("used by", visit.site)
                    .call("freed by", buffer.freed)
                    .call("allocated by", buffer.made)
                    .next("Free it only after its last use, or pass the allocation that replaced it.")
                    .command(format!("dump --filter uses:{}", buffer.allocation))
            });
        }
    }

    /// A graph keeps the addresses that its nodes were given, whatever has become of the allocations.
    fn queued(&mut self, visit: &Visit, (step, _): Handed, _: Lane, known: &Known, found: &mut Findings) {
        let Known { buffers, nodes, tensors, .. } = known;
        let Action::LaunchesGraph { exec } = step.action else { return };
        let Some(graph) = visit.seen.process.state.graphs.get(exec) else { return };
        nodes.for_each(graph, |given| {
            for touch in &given.touches {
                let Some(mut buffer) = buffers.get(touch.buffer) else { continue };
                if buffer.allocation.kind == MemoryKind::Reserved && (buffer.freed.is_none() || buffer.hole.is_some()) {
                    // Mapping other memory there is how a program moves a graph's buffers.
                    buffer = buffers.find(touch.start, u64::MAX).map_or(buffer, |(_, now)| now);
                }
                if buffer.freed.is_some() {
                    examine_node(visit, given, touch, buffer, buffers, found);
                } else if let Some(tensor) = freed_tensor(touch, tensors) {
                    examine_node(visit, given, touch, tensor, tensors, found);
                }
            }
        });
    }
}

fn examine_node(visit: &Visit, given: &Given, touch: &Touch, buffer: &Buffer, buffers: &Buffers, found: &mut Findings) {
    let heir = buffers.find(touch.start, u64::MAX).map(|(_, heir)| heir).filter(|heir| heir.freed.is_none());
    let evidence = match (touch.how.is_kernels(), &buffer.part) {
        (true, None) => of_kernel(visit, touch, &given.touches, buffer, buffers),
        // That was judged when the node was made, where it was known which side is the host's.
        (false, _) if buffer.freed.is_some_and(|freed| freed.seq < given.site.seq) => Evidence::None,
        (_, Some(part)) => match of_tensor(touch, &given.touches, buffer, buffers) {
            _ if part.is_graphs_own => Evidence::None,
            Evidence::Proved if heir.is_some_and(|heir| heir.range() == buffer.range()) => {
                Evidence::Doubted("The program may count on getting the same bytes again.")
            }
            evidence => evidence,
        },
        _ if buffer.allocation.kind == MemoryKind::Registered => Evidence::Doubted(STILL_THE_PROGRAMS),
        _ => Evidence::Proved,
    };
    let evidence = match (evidence, visit.doubt_about_graphs()) {
        (Evidence::Proved, Some(doubt)) => Evidence::Doubted(doubt),
        (evidence, _) => evidence,
    };
    let Some((severity, doubt)) = evidence.weigh() else { return };
    found.add((KIND, severity), (&visit.site, Some(&given.site)), |new| {
        let (source, what) = (visit.source(), touch.phrase(&buffer.at(touch.start)));
        let (launch, node) = (visit.site.call(source), given.site.name(source));
        new(format!("{launch} runs a graph in which {node} {what}, which {}.", buffer.fate(source)))
            .and(heir.map(|heir| format!("The address now belongs to {}.", heir.label())).unwrap_or_default())
            .and(doubt)
            .details(what_it_was(buffer))
            .call("launched by", visit.site)
            .call("node set by", given.site)
            .call("freed by", buffer.freed)
            .call("allocated by", buffer.made)
            .call("reused by", heir.map(|heir| heir.made))
            .next("Keep the memory for as long as the graph, or update the graph after reallocating it.")
            .command(format!("dump --filter uses:{}", buffer.allocation))
    });
}

fn freed_tensor<'a>(touch: &Touch, tensors: &'a Buffers) -> Option<&'a Buffer> {
    tensors.get(touch.tensor?).filter(|tensor| tensor.freed.is_some() && touch.how != How::Frees)
}

fn what_it_was(buffer: &Buffer) -> Option<String> {
    buffer.part.is_some().then(|| format!("The pool had taken back {}.", buffer.label()))
}

/// A pool is dense, so a pointer just outside a live tensor lies in its neighbour, and stale ones are left everywhere.
fn of_tensor(touch: &Touch, siblings: &[Touch], freed: &Buffer, tensors: &Buffers) -> Evidence {
    let alive = |address| tensors.find(address, u64::MAX).filter(|(_, tensor)| tensor.freed.is_none());
    let below = alive(touch.start.wrapping_sub(1)).filter(|(_, below)| below.range().end == touch.start);
    let above = alive(touch.start.wrapping_add(LARGEST_ELEMENT));
    let is_its_start = touch.start == freed.range().start;
    let previous = siblings.iter().take_while(|sibling| *sibling != touch).last();
    match touch.how {
        how if !how.is_kernels() => {
            let whole = freed.allocation.range();
            let takes_whole_pool = (touch.start..touch.end) == whole && freed.held < freed.allocation.size / 2;
            if takes_whole_pool && touch.end - touch.start > PAGE { Evidence::None } else { Evidence::Proved }
        }
        // The end of a live tensor, or where its element 0 would be if it counts from 1.
        _ if !is_its_start && (below.is_some() || above.is_some_and(|(_, it)| it.range().start > touch.start)) => {
            Evidence::None
        }
        How::Inside(_, 0) => Evidence::Proved,
        // It is the end of a range whose start comes just before it.
        _ if below.is_some_and(|(id, _)| previous.is_some_and(|it| it.tensor == Some(id))) => Evidence::None,
        _ if touch.is_meant => Evidence::Proved,
        How::Inside(_, offset) if is_its_start && offset % 8 == 0 => Evidence::Doubted(MAY_BE_PADDING),
        _ => Evidence::None,
    }
}

const LARGEST_ELEMENT: u64 = 16;
const MAY_BE_PADDING: &str = "Those bytes may be padding, or a member that the kernel does not use.";
const MAY_BE_HOSTS: &str = "The address may be ordinary host memory by now.";
const STILL_THE_PROGRAMS: &str = "The memory is still the program's own, and some systems let a GPU reach it.";

fn of_kernel(visit: &Visit, touch: &Touch, siblings: &[Touch], buffer: &Buffer, buffers: &Buffers) -> Evidence {
    let pages = buffer.allocation.address / PAGE..buffer.allocation.range().end.div_ceil(PAGE);
    let has_faulted = visit.source().trace.facts.faults.iter().any(|fault| {
        fault.process == visit.seen.process_id
            && fault.time_ns > visit.seen.call.start_ns
            && pages.contains(&(fault.address / PAGE))
    });
    let ends_here = |below: &Buffer| below.freed.is_none() && below.allocation.range().end == touch.start;
    let below = buffers.find(touch.start.wrapping_sub(1), u64::MAX).filter(|(_, below)| ends_here(below));
    match touch.how {
        // It is the end of a range whose start the kernel has too.
        _ if below.is_some_and(|(id, _)| siblings.iter().any(|sibling| sibling.buffer == id)) => Evidence::None,
        _ if has_faulted => Evidence::Proved,
        How::Inside(..) => Evidence::Doubted(MAY_BE_PADDING),
        _ if below.is_some() => Evidence::Doubted("It may be meant as the end of the allocation just below."),
        _ if buffer.hole.is_some() => Evidence::Doubted("The kernel may use only parts that are still mapped."),
        _ if buffer.allocation.kind == MemoryKind::Registered => Evidence::Doubted(STILL_THE_PROGRAMS),
        _ if is_managed_variable(visit, touch) => Evidence::None,
        _ if reaches_host_memory(visit) => Evidence::Doubted(MAY_BE_HOSTS),
        _ => Evidence::Proved,
    }
}

/// No call announces the memory of these variables.
fn is_managed_variable(visit: &Visit, touch: &Touch) -> bool {
    let mut variables = visit.source().trace.facts.codes.values().flat_map(|code| &code.managed);
    variables.any(|variable| touch.start.wrapping_sub(variable.address) < variable.size)
}

/// With XNACK, memory from `malloc` is as good as the device's own.
fn reaches_host_memory(visit: &Visit) -> bool {
    let devices = &visit.source().trace.facts.process_of(visit.site.thread).devices;
    devices.iter().any(|device| device.target.contains("xnack+"))
}

/// The system hands a freed range out again as ordinary host memory, which no call announces.
fn of_copy(visit: &Visit, touch: &Touch, buffer: &Buffer) -> Evidence {
    match (is_meant_for_device(visit, touch.how), buffer.allocation.kind) {
        _ if visit.status.is_some_and(is_gpu_fault) => Evidence::None,
        (_, MemoryKind::Registered | MemoryKind::Descriptor) => Evidence::None,
        _ if buffer.hole.is_some() => Evidence::Proved,
        _ if is_managed_variable(visit, touch) => Evidence::None,
        (Some(true), _) if visit.succeeded() && reaches_host_memory(visit) => Evidence::Doubted(MAY_BE_HOSTS),
        (Some(true), _) => Evidence::Proved,
        (Some(false), kind) if !kind.is_shared() => Evidence::None,
        _ if visit.status.is_none() && touch.start == buffer.allocation.address => Evidence::Proved,
        _ if !visit.succeeded() || touch.start == buffer.allocation.address => Evidence::Doubted(MAY_BE_HOSTS),
        _ => Evidence::None,
    }
}

/// What the call itself says of one side, by its `kind` or its name.
pub fn is_meant_for_device(visit: &Visit, how: How) -> Option<bool> {
    let direction = visit.word("kind").or(visit.seen.function.traits.copy_kind);
    match how {
        How::Reads => direction.filter(|kind| *kind < 4).map(|kind| kind & 2 != 0),
        How::Writes => direction.filter(|kind| *kind < 4).map(|kind| kind & 1 != 0),
        _ => Some(true),
    }
}

impl Evidence {
    fn weigh(self) -> Option<(Severity, &'static str)> {
        match self {
            Self::Proved => Some((Severity::Error, "")),
            Self::Doubted(why) => Some((Severity::Warning, why)),
            Self::None => None,
        }
    }
}
