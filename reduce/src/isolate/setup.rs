//! Finds the earlier calls that one depends on, by reading backwards with the set of handles that are still needed.

use super::history::Outline;
use crate::calls::actions;
use anyhow::Result;
use hiptape_formats::api::{Action, Function, Library, NodeTarget, Purpose, Role, Type};
use hiptape_formats::ids::{FunctionId, ProcessId, Seq};
use hiptape_formats::rewrite::Draft;
use hiptape_formats::trace::{Call, Content, Trace};
use hiptape_state::handles::HandleUse;
use rustc_hash::{FxHashMap, FxHashSet};

struct Search<'a> {
    trace: &'a Trace,
    outline: &'a Outline,
    chosen: &'a Draft,
    /// Handles by value alone, since a kernel's passes for several types. Each has the settings that a later call made
    /// since its last use, which replace earlier ones.
    needed: FxHashMap<u64, FxHashSet<Setting>>,
    /// Calls of the captures that are needed.
    captured: FxHashSet<Seq>,
    /// MIOpen runs a convolution only after a search for the same problem.
    search: Option<FunctionId>,
    /// The launch takes its arguments from calls before it.
    awaits_configuration: bool,
}

/// A function, with those of its arguments that say which property it sets.
type Setting = (FunctionId, Vec<u64>);

/// Stands for the device among the handles, which are never null.
const DEVICE: u64 = 0;

pub(super) fn find(trace: &Trace, process: ProcessId, nest: &[Draft], outline: &Outline) -> Result<Vec<Draft>> {
    let (chosen, function) = (&nest[0], &trace.model[nest[0].function]);
    let mut search = Search {
        trace,
        outline,
        chosen,
        needed: FxHashMap::from_iter([(DEVICE, FxHashSet::default())]),
        captured: FxHashSet::default(),
        search: function.search,
        awaits_configuration: function.traits.as_configured,
    };
    nest.iter().rev().for_each(|call| search.keep(&search.touches(&call.view())));
    let mut setup = Vec::new();
    for index in (0..=trace.chunk_of(chosen.seq).unwrap_or(0)).rev() {
        for call in trace.read_chunk(index)?.calls().rev().filter(|call| call.seq < chosen.seq) {
            let own = &trace.model[call.function];
            let is_candidate = trace.facts.threads[call.thread.index()].process == process
                && (own.library == Library::Hip || function.library != Library::Hip)
                // A call of hipBLAS's stands for the call of rocBLAS's inside it.
                && ([Library::Hip, function.library].contains(&own.library) || call.depth <= chosen.depth)
                && !own.traits.registers
                && call.status(own) == Some(0)
                && outline.internal.find(call.seq.0).is_none();
            if is_candidate && search.takes(&call, own) {
                setup.push(Draft::from(call));
            }
        }
    }
    setup.reverse();
    Ok(setup)
}

fn descriptions<'a>(call: &Call<'a>) -> Vec<&'a [u8]> {
    let blocks = call.inputs.iter();
    let mut all: Vec<_> = blocks
        .filter_map(|block| if let Content::Description(bytes) = block.content { Some(bytes) } else { None })
        .collect();
    all.sort();
    all.dedup();
    all
}

impl Search<'_> {
    fn touches(&self, call: &Call) -> Vec<(u64, HandleUse)> {
        let (model, mut touches) = (&self.trace.model, Vec::new());
        let function = &model[call.function];
        model.for_each_reference(function, call.args, &call.memory(), &mut |value, direction| {
            let touch = match (HandleUse::of(value, direction), value.role()) {
                (_, Role::Kernel) if function.is(Purpose::TunesKernel) => HandleUse::Changes,
                (_, Role::Kernel) => HandleUse::Uses,
                (Some((_, HandleUse::Destroys)), _) => HandleUse::Changes,
                // Each launch by `<<<>>>` hands its stream to itself.
                (Some((ty, HandleUse::HandsOut)), _) if model[ty] == "hipStream_t" => return,
                (Some((_, touch)), _) => touch,
                (None, _) => return,
            };
            touches.push((value.word(), touch));
        });
        for action in actions(self.trace, call) {
            touches.push(match action {
                Action::NamesKernel { handle } => (handle, HandleUse::Creates),
                Action::Node(NodeTarget::Added { graph, .. })
                | Action::AddsEdges { graph, .. }
                | Action::RemovesEdges { graph, .. }
                | Action::EndsCapture { graph } => (graph, HandleUse::Changes),
                Action::Node(NodeTarget::Changed { exec: exec @ 1.., .. })
                | Action::EnablesNode { exec, .. }
                | Action::Updates { exec, .. } => (exec, HandleUse::Changes),
                _ => continue,
            });
        }
        touches.retain(|(handle, _)| *handle > 2);
        touches.extend(function.is(Purpose::SetsLimit).then_some((DEVICE, HandleUse::Changes)));
        touches
    }

    /// `None` for a call whose effect adds to that of earlier ones.
    fn setting(&self, call: &Call, function: &Function, touch: HandleUse) -> Option<Setting> {
        let is_setter = function.traits.overwrites;
        let selectors = self.trace.model.arguments(function, call.args).filter(|(param, value)| match value.ty {
            Type::Handle(ty) => self.trace.model[*ty] != "hipStream_t",
            _ => param.meaning.selects,
        });
        (is_setter || touch == HandleUse::HandsOut)
            .then(|| (call.function, selectors.map(|(_, value)| value.word()).collect()))
    }

    fn takes(&mut self, call: &Call, function: &Function) -> bool {
        let touches = self.touches(call);
        let mut is_needed = self.captured.remove(&call.seq) || self.is_prerequisite(call, function);
        for &(handle, touch) in touches.iter().filter(|(_, touch)| *touch != HandleUse::Uses) {
            let setting = self.needed.contains_key(&handle).then(|| self.setting(call, function, touch)).flatten();
            if let Some(later) = self.needed.get_mut(&handle) {
                is_needed |= touch == HandleUse::Creates || setting.is_none_or(|setting| later.insert(setting));
            }
        }
        if is_needed {
            self.keep(&touches);
            self.captured.extend(self.outline.captures.get(&call.seq).into_iter().flatten());
        }
        is_needed
    }

    /// Whether it is needed for a reason that no handle shows.
    fn is_prerequisite(&mut self, call: &Call, function: &Function) -> bool {
        let chosen = self.chosen.view();
        if self.awaits_configuration && call.thread == chosen.thread {
            self.awaits_configuration = !function.does(|action| *action == Action::ConfiguresLaunch);
            return !self.awaits_configuration || function.is(Purpose::AddsArgument);
        }
        let handle = |call: &Call| self.trace.model[call.function].word("handle", call.args);
        let is_its_search = |search: &mut FunctionId| {
            *search == call.function && handle(call) == handle(&chosen) && descriptions(call) == descriptions(&chosen)
        };
        // These name a node and not its graph, so those of other graphs come along.
        let edits_graph = |action: &Action| {
            matches!(action, Action::Node(NodeTarget::Changed { exec: 0, .. }) | Action::RemovesNode { .. })
        };
        let is_graph =
            || self.trace.model[chosen.function].does(|action| matches!(action, Action::LaunchesGraph { .. }));
        self.search.take_if(is_its_search).is_some() || is_graph() && actions(self.trace, call).iter().any(edits_graph)
    }

    fn keep(&mut self, touches: &[(u64, HandleUse)]) {
        for &(handle, touch) in touches {
            let is_changed = touches.contains(&(handle, HandleUse::Changes));
            match touch {
                _ if touches.contains(&(handle, HandleUse::Creates)) => _ = self.needed.remove(&handle),
                HandleUse::Uses if !is_changed => self.needed.entry(handle).or_default().clear(),
                HandleUse::Uses | HandleUse::Changes => _ = self.needed.entry(handle).or_default(),
                _ => {}
            }
        }
    }
}
