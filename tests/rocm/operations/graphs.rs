//! Operation graphs, decoded from real calls.

use super::stand_in::stand_in;
use crate::build::compile;
use crate::harness::{Recording, assert_contains};
use serde_json::{Value, json};

/// Each graph that `dump` shows, with its call.
fn graphs(recording: &Recording) -> Vec<(String, Value)> {
    let dump = recording.read(&["dump", "--json", "-f", "library:hipdnn,miopen depth:0"]);
    let calls = dump.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    calls.filter_map(|call| Some((call["name"].as_str()?.into(), call["args"].get("graph")?.clone()))).collect()
}

#[test]
#[ignore = "needs ROCm"]
fn every_form_of_a_hipdnn_graph_decodes_to_the_same_one() {
    let cases =
        ["descriptors", "serialized", "early-serialized", "json", "plan", "tour", "scalar", "serialized-scalar"];
    let recording = Recording::with_options(&["--light"], &stand_in().command(&cases), &[]);
    let found = graphs(&recording);
    let (plain, scaled) = found.split_at(found.len() - 3);
    let expected = json!({
        "name": "conv_relu",
        "tensors": {"x": "f32[1,4,8,8]", "w": "f32[4,4,3,3]", "features": "f32[1,4,8,8] virtual", "y": "f32[1,4,8,8]"},
        "nodes": [
            "features = convolution forward(x, w, dilation=[1,1], mode=cross_correlation, post_padding=[1,1], \
             pre_padding=[1,1], stride=[1,1])",
            "y = pointwise(features, mode=relu_fwd)",
        ],
    });
    plain.iter().for_each(|(call, graph)| assert_eq!(*graph, expected, "{call}"));
    for call in [
        "Finalize",
        "CreateAndDeserializeGraph_ext",
        "CreateAndDeserializeJsonGraph_ext",
        "CreateAndDeserializeExecutionPlan_ext",
    ] {
        assert!(plain.iter().any(|(name, _)| *name == format!("hipdnnBackend{call}")), "{call}");
    }
    assert!(scaled.iter().all(|(_, graph)| *graph == scaled[0].1));
    assert_eq!(scaled[0].1["tensors"]["factor"], "f32[1,1,1,1] by value");

    // The fifth ran through a plan that was serialized and read back.
    let summary = recording.read(&["view"]);
    (1..=5).for_each(|number| {
        assert_contains(&summary, &format!("conv_relu, hipDNN graph {number}: 2 nodes, executed 1 time"))
    });
    assert_contains(&summary, "2 nodes, executed 2 times");
}

#[test]
#[ignore = "needs ROCm"]
fn miopens_fusion_plans_and_graphs_are_decoded() {
    let flags = ["-D__HIP_PLATFORM_AMD__", "-lMIOpen", "-lamdhip64"];
    let recording = Recording::of(&[compile("g++", "tests/programs/operations/miopen_graphs.cpp", &flags)], &[]);
    assert_eq!(recording.ran.status, 0, "{}", recording.ran.stderr);
    let [(_, refused), (_, executed), (call, graph)] = &graphs(&recording)[..] else {
        panic!("{:?}", graphs(&recording))
    };
    assert_eq!(refused["tensors"]["y"], recording.ran.stdout.trim());
    let nodes = [
        "t2 = convolution forward(x, w, dilation=[1,2], padding=[1,0], stride=[2,1])",
        "t4 = bias(t2, bias)",
        "y = activation(t4, mode=leakyrelu)",
    ];
    assert_eq!(refused["nodes"], json!(nodes));
    assert_eq!(executed["nodes"][0], "t5 = batchnorm inference(x, bias, mean, scale, variance, mode=spatial)");
    assert_eq!((call.as_str(), &graph["tensors"]["t3"]), ("miopenBackendFinalize", &json!("f16[1,16,8] virtual")));
    assert_eq!(graph["nodes"], json!(["t3 = matmul(t1, t2, compute=f16)", "t4 = pointwise(t3, mode=tanh_fwd)"]));
    assert_contains(&recording.read(&["view"]), "fusion plan 2: 2 nodes, executed 2 times");
    assert_contains(&recording.read(&["export", "--format", "dot"]), r"activation\nleakyrelu\nf64[2,8,5,5]");
}
