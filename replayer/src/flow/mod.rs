//! Where a trace's data goes: what each kernel was handed, which launches can have fed a result, and its type.

mod feeds;
mod handed;
mod types;

pub use feeds::{Fed, Feeds};
pub use handed::{Handed, Handouts, Signatures, could_be_pointer};
pub use types::ResultTypes;
