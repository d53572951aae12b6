//! A call that a checkpoint may need, with what it does to which objects.

use hiptape_formats::ids::Seq;
use hiptape_formats::rewrite::Draft;

/// One life of an allocation, a handle or the like. Its address or value can be another's later.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Object(u64);

impl Object {
    pub fn new(number: u64, is_memory: bool) -> Self {
        Self(number << 1 | u64::from(is_memory))
    }

    /// Whether it goes by an address, and not by a handle.
    pub fn is_memory(self) -> bool {
        self.0 & 1 == 1
    }
}

/// A hash of the property that a call sets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Setting(pub u64);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Touch {
    Creates,
    /// It adds to what earlier calls did.
    Changes,
    /// It replaces an earlier call with the same setting.
    Sets(Setting),
    /// The same for the parameters of one node of an executable graph.
    SetsNode(Setting),
    /// It replaces the parameters of all those nodes.
    SetsAllNodes,
    /// It depends on the object as that is now.
    Reads,
    /// It needs only that the object exists.
    Names,
    Ends,
}

pub(super) struct Record {
    pub call: Draft,
    /// Its thread's, as it began.
    pub device: u32,
    pub touches: Vec<(Object, Touch)>,
    /// The library call that made it, if it means nothing without that.
    pub part_of: Option<Seq>,
}
