//! Races between streams.

use crate::*;
use hiptape_formats::ids::Seq;
use hiptape_test_support::script::*;
use std::collections::BTreeSet;

/// Random programs, against sets of the calls that each operation follows.
#[test]
fn a_race_is_found_exactly_where_nothing_orders_two_copies() {
    let mut below = dice(1);
    let mut expected = 0;
    let found = findings(|script| {
        // The null stream, two that block with it, and two that do not.
        let streams =
            [0, script.stream(0x1000, 0), script.stream(0x2000, 0), script.stream(0x3000, 1), script.stream(0x4000, 1)];
        let events = [0xe000, 0xf000].map(|handle| script.create("hipEventCreate", &[OUT], handle));
        let (from, to) = (script.malloc(DEVICE, 64), script.malloc(DEVICE + 4096, 64));
        for _ in 0..600 {
            let (mut follows, mut recorded, mut awaited): ([BTreeSet<Seq>; 5], [BTreeSet<Seq>; 2], BTreeSet<Seq>) =
                Default::default();
            let mut copies: Vec<(Seq, u64)> = Vec::new();
            for _ in 0..12 {
                let (lane, event) = (below(5), below(2));
                let linked: &[usize] = [&[0, 1, 2][..], &[0, 1], &[0, 2], &[3], &[4]][lane];
                let mut before: BTreeSet<Seq> = linked.iter().flat_map(|other| follows[*other].clone()).collect();
                match below(7) {
                    0 => {
                        script.call("hipEventRecord", &[events[event], streams[lane]], 10);
                        recorded[event] = before.clone();
                    }
                    1 | 2 => {
                        script.call("hipStreamWaitEvent", &[streams[lane], events[event], 0], 10);
                        before.extend(&recorded[event]);
                    }
                    3 => {
                        let (name, handle, covered) = match below(2) {
                            // Only the null stream's wait takes in other streams.
                            0 => (
                                "hipStreamSynchronize",
                                streams[lane],
                                if lane == 0 { &before } else { &follows[lane] },
                            ),
                            _ => ("hipEventSynchronize", events[event], &recorded[event]),
                        };
                        script.call(name, &[handle], 10);
                        awaited.extend(covered);
                        continue;
                    }
                    _ => {
                        let offset = below(4) as u64 * 8;
                        let seq = script.call(
                            "hipMemcpyAsync",
                            &[to + offset, from, 16, DEVICE_TO_DEVICE, streams[lane]],
                            10,
                        );
                        let races = |&(old, at): &(Seq, u64)| {
                            at.abs_diff(offset) < 16 && !before.contains(&old) && !awaited.contains(&old)
                        };
                        expected += u64::from(copies.iter().any(races));
                        copies.push((seq, offset));
                        before.insert(seq);
                    }
                }
                follows[lane] = before;
            }
            script.call("hipDeviceSynchronize", &[], 10);
        }
    });
    let races: u64 = found.iter().map(|finding| finding.count).sum();
    assert!(expected > 500 && races == expected, "{races} for {expected}");
}

fn two_streams(between: impl FnOnce(&mut Script, u64, [u64; 2])) -> Vec<Finding> {
    findings(|script| {
        let streams = [0x1000, 0x2000].map(|handle| script.stream(handle, NON_BLOCKING));
        let (kernel, _) = (script.kernel("_Z5scalePffi"), script.malloc(DEVICE, 1 << 20));
        between(script, kernel, streams)
    })
}

#[test]
fn tensors_in_one_allocation_do_not_race() {
    let found = two_streams(|script, kernel, [first, second]| {
        script.launch(kernel, DEVICE, first);
        script.call("hipMemsetAsync", &[DEVICE + 512, 0, 512, second], 10);
        script.launch(kernel, DEVICE + 1024, first);
        script.launch(kernel, DEVICE + 1536, second);
    });
    assert_are(found, &[]);
}

#[test]
fn columns_side_by_side_do_not_race() {
    let fills_from = |column: u64| {
        two_streams(|script, _, [first, second]| {
            script.call("hipMemset2DAsync", &[DEVICE, 256, 0, 128, 64, first], 10);
            script.call("hipMemset2DAsync", &[DEVICE + column, 256, 1, 128, 64, second], 10);
        })
    };
    assert_are(fills_from(128), &[]);
    assert_are(fills_from(127), &[("warning: stream-race", "the same value")]);
}

#[test]
fn a_race_that_a_flag_could_rule_out_is_only_suspected() {
    let found = two_streams(|script, kernel, [first, second]| {
        script.call("hipMemsetAsync", &[DEVICE, 0, 512, first], 10);
        script.launch(kernel, 0, first);
        script.call("hipMemcpyAsync", &[DEVICE + 4096, DEVICE, 512, DEVICE_TO_DEVICE, second], 10);
    });
    assert_are(found, &[("warning: stream-race", "could order them unseen")]);
}

#[test]
fn a_read_back_into_ordinary_memory_is_a_wait() {
    let found = two_streams(|script, _, [first, second]| {
        script.call("hipMemcpyAsync", &[HOST, DEVICE, 512, DEVICE_TO_HOST, first], 10);
        script.call("hipMemsetAsync", &[DEVICE, 0, 512, second], 10);
    });
    assert_are(found, &[]);
}

#[test]
fn a_free_in_one_stream_races_with_a_kernel_in_another() {
    let found = two_streams(|script, kernel, [first, second]| {
        let pooled = script.create("hipMallocAsync", &[OUT, 64, first], DEVICE + (1 << 30));
        script.launch(kernel, pooled + 8, first);
        script.call("hipFreeAsync", &[pooled, second], 10);
    });
    assert_are(found, &[("warning: stream-race", "hipFreeAsync (#5) in stream 2 frees pooled1")]);
}

#[test]
fn a_node_that_follows_one_of_unknown_place_is_only_suspected() {
    let found = two_streams(|script, _, [stream, _]| {
        let graph = script.capture(stream, |script| _ = script.call("hipMemsetAsync", &[DEVICE, 0, 512, stream], 10));
        let root = script.root_of(graph);
        script.add_node("hipGraphAddMemcpyNode1D", graph, &[root], &[DEVICE + 4096, DEVICE, 512, DEVICE_TO_DEVICE]);
        script.launch_graph(graph, stream);
    });
    assert_are(found, &[("warning: stream-race", "found by walking edges")]);
}

#[test]
fn the_nodes_of_a_child_graph_race_with_others_unless_an_edge_orders_them() {
    let copies_beside_a_child = |is_ordered: bool| {
        two_streams(|script, _, [stream, _]| {
            let [child, graph] = [0xc000, 0xc800].map(|handle| script.create("hipGraphCreate", &[OUT, 0], handle));
            script.add_node("hipGraphAddMemcpyNode1D", child, &[], &[DEVICE, DEVICE + 1024, 512, DEVICE_TO_DEVICE]);
            let embedded = script.add_node("hipGraphAddChildGraphNode", graph, &[], &[child]);
            let after = Vec::from_iter(is_ordered.then_some(embedded));
            script.add_node("hipGraphAddMemcpyNode1D", graph, &after, &[DEVICE + 4096, DEVICE, 512, DEVICE_TO_DEVICE]);
            script.launch_graph(graph, stream);
        })
    };
    assert_are(copies_beside_a_child(true), &[]);
    assert_are(copies_beside_a_child(false), &[("error: stream-race", "No edge orders the two nodes")]);
}
