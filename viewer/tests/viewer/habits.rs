//! What holds on every screen: the mouse, filters, several files, live traces, plain terminals, any size.

use crate::driver::Driver;
use hiptape_analysis::source::{Source, await_header};
use hiptape_formats::trace::{Outcome, SpanKind};
use hiptape_test_support::script::*;
use hiptape_test_support::traces::{self, open};
use hiptape_viewer::ui::Look;
use ratatui::crossterm::event::MouseButton::Left;
use ratatui::crossterm::event::MouseEventKind::{Down, Drag, ScrollDown, ScrollUp};
use ratatui::style::Color;
use std::time::{Duration, Instant, UNIX_EPOCH};

const EVERY_SCREEN: [&str; 7] = ["1", "2/gemm\no", "3", "4", "5", "6", "?"];

#[test]
fn a_trace_that_is_opened_in_the_background_ends_up_the_same() {
    let (_folder, whole) = open(traces::training);
    let begun = Source::open_within(&whole.path, Duration::ZERO).unwrap();
    assert!(begun.trace.is_partly_open && begun.trace.call_count() == 0);
    let [mut whole, mut begun] = [whole, begun].map(|source| Driver::of(vec![source], Look::default()));
    for keys in EVERY_SCREEN {
        assert_eq!(begun.keys(keys).screen(), whole.keys(keys).screen());
    }
}

#[test]
fn arrows_and_vi_keys_agree() {
    let [arrows, vi] = ["2↓↓←←←→↓↑", "2jjhhhljk"]
        .map(|keys| Driver::new(traces::training).keys(keys).shows("▶ thread 2").shows("on thread 2").screen());
    assert_eq!(arrows, vi);
}

#[test]
fn the_mouse_chooses_zooms_and_measures() {
    let mut viewer = Driver::new(traces::training);
    let tab = viewer.find("Timeline");
    let span = viewer.mouse(Down(Left), tab).find("gemm");
    viewer
        .mouse(Down(Left), span)
        .shows("gemm, queued by #9")
        .shows("← 562 us →")
        .mouse(ScrollUp, span)
        .shows("← 281 us →");
    viewer.mouse(Down(Left), (30, 2)).mouse(Drag(Left), (61, 2)).shows("range     140 us");
}

#[test]
fn a_filter_narrows_every_screen_and_a_bad_one_is_pointed_at() {
    let mut viewer = Driver::new(traces::training);
    viewer
        .keys("fgemm\n2")
        .shows("gemm")
        .lacks("stream 2")
        .keys("6")
        .lacks("relu")
        .keys("4")
        .shows("hipLaunchKernel")
        .lacks("hipMalloc");
    viewer.keys("f\x7fduration>5 gemm\n").shows("a time needs a unit");
    assert_eq!(viewer.find("^").0, viewer.find("5 gemm").0);
    viewer.keys("\x7fnothing\n").shows("No call passes the filter");
}

#[test]
fn several_files_share_one_time_axis() {
    let sources =
        [0, 700_000].map(|late_ns| open(|path| traces::training_at(path, traces::STARTED_UNIX_NS + late_ns)).1);
    let mut viewer = Driver::of(sources.into(), Look::default());
    viewer.resize(200, 50).shows("2 errors").keys("2");
    let screen = viewer.screen();
    let starts: Vec<_> = screen.lines().filter_map(|line| Some(line[..line.find("gemm")?].chars().count())).collect();
    // 700 us of the view's 1.30 ms, on 183 columns.
    assert!((97..=100).contains(&(starts[1] - starts[0])), "{starts:?} in\n{screen}");
    viewer.keys("1↓↓\n").shows("<2/2>").shows("hipErrorOutOfMemory");
}

#[test]
fn a_live_trace_shows_where_a_thread_is_stuck_until_it_goes_on() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("live.hiptape");
    let mut script = Script::new(&path, &["stuck"], 0);
    script.writer.flush().unwrap();
    let mut viewer = Driver::of(vec![Source::open(&path).unwrap()], Look::default());
    let kernel = script.kernel("_Z4spinPffi");
    let launch = script.launch(kernel, 0, 0);
    let wait = script.enter("hipDeviceSynchronize", &[]);
    script.writer.flush().unwrap();
    viewer.until(|viewer| viewer.screen().contains("in hipDeviceSynchronize()"));
    viewer.shows("waits for null stream, after spin (#0)").shows("null stream queued");
    script.ran(launch, None, SpanKind::Kernel, script.now_ns, 40_000);
    script.leave(wait, 50_000, 0);
    script.writer.flush().unwrap();
    viewer.until(|viewer| viewer.screen().contains("No call failed")).shows("40.0 us").lacks("queued");
    script.end(Outcome::Exited(0));
    viewer.until(|viewer| viewer.screen().contains("exited with status 0")).lacks("● live");
}

#[test]
fn a_header_is_awaited_only_in_a_file_that_was_just_created() {
    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().set_modified(UNIX_EPOCH).unwrap();
    let start = Instant::now();
    await_header(file.path());
    assert!(start.elapsed() < Duration::from_secs(2));

    let (_folder, recorded) = open(traces::small);
    let file = tempfile::NamedTempFile::new().unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            std::thread::sleep(Duration::from_millis(200));
            std::fs::rename(&recorded.path, file.path()).unwrap();
        });
        await_header(file.path());
        assert_eq!(Source::open(file.path()).unwrap().trace.call_count(), 9);
    });
}

#[test]
fn plain_terminals_get_no_colour_and_only_ascii() {
    let mut viewer = Driver::of(vec![open(traces::training).1], Look { no_color: true, ascii: true });
    insta::assert_snapshot!(viewer.keys("2/gemm\no").screen());
    for keys in EVERY_SCREEN {
        let screen = viewer.keys(keys).shows("q quit").screen();
        assert!(screen.is_ascii() && screen.matches('?').count() <= 2, "{screen}");
        assert!(viewer.buffer.content.iter().all(|cell| (cell.fg, cell.bg) == (Color::Reset, Color::Reset)));
    }
}

#[test]
fn a_hostile_name_reaches_no_cell_as_a_control() {
    let mut viewer = Driver::new(traces::hostile);
    for keys in ["1", "2G→", "3", "4", "6"] {
        let screen = viewer.resize(200, 40).keys(keys).shows("=cmd|").screen();
        assert!(!screen.contains(|c: char| c.is_control() && c != '\n' || c == '\u{202e}'), "{screen:?}");
        assert_eq!(screen.lines().count(), 40);
    }
}

#[test]
fn random_input_at_random_sizes_leaves_it_working() {
    let keys: Vec<char> = "1222333456←→↑↓\n\x1bwasdz0obmiIveEgG[]cuUxJKpr<>?n".chars().collect();
    let mut below = dice(7);
    let writers = [traces::training, traces::small, traces::labelled, traces::operations];
    let mut viewer = Driver::of(writers.map(|write| open(write).1).into(), Look::default());
    for _ in 0..2000 {
        let (limit, point) = ([4, 30, 170][below(3)], (below(90) as u16, below(30) as u16));
        match below(10) {
            0 => viewer.resize(below(limit) as u16, below(limit / 3 + 2) as u16),
            1 | 2 => viewer.mouse([Down(Left), Drag(Left), ScrollUp, ScrollDown][below(4)], point),
            _ => viewer.keys(&keys[below(keys.len())].to_string()),
        };
    }
    viewer.resize(80, 24).keys("11").shows("command  ./");
}
