//! Reads the clauses of a `handle` line, and those that say what a call sets in a descriptor.

use super::syntax::{call_form, split};
use super::{expr, syntax};
use crate::api::descriptor::{Accessor, Descriptor, Member, Operand, Setting};
use crate::api::link::parse_type;
use crate::api::model::{Field, Model};
use crate::api::types::Type;
use anyhow::{Context, Result, bail, ensure};

/// Takes a clause of the form `gets FUNCTION(OPERANDS)` or `sets FUNCTION(OPERANDS)`, or `has(NAME TYPE INITIAL ATTRIBUTE)`.
pub(super) fn note(descriptor: &mut Descriptor, clause: &str, model: &Model) -> Result<()> {
    if let ("has", words) = call_form(clause) {
        descriptor.members.push(followed(&split(words, ' '), model)?);
        return Ok(());
    }
    let (verb, (name, operands)) =
        clause.split_once(' ').map(|(verb, call)| (verb, call_form(call))).unwrap_or_default();
    let function = model.function_named(name).with_context(|| format!("no function is named {name}"))?;
    let (params, operands) = (model.declared_params(function), split(operands, ','));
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

fn followed(words: &[&str], model: &Model) -> Result<Member> {
    let [name, ty, initial, attribute @ ..] = words else { bail!("a member has a name, a type and a first value") };
    let number = |text: &str| text.parse().or_else(|_| syntax::constant(text, model).map(|(_, value)| value));
    let (ty, attribute) = (parse_type(model, ty)?, attribute.first().map(|name| number(name)).transpose()?);
    ensure!((1..=8).contains(&model.size_of(&ty)), "{name} is no number");
    let initial = (*initial != "_").then(|| number(initial)).transpose()?;
    Ok(Member { name: name.to_string(), size: model.size_of(&ty), ty, count: None, initial, attribute })
}

/// Takes `sets(MEMBER, VALUE)`, `sets_attribute(WHICH, BUFFER)` or `sets_all(SOURCE)`.
pub(super) fn setting(clause: &str, params: &[Field], model: &Model) -> Result<Setting> {
    let ((word, operands), expr) = (call_form(clause), |text| expr::parse(text, params, model));
    Ok(match (word, &split(operands, ',')[..]) {
        ("sets", [name, value]) => Setting::Member { name: name.to_string(), value: expr(value)? },
        ("sets_attribute", [which, buffer]) => Setting::Attribute { which: expr(which)?, buffer: expr(buffer)? },
        ("sets_all", [source]) => Setting::All(expr(source)?),
        _ => bail!("`{clause}` has too many operands, or too few"),
    })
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
            let (name, ty, size) = (name.into(), (**to).clone(), model.size_of(to));
            descriptor.members.push(Member { name, ty, size, count, initial: None, attribute: None });
            Operand::Place(descriptor.members.len() - 1)
        }
        _ => bail!("no getter gives {name}"),
    })
}
