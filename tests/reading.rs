//! The verbs that read a trace, as a shell sees them.

use hiptape_test_support::traces;
use std::path::Path;
use std::process::Command;

const VERBS: [&str; 5] = ["dump", "info", "stats", "view", "export --format csv"];

fn hiptape(folder: &Path, words: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_hiptape"));
    command.current_dir(folder).args(words.split(' '));
    command
}

/// Its exit status, stdout and stderr.
fn run(folder: &Path, words: &str) -> (i32, String, String) {
    let output = hiptape(folder, words).output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    (output.status.code().unwrap(), out, err)
}

#[test]
fn a_file_that_is_no_trace_gets_one_message() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("empty"), "").unwrap();
    std::fs::write(folder.path().join("text"), "hello").unwrap();
    for (file, cause) in [("missing", "No such file"), ("empty", "is empty"), ("text", "not a hiptape trace")] {
        for verb in VERBS {
            let (status, out, err) = run(folder.path(), &format!("{verb} {file}"));
            assert_eq!((status, out.as_str(), err.lines().count()), (2, "", 1), "{verb}: {err}");
            assert!(err.contains(cause), "{verb}: {err}");
        }
    }
}

#[test]
fn a_cut_off_trace_gives_what_is_intact_and_one_line() {
    let (folder, source) = traces::open(traces::training);
    std::fs::File::options().write(true).open(&source.path).unwrap().set_len(source.trace.size() - 3).unwrap();
    for verb in VERBS {
        let (status, out, err) = run(folder.path(), &format!("{verb} run.hiptape"));
        assert_eq!((status, err.lines().count()), (0, 1), "{verb}: {err}");
        assert!(err.contains("first 30 calls are intact") && out.lines().count() > 5, "{verb}: {out}{err}");
    }
}

#[test]
fn a_closed_pipe_is_quiet() {
    let (folder, _) = traces::open(traces::training);
    for verb in VERBS.into_iter().chain(["dump --json", "export --format=Chrome", "export --format dot"]) {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = hiptape(folder.path(), &format!("{verb} run.hiptape")).stdout(writer).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{verb}: {output:?}");
    }
}

#[test]
fn with_no_terminal_view_prints_a_summary() {
    let (folder, _) = traces::open(traces::training);
    let (status, out, _) = run(folder.path(), "view run.hiptape");
    let parts = ["exited with status 1", "GPU 0 stream 2", "exec1 of graph1", "hipMalloc = hipErrorOutOfMemory"];
    assert!(status == 0 && parts.iter().all(|part| out.contains(part)), "{out}");
}

#[test]
fn a_bad_filter_is_pointed_at_by_every_verb_that_takes_one() {
    let (folder, _) = traces::open(traces::training);
    for verb in VERBS.into_iter().filter(|verb| *verb != "info") {
        let (status, _, err) = run(folder.path(), &format!("{verb} run.hiptape -f stream:two"));
        assert!(status == 2 && err.contains("\n  stream:two\n         ^^^\n"), "{verb}: {err}");
    }
}

#[test]
fn explain_prints_a_status_or_a_suggestion() {
    let (status, out, _) = run(Path::new("."), "explain illegal address");
    assert!(
        status == 0 && out.starts_with("hipErrorIllegalAddress (HIP 700)\n") && out.contains("Next step: "),
        "{out}"
    );
    let (status, _, err) = run(Path::new("."), "explain miopenStatusBadParam");
    assert!(status == 2 && err.contains("did you mean miopenStatusBadParm?"), "{err}");
}
