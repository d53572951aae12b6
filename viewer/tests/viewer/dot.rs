//! The export of graphs for Graphviz, whose own reader checks it in `host_exports.rs`.

use hiptape_formats::text::printable;
use hiptape_test_support::printed::text;
use hiptape_test_support::script::*;
use hiptape_test_support::traces::{self, open};
use std::path::Path;

fn dot(write: fn(&Path)) -> String {
    text(|out| hiptape_viewer::diagram::dot::write(out, open(write).1, Default::default()).unwrap())
}

#[test]
fn a_hostile_name_stays_text() {
    let output = dot(traces::hostile);
    assert!(output.contains("=cmd|") && output.lines().all(|line| printable(line) == line), "{output:?}");
}

#[test]
fn a_graph_says_that_an_edit_could_not_be_placed() {
    let write = |path: &Path| {
        let mut script = Script::new(path, &["app"], 0);
        let (kernel, stream) = (script.kernel("_Z5scalePffi"), script.create("hipStreamCreate", &[OUT], 0x1000));
        script.call("hipStreamBeginCapture", &[stream, 0], 100);
        script.launch(kernel, DEVICE, stream);
        let graph = script.create("hipStreamEndCapture", &[stream, OUT], 0xc000);
        script.create("hipGraphInstantiate", &[OUT, graph], 0xd000);
        script.pass_node_params(kernel, DEVICE + 64, 4);
        script.call("hipGraphKernelNodeSetParams", &[0xc100, PARAMS], 100);
        script.create("hipGraphInstantiate", &[OUT, graph], 0xd100);
        script.end(hiptape_formats::trace::Outcome::Exited(0));
    };
    let dot = dot(write);
    assert!(dot.contains("exec2 of graph1 (may lack the edit of call 5)"), "{dot}");
    assert_eq!(dot.matches("may lack").count(), 1, "{dot}");
}

#[test]
fn each_version_is_compared_with_the_one_before_and_keeps_its_place() {
    let write = |path: &Path| {
        let mut script = Script::new(path, &["app"], 0);
        let kernel = script.kernel("_Z5scalePffi");
        let lasting = script.graph(kernel, DEVICE, 0xd100);
        let graph = script.create("hipGraphCreate", &[OUT, 0], 0xc100);
        let nodes = [0, 1].map(|_| script.kernel_node(graph, &[], kernel, DEVICE));
        let exec = script.create("hipGraphInstantiate", &[OUT, graph], 0xd000);
        for (node, blocks) in [(0, 4), (0, 8), (1, 8), (1, 8), (0, 4)] {
            script.pass_node_params(kernel, DEVICE, blocks);
            script.call("hipGraphExecKernelNodeSetParams", &[exec, nodes[node], PARAMS], 100);
            [exec, lasting].into_iter().for_each(|exec| _ = script.call("hipGraphLaunch", &[exec, 0], 100));
        }
        script.end(hiptape_formats::trace::Outcome::Exited(0));
    };
    let dot = dot(write);
    let starts = |part| Vec::from_iter(dot.lines().filter(|it| it.contains(part)).flat_map(|it| it.split(" [").next()));
    assert_eq!(starts("changed"), ["g2_0", "g3_1", "g5_0"], "{dot}");
    assert_eq!(starts("cluster"), Vec::from_iter((0..6).map(|index| format!("subgraph cluster_g{index} {{"))));
}
