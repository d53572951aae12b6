//! The facts that some of a trace's calls need.

use hiptape_formats::ids::{CallerId, CodeId, ProcessId, StackId, SymbolId, ThreadId};
use hiptape_formats::trace::{Call, Content, Facts, GpuFault, Thread};
use std::collections::BTreeSet;

#[derive(Default)]
pub(super) struct Subset {
    threads: BTreeSet<ThreadId>,
    callers: BTreeSet<CallerId>,
    codes: BTreeSet<CodeId>,
    symbols: BTreeSet<SymbolId>,
    stacks: BTreeSet<StackId>,
}

/// The old ids of the threads and callers that are left, in order.
pub(super) struct Numbering {
    threads: Vec<ThreadId>,
    callers: Vec<CallerId>,
}

impl Subset {
    pub fn add(&mut self, call: &Call) {
        self.threads.insert(call.thread);
        self.callers.insert(call.caller);
        for block in call.inputs.iter().chain(call.outputs().iter()) {
            match block.content {
                Content::Code(id) => _ = self.codes.insert(id),
                Content::Symbol(id) => _ = self.symbols.insert(id),
                Content::Stack(id) => _ = self.stacks.insert(id),
                _ => {}
            }
        }
    }

    pub fn add_symbols(&mut self, symbols: &[SymbolId]) {
        self.symbols.extend(symbols);
    }

    /// Drops the rest from `facts`.
    pub fn apply(mut self, facts: &mut Facts) -> Numbering {
        facts.symbols.retain(|id, _| self.symbols.contains(id));
        self.codes.extend(facts.symbols.values().map(|symbol| symbol.code));
        facts.codes.retain(|id, _| self.codes.contains(id));
        facts.stacks.retain(|id, _| self.stacks.contains(id));
        facts.callers = self.callers.iter().map(|id| facts.callers[id.index()].clone()).collect();

        let threads = self.threads.iter().map(|id| &facts.threads[id.index()]);
        let processes = Vec::from_iter(threads.clone().map(|thread| thread.process).collect::<BTreeSet<_>>());
        let renumbered = |old| processes.binary_search(&old).ok().map(|index| ProcessId(index as u32));
        facts.threads = threads
            .filter_map(|thread| Some(Thread { process: renumbered(thread.process)?, ..thread.clone() }))
            .collect();
        facts.faults = facts
            .faults
            .iter()
            .filter_map(|fault| Some(GpuFault { process: renumbered(fault.process)?, ..*fault }))
            .collect();
        facts.processes = processes.iter().map(|id| facts.processes[id.index()].clone()).collect();
        Numbering { threads: Vec::from_iter(self.threads), callers: Vec::from_iter(self.callers) }
    }
}

impl Numbering {
    /// The call must be one of the subset's.
    pub fn of<'a>(&self, mut call: Call<'a>) -> Call<'a> {
        call.entry.thread = ThreadId(self.threads.partition_point(|old| *old < call.thread) as u32);
        call.entry.caller = CallerId(self.callers.partition_point(|old| *old < call.caller) as u32);
        call
    }
}
