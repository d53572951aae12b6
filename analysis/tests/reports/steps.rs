//! Finding the steps, and where their time goes.

use hiptape_analysis::follow::{Seen, each_call};
use hiptape_analysis::pace::{Activity, Pace, Steps};
use hiptape_analysis::report::{Form, stats};
use hiptape_formats::trace::SpanKind;
use hiptape_test_support::printed::text;
use hiptape_test_support::script::DEVICE;
use hiptape_test_support::timed::{MS, Program, US, training};
use hiptape_test_support::traces::open;
use std::path::Path;

fn steps_in(write: impl FnOnce(&Path)) -> Option<Steps> {
    let ((_folder, source), mut pace) = (open(write), Pace::default());
    let add = |seen: &Seen| {
        pace.add(seen);
        Ok(())
    };
    each_call(&source, add).unwrap();
    pace.pacings().pop().unwrap().steps
}

fn steps_of(body: impl FnOnce(&mut Program)) -> Steps {
    steps_in(|path| Program::write(path, body)).unwrap()
}

fn stats_of(write: impl FnOnce(&Path), form: Form) -> String {
    let (_folder, source) = open(write);
    text(|out| stats::write(out, &source, &Default::default(), Default::default(), form))
}

#[test]
fn stats_gives_the_steps_and_the_cause_of_their_idle_time() {
    let text = stats_of(training, Form::Text);
    let lines: Vec<_> = text.lines().collect();
    assert_eq!(lines[0], "12 steps: typically 15.0 ms, slowest 40.0 ms (step 8), first 10.0 ms");
    assert_eq!(lines[1], "The GPU after the first: 58% computing, <1% copying, 42% idle");
    assert!(lines[5].ends_with(" 11    30.0 ms  train.py:31: CPU code from here to line 10"), "{text}");
    let json: serde_json::Value = serde_json::from_str(&stats_of(training, Form::Json)).unwrap();
    let steps = &json["steps"][0];
    assert_eq!((&steps["slowest"]["number"], &steps["computing_ns"]), (&8.into(), &(110 * MS).into()));
}

#[test]
fn neither_layers_nor_logging_nor_the_start_up_s_kernels_are_taken_for_steps() {
    let steps = steps_of(|program| {
        // The start-up uses a kernel from the middle of the step, and the step's first copy.
        program.upload(10, 1024);
        program.launch(30, MS);
        for step in 1..=50 {
            program.step(MS);
            (40..50).for_each(|line| program.launch(line, 10 * US));
            if step % 10 == 0 {
                program.launch(60, 10 * US);
            }
        }
    });
    assert_eq!((steps.count, steps.listed[0].number), (50, 1));
    assert!(steps.listed.iter().all(|step| step.shares.of(Activity::Computing) / MS == 10), "{steps:#?}");
}

#[test]
fn ranges_name_the_steps_whatever_lies_inside_and_around_them() {
    let within = |program: &mut Program, name: &str, body: &dyn Fn(&mut Program)| {
        program.script.label("roctxRangePushA", name, 0);
        body(program);
        let pop = program.script.enter("roctxRangePop", &[]);
        program.script.returns(pop, "roctxRangePop", 0);
    };
    let steps = steps_of(|program| {
        for epoch in 0..3 {
            within(program, &format!("epoch {epoch}"), &|program| {
                // No two have the same number of launches.
                for batch in 4 * epoch..4 * epoch + 4 {
                    within(program, &format!("Batch {batch}"), &|program| {
                        (0..1 << batch.min(9)).for_each(|_| within(program, "layer", &|it| it.launch(1, MS)));
                    });
                }
            });
        }
    });
    assert_eq!(steps.label(&steps.listed[3]), "\"Batch 3\" (4 of 12)");
    assert_eq!(steps.listed[3].shares.of(Activity::Computing), 8 * MS);
}

#[test]
fn threads_that_run_one_loop_on_a_gpu_each_share_their_steps() {
    for has_ranges in [false, true] {
        let steps = steps_of(|program| {
            for (step, thread) in (0..10).flat_map(|step| [(step, 0), (step, 1)]) {
                program.script.thread = thread;
                program.script.call("hipSetDevice", &[thread.into()], US);
                has_ranges.then(|| program.script.label("roctxMarkA", &format!("step {step}"), 0));
                (1..4).for_each(|line| program.launch(line, MS));
            }
        });
        assert_eq!((steps.count, steps.listed[0].name.is_some()), (10, has_ranges));
    }
}

#[test]
fn work_that_never_repeats_has_no_steps() {
    assert!(steps_in(|path| Program::write(path, |it| (0..50).for_each(|line| it.launch(line, MS)))).is_none());
}

#[test]
fn overlapping_work_counts_once_in_whatever_order_it_was_queued() {
    let steps = steps_of(|Program { script, .. }| {
        let (kernel, [late, early]) = (script.kernel("gemm"), [0x1000, 0x2000].map(|it| script.stream(it, 1)));
        for step in 1..=5 {
            script.now_ns = 10 * step * MS;
            let (start_ns, launch) = (script.now_ns, script.launch(kernel, DEVICE, late));
            script.ran(launch, None, SpanKind::Kernel, start_ns + 3 * MS, 4 * MS);
            let fill = script.call("hipMemsetAsync", &[DEVICE, 0, 64, early], US);
            script.ran(fill, None, SpanKind::Fill, start_ns + MS, 3 * MS);
        }
    });
    assert_eq!(Activity::ALL.map(|it| steps.listed[2].shares.of(it)), [4 * MS, 0, 2 * MS, 4 * MS]);
}

#[test]
fn a_long_run_lists_only_some_steps_and_always_the_slowest() {
    let steps = steps_of(|program| {
        (1..=40_000).for_each(|step| program.launch(1, if step == 30_002 { MS } else { 20 * US }));
    });
    assert_eq!((steps.count, steps.listed.len(), steps.listed[steps.slowest].number), (40_000, 10_001, 30_002));
    assert_eq!(steps.steady.of(Activity::Computing), 39_998 * 20 * US + MS);
}
