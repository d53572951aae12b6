//! What one thread remembers for timing: its tickets, and the graphs that it has described to the collector.

use hiptape_channel::{Session, Ticket};
use hiptape_state::Graph;
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::sync::{Arc, Weak};

/// How many graphs a thread and the collector remember together.
const GRAPH_SLOTS: u64 = 1021;

#[derive(Default)]
pub struct Tickets {
    unused: Range<u64>,
    described_graphs: FxHashMap<u32, Weak<Graph>>,
}

impl Tickets {
    #[inline]
    pub fn take(&mut self, session: &Session) -> Ticket {
        if self.unused.is_empty() {
            self.unused = session.new_tickets();
        }
        self.unused.start += 1;
        Ticket(self.unused.start - 1)
    }

    /// The graph's slot, and whether the collector has yet to get the graph as it is now.
    pub fn slot_of(&mut self, exec: u64, graph: &Arc<Graph>) -> (u32, bool) {
        let slot = (exec % GRAPH_SLOTS) as u32;
        // Changing a graph moves it out from under its weak references.
        let described = self.described_graphs.insert(slot, Arc::downgrade(graph));
        (slot, described.is_none_or(|described| described.as_ptr() != Arc::as_ptr(graph)))
    }
}
