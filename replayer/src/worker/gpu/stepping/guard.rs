//! Puts a pattern behind each allocation that a kernel is handed, and sees whether the kernel leaves it alone.

use super::buffers::{Extent, read_device};
use super::gauges;
use crate::protocol::difference::{ByteDifference, Difference};
use crate::worker::gpu::engine::Engine;
use crate::worker::gpu::engine::issued::Issued;
use anyhow::Result;
use hiptape_formats::api::{MemoryKind, Role};
use hiptape_formats::bytes::{put_word, word};
use std::collections::HashSet;
use std::sync::atomic::Ordering::Relaxed;

const ZONE_SIZE: u64 = 16 << 10;
/// No common number has this byte throughout, and no fill of ours has it.
const PATTERN: u8 = 0xcd;

#[derive(Default)]
pub struct Guards {
    /// The recorded starts of the allocations that were made larger by a zone.
    widened: HashSet<u64>,
}

pub struct Zone {
    behind: Extent,
    len: u64,
}

impl Guards {
    /// Has a call that allocates ask for more. One with a pitch would get another pitch, and is left alone.
    pub fn widen(&mut self, issued: &mut Issued) {
        for request in &issued.requests {
            self.widened.remove(&request.recorded.start);
        }
        let sizes: Vec<_> =
            issued.function.params.iter().filter(|param| matches!(param.meaning.role, Role::Extent)).collect();
        if let ([request], [size]) = (&issued.requests[..], &sizes[..])
            && matches!(request.kind, MemoryKind::Device | MemoryKind::Pool)
            && size.size == 8
        {
            let bytes = &mut issued.arguments.bytes;
            let wider = word(&bytes[size.offset..]).saturating_add(ZONE_SIZE);
            put_word(bytes, size.offset, wider);
            self.widened.insert(request.recorded.start);
        }
    }

    pub fn arm(&self, engine: &mut Engine, handed: &[Extent]) -> Result<Vec<Zone>> {
        let mut zones = Vec::new();
        for extent in handed {
            let room = match self.widened.contains(&extent.base) {
                true => ZONE_SIZE,
                false => engine.memory.room_behind(extent.base, ZONE_SIZE),
            };
            let zone = Zone { behind: extent.clone(), len: room };
            let (runtime, start) = (engine.runtime, zone.start());
            if room == 0 {
                gauges(engine).without_room.fetch_add(1, Relaxed);
                continue;
            } else if extent.kind.is_shared() {
                // SAFETY: it is the rest of a page that was mapped for this allocation alone.
                unsafe { (start as *mut u8).write_bytes(PATTERN, room as usize) };
            } else {
                let stream = engine.memory.filler.stream(extent.device);
                // SAFETY: HIP checks device addresses itself.
                runtime.aside(extent.device, move || unsafe {
                    runtime.check("hipMemsetAsync", &[start, PATTERN.into(), room, stream])?;
                    runtime.check("hipStreamSynchronize", &[stream])
                })?;
            }
            zones.push(zone);
        }
        Ok(zones)
    }
}

impl Zone {
    fn start(&self) -> u64 {
        self.behind.live + self.behind.size()
    }

    pub fn check(&self, engine: &mut Engine) -> Result<Option<Difference>> {
        let (Extent { name, kind, device, recorded, .. }, size) = (&self.behind, self.behind.size());
        if !self.behind.is_alive(engine) {
            return Ok(None);
        }
        let mut bytes = Vec::new();
        if kind.is_shared() {
            // SAFETY: the allocation lives, so its page is still mapped.
            bytes.extend(unsafe { std::slice::from_raw_parts(self.start() as *const u8, self.len as usize) });
        } else {
            read_device(engine, self.start(), self.len, *device, &mut |_, piece| bytes.extend(piece))?;
        }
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
