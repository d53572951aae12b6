//! Messages travel as lines of JSON on a socket, which is the worker's stdin.

use serde::Serialize;
use serde::de::DeserializeOwned;
use std::io::{BufRead, Write};
use std::os::unix::net::UnixStream;

/// If the other side has gone, reading from it will show that.
pub fn send(mut socket: &UnixStream, message: &impl Serialize) {
    let line = serde_json::to_string(message).expect("a message is plain data") + "\n";
    _ = socket.write_all(line.as_bytes());
}

/// `None` once the other side has gone.
pub fn receive<T: DeserializeOwned>(socket: &mut impl BufRead) -> Option<T> {
    serde_json::from_str(&socket.lines().next()?.ok()?).ok()
}
