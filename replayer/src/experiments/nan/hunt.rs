//! Looks at each operation of one process for new NaNs, and follows them to what the program reads back.

use super::lineage::{Carrier, Event, Lineage};
use super::numbers::{Bytes, Nans, Typing};
use super::plan::{FirstWrites, Plan};
use super::{inputs, wording};
use crate::controller::client::Paused;
use crate::controller::report::{Culprit, NanOrigin};
use crate::experiments::writes::{Part, Writes, Written, read};
use crate::protocol::command::{Move, Operation};
use crate::protocol::difference::Difference;
use crate::protocol::tolerance::Float;
use anyhow::Result;
use hiptape_formats::ids::{Seq, SymbolId};
use hiptape_formats::operations::Element;
use hiptape_formats::signature::Signature;
use hiptape_formats::trace::Trace;
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::rc::Rc;

/// A copy is looked at in pieces of this size.
const PIECE: u64 = 8 << 20;

/// What a kernel's name says.
#[derive(Default)]
struct Kernel {
    name: String,
    floats: Vec<Float>,
}

pub struct Hunt<'a> {
    trace: &'a Trace,
    plan: &'a Plan,
    kernels: FxHashMap<SymbolId, Rc<Kernel>>,
    lineage: Lineage,
    /// By a pointer, the launch that last wrote through it, if that wrote integers.
    integers: FxHashMap<u64, Seq>,
    pub caught: Caught,
}

#[derive(Default)]
pub struct Caught {
    /// The kernels whose NaNs count, in order.
    pub hits: Vec<(Difference, Culprit)>,
    /// Those whose NaNs have no known type, and reached nothing that the program read back.
    pub passed_over: usize,
    /// The first copy that gave the program NaNs which no kernel was seen to make.
    pub unexplained: Option<Seq>,
    /// The first call that gave the program any.
    pub read_back: Option<Seq>,
    pub first_writes: FirstWrites,
}

fn overlap(a: &Range<u64>, b: &Range<u64>) -> Range<u64> {
    a.start.max(b.start)..a.end.min(b.end)
}

fn join(all: &mut Option<Nans>, more: Option<Nans>) {
    match (all.as_mut(), more) {
        (Some(all), Some(more)) if all.float == more.float => {
            (all.addresses.end, all.count) = (more.addresses.end, all.count + more.count)
        }
        (None, more) => *all = more,
        _ => {}
    }
}

impl<'a> Hunt<'a> {
    pub fn new(trace: &'a Trace, plan: &'a Plan) -> Self {
        let (kernels, lineage, integers, caught) = Default::default();
        Self { trace, plan, kernels, lineage, integers, caught }
    }

    pub fn looks_at(&self, operation: &Operation) -> bool {
        operation.seq >= self.plan.search.from
    }

    pub fn is_over(&self) -> bool {
        self.lineage.first.is_some() && !self.plan.search.lists_all
    }

    pub fn end(mut self) -> Caught {
        for Event { culprit, difference, counts, .. } in self.lineage.events {
            let is_wanted = self.caught.hits.is_empty() || self.plan.search.lists_all;
            self.caught.passed_over += usize::from(is_wanted && difference.is_some() && !counts);
            self.caught.hits.extend(difference.filter(|_| counts).map(|difference| (difference, culprit)));
        }
        self.caught
    }

    fn kernel(&mut self, operation: &Operation) -> Rc<Kernel> {
        let symbol = operation.kernels[0].filter(|_| !operation.is_whole_graph);
        let Some((id, symbol)) = symbol.and_then(|id| Some((id, self.trace.facts.symbols.get(&id)?))) else {
            let name = if operation.is_whole_graph { "a graph" } else { "a kernel" };
            return Rc::new(Kernel { name: name.into(), ..Kernel::default() });
        };
        let named = || {
            let signature = Signature::of(&symbol.name);
            let floats = signature.elements().filter_map(Float::of).collect();
            Rc::new(Kernel { name: signature.untyped_name().into(), floats })
        };
        self.kernels.entry(id).or_insert_with(named).clone()
    }

    /// Notes the new memory that a kernel wrote, or shows it as written where that changed no byte.
    fn weigh_fill(&mut self, operation: &Operation, written: &mut Written) {
        let (key, start, fill) = ((operation.seq, operation.described_by), written.part.start, self.plan.sought.fill);
        if self.plan.sought.is_in_the_fill() {
            let known = self.plan.first_writes.get(&key).into_iter().flat_map(|it| it.within(written.range()));
            for range in known.collect::<Vec<_>>() {
                let (offsets, old) = ((range.start - start) as usize..(range.end - start) as usize, &written.changed);
                written.part.before[offsets.clone()].fill(0);
                written.changed =
                    if old.is_empty() { offsets } else { old.start.min(offsets.start)..old.end.max(offsets.end) };
            }
            return;
        }
        let (first, end) = (written.changed.start & !1, written.changed.end.next_multiple_of(2));
        let pairs = written.part.before.chunks(2).zip(written.after.chunks(2)).enumerate();
        let is_first = |(_, (old, new)): &(usize, (&[u8], &[u8]))| *old == [fill; 2] && old != new;
        let mut runs = Vec::<Range<u64>>::new();
        for at in pairs.take(end / 2).skip(first / 2).filter(is_first).map(|(index, _)| start + 2 * index as u64) {
            match runs.last_mut() {
                Some(run) if run.end == at => run.end += 2,
                _ => runs.push(at..at + 2),
            }
        }
        if !runs.is_empty() {
            self.caught.first_writes.entry(key).or_default().extend(runs);
        }
    }

    /// In bytes of no known type. Those that a kernel's name mentions go first.
    fn guess(&self, bytes: Bytes, named: &[Float]) -> Option<Nans> {
        let (sought, assumed) = (self.plan.sought, self.plan.search.float);
        let mut floats = Float::ALL;
        floats.sort_by_key(|float| !named.contains(float));
        floats.into_iter().find_map(|float| match assumed {
            _ if named.contains(&float) => sought.find(bytes, float, Typing::Guessed),
            None => sought.find(bytes, float, Typing::Guessed),
            Some(assumed) if assumed == float && named.is_empty() => sought.find(bytes, float, Typing::Assumed),
            Some(assumed) => sought.find(bytes, float, Typing::Guessed).filter(|_| assumed == float),
        })
    }

    /// A buffer's new NaNs, and whether their type is sure.
    fn new_in(&self, written: &Written, given: Option<Element>, kernel: &Kernel) -> Option<(Nans, bool)> {
        let Written { part, after, changed, beyond } = written;
        let given = match given {
            Some(element) => Some(Float::of(element)?),
            None => None,
        };
        let find = |bytes: Bytes, typing| match given {
            Some(float) => self.plan.sought.find(bytes, float, typing),
            None => self.guess(bytes, &kernel.floats),
        };
        let offsets = changed.start.saturating_sub(7)..(changed.end + 7).min(after.len());
        let (address, before) = (part.start + offsets.start as u64, Some(&part.before[offsets.clone()]));
        let mut nans = find(Bytes { address, now: &after[offsets], before }, Typing::Given);
        // What lies beyond may be another buffer, with another type and NaNs of its own.
        for (address, now) in beyond {
            let more = find(Bytes { address: *address, now, before: None }, Typing::Guessed);
            join(&mut nans, more.filter(|more| self.lineage.overlapping(more.addresses.clone()).is_empty()));
        }
        let is_sure =
            |it: &Nans| given.is_some() || kernel.floats.contains(&it.float) || self.plan.search.float.is_some();
        nans.map(|nans| (is_sure(&nans), nans)).map(|(is_sure, nans)| (nans, is_sure))
    }

    /// The events whose NaNs a kernel can have read through a pointer. Those that it overwrote are forgotten.
    fn handed_in(&mut self, written: &Written, parents: &mut Vec<usize>) {
        let (range, changed, pointer) = (written.range(), written.changed_addresses(), written.part.pointer.address);
        for (start, Carrier { nans, event }) in self.lineage.overlapping(range.clone()) {
            let seen = overlap(&nans.addresses, &range);
            let offsets = |range: &Range<u64>| {
                (range.start - written.part.start) as usize..(range.end - written.part.start) as usize
            };
            let is_in = |range: &Range<u64>, bytes: &[u8]| {
                !range.is_empty() && self.plan.sought.is_any_in(nans.float, range.start, &bytes[offsets(range)])
            };
            if seen == nans.addresses && !is_in(&seen, &written.after) {
                self.lineage.forget(start);
                continue;
            }
            // A pool hands a block out again, with old NaNs behind the new buffer's end.
            let size = nans.float.size() as u64;
            let near = overlap(&seen, &(changed.start.saturating_sub(2 * size)..changed.end + 2 * size));
            let has_stayed = || {
                let numbers = (near.start.next_multiple_of(size)..near.end).step_by(size as usize);
                let mut numbers = numbers.map(|at| at..(at + size).min(near.end));
                numbers.any(|number| is_in(&number, &written.part.before) && is_in(&number, &written.after))
            };
            let is_its = written.part.tensor.is_some() || (start..nans.addresses.end).contains(&pointer);
            parents.extend((is_its && (changed.is_empty() || has_stayed())).then_some(event));
        }
    }

    /// A pool hands out a block with its last tenant's bytes, and a small negative integer is a NaN as a float.
    fn follow_leftovers(&mut self, kernel: &Kernel, launch: &Culprit, written: &Written) {
        let (part, pointer) = (&written.part, written.part.pointer.address);
        let Some(element) = part.pointer.element.as_deref().and_then(Element::named) else { return };
        let Some(float) = Float::of(element) else {
            self.integers.extend((!written.changed.is_empty()).then_some((pointer, launch.seq)));
            return;
        };
        let Some(writer) = self.integers.remove(&pointer) else { return };
        let Some(nans) = inputs::lasting_nans(written, float, self.plan.sought) else { return };
        let difference = wording::leftovers(&kernel.name, part, &nans, writer);
        let (kernel, nan_origin) = (Some(kernel.name.clone()), Some(NanOrigin::Leftover(writer)));
        let difference = Some(Difference { seq: launch.seq, ..difference });
        let culprit = Culprit { kernel, nan_origin, ..launch.clone() };
        let event = self.lineage.add(Event { culprit, difference, parents: Vec::new(), counts: false });
        self.lineage.carry(pointer, Carrier { nans, event });
    }

    /// `culprit` stands for the operation.
    pub fn after_kernel(&mut self, operation: &Operation, culprit: Culprit, all: &mut [Written], writes: &Writes) {
        let (kernel, mut parents, mut found) = (self.kernel(operation), Vec::new(), Vec::new());
        for written in all.iter_mut() {
            self.weigh_fill(operation, written);
            if self.plan.search.must_be_read {
                self.follow_leftovers(&kernel, &culprit, written);
            }
            self.handed_in(written, &mut parents);
        }
        for written in all.iter().filter(|written| !written.changed.is_empty()) {
            let part = &written.part;
            // Kernels move floats as unsigned or short integers, and keep bf16 in them.
            let declared = part.pointer.element.as_deref().and_then(Element::named);
            let declared = declared.filter(|it| it.is_float() || it.is_signed_integer() && it.bits >= 32);
            let described = writes.clues.described(operation.described_by, part.pointer.address);
            let given = part.tensor.as_ref().and_then(|tensor| tensor.element).or(declared).or(described);
            found.extend(self.new_in(written, given, &kernel).map(|(nans, is_sure)| (part, nans, is_sure)));
        }
        // The program reads host memory with no copy.
        let counts = |(part, _, is_sure): &(&Part, Nans, bool)| *is_sure || part.extent.kind.is_shared();
        let Some(best @ (part, nans, _)) = found.iter().min_by_key(|it| (!counts(it), it.0.pointer.argument)) else {
            return;
        };
        let source = parents.iter().min().map(|&parent| match &self.lineage.events[parent].culprit {
            Culprit { seq, kernel: None, .. } => NanOrigin::Upload(*seq),
            Culprit { seq, .. } => NanOrigin::Kernel(*seq),
        });
        let origin = source.unwrap_or_else(|| match nans.bits == self.plan.sought.filled(nans.float) {
            true => NanOrigin::Unwritten,
            false => NanOrigin::Computed(inputs::remarks(all, part, nans, self.trace, operation)),
        });
        let among = self.plan.search.among.as_ref();
        let difference = among
            .is_none_or(|among| among.contains(&(operation.seq, operation.node)))
            .then(|| Difference { seq: operation.seq, ..wording::difference(&kernel.name, part, nans, &origin) });
        let culprit = Culprit {
            kernel: Some(kernel.name.clone()),
            allocated_by: part.tensor.as_ref().map(|tensor| tensor.made_by),
            tensor: part.tensor.as_ref().and_then(|tensor| tensor.form()),
            nan_origin: Some(origin),
            ..culprit
        };
        let event = self.lineage.add(Event { culprit, difference, parents, counts: false });
        let is_read = part.extent.kind.is_shared();
        self.caught.read_back = self.caught.read_back.or(is_read.then_some(operation.seq));
        if is_read || counts(best) && !self.plan.search.must_be_read {
            self.lineage.confirm(event);
        }
        for (part, nans, _) in found {
            let start = part.tensor.as_ref().map_or(part.pointer.address, |tensor| tensor.address);
            self.lineage.carry(start.min(nans.addresses.start), Carrier { nans, event });
        }
    }

    fn in_copy(&self, range: Range<u64>, worker: &mut Paused) -> Result<Option<Nans>> {
        let mut nans = None;
        for address in range.clone().step_by(PIECE as usize) {
            let now = &read(worker, address..range.end.min(address + PIECE))?;
            join(&mut nans, self.guess(Bytes { address, now, before: None }, &[]));
        }
        Ok(nans)
    }

    /// Follows NaNs through a copy or a fill that has finished.
    pub fn after_move(&mut self, seq: Seq, moved: &Move, worker: &mut Paused) -> Result<()> {
        let mut carried = Vec::new();
        self.integers.remove(&moved.to.start);
        for (_, carrier) in self.lineage.overlapping(moved.from.clone()) {
            let copied = overlap(&carrier.nans.addresses, &moved.from);
            if !copied.is_empty()
                && self.plan.sought.is_any_in(carrier.nans.float, copied.start, &read(worker, copied.clone())?)
            {
                carried.push((copied, carrier));
            }
        }
        for (start, old) in self.lineage.overlapping(moved.to.clone()) {
            if overlap(&old.nans.addresses, &moved.to) == old.nans.addresses {
                self.lineage.forget(start);
            }
        }
        if moved.is_read_back {
            carried.iter().for_each(|(_, carrier)| self.lineage.confirm(carrier.event));
            let is_first = carried.is_empty() && self.caught.unexplained.is_none();
            if is_first && self.in_copy(moved.from.clone(), worker)?.is_some() {
                self.caught.unexplained = Some(seq);
            }
            let has_nans = !carried.is_empty() || self.caught.unexplained == Some(seq);
            self.caught.read_back = self.caught.read_back.or(has_nans.then_some(seq));
        } else if moved.is_upload {
            if let Some(nans) = self.in_copy(moved.to.clone(), worker)? {
                let culprit = Culprit { seq, ..Culprit::default() };
                let event = self.lineage.add(Event { culprit, difference: None, parents: Vec::new(), counts: false });
                self.lineage.carry(moved.to.start, Carrier { nans, event });
            }
        } else if let Some((_, carrier)) = carried.into_iter().min_by_key(|(_, carrier)| carrier.event) {
            let nans = Nans { addresses: moved.to.clone(), ..carrier.nans };
            if !moved.to.is_empty() {
                self.lineage.carry(moved.to.start, Carrier { nans, ..carrier });
            }
        }
        Ok(())
    }
}
