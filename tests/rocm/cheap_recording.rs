//! What makes recording cheap loses nothing. benches/ has the times.

use crate::build::compile;
use crate::harness::Recording;
use hiptape_formats::trace::{CodeOrigin, Trace};

fn record(name: &str, options: &[&str], argument: &str) -> (Recording, Trace) {
    let program = compile("hipcc", &format!("tests/programs/timing/{name}.hip"), &[]);
    let recording = Recording::with_options(options, &[program.as_os_str(), argument.as_ref()], &[]);
    let trace = Trace::open(&recording.path).unwrap();
    (recording, trace)
}

/// The arguments, inputs, result and outputs of each call of a function.
fn bytes_of(trace: &Trace, function: &str) -> Vec<[Vec<u8>; 4]> {
    let (function, mut found) = (trace.model.function_named(function).unwrap(), Vec::new());
    let visited = trace.for_each_call(|call| {
        let exit = call.exit.filter(|_| call.function == function);
        found.extend(exit.map(|exit| [call.args, call.inputs.0, exit.result, exit.outputs.0].map(Vec::from)));
        Ok(())
    });
    visited.map(|()| found).unwrap()
}

/// A process's first call, and a kernel's first launch, take the full way.
#[test]
#[ignore = "needs ROCm"]
fn a_shortcut_records_the_same_bytes_as_the_long_way() {
    let (_, trace) = record("repeated_calls", &[], "0");
    for function in ["hipGetDevice", "hipLaunchKernel"] {
        let [full, short] = &bytes_of(&trace, function)[..] else { panic!("{function} is not there twice") };
        assert_eq!(full, short, "{function}");
    }
}

#[test]
#[ignore = "needs ROCm"]
fn every_launch_of_a_long_run_is_there_in_a_few_bytes() {
    const LAUNCHES: usize = 40_000;
    for (options, spans, limit) in [(&["--no-device-time"][..], 0, 16), (&[], LAUNCHES + 2, 24)] {
        let [(_, empty), (_, trace)] = [0, LAUNCHES].map(|count| record("repeated_calls", options, &count.to_string()));
        assert_eq!(bytes_of(&trace, "hipLaunchKernel").len(), LAUNCHES + 2);
        assert_eq!(trace.span_chunks.iter().map(|chunk| chunk.count).sum::<usize>(), spans);
        let per_launch = (trace.size() - empty.size()) / LAUNCHES as u64;
        assert!(per_launch < limit, "{per_launch} bytes with {options:?}");
    }
}

#[test]
#[ignore = "needs ROCm"]
fn only_the_bundle_in_use_is_stored_and_a_kill_does_not_lose_it() {
    let (recording, trace) = record("one_kernel_of_a_library", &[], "");
    assert_eq!(recording.ran.status, 128 + libc::SIGKILL, "{:#?}", recording.ran);
    let registered = bytes_of(&trace, "__hipRegisterFatBinary").len();
    assert!(registered > 50, "{registered}");
    assert_eq!(trace.facts.codes.values().filter(|code| code.origin == CodeOrigin::Registered).count(), 1);
    assert_eq!(recording.replay(&[], &[]).is("match").json["checked_bytes"], 256);
}
