//! Clears the program's data from its calls: the contents of buffers, and what travels outside them.

use hiptape_formats::api::{Action, Model, Role, Type, Value};
use hiptape_formats::ids::SymbolId;
use hiptape_formats::ranges::Ranges;
use hiptape_formats::rewrite::Draft;
use hiptape_formats::signature::Signature;
use hiptape_formats::trace::{Block, Call, Content, SymbolKind, Trace};
use hiptape_state::pointers;
use rustc_hash::FxHashMap;
use std::ops::Range;

pub(super) struct Clearer<'a> {
    trace: &'a Trace,
    /// Every address that an allocation has had. Those are no secret, and the doctor follows them.
    allocated: Ranges,
    /// Where each kernel's pointers and numbers lie among its arguments.
    scalars: FxHashMap<SymbolId, Vec<Range<usize>>>,
}

impl<'a> Clearer<'a> {
    pub fn new(trace: &'a Trace) -> Self {
        Self { trace, allocated: Ranges::default(), scalars: FxHashMap::default() }
    }

    /// Calls must come in their order.
    pub fn clear(&mut self, call: Call, draft: &mut Draft) {
        let (trace, model, memory) = (self.trace, &self.trace.model, call.memory());
        let function = &model[call.function];
        model.for_each_action(function, call.args, &memory, &|_| 1, &mut |_, action| {
            if let Action::Allocates { address, size, .. } = action {
                self.allocated.insert(address..address.saturating_add(size));
            }
        });
        // By the address and the size of each block that is described: what it keeps.
        let (mut kept, mut kernels) = (FxHashMap::<_, Vec<Range<usize>>>::default(), FxHashMap::default());
        model.for_each_reference(function, call.args, &memory, &mut |value, _| match value.role() {
            Role::KernelParams { kernel } | Role::KernelExtra { kernel } => {
                let kernel = kernel.eval(value.scope, &memory).and_then(|kernel| call.inputs.symbol(kernel));
                kernels.insert(value.word(), kernel);
            }
            Role::Points { .. } => {
                for block in [call.inputs, call.outputs()].iter().filter_map(|blocks| blocks.pointee(value.word())) {
                    let kept = kept.entry((value.word(), block.len())).or_default();
                    match value.ty {
                        _ if value.meaning.is_data => {}
                        Type::Pointer { to, .. } if matches!(**to, Type::Struct(_)) => {
                            value.pointees(block).for_each(|element| members_in_use(element, kept));
                        }
                        _ => kept.push(0..block.len()),
                    }
                }
            }
            // A result, such as a dot product.
            Role::Scalar(scalar) if scalar.is_written => {
                let blocks = [call.inputs, call.outputs()].map(|blocks| blocks.pointee(value.word()));
                kept.extend(blocks.into_iter().flatten().map(|block| ((value.word(), block.len()), Vec::new())));
            }
            _ => {}
        });
        let is_known = Model::builtin().function_named(&function.name).is_some();
        draft.edit_blocks(|Block { address, content }, out| match content {
            Content::KernelArgs(bytes) => {
                let kernel = kernels.get(&address).copied().flatten();
                let scalars = kernel.map(|kernel| self.scalars.entry(kernel).or_insert_with(|| scalars(trace, kernel)));
                let pointers = pointers::packed(bytes).filter(|(_, it)| self.allocated.find(*it).is_some());
                let kept = scalars.iter().flat_map(|scalars| scalars.iter().cloned());
                out.push(address, Content::KernelArgs(&only(bytes, kept.chain(pointers.map(|(at, _)| at..at + 8)))));
            }
            Content::Pointee(_) if !is_known => {}
            _ if content.is_about_buffers() => {}
            Content::Pointee(bytes) => match kept.get(&(address, bytes.len())) {
                Some(kept) => out.push(address, Content::Pointee(&only(bytes, kept.iter().cloned()))),
                None => out.push(address, content),
            },
            _ => out.push(address, content),
        });
    }
}

fn only(bytes: &[u8], kept: impl Iterator<Item = Range<usize>>) -> Vec<u8> {
    let mut cleared = vec![0; bytes.len()];
    for range in kept.filter(|range| range.end <= bytes.len()) {
        cleared[range.clone()].copy_from_slice(&bytes[range]);
    }
    cleared
}

/// Padding, and the rest of a union, hold whatever lay on the program's stack.
fn members_in_use(value: Value, ranges: &mut Vec<Range<usize>>) {
    match value.ty {
        Type::Struct(_) => value.members().for_each(|(_, member)| members_in_use(member, ranges)),
        Type::Array { of, .. } if matches!(**of, Type::Struct(_)) => {
            value.elements().for_each(|element| members_in_use(element, ranges));
        }
        _ => ranges.push(value.offset..value.offset + value.bytes.len()),
    }
}

/// A kernel with a C name does not say whether an argument of up to eight bytes is a struct. It counts as a number.
fn scalars(trace: &Trace, kernel: SymbolId) -> Vec<Range<usize>> {
    let Some(symbol) = trace.facts.symbols.get(&kernel) else { return Vec::new() };
    let SymbolKind::Kernel { args: Some(args) } = &symbol.kind else { return Vec::new() };
    let types = Signature::of(&symbol.name).params;
    let is_scalar = |ty: &String| Signature::is_scalar(ty);
    // The compiler drops or splits some parameters, and the types then belong to other arguments.
    let is_number = |index: usize| {
        if types.len() == args.len() { is_scalar(&types[index]) } else { types.iter().all(is_scalar) }
    };
    let kept = args
        .iter()
        .enumerate()
        .filter(|(index, arg)| arg.is_pointer() || matches!(arg.size, 1 | 2 | 4 | 8) && is_number(*index));
    kept.map(|(_, arg)| arg.range()).collect()
}
