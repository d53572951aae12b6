//! Records when work ran on the device, with no added event, and no wait for work. A call that queues work gets a ticket, which HIP
//! carries in each of its commands and hands back with their times.

mod activity;
mod correlation;
pub mod handlers;
mod progress;
mod streams;
mod tag;
mod timed_call;

pub use activity::Activity;
pub use progress::Progress;
pub use streams::hook_destructor;
pub use timed_call::TimedCall;

use crate::hook::{Hook, LibraryCopy};
use crate::live::Live;
use crate::outbox::Outbox;
use crate::process::Shared;
use crate::symbols::Symbols;
use hiptape_channel::{GraphNode, Notice, Queued, Ticket, Work};
use hiptape_formats::api::{Action, Region};
use hiptape_state::{Graph, Node, State, Step};
use std::collections::HashMap;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use tag::Tag;

pub const REGISTER_CALLBACK: &str = "hipRegisterTracerCallback";
/// How many graphs a thread and the collector remember together.
const GRAPH_SLOTS: u64 = 1021;

/// One thread's part.
#[derive(Default)]
pub struct DeviceTimes {
    unused_tickets: Range<u64>,
    described_graphs: HashMap<u32, Weak<Graph>>,
    /// The call that has just been entered.
    entered: Option<TimedCall>,
}

/// While this lives, the commands that HIP builds on this thread carry the ticket.
pub struct Tagging(Option<&'static Activity>);

impl DeviceTimes {
    /// Follows the entry of a call, which may have work to time.
    pub fn begin(
        &mut self,
        Hook { function, copy, .. }: &Hook,
        steps: &[Step],
        shared: &mut Shared,
        live: &Live,
        outbox: &mut Outbox,
    ) -> Option<Tagging> {
        self.entered = copy.activity.and_then(|_| TimedCall::new(function, steps, shared));
        let mut work = steps.iter().filter(|step| step.runs() && is_timed(&step.action));
        let first = work.next().filter(|_| outbox.device_times)?;
        let device = device_of(first, &shared.state)
            .filter(|&device| work.all(|step| device_of(step, &shared.state) == Some(device)));
        let (is_graph, graph) = match first.action {
            Action::LaunchesGraph { exec } => (true, self.describe(exec, shared, live, outbox)),
            _ => (false, None),
        };
        Some(self.issue(copy, is_graph, device, graph, outbox))
    }

    /// The same for a call that only launches a kernel.
    #[inline]
    pub fn begin_kernel(&mut self, copy: &LibraryCopy, device: u32, outbox: &mut Outbox) -> Tagging {
        self.issue(copy, false, Some(device), None, outbox)
    }

    #[inline]
    fn issue(
        &mut self,
        copy: &LibraryCopy,
        is_graph: bool,
        device: Option<u32>,
        graph: Option<u32>,
        outbox: &mut Outbox,
    ) -> Tagging {
        if self.unused_tickets.is_empty() {
            self.unused_tickets = outbox.session.new_tickets();
        }
        let ticket = Ticket(self.unused_tickets.start);
        self.unused_tickets.start += 1;
        outbox.sender.queued(Queued { ticket, device, graph });
        copy.activity.inspect(|activity| activity.tag_commands(Tag::new(ticket, is_graph)));
        Tagging(copy.activity)
    }

    /// The slot in which the collector has the graph as it is now.
    fn describe(&mut self, exec: u64, shared: &mut Shared, live: &Live, outbox: &mut Outbox) -> Option<u32> {
        let (graph, slot) = (shared.state.graphs.get(exec)?, (exec % GRAPH_SLOTS) as u32);
        // Changing a graph moves it out from under its weak references.
        let described = self.described_graphs.insert(slot, Arc::downgrade(graph));
        if described.is_none_or(|described| described.as_ptr() != Arc::as_ptr(graph)) {
            let nodes = graph
                .nodes
                .iter()
                .map(|node| describe_node(node, &shared.state, &mut shared.symbols, live, outbox))
                .collect();
            outbox.sender.notice(&Notice::Graph { slot, nodes });
        }
        Some(slot)
    }
}

impl Tagging {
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

fn describe_node(node: &Node, state: &State, symbols: &mut Symbols, live: &Live, outbox: &mut Outbox) -> GraphNode {
    let is_pageable = |region: &Region| region.base != 0 && state.allocations.find(region.base).is_none();
    let mut work = Vec::new();
    let mut add = |node: &Node| {
        work.extend(node.work.iter().filter_map(|action| match action {
            Action::Launches { kernel } => {
                Some(Work::Kernel(symbols.find(*kernel, live, outbox).map(|found| found.id)))
            }
            // The GPU has no part in such a copy, so HIP reports none.
            Action::Copies(transfer) if is_pageable(&transfer.dst) && is_pageable(&transfer.src) => None,
            Action::Copies(transfer) => (transfer.dst.bytes() > 0).then_some(Work::Copy),
            Action::Fills(region) => (region.bytes() > 0).then_some(Work::Fill),
            _ => None,
        }))
    };
    if !node.disabled {
        add(node);
        node.child.iter().for_each(|child| child.for_each_running(&mut add));
    }
    GraphNode { after: node.after.iter().map(|&index| index as u32).collect(), work }
}
