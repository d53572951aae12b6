//! What a kernel's buffers held before it, at the elements where it then left NaNs.

use super::numbers::{Bytes, Nans, Sought, Typing};
use crate::experiments::writes::{Part, Written};
use crate::protocol::command::Operation;
use crate::protocol::tolerance::Float;
use hiptape_formats::operations::Element;
use hiptape_formats::trace::{SymbolKind, Trace};

/// So many elements of each sort are looked at.
const SAMPLE: usize = 64;

type Test = fn(f64) -> bool;

/// The values from which arithmetic makes a NaN.
const SORTS: [(&str, Test); 4] =
    [("a NaN", f64::is_nan), ("infinite", f64::is_infinite), ("0", |it| it == 0.0), ("negative", |it| it < 0.0)];

/// The numbers from a part's pointer on. `bytes` are the part's, before or after.
fn numbers<'a>(part: &Part, bytes: &'a [u8], float: Float) -> impl Iterator<Item = f64> + Clone + use<'a> {
    let start = part.pointer.address.saturating_sub(part.start) as usize;
    bytes.get(start..).unwrap_or_default().chunks_exact(float.size()).map(move |number| float.value(number))
}

/// The run of NaNs at a pointer that were there both before and after the kernel.
pub fn lasting_nans(written: &Written, float: Float, sought: Sought) -> Option<Nans> {
    let (part, address) = (&written.part, written.part.pointer.address);
    let both = numbers(part, &part.before, float).zip(numbers(part, &written.after, float));
    let len = both.take_while(|(old, new)| old.is_nan() && new.is_nan()).count() * float.size();
    let now = written.after.get(address.checked_sub(part.start)? as usize..)?.get(..len)?;
    sought.find(Bytes { address, now, before: None }, float, Typing::Given)
}

/// A sentence for each input that is of one sort at each of the NaNs. `output` is the part that has those.
pub fn remarks(all: &[Written], output: &Part, nans: &Nans, trace: &Trace, operation: &Operation) -> Vec<String> {
    let own = all.iter().find(|written| std::ptr::eq(&written.part, output));
    let Some(own) = own.filter(|_| nans.addresses.start >= output.pointer.address) else { return Vec::new() };
    let index_of = |address: u64| (address - output.pointer.address) as usize / nans.float.size();
    let results = numbers(output, &own.after, nans.float).enumerate().take(index_of(nans.addresses.end));
    let places: Vec<_> = (results.skip(index_of(nans.addresses.start)))
        .filter_map(|(index, result)| result.is_nan().then_some(index))
        .take(SAMPLE)
        .collect();
    let remark = |written: &Written| {
        let part = &written.part;
        // What an output held before says nothing, unless the kernel works in place.
        let uses = operation.pointers.iter().filter(|it| it.address == part.pointer.address).count();
        (written.changed.is_empty() || uses > 1 || all.len() == 1).then_some(())?;
        let declared = part.pointer.element.as_deref().and_then(Element::named);
        let given = part.tensor.as_ref().and_then(|tensor| tensor.element).or(declared);
        let float = given.map_or(Some(nans.float), Float::of)?;
        let values: Vec<_> =
            places.iter().map(|&index| numbers(part, &part.before, float).nth(index)).collect::<Option<_>>()?;
        let first = *values.first()?;
        let (sort, _) = SORTS.into_iter().find(|(_, is_of_sort)| values.iter().all(|value| is_of_sort(*value)))?;
        let shown = match nans.count {
            _ if !first.is_normal() => String::new(),
            1 => format!(": {}", first as f32),
            _ => format!(", and the first is {}", first as f32),
        };
        let elements = match nans.count {
            1 => "At that element".into(),
            count if count > places.len() as u64 => format!("At the first {} of those elements", places.len()),
            _ => "At each of those elements".into(),
        };
        Some(format!("{elements}, {} was {sort}{shown}.", name_of_input(part, trace, operation)))
    };
    all.iter().filter_map(remark).collect()
}

/// `its argument 2 (dev1+0x200)`
fn name_of_input(part: &Part, trace: &Trace, operation: &Operation) -> String {
    let place = format!("{}+{:#x}", part.extent.name, part.pointer.address - part.extent.base);
    let number = operation.kernels[0].and_then(|id| match &trace.facts.symbols.get(&id)?.kind {
        SymbolKind::Kernel { args } => args.as_ref()?.iter().position(|it| it.range().contains(&part.pointer.argument)),
        _ => None,
    });
    number.map_or(format!("its input at {place}"), |index| format!("its argument {} ({place})", index + 1))
}
