//! How the injected library talks to the collector: a ring for each thread, in memory that they share.
//! What a thread has sent outlives its process, so a crash loses nothing.

mod bell;
mod checkpoint;
mod clock;
mod exits;
mod message;
mod ring;
mod session;
mod steering;

pub use checkpoint::{CheckpointStep, Obstacle, Piece, PieceBytes, Place};
pub use clock::{Calibration, Clock, now, read_clock};
pub use exits::{Exit, Exits};
pub use message::{Enter, EnterHead, GraphNode, Leave, LoadedFile, Message, NodeWork, Notice, Queued, Ran, Ticket};
pub use ring::{Draft, Receiver, Sender};
pub use session::{Options, SESSION_NAME, Session, Slot, file_size_limit};
pub use steering::{Allowance, MAX_RANGE_NAME, Moment, Plan, Steering};

use std::ffi::CStr;

/// The variable that holds the session's path in a recorded process.
pub const SESSION_VARIABLE: &str = "HIPTAPE_SESSION";
/// AddressSanitizer refuses to start behind any preloaded library, though ours replaces nothing of its.
pub const ASAN_OPTION: &str = "verify_asan_link_order=0";
/// The name of the anonymous file that holds the injected library.
pub const LIBRARY_NAME: &CStr = c"libhiptape.so";
