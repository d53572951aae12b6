//! What one pass over a trace learns, in memory that does not grow with it. Exact calls are read again on demand.

pub mod collectives;
mod direction;
pub mod findings;
pub mod graphs;
pub mod idle;
mod indexer;
pub mod inside;
pub mod memory;
pub mod notices;
mod pass;
mod snapshot;

pub use direction::Direction;
pub use indexer::Indexer;
pub use pass::Index;
pub use snapshot::{Progress, Snapshot};
