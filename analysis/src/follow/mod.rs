//! Follows a trace's calls in order, and shows each with what its handles and addresses meant at the time.

pub mod handles;
mod order;
mod plan;
mod process;
mod timing;
mod work;

pub use handles::Handles;
pub use order::Awaited;
pub use process::{Change, Made, Process};
pub use timing::{is_chain, union};
pub use work::{StreamId, Subject, Work};

use crate::source::Source;
use anyhow::Result;
use hiptape_formats::api::{Action, Function, Model};
use hiptape_formats::ids::{ProcessId, SymbolId};
use hiptape_formats::status::NOT_READY;
use hiptape_formats::trace::{Call, Chunk, DeviceSpan, SpanReader};
use hiptape_state::Step;
use plan::Plan;
use std::ops::ControlFlow;
use std::sync::mpsc::sync_channel;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ending {
    Succeeded,
    Failed(u64),
    /// An exception ended it.
    Threw,
    Unfinished,
}

/// A call in its setting.
pub struct Seen<'a> {
    pub source: &'a Source,
    pub call: Call<'a>,
    pub function: &'a Function,
    pub ending: Ending,
    pub process_id: ProcessId,
    /// As the call left it.
    pub process: &'a Process,
    /// Empty for a call that another HIP call encloses.
    pub steps: &'a [Step],
    /// Another HIP call encloses it, so its arguments are HIP's own.
    pub is_enclosed: bool,
    /// What must finish before it returns.
    pub waits: &'a [hiptape_state::order::Awaited],
    pub work: &'a [Work],
    /// What the call, or the work that it queued, had to wait for.
    pub awaited: &'a [Awaited],
    pub changes: &'a [Change],
}

impl Seen<'_> {
    pub fn model(&self) -> &Model {
        &self.source.trace.model
    }

    #[inline]
    pub fn is_error(&self) -> bool {
        matches!(self.ending, Ending::Failed(_) | Ending::Threw)
    }

    /// The kernels that it launches or puts into a graph.
    pub fn kernels(&self) -> impl Iterator<Item = SymbolId> {
        self.steps.iter().filter_map(|step| match step.action {
            Action::Launches { kernel } => self.call.inputs.symbol(kernel),
            _ => None,
        })
    }

    /// The streams that it acts on or creates.
    pub fn streams(&self) -> impl Iterator<Item = StreamId> {
        let streams = self.steps.iter().filter_map(|step| match step.action {
            Action::CreatesStream { stream: handle, .. } => Some(hiptape_state::Stream::Created { handle }),
            _ if matches!(step.destination, hiptape_state::Destination::Node(_)) => None,
            action => (self.function.stream.is_some() || action.is_work()).then_some(step.stream),
        });
        streams.map(|stream| self.process.stream_id(self.model(), stream))
    }
}

/// A copy of one can resume from the same chunk later.
#[derive(Clone, Default)]
pub struct Follower {
    processes: Vec<Process>,
    /// For each thread and depth, whether a HIP call encloses the calls one deeper.
    inside_hip: Vec<Vec<bool>>,
    /// For each function, once it has been called.
    plans: Vec<Option<Plan>>,
    next_chunk: usize,
}

impl Follower {
    pub fn next_chunk(&self) -> usize {
        self.next_chunk
    }

    pub fn processes(&self) -> &[Process] {
        &self.processes
    }

    /// About how many entries a copy of it holds.
    pub fn weight(&self) -> usize {
        self.processes.iter().map(Process::weight).sum::<usize>() + self.inside_hip.len()
    }

    /// Visits the next chunk's calls. After a break, it stands at that call and cannot resume.
    pub fn chunk<B>(&mut self, source: &Source, visit: impl FnMut(&Seen) -> ControlFlow<B>) -> Result<ControlFlow<B>> {
        let chunk = source.trace.read_chunk(self.next_chunk)?;
        Ok(self.follow(source, &chunk, &source.trace.spans_of(chunk.seqs())?, visit))
    }

    fn follow<B>(
        &mut self,
        source: &Source,
        chunk: &Chunk,
        spans: &[DeviceSpan],
        mut visit: impl FnMut(&Seen) -> ControlFlow<B>,
    ) -> ControlFlow<B> {
        let (trace, model) = (&source.trace, &source.trace.model);
        let mut spans = spans.chunk_by(|a, b| a.seq == b.seq).peekable();
        self.next_chunk += 1;
        self.processes.resize_with(trace.facts.processes.len(), || Process::new(model));
        self.inside_hip.resize_with(trace.facts.threads.len(), Vec::new);
        self.plans.resize(model.functions.len(), None);
        let (mut steps, mut work, mut awaited, mut changes) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for call in chunk.calls() {
            let function = &model[call.function];
            let plan = *self.plans[call.function.index()].get_or_insert_with(|| Plan::of(model, function));
            let (ending, enclosed) = (ending_of(&call, function), self.is_enclosed(&call, &plan));
            let process_id = trace.facts.threads[call.thread.index()].process;
            let process = &mut self.processes[process_id.index()];
            steps.clear();
            work.clear();
            awaited.clear();
            changes.clear();
            if !enclosed {
                plan.steps(&process.state, model, function, &call, &mut steps);
            }
            let mut waits = Vec::new();
            let spans = spans.next_if(|spans| spans[0].seq == call.seq);
            let takes_effect = matches!(ending, Ending::Succeeded | Ending::Unfinished);
            match (steps.as_slice(), spans.unwrap_or_default()) {
                ([], []) => {}
                ([step @ Step { action: Action::Launches { kernel }, .. }], spans @ ([] | [_]))
                    if takes_effect && step.runs() =>
                {
                    let launch = process.launch(model, &call, *kernel, step.stream, spans.first());
                    process.order_work(call.seq, step.stream, &launch, &mut awaited);
                    work.push(launch);
                }
                (steps, spans) => {
                    waits = process.state.awaited_by(function, steps, &|_| true);
                    process.apply(&call, steps, call.status(function).unwrap_or(u64::MAX), &mut changes);
                    for step in steps.iter().filter(|step| takes_effect && step.runs()) {
                        process.queue(model, step, &mut work);
                    }
                    if !spans.is_empty() {
                        process.time(model, steps, spans, &mut work);
                    }
                    if takes_effect {
                        process.order(model, call.seq, (steps, &waits), &work, &mut awaited);
                    }
                }
            }
            if plan.changes_handles && call.status(function) == Some(0) {
                process.handles.follow(model, &call);
            }
            if !plan.is_hip {
                process.operations.follow(model, function, &call);
                process.ranges.follow(function, &call);
            }
            visit(&Seen {
                source,
                call,
                function,
                ending,
                process_id,
                process,
                steps: &steps,
                is_enclosed: enclosed,
                waits: &waits,
                work: &work,
                awaited: &awaited,
                changes: &changes,
            })?;
        }
        ControlFlow::Continue(())
    }

    #[inline]
    fn is_enclosed(&mut self, call: &Call, plan: &Plan) -> bool {
        let stack = &mut self.inside_hip[call.thread.index()];
        stack.truncate(call.depth.into());
        let enclosed = stack.last() == Some(&true);
        stack.push(plan.is_entry_point && (enclosed || plan.is_hip));
        enclosed
    }
}

#[inline]
fn ending_of(call: &Call, function: &Function) -> Ending {
    if call.exit.is_some_and(|exit| exit.result == [0; 4]) && function.result.size == 4 {
        return Ending::Succeeded;
    }
    match call.status(function) {
        None if call.exit.is_none() => Ending::Unfinished,
        None => Ending::Threw,
        Some(0) => Ending::Succeeded,
        Some(NOT_READY) if function.traits.polls => Ending::Succeeded,
        Some(status) => Ending::Failed(status),
    }
}

/// Visits every call, while another thread reads the next chunk. Returns why it stopped short of the recording's end,
/// if it did.
pub fn each_call(source: &Source, mut visit: impl FnMut(&Seen) -> Result<()>) -> Result<Option<String>> {
    let (trace, mut follower) = (&source.trace, Follower::default());
    std::thread::scope(|scope| {
        let ((sender, chunks), mut spans) = (sync_channel(1), SpanReader::new(trace));
        let mut read = move |index| anyhow::Ok((trace.read_chunk(index)?, spans.of(trace.chunks[index].seqs.clone())?));
        let read_all = move || (0..trace.chunks.len()).try_for_each(|index| sender.send(read(index)).ok());
        std::thread::Builder::new().spawn_scoped(scope, read_all)?;
        for (info, read) in trace.chunks.iter().zip(chunks) {
            let (chunk, spans) = match read {
                Ok(read) => read,
                Err(damage) => return Ok(Some(format!("{damage}; its first {} calls are intact", info.seqs.start))),
            };
            let visit = |seen: &Seen| visit(seen).map_or_else(ControlFlow::Break, ControlFlow::Continue);
            if let ControlFlow::Break(error) = follower.follow(source, &chunk, &spans, visit) {
                return Err(error);
            }
        }
        Ok(trace.shortfall())
    })
}
