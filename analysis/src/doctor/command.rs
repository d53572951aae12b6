//! The commands that the doctor suggests.

use crate::report::info;
use hiptape_formats::text::printable;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// As a shell takes it. `arguments` start with the verb.
pub fn command_line(trace: &Path, arguments: &str) -> String {
    let (verb, options) = arguments.split_once(' ').unwrap_or((arguments, ""));
    let trace = if trace.as_os_str().as_bytes().starts_with(b"-") { Path::new(".").join(trace) } else { trace.into() };
    let word = match trace.to_str().filter(|name| printable(name) == *name) {
        Some(name) => info::command_line(&[name.into()]),
        // This form of quoting carries any byte as plain text.
        None => format!("$'{}'", trace.as_os_str().as_bytes().escape_ascii()),
    };
    printable(format!("hiptape {verb} {word} {options}").trim_end()).into()
}
