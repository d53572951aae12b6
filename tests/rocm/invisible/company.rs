//! Recording works beside other tools, and they beside it.

use super::{c_program, count, habit, unnoticed};
use crate::build::{compile, rocm_library};
use crate::clients::client;
use crate::harness::{Ran, Recording, assert_contains, hiptape, replay};
use hiptape_formats::trace::Trace;
use std::path::{Path, PathBuf};
use std::process::Command;

#[test]
#[ignore = "needs ROCm"]
fn another_preloaded_library_that_wraps_hip() {
    let shim = c_program("counting_shim.c", &["-shared", "-fPIC"]);
    let recording = unnoticed(&[client(&["-lamdhip64"])], &[("LD_PRELOAD", shim.to_str().unwrap())]);
    assert_contains(&recording.ran.stdout, "the shim saw 15 bytes");
    recording.replay(&[], &[]).is("match");
}

#[test]
#[ignore = "needs ROCm"]
fn an_interposer_whose_constructor_has_not_run() {
    let hip = rocm_library("libamdhip64.so");
    let registering = compile("hipcc", "tests/programs/clients/library.hip", &["-shared", "-fPIC"]);
    let linked_to = |library: &Path| {
        compile("gcc", "tests/programs/clients/plugin_host.c", &["-Wl,--no-as-needed", library.to_str().unwrap()])
    };
    for (program, flag) in [
        (client(&["-lamdhip64"]), "-UEARLY"),
        (linked_to(&registering), "-UEARLY"),
        (client(&["-DBY_DLSYM"]), "-DEARLY"),
    ] {
        let interposer = c_program("interposer.c", &["-shared", "-fPIC", "-fno-builtin", flag]);
        let env = [("HIP_LIBRARY", hip.to_str().unwrap()), ("LD_PRELOAD", interposer.to_str().unwrap())];
        let recording = unnoticed(&[program], &env);
        assert!(!recording.calls().is_empty());
    }
}

#[test]
#[ignore = "needs ROCm"]
fn jemalloc() {
    let recording = unnoticed(&habit("forks"), &[("LD_PRELOAD", "libjemalloc.so.2")]);
    // The loader would have complained of a library that it did not find.
    assert!(recording.ran.stderr.starts_with("hiptape: wrote"), "{}", recording.ran.stderr);
    assert_eq!(count(&recording, "hipGetErrorName"), [20, 20, 20]);
}

#[test]
#[ignore = "needs ROCm"]
fn address_sanitizer_finds_nothing_of_ours() {
    let program = client(&["-fsanitize=address", "-lamdhip64"]);
    unnoticed(&[&program], &[("ASAN_OPTIONS", "detect_leaks=0")]).replay(&[], &[]).is("match");
    // HIP leaks a little by itself.
    let leaks = |ran: &Ran| (ran.status, ran.stderr.lines().find(|line| line.starts_with("SUMMARY")).map(String::from));
    // Now and then it also crashes by itself as it exits.
    let sound = |run: &dyn Fn() -> Ran| (0..3).map(|_| run()).find(|ran| !ran.stderr.contains("SEGV")).unwrap();
    let recorded = sound(&|| Recording::of(&[&program], &[]).ran);
    assert_eq!(leaks(&recorded), leaks(&sound(&|| Ran::of(&mut Command::new(&program)))), "{}", recorded.stderr);
}

#[test]
#[ignore = "needs ROCm"]
fn gdb_stops_inside_a_hooked_call_and_sees_its_caller() {
    let mut command: Vec<PathBuf> =
        ["gdb", "-batch", "-nx", "-iex", "set debuginfod enabled off"].map(Into::into).into();
    for step in ["break main", "run", "break hipMalloc", "continue", "backtrace", "delete", "continue"] {
        command.extend(["-ex", step].map(Into::into));
    }
    command.push(client(&["-g", "-lamdhip64"]));
    let recording = Recording::of(&command, &[]);
    for part in ["in hipMalloc", "round_trip ()", "there and back", "exited normally"] {
        assert_contains(&recording.ran.stdout, part);
    }
    recording.replay(&[], &[]).is("match");
}

#[test]
#[ignore = "needs ROCm"]
fn a_program_built_with_pg_is_recorded_whole_and_still_profiled() {
    let early = client(&["-shared", "-fPIC", "-DAS_LIBRARY", "-DIN_CONSTRUCTOR", "-lamdhip64"]);
    let host =
        compile("gcc", "tests/programs/clients/plugin_host.c", &["-pg", "-Wl,--no-as-needed", early.to_str().unwrap()]);
    let hip = rocm_library("libamdhip64.so");
    for program in [client(&["-pg", "-lamdhip64"]), client(&["-pg", "-rdynamic", "-DBY_DLSYM"]), host] {
        let folder = tempfile::tempdir().unwrap();
        let prefix = folder.path().join("profile");
        let env = [("HIP_LIBRARY", hip.to_str().unwrap()), ("GMON_OUT_PREFIX", prefix.to_str().unwrap())];
        let recording = unnoticed(&[program], &env);
        assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 2);
        assert!(!Trace::open(&recording.path).unwrap().span_chunks.is_empty());
        recording.replay(&[], &[]).is("match");
    }
}

#[test]
#[ignore = "needs ROCm"]
fn a_recording_inside_another_gets_the_calls_once() {
    let folder = tempfile::tempdir().unwrap();
    let (inner, program) = (folder.path().join("inner"), client(&["-lamdhip64"]));
    let outer =
        Recording::of(&[Path::new(hiptape().get_program()), "record".as_ref(), "-o".as_ref(), &inner, &program], &[]);
    assert_eq!(outer.ran.stdout, "there and back\n");
    assert_eq!(replay(&inner, &[], &[]).is("match").json["calls"], 3);
    outer.replay(&[], &[]).is("incomplete").says("ran hiptape record itself");
}

#[test]
#[ignore = "needs ROCm"]
fn each_rank_of_mpirun_writes_its_own_trace() {
    let folder = tempfile::tempdir().unwrap();
    let mut mpirun = Command::new("mpirun");
    // Everything stays on this machine.
    mpirun.args("--allow-run-as-root --oversubscribe --bind-to none -n 2 --host localhost:2".split(' '));
    mpirun.args("--mca pml ob1 --mca btl self,sm --mca osc sm".split(' '));
    mpirun.envs(["PRTE_MCA_oob_tcp_if_include", "PRTE_MCA_prte_if_include"].map(|name| (name, "lo")));
    mpirun.arg(hiptape().get_program()).args(["record", "-o", "%r on %h as %p.hiptape", "--"]).args(habit("mpi"));
    Ran::of(mpirun.env("SLURM_PROCID", "7").current_dir(&folder)).succeeded();
    let mut paths: Vec<_> = std::fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    assert_eq!(paths.len(), 2);
    for (rank, path) in paths.iter().enumerate() {
        let Trace { header, facts, .. } = Trace::open(path).unwrap();
        assert!(path.ends_with(format!("{rank} on {} as {}.hiptape", header.host, facts.processes[0].parent_pid)));
        assert_contains(&Ran::of(hiptape().arg("dump").arg(path)).stdout, &format!("size={}", 4000 + 4 * rank));
        replay(path, &[], &[]).is("match");
    }
}
