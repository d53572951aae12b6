//! roctx's ranges and markers, on the timeline and in filters and exports.

use crate::driver::Driver;
use hiptape_analysis::export::Format;
use hiptape_formats::text::printable;
use hiptape_formats::trace::Outcome;
use hiptape_test_support::printed::{chrome_events, exported};
use hiptape_test_support::script::Script;
use hiptape_test_support::traces::{self, HOSTILE_NAME, STARTED_UNIX_NS};
use std::path::Path;

#[test]
fn ranges_stack_above_their_threads_calls() {
    insta::assert_snapshot!("timeline", Driver::new(traces::labelled).keys("20↓→").screen());
}

#[test]
fn a_range_is_measured_and_leads_to_the_call_that_began_it() {
    let mut viewer = Driver::new(traces::labelled);
    viewer.keys("20↓→").shows("range step 2").shows("from #9 to #12").shows("in range  save › epoch");
    viewer.keys("m").shows("range     100 us; this lane has 1 span").keys("m\n").shows("#9 roctxRangePushA");
    viewer.keys("2g").shows("range epoch").shows("open since").shows("epoch (not ended)");
    viewer.keys("/prefetch\n").shows("#1 roctxRangeStartA").keys("o").shows("range prefetch").shows("from #1 to #8");
    viewer.shows("device    1 kernel in 90.0 us");
}

#[test]
fn a_filter_takes_the_calls_inside_a_range() {
    let rows = |filter| {
        let table = exported(traces::labelled, filter, Format::Csv);
        table.lines().skip(1).map(|row| row.splitn(4, ',').take(3).collect::<Vec<_>>().join(" ")).collect::<Vec<_>>()
    };
    assert_eq!(
        rows("range:\"step 2\" !library:roctx"),
        ["10 call hipLaunchKernel", "10 kernel gemm", "11 call hipDeviceSynchronize"]
    );
    assert_eq!(rows("prefetch"), ["1 call roctxRangeStartA", "8 call roctxRangeStop", "1 range prefetch"]);
    assert_eq!(rows("library:roctx duration>101us thread:1"), ["1 range prefetch", "6 range save"]);
}

#[test]
fn exported_ranges_nest_on_one_lane_and_overlap_on_others() {
    let events = chrome_events(traces::labelled);
    let placed = |name: &str| {
        let event = events.iter().find(|event| event["name"] == name).unwrap();
        let lane = events.iter().find(|lane| lane["ph"] == "M" && lane["tid"] == event["tid"]).unwrap();
        format!("{} {} {}", event["cat"], event["dur"], lane["args"]["name"]).replace('"', "")
    };
    let expected = [
        "range 237.9 thread 1 train (4100), ranges",
        "range 100.1 thread 1 train (4100), ranges",
        "marker null thread 1 train (4100), ranges",
        "range 131.7 thread 1 train (4100), started ranges 1",
        "range 131.7 thread 1 train (4100), started ranges 2",
    ];
    assert_eq!(["epoch", "step 1", "loss fell", "prefetch", "save"].map(placed), expected);
}

/// More pushes than are kept, each with a name that tries to be more than text, and then as many pops and one more.
fn deep(path: &Path) {
    let mut script = Script::new(path, &["./train"], STARTED_UNIX_NS);
    (0..100).for_each(|level| _ = script.label("roctxRangePushA", HOSTILE_NAME, level));
    (0..101).for_each(|_| _ = script.call("roctxRangePop", &[], 100));
    script.end(Outcome::Exited(0));
}

#[test]
fn pops_end_the_right_ranges_at_any_depth_and_names_stay_text() {
    let events = chrome_events(deep);
    let ranges: Vec<_> = events.iter().filter(|event| event["cat"] == "range").collect();
    assert_eq!((ranges.len(), &ranges[63]["args"]["seq"], &ranges[63]["dur"]), (64, &"0".into(), &79.7.into()));
    assert_eq!(ranges[0]["name"], *printable(HOSTILE_NAME));
    assert!(exported(deep, "", Format::Csv).contains("0,range,\"'=cmd"));
    let screen = Driver::new(deep).keys("2→").shows("=cmd|").screen();
    assert!(screen.lines().all(|line| printable(line) == line));
}

#[test]
fn folded_ranges_get_their_names_back_when_the_view_nears_them() {
    let mut viewer = Driver::new(|path| {
        let mut script = Script::new(path, &["./train"], STARTED_UNIX_NS);
        script.label("roctxRangePushA", "epoch", 0);
        for step in 0..70_000 {
            script.label("roctxRangePushA", &format!("s{step}"), 1);
            script.call("roctxRangePop", &[], 100);
        }
        script.end(Outcome::Exited(0));
    });
    viewer.keys("2/seq:70002\noz").shows("range s35000").keys("s").shows("epoch (not ended)");
    assert!(
        viewer.screen().lines().any(|line| line.contains("s34999") && line.contains("s35001")),
        "{}",
        viewer.screen()
    );
}
