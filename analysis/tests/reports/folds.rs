//! What `stats` and `doctor` fold away, and what they must not.

use hiptape_analysis::doctor::{HANG_AFTER_NS, report::Diagnosis};
use hiptape_analysis::report::{Form, stats};
use hiptape_test_support::printed::text;
use hiptape_test_support::traces::{open, with_a_library};

#[test]
fn the_text_of_stats_folds_and_its_json_does_not() {
    let (_folder, source) = open(|path| with_a_library(path, |_| {}));
    let print = |unfolds, form| {
        text(|out| stats::write(out, &source, &Default::default(), stats::Request { by: None, unfolds }, form))
    };
    let errors = |text: &str| {
        let row = text.lines().find(|line| line.ends_with("hipModuleGetFunction")).unwrap();
        row.split_whitespace().nth(3).unwrap().to_owned()
    };
    let (folded, all) = (print(false, Form::Text), print(true, Form::Text));
    assert_eq!((errors(&folded), errors(&all)), ("0".into(), "2".into()));
    assert!(folded.contains("Left out: 300 registrations and 2 handled failures"), "{folded}");
    assert!(folded.contains("  miopenOpTensor\n") && !folded.contains("Cijk") && !folded.contains("__hipRegister"));
    assert!(all.contains("_AMAS0_ASE\n") && all.contains("__hipRegisterFunction"), "{all}");
    let json: serde_json::Value = serde_json::from_str(&print(false, Form::Json)).unwrap();
    let row = |name: &str| json["functions"].as_array().unwrap().iter().find(|row| row["name"] == name).unwrap();
    assert_eq!([&row("hipModuleGetFunction")["errors"], &row("hipModuleGetFunction")["handled"]], [2, 2]);
    assert_eq!(row("__hipRegisterFunction")["count"], 300);
}

#[test]
fn what_a_library_keeps_is_folded_unless_it_piles_up() {
    let messages = |events: u64| {
        let (_folder, source) = open(|path| {
            with_a_library(path, |script| {
                script.caller.0 = 1;
                for event in 1..=events {
                    script.create("hipEventCreate", &[hiptape_test_support::script::OUT], event << 8);
                }
            })
        });
        let diagnosis = Diagnosis::of(&source, HANG_AFTER_NS, None).unwrap();
        [diagnosis.findings, diagnosis.folded]
            .map(|list| Vec::from_iter(list.into_iter().map(|it| it.message)).join(" "))
    };
    let workspace = "Never freed: 32 MiB in 1 allocation. Libraries keep these.";
    assert_eq!(messages(2), ["".into(), format!("{workspace} Never destroyed: 2 events. Libraries keep these.")]);
    assert_eq!(messages(40), ["Never destroyed: 40 events.", workspace]);
}
