//! All that happens to memory in a trace, in the order of the calls, and what each of those things must come after.

use crate::protocol::sequence::{Spot, WorkId};
use hiptape_formats::ids::{Seq, SymbolId};

/// An index into the items.
pub type ItemId = usize;

/// What can be delayed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Party {
    /// By its lane, which a later stream may take over.
    Stream(usize),
    /// The branch of this number in each graph that has several.
    Branch(usize),
    One(ItemId),
    /// All work, which then takes turns, as on a GPU that is far behind the CPU.
    All,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// Work that can run later than its call.
    Movable { lane: usize, branch: Option<usize> },
    /// Work that its call must do, such as a blocking copy.
    Fixed,
    /// The CPU writes to memory that the GPU can reach.
    HostWrite,
    /// A pool hands memory out.
    Reuse,
    /// It does nothing, and has happened as soon as all before it has.
    Join,
    /// It does nothing, and the program goes on only once all before it has happened.
    Wait,
}

#[derive(Clone, Debug)]
pub struct Item {
    pub kind: Kind,
    pub spot: Spot,
    pub described_by: Seq,
    /// Earlier items. Those that happen at their own spots in every order may be left out.
    pub after: Vec<ItemId>,
    pub accesses: Accesses,
}

/// The addresses that some work is given, each with whether it can write there.
#[derive(Clone, Debug, Default)]
pub struct Accesses {
    /// `None` for a copy or a fill.
    pub kernel: Option<SymbolId>,
    pub starts: Vec<(u64, bool)>,
}

impl Item {
    pub fn work(&self) -> WorkId {
        WorkId { seq: self.spot.0, described_by: self.described_by }
    }

    pub fn can_be_late(&self) -> bool {
        matches!(self.kind, Kind::Movable { .. } | Kind::Join)
    }

    pub fn touches_memory(&self) -> bool {
        !matches!(self.kind, Kind::Join | Kind::Wait)
    }

    pub fn is_of(&self, id: ItemId, party: Party) -> bool {
        self.parties().any(|own| party == own || party == Party::All || party == Party::One(id))
    }

    /// Its stream, and its branch.
    pub fn parties(&self) -> impl Iterator<Item = Party> + use<> {
        let own = if let Kind::Movable { lane, branch } = self.kind { Some((lane, branch)) } else { None };
        own.into_iter().flat_map(|(lane, branch)| branch.map(Party::Branch).into_iter().chain([Party::Stream(lane)]))
    }
}
