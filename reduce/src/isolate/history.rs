//! What the runtime held on the way to the call.

use crate::calls::for_each_in;
use anyhow::Result;
use hiptape_formats::api::{Action, MemoryKind, Model, Role};
use hiptape_formats::ids::{ProcessId, Seq, SymbolId};
use hiptape_formats::rewrite::Draft;
use hiptape_formats::trace::{Call, Trace};
use hiptape_state::{Allocation, State, Step, Walk};
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, BTreeSet};

/// Visits a process's calls up to `last`, each before the state takes it in. One that HIP made itself has no steps.
pub(super) fn walk(
    trace: &Trace,
    process: ProcessId,
    last: Seq,
    mut visit: impl FnMut(&Call, &State, Option<&[Step]>),
) -> Result<()> {
    let mut walk = Walk::default();
    for_each_in(trace, Seq(0)..Seq(last.0 + 1), |call| {
        if trace.facts.threads[call.thread.index()].process == process {
            walk.take(&trace.model, &call, |state, steps| visit(&call, state, steps));
        }
        Ok(())
    })
}

/// Whether the work of a call, and of those inside it, goes to a stream and not into a graph.
pub(super) fn runs(trace: &Trace, process: ProcessId, nest: &[Draft]) -> Result<bool> {
    let mut runs = true;
    walk(trace, process, nest[nest.len() - 1].seq, |call, _, steps| {
        runs &=
            call.seq < nest[0].seq || call.thread != nest[0].thread || steps.unwrap_or_default().iter().all(Step::runs);
    })?;
    Ok(runs)
}

/// The memory and the devices of the calls that are kept.
#[derive(Default)]
pub(super) struct Surroundings {
    /// For each call of the setup: its thread's device, and the allocations that it was given.
    pub setup: Vec<(u32, Vec<Allocation>)>,
    /// The thread's device at the chosen call, or its stream's.
    pub device: u32,
    /// The starts of the live allocations that the chosen call was given.
    pub given: BTreeSet<u64>,
    /// What the chosen call was given that had been freed.
    pub freed: Vec<Allocation>,
    /// The starts of the allocations that a graph's own nodes make.
    pub in_graphs: BTreeSet<u64>,
    /// The device variable at each address that the program had asked for.
    pub variables: FxHashMap<u64, SymbolId>,
    /// For each allocation that flags or advice have made special, by its start: those calls.
    pub special: FxHashMap<u64, Vec<Draft>>,
}

/// The address that a call has given advice on: it takes that and plain numbers, and has no other effect.
fn advised(model: &Model, call: &Call) -> Option<u64> {
    let function = &model[call.function];
    let mut references = model.arguments(function, call.args).filter(|(param, _)| !model.is_plain(&param.ty));
    let (_, first) = references.next().filter(|_| !function.acts && call.status(function) == Some(0))?;
    (matches!(first.role(), Role::Allocation) && references.next().is_none()).then(|| first.word())
}

impl Surroundings {
    pub fn of(trace: &Trace, process: ProcessId, setup: &[Draft], seq: Seq, addresses: &BTreeSet<u64>) -> Result<Self> {
        let (mut scene, mut freed) = (Self::default(), BTreeMap::new());
        walk(trace, process, seq, |call, state, steps| {
            let (steps, allocations) = (steps.unwrap_or_default(), &state.allocations);
            let device = state.streams.current_device(call.thread);
            // Of a reservation, only what is mapped counts.
            let around = |address| match *allocations.find(address)? {
                found @ Allocation { kind: MemoryKind::Reserved, .. } => {
                    let run = allocations.mapped().within(found.range()).find(|run| run.contains(&address))?;
                    Some(Allocation { address: run.start, size: run.end - run.start, ..found })
                }
                found => Some(found),
            };
            if setup.get(scene.setup.len()).is_some_and(|next| next.seq == call.seq) {
                scene
                    .setup
                    .push((device, crate::calls::addresses(trace, call).into_iter().filter_map(around).collect()));
            }
            if call.seq == seq {
                scene.device = steps.first().map_or(device, |step| state.streams.device_of(step.stream));
                scene.in_graphs =
                    allocations.iter().filter(|found| found.in_graph).map(|found| found.address).collect();
                let given = addresses.iter().filter_map(|&address| allocations.find(allocations.unalias(address)));
                scene.given = given.map(|found| found.address).collect();
                let dangling = addresses.iter().filter(|&&address| allocations.find(address).is_none());
                let starts: BTreeMap<_, _> = dangling
                    .filter_map(|address| freed.get(address))
                    .map(|old: &Allocation| (old.address, *old))
                    .collect();
                scene.freed = starts.into_values().collect();
            }
            let function = &trace.model[call.function];
            if let Some(advised) = advised(&trace.model, call).and_then(|address| allocations.find(address)) {
                scene.special.entry(advised.address).and_modify(|calls| calls.push(Draft::from(*call)));
            }
            for step in steps.iter().filter(|_| call.status(function) == Some(0)) {
                match step.action {
                    Action::Allocates {
                        kind: MemoryKind::Device | MemoryKind::Pinned | MemoryKind::Managed,
                        address,
                        ..
                    } => {
                        let has_flags = function.params.iter().any(|it| matches!(it.meaning.role, Role::Flags(_)));
                        scene.special.remove(&address);
                        scene.special.extend(has_flags.then(|| (address, vec![Draft::from(*call)])));
                    }
                    Action::Frees { address } => {
                        let old = allocations.find(address).filter(|old| old.kind != MemoryKind::Reserved);
                        freed
                            .extend(old.into_iter().flat_map(|old| addresses.range(old.range()).map(|&at| (at, *old))));
                    }
                    Action::Allocates { kind: MemoryKind::Variable, address, .. } => {
                        scene.variables.extend(call.inputs.any_symbol().map(|symbol| (address, symbol)));
                    }
                    _ => {}
                }
            }
        })?;
        Ok(scene)
    }
}
