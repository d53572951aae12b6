//! What the compiler's metadata and a kernel's signature say of its pointers, where its code cannot be followed.
//!
//! A kernel can cast `const` away. So a signature only suggests what it does, and never rules a write out.

use crate::uses::{Deed, Shift, Uses};
use hiptape_formats::code::{KernelArg, KernelNotes};
use hiptape_formats::signature::Signature;
use hiptape_formats::trace::{Symbol, SymbolKind};

pub fn fill_in(uses: &mut Uses, symbol: &Symbol, notes: Option<&KernelNotes>) {
    let (SymbolKind::Kernel { args: Some(args) }, false) = (&symbol.kind, uses.is_complete) else { return };
    let signature = Some(Signature::of(&symbol.name)).filter(|signature| signature.params.len() == args.len());
    let suggested = signature.as_ref().map(|signature| suggested_by(signature, args)).unwrap_or_default();
    let is_float =
        |index: usize| signature.as_ref().is_some_and(|it| ["float", "double"].contains(&&*it.params[index]));
    // Any whole number may be an offset.
    let numbers = args.iter().enumerate().filter(|(index, arg)| !arg.is_pointer() && !is_float(*index));
    let shift = numbers.fold(Shift::PRESUMED, |shift, (_, arg)| shift.plus(Shift::of_argument(arg.offset)));
    for (offset, found) in &mut uses.pointers {
        let is_read_only = notes.is_some_and(|notes| notes.read_only.contains(offset));
        let deed = match notes {
            _ if found.deeds().next().is_some() => continue,
            _ if is_read_only => Some(Deed::Reads),
            Some(notes) if notes.write_only.contains(offset) => Some(Deed::Writes),
            _ => suggested.iter().find(|(own, _)| own == offset).map(|(_, deed)| *deed),
        };
        found.may_write &= !is_read_only;
        deed.into_iter().for_each(|deed| found.add(deed, shift));
    }
}

/// A pointer without `const` is taken for an output only if the author marks inputs, or if nothing else could be one.
fn suggested_by(signature: &Signature, args: &[KernelArg]) -> Vec<(u32, Deed)> {
    let params = || args.iter().zip(&signature.params).zip(signature.points_to_const());
    let pointers = || params().filter(|((arg, _), _)| arg.is_pointer());
    let candidates = params().filter(|((arg, ty), _)| arg.is_pointer() || !Signature::is_scalar(ty)).count();
    let tells_outputs = candidates == 1 || pointers().any(|(_, is_const)| is_const);
    let plain = pointers().filter(|((_, ty), _)| !ty.contains("volatile"));
    let deed = |is_const: bool| if !is_const && tells_outputs { Deed::Writes } else { Deed::Reads };
    plain.map(|((arg, _), is_const)| (arg.offset, deed(is_const))).collect()
}
