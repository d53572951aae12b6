//! The small expressions in notes: `size`, `*count`, `params.width * 4`.

use crate::bytes::{Cursor, signed, word};
use std::ops::Range;

/// Host memory as a call saw it: the live process, or the blocks recorded with the call.
pub trait Memory {
    fn read(&self, address: u64, len: usize) -> Option<&[u8]>;

    /// The size of the variable or the imported memory that the call found, which no argument carries.
    fn found_size(&self) -> Option<u64> {
        None
    }

    /// What a descriptor held.
    fn description(&self, _handle: u64) -> Option<&[u8]> {
        None
    }
}

/// For expressions that follow no pointer.
impl Memory for () {
    fn read(&self, _: u64, _: usize) -> Option<&[u8]> {
        None
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Expr {
    Number(u64),
    /// An integer at `offset` among the siblings. Each further offset applies after following a pointer.
    Place {
        offset: usize,
        then: Vec<usize>,
        size: usize,
        signed: bool,
    },
    FoundSize,
    /// `sizes[]`: for each pointer in an array, the word at the same index in another. Only a [`super::Value`] knows the index.
    SameIndex(Box<Expr>),
    /// One element of a member of the descriptor whose handle is at `offset`.
    Described {
        offset: usize,
        member: usize,
        bytes: Range<usize>,
    },
    /// The sum of the first elements of an array of `int`: the array, and how many.
    Summed(Box<[Expr; 2]>),
    /// One of two, and the side, the transposition or the order of a matrix that chooses.
    Either(Box<[Expr; 3]>),
    /// The least of those that have a value.
    Min(Vec<Expr>),
    Product(Vec<Expr>),
    Sum(Vec<Expr>),
}

pub(super) fn members(description: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut cursor = Cursor(description);
    std::iter::from_fn(move || cursor.counted())
}

/// Whether a value of CBLAS's, which every BLAS has taken over, says `transposed` or `right`. 0 and 1 are hipBLASLt's
/// orders by column and by row.
pub(super) fn is_swapped(value: u64) -> Option<bool> {
    match value {
        0 | 111 | 141 => Some(false),
        1 | 112 | 113 | 142 => Some(true),
        _ => None,
    }
}

impl Expr {
    /// For a stride, which can be negative.
    pub(super) fn signed(&self, scope: &[u8], memory: &dyn Memory) -> Option<i64> {
        match self {
            Self::Place { offset, then, size, signed: true } if then.is_empty() => {
                Some(signed(word(scope.get(*offset..offset + size)?), 8 * size))
            }
            _ => self.eval(scope, memory).map(|value| value as i64),
        }
    }

    /// `None` where a pointer leads nowhere, a number is negative, or the arithmetic overflows.
    pub fn eval(&self, scope: &[u8], memory: &dyn Memory) -> Option<u64> {
        match self {
            Self::Number(number) => Some(*number),
            Self::FoundSize => memory.found_size(),
            Self::SameIndex(_) => None,
            Self::Described { offset, member, bytes } => {
                members(memory.description(word(scope.get(*offset..)?))?).nth(*member)?.get(bytes.clone()).map(word)
            }
            Self::Summed(parts) => {
                let (array, count) = (parts[0].eval(scope, memory)?, parts[1].eval(scope, memory)?);
                Some(memory.read(array, count.checked_mul(4)? as usize)?.chunks(4).map(word).sum())
            }
            Self::Either(parts) => parts[usize::from(is_swapped(parts[2].eval(scope, memory)?)?)].eval(scope, memory),
            Self::Min(parts) => parts.iter().filter_map(|part| part.eval(scope, memory)).min(),
            Self::Sum(parts) => parts.iter().try_fold(0u64, |sum, part| sum.checked_add(part.eval(scope, memory)?)),
            Self::Product(parts) => {
                parts.iter().try_fold(1u64, |product, part| product.checked_mul(part.eval(scope, memory)?))
            }
            Self::Place { offset, then, size, signed } => {
                let size_at = |step| if step == then.len() { *size } else { 8 };
                let mut value = word(scope.get(*offset..offset + size_at(0))?);
                for (step, offset) in then.iter().enumerate() {
                    value = word(memory.read(value.checked_add(*offset as u64)?, size_at(step + 1))?);
                }
                (!signed || value >> (8 * size - 1) == 0).then_some(value)
            }
        }
    }
}
