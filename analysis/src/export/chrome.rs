//! Chrome's Trace Event format.

use super::slices::{Event, Slice, each_event};
use crate::filter::Filter;
use crate::source::Source;
use anyhow::Result;
use serde_json::{Value as Json, json};
use std::io::Write;

pub fn write(out: &mut dyn Write, source: &Source, filter: &Filter) -> Result<Option<String>> {
    write!(out, r#"{{"displayTimeUnit":"ns","traceEvents":["#)?;
    let mut separator = "";
    let shortfall = each_event(source, filter, &mut |event| {
        objects(event).iter().try_for_each(|object| write!(out, "{}\n{object}", std::mem::replace(&mut separator, ",")))
    })?;
    writeln!(out, "\n]}}")?;
    Ok(shortfall)
}

fn objects(event: Event) -> Vec<Json> {
    let Slice { pid, lane: tid, name, category, start_ns, end_ns, args, flows_out, flow_in } = match event {
        Event::Process { pid, name } => {
            return vec![json!({"ph": "M", "pid": pid, "name": "process_name", "args": {"name": name}})];
        }
        Event::Lane { pid, id, name } => {
            return vec![json!({"ph": "M", "pid": pid, "tid": id, "name": "thread_name", "args": {"name": name}})];
        }
        Event::Slice(slice) => slice,
    };
    let (ts, args) = (start_ns as f64 / 1e3, args.into_iter().collect::<Json>());
    let mut slice = json!({"ph": "i", "pid": pid, "tid": tid, "ts": ts, "name": name, "cat": category, "args": args});
    if let Some(end_ns) = end_ns {
        (slice["ph"], slice["dur"]) = (json!("X"), json!((end_ns - start_ns) as f64 / 1e3));
    }
    let flow = |phase, id| json!({"ph": phase, "pid": pid, "tid": tid, "ts": ts, "name": "queues", "cat": "flow", "id": id, "bp": "e"});
    [slice]
        .into_iter()
        .chain(flows_out.into_iter().map(|id| flow("s", id)))
        .chain(flow_in.map(|id| flow("f", id)))
        .collect()
}
