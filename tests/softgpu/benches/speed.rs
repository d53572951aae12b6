//! `cargo bench -p softgpu`: how fast the interpreter runs matrix products, and what a launch costs without it.

#[path = "../tests/gpu/harness.rs"]
#[expect(unused, reason = "the rest is for tests")]
mod harness;

use std::os::unix::process::CommandExt;
use std::process::Command;

fn main() {
    if std::env::var_os("HIPTAPE_TEST_ROCM").is_none() {
        let with_rocm = concat!(env!("CARGO_MANIFEST_DIR"), "/../with-rocm");
        panic!("{with_rocm}: {}", Command::new(with_rocm).arg(std::env::current_exe().unwrap()).exec());
    }
    let program = harness::build("speed", "-O2");
    let log = harness::run(&program, "products", "SOFTGPU_LOG=1").success().stderr;
    for line in log.lines().filter(|line| line.ends_with("_product")) {
        let words: Vec<_> = line.split(' ').collect();
        let [_, _, _, "ran", count, _, _, nanoseconds, _, kernel] = words[..] else { panic!("{line}") };
        let rate = 1e3 * count.parse::<f64>().unwrap() / nanoseconds.parse::<f64>().unwrap();
        println!("{kernel}: {rate:.1} million wave-instructions per second of one core ({count} instructions)");
    }
    for settings in ["SOFTGPU_EXECUTE=1", "SOFTGPU_EXECUTE=0"] {
        println!("a launch with {settings}: {} ns", harness::run(&program, "launches", settings).success().stdout);
    }
}
