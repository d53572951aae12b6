//! What releases of ROCm after 7.2 bring.

use crate::build::{NATIVE_TARGET, compile};
use crate::harness::{Env, Ran, Recording, assert_contains, checkout};
use hiptape_formats::api::{Action, Memory, Model, Transfer, Wait};
use hiptape_formats::bytes::{from_words, put_word, word};
use hiptape_formats::ids::{Seq, ThreadId};
use hiptape_formats::trace::Trace;
use hiptape_state::{State, Stream};
use std::path::{Path, PathBuf};
use std::process::Command;
use tempfile::TempDir;

fn build(source: &str, flags: &[&str]) -> PathBuf {
    let target = format!("--offload-arch={}", *NATIVE_TARGET);
    compile("hipcc", &format!("tests/programs/{source}.hip"), &[&[target.as_str()], flags].concat())
}

/// Packaged ROCm has neither kpack nor a SPIR-V compiler. But HIP never looks at a bundle's entry for the host, so a
/// wrong one makes a container that HIP reads and the recorder does not.
#[derive(Clone, Copy)]
enum Hidden {
    /// The recorder finds no image at all, as with kpack.
    Wholly,
    /// It finds an image, but no code object in that, as with SPIR-V.
    Inside,
    /// As `Wholly`, and the code is for another GPU.
    AndUnusable,
}

fn hide(built: &Path, how: Hidden, folder: &TempDir) -> PathBuf {
    let mut bytes = std::fs::read(built).unwrap();
    let find = |part: &[u8]| bytes.windows(part.len()).position(|window| window == part).unwrap();
    let host = find(b"__CLANG_OFFLOAD_BUNDLE__") + 32;
    let device = host + 24 + word(&bytes[host + 16..][..8]) as usize;
    let target = device + 24 + word(&bytes[device + 16..][..8]) as usize - NATIVE_TARGET.len();
    match how {
        Hidden::Inside => bytes.copy_within(device..device + 16, host),
        _ => put_word(&mut bytes, host + 8, 1 << 46),
    }
    if let Hidden::AndUnusable = how {
        bytes[target + "gfx".len()] = b'7';
    }
    let hidden = folder.path().join(built.file_name().unwrap());
    std::fs::write(&hidden, bytes).unwrap();
    // Another test's child may still hold the file open for writing, and a copy that `install` makes can be run at once.
    Ran::of(Command::new("install").arg(&hidden).arg(hidden.with_extension("hidden"))).succeeded();
    hidden.with_extension("hidden")
}

fn record_like_a_plain_run(command: &[PathBuf], env: Env) -> Recording {
    let plain = Ran::of(Command::new(&command[0]).args(&command[1..]).envs(env.iter().copied()));
    let recording = Recording::of(command, env);
    assert_eq!((recording.ran.status, &recording.ran.stdout), (plain.status, &plain.stdout));
    recording
}

fn gaps(recording: &Recording) -> Vec<String> {
    Trace::open(&recording.path).unwrap().facts.gaps
}

fn record_hidden(how: Hidden, flags: &[&str], first_use: &str, env: Env) -> Recording {
    let folder = tempfile::tempdir().unwrap();
    let program = hide(&build("new_rocm/hidden_code", flags), how, &folder);
    let module = hide(&build("clients/kernel", &["--cuda-device-only", "-DSALT=2"]), how, &folder);
    record_like_a_plain_run(&[program, first_use.into(), module], env)
}

#[track_caller]
fn assert_replays(recording: Recording) {
    assert_eq!((recording.ran.status, gaps(&recording)), (0, Vec::new()), "{}", recording.ran.stderr);
    recording.replay(&[], &[]).is("match");
}

#[test]
#[ignore = "needs ROCm"]
fn code_that_only_hip_can_find_is_recorded_at_each_kind_of_first_use() {
    for first_use in ["launch", "variable", "capture", "threads", "error"] {
        assert_replays(record_hidden(Hidden::Wholly, &[], first_use, &[]));
    }
}

#[test]
#[ignore = "needs ROCm"]
fn code_that_hip_loads_before_its_first_use_is_recorded() {
    assert_replays(record_hidden(Hidden::Wholly, &[], "launch", &[("HIP_ENABLE_DEFERRED_LOADING", "0")]));
    // The module's launch loads the program's own code too, for its managed variable.
    assert_replays(record_hidden(Hidden::Inside, &["-DMANAGED"], "module", &[]));
}

#[test]
#[ignore = "needs ROCm"]
fn code_that_hip_makes_as_it_loads_is_recorded() {
    for first_use in ["launch", "module", "library"] {
        assert_replays(record_hidden(Hidden::Inside, &[], first_use, &[]));
    }
}

#[test]
#[ignore = "needs ROCm"]
fn code_that_is_first_used_after_a_fault_is_no_gap() {
    let recording = record_hidden(Hidden::Inside, &[], "fault", &[]);
    assert_eq!(gaps(&recording), [""; 0]);
    recording.replay(&[], &[]).is("reproduced");
}

#[test]
#[ignore = "needs ROCm"]
fn code_that_cannot_be_had_is_a_gap_that_record_reports() {
    for (how, first_use, gap) in [
        (Hidden::AndUnusable, "launch", "the code of _Z5blendc4Wide is not recorded"),
        (Hidden::Wholly, "module", "code that hipModuleLoadData took is not recorded"),
    ] {
        let recording = record_hidden(how, &[], first_use, &[]);
        assert_contains(&recording.ran.stderr, gap);
        recording.replay(&[], &[]).is("incomplete").says(gap);
    }
}

#[test]
#[ignore = "needs ROCm"]
fn an_attribute_that_the_model_lacks_is_a_gap() {
    let recording = record_like_a_plain_run(&[build("new_rocm/unknown_attribute", &[])], &[]);
    let gap = "hipLaunchKernelExC was given the hipLaunchAttributeID 15";
    assert_contains(&recording.ran.stderr, gap);
    recording.replay(&[], &[]).is("incomplete").says(gap);
}

#[test]
fn the_notes_still_fit_the_declarations_in_an_old_trace() {
    let old = Trace::open(&checkout().join("tests/traces/format-1.hiptape")).unwrap().model;
    let new = Model::builtin();
    assert!(old.functions.len() < new.functions.len());
    for function in &old.functions {
        let now = &new[new.function_named(&function.name).unwrap()];
        let [then, now] = [function, now].map(|it| (&it.name, &it.no_replay, it.effects.len(), it.acts));
        assert_eq!(then, now);
    }
}

/// Blocks of words, of which the first lies at address 1000, the second at 2000, and so on.
struct Blocks(Vec<Vec<u8>>);

impl Memory for Blocks {
    fn read(&self, address: u64, len: usize) -> Option<&[u8]> {
        self.0.get((address as usize / 1000).checked_sub(1)?)?.get(address as usize % 1000..)?.get(..len)
    }
}

/// Follows a call that succeeded, and gives what it did on which stream.
fn follow(state: &mut State, name: &str, args: &[u64], blocks: &[&[u64]]) -> Vec<(u64, Action)> {
    let (model, memory) = (Model::builtin(), Blocks(blocks.iter().map(|words| from_words(words)).collect()));
    let steps =
        state.steps(ThreadId(0), model, &model[model.function_named(name).unwrap()], &from_words(args), &memory);
    state.apply(ThreadId(0), Seq::default(), &steps, &memory, 0);
    steps
        .iter()
        .map(|step| (if let Stream::Created { handle } = step.stream { handle } else { 0 }, step.action))
        .collect()
}

#[test]
fn an_execution_context_stands_for_its_streams() {
    let (state, context, event) = (&mut State::default(), 70, 80);
    follow(state, "hipGreenCtxCreate", &[1000, 60, 1, 0], &[&[context]]);
    for stream in [10, 20, 30] {
        follow(state, "hipExecutionCtxStreamCreate", &[1000, context, 1, 0], &[&[stream]]);
    }
    follow(state, "hipStreamDestroy", &[30], &[]);
    assert_eq!(state.streams.device_of(Stream::Created { handle: 20 }), 1);

    let (syncs, records, waits) =
        (Action::Waits(Wait::Stream), Action::RecordsEvent { event }, Action::WaitsForEvent { event });
    assert_eq!(follow(state, "hipExecutionCtxSynchronize", &[context], &[]), [(10, syncs), (20, syncs)]);
    assert_eq!(follow(state, "hipExecutionCtxWaitEvent", &[context, event], &[]), [(10, waits), (20, waits)]);
    let recorded = follow(state, "hipExecutionCtxRecordEvent", &[context, event], &[]);
    assert_eq!(recorded, [(20, records), (10, waits), (10, records)]);
    follow(state, "hipExecutionCtxDestroy", &[context], &[]);
    assert_eq!(follow(state, "hipExecutionCtxSynchronize", &[context], &[]), []);
}

#[test]
fn each_copy_of_a_batch_follows_its_own_flags() {
    let [swap, indirect] =
        ["Swap", "IndirectSrc"].map(|name| Model::builtin().constants[&format!("hipMemcpyFlagExtOp{name}")]);
    let attributes = [0, 0, 0, 0, 0, swap << 32, 0, 0, indirect << 32];
    let blocks: [&[u64]; 5] = [&[11, 12, 13, 14], &[21, 22, 23, 24], &[8; 4], &attributes, &[0, 2, 3]];
    let done =
        follow(&mut State::default(), "hipMemcpyBatchAsync", &[1000, 2000, 3000, 4, 4000, 5000, 3, 0, 9], &blocks);
    let copy = |dst, src| (9, Action::Copies(Transfer::linear(dst, src, 8)));
    assert_eq!(done, [copy(11, 21), copy(12, 22), copy(13, 23), copy(23, 13), (9, Action::Queues)]);

    let model = Model::builtin();
    let function = &model[model.function_named("hipMemcpyBatchAsync").unwrap()];
    let (args, block, mut unknown) = (vec![0; function.args_size], from_words(&attributes), Vec::new());
    let (_, pointer) = model.arguments(function, &args).find(|(param, _)| param.name == "attrs").unwrap();
    pointer.pointees(&block).for_each(|element| element.for_each_unknown(&mut |what| unknown.push(what)));
    assert_eq!(unknown, ["the flags 0x400"]);
}
