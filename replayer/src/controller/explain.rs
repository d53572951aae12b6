//! Traces a difference back to its cause: for bytes, the copy that fetched them, their buffer, and its last kernel.

use crate::calls::handed::Handouts;
use crate::calls::lookup::{symbol_name, with_call};
use crate::calls::schedule::walk;
use crate::calls::types::ResultTypes;
use crate::protocol::difference::{ByteDifference, Difference, Excerpt, Numbers};
use anyhow::Result;
use hiptape_formats::api::{Action, MemoryKind, Region, Transfer};
use hiptape_formats::bytes::{signed, word};
use hiptape_formats::ids::{ProcessId, Seq};
use hiptape_formats::operations::Element;
use hiptape_formats::text::demangle;
use hiptape_formats::trace::{Content, Symbol, SymbolKind, Trace};
use hiptape_state::{Allocation, Cursor, Tensor};
use rustc_hash::FxHashMap;
use rustc_hash::FxHashSet;
use std::collections::BTreeSet;

pub fn explain(trace: &Trace, process: ProcessId, mut difference: Difference) -> Result<Difference> {
    if let Some(bytes) = &mut difference.bytes {
        if let Some(excerpt) = bytes.excerpt.take() {
            let types = ResultTypes::of(trace, process, Some(difference.seq))?;
            let number = ResultTypes::around(types.at(excerpt.block, difference.seq), bytes.host_address);
            bytes.numbers = number.and_then(|(start, element)| numbers(&excerpt, start, element));
        }
        difference.seq = locate(trace, process, difference.seq, bytes)?;
    }
    difference.call = with_call(trace, difference.seq, |call| trace.model[call.function].name.clone())?;
    Ok(difference)
}

/// The number that starts at an address, and up to three more.
fn numbers(excerpt: &Excerpt, start: u64, element: Element) -> Option<Numbers> {
    let show = |bytes: &[u8]| match element.name {
        "f64" => format!("{:?}", element.value(bytes)),
        "f32" | "f16" | "bf16" => format!("{:?}", element.value(bytes) as f32),
        _ if element.is_signed_integer() => signed(word(bytes), element.bits.into()).to_string(),
        _ => word(bytes).to_string(),
    };
    let offset = start.checked_sub(excerpt.address)? as usize;
    let list = |bytes: &[u8]| Some(bytes.get(offset..)?.chunks_exact(element.size()).take(4).map(show).collect());
    Some(Numbers {
        element: element.name.into(),
        recorded: list(&excerpt.recorded)?,
        replayed: list(&excerpt.replayed)?,
    })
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

#[derive(Clone)]
struct Launch {
    seq: Seq,
    described_by: Seq,
    /// What it was handed that no earlier call can have written.
    unwritten: Vec<Allocation>,
}

/// Each by its address.
#[derive(Default)]
struct LastKernels {
    by_allocation: FxHashMap<u64, Launch>,
    by_tensor: FxHashMap<u64, Launch>,
}

impl LastKernels {
    fn handed(&self, allocation: &Allocation, tensor: Option<&Tensor>) -> Option<&Launch> {
        let Some(tensor) = tensor else { return self.by_allocation.get(&allocation.address) };
        // An operator's result is announced once its kernels have been launched.
        self.by_tensor.get(&tensor.address).filter(|launch| launch.seq > tensor.made_by || tensor.operator.is_some())
    }
}

/// Fills in `bytes`, which were compared at `seen`. Returns the call that fetched them.
fn locate(trace: &Trace, process: ProcessId, seen: Seq, bytes: &mut ByteDifference) -> Result<Seq> {
    let address = bytes.host_address;
    let (mut handouts, mut written) = (Handouts::default(), FxHashSet::default());
    let (mut last_kernels, mut cursor) = (LastKernels::default(), Cursor::for_tensors(trace, process));
    let (mut fetched_by, mut kernel, mut symbol_copy) = (seen, None, None);
    walk(trace, process, |follower, entry, steps| {
        let (call, allocations) = (entry.call(), &follower.state.allocations);
        // It reads only chunks that this walk has read.
        let state = cursor.as_mut().and_then(|cursor| cursor.before(call.seq).ok());
        let tensor_at = |address| state?.tensors.find(address);
        let mut place = |source: Option<&Allocation>, at: u64, last_kernels: &LastKernels| {
            let (name, start) = match (tensor_at(at), source) {
                (Some(tensor), _) => (tensor.to_string(), tensor.address),
                (None, Some(source)) => (source.to_string(), source.address),
                (None, None) => ("an array or a variable".into(), 0),
            };
            (bytes.buffer, bytes.buffer_offset) = (name, at.wrapping_sub(start));
            kernel = source.and_then(|source| last_kernels.handed(source, tensor_at(at))).cloned();
        };
        let start_of = |address| allocations.find(address).map(|found| found.address);
        handouts.for_each_running(trace, follower, (entry, steps), &mut |action, described_by, handed| {
            match action {
                Action::Launches { .. } => {
                    let found =
                        || handed.iter().filter_map(|it| Some((allocations.find(it.pointer)?, it.is_read_only)));
                    let is_unwritten = |it: &&Allocation| {
                        matches!(it.kind, MemoryKind::Device | MemoryKind::Pool) && !written.contains(&it.address)
                    };
                    let unwritten = found().map(|(it, _)| it).filter(is_unwritten).copied().collect();
                    let launch = Launch { seq: call.seq, described_by, unwritten };
                    last_kernels.by_allocation.extend(found().map(|(it, _)| (it.address, launch.clone())));
                    for pointer in handed.iter().map(|it| it.pointer).filter(|_| state.is_some()) {
                        let start = tensor_at(pointer).map_or(pointer, |tensor| tensor.address);
                        last_kernels.by_tensor.insert(start, launch.clone());
                    }
                    written.extend(found().filter(|(_, is_read_only)| !is_read_only).map(|(it, _)| it.address));
                    // The CPU reads some memory with no copy.
                    if let Some((direct, _)) = found().find(|(it, _)| it.range().contains(&address)) {
                        place(Some(direct), address, &last_kernels);
                        (fetched_by, symbol_copy, bytes.offset) = (seen, None, address - direct.address);
                    }
                }
                Action::Copies(transfer) => {
                    written.extend(start_of(transfer.dst.base));
                    if let Some((offset, source)) = source_of(&transfer, address) {
                        place(allocations.find(source), source, &last_kernels);
                        (fetched_by, symbol_copy, bytes.offset) =
                            (call.seq, (transfer.src.base == 0).then_some(described_by), offset);
                    }
                }
                Action::Fills(region) => written.extend(start_of(region.base)),
                Action::Allocates { address, .. } => {
                    _ = (written.remove(&address), last_kernels.by_allocation.remove(&address))
                }
                _ => {}
            }
        });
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
    if let Some(Launch { seq, described_by, unwritten }) = kernel {
        let names = unwritten.iter().map(Allocation::to_string).filter(|name| *name != bytes.buffer);
        bytes.unwritten_inputs = names.collect::<BTreeSet<_>>().into_iter().collect();
        bytes.last_kernel_described_by = Some(described_by);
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
