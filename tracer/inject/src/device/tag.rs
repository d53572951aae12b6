//! What we put in a command's correlation id, to get it back with the command's times.

use hiptape_channel::Ticket;

/// No profiler's counter gets this far.
const MARK: u64 = 0xb7a9 << 48;
const MARK_MASK: u64 = 0xffff << 48;
/// Two bits: whether the program's profiler asked for kernels, and for copies.
const WANTED_SHIFT: u32 = 46;
const WANTED_MASK: u64 = 3 << WANTED_SHIFT;
const IS_GRAPH: u64 = 1 << 45;
const TICKET_MASK: u64 = IS_GRAPH - 1;

#[derive(Clone, Copy)]
pub struct Tag(u64);

impl Tag {
    /// For commands of no call that we know of.
    pub const NONE: Self = Self(MARK);

    pub fn new(ticket: Ticket, is_graph: bool) -> Self {
        Self(MARK | ticket.0 & TICKET_MASK | if is_graph { IS_GRAPH } else { 0 })
    }

    pub fn from_id(id: u64) -> Option<Self> {
        (id & MARK_MASK == MARK).then_some(Self(id))
    }

    pub fn id(self) -> u64 {
        self.0
    }

    pub fn ticket(self) -> Option<Ticket> {
        Some(Ticket(self.0 & TICKET_MASK)).filter(|ticket| ticket.0 != 0)
    }

    pub fn is_graph(self) -> bool {
        self.0 & IS_GRAPH != 0
    }

    pub fn with_profilers_answer(self, op: u32, wanted: bool) -> Self {
        Self(self.0 & !(1 << (WANTED_SHIFT + op)) | u64::from(wanted) << (WANTED_SHIFT + op))
    }

    pub fn profiler_wants(self, op: u32) -> bool {
        self.0 >> (WANTED_SHIFT + op) & 1 == 1
    }

    /// For commands that cannot be told apart: if they are of two calls, they are of neither.
    pub fn merge(self, other: Self) -> Self {
        let call = if self.ticket() == other.ticket() { self } else { Self::NONE };
        Self(call.0 | (self.0 | other.0) & WANTED_MASK)
    }
}
