//! How the injected library talks to the collector: a ring for each thread, in memory that they share.
//! What a thread has sent outlives its process, so a crash loses nothing.

mod bell;
mod clock;
mod message;
mod ring;
mod session;

pub use clock::{Calibration, Clock, now, read_clock};
pub use message::{Enter, EnterHead, GraphNode, Leave, LoadedFile, Message, Notice, Queued, Ran, Ticket, Work};
pub use ring::{Draft, Receiver, Sender};
pub use session::{Options, Session, Slot, file_size_limit};

/// The variable that holds the session's path in a recorded process.
pub const SESSION_VARIABLE: &str = "HIPTAPE_SESSION";
