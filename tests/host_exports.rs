//! The exports, read by Perfetto's own schema and by Graphviz.

use hiptape_formats::text::printable;
use hiptape_test_support::traces;
use serde_json::Value;
use std::path::Path;
use std::process::{Command, Stdio};

/// Fails on a field that the schema lacks, or has with another type.
const READ_PERFETTO: &str = "
import sys
from google.protobuf.json_format import MessageToJson
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace
trace = Trace.FromString(sys.stdin.buffer.read())
whole = trace.SerializeToString()
trace.DiscardUnknownFields()
assert trace.SerializeToString() == whole
print(MessageToJson(trace))
";

/// Pipes an export into a consumer, and returns the list under `key` in the JSON that it prints.
fn consume(write: fn(&Path), format: &str, consumer: &[&str], key: &str) -> Vec<Value> {
    let (_folder, source) = traces::open(write);
    let mut export = Command::new(env!("CARGO_BIN_EXE_hiptape"));
    let mut export =
        export.args(["export", "--format", format]).arg(&source.path).stdout(Stdio::piped()).spawn().unwrap();
    let output = Command::new(consumer[0]).args(&consumer[1..]).stdin(export.stdout.take().unwrap()).output().unwrap();
    assert!(export.wait().unwrap().success() && output.status.success() && output.stderr.is_empty(), "{output:?}");
    serde_json::from_slice::<Value>(&output.stdout).unwrap()[key].as_array().unwrap().clone()
}

#[test]
#[ignore = "needs Python's perfetto package"]
fn perfettos_schema_reads_the_slices_tracks_and_flows() {
    let read = |write| consume(write, "perfetto", &["python3", "-c", READ_PERFETTO], "packet");
    let packets = read(traces::training);
    let at = packets.iter().position(|packet| packet["trackEvent"]["name"] == "gemm").unwrap();
    let [begin, end] = [at, at + 1].map(|at| packets[at]["timestamp"].as_str().unwrap().parse::<u64>().unwrap());
    assert_eq!((end - begin, &packets[at + 1]["trackEvent"]["type"]), (120_000, &"TYPE_SLICE_END".into()));
    let gemm = &packets[at]["trackEvent"];
    let track = packets.iter().find(|packet| packet["trackDescriptor"]["uuid"] == gemm["trackUuid"]).unwrap();
    assert_eq!(track["trackDescriptor"]["name"], "GPU 0 stream 1");
    let launch = packets.iter().find(|packet| packet["trackEvent"]["flowIds"] == gemm["terminatingFlowIds"]).unwrap();
    assert_eq!(launch["trackEvent"]["name"], "hipLaunchKernel");
    assert!(
        read(traces::hostile).iter().any(|packet| packet["trackEvent"]["name"] == *printable(traces::HOSTILE_NAME))
    );
}

#[test]
#[ignore = "needs Python's perfetto package"]
fn perfettos_schema_reads_ranges_and_markers() {
    let packets = consume(traces::labelled, "perfetto", &["python3", "-c", READ_PERFETTO], "packet");
    let event = |name: &str| &packets.iter().find(|packet| packet["trackEvent"]["name"] == name).unwrap()["trackEvent"];
    assert_eq!([&event("step 1")["type"], &event("loss fell")["type"]], ["TYPE_SLICE_BEGIN", "TYPE_INSTANT"]);
    assert_eq!(event("step 1")["trackUuid"], event("epoch")["trackUuid"]);
    assert_ne!(event("prefetch")["trackUuid"], event("save")["trackUuid"]);
}

#[test]
#[ignore = "needs Graphviz"]
fn graphviz_draws_the_nodes_and_edges() {
    let read = |write, key| consume(write, "dot", &["dot", "-Tjson"], key);
    let texts = |write| -> Vec<Value> {
        let objects = read(write, "objects");
        objects
            .iter()
            .flat_map(|object| object["_ldraw_"].as_array().unwrap())
            .filter_map(|step| step.get("text").cloned())
            .collect()
    };
    // Two versions, each with five edges, one in its child, and one to its child.
    assert_eq!(read(traces::training, "edges").len(), 14);
    assert!(
        ["exec1, update 1", "gemm", "60.0 us", "changed"]
            .iter()
            .all(|text| texts(traces::training).contains(&(*text).into()))
    );
    assert_eq!(read(traces::operations, "edges").len(), 4);
    let shown = texts(traces::operations);
    assert!(
        ["block, hipDNN graph 1", "relu_fwd", "f16[8,16,4,4]:NHWC"].iter().all(|text| shown.contains(&(*text).into()))
    );
    assert_eq!(texts(traces::hostile), ["graph1", "kernel", &printable(traces::HOSTILE_NAME)]);
}
