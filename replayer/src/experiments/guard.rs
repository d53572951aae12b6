//! Puts a pattern behind each allocation that a kernel is handed, and sees whether the kernel leaves it alone.

use crate::controller::client::Paused;
use crate::protocol::command::{Extent, Location};
use crate::protocol::difference::{ByteDifference, Difference};
use anyhow::Result;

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
        let (Extent { name, base, recorded, .. }, size) = (&self.behind, self.behind.size());
        if !worker.still_has(&self.behind)? {
            return Ok(None);
        }
        let mut bytes = Vec::new();
        worker.read((Location::Memory(*base), recorded.end - base), self.len, &mut |_, piece| {
            bytes.extend_from_slice(piece)
        })?;
        let is_written = |&byte: &u8| byte != PATTERN;
        let written = bytes.iter().position(is_written).zip(bytes.iter().rposition(is_written));
        Ok(written.map(|(first, last)| {
            let (offset, end) = (size + first as u64, size + last as u64 + 1);
            let further = if last + 1 == bytes.len() { " or further" } else { "" };
            let shown: Vec<_> = bytes[first..=last].iter().take(8).map(|byte| format!("{byte:02x}")).collect();
            Difference {
                what: "overrun".into(),
                recorded: format!("{name} has {size} bytes"),
                replayed: shown.join(" "),
                message: Some(format!(
                    "a write past the end of {name}, which has {size} bytes: from offset {offset} to {end}{further}"
                )),
                bytes: Some(ByteDifference {
                    host_address: recorded.start + offset,
                    differing_bytes: bytes.iter().filter(|byte| is_written(byte)).count() as u64,
                    buffer: name.clone(),
                    buffer_offset: offset,
                    offset,
                    ..ByteDifference::default()
                }),
                ..Difference::default()
            }
        }))
    }
}
