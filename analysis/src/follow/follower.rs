//! Feeds each process's calls into what is known of it.

use super::collectives::Exchanges;
use super::folds::{Fold, Runs};
use super::outermost::Outermost;
use super::process::Process;
use super::profile::Profile;
use super::seen::{Ending, Seen};
use crate::source::Source;
use anyhow::Result;
use hiptape_formats::api::{Action, Function};
use hiptape_formats::ids::Seq;
use hiptape_formats::status::NOT_READY;
use hiptape_formats::trace::{Call, Chunk, DeviceSpan, SpanReader};
use hiptape_state::{Maker, Nesting, Step};
use std::collections::BTreeSet;
use std::ops::{ControlFlow, Range};
use std::sync::mpsc::{IntoIter, sync_channel};

/// A copy of one can resume from the same chunk later.
#[derive(Clone, Default)]
pub struct Follower {
    processes: Vec<Process>,
    nesting: Nesting,
    outermost: Outermost,
    runs: Runs,
    /// For each function, once it has been called.
    profiles: Vec<Option<Profile>>,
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
        self.processes.iter().map(Process::weight).sum::<usize>() + self.nesting.thread_count()
    }

    /// Visits the next chunk's calls. After a break, it stands at that call and cannot resume.
    pub fn chunk<B>(&mut self, source: &Source, visit: impl FnMut(&Seen) -> ControlFlow<B>) -> Result<ControlFlow<B>> {
        let chunk = source.trace.read_chunk(self.next_chunk)?;
        let spans = source.trace.spans_of(chunk.seqs())?;
        Ok(self.follow(source, &TimedChunk(chunk, spans), visit))
    }

    /// The same, for the next chunk if it has been read.
    pub fn follow<B>(
        &mut self,
        source: &Source,
        TimedChunk(chunk, spans): &TimedChunk,
        mut visit: impl FnMut(&Seen) -> ControlFlow<B>,
    ) -> ControlFlow<B> {
        let (trace, model) = (&source.trace, &source.trace.model);
        let mut spans = spans.chunk_by(|a, b| a.seq == b.seq).peekable();
        self.next_chunk += 1;
        self.processes.resize_with(trace.facts.processes.len(), || Process::new(model));
        self.profiles.resize(model.functions.len(), None);
        let (mut steps, mut work, mut awaited, mut changes) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        let (mut waits, mut exchanges) = (Vec::new(), Exchanges::default());
        self.nesting.learn_callers(&trace.facts);
        self.outermost.make_room(trace.facts.threads.len());
        self.runs.make_room(trace.facts.threads.len());
        let has_checkpoint = trace.facts.has_checkpoint();
        for index in 0..chunk.len() {
            let call = chunk.call(index);
            let function = &model[call.function];
            let profile = *self.profiles[call.function.index()].get_or_insert_with(|| Profile::of(model, function));
            let (ending, maker) = (ending_of(&call, function), self.nesting.enter(&call, function, |_| false));
            let (enclosed, is_networks) = (maker == Maker::Hip, maker == Maker::Network);
            let enclosing_stack = (call.depth > 0).then(|| self.outermost.stack(call.thread, chunk)).flatten();
            if !function.is_entry_point() {
                self.outermost.forget(call.thread);
            } else if call.depth == 0 {
                self.outermost.enter(call.thread, index);
            }
            let process_id = trace.facts.threads[call.thread.index()].process;
            let process = &mut self.processes[process_id.index()];
            steps.clear();
            work.clear();
            awaited.clear();
            changes.clear();
            waits.clear();
            exchanges.clear();
            if !enclosed {
                profile.steps(&process.state, model, function, &call, &mut steps);
            }
            let spans = spans.next_if(|spans| spans[0].seq == call.seq);
            let takes_effect = matches!(ending, Ending::Succeeded | Ending::Unfinished);
            match (steps.as_slice(), spans.unwrap_or_default()) {
                ([], []) => {}
                ([step @ Step { action: Action::Launches { kernel }, .. }], spans @ ([] | [_]))
                    if takes_effect && step.runs() =>
                {
                    let launch = process.launch(model, &call, *kernel, step.stream, spans.first());
                    process.predecessors.add_work(call.seq, step.stream, &launch, &mut awaited);
                    work.push(launch);
                }
                (steps, []) if steps.iter().all(|step| step.action.only_chooses()) => {
                    let status = call.status(function).unwrap_or(u64::MAX);
                    steps.iter().for_each(|step| process.state.streams.apply(call.thread, step, status));
                }
                (steps, spans) => {
                    waits = process.state.awaited_by(function, steps, &|_| true);
                    process.apply(&call, steps, call.status(function).unwrap_or(u64::MAX), &mut changes);
                    if !steps.iter().all(Step::runs) {
                        process.note_node_stack(call.seq, call.stack().or(enclosing_stack));
                    }
                    for step in steps.iter().filter(|step| takes_effect && step.runs()) {
                        process.queue(model, step, &mut work);
                    }
                    if !spans.is_empty() {
                        process.time(model, steps, spans, &mut work);
                    }
                    if takes_effect {
                        process.find_predecessors(model, call.seq, (steps, &waits), &work, &mut awaited);
                    }
                }
            }
            if is_networks || !process.collectives.nodes.known.is_empty() {
                process.find_carriers(
                    call.seq,
                    steps.iter().filter(|_| takes_effect),
                    is_networks,
                    &mut work,
                    &mut exchanges,
                );
            }
            if let Some(checkpoint) = &trace.facts.processes[process_id.index()].checkpoint
                && call.start_ns < checkpoint.time_ns
            {
                process.resume(model, &call, checkpoint);
            }
            if profile.changes_handles && call.status(function) == Some(0) {
                process.handles.follow(model, &call);
            }
            if !profile.is_hip {
                process.operations.follow(model, function, &call);
                process.ranges.follow(function, &call);
                if function.library.is_networked() && function.is_entry_point() && !is_networks {
                    process.collectives.follow(function, &call, &process.state, &mut exchanges);
                }
            }
            let fold = Fold::of(&call, function, has_checkpoint && trace.facts.is_in_checkpoint(&call));
            let is_folded = self.runs.continues(&call, fold, || {
                profile.is_hip && !function.acts && matches!(ending, Ending::Succeeded | Ending::Failed(NOT_READY))
            });
            visit(&Seen {
                source,
                call,
                function,
                ending,
                process_id,
                process,
                steps: &steps,
                is_enclosed: enclosed,
                is_networks,
                fold,
                is_folded,
                exchanges: &exchanges,
                enclosing_stack: enclosing_stack.filter(|_| function.is_entry_point()),
                changes_handles: profile.changes_handles,
                waits: &waits,
                work: &work,
                awaited: &awaited,
                changes: &changes,
            })?;
        }
        self.outermost.end_chunk(chunk);
        ControlFlow::Continue(())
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
        Some(status) if function.is_answer(status) => Ending::Succeeded,
        Some(status) => Ending::Failed(status),
    }
}

/// Visits these calls, or those of them that come before any damage.
pub fn visit_calls(source: &Source, seqs: &BTreeSet<Seq>, mut visit: impl FnMut(&Seen)) {
    let Some(&last) = seqs.last() else { return };
    // The error only ends the search.
    _ = each_call(source, |seen| {
        if seqs.contains(&seen.call.seq) {
            visit(seen);
        }
        anyhow::ensure!(seen.call.seq < last);
        Ok(())
    });
}

/// Visits every call, while another thread reads the next chunk. Returns why it stopped short of the recording's end,
/// if it did.
pub fn each_call(source: &Source, mut visit: impl FnMut(&Seen) -> Result<()>) -> Result<Option<String>> {
    let (trace, mut follower) = (&source.trace, Follower::default());
    read_ahead(source, 0..trace.chunks.len(), |chunks| {
        for (info, read) in trace.chunks.iter().zip(chunks) {
            let read = match read {
                Ok(read) => read,
                Err(damage) => return Ok(Some(format!("{damage}; its first {} calls are intact", info.seqs.start))),
            };
            let visit = |seen: &Seen| visit(seen).map_or_else(ControlFlow::Break, ControlFlow::Continue);
            if let ControlFlow::Break(error) = follower.follow(source, &read, visit) {
                return Err(error);
            }
        }
        Ok(trace.shortfall())
    })?
}

/// A chunk of calls, with their device times.
pub struct TimedChunk(Chunk, Vec<DeviceSpan>);

/// Gives `take` these chunks, each of which another thread reads while it works on the one before.
pub fn read_ahead<T>(
    source: &Source,
    mut indices: Range<usize>,
    take: impl FnOnce(IntoIter<Result<TimedChunk>>) -> T,
) -> Result<T> {
    let trace = &source.trace;
    std::thread::scope(|scope| {
        let ((sender, chunks), mut spans) = (sync_channel(0), SpanReader::new(trace));
        let mut read =
            move |index| Ok(TimedChunk(trace.read_chunk(index)?, spans.of(trace.chunks[index].seqs.clone())?));
        let read_all = move || indices.try_for_each(|index| sender.send(read(index)).ok());
        std::thread::Builder::new().spawn_scoped(scope, read_all)?;
        Ok(take(chunks.into_iter()))
    })
}
