//! The functions that this release knows, and whether each replays.

use super::{Form, write_json};
use hiptape_formats::api::Model;
use serde_json::json;
use std::io::{Result, Write};

/// Lists those whose names contain `part`, in any letter case, and returns how many there are.
pub fn write(out: &mut dyn Write, part: &str, form: Form) -> Result<usize> {
    let part = crate::cuda::hip_function(part).unwrap_or(part).to_lowercase();
    let model = Model::builtin();
    let chosen = Model::names().filter(|name| name.to_lowercase().contains(&part));
    let functions: Vec<_> = chosen.filter_map(|name| Some(&model[model.function_named(name)?])).collect();
    let library_width = functions.iter().map(|function| function.library.name().len()).fold(6, usize::max);
    let width = functions.iter().map(|function| function.name.len()).max().unwrap_or(0);
    for function in &functions {
        let (name, library) = (&function.name, function.library.name());
        match (form, &function.no_replay) {
            (Form::Json, None) => write_json(out, &json!({"name": name, "library": library, "replay": "yes"}))?,
            (Form::Json, Some(reason)) => {
                write_json(out, &json!({"name": name, "library": library, "replay": "no", "reason": reason}))?;
            }
            (Form::Text, None) => writeln!(out, "{library:library_width$}  {name:width$}  replays")?,
            (Form::Text, Some(reason)) => {
                writeln!(out, "{library:library_width$}  {name:width$}  does not replay: {reason}")?
            }
        }
    }
    Ok(functions.len())
}
