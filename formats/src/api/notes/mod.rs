//! Applies the notes in `formats/api/*/notes` to a model. docs/api-model.md has their grammar.

mod descriptor;
mod expr;
mod field;
mod need;
mod operand;
mod syntax;

use super::descriptor::Descriptor;
use super::detail::DetailNote;
use super::effect::Effect;
use super::expr::Expr;
use super::family::{FamilyName, family_parameter};
use super::library::Library;
use super::meaning::{Meaning, Role};
use super::model::{Field, Function, Model, PER_THREAD, Traits};
use super::purpose;
use super::types::Type;
use anyhow::{Context, Result, bail, ensure};
use field::note_field;
use std::borrow::Cow;
use std::sync::OnceLock;
use syntax::{call_form, constant, split};

pub fn builtin() -> [&'static str; Library::ALL.len()] {
    Library::ALL.map(|library| library.manifest().notes)
}

#[derive(Clone, Copy, PartialEq)]
enum Subject {
    Function,
    Pattern,
    Struct,
    Handle,
    Lifetime,
}

/// One line of notes.
pub struct Note<'a> {
    subject: Subject,
    names: &'a str,
    clauses: Cow<'a, str>,
}

impl<'a> Note<'a> {
    /// Takes what [`joined`] gives.
    pub fn all_in(joined: &'a str) -> impl Iterator<Item = Self> {
        let mut types = Vec::new();
        lines(joined).filter_map(move |(subjects, clauses)| {
            let (subject, names) = match subjects.split_once(' ') {
                Some(("struct", names)) => (Subject::Struct, names),
                Some(("all", patterns)) => (Subject::Pattern, patterns),
                Some(("handle", names)) => (Subject::Handle, names),
                Some(("lifetime", names)) => (Subject::Lifetime, names),
                _ if subjects == "types" => {
                    types = split(clauses, ';');
                    return None;
                }
                _ => (Subject::Function, subjects),
            };
            let clauses = if types.is_empty() { clauses.into() } else { expand_types(clauses, &types) };
            Some(Self { subject, names, clauses })
        })
    }

    pub fn is_about_types(&self) -> bool {
        !matches!(self.subject, Subject::Function | Subject::Pattern)
    }

    /// The functions that it gives to some releases only.
    pub fn bound_to_releases(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        (if self.clauses.contains("only_with") { self.names } else { "" }).split_whitespace()
    }

    /// Adds what does not fit the model to `misfits`, with its reason.
    pub fn apply(&self, model: &mut Model, misfits: &mut Vec<String>) {
        let note = match self.subject {
            Subject::Function => note_function,
            Subject::Pattern => note_all,
            Subject::Struct => note_struct,
            Subject::Handle => note_handle,
            Subject::Lifetime => note_lifetime,
        };
        let clauses = split(&self.clauses, ';');
        for name in self.names.split_whitespace() {
            misfits.extend(note(model, name, &clauses).err().map(|error| format!("{name}: {error:#}")));
        }
    }
}

/// Returns the notes that did not fit the model, each with its reason.
pub fn apply(model: &mut Model, files: &[&str]) -> Vec<String> {
    let mut misfits = Vec::new();
    for file in files {
        Note::all_in(&joined(file)).for_each(|note| note.apply(model, &mut misfits));
    }
    for index in 0..model.functions.len() {
        let conclusion = conclude(&model.functions[index], model);
        (model.functions[index].acts, model.functions[index].no_replay) = conclusion;
    }
    misfits
}

/// Does to one function what [`apply`] would. `base` is the function that it is the per-thread variant of.
pub fn apply_to_one(function: &mut Function, mut base: Option<Function>, notes: &[Note], model: &Model) -> Result<()> {
    let stem = base.as_ref().unwrap_or(function).name.clone();
    let may_apply = |note: &&Note| match note.subject {
        Subject::Function => note.names.contains(&stem),
        subject => subject == Subject::Pattern,
    };
    for note in notes.iter().filter(may_apply) {
        let clauses = split(&note.clauses, ';');
        for name in note.names.split_whitespace() {
            if note.subject == Subject::Pattern {
                for own in base.iter_mut().chain([&mut *function]) {
                    own.traits = traits_by_pattern(own, name, &clauses, model)?;
                }
            } else if name == function.name {
                note_clauses(function, &clauses, model)?;
            } else if let Some(base) = base.as_mut().filter(|base| base.name == name) {
                note_clauses(base, &clauses, model)?;
                *function = as_variant(base, function)?;
            }
        }
    }
    (function.acts, function.no_replay) = conclude(function, model);
    Ok(())
}

/// An indented line continues the one before it.
pub fn joined(file: &str) -> String {
    file.replace("\n    ", " ")
}

/// The subjects and the clauses of each.
fn lines(joined: &str) -> impl Iterator<Item = (&str, &str)> {
    let lines = joined.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    lines.map(|line| line.split_once(": ").unwrap_or((line.trim_end_matches(':'), "")))
}

/// Gives a function of a catalogue the notes of its family, and then its own.
pub fn apply_to_catalogued(function: &mut Function, model: &Model) -> Result<()> {
    type Line = (Vec<&'static str>, Vec<&'static str>);
    static LINES: [OnceLock<Vec<Line>>; Library::ALL.len() + 1] = [const { OnceLock::new() }; _];
    let all = LINES[function.library as usize].get_or_init(|| {
        let text = joined(&function.library.manifest().function_notes.concat()).leak();
        lines(text).map(|(subjects, clauses)| (split(subjects, ' '), split(clauses, ';'))).collect()
    });
    let name = FamilyName::of(&function.name);
    let result = all.iter().try_for_each(|(subjects, clauses)| match subjects[..] {
        ["family", ref families @ ..] => match families.iter().find(|family| name.is_in(family)) {
            Some(family) => note_family(function, family, clauses, model),
            None => Ok(()),
        },
        _ if subjects.contains(&function.name.as_str()) => note_clauses(function, clauses, model),
        _ => Ok(()),
    });
    if result.is_err() {
        function.no_replay = Some("what its arguments mean is not described".into());
    }
    (function.acts, function.no_replay) = conclude(function, model);
    result
}

/// A clause about a parameter that only some of the family have does not apply to the others.
fn note_family(function: &mut Function, family: &'static str, clauses: &[&str], model: &Model) -> Result<()> {
    let rename = |param: &mut Field| {
        let short = family_parameter(&param.name);
        std::mem::replace(&mut param.name, short)
    };
    let own_names: Vec<_> = function.params.iter_mut().map(rename).collect();
    let applies = |clause: &&str| match clause.split_once("? ") {
        Some((name, _)) => function.param(name).is_some(),
        None => true,
    };
    let clauses: Vec<_> = clauses.iter().copied().filter(applies).filter_map(|it| it.rsplit("? ").next()).collect();
    let result = note_clauses(function, &clauses, model);
    function.params.iter_mut().zip(own_names).for_each(|(param, name)| param.name = name);
    function.family = family.split('.').next();
    result
}

/// Writes out a last clause with `typed(TAG)` as one case for each of the file's types.
fn expand_types<'a>(clauses: &'a str, types: &[&str]) -> Cow<'a, str> {
    let Some((before, (tag, after))) = clauses.split_once(" typed(").and_then(|(a, b)| Some((a, b.split_once(')')?)))
    else {
        return clauses.into();
    };
    let (earlier, subject) = before.rsplit_once(';').unwrap_or(("", before));
    let case = |entry: &&str| {
        let words = split(entry, ' ');
        format!("; {subject} if({tag} {}) as(*{}) {after} {}", words[0], words[1], words[2..].join(" "))
    };
    [earlier.into()].into_iter().chain(types.iter().map(case)).collect::<String>().into()
}

fn note_handle(model: &mut Model, name: &str, clauses: &[&str]) -> Result<()> {
    let id = model.handle_type(name).context("no such handle")?;
    let mut descriptor = Descriptor::default();
    clauses.iter().try_for_each(|clause| descriptor::note(&mut descriptor, clause, model))?;
    model.descriptors.insert(id, descriptor);
    Ok(())
}

fn note_lifetime(model: &mut Model, name: &str, clauses: &[&str]) -> Result<()> {
    for (verb, others) in clauses.iter().map(|clause| call_form(clause)) {
        for other in others.split_whitespace() {
            let pair = model.handle_type(name).zip(model.handle_type(other)).context("no such handle")?.into();
            match verb {
                "part_of" => model.lifetimes.parts.push(pair),
                "holds" => model.lifetimes.holders.push(pair),
                _ => bail!("`{verb}` means nothing"),
            }
        }
    }
    Ok(())
}

fn note_struct(model: &mut Model, name: &str, clauses: &[&str]) -> Result<()> {
    let Some(&Type::Struct(id)) = model.type_named(name) else { bail!("no such struct") };
    let mut noted = model[id].clone();
    let stream = first_stream(&noted.fields, model);
    for clause in clauses {
        if !note_field(&mut noted.fields, clause, model)? {
            note_effect((&mut noted.effects, &mut noted.details), clause, &noted.fields, stream.clone(), model)?;
        }
    }
    model.structs[id.index()] = noted;
    Ok(())
}

fn note_function(model: &mut Model, name: &str, clauses: &[&str]) -> Result<()> {
    let id = model.function_named(name).context("no such function")?;
    // Every command does this as it starts, so the function is changed in place and not copied.
    let stand_in = model.function("", model[id].library, Type::Void, Vec::new());
    let mut noted = std::mem::replace(&mut model.functions[id.index()], stand_in);
    let result = note_clauses(&mut noted, clauses, model).and_then(|()| note_variant(&noted, model));
    if result.is_err() {
        noted.no_replay = Some("what its arguments mean is not described".into());
    }
    model.functions[id.index()] = noted;
    result
}

fn note_clauses(noted: &mut Function, clauses: &[&str], model: &Model) -> Result<()> {
    // A function can have several lines, which add up.
    if !std::mem::replace(&mut noted.noted, true) {
        noted.no_replay = None;
        noted.stream = first_stream(&noted.params, model);
    }
    for clause in clauses {
        let (word, operands) = call_form(clause);
        match word {
            _ if note_trait(&mut noted.traits, clause, model)? => {}
            "no_replay" => noted.no_replay = Some(operands.into()),
            "dispensable" => (noted.traits.dispensable, noted.no_replay) = (true, Some(operands.into())),
            "needs" | "keeps" => noted.needs.push(need::parse(operands, word == "keeps", noted, model)?),
            "takes_workspace" => noted.workspace = Some(need::workspace(&split(operands, ','), noted)?),
            "only_with" | "only_without" => noted.release_mark = Some((operands.into(), word == "only_with")),
            "searched_by" => noted.search = Some(model.function_named(operands).context("no such function")?),
            "on" => noted.stream = Some(expr::parse(operands, &noted.params, model)?),
            "sets" | "sets_attribute" | "sets_all" => {
                noted.settings.push(descriptor::setting(clause, &noted.params, model)?)
            }
            _ if noted.library.is_catalogued() && operand::note(noted, clause, model)? => {}
            _ if note_field(&mut noted.params, clause, model)? => {}
            _ if note_field(std::slice::from_mut(&mut noted.result), clause, model)? => {}
            _ => note_effect((&mut noted.effects, &mut noted.details), clause, &noted.params, None, model)?,
        }
    }
    Ok(())
}

/// Returns false for a clause that is no trait.
fn note_trait(traits: &mut Traits, clause: &str, model: &Model) -> Result<bool> {
    let (word, operands) = call_form(clause);
    match word {
        "polls" => traits.polls = true,
        "reports_last_error" => traits.reports_last_error = true,
        "describes_machine" => traits.describes_machine = true,
        "registers" => traits.registers = true,
        "lends_arguments" => traits.lends_arguments = true,
        "as_configured" => traits.as_configured = true,
        "may_copy_less" => traits.may_copy_less = true,
        "overwrites" => traits.overwrites = true,
        "lasts" => traits.lasts = true,
        "transparent" => traits.transparent = true,
        "copy_kind" => traits.copy_kind = Some(constant(operands, model)?.1),
        "is" => traits.purpose = purpose::named(operands)?,
        "collective" => traits.collective = Some(purpose::named(operands)?),
        "goes_on_with" => traits.goes_on_with = constant(operands, model)?.1,
        "pass" => traits.pass = Some(purpose::named(operands)?),
        _ => return Ok(false),
    }
    Ok(true)
}

/// Gives traits to each function whose name fits a pattern, in which one `*` stands for any letters and the end is open.
fn note_all(model: &mut Model, pattern: &str, clauses: &[&str]) -> Result<()> {
    for index in 0..model.functions.len() {
        model.functions[index].traits = traits_by_pattern(&model.functions[index], pattern, clauses, model)?;
    }
    Ok(())
}

fn traits_by_pattern(function: &Function, pattern: &str, clauses: &[&str], model: &Model) -> Result<Traits> {
    let ((start, part), mut traits) = (pattern.split_once('*').context("it has no `*`")?, function.traits);
    if function.name.strip_prefix(start).is_some_and(|rest| rest.contains(part)) {
        for clause in clauses {
            ensure!(note_trait(&mut traits, clause, model)?, "`{clause}` is no trait");
        }
    }
    Ok(traits)
}

fn note_variant(noted: &Function, model: &mut Model) -> Result<()> {
    if let Some(variant) = model.function_named(&[&noted.name, PER_THREAD].concat()) {
        model.functions[variant.index()] = as_variant(noted, &model[variant])?;
    }
    Ok(())
}

/// A per-thread variant means the same, though its header may name the parameters differently.
fn as_variant(noted: &Function, variant: &Function) -> Result<Function> {
    let Function { name, symbol, params, result, .. } = variant.clone();
    ensure!(params.iter().map(|p| &p.ty).eq(noted.params.iter().map(|p| &p.ty)), "{name} has other parameters");
    let params = params.into_iter().zip(&noted.params).map(|(own, p)| Field { name: own.name, ..p.clone() }).collect();
    Ok(Function { name, symbol, params, result, per_thread: true, ..noted.clone() })
}

/// What follows from all of a function's notes together: whether it acts, and why it does not replay.
fn conclude(function: &Function, model: &Model) -> (bool, Option<String>) {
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
    let own =
        || function.no_replay.clone().or(undescribed.map(|param| format!("what {param} points at is not described")));
    (acts, function.library.needs_no_replay().map(String::from).or_else(own))
}

/// Visits each type that a value of this type and meaning can hold or point at.
fn reach(model: &Model, ty: &Type, meaning: &Meaning, depth: usize, visit: &mut dyn FnMut(&Type, &Meaning)) {
    if meaning.when.as_ref().is_some_and(Vec::is_empty) || model.is_plain(ty) || depth > 12 {
        return;
    }
    meaning.cases.iter().for_each(|case| reach(model, &case.ty, &case.meaning, depth + 1, visit));
    match (ty, &meaning.role) {
        // Whether one of its cases applies shows only in a call.
        (_, Role::Plain) if !meaning.cases.is_empty() => return,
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
    expr::parse(&stream.name, fields, model).ok()
}

fn note_effect(
    (effects, details): (&mut Vec<Effect>, &mut Vec<DetailNote>),
    clause: &str,
    scope: &[Field],
    stream: Option<Expr>,
    model: &Model,
) -> Result<()> {
    let (verb, operands) = call_form(clause);
    // Inner brackets only group operands for the reader.
    let operands = operands.replace(['(', ')'], "");
    let operands =
        split(&operands, ',').iter().map(|text| expr::parse(text, scope, model)).collect::<Result<Vec<_>>>()?;
    let unknown = || format!("`{clause}` is neither an effect nor a parameter");
    match DetailNote::new(verb, &operands) {
        Some(detail) => details.push(detail),
        None => effects.push(Effect::new(verb, operands, stream).with_context(unknown)?),
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::super::Declarations;
    use super::super::link::{self, link};
    use super::*;

    fn misfits(files: &[&str]) -> Vec<String> {
        apply(&mut link(Declarations::builtin()).unwrap(), files)
    }

    #[test]
    fn every_note_fits_the_declarations() {
        assert_eq!(misfits(&builtin()), [""; 0]);
    }

    #[test]
    fn every_catalogued_function_links_and_those_that_are_called_again_have_notes_that_fit() {
        let (model, mut faults) = (Model::builtin(), Vec::new());
        for library in Library::ALL {
            for name in library.catalogued() {
                let mut function = link::function(model, &library.declaration(name).unwrap(), library, &mut 0).unwrap();
                let misfit = apply_to_catalogued(&mut function, model).err().map(|error| format!("{error:#}"));
                let fault = misfit.or(function.no_replay.filter(|reason| reason.ends_with("not described")));
                faults.extend(fault.map(|fault| format!("{name}: {fault}")));
            }
        }
        assert_eq!(faults, [""; 0]);
    }

    #[test]
    fn a_note_that_does_not_fit_says_why() {
        assert_eq!(misfits(&["hipFree: frees(p)"]), ["hipFree: in `p`: nothing is named p"]);
    }

    #[test]
    fn every_pointer_has_a_meaning() {
        let model = Model::builtin();
        let mut undescribed = Vec::new();
        for function in &model.functions {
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
