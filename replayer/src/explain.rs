//! Traces a difference back to its cause: for bytes, the copy that fetched them, their buffer, and its last kernel.

use crate::report::{ByteDifference, Difference};
use crate::schedule::walk;
use anyhow::{Context, Result};
use hiptape_formats::api::{Action, Region, Transfer};
use hiptape_formats::bytes::word;
use hiptape_formats::ids::{ProcessId, Seq};
use hiptape_formats::state::Allocation;
use hiptape_formats::text::demangle;
use hiptape_formats::trace::{Call, Content, Symbol, SymbolKind, Trace};
use std::collections::HashMap;

pub fn explain(trace: &Trace, process: ProcessId, mut difference: Difference) -> Result<Difference> {
    if let Some(bytes) = &mut difference.bytes {
        difference.seq = locate(trace, process, difference.seq, bytes)?;
    }
    difference.call = with_call(trace, difference.seq, |call| trace.model[call.function].name.clone())?;
    Ok(difference)
}

/// Why a GPU fault that the recording did not have may be the replay's own doing, if there is a reason. Some GPUs can
/// reach any host memory, and other APIs allocate device memory too.
pub fn excuse_fault(trace: &Trace, process: ProcessId, fault: Seq) -> Result<Option<String>> {
    let mut excuse = None;
    let is_variable = |pointer: u64| {
        let mut managed = trace.facts.codes.values().flat_map(|code| &code.managed);
        managed.any(|variable| pointer.wrapping_sub(variable.address) < variable.size)
    };
    walk(trace, process, |follower, entry, _| {
        let (call, allocations) = (entry.call(), &follower.state.allocations);
        let symbol = call.inputs.any_symbol().and_then(|id| trace.facts.symbols.get(&id));
        for block in call.inputs.iter() {
            if let (
                Content::KernelArgs(bytes),
                Some(Symbol { kind: SymbolKind::Kernel { args: Some(args) }, name, .. }),
            ) = (block.content, symbol)
            {
                let mut pointers =
                    args.iter().filter(|arg| arg.is_pointer()).filter_map(|arg| bytes.get(arg.range())).map(word);
                if let Some(pointer) = pointers.find(|&pointer| {
                    pointer != 0 && allocations.find(allocations.unalias(pointer)).is_none() && !is_variable(pointer)
                }) {
                    excuse = Some(format!(
                        "{} (call {}) was handed {pointer:#x}, which lies in no allocation that the trace holds",
                        demangle(name),
                        call.seq
                    ));
                }
            }
        }
        call.seq != fault
    })?;
    Ok(excuse)
}

pub fn with_call<T>(trace: &Trace, seq: Seq, read: impl FnOnce(Call) -> T) -> Result<T> {
    let chunk = trace.read_chunk(trace.chunk_of(seq).context("the trace has changed")?)?;
    chunk.get(seq).map(read).context("the trace has changed")
}

pub fn symbol_name(trace: &Trace, call: &Call) -> Option<String> {
    Some(demangle(&trace.facts.symbols.get(&call.inputs.any_symbol()?)?.name).into())
}

/// Fills in `bytes`, which were compared at `seen`. Returns the call that fetched them.
fn locate(trace: &Trace, process: ProcessId, seen: Seq, bytes: &mut ByteDifference) -> Result<Seq> {
    let address = bytes.host_address;
    // For each call that describes a launch, the allocations in its arguments.
    let mut handed: HashMap<Seq, Vec<u64>> = HashMap::new();
    // For each allocation, the last call that ran a kernel on it, and the call that described that kernel.
    let mut last_kernels: HashMap<u64, (Seq, Seq)> = HashMap::new();
    let (mut fetched_by, mut kernel, mut symbol_copy) = (seen, None, None);
    walk(trace, process, |follower, entry, steps| {
        let (call, allocations) = (entry.call(), &follower.state.allocations);
        let mut place = |source: Option<&Allocation>, at: u64, last_kernels: &HashMap<_, _>| {
            bytes.buffer = source.map_or("an array or a variable".into(), Allocation::to_string);
            bytes.buffer_offset = at.wrapping_sub(source.map_or(0, |source| source.address));
            kernel = source.and_then(|source| last_kernels.get(&source.address).copied());
        };
        for block in call.inputs.iter() {
            if let Content::KernelArgs(args) = block.content {
                handed.entry(call.seq).or_default().extend(
                    args.windows(8).filter_map(|bytes| allocations.find(word(bytes))).map(|found| found.address),
                );
            }
        }
        for step in steps {
            follower.for_each_running(step, &call, &mut |action, described_by| match action {
                Action::Launches { .. } => {
                    last_kernels.extend(
                        handed.get(&described_by).into_iter().flatten().map(|&start| (start, (call.seq, described_by))),
                    );
                    // Kernels write to host memory with no copy.
                    if let Some(shared) = allocations
                        .find(address)
                        .filter(|found| last_kernels.get(&found.address) == Some(&(call.seq, described_by)))
                    {
                        place(Some(shared), address, &last_kernels);
                        (fetched_by, symbol_copy, bytes.offset) = (seen, None, address - shared.address);
                    }
                }
                Action::Copies(transfer) => {
                    if let Some((offset, source)) = source_of(&transfer, address) {
                        place(allocations.find(source), source, &last_kernels);
                        (fetched_by, symbol_copy, bytes.offset) =
                            (call.seq, (transfer.src.base == 0).then_some(described_by), offset);
                    }
                }
                _ => {}
            });
        }
        if steps.iter().all(|step| step.runs()) {
            handed.remove(&call.seq);
        }
        call.seq != seen
    })?;
    if let Some(name) =
        symbol_copy.map(|seq| with_call(trace, seq, |call| symbol_name(trace, &call))).transpose()?.flatten()
    {
        bytes.buffer = name;
    }
    if bytes.buffer.is_empty() {
        (bytes.buffer, bytes.buffer_offset) = ("host memory".into(), address);
    }
    if let Some((seq, described_by)) = kernel {
        (bytes.last_kernel_seq, bytes.last_kernel) =
            (Some(seq), with_call(trace, described_by, |call| symbol_name(trace, &call))?);
    }
    Ok(fetched_by)
}

/// If a copy writes to `address`: how far into the copy that is, and where the byte comes from.
fn source_of(transfer: &Transfer, address: u64) -> Option<(u64, u64)> {
    let before = |region: &Region| {
        let mut passed = 0;
        region.runs().map(move |run| {
            passed += run.end - run.start;
            (passed - (run.end - run.start), run)
        })
    };
    (transfer.dst.base != 0 && transfer.dst.span().contains(&address)).then_some(())?;
    let offset = before(&transfer.dst)
        .find(|(_, run)| run.contains(&address))
        .map(|(passed, run)| passed + (address - run.start))?;
    let (passed, run) = before(&transfer.src).find(|(passed, run)| offset < passed + (run.end - run.start))?;
    Some((offset, run.start + (offset - passed)))
}
