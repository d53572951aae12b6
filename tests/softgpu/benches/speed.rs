//! `cargo bench -p softgpu`: what a launch costs, with the emulator and without. benches/emulator.py times kernels.

use std::os::unix::process::CommandExt;
use std::process::Command;

const PROGRAM: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/softgpu-speed");

/// What it printed to stdout and to stderr.
fn output_of(command: &mut Command) -> [String; 2] {
    let output = command.output().unwrap();
    let texts = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(output.status.success(), "{command:?}: {texts:?}");
    texts
}

fn main() {
    if std::env::var_os("HIPTAPE_TEST_ROCM").is_none() {
        let with_rocm = concat!(env!("CARGO_MANIFEST_DIR"), "/../with-rocm");
        panic!("{with_rocm}: {}", Command::new(with_rocm).arg(std::env::current_exe().unwrap()).exec());
    }
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs/speed.hip");
    output_of(Command::new("hipcc").args(["-std=c++20", "-O2", source, "-o", PROGRAM]));
    for executes in ["1", "0"] {
        let [time, _] = output_of(Command::new(PROGRAM).arg("launches").env("SOFTGPU_EXECUTE", executes));
        println!("a launch with SOFTGPU_EXECUTE={executes}: {time} ns");
    }
}
