//! `cargo bench -p softgpu`: how fast the interpreter runs matrix products, and what a launch costs without it.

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
    let [_, log] = output_of(Command::new(PROGRAM).arg("products").env("SOFTGPU_LOG", "1"));
    for line in log.lines().filter(|line| line.ends_with("_product")) {
        let words: Vec<_> = line.split(' ').collect();
        let [_, _, _, "ran", count, _, _, nanoseconds, _, kernel] = words[..] else { panic!("{line}") };
        let rate = 1e3 * count.parse::<f64>().unwrap() / nanoseconds.parse::<f64>().unwrap();
        println!("{kernel}: {rate:.1} million wave-instructions per second of one core ({count} instructions)");
    }
    for executes in ["1", "0"] {
        let [time, _] = output_of(Command::new(PROGRAM).arg("launches").env("SOFTGPU_EXECUTE", executes));
        println!("a launch with SOFTGPU_EXECUTE={executes}: {time} ns");
    }
}
