//! The traces that the tests look at.

use crate::script::*;
use hiptape_analysis::source::Source;
use hiptape_formats::api::Model;
use hiptape_formats::ids::StackId;
use hiptape_formats::trace::{Content, Fact, Outcome, SpanKind, StackFrame};
use std::path::Path;
use tempfile::TempDir;

pub const STARTED_UNIX_NS: u64 = 1_790_000_000_000_000_000;

pub fn open(write: impl FnOnce(&Path)) -> (TempDir, Source) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("run.hiptape");
    write(&path);
    (folder, Source::open(&path).unwrap())
}

/// Each way that a call can end, a nest, and a use after free.
pub fn small(path: &Path) {
    let mut script = Script::new(path, &["./train", "--name", "a b"], STARTED_UNIX_NS);
    let scale = script.kernel("_Z5scalePffi");
    let stream = script.create("hipStreamCreateWithFlags", &[OUT, 1], 0xa000);
    let data = script.create("hipMalloc", &[OUT, 4096], DEVICE);
    script.call("hipMemcpy", &[data + 16, HOST, 1024, 1], 20_000);
    let outer = script.enter("miopenCreate", &[OUT]);
    script.depth = 1;
    script.launch(scale, data, stream);
    script.depth = 0;
    script.leave(outer, 1000, 0);
    script.fail("hipStreamQuery", &[stream], 600);
    script.call("hipFree", &[data], 3000);
    script.fail("hipFree", &[data], 1);
    script.thread = 1;
    script.enter("hipStreamSynchronize", &[stream]);
    script.end(Outcome::Killed(9));
}

/// Two streams that meet at an event, a graph with a child that is updated, an error, and work with no device time.
pub fn training(path: &Path) {
    training_at(path, STARTED_UNIX_NS);
}

pub fn training_at(path: &Path, started_unix_ns: u64) {
    let mut script = Script::new(path, &["./train", "--steps", "2"], started_unix_ns);
    let [gemm, relu, norm] = ["_Z4gemmPffi", "_Z4reluPffi", "_Z4normPffi"].map(|symbol| script.kernel(symbol));
    let [main, side] = [0xa000, 0xb000].map(|handle| script.create("hipStreamCreate", &[OUT], handle));
    let event = script.create("hipEventCreate", &[OUT], 0xe000);
    let weights = script.create("hipMalloc", &[OUT, 8 << 20], DEVICE);
    let batch = script.create("hipMalloc", &[OUT, 2 << 20], DEVICE + (1 << 30));

    script.thread = 1;
    let copy = script.call("hipMemcpyAsync", &[batch, HOST, 2 << 20, 1, side], 8000);
    let copied_ns = script.ran(copy, None, SpanKind::Copy, script.now_ns, 100_000);
    script.call("hipEventRecord", &[event, side], 2000);
    script.thread = 0;
    script.call("hipStreamWaitEvent", &[main, event, 0], 2000);
    let outer = script.enter("miopenConvolutionForward", &[]);
    script.depth = 1;
    let launches = [gemm, relu].map(|kernel| script.launch(kernel, batch, main));
    script.depth = 0;
    script.leave(outer, 40_000, 0);
    let done_ns = script.ran(launches[0], None, SpanKind::Kernel, copied_ns + 4000, 120_000);
    let done_ns = script.ran(launches[1], None, SpanKind::Kernel, done_ns, 30_000);
    script.call("hipStreamSynchronize", &[main], done_ns - script.now_ns);
    script.call("hipFree", &[batch], 5000);

    let [graph, child] = [0xc000, 0xc100].map(|handle| script.create("hipGraphCreate", &[OUT, 0], handle));
    let inner = script.kernel_node(child, &[], norm, weights);
    script.kernel_node(child, &[inner], relu, weights);
    let upload = script.add_node("hipGraphAddMemcpyNode1D", graph, &[], &[weights, HOST, 4096, 1]);
    let [left, right] = [gemm, relu].map(|kernel| script.kernel_node(graph, &[upload], kernel, weights));
    script.add_node("hipGraphAddChildGraphNode", graph, &[upload, left, right], &[child]);
    let exec = script.create("hipGraphInstantiate", &[OUT, graph], 0xd000);
    for round in 0..2 {
        if round == 1 {
            script.pass_node_params(relu, weights + 64, 8);
            script.call("hipGraphExecKernelNodeSetParams", &[exec, right, PARAMS], 3000);
        }
        let launch = script.call("hipGraphLaunch", &[exec, main], 10_000);
        let forked_ns = script.ran(launch, Some(0), SpanKind::Copy, script.now_ns, 10_000);
        script.ran(launch, Some(2), SpanKind::Kernel, forked_ns + 1000, 20_000);
        let joined_ns = script.ran(launch, Some(1), SpanKind::Kernel, forked_ns, 60_000);
        let done_ns = script.ran(launch, Some(3), SpanKind::Kernel, joined_ns, 7000);
        let done_ns = script.ran(launch, Some(3), SpanKind::Kernel, done_ns, 9000);
        script.call("hipStreamSynchronize", &[main], done_ns - script.now_ns);
    }
    script.launch(norm, weights, side);
    script.fail("hipMalloc", &[OUT, 1 << 40], 2);
    script.call("hipEventDestroy", &[event], 9000);
    script.end(Outcome::Exited(1));
}

/// Nested ranges, two that overlap of which another thread ends one, a marker, and a range that never ends.
pub fn labelled(path: &Path) {
    let mut script = Script::new(path, &["./train"], STARTED_UNIX_NS);
    let gemm = script.kernel("_Z4gemmPffi");
    let stop = |script: &mut Script, id| {
        let seq = script.enter("roctxRangeStop", &[id]);
        script.returns(seq, "roctxRangeStop", 0);
    };
    script.label("roctxRangePushA", "epoch", 0);
    script.label("roctxRangeStartA", "prefetch", 7);
    for step in ["step 1", "step 2"] {
        script.label("roctxRangePushA", step, 1);
        let launch = script.launch(gemm, 0, 0);
        script.ran(launch, None, SpanKind::Kernel, script.now_ns, 90_000);
        script.call("hipDeviceSynchronize", &[], 93_000);
        script.call("roctxRangePop", &[], 100);
        if step == "step 1" {
            script.label("roctxRangeStartA", "save", 8);
            script.label("roctxMarkA", "loss fell", 0);
            script.now_ns += 30_000;
            script.thread = 1;
            stop(&mut script, 7);
            script.thread = 0;
        }
    }
    stop(&mut script, 8);
    script.end(Outcome::Killed(9));
}

const GRAPH: &str = r#"{"name": "block", "io_data_type": "half", "intermediate_data_type": "float", "tensors": [
    {"uid": 1, "name": "x", "dims": [8, 16, 4, 4], "strides": [256, 1, 64, 16]},
    {"uid": 2, "name": "w", "dims": [32, 16, 1, 1], "strides": [16, 1, 1, 1]},
    {"uid": 3, "dims": [8, 32, 4, 4], "virtual": true}, {"uid": 4, "name": "y", "dims": [8, 32, 4, 4]}], "nodes": [
    {"type": "ConvolutionFwdAttributes", "name": "conv", "inputs": {"x_tensor_uid": 1, "w_tensor_uid": 2},
     "outputs": {"y_tensor_uid": 3}, "parameters": {"stride": [1, 1]}},
    {"type": "PointwiseAttributes", "inputs": {"operation": "relu_fwd", "in_0_tensor_uid": 3, "in_1_tensor_uid": null},
     "outputs": {"out_0_tensor_uid": 4}}]}"#;

/// A hipDNN graph that is executed twice after its descriptor is gone, and one that is cut short.
pub fn operations(path: &Path) {
    let mut script = Script::new(path, &["./infer"], STARTED_UNIX_NS);
    let constant = |name: &str| Model::builtin().constants[name];
    let kernel = script.kernel("_Z4gemmPffi");
    script.inputs.push(IN, Content::Pointee(GRAPH.as_bytes()));
    let mut last =
        script.create("hipdnnBackendCreateAndDeserializeJsonGraph_ext", &[OUT, IN, GRAPH.len() as u64], 0xa000);
    for (kind, attribute) in
        [("ENGINE", "OPERATION_GRAPH"), ("ENGINECFG", "ENGINE"), ("EXECUTION_PLAN", "ENGINE_CONFIG")]
    {
        let ty = constant(&format!("HIPDNN_BACKEND_{kind}_DESCRIPTOR"));
        let (made, name) = (
            script.create("hipdnnBackendCreateDescriptor", &[ty, OUT], last + 16),
            format!("HIPDNN_ATTR_{kind}_{attribute}"),
        );
        script.inputs.push(IN, Content::Pointee(&last.to_le_bytes()));
        script.call(
            "hipdnnBackendSetAttribute",
            &[made, constant(&name), constant("HIPDNN_TYPE_BACKEND_DESCRIPTOR"), 1, IN],
            500,
        );
        script.call("hipdnnBackendDestroyDescriptor", &[std::mem::replace(&mut last, made)], 500);
    }
    for duration_ns in [70_000, 40_000] {
        let execution = script.enter("hipdnnBackendExecute", &[0xb000, last]);
        script.depth = 1;
        let launch = script.launch(kernel, 0, 0);
        script.depth = 0;
        script.leave(execution, 1000, 0);
        script.now_ns = script.ran(launch, None, SpanKind::Kernel, script.now_ns, duration_ns);
        script.launch(kernel, 0, 0);
    }
    script.inputs.push(IN, Content::Pointee(&[0xff; 8]));
    script.fail("hipdnnBackendCreateAndDeserializeGraph_ext", &[OUT, IN, 8], 2);
    script.end(Outcome::Exited(0));
}

pub const HOSTILE_NAME: &str = "=cmd|'/C calc'!A0;@x\",\u{1b}]0;t\u{7}\u{9b}2J\n\\N&lt;\"]; evil [label=\"\u{202e}";

/// A kernel, in a stream and in a graph, whose name tries to be more than text.
pub fn hostile(path: &Path) {
    let mut script = Script::new(path, &[HOSTILE_NAME], STARTED_UNIX_NS);
    let kernel = script.kernel(HOSTILE_NAME);
    let launch = script.launch(kernel, 0, 0);
    script.ran(launch, None, SpanKind::Kernel, script.now_ns, 5000);
    let graph = script.create("hipGraphCreate", &[OUT, 0], 0xc000);
    script.kernel_node(graph, &[], kernel, 0);
    script.end(Outcome::Exited(0));
}

/// A Python script whose calls have stacks. It uses memory after freeing it, and launches a captured graph.
pub fn with_lines(path: &Path) {
    let mut script = Script::new(path, &["python", "train.py"], STARTED_UNIX_NS);
    let mut stacks = 0;
    let mut at = |script: &mut Script, file: &str, line| {
        let frame = |function: &str, file: String, line| StackFrame {
            function: Some(function.into()),
            file: Some(file),
            line: Some(line),
            ..StackFrame::default()
        };
        let package = frame("launch", "/venv/site-packages/cupy/core.py".into(), 900);
        let frames = vec![package, frame("forward", format!("/home/ada/{file}"), line)];
        script.writer.fact(Fact::Stack { id: StackId(stacks), frames });
        script.inputs.push(0, Content::Stack(StackId(stacks)));
        stacks += 1;
    };
    let (scale, stream) = (script.kernel("_Z5scalePffi"), script.stream(0x5000, 1));
    at(&mut script, "train.py", 5);
    let data = script.malloc(DEVICE, 4096);
    script.label("roctxRangePushA", "step 7", 0);
    at(&mut script, "train.py", 30);
    script.free(data);
    script.label("roctxRangePushA", "forward", 1);
    at(&mut script, "train.py", 21);
    script.launch(scale, data, 0);
    script.call("roctxRangePop", &[], 100);
    at(&mut script, "train.py", 210);
    let outer = script.enter("hipMemcpyToSymbolAsync", &[]);
    script.depth = 1;
    script.call("hipMemcpyAsync", &[], 100);
    script.depth = 0;
    script.leave(outer, 100, 0);
    let graph = script.capture(stream, |script| {
        at(script, "pretrain.py", 21);
        script.launch(scale, 0, stream);
    });
    let exec = script.create("hipGraphInstantiate", &[OUT, graph], 0xd000);
    at(&mut script, "train.py", 40);
    script.call("hipGraphLaunch", &[exec, stream], 100);
    script.end(Outcome::Exited(0));
}

/// A healthy run of a library that registers its kernels, probes for one, keeps a workspace, and is polled for.
/// The library is caller 1.
pub fn with_a_library(path: &Path, ending: impl FnOnce(&mut Script)) {
    let mut script = Script::new(path, &["./solve"], STARTED_UNIX_NS);
    script.writer.fact(Fact::Caller { path: "/opt/rocm/lib/libMIOpen.so.1".into() });
    let kernel = script.kernel("Cijk_Ailk_Bljk_SB_MT32x32x8_SN_1LDSB0_APM1_ABV0_ACED0_AF0EM1_AF1EM1_AMAS0_ASE");
    for _ in 0..300 {
        let seq = script.enter("__hipRegisterFunction", &[]);
        script.returns(seq, "__hipRegisterFunction", 0);
    }
    let product = script.enter("miopenOpTensor", &[]);
    (script.depth, script.caller.0) = (1, 1);
    (0..2).for_each(|_| _ = script.fail("hipModuleGetFunction", &[], 500));
    let workspace = script.malloc(DEVICE, 32 << 20);
    let launch = script.launch(kernel, workspace, 0);
    script.ran(launch, None, SpanKind::Kernel, script.now_ns, 900_000);
    (script.depth, script.caller.0) = (0, 0);
    script.leave(product, 1000, 0);
    for _ in 0..400 {
        script.fail("hipStreamQuery", &[0], 600);
        script.call("hipGetDevice", &[OUT], 100);
    }
    script.call("hipStreamQuery", &[0], 100);
    ending(&mut script);
    script.end(Outcome::Exited(0));
}
