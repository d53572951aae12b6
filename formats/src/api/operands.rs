//! Finds a call's operands: by its notes, or by the tensor descriptors that go with its pointers.

use super::expr::Memory;
use super::meaning::Role;
use super::model::{Field, Function, Model};
use super::number::Number;
use super::operand::{Operand, OperandNote, Operation};
use super::tensor::{Layout, Tensor};
use super::transfer::Region;
use super::types::Type;
use crate::bytes::word;
use std::fmt;

/// What a call multiplies.
pub struct Product<'a> {
    /// The two factors and the result if it is general, and otherwise all that the call is given.
    operands: Vec<Operand<'a>>,
    pub is_general: bool,
    pub flops: f64,
}

/// `bf16[64x32] x bf16[32x16]^T -> f32, batch 8`
impl fmt::Display for Product<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.operands.as_slice() {
            [a, b, result] if self.is_general => write!(f, "{a} x {b} -> {}", result.number)?,
            all => f.write_str(&Vec::from_iter(all.iter().map(Operand::to_string)).join(", "))?,
        }
        let batches = self.operands.last().map(|last| last.batches).filter(|batches| *batches != 1);
        batches.into_iter().try_for_each(|batches| write!(f, ", batch {batches}"))
    }
}

impl Model {
    /// Those that the call touches, as far as its arguments tell.
    pub fn operands<'a>(&'a self, function: &'a Function, args: &[u8], memory: &dyn Memory) -> Vec<Operand<'a>> {
        let Some(computation) = &function.computation else {
            return function
                .params
                .windows(2)
                .filter_map(|pair| self.tensor(&pair[0], &pair[1], args, memory))
                .collect();
        };
        let is_zero = |factor| {
            self.arguments(function, args).nth(factor).is_some_and(|(_, it)| it.scalar(memory) == Some([0.0; 2]))
        };
        let counted = computation.operands.iter().filter(|note| note.is_written || !note.factor.is_some_and(is_zero));
        let all: Vec<_> = counted.filter_map(|note| operand(function, note, args, memory)).collect();
        // With nothing to write, the library returns at once. So it does for a lone vector that runs backwards.
        let is_idle = all.iter().any(|operand| operand.is_written && operand.is_empty())
            || matches!(computation.operands.as_slice(), [_]) && all.iter().any(|only| only.step < Some(1));
        all.into_iter().filter(|operand| !is_idle && !operand.is_empty() && operand.address() != 0).collect()
    }

    /// `None` unless the call multiplies.
    pub fn product<'a>(&self, function: &'a Function, args: &[u8], memory: &dyn Memory) -> Option<Product<'a>> {
        let computation = function.computation.as_ref()?;
        let at = |index: usize| operand(function, &computation.operands[index], args, memory);
        let (operands, flops): (Vec<_>, _) = match computation.product {
            Some(indices) => {
                let [a, b, result] = indices.map(at);
                let (a, b) = (a?, b?);
                let sizes = a.sizes.iter().chain(b.sizes.get(1));
                let flops = sizes.fold(2.0, |flops, &size| flops * size as f64);
                (vec![a, b, result?], flops)
            }
            None => {
                let flops = computation.flops.as_ref()?.eval(args, memory)? as f64;
                ((0..computation.operands.len()).map(at).collect::<Option<_>>()?, flops)
            }
        };
        let last = operands.last()?;
        let flops = flops * last.batches as f64 * if last.number.is_complex { 4.0 } else { 1.0 };
        Some(Product { operands, is_general: computation.product.is_some(), flops })
    }

    /// The type of the numbers that a pointer leads to in the end, if its declaration says.
    pub fn number_behind(&self, ty: &Type) -> Option<Number> {
        match ty {
            Type::Pointer { to, .. } => self.number_behind(to),
            Type::Struct(id) => Number::named(&self[*id].name),
            primitive => Number::of_primitive(primitive),
        }
    }

    /// `x` after `xDesc`. A descriptor of another name may stand for several pointers, or for something else.
    fn tensor<'a>(
        &self,
        descriptor: &Field,
        pointer: &'a Field,
        args: &[u8],
        memory: &dyn Memory,
    ) -> Option<Operand<'a>> {
        let (&Type::Handle(ty), &Type::Pointer { constant, .. }) = (&descriptor.ty, &pointer.ty) else { return None };
        let is_its_own = descriptor.name.strip_suffix("Desc").is_some_and(|it| it.eq_ignore_ascii_case(&pointer.name));
        let [handle, address] = [descriptor, pointer].map(|param| word(&args[param.offset..]));
        (is_its_own && matches!(pointer.meaning.role, Role::Address) && address != 0).then_some(())?;
        let tensor = Tensor::of(self.description(ty, handle, memory)?)?;
        let reaches =
            tensor.dims.iter().zip(&tensor.strides).map(|(dim, stride)| dim.checked_sub(1)?.checked_mul(*stride));
        let count = reaches.into_iter().try_fold(1u64, |count, reach| count.checked_add(reach?))?;
        let number = Number::real(tensor.element);
        Some(Operand {
            name: &pointer.name,
            number,
            is_written: !constant,
            operation: Operation::None,
            step: None,
            region: Region::linear(address, number.bytes(count)),
            is_dense: tensor.layout() != Layout::Other,
            sizes: tensor.dims,
            batches: 1,
            batch_stride: 0,
            is_indirect: false,
        })
    }
}

fn operand<'a>(function: &'a Function, note: &OperandNote, args: &[u8], memory: &dyn Memory) -> Option<Operand<'a>> {
    note.eval(&function.params[note.param].name, args, memory)
}
