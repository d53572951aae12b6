//! With a large BAR, the CPU reads and writes device memory with no call.

use crate::build::{NATIVE_TARGET, compile};
use crate::frameworks::{VARIABLES, script};
use crate::harness::{Env, Recording};
use crate::programs::Program;
use hiptape_analysis::follow::each_call;
use hiptape_analysis::source::Source;
use hiptape_formats::trace::{Content, Trace};

const LARGE_BAR: Env = &[("SOFTGPU_LARGE_BAR", "1")];
const CPU_WRITES: &str = "the CPU wrote straight to device memory";

fn record(args: &[&str], env: Env) -> Recording {
    let target = format!("--offload-arch={}", *NATIVE_TARGET);
    let program = compile("hipcc", "tests/programs/order/large_bar.hip", &[&target]);
    let recording = Recording::of(&[&[program.to_str().unwrap()], args].concat(), env);
    assert_eq!(recording.ran.status, 0, "{:#?}", recording.ran);
    recording
}

/// For each call that has samples, the first word of each.
fn samples(recording: &Recording) -> Vec<Vec<u64>> {
    let mut all = Vec::new();
    each_call(&Source::open(&recording.path).unwrap(), |seen| {
        let words = seen.call.outputs().iter().filter_map(|block| match block.content {
            Content::Sample(bytes) => Some(hiptape_formats::bytes::word(bytes)),
            _ => None,
        });
        all.push(words.collect::<Vec<_>>());
        Ok(())
    })
    .unwrap();
    all.retain(|words| !words.is_empty());
    all
}

#[test]
#[ignore = "needs ROCm"]
fn each_loss_that_the_cpu_reads_is_sampled_and_compared() {
    for way in ["pointer", "struct", "graph", "event", "freed"] {
        let recording = record(&[way, "clock"], LARGE_BAR);
        let losses = recording.ran.stdout.lines().filter_map(|line| line.strip_prefix("loss ")?.parse().ok());
        let sampled = samples(&recording);
        assert_eq!(losses.zip(&sampled).filter(|(loss, words)| words.contains(loss)).count(), 3, "{way}: {sampled:?}");
        assert!(sampled.iter().all(|words| words.len() == 2), "{way}: {sampled:?}");
        recording.replay(&[], LARGE_BAR).is("diverged");
    }
}

#[test]
#[ignore = "needs ROCm"]
fn equal_losses_match_on_any_gpu() {
    let recording = record(&["pointer"], LARGE_BAR);
    recording.replay(&[], LARGE_BAR).is("match");
    recording.replay(&[], &[]).is("match");
}

#[test]
#[ignore = "needs ROCm"]
fn nothing_is_sampled_that_the_cpu_cannot_rely_on() {
    for (way, env) in [("pointer", &[][..]), ("beside", LARGE_BAR), ("unfenced", LARGE_BAR)] {
        assert_eq!(samples(&record(&[way], env)), [[0u64]; 0], "{way}");
    }
}

#[test]
#[ignore = "needs ROCm"]
fn what_the_cpu_writes_to_a_sample_is_put_back() {
    record(&["writes"], LARGE_BAR).replay(&[], &[]).is("match");
}

#[test]
#[ignore = "needs ROCm"]
fn a_new_allocation_that_the_cpu_fills_is_recorded() {
    let recording = record(&["fills"], LARGE_BAR);
    recording.replay(&[], &[]).is("match");
    crate::cpu::assert_passes_check(&recording);
}

#[test]
#[ignore = "needs ROCm"]
fn what_the_cpu_writes_beyond_the_samples_blames_no_kernel() {
    for way in ["refills", "fills-large"] {
        record(&[way], LARGE_BAR).replay(&[], &[]).is("incomplete").says(CPU_WRITES);
    }
}

#[test]
#[ignore = "needs ROCm"]
fn what_work_writes_is_not_taken_for_the_cpus() {
    let generated = Recording::of(&crate::generated::command(&(0..40)), LARGE_BAR);
    let cupy = Recording::of(&script("cupy", ""), &[&VARIABLES[..], LARGE_BAR].concat());
    let others = ["api_copies", "api_memory", "ipc", "peers"].map(|name| Program::named(name).record(LARGE_BAR));
    for recording in others.into_iter().chain([generated, cupy]) {
        let caveats = Trace::open(&recording.path).unwrap().facts.caveats;
        let is_faultless = recording.ran.status == 0 && !caveats.iter().any(|it| it.contains(CPU_WRITES));
        assert!(is_faultless, "{caveats:?} {:#?}", recording.ran);
    }
}
