//! What was recorded, where, how it ended, and what the file holds. It needs no calls, so it is instant at any size.

use super::{Form, write_json};
use crate::phrase::{Phrase, Tone};
use crate::source::Source;
use crate::units::{self, counted};
use hiptape_formats::rewrite::Part;
use hiptape_formats::trace::{Device, Ending, Outcome, Process, SymbolKind, Trace};
use serde_json::{Value as Json, json};
use std::collections::BTreeSet;
use std::io::{Result, Write};

pub fn write(out: &mut dyn Write, source: &Source, form: Form) -> Result<()> {
    write_of(out, &source.trace, source.trace.call_count(), form)
}

/// Reads the calls, to count those of the process.
pub fn write_process(out: &mut dyn Write, source: &Source, pid: u32, form: Form) -> anyhow::Result<()> {
    let (mut trace, mut calls) = (source.trace.clone(), 0);
    source.trace.for_each_call(|call| {
        calls += u64::from(trace.facts.process_of(call.thread).pid == pid);
        Ok(())
    })?;
    trace.facts.threads.retain(|thread| source.trace.facts.processes[thread.process.index()].pid == pid);
    trace.facts.processes.retain(|process| process.pid == pid);
    Ok(write_of(out, &trace, calls, form)?)
}

fn write_of(out: &mut dyn Write, trace: &Trace, calls: u64, form: Form) -> Result<()> {
    match form {
        Form::Json => write_json(out, &json_of(trace, calls)),
        Form::Text => write_fields(out, &fields(trace, calls)),
    }
}

/// A label with its lines.
pub type Field = (&'static str, Vec<Phrase>);

pub fn write_fields(out: &mut dyn Write, fields: &[Field]) -> Result<()> {
    for (label, lines) in fields {
        for (index, line) in lines.iter().enumerate() {
            writeln!(out, "{:13}{line}", if index == 0 { label } else { "" })?;
        }
    }
    Ok(())
}

/// As a shell would take it.
pub fn command_line(words: &[String]) -> String {
    let is_plain =
        |word: &str| !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "_-+=./,:@%".contains(c));
    let quote =
        |word: &String| if is_plain(word) { word.clone() } else { format!("'{}'", word.replace('\'', r"'\''")) };
    words.iter().map(quote).collect::<Vec<_>>().join(" ")
}

pub fn signal_name(signal: i32) -> String {
    signal_hook::low_level::signal_name(signal).map_or_else(|| format!("signal {signal}"), String::from)
}

pub fn outcome(trace: &Trace) -> (Tone, String) {
    match trace.facts.end.map(|end| end.outcome) {
        Some(Outcome::Exited(0)) => (Tone::Good, "exited with status 0".into()),
        Some(Outcome::Exited(status)) => (Tone::Error, format!("exited with status {status}")),
        Some(Outcome::Killed(signal)) => (Tone::Error, format!("killed by {}", signal_name(signal))),
        None if trace.is_cut() => (Tone::Plain, "the trace ends, and the command went on".into()),
        None => (Tone::Warning, "not yet, or the trace is cut off".into()),
    }
}

fn bad_ending(process: &Process) -> Option<String> {
    match process.ending? {
        Ending::Exited(0) => None,
        Ending::Exited(status) => Some(format!("exited with status {status}")),
        Ending::Killed => Some("killed by a signal".into()),
    }
}

pub fn ending(trace: &Trace) -> Phrase {
    if trace.is_partly_open {
        return Phrase::of(Tone::Faint, "not read yet");
    }
    let ((tone, text), comma) = (outcome(trace), if trace.facts.end.is_none() { "," } else { "" });
    Phrase::of(tone, text).and(Tone::Plain, format!("{comma} after {}", units::duration(trace.duration_ns())))
}

/// `at a checkpoint after 2h 5min, whose 93 calls bring back what was alive and 2 GiB of memory`
pub fn beginning(trace: &Trace) -> Option<String> {
    let all = || trace.facts.processes.iter().filter_map(|process| process.checkpoint.as_ref());
    let time = units::duration(all().map(|checkpoint| checkpoint.time_ns).min()?);
    let [calls, bytes] =
        all().fold([0u64; 2], |[calls, bytes], it| [calls.saturating_add(it.calls), bytes.saturating_add(it.bytes)]);
    let memory = if bytes == 0 || trace.header.light {
        String::new()
    } else {
        format!(", and {} of memory", units::size(bytes))
    };
    Some(format!("at a checkpoint after {time}: {} bring back what was alive{memory}", counted(calls, "call")))
}

fn started(trace: &Trace) -> String {
    let time = std::time::UNIX_EPOCH + std::time::Duration::from_nanos(trace.header.started_unix_ns);
    humantime::format_rfc3339_seconds(time).to_string()
}

/// One line for each that differs, since the processes of one run mostly agree.
fn distinct<I: Iterator<Item = String>>(trace: &Trace, lines: impl Fn(&Process) -> I) -> Vec<Phrase> {
    let mut seen = BTreeSet::new();
    trace.facts.processes.iter().flat_map(lines).filter(|line| seen.insert(line.clone())).map(Phrase::from).collect()
}

pub fn devices(trace: &Trace) -> Vec<Phrase> {
    let line = |(index, device): (usize, Device)| {
        let Device { name, target, memory, compute_units, pci, large_bar } = device;
        let bar = if large_bar { ", large BAR" } else { "" };
        format!("{index}: {name}, {target}, {}, {compute_units} CUs, {pci}{bar}", units::size(memory))
    };
    distinct(trace, |process| process.devices.clone().into_iter().enumerate().map(line))
}

pub fn extent(trace: &Trace) -> Phrase {
    calls_on_threads(trace, trace.call_count())
}

fn calls_on_threads(trace: &Trace, calls: u64) -> Phrase {
    let processes = match trace.facts.processes.len() {
        1 => String::new(),
        count => format!(" of {count} processes"),
    };
    let threads = counted(trace.facts.threads.len() as u64, "thread");
    format!("{} on {threads}{processes}", units::count(calls)).into()
}

pub fn gaps(trace: &Trace) -> Vec<Phrase> {
    trace.facts.gaps.iter().map(|gap| Phrase::of(Tone::Warning, gap)).collect()
}

fn targets(trace: &Trace) -> Vec<&str> {
    let targets: BTreeSet<_> = trace.facts.codes.values().flat_map(|code| &code.targets).map(String::as_str).collect();
    targets.into_iter().collect()
}

fn kernel_count(trace: &Trace) -> u64 {
    trace.facts.symbols.values().filter(|symbol| matches!(symbol.kind, SymbolKind::Kernel { .. })).count() as u64
}

fn span_count(trace: &Trace) -> u64 {
    trace.span_chunks.iter().map(|chunk| chunk.count as u64).sum()
}

fn holds(trace: &Trace) -> Vec<Phrase> {
    let (facts, (stored, raw)) = (&trace.facts, trace.blob_sizes());
    let has = |part: Part| part.is_in(trace);
    let sizes = format!("{}, stored in {}", units::size(raw), units::size(stored));
    let contents = match (has(Part::Contents), has(Part::Code)) {
        (true, has_code) if has_code || facts.codes.is_empty() => format!("buffer contents and code: {sizes}"),
        (true, _) => format!("buffer contents, and no code: {sizes}"),
        (false, true) => format!("code ({sizes}), and no buffer contents, so it does not replay"),
        (false, false) => "no buffer contents or code (--light, or stripped), so it does not replay".into(),
    };
    let codes = counted(facts.codes.len() as u64, "code object");
    let code = format!("{} from {codes} for {}", counted(kernel_count(trace), "kernel"), targets(trace).join(", "));
    let stacks = format!("{}, with the names of functions and files", counted(facts.stacks.len() as u64, "call stack"));
    let names =
        [(Part::Command, "the command line"), (Part::Host, "the host's name"), (Part::Paths, "the paths of libraries")];
    let names: Vec<_> = names.into_iter().filter(|(part, _)| has(*part)).map(|(_, name)| name.into()).collect();
    let lines = [
        (true, contents),
        (!facts.codes.is_empty(), code),
        (true, counted(span_count(trace), "device time")),
        (has(Part::Stacks), stacks),
        (has(Part::Sources), "the source of whatever hiprtc compiled".into()),
        (has(Part::Ranges), "the names of any roctx ranges and markers".into()),
        (!names.is_empty(), units::listed(names.into_iter())),
    ];
    lines.into_iter().filter(|(applies, _)| *applies).map(|(_, line)| line.into()).collect()
}

fn fields(trace: &Trace, calls: u64) -> Vec<Field> {
    let (header, facts) = (&trace.header, &trace.facts);
    let process = |(process, number): (&Process, u32)| {
        let number = if facts.processes.len() > 1 { format!("{number}: pid ") } else { String::new() };
        let ending = bad_ending(process).filter(|_| facts.processes.len() > 1).map(|text| format!(" ({text})"));
        format!("{number}{} {}{}", process.pid, command_line(&process.command), ending.unwrap_or_default()).into()
    };
    let libraries = distinct(trace, |process| {
        let line = |(library, path): &(_, String)| {
            let version = process.versions.get(library).map_or(String::new(), |version| format!(" {version}"));
            format!("{}{version} at {path}", library.name())
        };
        process.libraries.iter().map(line).collect::<Vec<_>>().into_iter()
    });
    let variable = |(name, value)| format!("{name}={value}");
    vec![
        ("command", vec![command_line(&header.command).into()]),
        ("begins", beginning(trace).into_iter().map(Phrase::from).collect()),
        ("ended", vec![ending(trace)]),
        ("recorded", vec![format!("{} on {} by hiptape {}", started(trace), header.host, header.recorder).into()]),
        ("calls", vec![calls_on_threads(trace, calls)]),
        ("processes", facts.processes.iter().zip(1..).map(process).collect()),
        ("devices", devices(trace)),
        ("libraries", libraries),
        ("environment", distinct(trace, |process| process.environment.clone().into_iter().map(variable))),
        ("gaps", gaps(trace)),
        ("edits", facts.edits.iter().map(Phrase::from).collect()),
        ("size", vec![units::size(trace.size()).into()]),
        ("holds", holds(trace)),
    ]
}

fn json_of(trace: &Trace, calls: u64) -> Json {
    let (header, facts) = (&trace.header, &trace.facts);
    let process = |process: &Process| {
        let libraries = process.libraries.iter().map(
            |(library, path)| json!({"name": library.name(), "version": process.versions.get(library), "path": path}),
        );
        json!({
            "pid": process.pid,
            "parent_pid": process.parent_pid,
            "command": process.command,
            "libraries": libraries.collect::<Json>(),
            "devices": process.devices,
            "environment": process.environment,
            "checkpoint": process.checkpoint.as_ref().map(|it| json!({"time_ns": it.time_ns, "calls": it.calls, "bytes": it.bytes})),
        })
    };
    let (stored, raw) = trace.blob_sizes();
    json!({
        "command": header.command,
        "ended": facts.end.map(|end| match end.outcome {
            Outcome::Exited(status) => json!({"status": status}),
            Outcome::Killed(signal) => json!({"signal": signal, "name": signal_name(signal)}),
        }),
        "duration_ns": trace.duration_ns(),
        "started": started(trace),
        "host": header.host,
        "recorder": header.recorder,
        "light": header.light,
        "calls": calls,
        "threads": facts.threads.len(),
        "processes": facts.processes.iter().map(process).collect::<Json>(),
        "gaps": facts.gaps,
        "edits": facts.edits,
        "holds": Part::ALL.into_iter().filter(|part| part.is_in(trace)).map(Part::name).collect::<Json>(),
        "shortfall": trace.shortfall(),
        "size": trace.size(),
        "content_bytes": raw,
        "stored_content_bytes": stored,
        "device_times": span_count(trace),
        "code_objects": facts.codes.len(),
        "kernels": kernel_count(trace),
        "targets": targets(trace),
    })
}
