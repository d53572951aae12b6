//! What a search for NaNs is asked for, and what it knows before it starts.

use super::numbers::Sought;
use crate::protocol::conditions::FILLS;
use crate::protocol::tolerance::Float;
use hiptape_formats::ids::Seq;
use hiptape_formats::ranges::Ranges;
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;

/// Each by its call, and its node's index if it is a graph's.
type Launches = FxHashSet<(Seq, Option<u32>)>;

#[derive(Clone, Debug, Default)]
pub struct NanSearch {
    /// For buffers whose type the trace does not give. Without one, each is tried.
    pub float: Option<Float>,
    pub infinities: bool,
    /// Earlier work is not looked at.
    pub from: Seq,
    /// The launches that may be named. `None` stands for all.
    pub among: Option<Arc<Launches>>,
    /// It goes on to the end, and lists every hit.
    pub lists_all: bool,
    /// NaNs count only once they have led to some that the program read back.
    pub must_be_read: bool,
}

/// By a launch's call and the one that described it, the new memory that it was the first to write.
pub type FirstWrites = FxHashMap<(Seq, Seq), Ranges>;

#[derive(Clone, Debug)]
pub struct Plan {
    pub search: NanSearch,
    pub sought: Sought,
    /// From a replay with the usual fill. Where the fill is a NaN, a kernel that passes it on changes no byte.
    pub first_writes: Arc<FirstWrites>,
}

impl Plan {
    pub fn new(search: &NanSearch, fill: Option<u8>, first_writes: FirstWrites) -> Self {
        let sought = Sought { infinities: search.infinities, fill: fill.unwrap_or(FILLS[0]) };
        Self { search: search.clone(), sought, first_writes: first_writes.into() }
    }
}
