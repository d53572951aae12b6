//! The doctor on scripted traces: what real programs cannot be made to do on demand. tests/rocm/doctor has the rest.

mod endings;
mod growth;
mod lifetimes;
mod order;
mod probes;
#[allow(dead_code, reason = "the viewer's tests use the rest")]
#[path = "../viewer/script.rs"]
mod script;

use hiptape_analysis::doctor::report::Diagnosis;
use hiptape_analysis::doctor::{Finding, HANG_AFTER_NS, Kind};
use hiptape_analysis::source::Source;
use hiptape_formats::trace::Outcome;
use script::{IN, OUT, Script};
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
    findings.into_iter().filter(|finding| finding.kind != Kind::Leak).collect()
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

impl Script {
    fn malloc(&mut self, address: u64, size: u64) -> u64 {
        self.create("hipMalloc", &[OUT, size], address)
    }

    fn free(&mut self, address: u64) {
        self.call("hipFree", &[address], 100);
    }

    fn stream(&mut self, handle: u64, flags: u64) -> u64 {
        self.create("hipStreamCreateWithFlags", &[OUT, flags], handle)
    }

    fn capture(&mut self, stream: u64, work: impl FnOnce(&mut Self)) -> u64 {
        self.call("hipStreamBeginCapture", &[stream], 100);
        work(self);
        self.create("hipStreamEndCapture", &[stream, OUT], 0xc000)
    }

    fn root_of(&mut self, graph: u64) -> u64 {
        self.create("hipGraphGetRootNodes", &[graph, OUT, IN], 0xc100)
    }

    fn launch_graph(&mut self, graph: u64, stream: u64) {
        let exec = self.create("hipGraphInstantiate", &[OUT, graph], 0xd000);
        self.call("hipGraphLaunch", &[exec, stream], 100);
    }

    /// An executable graph of one kernel.
    fn graph(&mut self, kernel: u64, pointer: u64, handle: u64) -> u64 {
        let graph = self.create("hipGraphCreate", &[OUT, 0], 0xc000);
        self.kernel_node(graph, &[], kernel, pointer);
        self.create("hipGraphInstantiate", &[OUT, graph], handle);
        self.call("hipGraphDestroy", &[graph], 100);
        handle
    }
}
