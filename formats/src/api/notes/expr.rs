//! Reads an expression.

use crate::api::expr::Expr;
use crate::api::model::{Field, Model};
use crate::api::types::Type;
use anyhow::{Context, Result, bail, ensure};

/// Operators have a space on each side, which tells a product from a `*` that follows a pointer.
pub(super) fn parse(text: &str, scope: &[Field], model: &Model) -> Result<Expr> {
    let parts = |operator| text.split(operator).map(|part| parse(part, scope, model)).collect::<Result<_>>();
    if !text.contains(' ') {
        parse_operand(text, scope, model)
    } else if let Some(name) = text.strip_prefix("bits_of ") {
        let Expr::Place { offset, then, size, .. } = parse(name, scope, model)? else { bail!("{name} has no sign") };
        Ok(Expr::Place { offset, then, size, signed: false })
    } else if let Some((array, count)) = text.split_once(" summed ") {
        Ok(Expr::Summed(Box::new([parse(array, scope, model)?, parse(count, scope, model)?])))
    } else if text.contains(" min ") {
        Ok(Expr::Min(parts(" min ")?))
    } else if text.contains(" + ") {
        Ok(Expr::Sum(parts(" + ")?))
    } else if text.contains(" * ") {
        Ok(Expr::Product(parts(" * ")?))
    } else if let Some(((first, second), by)) =
        text.split_once(" by ").and_then(|(a, b)| a.split_once(" or ").zip(Some(b)))
    {
        let [first, second, by] = [first, second, by].map(|part| parse(part, scope, model));
        Ok(Expr::Either(Box::new([first?, second?, by?])))
    } else {
        bail!("`{text}` has no operator")
    }
}

fn parse_operand(text: &str, scope: &[Field], model: &Model) -> Result<Expr> {
    if let Some(array) = text.strip_suffix("[]") {
        Ok(Expr::SameIndex(Box::new(parse(array, scope, model)?)))
    } else if text == "found_size" {
        Ok(Expr::FoundSize)
    } else if let Some(number) = text.parse().ok().or_else(|| model.constants.get(text).copied()) {
        Ok(Expr::Number(number))
    } else {
        parse_place(text, scope, model).with_context(|| format!("in `{text}`"))
    }
}

fn parse_place(text: &str, scope: &[Field], model: &Model) -> Result<Expr> {
    let mut names = text.trim_start_matches('*').split('.');
    let (offset, mut ty) = member(scope, names.next().unwrap_or_default(), model)?;
    if let (Type::Handle(handle), Some(name)) = (ty, names.clone().next()) {
        let descriptor = model.descriptors.get(handle).context("its contents are not described")?;
        let member = descriptor.position(name).with_context(|| format!("nothing is named {name}"))?;
        let (index, size) = (names.nth(1).map_or(Ok(0), str::parse::<usize>)?, descriptor.members[member].size);
        return Ok(Expr::Described { offset, member, bytes: index * size..(index + 1) * size });
    }
    let mut offsets = vec![offset];
    // `None` stands for the leading `*`, which applies last.
    for name in names.map(Some).chain(text.starts_with('*').then_some(None)) {
        if let Type::Pointer { to, .. } = ty {
            offsets.push(0);
            ty = to;
        } else {
            ensure!(name.is_some(), "it is no pointer");
        }
        if let Some(name) = name {
            let Type::Struct(id) = ty else { bail!("{name} is asked of something that is no struct") };
            let (offset, member_type) = member(&model[*id].fields, name, model)?;
            *offsets.last_mut().expect("starts with one") += offset;
            ty = member_type;
        }
    }
    ensure!(!matches!(ty, Type::Void | Type::Struct(_) | Type::Array { .. }), "it is no number");
    let signed = matches!(ty, Type::Int { signed: true, .. });
    Ok(Expr::Place { offset: offsets.remove(0), then: offsets, size: model.size_of(ty), signed })
}

/// Finds a member by name, also inside anonymous members.
fn member<'a>(fields: &'a [Field], name: &str, model: &'a Model) -> Result<(usize, &'a Type)> {
    let find = |field: &'a Field| match &field.ty {
        Type::Struct(id) if field.name.is_empty() => {
            member(&model[*id].fields, name, model).ok().map(|(offset, ty)| (field.offset + offset, ty))
        }
        ty => (field.name == name).then_some((field.offset, ty)),
    };
    fields.iter().find_map(find).with_context(|| format!("nothing is named {name}"))
}
