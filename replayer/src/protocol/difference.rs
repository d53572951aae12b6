//! Where a replay first went otherwise than the recording.

use hiptape_formats::ids::Seq;
use hiptape_formats::whereabouts::Whereabouts;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Difference {
    /// The call whose result differs. For bytes, the copy that fetched them.
    pub seq: Seq,
    pub call: String,
    /// `status`, `bytes`, or the name of an output.
    pub what: String,
    pub recorded: String,
    pub replayed: String,
    /// What an experiment found, if this is its finding and no difference from the recording.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// For the caller to fill in, like `last_kernel_at`.
    #[serde(flatten)]
    pub whereabouts: Whereabouts,
    #[serde(flatten)]
    pub bytes: Option<ByteDifference>,
}

impl Difference {
    pub fn new(seq: Seq, what: &str, recorded: String, replayed: String) -> Self {
        Self { seq, what: what.into(), recorded, replayed, ..Self::default() }
    }

    /// Whether two replays have differed in the same way.
    pub fn is_like(&self, other: &Self) -> bool {
        let digest = |it: &Self| it.bytes.as_ref().and_then(|bytes| bytes.excerpt.as_ref()).map(|it| it.digest);
        match digest(self) {
            Some(own) => self.seq == other.seq && Some(own) == digest(other),
            // A fault shows at whichever call comes after it, and times differ.
            None => self.what == other.what,
        }
    }
}

/// The bytes around a difference, on their way to becoming [`Numbers`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Excerpt {
    /// Where the compared block starts, and where these bytes do.
    pub block: u64,
    pub address: u64,
    pub recorded: Vec<u8>,
    pub replayed: Vec<u8>,
    /// Of the replayed bytes that differ, but for those that new memory may have been filled with.
    pub digest: u64,
}

/// The first number that differs, and a few after it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Numbers {
    #[serde(rename = "type")]
    pub element: String,
    pub recorded: Vec<String>,
    pub replayed: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ByteDifference {
    /// Where the first of them lay in the recorded process's host memory.
    pub host_address: u64,
    pub differing_bytes: u64,
    /// The allocation that they came from.
    pub buffer: String,
    pub buffer_offset: u64,
    /// From the start of the copy.
    pub offset: u64,
    pub last_kernel: Option<String>,
    pub last_kernel_seq: Option<Seq>,
    /// The call that holds its arguments, which is another one for a graph's node.
    #[serde(skip)]
    pub last_kernel_described_by: Option<Seq>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_kernel_at: Option<Whereabouts>,
    /// Where the trace has the buffer's type.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub numbers: Option<Numbers>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub excerpt: Option<Excerpt>,
    /// The other allocations that the last kernel was handed, and that no earlier call can have written.
    #[serde(skip)]
    pub unwritten_inputs: Vec<String>,
}
