//! A trace of any length that is shaped like a training run, for the tests and the benchmark.

use crate::script::*;
use hiptape_formats::trace::{Outcome, SpanKind};
use std::path::Path;

pub const GRAPH_NODES: u64 = 5000;

/// Two threads feed four streams, which run behind them. One call near the end fails.
pub fn write(path: &Path, calls: u64) {
    let mut script = Script::new(path, &["python", "train.py"], 0);
    let kernels: Vec<u64> = (0..200).map(|index| script.kernel(&format!("_Z8layer{index:03}Pffi"))).collect();
    let streams = [1, 2, 3, 4].map(|index| script.create("hipStreamCreate", &[OUT], index << 12));
    let event = script.create("hipEventCreate", &[OUT], 0xe000);
    let buffers: Vec<u64> =
        (0..1000).map(|index| script.create("hipMalloc", &[OUT, 4 << 20], DEVICE + (index << 24))).collect();
    launch_large_graph(&mut script, &kernels, streams[0]);
    let mut free_ns = [script.now_ns; 4];
    for step in 0usize.. {
        script.thread = 1;
        let batch = script.create("hipMalloc", &[OUT, (1 + step as u64 % 7) << 20], DEVICE - (1 << 30));
        let copy = script.call("hipMemcpyAsync", &[batch, HOST, 1 << 20, 1, streams[3]], 8000);
        free_ns[3] = script.ran(copy, None, SpanKind::Copy, free_ns[3].max(script.now_ns), 50_000);
        script.call("hipEventRecord", &[event, streams[3]], 1500);
        script.thread = 0;
        script.call("hipStreamWaitEvent", &[streams[0], event, 0], 1500);
        for (layer, &kernel) in kernels.iter().enumerate() {
            script.call("hipSetDevice", &[0], 200);
            let launch = script.launch(kernel, buffers[(step + layer) % buffers.len()], streams[layer % 3]);
            let (start_ns, duration_ns) =
                (free_ns[layer % 3].max(script.now_ns), 4000 + (layer * 7919 + step * 31) as u64 % 40_000);
            free_ns[layer % 3] = script.ran(launch, None, SpanKind::Kernel, start_ns, duration_ns);
            script.call("hipGetLastError", &[], 100);
        }
        let idle_ns = free_ns.into_iter().fold(script.now_ns, u64::max);
        script.call("hipDeviceSynchronize", &[], idle_ns - script.now_ns + 1);
        if script.call("hipFree", &[batch], 200_000).0 >= calls {
            break;
        }
    }
    script.fail("hipMalloc", &[OUT, 1 << 40], 2);
    script.end(Outcome::Exited(1));
}

/// Blocks of 50 nodes that fork and join, each with an edge that skips it.
fn launch_large_graph(script: &mut Script, kernels: &[u64], stream: u64) {
    let graph = script.create("hipGraphCreate", &[OUT, 0], 0xc000);
    let mut nodes: Vec<u64> = Vec::new();
    for index in 0..GRAPH_NODES as usize {
        let after = match index % 50 {
            0 => nodes.iter().rev().take(7).chain(nodes.iter().rev().nth(49)).copied().collect(),
            1..8 => vec![nodes[index / 50 * 50]],
            _ => vec![nodes[index - 7]],
        };
        nodes.push(script.kernel_node(graph, &after, kernels[index % kernels.len()], DEVICE));
    }
    let exec = script.create("hipGraphInstantiate", &[OUT, graph], 0xd000);
    let launch = script.call("hipGraphLaunch", &[exec, stream], 50_000);
    for node in 0..GRAPH_NODES {
        script.now_ns = script.ran(launch, Some(node as u32), SpanKind::Kernel, script.now_ns, 2000 + node * 37 % 900);
    }
}
