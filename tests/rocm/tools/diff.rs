use crate::harness::{Env, Ran, Recording, assert_contains, hiptape};
use crate::programs::{NAMES, Program};
use serde_json::{Value, json};
use std::path::Path;

fn variant(name: &str, env: Env) -> Recording {
    Recording::of(&[super::build("variants", &[]).as_os_str(), name.as_ref()], env)
}

/// The JSON and the text, whose status must be the contract's.
fn diff(a: &Path, b: &Path, options: &[&str]) -> (Value, String) {
    let [json, text] =
        [&["--json"][..], &[]].map(|form| Ran::of(hiptape().arg("diff").args([a, b]).args(options).args(form)));
    let report: Value = serde_json::from_str(&json.stdout).unwrap_or_else(|_| panic!("{json:#?}"));
    let status = i32::from(report["same"] != true);
    assert_eq!((json.status, text.status), (status, status), "{text:#?}");
    (report, text.stdout)
}

fn two_runs_are_the_same(name: &str) {
    let [a, b] = [(); 2].map(|()| Program::named(name).record(&[]));
    let (report, text) = diff(&a.path, &b.path, &[]);
    assert!(report["same"] == true && report["calls"].as_u64() > Some(0), "{name}: {text}");
}

#[test]
#[ignore = "needs ROCm"]
fn addresses_handles_polls_and_the_order_of_threads_do_not_count() {
    for name in ["graph_nodes", "host_functions", "pointers_in_memory", "shared_memory", "children", "modules"] {
        two_runs_are_the_same(name);
    }
    let (a, b) = (variant("", &[]), variant("swapped", &[("SOFTGPU_DELAY_QUEUE", "1"), ("SOFTGPU_DELAY_MS", "2")]));
    let (report, text) = diff(&a.path, &b.path, &[]);
    assert!(report["same"] == true && text.contains("no difference in "), "{text}");
}

#[test]
#[ignore = "needs ROCm"]
fn full_two_runs_of_each_deterministic_program_are_the_same() {
    // These read a clock or unwritten memory, take addresses apart, or learn of a fault sooner or later.
    let vary = [
        "clock_in_managed_memory",
        "device_clock",
        "rounding",
        "unwritten_bytes",
        "numbers_side_by_side",
        "pointers_in_structs",
        "gpu_fault",
        "device_assert",
        // HIP leaves a member of a module's texture reference uninitialised.
        "api_texture_references",
    ];
    let failed: Vec<_> = NAMES
        .iter()
        .filter(|name| !vary.contains(name) && std::panic::catch_unwind(|| two_runs_are_the_same(name)).is_err())
        .collect();
    assert!(failed.is_empty(), "{failed:?}");
}

#[test]
#[ignore = "needs ROCm"]
fn each_kind_of_difference_is_found_where_it_begins() {
    let plain = variant("", &[]);
    for (name, expected, shown) in [
        ("call", json!({"what": "call"}), "B: hipMemset"),
        ("scalar", json!({"what": "argument", "name": "args[2]", "kernel": "mix"}), "  A: 7\n  B: 8\n"),
        ("pointer", json!({"what": "argument", "name": "args[1]"}), "  A: dev3\n  B: dev4\n"),
        ("member", json!({"name": "args[1][0]", "kernel": "through_table"}), "  A: dev3\n  B: dev4\n"),
        ("block", json!({"what": "argument", "name": "blockDim.x"}), "{32,1,1}"),
        ("upload", json!({"what": "upload", "offset": 20}), "A: ed 03 00 00"),
        ("table", json!({"what": "upload"}), "hipMemcpy(dst=dev5"),
        ("shared", json!({"what": "upload", "name": "pinned1", "offset": 36}), "B: 0a 00 00 00"),
        ("status", json!({"what": "ending"}), "B: exited with status 3"),
    ] {
        let (report, text) = diff(&plain.path, &variant(name, &[]).path, &[]);
        for (key, value) in expected.as_object().unwrap() {
            assert_eq!(&report["first_difference"][key], value, "{name}: {text}");
        }
        assert_contains(&text, shown);
    }
}

#[test]
#[ignore = "needs ROCm"]
fn a_result_that_differs_is_traced_to_its_buffer() {
    let (a, b) = (variant("clock", &[]), variant("clock", &[]));
    let (report, text) = diff(&a.path, &b.path, &[]);
    let found = &report["first_difference"];
    assert_eq!([&found["what"], &found["name"], &found["kernel"]], ["read-back", "dev3", "mix"], "{text}");
    assert!((16..20).contains(&found["offset"].as_u64().unwrap()), "{text}");
    assert_eq!(diff(&a.path, &b.path, &["--filter", "!name:hipMemcpy"]).0["same"], true);
}

#[test]
#[ignore = "needs ROCm"]
fn uninitialised_words_of_structs_are_no_difference_and_hide_none() {
    let program = crate::doctor::buggy_program("structs", &[]);
    let record = |variant: &str| Recording::of(&[program.to_str().unwrap(), variant], &[]);
    let plain = record("plain");
    let (report, text) = diff(&plain.path, &record("same").path, &[]);
    assert!(report["same"] == true && text.contains("set aside as perhaps uninitialised"), "{text}");
    let (report, text) = diff(&plain.path, &record("other-block").path, &[]);
    assert!(report["same"] == true && text.contains("the runs use different buffers"), "{text}");
    for (other, what, name) in [("upload", "upload", None), ("salt", "argument", Some("args[3]"))] {
        let (report, text) = diff(&plain.path, &record(other).path, &[]);
        let found = &report["first_difference"];
        assert_eq!((found["what"].as_str(), found["name"].as_str()), (Some(what), name), "{text}");
    }
    let (report, text) = diff(&plain.path, &record("member").path, &[]);
    let found = &report["first_difference"];
    assert_eq!([&found["kernel"], &found["name"]], ["scale", "args[1][1]"], "{text}");
    assert_contains(&text, "the next difference is the bytes that were read back from dev1");
    let (report, text) = diff(&record("clock").path, &record("clock").path, &[]);
    assert_eq!(report["first_difference"]["what"], "read-back", "{text}");
}

#[test]
#[ignore = "needs ROCm"]
fn a_filter_that_leaves_nothing_is_an_error() {
    let (a, b) = (variant("", &[]), variant("call", &[]));
    for form in [&["--json"][..], &[]] {
        let ran = Ran::of(hiptape().args(["diff", "--filter", "kernel:misspelt"]).args([&a.path, &b.path]).args(form));
        assert_eq!((ran.status, ran.stdout.as_str()), (2, ""));
        assert_contains(&ran.stderr, "nothing to compare");
    }
    assert_contains(&diff(&a.path, &b.path, &["--filter", "name:hipMemset"]).1, "a call that only B has");
    assert_eq!(diff(&a.path, &b.path, &["--filter", "through_table(int**, Job)"]).0["calls"], 1);
}

#[test]
#[ignore = "needs ROCm"]
fn another_machine_is_a_difference_unless_it_is_ignored() {
    let (a, b) = (variant("", &[]), variant("", &[("HIP_LAUNCH_BLOCKING", "1")]));
    let (report, text) = diff(&a.path, &b.path, &[]);
    assert_eq!(report["machines"], json!([{"what": "HIP_LAUNCH_BLOCKING", "a": null, "b": "1"}]), "{text}");
    assert!(report["same"] == false && report["first_difference"].is_null(), "{text}");
    let (report, text) = diff(&a.path, &b.path, &["--ignore-machines"]);
    assert!(report["same"] == true && text.contains("HIP_LAUNCH_BLOCKING"), "{text}");
}

#[test]
#[ignore = "needs ROCm"]
fn checksums_name_the_first_kernel_that_differs() {
    let recording = variant("clock", &[]);
    let [here, there] = ["96", "8"].map(|units| {
        let path = recording.folder.path().join(units);
        recording.replay(&["--checksums", "-o", path.to_str().unwrap()], &[("SOFTGPU_COMPUTE_UNITS", units)]);
        path
    });
    let (report, text) = diff(&here, &there, &[]);
    let found = &report["first_difference"];
    assert_eq!([&found["what"], &found["name"], &found["kernel"]], ["checksum", "dev4", "stamp"], "{text}");
    assert_contains(&text, "what dev4 holds after stamp");
    assert_contains(&diff(&recording.path, &here, &[]).1, "only B has checksums");
}
