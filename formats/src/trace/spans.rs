//! Spans: when each kernel, copy and fill ran on its device.

use crate::bytes::{Cursor, put_difference, put_time, put_varint};
use crate::ids::Seq;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum SpanKind {
    Kernel,
    Copy,
    Fill,
}

impl SpanKind {
    /// In the order of their numbers.
    pub const ALL: [Self; 3] = [Self::Kernel, Self::Copy, Self::Fill];
}

/// One piece of work, as the device timed it. A call can have none, one or many.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeviceSpan {
    /// The call that queued it.
    pub seq: Seq,
    /// An index into the launched graph's `Graph::nodes`, if known. Check it before use.
    /// Work inside a child graph has the index of the node that embeds it.
    pub node: Option<u32>,
    pub kind: SpanKind,
    /// As the call's process numbers its devices.
    pub device: u32,
    /// On the calls' time axis.
    pub start_ns: u64,
    /// Never before `start_ns`.
    pub end_ns: u64,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct SpanColumns {
    #[serde(with = "serde_bytes")]
    seqs: Vec<u8>,
    #[serde(with = "serde_bytes")]
    nodes: Vec<u8>,
    #[serde(with = "serde_bytes")]
    kinds: Vec<u8>,
    #[serde(with = "serde_bytes")]
    devices: Vec<u8>,
    #[serde(with = "serde_bytes")]
    gaps: Vec<u8>,
    #[serde(with = "serde_bytes")]
    durations: Vec<u8>,
}

impl SpanColumns {
    pub fn encode(spans: &[DeviceSpan]) -> Self {
        let mut columns = Self::default();
        let (mut seq, mut time) = (0, 0);
        for span in spans {
            put_difference(&mut columns.seqs, span.seq.0, seq);
            put_varint(&mut columns.nodes, span.node.map_or(0, |node| u64::from(node) + 1));
            columns.kinds.push(span.kind as u8);
            put_varint(&mut columns.devices, span.device);
            put_difference(&mut columns.gaps, span.start_ns, time);
            (seq, time) = (span.seq.0, span.end_ns.max(span.start_ns));
            put_time(&mut columns.durations, time - span.start_ns);
        }
        columns
    }

    pub fn decode(&self, count: usize) -> Option<Vec<DeviceSpan>> {
        let [mut seqs, mut nodes, mut kinds, mut devices, mut gaps, mut durations] =
            [&self.seqs, &self.nodes, &self.kinds, &self.devices, &self.gaps, &self.durations]
                .map(|column| Cursor(column));
        let mut spans = Vec::with_capacity(count);
        let (mut seq, mut time) = (0u64, 0u64);
        for _ in 0..count {
            seq = seqs.difference(seq)?;
            let start_ns = gaps.difference(time)?;
            time = start_ns.checked_add(durations.time()?)?;
            spans.push(DeviceSpan {
                seq: Seq(seq),
                node: nodes.varint::<u64>()?.checked_sub(1).map(u32::try_from).transpose().ok()?,
                kind: *SpanKind::ALL.get(kinds.int(1)? as usize)?,
                device: devices.varint()?,
                start_ns,
                end_ns: time,
            });
        }
        Some(spans)
    }
}
