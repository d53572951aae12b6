//! Traces that begin at a checkpoint. Those without buffer contents need no replay to make.

use crate::{VERBS, copy_with, run, sample};
use hiptape_formats::ids::CallerId;
use hiptape_formats::trace::{Content, Outcome, Trace};
use hiptape_state::history::History;
use hiptape_test_support::printed::objects;
use hiptape_test_support::ranks::{GATHER, Rank, SECOND, SUM, job, receive, send};
use hiptape_test_support::script::{DEVICE, IN, OUT, PARAMS, Script, bytes};
use std::path::Path;

/// Each round makes, changes and drops things of every kind, and leaves as much alive as the one before.
fn long_job(path: &Path, rounds: u64) {
    let mut script = Script::new(path, &["train"], 0);
    let (kernel, stream, weights) =
        (script.kernel("_Z4stepPffi"), script.stream(0x5000, 0), script.malloc(DEVICE, 4096));
    let graph = script.create("hipGraphCreate", &[OUT, 0], 0xb000);
    let node = script.kernel_node(graph, &[], kernel, weights);
    let [patched, updated] = [0xd000, 0xd100].map(|exec| script.create("hipGraphInstantiate", &[OUT, graph], exec));
    let (event, handle) =
        (script.create("hipEventCreate", &[OUT], 0xe000), script.create("miopenCreate", &[OUT], 0xf000));
    script.label("roctxRangePushA", "epoch", 0);
    for round in 0..rounds {
        script.label("roctxRangePushA", "step", 1);
        let (scratch, side) = (script.malloc(DEVICE + (1 << 20), 256), script.stream(0x6000, 0));
        script.pass_node_params(kernel, weights, round + 1);
        script.call("hipGraphKernelNodeSetParams", &[node, PARAMS], 100);
        script.pass_node_params(kernel, weights, round + 1);
        script.call("hipGraphExecKernelNodeSetParams", &[patched, node, PARAMS], 100);
        let captured = script.capture(stream, |script| _ = script.launch(kernel, weights, stream));
        script.call("hipGraphExecUpdate", &[updated, captured], 100);
        script.call("hipGraphDestroy", &[captured], 100);
        script.call("hipGraphLaunch", &[updated, stream], 100);
        script.call("hipEventRecord", &[event, side], 100);
        script.call("miopenSetStream", &[handle, stream], 100);
        script.inputs.push(IN, Content::Pointee(&bytes(&[round % 2])));
        script.call("hipThreadExchangeStreamCaptureMode", &[IN], 100);
        script.call("hipStreamDestroy", &[side], 100);
        script.free(scratch);
        let pop = script.enter("roctxRangePop", &[]);
        script.returns(pop, "roctxRangePop", 1);
    }
    script.malloc(DEVICE + (2 << 20), 256);
    script.end(Outcome::Exited(0));
}

#[test]
fn the_living_history_grows_with_what_is_alive_and_not_with_the_run() {
    let file = tempfile::NamedTempFile::new().unwrap();
    long_job(file.path(), 1500);
    let (trace, mut history, mut heaviest) = (Trace::open(file.path()).unwrap(), History::default(), 0);
    let followed = trace.for_each_call(|call| {
        history.take(&trace.model, &call);
        heaviest = heaviest.max(history.weight());
        Ok(())
    });
    followed.unwrap();
    assert!(heaviest < 1100, "{heaviest} of {} calls", trace.call_count());
    let setup = history.checkpoint(&trace.model, &trace.facts, Default::default(), CallerId(0)).unwrap();
    let mut names: Vec<_> = setup.calls.iter().map(|call| trace.model[call.function].name.as_str()).collect();
    // Two are alive, and the last that were freed stay known.
    let memory: Vec<_> = names.extract_if(.., |name| ["hipMalloc", "hipFree"].contains(name)).collect();
    assert_eq!(memory.len(), 2 + 2 * 16);
    // The last capture reads the mode that the round before it had set.
    let expected = "hipStreamCreateWithFlags hipGraphCreate hipGraphAddKernelNode hipGraphInstantiate \
        hipGraphInstantiate hipEventCreate miopenCreate roctxRangePushA hipThreadExchangeStreamCaptureMode \
        hipGraphKernelNodeSetParams hipGraphExecKernelNodeSetParams hipStreamBeginCapture hipLaunchKernel \
        hipStreamEndCapture hipGraphExecUpdate hipGraphDestroy miopenSetStream hipThreadExchangeStreamCaptureMode \
        hipDeviceSynchronize hipEventRecord hipDeviceSynchronize hipDeviceSynchronize";
    assert_eq!(names.join(" "), expected);
}

#[test]
fn an_event_whose_handle_has_become_a_streams_is_not_recorded_again() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut script = Script::new(file.path(), &["train"], 0);
    let event = script.create("hipEventCreate", &[OUT], 0xe000);
    script.call("hipEventRecord", &[event, 0], 100);
    script.call("hipEventDestroy", &[event], 100);
    script.stream(event, 0);
    script.end(Outcome::Exited(0));
    let (trace, mut history) = (Trace::open(file.path()).unwrap(), History::default());
    let followed = trace.for_each_call(|call| {
        history.take(&trace.model, &call);
        Ok(())
    });
    followed.unwrap();
    let setup = history.checkpoint(&trace.model, &trace.facts, Default::default(), CallerId(0)).unwrap();
    let names: Vec<_> = setup.calls.iter().map(|call| trace.model[call.function].name.as_str()).collect();
    assert_eq!(names, ["hipStreamCreateWithFlags", "hipDeviceSynchronize"]);
}

/// Makes a trace light, and cuts it at the `index`th call of a function.
fn trim_from(trace: &Path, name: &str, index: usize) {
    let (folder, light) = (trace.parent().unwrap(), trace.with_extension("light"));
    copy_with(trace, &light, |header, _| header.light = true);
    let calls = objects(&run(folder, "dump FILE --json", &light).stdout);
    let seq = &calls.iter().filter(|call| call["name"] == name).nth(index).unwrap()["seq"];
    let ran =
        run(folder, &format!("trim FILE --from {seq} --force -o {}", trace.file_name().unwrap().display()), &light);
    assert_eq!(ran.status, 0, "{ran:#?}");
}

#[test]
fn names_and_open_ranges_stay_those_of_the_whole_run() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("run");
    const ROUNDS: u64 = 100;
    long_job(&path, ROUNDS);
    trim_from(&path, "hipMalloc", ROUNDS as usize);
    let dump = run(folder.path(), "dump FILE --filter !checkpoint", &path).stdout;
    let names = [format!("dev{}", ROUNDS + 1), format!("stream{}", ROUNDS + 1), format!("graph{}", ROUNDS + 1)];
    assert!(names.iter().all(|name| dump.contains(name)) && dump.lines().count() < 20, "{dump}");
    assert!(dump.lines().next().unwrap().contains("epoch > step"), "{dump}");
}

#[test]
fn every_verb_reads_it_and_says_that_it_begins_late() {
    let folder = tempfile::tempdir().unwrap();
    let (folder, path) = (folder.path(), folder.path().join("run"));
    ["run", "other"].iter().for_each(|name| _ = std::fs::copy(sample(), folder.join(name)).unwrap());
    trim_from(&path, "hipLaunchKernel", 2);
    // Without buffers it is no program, and it does not replay.
    for verb in VERBS.iter().filter(|verb| !verb.contains("hip")) {
        let ran = run(folder, verb, &path);
        assert!(ran.status < 2 && ran.stderr.contains("run begins at a checkpoint after"), "{verb}: {ran:#?}");
    }
    let calls = objects(&run(folder, "dump FILE --json", &path).stdout);
    let own = calls.iter().filter(|call| call["checkpoint"] != true).count();
    assert!(own < calls.len());
    assert_eq!(objects(&run(folder, "stats FILE --json", &path).stdout)[0]["calls"], own);
    assert!(!run(folder, "export FILE --format csv", &path).stdout.contains("hipMalloc"));
    copy_with(&sample(), &folder.join("other"), |header, _| header.light = true);
    let ran = run(folder, "diff other FILE", &path);
    assert!(ran.status == 0 && ran.stdout.contains("only the calls from"), "{ran:#?}");
}

/// The errors in a job of three ranks, whose traces begin at their 2nd, 12th and 7th all-reduce.
fn errors_in_rings(plot: impl Fn(Rank)) -> Vec<String> {
    let folder = tempfile::tempdir().unwrap();
    let paths = job(folder.path(), 3, plot);
    paths.iter().zip([1, 11, 6]).for_each(|(path, index)| trim_from(path, "ncclAllReduce", index));
    let findings = objects(&run(folder.path(), "doctor --json FILE rank1.hiptape rank2.hiptape", &paths[0]).stdout);
    findings.iter().filter(|it| it["severity"] != "note").map(|it| it["message"].as_str().unwrap().into()).collect()
}

/// No two steps are alike, so ranks that are lined up wrongly differ.
fn steps(rank: &mut Rank) {
    rank.join_world();
    for count in 1..=15 {
        rank.run(&[hiptape_test_support::ranks::Op { count, ..SUM }]);
        let (next, last) = ((rank.number + 1) % 3, (rank.number + 2) % 3);
        rank.run_until(&[send(next), receive(last)], rank.script.now_ns + SECOND / 1000);
    }
}

#[test]
fn ranks_whose_traces_begin_at_different_collectives_are_lined_up() {
    let healthy = errors_in_rings(|mut rank| {
        steps(&mut rank);
        rank.end(Outcome::Exited(0));
    });
    assert_eq!(healthy, [""; 0]);

    let odd = errors_in_rings(|mut rank| {
        steps(&mut rank);
        rank.hang_in(&[if rank.number == 1 { GATHER } else { SUM }]);
        rank.stop_after(60 * SECOND);
    });
    assert!(odd[0].starts_with("rank 1 came to collective 16 on") && odd[0].contains("all-gather"), "{odd:?}");

    let absent = errors_in_rings(|mut rank| {
        steps(&mut rank);
        if rank.number != 2 {
            rank.hang_in(&[SUM]);
        }
        rank.stop_after(60 * SECOND);
    });
    assert!(absent[0].starts_with("rank 2 never came to collective 16 on"), "{absent:?}");
}
