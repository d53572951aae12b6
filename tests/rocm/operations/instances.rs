//! Device times of a graph's parallel kernels that are instances of one template.

use crate::build::compile;
use crate::harness::Recording;

/// How far the driver's conversion of device time may drift within one short run.
const DRIFT_NS: i64 = 10_000;

#[test]
#[ignore = "needs ROCm"]
fn each_gets_the_span_in_which_it_read_the_clock() {
    let recording = Recording::of(&[compile("hipcc", "tests/programs/operations/instances.hip", &["-std=c++20"])], &[]);
    let readings: Vec<i64> = recording.ran.stdout.lines().map(|line| line.parse().unwrap()).collect();
    let calls = recording.calls();
    let work = calls.iter().find(|call| call["name"] == "hipGraphLaunch").unwrap()["work"].as_array().unwrap();
    assert!(work.len() == 7 && work.iter().all(|work| work["node"].is_u64() && work["start_ns"].is_u64()), "{work:#?}");
    // The device's clock has another origin, but one offset must put each reading inside its own node's span.
    let bounds = work.iter().map(|work| {
        let [node, start, duration] = ["node", "start_ns", "duration_ns"].map(|key| work[key].as_i64().unwrap());
        (start - readings[node as usize], start + duration - readings[node as usize])
    });
    let (lowest, highest) = bounds.reduce(|a, b| (a.0.max(b.0), a.1.min(b.1))).unwrap();
    assert!(lowest <= highest + DRIFT_NS, "the offset must be at least {lowest}, and at most {highest}");
}
