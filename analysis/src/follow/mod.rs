//! Follows a trace's calls in order, and shows each with what its handles and addresses meant at the time.

mod by_node;
mod collectives;
mod folds;
mod follower;
mod outermost;
mod predecessors;
mod process;
mod profile;
mod seen;
mod timing;
mod work;

pub use by_node::ByNode;
pub use collectives::{Exchanges, Numbered, Request};
pub use folds::Fold;
pub use follower::{Follower, TimedChunk, each_call, read_ahead, visit_calls};
pub use hiptape_formats::api::{Channel, Traffic};
pub use hiptape_state::handles::{self, Handles};
pub use predecessors::Predecessor;
pub use process::{Change, Made, Process};
pub use seen::{Ending, Seen};
pub use timing::union;
pub use work::{StreamId, Subject, Work};
