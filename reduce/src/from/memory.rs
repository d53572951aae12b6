//! What a process had made by a call, and which memory a checkpoint there must hold.

use crate::calls::for_each_in;
use anyhow::Result;
use hiptape_formats::api::{Action, MemoryKind};
use hiptape_formats::checkpoint::Place;
use hiptape_formats::ids::{CodeId, ProcessId, Seq, SymbolId};
use hiptape_formats::ranges::Ranges;
use hiptape_formats::trace::{Call, CodeOrigin, Content, Facts, Symbol, SymbolKind, Trace};
use hiptape_replayer::{Part, variables};
use hiptape_state::history::History;
use hiptape_state::history::restore::{self, Home};
use hiptape_state::{Maker, Nesting, State, Step, Walk};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Default)]
pub struct Past {
    pub history: History,
    /// The size of each watched memory, by its start.
    watched: BTreeMap<u64, u64>,
    /// The code that has been used, with each device that it may have been used on.
    codes: BTreeSet<(CodeId, u32)>,
    modules: BTreeMap<u64, (CodeId, u32)>,
    libraries: BTreeSet<CodeId>,
    /// The addresses that the program has asked for.
    variables: BTreeMap<(CodeId, String, u32), u64>,
    /// The start and the size of each mapping in a reservation.
    mappings: BTreeMap<u64, u64>,
}

impl Past {
    pub fn of(trace: &Trace, process: ProcessId, end: Seq) -> Result<Self> {
        let earlier = trace.facts.processes[process.index()].checkpoint.as_ref();
        let mut past = Self { history: earlier.map(History::after).unwrap_or_default(), ..Self::default() };
        let (mut walk, mut nesting) = (Walk::default(), Nesting::default());
        past.history.learn_callers(&trace.facts);
        nesting.learn_callers(&trace.facts);
        for_each_in(trace, Seq(0)..end, |call| {
            if trace.facts.threads[call.thread.index()].process == process {
                let function = &trace.model[call.function];
                let counts =
                    nesting.enter(&call, function, |_| false) != Maker::Network && call.status(function) == Some(0);
                past.history.take(&trace.model, &call);
                walk.take(&trace.model, &call, |state, steps| {
                    past.follow(trace, &call, steps.filter(|_| counts).unwrap_or_default(), state)
                });
            }
            Ok(())
        })?;
        Ok(past)
    }

    fn follow(&mut self, trace: &Trace, call: &Call, steps: &[Step], state: &State) {
        let facts = &trace.facts;
        let blocks = || call.inputs.iter().chain(call.outputs().iter());
        let symbols = || {
            blocks()
                .filter_map(|block| if let Content::Symbol(id) = block.content { facts.symbols.get(&id) } else { None })
        };
        for block in blocks() {
            if let Content::Watched(size) = block.content {
                self.watched.insert(block.address, size);
            }
        }
        for step in steps {
            let device = state.streams.device_of(step.stream);
            self.codes.extend(symbols().map(|symbol| (symbol.code, device)));
            match step.action {
                Action::LoadsModule { module } => {
                    let code = blocks().find_map(|it| if let Content::Code(id) = it.content { Some(id) } else { None });
                    self.modules.extend(code.map(|code| (module, (code, device))));
                    let is_library = matches!(Home::loaded_by(&trace.model[call.function], module), Home::Library(_));
                    self.libraries.extend(code.filter(|_| is_library));
                }
                Action::UnloadsModule { module } => _ = self.modules.remove(&module),
                Action::Allocates { kind: MemoryKind::Variable, address, .. } => {
                    self.variables.extend(symbols().map(|symbol| ((symbol.code, symbol.name.clone(), device), address)))
                }
                Action::Allocates { address, .. } | Action::Frees { address } => _ = self.watched.remove(&address),
                // HIP may free these with the device's own memory.
                Action::ResetsDevice => self.watched.retain(|start, _| {
                    let is_hips = |kind| matches!(kind, MemoryKind::Pinned | MemoryKind::Managed);
                    state.allocations.find(*start).is_none_or(|it| it.device != device || !is_hips(it.kind))
                }),
                Action::Maps { address, size, .. } => _ = self.mappings.insert(address, size),
                Action::Unmaps { address, size } => {
                    let is_kept = |start: &u64, _: &mut u64| !(address..address.saturating_add(size)).contains(start);
                    self.mappings.retain(is_kept);
                    self.watched.retain(is_kept);
                }
                _ => {}
            }
        }
    }

    pub fn needs_replay(&self, parts: &[Part]) -> bool {
        !parts.is_empty() || self.history.state().arrays().next().is_some()
    }

    /// Adds a symbol to `facts` for each variable that the program never named.
    pub fn parts(&self, trace: &Trace, facts: &mut Facts) -> Result<Vec<Part>> {
        let allocations = &self.history.state().allocations;
        let part = |place, size| Part { place, size, variable: None };
        let mut parts: Vec<_> =
            self.watched.iter().map(|(&address, &size)| part(Place::Watched { address, size }, size)).collect();
        let watched: Ranges = self.watched.iter().map(|(&address, size)| address..address + size).collect();
        for found in allocations.iter().filter(|found| self.history.is_replayed(found)) {
            let mapped = self.mappings.range(found.range()).map(|(&start, size)| start..start.saturating_add(*size));
            let runs: Vec<_> = match found.kind {
                MemoryKind::Device | MemoryKind::Pool => vec![found.range()],
                MemoryKind::Reserved => mapped.flat_map(|mapping| allocations.accessible().within(mapping)).collect(),
                _ => continue,
            };
            let unwatched = runs.into_iter().filter(|run| watched.find(run.start).is_none());
            parts.extend(
                unwatched
                    .map(|run| part(Place::Device { address: run.start, device: found.device }, run.end - run.start)),
            );
        }
        if !trace.header.light {
            self.add_variables(trace, facts, &mut parts)?;
        }
        Ok(parts)
    }

    fn add_variables(&self, trace: &Trace, facts: &mut Facts, parts: &mut Vec<Part>) -> Result<()> {
        let is_registered =
            |id: &CodeId| trace.facts.codes.get(id).is_some_and(|it| it.origin == CodeOrigin::Registered);
        let registered = self.codes.iter().filter(|(code, _)| is_registered(code));
        let mut unknown = restore::VARIABLES;
        for &(code, device) in registered.chain(self.modules.values()) {
            let Some(recorded) = trace.facts.codes.get(&code).filter(|code| !code.blobs.is_empty()) else { continue };
            if !recorded.targets.iter().any(|target| runs_here(trace, target)) {
                continue;
            }
            for (name, size) in variables(trace, code)? {
                let known = facts.symbols.iter().find(|(_, symbol)| symbol.code == code && symbol.name == name);
                let is_located = self.variables.contains_key(&(code, name.clone(), device));
                // Not every release of HIP can find a library's variables.
                if self.libraries.contains(&code) && !is_located {
                    facts.caveats.push(format!("the checkpoint lacks the variable {name} of a hipLibrary_t"));
                    continue;
                }
                let next = || SymbolId(facts.symbols.keys().next_back().map_or(0, |last| last.0.wrapping_add(1)));
                let symbol = known.map_or_else(next, |(id, _)| *id);
                facts.symbols.entry(symbol).or_insert(Symbol {
                    code,
                    name: name.clone(),
                    kind: SymbolKind::Variable { size },
                });
                let address = self.variables.get(&(code, name.clone(), device)).copied().unwrap_or_else(|| {
                    let next = unknown.saturating_add(size).next_multiple_of(1 << 12);
                    std::mem::replace(&mut unknown, next)
                });
                parts.push(Part {
                    place: Place::Variable { symbol, device, address },
                    size,
                    variable: Some((code, name)),
                });
            }
        }
        Ok(())
    }
}

fn runs_here(trace: &Trace, target: &str) -> bool {
    let mut devices = trace.facts.processes.iter().flat_map(|process| &process.devices);
    devices.any(|device| hiptape_formats::code::runs_on(target, &device.target))
}
