//! Memory and handles that are gone, and what only looks so.

use crate::*;
use hiptape_formats::ids::{ProcessId, SymbolId};
use hiptape_formats::trace::{Content, Device, Fact};
use hiptape_test_support::script::*;

const USE_AFTER_FREE: &str = "error: use-after-free";
const SUSPECTED: &str = "warning: use-after-free";

#[test]
fn an_address_that_another_thread_is_given_while_it_is_being_freed_is_alive() {
    let found = findings(|script| {
        let kernel = script.kernel("_Z5scalePffi");
        script.malloc(DEVICE, 4096);
        script.thread = 1;
        let malloc = script.enter("hipMalloc", &[OUT, 64]);
        script.thread = 0;
        script.call("hipMemset", &[DEVICE, 0, 4096], 100);
        script.free(DEVICE);
        script.outputs.push(OUT, Content::Pointee(&bytes(&[DEVICE])));
        script.leave(malloc, 100, 0);
        script.launch(kernel, DEVICE, 0);
        script.free(DEVICE);
    });
    assert_are(found, &[]);
}

#[test]
fn what_a_smaller_allocation_leaves_of_a_freed_one_is_still_freed() {
    let found = findings(|script| {
        let kernel = script.kernel("_Z5scalePffi");
        script.malloc(DEVICE, 1 << 20);
        script.free(DEVICE);
        script.malloc(DEVICE, 100);
        script.launch(kernel, DEVICE + 99, 0);
        (0..3).for_each(|_| _ = script.launch(kernel, DEVICE + 4096, 0));
    });
    assert_are(found, &[(USE_AFTER_FREE, "dev1+4096 as argument 1, which hipFree (#1) had freed. (3 times)")]);
}

#[test]
fn a_pointer_that_may_mean_the_end_of_its_neighbour_is_only_suspected() {
    let found = findings(|script| {
        let kernel = script.kernel("_Z5scalePffi");
        script.malloc(DEVICE, 4096);
        script.malloc(DEVICE + 4096, 4096);
        script.free(DEVICE + 4096);
        script.launch(kernel, DEVICE + 4096, 0);
    });
    assert_are(found, &[(SUSPECTED, "the end of the allocation just below")]);
}

#[test]
fn host_memory_may_take_the_place_of_freed_device_memory() {
    let found = findings(|script| {
        let (old, live) = (script.malloc(DEVICE, 1 << 20), script.malloc(DEVICE + (1 << 30), 64));
        script.free(old);
        script.call("hipMemcpy", &[live, old, 64, HOST_TO_DEVICE], 100);
        script.call("hipMemcpy", &[old + 16, live, 64, 4], 100);
        script.call("hipHostRegister", &[HOST, 64, 0], 100);
        script.call("hipMemcpy", &[HOST + 32, live, 64, DEVICE_TO_HOST], 100);
        script.call("hipHostUnregister", &[HOST], 100);
        script.call("hipMemcpy", &[HOST, live, 64, DEVICE_TO_HOST], 100);
    });
    assert_are(found, &[]);
}

#[test]
fn a_kernel_that_can_reach_host_memory_is_only_suspected_and_its_range_is_named() {
    let found = findings(|script| {
        let devices = vec![Device { target: "gfx942:xnack+".into(), ..Device::default() }];
        script.writer.fact(Fact::Devices { process: ProcessId(0), devices });
        let kernel = script.kernel("_Z5scalePffi");
        script.malloc(DEVICE, 64);
        script.free(DEVICE);
        script.inputs.push(HOST, Content::Pointee(b"step 3"));
        script.call("roctxRangePushA", &[HOST], 10);
        script.launch(kernel, DEVICE + 16, 0);
    });
    assert_eq!(found[0].details, ["In the roctx range step 3."]);
    assert_are(found, &[(SUSPECTED, "ordinary host memory")]);
}

#[test]
fn a_graph_is_checked_however_long_ago_its_memory_was_freed() {
    let found = findings(|script| {
        let kernel = script.kernel("_Z5scalePffi");
        script.malloc(DEVICE, 64);
        let exec = script.graph(kernel, DEVICE, 0xd000);
        script.free(DEVICE);
        for index in 0..17_000 {
            script.malloc(DEVICE, 64);
            if index % 4 == 0 {
                let other = script.graph(kernel, DEVICE, 0xe000);
                script.call("hipGraphExecDestroy", &[other], 100);
            }
            script.free(DEVICE);
        }
        script.call("hipGraphLaunch", &[exec, 0], 100);
    });
    assert_are(
        found,
        &[(USE_AFTER_FREE, "kernel scale (#2) was handed dev1 as argument 1, which hipFree (#5) had freed")],
    );
}

#[test]
fn a_graph_is_only_suspected_after_an_edit_that_cannot_be_placed() {
    let launched_after = |edits: bool| {
        findings(|script| {
            let (kernel, stream) = (script.kernel("_Z5scalePffi"), script.stream(0x1000, NON_BLOCKING));
            let [old, new] = [DEVICE, DEVICE + (1 << 30)].map(|address| script.malloc(address, 64));
            let graph = script.capture(stream, |script| _ = script.launch(kernel, old, stream));
            let root = script.root_of(graph);
            if edits {
                script.pass_node_params(kernel, new, 4);
                script.call("hipGraphKernelNodeSetParams", &[root, PARAMS], 100);
            }
            script.free(old);
            script.launch_graph(graph, stream);
        })
    };
    assert_are(launched_after(false), &[(USE_AFTER_FREE, "was handed dev1")]);
    assert_are(launched_after(true), &[(SUSPECTED, "found by walking edges")]);
}

#[test]
fn unmapped_memory_is_gone_until_it_is_mapped_again() {
    let launched_after = |maps_again: bool| {
        findings(|script| {
            let kernel = script.kernel("_Z5scalePffi");
            script.create("hipMemAddressReserve", &[OUT, 1 << 30], DEVICE);
            script.call("hipMemMap", &[DEVICE, 2 << 20, 0, 0x500], 100);
            let exec = script.graph(kernel, DEVICE + (1 << 20), 0xd000);
            script.call("hipMemUnmap", &[DEVICE + (1 << 20), 1 << 20], 100);
            script.launch(kernel, DEVICE, 0);
            if maps_again {
                script.call("hipMemMap", &[DEVICE + (1 << 20), 1 << 20, 0, 0x600], 100);
            }
            script.call("hipGraphLaunch", &[exec, 0], 100);
        })
    };
    assert_are(
        launched_after(false),
        &[(SUSPECTED, "reserved1+1048576 as argument 1, which hipMemUnmap (#6) had unmapped")],
    );
    assert_are(launched_after(true), &[]);
}

#[test]
fn arguments_that_were_set_up_one_by_one_are_checked() {
    let found = findings(|script| {
        let kernel = script.kernel("_Z5scalePffi");
        script.malloc(DEVICE, 64);
        script.free(DEVICE);
        script.inputs.push(IN, Content::KernelArgs(&bytes(&[DEVICE])));
        script.call("hipSetupArgument", &[IN, 8, 0], 100);
        script.inputs.push(kernel, Content::Symbol(SymbolId(0)));
        script.call("hipLaunchByPtr", &[kernel], 100);
    });
    assert_are(found, &[(USE_AFTER_FREE, "kernel scale (#3) was handed dev1")]);
}

#[test]
fn a_handle_that_is_handed_out_again_is_alive() {
    let found = findings(|script| {
        for _ in 0..2 {
            let stream = script.stream(0x1000, 0);
            script.call("hipStreamSynchronize", &[stream], 100);
            script.call("hipStreamDestroy", &[stream], 100);
        }
        script.fail("hipStreamQuery", &[0x1000], 709);
    });
    assert_are(found, &[("error: destroyed-handle", "(#6) uses stream2, which hipStreamDestroy (#5) had destroyed")]);
}

#[test]
fn a_kernel_goes_with_its_module() {
    let found = findings(|script| {
        for _ in 0..2 {
            let module = script.create("hipModuleLoadData", &[OUT, HOST], 0x1000);
            let kernel = script.create("hipModuleGetFunction", &[OUT, module, IN], 0x2000);
            script.call("hipModuleLaunchKernel", &[kernel], 100);
            script.call("hipModuleUnload", &[module], 100);
        }
        script.enter("hipModuleLaunchKernel", &[0x2000]);
    });
    assert_are(found, &[("error: destroyed-handle", "hipModuleUnload (#7) had unloaded"), ("note: hang", "")]);
}

#[test]
fn names_from_the_trace_stay_text() {
    let found = findings(|script| {
        let kernel = script.kernel("evil\x1b[2J\n");
        script.malloc(DEVICE, 64);
        script.free(DEVICE);
        script.launch(kernel, DEVICE, 0);
    });
    assert!(found[0].message.contains("evil") && !found[0].message.contains(char::is_control), "{found:?}");
}

#[test]
fn a_stream_of_hips_own_can_lie_where_a_destroyed_one_did() {
    let found = findings(|script| {
        let stream = script.stream(0x1000, NON_BLOCKING);
        script.call("hipStreamDestroy", &[stream], 100);
        let outer = script.enter("hipDeviceSynchronize", &[]);
        script.depth = 1;
        script.call("hipStreamSynchronize", &[stream], 100);
        script.leave(outer, 100, 0);
    });
    assert_are(found, &[]);
}

#[test]
fn a_librarys_kernel_ends_with_it_until_its_handle_is_handed_out_again() {
    let launches_after = |reload: fn(&mut Script)| {
        findings(|script| {
            let library = script.create("hipLibraryLoadData", &[OUT, HOST], 0x1000);
            let kernel = script.create("hipLibraryGetKernel", &[OUT, library, IN], 0x2000);
            script.call("hipLibraryUnload", &[library], 100);
            reload(script);
            script.call("hipModuleLaunchKernel", &[kernel], 100);
        })
    };
    assert_are(launches_after(|_| {}), &[("error: destroyed-handle", "hipLibraryUnload (#2) had unloaded")]);
    assert_are(launches_after(|script| _ = script.create("hipGetFuncBySymbol", &[OUT, HOST], 0x2000)), &[]);
}

#[test]
fn a_slow_allocation_outlives_one_that_another_thread_made_and_freed_meanwhile() {
    for (offset, frees) in [(0, false), (4096, false), (0, true)] {
        let found = findings(|script| {
            let slow = script.enter("hipMalloc", &[OUT, 256]);
            script.thread = 1;
            for _ in 0..2 {
                let brief = script.malloc(DEVICE, 8192);
                script.free(brief);
            }
            script.thread = 0;
            script.outputs.push(OUT, Content::Pointee(&(DEVICE + offset).to_le_bytes()));
            script.leave(slow, 100, 0);
            if frees {
                script.free(DEVICE);
            }
            script.call("hipMemset", &[DEVICE + offset, 0, 256], 100);
        });
        assert_are(found, if frees { &[(USE_AFTER_FREE, "at dev1,")] } else { &[] });
    }
}
