//! What a lab measures, in a file, so that memory stays flat.

use anyhow::Result;
use hiptape_formats::ids::{Seq, SymbolId};
use serde::{Deserialize, Serialize};
use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;

#[derive(Debug, Serialize, Deserialize)]
pub struct Record {
    pub seq: Seq,
    pub described_by: Seq,
    pub measure: Measure,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Measure {
    /// The checksums that follow are after this node of a graph.
    Node(SymbolId),
    /// Of an allocation that a kernel was handed, once the kernel had finished.
    Checksum { address: u64, buffer: String, hash: u64 },
    /// Of host memory, as the program could first rely on it.
    ReadBack { address: u64, hash: u64 },
    /// `kernel` is `None` for a whole graph, and `node` is the index of a graph's node.
    Time { kernel: Option<SymbolId>, node: Option<u32>, ns: u64 },
}

pub fn append(mut file: &File, record: &Record) -> Result<()> {
    Ok(file.write_all((serde_json::to_string(record)? + "\n").as_bytes())?)
}

pub fn read(path: &Path) -> Result<impl Iterator<Item = Record> + use<>> {
    Ok(BufReader::new(File::open(path)?).lines().map_while(|line| serde_json::from_str(&line.ok()?).ok()))
}
