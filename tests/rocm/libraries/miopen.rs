//! Programs that call the real MIOpen.

use super::{Miopen, NO_WINOGRAD, cases, files_in, program};
use crate::harness::{Ran, Recording, assert_contains, hiptape, replay};
use crate::mutate::{Mutation, mutate};
use serde_json::{Value, json};
use std::collections::BTreeSet;
use std::process::Command;

/// Records cases that behave as they do unrecorded, replays them at both levels, and returns their dump.
fn check(name: &str, cases: &[&str]) -> (Recording, String) {
    let miopen = Miopen::new();
    let plain = miopen.run(&[&[program(name).as_str()], cases].concat(), &[]).succeeded();
    let recording = miopen.record_cases(name, cases);
    assert_eq!(recording.ran.stdout, plain.stdout, "{}", recording.ran.stderr);
    let report = miopen.matches_at_both_levels(&recording, &[], &[]);
    let idle = miopen.replay(&recording, &[], &[("SOFTGPU_EXECUTE", "0"), ("SOFTGPU_CHECK_DECODER", "0")]);
    assert!(
        idle.verdict() != "match" || std::env::var_os("ROCM_TARGET_LST").is_none(),
        "{}\n{}",
        report.text,
        idle.text
    );
    let dump = recording.read(&["dump", "-f", "library:miopen"]);
    (recording, dump)
}

#[test]
#[ignore = "needs ROCm"]
fn the_handle_and_descriptors() {
    let (recording, dump) = check("handle", &["settings", "descriptors", "scalars"]);
    for part in [
        "miopenGet4dTensorDescriptor(tensorDesc=f16[32,64,56,56], dataType=&miopenHalf, n=&32",
        "tensorDesc=f32[1,2,3,4]:strides[48,24,8,1]",
        "miopenGetTensorDescriptor(tensorDesc=bf16[32,64,56,56]:NHWC, dataType=&miopenBFloat16, dimsA=&[32, 64, 56, 56]",
        "miopenScaleTensor(handle=miopen2, yDesc=f32[1,2,4,4], y=dev",
        ", alpha=0.5)",
        ", alpha=2.5)",
        "miopenCreateWithStream(handle=&miopen2, stream=stream1)",
        "= \"miopenStatusBadParm\"",
    ] {
        assert_contains(&dump, part);
    }
    let calls = recording.calls();
    let scaling = calls.iter().position(|call| call["name"] == "miopenScaleTensor").unwrap();
    assert_eq!(calls[scaling]["args"]["yDesc"]["dims"], json!([1, 2, 4, 4]));
    let mut nested = calls[scaling + 1..].iter().take_while(|call| call["depth"] != 0);
    assert!(nested.any(|call| call["name"] == "hipExtModuleLaunchKernel"));
}

#[test]
#[ignore = "needs ROCm"]
fn what_an_allocator_makes_is_the_programs_own() {
    let (recording, dump) = check("handle", &["allocator"]);
    assert_contains(&dump, "  miopenAllocator(sizeBytes=128) = 0x");
    assert_contains(&dump, "  miopenDeallocator(memory=dev");
    Miopen::new().replay(&recording, &[], &[]).is("match").says("miopenSetAllocator was left out");
}

#[test]
#[ignore = "needs ROCm"]
fn bytes_that_only_a_nested_call_has_seen_are_still_compared() {
    let miopen = Miopen::new();
    for case in ["nested-wait", "managed"] {
        let recording = miopen.record_cases("handle", &[case]);
        let checked = miopen.matches_at_both_levels(&recording, &[], &[]).json["checked_bytes"].clone();
        assert_eq!(checked, recording.replay(&[], &[]).json["checked_bytes"], "{case}");
    }
    let recording = miopen.record_cases("handle", &["nested-wait"]);
    let mutated = recording.folder.path().join("mutated.hiptape");
    assert!(mutate(&recording.path, &mutated, Mutation::DropFirstLaunch));
    replay(&mutated, &["--level", "library"], &miopen.env(&[])).is("diverged");
}

#[test]
#[ignore = "needs ROCm"]
fn a_librarys_failure_is_reproduced_at_its_own_level() {
    let miopen = Miopen::new();
    let refused = miopen.record_cases("handle", &["gives-up"]);
    refused.replay(&[], &[]).is("incomplete").says("--level library repeats call");
    miopen
        .replay(&refused, &[], &[])
        .is("reproduced")
        .says("(miopenConvolutionForward) failed again with miopenStatus");
    let faulted = miopen.record_cases("handle", &["faults"]);
    miopen.replay(&faulted, &[], &[]).is("reproduced").says("the GPU faulted again");
}

#[test]
#[ignore = "needs ROCm"]
fn convolutions() {
    let (_, dump) = check("convolution", &["direct", "immediate", "solutions", "getters"]);
    assert_contains(&dump, "miopenConvolutionForward(handle=miopen1, alpha=1.0, xDesc=f32[1,4,8,8], x=dev");
    assert_contains(
        &dump,
        "convDesc=convolutionDescriptor1{pads=[1, 1], strides=[2, 2], dilations=[1, 1], mode=miopenConvolution, groups=1}, \
         algo=miopenConvolutionFwdAlgoDirect, beta=0.0, yDesc=f32[1,4,4,4]",
    );
    assert_contains(&dump, "perfResults=&[{fwd_algo=miopenConvolutionFwdAlgoDirect, time=");
    assert_contains(&dump, "tensors=[{id=miopenTensorConvolutionX, descriptor=f32[1,4,8,8], buffer=dev");
}

#[test]
#[ignore = "needs ROCm"]
fn fusion_and_the_graph_api() {
    let (_, dump) = check("fusion", &["inference", "graph"]);
    assert_contains(
        &dump,
        "attributeName=MIOPEN_ATTR_TENSOR_DIMENSIONS, attributeType=MIOPEN_TYPE_INT64, elementCount=4, arrayOfElements=[1, 2, 4, 4]",
    );
    assert_contains(&dump, "arrayOfElements=[MIOPEN_POINTWISE_RELU_FWD]");
}

#[test]
#[ignore = "needs ROCm"]
fn arrays_whose_lengths_lie_in_other_arguments() {
    let (_, dump) = check("sequences", &["ctc", "weights"]);
    assert_contains(&dump, "labels=[1, 2, 1], labelLengths=[2, 1], inputLengths=[4, 4]");
}

#[test]
#[ignore = "needs ROCm"]
fn the_hip_level_needs_no_miopen() {
    let recording = Miopen::new().record_cases("handle", &["scalars"]);
    let loaded =
        |level| recording.replay(&["--level", level], &[("LD_DEBUG", "files")]).is("match").text.contains("libMIOpen");
    assert_eq!([loaded("hip"), loaded("LIBRARY")], [false, true]);
}

#[test]
#[ignore = "needs ROCm"]
fn a_replay_leaves_the_databases_as_they_were() {
    let recording = Miopen::new().record_cases("convolution", &["direct"]);
    let (home, cache) = (tempfile::tempdir().unwrap(), std::env::home_dir().unwrap().join(".cache"));
    let chosen = home.path().join("a folder");
    let (default, chosen) = (("HOME", home.path().to_str().unwrap()), chosen.to_str().unwrap());
    for env in [vec![default], vec![default, ("MIOPEN_USER_DB_PATH", chosen), ("MIOPEN_CUSTOM_CACHE_DIR", chosen)]] {
        let env = [&env[..], &[NO_WINOGRAD, ("XDG_CACHE_HOME", cache.to_str().unwrap())]].concat();
        Ran::of(Command::new(program("handle")).arg("scalars").envs(env.iter().copied())).succeeded();
        let before = files_in(home.path());
        assert!(
            before.keys().any(|path| path.extension().is_some_and(|extension| extension == "ukdb")),
            "{:?}",
            before.keys()
        );
        recording.replay(&["--level", "library"], &env).is("match");
        assert!(files_in(home.path()) == before, "{:?}", files_in(home.path()).keys());
    }
}

#[test]
#[ignore = "needs ROCm"]
fn a_program_that_logs_its_calls_logs_none_of_ours() {
    let (miopen, program, logging) = (Miopen::new(), program("handle"), [("MIOPEN_ENABLE_LOGGING", "1")]);
    let logged = |ran: &Ran| ran.stderr.lines().filter(|line| line.contains("miopenStatus_t miopen")).count();
    let plain = miopen.run(&[&program, "descriptors"], &logging).succeeded();
    let recording = Recording::of(&[&program, "descriptors"], &miopen.env(&logging));
    assert!(logged(&plain) > 5, "{plain:#?}");
    assert_eq!(logged(&recording.ran), logged(&plain));
}

fn listed(library: &str) -> Vec<Value> {
    let api = Ran::of(hiptape().args(["api", "--json"])).succeeded().stdout;
    api.lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap())
        .filter(|function| function["library"] == library)
        .collect()
}

#[test]
fn all_but_a_few_functions_replay_and_each_of_those_says_why() {
    for (library, count, least) in [("MIOpen", 270, 257), ("hipDNN", 38, 34)] {
        let (replayed, others): (Vec<_>, Vec<_>) =
            listed(library).into_iter().partition(|function| function["replay"] == "yes");
        assert_eq!(replayed.len() + others.len(), count);
        assert!(replayed.len() >= least, "{others:?}");
        assert!(
            others.iter().all(|function| !function["reason"].as_str().unwrap().contains("not described")),
            "{others:?}"
        );
    }
}

#[test]
#[ignore = "needs ROCm"]
fn full_nearly_every_function_is_replayed() {
    let (mut called, mut succeeded) = (BTreeSet::new(), BTreeSet::new());
    for name in ["handle", "convolution", "fusion", "layers", "sequences"] {
        let cases = cases(name);
        let cases: Vec<_> =
            cases.iter().map(String::as_str).filter(|case| !["gives-up", "faults"].contains(case)).collect();
        for call in check(name, &cases).0.calls().iter().filter(|call| call["depth"] == 0) {
            let name = call["name"].as_str().unwrap().to_owned();
            succeeded.extend(
                (call["result"] == "miopenStatusSuccess" || name == "miopenGetErrorString").then(|| name.clone()),
            );
            called.insert(name);
        }
    }
    let replayable: Vec<_> = listed("MIOpen").into_iter().filter(|function| function["replay"] == "yes").collect();
    let outside = |set: &BTreeSet<String>| {
        replayable
            .iter()
            .map(|function| function["name"].as_str().unwrap())
            .filter(|name| !set.contains(*name))
            .collect::<Vec<_>>()
    };
    println!("of {}, not called: {:?}\nnever succeeded: {:?}", replayable.len(), outside(&called), outside(&succeeded));
    assert!(replayable.len() - outside(&succeeded).len() >= 270 * 95 / 100);
}
