//! Which earlier pieces of a process made what a call is given: its handles, its memory, its device, its capture.

use crate::calls::addresses;
use hiptape_formats::api::{Action, Function, NodeTarget, Purpose, Role, Type, Wait};
use hiptape_formats::bytes::word;
use hiptape_formats::ids::{FunctionId, ThreadId};
use hiptape_formats::trace::{Call, Content, Trace};
use hiptape_state::handles::HandleUse;
use hiptape_state::{CaptureId, Destination, State, Step};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::ops::Range;

/// Counts a trace's pieces, from 0.
pub(super) type PieceId = u32;

/// What one call has to do with other pieces.
#[derive(Default)]
pub(super) struct Ties {
    /// It cannot be made without these.
    pub needs: Vec<PieceId>,
    /// It ends what these began, so it stays as long as they do.
    pub ends: Vec<PieceId>,
    /// The last copies and fills that wrote where it points.
    pub inputs: Vec<PieceId>,
}

/// A function, with those of its arguments that say which property it sets.
type Setting = (FunctionId, Vec<u64>);

#[derive(Default)]
struct Object {
    maker: Option<PieceId>,
    is_borrowed: bool,
    /// The last change that adds to earlier ones, which it needs in turn.
    changer: Option<PieceId>,
    settings: Vec<(Setting, PieceId)>,
}

/// The last piece to have had a part in each range of addresses.
#[derive(Default)]
struct Owners(BTreeMap<u64, (u64, PieceId)>);

impl Owners {
    fn find(&self, address: u64) -> Option<PieceId> {
        self.0.range(..=address).next_back().filter(|(_, (end, _))| address < *end).map(|(_, (_, piece))| *piece)
    }

    fn insert(&mut self, range: Range<u64>, piece: PieceId) {
        if range.is_empty() {
            return;
        }
        let rest = self.0.range(..range.end).next_back().map(|(_, old)| *old).filter(|(end, _)| *end > range.end);
        self.0.extract_if(range.clone(), |_, _| true).for_each(drop);
        self.0.extend(rest.map(|rest| (range.end, rest)));
        self.0.insert(range.start, (range.end, piece));
    }
}

#[derive(Default)]
pub(super) struct Suppliers {
    /// By their handles' values alone, since a kernel's passes for several types.
    objects: FxHashMap<u64, Object>,
    /// Freed ones stay, since a dangling pointer may be the failure.
    allocations: Owners,
    tensors: Owners,
    /// Mappings, aliases, and the first sight of host memory that kernels can reach.
    access: Owners,
    written: Owners,
    /// The last change to what all later calls depend on, such as a limit.
    runtime: Option<PieceId>,
    devices: FxHashMap<ThreadId, PieceId>,
    configurations: FxHashMap<ThreadId, Vec<PieceId>>,
    records: FxHashMap<u64, PieceId>,
    /// For each capture, the piece that began it, and those that fork and join its streams.
    captures: FxHashMap<CaptureId, Vec<PieceId>>,
    captures_begun: u32,
    host_functions: FxHashMap<u64, PieceId>,
}

/// A graph does not need each of its nodes and edges.
fn builds_graph(step: &Step) -> bool {
    matches!(step.destination, Destination::Node(_)) || matches!(step.action, Action::AddsEdges { .. })
}

impl Suppliers {
    /// Takes in a call that is part of `piece`. `state` is as it began.
    pub fn add(&mut self, trace: &Trace, (call, piece): (&Call, PieceId), state: &State, steps: &[Step]) -> Ties {
        let function = &trace.model[call.function];
        let mut ties = Ties::default();
        if function.traits.registers
            || function.is(Purpose::PushesConfiguration)
            || function.is(Purpose::PopsConfiguration)
        {
            return ties;
        }
        ties.needs.extend(self.runtime.into_iter().chain(self.devices.get(&call.thread).copied()));
        let has_effect = call.status(function).is_none_or(|status| status == 0);
        self.follow_memory(trace, (call, piece), &mut ties);
        self.follow_handles(trace, (call, piece), steps, has_effect, &mut ties);
        self.follow_launch(function, (call, piece), &mut ties);
        if function.is(Purpose::SetsLimit) {
            self.runtime = Some(piece);
        }
        for step in steps {
            self.follow_order(step, piece, state, has_effect, &mut ties);
            if has_effect {
                self.follow_effect(step, (call, piece), &mut ties);
            }
        }
        ties
    }

    fn follow_memory(&mut self, trace: &Trace, (call, piece): (&Call, PieceId), ties: &mut Ties) {
        let blocks = || call.inputs.iter().chain(call.outputs().iter());
        let on_host = blocks().filter(|block| {
            block.content.data().is_some()
                || matches!(block.content, Content::Watched(_) | Content::Given | Content::Settled)
        });
        for address in addresses(trace, call).into_iter().chain(on_host.map(|block| block.address)) {
            let owners = [&self.allocations, &self.tensors, &self.access];
            ties.needs.extend(owners.into_iter().filter_map(|owners| owners.find(address)));
            ties.inputs.extend(self.written.find(address));
        }
        for block in blocks() {
            match block.content {
                Content::Watched(size) => self.access.insert(block.address..block.address.saturating_add(size), piece),
                Content::HostFunction(id) => _ = self.host_functions.insert(id, piece),
                _ => {}
            }
        }
    }

    fn follow_handles(
        &mut self,
        trace: &Trace,
        (call, piece): (&Call, PieceId),
        steps: &[Step],
        has_effect: bool,
        ties: &mut Ties,
    ) {
        let (model, function, mut touches) = (&trace.model, &trace.model[call.function], Vec::new());
        model.for_each_reference(function, call.args, &call.memory(), &mut |value, direction| {
            let usage = match (HandleUse::of(value, direction), value.role()) {
                (_, Role::Kernel) if function.is(Purpose::TunesKernel) => HandleUse::Changes,
                (_, Role::Kernel) => HandleUse::Uses,
                (Some((_, HandleUse::Changes)), _) if steps.iter().any(builds_graph) => HandleUse::Uses,
                (Some((_, usage)), _) => usage,
                (None, _) => return,
            };
            touches.push((value.word(), usage));
        });
        let mut replaces = function.traits.overwrites;
        for step in steps {
            match step.action {
                Action::NamesKernel { handle } => touches.push((handle, HandleUse::HandsOut)),
                Action::EnablesNode { exec, .. } => touches.push((exec, HandleUse::Changes)),
                Action::Updates { exec, .. } => {
                    touches.push((exec, HandleUse::Changes));
                    replaces = true;
                }
                // The selection leads a node's edges around those that are dropped.
                Action::Node(NodeTarget::Added { after, .. }) => {
                    let before: Vec<_> = after.read(&call.inputs).collect();
                    touches.retain(|(handle, _)| !before.contains(handle));
                }
                _ => {}
            }
        }
        let setting = || {
            let selectors = model.arguments(function, call.args).filter(|(param, value)| match value.ty {
                Type::Handle(ty) => function.traits.overwrites && model[*ty] != "hipStream_t",
                _ => param.meaning.selects,
            });
            (call.function, selectors.map(|(_, value)| value.word()).collect::<Vec<_>>())
        };
        // The small values stand for the default streams.
        for (handle, usage) in touches.into_iter().filter(|(handle, _)| *handle > 2) {
            let object = self.objects.entry(handle).or_default();
            match usage {
                HandleUse::Creates | HandleUse::HandsOut if !has_effect => {}
                HandleUse::Creates => *object = Object { maker: Some(piece), ..Object::default() },
                HandleUse::HandsOut if object.maker.is_none() || object.is_borrowed => {
                    (object.maker, object.is_borrowed) = (Some(piece), true)
                }
                HandleUse::HandsOut => {}
                HandleUse::Destroys => {
                    ties.needs.extend(object.maker);
                    ties.ends.extend(object.maker.filter(|_| has_effect));
                }
                HandleUse::Changes if replaces && has_effect => {
                    let setting = setting();
                    ties.needs.extend(object.maker.into_iter().chain(object.changer));
                    object.settings.retain(|(old, _)| *old != setting);
                    object.settings.push((setting, piece));
                }
                HandleUse::Uses | HandleUse::Changes => {
                    let setters = object.settings.iter().map(|(_, setter)| *setter);
                    ties.needs.extend(object.maker.into_iter().chain(object.changer).chain(setters));
                    if usage == HandleUse::Changes && has_effect {
                        object.changer = Some(piece);
                    }
                }
            }
        }
    }

    /// Some launches take their arguments from the calls before them, and a host function runs as a call of its own.
    fn follow_launch(&mut self, function: &Function, (call, piece): (&Call, PieceId), ties: &mut Ties) {
        if function.is(Purpose::AddsArgument) || function.does(|action| *action == Action::ConfiguresLaunch) {
            self.configurations.entry(call.thread).or_default().push(piece);
        } else if function.traits.as_configured {
            ties.needs.extend(self.configurations.remove(&call.thread).unwrap_or_default());
        } else if !function.is_entry_point() && call.depth == 0 {
            let queued_by = self.host_functions.get(&word(&call.args[..call.args.len().min(8)]));
            ties.needs.extend(queued_by);
            ties.ends.extend(queued_by);
        }
    }

    fn follow_order(&mut self, step: &Step, piece: PieceId, state: &State, has_effect: bool, ties: &mut Ties) {
        let mut capture = if let Destination::Capture(capture) = step.destination { Some(capture) } else { None };
        match step.action {
            Action::BeginsCapture { .. } if has_effect => {
                self.captures_begun += 1;
                self.captures.insert(CaptureId(self.captures_begun), vec![piece]);
                return;
            }
            Action::RecordsEvent { event } => _ = self.records.insert(event, piece),
            Action::WaitsForEvent { event } | Action::Waits(Wait::Event(event)) => {
                ties.needs.extend(self.records.get(&event));
                capture = capture.or(state.streams.capture_of_event(event));
            }
            _ => {}
        }
        let Some(frame) = capture.and_then(|capture| self.captures.get_mut(&capture)) else { return };
        ties.needs.push(frame[0]);
        match step.action {
            Action::WaitsForEvent { .. } | Action::SetsCaptureTail { .. } => frame.push(piece),
            Action::EndsCapture { .. } => {
                ties.needs.extend(frame.drain(1..));
                ties.ends.push(frame[0]);
            }
            _ => {}
        }
    }

    fn follow_effect(&mut self, step: &Step, (call, piece): (&Call, PieceId), ties: &mut Ties) {
        let from = |address: u64, size: u64| address..address.saturating_add(size);
        match step.action {
            Action::Allocates { address, size, .. } => {
                // What the bytes' last owner left is no part of this one.
                for owners in [&mut self.allocations, &mut self.tensors, &mut self.access, &mut self.written] {
                    owners.insert(from(address, size), piece);
                }
            }
            Action::Frees { address } => ties.ends.extend(self.allocations.find(address)),
            Action::AllocatesTensor(new) => {
                ties.needs.extend(self.allocations.find(new.address));
                self.tensors.insert(from(new.address, new.size), piece);
            }
            Action::FreesTensor { address } | Action::ReleasesTensor { address } => {
                ties.ends.extend(self.tensors.find(address))
            }
            Action::Maps { address, size, .. }
            | Action::Unmaps { address, size }
            | Action::GrantsAccess { address, size } => {
                let earlier = self.access.0.range(from(address, size)).map(|(_, (_, earlier))| *earlier);
                ties.needs.extend(earlier);
                self.access.insert(from(address, size), piece);
            }
            Action::Aliases { alias, address } if alias != address => {
                let end = self.allocations.0.range(..=address).next_back().map_or(0, |(_, (end, _))| *end);
                self.access.insert(from(alias, end.saturating_sub(address)), piece);
            }
            Action::Copies(copy) if step.runs() => self.written.insert(copy.dst.span(), piece),
            Action::Fills(region) if step.runs() => self.written.insert(region.span(), piece),
            Action::SetsDevice { .. } | Action::SetsContext { .. } => {
                // A framework sets the device before each operator, and only the last time counts.
                let earlier = self.devices.insert(call.thread, piece);
                ties.needs.retain(|need| Some(*need) != earlier);
            }
            Action::PushesContext { .. } | Action::PopsContext => _ = self.devices.insert(call.thread, piece),
            Action::EnablesPeer { .. } | Action::ResetsDevice | Action::Exposes { .. } => self.runtime = Some(piece),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_inside_another_leaves_both_its_ends() {
        let mut owners = Owners::default();
        owners.insert(10..50, 1);
        owners.insert(20..30, 2);
        let found = [9, 10, 19, 20, 29, 30, 49, 50].map(|address| owners.find(address));
        assert_eq!(found, [None, Some(1), Some(1), Some(2), Some(2), Some(1), Some(1), None]);
    }
}
