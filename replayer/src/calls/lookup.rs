//! One call, by its number.

use anyhow::{Context, Result};
use hiptape_formats::ids::Seq;
use hiptape_formats::text::demangle;
use hiptape_formats::trace::{Call, Trace};

pub fn with_call<T>(trace: &Trace, seq: Seq, read: impl FnOnce(Call) -> T) -> Result<T> {
    let chunk = trace.read_chunk(trace.chunk_of(seq).context("the trace has changed")?)?;
    chunk.get(seq).map(read).context("the trace has changed")
}

pub fn name_of_call(trace: &Trace, seq: Seq) -> Result<String> {
    with_call(trace, seq, |call| trace.model[call.function].name.clone())
}

pub fn symbol_name(trace: &Trace, call: &Call) -> Option<String> {
    Some(demangle(&trace.facts.symbols.get(&call.inputs.any_symbol()?)?.name).into())
}
