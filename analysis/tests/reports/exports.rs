//! Chrome's and the CSV export, read back. Perfetto's and Graphviz's own readers check theirs in `host_exports.rs`.

use hiptape_analysis::export::Format;
use hiptape_analysis::report::{Form, dump, info, stats};
use hiptape_formats::text::printable;
use hiptape_test_support::printed::{chrome_events, exported, text};
use hiptape_test_support::traces::{self, HOSTILE_NAME, open};
use serde_json::{Value, json};

#[test]
fn chrome_ties_each_kernel_to_its_call_and_gives_queued_work_no_duration() {
    let events = chrome_events(traces::training);
    let find = |test: &dyn Fn(&Value) -> bool| events.iter().find(|event| test(event)).unwrap();
    let gemm = find(&|event| event["name"] == "gemm");
    assert_eq!(gemm["dur"], 120.0);
    assert_eq!(find(&|event| event["ph"] == "M" && event["tid"] == gemm["tid"])["args"]["name"], "GPU 0 stream 1");
    let arrival = find(&|event| event["ph"] == "f" && event["ts"] == gemm["ts"]);
    let departure = find(&|event| event["ph"] == "s" && event["id"] == arrival["id"]);
    assert_eq!(find(&|event| event["ph"] == "X" && event["ts"] == departure["ts"])["args"]["seq"], "9");
    assert_eq!(find(&|event| event["ph"] == "i")["name"], "norm");
}

#[test]
fn csv_has_a_row_for_each_call_and_work_that_passes() {
    insta::assert_snapshot!(exported(traces::training, "stream:2", Format::Csv));
}

#[test]
fn a_hostile_name_stays_text() {
    let name = printable(HOSTILE_NAME);
    assert!(chrome_events(traces::hostile).iter().any(|event| event["name"] == json!(name)));
    let table = exported(traces::hostile, "", Format::Csv);
    let rows: Vec<_> = csv::Reader::from_reader(table.as_bytes()).into_records().map(Result::unwrap).collect();
    assert_eq!(rows[1][2].replace('\'', ""), name.replace('\'', ""));
    let mut cells = rows.iter().flatten().flat_map(|cell| cell.split(';'));
    assert!(!cells.any(|cell| cell.starts_with(['=', '+', '-', '@'])), "{table}");

    let (_folder, source) = open(traces::hostile);
    let reports = [Form::Text, Form::Json].map(|form| {
        text(|out| {
            dump::write(out, &source, &Default::default(), form).unwrap();
            stats::write(out, &source, &Default::default(), Default::default(), form).unwrap();
            info::write(out, &source, form).unwrap();
        })
    });
    for output in
        reports.into_iter().chain([Format::Chrome, Format::Csv].map(|format| exported(traces::hostile, "", format)))
    {
        assert!(output.contains("=cmd|") && output.lines().all(|line| printable(line) == line), "{output:?}");
    }
}
