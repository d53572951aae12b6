//! The pieces that every kind of clause is made of.

use crate::api::model::Model;
use anyhow::{Context, Result};

pub(super) fn constant(name: &str, model: &Model) -> Result<(String, u64)> {
    Ok((name.into(), *model.constants.get(name).with_context(|| format!("no constant is named {name}"))?))
}

pub(super) fn values(names: &str, model: &Model) -> Result<Vec<u64>> {
    names.split_whitespace().map(|name| Ok(constant(name, model)?.1)).collect()
}

/// `word(operands)` or `word`.
pub(super) fn call_form(text: &str) -> (&str, &str) {
    text.strip_suffix(')').and_then(|text| text.split_once('(')).unwrap_or((text, ""))
}

/// Splits outside brackets, and drops what is blank.
pub(super) fn split(text: &str, separator: char) -> Vec<&str> {
    let (mut depth, mut start) = (0, 0);
    let ends = text.bytes().enumerate().filter_map(|(at, byte)| {
        depth += i32::from(byte == b'(') - i32::from(byte == b')');
        (char::from(byte) == separator && depth == 0).then_some(at)
    });
    let parts = ends.chain([text.len()]).map(|end| text[std::mem::replace(&mut start, end + 1)..end].trim_ascii());
    parts.filter(|part| !part.is_empty()).collect()
}
