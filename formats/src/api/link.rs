//! Resolves declarations into a model. They may come from a trace, so every size and reference is checked.

use super::declarations::{self, Declarations};
use super::library::Library;
use super::model::{Field, Function, Model, Struct};
use super::types::{Enum, Type};
use crate::ids::{EnumId, HandleTypeId, StructId};
use anyhow::{Context, Result, bail, ensure};

const MAX_TYPE_SIZE: usize = 1 << 16;
const MAX_TYPE_TEXT: usize = 256;
const MAX_NESTING: usize = 16;
const MAX_PARAMS: usize = 128;
/// Of all structs and parameters together, counting each element of an array and each member of a member.
const MAX_MEMBERS: usize = 1 << 22;
const MAX_DECLARED: usize = 1 << 17;
/// What a parameter counts for beyond its members, so that functions which come one by one have a limit too.
const PARAMETER_WEIGHT: usize = MAX_MEMBERS / MAX_DECLARED / 2;

pub fn link(libraries: &[Declarations]) -> Result<Model> {
    let declared = |library: &Declarations| {
        let fields = library.structs.iter().map(|it| 1 + it.fields.len());
        fields.chain(library.functions.iter().map(|it| 2 + it.params.len())).sum::<usize>()
    };
    let count: usize = libraries.iter().map(declared).sum();
    ensure!(count <= MAX_DECLARED, "it declares more than {MAX_DECLARED} functions, parameters and fields");
    let mut weight = 0;
    let mut model = Model::default();
    // Every command does this as it starts, and growing would touch twice the memory.
    let functions = libraries.iter().map(|library| library.functions.len()).sum();
    model.functions.reserve_exact(functions);
    model.function_ids.reserve(functions);
    let values = |library: &Declarations| library.enums.iter().map(|it| it.values.len()).sum::<usize>();
    model.constants.reserve(libraries.iter().map(|library| library.constants.len() + values(library)).sum());
    for library in libraries {
        declare_types(&mut model, library)?;
    }
    for (index, declared) in libraries.iter().flat_map(|library| &library.structs).enumerate() {
        model.structs[index].fields = fields(&model, declared).with_context(|| format!("struct {}", declared.name))?;
    }
    for index in 0..model.structs.len() {
        model.structs[index].plain = check(&model, &Type::Struct(StructId(index as u32)), &mut weight)?;
    }
    for library in libraries {
        for declared in &library.functions {
            let linked = function(&model, declared, library.name, &mut weight)?;
            model.push_function(linked);
        }
    }
    Ok(Model { weight, ..model })
}

/// `weight` counts the members of all that has been linked.
pub fn function(
    model: &Model,
    declared: &declarations::Function,
    library: Library,
    weight: &mut usize,
) -> Result<Function> {
    let (returns, params) = signature(model, declared).with_context(|| format!("function {}", declared.name))?;
    *weight += PARAMETER_WEIGHT * params.len();
    params.iter().map(|param| &param.ty).chain([&returns]).try_for_each(|ty| check(model, ty, weight).map(drop))?;
    let function = model.function(&declared.name, library, returns, params);
    let symbol = declared.symbol.clone().unwrap_or(function.symbol);
    Ok(Function { symbol, is_variadic: declared.variadic, ..function })
}

/// Returns whether the type is plain.
fn check(model: &Model, ty: &Type, weight: &mut usize) -> Result<bool> {
    let mut budget = MAX_TYPE_SIZE;
    let is_plain = check_nesting(model, ty, 0, &mut budget)?;
    *weight += MAX_TYPE_SIZE - budget;
    ensure!(*weight <= MAX_MEMBERS, "its types have more than {MAX_MEMBERS} members");
    Ok(is_plain)
}

fn declare_types(model: &mut Model, library: &Declarations) -> Result<()> {
    for name in &library.handles {
        model.types.insert(name.clone(), Type::Handle(HandleTypeId(model.handle_types.len() as u32)));
        model.handle_types.push(name.clone());
    }
    for (name, number) in &library.constants {
        model.constants.extend(number.as_i128().map(|value| (name.clone(), value as u64)));
    }
    for declared in &library.enums {
        ensure!((1..=8).contains(&declared.size), "enum {} has {} bytes", declared.name, declared.size);
        model.constants.extend(declared.values.iter().map(|(name, value)| (name.clone(), *value as u64)));
        model.types.insert(declared.name.clone(), Type::Enum(EnumId(model.enums.len() as u32)));
        model.enums.push(Enum {
            name: declared.name.clone(),
            size: declared.size.into(),
            values: declared.values.clone(),
        });
    }
    for declared in &library.structs {
        model.types.insert(declared.name.clone(), Type::Struct(StructId(model.structs.len() as u32)));
        model.structs.push(Struct {
            name: declared.name.clone(),
            size: declared.size as usize,
            union: declared.union,
            fields: Vec::new(),
            plain: false,
            effects: Vec::new(),
            details: Vec::new(),
        });
    }
    Ok(())
}

fn fields(model: &Model, declared: &declarations::Struct) -> Result<Vec<Field>> {
    let link_field = |member: &declarations::Field| {
        let field = model.field(&member.name, parse_type(model, &member.ty)?, member.offset as usize);
        ensure!(field.offset + field.size <= declared.size as usize, "{} lies outside it", member.name);
        let fits = |(first, width): (u8, u8)| width > 0 && usize::from(first) + usize::from(width) <= 64;
        ensure!(member.bits.is_none_or(fits), "{} is no bit-field", member.name);
        Ok(Field { bits: member.bits, ..field })
    };
    let mut fields = Vec::with_capacity(declared.fields.len());
    declared.fields.iter().try_for_each(|member| link_field(member).map(|field| fields.push(field)))?;
    Ok(fields)
}

fn signature(model: &Model, declared: &declarations::Function) -> Result<(Type, Vec<Field>)> {
    ensure!(declared.params.len() <= MAX_PARAMS, "more than {MAX_PARAMS} parameters");
    let mut params = Vec::with_capacity(declared.params.len());
    let mut offset = 0;
    for (name, ty) in &declared.params {
        let param = model.field(name, parse_type(model, ty)?, offset);
        offset += param.size.next_multiple_of(8);
        params.push(param);
    }
    Ok((parse_type(model, &declared.returns)?, params))
}

pub(super) fn parse_type(model: &Model, text: &str) -> Result<Type> {
    ensure!(text.len() <= MAX_TYPE_TEXT, "a type's name is longer than {MAX_TYPE_TEXT} bytes");
    let inner = |text| parse_type(model, text).map(Box::new);
    let int = |size, signed| Type::Int { size, signed };
    let ty = if let Some(rest) = text.strip_prefix("*const ") {
        Type::Pointer { to: inner(rest)?, constant: true }
    } else if let Some(rest) = text.strip_prefix('*') {
        Type::Pointer { to: inner(rest)?, constant: false }
    } else if let Some((len, rest)) = text.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        let of = inner(rest)?;
        ensure!(model.size_of(&of) > 0, "{text} is an array of nothing");
        Type::Array { of, len: len.parse()? }
    } else {
        match text {
            "void" => Type::Void,
            "bool" => Type::Bool,
            "char" => Type::Char,
            "fn" => Type::Callback,
            "usize" => int(8, false),
            "f32" => Type::Float { size: 4 },
            "f64" => Type::Float { size: 8 },
            "u8" | "u16" | "u32" | "u64" | "i8" | "i16" | "i32" | "i64" => {
                int(text[1..].parse::<u8>()? / 8, text.starts_with('i'))
            }
            name => model.type_named(name).with_context(|| format!("unknown type {name}"))?.clone(),
        }
    };
    ensure!(model.size_of(&ty) <= MAX_TYPE_SIZE, "{text} is larger than {MAX_TYPE_SIZE} bytes");
    Ok(ty)
}

/// Refuses a struct that contains itself, or whose unions multiply out. Returns whether the type is plain.
fn check_nesting(model: &Model, ty: &Type, depth: usize, budget: &mut usize) -> Result<bool> {
    let before = *budget;
    match budget.checked_sub(1) {
        Some(left) if depth <= MAX_NESTING => *budget = left,
        _ => bail!("a struct is nested too deeply"),
    }
    match ty {
        Type::Array { of, len } => {
            let plain = check_nesting(model, of, depth + 1, budget)?;
            *budget = before.saturating_sub((before - *budget) * len.max(&1));
            Ok(plain)
        }
        Type::Struct(id) => model[*id]
            .fields
            .iter()
            .try_fold(true, |plain, field| Ok(check_nesting(model, &field.ty, depth + 1, budget)? && plain)),
        scalar => Ok(model.is_plain(scalar)),
    }
}
