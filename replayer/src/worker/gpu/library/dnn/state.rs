//! What the adapter remembers from one call to the next.

use super::saved::Saved;
use crate::worker::gpu::library::adapter::Substitutions;
use hiptape_formats::api::Pass;
use hiptape_formats::api::backend::Attribute;
use hiptape_formats::bytes::word;
use rustc_hash::{FxHashMap, FxHashSet};

pub struct Dnn {
    pub substitutions: &'static Substitutions,
    pub algorithms: Algorithms,
    pub backend: Descriptors,
    pub saved: Saved,
    pub workspaces: Workspaces,
}

impl Dnn {
    pub fn new(substitutions: &'static Substitutions) -> Self {
        let (algorithms, backend, saved, workspaces) = Default::default();
        Self { substitutions, algorithms, backend, saved, workspaces }
    }
}

/// The function's pass, the handle, and what its descriptors hold.
pub type Problem = (Pass, u64, Vec<Option<Vec<u8>>>);

#[derive(Clone, Copy)]
pub struct Found {
    pub algorithm: u64,
    pub workspace: u64,
}

#[derive(Default)]
pub struct Algorithms {
    /// Best first.
    pub found: FxHashMap<Problem, Vec<Found>>,
    /// For each recorded solver, the one that runs here.
    pub solvers: FxHashMap<(Problem, u64), u64>,
    pub listed_there: FxHashSet<u64>,
}

/// What the recorded calls have said of a descriptor.
#[derive(Default)]
pub struct Descriptor {
    /// The attributes of a variant pack or an engine that were set, each with its elements.
    pub attributes: Vec<(Attribute, Vec<u8>)>,
    /// The size that a plan or its configuration asked for in the recording.
    pub workspace: Option<u64>,
    /// For an engine: live heuristics for its graph, which the program may destroy before the engine is finalized.
    pub heuristics: Option<u64>,
}

impl Descriptor {
    /// The first element of an attribute.
    pub fn attribute(&self, name: &str) -> Option<u64> {
        self.attributes.iter().rfind(|(attribute, _)| attribute.is(name)).map(|(_, elements)| word(elements))
    }
}

#[derive(Default)]
pub struct Descriptors {
    /// By recorded handle.
    pub known: FxHashMap<u64, Descriptor>,
    /// Live ones that were made for the call that is running.
    pub temporaries: Vec<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Owner {
    /// Work on one stream of one device never overlaps, so it can share.
    Stream(u32, u64),
    /// It stands for this recorded buffer, and carries data between the calls that are given that.
    Buffer(u64),
}

/// Each with its address and size. One that is outgrown stays, since queued or captured work may still use it.
#[derive(Default)]
pub struct Workspaces(pub FxHashMap<Owner, (u64, u64)>);
