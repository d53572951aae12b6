//! Memory before and after one launch: what the viewer asks of a replay, and what it gets back.

use crate::api::Element;
use crate::ids::Seq;
use std::fs::File;

/// A kernel's launch, or a library's call with all that it launches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Launch {
    pub seq: Seq,
    /// In a launched graph: the index of the outermost node, and the call that described the kernel.
    pub node: Option<(u32, Seq)>,
    pub is_library_call: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub launch: Launch,
    pub buffers: Vec<Wanted>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Wanted {
    pub address: u64,
    pub len: u64,
    /// The buffer is known to have at least that length. Otherwise it has at most that.
    pub is_sized: bool,
}

#[derive(Debug, Default)]
pub struct Capture {
    /// For each that was wanted, unless the replay has no such memory. Empty if it never got to the launch.
    pub buffers: Vec<Option<Captured>>,
    /// The byte that memory holds until something writes it.
    pub fill: u8,
    /// Why there is nothing from after the launch.
    pub failure: Option<String>,
    /// Why these may not be the values that the program had.
    pub doubts: Vec<String>,
}

/// The bytes lie in nameless files, so they take no memory and outlive no process.
#[derive(Debug)]
pub struct Captured {
    pub before: File,
    pub after: Option<File>,
    pub len: u64,
    /// For one that was not sized and lies in a pool: how long it seems to be.
    pub likely_len: Option<u64>,
    /// The type that a library was told it has.
    pub told: Option<Element>,
    /// The type that its bytes look like.
    pub guessed: Option<Element>,
}
