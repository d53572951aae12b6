//! The calls whose work may still be reported, in bounded memory.

use super::nodes::GraphShape;
use hiptape_channel::Ticket;
use hiptape_formats::ids::{ProcessId, Seq};
use std::collections::BTreeMap;
use std::rc::Rc;

const RECENT: usize = 1 << 15;
const MAX_OVERDUE: usize = 1 << 17;

#[derive(Clone)]
pub struct Issued {
    pub ticket: Ticket,
    pub seq: Seq,
    pub process: ProcessId,
    pub start_ns: u64,
    pub device: Option<u32>,
    pub shape: Option<Rc<GraphShape>>,
    pub is_reported: bool,
}

#[derive(Default)]
pub struct AwaitedTickets {
    recent: Vec<Option<Issued>>,
    /// HIP holds back an idle stream's reports until the program exits.
    overdue: BTreeMap<Ticket, Issued>,
}

impl AwaitedTickets {
    pub fn insert(&mut self, issued: Issued) {
        let index = issued.ticket.0 as usize % RECENT;
        if index >= self.recent.len() {
            self.recent.resize(index + 1, None);
        }
        if let Some(old) = self.recent[index].replace(issued).filter(|old| !old.is_reported) {
            self.overdue.insert(old.ticket, old);
            if self.overdue.len() > MAX_OVERDUE {
                self.overdue.pop_first();
            }
        }
    }

    pub fn find(&mut self, ticket: Ticket) -> Option<&mut Issued> {
        let recent = self.recent.get_mut(ticket.0 as usize % RECENT)?.as_mut();
        recent.filter(|issued| issued.ticket == ticket).or_else(|| self.overdue.get_mut(&ticket))
    }
}
