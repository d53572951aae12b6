//! Public bug reports, rebuilt as the programs of tests/programs/reports.

use super::{Triaged, for_each};
use crate::build::{NATIVE_TARGET, compile};
use crate::harness::Recording;

/// Each with triage's status, the kind of its first finding, and words from what it says.
const REPORTS: [(&str, i32, &str, &str); 10] = [
    ("eager_select", 1, "out-of-bounds", "at eager_select.hip:11 reads"),
    ("escaped_capture", 3, "outside-capture", "precondition"),
    ("events_of_two_devices", 1, "wrong-device", "device 0"),
    ("masked_row", 1, "nan", "kernel normalise made 16 NaNs"),
    ("missing_barrier", 1, "shared-race", "with no barrier between"),
    ("null_stream_copy", 1, "stream-race", "kernel produce"),
    ("overflow_then_fault", 1, "out-of-bounds", "kernel norm made"),
    ("poll_in_capture", 1, "capture-broken", "hipStreamQuery"),
    ("stream_of_another_device", 1, "wrong-device", "device 0"),
    ("wave_size", 1, "out-of-bounds", "of shared memory"),
];

#[test]
#[ignore = "needs ROCm"]
fn full_each_is_named_and_none_is_blamed_once_fixed() {
    for_each(REPORTS, |&(name, status, kind, words)| {
        let source = format!("tests/programs/reports/{name}.hip");
        let program = compile("hipcc", &source, &[&format!("--offload-arch={}", *NATIVE_TARGET), "-g"]);
        let gpus = [("SOFTGPU_DEVICES", if name.contains("device") { "2" } else { "1" })];
        let triaged =
            |variant| Triaged::with(&Recording::of(&[program.to_str().unwrap(), variant], &gpus).path, &[], &gpus);
        triaged("").gives(status, kind).says(words);
        triaged("fixed").gives(0, "");
    });
}
