//! Gives a call that queues work its ticket.

use super::activity::Activity;
use super::tag::Tag;
use crate::hook::LibraryCopy;
use crate::live::Live;
use crate::outbox::Outbox;
use crate::process::Shared;
use crate::symbols::Symbols;
use crate::thread::Thread;
use crate::window::is_outside;
use hiptape_channel::{GraphNode, NodeWork, Notice, Queued};
use hiptape_formats::api::{Action, Region};
use hiptape_state::{Node, State, Step};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// While this lives, the commands that HIP builds on this thread carry the ticket.
pub struct Tagging(Option<&'static Activity>);

impl Tagging {
    /// Follows the entry of a call, which may have work to time.
    pub fn begin(
        copy: &LibraryCopy,
        steps: &[Step],
        shared: &mut Shared,
        live: &Live,
        thread: &mut Thread,
    ) -> Option<Self> {
        let mut work = steps.iter().filter(|step| step.runs() && is_timed(&step.action));
        let first = work.next().filter(|_| thread.outbox.device_times && !is_outside())?;
        let device = device_of(first, &shared.state)
            .filter(|&device| work.all(|step| device_of(step, &shared.state) == Some(device)));
        let (is_graph, graph) = match first.action {
            Action::LaunchesGraph { exec } => (true, describe(exec, shared, live, thread)),
            _ => (false, None),
        };
        Some(Self::issue(copy, is_graph, device, graph, thread))
    }

    /// The same for a call that only launches a kernel.
    #[inline]
    pub fn begin_kernel(copy: &LibraryCopy, device: u32, thread: &mut Thread) -> Self {
        Self::issue(copy, false, Some(device), None, thread)
    }

    #[inline]
    fn issue(copy: &LibraryCopy, is_graph: bool, device: Option<u32>, graph: Option<u32>, thread: &mut Thread) -> Self {
        let ticket = thread.tickets.take(thread.outbox.session);
        thread.outbox.sender.queued(Queued { ticket, device, graph });
        copy.activity.inspect(|activity| activity.tag_commands(Tag::new(ticket, is_graph)));
        Self(copy.activity)
    }

    #[inline]
    pub fn end(self, outbox: &mut Outbox) {
        static HAS_WARNED: AtomicBool = AtomicBool::new(false);
        if !self.0.is_some_and(Activity::can_time) && !HAS_WARNED.swap(true, Relaxed) {
            let warning = "device times were not recorded: this HIP runtime offers no safe way to tie them to calls";
            outbox.sender.notice(&Notice::Warning(warning.into()));
        }
    }
}

impl Drop for Tagging {
    #[inline]
    fn drop(&mut self) {
        self.0.inspect(|activity| activity.tag_commands(Tag::NONE));
    }
}

fn is_timed(action: &Action) -> bool {
    matches!(action, Action::Launches { .. } | Action::LaunchesGraph { .. } | Action::Copies(_) | Action::Fills(_))
}

/// `None` where it touches another device's memory, since HIP may then run it there.
fn device_of(step: &Step, state: &State) -> Option<u32> {
    let device = state.streams.device_of(step.stream);
    let is_local = |region: &Region| {
        state.allocations.find(region.base).is_none_or(|found| found.kind.is_shared() || found.device == device)
    };
    match &step.action {
        Action::Copies(transfer) => is_local(&transfer.dst) && is_local(&transfer.src),
        Action::Fills(region) => is_local(region),
        _ => true,
    }
    .then_some(device)
}

/// The slot in which the collector has the graph as it is now.
fn describe(exec: u64, Shared { state, symbols, .. }: &mut Shared, live: &Live, thread: &mut Thread) -> Option<u32> {
    let graph = state.graphs.get(exec)?;
    let (slot, is_news) = thread.tickets.slot_of(exec, graph);
    if is_news {
        let nodes =
            graph.nodes.iter().map(|node| describe_node(node, state, symbols, live, &mut thread.outbox)).collect();
        thread.outbox.sender.notice(&Notice::Graph { slot, nodes });
    }
    Some(slot)
}

fn describe_node(node: &Node, state: &State, symbols: &mut Symbols, live: &Live, outbox: &mut Outbox) -> GraphNode {
    let is_pageable = |region: &Region| region.base != 0 && state.allocations.find(region.base).is_none();
    let mut work = Vec::new();
    let mut add = |node: &Node| {
        work.extend(node.work.iter().filter_map(|action| match action {
            Action::Launches { kernel } => {
                Some(NodeWork::Kernel(symbols.find(*kernel, live, outbox).map(|found| found.id)))
            }
            // The GPU has no part in such a copy, so HIP reports none.
            Action::Copies(transfer) if is_pageable(&transfer.dst) && is_pageable(&transfer.src) => None,
            Action::Copies(transfer) => (transfer.dst.bytes() > 0).then_some(NodeWork::Copy),
            Action::Fills(region) => (region.bytes() > 0).then_some(NodeWork::Fill),
            _ => None,
        }))
    };
    if !node.disabled {
        add(node);
        node.child.iter().for_each(|child| child.for_each_running(&mut add));
    }
    GraphNode { after: node.after.iter().map(|&index| index as u32).collect(), work }
}
