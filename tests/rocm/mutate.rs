//! Rewrites a trace so that its replay must not match, which shows that the checker can fail.

use hiptape_formats::ids::{BlobId, ProcessId, Seq};
use hiptape_formats::trace::*;
use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mutation {
    DropFirstLaunch,
    ChangeFirstUpload,
    /// What a call that failed wrote through a pointer.
    ChangeOutputOfFailure,
    DropExport,
    MoveToAnotherGpu,
    CallFromRccl,
}

/// Returns whether a call was mutated.
pub fn mutate(source: &Path, target: &Path, mutation: Mutation) -> bool {
    let trace = Trace::open(source).unwrap();
    let mut copy = Copy {
        writer: Writer::new(File::create(target).unwrap(), &trace.header).unwrap(),
        blobs: trace.blobs(),
        to_do: Some(mutation),
    };
    let mut facts = trace.facts.clone();
    match mutation {
        Mutation::MoveToAnotherGpu => {
            facts.codes.values_mut().for_each(|code| code.targets = vec!["gfx803".into()]);
            facts.processes[0].devices[0].target = "gfx803".into();
        }
        Mutation::CallFromRccl => facts.callers[0] = "/opt/rocm/lib/librccl.so.1".into(),
        _ => {}
    }
    copy.facts(&facts);
    let mut exits: BTreeMap<u64, (Seq, Vec<u8>, BlocksBuf)> = BTreeMap::new();
    let leave_before = |time, exits: &mut BTreeMap<_, _>, writer: &mut Writer<File>| {
        for (end_ns, (seq, result, outputs)) in
            exits.extract_if(..time, |_, _| true).collect::<Vec<(u64, (Seq, Vec<u8>, BlocksBuf))>>()
        {
            writer.leave(seq, &Exit { end_ns, result: &result, outputs: outputs.blocks() });
        }
    };
    let each_call = |call: Call| {
        let launches = call.inputs.any_symbol().is_some()
            && call.inputs.iter().any(|block| matches!(block.content, Content::KernelArgs(_)));
        let succeeded = call.status(&trace.model[call.function]) == Some(0);
        let mut entry = call.entry;
        // The call becomes one that does nothing, and keeps its blocks of host memory.
        let is_dropped = |to_do: &mut Mutation| match to_do {
            Mutation::DropFirstLaunch => launches,
            Mutation::DropExport => trace.model[call.function].name == "hipIpcGetMemHandle",
            _ => false,
        };
        if succeeded && copy.to_do.take_if(is_dropped).is_some() {
            (entry.function, entry.args) = (trace.model.function_named("hipInit").unwrap(), &[0; 8]);
        }
        leave_before(call.start_ns, &mut exits, &mut copy.writer);
        let inputs = copy.blocks(call.inputs, succeeded, false);
        let seq = copy.writer.enter(&Entry { inputs: inputs.blocks(), ..entry })?;
        exits.extend(
            call.exit
                .map(|exit| (exit.end_ns, (seq, exit.result.to_vec(), copy.blocks(exit.outputs, succeeded, true)))),
        );
        Ok(())
    };
    trace.for_each_call(each_call).unwrap();
    leave_before(u64::MAX, &mut exits, &mut copy.writer);
    trace.facts.end.into_iter().for_each(|end| copy.writer.fact(Fact::End(end)));
    copy.writer.flush().unwrap();
    copy.to_do.is_none()
}

struct Copy<'a> {
    writer: Writer<File>,
    blobs: BlobReader<'a>,
    to_do: Option<Mutation>,
}

impl Copy<'_> {
    fn store(&mut self, bytes: &[u8]) -> Vec<BlobId> {
        bytes.chunks(BLOB_SIZE).map(|blob| self.writer.blob(blob).unwrap()).collect()
    }

    fn facts(&mut self, facts: &Facts) {
        for (index, Process { pid, parent_pid, devices, .. }) in facts.processes.iter().cloned().enumerate() {
            self.writer.fact(Fact::Process { pid, parent_pid, command: Vec::new() });
            self.writer.fact(Fact::Devices { process: ProcessId(index as u32), devices });
        }
        facts.threads.iter().for_each(|thread| self.writer.fact(Fact::Thread(thread.clone())));
        facts.callers.iter().for_each(|path| self.writer.fact(Fact::Caller { path: path.clone() }));
        facts.symbols.iter().for_each(|(&id, symbol)| self.writer.fact(Fact::Symbol { id, symbol: symbol.clone() }));
        for (&id, code) in &facts.codes {
            let image = self.blobs.code(code).unwrap();
            let code = Code { blobs: self.store(&image), ..code.clone() };
            self.writer.fact(Fact::Code { id, code });
        }
    }

    fn blocks(&mut self, blocks: Blocks, succeeded: bool, are_outputs: bool) -> BlocksBuf {
        let mut copied = BlocksBuf::new();
        for Block { address, mut content } in blocks.iter() {
            let changes = succeeded
                && matches!(content, Content::Upload(_))
                && self.to_do.take_if(|to_do| *to_do == Mutation::ChangeFirstUpload).is_some();
            let (mut ids, mut changed) = (Vec::new(), Vec::new());
            if let (Content::Pointee(bytes), false, true) = (content, succeeded, are_outputs)
                && self.to_do.take_if(|to_do| *to_do == Mutation::ChangeOutputOfFailure).is_some()
            {
                changed.extend(bytes.iter().map(|byte| byte ^ 1));
                content = Content::Pointee(&changed);
            }
            if let Some(data) = content.data_mut() {
                let bytes: Vec<_> =
                    self.blobs.read(*data).unwrap().iter().map(|byte| byte.wrapping_add(changes.into())).collect();
                ids.extend(self.store(&bytes).iter().flat_map(|id| id.0.to_le_bytes()));
                data.storage = Storage::Blobs(&ids);
            }
            copied.push(address, content);
        }
        copied
    }
}
