//! Each screen at 80x24, and what its keys do.

use crate::driver::Driver;
use hiptape_formats::ids::Seq;
use hiptape_formats::trace::{Outcome, SpanKind};
use hiptape_test_support::script::*;
use hiptape_test_support::{generated, traces};

fn training() -> Driver {
    Driver::new(traces::training)
}

#[test]
fn each_screen_looks_as_before() {
    let screens = [
        ("overview", ""),
        ("timeline", "2/gemm\no"),
        ("graph", "3"),
        ("graph_update", "3]z"),
        ("calls", "4/gemm\n"),
        ("memory", "5"),
        ("statistics", "6"),
        ("copies", "6]"),
        ("help", "2?"),
    ];
    for (name, keys) in screens {
        insta::assert_snapshot!(name, training().keys(keys).screen());
    }
}

#[test]
fn enter_on_an_error_jumps_to_it_and_explains_it() {
    training()
        .keys("\n")
        .shows("#28 hipMalloc = hipErrorOutOfMemory")
        .shows("not enough free memory")
        .keys("\x1b")
        .shows("Activity");
}

#[test]
fn work_with_no_device_time_shows_as_queued() {
    let mut viewer = training();
    viewer.keys("2G→").shows("◇").shows("queued; no device time in stream 2: norm");
    viewer.keys("6").shows("(1 with no d");
}

#[test]
fn the_selection_leads_to_its_launch_and_to_what_it_awaited() {
    let mut viewer = training();
    viewer.keys("2/gemm\no").shows("gemm, queued by #9").shows("event1 in stream 2, after copy HtoD (#5)");
    viewer
        .keys("b")
        .shows("copy HtoD, queued by #5")
        .shows("2 MiB at 21.0 GB/s")
        .keys("o")
        .shows("#5 hipMemcpyAsync =");
}

#[test]
fn the_timeline_zooms_to_nanoseconds_and_back() {
    training().keys("2").keys(&"w".repeat(30)).shows("← 62 ns →").keys("0").shows("▏0 ");
}

#[test]
fn a_range_and_an_idle_gap_are_measured() {
    let mut viewer = training();
    viewer.keys("2/gemm\nom→").shows("150 us; this lane has 2 spans in it, and is busy 100% of it");
    viewer.keys("mi").shows("99.6 us; this lane has 0 spans");
}

#[test]
fn the_graph_is_walked_along_its_edges_and_into_its_child() {
    let mut viewer = training();
    viewer
        .keys("3")
        .shows("critical path 86.0 us")
        .keys("↓")
        .shows("kernel gemm layer 2/3")
        .keys("→")
        .shows("kernel relu layer 2/3");
    viewer
        .keys("↓\n")
        .shows("› child")
        .shows("7.00 us")
        .shows("9.00 us")
        .keys("\x1b")
        .shows("child graph 2 nodes layer 3/3");
}

#[test]
fn an_update_shows_what_it_changed() {
    training()
        .resize(120, 30)
        .keys("3]")
        .shows("1 changed")
        .shows("was 4x1x1, now 8x1x1")
        .shows("was dev1, now dev1+64");
}

#[test]
fn a_launch_on_the_timeline_opens_its_own_version_of_the_graph() {
    training().keys("2/hipGraphLaunch\nnv").shows("exec1, update 1").shows("#25 took");
}

#[test]
fn a_span_that_is_tied_to_no_node_gets_no_name() {
    let mut viewer = Driver::new(|path| {
        let mut script = Script::new(path, &["twins"], 0);
        let graph = script.create("hipGraphCreate", &[OUT, 0], 0xc000);
        for symbol in ["left", "right"] {
            let kernel = script.kernel(symbol);
            script.kernel_node(graph, &[], kernel, 0);
        }
        let exec = script.create("hipGraphInstantiate", &[OUT, graph], 0xd000);
        let launch = script.call("hipGraphLaunch", &[exec, 0], 1000);
        for duration_ns in [3000, 4000] {
            script.ran(launch, None, SpanKind::Kernel, script.now_ns, duration_ns);
        }
        script.end(Outcome::Exited(0));
    });
    viewer.keys("6").shows("unknown kernel").shows("7.00 us").lacks("left").keys("3").shows("no device times");
}

#[test]
fn a_pointer_and_a_handle_lead_to_their_creation_uses_and_end() {
    let mut viewer = training();
    viewer
        .keys("4/gemm\n")
        .shows("[dev2] stream1")
        .keys("c")
        .shows("#4 hipMalloc")
        .keys("u")
        .shows("#5 hipMemcpyAsync");
    viewer.keys("x").shows("#12 hipFree").keys("U").shows("#10 hipLaunchKernel");
    viewer
        .keys("g/WaitEvent\no")
        .shows("[event1]")
        .keys("x")
        .shows("#29 hipEventDestroy")
        .keys("c")
        .shows("#2 hipEventCreate");
}

#[test]
fn memory_lists_what_is_alive_at_the_cursor() {
    let mut viewer = training();
    viewer.keys("5").shows("2 allocations, 10 MiB").keys(&"→".repeat(40)).shows("1 allocation, 8 MiB").lacks("dev2");
    viewer.keys("p↓\n").shows("#4 hipMalloc");
}

#[test]
fn statistics_sort_and_lead_to_the_longest() {
    let mut viewer = training();
    let first = |viewer: &Driver| viewer.screen().lines().nth(5).unwrap()[1..5].to_owned();
    assert_eq!([first(viewer.keys("6")), first(viewer.keys("→")), first(viewer.keys("←r"))], ["gemm", "relu", "norm"]);
    viewer.keys("r\n").shows("gemm, queued by #9");
}

#[test]
fn a_long_trace_unfolds_to_single_spans_and_its_large_graph_can_be_searched() {
    let mut viewer = Driver::new(|path| generated::write(path, 160_000));
    viewer.keys("2/seq:150000.. kernel:layer150\noz").shows("layer150, queued by #150");
    let (_, row) = viewer.find("▶ stream 1");
    assert!(viewer.screen().lines().nth(row.into()).unwrap().contains("layer150"), "{}", viewer.screen());
    viewer.keys("e").shows("hipErrorOutOfMemory").keys("4g").shows("#0 hipStreamCreate");
    viewer.keys("3").shows(&format!("{},000 nodes", generated::GRAPH_NODES / 1000)).lacks("not drawn");
    viewer.keys("/layer199\n").shows("kernel layer199 layer 32/800").keys("G").shows("layer 800/800");
}

#[test]
fn calls_read_from_a_checkpoint_or_a_recent_state_have_the_names_that_dump_gives() {
    use hiptape_analysis::arguments::Decoded;
    use hiptape_viewer::index::{Direction, Progress, Snapshot};
    let (_folder, source) = traces::open(|path| {
        let mut script = Script::new(path, &["many chunks"], 0);
        for round in 0..40 {
            script.create("hipMalloc", &[OUT, 64], DEVICE);
            (0..998).for_each(|_| _ = script.call("hipGetLastError", &[], 10));
            script.call("hipFree", &[DEVICE], 10 + round);
            script.writer.flush().unwrap();
        }
    });
    let (snapshot, progress) = (Snapshot::whole(source, Default::default()), Progress::default());
    for round in [38, 20, 21, 19, 39, 0, 20] {
        let free = snapshot
            .find(Seq(round * 1000 + 1500), Direction::Backward, 1, &progress, &|seen| seen.function.name == "hipFree");
        let text = snapshot.read_call(free[0], &progress, |seen| Decoded::of(seen).invocation().to_string());
        assert_eq!(text.unwrap(), format!("hipFree(ptr=dev{})", round + 1));
    }
}

#[test]
fn unfolded_lanes_hold_exactly_the_spans_of_their_time() {
    use hiptape_analysis::lanes::Span;
    use hiptape_viewer::index::{Progress, Snapshot};
    let (_folder, source) = traces::open(|path| generated::write(path, 160_000));
    let snapshot = Snapshot::whole(source, Default::default());
    assert!(snapshot.index.lanes.grain_ns() > 0);
    let boundary_ns = snapshot.source.trace.chunks.last().unwrap().time_ns.start;
    let (time, mut expected) = (boundary_ns - 1_000_000..boundary_ns + 1_000_000, Vec::new());
    let is_inside = |span: &Span| span.start_ns < time.end && span.end_ns > time.start;
    hiptape_analysis::follow::each_call(&snapshot.source, |seen| {
        Span::of_call(seen, &snapshot.filter, |id, span| expected.extend(is_inside(&span).then_some((id, span))));
        Ok(())
    })
    .unwrap();
    expected.sort_by_key(|(id, span)| (*id, span.start_ns));
    let lanes = snapshot.unfold(&time, &Progress::default()).unwrap();
    let found = lanes.iter().flat_map(|(id, lane)| lane.spans().iter().map(move |span| (id, *span)));
    assert!(expected.len() > 500);
    assert_eq!(found.filter(|(_, span)| is_inside(span)).collect::<Vec<_>>(), expected);
}
