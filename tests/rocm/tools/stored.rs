//! Traces of earlier releases keep opening and replaying. CONTRIBUTING.md says how one is added.

use crate::harness::{Ran, checkout, hiptape, replay};
use hiptape_formats::trace::Trace;
use serde_json::Value;
use std::path::PathBuf;

/// Each with its calls, its device times, and the bytes that its replay compares.
const STORED: [(&str, u64, u64, u64); 2] = [("format-1.hiptape", 102, 28, 3198), ("format-2.hiptape", 102, 22, 3280)];

fn stored(name: &str) -> PathBuf {
    checkout().join("tests/traces").join(name)
}

#[test]
fn each_stored_trace_opens_whole() {
    assert_eq!(stored("").read_dir().unwrap().count(), STORED.len());
    for (name, calls, device_times, _) in STORED {
        let read = |verb: &[&str]| {
            let ran = Ran::of(hiptape().args(verb).arg(stored(name))).succeeded();
            assert_eq!(ran.stderr, "");
            ran.stdout
        };
        let info: Value = serde_json::from_str(&read(&["info", "--json"])).unwrap();
        assert_eq!([&info["calls"], &info["device_times"]], [calls, device_times]);
        assert_eq!(read(&["dump"]).lines().count() as u64, calls);
        // A copy reads every buffer and all code.
        let trace = Trace::open(&stored(name)).unwrap();
        hiptape_reduce::strip::strip(&trace, std::io::sink(), &Default::default()).unwrap();
    }
}

#[test]
#[ignore = "needs ROCm"]
fn a_trace_of_the_first_format_is_trimmed_and_stripped_into_one_that_replays() {
    let (folder, old) = (tempfile::tempdir().unwrap(), stored(STORED[0].0));
    let is_launch = |call: &Value| call["name"] == "hipLaunchKernel";
    let launch = super::calls(&old).into_iter().find(is_launch).unwrap()["seq"].to_string();
    for verb in [&["strip", "--stacks"][..], &["trim", "--process", "1"], &["trim", "--only", &launch]] {
        let copy = folder.path().join(verb.concat());
        Ran::of(hiptape().args(verb).arg(&old).arg("-o").arg(&copy)).succeeded();
        replay(&copy, &[], &[]).is("match");
    }
}

#[test]
#[ignore = "needs ROCm"]
fn each_stored_trace_replays() {
    for (name, _, _, bytes) in STORED {
        assert_eq!(replay(&stored(name), &[], &[]).is("match").json["checked_bytes"], bytes);
    }
}
