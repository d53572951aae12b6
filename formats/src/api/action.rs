//! What a call does, with its operands filled in. Handles are their recorded values; 0 is null or not available.

use super::expr::Memory;
use super::transfer::{Region, Transfer};
use crate::bytes;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum MemoryKind {
    Device,
    /// Stream-ordered, from a pool or a graph.
    Pool,
    Pinned,
    Managed,
    /// The program's own memory, after `hipHostRegister`.
    Registered,
    /// A range for the virtual-memory calls.
    Reserved,
    /// Another process's or another API's memory.
    Imported,
    /// A device variable whose address the program asked for.
    Variable,
    /// The descriptor behind a texture or surface object, whose handle is its address.
    Descriptor,
}

impl MemoryKind {
    /// Both the CPU and the GPU can read and write it.
    pub fn is_shared(self) -> bool {
        matches!(self, Self::Pinned | Self::Managed | Self::Registered)
    }
}

/// What the calling thread waits for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wait {
    Stream,
    /// Its stream, unless it moved bytes within devices only: HIP then returns at once.
    StreamIfHostMemory,
    Event(u64),
    Device,
}

/// What a word in memory must hold before a stream goes on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Condition {
    pub value: u64,
    pub mask: u64,
    /// One of the `hipStreamWaitValue` flags.
    pub flags: u64,
}

impl Condition {
    pub fn is_met_by(&self, word: u64) -> bool {
        let word = word & self.mask;
        match self.flags {
            0 => word >= self.value,
            1 => word == self.value,
            2 => word & self.value != 0,
            _ => !(word | self.value) & self.mask != 0,
        }
    }
}

/// The graph node that a call's work goes into, instead of a stream.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NodeTarget {
    Added {
        node: u64,
        graph: u64,
        after: Nodes,
    },
    /// `exec` is 0 where the graph's own node changes.
    Changed {
        node: u64,
        exec: u64,
    },
}

/// An array of graph nodes in the call's memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Nodes {
    pub address: u64,
    pub count: u64,
}

impl Nodes {
    pub fn read<'a>(&self, memory: &'a dyn Memory) -> impl Iterator<Item = u64> + use<'a> {
        words(memory, self.address, self.count)
    }
}

/// A tensor as its allocator announces it. `element`, `shape` and `operator` point into the call's memory, or are null.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct NewTensor {
    pub address: u64,
    pub size: u64,
    pub element: u64,
    pub shape: u64,
    pub rank: u64,
    pub operator: u64,
}

pub(super) fn words(memory: &dyn Memory, address: u64, count: u64) -> impl Iterator<Item = u64> + use<'_> {
    bytes::words(memory.read(address, count.saturating_mul(8) as usize).unwrap_or_default())
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    // Memory.
    Allocates {
        kind: MemoryKind,
        address: u64,
        size: u64,
    },
    Frees {
        address: u64,
    },
    /// The GPU reaches the host memory at `address` through `alias`.
    Aliases {
        alias: u64,
        address: u64,
    },
    /// Another process may now open the allocation.
    Exports {
        address: u64,
    },
    CreatesMemory {
        handle: u64,
    },
    /// The physical memory that was just created is the host's.
    CreatesOnHost {
        handle: u64,
    },
    /// Physical memory appears in a reservation, or leaves it.
    Maps {
        address: u64,
        size: u64,
        handle: u64,
    },
    Unmaps {
        address: u64,
        size: u64,
    },
    GrantsAccess {
        address: u64,
        size: u64,
    },
    EnablesPeer {
        device: u64,
    },
    CreatesArray {
        array: u64,
        element_size: u64,
    },
    FreesArray {
        array: u64,
    },
    /// Kernels can reach this address without being handed it: a texture is bound to it.
    Exposes {
        address: u64,
    },
    ResetsDevice,

    // Tensors, which an allocator cuts out of its allocations.
    AllocatesTensor(NewTensor),
    FreesTensor {
        address: u64,
    },
    /// From now on its bytes can be used without being announced.
    ReleasesTensor {
        address: u64,
    },

    // The calling thread's device.
    SetsDevice {
        device: u64,
    },
    NamesContext {
        context: u64,
        device: u64,
    },
    SetsContext {
        context: u64,
    },
    PushesContext {
        context: u64,
    },
    PopsContext,

    // Code. The call's blocks say which.
    LoadsModule {
        module: u64,
    },
    UnloadsModule {
        module: u64,
    },
    NamesKernel {
        handle: u64,
    },
    /// Fills an array, which has room for `capacity`, with the handles of a library's kernels.
    ListsKernels {
        module: u64,
        address: u64,
        capacity: u64,
    },
    /// Gives the address of a module's texture reference, which HIP owns.
    NamesTexture {
        module: u64,
        address: u64,
    },

    // Work for a stream, a capture or a graph node.
    Copies(Transfer),
    Fills(Region),
    Launches {
        kernel: u64,
    },
    /// Launches an executable graph.
    LaunchesGraph {
        exec: u64,
    },
    /// Runs a graph as a child node.
    Embeds {
        graph: u64,
    },
    CallsHost {
        function: u64,
    },
    WaitsForValue(Region),
    RecordsEvent {
        event: u64,
    },
    WaitsForEvent {
        event: u64,
    },
    /// Work that moves no bytes that a program can see, such as a prefetch.
    Queues,

    // More about the work in the action before.
    /// The fill writes this one word.
    WritesValue(u64),
    /// The fill adds to the word that is there, and so reads it.
    AddsTo(Region),
    /// The wait for a value ends once this is met.
    Expects(Condition),
    /// In a capture, the record of an event or the wait for one becomes a node instead of an edge.
    IsExternal,

    // Events.
    /// A wait for this event leaves results in the GPU's cache, where the CPU does not see them.
    CreatesUnfencedEvent {
        event: u64,
    },
    DestroysEvent {
        event: u64,
    },
    /// Another process can record the event, or wait for it.
    SharesEvent,

    // Streams.
    CreatesStream {
        stream: u64,
        blocking: bool,
        /// The lower, the more urgent. 0 is the default.
        priority: i32,
    },
    DestroysStream,
    /// The stream that was just created is one of an execution context's.
    JoinsContext {
        stream: u64,
        context: u64,
    },
    DestroysContext {
        context: u64,
    },
    /// The next action applies to all the streams of an execution context. `State::steps` spells that out.
    OnContext {
        context: u64,
    },
    /// Chooses the stream for the thread's next `hipLaunchByPtr`.
    ConfiguresLaunch,
    Waits(Wait),
    /// For the stream of each of the call's launches. `State::steps` spells that out.
    WaitsForLaunches,

    // Graphs.
    /// `graph` is 0 unless it captures into an existing graph.
    BeginsCapture {
        graph: u64,
        after: Nodes,
    },
    EndsCapture {
        graph: u64,
    },
    /// Tells the program which graph the stream is capturing into, and the nodes that its next work will follow.
    NamesCapture {
        graph: u64,
        tail: Nodes,
    },
    SetsCaptureTail {
        tail: Nodes,
        replace: bool,
    },
    Node(NodeTarget),
    RemovesNode {
        node: u64,
    },
    EnablesNode {
        exec: u64,
        node: u64,
        enabled: bool,
    },
    AddsEdges {
        graph: u64,
        from: Nodes,
        to: Nodes,
    },
    RemovesEdges {
        graph: u64,
        from: Nodes,
        to: Nodes,
    },
    ListsNodes {
        graph: u64,
        nodes: Nodes,
    },
    ListsRoots {
        graph: u64,
        nodes: Nodes,
    },
    ListsEdges {
        graph: u64,
        from: Nodes,
        to: Nodes,
    },
    /// Lists the nodes that `node` waits for.
    ListsDependencies {
        node: u64,
        nodes: Nodes,
    },
    /// Lists the nodes that wait for `node`.
    ListsDependents {
        node: u64,
        nodes: Nodes,
    },
    /// `node` is the copy of `original` in the clone `graph`.
    FindsNode {
        node: u64,
        original: u64,
        graph: u64,
    },
    NamesChild {
        graph: u64,
        node: u64,
    },
    Clones {
        clone: u64,
        graph: u64,
    },
    Instantiates {
        exec: u64,
        graph: u64,
    },
    Updates {
        exec: u64,
        graph: u64,
    },
    DestroysGraph {
        graph: u64,
    },
}

impl Action {
    /// Whether it only sets what the thread's later calls act on.
    #[inline]
    pub fn only_chooses(&self) -> bool {
        matches!(
            self,
            Self::SetsDevice { .. }
                | Self::NamesContext { .. }
                | Self::SetsContext { .. }
                | Self::PushesContext { .. }
                | Self::PopsContext
                | Self::ConfiguresLaunch
        )
    }

    /// Whether it is work that a stream runs in order, or that becomes a graph node.
    pub fn is_work(&self) -> bool {
        matches!(
            self,
            Self::Copies(_)
                | Self::Fills(_)
                | Self::Launches { .. }
                | Self::LaunchesGraph { .. }
                | Self::Embeds { .. }
                | Self::CallsHost { .. }
                | Self::WaitsForValue(_)
                | Self::RecordsEvent { .. }
                | Self::WaitsForEvent { .. }
                | Self::Queues
        )
    }
}
