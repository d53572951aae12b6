//! A workspace that a call is given, and the function that tells how large it must be.

use super::notes::split;
use super::{Function, Model, Type};
use crate::bytes::word;
use crate::ids::FunctionId;
use anyhow::{Context, Result, bail};

#[derive(Clone, Debug)]
pub struct Need {
    /// The indices of the parameters that give the workspace and its size.
    pub pointer: usize,
    pub size: usize,
    /// It carries data from one call to the next.
    pub is_kept: bool,
    pub query: FunctionId,
    /// One for each of the query's parameters.
    pub operands: Vec<QueryOperand>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum QueryOperand {
    /// The call's own argument, by its index.
    Argument(usize),
    Number(u64),
    /// Where the size goes.
    Answer,
    /// Where another size goes.
    Unused,
}

impl Need {
    /// `POINTER, SIZE, QUERY` and then `PARAMETER=VALUE` for each of the query's parameters that the call has under
    /// another name, or not at all. `?` is the answer, which is otherwise the query's first size.
    pub(super) fn parse(text: &str, is_kept: bool, function: &Function, model: &Model) -> Result<Self> {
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
                    if std::mem::replace(&mut is_answered, true) {
                        QueryOperand::Unused
                    } else {
                        QueryOperand::Answer
                    }
                }
                _ => (position(value).map(QueryOperand::Argument).or(number.map(QueryOperand::Number)))
                    .with_context(|| format!("nothing is named {value}"))?,
            })
        };
        let operands =
            model[query].params.iter().map(|param| operand(&param.name, &param.ty)).collect::<Result<_>>()?;
        let [pointer, size] =
            [pointer, size].map(|name| position(name).with_context(|| format!("nothing is named {name}")));
        Ok(Self { pointer: pointer?, size: size?, is_kept, query, operands })
    }

    /// The query's arguments for a call of `function`. `places` take the answer, and any other size.
    pub fn query_args(&self, function: &Function, args: &[u8], places: &mut [u64; 2]) -> Vec<u64> {
        let arg = |operand: &QueryOperand| match *operand {
            QueryOperand::Argument(index) => word(&args[function.params[index].offset..]),
            QueryOperand::Number(number) => number,
            QueryOperand::Answer => (&raw mut places[0]) as u64,
            QueryOperand::Unused => (&raw mut places[1]) as u64,
        };
        self.operands.iter().map(arg).collect()
    }
}
