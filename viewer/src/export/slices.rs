//! The timeline as the two trace viewers take it: named lanes, and slices that are tied by flows.

use crate::arguments::Decoded;
use crate::filter::Filter;
use crate::follow::{Seen, each_call};
use crate::index::lanes::{LaneId, Level, OPEN, Owner, Span};
use crate::report::info::command_line;
use crate::source::Source;
use anyhow::Result;
use hiptape_formats::ids::ProcessId;
use hiptape_formats::text::printable;
use rustc_hash::FxHashMap;
use std::io;

const MAX_LEVELS: usize = 64;

pub struct Slice {
    pub pid: u32,
    pub lane: u64,
    pub name: String,
    pub category: &'static str,
    pub start_ns: u64,
    /// `None` for work with no device time, which is an instant.
    pub end_ns: Option<u64>,
    pub args: Vec<(String, String)>,
    /// The flows that lead from a call to each piece of its work.
    pub flows_out: Vec<u64>,
    pub flow_in: Option<u64>,
}

pub enum Event {
    Process {
        pid: u32,
        name: String,
    },
    /// `id` is unique in the trace, and above any pid.
    Lane {
        pid: u32,
        id: u64,
        name: String,
    },
    Slice(Slice),
}

struct Slicer<'a> {
    emit: &'a mut dyn FnMut(Event) -> io::Result<()>,
    lanes: FxHashMap<LaneId, u64>,
    /// When each level of each stream is free again. Slices of one lane may nest, but not overlap.
    free_ns: FxHashMap<(ProcessId, Owner), Vec<u64>>,
    flows: u64,
    end_ns: u64,
}

pub fn each_event(
    source: &Source,
    filter: &Filter,
    emit: &mut dyn FnMut(Event) -> io::Result<()>,
) -> Result<Option<String>> {
    // A process that execs keeps its pid, and is named after its last program.
    let names: std::collections::BTreeMap<_, _> =
        source.trace.facts.processes.iter().map(|process| (process.pid, &process.command)).collect();
    for (pid, command) in names {
        emit(Event::Process { pid, name: printable(&command_line(command)).into() })?;
    }
    let (lanes, free_ns) = Default::default();
    let mut slicer = Slicer { emit, lanes, free_ns, flows: 0, end_ns: source.trace.duration_ns() };
    each_call(source, |seen| {
        let mut spans = Vec::new();
        Span::of_call(seen, filter, |id, span| spans.push((id, span)));
        spans.sort_by_key(|(_, span)| (span.work.is_some(), span.start_ns));
        Ok(slicer.call(seen, &spans)?)
    })
}

impl Slicer<'_> {
    fn call(&mut self, seen: &Seen, spans: &[(LaneId, Span)]) -> io::Result<()> {
        let pid = seen.source.trace.facts.process_of(seen.call.thread).pid;
        let has_call = spans.first().is_some_and(|(_, span)| span.work.is_none());
        for ((id, span), place) in spans.iter().zip(0..) {
            let mut slice = Slice {
                pid,
                lane: self.lane(seen, pid, *id, span)?,
                name: printable(&span.subject.name(seen.source)).into(),
                category: span.subject.kind(),
                start_ns: span.start_ns,
                end_ns: Some(if span.end_ns == OPEN { self.end_ns.max(span.start_ns) } else { span.end_ns }),
                args: vec![("seq".into(), seen.call.seq.to_string())],
                flows_out: Vec::new(),
                flow_in: (has_call && place > 0).then_some(self.flows + place),
            };
            if let Some(work) = span.work.map(|index| &seen.work[index as usize]) {
                slice.args.extend((work.bytes > 0).then(|| ("bytes".into(), work.bytes.to_string())));
                slice.args.extend(work.node.map(|node| ("node".into(), node.to_string())));
                slice.end_ns = slice.end_ns.filter(|_| work.ran_ns.is_some());
            } else {
                let decoded = Decoded::of(seen);
                slice.args.extend(
                    decoded.args.iter().map(|(name, value)| (printable(name).into(), value.phrase().to_string())),
                );
                slice.args.push(("result".into(), decoded.outcome().to_string().trim_start_matches([' ', '=']).into()));
                slice.flows_out = (1..spans.len() as u64).map(|place| self.flows + place).collect();
            }
            (self.emit)(Event::Slice(slice))?;
        }
        self.flows += spans.len() as u64;
        Ok(())
    }

    fn lane(&mut self, seen: &Seen, pid: u32, mut id: LaneId, span: &Span) -> io::Result<u64> {
        id.level = match (id.owner, id.level) {
            (Owner::Thread(_), _) => Level::Stacked(0),
            (_, Level::Queued) => Level::Queued,
            (owner, _) => {
                let free_ns = self.free_ns.entry((id.process, owner)).or_default();
                let level =
                    free_ns.iter().position(|free| *free <= span.start_ns).unwrap_or(free_ns.len().min(MAX_LEVELS));
                free_ns.resize(free_ns.len().max(level + 1), 0);
                free_ns[level] = span.end_ns;
                Level::Stacked(level as u8)
            }
        };
        if let Some(known) = self.lanes.get(&id) {
            return Ok(*known);
        }
        let name = match (id.owner, id.level) {
            (Owner::Thread(thread), _) => {
                let known = &seen.source.trace.facts.threads[thread.index()];
                format!("{} {} ({})", seen.source.thread_label(thread), printable(&known.name), known.tid)
            }
            (Owner::Stream(stream), Level::Queued) => {
                format!("GPU {} {stream}, queued (no device time)", stream.device())
            }
            (Owner::Stream(stream), Level::Stacked(0)) => format!("GPU {} {stream}", stream.device()),
            (Owner::Stream(stream), Level::Stacked(level)) => {
                format!("GPU {} {stream}, branch {}", stream.device(), level + 1)
            }
        };
        let number = (1 << 30) + self.lanes.len() as u64;
        self.lanes.insert(id, number);
        (self.emit)(Event::Lane { pid, id: number, name })?;
        Ok(number)
    }
}
