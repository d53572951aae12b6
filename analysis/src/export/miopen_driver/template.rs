//! Fills in the lines of `analysis/data/miopen-driver.txt`, which also has their grammar.

use super::types::type_suffix;
use crate::arguments::Arguments;
use hiptape_formats::api::{Description, Role, Tensor, Type};
use hiptape_formats::bytes::float;
use std::sync::LazyLock;

static LINES: LazyLock<String> =
    LazyLock::new(|| include_str!("../../../data/miopen-driver.txt").replace("\n    ", " "));

pub(super) fn command(arguments: Arguments) -> Option<String> {
    let lines = LINES.lines().filter(|line| !line.starts_with('#')).filter_map(|line| line.split_once(": "));
    let mut own = lines.filter(|(names, _)| names.split(' ').any(|name| name == arguments.function.name));
    own.find_map(|(_, template)| fill(template, arguments))
}

fn fill(template: &str, arguments: Arguments) -> Option<String> {
    let part = |part: &str| match part.split_once('}') {
        Some((field, rest)) => Some(text(field, arguments)? + rest),
        None => Some(part.into()),
    };
    template.split('{').map(part).collect()
}

fn text(field: &str, arguments: Arguments) -> Option<String> {
    if let Some((field, words)) = field.split_once('|') {
        return words.split(',').nth(text(field, arguments)?.parse().ok()?).map(String::from);
    }
    if let Some(name) = field.strip_suffix('?') {
        return Some(u8::from(arguments.word(name).is_some_and(|word| word != 0)).to_string());
    }
    if let Some((name, member)) = field.split_once('.') {
        let description = arguments.description(name)?;
        return Tensor::of(description)
            .and_then(|tensor| of_tensor(&tensor, member))
            .or_else(|| of_descriptor(description, member));
    }
    let (value, inputs) = (arguments.value(field)?, arguments.call.inputs);
    if let Role::Scalar(_) = value.role() {
        return Some(value.scalar(&inputs)?[0].to_string());
    }
    let value = arguments.first(field)?;
    Some(if let Type::Float { .. } = value.ty { float(value.bytes).to_string() } else { value.signed().to_string() })
}

fn of_descriptor(description: Description, member: &str) -> Option<String> {
    if let Some((array, index)) = member.split_once('.') {
        let (numbers, index) = (description.numbers(array), index.parse::<isize>().ok()?);
        return numbers
            .get(if index < 0 { numbers.len().checked_add_signed(index)? } else { index as usize })
            .map(u64::to_string);
    }
    match description.descriptor.members[description.descriptor.position(member)?].ty {
        Type::Float { .. } => description.float(member).map(|number| number.to_string()),
        _ => description.number(member).map(|number| number.to_string()),
    }
}

/// The options for a tensor's dimensions. An operation that has none for depth takes it into the height.
pub(super) fn dimensions(tensor: &Tensor, has_depth: bool) -> Option<String> {
    let dim = |index| tensor.dims.get(index).copied().unwrap_or(1);
    match tensor.dims.len() {
        1..=4 if has_depth => Some(format!("-n {} -c {} -D 0 -H {} -W {}", dim(0), dim(1), dim(2), dim(3))),
        1..=4 => Some(format!("-n {} -c {} -H {} -W {}", dim(0), dim(1), dim(2), dim(3))),
        5 if has_depth => Some(format!("-n {} -c {} -D {} -H {} -W {}", dim(0), dim(1), dim(2), dim(3), dim(4))),
        5 => Some(format!("-n {} -c {} -H {} -W {}", dim(0), dim(1), dim(2).checked_mul(dim(3))?, dim(4))),
        _ => None,
    }
}

fn of_tensor(tensor: &Tensor, member: &str) -> Option<String> {
    let joined = |numbers: &[u64], by| numbers.iter().map(u64::to_string).collect::<Vec<_>>().join(by);
    match member {
        "type" => type_suffix(tensor).map(String::from),
        "layout" => Some(tensor.layout_name().unwrap_or("NCHW").into()),
        "nchw" | "ncdhw" => dimensions(tensor, member == "ncdhw"),
        "shape" => Some(joined(&tensor.dims, "x")),
        "shape4" => {
            let (batch, rest) = tensor.dims.split_at_checked(1)?;
            Some(joined(&[batch, [1; 3].get(rest.len()..)?, rest].concat(), "x"))
        }
        "list" => Some(joined(&tensor.dims, ",")),
        "strided" => Some(format!("{},{}", joined(&tensor.dims, "x"), joined(&tensor.strides, "x"))),
        "ones" => Some(joined(
            &(0..).zip(&tensor.dims).filter(|(_, dim)| **dim == 1).map(|(at, _)| at).collect::<Vec<_>>(),
            ",",
        )),
        "classes" => Some(tensor.dims.last()?.checked_sub(1)?.to_string()),
        _ => None,
    }
}
