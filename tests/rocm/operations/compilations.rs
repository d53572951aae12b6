//! hiprtc's calls, with their source, options and log.

use crate::build::compile;
use crate::harness::{Ran, Recording, assert_contains};
use serde_json::{Value, json};
use std::path::PathBuf;
use std::process::Command;

fn program() -> PathBuf {
    compile("gcc", "tests/programs/operations/compile.c", &["-D__HIP_PLATFORM_AMD__", "-lhiprtc"])
}

fn last(calls: &[Value], name: &str) -> Value {
    calls.iter().rfind(|call| call["name"] == name).unwrap()["args"].clone()
}

#[test]
#[ignore = "needs ROCm"]
fn a_compilation_keeps_its_source_options_and_a_log_that_the_program_never_asked_for() {
    let recording = Recording::of(&[program()], &[]);
    assert_eq!(recording.ran.stdout, Ran::of(&mut Command::new(program())).succeeded().stdout);
    let calls = recording.calls();
    let (created, compiled) = (last(&calls, "hiprtcCreateProgram"), last(&calls, "hiprtcCompileProgram"));
    assert_contains(created["src"].as_str().unwrap(), "{ *secret_data *= factor; }");
    assert_eq!(
        [&created["headers"], &created["includeNames"]],
        [&json!(["#define FACTOR 31337"]), &json!(["factor.h"])]
    );
    assert_eq!([&compiled["prog"], &compiled["options"]], [&json!("program2"), &json!(["-O1", "-DLIMIT=7"])]);
    assert_contains(compiled["log"].as_str().unwrap(), "error: use of undeclared identifier 'factor'");
    assert_eq!(last(&calls, "hiprtcGetLoweredName")["lowered_name"], "_Z5scaleIiEvPT_");
    assert_contains(&recording.read(&["view"]), "The source did not compile.");
}

#[test]
#[ignore = "needs ROCm"]
fn the_log_that_a_program_reads_is_recorded_and_a_light_trace_has_no_source() {
    let command = [program(), "log".into()];
    let full = Recording::of(&command, &[]);
    let log = last(&full.calls(), "hiprtcGetProgramLog")["log"].as_str().unwrap().to_owned();
    assert!(log.contains("secret_data") && full.ran.stdout.contains(&log), "{log}");
    let light = Recording::with_options(&["--light"], &command, &[]);
    assert_contains(&light.ran.stdout, "secret_data");
    let stored = light.decompressed();
    assert_eq!(["secret_data", "#define FACTOR", "-DLIMIT=7"].map(|text| stored.contains(text)), [false, false, true]);
}
