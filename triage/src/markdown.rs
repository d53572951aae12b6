//! report.md, which is ready to paste into an issue.

use crate::investigation::Triage;
use crate::reproducer::{Reproducer, TRACE_FILE, places};
use crate::summary::Field;
use hiptape_analysis::source::{Source, file_name};
use hiptape_analysis::units;
use hiptape_formats::text::printable;
use hiptape_formats::trace::Device;
use hiptape_reduce::strip::anonymous::is_library;
use hiptape_reduce::strip::places::Places;
use std::collections::BTreeSet;

pub const REPORT_FILE: &str = "report.md";

/// Text from a trace goes only into fenced blocks, where it can be no link, image or mention.
fn block(lines: impl IntoIterator<Item = String>) -> String {
    let lines: Vec<_> = lines.into_iter().map(|line| printable(&line).replace("```", "'''")).collect();
    format!("```text\n{}\n```\n", lines.join("\n"))
}

fn table(fields: Vec<Field>, hide: &dyn Fn(&str) -> String) -> String {
    block(fields.into_iter().flat_map(|(label, lines)| {
        let labels = [label].into_iter().chain(std::iter::repeat(""));
        labels.zip(lines).map(|(label, line)| format!("{label:12}{}", hide(&line)))
    }))
}

fn machine(source: &Source, places: &Places) -> Vec<Field> {
    let (mut devices, mut versions, mut variables) = (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
    for process in &source.trace.facts.processes {
        devices.extend(process.devices.iter().zip(0..).map(|(device, index)| {
            let Device { name, target, memory, compute_units, .. } = device;
            format!("{index}: {name}, {target}, {}, {compute_units} CUs", units::size(*memory))
        }));
        versions.extend(process.versions.iter().map(|(library, version)| format!("{} {version}", library.name())));
        let shown =
            |(name, value): (_, &String)| format!("{name}={}", if places.are_in(value) { "(hidden)" } else { value });
        variables.extend(process.environment.iter().map(shown));
    }
    versions.insert(format!("hiptape {}", source.trace.header.recorder));
    let lines = |all: BTreeSet<String>| if all.is_empty() { vec!["none".into()] } else { all.into_iter().collect() };
    vec![("GPU", lines(devices)), ("Versions", lines(versions)), ("Variables", lines(variables))]
}

fn how_to_reproduce(reproducer: &Reproducer, has_cause: bool, hide: &dyn Fn(&str) -> String) -> String {
    let mut text = format!("`{TRACE_FILE}` has {}.", reproducer.extent());
    text += &match (&reproducer.commands[..], has_cause) {
        ([], true) => " It was not seen to show the same mistake, so it may not.\n\n".into(),
        ([], false) => format!(" It is the whole run.\n\n```sh\nhiptape replay {TRACE_FILE}\n```\n\n"),
        (commands, _) => format!(
            " It numbers its calls and its buffers afresh, and shows the same mistake with:\n\n```sh\n{}\n```\n\n",
            commands.join("\n")
        ),
    };
    if reproducer.held.dropped_code > 0 {
        text +=
            "Code that was not machine code is left out, since paths in it cannot be found. So it may not replay.\n\n";
    }
    text += &match &reproducer.program {
        Ok((folder, build)) => format!(
            "Without hiptape, this program makes the same calls:\n\n```sh\ncd {folder} && {build} && ./reproducer\n```\n\n"
        ),
        Err(why) => format!("No C++ program could be made of it:\n\n{}\n", block([hide(why)])),
    };
    text + &format!(
        "## What the files hold\n\nThey hold {}. They hold no path, host name, command line, source text or debug \
         information.\n",
        reproducer.holds()
    )
}

/// An error for `reproducer` says why there is none.
pub fn report(source: &Source, triage: &Triage, reproducer: Result<&Reproducer, String>) -> String {
    let places = places(source, triage);
    let programs: Vec<_> = source.trace.facts.callers.iter().filter(|caller| !is_library(caller)).collect();
    let hide = &|line: &str| {
        let unnamed =
            |line: String, path: &&String| line.replace(&format!("from {}", file_name(path)), "from the program");
        places.hidden_in(&programs.iter().fold(line.into(), unnamed))
    };
    let (mut fields, mut title) = (triage.fields(source, false), "no cause found".to_string());
    if let Some(cause) = &triage.cause {
        title = cause.lead.kind().name().into();
        let details = cause.lead.finding.details.clone();
        fields.extend((!details.is_empty()).then_some(("Details", details)));
    }
    let reproducer = match reproducer {
        Ok(reproducer) => how_to_reproduce(reproducer, triage.cause.is_some(), hide),
        Err(why) => format!("There is no reproducer:\n\n{}", block([hide(&why)])),
    };
    format!(
        "# hiptape triage: {title}\n\n## Symptom and cause\n\n{}\n## Machine\n\n{}\n## To reproduce it\n\n{reproducer}",
        table(fields, hide),
        table(machine(source, &places), hide)
    )
}
