//! Reads the operands of `needs`, `keeps` and `takes_workspace`.

use super::syntax::split;
use crate::api::model::{Function, Model};
use crate::api::need::{Need, QueryOperand};
use crate::api::types::Type;
use anyhow::{Context, Result, bail};

/// `POINTER, SIZE, QUERY` and then `PARAMETER=VALUE` for each of the query's parameters that the call has under
/// another name, or not at all. `?` is the answer, which is otherwise the query's first size.
pub(super) fn parse(text: &str, is_kept: bool, function: &Function, model: &Model) -> Result<Need> {
    let [pointer, size, query, ref given @ ..] = split(text, ',')[..] else { bail!("it takes three operands") };
    let position = |name: &str| function.params.iter().position(|param| param.name == name);
    let query = model.function_named(query).with_context(|| format!("no function is named {query}"))?;
    let mut is_answered = given.iter().any(|pair| pair.ends_with('?'));
    let mut operand = |name: &str, ty: &Type| {
        let value = given.iter().find_map(|pair| pair.strip_prefix(name)?.strip_prefix('=')).unwrap_or(name);
        let number = value.parse().ok().or_else(|| model.constants.get(value).copied());
        Ok(match ty {
            _ if value == "?" => QueryOperand::Answer,
            Type::Pointer { to, constant: false } if matches!(**to, Type::Int { size: 8, .. }) => {
                if std::mem::replace(&mut is_answered, true) { QueryOperand::Unused } else { QueryOperand::Answer }
            }
            _ => (position(value).map(QueryOperand::Argument).or(number.map(QueryOperand::Number)))
                .with_context(|| format!("nothing is named {value}"))?,
        })
    };
    let operands = model[query].params.iter().map(|param| operand(&param.name, &param.ty)).collect::<Result<_>>()?;
    let [pointer, size] = workspace(&[pointer, size], function)?;
    Ok(Need { pointer, size, is_kept, query, operands })
}

/// The indices of the parameters `POINTER, SIZE`.
pub(super) fn workspace(names: &[&str], function: &Function) -> Result<[usize; 2]> {
    let [pointer, size] = names else { bail!("it takes two operands") };
    let position = |name: &str| {
        function.params.iter().position(|param| param.name == name).with_context(|| format!("nothing is named {name}"))
    };
    Ok([position(pointer)?, position(size)?])
}
