//! A copy or a fill reaches past the end of its allocation, tensor or variable.

use super::use_after_free::is_meant_for_device;
use crate::doctor::buffers::{Buffer, Buffers};
use crate::doctor::check::{Check, Handed, Known};
use crate::doctor::finding::{Findings, Kind, Severity};
use crate::doctor::touches::How;
use crate::doctor::visit::Visit;
use crate::units::count;
use hiptape_formats::api::{Action, MemoryKind, Purpose, Region};
use hiptape_formats::status::is_gpu_fault;
use hiptape_formats::trace::SymbolKind;

pub const KIND: Kind = Kind("out-of-bounds-copy");

const INVALID_VALUE: u64 = 1;
/// A pointer that HIP refused, and that lies at most this far past an allocation, is taken to mean it.
const MAX_OVERSHOOT: u64 = 4096;
const ADVICE: &str = "Check the size and the offset. Both count bytes, while pointer arithmetic counts elements.";

#[derive(Clone, Default)]
pub struct Overruns;

impl Check for Overruns {
    fn step(&mut self, visit: &Visit, (step, _): Handed, known: &Known, found: &mut Findings) {
        let Known { buffers, tensors, .. } = known;
        let sides = match &step.action {
            Action::Copies(copy) => [Some((How::Reads, &copy.src)), Some((How::Writes, &copy.dst))],
            Action::Fills(region) => [Some((How::Fills, region)), None],
            _ => return,
        };
        for (how, region) in sides.into_iter().flatten().filter(|_| !visit.status.is_some_and(is_gpu_fault)) {
            match region.base {
                _ if region.bytes() == 0 => {}
                0 => _ = of_variable(visit, how, region, found),
                _ => {
                    of_allocation(visit, how, region, buffers, found)
                        .or_else(|| of_tensor(visit, how, region, tensors, found));
                }
            }
        }
    }
}

fn verb(how: How) -> &'static str {
    if how == How::Reads { "reads" } else { "writes" }
}

fn of_allocation(visit: &Visit, how: How, region: &Region, buffers: &Buffers, found: &mut Findings) -> Option<()> {
    let region = Region { base: visit.seen.process.state.allocations.unalias(region.base), ..*region };
    let inside = buffers.find(region.base, visit.seen.call.start_ns).map(|(_, buffer)| buffer);
    let buffer =
        inside.or_else(|| just_below(visit, how, region.base, buffers)).filter(|found| found.freed.is_none())?;
    let (span, allocation) = (region.span(), buffer.allocation);
    let excess = span.end.checked_sub(allocation.range().end).filter(|excess| *excess > 0)?;
    let (severity, doubt) = match allocation.kind {
        _ if inside.is_none() => (Severity::Warning, "It starts outside any allocation, and this is the nearest."),
        // The memory that follows may be the program's too.
        MemoryKind::Registered | MemoryKind::Reserved if visit.succeeded() => return None,
        kind if visit.succeeded()
            && (allocation.in_graph
                || matches!(kind, MemoryKind::Variable | MemoryKind::Imported | MemoryKind::Descriptor)) =>
        {
            (Severity::Warning, "HIP allowed it, so the address may have another owner by now.")
        }
        _ => (Severity::Error, ""),
    };
    found.add((KIND, severity), (&visit.site, Some(&buffer.made)), |new| {
        let (call, verb) = (visit.site.call(visit.source()), verb(how));
        let [from, to] = [span.start, span.end].map(|address| count(address.saturating_sub(allocation.address)));
        let (size, excess) = (count(allocation.size), count(excess));
        new(format!("{call} {verb} bytes {from} to {to} of {allocation}, which has {size}: {excess} too many."))
            .and(doubt)
            .details([visit.outcome()])
            .call("made by", visit.site)
            .call("allocated by", buffer.made)
            .next(ADVICE)
            .command(format!("dump --filter uses:{allocation}"))
    });
    Some(())
}

fn of_tensor(visit: &Visit, how: How, region: &Region, tensors: &Buffers, found: &mut Findings) -> Option<()> {
    let span = Region { base: visit.seen.process.state.allocations.unalias(region.base), ..*region }.span();
    let alive = |address| Some(tensors.find(address, visit.seen.call.start_ns)?.1).filter(|it| it.freed.is_none());
    let (buffer, pool) = alive(span.start).map(|buffer| (buffer, buffer.allocation))?;
    let tensor = buffer.tensor()?;
    // An allocator may clear or save a whole pool.
    let excess = span.end.checked_sub(tensor.range().end).filter(|excess| *excess > 0 && span != pool.range())?;
    let last = alive(span.end - 1);
    let doubt = last.filter(|last| span.start == tensor.address && last.range().end == span.end);
    found.add((KIND, Severity::error_if(doubt.is_none())), (&visit.site, Some(&buffer.made)), |new| {
        let (call, verb) = (visit.site.call(visit.source()), verb(how));
        let [from, to, size, excess] =
            [span.start - tensor.address, span.end - tensor.address, tensor.size, excess].map(count);
        let neighbour = alive(tensor.range().end).or(last);
        new(format!("{call} {verb} bytes {from} to {to} of {tensor}, which has {size}: {excess} too many."))
            .and(doubt.map_or("", |_| "It ends where another tensor does, so it may be meant for several."))
            .details([format!("It starts in {}.", buffer.label())])
            .details(neighbour.map(|neighbour| format!("It reaches into {}.", neighbour.label())))
            .call("made by", visit.site)
            .call("allocated by", buffer.made)
            .call("neighbour from", neighbour.map(|neighbour| neighbour.made))
            .next(ADVICE)
            .command(format!("dump --filter uses:{pool}"))
    });
    Some(())
}

fn just_below<'a>(visit: &Visit, how: How, address: u64, buffers: &'a Buffers) -> Option<&'a Buffer> {
    if visit.status != Some(INVALID_VALUE) || is_meant_for_device(visit, how) != Some(true) {
        return None;
    }
    let (place, _, buffer) = buffers.around(address..address).into_iter().rfind(|(place, ..)| place.end <= address)?;
    (address - place.end < MAX_OVERSHOOT).then_some(buffer)
}

fn of_variable(visit: &Visit, how: How, region: &Region, found: &mut Findings) -> Option<()> {
    let (source, id) = (visit.source(), visit.site.symbol?);
    let SymbolKind::Variable { size } = source.trace.facts.symbols.get(&id)?.kind else { return None };
    let is_variables_side = visit.seen.function.is(Purpose::ReadsVariable) == (how == How::Reads);
    let offset = visit.word("offset").filter(|_| is_variables_side && size > 0 && !visit.succeeded())?;
    let end = Some(offset.saturating_add(region.bytes())).filter(|end| *end > size)?;
    found.add((KIND, Severity::Error), (&visit.site, None), |new| {
        let (call, verb, name) = (visit.site.call(source), verb(how), &source.signature(id).name);
        let [from, to, size, excess] = [offset, end, size, end - size].map(count);
        new(format!("{call} {verb} bytes {from} to {to} of the variable {name}, which has {size}: {excess} too many."))
            .details([visit.outcome()])
            .call("made by", visit.site)
            .next(ADVICE)
    });
    Some(())
}
