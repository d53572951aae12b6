//! One MIOpenDriver command for each distinct operation, which is what MIOpen's maintainers ask for in a report.
//! Nothing from the trace gets into a command but numbers.

mod convolution;
pub(crate) mod problems;
mod template;
mod types;

use crate::arguments::Arguments;
use crate::filter::Filter;
use crate::follow::each_call;
use crate::source::Source;
use anyhow::Result;
use hiptape_formats::api::{Function, Library, Model, Purpose, Role};
use rustc_hash::{FxHashMap, FxHashSet};
use std::io::Write;

/// Whether a function is handed tensors to work on. One that changes an object only keeps their addresses.
fn computes(function: &Function) -> bool {
    let has = |is_it: fn(&Role) -> bool| function.params.iter().any(|param| is_it(&param.meaning.role));
    let takes_tensors = has(|role| matches!(role, Role::Address)) && !has(|role| matches!(role, Role::Changed));
    takes_tensors && function.is_entry_point() && !function.traits.purpose.searches() || function.is(Purpose::Executes)
}

pub fn write(out: &mut dyn Write, source: &Source, filter: &Filter) -> Result<Option<String>> {
    let (mut problems, mut printed) = (problems::Problems::default(), FxHashSet::default());
    // For each thread, the depth of the MIOpen call that it is in. MIOpen calls some of its own functions.
    let mut inside = FxHashMap::default();
    let shortfall = each_call(source, |seen| {
        if inside.get(&seen.call.thread).is_some_and(|&depth| depth < seen.call.depth) {
            return Ok(());
        }
        inside.remove(&seen.call.thread);
        if seen.function.library != Library::Miopen || Model::builtin().function_named(&seen.function.name).is_none() {
            return Ok(());
        }
        inside.insert(seen.call.thread, seen.call.depth);
        let arguments = Arguments { model: seen.model(), function: seen.function, call: &seen.call };
        let command = problems
            .follow(seen.process_id, arguments)
            .or_else(|| convolution::of_call(arguments))
            .or_else(|| template::command(arguments));
        let line = match command {
            Some(command) => format!("MIOpenDriver {command}"),
            None if computes(seen.function) => {
                format!("# MIOpenDriver has no command for this use of {}", seen.function.name)
            }
            None => return Ok(()),
        };
        if filter.passes_call(seen) && printed.insert(line.clone()) {
            writeln!(out, "{line}")?;
        }
        Ok(())
    })?;
    Ok(shortfall
        .or(printed.is_empty().then(|| "the trace has no MIOpen operation, or none that passes the filter".into())))
}
