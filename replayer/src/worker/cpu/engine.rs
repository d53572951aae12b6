//! All that stands for the recorded runtime and its GPUs.

use super::check::Check;
use super::code::Codes;
use super::excuses::Excuses;
use super::hostcalls::Hostcalls;
use super::launch::Launcher;
use super::memory::Memory;
use super::pace::Load;
use super::plan::Plan;
use super::queue::Queue;
use super::work::{Configurations, Work};
use crate::calls::collectives::{Expected, Groups, StoredBytes};
use crate::calls::handed::Signatures;
use crate::calls::schedule::Follower;
use crate::protocol::event::Event;
use crate::protocol::failure::Failure;
use crate::protocol::job::{Job, Manner};
use crate::worker::holds::Holds;
use crate::worker::lookup::Lookup;
use crate::worker::reporter::Reporter;
use anyhow::Result;
use hiptape_emulator::Machine;
use hiptape_formats::ids::{CodeId, Seq};
use hiptape_formats::signature::Signature;
use hiptape_formats::trace::{BlobReader, Device, Trace};
use hiptape_state::order::Clock;
use rustc_hash::FxHashMap;
use std::sync::Arc;
use std::time::Duration;

/// Work takes about so many times as long here as on a GPU's one compute unit.
const SLOWER: u32 = 100;
/// However slow the recorded work was, a workgroup gets no more than so many times `--timeout`.
const MAX_TIMEOUTS: u32 = 60;

pub struct Engine {
    pub reporter: &'static Reporter,
    pub trace: &'static Trace,
    pub devices: &'static [Device],
    pub manner: Manner,
    pub failure: Failure,
    pub timeout: Duration,
    pub shares_memory: bool,
    pub follower: Follower,
    pub signatures: Signatures,
    pub configurations: Configurations,
    /// The work of graphs' nodes, by the calls that described it.
    pub nodes: FxHashMap<Seq, Vec<Arc<Work>>>,
    pub modules: FxHashMap<u64, CodeId>,
    pub queue: Queue,
    pub holds: Option<Holds>,
    /// What the program has waited for by the present turn.
    pub due: Clock,
    pub memory: Memory,
    pub codes: Codes,
    pub launcher: Launcher,
    pub hostcalls: Hostcalls,
    pub machine: Machine,
    pub load: Load,
    pub excuses: Excuses,
    pub check: Option<Check>,
    pub blobs: BlobReader<'static>,
    pub stored: StoredBytes,
    pub groups: Groups,
    /// What collectives have sent here, until it is compared.
    pub sent: Vec<(Expected, Vec<u8>)>,
    /// How many operations the controller has been told of, and how many of those have not finished.
    pub operations: [u64; 2],
    /// A launch has polled since memory last changed.
    pub may_poll: bool,
    /// A call has been left out that may have done something.
    pub has_gaps: bool,
}

impl Engine {
    pub fn new(trace: &'static Trace, job: &Job, reporter: &'static Reporter, plan: Plan) -> Result<Self> {
        let (recorded, manner) = (&trace.facts.processes[job.process.index()], job.manner.clone());
        let mut memory = Memory::new(plan.memory, job.conditions, manner.padding, !plan.failure.involves_gpu())?;
        let (launcher, hostcalls) = (Launcher::new(&mut memory)?, Hostcalls::new(&mut memory)?);
        let mut machine = Machine::new(std::thread::available_parallelism().map_or(1, Into::into), 0);
        let own = [launcher.addresses(), hostcalls.buffer.clone()];
        let check = manner.checks.map(|checks| Check::new(trace, checks, &mut machine, own)).transpose()?;
        for variable in manner.substitutes.iter().flat_map(|substitute| &substitute.own_variable) {
            reporter.send(Event::own_variable(variable));
        }
        Ok(Self {
            devices: &recorded.devices,
            timeout: job.options.hang_timeout,
            shares_memory: job.workers > 1,
            holds: Holds::of(job, &plan.failure),
            failure: plan.failure,
            load: plan.load,
            codes: Codes::new(trace, &recorded.devices, manner.substitutes.clone()),
            blobs: trace.blobs(),
            stored: if recorded.has_network() { StoredBytes::of(trace)? } else { StoredBytes::default() },
            follower: Default::default(),
            signatures: Default::default(),
            configurations: Default::default(),
            nodes: Default::default(),
            modules: Default::default(),
            queue: Default::default(),
            due: Default::default(),
            excuses: Default::default(),
            groups: Default::default(),
            sent: Vec::new(),
            operations: [0; 2],
            may_poll: false,
            has_gaps: false,
            reporter,
            trace,
            manner,
            memory,
            launcher,
            hostcalls,
            machine,
            check,
        })
    }

    pub fn lookup(&self) -> Lookup<'_> {
        Lookup { addresses: &self.memory.addresses, state: &self.follower.state }
    }

    /// How long a launch may run while none of its workgroups ends.
    pub fn patience(&self) -> Duration {
        let recorded = Duration::from_nanos(self.failure.longest_work_ns).saturating_mul(SLOWER);
        self.timeout.saturating_add(recorded).min(self.timeout.saturating_mul(MAX_TIMEOUTS))
    }

    /// `kernel add (call 7)`
    pub fn name(&self, work: &Work, seq: Seq) -> String {
        match work.dispatch().and_then(|dispatch| self.trace.facts.symbols.get(&dispatch.kernel)) {
            Some(symbol) => format!("kernel {} (call {seq})", Signature::of(&symbol.name).short),
            None => format!("call {seq}"),
        }
    }

    /// Ends the worker. With `is_whole`, all the work that was to run has.
    pub fn stop(&mut self, events: Vec<Event>, is_whole: bool) -> ! {
        let found = self
            .check
            .take()
            .map(|check| check.conclude(&mut self.machine, &mut self.codes, is_whole && !self.has_gaps));
        self.reporter.stop(found.into_iter().chain(events))
    }
}
