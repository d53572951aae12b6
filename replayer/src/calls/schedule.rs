//! One order for all of a process's calls: each has a turn to start, and a turn to finish.

use crate::protocol::level::Called;
use anyhow::Result;
use hiptape_formats::api::{Action, Function, Library, Model, Role, Type};
use hiptape_formats::ids::{FunctionId, ProcessId, Seq};
use hiptape_formats::trace::{Call, Chunk, Content, Trace};
use hiptape_state::{Maker, Nesting};
use hiptape_state::{State, Step};
use rustc_hash::FxHashSet;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, sync_channel};

/// Which of a process's calls are replayed.
#[derive(Clone, Default)]
pub struct Scope {
    pub called: Called,
    /// The HIP calls for which their nesting says the opposite.
    pub exceptions: Arc<FxHashSet<Seq>>,
    /// The calls that announce tensors have turns too.
    pub has_tensors: bool,
}

/// A call that is replayed.
#[derive(Clone)]
pub struct Entry {
    chunk: Arc<Chunk>,
    index: usize,
    /// In our own model, since nothing in a trace is trusted. `None` if that has no such function.
    pub id: Option<FunctionId>,
    status: Option<u64>,
    /// The library call that made it, if that is replayed in its place.
    pub within: Option<Seq>,
    /// RCCL made it. It does nothing here, and counts only for what its blocks say of the program's memory.
    is_networks: bool,
}

impl Entry {
    /// Inlined, it decodes only what its caller uses.
    #[inline(always)]
    pub fn call(&self) -> Call<'_> {
        self.chunk.call(self.index)
    }

    pub fn function(&self) -> Option<&'static Function> {
        self.id.map(|id| &Model::builtin()[id])
    }

    /// `None` if it never returned.
    pub fn status(&self) -> Option<u64> {
        self.status
    }

    /// The call that stands for it here.
    pub fn replayed_as(&self) -> Seq {
        self.within.unwrap_or_else(|| self.call().seq)
    }

    pub fn is_host_function(&self) -> bool {
        self.function().is_some_and(|function| !function.is_entry_point())
    }
}

#[derive(Clone)]
pub struct Turn {
    pub entry: Entry,
    pub is_start: bool,
    pub time: u64,
}

#[derive(Clone, Copy)]
struct Known {
    id: Option<FunctionId>,
    /// What it creates may have just been destroyed by a call that began after it, so it starts when it ended.
    creates: bool,
    is_hip: bool,
    tells_of_tensors: bool,
}

#[derive(Clone)]
pub struct Schedule<'a> {
    trace: &'a Trace,
    process: ProcessId,
    functions: Arc<[Known]>,
    chunk: Arc<Chunk>,
    next_chunk: usize,
    ahead: Ahead,
    next_index: usize,
    scope: Scope,
    nesting: Nesting,
    /// Turns that are known, by time. The next call's start is always among them.
    turns: VecDeque<Turn>,
    horizon: u64,
}

/// Reading a chunk takes longer than planning by it, so several threads do that.
const READERS: usize = 2;

/// The next chunks, if other threads read them: by the remainders of their numbers.
struct Ahead(Option<[Receiver<Result<Chunk>>; READERS]>);

/// A copy of a schedule reads for itself.
impl Clone for Ahead {
    fn clone(&self) -> Self {
        Self(None)
    }
}

impl Schedule<'static> {
    /// Has other threads read each chunk while those before it are used.
    pub fn reading_ahead(mut self) -> Self {
        let (trace, rest) = (self.trace, self.next_chunk..self.trace.chunks.len());
        self.ahead = Ahead(Some(std::array::from_fn(|reader| {
            let ((sender, chunks), mut own) =
                (sync_channel(0), rest.clone().filter(move |index| index % READERS == reader));
            std::thread::spawn(move || own.try_for_each(|index| sender.send(trace.read_chunk(index)).ok()));
            chunks
        })));
        self
    }
}

impl<'a> Schedule<'a> {
    pub fn new(trace: &'a Trace, process: ProcessId, scope: Scope) -> Result<Self> {
        let functions = trace.model.functions.iter().map(|function| know(function, &trace.model)).collect();
        let (chunk, turns) = Default::default();
        let mut schedule = Self {
            trace,
            process,
            scope,
            functions,
            chunk,
            next_chunk: 0,
            ahead: Ahead(None),
            next_index: 0,
            nesting: Nesting::default(),
            turns,
            horizon: 0,
        };
        schedule.nesting.learn_callers(&trace.facts);
        schedule.refill()?;
        Ok(schedule)
    }

    pub fn peek(&self) -> Option<&Turn> {
        self.turns.front()
    }

    pub fn take(&mut self) -> Result<Option<Turn>> {
        let turn = self.turns.pop_front();
        self.refill()?;
        Ok(turn)
    }

    /// Takes both turns of each next call that `take` accepts, while the calls are one thread's and overlap no others.
    /// It is given each with its function in our own model. This is much quicker than [`Self::take`].
    #[inline]
    pub fn take_run(&mut self, mut take: impl FnMut(&Call, FunctionId) -> Option<()>) -> Result<()> {
        let Some(Turn { entry: first @ Entry { within: None, .. }, is_start: true, .. }) =
            self.peek().filter(|_| self.turns.len() == 2)
        else {
            return Ok(());
        };
        if !Arc::ptr_eq(&first.chunk, &self.chunk) || first.index + 1 != self.next_index || first.call().exit.is_none()
        {
            return Ok(());
        }
        let (mut index, chunk) = (first.index, &*self.chunk);
        let (place, has_exceptions) = ((first.call().thread, first.call().depth), !self.scope.exceptions.is_empty());
        while let Some(next_start_ns) = chunk.start_ns(index + 1) {
            let call = chunk.call(index);
            let Known { id: Some(id), is_hip: true, .. } = self.functions[call.function.index()] else { break };
            let is_alone =
                (call.thread, call.depth) == place && call.exit.is_some_and(|exit| exit.end_ns < next_start_ns);
            if !is_alone || has_exceptions && self.scope.exceptions.contains(&call.seq) || take(&call, id).is_none() {
                break;
            }
            index += 1;
        }
        if index >= self.next_index {
            self.turns.clear();
            self.next_index = index;
            self.refill()?;
        }
        Ok(())
    }

    /// A call that [`Self::take_run`] has taken.
    pub fn entry_at(&self, seq: Seq) -> Result<Entry> {
        let chunk = match self.trace.chunk_of(seq) {
            Some(index) if !self.chunk.seqs().contains(&seq) => Arc::new(self.trace.read_chunk(index)?),
            _ => self.chunk.clone(),
        };
        let index = seq.index() - chunk.seqs().start.index();
        Ok(self.entry(chunk, index))
    }

    fn entry(&self, chunk: Arc<Chunk>, index: usize) -> Entry {
        let call = chunk.call(index);
        let id = self.functions[call.function.index()].id;
        let status = id.and_then(|id| call.status(&Model::builtin()[id]));
        Entry { chunk, index, id, status, within: None, is_networks: false }
    }

    /// Reads on until no call that is still unread can come before the first known turn.
    fn refill(&mut self) -> Result<()> {
        while self.peek().is_none_or(|turn| turn.time > self.horizon) {
            if self.next_index == self.chunk.len() {
                if self.next_chunk == self.trace.chunks.len() {
                    break;
                }
                let chunk = match &self.ahead.0 {
                    Some(readers) => readers[self.next_chunk % READERS].recv()?,
                    None => self.trace.read_chunk(self.next_chunk),
                };
                (self.chunk, self.next_index) = (Arc::new(chunk?), 0);
                self.next_chunk += 1;
            } else {
                self.next_index += 1;
                self.admit(self.next_index - 1);
            }
        }
        Ok(())
    }

    fn admit(&mut self, index: usize) {
        let call = self.chunk.call(index);
        self.horizon = call.start_ns;
        if self.trace.facts.threads[call.thread.index()].process != self.process {
            return;
        }
        let function = &self.trace.model[call.function];
        let is_called = self.scope.called.includes(function.library) && !function.traits.transparent;
        let is_hip = function.library == Library::Hip;
        let maker = self.nesting.enter(&call, function, |_| is_called);
        let within = match maker {
            _ if self.scope.has_tensors && self.functions[call.function.index()].tells_of_tensors => None,
            Maker::Network if is_hip && tells_of_memory(&call) => Some(call.seq),
            Maker::Network => return,
            Maker::Program if function.is_entry_point() && function.library.is_networked() => None,
            // A host function has its turns, and an allocator that a library calls has none.
            _ if !function.is_entry_point() && is_hip => None,
            Maker::Program if function.is_entry_point() && is_called => None,
            Maker::Library(seq) if is_hip => Some(seq),
            _ => return,
        };
        let within = match self.scope.exceptions.contains(&call.seq) {
            true => within.xor(Some(call.seq)),
            false => within,
        };
        let entry = Entry { within, is_networks: maker == Maker::Network, ..self.entry(self.chunk.clone(), index) };
        let creates = self.functions[call.function.index()].creates;
        let end = call.exit.map(|exit| exit.end_ns);
        // A library call comes after all the calls inside it, since some are the program's, or bring its data.
        let start = if is_hip { end.filter(|_| creates).unwrap_or(call.start_ns) } else { end.unwrap_or(u64::MAX - 1) };
        let end = end.filter(|_| within.is_none());
        let finish = end.map(|time| Turn { entry: entry.clone(), is_start: false, time });
        self.insert(Turn { entry, is_start: true, time: start });
        finish.into_iter().for_each(|turn| self.insert(turn));
    }

    fn insert(&mut self, turn: Turn) {
        self.turns.insert(self.turns.partition_point(|other| other.time <= turn.time), turn);
    }
}

fn tells_of_memory(call: &Call) -> bool {
    call.inputs.iter().chain(call.outputs().iter()).any(|block| {
        let is_watched =
            matches!(block.content, Content::Watched(_) | Content::Settled | Content::Sample(_) | Content::Unseen(_));
        is_watched || block.content.data().is_some()
    })
}

fn know(recorded: &Function, recorded_model: &Model) -> Known {
    let model = Model::builtin();
    let is_same =
        |&id: &FunctionId| recorded.declared && layout(recorded_model, recorded).eq(layout(model, &model[id]));
    let id = model.function_named(&recorded.name).filter(is_same);
    let creates = |function: &Function| {
        function.params.iter().any(|param| {
            matches!(&param.meaning.role, Role::Points { direction, element, .. }
                if direction.is_written() && matches!(element.role, Role::New | Role::Address))
        })
    };
    let is_about_tensor = |action: &Action| {
        matches!(action, Action::AllocatesTensor(_) | Action::FreesTensor { .. } | Action::ReleasesTensor { .. })
    };
    let tells_of_tensors = id.is_some_and(|id| model[id].does(is_about_tensor));
    Known {
        id,
        creates: id.is_some_and(|id| creates(&model[id])),
        is_hip: recorded.library == Library::Hip,
        tells_of_tensors,
    }
}

/// Equal for two declarations whose recorded bytes can be read alike.
fn layout(model: &Model, function: &Function) -> impl Iterator<Item = [usize; 3]> {
    function.params.iter().chain([&function.result]).map(|field| {
        let pointee = if let Type::Pointer { to, .. } = &field.ty { model.size_of(to) } else { 0 };
        [field.offset, field.size, pointee]
    })
}

/// Follows the recorded runtime's state through the turns.
#[derive(Default)]
pub struct Follower {
    pub state: State,
}

impl Follower {
    /// What a call does. A trace holds its outputs too, so that is known in full from the start.
    pub fn steps(&self, entry: &Entry) -> Vec<Step> {
        let call = entry.call();
        let steps = |function: &Function| match function.traits.collective.and(function.stream.as_ref()) {
            // In a capture, this is the node that stands for it.
            Some(stream) => {
                vec![self.state.step(call.thread, function, stream.eval(call.args, &()).unwrap_or(0), Action::Queues)]
            }
            None => self.state.steps_of(Model::builtin(), function, &call),
        };
        entry.function().filter(|_| !entry.is_networks).map(steps).unwrap_or_default()
    }

    /// Follows a call as it starts. Calls that overlapped had no order that the program could rely on.
    pub fn apply(&mut self, entry: &Entry, steps: &[Step]) {
        // What a call that never returned did to the streams is taken as done, and its outputs are 0.
        self.state.follow(&entry.call(), steps, entry.status().unwrap_or(0));
    }

    /// Visits the work that a step runs: its own, or a launched graph's, each with the call that described it.
    pub fn for_each_running(&self, step: &Step, call: &Call, visit: &mut dyn FnMut(Action, Seq)) {
        match step.action {
            _ if !step.runs() => {}
            Action::LaunchesGraph { exec } => self.state.graphs.get(exec).into_iter().for_each(|graph| {
                graph.for_each_running(&mut |node| node.work.iter().for_each(|&action| visit(action, node.set_by)));
            }),
            action => visit(action, call.seq),
        }
    }
}

/// Visits each call of a process as it starts, before the state takes it in. Stops when `visit` returns false.
pub fn walk(trace: &Trace, process: ProcessId, visit: impl FnMut(&Follower, &Entry, &[Step]) -> bool) -> Result<()> {
    walk_level(trace, process, Scope::default(), visit)
}

pub fn walk_level(
    trace: &Trace,
    process: ProcessId,
    scope: Scope,
    mut visit: impl FnMut(&Follower, &Entry, &[Step]) -> bool,
) -> Result<()> {
    let (mut schedule, mut follower) = (Schedule::new(trace, process, scope)?, Follower::default());
    while let Some(Turn { entry, is_start, .. }) = schedule.take()? {
        if is_start {
            let steps = follower.steps(&entry);
            if !visit(&follower, &entry, &steps) {
                break;
            }
            follower.apply(&entry, &steps);
        }
    }
    Ok(())
}
