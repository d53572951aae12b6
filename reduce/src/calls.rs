//! Ways to pick a trace's calls, and what one does.

use anyhow::{Context, Result};
use hiptape_formats::api::{Action, Library, Role};
use hiptape_formats::ids::Seq;
use hiptape_formats::rewrite::Draft;
use hiptape_formats::status::is_gpu_fault;
use hiptape_formats::trace::{Call, Trace};
use hiptape_state::pointers;
use std::ops::Range;

/// Visits the calls in a range, and reads no chunk outside it.
pub(super) fn for_each_in(trace: &Trace, seqs: Range<Seq>, mut visit: impl FnMut(Call) -> Result<()>) -> Result<()> {
    for (index, info) in trace.chunks.iter().enumerate() {
        if info.seqs.start < seqs.end && seqs.start < info.seqs.end {
            trace.read_chunk(index)?.calls().filter(|call| seqs.contains(&call.seq)).try_for_each(&mut visit)?;
        }
    }
    Ok(())
}

/// A call, and then those that it encloses.
pub(super) fn nest(trace: &Trace, seq: Seq) -> Result<Vec<Draft>> {
    let no_such = || format!("there is no call {seq}: the trace has {}, which count from 0", trace.call_count());
    let mut nest: Vec<Draft> = Vec::new();
    for index in trace.chunk_of(seq).with_context(no_such)?..trace.chunks.len() {
        for call in trace.read_chunk(index)?.calls().filter(|call| call.seq >= seq) {
            match nest.first() {
                Some(first) if first.exit.as_ref().is_some_and(|exit| exit.end_ns < call.start_ns) => return Ok(nest),
                Some(first) if first.thread != call.thread => {}
                Some(first) if first.depth >= call.depth => return Ok(nest),
                _ => nest.push(call.into()),
            }
        }
    }
    Ok(nest)
}

/// The status by which a call told that a kernel had failed, if it did.
pub(super) fn fault_status(trace: &Trace, call: &Call) -> Option<u64> {
    let function = &trace.model[call.function];
    call.status(function).filter(|status| function.library == Library::Hip && is_gpu_fault(*status))
}

pub(super) fn actions(trace: &Trace, call: &Call) -> Vec<Action> {
    let (function, mut actions) = (&trace.model[call.function], Vec::new());
    if function.acts {
        trace.model.for_each_action(function, call.args, &call.memory(), &|_| 1, &mut |_, action| actions.push(action));
    }
    actions
}

/// A pointer can lie anywhere among a kernel's arguments.
pub(super) fn addresses(trace: &Trace, call: &Call) -> Vec<u64> {
    let mut addresses: Vec<_> = pointers::in_arguments(call.inputs).map(|(_, address)| address).collect();
    trace.model.for_each_reference(&trace.model[call.function], call.args, &call.inputs, &mut |value, direction| {
        let is_on_device = matches!(value.role(), Role::Scalar(_)) && call.inputs.pointee(value.word()).is_none();
        if matches!(value.role(), Role::Address | Role::Allocation) && direction.is_read() || is_on_device {
            addresses.push(value.word());
        }
    });
    addresses.retain(|address| pointers::is_plausible(*address));
    addresses
}
