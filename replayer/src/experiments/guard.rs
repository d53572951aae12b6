//! Puts a pattern behind each allocation that a kernel is handed, and sees whether the kernel leaves it alone.

use crate::controller::client::Paused;
use crate::protocol::command::{Extent, Location};
use crate::protocol::difference::{ByteDifference, Difference};
use anyhow::Result;
use std::ops::Range;

pub const ZONE_SIZE: u64 = 16 << 10;
/// No common number has this byte throughout, and no fill of ours has it.
const PATTERN: u8 = 0xcd;

pub struct Zone {
    behind: Extent,
    len: u64,
}

impl Zone {
    /// `None` if there is no room for one.
    pub fn behind(extent: &Extent, worker: &mut Paused) -> Result<Option<Self>> {
        let (start, len) = (extent.recorded.end - extent.base, worker.room_behind(extent.base, ZONE_SIZE)?);
        if len == 0 {
            return Ok(None);
        }
        worker.fill(extent.base, start..start + len, PATTERN)?;
        Ok(Some(Self { behind: extent.clone(), len }))
    }

    pub fn check(&self, worker: &mut Paused) -> Result<Option<Difference>> {
        let Extent { name, base, recorded, .. } = &self.behind;
        if !worker.still_has(&self.behind)? {
            return Ok(None);
        }
        let mut bytes = Vec::new();
        worker.read((Location::Memory(*base), recorded.end - base), self.len, &mut |_, piece| {
            bytes.extend_from_slice(piece)
        })?;
        Ok(overrun(name, recorded.clone(), &bytes, &|at| bytes[at] != PATTERN))
    }
}

/// `bytes` are those behind a buffer, and `is_written` takes an index among them.
pub fn overrun(name: &str, buffer: Range<u64>, bytes: &[u8], is_written: &dyn Fn(usize) -> bool) -> Option<Difference> {
    let (size, written) = (buffer.end - buffer.start, || (0..bytes.len()).filter(|&at| is_written(at)));
    let (first, last) = written().next().zip(written().next_back())?;
    let (offset, end) = (size + first as u64, size + last as u64 + 1);
    let further = if last + 1 == bytes.len() { " or further" } else { "" };
    let shown: Vec<_> = bytes[first..=last].iter().take(8).map(|byte| format!("{byte:02x}")).collect();
    Some(Difference {
        what: "overrun".into(),
        recorded: format!("{name} has {size} bytes"),
        replayed: shown.join(" "),
        message: Some(format!(
            "a write past the end of {name}, which has {size} bytes: from offset {offset} to {end}{further}"
        )),
        bytes: Some(ByteDifference {
            host_address: buffer.start + offset,
            differing_bytes: written().count() as u64,
            buffer: name.into(),
            buffer_offset: offset,
            offset,
            ..ByteDifference::default()
        }),
        ..Difference::default()
    })
}
