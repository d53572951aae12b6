//! The program's own line and its ranges, wherever a call is named.

use hiptape_analysis::doctor::HANG_AFTER_NS;
use hiptape_analysis::doctor::report::Diagnosis;
use hiptape_analysis::export::Format;
use hiptape_analysis::filter::Filter;
use hiptape_analysis::report::{Form, dump};
use hiptape_test_support::printed::{chrome_events, dumped, exported, objects, text};
use hiptape_test_support::traces::{open, with_lines};
use serde_json::{Value, json};

fn places(filter: &str) -> Vec<String> {
    let calls = dumped(&open(with_lines).1, filter);
    calls.iter().map(|call| format!("{} {}", call["name"].as_str().unwrap(), call["where"].as_str().unwrap())).collect()
}

#[test]
fn dump_gives_the_innermost_own_line_and_the_ranges() {
    let (_folder, source) = open(with_lines);
    let launch = &dumped(&source, "hipLaunchKernel")[0];
    assert_eq!([&launch["where"], &launch["ranges"]], [&json!("/home/ada/train.py:21"), &json!(["step 7", "forward"])]);
    let push = &dumped(&source, "roctxRangePush")[0];
    assert_eq!([&push["where"], &push["ranges"]], [&Value::Null, &json!([])]);
    let lines = text(|out| dump::write(out, &source, &Filter::default(), Form::Text));
    assert!(lines.contains("> at train.py:21 in forward, range \"step 7 > forward\"\n"), "{lines}");
}

#[test]
fn a_call_inside_another_has_its_line() {
    assert_eq!(places("depth:1"), ["hipMemcpyAsync /home/ada/train.py:210"]);
}

#[test]
fn a_node_has_the_line_that_captured_it() {
    let launch = &dumped(&open(with_lines).1, "hipGraphLaunch")[0];
    assert_eq!([&launch["where"], &launch["work"][0]["where"]], ["/home/ada/train.py:40", "/home/ada/pretrain.py:21"]);
    assert_eq!(places("where:pretrain.py:21").last().unwrap(), "hipGraphLaunch /home/ada/train.py:40");
}

#[test]
fn a_filter_takes_a_file_and_its_lines() {
    for filter in ["where:train.py:21", "WHERE: ./Train.py:21", "where:/home/ada/train.py:21", "where:t*.py:20..22"] {
        assert_eq!(places(filter), ["hipLaunchKernel /home/ada/train.py:21"], "{filter}");
    }
    assert_eq!(places("where:pretrain").len(), 2);
    assert_eq!(places("where:train.py:5,train.py:30").len(), 2);
    assert!(places("where:core.py").is_empty());
    assert!("where:train.py:x".parse::<Filter>().unwrap_err().to_string().contains("expected a number"));
}

#[test]
fn each_call_of_a_finding_has_its_own_line_and_ranges() {
    let (_folder, source) = open(with_lines);
    let diagnosis = Diagnosis::of(&source, HANG_AFTER_NS, None).unwrap();
    let finding = &objects(&text(|out| diagnosis.write(out, &source, Form::Json)))[0];
    let mut calls: Vec<_> = finding["calls"].as_array().unwrap().iter().collect();
    calls.sort_by_key(|call| call["seq"].as_u64());
    assert_eq!(
        Value::from_iter(calls.iter().map(|call| json!([call["where"], call["ranges"]]))),
        json!([
            ["/home/ada/train.py:5", []],
            ["/home/ada/train.py:30", ["step 7"]],
            ["/home/ada/train.py:21", ["step 7", "forward"]],
        ])
    );
}

#[test]
fn the_exports_have_them() {
    let csv = exported(with_lines, "hipLaunchKernel range:forward", Format::Csv);
    assert!(csv.lines().skip(1).all(|row| row.ends_with(",/home/ada/train.py:21,step 7 > forward")), "{csv}");
    let events = chrome_events(with_lines);
    let args = &events.iter().find(|event| event["name"] == "hipLaunchKernel").unwrap()["args"];
    assert_eq!([&args["where"], &args["ranges"]], ["/home/ada/train.py:21", "step 7 > forward"]);
}
