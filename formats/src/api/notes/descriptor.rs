//! Reads the clauses of a `handle` line.

use super::syntax::{call_form, split};
use crate::api::descriptor::{Accessor, Descriptor, Member, Operand};
use crate::api::model::Model;
use crate::api::types::Type;
use anyhow::{Context, Result, bail, ensure};

/// Takes a clause of the form `gets FUNCTION(OPERANDS)` or `sets FUNCTION(OPERANDS)`.
pub(super) fn note(descriptor: &mut Descriptor, clause: &str, model: &Model) -> Result<()> {
    let (verb, (name, operands)) =
        clause.split_once(' ').map(|(verb, call)| (verb, call_form(call))).unwrap_or_default();
    let function = model.function_named(name).with_context(|| format!("no function is named {name}"))?;
    let (params, operands) = (&model[function].params, split(operands, ','));
    ensure!(params.len() == operands.len(), "{name} has {} parameters", params.len());
    let operands = params.iter().zip(operands).map(|(param, text)| operand(descriptor, text, &param.ty, model));
    let accessor = Accessor { function, operands: operands.collect::<Result<_>>()? };
    match verb {
        "gets" => descriptor.getters.push(accessor),
        "sets" => descriptor.setters.push(accessor),
        _ => bail!("`{verb}` means nothing"),
    }
    Ok(())
}

fn operand(descriptor: &mut Descriptor, text: &str, ty: &Type, model: &Model) -> Result<Operand> {
    let (name, count) = text.strip_suffix(']').and_then(|text| text.split_once('[')).unwrap_or((text, ""));
    Ok(match (name, descriptor.position(name), ty) {
        ("this", ..) => Operand::Handle,
        ("_", ..) => Operand::Scratch,
        (_, Some(member), Type::Pointer { .. }) => Operand::Place(member),
        (_, Some(member), _) => Operand::Value(member),
        _ if let Ok(number) = name.parse() => Operand::Number(number),
        (_, None, Type::Pointer { to, .. }) if model.size_of(to) <= 8 => {
            let count = descriptor.position(count);
            descriptor.members.push(Member { name: name.into(), ty: (**to).clone(), size: model.size_of(to), count });
            Operand::Place(descriptor.members.len() - 1)
        }
        _ => bail!("no getter gives {name}"),
    })
}
