//! Notes on speed: each habit, and the healthy programs that look most like it.

use crate::*;
use hiptape_test_support::script::*;
use hiptape_test_support::timed::{MS, Program, US, training};
use hiptape_test_support::traces::open;

fn notes(body: impl FnOnce(&mut Program)) -> Vec<Finding> {
    let (_folder, source) = open(|path| Program::write(path, body));
    let findings = Diagnosis::of(&source, HANG_AFTER_NS, None).unwrap().findings;
    findings.into_iter().filter(|finding| finding.kind.name() != "leak").collect()
}

/// Of ten steps of 10 ms, each of which ends with this.
fn in_steps(ending: impl Fn(&mut Program)) -> Vec<Finding> {
    notes(|program| {
        for _ in 0..10 {
            program.step(100 * US);
            ending(program);
        }
    })
}

fn repeat(program: &mut Program, times: u32, body: impl Fn(&mut Program)) {
    for _ in 0..times {
        program.think(30 * US);
        body(program);
    }
}

fn check_rows(program: &mut Program, rows: u32) {
    repeat(program, rows, |program| {
        program.launch(40, 10 * US);
        program.item(40);
    });
}

#[test]
fn the_start_up_slow_loading_and_one_wait_in_each_step_are_no_habits() {
    let (_folder, source) = open(training);
    assert_are(Diagnosis::of(&source, HANG_AFTER_NS, None).unwrap().findings, &[]);
    let one_kernel = |program: &mut Program| {
        program.think(5 * MS);
        program.launch(1, 5 * MS);
        program.item(2);
    };
    assert_are(notes(|program| repeat(program, 50, one_kernel)), &[]);
}

#[test]
fn the_costliest_comes_first_with_its_line_and_its_time() {
    let both = |rows, copies| {
        in_steps(|program| {
            check_rows(program, rows);
            repeat(program, copies, |program| program.upload(41, 16));
        })
    };
    let (waits, copies) =
        (("note: frequent-sync", "waits at train.py:40"), ("note: small-copies", "train.py:41, of 16 B"));
    assert_are(both(64, 32), &[waits, copies]);
    let found = both(32, 128);
    // Each of the 1,280 takes 36 us, and the first is not counted.
    assert!(found[0].cost_ns.is_some_and(|ns| ns.abs_diff(46 * MS) < MS), "{found:?}");
    assert_are(found, &[copies, waits]);
}

#[test]
fn a_habit_counts_from_a_twentieth_of_the_run() {
    let copies = |count| in_steps(|program| repeat(program, count, |program| program.upload(41, 16)));
    assert_are(copies(11), &[]);
    assert_are(copies(17), &[("note: small-copies", "6% of the steady run")]);
}

#[test]
fn small_copies_cost_only_their_own_time_behind_a_long_kernel() {
    let hidden = |program: &mut Program| {
        program.launch(40, 10 * MS);
        repeat(program, 64, |program| program.upload(41, 16));
    };
    assert_are(in_steps(hidden), &[]);
}

#[test]
fn small_copies_from_many_lines_make_one_note() {
    let scattered = |program: &mut Program| (50..80).for_each(|line| repeat(program, 1, |it| it.upload(line, 16)));
    assert_are(in_steps(scattered), &[("note: small-copies", "and 30 other places")]);
}

#[test]
fn a_loop_of_polls_is_a_wait() {
    let polled = |program: &mut Program| {
        program.launch(1, 20 * US);
        (0..12).for_each(|_| _ = program.script.fail("hipStreamQuery", &[0], 600));
        program.at(2).call("hipStreamQuery", &[0], US);
    };
    assert_are(notes(|program| repeat(program, 100, polled)), &[("note: frequent-sync", "at train.py:2")]);
}

#[test]
fn a_copy_that_blocks_counts_only_if_it_holds_something_up() {
    let parts = |streams: u64, then: fn(&mut Program)| {
        notes(|program| {
            let handles = [0x1000, 0x2000].map(|handle| program.script.stream(handle, NON_BLOCKING));
            for part in 0..8 {
                program.stream = handles[(part % streams) as usize];
                program.launch(1, 10 * MS);
                program.read_back(2);
                then(program);
            }
        })
    };
    let blocked = [("note: blocking-copy", "7 asynchronous copies at train.py:2")];
    assert_are(parts(2, |_| {}), &blocked);
    assert_are(parts(1, |program| program.think(5 * MS)), &blocked);
    assert_are(parts(1, |_| {}), &[]);
    assert_are(parts(2, |program| program.wait(3)), &[]);
}

#[test]
fn short_kernels_are_launch_bound_unless_the_cpu_has_work_of_its_own() {
    let launches = |kernel_ns, cpu_ns| {
        let body = |program: &mut Program| {
            program.think(cpu_ns);
            program.launch(1, kernel_ns);
        };
        notes(|program| repeat(program, 500, body))
    };
    assert_are(launches(5 * US, 0), &[("note: launch-bound", "498 short kernels, launched at train.py:1")]);
    assert_are(launches(500 * US, 0), &[]);
    assert_are(launches(5 * US, 2 * MS), &[]);
}

#[test]
fn allocating_in_a_loop_counts_and_a_growing_pool_does_not() {
    let rounds = |frees: bool| {
        notes(|program| {
            for address in (1..50).map(|round| DEVICE + (round << 32)) {
                program.at(1).malloc(address, 1 << 20);
                program.launch(2, 20 * US);
                if frees {
                    program.at(3).call("hipFree", &[address], 100 * US);
                }
            }
        })
    };
    let found = rounds(true);
    assert_eq!(Vec::from_iter(found[0].calls.iter().map(|call| call.role)), ["freed by", "allocated by"]);
    assert_are(found, &[("note: allocation-in-loop", "at train.py:3 and 1 other place")]);
    assert_are(rounds(false), &[]);
}
