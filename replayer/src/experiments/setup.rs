//! The experiments of one run, and the manner of replay that they need.

use super::guard::ZONE_SIZE;
use super::nan::plan::Plan;
use super::outputs::Stage;
use crate::calls::lookup::with_call;
use crate::protocol::command::{Goal, Stop};
use crate::protocol::job::{Manner, Substitute};
use anyhow::{Result, ensure};
use hiptape_formats::ids::{CodeId, ProcessId, Seq};
use hiptape_formats::trace::Trace;
use std::path::PathBuf;

#[derive(Clone, Debug, Default)]
pub struct Setup {
    pub sync: bool,
    pub nan: Option<Plan>,
    pub outputs: Option<Stage>,
    pub guard: Option<Guard>,
    pub graphs_as_launches: bool,
    pub substitutes: Vec<Substitute>,
    pub until: Option<Until>,
    /// What to log: a checksum of each kernel's buffers, one of each read-back, each kernel's time.
    pub checksums: bool,
    pub read_backs: bool,
    pub timing: bool,
    /// Where logs and buffers are put.
    pub folder: PathBuf,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Guard {
    /// In the room that the recorded layout leaves.
    InPlace,
    /// Each allocation is made larger, so it cannot be at its recorded address.
    Apart,
}

/// Memory to hand over at the stop.
#[derive(Clone, Debug)]
pub enum Source {
    /// The allocation that this address lies in, if any.
    Around(u64),
    /// From an address on, to its allocation's end at most.
    From {
        address: u64,
        limit: Option<u64>,
    },
    Variable {
        code: CodeId,
        name: String,
        size: u64,
    },
}

#[derive(Clone, Debug)]
pub struct Until {
    /// Stops at one call, in order.
    pub goals: Vec<Goal>,
    /// The stops are at one node of the graph that the call launches, which this call described.
    pub node: Option<Seq>,
    pub process: ProcessId,
    /// The call is inside another.
    pub is_nested: bool,
    pub sources: Vec<Source>,
    pub follows_pointers: bool,
}

impl Until {
    /// `stops` are all at one call.
    pub fn new(trace: &Trace, stops: &[Stop]) -> Result<Self> {
        let (seq, count) = (stops[0].seq(), trace.call_count());
        ensure!(seq.0 < count, "there is no call {seq}: the trace has {count}, which count from 0");
        with_call(trace, seq, |call| {
            let goal = |&stop| Goal::at(stop, &call);
            let (goals, process) = (stops.iter().map(goal).collect(), trace.facts.threads[call.thread.index()].process);
            Self { goals, node: None, process, is_nested: call.depth > 0, sources: Vec::new(), follows_pointers: false }
        })
    }
}

impl Setup {
    /// The same calls and the same code, with nothing looked at.
    pub fn changes_only(&self) -> Self {
        Self {
            graphs_as_launches: self.graphs_as_launches,
            substitutes: self.substitutes.clone(),
            until: self.until.clone().map(|until| Until { sources: Vec::new(), ..until }),
            folder: self.folder.clone(),
            ..Self::default()
        }
    }

    /// Whether what each kernel writes is looked at.
    pub fn follows_writes(&self) -> bool {
        self.nan.is_some() || self.outputs.is_some()
    }

    /// Whether each kernel must run by itself, also in a graph.
    fn singles_out(&self) -> bool {
        self.follows_writes() || self.until.as_ref().is_some_and(|until| until.node.is_some())
    }

    /// Whether each operation is waited for.
    pub fn waits(&self) -> bool {
        self.sync || self.singles_out() || self.guard.is_some() || self.checksums || self.timing
    }

    pub fn manner(&self) -> Manner {
        Manner {
            steps: self.waits(),
            clears_the_way: self.singles_out(),
            times: self.timing,
            shows_results: self.read_backs,
            stops_in: self.until.as_ref().map(|until| until.process),
            stops_inside_a_call: self.until.as_ref().is_some_and(|until| until.is_nested),
            unrolls_graphs: self.graphs_as_launches || self.singles_out(),
            substitutes: self.substitutes.clone(),
            padding: if self.guard == Some(Guard::Apart) { ZONE_SIZE } else { 0 },
            ends_at_ns: self.until.as_ref().and_then(|until| Some(until.goals.last()?.end_ns)),
            ..Manner::default()
        }
    }
}
