//! Reads the clauses about what a math library's call computes with. They name a pointer, and the parameters that
//! follow it say the rest: its type, its leading dimension or increment, and the stride between its batches.

use super::expr;
use super::syntax::{call_form, split};
use crate::api::expr::Expr;
use crate::api::meaning::Role;
use crate::api::model::{Field, Function, Model};
use crate::api::number::{NumberType, Scalar};
use crate::api::operand::{Form, OperandNote};
use crate::api::types::Type;
use anyhow::{Context, Result, bail};

/// Where no parameter after a pointer gives its type, the first of these does.
const SHARED_TYPES: [&str; 5] =
    ["cstype", "computetype", "executiontype", "matmulDesc.scaleType", "transformDesc.scaleType"];
const POINTER_MODES: [&str; 3] = ["matmulDesc.pointerMode", "transformDesc.pointerMode", "handle.pointerMode"];

/// Returns false for a clause of another kind.
pub(super) fn note(function: &mut Function, clause: &str, model: &Model) -> Result<bool> {
    let (word, operands) = call_form(clause);
    let (operands, params) = (split(operands, ','), &function.params);
    let pointer = || Pointer::named(operands.first().unwrap_or(&""), params, model);
    let form = match word {
        "matrix" => Form::Matrix,
        "stored" => Form::Stored,
        "vector" => Form::Vector,
        "triangle" => Form::Triangle,
        "packed" => Form::Packed,
        "band" => Form::Band,
        "takes" | "gives" | "updates" => {
            let pointer = pointer()?;
            let (index, scalar) = (pointer.index, pointer.scalar(word, operands.get(1).copied())?);
            function.params[index].meaning.role = Role::Scalar(scalar.into());
            return Ok(true);
        }
        "scales" | "multiplies" | "flops" => return relate(function, word, &operands, model).map(|()| true),
        _ => return Ok(false),
    };
    let note = pointer()?.operand(form, &operands[1..])?;
    function.params[note.param].meaning.role = Role::Address;
    function.computation.get_or_insert_default().operands.push(note);
    Ok(true)
}

fn relate(function: &mut Function, word: &str, names: &[&str], model: &Model) -> Result<()> {
    let (params, computation) = (&function.params, function.computation.get_or_insert_default());
    let position = |name: &str| computation.operands.iter().position(|note| params[note.param].name == name);
    let operands: Vec<usize> = names.iter().filter_map(|name| position(name)).collect();
    match (word, names, &operands[..]) {
        ("flops", [count], _) => computation.flops = Some(expr::parse(count, params, model)?),
        ("multiplies", _, [a, b, .., result]) => computation.product = Some([*a, *b, *result]),
        ("scales", [factor, ..], _) => {
            let factor = params.iter().position(|param| param.name == *factor);
            operands.into_iter().for_each(|index| computation.operands[index].factor = factor);
        }
        _ => bail!("`{word}` lacks an operand"),
    }
    Ok(())
}

struct Pointer<'a> {
    index: usize,
    params: &'a [Field],
    model: &'a Model,
}

impl<'a> Pointer<'a> {
    fn named(name: &str, params: &'a [Field], model: &'a Model) -> Result<Self> {
        let index = params.iter().position(|param| param.name == name && matches!(param.ty, Type::Pointer { .. }));
        Ok(Self { index: index.with_context(|| format!("no pointer is named {name}"))?, params, model })
    }

    fn parse(&self, text: &str) -> Result<Expr> {
        expr::parse(text, self.params, self.model)
    }

    /// What it leads to in the end, and whether that is constant.
    fn target(&self) -> (&'a Type, bool) {
        let mut target = (&self.params[self.index].ty, false);
        while let Type::Pointer { to, constant } = target.0 {
            target = (to, *constant);
        }
        target
    }

    /// The name of one of the parameters up to the next pointer, or of a member of the layout that follows it.
    fn own(&self, is_it: fn(&str) -> bool, member: &str) -> Option<String> {
        let next = &self.params[self.index + 1..];
        let mut own = next.iter().take_while(|param| !matches!(param.ty, Type::Pointer { .. }));
        match next.first() {
            Some(Field { name, ty: Type::Handle(_), .. }) => Some(format!("{name}.{member}")),
            _ => own.find(|param| is_it(&param.name)).map(|param| param.name.clone()),
        }
    }

    /// The value of an enum that a parameter or a descriptor's member holds.
    fn chosen(&self, path: &str) -> Option<NumberType> {
        let (name, member) = path.split_once('.').unwrap_or((path, ""));
        let ty = match &self.params.iter().find(|param| param.name == name)?.ty {
            Type::Handle(ty) => {
                self.model.descriptors.get(ty).and_then(|it| Some(&it.members[it.position(member)?].ty))?
            }
            ty => ty,
        };
        let Type::Enum(id) = ty else { return None };
        Some(NumberType::chosen(self.parse(path).ok()?, &self.model[*id]))
    }

    fn number_type(&self) -> Result<NumberType> {
        let own = self.own(|name| name.ends_with("type"), "type").and_then(|path| self.chosen(&path));
        let shared = || SHARED_TYPES.iter().find_map(|path| self.chosen(path));
        let found = match self.target().0 {
            // hipBLAS's type of computation does not say whether the numbers are complex.
            Type::Void => own.or_else(|| match (shared()?, self.chosen("ctype")) {
                (shared, Some(result)) => Some(NumberType::ComplexLike([shared, result].into())),
                (shared, None) => Some(shared),
            }),
            ty => self.model.number_behind(ty).map(NumberType::Fixed),
        };
        found.with_context(|| format!("nothing gives the type of {}", self.params[self.index].name))
    }

    fn batches(&self) -> Option<Expr> {
        [self.own(|_| false, "batchCount"), Some("batchcount".into())]
            .iter()
            .flatten()
            .find_map(|it| self.parse(it).ok())
    }

    /// A result has one number for each batch.
    fn scalar(&self, word: &str, count: Option<&str>) -> Result<Scalar> {
        let count = count.map(|count| self.parse(count)).transpose()?.or(self.batches().filter(|_| word == "gives"));
        Ok(Scalar {
            ty: self.number_type()?,
            count: count.unwrap_or(Expr::Number(1)),
            is_read: word != "gives",
            is_written: word != "takes",
            pointer_mode: POINTER_MODES.iter().find_map(|path| self.parse(path).ok()),
        })
    }

    fn operand(&self, form: Form, operands: &[&str]) -> Result<OperandNote> {
        let (sizes, operation) = match (form, operands) {
            (Form::Vector, &[count]) => ([count, "1"], None),
            (Form::Triangle | Form::Packed, &[size]) => ([size, size], None),
            (_, &[rows, columns, ref operation @ ..]) => ([rows, columns], operation.first()),
            _ => bail!("it lacks a size"),
        };
        let own = |is_it, member| self.own(is_it, member).map(|path| self.parse(&path)).transpose();
        let step = own(|name| name.starts_with("ld") || name.starts_with("inc"), "ld")?;
        let (batches, batch_stride) = (self.batches(), own(|name| name.starts_with("stride"), "batchStride")?);
        Ok(OperandNote {
            param: self.index,
            offset: self.params[self.index].offset,
            form,
            ty: self.number_type()?,
            is_written: !self.target().1,
            is_indirect: batches.is_some() && batch_stride.is_none(),
            sizes: [self.parse(sizes[0])?, self.parse(sizes[1])?],
            operation: operation.map(|text| self.parse(text)).transpose()?,
            order: own(|_| false, "order")?,
            step: step.unwrap_or(Expr::Number(1)),
            batches: batches.unwrap_or(Expr::Number(1)),
            batch_stride: batch_stride.unwrap_or(Expr::Number(0)),
            factor: None,
        })
    }
}
