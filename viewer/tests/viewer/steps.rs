//! Steps, and the causes of idle time.

use crate::driver::Driver;
use hiptape_test_support::timed::{MS, Program, training};
use ratatui::crossterm::event::{MouseButton, MouseEventKind};

#[test]
fn the_overview_draws_each_step_and_a_click_goes_to_one() {
    let mut viewer = Driver::new(training);
    insta::assert_snapshot!("overview", viewer.screen());
    let (_, y) = viewer.find("12 steps");
    viewer.mouse(MouseEventKind::Down(MouseButton::Left), (10 + 4 * 2, y + 1)).shows("step 3 of 12: 15.0 ms");
    viewer.keys("\x1bS").shows("step 8 of 12: 40.0 ms, the slowest");
}

#[test]
fn the_timeline_opens_on_a_typical_step_and_says_why_the_gpu_is_idle() {
    let mut viewer = Driver::new(training);
    insta::assert_snapshot!("timeline", viewer.keys("2").screen());
    viewer.keys("]").shows("step 8 of 12").keys("[[").shows("step 6 of 12").keys("t").shows("a typical one");
    viewer.keys("S").shows("30.0 ms 75% train.py:31: CPU code from here to line 10");
    viewer.keys("]]]]]").shows("step 12 of 12").shows("no later step");
    viewer
        .keys("0")
        .shows("In view")
        .keys("tsi")
        .shows("idle      train.py:31: CPU code from here to line 10, until #");
}

#[test]
fn a_lane_that_only_the_start_up_used_is_folded_among_the_steps() {
    let mut viewer = Driver::new(|path| {
        Program::write(path, |program| {
            program.stream = program.script.stream(0x1000, 0);
            program.launch(1, MS);
            program.stream = 0;
            (0..5).for_each(|_| program.step(MS));
        })
    });
    viewer.lacks("stream 1").keys("2").shows(". unfolds 1 idle lane").lacks("stream 1");
    viewer
        .keys(".")
        .shows("stream 1")
        .keys(".0")
        .shows("stream 1")
        .keys("t/kernel:op1 stream:1\no")
        .shows("▶ stream 1");
}

#[test]
fn a_trace_without_steps_says_so() {
    Driver::new(|path| hiptape_test_support::traces::with_a_library(path, |_| {})).keys("2]").shows("no steps");
}

#[test]
fn stats_has_tables_of_lines_ranges_and_idle_time() {
    let mut viewer = Driver::new(training);
    viewer.keys("6]]]").shows("Lines, by device time").shows("train.py:20").shows("48.0 ms        48");
    viewer.keys("\n").shows("op20, queued by").keys("6]]").shows("train.py:31: CPU code");
    viewer.keys("\n").shows("step 8/12");
    Driver::new(hiptape_test_support::traces::with_lines).keys("6[[").shows("step 7 > forward");
}
