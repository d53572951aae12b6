//! A healthy run looks healthy, one key shows the rest, and a real failure is never folded.

use crate::driver::Driver;
use hiptape_formats::checkpoint::Checkpoint;
use hiptape_formats::ids::ProcessId;
use hiptape_formats::trace::{Fact, Outcome, SpanKind};
use hiptape_test_support::script::*;
use hiptape_test_support::timed::MS;
use hiptape_test_support::traces::with_a_library;

#[test]
fn what_a_library_handles_or_keeps_is_out_of_sight() {
    let mut viewer = Driver::new(|path| with_a_library(path, |_| {}));
    viewer.shows("─ No errors ─").shows("folded: 2 handled failures and 1 note").lacks("!").lacks("Cijk");
    viewer.keys("20").lacks("!").keys("e").shows("no later call failed");
    viewer.keys(".").shows("!").keys("e").shows("#301 hipModuleGetFunction");
    viewer.resize(80, 30).keys("1").shows("hipErrorNotFound inside libMIOpen").shows("Libraries keep these");
}

#[test]
fn registrations_and_polls_take_a_line_each() {
    let mut viewer = Driver::new(|path| with_a_library(path, |_| {}));
    viewer.resize(100, 30).keys("4").shows("+299 registrations").shows("+798 folded calls").lacks("Cijk");
    viewer.keys("/kernel:Cijk\n").shows("=miopenOpTensor, ").shows("AMAS0_ASE");
    viewer.keys(".").shows("#304 hipLaunchKernel").shows("299 0.0").lacks("+299");
    viewer.keys(".fhipStreamQuery\n").lacks("+798");
}

#[test]
fn the_programs_own_failure_of_the_same_function_stays() {
    let fails = |script: &mut Script| _ = script.fail("hipModuleGetFunction", &[], 500);
    let mut viewer = Driver::new(|path| with_a_library(path, fails));
    viewer.shows("─ 1 error ─").shows("folded: 2 handled").keys("e").shows("#1106 hipModuleGetFunction");
}

#[test]
fn a_fault_that_only_the_last_error_shows_is_not_taken_for_handled() {
    Driver::new(|path| with_a_library(path, |it| _ = it.fail("hipGetLastError", &[], 700))).shows("1 error");
}

#[test]
fn a_checkpoint_is_one_line_and_no_part_of_the_run() {
    const HOUR: u64 = 3_600_000 * MS;
    let mut viewer = Driver::new(|path| {
        let mut script = Script::new(path, &["./train"], 0);
        let checkpoint = Checkpoint { time_ns: HOUR + MS, ..Checkpoint::default() };
        script.writer.fact(Fact::Checkpoint { process: ProcessId(0), checkpoint });
        script.now_ns = HOUR;
        let (kernel, data) = (script.kernel("scale"), script.malloc(DEVICE, 1 << 20));
        (0..40).for_each(|_| _ = script.call("hipMemcpy", &[data, HOST, 64, 1], 100));
        script.now_ns = HOUR + MS;
        let launch = script.launch(kernel, data, 0);
        script.now_ns = script.ran(launch, None, SpanKind::Kernel, script.now_ns, MS);
        script.end(Outcome::Exited(0));
    });
    viewer.shows("checkpoint at 1h 00m, whose 41 calls are folded").shows("1 kernel\n").shows("50%").lacks("queued");
    viewer.keys("4").shows("+40 checkpoint calls").lacks("hipMemcpy").keys(".").shows("hipMemcpy");
    viewer.keys("6]]").shows("hipLaunchKernel").lacks("hipMemcpy");
}

#[test]
fn a_wrapper_goes_by_the_only_operator_that_launches_it() {
    let wrapper = |functor: &str| {
        format!(
            "_ZN2at6native29vectorized_elementwise_kernelILi4ENS0_{}{functor}IfEESt5arrayIPcLm3EEEEviT0_T1_",
            functor.len()
        )
    };
    let mut viewer = Driver::new(|path| {
        let mut script = Script::new(path, &["python", "train.py"], 0);
        let [gelu, add] = ["GeluKernelFunctor", "AdditionFunctor"].map(|functor| script.kernel(&wrapper(functor)));
        let (data, stream) = (script.malloc(DEVICE, 1 << 20), script.stream(0x1000, 0));
        let graph = script.capture(stream, |script| {
            for (kernel, operator) in [(gelu, "aten::gelu, op_id = 1"), (add, "aten::add"), (add, "aten::sub")] {
                script.label("roctxRangePushA", operator, 0);
                script.launch(kernel, data, stream);
                script.call("roctxRangePop", &[], 100);
            }
        });
        script.launch_graph(graph, stream);
        script.end(Outcome::Exited(0));
    });
    for screen in ["6", "3"] {
        viewer.resize(120, 40).keys(screen).shows("aten::gelu").shows("vectorized_elem").lacks("aten::add");
    }
}
