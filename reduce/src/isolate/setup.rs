//! Finds the earlier calls that one depends on, by reading backwards with the set of handles that are still needed.

use super::history::Outline;
use crate::calls::actions;
use anyhow::Result;
use hiptape_formats::api::{Action, Direction, Function, Library, NodeTarget, Role, Type};
use hiptape_formats::ids::{FunctionId, ProcessId, Seq};
use hiptape_formats::rewrite::Draft;
use hiptape_formats::trace::{Call, Content, Trace};
use rustc_hash::{FxHashMap, FxHashSet};

/// What a call does to a handle.
#[derive(Clone, Copy, PartialEq)]
enum Touch {
    Uses,
    Changes,
    Creates,
    /// It gives out one that something else owns.
    HandsOut,
}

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
    search: Option<String>,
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
        search: function
            .name
            .strip_prefix("miopenConvolution")
            .map(|way| format!("miopenFindConvolution{way}Algorithm")),
        awaits_configuration: function.traits.as_configured,
    };
    nest.iter().rev().for_each(|call| search.keep(&search.touches(&call.view())));
    let mut setup = Vec::new();
    for index in (0..=trace.chunk_of(chosen.seq).unwrap_or(0)).rev() {
        for call in trace.read_chunk(index)?.calls().rev().filter(|call| call.seq < chosen.seq) {
            let own = &trace.model[call.function];
            let is_candidate = trace.facts.threads[call.thread.index()].process == process
                && (own.library == Library::Hip || function.library != Library::Hip)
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
    fn touches(&self, call: &Call) -> Vec<(u64, Touch)> {
        let (model, mut touches) = (&self.trace.model, Vec::new());
        let function = &model[call.function];
        model.for_each_reference(function, call.args, &call.memory(), &mut |value, direction| {
            let touch = match (value.ty, value.role()) {
                (_, Role::Kernel) if function.name.starts_with("hipFuncSet") => Touch::Changes,
                (_, Role::Kernel) => Touch::Uses,
                (Type::Handle(_), Role::New) => Touch::Creates,
                (Type::Handle(_), Role::Changed | Role::Destroyed) => Touch::Changes,
                (Type::Handle(_), _) if direction == Direction::In => Touch::Uses,
                // Each launch by `<<<>>>` hands its stream to itself.
                (Type::Handle(ty), _) if model[*ty] == "hipStream_t" => return,
                (Type::Handle(_), _) => Touch::HandsOut,
                _ => return,
            };
            touches.push((value.word(), touch));
        });
        for action in actions(self.trace, call) {
            touches.push(match action {
                Action::NamesKernel { handle } => (handle, Touch::Creates),
                Action::Node(NodeTarget::Added { graph, .. })
                | Action::AddsEdges { graph, .. }
                | Action::RemovesEdges { graph, .. }
                | Action::EndsCapture { graph } => (graph, Touch::Changes),
                Action::Node(NodeTarget::Changed { exec: exec @ 1.., .. })
                | Action::EnablesNode { exec, .. }
                | Action::Updates { exec, .. } => (exec, Touch::Changes),
                _ => continue,
            });
        }
        touches.retain(|(handle, _)| *handle > 2);
        touches.extend((function.name == "hipDeviceSetLimit").then_some((DEVICE, Touch::Changes)));
        touches
    }

    /// `None` for a call whose effect adds to that of earlier ones.
    fn setting(&self, call: &Call, function: &Function, touch: Touch) -> Option<Setting> {
        let is_setter = function.name.contains("Set") || function.name.contains("Init");
        let selectors = self.trace.model.arguments(function, call.args).filter(|(param, value)| match value.ty {
            Type::Handle(ty) => self.trace.model[*ty] != "hipStream_t",
            _ => param.name.starts_with("attr") || ["id", "limit"].contains(&param.name.as_str()),
        });
        (is_setter || touch == Touch::HandsOut)
            .then(|| (call.function, selectors.map(|(_, value)| value.word()).collect()))
    }

    fn takes(&mut self, call: &Call, function: &Function) -> bool {
        let touches = self.touches(call);
        let mut is_needed = self.captured.remove(&call.seq) || self.is_prerequisite(call, function);
        for &(handle, touch) in touches.iter().filter(|(_, touch)| *touch != Touch::Uses) {
            let setting = self.needed.contains_key(&handle).then(|| self.setting(call, function, touch)).flatten();
            if let Some(later) = self.needed.get_mut(&handle) {
                is_needed |= touch == Touch::Creates || setting.is_none_or(|setting| later.insert(setting));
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
            self.awaits_configuration = function.name != "hipConfigureCall";
            return !self.awaits_configuration || function.name == "hipSetupArgument";
        }
        let handle = |call: &Call| self.trace.model[call.function].word("handle", call.args);
        let is_its_search = |name: &mut String| {
            *name == function.name && handle(call) == handle(&chosen) && descriptions(call) == descriptions(&chosen)
        };
        // These name a node and not its graph, so those of other graphs come along.
        let edits_graph = |action: &Action| {
            matches!(action, Action::Node(NodeTarget::Changed { exec: 0, .. }) | Action::RemovesNode { .. })
        };
        let is_graph = || self.trace.model[chosen.function].name.starts_with("hipGraphLaunch");
        self.search.take_if(is_its_search).is_some() || is_graph() && actions(self.trace, call).iter().any(edits_graph)
    }

    fn keep(&mut self, touches: &[(u64, Touch)]) {
        for &(handle, touch) in touches {
            let is_changed = touches.contains(&(handle, Touch::Changes));
            match touch {
                _ if touches.contains(&(handle, Touch::Creates)) => _ = self.needed.remove(&handle),
                Touch::Uses if !is_changed => self.needed.entry(handle).or_default().clear(),
                Touch::Uses | Touch::Changes => _ = self.needed.entry(handle).or_default(),
                Touch::Creates | Touch::HandsOut => {}
            }
        }
    }
}
