use super::{calls, last, only, trim, trim_in};
use crate::harness::{Recording, assert_contains, replay};
use crate::libraries::Miopen;
use crate::mutate::{Mutation, mutate};
use crate::operations::stand_in::stand_in;
use crate::programs::Program;
use std::path::Path;

fn names(trace: &Path) -> Vec<String> {
    calls(trace).iter().map(|call| call["name"].as_str().unwrap().into()).collect()
}

/// It matches, and would not without its kernel.
#[track_caller]
fn proves_something(trace: &Path) {
    replay(trace, &[], &[]).is("match");
    let mutated = trace.with_extension("mutated");
    assert!(mutate(trace, &mutated, Mutation::DropFirstLaunch));
    assert_ne!(replay(&mutated, &[], &[]).verdict(), "match");
}

fn is_small_and_does_the_same(megabytes: &str, layout: &str, ending: &str, percent: u64) {
    let program = super::build("bulk", &[]);
    let recording = Recording::of(&[program.to_str().unwrap(), megabytes, layout, ending], &[]);
    let trimmed = only(&recording, "scatter");
    let [small, large] = [&trimmed, &recording.path].map(|path| path.metadata().unwrap().len());
    println!("{layout}, {ending}: {small} bytes of {large}");
    assert!(large >> 20 >= megabytes.parse().unwrap() && small * 100 < large * percent, "{small} bytes of {large}");
    assert_eq!(names(&trimmed).iter().filter(|name| name.contains("Launch")).count(), 1);
    match ending {
        "faults" => _ = replay(&trimmed, &[], &[]).is("reproduced").says("hipErrorIllegalAddress"),
        _ => proves_something(&trimmed),
    }
}

#[test]
#[ignore = "needs ROCm"]
fn one_kernel_keeps_only_its_own_megabyte() {
    is_small_and_does_the_same("8", "inside", "faults", 15);
    is_small_and_does_the_same("8", "inside", "works", 30);
}

#[test]
#[ignore = "needs ROCm"]
fn full_one_kernel_of_a_gigabyte_is_under_one_percent() {
    is_small_and_does_the_same("1024", "apart", "faults", 1);
    is_small_and_does_the_same("1024", "inside", "faults", 1);
}

#[test]
#[ignore = "needs ROCm"]
fn a_launch_keeps_what_it_reaches_through_pointers_variables_and_modules() {
    for (program, name) in [
        ("pointers_in_memory", "hipLaunchKernel"),
        ("device_globals", "accumulate"),
        ("managed_variable", "hipLaunchKernel"),
        ("shared_memory", "hipLaunchKernel"),
        ("modules", "hipModuleLaunchKernel"),
        ("graph_capture", "hipGraphLaunch"),
    ] {
        proves_something(&only(&Program::named(program).record(&[]), name));
    }
}

#[test]
#[ignore = "needs ROCm"]
fn full_each_form_of_launch_and_of_memory_can_stand_alone() {
    let programs = [
        "launch_forms",
        "virtual_memory",
        "pools",
        "streams",
        "threads",
        "children",
        "graph_nodes",
        "graph_update",
        "peers",
    ];
    let mut failures = Vec::new();
    for program in programs.map(Program::named) {
        let recording = program.record(&[]);
        let launches = recording
            .calls()
            .into_iter()
            .filter(|call| call["name"].as_str().unwrap().contains("Launch") && call["work"].is_array());
        let last_of_each: std::collections::BTreeMap<_, _> =
            launches.map(|call| (call["name"].to_string(), call["seq"].to_string())).collect();
        assert!(!last_of_each.is_empty());
        for (name, seq) in last_of_each {
            let (_, ran) = trim_in(&recording, &["--only", &seq], &program.env());
            failures.extend((ran.status != 0).then(|| format!("{} {name}: {}", recording.ran.command, ran.stderr)));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
#[ignore = "needs ROCm"]
fn freed_memory_stays_freed_and_a_refused_launch_is_the_failure() {
    let recording = Program::named("gpu_fault").record(&[]);
    let trimmed = only(&recording, "mix");
    assert!(names(&trimmed).contains(&"hipFree".into()));
    replay(&trimmed, &[], &[]).is("reproduced").says("hipErrorIllegalAddress");
    replay(&only(&Program::named("failed_launch").record(&[]), "hipLaunchKernel"), &[], &[]).is("reproduced");
}

#[test]
#[ignore = "needs ROCm"]
fn a_hipdnn_call_keeps_its_descriptors_and_what_it_did_inside() {
    let recording = Recording::of(&stand_in().command(&["descriptors"]), &[]);
    let env = [("LD_LIBRARY_PATH", stand_in().library_path.as_str())];
    let (trimmed, ran) = trim_in(&recording, &["--only", &last(&recording, "hipdnnBackendExecute")], &env);
    assert_contains(&ran.succeeded().stderr, "with --level library: match");
    assert_eq!(names(&trimmed).iter().filter(|name| *name == "hipdnnBackendExecute").count(), 1);
    proves_something(&trimmed);
}

#[test]
#[ignore = "needs ROCm"]
fn what_cannot_stand_alone_is_refused_and_nothing_is_written() {
    let refused = |recording: &Recording, seq: &str, cause| {
        let (path, ran) = trim(recording, &["--only", seq]);
        assert_eq!(
            (ran.status, path.exists(), recording.folder.path().read_dir().unwrap().count()),
            (2, false, 1),
            "{ran:#?}"
        );
        assert_contains(&ran.stderr, cause);
    };
    let recording = Program::named("graph_capture").record(&[]);
    refused(&recording, &last(&recording, "hipMalloc"), "is hipMalloc, which is no launch");
    refused(&recording, &last(&recording, "hipLaunchKernel"), "choose the hipGraphLaunch");
    refused(&recording, "99999", "there is no call 99999");
    let recording = Program::named("device_clock").record(&[]);
    let seq = last(&recording, "stamp");
    refused(&recording, &seq, "does not replay as it did");
    assert_contains(&trim(&recording, &["--only", &seq, "--unchecked"]).1.succeeded().stderr, "diverged");
}

#[test]
#[ignore = "needs ROCm"]
fn until_drops_what_follows_and_keeps_a_failure_that_was_reported() {
    let recording = Program::named("gpu_fault").record(&[]);
    let seq = last(&recording, "hipMemcpy");
    let (path, ran) = trim(&recording, &["--until", &seq]);
    assert_contains(&ran.succeeded().stderr, "the recorded failure is not in it");
    assert_eq!(calls(&path), recording.calls()[..=seq.parse().unwrap()]);
    assert_eq!(replay(&path, &[], &[]).is("match").json["checked_bytes"], 256);
    let (path, _) = trim(&recording, &["--until", &last(&recording, "hipDeviceSynchronize")]);
    replay(&path, &[], &[]).is("reproduced");
}

#[test]
#[ignore = "needs ROCm"]
fn one_process_of_several_replays_alone() {
    let recording = Program::named("children").record(&[]);
    let pid = recording.calls().iter().rfind(|call| call["name"] == "hipLaunchKernel").unwrap()["pid"].clone();
    let (path, _) = trim(&recording, &["--process", &pid.to_string()]);
    let own = recording.calls().into_iter().filter(|call| call["pid"] == pid).count();
    assert!(
        own < recording.calls().len()
            && calls(&path).len() == own
            && calls(&path).iter().all(|call| call["pid"] == pid)
    );
    proves_something(&path);
}

#[test]
#[ignore = "needs ROCm"]
fn full_miopens_calls_keep_their_search_and_their_failure() {
    let miopen = Miopen::new();
    let recording = miopen.record_cases("convolution", &["direct", "solutions"]);
    let alone = |recording: &Recording, name| {
        let (trimmed, ran) = trim_in(recording, &["--only", &last(recording, name)], &miopen.env(&[]));
        (names(&trimmed), trimmed, ran.succeeded().stderr)
    };
    for (name, search) in [
        ("miopenConvolutionForward", "miopenFindConvolutionForwardAlgorithm"),
        ("miopenRunSolution", "miopenLoadSolution"),
    ] {
        let (names, trimmed, said) = alone(&recording, name);
        assert_eq!(
            names
                .iter()
                .filter(|kept| kept.starts_with("miopenFind") || kept.starts_with("miopenLoad"))
                .collect::<Vec<_>>(),
            [search]
        );
        assert_contains(&said, "with --level library: match");
        if !said.contains("the call changed no byte") {
            proves_something(&trimmed);
        }
    }
    // This one loads rocBLAS's code, with its variables, only as it runs.
    let target = format!("--offload-arch={}", *crate::build::NATIVE_TARGET);
    let program = crate::build::compile("hipcc", "tests/programs/bugs/convolution.hip", &[&target, "-lMIOpen"]);
    let through_gemm = miopen.record(&[program.to_str().unwrap(), "enough"]);
    assert_contains(&alone(&through_gemm, "miopenConvolutionForwardImmediate").2, "its replay: match");
    let refused = miopen.record_cases("handle", &["gives-up"]);
    assert_contains(&alone(&refused, "miopenConvolutionForward").2, "its replay: reproduced");
}

#[test]
#[ignore = "needs ROCm"]
fn full_a_kernel_that_hangs_does_so_alone() {
    let recording = Program::named("hang").record(&[]);
    let (_, ran) = trim(&recording, &["--only", &last(&recording, "wait_for"), "--timeout", "1"]);
    assert_contains(&ran.succeeded().stderr, "hangs again");
}
