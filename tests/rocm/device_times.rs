//! Each kernel, copy and fill has the time at which it ran, under the call that queued it.

use crate::build::compile;
use crate::harness::{Ran, Recording};
use hiptape_formats::api::Library;
use hiptape_formats::bytes::word;
use hiptape_formats::ids::Seq;
use hiptape_formats::trace::SpanKind::{Copy, Fill, Kernel};
use hiptape_formats::trace::{Content, DeviceSpan, Trace};
use std::path::PathBuf;
use std::process::Command;

/// How far the driver's conversion of device time may drift within one short run.
const DRIFT_NS: i64 = 10_000;

fn program(name: &str) -> PathBuf {
    compile("hipcc", &format!("tests/programs/timing/{name}.hip"), &["-std=c++17"])
}

struct Timed {
    function: String,
    /// The first argument of the kernel that the call launched.
    slot: Option<usize>,
    span: DeviceSpan,
}

fn timed_work(recording: &Recording) -> Vec<Timed> {
    let (trace, mut found) = (Trace::open(&recording.path).unwrap(), Vec::new());
    let visited = trace.for_each_call(|call| {
        let slot = call.inputs.iter().find_map(|block| match block.content {
            Content::KernelArgs(args) => Some(word(args.get(..4)?) as usize),
            _ => None,
        });
        for span in trace.spans_of(call.seq..Seq(call.seq.0 + 1))? {
            assert!(span.start_ns as i64 + DRIFT_NS > call.start_ns as i64, "{span:?} ran before {call:?}");
            found.push(Timed { function: trace.model[call.function].name.clone(), slot, span });
        }
        Ok(())
    });
    visited.map(|()| found).unwrap()
}

/// Newer HIP reports too little of a forked graph for any of it to count.
fn reports_forks(recording: &Recording) -> bool {
    !Trace::open(&recording.path).unwrap().facts.processes[0].versions[&Library::Hip].starts_with("7.15.")
}

#[test]
#[ignore = "needs ROCm"]
fn spans_enclose_what_the_kernels_read_on_the_devices_clock() {
    let recording = Recording::of(&[program("device_times")], &[("SOFTGPU_DEVICES", "2")]);
    let work = timed_work(&recording);
    let spans_of = |function: &str| {
        let chosen = work.iter().filter(|timed| timed.function == function);
        chosen.map(|timed| (timed.span.kind, timed.span.node)).collect::<Vec<_>>()
    };
    assert_eq!(spans_of("hipMemset"), [(Fill, None)], "{:#?}", recording.ran);
    assert_eq!(spans_of("hipLaunchKernel"), [(Kernel, None); 16]);
    assert_eq!(spans_of("hipMemcpy"), [(Copy, None)]);
    let chain = [(Kernel, Some(0)), (Fill, Some(1)), (Kernel, Some(2)), (Copy, Some(3)), (Kernel, Some(4))];
    // Nothing tells apart the two branches of the second graph, which run the same kernel.
    let fork = [(Fill, Some(0)), (Kernel, None), (Kernel, None)];
    assert_eq!(spans_of("hipGraphLaunch"), [&chain[..], if reports_forks(&recording) { &fork } else { &[] }].concat());
    let last_device = Trace::open(&recording.path).unwrap().facts.processes[0].devices.len() as u32 - 1;
    assert!(work.iter().all(|timed| timed.span.device == last_device));

    // The device's clock has another origin, but one offset must put each kernel's readings inside its own span.
    let readings: Vec<i64> = recording.ran.stdout.split_whitespace().map(|number| number.parse().unwrap()).collect();
    let (mut lowest, mut highest) = (i64::MIN, i64::MAX);
    for Timed { slot, span, .. } in work.iter().filter(|timed| timed.span.kind == Kernel) {
        let Some(slot) = slot.or(span.node.map(|node| 16 + node as usize / 2)) else { continue };
        lowest = lowest.max(span.start_ns as i64 - readings[2 * slot]);
        highest = highest.min(span.end_ns as i64 - readings[2 * slot + 1]);
    }
    assert!(lowest <= highest + DRIFT_NS, "the offset must be at least {lowest}, and at most {highest}");
}

#[test]
#[ignore = "needs ROCm"]
fn none_are_recorded_on_request() {
    let recording = Recording::with_options(&["--no-device-time"], &[program("device_times")], &[]);
    assert_eq!((recording.ran.status, timed_work(&recording).len()), (0, 0));
}

#[test]
#[ignore = "needs ROCm"]
fn the_programs_own_profiler_sees_what_it_would_have_seen() {
    let program = program("own_profiler");
    for mode in ["early", "late", "calls"] {
        let plain = Ran::of(Command::new(&program).arg(mode)).succeeded();
        assert_eq!(plain.stdout.matches("op 0").count(), 3, "{mode}: {}", plain.stdout);
        let recording = Recording::of(&[program.as_os_str(), mode.as_ref()], &[]);
        assert_eq!(recording.ran.stdout, plain.stdout, "{mode}");
        let kinds: Vec<_> = timed_work(&recording).iter().map(|timed| timed.span.kind).collect();
        assert_eq!(kinds, [Kernel, Kernel, Fill, Kernel, Kernel, Kernel, Kernel], "{mode}");
    }
}

#[test]
#[ignore = "needs ROCm"]
fn work_that_a_profiler_gives_one_id_is_left_out() {
    let recording = Recording::of(&[program("own_profiler").as_os_str(), "one-id".as_ref()], &[]);
    let work = timed_work(&recording);
    let has_one_each = work.windows(2).all(|pair| pair[0].span.seq != pair[1].span.seq);
    // The launches before and after the profiler's time, and the first in it if that was reported at once.
    assert!(has_one_each && (2..=3).contains(&work.len()), "{} spans", work.len());
}

#[test]
#[ignore = "needs ROCm"]
fn profilers_that_call_the_callback_that_they_found_hear_of_each_kernel_once() {
    let recording = Recording::of(&[program("chained_profilers")], &[]);
    assert_eq!((recording.ran.status, recording.ran.stdout.as_str()), (0, "3 1\n"), "{}", recording.ran.stderr);
    assert_eq!(timed_work(&recording).iter().filter(|timed| timed.span.kind == Kernel).count(), 4);
}

#[test]
#[ignore = "needs ROCm"]
fn what_a_report_reads_can_be_destroyed_before_it() {
    let module = compile("hipcc", "tests/programs/clients/kernel.hip", &["--cuda-device-only", "-DSALT=3"]);
    // Freed memory is overwritten at once.
    let env = [("SOFTGPU_DEVICES", "2"), ("GLIBC_TUNABLES", "glibc.malloc.perturb=165:glibc.malloc.tcache_count=0")];
    for what in ["graph", "visit", "copy", "event", "thread", "module", "device"] {
        let recording = Recording::of(&[program("late_reports"), what.into(), module.clone()], &env);
        assert_eq!((recording.ran.status, recording.ran.stdout.as_str()), (0, "done\n"), "{:#?}", recording.ran);
        let kernels = timed_work(&recording).iter().filter(|timed| timed.span.kind == Kernel).count();
        // The module has taken its kernel's name with it, in some releases.
        assert!(kernels == 1 || what == "module", "{what}: {kernels}");
    }
}

#[test]
#[ignore = "needs ROCm"]
fn a_first_report_during_the_exit_does_not_outlast_the_device() {
    let program = compile("hipcc", "tests/programs/timing/late_exit.c", &["-xc", "-rdynamic", "-lamdhip64"]);
    let recording = Recording::of(&[program], &[]);
    assert_eq!((recording.ran.status, recording.ran.stdout.as_str()), (0, "7\n"), "{:#?}", recording.ran);
}

#[test]
#[ignore = "needs ROCm"]
fn a_stream_that_has_finished_says_so() {
    for options in [&[][..], &["--light"]] {
        let recording = Recording::with_options(options, &[program("queries")], &[]);
        assert_eq!((recording.ran.status, recording.ran.stdout.as_str()), (0, "done\n"), "{}", recording.ran.stderr);
    }
}

#[test]
#[ignore = "needs ROCm"]
fn no_node_of_a_forked_graph_gets_the_time_of_another() {
    let recording = Recording::of(&[program("forked_graph")], &[]);
    let slow_ns: u64 = recording.ran.stdout.trim().parse().unwrap();
    let work = timed_work(&recording);
    for launch in work.chunk_by(|one, next| one.span.seq == next.span.seq) {
        let kernels: Vec<_> = launch.iter().map(|timed| timed.span).filter(|span| span.kind == Kernel).collect();
        let has_slow_one = kernels.iter().any(|span| span.end_ns - span.start_ns + DRIFT_NS as u64 >= slow_ns);
        assert!(kernels.len() == 6 && has_slow_one, "{kernels:#?}");
    }
    assert_eq!(work.len(), if reports_forks(&recording) { 78 } else { 0 });
}
