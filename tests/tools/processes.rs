//! `--process`, on a trace of two processes.

use crate::run;
use hiptape_formats::ids::ProcessId;
use hiptape_formats::trace::{Fact, Outcome, Thread};
use hiptape_test_support::script::*;

#[test]
fn each_verb_takes_a_pid_or_a_number() {
    let folder = tempfile::tempdir().unwrap();
    let mut script = Script::new(&folder.path().join("run"), &["./train"], 0);
    script.writer.fact(Fact::Process { pid: 4200, parent_pid: 4100, command: vec!["./worker".into()] });
    script.writer.fact(Fact::Thread(Thread { process: ProcessId(1), tid: 4200, name: "worker".into() }));
    script.call("hipDeviceReset", &[], 100);
    script.thread = 2;
    script.call("hipSetDevice", &[0], 100);
    script.end(Outcome::Exited(0));
    let with = |verb: &str, process: &str| run(folder.path(), &format!("{verb} FILE --process {process}"), "run");

    for verb in ["dump", "stats", "export --format csv"] {
        let shown = with(verb, "4200").stdout;
        assert!(shown.contains("hipSetDevice") && !shown.contains("hipDeviceReset"), "{verb}: {shown}");
        assert_eq!(with(verb, "2").stdout, shown);
    }
    assert!(run(folder.path(), "info FILE", "run").stdout.contains("2: pid 4200 ./worker"));
    let info = with("info", "4200").stdout;
    assert!(info.contains("1 on 1 thread\n") && !info.contains("4100"), "{info}");
    assert!(with("diff run", "1,2").stdout.contains("A: hipDeviceReset\n  B: hipSetDevice"));
    for verb in ["dump", "stats", "info", "view", "doctor", "export --format csv", "diff run", "trim", "replay"] {
        let ran = with(verb, "7");
        assert!(ran.status == 2 && ran.stderr.contains("no process 7; it has 4100, 4200"), "{verb}: {ran:?}");
    }
}
