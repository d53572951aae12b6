//! Rewrites a trace so that its replay must not match, which shows that the checker can fail.

use hiptape_formats::rewrite::{Draft, Rewriter};
use hiptape_formats::trace::*;
use std::fs::File;
use std::path::Path;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mutation {
    DropFirstLaunch,
    ChangeFirstUpload,
    NullFirstUpload,
    DropFirstStream,
    /// What a call that failed wrote through a pointer.
    ChangeOutputOfFailure,
    DropExport,
    MoveToUnknownGpu,
    CallFromRccl,
    ChangeFirstReceived,
}

/// Returns whether a call was mutated.
pub fn mutate(source: &Path, target: &Path, mutation: Mutation) -> bool {
    let trace = Trace::open(source).unwrap();
    let mut facts = trace.facts.clone();
    match mutation {
        Mutation::MoveToUnknownGpu => {
            facts.codes.values_mut().for_each(|code| code.targets = vec!["gfx803".into()]);
            facts.processes[0].devices[0].target = "gfx803".into();
        }
        Mutation::CallFromRccl => facts.callers[0] = "/opt/rocm/lib/librccl.so.1".into(),
        _ => {}
    }
    let mut copy = Rewriter::new(&trace, File::create(target).unwrap(), &trace.header, &facts).unwrap();
    let mut is_done = false;
    let each_call = |call: Call| {
        let mutated = if is_done { None } else { mutated(&trace, call, mutation) };
        is_done |= mutated.is_some();
        copy.copy(mutated.as_ref().map_or(call, Draft::view)).map(drop)
    };
    trace.for_each_call(each_call).unwrap();
    copy.finish().unwrap();
    is_done
}

fn mutated(trace: &Trace, call: Call, mutation: Mutation) -> Option<Draft> {
    let function = &trace.model[call.function];
    let succeeded = call.status(function) == Some(0);
    let launches = call.inputs.any_symbol().is_some()
        && call.inputs.iter().any(|block| matches!(block.content, Content::KernelArgs(_)));
    // The call becomes one that does nothing, and keeps its blocks of host memory.
    let dropped =
        || Draft { function: trace.model.function_named("hipInit").unwrap(), args: vec![0; 8], ..call.into() };
    match mutation {
        Mutation::DropFirstLaunch => (succeeded && launches).then(dropped),
        Mutation::DropExport => (succeeded && function.name == "hipIpcGetMemHandle").then(dropped),
        Mutation::DropFirstStream => function.name.starts_with("hipStreamCreate").then(dropped),
        Mutation::ChangeFirstReceived if function.name != hiptape_formats::api::COLLECTIVE_BYTES => None,
        Mutation::ChangeFirstUpload | Mutation::NullFirstUpload | Mutation::ChangeFirstReceived
            if succeeded || !function.returns_status =>
        {
            let mut blocks = call.inputs.iter().chain(call.outputs().iter());
            let upload = blocks.find(|block| matches!(block.content, Content::Upload(_)))?;
            let bytes = trace.blobs().read(upload.content.data()?).unwrap();
            let changed: Vec<_> = bytes
                .iter()
                .map(|byte| if mutation == Mutation::NullFirstUpload { 0 } else { byte.wrapping_add(1) })
                .collect();
            Some(replaced(call, upload, Content::Upload(Data::inline(&changed))))
        }
        Mutation::ChangeOutputOfFailure if !succeeded => call.outputs().iter().find_map(|block| {
            let Content::Pointee(bytes) = block.content else { return None };
            (call.inputs.pointee(block.address) != Some(bytes)).then_some(())?;
            let changed: Vec<_> = bytes.iter().map(|byte| byte ^ 1).collect();
            Some(replaced(call, block, Content::Pointee(&changed)))
        }),
        _ => None,
    }
}

fn replaced(call: Call, old: Block, new: Content) -> Draft {
    let mut draft = Draft::from(call);
    draft.edit_blocks(|block, out| out.push(block.address, if block == old { new } else { block.content }));
    draft
}
