//! Puts each program in tests/programs through one harness: run plain, run recorded, compare, replay, and check the dump.

use crate::build::{NATIVE_TARGET, compile};
use crate::cpu;
use crate::doctor::assert_errors;
use crate::harness::{Env, Ran, Recording, Report, assert_contains, checkout, replay};
use crate::mutate::{Mutation, mutate};
use crate::switches;
use serde_json::Value;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Mutex;

macro_rules! programs {
    ($($name:ident)*) => {
        pub const NAMES: &[&str] = &[$(stringify!($name)),*];
        $(
            #[test]
            #[ignore = "needs ROCm"]
            fn $name() {
                Program::named(stringify!($name)).check();
            }
        )*
    };
}

programs! {
    api_arrays
    api_copies
    api_devices
    api_graph_nodes
    api_graphs
    api_libraries
    api_memory
    api_newest
    api_per_thread
    api_streams
    api_texture_references
    capture_undisturbed
    children
    churn
    clock_in_managed_memory
    compiled_at_run_time
    copies
    device_assert
    device_clock
    device_globals
    double_buffering
    environment
    failed_calls
    failed_launch
    first_call_fails
    gated_stream
    gpu_fault
    graph_capture
    graph_nodes
    graph_update
    graph_with_decoys
    hang
    host_functions
    host_functions_in_any_order
    identity
    ipc
    killed_in_a_wait
    launch
    launch_forms
    managed_in_a_module
    managed_variable
    miopen
    modules
    never_waited
    nothing_read_back
    numbers_side_by_side
    peers
    pitched_copies
    pointers_in_memory
    pointers_in_structs
    polling
    polling_a_flag
    pools
    rounding
    shared_memory
    staged_copy
    streams
    sub_allocator
    textures
    threads
    unreplayable_call
    unwritten_bytes
    virtual_memory
    wrong_architecture
}

/// The ways in which another machine can differ.
const OTHER_MACHINES: [Env; 3] = [
    &[("SOFTGPU_ADDRESS_HINTS", "0"), ("SOFTGPU_COMPUTE_UNITS", "8"), ("SOFTGPU_MEMORY_MB", "4096")],
    &[("SOFTGPU_VIRTUAL_MEMORY", "0"), ("DEBUG_HIP_MEM_POOL_VMHEAP", "0"), ("SOFTGPU_ABORT_ON_FAULT", "1")],
    &[("SOFTGPU_MOVE_REGISTERED", "1"), ("SOFTGPU_DELAY_QUEUE", "1"), ("SOFTGPU_DELAY_MS", "2")],
];

#[test]
fn every_program_is_listed() {
    let files = std::fs::read_dir(checkout().join("tests/programs")).unwrap().map(|file| file.unwrap().path());
    let files = files.filter(|path| std::fs::read_to_string(path).is_ok_and(|source| source.contains("\"common.h\"")));
    let files = files.map(|path| path.file_name().unwrap().to_owned());
    let mut found: Vec<_> = files.filter_map(|name| Some(name.to_str()?.strip_suffix(".hip")?.to_string())).collect();
    found.sort();
    assert_eq!(found, NAMES);
}

/// Those that need what the model lacks say so, with `// not on: MODEL ...`.
fn check_all_on(model: &'static str) {
    let programs = NAMES.iter().map(|name| (name, Program::named(name).on(model)));
    let fitting = programs.filter(|(_, program)| !program.get("not on", "").contains(model));
    let failed = fitting.filter(|(_, program)| std::panic::catch_unwind(|| program.check()).is_err());
    assert_eq!(failed.map(|(name, _)| *name).collect::<Vec<_>>(), [""; 0]);
}

#[test]
#[ignore = "needs ROCm"]
fn full_all_on_gfx90a() {
    check_all_on("gfx90a");
}

#[test]
#[ignore = "needs ROCm"]
fn full_all_on_gfx942() {
    check_all_on("gfx942");
}

/// By program, from the tests that have run, so that counting them need not record everything again.
static MATCHED_CALLS: Mutex<BTreeMap<String, Vec<Value>>> = Mutex::new(BTreeMap::new());

pub struct Program {
    path: String,
    source: String,
    /// The model of GPU that it is built for, and that the software GPU is for it.
    model: &'static str,
}

impl Program {
    pub fn named(name: &str) -> Self {
        let path = format!("tests/programs/{name}.hip");
        Self { source: std::fs::read_to_string(checkout().join(&path)).unwrap(), path, model: &NATIVE_TARGET }
    }

    pub fn on(self, model: &'static str) -> Self {
        Self { model, ..self }
    }

    /// The values of its `// key: value` lines.
    fn all(&self, key: &str) -> impl Iterator<Item = &str> {
        self.source.lines().filter_map(move |line| line.strip_prefix("// ")?.strip_prefix(key)?.strip_prefix(": "))
    }

    pub fn get<'a>(&'a self, key: &str, default: &'a str) -> &'a str {
        self.all(key).next().unwrap_or(default)
    }

    pub fn env(&self) -> [(&str, &str); 2] {
        [("SOFTGPU_DEVICES", self.get("gpus", "1")), ("SOFTGPU_TARGET", self.model)]
    }

    /// The program, and the modules that are its arguments.
    pub fn build(&self) -> Vec<PathBuf> {
        let build = |source: &str, flags: &str| {
            let targets: Vec<_> =
                self.get("arch", self.model).split(' ').map(|target| format!("--offload-arch={target}")).collect();
            compile(
                "hipcc",
                source,
                &targets.iter().map(String::as_str).chain(flags.split_whitespace()).collect::<Vec<_>>(),
            )
        };
        let modules = self
            .all("module")
            .map(|flags| build("tests/programs/clients/kernel.hip", &format!("--cuda-device-only {flags}")));
        let others = self
            .all("module of")
            .map(|name| build(&format!("tests/programs/clients/{name}.hip"), "--cuda-device-only"));
        [build(&self.path, self.get("flags", ""))].into_iter().chain(modules).chain(others).collect()
    }

    fn must_match(&self) -> bool {
        self.get("verdict", "match") == "match"
    }

    /// The calls of a recording that replayed as `match`. None for a program that must have another verdict.
    pub fn matched_calls(&self) -> Vec<Value> {
        let known = MATCHED_CALLS.lock().unwrap().get(&self.path).cloned();
        match known {
            Some(calls) => calls,
            None if self.must_match() => {
                let recording = self.record(&[]);
                self.replay(&recording).is("match");
                recording.calls()
            }
            None => Vec::new(),
        }
    }

    fn replay(&self, recording: &Recording) -> Report {
        recording.replay(&self.get("replay", "").split_whitespace().collect::<Vec<_>>(), &self.env())
    }

    /// Records a copy, which is gone afterwards: a replay must need nothing of the program.
    pub fn record(&self, env: Env) -> Recording {
        let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let link = |(index, built): (usize, PathBuf)| {
            let copy = folder.path().join(format!("{index} {}", built.file_name().unwrap().display()));
            std::fs::hard_link(built, &copy).map(|()| copy).unwrap()
        };
        Recording::of(&self.build().into_iter().enumerate().map(link).collect::<Vec<_>>(), &[&self.env(), env].concat())
    }

    fn check(&self) {
        let (command, env) = (self.build(), self.env());
        let plain = Ran::of(Command::new(&command[0]).args(&command[1..]).envs(env));
        assert!(["any", &plain.status.to_string()].contains(&self.get("exit", "0")), "{plain:#?}");
        let recording = self.record(&[]);
        let own_stderr: String =
            recording.ran.stderr.split_inclusive('\n').filter(|line| !line.starts_with("hiptape: ")).collect();
        assert_eq!(
            (recording.ran.status, &recording.ran.stdout, &own_stderr),
            (plain.status, &plain.stdout, &plain.stderr)
        );

        assert_errors(&recording, &self.all("doctor").collect::<Vec<_>>());
        for verb in ["dump", "info"] {
            let text = recording.read(&[verb]);
            self.all(verb).for_each(|part| assert_contains(&text, part));
        }
        let everything = recording.decompressed();
        self.all("absent").for_each(|secret| assert!(!everything.contains(secret), "the trace holds {secret:?}"));

        let report = self.replay(&recording).is(self.get("verdict", "match"));
        self.all("report").for_each(|part| assert_contains(&report.text, part));
        self.all("checked")
            .for_each(|bytes| assert_eq!(report.json["checked_bytes"].to_string(), bytes, "{}", report.text));
        self.all("not in report").for_each(|part| assert!(!report.text.contains(part), "{}", report.text));
        self.check_on_the_cpu(&recording);
        if self.must_match() {
            if self.model == *NATIVE_TARGET {
                let calls = recording.calls();
                MATCHED_CALLS.lock().unwrap().insert(self.path.clone(), calls);
            }
            self.check_mutations(&recording);
            if switches::real_gpus().is_none() {
                self.check_other_machines(&recording);
            }
        }
    }

    fn check_on_the_cpu(&self, recording: &Recording) {
        let options: Vec<_> = self.get("replay", "").split_whitespace().chain(["--cpu"]).collect();
        let report = recording.replay(&options, &[]);
        match self.all("not on the cpu").next() {
            Some(cause) => _ = report.is("incomplete").says(cause),
            None => _ = report.is(self.get("verdict", "match")),
        }
        let (findings, _) = cpu::check(&recording.path, &[]);
        assert_eq!(findings.kinds("error"), self.all("check").collect::<Vec<_>>(), "{}", findings.text());
    }

    fn check_mutations(&self, recording: &Recording) {
        let mutated = recording.folder.path().join("mutated.hiptape");
        let all = [("launch", Mutation::DropFirstLaunch), ("upload", Mutation::ChangeFirstUpload)];
        let chosen = all.into_iter().filter(|(name, _)| self.get("mutate", name) == *name);
        let caught =
            chosen.filter(|(_, mutation)| mutate(&recording.path, &mutated, *mutation)).inspect(|(_, mutation)| {
                let report = replay(&mutated, &[], &self.env());
                assert_ne!(report.verdict(), "match", "after {mutation:?}: {}", report.text);
            });
        assert!(caught.count() > 0, "there is nothing to mutate");
    }

    fn check_other_machines(&self, recording: &Recording) {
        for machine in OTHER_MACHINES {
            let report = recording.replay(&[], &[&self.env(), machine].concat());
            // Translation cannot find every pointer, and must then say that it may be to blame.
            let may_fail = self.get("translated", "yes") == "no" && report.text.contains("pointers were translated");
            let lacks_feature =
                self.get("needs", "") == "virtual memory" && machine.contains(&("SOFTGPU_VIRTUAL_MEMORY", "0"));
            let is_excused = report.verdict() == "incomplete" && (may_fail || lacks_feature);
            assert!(report.verdict() == "match" || is_excused, "{}", report.text);
        }
    }
}
