//! The matrices, vectors and tensors that a library call computes with: what notes say of one, and what that comes to.

use super::expr::{Expr, Memory, is_swapped};
use super::number::{Number, NumberType};
use super::transfer::Region;
use crate::bytes::word;
use std::fmt;

const CONJUGATE_TRANSPOSE: u64 = 113;

/// What the notes say that a function computes.
#[derive(Clone, Debug, Default)]
pub struct Computation {
    pub operands: Vec<OperandNote>,
    /// Among the operands, the two factors and the result, if it is a general product.
    pub product: Option<[usize; 3]>,
    /// For one batch of real numbers, where that is no such product.
    pub flops: Option<Expr>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
    /// Its sizes are those after any transposition.
    Matrix,
    /// A matrix whose sizes are those before it.
    Stored,
    Vector,
    /// A square matrix of which only a half counts.
    Triangle,
    /// Such a half, with no gaps.
    Packed,
    /// The diagonals of a matrix, in its columns.
    Band,
}

#[derive(Clone, Debug)]
pub struct OperandNote {
    /// The pointer's index among the parameters, and its offset among the arguments.
    pub param: usize,
    pub offset: usize,
    pub form: Form,
    pub ty: NumberType,
    pub is_written: bool,
    /// The pointer leads to one more pointer for each batch.
    pub is_indirect: bool,
    pub sizes: [Expr; 2],
    pub operation: Option<Expr>,
    /// By column or by row.
    pub order: Option<Expr>,
    /// Its leading dimension, or a vector's increment.
    pub step: Expr,
    pub batches: Expr,
    pub batch_stride: Expr,
    /// The parameter that multiplies it. It is not read where that is zero.
    pub factor: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operation {
    None,
    Transpose,
    ConjugateTranspose,
}

#[derive(Clone, Debug)]
pub struct Operand<'a> {
    /// Its parameter's.
    pub name: &'a str,
    pub number: Number,
    pub is_written: bool,
    /// After its operation.
    pub sizes: Vec<u64>,
    pub operation: Operation,
    /// Its leading dimension, or a vector's increment.
    pub step: Option<i64>,
    /// Its first batch, from the first byte that must be there to the last.
    pub region: Region,
    /// The call touches every byte of that, and not just a half or some diagonals.
    pub is_dense: bool,
    pub batches: u64,
    /// In numbers.
    pub batch_stride: i64,
    /// The region is that of its batches' pointers, which the trace does not follow.
    pub is_indirect: bool,
}

impl OperandNote {
    /// `None` where an argument makes no sense.
    pub(super) fn eval<'a>(&self, name: &'a str, args: &[u8], memory: &dyn Memory) -> Option<Operand<'a>> {
        let choice = |expr: &Option<Expr>| expr.as_ref().map_or(Some(0), |expr| expr.eval(args, memory));
        let (number, operation) = (self.ty.eval(args, memory)?, choice(&self.operation)?);
        let (first, second) = (self.sizes[0].eval(args, memory)?, self.sizes[1].eval(args, memory)?);
        let swapped_if = |is: bool, [a, b]: [u64; 2]| if is { [b, a] } else { [a, b] };
        let is_transposed = is_swapped(operation)?;
        let sizes = swapped_if(is_transposed && self.form == Form::Stored, [first, second]);
        let [rows, columns] = swapped_if(is_transposed != is_swapped(choice(&self.order)?)?, sizes);
        let (step, batches) = (self.step.signed(args, memory)?, self.batches.eval(args, memory)?);
        // So many runs of so many numbers, which begin `step` apart.
        let [runs, run] = match self.form {
            Form::Matrix | Form::Stored | Form::Triangle => [columns, rows],
            Form::Vector => [if step == 0 { rows.min(1) } else { rows }, 1],
            Form::Packed => [1, rows.saturating_mul(rows.saturating_add(1)) / 2],
            Form::Band => [columns, rows.min(1)],
        };
        let (address, pitch) = (word(&args[self.offset..]), number.bytes(step.unsigned_abs()));
        Some(Operand {
            name,
            number,
            is_written: self.is_written,
            sizes: sizes[..if self.form == Form::Vector { 1 } else { 2 }].into(),
            operation: match operation {
                CONJUGATE_TRANSPOSE if number.is_complex => Operation::ConjugateTranspose,
                _ if is_transposed => Operation::Transpose,
                _ => Operation::None,
            },
            step: (self.form != Form::Packed).then_some(step),
            region: match self.is_indirect {
                true => Region::linear(address, batches.saturating_mul(8)),
                false => Region::pitched(address, [0; 3], [pitch, 0], [number.bytes(run), runs, 1]),
            },
            is_dense: matches!(self.form, Form::Matrix | Form::Stored | Form::Vector) && !self.is_indirect,
            batches,
            batch_stride: self.batch_stride.signed(args, memory)?,
            is_indirect: self.is_indirect,
        })
    }
}

impl Operand<'_> {
    pub fn address(&self) -> u64 {
        self.region.base
    }

    pub fn is_empty(&self) -> bool {
        self.batches == 0 || self.sizes.contains(&0)
    }

    /// The region of the batch that lies highest.
    pub fn highest_batch(&self) -> Region {
        let offset = self.number.bytes(self.batches.saturating_sub(1).saturating_mul(self.batch_stride.max(0) as u64));
        Region { base: self.address().saturating_add(offset), ..self.region }
    }

    /// All its batches if each column follows the last as within one, and otherwise the first.
    pub fn even_region(&self) -> Region {
        let Region { base, pitch: [pitch, _], extent: [run, runs, _], .. } = self.region;
        match self.number.bytes(self.batch_stride.max(0) as u64) == pitch.saturating_mul(runs) {
            true => Region::pitched(base, [0; 3], [pitch, 0], [run, runs.saturating_mul(self.batches), 1]),
            false => self.region,
        }
    }
}

/// `bf16[1024x512]^T` is 1,024 by 512 once it is transposed.
impl fmt::Display for Operand<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mark = ["", "^T", "^H"][self.operation as usize];
        write!(f, "{}[{}]{mark}", self.number, Vec::from_iter(self.sizes.iter().map(u64::to_string)).join("x"))
    }
}
