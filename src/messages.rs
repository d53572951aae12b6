//! What hiptape tells its user beside a verb's output.

use hiptape_formats::text::printable;
use std::io::{ErrorKind, Write};

/// The reader has seen enough, as `head` does.
pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
}

/// The exit status stays what it is even if nobody reads stderr any more.
pub fn say(message: &str) {
    _ = writeln!(std::io::stderr(), "hiptape: {}", printable(message));
}
