//! Turns a graph's nodes into calls on one stream, from the recorded calls that described them.

use super::descriptions::{Description, Descriptions, Work};
use super::pace::Hold;
use crate::protocol::event::Event;
use crate::worker::gpu::arguments::Arguments;
use crate::worker::gpu::engine::Engine;
use crate::worker::gpu::fences::LiveStream;
use crate::worker::gpu::runtime::Callable;
use crate::worker::lookup::Launch;
use anyhow::{Context, Result, bail, ensure};
use hiptape_formats::api::{Action, Function, Memory, Model, Role, Type, Value};
use hiptape_formats::bytes::put_word;
use hiptape_formats::ids::Seq;
use hiptape_state::{Graph, Node};
use rustc_hash::FxHashSet;
use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;

/// Queues one node's work, and returns the status.
pub type Part = Box<dyn FnOnce() -> u64 + Send>;

/// A call of the replayer's own: a function, and a word for each eight bytes of its arguments.
type OwnCall = (&'static str, Vec<u64>);

struct Unrolling<'a> {
    engine: &'a mut Engine,
    descriptions: &'a Descriptions,
    seq: Seq,
    stream: u64,
    parts: VecDeque<(Work, Part)>,
    /// The graph's own allocations that it has not freed.
    allocated: FxHashSet<u64>,
}

/// Makes a call whose arguments the builder has made.
pub fn part_of(function: &'static Function, callable: &'static Callable, arguments: Arguments) -> Part {
    Box::new(move || {
        // SAFETY: the builder has made every pointer valid, and they lead into the arguments.
        let result = unsafe { callable.call(&arguments.bytes) };
        drop(arguments);
        function.status(&result)
    })
}

/// Empty if the graph must be launched whole, which a note then says.
pub fn unroll(
    engine: &mut Engine,
    descriptions: &Descriptions,
    seq: Seq,
    exec: u64,
    stream: LiveStream,
) -> VecDeque<(Work, Part)> {
    let graph = engine.follower.state.graphs.get(exec).cloned().unwrap_or_default();
    let (parts, allocated) = Default::default();
    let mut unrolling = Unrolling { engine, descriptions, seq, stream: stream.handle, parts, allocated };
    let unrolled = unrolling.graph(&graph, None).and_then(|()| {
        if let Some(edit) = unrolling.engine.follower.state.graphs.lost_track_at() {
            bail!("call {edit} edits a node whose place in its graph the trace does not tell");
        }
        ensure!(unrolling.allocated.is_empty(), "it allocates memory that outlives it");
        Ok(unrolling.parts)
    });
    engine.reporter.progress().unrolled_graphs.fetch_add(unrolled.is_ok().into(), Relaxed);
    unrolled.unwrap_or_else(|error| {
        let event = || Event::Unproven(format!("the graph of call {seq} was launched whole: {error:#}"));
        engine.reporter.send_once("whole graph", event);
        VecDeque::new()
    })
}

impl Unrolling<'_> {
    /// `outer` is the index of the launched graph's node that embeds this one.
    fn graph(&mut self, graph: &Graph, outer: Option<u32>) -> Result<()> {
        // One captured call can make several nodes.
        let mut issued = FxHashSet::default();
        for index in graph.in_order().context("its nodes wait for each other")? {
            let (node, index) = (&graph.nodes[index], outer.unwrap_or(index as u32));
            match (&node.child, node.work.first()) {
                _ if !node.runs() => {}
                (Some(child), _) => self.graph(child, Some(index))?,
                (None, None | Some(Action::Embeds { .. } | Action::LaunchesGraph { .. })) => {}
                (None, Some(&Action::Allocates { address, .. })) => {
                    let is_there = self.engine.memory.addresses.find(address).is_some_and(|found| found.twin.is_some());
                    ensure!(is_there, "its own memory is not at the recorded address");
                    self.allocated.insert(address);
                }
                (None, Some(Action::Frees { address })) => {
                    ensure!(self.allocated.remove(address), "it frees memory that it did not allocate")
                }
                (None, Some(&action)) if issued.insert(node.set_by) => {
                    self.node(node, action, index).with_context(|| format!("the node of call {}", node.set_by))?
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn node(&mut self, node: &Node, action: Action, index: u32) -> Result<()> {
        let Description { call, function, was_captured } =
            self.descriptions.get(node.set_by).context("it was not replayed")?;
        let (model, runtime, call) = (Model::builtin(), self.engine.runtime, call.view());
        // The stream is given, so the thread's own must not be taken for it.
        let id = model.function_named(model[*function].name.trim_end_matches("_spt")).unwrap_or(*function);
        let mut arguments = self.engine.arguments_again(call, &model[id])?;
        let part: Part = if *was_captured {
            set_stream(&model[id], &mut arguments, self.stream)?;
            if matches!(action, Action::RecordsEvent { .. } | Action::WaitsForEvent { .. }) {
                // HIP takes the flag that made it a node only inside a capture.
                let flags = model[id].params.iter().filter(|param| matches!(param.meaning.role, Role::Flags(_)));
                flags.for_each(|param| put_word(&mut arguments.bytes, param.offset, 0));
            }
            let callable = runtime.function(id).context("this machine's HIP lacks it")?;
            part_of(&model[id], callable, arguments)
        } else {
            let calls =
                Described { function: &model[id], arguments: &arguments }.calls(self.engine, action, self.stream)?;
            Box::new(move || {
                // SAFETY: their pointers are the builder's, and lead into the arguments.
                let refused = calls.iter().find_map(|(name, words)| unsafe { runtime.check(name, words) }.err());
                drop(arguments);
                refused.map_or(0, |refused| refused.status)
            })
        };
        let mut work = Work { seq: self.seq, described_by: node.set_by, node: Some(index), ..Work::default() };
        work.hold = Hold::of(&action);
        work.moves.extend(matches!(action, Action::Copies(_) | Action::Fills(_)).then_some(action));
        if let Action::Launches { kernel } = action {
            work.launches.push(Launch::of(&call, kernel));
        }
        self.parts.push_back((work, part));
        Ok(())
    }
}

/// The first value that `is_it`, among a call's live arguments and in the structs that they lead to.
fn find<'a>(function: &'a Function, arguments: &'a Arguments, is_it: &dyn Fn(&Type) -> bool) -> Option<Value<'a>> {
    fn search<'a>(value: Value<'a>, arguments: &'a Arguments, is_it: &dyn Fn(&Type) -> bool) -> Option<Value<'a>> {
        if is_it(value.ty) {
            Some(value)
        } else if value.points_at_struct() {
            let block = arguments.read(value.word(), value.pointee_size(arguments)?)?;
            value.pointees(block).find_map(|element| search(element, arguments, is_it))
        } else {
            value.members().find_map(|(_, member)| search(member, arguments, is_it))
        }
    }
    Model::builtin().arguments(function, &arguments.bytes).find_map(|(_, value)| search(value, arguments, is_it))
}

fn set_stream(function: &Function, arguments: &mut Arguments, stream: u64) -> Result<()> {
    let is_stream = |ty: &Type| Some(ty) == Model::builtin().type_named("hipStream_t");
    let found = find(function, arguments, &is_stream).with_context(|| format!("{} takes no stream", function.name))?;
    let address = found.bytes.as_ptr() as u64;
    arguments.put_word_at(address, stream);
    Ok(())
}

/// The live arguments of a call that adds or changes a node.
struct Described<'a> {
    function: &'a Function,
    arguments: &'a Arguments,
}

fn member<'a>(of: Value<'a>, name: &str) -> Result<Value<'a>> {
    of.members()
        .find(|(field, _)| field.name == name)
        .map(|(_, member)| member)
        .with_context(|| format!("it has no {name}"))
}

fn words<const N: usize>(of: Value, names: [&str; N]) -> Result<[u64; N]> {
    let mut words = [0; N];
    for (word, name) in words.iter_mut().zip(names) {
        *word = member(of, name)?.word();
    }
    Ok(words)
}

impl Described<'_> {
    fn of_type(&self, name: &str) -> Option<Value<'_>> {
        find(self.function, self.arguments, &|ty| Some(ty) == Model::builtin().type_named(name))
    }

    fn with_params(&self, function: &'static str, names: &[&str], stream: u64) -> Option<OwnCall> {
        let words = names.iter().map(|name| self.function.word(name, &self.arguments.bytes)).chain([Some(stream)]);
        Some((function, words.collect::<Option<_>>()?))
    }

    fn calls(&self, engine: &Engine, action: Action, stream: u64) -> Result<Vec<OwnCall>> {
        let unknown = || format!("{} describes it in an unknown way", self.function.name);
        let of_type = |name| self.of_type(name).with_context(unknown);
        Ok(vec![match action {
            Action::Launches { kernel } => launch(engine, kernel, of_type("hipKernelNodeParams")?, stream)?,
            Action::Copies(_) => self.copy(stream).with_context(unknown)?,
            Action::Fills(_) => return fill(of_type("hipMemsetParams").or(of_type("HIP_MEMSET_NODE_PARAMS"))?, stream),
            Action::CallsHost { .. } => {
                let [function, data] = words(of_type("hipHostNodeParams")?, ["fn", "userData"])?;
                ("hipLaunchHostFunc", vec![stream, function, data])
            }
            Action::RecordsEvent { .. } => ("hipEventRecord", vec![of_type("hipEvent_t")?.word(), stream]),
            Action::WaitsForEvent { .. } => ("hipStreamWaitEvent", vec![stream, of_type("hipEvent_t")?.word(), 0]),
            // HIP 7.2 takes a batch of memory operations only as a node.
            _ => bail!("its work cannot be queued on a stream"),
        }])
    }

    fn copy(&self, stream: u64) -> Option<OwnCall> {
        let by_struct = |(function, name)| Some((function, vec![self.of_type(name)?.bytes.as_ptr() as u64, stream]));
        let by_params = |(function, names)| self.with_params(function, names, stream);
        let structs = [("hipMemcpy3DAsync", "hipMemcpy3DParms"), ("hipDrvMemcpy3DAsync", "HIP_MEMCPY3D")];
        let params: [(_, &[_]); 3] = [
            ("hipMemcpyAsync", &["dst", "src", "count", "kind"]),
            ("hipMemcpyToSymbolAsync", &["symbol", "src", "count", "offset", "kind"]),
            ("hipMemcpyFromSymbolAsync", &["dst", "symbol", "count", "offset", "kind"]),
        ];
        structs.into_iter().find_map(by_struct).or_else(|| params.into_iter().find_map(by_params))
    }
}

fn launch(engine: &Engine, recorded: u64, params: Value, stream: u64) -> Result<OwnCall> {
    let [kernel, shared, args, extra] = words(params, ["func", "sharedMemBytes", "kernelParams", "extra"])?;
    let [grid, block] = ["gridDim", "blockDim"].map(|name| words(member(params, name)?, ["x", "y", "z"]));
    let is_handle = engine.handles.function(recorded).is_some();
    let function = if is_handle { kernel } else { engine.code.function_of(kernel)? };
    Ok(("hipModuleLaunchKernel", [&[function][..], &grid?, &block?, &[shared, stream, args, extra]].concat()))
}

fn fill(params: Value, stream: u64) -> Result<Vec<OwnCall>> {
    let [dst, size, rows, pitch, value, width] =
        words(params, ["dst", "elementSize", "height", "pitch", "value", "width"])?;
    let function = match size {
        1 if rows > 1 => return Ok(vec![("hipMemset2DAsync", vec![dst, pitch, value, width, rows, stream])]),
        1 => "hipMemsetD8Async",
        2 => "hipMemsetD16Async",
        4 => "hipMemsetD32Async",
        _ => bail!("it fills with elements of {size} bytes"),
    };
    // HIP 6 fills rows with nothing wider than a byte.
    Ok((0..rows).map(|row| (function, vec![dst.wrapping_add(row.wrapping_mul(pitch)), value, width, stream])).collect())
}
