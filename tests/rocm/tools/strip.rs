use crate::build::compile;
use crate::harness::{Ran, Recording, assert_contains, hiptape, replay};
use crate::programs::Program;
use serde_json::Value;
use std::path::{Path, PathBuf};
use std::process::Command;

fn stripped(recording: &Recording, options: &[&str]) -> PathBuf {
    let path = recording.folder.path().join(options.concat());
    Ran::of(hiptape().args(["strip", "-o"]).args([&path, &recording.path]).args(options)).succeeded();
    path
}

/// Looks at the file as `zstd` decompresses it, and at each call's blocks, which it stores as differences.
fn holds(trace: &Path, secret: &[u8]) -> bool {
    let mut bytes = Command::new("zstd").args(["-d", "-c"]).arg(trace).output().unwrap().stdout;
    let each_call = |call: hiptape_formats::trace::Call| {
        bytes.extend([call.inputs.0, call.outputs().0].concat());
        Ok(())
    };
    hiptape_formats::trace::Trace::open(trace).unwrap().for_each_call(each_call).unwrap();
    bytes.windows(secret.len()).any(|window| window == secret)
}

fn info_says(trace: &Path, part: &str) -> bool {
    let info: Value =
        serde_json::from_str(&Ran::of(hiptape().args(["info", "--json"]).arg(trace)).succeeded().stdout).unwrap();
    info["holds"].as_array().unwrap().contains(&part.into())
}

/// Each option takes its own secrets and leaves the others' first, and `--all` takes them all.
fn check(recording: &Recording, secrets: &[(&str, &[u8])]) {
    let all = stripped(recording, &["--all"]);
    for (part, secret) in secrets {
        let (what, copy) =
            (format!("{part}: {}", String::from_utf8_lossy(secret)), recording.folder.path().join(format!("--{part}")));
        let copy = if copy.exists() { copy } else { stripped(recording, &[&format!("--{part}")]) };
        assert!(holds(&recording.path, secret) && info_says(&recording.path, part), "{what}");
        assert!([&copy, &all].iter().all(|copy| !holds(copy, secret) && !info_says(copy, part)), "{what}");
        assert!(secrets.iter().all(|(other, _)| other == part || info_says(&copy, other)), "{what}");
        assert_eq!(super::calls(&copy).len(), recording.calls().len());
    }
}

#[test]
#[ignore = "needs ROCm"]
fn what_is_stripped_is_nowhere_in_the_bytes() {
    let program = Program::named("modules").build();
    let command: Vec<_> = ["env", "-u", "moonshot"].map(PathBuf::from).into_iter().chain(program.clone()).collect();
    let recording = Recording::with_options(&["--stacks"], &command, &[("HIP_FORCE_DEV_KERNARG", "0")]);
    let info: Value = serde_json::from_str(&recording.read(&["info", "--json"])).unwrap();
    // A short name could be a part of anything else, so it is sought as the header has it.
    let host = [
        b"host",
        &[0xa0 + info["host"].as_str().unwrap().len().min(31) as u8][..],
        info["host"].as_str().unwrap().as_bytes(),
    ]
    .concat();
    let upload: Vec<_> = (1000..1064).flat_map(i32::to_le_bytes).collect();
    check(
        &recording,
        &[
            ("contents", &upload),
            ("code", b"amdhsa.kernels"),
            ("paths", program[2].parent().unwrap().to_str().unwrap().as_bytes()),
            ("paths", b"/lib/"),
            ("command", b"moonshot"),
            ("environment", b"HIP_FORCE_DEV_KERNARG"),
            ("stacks", b"libc.so"),
            ("host", if info["host"].as_str().unwrap().len() < 32 { &host } else { &host[5..] }),
        ],
    );
    replay(&stripped(&recording, &["--paths", "--host", "--command", "--stacks"]), &[], &[]).is("match");
    for part in ["--contents", "--code"] {
        replay(&recording.folder.path().join(part), &[], &[]).is("incomplete");
    }
    assert_contains(&Ran::of(hiptape().arg("strip").arg(&recording.path)).stderr, "say what to leave out");
}

#[test]
#[ignore = "needs ROCm"]
fn sources_and_the_names_of_ranges_can_be_stripped() {
    let ranges =
        compile("gcc", "tests/programs/operations/ranges.c", &["-D__HIP_PLATFORM_AMD__", "-lroctx64", "-lamdhip64"]);
    check(&Recording::of(&[ranges], &[]), &[("ranges", b"never popped"), ("ranges", b"=loss")]);
    let compiles = compile("gcc", "tests/programs/operations/compile.c", &["-D__HIP_PLATFORM_AMD__", "-lhiprtc"]);
    let recording = Recording::of(&[compiles.as_os_str(), "log".as_ref()], &[]);
    check(&recording, &[("sources", b"secret_data"), ("sources", b"31337"), ("sources", b"-DLIMIT")]);
}

#[test]
#[ignore = "needs ROCm"]
fn data_that_travels_outside_buffers_goes_with_the_contents() {
    let recording = Recording::of(&[super::build("by_value", &[])], &[]);
    let secrets =
        ["launched", "sm4l", "captured", "in a node", "changed node", "in one buffer", "set up", "in a union"];
    check(&recording, &secrets.map(|secret| ("contents", secret.as_bytes())));
    let dump = Ran::of(hiptape().arg("dump").arg(recording.folder.path().join("--contents"))).succeeded().stdout;
    let launch = dump.lines().find(|line| line.contains("hipLaunchKernel(")).unwrap();
    ["dev1", "dev2", "31337"].into_iter().for_each(|kept| assert_contains(launch, kept));
}
