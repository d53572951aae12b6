//! Failures that a library or the program dealt with, beside those that look most like them.

use crate::*;
use hiptape_analysis::doctor::last_words::last_words;
use hiptape_formats::ids::CallerId;
use hiptape_formats::trace::Fact;
use hiptape_test_support::script::*;

const NOT_FOUND: u32 = 500;

/// The first thing that `record` says of a program that failed after these calls of a library's.
fn lead_after(write: impl FnOnce(&mut Script)) -> String {
    let file = trace(Outcome::Exited(1), |script| {
        script.writer.fact(Fact::Caller { path: "/opt/rocm/lib/librocblas.so.5".into() });
        script.caller = CallerId(1);
        write(script);
    });
    last_words(file.path()).remove(0)
}

fn miss(script: &mut Script) {
    script.fail("hipModuleGetFunction", &[OUT, 0xa000, IN], NOT_FOUND);
}

fn clear(script: &mut Script, status: u32) {
    script.fail("hipGetLastError", &[], status);
}

#[test]
fn a_librarys_probe_is_no_lead() {
    let probes: [fn(&mut Script); 4] = [
        |script| clear(script, NOT_FOUND),
        |script| _ = script.create("hipModuleGetFunction", &[OUT, 0xa001, IN], 0xb000),
        |script| _ = script.call("hipMemset", &[DEVICE, 0, 4], 100),
        |script| {
            script.create("hipModuleGetFunction", &[OUT, 0xa001, IN], 0xb000);
            let outer = script.enter("miopenCreate", &[OUT]);
            script.depth = 1;
            script.fail("hipMalloc", &[OUT, 1 << 50], 2);
            script.leave(outer, 100, 0);
        },
    ];
    for then in probes {
        let lead = lead_after(|script| {
            miss(script);
            then(script);
        });
        assert_eq!(lead, "the trace shows no mistake");
    }
}

#[test]
fn what_a_library_reported_or_lost_is_a_lead() {
    assert!(lead_after(miss).contains("hipErrorNotFound"));
    let reported = lead_after(|script| {
        miss(script);
        clear(script, NOT_FOUND);
        let asked = script.enter("hipGetErrorString", &[NOT_FOUND.into()]);
        script.returns(asked, "hipGetErrorString", HOST);
    });
    assert!(reported.contains("hipErrorNotFound"), "{reported}");
    let shortage = lead_after(|script| {
        script.fail("hipMalloc", &[OUT, 1 << 50], 2);
        clear(script, 2);
    });
    assert!(shortage.starts_with("error: out-of-memory"), "{shortage}");
    let lost = lead_after(|script| {
        script.fail("hipMemset", &[DEVICE, 0, 4], 1);
        clear(script, 1);
        script.call("hipMemset", &[DEVICE, 0, 4], 100);
    });
    assert!(lost.starts_with("1 call failed. The last was hipMemset (#0)"), "{lost}");
}

#[test]
fn a_shell_passes_a_crash_on_as_a_status() {
    let file = trace(Outcome::Exited(139), miss);
    assert!(last_words(file.path())[0].contains("status 139, which stands for SIGSEGV, outside HIP"));
}

#[test]
fn an_abort_is_the_programs_own_unless_a_kernel_may_have_trapped() {
    let words = |waits: bool| {
        let file = trace(Outcome::Killed(6), |script| {
            let kernel = script.kernel("_Z5scalePffi");
            script.launch(kernel, 0, 0);
            waits.then(|| script.call("hipDeviceSynchronize", &[], 100));
        });
        last_words(file.path()).remove(0)
    };
    assert_eq!(words(true), "The program was killed by SIGABRT outside HIP, after its last call (#1) had returned.");
    assert!(words(false).contains("But kernel scale (#0) may not have finished"));
}

#[test]
fn a_trace_with_a_gap_is_not_called_free_of_mistakes() {
    let lead = lead_after(|script| {
        script.malloc(DEVICE, 64);
        script.writer.fact(Fact::Gap { reason: "a child was not recorded".into() });
    });
    assert_eq!(lead, "the cause may lie in what the trace lacks");
}

#[test]
fn a_call_in_which_the_recording_stopped_is_no_hang() {
    let file = NamedTempFile::new().unwrap();
    let mut script = Script::new(file.path(), &["app"], 0);
    miss(&mut script);
    script.enter("hipDeviceSynchronize", &[]);
    script.writer.flush().unwrap();
    script.writer.give_up("the disk is full".into()).unwrap();
    assert_are(Diagnosis::of(&Source::open(file.path()).unwrap(), HANG_AFTER_NS, None).unwrap().findings, &[]);
    let words = last_words(file.path());
    assert!(words.len() == 3 && words[0].starts_with("The trace ends before the program did"), "{words:?}");
}
