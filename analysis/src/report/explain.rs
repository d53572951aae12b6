//! A status, with its meaning, its usual causes and the next step.

use super::{Form, write_json};
use crate::explain::{Status, find};
use anyhow::Result;
use serde_json::json;
use std::io::Write;

pub fn write(out: &mut dyn Write, query: &str, form: Form) -> Result<()> {
    for (index, Status { library, number, names, meaning, causes, next }) in find(query)?.into_iter().enumerate() {
        let (name, gap) = (names[0], if index == 0 { "" } else { "\n" });
        match form {
            Form::Json => write_json(
                out,
                &json!({"library": library, "number": number, "name": name, "meaning": meaning, "causes": causes, "next": next}),
            )?,
            Form::Text => writeln!(
                out,
                "{gap}{name} ({library} {number})\n  {meaning}\n  Usual causes: {causes}\n  Next step: {next}"
            )?,
        }
    }
    Ok(())
}
