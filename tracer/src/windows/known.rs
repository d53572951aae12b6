//! All that the recording has learned so far and that a later window needs: facts, and each process's living history.

use super::window::Window;
use hiptape_formats::api::{Action, Model};
use hiptape_formats::ids::{CodeId, FunctionId, ProcessId};
use hiptape_formats::rewrite::{Draft, listed_facts};
use hiptape_formats::trace::{BLOB_SIZE, CodeOrigin, Content, Ending, Fact, Facts};
use hiptape_state::history::History;
use rustc_hash::FxHashSet;
use std::borrow::Cow;

#[derive(Default)]
pub struct Process {
    /// `None` if it will take no checkpoint.
    pub history: Option<Box<History>>,
    /// What it has loaded or used.
    pub codes: FxHashSet<CodeId>,
    /// When it last made a call, and last gave the GPU work.
    pub called_ns: u64,
    pub worked_ns: u64,
    /// Its last poll found work unfinished.
    pub is_polling: bool,
    /// The output had it, and was replaced by a window that does not.
    pub is_left_behind: bool,
    /// Its window has ended.
    pub is_done: bool,
}

pub struct Known {
    /// With the functions numbered as in the trace.
    pub model: Cow<'static, Model>,
    pub facts: Facts,
    pub processes: Vec<Process>,
    /// For each function that has been called, whether it gives the GPU work.
    works: Vec<Option<bool>>,
}

impl Known {
    pub fn new() -> Self {
        Self {
            model: Cow::Borrowed(Model::builtin()),
            facts: Facts::default(),
            processes: Vec::new(),
            works: Vec::new(),
        }
    }

    pub fn add(&mut self, fact: Fact) {
        match &fact {
            Fact::Function(it) => {
                let model = self.model.to_mut();
                // It takes its number either way.
                if model.add(&it.name, it.library, it.declaration.as_ref()).is_err() {
                    _ = model.add(&it.name, it.library, None);
                }
            }
            &Fact::Ending { process, .. } => {
                self.processes[process.index()].history = None;
                self.retain_codes(process, |_, _| false);
            }
            _ => {}
        }
        let is_caller = matches!(fact, Fact::Caller { .. });
        self.facts.add(fact);
        let histories = self.processes.iter_mut().filter(|_| is_caller).filter_map(|it| it.history.as_mut());
        histories.for_each(|history| history.learn_callers(&self.facts));
    }

    #[inline]
    pub fn gives_work(&mut self, id: FunctionId) -> bool {
        self.works.resize(self.works.len().max(id.index() + 1), None);
        let function = &self.model[id];
        *self.works[id.index()].get_or_insert_with(|| {
            function.does(|action| action.is_work() && !matches!(action, Action::RecordsEvent { .. }))
        })
    }

    pub fn has_failed(&self, process: ProcessId) -> bool {
        self.facts.faults.iter().any(|fault| fault.process == process)
            || self.facts.processes[process.index()].ending.is_some_and(|ending| ending != Ending::Exited(0))
    }

    /// What a window begins with. Code comes with each process's checkpoint.
    pub fn opening_facts(&mut self) -> Vec<Fact> {
        let code = (std::mem::take(&mut self.facts.codes), std::mem::take(&mut self.facts.symbols));
        let facts = Facts { faults: Vec::new(), cut_ns: None, ..self.facts.clone() };
        (self.facts.codes, self.facts.symbols) = code;
        listed_facts(facts)
    }

    /// Forgets the modules of a process that none of its checkpoint's calls needs.
    pub fn retain_codes_of(&mut self, process: ProcessId, calls: &[Draft]) {
        let blocks = calls.iter().map(Draft::view).flat_map(|call| call.inputs.iter().chain(call.outputs().iter()));
        let used = blocks.filter_map(|block| match block.content {
            Content::Code(id) => Some(id),
            Content::Symbol(id) => self.facts.symbols.get(&id).map(|symbol| symbol.code),
            _ => None,
        });
        let used: FxHashSet<_> = used.collect();
        self.retain_codes(process, |id, origin| origin != Some(CodeOrigin::Loaded) || used.contains(&id));
    }

    fn retain_codes(&mut self, process: ProcessId, is_kept: impl Fn(CodeId, Option<CodeOrigin>) -> bool) {
        let Self { facts, processes, .. } = self;
        let own = &mut processes[process.index()].codes;
        let mut gone: FxHashSet<_> =
            own.extract_if(|id| !is_kept(*id, facts.codes.get(id).map(|it| it.origin))).collect();
        gone.retain(|id| processes.iter().all(|other| !other.codes.contains(id)));
        if !gone.is_empty() {
            facts.codes.retain(|id, _| !gone.contains(id));
            facts.symbols.retain(|_, symbol| !gone.contains(&symbol.code));
        }
    }

    /// Gives a window each of these that it lacks, with its symbols.
    pub fn introduce(&self, window: &mut Window, codes: impl IntoIterator<Item = CodeId>) {
        let new: FxHashSet<_> = codes.into_iter().filter(|id| window.codes.insert(*id)).collect();
        if new.is_empty() {
            return;
        }
        for (&id, code) in self.facts.codes.iter().filter(|(id, _)| new.contains(id)) {
            self.owe(window, id);
            window.encoder.fact(Fact::Code { id, code: code.clone() });
        }
        for (&id, symbol) in self.facts.symbols.iter().filter(|(_, symbol)| new.contains(&symbol.code)) {
            window.encoder.fact(Fact::Symbol { id, symbol: symbol.clone() });
        }
    }

    pub fn owe(&self, window: &mut Window, id: CodeId) {
        let Some(code) = self.facts.codes.get(&id) else { return };
        for (&blob, start) in code.blobs.iter().zip((0..).step_by(BLOB_SIZE)) {
            window.owe(blob, code.size.saturating_sub(start).min(BLOB_SIZE as u64));
        }
    }
}
