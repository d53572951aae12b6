//! Turns one kernel node of a launched graph into a launch of its own.

use super::history::walk;
use crate::calls::{actions, nest};
use anyhow::{Context, Result, ensure};
use hiptape_formats::api::{Action, Memory, Type, Value};
use hiptape_formats::ids::Seq;
use hiptape_formats::rewrite::{Draft, DraftExit};
use hiptape_formats::trace::{Call, Trace};
use hiptape_state::Destination;
use hiptape_state::handles::HandleUse;
use rustc_hash::FxHashSet;

/// The call that stands for the node, and those inside it. It keeps the number of `node`, which described it.
pub(super) fn as_launch(trace: &Trace, launch: Seq, node: Seq) -> Result<Vec<Draft>> {
    let (outer, described) = (nest(trace, launch)?.remove(0), nest(trace, node)?);
    let exec = actions(trace, &outer.view()).into_iter().find_map(|action| match action {
        Action::LaunchesGraph { exec } => Some(exec),
        _ => None,
    });
    let exec = exec.with_context(|| format!("call {launch} launches no graph, so it has no nodes"))?;
    let (mut kernel, mut was_captured, mut handles) = (None, false, FxHashSet::default());
    walk(trace, trace.facts.threads[outer.thread.index()].process, launch, |call, state, steps| {
        let steps = steps.unwrap_or_default();
        was_captured |= call.seq == node && steps.iter().any(|it| matches!(it.destination, Destination::Capture(_)));
        if call.seq < node {
            trace.model.for_each_reference(
                &trace.model[call.function],
                call.args,
                &call.memory(),
                &mut |value, direction| {
                    let is_new =
                        matches!(HandleUse::of(value, direction), Some((_, HandleUse::Creates | HandleUse::HandsOut)));
                    handles.extend(is_new.then(|| value.word()));
                },
            );
        }
        for graph in state.graphs.get(exec).into_iter().filter(|_| call.seq == launch) {
            graph.for_each_running(&mut |it| match it.work.first() {
                Some(Action::Launches { kernel: own }) if it.set_by == node => kernel = Some(*own),
                _ => {}
            });
        }
    })?;
    let kernel =
        kernel.with_context(|| format!("call {node} describes no kernel that the graph of call {launch} runs"))?;
    if was_captured {
        return Ok(described);
    }
    let launch = from_params(trace, &described[0], handles.contains(&kernel));
    Ok(vec![launch.with_context(|| format!("cannot make a launch of call {node}"))?])
}

fn search<'a>(value: Value<'a>, memory: &'a dyn Memory, ty: &Type) -> Option<Value<'a>> {
    if value.ty == ty {
        Some(value)
    } else if value.points_at_struct() {
        let block = memory.read(value.word(), value.pointee_size(memory)?)?;
        value.pointees(block).find_map(|element| search(element, memory, ty))
    } else {
        value.members().find_map(|(_, member)| search(member, memory, ty))
    }
}

/// A launch on the null stream. A node's kernel is a handle, or else the address of a function of the host's.
fn from_params(trace: &Trace, call: &Draft, is_handle: bool) -> Result<Draft> {
    let (model, Call { entry, .. }) = (&trace.model, call.view());
    let ty = model.type_named("hipKernelNodeParams").context("the trace's schema lacks hipKernelNodeParams")?;
    let params = model.arguments(&model[call.function], entry.args).find_map(|(_, it)| search(it, &entry.inputs, ty));
    let params = params.context("it describes the node in an unknown way")?;
    let member = |name: &str| params.members().find(|(it, _)| it.name == name).map_or(&[][..], |(_, it)| it.bytes);
    let (func, shared, arguments, extra) =
        (member("func"), member("sharedMemBytes"), member("kernelParams"), member("extra"));
    let (grid, block) = (member("gridDim"), member("blockDim"));
    let (name, values) = if is_handle {
        let sides = grid.chunks(4).chain(block.chunks(4));
        (
            "hipModuleLaunchKernel",
            Vec::from_iter([func].into_iter().chain(sides).chain([shared, &[], arguments, extra])),
        )
    } else {
        ("hipLaunchKernel", vec![func, grid, block, arguments, shared, &[]])
    };
    let function = model.function_named(name).with_context(|| format!("the trace's schema lacks {name}"))?;
    let mut args = vec![0; model[function].args_size];
    ensure!(values.len() == model[function].params.len(), "the trace has another {name}");
    for (param, value) in model[function].params.iter().zip(values) {
        ensure!(value.len() <= param.size, "the trace has another {name}");
        args[param.offset..][..value.len()].copy_from_slice(value);
    }
    let exit = call.exit.as_ref().map(|exit| DraftExit { outputs: Default::default(), ..exit.clone() });
    Ok(Draft { function, args, exit, ..call.clone() })
}
