//! Every call, one to a line.

use super::repeats::Repeats;
use super::{Form, printable_json};
use crate::arguments::{Decoded, Members, Shown};
use crate::filter::Filter;
use crate::follow::{Ending, Numbered, Request, Seen, StreamId, Subject, each_call};
use crate::phrase::{Pen, Phrase, Tone};
use crate::source::Source;
use crate::units;
use anyhow::Result;
use hiptape_formats::api::Membership;
use hiptape_formats::ids::StackId;
use hiptape_formats::text::printable;
use hiptape_formats::whereabouts::Whereabouts;
use rustc_hash::FxHashMap;
use serde::Serialize;
use serde_json::{Value as Json, json};
use std::io::Write;

const MAX_INDENT: u16 = 16;
/// Most calls take less, so the text of each such time is made once.
const SHORT_NS: usize = 1 << 16;

pub fn write(out: &mut dyn Write, source: &Source, filter: &Filter, form: Form) -> Result<Option<String>> {
    let (mut printer, mut line) = (Printer::new(source), String::new());
    each_call(source, |seen| {
        printer.repeats.follow(seen);
        if !filter.passes_either(seen) {
            return Ok(());
        }
        line.clear();
        match form {
            Form::Json => {
                let mut bytes = std::mem::take(&mut line).into_bytes();
                printer.json(seen, &mut bytes);
                line = printable_json(String::from_utf8(bytes)?);
                out.write_all(line.as_bytes())?;
            }
            Form::Text => {
                printer.text(seen, &mut line);
                out.write_all(printable(&line).as_bytes())?;
            }
        }
        Ok(out.write_all(b"\n")?)
    })
}

pub fn indent(depth: u16) -> Phrase {
    Phrase::of(Tone::Faint, "  ".repeat(depth.min(MAX_INDENT).into()))
}

/// Writes into a line that is made printable as a whole.
struct Unescaped<'a>(&'a mut String);

impl Pen for Unescaped<'_> {
    #[inline]
    fn put(&mut self, _: Tone, text: &str) {
        self.0.push_str(text);
    }
}

/// A call's name, arguments and result, in the form that is printed.
#[derive(Default)]
struct Words {
    text: String,
    json: Vec<u8>,
    product: Option<String>,
}

/// The program's own line in a stack, which takes long to find.
struct Place {
    whereabouts: Whereabouts,
    text: String,
}

/// Keeps what many lines have in common.
#[derive(Default)]
struct Printer {
    repeats: Repeats<Words>,
    seq_width: usize,
    threads: Vec<String>,
    /// By a call's stack and that of the call around it.
    places: FxHashMap<[Option<StackId>; 2], Place>,
    short_times: Vec<String>,
    names: FxHashMap<Subject, String>,
    streams: FxHashMap<StreamId, String>,
}

impl Printer {
    fn new(source: &Source) -> Self {
        let facts = &source.trace.facts;
        let threads = facts.threads.iter().map(|thread| match facts.processes.len() {
            1 => format!(" [{}] ", thread.tid),
            _ => format!(" [{}/{}] ", facts.processes[thread.process.index()].pid, thread.tid),
        });
        Self {
            seq_width: source.trace.call_count().to_string().len(),
            threads: threads.collect(),
            short_times: vec![String::new(); SHORT_NS],
            ..Self::default()
        }
    }

    fn place(&mut self, seen: &Seen) -> &Place {
        self.places.entry(stacks(seen)).or_insert_with(|| Place::of(Whereabouts::new(seen.own_frame(), Vec::new())))
    }

    fn push_duration(&mut self, line: &mut String, ns: u64) {
        let Some(known) = self.short_times.get_mut(ns as usize) else { return *line += &units::duration(ns) };
        if known.is_empty() {
            *known = units::duration(ns);
        }
        *line += known;
    }

    fn text(&mut self, seen: &Seen, line: &mut String) {
        let (call, mut digits) = (&seen.call, itoa::Buffer::new());
        let seq = digits.format(call.seq.0);
        (seq.len()..self.seq_width).for_each(|_| line.push(' '));
        line.push_str(seq);
        line.push(' ');
        units::push_seconds(line, call.start_ns);
        *line += &self.threads[call.thread.index()];
        (0..call.depth.min(MAX_INDENT)).for_each(|_| *line += "  ");
        let words = self.repeats.of(seen, |Words { text, .. }| {
            let decoded = Decoded::of(seen);
            text.clear();
            decoded.write_invocation(&mut Unescaped(text));
            decoded.write_outcome(&mut Unescaped(text));
        });
        *line += &words.text;
        match seen.exchanges.all()[..] {
            [] => {}
            [only] => *line += &format!(" [{}]", only.place()),
            ref several => *line += &format!(" [{}]", units::counted(several.len() as u64, "collective")),
        }
        if let Some(ns) = call.duration_ns() {
            *line += " <";
            self.push_duration(line, ns);
            if let Some(ran) = seen.work.iter().filter_map(|work| work.duration_ns()).reduce(u64::saturating_add) {
                *line += ", device ";
                self.push_duration(line, ran);
            }
            line.push('>');
        }
        if seen.is_in_checkpoint() {
            *line += " [checkpoint]";
        }
        let (place, ranges) = (self.place(seen), seen.ranges());
        match ranges.is_empty() {
            true => *line += &place.text,
            false => *line += &Place::of(Whereabouts { ranges, ..place.whereabouts.clone() }).text,
        }
    }

    fn json(&mut self, seen: &Seen, out: &mut Vec<u8>) {
        let (call, facts) = (&seen.call, &seen.source.trace.facts);
        self.place(seen);
        for work in seen.work {
            self.names.entry(work.subject).or_insert_with(|| work.subject.name(seen.source));
            self.streams.entry(work.stream).or_insert_with(|| work.stream.to_string());
            if work.node.is_some() {
                let place = || Place::of(Whereabouts::new(seen.frame_of(work), Vec::new()));
                self.places.entry([work.node_stack, None]).or_insert_with(place);
            }
        }
        let place = |stacks| self.places[&stacks].whereabouts.place.as_deref();
        let words = self.repeats.of(seen, |words| json_words(seen, words));
        let work = seen.work.iter().map(|work| WorkObject {
            kind: work.subject.kind(),
            name: &self.names[&work.subject],
            device: work.stream.device(),
            stream: &self.streams[&work.stream],
            node: work.node,
            r#where: place(if work.node.is_some() { [work.node_stack, None] } else { stacks(seen) }),
            start_ns: work.ran_ns.as_ref().map(|ran| ran.start),
            duration_ns: work.duration_ns(),
        });
        let kernel = seen.kernels().next().map(|kernel| seen.source.signature(kernel));
        let (pid, tid) = (facts.process_of(call.thread).pid, facts.threads[call.thread.index()].tid);
        push_members(out, b'{', &Origin { seq: call.seq.0, pid, tid, depth: call.depth });
        out.extend_from_slice(&words.json);
        let setting = Setting {
            start_ns: call.start_ns,
            duration_ns: call.duration_ns(),
            caller: seen.source.caller(call.caller),
            r#where: place(stacks(seen)),
            ranges: seen.ranges(),
            product: words.product.as_deref(),
            kernel: kernel.as_ref().map(|signature| signature.full.as_str()),
            collectives: seen.exchanges.all().into_iter().map(json_of_collective).collect(),
            work: work.collect(),
            checkpoint: seen.is_in_checkpoint(),
        };
        push_members(out, b',', &setting);
        out.push(b'}');
    }
}

/// Writes an object without its braces, after `first`.
fn push_members(out: &mut Vec<u8>, first: u8, object: &impl Serialize) {
    let start = out.len();
    serde_json::to_writer(&mut *out, object).expect("every key is a string");
    out[start] = first;
    out.pop();
}

fn json_words(seen: &Seen, words: &mut Words) {
    let (decoded, word) = (Decoded::of(seen), |word: &str| Shown::Constant(word.into()));
    // Null stands for a call that never returned, so one that returned nothing needs another value.
    let result = match (seen.ending, decoded.result) {
        (Ending::Unfinished, _) => Shown::Null,
        (Ending::Threw, _) => word("exception"),
        (_, None) => word("void"),
        (_, Some(Shown::Null)) => word("NULL"),
        (_, Some(result)) => result,
    };
    words.json.clear();
    push_members(&mut words.json, b',', &Invocation { name: &decoded.name, args: Members(&decoded.args), result });
    words.product = decoded.product.map(|product| product.to_string());
}

fn stacks(seen: &Seen) -> [Option<StackId>; 2] {
    [seen.call.stack(), seen.enclosing_stack]
}

impl Place {
    fn of(whereabouts: Whereabouts) -> Self {
        Self { text: if whereabouts.is_known() { format!(" at {whereabouts}") } else { String::new() }, whereabouts }
    }
}

/// A call's object has the members of this, of an [`Invocation`] and of a [`Setting`].
#[derive(Serialize)]
struct Origin {
    seq: u64,
    pid: u32,
    tid: u32,
    depth: u16,
}

#[derive(Serialize)]
struct Invocation<'a> {
    name: &'a str,
    args: Members<'a>,
    result: Shown,
}

#[derive(Serialize)]
struct Setting<'a> {
    start_ns: u64,
    duration_ns: Option<u64>,
    caller: &'a str,
    r#where: Option<&'a str>,
    ranges: Vec<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    checkpoint: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    product: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    kernel: Option<&'a str>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    collectives: Vec<Json>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    work: Vec<WorkObject<'a>>,
}

#[derive(Serialize)]
struct WorkObject<'a> {
    kind: &'a str,
    name: &'a str,
    device: u32,
    stream: &'a str,
    node: Option<u32>,
    r#where: Option<&'a str>,
    start_ns: Option<u64>,
    duration_ns: Option<u64>,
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
