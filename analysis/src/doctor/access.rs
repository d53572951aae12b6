//! One touch of memory by work that has been queued, with its place in the order.

use super::buffers::{Buffer, Buffers};
use super::kernel_call::KernelCall;
use super::nodes::{Given, NodeTouches};
use super::queues::{Queues, in_stream, point};
use super::site::Site;
use super::touches::{How, Touch};
use super::visit::Visit;
use crate::source::Source;
use hiptape_formats::api::{Action, Wait};
use hiptape_formats::ids::Seq;
use hiptape_kernels::{Deed, Start, Use};
use hiptape_state::Step;
use hiptape_state::order::{Lane, Point};
use std::sync::Arc;

/// A touch, with the kernel whose pointer it is.
#[derive(Clone, Copy)]
pub struct Contact<'a> {
    pub touch: &'a Touch,
    pub kernel: Option<&'a KernelCall>,
}

impl<'a> Contact<'a> {
    pub fn of_node(given: &'a Given, touch: &'a Touch) -> Self {
        Self { touch, kernel: given.kernel.as_deref() }
    }

    /// `None` unless it is a kernel's pointer.
    pub fn kernels_use(&self, source: &Source, buffers: &Buffers) -> Option<Use> {
        let argument = self.touch.how.argument()?;
        Some(self.kernel.map_or(Use::UNKNOWN, |kernel| kernel.use_of(argument, source, buffers)))
    }

    /// What is known to be done there. Writes come first.
    pub fn deeds(&self, source: &Source, buffers: &Buffers) -> impl Iterator<Item = (Deed, Start)> + Clone + use<'a> {
        let own = (!self.touch.how.is_kernels()).then_some(if self.touch.how.is_write() {
            Deed::Writes
        } else {
            Deed::Reads
        });
        let kernels = self.kernel.zip(self.kernels_use(source, buffers)).map(|(kernel, found)| kernel.deeds(found));
        kernels.into_iter().flatten().chain(own.map(|deed| (deed, Start::AtPointer)))
    }

    pub fn may_write(&self, source: &Source, buffers: &Buffers) -> bool {
        self.kernels_use(source, buffers).map_or(self.touch.how.is_write(), |found| found.may_write)
    }

    pub fn may_wait_for_flag(&self, source: &Source, buffers: &Buffers) -> bool {
        self.kernel.is_some_and(|kernel| kernel.uses(source, buffers).may_wait_for_flag())
    }

    /// `writes dev2+64 through argument 1`. With no deed, a kernel only "was handed" it.
    pub fn phrase(&self, deed: Option<Deed>, buffer: &Buffer) -> String {
        let place = buffer.at(self.touch.start);
        let verb = match deed {
            Some(Deed::Writes) => "writes",
            Some(Deed::Updates) => "updates",
            Some(Deed::Reads | Deed::Polls) => "reads",
            None => return self.touch.phrase(&place),
        };
        match self.touch.how {
            How::Pointer(index) => format!("{verb} {place} through argument {}", index + 1),
            How::Inside(index, byte) => format!("{verb} {place} through byte {byte} of argument {}", index + 1),
            _ => self.touch.phrase(&place),
        }
    }
}

/// A library's kernel goes by the call that it works for.
pub fn name(site: &Site, touch: &Touch, source: &Source) -> String {
    match site.within.filter(|_| touch.is_operand()) {
        Some((outer, _)) => format!("the kernel (#{}) of {}", site.seq, source.trace.model[outer].name),
        None => site.name(source),
    }
}

#[derive(Clone)]
pub struct Access {
    pub touch: Touch,
    pub kernel: Option<Arc<KernelCall>>,
    /// Where the bytes that it may touch end.
    pub end: u64,
    /// The call that queued it, and for a graph the call that made the node.
    pub site: Site,
    pub node: Option<Seq>,
    pub lane: Lane,
    /// HIP may finish it before its call returns, though it need not.
    pub may_be_done: bool,
    /// When the device had finished all of its call's work. 0 if the trace does not say.
    pub ran_until_ns: u64,
}

impl Access {
    /// Adds those of a step that has been queued, or of the nodes of the graph that it launches.
    pub fn list(
        visit: &Visit,
        (step, lane): (&Step, Lane),
        (touches, kernel): (&[Touch], Option<&Arc<KernelCall>>),
        nodes: &NodeTouches,
        all: &mut Vec<Self>,
    ) {
        let (seen, site) = (visit.seen, visit.site);
        let ran_until_ns = seen.work.iter().filter_map(|work| Some(work.ran_ns.as_ref()?.end)).max().unwrap_or(0);
        let of = |touch: &Touch, kernel: Option<&Arc<KernelCall>>, node, may_be_done| {
            let (touch, kernel) = (touch.as_known(), kernel.cloned());
            Self { touch, kernel, end: touch.end, site, node, lane, may_be_done, ran_until_ns }
        };
        let blocks = seen.steps.iter().any(|step| step.action == Action::Waits(Wait::StreamIfHostMemory));
        let is_from_pageable = matches!(touches, [only] if only.how == How::Writes);
        all.extend(touches.iter().map(|touch| of(touch, kernel, None, blocks || is_from_pageable)));
        if let Action::LaunchesGraph { exec } = step.action
            && let Some(graph) = seen.process.state.graphs.get(exec)
        {
            nodes.for_each(graph, |given| {
                all.extend(
                    given.touches.iter().map(|touch| of(touch, given.kernel.as_ref(), Some(given.site.seq), false)),
                )
            });
        }
    }

    pub fn contact(&self) -> Contact<'_> {
        Contact { touch: &self.touch, kernel: self.kernel.as_deref() }
    }

    pub fn reach(&self) -> Touch {
        let mut reach = self.touch;
        reach.end = self.end;
        reach
    }

    pub fn point(&self) -> Point {
        point(self.site.seq, self.lane, self.node)
    }

    /// `kernel scale (#12) in stream 1`, or `the node from #9 of hipGraphLaunch (#12) in stream 1`
    pub fn name(&self, source: &Source, queues: &Queues) -> String {
        let stream = in_stream(queues.stream(self.lane));
        match self.node {
            Some(seq) => format!("the node from #{seq} of {} {stream}", self.site.name(source)),
            None => format!("{} {stream}", name(&self.site, &self.touch, source)),
        }
    }
}
