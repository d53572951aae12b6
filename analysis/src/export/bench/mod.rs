//! One command of a BLAS library's benchmark for each distinct problem, which is what its maintainers ask for in a
//! report. Nothing from the trace gets into a command but numbers.

mod hipblaslt;
mod rocblas;
mod words;

use crate::arguments::Arguments;
use crate::filter::Filter;
use crate::follow::each_call;
use crate::source::Source;
use anyhow::Result;
use hiptape_formats::api::{Library, Model};
use rustc_hash::FxHashSet;
use std::io::Write;

pub struct Bench {
    program: &'static str,
    library: Library,
    options: fn(Arguments) -> Option<String>,
}

pub const ROCBLAS: Bench = Bench { program: "rocblas-bench", library: Library::Rocblas, options: rocblas::options };
pub const HIPBLASLT: Bench =
    Bench { program: "hipblaslt-bench", library: Library::Hipblaslt, options: hipblaslt::options };

/// The library's calls count whoever made them: the program, hipBLAS or MIOpen.
pub fn write(out: &mut dyn Write, source: &Source, filter: &Filter, bench: Bench) -> Result<Option<String>> {
    let (Bench { program, library, options }, mut printed) = (bench, FxHashSet::default());
    let shortfall = each_call(source, |seen| {
        let (function, name) = (seen.function, &seen.function.name);
        let is_ours = || function.library == library && Model::builtin().function_named(name).is_some();
        if !function.computes() || !is_ours() || !filter.passes_call(seen) {
            return Ok(());
        }
        let line = match options(Arguments { model: seen.model(), function, call: &seen.call }) {
            Some(options) => format!("{program} {options}"),
            None => format!("# {program} has no command for this use of {name}"),
        };
        if printed.insert(line.clone()) {
            writeln!(out, "{line}")?;
        }
        Ok(())
    })?;
    let nothing = || format!("the trace has no problem of {}'s, or none that passes the filter", library.name());
    Ok(shortfall.or(printed.is_empty().then(nothing)))
}
