//! A graph as something to draw. Layout, drawing and export know only this, and not where the nodes came from.

pub mod dot;
mod every;
mod hip;
pub mod layout;
mod nodes;
mod operations;

pub use nodes::{Diagram, Node};

use crate::index::graphs::{GraphAt, GraphId};
use crate::index::{Progress, Snapshot};

impl Diagram {
    /// With device times if `at` is a launch, and with what has changed since `previous`.
    pub fn read(snapshot: &Snapshot, at: GraphAt, previous: Option<GraphAt>, progress: &Progress) -> Self {
        match at.graph {
            GraphId::Hip(handle) => {
                let mut diagram = hip::read(snapshot, handle, at.seq, progress);
                previous.into_iter().for_each(|at| diagram.compare_with(&Self::read(snapshot, at, None, progress)));
                diagram
            }
            GraphId::Operations(_) => operations::read(snapshot, at.seq, progress),
        }
    }
}
