//! Which threads of two traces stand for each other.

use crate::source::Source;
use hiptape_formats::api::Library;
use hiptape_formats::ids::{ProcessId, Seq, SymbolId, ThreadId};
use hiptape_formats::trace::{Call, Content};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// A series of records whose order is the same in every run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Lane {
    /// A process and its thread, each by its rank in the order of creation, which ids follow and first calls do not.
    Thread(usize, usize),
    /// The runs of the host function that one call queued. HIP chooses their thread.
    HostFunction(u64),
    /// Bytes, by the call that fetched them or was handed them. Which call carries them, and with threads whether any
    /// does, is a matter of timing, so one with no counterpart is no difference.
    Data(u64),
}

#[derive(Default)]
pub struct Threads {
    /// The processes that do more than register code, by rank.
    pub processes: Vec<ProcessId>,
    lanes: FxHashMap<ThreadId, Lane>,
    last_calls: FxHashMap<Lane, Seq>,
    pub has_checksums: bool,
    pub hiprtc_calls: u64,
    pub has_polls: bool,
    pub has_host_functions: bool,
    /// Kernels can reach some of its host memory.
    pub has_watched: bool,
    /// Threads looked at host memory that kernels can reach at the same time, so the order of its changes is unknown.
    pub has_raced: bool,
    /// The comparison may end before it gets there.
    pub damage: Option<String>,
}

impl Threads {
    pub fn of(source: &Source, pid: Option<u32>) -> Self {
        let (trace, mut this, mut last_calls) = (&source.trace, Self::default(), BTreeMap::new());
        let mut looking = (ThreadId(0), 0);
        let mut intact = 0;
        let each_call = |call: Call| {
            intact += 1;
            let (function, thread) = (&trace.model[call.function], &trace.facts.threads[call.thread.index()]);
            let own_pid = trace.facts.process_of(call.thread).pid;
            if function.is_entry_point() && !function.traits.registers && pid.is_none_or(|pid| pid == own_pid) {
                last_calls.insert((own_pid, thread.process, thread.tid != own_pid, thread.tid, call.thread), call.seq);
                this.has_polls |= function.traits.polls;
                this.hiprtc_calls += u64::from(function.library == Library::Hiprtc);
                this.has_checksums |= checksums(&call).next().is_some();
            }
            let blocks = || call.inputs.iter().chain(call.outputs().iter()).map(|block| block.content);
            this.has_host_functions |= blocks().any(|content| matches!(content, Content::HostFunction(_)));
            this.has_watched |= blocks().any(|content| matches!(content, Content::Watched(_)));
            let looks = |content: Content| {
                content.data().is_some() || matches!(content, Content::Settled | Content::KernelArgs(_))
            };
            if this.has_watched && blocks().any(looks) {
                this.has_raced |= call.thread != looking.0 && call.start_ns < looking.1;
                let end_ns = call.exit.map_or(0, |exit| exit.end_ns);
                looking = if end_ns > looking.1 { (call.thread, end_ns) } else { looking };
            }
            Ok(())
        };
        let damage = trace.for_each_call(each_call).err();
        this.damage = damage.map(|damage| format!("{damage}; its first {intact} calls are intact"));
        let mut rank = 0;
        for ((_, process, _, _, thread), last_call) in last_calls {
            if this.processes.last() != Some(&process) {
                this.processes.push(process);
                rank = 0;
            }
            let lane = Lane::Thread(this.processes.len() - 1, rank);
            this.lanes.insert(thread, lane);
            this.last_calls.insert(lane, last_call);
            rank += 1;
        }
        this
    }

    pub fn lane(&self, thread: ThreadId) -> Option<Lane> {
        self.lanes.get(&thread).copied()
    }

    /// Whether a process has more than one.
    pub fn are_several(&self) -> bool {
        self.lanes.len() > self.processes.len()
    }

    /// Whether a lane can have records from this call on.
    pub fn goes_on(&self, lane: Lane, next: Seq) -> bool {
        !matches!(lane, Lane::Thread(..)) || self.last_calls.get(&lane).is_some_and(|last| *last >= next)
    }
}

/// Each with its allocation's address, and the kernel after which it was taken if the trace names one.
pub fn checksums<'a>(call: &Call<'a>) -> impl Iterator<Item = (u64, u64, Option<SymbolId>)> + use<'a> {
    let mut kernel = None;
    call.outputs().iter().filter_map(move |block| match block.content {
        Content::Checksum(hash) => Some((block.address, hash, kernel)),
        Content::Symbol(id) => {
            kernel = Some(id);
            None
        }
        _ => None,
    })
}
