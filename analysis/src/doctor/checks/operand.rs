//! By its sizes and strides, a matrix, vector or tensor of a library call reaches past the end of its memory.

use crate::doctor::buffers::{Buffer, Buffers};
use crate::doctor::check::{Check, Known};
use crate::doctor::finding::{Findings, Kind, Severity};
use crate::doctor::visit::Visit;
use crate::units::{count, size};
use hiptape_formats::api::{MemoryKind, Operand, Region};
use std::ops::Range;

pub const KIND: Kind = Kind("operand-too-small");

#[derive(Clone, Default)]
pub struct Operands;

impl Check for Operands {
    fn library_call(&mut self, visit: &Visit, known: &Known, found: &mut Findings) {
        let seen = visit.seen;
        let is_a_librarys = visit.site.within.is_some_and(|(outer, _)| seen.model()[outer].library.works_through_hip());
        // A call that is refused touches nothing.
        if is_a_librarys || !seen.was_accepted() {
            return;
        }
        examine_collective(visit, &known.buffers, found);
        let mut reported = Vec::new();
        for operand in seen.model().operands(seen.function, seen.call.args, &seen.call.inputs) {
            let overrun =
                [&known.tensors, &known.buffers].into_iter().find_map(|all| Overrun::of(visit, &operand, all));
            // One matrix can be both an input and the result.
            if let Some(overrun) = overrun.filter(|overrun| !reported.contains(&overrun.buffer.made.seq)) {
                reported.push(overrun.buffer.made.seq);
                overrun.report(visit, &operand, found);
            }
        }
    }
}

/// A bucket of gradients spans many tensors, so only allocations count.
fn examine_collective(visit: &Visit, buffers: &Buffers, found: &mut Findings) {
    let Some(asked) = &visit.seen.exchanges.asked else { return };
    for (verb, range) in asked.request.collective.uses() {
        let Some((_, buffer)) = buffers.find(range.start, visit.seen.call.start_ns) else { continue };
        let is_plain = buffer.allocation.kind == MemoryKind::Device && !buffer.allocation.in_graph;
        if is_plain && buffer.freed.is_none() && range.end > buffer.range().end {
            found.add((KIND, Severity::Error), (&visit.site, Some(&buffer.made)), |new| {
                let (call, place) = (visit.site.call(visit.source()), buffer.at(range.start));
                let [needs, has] = [range.end, buffer.range().end].map(|end| count(end - range.start));
                new(format!("{call} {verb} {needs} bytes at {place}, which has {has} ({}).", asked.what()))
                    .call("made by", visit.site)
                    .call("allocated by", buffer.made)
                    .next("A count is in elements, not bytes. A gather, a scatter or an all-to-all has that many for each rank.")
                    .command(format!("dump --filter uses:{}", buffer.allocation))
            });
        }
    }
}

struct Overrun<'a> {
    buffer: &'a Buffer,
    needed: Range<u64>,
    /// Why it may be no mistake.
    doubt: Option<&'static str>,
}

impl<'a> Overrun<'a> {
    fn of(visit: &Visit, operand: &Operand, buffers: &'a Buffers) -> Option<Self> {
        let alive = |address| Some(buffers.find(address, visit.seen.call.start_ns)?.1).filter(|it| it.freed.is_none());
        let start = visit.seen.process.state.allocations.unalias(operand.address());
        let moved = |region: Region| Region { base: start.saturating_add(region.base - operand.address()), ..region };
        let [first, last] = [operand.region, operand.highest_batch()].map(|region| moved(region).span());
        let buffer = alive(start).filter(|buffer| last.end > buffer.range().end)?;
        // The distance between two buffers can serve as the stride between two batches.
        let is_pair = operand.batches == 2
            && first.end <= buffer.range().end
            && alive(last.start).is_some_and(|other| last.end <= other.range().end);
        let ends_with_another = alive(last.end - 1).is_some_and(|other| other.range().end == last.end);
        let doubt = match (buffer.tensor(), buffer.allocation.kind) {
            _ if is_pair && last.start != first.end => return None,
            _ if is_pair => Some("Its second batch lies in another buffer, which may be meant."),
            (Some(tensor), _) if start == tensor.address && ends_with_another => {
                Some("It ends where another tensor does, so it may be meant for several.")
            }
            (Some(_), _) => None,
            // The memory that follows may be the program's too.
            (None, MemoryKind::Registered) => return None,
            (None, MemoryKind::Reserved) if alive(last.end - 1).is_some() => return None,
            (None, kind)
                if buffer.allocation.in_graph || matches!(kind, MemoryKind::Variable | MemoryKind::Imported) =>
            {
                Some("The address may have another owner by now.")
            }
            (None, _) => None,
        };
        Some(Self { buffer, needed: start..last.end, doubt })
    }

    fn report(&self, visit: &Visit, operand: &Operand, found: &mut Findings) {
        let Self { buffer, needed, doubt } = self;
        found.add((KIND, Severity::error_if(doubt.is_none())), (&visit.site, Some(&buffer.made)), |new| {
            let (call, place) = (visit.site.call(visit.source()), buffer.at(needed.start));
            let (needs, has) = (needed.end - needed.start, buffer.range().end - needed.start);
            let bytes = |bytes| format!("{} bytes", count(bytes));
            let [needs, has] = if size(needs) == size(has) { [needs, has].map(bytes) } else { [needs, has].map(size) };
            let left = if needed.start == buffer.range().start { "" } else { " left" };
            new(format!("{call} needs {needs} at {}, and {place} has {has}{left}.", operand.name))
                .and(doubt.unwrap_or_default())
                .details([layout(operand), format!("It starts in {}.", buffer.label())])
                .call("made by", visit.site)
                .call("allocated by", buffer.made)
                .next(match operand.step {
                    Some(_) => "Check its sizes, its strides and its type. BLAS is column-major: for row-major data, the two factors change places, pointers too.",
                    None => "Check its sizes, its strides and its type against the size that was allocated.",
                })
                .command(format!("dump --filter uses:{}", buffer.allocation))
        });
    }
}

/// `A is f32[64x64], with a leading dimension of 64, in 8 batches that lie 4,096 apart.`
fn layout(operand: &Operand) -> String {
    let Operand { name, step, batches, batch_stride, .. } = *operand;
    if operand.is_indirect {
        return format!("{name} is an array of {} pointers, one for each batch.", count(batches));
    }
    let kind = if operand.sizes.len() == 1 { "an increment" } else { "a leading dimension" };
    let step = step.map(|step| format!(", with {kind} of {step}")).unwrap_or_default();
    let batches = (batches > 1).then(|| format!(", in {} batches that lie {batch_stride} apart", count(batches)));
    format!("{name} is {operand}{step}{}.", batches.unwrap_or_default())
}
