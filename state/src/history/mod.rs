//! The living history of a process: of all its calls, those that bring back what is alive now. Its memory grows with
//! what is alive, and not with the run.
//!
//! `touches` says what a call does to the objects in `alive`, and `living` keeps a `record` of that, until a `sweep`
//! finds that nothing needs it. For a checkpoint, `layout` joins the records with the calls that `restore` memory.

mod alive;
mod collectives;
mod layout;
mod living;
mod record;
pub mod restore;
mod sweep;
mod touches;

pub use layout::Setup;
pub use restore::Contents;

use crate::allocations::Allocation;
use crate::handles::changes_handles;
use crate::nesting::{Maker, Nesting};
use crate::state::State;
use anyhow::Result;
use hiptape_formats::api::{Action, Function, Library, Model, Purpose, Role, Type};
use hiptape_formats::checkpoint::Checkpoint;
use hiptape_formats::ids::{CallerId, Seq, StackId, ThreadId};
use hiptape_formats::rewrite::{Draft, DraftExit};
use hiptape_formats::trace::{Blocks, BlocksBuf, Call, Content, Entry, Exit, Facts};
use layout::Layout;
use living::Living;
use rustc_hash::FxHashMap;
use std::collections::{BTreeSet, VecDeque};

/// Behind a call that has not ended, no more than this many wait. It then takes its turn when it ends.
const MAX_WAITING: usize = 1 << 14;

/// When the calls of a function matter.
#[derive(Clone, Copy, PartialEq)]
enum Need {
    Always,
    /// A launch that can record events.
    WithEvent,
    InCapture,
    /// A launch of a graph, which may hold collectives.
    InCaptureOrCounted,
    Never,
}

/// The outermost call of a library's on a thread.
#[derive(Clone, Copy)]
struct Outermost {
    stack: Option<StackId>,
    /// Its caller, if the calls inside it are made for that.
    client: Option<CallerId>,
}

#[derive(Default)]
pub struct History {
    living: Living,
    nesting: Nesting,
    /// For each function, once it has been called.
    needs: Vec<Option<Need>>,
    outermost: FxHashMap<ThreadId, Outermost>,
    /// In the order of their entries, from the first that has not ended.
    waiting: VecDeque<(Draft, Maker)>,
    overtaken: Vec<(Draft, Maker)>,
    /// The first to make a call. The made-up ones are put on it.
    thread: Option<ThreadId>,
}

impl History {
    /// For a process whose calls begin with this checkpoint.
    pub fn after(checkpoint: &Checkpoint) -> Self {
        let mut history = Self::default();
        history.living.collectives.counts.extend(checkpoint.collectives.iter().copied());
        history
    }

    /// It must know a caller before it takes that one's calls.
    pub fn learn_callers(&mut self, facts: &Facts) {
        self.nesting.learn_callers(facts);
    }

    /// Takes a recorded call. Calls come in the order of their entries.
    pub fn take(&mut self, model: &Model, call: &Call) {
        if self.enter(model, call.seq, &call.entry) {
            self.leave(
                model,
                call.seq,
                &call.exit.unwrap_or(Exit { end_ns: u64::MAX, result: &[], outputs: Blocks(&[]) }),
            );
        }
    }

    /// Takes a call as it begins. Returns whether [`Self::leave`] must be told of its end.
    #[inline]
    pub fn enter(&mut self, model: &Model, seq: Seq, entry: &Entry) -> bool {
        let (function, call) = (&model[entry.function], Call { seq, entry: *entry, exit: None });
        let is_whole = |_| {
            !function.traits.transparent && function.library.works_through_hip() || function.is(Purpose::LendsMemory)
        };
        let maker = self.nesting.enter(&call, function, is_whole);
        self.thread.get_or_insert(entry.thread);
        if entry.depth == 0 && function.library != Library::Hip {
            let client = function.is(Purpose::LendsMemory).then_some(entry.caller);
            self.outermost.insert(entry.thread, Outermost { stack: call.stack(), client });
        }
        if self.needs.len() <= entry.function.index() {
            self.needs.resize(entry.function.index() + 1, None);
        }
        // A call that waits here may begin a capture.
        let may_capture =
            || self.living.state.streams.is_any_captured() || self.waiting.iter().any(|(it, _)| it.exit.is_some());
        let is_needed = match *self.needs[entry.function.index()].get_or_insert_with(|| need(model, function)) {
            Need::Always => true,
            Need::WithEvent => may_capture() || is_given_event(model, function, entry),
            Need::InCapture => may_capture(),
            Need::InCaptureOrCounted => may_capture() || self.living.collectives.are_in_graphs(),
            Need::Never => false,
        };
        if is_needed {
            self.hold(call, maker);
        }
        is_needed
    }

    /// A call may outlast the one around it here, so it takes that one's source line along.
    fn hold(&mut self, call: Call, maker: Maker) {
        let Entry { function: id, thread, depth, caller, start_ns, args, inputs } = call.entry;
        let around =
            self.outermost.get(&thread).filter(|_| depth > 0 && matches!(maker, Maker::Library(_) | Maker::Network));
        let mut inputs = without_buffers(inputs);
        if let Some(stack) = around.and_then(|it| it.stack).filter(|_| call.stack().is_none()) {
            inputs.push(0, Content::Stack(stack));
        }
        let caller = around.and_then(|it| it.client).unwrap_or(caller);
        let draft = Draft {
            seq: call.seq,
            function: id,
            thread,
            depth,
            caller,
            start_ns,
            args: args.into(),
            inputs,
            exit: None,
        };
        self.waiting.push_back((draft, maker));
    }

    pub fn leave(&mut self, model: &Model, seq: Seq, exit: &Exit) {
        let exit =
            DraftExit { end_ns: exit.end_ns, result: exit.result.into(), outputs: without_buffers(exit.outputs) };
        match self.waiting.binary_search_by_key(&seq, |(call, _)| call.seq) {
            Ok(index) => self.waiting[index].0.exit = Some(exit),
            Err(_) => {
                let Some((call, maker)) = self.overtaken.extract_if(.., |(call, _)| call.seq == seq).next() else {
                    return;
                };
                self.living.take(
                    model,
                    Draft { start_ns: exit.end_ns.saturating_sub(1), exit: Some(exit), ..call },
                    maker,
                );
            }
        }
        self.pass_on(model, MAX_WAITING);
    }

    fn pass_on(&mut self, model: &Model, most_waiting: usize) {
        while self.waiting.front().is_some_and(|(first, _)| first.exit.is_some()) || self.waiting.len() > most_waiting {
            match self.waiting.pop_front() {
                Some((call @ Draft { exit: Some(_), .. }, maker)) => self.living.take(model, call, maker),
                open => self.overtaken.extend(open),
            }
        }
    }

    /// What the calls that have ended leave alive.
    pub fn state(&self) -> &State {
        &self.living.state
    }

    /// Whether a replay of a checkpoint has this memory. It has none of RCCL's own, and runs no graph.
    pub fn is_replayed(&self, allocation: &Allocation) -> bool {
        self.living.is_replayed(allocation)
    }

    /// How many calls it holds.
    pub fn weight(&self) -> usize {
        self.living.records.len() + self.waiting.len()
    }

    /// The earlier calls that a call and those inside it need, apart from their memory. Only candidates count.
    pub fn needed_by(mut self, model: &Model, calls: &[Draft], is_candidate: impl Fn(&Call) -> bool) -> BTreeSet<Seq> {
        self.pass_on(model, 0);
        self.living.needed_by(model, calls, is_candidate)
    }

    /// The calls with which a trace can begin here. Those that it makes up are of the caller `recorder`.
    pub fn checkpoint(
        &mut self,
        model: &Model,
        facts: &Facts,
        contents: Contents,
        recorder: CallerId,
    ) -> Result<Setup> {
        self.pass_on(model, 0);
        self.living.sweep();
        match self.thread {
            Some(thread) => Layout::new(model, &self.living, (thread, recorder)).of(facts, contents),
            None => Ok(Setup::default()),
        }
    }
}

fn without_buffers(blocks: Blocks) -> BlocksBuf {
    let mut kept = BlocksBuf::new();
    let is_stale = |it: Content| it.is_about_buffers() || matches!(it, Content::Rewritten(_) | Content::GoneFrame(_));
    blocks.iter().filter(|it| !is_stale(it.content)).for_each(|it| kept.push(it.address, it.content));
    kept
}

fn is_given_event(model: &Model, function: &Function, entry: &Entry) -> bool {
    let mut arguments = model.arguments(function, entry.args);
    arguments.any(|(_, value)| matches!(value.ty, Type::Handle(ty) if model[*ty] == "hipEvent_t") && value.word() != 0)
}

fn need(model: &Model, function: &Function) -> Need {
    let traits = function.traits;
    let passes = |action: &Action| {
        action.is_work() && !matches!(action, Action::RecordsEvent { .. })
            || matches!(
                action,
                Action::Waits(_) | Action::WaitsForLaunches | Action::OnContext { .. } | Action::ConfiguresLaunch
            )
            || matches!(action, Action::WritesValue(_) | Action::Expects(_) | Action::NamesCapture { .. })
    };
    let has_effect = function.does(|action| !passes(action));
    let touches_handles =
        function.params.iter().chain([&function.result]).any(|param| {
            changes_handles(model, &param.ty, &param.meaning) || matches!(param.meaning.role, Role::Changed)
        });
    match traits.purpose {
        _ if traits.registers || !function.is_entry_point() => Need::Never,
        Purpose::PushesConfiguration | Purpose::PopsConfiguration | Purpose::Marks => Need::Never,
        Purpose::AsksAboutCapture | Purpose::AddsArgument => Need::InCapture,
        Purpose::PushesRange | Purpose::PopsRange | Purpose::StartsRange | Purpose::StopsRange => Need::Always,
        Purpose::FindsAlgorithms | Purpose::SetsCaptureMode | Purpose::DisablesPeer | Purpose::ReleasesMemory => {
            Need::Always
        }
        _ if function.does(|action| matches!(action, Action::LaunchesGraph { .. })) => Need::InCaptureOrCounted,
        _ if function.does(|action| matches!(action, Action::Launches { .. })) && has_effect => Need::WithEvent,
        _ if has_effect || touches_handles || function.library.is_networked() => Need::Always,
        _ if function.library == Library::Hip && (traits.overwrites || traits.lasts) => Need::Always,
        _ if function.acts || function.library.works_through_hip() => Need::InCapture,
        _ => Need::Never,
    }
}
