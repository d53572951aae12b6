//! What the reports and exports print for a trace.

use crate::traces::open;
use hiptape_analysis::export::{self, Format};
use hiptape_analysis::report::{Form, dump};
use hiptape_analysis::source::Source;
use serde_json::Value;
use std::path::Path;

pub fn text<T>(write: impl FnOnce(&mut Vec<u8>) -> T) -> String {
    let mut out = Vec::new();
    write(&mut out);
    String::from_utf8(out).unwrap()
}

pub fn objects(lines: &str) -> Vec<Value> {
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

pub fn dumped(source: &Source, filter: &str) -> Vec<Value> {
    objects(&text(|out| dump::write(out, source, &filter.parse().unwrap(), Form::Json).unwrap()))
}

pub fn exported(write: fn(&Path), filter: &str, format: Format) -> String {
    text(|out| export::write(out, open(write).1, filter.parse().unwrap(), format).unwrap())
}

pub fn chrome_events(write: fn(&Path)) -> Vec<Value> {
    serde_json::from_str::<Value>(&exported(write, "", Format::Chrome)).unwrap()["traceEvents"]
        .as_array()
        .unwrap()
        .clone()
}
