//! The search for NaNs, and `diff --results`, on buffers of mixed types in a pool.

use super::{assert_refused, build, calls_of};
use crate::harness::{Ran, Recording, Report, assert_contains, hiptape, replay};
use crate::libraries::Miopen;
use serde_json::Value;

fn record(words: &str) -> Recording {
    let program = build("training", &["-g"]);
    let command: Vec<_> = [program.to_str().unwrap()].into_iter().chain(words.split(' ')).collect();
    Recording::with_options(if words.contains("tensor") { &["--tensors"] } else { &[] }, &command, &[])
}

#[track_caller]
fn blames(recording: &Recording, options: &[&str], kernel: &str, step: usize) -> Report {
    let report = recording.replay(options, &[]).is("diverged");
    assert_eq!(report.json["first_difference"]["what"], "nan", "{}", report.text);
    assert_eq!(report.json["culprit"]["described_by"], calls_of(recording, kernel)[step], "{}", report.text);
    report
}

#[test]
#[ignore = "needs ROCm"]
fn with_no_types_only_a_nan_that_reaches_the_program_counts() {
    let recording = record("nan");
    blames(&recording, &["--find-nan"], "root", 2)
        .says("root made 8 NaNs in dev1+0x1000, as f16; the first is element 56");
    record("healthy").replay(&["--find-nan"], &[]).is("match").says("passed over");
    // The user's type counts at once, but for integers.
    blames(&recording, &["--find-nan", "f32"], "probe", 0);
    blames(&recording, &["--find-nan", "f16"], "root", 2);
    assert_eq!(Ran::of(hiptape().args(["replay", "--find-nan"]).arg(&recording.path)).status, 1);
    assert_eq!(Ran::of(hiptape().args(["replay", "--find-nan", "f32"])).status, 2);
    assert_refused(&recording, &["--find-nan", "i32"], "is not one of f16");
}

#[test]
#[ignore = "needs ROCm"]
fn a_search_can_start_late_be_narrowed_or_list_every_hit() {
    let recording = record("nan");
    let [root, widen] = ["root", "widen"].map(|kernel| calls_of(&recording, kernel));
    blames(&recording, &["--find-nan", "--from", &widen[2].to_string()], "widen", 2);
    blames(&recording, &["--find-nan", "--filter", "kernel:widen"], "widen", 2).says(&format!("from call {}", root[2]));
    let report = blames(&recording, &["--find-nan", "--all"], "root", 2);
    let hits: Vec<_> = report.json["hits"].as_array().unwrap().iter().map(|hit| hit["seq"].as_u64().unwrap()).collect();
    assert_eq!(hits, [root[2], widen[2]]);
    assert_refused(&recording, &["--find-nan", "--filter", "kernel:misspelt"], "no launch passes");
}

#[test]
#[ignore = "needs ROCm"]
fn a_tensor_gives_its_form_and_a_large_output_is_followed_to_its_end() {
    let report =
        blames(&record("nan tensor"), &["--find-nan"], "root", 2).says("root made 8 NaNs in an f16[8,8] tensor");
    assert!(report.json["culprit"]["allocated_by"].is_u64(), "{}", report.text);
    blames(&record("nan wide"), &["--find-nan"], "root", 2).says("8 NaNs").says("element 65528");
}

#[test]
#[ignore = "needs ROCm"]
fn a_nan_that_equals_the_fill_is_found() {
    blames(&record("beta"), &["--fill", "0xff", "--find-nan"], "axpby", 0).says("64 NaNs").says("nothing wrote");
    record("healthy").replay(&["--fill", "0xff", "--find-nan"], &[]).is("match");
}

#[test]
#[ignore = "needs ROCm"]
fn a_node_is_named_behind_host_functions_and_can_be_cut_out() {
    for (words, maker) in [("nan captured callbacks", "root"), ("nan built", "hipGraphAddKernelNode")] {
        let recording = record(words);
        let culprit = &blames(&recording, &["--find-nan"], maker, 2).json["culprit"];
        assert_eq!(culprit["seq"], calls_of(&recording, "hipGraphLaunch")[2]);
        assert!(culprit.get("or_up_to").is_none(), "{culprit}");
        let small = recording.folder.path().join("small.hiptape");
        let trim = |node: &Value| {
            let only = ["--only", &culprit["seq"].to_string(), "--node", &node.to_string(), "--force", "-o"];
            Ran::of(hiptape().arg("trim").arg(&recording.path).args(only).arg(&small))
        };
        trim(&culprit["described_by"]).succeeded();
        let alone = replay(&small, &[], &[]).is("match");
        assert_eq!(alone.json["checked_launches"], 1, "{}", alone.text);
        replay(&small, &["--find-nan"], &[]).is("diverged").says("root made 8 NaNs");
        assert_contains(&trim(&calls_of(&recording, maker)[0].into()).stderr, "describes no kernel");
    }
}

#[test]
#[ignore = "needs ROCm"]
fn full_a_descriptor_gives_a_buffers_type() {
    let recording = Miopen::new().record(&[build("described", &["-lMIOpen"]).to_str().unwrap()]);
    recording.replay(&["--find-nan"], &[]).is("diverged").says("made 64 NaNs").says("as f32");
}

fn diff(a: &Recording, b: &Recording, options: &[&str]) -> Value {
    let ran = Ran::of(hiptape().args(["diff", "--json"]).args(options).args([&a.path, &b.path]));
    let report: Value = serde_json::from_str(&ran.stdout).unwrap_or_else(|_| panic!("{ran:#?}"));
    assert_eq!(ran.status, i32::from(report["same"] != true));
    report
}

#[test]
#[ignore = "needs ROCm"]
fn results_name_the_first_kernel_whose_output_differs() {
    for (form, other) in [("plain", "less moved other-thread"), ("captured", "less captured")] {
        let (a, b) = (record(form), record(other));
        let found = &diff(&a, &b, &["--results"])["first_difference"];
        assert_eq!([&found["what"], &found["kernel"]], ["kernel", "root"], "{found}");
        assert_eq!(found["described_by"], calls_of(&a, "root")[2], "{found}");
        assert_contains(found["where"].as_str().unwrap(), "training.hip:");
        assert!((112..114).contains(&found["offset"].as_u64().unwrap()), "{found}");
    }
}

#[test]
#[ignore = "needs ROCm"]
fn a_difference_that_changed_no_result_is_passed() {
    let plain = record("plain");
    assert_eq!(diff(&plain, &record("moved captured"), &["--results"])["same"], true);
    for other in ["other-probe", "other-thread"].map(record) {
        assert_eq!(diff(&plain, &other, &["--results"])["same"], true);
        let report = diff(&plain, &other, &[]);
        assert!(report["same"] == true && report["notes"].to_string().contains("set aside"), "{report}");
    }
    let found = &diff(&plain, &record("other-probe less"), &[])["first_difference"];
    assert_eq!([&found["kernel"], &found["name"]], ["root", "args[2]"], "{found}");
}
