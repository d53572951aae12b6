//! Findings that depend on the machine, or on how the program ended.

use crate::*;
use hiptape_analysis::doctor::last_words::last_words;
use hiptape_analysis::report::Form;
use hiptape_formats::ids::{CodeId, ProcessId};
use hiptape_formats::trace::{
    Circumstance, Code, CodeOrigin, Content, Device, Ending, Fact, GpuFault, SpanKind, Thread,
};
use hiptape_test_support::script::*;

const MINUTE_NS: u64 = 60_000_000_000;
const KILLED: Outcome = Outcome::Killed(9);
const FAILED: Outcome = Outcome::Exited(1);

fn two_gpus(script: &mut Script) {
    let device = |target: &str| Device { name: "GPU".into(), target: target.into(), ..Device::default() };
    let process = ProcessId(0);
    script.writer.fact(Fact::Devices { process, devices: vec![device("gfx1100"), device("gfx1036")] });
    script.writer.fact(Fact::Environment { process, variables: Default::default() });
    let (targets, origin) = (vec!["gfx1100".into()], CodeOrigin::Registered);
    let code = Code { size: 1, targets, blobs: Vec::new(), origin, managed: Vec::new() };
    script.writer.fact(Fact::Code { id: CodeId(0), code });
}

#[test]
fn one_of_two_gpus_lacks_code() {
    let found = findings_after(FAILED, |script| {
        two_gpus(script);
        let kernel = script.kernel("_Z5scalePffi");
        script.launch(kernel, 0, 0);
        script.call("hipSetDevice", &[1], 10);
        script.pass_kernel(kernel, 0);
        script.fail("hipLaunchKernel", &[kernel, 1, 1, 1, 1, IN], 98);
    });
    assert_eq!(found[0].next, "Build it with --offload-arch=gfx1036, or run with HIP_VISIBLE_DEVICES=0.");
    assert_are(
        found,
        &[("error: wrong-architecture", "kernel scale (#2) has code for gfx1100, but device 1 is gfx1036")],
    );
}

#[test]
fn trying_modules_until_one_fits_is_no_error() {
    let found = findings_after(FAILED, |script| {
        two_gpus(script);
        script.call("hipSetDevice", &[1], 10);
        script.inputs.push(HOST, Content::Code(CodeId(0)));
        script.fail("hipModuleLoadData", &[OUT, HOST], 209);
        script.call("hipModuleLaunchKernel", &[0x2000], 10);
    });
    assert_are(found, &[("warning: wrong-architecture", "other code to fall back on")]);
}

#[test]
fn a_kernel_with_no_code_is_an_error_unless_the_program_sees_that_and_runs_another() {
    let run = |checks: bool, falls_back: bool| {
        findings(|script| {
            two_gpus(script);
            let kernel = script.kernel("_Z5scalePffi");
            script.call("hipSetDevice", &[1], 10);
            script.pass_kernel(kernel, 0);
            script.fail("hipLaunchKernel", &[kernel, 1, 1, 1, 1, IN], 98);
            checks.then(|| script.fail("hipGetLastError", &[], 98));
            falls_back.then(|| script.call("hipModuleLaunchKernel", &[0x2000], 10));
        })
    };
    assert_are(run(false, true), &[("error: wrong-architecture", "")]);
    assert_are(run(true, false), &[("warning: wrong-architecture", "")]);
    assert_are(run(true, true), &[("note: wrong-architecture", "other code to fall back on")]);
}

#[test]
fn a_fault_names_only_the_work_that_had_not_finished() {
    let found = findings_after(Outcome::Killed(6), |script| {
        let kernels = ["_Z4donePffi", "_Z5otherPffi", "_Z6guiltyPffi"].map(|name| script.kernel(name));
        let buffers = [0, 1, 1].map(|index| DEVICE + (index << 30));
        (0..2).for_each(|index| _ = script.malloc(buffers[index], 1 << 20));
        let done = script.launch(kernels[0], buffers[1], 0);
        script.ran(done, None, SpanKind::Kernel, script.now_ns, 10);
        script.launch(kernels[1], buffers[0], 0);
        script.launch(kernels[2], buffers[2], 0);
        let (time_ns, address) = (script.now_ns + 100, buffers[2] + (3 << 20));
        script.writer.fact(Fact::Fault(GpuFault {
            process: ProcessId(0),
            time_ns,
            address,
            reasons: 1,
            device: Some(0),
        }));
    });
    let in_flight = "2 MiB past the end of dev2 (1 MiB). In flight: kernel guilty (#4) in the null stream (handed dev2) and \
                     kernel other (#3) in the null stream.";
    assert_are(found, &[("error: gpu-fault", in_flight)]);
}

#[test]
fn each_status_that_tells_of_a_failed_kernel_is_a_fault() {
    for (status, cause) in [(700, "touched memory"), (702, "longer than the driver allows"), (715, "trapped")] {
        let found = findings_after(FAILED, |script| {
            let kernel = script.kernel("_Z5scalePffi");
            script.launch(kernel, 0, 0);
            script.fail("hipDeviceSynchronize", &[], status);
        });
        assert_are(found, &[("error: gpu-fault", cause)]);
    }
}

#[test]
fn a_launch_that_is_refused_is_no_fault() {
    let found = findings_after(FAILED, |script| {
        script.fail("hipLaunchKernel", &[0x2000], 719);
        script.fail("hipGetLastError", &[], 719);
    });
    assert_are(found, &[]);
}

fn stuck_for_a_minute(outcome: Outcome, meanwhile: impl Fn(&mut Script)) -> Vec<Finding> {
    findings_after(outcome, |script| {
        let (kernel, stream) = (script.kernel("_Z5scalePffi"), script.stream(0x1000, NON_BLOCKING));
        script.launch(kernel, 0, stream);
        script.enter("hipStreamSynchronize", &[stream]);
        (script.thread, script.now_ns) = (1, MINUTE_NS);
        meanwhile(script);
    })
}

#[test]
fn a_hang_is_an_error_only_if_nothing_made_progress() {
    let watchdog = |script: &mut Script| {
        script.call("hipSetDevice", &[0], 10);
        script.call("hipEventQuery", &[0xe000], 10);
    };
    assert_are(stuck_for_a_minute(KILLED, watchdog), &[("error: hang", "waits for kernel scale (#1) in stream 1")]);
    let worker = |script: &mut Script| _ = script.malloc(DEVICE, 64);
    assert_are(stuck_for_a_minute(KILLED, worker), &[("warning: hang", "Other work made progress")]);
    assert_are(stuck_for_a_minute(Outcome::Exited(0), watchdog), &[("warning: hang", "the program succeeded")]);
}

#[test]
fn a_thread_that_goes_on_is_not_stuck() {
    let found = stuck_for_a_minute(KILLED, |script| {
        script.thread = 0;
        script.call("hipGetLastError", &[], 10);
    });
    assert_are(found, &[]);
}

#[test]
fn one_process_can_be_examined_alone() {
    let file = trace(FAILED, |script| _ = script.fail("hipMalloc", &[OUT, 1 << 50], 2));
    let has_error = |pid| Diagnosis::of(&Source::open(file.path()).unwrap(), 0, Some(pid)).unwrap().has_error();
    assert_eq!([4100, 4101].map(has_error), [true, false]);
}

#[test]
fn running_out_of_memory_is_an_error_only_if_the_program_does_not_get_over_it() {
    let run = |outcome, retries: bool| {
        findings_after(outcome, |script| {
            script.malloc(DEVICE, 20 << 30);
            script.fail("hipMalloc", &[OUT, 8 << 30], 2);
            script.free(DEVICE);
            retries.then(|| script.malloc(DEVICE, 8 << 30));
        })
    };
    let text = "could not get 8 GiB on device 0, which has 24 GiB. The process held 20 GiB in 1 allocation.";
    assert_are(run(FAILED, false), &[("error: out-of-memory", text)]);
    assert_are(run(KILLED, false), &[("warning: out-of-memory", text)]);
    assert_are(run(Outcome::Exited(0), false), &[("note: out-of-memory", text)]);
    assert_are(run(FAILED, true), &[("note: out-of-memory", text)]);
}

#[test]
fn a_stale_error_that_the_program_survives_is_a_warning() {
    let found = findings_after(FAILED, |script| {
        let kernel = script.kernel("_Z5scalePffi");
        script.fail("hipSetDevice", &[9], 101);
        script.launch(kernel, 0, 0);
        script.fail("hipGetLastError", &[], 101);
        script.launch(kernel, 0, 0);
    });
    assert_are(found, &[("warning: stale-error", "which hipSetDevice (#0) had set")]);
}

#[test]
fn the_last_words_name_the_top_finding_or_the_last_failure() {
    let words = |write: fn(&mut Script)| last_words(trace(FAILED, write).path());
    let double_free = words(|script| {
        script.malloc(DEVICE, 64);
        script.free(DEVICE);
        script.fail("hipFree", &[DEVICE], 1);
    });
    assert!(double_free[0].starts_with("error: double-free") && double_free[1].starts_with("next: hiptape triage /"));
    let failure = words(|script| _ = script.fail("hipSetDevice", &[9], 101));
    assert_eq!(failure[0], "1 call failed. The last was hipSetDevice (#0): hipErrorInvalidDevice.");
    assert!(words(|_| ()).is_empty() && last_words("/dev/null".as_ref()).is_empty());
}

#[test]
fn a_child_that_was_killed_is_named_though_the_command_succeeded() {
    let printed = |ending| {
        let file = trace(Outcome::Exited(0), |script| {
            script.call("hipDeviceSynchronize", &[], 100);
            script.writer.fact(Fact::Ending { process: ProcessId(0), ending, seen_ns: 0 });
        });
        let (source, mut out) = (Source::open(file.path()).unwrap(), Vec::new());
        Diagnosis::of(&source, HANG_AFTER_NS, None).unwrap().write(&mut out, &source, Form::Text).unwrap();
        String::from_utf8(out).unwrap()
    };
    assert!(printed(Ending::Killed).contains("a signal killed pid 4100"));
    assert!(!printed(Ending::Exited(0)).contains("killed"));
}

#[test]
fn a_crash_is_put_down_to_a_call_only_if_that_was_doing_something() {
    const SIGSEGV: Outcome = Outcome::Killed(11);
    let found = findings_after(SIGSEGV, |script| _ = script.enter("hipMalloc", &[OUT, 64]));
    assert_are(found, &[("error: crash", "killed by SIGSEGV inside it")]);
    let found = findings_after(SIGSEGV, |script| {
        let kernel = script.kernel("_Z5scalePffi");
        script.launch(kernel, 0, 0);
        script.enter("hipDeviceSynchronize", &[]);
    });
    assert_are(found, &[("note: hang", "perhaps inside this call")]);
}

#[test]
fn a_launchers_signal_belongs_to_the_process_that_died_first() {
    let found = findings_after(Outcome::Exited(128 + 11), |script| {
        script.writer.fact(Fact::Process { pid: 4200, parent_pid: 1, command: Vec::new() });
        script.writer.fact(Fact::Thread(Thread { process: ProcessId(1), tid: 4200, name: String::new() }));
        script.enter("hipMalloc", &[OUT, 64]);
        script.thread = 2;
        script.enter("hipFree", &[DEVICE]);
        for process in [0, 1] {
            let seen_ns = script.now_ns + u64::from(process);
            script.writer.fact(Fact::Ending { process: ProcessId(process), ending: Ending::Killed, seen_ns });
        }
    });
    assert!(!found[1].message.contains("SIGSEGV"), "{}", found[1].message);
    assert_are(found, &[("error: crash", "hipMalloc (#0)"), ("note: hang", "hipFree (#1)")]);
}

#[test]
fn a_thread_that_runs_into_the_exit_is_no_cause_of_giving_up() {
    let run = |outcome| {
        findings_after(outcome, |script| {
            let circumstance = Circumstance::Exiting { tid: 4100, time_ns: script.now_ns };
            script.writer.fact(Fact::Circumstance { process: ProcessId(0), circumstance });
            script.thread = 1;
            script.malloc(DEVICE, 64);
        })
    };
    assert_are(run(Outcome::Exited(0)), &[("error: during-exit", "Nothing stopped the thread")]);
    assert_are(run(FAILED), &[("note: during-exit", "giving up")]);
}

#[test]
fn a_call_has_its_range_once_however_many_there_are() {
    for steps in [3, 30_000] {
        let file = trace(FAILED, |script| {
            for step in 0..steps {
                script.label("roctxRangePushA", &format!("step {step}"), 0);
                if step == steps / 2 {
                    script.malloc(DEVICE, 64);
                    script.free(DEVICE);
                    script.fail("hipFree", &[DEVICE], 1);
                }
                let pop = script.enter("roctxRangePop", &[]);
                script.returns(pop, "roctxRangePop", 0);
            }
        });
        let source = Source::open(file.path()).unwrap();
        let finding = Diagnosis::of(&source, HANG_AFTER_NS, None).unwrap().findings.remove(0);
        let (body, name) = (finding.body(&source), format!("step {}", steps / 2));
        assert!(finding.calls.iter().all(|call| call.ranges == [name.as_str()]), "{:?}", finding.calls);
        assert_eq!(body.iter().filter(|line| line.to_string().contains(&name)).count(), finding.calls.len());
    }
}
