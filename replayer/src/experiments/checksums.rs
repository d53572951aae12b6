//! `--checksums`: a copy of the trace that says what each kernel's buffers held after it on this machine.

use super::log;
use super::log::Measure;
use super::results::Results;
use anyhow::Result;
use hiptape_formats::api::Library;
use hiptape_formats::machine::host_name;
use hiptape_formats::rewrite::{Draft, Rewriter};
use hiptape_formats::trace::{Content, Fact, Header, Trace};
use rustc_hash::FxHashMap;
use std::fs::File;

pub fn write(trace: &Trace, results: &Results, out: &File) -> Result<()> {
    // The machine is this one, so that `diff` shows how two of them differ.
    let (header, mut facts) = (Header { host: host_name(), ..trace.header.clone() }, trace.facts.clone());
    let mut logs = FxHashMap::default();
    for log in &results.logs {
        let process = &mut facts.processes[log.process.index()];
        process.devices = log.machine.devices.clone();
        process.versions.insert(Library::Hip, log.machine.hip_version.clone());
        process.environment = log.machine.variables.clone();
        logs.insert(log.process, log::read(&log.path)?.peekable());
    }
    let mut rewriter = Rewriter::new(trace, out, &header, &facts)?;
    rewriter.fact(Fact::Edit { description: "checksums from a replay".into() });
    trace.for_each_call(|call| {
        let mut draft = Draft::from(call);
        draft.retain_blocks(|block| {
            !matches!((block.address, block.content), (_, Content::Checksum(_)) | (0, Content::Symbol(_)))
        });
        if let Some(log) = logs.get_mut(&trace.facts.threads[call.thread.index()].process) {
            while let Some(record) = log.next_if(|record| record.seq <= call.seq) {
                match (record.measure, draft.exit.as_mut().filter(|_| record.seq == call.seq)) {
                    (Measure::Checksum { address, hash, .. }, Some(exit)) => {
                        exit.outputs.push(address, Content::Checksum(hash))
                    }
                    (Measure::Node(kernel), Some(exit)) => exit.outputs.push(0, Content::Symbol(kernel)),
                    _ => {}
                }
            }
        }
        rewriter.copy(draft.view()).map(drop)
    })?;
    rewriter.finish()
}
