//! What one call that succeeded does to the objects that are alive.

use super::alive::{Alive, Key, Life};
use super::record::{Object, Setting, Touch};
use crate::handles::HandleUse;
use crate::pointers;
use crate::state::State;
use crate::step::{CaptureId, Destination, Step};
use hiptape_formats::api::{
    Action, Function, Library, MemoryKind, Model, NodeTarget, Purpose, Role, Type, Value, Variation,
};
use hiptape_formats::bytes::word;
use hiptape_formats::ids::HandleTypeId;
use hiptape_formats::trace::Call;
use rustc_hash::FxBuildHasher;
use std::hash::{BuildHasher, Hash};

/// The handles up to this one stand for the default streams.
const LAST_DEFAULT_STREAM: u64 = 2;

/// A handle or a kernel among a call's arguments.
struct Given {
    value: u64,
    ty: Option<HandleTypeId>,
    usage: HandleUse,
}

pub(super) struct Reading<'a> {
    pub model: &'a Model,
    pub function: &'a Function,
    pub call: &'a Call<'a>,
    pub steps: &'a [Step],
    /// As it was before the call.
    pub state: &'a State,
    pub alive: &'a mut Alive,
    /// What the library calls around it create.
    pub made_around: &'a [Object],
    pub touches: Vec<(Object, Touch)>,
}

fn setting(property: impl Hash) -> Setting {
    Setting(FxBuildHasher.hash_one(property))
}

impl Reading<'_> {
    pub fn read(mut self) -> Vec<(Object, Touch)> {
        let (given, addresses) = self.arguments();
        for life in given
            .iter()
            .filter(|it| it.usage != HandleUse::Creates)
            .filter_map(|it| self.handle(it.value))
            .collect::<Vec<_>>()
        {
            self.touches.extend([(life.object, Touch::Names), (life.whole, Touch::Reads)]);
        }
        addresses.iter().for_each(|&address| self.use_memory(address));
        self.follow_purpose(&given);
        self.follow_setting(&given, &addresses);
        self.steps.iter().for_each(|step| self.follow_capture(step));
        given.iter().for_each(|handle| self.follow_handle(handle, &given));
        self.steps.iter().for_each(|step| self.follow_action(step));
        self.finish()
    }

    /// A call depends on no earlier setting of what it sets itself, nor on those of the graph whose node it only names.
    fn finish(mut self) -> Vec<(Object, Touch)> {
        let is_change = |touch: Touch| !matches!(touch, Touch::Reads | Touch::Names);
        let changed: Vec<_> = self.touches.iter().filter(|(_, it)| is_change(*it)).map(|(object, _)| *object).collect();
        let names_node = self.steps.iter().find_map(|step| match step.action {
            Action::Node(NodeTarget::Changed { node, exec: 1.. }) | Action::EnablesNode { node, .. } => {
                self.handle(node)
            }
            _ => None,
        });
        for (object, touch) in &mut self.touches {
            if *touch == Touch::Reads && (changed.contains(object) || names_node.is_some_and(|it| it.whole == *object))
            {
                *touch = Touch::Names;
            }
        }
        self.touches.dedup();
        self.touches
    }

    fn arguments(&self) -> (Vec<Given>, Vec<u64>) {
        let (mut given, mut addresses) = (Vec::new(), Vec::new());
        self.model.for_each_reference(self.function, self.call.args, &self.call.memory(), &mut |value, direction| {
            match (HandleUse::of(value, direction), value.role()) {
                (_, Role::Kernel) => given.push(Given { value: value.word(), ty: None, usage: HandleUse::Uses }),
                // It may not have been written.
                (Some((_, HandleUse::HandsOut)), _) if value.variation == Variation::Free => {}
                (Some((ty, usage)), _) => given.push(Given { value: value.word(), ty: Some(ty), usage }),
                (None, Role::Address | Role::Allocation | Role::Scalar(_)) if direction.is_read() => {
                    addresses.push(value.word())
                }
                _ => {}
            }
        });
        given.retain(|handle| handle.value > LAST_DEFAULT_STREAM);
        addresses.extend(pointers::in_arguments(self.call.inputs).map(|(_, address)| address));
        (given, addresses)
    }

    fn handle(&self, value: u64) -> Option<Life> {
        self.alive.get(Key::Handle(value))
    }

    fn allocation(&self, address: u64) -> Option<Life> {
        let allocations = &self.state.allocations;
        self.alive.get(Key::Allocation(allocations.find(allocations.unalias(address))?.address))
    }

    fn mapping(&self, address: u64) -> Option<(Key, Life)> {
        let run = self.state.allocations.mapped().find(address)?;
        self.alive.within(Key::Mapping(run.start)..Key::Mapping(address + 1)).next_back()
    }

    /// Each that has a part in this range.
    fn mappings(&self, address: u64, size: u64) -> Vec<(Key, Life)> {
        let first = self.mapping(address).map_or(Key::Mapping(address), |(key, _)| key);
        self.alive.within(first..Key::Mapping(address.saturating_add(size))).collect()
    }

    fn use_memory(&mut self, address: u64) {
        let lives = self.allocation(address).into_iter().chain(self.mapping(address).map(|(_, life)| life));
        self.touches.extend(lives.map(|life| (life.object, Touch::Names)));
    }

    fn touch(&mut self, life: Option<Life>, touch: Touch) {
        self.touches.extend(life.map(|life| (life.whole, touch)));
    }

    /// For what is there from the start, and needs no call.
    fn given_object(&mut self, key: Key) -> Life {
        self.alive.get(key).unwrap_or_else(|| {
            let object = self.alive.push(key, None);
            Life { object, whole: object }
        })
    }

    fn create(&mut self, key: Key, whole: Option<Life>) {
        self.alive.displace(key, self.call.exit.map_or(0, |exit| exit.end_ns));
        self.touches.push((self.alive.push(key, whole.map(|life| life.whole)), Touch::Creates));
    }

    fn push(&mut self, key: Key) {
        self.touches.extend(self.alive.get(key).map(|below| (below.object, Touch::Names)));
        self.touches.push((self.alive.push(key, None), Touch::Creates));
    }

    fn end(&mut self, key: Key) {
        let ended = self.alive.end(key);
        // A graph must lose its node again, however it got it.
        let touch = |life: Life| (life.whole, if life.whole == life.object { Touch::Ends } else { Touch::Changes });
        self.touches.extend(ended.map(touch));
    }

    fn device(&self) -> u32 {
        self.state.streams.current_device(self.call.thread)
    }

    fn follow_purpose(&mut self, given: &[Given]) {
        let (function, call) = (self.function, self.call);
        let first_argument = || word(call.args);
        match function.traits.purpose {
            Purpose::PushesRange => self.push(Key::PushedRange(call.thread)),
            Purpose::PopsRange => self.end(Key::PushedRange(call.thread)),
            Purpose::StartsRange => self.create(Key::StartedRange(call.result(function).map_or(0, word)), None),
            Purpose::StopsRange => self.end(Key::StartedRange(first_argument())),
            Purpose::DisablesPeer => self.end(Key::Peer(self.device(), first_argument())),
            Purpose::RetainsMemory => given.iter().for_each(|memory| self.push(Key::Handle(memory.value))),
            Purpose::ReleasesMemory => self.end(Key::Handle(first_argument())),
            Purpose::SetsCaptureMode => {
                let thread = self.given_object(Key::Thread(call.thread));
                self.touch(Some(thread), Touch::Sets(setting(call.function)));
            }
            // MIOpen runs a convolution only after a search for the same problem.
            Purpose::FindsAlgorithms => {
                let described = given.iter().skip(1).map(|it| call.inputs.description_of(it.value));
                let problem = setting((call.function, Vec::from_iter(described)));
                self.touch(given.first().and_then(|it| self.handle(it.value)), Touch::Sets(problem));
            }
            _ => {}
        }
    }

    /// For a function of HIP's whose notes do not say which object it changes: that is the first that it is given.
    fn follow_setting(&mut self, given: &[Given], addresses: &[u64]) {
        let (function, traits) = (self.function, self.function.traits);
        let grants = self.steps.iter().any(|step| matches!(step.action, Action::GrantsAccess { .. }));
        let sets = traits.overwrites && self.steps.iter().all(|step| matches!(step.action, Action::Exposes { .. }));
        if function.library != Library::Hip || !(sets || traits.lasts) || grants || function.is(Purpose::AddsArgument) {
            return;
        }
        let is_texture = |value: &Value| matches!(value.ty, Type::Pointer { to, .. } if self.model.type_named("textureReference") == Some(to));
        let texture =
            self.model.arguments(function, self.call.args).map(|(_, it)| it).find(is_texture).map(|it| it.word());
        let subject = match (texture, given.first(), addresses.first()) {
            // Unless it is a module's, it is there from the start, as a registered kernel is.
            (Some(value), ..) | (None, Some(&Given { value, .. }), _) => Some(self.given_object(Key::Handle(value))),
            (None, None, Some(&address)) => self.allocation(address),
            (None, None, None) => Some(self.given_object(Key::Device(self.device()))),
        };
        self.touch(subject, Touch::Sets(self.property(subject.map(|life| life.object))));
    }

    /// What a call sets in an object: the property that its arguments select, or else all that it is given.
    fn property(&self, object: Option<Object>) -> Setting {
        let Self { model, function, call, .. } = *self;
        let is_all = function.traits.lasts || !function.traits.overwrites;
        let selectors = model.arguments(function, call.args).filter_map(|(param, value)| match value.role() {
            Role::Points { direction, .. } if !direction.is_read() => None,
            Role::Points { .. } | Role::Text | Role::SymbolName { .. } if is_all => call.inputs.pointee(value.word()),
            _ if is_all || param.meaning.selects => Some(value.bytes),
            // Such as the operation of a fusion plan for which arguments are set.
            Role::Plain if self.handle(value.word()).is_some_and(|life| life.whole != life.object) => Some(value.bytes),
            _ => None,
        });
        setting((call.function, object, Vec::from_iter(selectors)))
    }

    fn capture(&self, id: CaptureId) -> Option<Life> {
        self.alive.get(Key::Capture(id.0))
    }

    /// The calls of a capture are changes to the graph that it makes.
    fn follow_capture(&mut self, step: &Step) {
        match (step.action, step.destination) {
            (Action::BeginsCapture { graph, .. }, _) => {
                let into = self.handle(graph);
                self.create(Key::Capture(self.state.streams.next_capture().0), into);
                self.touch(into, Touch::Changes);
                self.touches.extend(self.alive.threads().map(|(_, thread)| (thread.object, Touch::Reads)));
            }
            (action, Destination::Capture(id)) => {
                let capture = self.capture(id);
                self.touch(capture, Touch::Changes);
                if let Action::NamesCapture { graph, .. } | Action::EndsCapture { graph } = action {
                    self.alive.name_again(Key::Capture(id.0), Key::Handle(graph));
                }
            }
            (Action::WaitsForEvent { event }, Destination::Stream) => {
                self.touch(self.state.streams.capture_of_event(event).and_then(|id| self.capture(id)), Touch::Changes)
            }
            _ => {}
        }
    }

    fn follow_handle(&mut self, handle: &Given, given: &[Given]) {
        let (key, known) = (Key::Handle(handle.value), self.handle(handle.value));
        let ends_capture = self.steps.iter().any(|step| matches!(step.action, Action::EndsCapture { .. }));
        match handle.usage {
            HandleUse::Creates if ends_capture => {}
            // A handle of hipBLAS's is the one of rocBLAS's that is made inside its call.
            HandleUse::Creates if known.is_some_and(|life| self.made_around.contains(&life.object)) => {
                self.touch(known, Touch::Changes)
            }
            HandleUse::Creates => self.create(key, self.owner(handle, given)),
            HandleUse::HandsOut if known.is_none() => {
                let owner = self.owner(handle, given);
                // Outside a capture, HIP leaves such outputs as they were.
                if owner.is_some() || !self.function.is(Purpose::AsksAboutCapture) {
                    self.create(key, owner);
                }
            }
            HandleUse::Changes => {
                let is_addition = self.function.library == Library::Hip
                    || given.iter().any(|other| other.usage == HandleUse::Creates);
                let property = || Touch::Sets(self.property(known.map(|life| life.object)));
                self.touch(known, if is_addition { Touch::Changes } else { property() })
            }
            HandleUse::Destroys => self.end(key),
            HandleUse::HandsOut | HandleUse::Uses => {}
        }
    }

    /// What a handle that the call gives out ends with.
    fn owner(&self, handle: &Given, given: &[Given]) -> Option<Life> {
        let in_graph = self.steps.iter().find_map(|step| match (step.action, step.destination) {
            (Action::NamesCapture { .. }, Destination::Capture(id)) => self.capture(id),
            (
                Action::Node(NodeTarget::Added { graph: owner, .. })
                | Action::ListsNodes { graph: owner, .. }
                | Action::ListsRoots { graph: owner, .. }
                | Action::ListsEdges { graph: owner, .. }
                | Action::FindsNode { graph: owner, .. }
                | Action::ListsDependencies { node: owner, .. }
                | Action::ListsDependents { node: owner, .. }
                | Action::NamesChild { node: owner, .. },
                _,
            ) => self.handle(owner),
            _ => None,
        });
        let parts = &self.model.lifetimes.parts;
        let is_owner = |other: &&Given| {
            let is_declared = handle.ty.zip(other.ty).is_none_or(|(part, whole)| parts.contains(&[part, whole]));
            other.value != handle.value && (is_declared || self.function.is(Purpose::HandsOutPart))
        };
        in_graph.or_else(|| given.iter().filter(is_owner).find_map(|other| self.handle(other.value)))
    }

    fn follow_action(&mut self, step: &Step) {
        let thread = self.call.thread;
        match step.action {
            Action::Allocates { address: 0, .. } | Action::Allocates { size: 0, .. } => {}
            Action::Allocates { kind, address, .. } => self.allocate(step, kind, address),
            Action::Frees { address } if step.runs() && !self.is_in_graph(address) => {
                self.end(Key::Allocation(address))
            }
            Action::Aliases { alias, address } if alias != 0 && alias != address => {
                self.touch(self.allocation(address), Touch::Sets(setting(self.call.function)))
            }
            Action::Maps { address, .. } => self.create(Key::Mapping(address), None),
            Action::Unmaps { address, size } => {
                self.mappings(address, size).into_iter().for_each(|(key, _)| self.end(key))
            }
            Action::GrantsAccess { address, size } => {
                let grant = Touch::Sets(self.property(None));
                self.mappings(address, size).into_iter().for_each(|(_, mapping)| self.touch(Some(mapping), grant))
            }
            Action::EnablesPeer { device } => self.create(Key::Peer(self.device(), device), None),
            Action::ResetsDevice => {
                let device = self.given_object(Key::Device(self.device()));
                self.touch(Some(device), Touch::Sets(setting(self.call.function)))
            }
            Action::AllocatesTensor(new) => self.create(Key::Tensor(self.state.allocations.unalias(new.address)), None),
            Action::NamesContext { context, .. } => {
                self.touch(self.handle(context), Touch::Sets(setting(self.call.function)))
            }
            Action::PushesContext { .. } => self.push(Key::PushedContext(thread)),
            Action::PopsContext => self.end(Key::PushedContext(thread)),
            Action::NamesTexture { module, address } if self.handle(address).is_none() => {
                self.create(Key::Handle(address), self.handle(module))
            }
            Action::Node(NodeTarget::Added { graph, .. })
            | Action::AddsEdges { graph, .. }
            | Action::RemovesEdges { graph, .. } => self.touch(self.handle(graph), Touch::Changes),
            Action::Node(NodeTarget::Changed { node, exec }) => {
                let (life, parameters) = (self.handle(node), setting((self.handle(node).map(|it| it.object), 0)));
                match exec {
                    0 => self.touch(life, Touch::Sets(parameters)),
                    _ => self.touch(self.handle(exec), Touch::SetsNode(parameters)),
                }
            }
            Action::EnablesNode { exec, node, .. } => self.touch(self.handle(exec), Touch::Sets(setting((node, 1)))),
            Action::Updates { exec, .. } => self.touch(self.handle(exec), Touch::SetsAllNodes),
            _ => {}
        }
    }

    fn is_in_graph(&self, address: u64) -> bool {
        !self.alive.is_displaced(Key::Allocation(address))
            && self.state.allocations.find(address).is_some_and(|found| found.in_graph)
    }

    fn allocate(&mut self, step: &Step, kind: MemoryKind, address: u64) {
        let key = Key::Allocation(address);
        let is_known =
            self.alive.get(key).is_some() && self.state.allocations.find(address).is_some_and(|it| it.kind == kind);
        match (kind, step.destination) {
            (MemoryKind::Variable, _) if is_known => {}
            (MemoryKind::Imported, _) if is_known => self.push(key),
            (MemoryKind::Variable, _) => {
                let is_handle = |(_, value): &(_, Value)| matches!(value.ty, Type::Handle(_));
                let module = self.model.arguments(self.function, self.call.args).find(is_handle);
                self.create(key, module.and_then(|(_, module)| self.handle(module.word())))
            }
            (_, Destination::Capture(id)) => self.create(key, self.capture(id)),
            (_, Destination::Node(NodeTarget::Added { graph, .. })) => self.create(key, self.handle(graph)),
            _ => self.create(key, None),
        }
    }
}
