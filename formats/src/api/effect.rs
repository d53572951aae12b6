//! Turns the effects in notes, such as `copies(dst, src, sizeBytes)`, into a call's actions.

use super::action::{Action, Condition, MemoryKind, NewTensor, NodeTarget, Nodes, Wait, words};
use super::expr::{Expr, Memory};
use super::transfer::{Region, Transfer};
use crate::bytes::word;

const MAX_OPERANDS: usize = 19;
const STREAM_NON_BLOCKING: u64 = 1;
const SET_CAPTURE_DEPENDENCIES: u64 = 1;
const WRITE_INCREMENT: u64 = 0x1000;
const WRITE_DECREMENT: u64 = 0x1001;
const NO_POST_SYNC: u64 = 2;
const SIGNAL_MEMORY: u64 = 2;
const LOCATION_DEVICE: u64 = 1;
const EVENT_EXTERNAL: u64 = 1;
/// `hipEventDisableSystemFence` and `hipEventReleaseToDevice`.
const EVENT_UNFENCED: u64 = 0x6000_0000;

#[derive(Clone, Debug)]
pub struct Effect {
    verb: Verb,
    operands: Vec<Expr>,
    /// The stream of the struct that has this effect, where it is not the function's.
    stream: Option<Expr>,
}

/// What a verb needs beyond its operands.
struct Context<'a> {
    memory: &'a dyn Memory,
    element_size: &'a dyn Fn(u64) -> u64,
    emit: &'a mut dyn FnMut(Action),
}

/// Receives each action with the raw handle of its stream.
pub(super) type Emit<'a> = &'a mut dyn FnMut(u64, Action);

type Verb = fn(&[u64], &mut Context);

/// Each line is a verb, its operands, and the action that they make, if any.
macro_rules! verbs {
    ($context:ident; $($verb:ident($($operand:ident),*) => $action:expr,)*) => {
        fn verb(name: &str, arity: usize) -> Option<Verb> {
            $(if name == stringify!($verb) && arity == <[&str]>::len(&[$(stringify!($operand)),*]) {
                return Some(|operands, $context| {
                    if let &[$($operand),*] = operands {
                        Option::from($action).into_iter().for_each(&mut *$context.emit)
                    }
                });
            })*
            (name == "copies_each" && arity == 7).then_some(copies_each)
        }
    };
}

verbs! {
    context;
    allocates(address, size) => allocates(MemoryKind::Device, address, size),
    // A signal lies in the host's memory.
    allocates(address, size, flags) => {
        allocates(if flags == SIGNAL_MEMORY { MemoryKind::Pinned } else { MemoryKind::Device }, address, size)
    },
    allocates_pooled(address, size) => allocates(MemoryKind::Pool, address, size),
    allocates_pinned(address, size) => allocates(MemoryKind::Pinned, address, size),
    allocates_managed(address, size) => allocates(MemoryKind::Managed, address, size),
    registers_memory(address, size) => allocates(MemoryKind::Registered, address, size),
    reserves(address, size) => allocates(MemoryKind::Reserved, address, size),
    imports(address, size) => allocates(MemoryKind::Imported, address, size),
    locates_variable(address, size) => allocates(MemoryKind::Variable, address, size),
    creates_descriptor(address) => allocates(MemoryKind::Descriptor, address, 1),
    frees(address) => Action::Frees { address },
    aliases(alias, address) => Action::Aliases { alias, address },
    exports(address) => Action::Exports { address },
    creates_memory(handle) => Action::CreatesMemory { handle },
    creates_at(handle, location) => (location > LOCATION_DEVICE).then_some(Action::CreatesOnHost { handle }),
    maps(address, size, handle) => Action::Maps { address, size, handle },
    unmaps(address, size) => Action::Unmaps { address, size },
    grants_access(address, size) => Action::GrantsAccess { address, size },
    enables_peer(device) => Action::EnablesPeer { device },
    creates_array(array, bits) => Action::CreatesArray { array, element_size: bits / 8 },
    creates_array(array, format, channels) => {
        Action::CreatesArray { array, element_size: channels.saturating_mul(channel_size(format)) }
    },
    names_level(array, whole) => Action::CreatesArray { array, element_size: (context.element_size)(whole) },
    frees_array(array) => Action::FreesArray { array },
    exposes(address) => Action::Exposes { address },
    resets_device() => Action::ResetsDevice,

    allocates_tensor(address, size, element, shape, rank, operator) => {
        Action::AllocatesTensor(NewTensor { address, size, element, shape, rank, operator })
    },
    frees_tensor(address) => Action::FreesTensor { address },
    releases_tensor(address) => Action::ReleasesTensor { address },

    sets_device(device) => Action::SetsDevice { device },
    names_context(handle, device) => Action::NamesContext { context: handle, device },
    sets_context(handle) => Action::SetsContext { context: handle },
    pushes_context(handle) => Action::PushesContext { context: handle },
    pops_context() => Action::PopsContext,

    loads(module) => Action::LoadsModule { module },
    unloads(module) => Action::UnloadsModule { module },
    names_kernel(handle) => Action::NamesKernel { handle },
    lists_kernels(module, address, capacity) => Action::ListsKernels { module, address, capacity },
    names_texture(module, address) => Action::NamesTexture { module, address },

    copies(dst, src, len) => Action::Copies(Transfer::linear(dst, src, len)),
    copies(dst, dst_pitch, src, src_pitch, width, rows) => Action::Copies(Transfer {
        dst: Region::pitched(dst, [0; 3], [dst_pitch, 0], [width, rows, 1]),
        src: Region::pitched(src, [0; 3], [src_pitch, 0], [width, rows, 1]),
    }),
    copies_typed(d0, d1, d2, d3, d4, d5, d6, d7, s0, s1, s2, s3, s4, s5, s6, s7, x, y, z) => {
        Action::Copies(Transfer::typed([[d0, d1, d2, d3, d4, d5, d6, d7], [s0, s1, s2, s3, s4, s5, s6, s7]], [x, y, z]))
    },
    copies_pitched(d0, d1, d2, d3, d4, d5, d6, s0, s1, s2, s3, s4, s5, s6, x, y, z) => {
        let sides = [[d0, d1, d2, d3, d4, d5, d6], [s0, s1, s2, s3, s4, s5, s6]];
        Action::Copies(Transfer::pitched(sides, [x, y, z], context.element_size))
    },
    copies_operands(d0, d1, d2, d3, s0, s1, s2, s3, x, y, z) => {
        Action::Copies(Transfer::operands([[d0, d1, d2, d3], [s0, s1, s2, s3]], [x, y, z], context.element_size))
    },
    fills(dst, len) => Action::Fills(Region::linear(dst, len)),
    fills(dst, row, slice, x, y, z) => Action::Fills(Region::pitched(dst, [0; 3], [row, slice], [x, y, z])),
    // HIP takes the width in elements, as its header says, but in bytes where it equals the pitch.
    fills_rows(dst, pitch, width, rows, size) => {
        let width = if width == pitch { width } else { width.saturating_mul(size) };
        Action::Fills(Region::pitched(dst, [0; 3], [pitch, 0], [width, rows, 1]))
    },
    launches(kernel) => Action::Launches { kernel },
    configures_launch() => Action::ConfiguresLaunch,
    launches_graph(exec) => Action::LaunchesGraph { exec },
    embeds(graph) => Action::Embeds { graph },
    calls_host(function) => Action::CallsHost { function },
    waits_for_value(address, len) => Action::WaitsForValue(Region::linear(address, len)),
    records(event) => Action::RecordsEvent { event },
    waits_for_event(event) => Action::WaitsForEvent { event },
    queues() => Action::Queues,
    writes_value(address, len, value, flags) => match flags {
        WRITE_INCREMENT | WRITE_DECREMENT => Action::AddsTo(Region::linear(address, len)),
        _ => Action::WritesValue(value),
    },
    expects(value, mask, flags) => Action::Expects(Condition { value, mask, flags }),
    is_external(flags) => (flags == EVENT_EXTERNAL).then_some(Action::IsExternal),
    creates_event(event, flags) => (flags & EVENT_UNFENCED != 0).then_some(Action::CreatesUnfencedEvent { event }),
    destroys_event(event) => Action::DestroysEvent { event },
    shares_event() => Action::SharesEvent,

    creates_stream(stream, flags, priority) => {
        Action::CreatesStream { stream, blocking: flags & STREAM_NON_BLOCKING == 0, priority: priority as i32 }
    },
    joins_context(stream, handle) => Action::JoinsContext { stream, context: handle },
    destroys_context(handle) => Action::DestroysContext { context: handle },
    on_context(handle) => Action::OnContext { context: handle },
    destroys_stream() => Action::DestroysStream,
    blocks() => Action::Waits(Wait::StreamIfHostMemory),
    syncs_stream() => Action::Waits(Wait::Stream),
    syncs_event(event) => Action::Waits(Wait::Event(event)),
    syncs_launches(flags) => (flags & NO_POST_SYNC == 0).then_some(Action::WaitsForLaunches),
    syncs_device() => Action::Waits(Wait::Device),

    begins_capture(graph, address, count) => Action::BeginsCapture { graph, after: Nodes { address, count } },
    ends_capture(graph) => Action::EndsCapture { graph },
    names_capture(graph, address, count) => Action::NamesCapture { graph, tail: Nodes { address, count } },
    sets_capture_tail(address, count, flags) => {
        Action::SetsCaptureTail { tail: Nodes { address, count }, replace: flags == SET_CAPTURE_DEPENDENCIES }
    },
    adds_node(node, graph, address, count) => {
        Action::Node(NodeTarget::Added { node, graph, after: Nodes { address, count } })
    },
    sets_node(node) => Action::Node(NodeTarget::Changed { node, exec: 0 }),
    sets_node(node, exec) => Action::Node(NodeTarget::Changed { node, exec }),
    removes_node(node) => Action::RemovesNode { node },
    enables_node(exec, node, enabled) => Action::EnablesNode { exec, node, enabled: enabled != 0 },
    adds_edges(graph, from, to, count) => {
        Action::AddsEdges { graph, from: Nodes { address: from, count }, to: Nodes { address: to, count } }
    },
    removes_edges(graph, from, to, count) => {
        Action::RemovesEdges { graph, from: Nodes { address: from, count }, to: Nodes { address: to, count } }
    },
    lists_nodes(graph, address, count) => Action::ListsNodes { graph, nodes: Nodes { address, count } },
    lists_roots(graph, address, count) => Action::ListsRoots { graph, nodes: Nodes { address, count } },
    lists_edges(graph, from, to, count) => {
        Action::ListsEdges { graph, from: Nodes { address: from, count }, to: Nodes { address: to, count } }
    },
    lists_dependencies(node, address, count) => Action::ListsDependencies { node, nodes: Nodes { address, count } },
    lists_dependents(node, address, count) => Action::ListsDependents { node, nodes: Nodes { address, count } },
    finds_node(node, original, graph) => Action::FindsNode { node, original, graph },
    names_child(graph, node) => Action::NamesChild { graph, node },
    clones(clone, graph) => Action::Clones { clone, graph },
    instantiates(exec, graph) => Action::Instantiates { exec, graph },
    updates(exec, graph) => Action::Updates { exec, graph },
    destroys_graph(graph) => Action::DestroysGraph { graph },
}

fn allocates(kind: MemoryKind, address: u64, size: u64) -> Action {
    Action::Allocates { kind, address, size }
}

/// The operands are three lists and their length, then attributes, the first copy that each is for, and their number.
fn copies_each(operands: &[u64], context: &mut Context) {
    const SWAP: u64 = 0x200;
    const INDIRECT: u64 = 0x400 | 0x800;
    const ATTRIBUTES_SIZE: usize = 24;
    const FLAGS_OFFSET: usize = 20;
    let [dsts, srcs, sizes] = [0, 1, 2].map(|i| words(context.memory, operands[i], operands[3]));
    let attributes = context.memory.read(operands[4], (operands[6] as usize).saturating_mul(ATTRIBUTES_SIZE));
    let all_flags = attributes.unwrap_or_default().chunks_exact(ATTRIBUTES_SIZE).map(|it| word(&it[FLAGS_OFFSET..]));
    let (mut changes, mut flags) = (words(context.memory, operands[5], operands[6]).zip(all_flags).peekable(), 0);
    for (index, ((dst, src), len)) in (0..).zip(dsts.zip(srcs).zip(sizes)) {
        flags = changes.next_if(|&(first, _)| first <= index).map_or(flags, |(_, flags)| flags);
        if flags & INDIRECT != 0 {
            (context.emit)(Action::Queues);
            continue;
        }
        (context.emit)(Action::Copies(Transfer::linear(dst, src, len)));
        if flags & SWAP != 0 {
            (context.emit)(Action::Copies(Transfer::linear(src, dst, len)));
        }
    }
}

/// The bytes in one channel of a `hipArray_Format`.
fn channel_size(format: u64) -> u64 {
    match format {
        0x01 | 0x08 => 1,
        0x02 | 0x09 | 0x10 => 2,
        _ => 4,
    }
}

impl Effect {
    pub(super) fn new(name: &str, operands: Vec<Expr>, stream: Option<Expr>) -> Option<Self> {
        Some(Self { verb: verb(name, operands.len())?, operands, stream })
    }

    /// `stream` is the function's.
    #[inline]
    pub(super) fn emit(
        &self,
        scope: &[u8],
        memory: &dyn Memory,
        element_size: &dyn Fn(u64) -> u64,
        stream: u64,
        emit: Emit,
    ) {
        let eval = |expr: &Expr| expr.eval(scope, memory).unwrap_or(0);
        let mut operands = [0; MAX_OPERANDS];
        operands.iter_mut().zip(&self.operands).for_each(|(slot, expr)| *slot = eval(expr));
        let stream = self.stream.as_ref().map_or(stream, eval);
        let mut context = Context { memory, element_size, emit: &mut |action| emit(stream, action) };
        (self.verb)(&operands[..self.operands.len()], &mut context);
    }

    pub(super) fn sample(&self) -> Option<Action> {
        let mut sample = None;
        let mut context = Context { memory: &(), element_size: &|_| 1, emit: &mut |action| sample = Some(action) };
        (self.verb)(&[0; MAX_OPERANDS][..self.operands.len()], &mut context);
        sample
    }
}
