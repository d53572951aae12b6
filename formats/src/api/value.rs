//! A typed view of raw argument bytes, which every consumer of the model walks.

use super::expr::{Expr, Memory};
use super::meaning::{Direction, Meaning, Role, Variation};
use super::model::{Field, Function, Model};
use super::number::Number;
use super::types::Type;
use crate::bytes::{signed, word};

/// No API nests pointers this deep; a trace's own declarations could do so without end.
const MAX_POINTER_DEPTH: u8 = 6;

#[derive(Clone, Copy)]
pub struct Value<'a> {
    pub model: &'a Model,
    pub ty: &'a Type,
    pub meaning: &'a Meaning,
    pub bytes: &'a [u8],
    /// Where `bytes` start in the arguments, or in the block that the last pointer led to.
    pub offset: usize,
    /// The arguments or the struct that it is a member of, which its expressions refer to.
    pub scope: &'a [u8],
    /// Its own, or that of a value that holds it.
    pub variation: Variation,
    bits: Option<(u8, u8)>,
    tag: Option<u64>,
    pointer_depth: u8,
}

impl<'a> Value<'a> {
    #[inline]
    fn of_field(model: &'a Model, field: &'a Field, scope: &'a [u8]) -> Self {
        let mut cases = field.meaning.cases.iter();
        let case = cases.find(|case| case.tag.eval(scope, &()).is_some_and(|tag| case.values.contains(&tag)));
        let (ty, meaning) = case.map_or((&field.ty, &field.meaning), |case| (&case.ty, &case.meaning));
        Self {
            model,
            ty,
            meaning,
            bytes: &scope[field.offset..][..field.size],
            offset: field.offset,
            scope,
            variation: meaning.variation,
            bits: field.bits,
            tag: field.meaning.tag.as_ref().and_then(|tag| tag.eval(scope, &())),
            pointer_depth: 0,
        }
    }

    #[inline]
    pub fn role(&self) -> &'a Role {
        &self.meaning.role
    }

    /// Where the sibling at `offset` in [`Self::scope`] lies, counted as [`Self::offset`] is.
    pub fn sibling_offset(&self, offset: usize) -> usize {
        self.offset + self.scope.as_ptr().addr() + offset - self.bytes.as_ptr().addr()
    }

    pub fn points_at_struct(&self) -> bool {
        matches!(self.ty, Type::Pointer { to, .. } if matches!(**to, Type::Struct(_)))
    }

    /// A scalar's bits, zero-extended.
    #[inline]
    pub fn word(&self) -> u64 {
        match self.bits {
            Some((first, width)) => word(self.bytes) >> first & u64::MAX >> (64 - width),
            None => word(self.bytes),
        }
    }

    /// A scalar's bits, sign-extended.
    pub fn signed(&self) -> i64 {
        signed(self.word(), self.bits.map_or(8 * self.bytes.len().clamp(1, 8), |(_, width)| width.into()))
    }

    /// The members of a struct that are in use. Those of a union without a tag all count as in use.
    pub fn members(self) -> impl Iterator<Item = (&'a Field, Value<'a>)> {
        self.members_that(|_| true)
    }

    /// It costs little to pass over the others. The properties of a device have over a hundred.
    #[inline]
    fn members_that(self, may_matter: impl Fn(&Field) -> bool) -> impl Iterator<Item = (&'a Field, Value<'a>)> {
        let fields = match self.ty {
            Type::Struct(id) => self.model[*id].fields.as_slice(),
            _ => &[],
        };
        fields.iter().filter(move |field| !field.meaning.cases.is_empty() || may_matter(field)).filter_map(
            move |field| {
                let own = Self::of_field(self.model, field, self.bytes);
                let member = Self {
                    offset: self.offset + field.offset,
                    variation: self.variation.max(own.variation),
                    tag: if field.meaning.tag.is_some() { own.tag } else { self.tag },
                    pointer_depth: self.pointer_depth,
                    ..own
                };
                let in_use =
                    field.meaning.when.as_ref().is_none_or(|tags| member.tag.is_some_and(|tag| tags.contains(&tag)));
                in_use.then_some((field, member))
            },
        )
    }

    /// The elements of an array.
    pub fn elements(self) -> impl Iterator<Item = Value<'a>> {
        match self.ty {
            Type::Array { of, .. } => Self { ty: of, ..self }.repeat(self.bytes),
            _ => self.repeat(&[]),
        }
    }

    /// The size of the elements that a [`Role::Points`] points at. Behind a `void*` they are bytes.
    pub fn pointee_size(&self, memory: &dyn Memory) -> Option<usize> {
        let (Role::Points { count, .. }, Type::Pointer { to, .. }) = (self.role(), self.ty) else { return None };
        let count = match count {
            Expr::SameIndex(array) => {
                word(memory.read(array.eval(self.scope, memory)?.checked_add(self.offset as u64)?, 8)?)
            }
            _ => count.eval(self.scope, memory)?,
        };
        usize::try_from(count).ok()?.checked_mul(self.model.size_of(to).max(1))
    }

    /// How much a call may write there, which can be more than it then says that it wrote.
    pub fn capacity(&self, memory: &dyn Memory) -> Option<usize> {
        match (self.role(), self.ty) {
            (Role::Points { count: Expr::Min(parts), .. }, Type::Pointer { to, .. }) => {
                usize::try_from(parts.first()?.eval(self.scope, memory)?)
                    .ok()?
                    .checked_mul(self.model.size_of(to).max(1))
            }
            _ => self.pointee_size(memory),
        }
    }

    /// The type of the number that a [`Role::Scalar`] points at.
    pub fn scalar_type(&self, memory: &dyn Memory) -> Option<Number> {
        let Role::Scalar(scalar) = self.role() else { return None };
        scalar.ty.eval(self.scope, memory)
    }

    /// The bytes that all of its numbers take.
    pub fn scalar_size(&self, memory: &dyn Memory) -> Option<usize> {
        let Role::Scalar(scalar) = self.role() else { return None };
        Some(self.scalar_type(memory)?.bytes(scalar.count.eval(self.scope, memory)?) as usize)
    }

    /// The real and the imaginary part of the first, if `memory` has it.
    pub fn scalar(&self, memory: &dyn Memory) -> Option<[f64; 2]> {
        let number = self.scalar_type(memory)?;
        number.value(memory.read(self.word(), number.bytes(1) as usize)?)
    }

    /// The elements that a [`Role::Points`] points at, given the bytes that lie there.
    pub fn pointees(self, block: &'a [u8]) -> impl Iterator<Item = Value<'a>> {
        const BYTE: &Type = &Type::Int { size: 1, signed: false };
        match (self.role(), self.ty) {
            (Role::Points { element, .. }, Type::Pointer { to, .. }) if self.pointer_depth < MAX_POINTER_DEPTH => {
                Self {
                    ty: if self.model.size_of(to) == 0 { BYTE } else { to },
                    meaning: element,
                    offset: 0,
                    variation: self.variation.max(element.variation),
                    pointer_depth: self.pointer_depth + 1,
                    ..self
                }
                .repeat(block)
            }
            _ => self.repeat(&[]),
        }
    }

    fn repeat(self, bytes: &'a [u8]) -> impl Iterator<Item = Value<'a>> {
        let size = self.model.size_of(self.ty).max(1);
        bytes.chunks_exact(size).enumerate().map(move |(i, bytes)| Self {
            bytes,
            offset: self.offset + i * size,
            ..self
        })
    }

    fn follow(self, memory: &dyn Memory, direction: Direction, visit: &mut dyn FnMut(Value, Direction)) {
        self.for_each_reference(&mut |reference| {
            visit(reference, direction);
            if let (&Role::Points { direction, .. }, Type::Pointer { to, .. }) = (reference.role(), reference.ty)
                && !self.model.is_plain(to)
                && let Some(block) = reference.pointee_size(memory).and_then(|size| memory.read(reference.word(), size))
            {
                reference.pointees(block).for_each(|element| element.follow(memory, direction, visit));
            }
        });
    }

    /// Names each tag and each flag in this value whose meaning the model lacks. It follows no pointer.
    pub fn for_each_unknown(self, visit: &mut dyn FnMut(String)) {
        if let Some((id, tag)) = self.meaning.tag_type.zip(self.tag)
            && self.model[id].name_of(tag).is_none()
        {
            visit(format!("the {} {tag}", self.model[id].name));
        }
        if let Some(bits @ 1..) = self.meaning.known_bits.map(|known| self.word() & !known) {
            visit(format!("the flags {bits:#x}"));
        }
        let may_be_unknown = |Field { ty, meaning, .. }: &Field| {
            matches!(ty, Type::Struct(_)) || meaning.tag_type.is_some() || meaning.known_bits.is_some()
        };
        self.members_that(may_be_unknown).for_each(|(_, member)| member.for_each_unknown(visit));
    }

    /// Visits each pointer, handle and callback in this value, without following any.
    pub fn for_each_reference(self, visit: &mut dyn FnMut(Value<'a>)) {
        match self.ty {
            ty if self.model.is_plain(ty) => {}
            Type::Struct(_) => self
                .members_that(|field| !self.model.is_plain(&field.ty))
                .for_each(|(_, member)| member.for_each_reference(visit)),
            Type::Array { .. } => self.elements().for_each(|element| element.for_each_reference(visit)),
            _ => visit(self),
        }
    }
}

impl Model {
    /// A call's arguments, each with its parameter.
    pub fn arguments<'a>(
        &'a self,
        function: &'a Function,
        args: &'a [u8],
    ) -> impl Iterator<Item = (&'a Field, Value<'a>)> + use<'a> {
        function.params.iter().map(move |param| (param, Value::of_field(self, param, args)))
    }

    /// Visits each pointer, handle and callback that a call is given, or that it writes, as far as `memory` leads.
    pub fn for_each_reference(
        &self,
        function: &Function,
        args: &[u8],
        memory: &dyn Memory,
        visit: &mut dyn FnMut(Value, Direction),
    ) {
        self.references(function, args, |_| true).for_each(|(_, value)| value.follow(memory, Direction::In, visit));
    }

    /// Those of them that can lead to memory, and whose role `is_wanted`. It costs nothing to pass over the others.
    #[inline]
    pub fn references<'a>(
        &'a self,
        function: &'a Function,
        args: &'a [u8],
        is_wanted: impl Fn(&Role) -> bool,
    ) -> impl Iterator<Item = (&'a Field, Value<'a>)> {
        let is_visited = move |param: &&Field| {
            !param.meaning.cases.is_empty() || is_wanted(&param.meaning.role) && !self.is_plain(&param.ty)
        };
        function.params.iter().filter(is_visited).map(move |param| (param, Value::of_field(self, param, args)))
    }

    pub fn result<'a>(&'a self, function: &'a Function, result: &'a [u8]) -> Value<'a> {
        Value::of_field(self, &function.result, result)
    }
}
