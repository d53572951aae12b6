//! Everything in a trace that is not a call or a buffer. Stored by field name, so a new field needs a default.

use super::call::Entry;
use super::limits::MAX_CODE_SIZE;
use crate::api::{Declaration, Declarations, Library};
use crate::checkpoint::Checkpoint;
use crate::code::KernelArg;
use crate::ids::{BlobId, CodeId, ProcessId, StackId, SymbolId, ThreadId};
use serde::{Deserialize, Serialize};
use std::borrow::Cow;
use std::collections::BTreeMap;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Header {
    /// The version of hiptape that recorded it.
    pub recorder: String,
    pub command: Vec<String>,
    pub host: String,
    /// When the recording began, which is time 0 of every call.
    pub started_unix_ns: u64,
    /// It holds no buffer contents or code.
    pub light: bool,
    /// A file holds the entries of the libraries that were used. Its reader fills in the others.
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    pub schema: Cow<'static, [Declarations]>,
}

/// Processes, threads, callers and functions get their ids from the order of these facts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fact {
    Process {
        pid: u32,
        parent_pid: u32,
        command: Vec<String>,
    },
    Thread(Thread),
    Caller {
        path: String,
    },
    Function(AddedFunction),
    Library {
        process: ProcessId,
        library: Library,
        path: String,
    },
    Version {
        process: ProcessId,
        library: Library,
        version: String,
    },
    Environment {
        process: ProcessId,
        variables: BTreeMap<String, String>,
    },
    Devices {
        process: ProcessId,
        devices: Vec<Device>,
    },
    Code {
        id: CodeId,
        code: Code,
    },
    Symbol {
        id: SymbolId,
        symbol: Symbol,
    },
    Stack {
        id: StackId,
        frames: Vec<StackFrame>,
    },
    Fault(GpuFault),
    Circumstance {
        process: ProcessId,
        circumstance: Circumstance,
    },
    Ending {
        process: ProcessId,
        ending: Ending,
        /// When the recorder noticed, which is the same for all that it noticed together. 0 in older traces.
        #[serde(default)]
        seen_ns: u64,
    },
    /// Something happened that the trace does not hold.
    Gap {
        reason: String,
    },
    /// Something may have happened that the trace does not hold. That matters only if a replay differs.
    Caveat {
        reason: String,
    },
    /// The recorder gave up while the program carried on. The gap before says why.
    Stopped {},
    /// How the trace was made from another, as by trimming. Unlike a gap, it does not make a replay incomplete.
    Edit {
        description: String,
    },
    /// The process's calls begin with one.
    Checkpoint {
        process: ProcessId,
        checkpoint: Checkpoint,
    },
    /// The recorder was told to keep only the last stretch of the run, of this length.
    Keeping {
        duration_ns: u64,
    },
    /// The trace holds all that it was meant to until this time, and the command went on.
    Cut {
        time_ns: u64,
    },
    End(End),
}

/// An entry point that the schema lacks.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AddedFunction {
    pub name: String,
    pub library: Library,
    /// The schema has no function of a catalogued library, so each comes with its own. Of others, only the name is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub declaration: Option<Declaration>,
}

impl Fact {
    /// Whether its sizes are ones that a reader can allocate, and add to their addresses.
    pub(super) fn is_within_limits(&self) -> bool {
        match self {
            Self::Code { code, .. } => {
                code.size <= MAX_CODE_SIZE && code.managed.iter().all(|it| it.address.checked_add(it.size).is_some())
            }
            Self::Symbol { symbol: Symbol { kind: SymbolKind::Kernel { args: Some(args) }, .. }, .. } => {
                args.iter().all(KernelArg::is_within_limits)
            }
            _ => true,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Process {
    pub pid: u32,
    pub parent_pid: u32,
    pub command: Vec<String>,
    /// The path of each hooked library.
    pub libraries: Vec<(Library, String)>,
    pub versions: BTreeMap<Library, String>,
    /// ROCm's variables, when HIP started.
    pub environment: BTreeMap<String, String>,
    pub devices: Vec<Device>,
    pub ending: Option<Ending>,
    pub ending_seen_ns: u64,
    pub checkpoint: Option<Checkpoint>,
    pub circumstances: Vec<Circumstance>,
}

/// What no call shows of a process.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Circumstance {
    /// It was forked from a process in which HIP had started.
    ForkedAfterStart {},
    /// A thread has called `exit`, or returned from `main`.
    Exiting {
        tid: u32,
        time_ns: u64,
    },
    /// Another thread has ended since, as one does that a destructor joins.
    ThreadEnded {
        tid: u32,
    },
    /// From some call on, only the host memory that work was seen to reach was compared. The rest waits for the exit.
    ComparesInPart {},
    /// The CPU could read the page in which the GPU faulted.
    HostPage {
        address: u64,
    },
    Limits {
        device: u32,
        limits: LaunchLimits,
    },
}

/// The most that a device lets a launch ask for.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct LaunchLimits {
    /// For one workgroup.
    pub threads: u64,
    pub shared_bytes: u64,
    /// On each axis.
    pub workgroups: [u64; 3],
    /// That one compute unit runs at once.
    pub resident_threads: u64,
}

impl Process {
    /// Whether it has called RCCL.
    pub fn has_network(&self) -> bool {
        self.libraries.iter().any(|(library, _)| library.is_networked())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Exited(u8),
    /// By a signal, of which only its parent learns the number.
    Killed,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Thread {
    pub process: ProcessId,
    pub tid: u32,
    pub name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Device {
    pub name: String,
    /// With its features, as in `gfx90a:sramecc+:xnack-`.
    pub target: String,
    pub memory: u64,
    pub compute_units: u32,
    pub pci: String,
    /// The CPU can read and write its memory directly.
    #[serde(default)]
    pub large_bar: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Code {
    pub size: u64,
    pub targets: Vec<String>,
    /// Empty in a light trace.
    pub blobs: Vec<BlobId>,
    pub origin: CodeOrigin,
    /// Its `__managed__` variables.
    pub managed: Vec<ManagedVariable>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CodeOrigin {
    /// The program loaded it as a module.
    Loaded,
    /// The compiler's start-up code registered it.
    Registered,
    /// As `Registered`, but HIP was running by then, found no code for its devices in it, and returned null.
    Rejected,
}

/// Kernels reach it through a device variable of this name that holds its address.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ManagedVariable {
    pub name: String,
    pub address: u64,
    pub size: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Symbol {
    pub code: CodeId,
    /// As in the code object, so mangled.
    pub name: String,
    pub kind: SymbolKind,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SymbolKind {
    /// `args` is `None` where the code has no metadata for the kernel.
    Kernel {
        args: Option<Vec<KernelArg>>,
    },
    Variable {
        size: u64,
    },
    Texture,
}

/// One function on a stack, which starts with the caller of the recorded call. Python's frames follow the native ones.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct StackFrame {
    /// The path of the executable or library, and the address in it as `addr2line` takes it.
    pub object: String,
    pub offset: u64,
    /// Demangled.
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
    /// It is not the program's own code, though its paths may not show that.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub foreign: bool,
}

/// A kernel touched memory that it may not, as the HSA runtime reported it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct GpuFault {
    pub process: ProcessId,
    pub time_ns: u64,
    /// Hardware gives the page, not the byte.
    pub address: u64,
    /// The bits of `hsa_amd_memory_fault_reason_t`.
    pub reasons: u32,
    pub device: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct End {
    pub time_ns: u64,
    pub outcome: Outcome,
}

/// How the recorded command ended.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Exited(i32),
    Killed(i32),
}

/// A trace's facts, gathered.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Facts {
    pub processes: Vec<Process>,
    pub threads: Vec<Thread>,
    pub callers: Vec<String>,
    pub added_functions: Vec<AddedFunction>,
    pub codes: BTreeMap<CodeId, Code>,
    pub symbols: BTreeMap<SymbolId, Symbol>,
    pub stacks: BTreeMap<StackId, Vec<StackFrame>>,
    pub faults: Vec<GpuFault>,
    pub gaps: Vec<String>,
    pub caveats: Vec<String>,
    pub has_stopped: bool,
    pub edits: Vec<String>,
    pub keeps_ns: Option<u64>,
    pub cut_ns: Option<u64>,
    /// `None` while it is being recorded, or if it was cut off.
    pub end: Option<End>,
}

impl Facts {
    /// `None` if the fact names a process that there is not.
    pub fn add(&mut self, fact: Fact) -> Option<()> {
        match fact {
            Fact::Process { pid, parent_pid, command } => {
                self.processes.push(Process { pid, parent_pid, command, ..Process::default() })
            }
            Fact::Thread(thread) => {
                self.process(thread.process)?;
                self.threads.push(thread);
            }
            Fact::Caller { path } => self.callers.push(path),
            Fact::Function(function) => self.added_functions.push(function),
            Fact::Library { process, library, path } => self.process(process)?.libraries.push((library, path)),
            Fact::Version { process, library, version } => _ = self.process(process)?.versions.insert(library, version),
            Fact::Environment { process, variables } => self.process(process)?.environment = variables,
            Fact::Devices { process, devices } => self.process(process)?.devices = devices,
            Fact::Code { id, code } => _ = self.codes.insert(id, code),
            Fact::Symbol { id, symbol } => _ = self.symbols.insert(id, symbol),
            Fact::Stack { id, frames } => _ = self.stacks.insert(id, frames),
            Fact::Fault(fault) => {
                self.process(fault.process)?;
                self.faults.push(fault);
            }
            Fact::Circumstance { process, circumstance } => self.process(process)?.circumstances.push(circumstance),
            Fact::Ending { process, ending, seen_ns } => {
                let process = self.process(process)?;
                (process.ending, process.ending_seen_ns) = (Some(ending), seen_ns);
            }
            Fact::Gap { reason } => self.gaps.push(reason),
            Fact::Caveat { reason } => self.caveats.push(reason),
            Fact::Stopped {} => self.has_stopped = true,
            Fact::Edit { description } => self.edits.push(description),
            Fact::Checkpoint { process, checkpoint } => self.process(process)?.checkpoint = Some(checkpoint),
            Fact::Keeping { duration_ns } => self.keeps_ns = Some(duration_ns),
            Fact::Cut { time_ns } => self.cut_ns = Some(time_ns),
            Fact::End(end) => self.end = Some(end),
        }
        Some(())
    }

    fn process(&mut self, id: ProcessId) -> Option<&mut Process> {
        self.processes.get_mut(id.index())
    }

    /// Whether a call only brings back what was alive at its process's checkpoint, and is no part of the run.
    #[inline]
    pub fn is_in_checkpoint(&self, call: &Entry) -> bool {
        self.process_of(call.thread).checkpoint.as_ref().is_some_and(|checkpoint| call.start_ns < checkpoint.time_ns)
    }

    pub fn has_checkpoint(&self) -> bool {
        self.processes.iter().any(|process| process.checkpoint.is_some())
    }

    #[inline]
    pub fn process_of(&self, thread: ThreadId) -> &Process {
        &self.processes[self.threads[thread.index()].process.index()]
    }
}
