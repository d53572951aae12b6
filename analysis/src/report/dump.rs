//! Every call, one to a line.

use super::{Form, write_json};
use crate::arguments::{Decoded, Shown, json_object};
use crate::filter::Filter;
use crate::follow::{Ending, Numbered, Request, Seen, each_call};
use crate::phrase::{Phrase, Tone};
use crate::source::Source;
use crate::units;
use anyhow::Result;
use hiptape_formats::api::Membership;
use hiptape_formats::trace::StackFrame;
use hiptape_formats::whereabouts::Whereabouts;
use serde_json::{Value as Json, json};
use std::io::Write;

const MAX_INDENT: u16 = 16;

pub fn write(out: &mut dyn Write, source: &Source, filter: &Filter, form: Form) -> Result<Option<String>> {
    let facts = &source.trace.facts;
    let width = source.trace.call_count().to_string().len();
    each_call(source, |seen| {
        let call = &seen.call;
        match form {
            _ if !filter.passes_either(seen) => {}
            Form::Json => write_json(out, &json_of(seen))?,
            Form::Text => {
                let tid = facts.threads[call.thread.index()].tid;
                let thread = match facts.processes.len() {
                    1 => tid.to_string(),
                    _ => format!("{}/{tid}", facts.process_of(call.thread).pid),
                };
                let (seq, start, decoded) = (call.seq.0, units::seconds(call.start_ns), Decoded::of(seen));
                let text = indent(call.depth).then(decoded.invocation()).then(decoded.outcome());
                writeln!(
                    out,
                    "{seq:>width$} {start} [{thread}] {text}{}{}{}",
                    collectives(seen),
                    times(seen),
                    place(seen)
                )?;
            }
        }
        Ok(())
    })
}

pub fn indent(depth: u16) -> Phrase {
    Phrase::of(Tone::Faint, "  ".repeat(depth.min(MAX_INDENT).into()))
}

fn place(seen: &Seen) -> String {
    Some(seen.whereabouts()).filter(Whereabouts::is_known).map(|place| format!(" at {place}")).unwrap_or_default()
}

fn collectives(seen: &Seen) -> String {
    match seen.exchanges.all()[..] {
        [] => String::new(),
        [only] => format!(" [{}]", only.place()),
        ref several => format!(" [{}]", units::counted(several.len() as u64, "collective")),
    }
}

fn json_of_collective(numbered: &Numbered) -> Json {
    let Request { collective, group, seq, .. } = &*numbered.request;
    let (root, peer) =
        if collective.operation.is_pairwise() { (None, collective.peer) } else { (collective.peer, None) };
    json!({
        "operation": collective.operation.name(),
        "communicator": Membership::name(collective.member.key),
        "rank": collective.member.rank,
        "size": collective.member.size,
        "number": numbered.number,
        "count": collective.parts.is_none().then_some(collective.count),
        "type": collective.element.name,
        "reduction": collective.reduction_name(),
        "root": root,
        "peer": peer,
        "group": group,
        "seq": seq.0,
    })
}

fn times(seen: &Seen) -> String {
    let Some(duration) = seen.call.duration_ns().map(units::duration) else { return String::new() };
    match seen.work.iter().filter_map(|work| work.duration_ns()).reduce(u64::saturating_add) {
        Some(ran) => format!(" <{duration}, device {}>", units::duration(ran)),
        None => format!(" <{duration}>"),
    }
}

fn json_of(seen: &Seen) -> Json {
    let (call, facts, decoded) = (&seen.call, &seen.source.trace.facts, Decoded::of(seen));
    // Null stands for a call that never returned, so one that returned nothing needs another value.
    let result = match (seen.ending, &decoded.result) {
        (Ending::Unfinished, _) => Json::Null,
        (Ending::Threw, _) => json!("exception"),
        (_, None) => json!("void"),
        (_, Some(Shown::Null)) => json!("NULL"),
        (_, Some(result)) => result.json(),
    };
    let mut object = json!({
        "seq": call.seq.0,
        "pid": facts.process_of(call.thread).pid,
        "tid": facts.threads[call.thread.index()].tid,
        "depth": call.depth,
        "name": decoded.name,
        "args": json_object(&decoded.args),
        "result": result,
        "start_ns": call.start_ns,
        "duration_ns": call.duration_ns(),
        "caller": seen.source.caller(call.caller),
        "where": seen.own_frame().and_then(StackFrame::place),
        "ranges": seen.ranges(),
    });
    if let Some(product) = decoded.product {
        object["product"] = json!(product.to_string());
    }
    if let Some(kernel) = seen.kernels().next() {
        object["kernel"] = json!(seen.source.signature(kernel).full);
    }
    if let collectives @ [_, ..] = &seen.exchanges.all()[..] {
        object["collectives"] = collectives.iter().copied().map(json_of_collective).collect();
    }
    if !seen.work.is_empty() {
        let work = seen.work.iter().map(|work| {
            json!({
                "kind": work.subject.kind(),
                "name": work.subject.name(seen.source),
                "device": work.stream.device(),
                "stream": work.stream.to_string(),
                "node": work.node,
                "where": seen.frame_of(work).and_then(StackFrame::place),
                "start_ns": work.ran_ns.as_ref().map(|ran| ran.start),
                "duration_ns": work.duration_ns(),
            })
        });
        object["work"] = work.collect();
    }
    object
}
