//! What stands in for RCCL: copies on a collective's stream, which fetch what it sent and put back what it received.
//!
//! In a capture they go to and from *ports*, device memory of the replayer's. Each launch of the graph then has its own
//! copies around it, which fill and empty those.

pub mod parcels;

use crate::calls::collectives::{Groups, Side, StoredBytes};
use hiptape_formats::ids::Seq;
use parcels::Parcels;
use rustc_hash::FxHashMap;
use std::ops::Range;

/// One range of one collective's.
#[derive(Clone)]
pub struct Transfer {
    pub id: u64,
    pub side: Side,
    pub range: Range<u64>,
    /// Where its bytes lie here: in the program's buffer, or in a port.
    pub live: u64,
}

#[derive(Default)]
pub struct Collectives {
    pub stored: StoredBytes,
    pub groups: Groups,
    /// By the call that was captured.
    pub ports: FxHashMap<Seq, Vec<Transfer>>,
    pub parcels: Parcels,
    /// An experiment looks at memory between calls, so what was received must have arrived by then.
    pub waits: bool,
    /// Why the replay cannot prove the rest of the run.
    pub lack: Option<String>,
}
