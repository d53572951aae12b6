//! The text and JSON that `dump`, `info`, `stats`, `api` and `explain` print.
//! Each that reads calls returns why it stopped short of the recording's end, if it did.

pub mod api;
pub mod dump;
pub mod explain;
pub mod info;
mod repeats;
pub mod stats;
pub mod steps;

use hiptape_formats::text::printable;
use std::io::{self, Write};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
    Text,
    Json,
}

/// JSON in which nothing is left that a terminal would obey. serde_json escapes only the ASCII controls.
pub fn json_text(value: &serde_json::Value) -> String {
    printable_json(value.to_string())
}

fn printable_json(text: String) -> String {
    if printable(&text).len() == text.len() {
        return text;
    }
    let is_obeyed = |c: char| printable(c.encode_utf8(&mut [0; 4])).len() != c.len_utf8();
    text.chars().map(|c| if is_obeyed(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() }).collect()
}

fn write_json(out: &mut dyn Write, value: &serde_json::Value) -> io::Result<()> {
    writeln!(out, "{}", json_text(value))
}
