//! Every way in which a program reaches HIP is recorded, and replays.

use crate::build::{compile, rocm_library};
use crate::doctor::assert_errors;
use crate::harness::{Env, Ran, Recording, assert_contains, checkout};
use std::path::{Path, PathBuf};
use std::process::Command;

pub fn client(flags: &[&str]) -> PathBuf {
    let library = rocm_library("libamdhip64.so");
    let folder = library.parent().unwrap().display();
    let places = [format!("-I{folder}/../include"), format!("-L{folder}")];
    compile("gcc", "tests/programs/clients/client.c", &[&[places[0].as_str(), &places[1]], flags].concat())
}

fn plugin_host(flags: &[&str]) -> PathBuf {
    compile("gcc", "tests/programs/clients/plugin_host.c", flags)
}

/// `caller` is the file that must be seen to make the calls.
fn check(command: &[&Path], caller: &Path, env: Env) {
    let library = rocm_library("libamdhip64.so");
    let recording = Recording::of(command, &[&[("HIP_LIBRARY", library.to_str().unwrap())], env].concat());
    assert_eq!(
        (recording.ran.status, recording.ran.stdout.as_str()),
        (0, "there and back\n"),
        "{}",
        recording.ran.stderr
    );
    assert_errors(&recording, &[]);
    let calls = recording.calls();
    let own = calls.iter().filter(|call| call["depth"] == 0 && call["name"] != "hipGetProcAddress");
    assert_eq!(
        own.clone().map(|call| call["name"].as_str().unwrap()).collect::<Vec<_>>(),
        ["hipMalloc", "hipMemcpy", "hipMemcpy"]
    );
    own.for_each(|call| assert_contains(caller.to_str().unwrap(), call["caller"].as_str().unwrap()));
    assert_eq!(recording.replay(&[], &[]).is("match").json["checked_bytes"], 15);
}

macro_rules! built_with {
    ($($name:ident: $($flag:literal)*;)*) => {$(
        #[test]
        #[ignore = "needs ROCm"]
        fn $name() {
            let program = client(&[$($flag),*]);
            check(&[&program], &program, &[]);
        }
    )*};
}

built_with! {
    linked_lazily: "-lamdhip64" "-Wl,-z,lazy";
    linked_now: "-lamdhip64" "-Wl,-z,now";
    without_a_plt: "-lamdhip64" "-fno-plt";
    function_pointers_in_data: "-lamdhip64" "-DBY_POINTER";
    dlopen_and_dlsym: "-DBY_DLSYM";
    dlvsym: "-DBY_DLVSYM";
    hip_get_proc_address: "-DBY_PROC_ADDRESS";
}

#[test]
#[ignore = "needs ROCm"]
fn a_deepbind_plugin() {
    let plugin = client(&["-shared", "-fPIC", "-DAS_LIBRARY", "-lamdhip64"]);
    check(&[&plugin_host(&[]), &plugin], &plugin, &[]);
}

#[test]
#[ignore = "needs ROCm"]
fn a_constructor_that_runs_before_the_recorders() {
    let library = client(&["-shared", "-fPIC", "-DAS_LIBRARY", "-DIN_CONSTRUCTOR", "-lamdhip64"]);
    check(&[&plugin_host(&["-Wl,--no-as-needed", library.to_str().unwrap()])], &library, &[]);
}

#[test]
#[ignore = "needs ROCm"]
fn a_bundled_runtime_under_another_name() {
    let folder = tempfile::tempdir().unwrap();
    let (renamed, program) = (folder.path().join("libvendored-1a2b.so"), client(&["-DBY_DLSYM"]));
    std::fs::copy(rocm_library("libamdhip64.so"), &renamed).unwrap();
    check(&[&program], &program, &[("HIP_LIBRARY", renamed.to_str().unwrap())]);
}

#[test]
#[ignore = "needs ROCm"]
fn a_runtime_that_only_a_wheel_has_is_named_for_the_replay() {
    let folder = tempfile::tempdir().unwrap();
    let (here, bundled) = (folder.path().display().to_string(), folder.path().join("libvendored-1a2b.so"));
    std::fs::copy(rocm_library("libamdhip64.so"), &bundled).unwrap();
    let bundled = bundled.to_str().unwrap();
    let recording = Recording::of(&[client(&["-DBY_DLSYM"])], &[("HIP_LIBRARY", bundled)]);
    // The loader stops at these, so it finds no installed HIP.
    for suffix in ["", ".6", ".7"] {
        std::fs::write(format!("{here}/libamdhip64.so{suffix}"), "").unwrap();
    }
    let path = format!("{here}:{}", std::env::var("LD_LIBRARY_PATH").unwrap_or_default());
    let env = [("LD_LIBRARY_PATH", path.as_str()), ("ROCM_PATH", &here)];
    recording.replay(&[], &env).is("incomplete").says(&format!("pass --hip-library {bundled}"));
    recording.replay(&["--hip-library", bundled], &env).is("match");
}

#[test]
#[ignore = "needs ROCm"]
fn a_child_of_a_shell() {
    let program = client(&["-lamdhip64"]);
    check(&["sh".as_ref(), "-c".as_ref(), "\"$0\"; true".as_ref(), &program], &program, &[]);
}

#[test]
#[ignore = "needs ROCm"]
fn rust_on_hip_runtime_sys() {
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join("rust-client");
    let build = ["build", "--quiet", "--offline", "--target-dir"];
    Ran::of(Command::new("cargo").args(build).arg(&target).current_dir(checkout().join("examples/rust-client")))
        .succeeded();
    let program = target.join("debug/rust-client");
    let plain = Ran::of(&mut Command::new(&program)).succeeded();
    let recording = Recording::of(&[&program], &[]);
    assert_eq!(recording.ran.stdout, plain.stdout);
    assert_errors(&recording, &[]);
    assert_contains(&recording.read(&["dump"]), "hipMemsetD32Async(dst=dev1+64");
    recording.replay(&[], &[]).is("match");
}
