use hiptape_analysis::report::{Form, api, dump, info, stats};
use hiptape_formats::trace::{Content, Outcome};
use hiptape_test_support::printed::{dumped, objects, text};
use hiptape_test_support::script::*;
use hiptape_test_support::traces::{self, open};
use serde_json::{Value, json};

#[test]
fn the_text_forms_read_as_before() {
    let (_folder, source) = open(traces::small);
    let printed = text(|out| {
        dump::write(out, &source, &Default::default(), Form::Text).unwrap();
        info::write(out, &source, Form::Text).unwrap();
        stats::write(out, &source, &Default::default(), Default::default(), Form::Text).unwrap();
    });
    // The size is mostly the model's, which grows.
    insta::assert_snapshot!(printed.replace(&hiptape_analysis::units::size(source.trace.size()), "SIZE"));
}

#[test]
fn dump_json_keeps_the_contract() {
    let (_folder, source) = open(traces::small);
    let calls = dumped(&source, "");
    let expected = json!({
        "seq": 1, "pid": 4100, "tid": 4100, "depth": 0, "name": "hipMalloc", "args": {"ptr": "dev1", "size": 4096},
        "result": "hipSuccess", "start_ns": 10_600, "duration_ns": 9000, "caller": "train", "where": null, "ranges": [],
    });
    assert_eq!(calls[1], expected);
    assert_eq!((&calls[4]["kernel"], &calls[4]["depth"]), (&json!("scale(float*, float, int)"), &json!(1)));
    assert_eq!(calls[4]["args"]["args"], json!(["dev1", 0.5, 1024]));
    assert_eq!((&calls[8]["result"], &calls[8]["duration_ns"]), (&Value::Null, &Value::Null));
}

#[test]
fn an_address_freed_during_another_threads_allocation_keeps_both_names() {
    let (_folder, source) = open(|path| {
        let mut script = Script::new(path, &["race"], 0);
        script.create("hipMalloc", &[OUT, 64], DEVICE);
        let second = script.enter("hipMalloc", &[OUT, 64]);
        script.thread = 1;
        script.call("hipFree", &[DEVICE], 100);
        script.outputs.push(OUT, Content::Pointee(&DEVICE.to_le_bytes()));
        script.leave(second, 100, 0);
        script.call("hipFree", &[DEVICE], 100);
        script.end(Outcome::Exited(0));
    });
    let names: Vec<_> = dumped(&source, "").iter().map(|call| call["args"]["ptr"].clone()).collect();
    assert_eq!(names, ["dev1", "dev2", "dev1", "dev2"]);
}

#[test]
fn api_gives_a_reason_for_each_no_and_lists_only_entry_points() {
    let functions = objects(&text(|out| api::write(out, "", Form::Json).unwrap()));
    assert!(functions.contains(&json!({"name": "hipMalloc", "library": "HIP", "replay": "yes"})));
    assert!(functions.iter().all(|function| (function["replay"] == "no") == function["reason"].is_string()));
    assert!(functions.iter().all(|function| function["name"] != "hostFunction"));
}

#[test]
fn a_call_with_the_same_bytes_shows_what_they_mean_now() {
    let (_folder, source) = open(|path| {
        let mut script = Script::new(path, &["app"], 0);
        let kernel = script.kernel("_Z5scalePffi");
        let launch_twice = |script: &mut Script| (0..2).for_each(|_| _ = script.launch(kernel, DEVICE, 0));
        for _ in 0..2 {
            script.malloc(DEVICE, 64);
            launch_twice(&mut script);
            script.free(DEVICE);
            launch_twice(&mut script);
        }
        script.end(Outcome::Exited(0));
    });
    let calls = dumped(&source, "hipLaunchKernel");
    let pointers = Vec::from_iter(calls.iter().map(|call| call["args"]["args"][0].as_str().unwrap()));
    assert_eq!(pointers, ["dev1", "dev1 (freed)", "dev2", "dev2 (freed)"].map(|name| [name; 2]).concat());
}
