//! The doctor on scripted traces: what real programs cannot be made to do on demand. tests/rocm/doctor has the rest.

mod endings;
mod growth;
mod jobs;
mod lifetimes;
mod order;
mod probes;
mod speed;

use hiptape_analysis::doctor::report::Diagnosis;
use hiptape_analysis::doctor::{Finding, HANG_AFTER_NS};
use hiptape_analysis::source::Source;
use hiptape_formats::trace::Outcome;
use hiptape_test_support::script::Script;
use tempfile::NamedTempFile;

const NON_BLOCKING: u64 = 1;
const HOST_TO_DEVICE: u64 = 1;
const DEVICE_TO_HOST: u64 = 2;
const DEVICE_TO_DEVICE: u64 = 3;

fn trace(outcome: Outcome, write: impl FnOnce(&mut Script)) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    let mut script = Script::new(file.path(), &["app"], 0);
    write(&mut script);
    script.end(outcome);
    file
}

/// All but the leaks.
fn findings_after(outcome: Outcome, write: impl FnOnce(&mut Script)) -> Vec<Finding> {
    let source = Source::open(trace(outcome, write).path()).unwrap();
    let findings = Diagnosis::of(&source, HANG_AFTER_NS, None).unwrap().findings;
    findings.into_iter().filter(|finding| finding.kind.name() != "leak").collect()
}

fn findings(write: impl FnOnce(&mut Script)) -> Vec<Finding> {
    findings_after(Outcome::Exited(0), write)
}

/// Each finding's headline must start with the first text and hold the second.
#[track_caller]
fn assert_are(findings: Vec<Finding>, expected: &[(&str, &str)]) {
    let headlines: Vec<_> = findings.iter().map(|finding| finding.headline().to_string()).collect();
    let fits = |(line, (start, part)): (&String, &(&str, &str))| line.starts_with(start) && line.contains(part);
    assert!(headlines.len() == expected.len() && headlines.iter().zip(expected).all(fits), "{headlines:#?}");
}
