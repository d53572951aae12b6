//! The timeline as the two trace viewers take it: named lanes, and slices that are tied by flows.

use crate::arguments::Decoded;
use crate::filter::Filter;
use crate::follow::{Seen, each_call};
use crate::lanes::{LaneId, Level, OPEN, Owner, Span, ended_range};
use crate::ranges::{Range, RangeLevel};
use crate::report::info::command_line;
use crate::source::Source;
use anyhow::Result;
use hiptape_formats::ids::{ProcessId, Seq};
use hiptape_formats::text::printable;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::io;

const MAX_LEVELS: usize = 64;

pub struct Slice {
    pub pid: u32,
    pub lane: u64,
    pub name: String,
    pub category: &'static str,
    pub start_ns: u64,
    /// `None` for an instant: a marker, or work with no device time.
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

/// The ranges that pass a filter. Each is known when it ends, or when the trace does.
#[derive(Default)]
pub struct Passing {
    open: BTreeMap<Seq, Range>,
}

impl Passing {
    pub fn ended<'a>(&mut self, seen: &Seen<'a>, filter: &Filter) -> Option<&'a Range> {
        let range = seen.process.ranges.changed_by(seen.call.seq)?;
        match range.end_ns {
            None if filter.passes_range(seen, range) => self.open.insert(range.began, range.clone()),
            _ => self.open.remove(&range.began),
        };
        ended_range(seen, filter)
    }

    pub fn open(&self) -> impl Iterator<Item = &Range> {
        self.open.values()
    }
}

struct Slicer<'a> {
    source: &'a Source,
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
    let names: BTreeMap<_, _> =
        source.trace.facts.processes.iter().map(|process| (process.pid, &process.command)).collect();
    for (pid, command) in names {
        emit(Event::Process { pid, name: printable(&command_line(command)).into() })?;
    }
    let (lanes, free_ns) = Default::default();
    let mut slicer = Slicer { source, emit, lanes, free_ns, flows: 0, end_ns: source.trace.duration_ns() };
    let mut ranges = Passing::default();
    let shortfall = each_call(source, |seen| {
        let mut spans = Vec::new();
        Span::of_call(seen, filter, |id, span| spans.push((id, span)));
        spans.sort_by_key(|(_, span)| (span.work.is_some(), span.start_ns));
        slicer.call(seen, &spans)?;
        Ok(ranges.ended(seen, filter).map_or(Ok(()), |range| slicer.range(range))?)
    })?;
    ranges.open().try_for_each(|range| slicer.range(range))?;
    Ok(shortfall)
}

impl Slicer<'_> {
    fn range(&mut self, range: &Range) -> io::Result<()> {
        let facts = &self.source.trace.facts;
        let (id, span) = Span::of_range(facts.threads[range.thread.index()].process, range, range.began);
        let (pid, end_ns) =
            (facts.process_of(range.thread).pid, range.end_ns.unwrap_or(self.end_ns.max(range.start_ns)));
        let mut args = vec![("seq".into(), range.began.to_string())];
        args.extend(range.end_ns.is_none().then(|| ("result".into(), "<unfinished>".into())));
        let slice = Slice {
            pid,
            lane: self.lane(pid, id, &span)?,
            name: range.name.to_string(),
            category: range.kind(),
            start_ns: range.start_ns,
            end_ns: Some(end_ns).filter(|_| range.place != RangeLevel::Marker),
            args,
            flows_out: Vec::new(),
            flow_in: None,
        };
        (self.emit)(Event::Slice(slice))
    }

    fn call(&mut self, seen: &Seen, spans: &[(LaneId, Span)]) -> io::Result<()> {
        let pid = seen.source.trace.facts.process_of(seen.call.thread).pid;
        let has_call = spans.first().is_some_and(|(_, span)| span.work.is_none());
        for ((id, span), place) in spans.iter().zip(0..) {
            let mut slice = Slice {
                pid,
                lane: self.lane(pid, *id, span)?,
                name: printable(&span.subject.name(seen.source)).into(),
                category: span.subject.kind(),
                start_ns: span.start_ns,
                end_ns: Some(if span.end_ns == OPEN { self.end_ns.max(span.start_ns) } else { span.end_ns }),
                args: vec![("seq".into(), seen.call.seq.to_string())],
                flows_out: Vec::new(),
                flow_in: (has_call && place > 0).then_some(self.flows + place),
            };
            let work = span.work.map(|index| &seen.work[index as usize]);
            let at = work.map_or_else(|| seen.whereabouts(), |work| seen.whereabouts_of(work));
            slice.args.extend(at.place.as_ref().map(|line| ("where".into(), printable(line).into())));
            slice.args.extend(at.range_path().map(|path| ("ranges".into(), path)));
            if let Some(work) = work {
                slice.args.extend((work.bytes > 0).then(|| ("bytes".into(), work.bytes.to_string())));
                slice.args.extend(work.node.map(|node| ("node".into(), node.to_string())));
                slice.end_ns = slice.end_ns.filter(|_| work.ran_ns.is_some());
            } else {
                let decoded = Decoded::of(seen);
                slice.args.extend(
                    decoded.args.iter().map(|(name, value)| (printable(name).into(), value.phrase().to_string())),
                );
                slice.args.push(("result".into(), decoded.bare_outcome()));
                slice.flows_out = (1..spans.len() as u64).map(|place| self.flows + place).collect();
            }
            (self.emit)(Event::Slice(slice))?;
        }
        self.flows += spans.len() as u64;
        Ok(())
    }

    fn lane(&mut self, pid: u32, mut id: LaneId, span: &Span) -> io::Result<u64> {
        id.level = match (id.owner, id.level) {
            (_, Level::Range(RangeLevel::Started(_))) => id.level,
            (_, Level::Range(_)) => Level::Range(RangeLevel::Nested(0)),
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
        let owner = match id.owner {
            Owner::Thread(thread) => {
                let known = &self.source.trace.facts.threads[thread.index()];
                format!("{} {} ({})", self.source.thread_label(thread), printable(&known.name), known.tid)
            }
            Owner::Stream(stream) => format!("GPU {} {stream}", stream.device()),
        };
        let name = match id.level {
            Level::Range(RangeLevel::Started(level)) => format!("{owner}, started ranges {}", level + 1),
            Level::Range(_) => format!("{owner}, ranges"),
            Level::Queued => format!("{owner}, queued (no device time)"),
            Level::Stacked(0) => owner,
            Level::Stacked(level) => format!("{owner}, branch {}", level + 1),
        };
        let number = (1 << 30) + self.lanes.len() as u64;
        self.lanes.insert(id, number);
        (self.emit)(Event::Lane { pid, id: number, name })?;
        Ok(number)
    }
}
