//! `--replace-kernel`: pairs recorded kernels with those in the user's files, and checks that they take the same arguments.

use super::snapshot::{variables, variables_in};
use crate::protocol::job::Substitute;
use anyhow::{Context, Error, Result, bail, ensure};
use hiptape_formats::code::{Contents, KernelArg};
use hiptape_formats::signature::Signature;
use hiptape_formats::text::demangle;
use hiptape_formats::trace::{Symbol, SymbolKind, Trace};
use std::collections::BTreeSet;
use std::path::PathBuf;
use std::str::FromStr;

/// How many names a message offers.
const MAX_OFFERED: usize = 8;

/// `NAME=FILE`.
#[derive(Clone, Debug)]
pub struct Replacement {
    name: String,
    file: PathBuf,
}

impl FromStr for Replacement {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parts = text.split_once('=').filter(|(name, file)| !name.is_empty() && !file.is_empty());
        let (name, file) = parts.context("give a kernel and a code object, as in scale=fixed.co")?;
        Ok(Self { name: name.trim().into(), file: file.into() })
    }
}

fn listed<'a>(names: impl Iterator<Item = &'a String>) -> String {
    let names: BTreeSet<_> = names.map(|name| demangle(name)).collect();
    let more = (names.len() > MAX_OFFERED).then(|| "...".into());
    let shown: Vec<_> = names.into_iter().take(MAX_OFFERED).chain(more).collect();
    if shown.is_empty() { "none".into() } else { shown.join("; ") }
}

/// The file's kernel whose name agrees the furthest, or else its only one.
fn counterpart<'a>(recorded: &str, contents: &'a Contents) -> Result<(&'a String, &'a Vec<KernelArg>)> {
    for (index, spelling) in spellings(recorded).iter().enumerate() {
        let alike: Vec<_> = contents.kernels.iter().filter(|(name, _)| spellings(name)[index] == *spelling).collect();
        if let [found] = alike[..] {
            return Ok(found);
        }
    }
    match contents.kernels.iter().collect::<Vec<_>>()[..] {
        [only] => Ok(only),
        _ => {
            bail!("the file has no one kernel like {}; it has: {}", demangle(recorded), listed(contents.kernels.keys()))
        }
    }
}

fn resolve_one(trace: &Trace, Replacement { name, file }: &Replacement) -> Result<Vec<Substitute>> {
    let image = std::fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
    let contents = Contents::parse(&image).ok().filter(|contents| !contents.kernels.is_empty()).with_context(|| {
        format!("{} is no code object with kernels: build one with hipcc --cuda-device-only", file.display())
    })?;
    let kernels = || trace.facts.symbols.iter().filter(|(_, symbol)| matches!(symbol.kind, SymbolKind::Kernel { .. }));
    let mut substitutes = Vec::new();
    for (&id, Symbol { code, name: recorded, kind }) in
        kernels().filter(|(_, symbol)| spellings(&symbol.name).contains(&name.replace(' ', "")))
    {
        let (new_name, new_args) = counterpart(recorded, &contents)?;
        let layout = |args: &[KernelArg]| args.iter().map(KernelArg::range).collect::<Vec<_>>();
        ensure!(
            matches!(kind, SymbolKind::Kernel { args: Some(args) } if layout(args) == layout(new_args)),
            "{} does not take the same arguments as the recorded {}",
            demangle(new_name),
            demangle(recorded)
        );
        let (old, managed) = (variables(trace, *code)?, &trace.facts.codes[code].managed);
        let names = variables_in(&contents).map(|(name, _)| name);
        let own_variable = names.filter(|name| old.contains_key(name) || managed.iter().any(|m| m.name == *name)).min();
        substitutes.push(Substitute { recorded: id, file: file.clone(), name: new_name.clone(), own_variable });
    }
    let known = || listed(kernels().map(|(_, symbol)| &symbol.name));
    ensure!(!substitutes.is_empty(), "the trace has no kernel of that name; it has: {}", known());
    Ok(substitutes)
}

pub fn resolve(trace: &Trace, replacements: &[Replacement]) -> Result<Vec<Substitute>> {
    let mut all: Vec<Substitute> = Vec::new();
    for replacement in replacements {
        let name = &replacement.name;
        let found = resolve_one(trace, replacement).with_context(|| format!("cannot replace {name}"))?;
        ensure!(found.iter().all(|new| all.iter().all(|old| old.recorded != new.recorded)), "{name} is replaced twice");
        all.extend(found);
    }
    Ok(all)
}

/// From the longest to the shortest, without spaces.
fn spellings(mangled: &str) -> Vec<String> {
    [mangled].into_iter().chain(Signature::of(mangled).spellings()).map(|name| name.replace(' ', "")).collect()
}
