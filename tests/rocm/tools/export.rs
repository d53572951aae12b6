use super::{last, only, trim_in};
use crate::build::NATIVE_TARGET;
use crate::harness::{Env, Ran, Recording, assert_contains, checkout, hiptape};
use crate::libraries::Miopen;
use crate::mutate::{Mutation, mutate};
use crate::programs::{NAMES, Program};
use std::path::{Path, PathBuf};
use std::process::Command;

/// Exports a trace, and builds the program with the command that `export` prints.
pub fn exported(trace: &Path, options: &[&str]) -> PathBuf {
    let folder = trace.with_file_name(format!("a program{}", options.concat()));
    let said = Ran::of(hiptape().args(["export", "--format", "hip", "-o"]).args([&folder, trace]).args(options))
        .succeeded()
        .stderr;
    let build = said.split_once("build it there with: hipcc ").unwrap().1.split_whitespace();
    let built = Ran::of(
        Command::new("hipcc").args(build).arg(format!("--offload-arch={}", *NATIVE_TARGET)).current_dir(&folder),
    );
    let source = std::fs::read_to_string(folder.join("main.cpp")).unwrap();
    assert_eq!(built.status, 0, "{source}{}", built.stderr);
    folder
}

#[track_caller]
pub fn gives(folder: &Path, status: i32, words: &str) {
    let ran = Miopen::new().run(&[folder.join("reproducer").to_str().unwrap()], &[]);
    assert!(ran.status == status && !ran.stdout.contains(" 0 bytes"), "{ran:#?}");
    assert_contains(&ran.stdout, words);
}

#[test]
#[ignore = "needs ROCm"]
fn a_trimmed_trace_builds_and_gives_the_same_result() {
    let recording = Recording::of(&[super::build("variants", &[])], &[]);
    let folder = exported(&only(&recording, "through_table"), &[]);
    gives(&folder, 0, "the same as recorded");
    let source = std::fs::read_to_string(folder.join("main.cpp")).unwrap();
    assert_contains(
        &source,
        "CHECK(hipLaunchKernel(kernel1_through_table, dim3(1, 1, 1), dim3(64, 1, 1), args_, 0, nullptr));",
    );

    let mut inputs = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let input = inputs
        .find(|path| path.to_str().unwrap().ends_with("input.bin") && path.metadata().unwrap().len() == 256)
        .unwrap();
    std::fs::write(input, [1; 256]).unwrap();
    gives(&folder, 2, "differs: ");
}

#[test]
#[ignore = "needs ROCm"]
fn a_fault_happens_in_the_exported_program_too() {
    let recording = Program::named("gpu_fault").record(&[]);
    gives(&exported(&only(&recording, "mix"), &[]), 1, "hipErrorIllegalAddress");
}

/// MIOpen unloads its modules as the program exits.
#[test]
#[ignore = "needs ROCm"]
fn a_whole_program_is_exported_without_the_librarys_own_calls() {
    let recording = Miopen::new().record_cases("convolution", &["direct"]);
    gives(&exported(&recording.path, &[]), 0, "the same as recorded");
}

#[test]
#[ignore = "needs ROCm"]
fn full_a_library_call_is_exported_at_either_level() {
    let miopen = Miopen::new();
    let recording = miopen.record_cases("convolution", &["direct"]);
    let (trimmed, ran) =
        trim_in(&recording, &["--only", &last(&recording, "miopenConvolutionForward")], &miopen.env(&[]));
    ran.succeeded();
    for level in ["hip", "library"] {
        let folder = exported(&trimmed, &["--level", level]);
        gives(&folder, 0, "the same as recorded");
        assert_eq!(
            std::fs::read_to_string(folder.join("main.cpp")).unwrap().contains("miopenConvolutionForward("),
            level == "library"
        );
    }
}

/// Runs some cases of exported.hip in one process, and then the export of that.
fn exported_cases(cases: &[&str], env: Env) -> (PathBuf, Recording, Ran) {
    let program = super::build("exported", &[]);
    let recording = Recording::of(&[&[program.to_str().unwrap()], cases].concat(), env);
    assert_eq!(recording.ran.status, 0, "{:#?}", recording.ran);
    let folder = exported(&recording.path, &[]);
    let ran = run(&folder, env);
    (folder, recording, ran)
}

fn run(folder: &Path, env: Env) -> Ran {
    Ran::of(Command::new("timeout").arg("120").arg(folder.join("reproducer")).envs(env.iter().copied()))
}

/// With no second run, which would find these too.
#[track_caller]
fn assert_same_at_once(ran: &Ran) {
    assert!(ran.status == 0 && ran.stderr.is_empty() && !ran.stdout.contains(" 0 bytes"), "{ran:#?}");
}

#[test]
#[ignore = "needs ROCm"]
fn addresses_and_nodes_are_those_of_the_new_run() {
    let (folder, _recording, ran) = exported_cases(&["textures", "code_addresses", "odd_pointers", "nodes"], &[]);
    assert_same_at_once(&ran);
    assert!(!ran.stdout.contains("recorded addresses"), "{ran:#?}");
    assert_same_at_once(&run(&folder, &[("SOFTGPU_MOVE_REGISTERED", "1"), ("SOFTGPU_VIRTUAL_MEMORY", "0")]));
}

#[test]
#[ignore = "needs ROCm"]
fn each_copy_has_one_file_and_every_row_is_compared() {
    let (folder, _recording, ran) = exported_cases(&["copies"], &[]);
    assert_same_at_once(&ran);
    assert_contains(&ran.stdout, &format!(" {} bytes compared", 2 * 300 * 16 + 2 * 299 * 12));
    let files = folder.read_dir().unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    assert_eq!(files.filter(|name| name.contains("input") || name.contains("result")).count(), 6);

    let input = folder.join("1-input.pieces");
    let mut bytes = std::fs::read(&input).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    std::fs::write(input, bytes).unwrap();
    gives(&folder, 2, &format!("differs: 1 bytes of 2-result.pieces, first at offset {}", 299 * 32 + 15));
}

#[test]
#[ignore = "needs ROCm"]
fn threads_keep_their_state_and_the_cpu_writes_for_running_work() {
    assert_same_at_once(&exported_cases(&["threads", "flag", "held_copy", "polled"], &[("SOFTGPU_DEVICES", "2")]).2);
    // As for a replay, bytes that a running kernel could have written may be a result that is missing.
    gives(&exported_cases(&["slots"], &[]).0, 3, "either the CPU wrote them while a kernel ran");
}

#[test]
#[ignore = "needs ROCm"]
fn a_pointer_that_no_translation_finds_gets_the_recorded_addresses() {
    let (folder, _recording, ran) = exported_cases(&["masked_pointer"], &[]);
    for ran in [ran, run(&folder, &[("SOFTGPU_ABORT_ON_FAULT", "1")])] {
        assert_contains(&ran.succeeded().stdout, "256 bytes compared, with memory at its recorded addresses");
    }
}

#[test]
#[ignore = "needs ROCm"]
fn full_what_the_cpu_did_through_a_large_bar_is_done_on_any_gpu() {
    let (folder, _recording, ran) = exported_cases(&["direct"], &[("SOFTGPU_LARGE_BAR", "1")]);
    for ran in [ran, run(&folder, &[])] {
        assert!(ran.status == 0 && !ran.stdout.contains(" 0 bytes"), "{ran:#?}");
    }
    std::fs::write(folder.join("1-input.bin"), [1; 256]).unwrap();
    gives(&folder, 2, "differs: ");
}

#[test]
#[ignore = "needs ROCm"]
fn full_a_pointer_that_is_plainly_not_whole_faults_no_gpu_first() {
    assert_same_at_once(&exported_cases(&["tagged_pointer"], &[]).2);
}

#[test]
#[ignore = "needs ROCm"]
fn full_a_kernel_gets_what_another_thread_wrote_during_the_wait() {
    assert_same_at_once(&exported_cases(&["flag_from_thread"], &[]).2);
}

#[test]
#[ignore = "needs ROCm"]
fn full_what_the_trace_cannot_decide_is_neither_the_same_nor_a_difference() {
    for (case, cause) in
        [("conversation", "waits for the CPU"), ("half_used", "nothing wrote"), ("half_used_array", "nothing wrote")]
    {
        let (_, _, ran) = exported_cases(&[case], &[]);
        assert!(ran.status == 3 && ran.stdout.contains(cause), "{ran:#?}");
    }
}

/// The result is there before the next call, so that the CPU could have written it as well.
#[test]
#[ignore = "needs ROCm"]
fn full_a_kernel_that_does_nothing_is_not_covered_up_by_its_recorded_result() {
    let recording = Program::named("polling_a_flag").record(&[]);
    let mutated = recording.folder.path().join("mutated.hiptape");
    assert!(mutate(&recording.path, &mutated, Mutation::DropFirstLaunch));
    let ran = run(&exported(&mutated, &[]), &[]);
    assert!(ran.status == 3 && ran.stdout.contains("the GPU did not write"), "{ran:#?}");
}

/// The limits that docs/sharing.md states.
const REFUSALS: [&str; 6] = [
    "the program's own code",
    "a second process",
    "another process",
    "a texture reference",
    "is not recorded",
    "more than 10000 calls",
];

#[test]
#[ignore = "needs ROCm"]
fn full_every_test_program_is_exported_rightly_or_refused() {
    let check = |name: &str| {
        let (program, miopen) = (Program::named(name), Miopen::new());
        let recording = program.record(&[]);
        let folder = recording.folder.path().join("tried");
        let tried = Ran::of(hiptape().args(["export", "--format", "hip", "-o"]).args([&folder, &recording.path]));
        if tried.status != 0 {
            assert!(REFUSALS.iter().any(|cause| tried.stderr.contains(cause)), "{name}: {}", tried.stderr);
            return false;
        }
        let source = std::fs::read_to_string(checkout().join(format!("tests/programs/{name}.hip"))).unwrap();
        let verdict = source.lines().find_map(|line| line.strip_prefix("// verdict: ")).unwrap_or("match");
        let is_hang = verdict == "reproduced" && recording.ran.status == 137;
        let reproducer = exported(&recording.path, &[]).join("reproducer");
        let command = ["timeout", if is_hang { "5" } else { "300" }, reproducer.to_str().unwrap()];
        let ran = miopen.run(&command, &program.env());
        let statuses: &[i32] = match verdict {
            "match" => &[0],
            "reproduced" if is_hang => &[124],
            "reproduced" => &[1, recording.ran.status],
            "diverged" => &[2],
            _ => &[0, 3],
        };
        assert!(statuses.contains(&ran.status), "{name}: {ran:#?}");
        true
    };
    let outcomes: Vec<_> = NAMES.iter().map(|name| (*name, std::panic::catch_unwind(|| check(name)).ok())).collect();
    let with = |wanted| outcomes.iter().filter(move |(_, outcome)| *outcome == wanted).map(|(name, _)| *name);
    assert_eq!(Vec::from_iter(with(None)), [""; 0]);
    println!("exported: {}; refused: {:?}", with(Some(true)).count(), Vec::from_iter(with(Some(false))));
    assert!(with(Some(true)).count() >= 50);
}
