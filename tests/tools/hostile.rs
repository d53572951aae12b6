//! A trace in which every text tries to command the terminal.

use crate::{VERBS, copy_with, run, sample};
use hiptape_formats::ids::StackId;
use hiptape_formats::trace::StackFrame;

const ESCAPES: &str = "evil\u{1b}]0;title\u{7}\u{1b}[2J\u{9b}2J\r\u{8}\u{202e}";

#[test]
fn no_escape_sequence_reaches_the_terminal() {
    let (folder, name, evil) = (tempfile::tempdir().unwrap(), format!("{ESCAPES}.hiptape"), || ESCAPES.to_string());
    std::fs::copy(sample(), folder.path().join("other")).unwrap();
    copy_with(&sample(), &folder.path().join(&name), |header, facts| {
        (header.recorder, header.host, header.command) = (evil(), evil(), vec![evil()]);
        // The trace declares its own functions, parameters and constants.
        let schema = serde_json::to_string(&header.schema).unwrap();
        let quoted = serde_json::to_string(ESCAPES).unwrap();
        let renamed = ["hipGraphExecDestroy", "dimBlocks", "hipMemcpyHostToDevice"]
            .iter()
            .fold(schema, |schema, name| schema.replace(&format!("\"{name}\""), &format!("\"{name}{}", &quoted[1..])));
        header.schema = serde_json::from_str(&renamed).unwrap();
        for process in &mut facts.processes {
            process.command = vec![evil()];
            process.environment.insert(evil(), evil());
            process.libraries.iter_mut().for_each(|(_, path)| *path = evil());
            process.versions.values_mut().for_each(|version| *version = evil());
            process.devices.iter_mut().for_each(|it| (it.name, it.target, it.pci) = (evil(), evil(), evil()));
        }
        facts.threads.iter_mut().for_each(|thread| thread.name = evil());
        facts.callers.fill(evil());
        facts.symbols.values_mut().for_each(|symbol| symbol.name = evil());
        facts.codes.values_mut().for_each(|code| code.targets = vec![evil()]);
        let frame = StackFrame { object: evil(), function: Some(evil()), file: Some(evil()), ..StackFrame::default() };
        facts.stacks.insert(StackId(0), vec![frame]);
        (facts.gaps, facts.edits) = (vec![evil()], vec![evil()]);
    });
    let is_obeyed = |c: char| c.is_control() && c != '\n' || c == '\u{202e}';
    let failing = [
        "dump FILE --process 99",
        "trim FILE --only 0",
        "strip FILE --all -o FILE",
        "replay FILE --json --hip-library /no/such",
    ];
    for verb in VERBS.into_iter().chain(failing) {
        let ran = run(folder.path(), verb, &name);
        let all = ran.stdout + &ran.stderr;
        assert!((0..=3).contains(&ran.status) && !all.contains(is_obeyed), "{verb}: {all:?}");
        let shows_none = ["trim", "strip", "dump FILE --process", "export FILE --format hip"]
            .iter()
            .any(|start| verb.starts_with(start));
        assert!(shows_none || all.contains("evil"), "{verb} shows none of the text: {all}");
    }
    for file in folder.path().join("program").read_dir().into_iter().flatten().map(|file| file.unwrap().path()) {
        assert!(!file.ends_with("main.cpp") || !std::fs::read_to_string(file).unwrap().contains(is_obeyed));
    }
}
