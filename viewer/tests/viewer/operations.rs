//! Operation graphs on the Graphs screen, and a compilation in a call's details.

use crate::driver::Driver;
use hiptape_analysis::export::Format;
use hiptape_formats::trace::{Content, Outcome};
use hiptape_test_support::printed::exported;
use hiptape_test_support::script::*;
use hiptape_test_support::traces::{self, STARTED_UNIX_NS};

#[test]
fn a_graph_shows_its_nodes_and_tensors_with_their_shapes() {
    insta::assert_snapshot!("graph", Driver::new(traces::operations).resize(110, 26).keys("3").screen());
}

#[test]
fn each_execution_leads_to_its_graph_with_its_own_kernels() {
    let mut viewer = Driver::new(traces::operations);
    viewer.keys("3").shows("executed 2 times").shows("#13 ran 1 kernel in 40.0 us");
    viewer.keys("4/seq:10\nv").shows("#10 ran 1 kernel in 70.0 us");
    viewer.keys("\n").shows("#0 hipdnnBackendCreateAndDeserializeJsonGraph_ext");
}

#[test]
fn a_librarys_call_shows_the_work_of_the_calls_inside_it() {
    Driver::new(traces::training).keys("4/miopenConv\n").shows("2 kernels in 150 us").shows("120 us gemm x 1");
}

#[test]
fn the_details_make_way_for_a_graph_that_needs_the_whole_width() {
    let mut viewer = Driver::new(|path| {
        let inputs: Vec<_> = (1..=8).map(|uid| format!(r#""in_{uid}_tensor_uid": {uid}"#)).collect();
        let graph = format!(r#"{{"nodes": [{{"type": "Sum", "inputs": {{{}}}}}]}}"#, inputs.join(","));
        let mut script = Script::new(path, &["./infer"], STARTED_UNIX_NS);
        script.inputs.push(IN, Content::Pointee(graph.as_bytes()));
        script.create("hipdnnBackendCreateAndDeserializeJsonGraph_ext", &[OUT, IN, graph.len() as u64], 0xa000);
        script.end(Outcome::Exited(0));
    });
    assert_eq!(viewer.resize(120, 24).keys("3").screen().matches("╭ input ──╮").count(), 8, "{}", viewer.screen());
}

#[test]
fn a_graph_that_cannot_be_decoded_says_why() {
    Driver::new(traces::operations).keys("3]").shows("not decoded").shows("an offset leads past its end");
    assert!(exported(traces::operations, "errors", Format::Csv).contains("graph=<not decoded: an offset"));
}

#[test]
fn a_compilers_log_is_shown_line_by_line() {
    let mut viewer = Driver::new(|path| {
        let mut script = Script::new(path, &["./jit"], STARTED_UNIX_NS);
        script.outputs.push(0xa000, Content::Pointee(b"k.hip:2:9: error: no `x`\n\ty = x;\x1b[2J\n"));
        script.fail("hiprtcCompileProgram", &[0xa000], 6);
        script.end(Outcome::Exited(1));
    });
    viewer.resize(80, 30).keys("4").shows("The source did not compile.");
    viewer.shows("   k.hip:2:9: error: no `x`\n       y = x;\\u{1b}[2J\n");
}
