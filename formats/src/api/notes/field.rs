//! Reads what a parameter or a member means.

use super::expr;
use super::syntax::{call_form, constant, split, values};
use crate::api::expr::Expr;
use crate::api::link::parse_type;
use crate::api::meaning::{Case, Direction, Meaning, Role, Variation};
use crate::api::model::{Field, Model};
use crate::api::number::{NumberType, Scalar};
use crate::api::types::Type;
use anyhow::{Context, Result, bail, ensure};

/// Applies a clause of the form `name,name word word`. Returns false for a clause of another form.
pub(super) fn note_field(fields: &mut [Field], clause: &str, model: &Model) -> Result<bool> {
    let words = split(clause, ' ');
    let position = |name: &str| fields.iter().position(|field| field.name == name.trim_start_matches('~'));
    let is_undescribed = |&index: &usize| {
        matches!(&fields[index], Field { ty: Type::Pointer { .. }, meaning: Meaning { role: Role::Plain, .. }, .. })
    };
    let indices = match words[0] {
        "others" => Some((0..fields.len()).filter(is_undescribed).collect()),
        names => names.split(',').map(position).collect::<Option<Vec<_>>>(),
    };
    let Some(indices) = indices.filter(|_| words.len() > 1) else { return Ok(false) };
    for index in indices {
        describe(index, &words[1..], fields, model).with_context(|| format!("in `{clause}`"))?;
    }
    Ok(true)
}

/// The words can start with `if(TAG VALUES)`, and then with `as(TYPE)` for a pointer.
fn describe(index: usize, mut words: &[&str], fields: &mut [Field], model: &Model) -> Result<()> {
    if words == ["float"] {
        words = &["as(*f32)", "in"];
    }
    let mut leading = |name| {
        let (word, operands) = call_form(words.first()?);
        (word == name).then(|| words = &words[1..]).map(|()| operands)
    };
    let (condition, retyped) = (leading("if"), leading("as"));
    ensure!(retyped.is_none() || matches!(fields[index].ty, Type::Pointer { .. }), "it is no pointer");
    let ty = retyped.map_or(Ok(fields[index].ty.clone()), |text| parse_type(model, text))?;
    let meaning = meaning(words, &ty, fields, model)?;
    match condition.and_then(|condition| condition.split_once(' ')) {
        Some((tag, names)) => {
            let case = Case { tag: expr::parse(tag, fields, model)?, values: values(names, model)?, ty, meaning };
            fields[index].meaning.cases.push(case);
        }
        None => (fields[index].ty, fields[index].meaning) = (ty, meaning),
    }
    Ok(())
}

/// Words after `in`, `out` or `inout` describe what the pointer points at.
fn meaning(words: &[&str], ty: &Type, scope: &[Field], model: &Model) -> Result<Meaning> {
    let mut noted = model.field("", ty.clone(), 0).meaning;
    for (position, word) in words.iter().enumerate() {
        let (word, operands) = call_form(word);
        let expr = || expr::parse(operands, scope, model);
        let constants =
            || split(operands, ' ').into_iter().map(|name| constant(name, model)).collect::<Result<Vec<_>>>();
        match word {
            "in" | "out" | "inout" => {
                let Type::Pointer { to, .. } = ty else { bail!("it is no pointer") };
                let direction = match word {
                    "in" => Direction::In,
                    "out" => Direction::Out,
                    _ => Direction::InOut,
                };
                let count = if operands.is_empty() { Expr::Number(1) } else { expr()? };
                let element = Box::new(meaning(&words[position + 1..], to, scope, model)?);
                return Ok(Meaning { role: Role::Points { direction, count, element }, ..noted });
            }
            "scalar" => {
                let (data_type, own) = operands.split_once(' ').unwrap_or((operands, ""));
                let Some(Type::Enum(names)) = model.type_named("miopenDataType_t") else { bail!("MIOpen is unknown") };
                let ty =
                    NumberType::of_tensor(expr::parse(data_type, scope, model)?, &model[*names], &values(own, model)?);
                let scalar =
                    Scalar { ty, count: Expr::Number(1), is_read: true, is_written: false, pointer_mode: None };
                noted.role = Role::Scalar(scalar.into());
            }
            "source" => noted.is_source = true,
            "data" => noted.is_data = true,
            "selects" => noted.selects = true,
            "varies" => noted.variation = Variation::Free,
            "machine" => noted.variation = Variation::Machine,
            "by" => {
                let enum_of = |field: &Field| if let Type::Enum(id) = field.ty { Some(id) } else { None };
                noted.tag_type = scope.iter().find(|field| field.name == operands).and_then(enum_of);
                noted.tag = Some(expr()?);
            }
            "only" => {
                noted.known_bits = Some(values(operands, model)?.iter().fold(0, |bits, flag| bits | flag));
                noted.role = Role::Flags(constants()?);
            }
            "when" => noted.when = Some(values(operands, model)?),
            "unused" => noted.when = Some(Vec::new()),
            "flags" => noted.role = Role::Flags(constants()?),
            "symbol_name" => noted.role = Role::SymbolName { module: expr()? },
            "kernel_params" => noted.role = Role::KernelParams { kernel: expr()? },
            "kernel_extra" => noted.role = Role::KernelExtra { kernel: expr()? },
            "link_input" => noted.role = Role::LinkInput { size: expr()? },
            "kernel_bytes" => noted.role = Role::KernelBytes { size: expr()? },
            "host_function" | "stream_callback" => {
                let data = scope.iter().find(|field| field.name == operands).context("no such user data")?;
                noted.role = Role::HostFunction { data: data.offset, with_status: word == "stream_callback" };
            }
            _ => noted.role = bare_role(word)?,
        }
    }
    Ok(noted)
}

fn bare_role(word: &str) -> Result<Role> {
    Ok(match word {
        "new" => Role::New,
        "destroyed" => Role::Destroyed,
        "changed" => Role::Changed,
        "token" => Role::Token,
        "descriptor" => Role::Descriptor,
        "extent" => Role::Extent,
        "text" => Role::Text,
        "address" => Role::Address,
        "allocation" => Role::Allocation,
        "hint" => Role::Hint,
        "destructor" => Role::Destructor,
        "output_path" => Role::OutputPath,
        "ignored" => Role::Ignored,
        "kernel" => Role::Kernel,
        "variable" => Role::Variable,
        "texture" => Role::Texture,
        "option_value" => Role::OptionValue,
        "code" => Role::Code,
        "code_file" => Role::CodeFile,
        _ => bail!("`{word}` means nothing"),
    })
}
