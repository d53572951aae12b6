//! What calls mean: what one process's runtime holds as they go by, whose doing each is, and what is ordered before what.
//! The tracer, the replayer and the analyses each follow the calls through one [`State`].

mod allocations;
mod cursor;
mod flat_graph;
mod graph;
mod graphs;
mod group;
pub mod handles;
pub mod history;
mod listing;
mod nesting;
mod objects;
pub mod order;
pub mod pointers;
mod state;
mod step;
mod streams;
mod tensors;
mod walk;

pub use allocations::{Allocation, Allocations};
pub use cursor::Cursor;
pub use flat_graph::FlatGraph;
pub use graph::{Graph, Node};
pub use graphs::Graphs;
pub use group::Group;
pub use nesting::{Maker, Nesting};
pub use objects::{ObjectId, Objects};
pub use state::State;
pub use step::{CaptureId, Destination, Step, Stream};
pub use streams::{STREAM_PER_THREAD, Streams};
pub use tensors::{Tensor, Tensors};
pub use walk::Walk;
