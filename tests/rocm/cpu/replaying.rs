//! What `replay --cpu` does that a replay on a GPU does not. `programs` and `generated` hold its verdicts to a GPU's.

use super::{check, record};
use crate::harness::{Ran, Recording, Report, assert_contains, hiptape, replay};
use crate::mutate::{Mutation, mutate};
use crate::programs::Program;

fn run(name: &str) -> Recording {
    record("runs", &[name], "gfx942", &[])
}

fn mutated(recording: &Recording, mutation: Mutation) -> Report {
    let path = recording.folder.path().join("mutated.hiptape");
    assert!(mutate(&recording.path, &path, mutation));
    replay(&path, &["--cpu"], &[])
}

#[test]
#[ignore = "needs ROCm"]
fn it_loads_nothing_of_rocm() {
    let recording = run("together");
    let ran = Ran::of(hiptape().args(["replay", "--cpu"]).arg(&recording.path).env("LD_DEBUG", "files")).succeeded();
    assert_contains(&ran.stdout, "match: ");
    assert!(
        ran.stderr.contains("libc.so") && !ran.stderr.contains("amdhip") && !ran.stderr.contains("hsa"),
        "{}",
        ran.stderr
    );
}

#[test]
#[ignore = "needs ROCm"]
fn what_a_kernel_prints_stays_text() {
    run("printf").replay(&["--cpu"], &[]).is("match").says("hello from thread 2: 0.50 \\u{1b}[2J\n");
}

#[test]
#[ignore = "needs ROCm"]
fn only_what_hardware_does_in_its_own_way_excuses_a_difference() {
    let different = |name| mutated(&run(name), Mutation::ChangeFirstUpload);
    different("approximate").is("incomplete").says("kernel approximate (call").says("v_exp_f32");
    different("add_floats").is("incomplete").says("kernel add_floats (call").says("the order in which threads come");
    different("divide").is("diverged");
}

#[test]
#[ignore = "needs ROCm"]
fn what_is_not_emulated_is_named() {
    let recording = run("malloc");
    recording.replay(&["--cpu"], &[]).is("incomplete").says("malloc in a kernel is not emulated");
    assert_contains(&check(&recording.path, &[]).1, "Not all kernels could be checked");
    let denied = record("runs", &["peer"], "gfx942", &[("SOFTGPU_DEVICES", "2")]);
    denied.replay(&["--cpu"], &[]).is("incomplete").says("rights of access are not emulated");
    let moved = recording.folder.path().join("moved.hiptape");
    mutate(&recording.path, &moved, Mutation::MoveToUnknownGpu);
    replay(&moved, &["--cpu"], &[]).is("incomplete").says("the GPU was a gfx803").says("gfx90a, gfx942");
}

#[test]
#[ignore = "needs ROCm"]
fn an_endless_or_vast_launch_ends_at_its_limit() {
    let skipped = |name| record("runs", &[name], "gfx942", &[("SOFTGPU_EXECUTE", "0")]);
    let options = ["--cpu", "--timeout", "200ms"];
    skipped("slow").replay(&options, &[]).is("incomplete").says("no workgroup of kernel iterate");
    let report = skipped("vast").replay(&["--cpu", "--timeout", "2s"], &[]).is("incomplete");
    report.says("360 times --timeout").says("`hiptape trim --only SEQ` cuts out one launch");
}

#[test]
#[ignore = "needs ROCm"]
fn experiments_and_trim_work_on_it() {
    let recording = record("kernels", &["overrun"], "gfx942", &[]);
    recording.replay(&["--cpu", "--guard"], &[]).is("diverged").says("a write past the end of dev1");
    let recording = record("kernels", &["unwritten"], "gfx942", &[]);
    recording.replay(&["--cpu", "--fill", "0xff", "--find-nan", "f32"], &[]).says("NaN").says("scale");
    let report = record("kernels", &["assertion"], "gfx942", &[]).replay(&["--cpu", "--sync"], &[]).is("reproduced");
    assert_contains(report.json["culprit"]["kernel"].as_str().unwrap(), "insist");

    for (program, name) in [("device_globals", "hipLaunchKernel"), ("graph_capture", "hipGraphLaunch")] {
        let recording = Program::named(program).record(&[]);
        let seq = recording.calls().iter().rfind(|call| call["name"] == name).unwrap()["seq"].to_string();
        let small = recording.folder.path().join("small.hiptape");
        Ran::of(hiptape().args(["trim", "--cpu", "--only", &seq, "-o"]).arg(&small).arg(&recording.path)).succeeded();
        replay(&small, &[], &[]).is("match");
        let [on_gpu, on_cpu] = [&[][..], &["--cpu"]].map(|options| {
            let path = recording.folder.path().join(format!("sums{}.hiptape", options.len()));
            recording.replay(&[options, &["--checksums", "-o", path.to_str().unwrap()]].concat(), &[]).is("match");
            path
        });
        assert_contains(&Ran::of(hiptape().arg("diff").args([on_gpu, on_cpu])).stdout, "no difference in");
    }
}
