//! The chosen call, with the calls and the memory that it depends on.

use super::history::{Surroundings, runs};
use super::{node, setup};
use crate::calls::{actions, addresses, fault_status, for_each_in, nest};
use anyhow::{Result, ensure};
use hiptape_formats::api::{Action, Library};
use hiptape_formats::ids::{CodeId, ProcessId, Seq};
use hiptape_formats::rewrite::Draft;
use hiptape_formats::trace::{Content, Outcome, Trace};
use std::collections::BTreeSet;

pub struct Isolated<'a> {
    pub(super) trace: &'a Trace,
    pub process: ProcessId,
    /// The call, and then those inside it.
    pub(super) nest: Vec<Draft>,
    /// The earlier calls that it depends on, in order.
    pub(super) setup: Vec<Draft>,
    pub(super) is_graph: bool,
    pub(super) addresses: BTreeSet<u64>,
    pub(super) scene: Surroundings,
    /// The first status from the call on by which HIP reported a GPU fault.
    pub(super) fault: Option<u64>,
}

impl<'a> Isolated<'a> {
    /// With `node`, only the kernel that this call described, of the graph that `seq` launches.
    pub fn new(trace: &'a Trace, seq: Seq, node: Option<Seq>) -> Result<Self> {
        ensure!(!trace.header.light, "the trace holds no buffer contents: it was recorded with --light, or stripped");
        let nest = node.map_or_else(|| nest(trace, seq), |node| node::as_launch(trace, seq, node))?;
        let (function, process) = (&trace.model[nest[0].function], trace.facts.threads[nest[0].thread.index()].process);
        let is_networks = |call: &Draft| {
            trace.model[call.function].library.is_networked()
                || Library::is_networked_file(&trace.facts.callers[call.caller.index()])
        };
        ensure!(!is_networks(&nest[0]), "call {seq} is RCCL's, which cannot run without the other ranks");
        let own = actions(trace, &nest[0].view());
        let is_graph = own.iter().any(|action| matches!(action, Action::LaunchesGraph { .. }));
        let is_launch = is_graph || own.iter().any(|action| matches!(action, Action::Launches { .. }));
        let is_library = function.library.works_through_hip() && function.is_entry_point();
        ensure!(
            is_launch || is_library,
            "call {seq} is {}, which is no launch, and no call of MIOpen, hipDNN or a BLAS library",
            function.name
        );
        ensure!(
            node.is_some() || runs(trace, process, &nest)?,
            "call {seq} only puts work into a graph: choose the hipGraphLaunch that runs it, with --node {seq} for this node alone"
        );
        let setup = setup::find(trace, process, &nest)?;
        ensure!(!setup.iter().any(is_networks), "the graph runs a collective, which only a whole trace can replay");
        let calls_host =
            |call: &Draft| call.inputs.blocks().iter().any(|block| matches!(block.content, Content::HostFunction(_)));
        ensure!(
            !setup.iter().any(calls_host),
            "the graph runs a function of the program's, which only a whole trace can replay"
        );

        let is_search = |call: &&Draft| trace.model[call.function].traits.purpose.searches();
        let users = nest.iter().chain(setup.iter().filter(|call| !is_search(call)));
        let addresses = users.flat_map(|call| addresses(trace, &call.view())).collect();
        let scene = Surroundings::of(trace, process, &setup, seq, &addresses)?;
        let mut fault = None;
        for_each_in(trace, seq..Seq(u64::MAX), |call| {
            if fault.is_none() && trace.facts.threads[call.thread.index()].process == process {
                fault = fault_status(trace, &call);
            }
            Ok(())
        })?;
        Ok(Self { trace, process, nest, setup, is_graph, addresses, scene, fault })
    }

    /// Whatever may be an address that it was given.
    pub fn addresses(&self) -> Vec<u64> {
        self.addresses.iter().copied().collect()
    }

    /// The starts of the allocations that it was given.
    pub fn allocations(&self) -> Vec<u64> {
        self.scene.given.iter().copied().collect()
    }

    /// The code of its kernels, as far as its variables can be set beforehand.
    pub fn codes(&self) -> Vec<CodeId> {
        let blocks = self.nest.iter().chain(&self.setup).flat_map(|call| call.inputs.blocks().iter());
        let code = |content| match content {
            Content::Symbol(id) => self.trace.facts.symbols.get(&id).map(|symbol| symbol.code),
            _ => None,
        };
        let codes: BTreeSet<_> = blocks.filter_map(|block| code(block.content)).collect();
        codes.into_iter().filter(|&code| self.module_of(code).is_some()).collect()
    }

    /// The recorded devices, in the order in which the new trace numbers them.
    pub fn devices(&self) -> Vec<u32> {
        let count = self.trace.facts.processes[self.process.index()].devices.len() as u32;
        let mut devices: Vec<_> = (0..count).collect();
        // A kernel's own device comes first, so that one GPU replays it. Libraries and graphs name devices by number.
        if !self.is_library() && !self.is_graph {
            devices.sort_by_key(|device| *device != self.scene.device);
        }
        devices
    }

    /// Whether the recording went on to fail in a way that this call may have caused.
    pub fn may_have_failed(&self) -> bool {
        let was_ended = |outcome| !matches!(outcome, Outcome::Exited(..124));
        self.fault.is_some()
            || self.nest[0].exit.is_none()
            || self.trace.facts.end.is_none_or(|end| was_ended(end.outcome))
    }

    /// It returned an error. That is then the failure to reproduce, and there are no results.
    pub fn was_refused(&self) -> bool {
        self.nest[0].view().status(&self.trace.model[self.nest[0].function]).is_some_and(|status| status != 0)
    }

    pub fn is_library(&self) -> bool {
        self.trace.model[self.nest[0].function].library != Library::Hip
    }
}
