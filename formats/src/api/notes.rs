//! Applies the notes in `formats/api/*.notes` to a model. docs/api-model.md has their grammar.

use super::{Direction, Effect, Expr, Field, Function, Meaning, Model, Role, Type, Variation};
use anyhow::{Context, Result, bail, ensure};

pub const BUILTIN: &[&str] = &[include_str!("../../api/hip.notes")];

/// Returns the notes that did not fit the model, each with its reason.
pub fn apply(model: &mut Model, files: &[&str]) -> Vec<String> {
    let mut misfits = Vec::new();
    for file in files {
        // An indented line continues the one before it.
        let joined = file.replace("\n    ", " ");
        for line in joined.lines().filter(|line| !line.is_empty() && !line.starts_with('#')) {
            let (subjects, clauses) = line.split_once(':').unwrap_or((line, ""));
            let clauses = split(clauses, ';');
            let is_struct = subjects.starts_with("struct ");
            for name in subjects.trim_start_matches("struct ").split_whitespace() {
                let noted =
                    if is_struct { note_struct(model, name, &clauses) } else { note_function(model, name, &clauses) };
                misfits.extend(noted.err().map(|error| format!("{name}: {error:#}")));
            }
        }
    }
    for index in 0..model.functions.len() {
        finish(model, index);
    }
    misfits
}

fn note_struct(model: &mut Model, name: &str, clauses: &[&str]) -> Result<()> {
    let Some(&Type::Struct(id)) = model.type_named(name) else { bail!("no such struct") };
    let mut noted = model[id].clone();
    let stream = first_stream(&noted.fields, model);
    for clause in clauses {
        if !note_field(&mut noted.fields, clause, model)? {
            noted.effects.push(effect(clause, &noted.fields, stream.clone(), model)?);
        }
    }
    model.structs[id.index()] = noted;
    Ok(())
}

fn note_function(model: &mut Model, name: &str, clauses: &[&str]) -> Result<()> {
    let id = model.function_named(name).context("no such function")?;
    let mut noted = model[id].clone();
    // A function can have several lines, which add up.
    if !std::mem::replace(&mut noted.noted, true) {
        noted.no_replay = None;
        noted.stream = first_stream(&noted.params, model);
    }
    for clause in clauses {
        let (word, operands) = call_form(clause);
        match word {
            "polls" => noted.traits.polls = true,
            "reports_last_error" => noted.traits.reports_last_error = true,
            "describes_machine" => noted.traits.describes_machine = true,
            "registers" => noted.traits.registers = true,
            "lends_arguments" => noted.traits.lends_arguments = true,
            "as_configured" => noted.traits.as_configured = true,
            "no_replay" => noted.no_replay = Some(operands.into()),
            "on" => noted.stream = Some(Expr::parse(operands, &noted.params, model)?),
            _ if note_field(&mut noted.params, clause, model)? => {}
            _ if note_field(std::slice::from_mut(&mut noted.result), clause, model)? => {}
            _ => noted.effects.push(effect(clause, &noted.params, None, model)?),
        }
    }
    // A per-thread variant means the same, though its header may name the parameters differently.
    if let Some(variant) = model.function_named(&format!("{name}_spt")) {
        let Function { name, symbol, params, result, .. } = model[variant].clone();
        ensure!(params.iter().map(|p| &p.ty).eq(noted.params.iter().map(|p| &p.ty)), "{name} has other parameters");
        let params =
            params.into_iter().zip(&noted.params).map(|(own, p)| Field { name: own.name, ..p.clone() }).collect();
        model.functions[variant.index()] = Function { name, symbol, params, result, per_thread: true, ..noted.clone() };
    }
    model.functions[id.index()] = noted;
    Ok(())
}

/// Works out what follows from all the notes together.
fn finish(model: &mut Model, index: usize) {
    let function = &model.functions[index];
    let mut acts = !function.effects.is_empty();
    let mut undescribed = None;
    for param in &function.params {
        reach(model, &param.ty, &param.meaning, 0, &mut |ty, meaning| match (ty, &meaning.role) {
            (Type::Struct(id), _) => acts |= !model[*id].effects.is_empty(),
            (_, Role::KernelBytes { .. }) => acts = true,
            (Type::Pointer { .. } | Type::Callback, Role::Plain) => undescribed = Some(param.name.clone()),
            _ => {}
        });
    }
    let function = &mut model.functions[index];
    function.acts = acts;
    if let (Some(param), None) = (undescribed, &function.no_replay) {
        function.no_replay = Some(format!("what {param} points at is not described"));
    }
}

/// Visits each type that a value of this type and meaning can hold or point at.
pub(super) fn reach(model: &Model, ty: &Type, meaning: &Meaning, depth: usize, visit: &mut dyn FnMut(&Type, &Meaning)) {
    if meaning.when.as_ref().is_some_and(Vec::is_empty) || model.is_plain(ty) || depth > 12 {
        return;
    }
    match (ty, &meaning.role) {
        (Type::Array { of, .. }, _) => return reach(model, of, meaning, depth + 1, visit),
        (Type::Struct(id), _) => {
            model[*id].fields.iter().for_each(|f| reach(model, &f.ty, &f.meaning, depth + 1, visit))
        }
        (Type::Pointer { to, .. }, Role::Points { element, .. }) => reach(model, to, element, depth + 1, visit),
        _ => {}
    }
    visit(ty, meaning);
}

fn first_stream(fields: &[Field], model: &Model) -> Option<Expr> {
    let stream = fields.iter().find(|field| model.type_named("hipStream_t") == Some(&field.ty))?;
    Expr::parse(&stream.name, fields, model).ok()
}

fn effect(clause: &str, scope: &[Field], stream: Option<Expr>, model: &Model) -> Result<Effect> {
    let (verb, operands) = call_form(clause);
    // Inner brackets only group operands for the reader.
    let operands = operands.replace(['(', ')'], "");
    let operands = split(&operands, ',').iter().map(|text| Expr::parse(text, scope, model)).collect::<Result<_>>()?;
    Effect::new(verb, operands, stream).with_context(|| format!("`{clause}` is neither an effect nor a parameter"))
}

/// Applies a clause of the form `name,name word word`. Returns false for a clause of another form.
fn note_field(fields: &mut [Field], clause: &str, model: &Model) -> Result<bool> {
    let words = split(clause, ' ');
    let position = |name: &str| fields.iter().position(|field| field.name == name.trim_start_matches('~'));
    let Some(indices) = words[0].split(',').map(position).collect::<Option<Vec<_>>>().filter(|_| words.len() > 1)
    else {
        return Ok(false);
    };
    for index in indices {
        let ty = &fields[index].ty;
        fields[index].meaning = meaning(&words[1..], ty, fields, model).with_context(|| format!("in `{clause}`"))?;
    }
    Ok(true)
}

/// Words after `in`, `out` or `inout` describe what the pointer points at.
fn meaning(words: &[&str], ty: &Type, scope: &[Field], model: &Model) -> Result<Meaning> {
    let mut noted = model.field("", ty.clone(), 0).meaning;
    for (position, word) in words.iter().enumerate() {
        let (word, operands) = call_form(word);
        let expr = || Expr::parse(operands, scope, model);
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
            "varies" => noted.variation = Variation::Free,
            "machine" => noted.variation = Variation::Machine,
            "by" => noted.tag = Some(expr()?),
            "when" => noted.when = Some(constants()?.into_iter().map(|(_, value)| value).collect()),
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
        "token" => Role::Token,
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

fn constant(name: &str, model: &Model) -> Result<(String, u64)> {
    Ok((name.into(), *model.constants.get(name).with_context(|| format!("no constant is named {name}"))?))
}

/// `word(operands)` or `word`.
fn call_form(text: &str) -> (&str, &str) {
    text.strip_suffix(')').and_then(|text| text.split_once('(')).unwrap_or((text, ""))
}

/// Splits outside brackets, and drops what is blank.
fn split(text: &str, separator: char) -> Vec<&str> {
    let mut depth = 0;
    let parts = text.split(|c| {
        depth += i32::from(c == '(') - i32::from(c == ')');
        c == separator && depth == 0
    });
    parts.map(str::trim).filter(|part| !part.is_empty()).collect()
}

#[cfg(test)]
mod tests {
    use super::super::{Declarations, Library, link::link};
    use super::*;

    fn misfits(files: &[&str]) -> Vec<String> {
        apply(&mut link(&Declarations::builtin()).unwrap(), files)
    }

    #[test]
    fn every_note_fits_the_declarations() {
        assert_eq!(misfits(BUILTIN), [""; 0]);
    }

    #[test]
    fn a_note_that_does_not_fit_says_why() {
        assert_eq!(misfits(&["hipFree: frees(p)"]), ["hipFree: in `p`: nothing is named p"]);
    }

    #[test]
    fn every_pointer_that_hip_is_given_has_a_meaning() {
        let model = Model::builtin();
        let mut undescribed = Vec::new();
        for function in model.functions.iter().filter(|function| function.library == Library::Hip) {
            for param in &function.params {
                reach(model, &param.ty, &param.meaning, 0, &mut |ty, meaning| {
                    if matches!((ty, &meaning.role), (Type::Pointer { .. } | Type::Callback, Role::Plain)) {
                        undescribed.push(format!("{}: {}", function.name, param.name));
                    }
                });
            }
        }
        assert_eq!(undescribed, [""; 0]);
    }
}
