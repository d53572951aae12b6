//! Programs on ROCm 6.4, and their traces on 7.2. These tests choose the ROCm for each command themselves.

mod gguf;

use serde_json::Value;
use std::path::Path;
use std::process::{Command, Output};
use tempfile::TempDir;

const HIPTAPE: &str = env!("CARGO_BIN_EXE_hiptape");
const CHECKOUT: &str = env!("CARGO_MANIFEST_DIR");

/// A folder to work in, which each ROCm's root can see.
struct Bench(TempDir);

impl Bench {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn run(&self, rocm: &str, command: &[&str]) -> Output {
        let mut with_rocm = Command::new(Path::new(CHECKOUT).join("tests/with-rocm"));
        with_rocm.args(["--rocm", rocm]).args(command).current_dir(&self.0).output().unwrap()
    }

    fn succeed_on_6(&self, command: &[&str]) -> Vec<u8> {
        let output = self.run("6", command);
        assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
        output.stdout
    }

    /// Returns what it printed, which is the same without the recorder.
    fn record_on_6(&self, command: &[&str]) -> Vec<u8> {
        let plain = self.succeed_on_6(command);
        assert_eq!(self.succeed_on_6(&[&[HIPTAPE, "record", "-o", "trace", "--"], command].concat()), plain);
        let doctor = self.run("6", &[HIPTAPE, "doctor", "trace"]);
        assert!(doctor.status.success(), "{}", String::from_utf8_lossy(&doctor.stdout));
        plain
    }

    fn build_and_record_on_6(&self, name: &str) -> Vec<u8> {
        self.succeed_on_6(&["hipcc", "-O2", "-w", "-o", "program", &format!("{CHECKOUT}/tests/programs/{name}.hip")]);
        self.record_on_6(&["./program"])
    }

    #[track_caller]
    fn replays_as(&self, rocm: &str, verdict: &str) -> Value {
        // A root can hold both versions, and a replay prefers the recorded one.
        let library = format!("libamdhip64.so.{rocm}");
        let output = self.run(rocm, &[HIPTAPE, "replay", "--json", "--hip-library", &library, "trace"]);
        let report: Value = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
        assert_eq!(report["verdict"], verdict, "on ROCm {rocm}: {report}");
        assert_eq!(report["notes"].to_string().contains("replayed with 7."), rocm == "7", "{report}");
        report
    }
}

macro_rules! from_6_to_7 {
    ($($test:ident: $program:literal,)*) => {$(
        #[test]
        #[ignore = "needs ROCm"]
        fn $test() {
            let bench = Bench::new();
            bench.build_and_record_on_6($program);
            bench.replays_as("6", "match");
            bench.replays_as("7", "match");
        }
    )*};
}

from_6_to_7! {
    full_copies_replay_on_7: "copies",
    full_device_globals_replay_on_7: "device_globals",
    full_graphs_replay_on_7: "graph_nodes",
    full_graph_updates_replay_on_7: "graph_update",
    full_host_functions_replay_on_7: "host_functions",
    full_launches_replay_on_7: "launch_forms",
    full_pointers_in_memory_replay_on_7: "pointers_in_memory",
    full_pools_replay_on_7: "pools",
    full_textures_replay_on_7: "textures",
}

#[test]
#[ignore = "needs ROCm"]
fn full_the_change_to_the_last_error_is_no_divergence() {
    let bench = Bench::new();
    assert!(bench.build_and_record_on_6("clients/last_error").ends_with(b"hipSuccess\n"));
    bench.replays_as("6", "match");
    let report = bench.replays_as("7", "incomplete").to_string();
    assert!(report.contains("hipGetLastError") && report.contains("clears the last error"), "{report}");
}

#[test]
#[ignore = "needs ROCm"]
fn full_llama_cpp() {
    const TOKENS: u64 = 6;
    const LOGIT_BYTES: u64 = 259 * 4;
    let bench = Bench::new();
    std::fs::write(bench.0.path().join("tiny.gguf"), gguf::tiny_llama()).unwrap();
    let command = format!(
        "llama-completion -m tiny.gguf -p hi -n {TOKENS} -c 256 -t 1 -ngl 99 --temp 0 --ignore-eos --no-warmup \
         --no-display-prompt -no-cnv -fa off"
    );
    let text = bench.record_on_6(&command.split_whitespace().collect::<Vec<_>>());
    assert!(!text.trim_ascii().is_empty());
    let report = bench.replays_as("6", "match");
    assert!(report["checked_bytes"].as_u64().unwrap() >= TOKENS * LOGIT_BYTES, "{report}");
    // Outside both roots, so with no ROCm at all.
    let checked = Command::new(HIPTAPE).args(["check", "trace"]).current_dir(&bench.0).output().unwrap();
    let text = String::from_utf8_lossy(&checked.stdout);
    assert!(checked.status.success() && text.contains("agree with the GPU's in"), "{text}");
}

#[test]
#[ignore = "needs ROCm"]
fn full_a_memset_node_of_the_driver_api_is_read_as_hip_6_lays_it_out() {
    let bench = Bench::new();
    bench.build_and_record_on_6("clients/driver_memset_node");
    let dump = String::from_utf8(bench.succeed_on_6(&[HIPTAPE, "dump", "trace"])).unwrap();
    assert!(dump.contains("value=1001, elementSize=4, width=16, height=1"), "{dump}");
    bench.replays_as("6", "match");
    bench.succeed_on_6(&[HIPTAPE, "replay", "--graphs-as-launches", "trace"]);
    let on_7 = bench.run("7", &[HIPTAPE, "replay", "--hip-library", "libamdhip64.so.7", "trace"]);
    assert!(on_7.status.code() == Some(3) && format!("{on_7:?}").contains("hipDrvGraphAddMemsetNode_v6"), "{on_7:?}");
}
