//! Answers what kernels ask of the host. The layouts are those of ROCm's device library, and kernels can write all of them.

use super::memory::Memory;
use super::printf;
use anyhow::{Context, Result, ensure};
use hiptape_formats::bytes::{from_words, word, words};
use hiptape_formats::text::printable;
use rustc_hash::FxHashMap;
use std::io::Write;
use std::ops::Range;

/// A wave takes a packet without looking whether one is left, so they must outnumber the waves.
const PACKETS: u64 = 1 << 15;
const READY_STACK: u64 = 32;
const DOORBELL: u64 = 64;
const MAILBOX: u64 = 128;
const HEADERS: u64 = 4096;
const HEADER_SIZE: u64 = 24;
const PAYLOADS: u64 = 1 << 20;
const LANE_SIZE: u64 = 64;
const SIGNAL_USER: u64 = 1;
const SERVICE_PRINTF: u64 = 2;
/// Of all the messages that have begun and not ended.
const MAX_OPEN_BYTES: usize = 256 << 20;

pub struct Hostcalls {
    pub buffer: Range<u64>,
    is_set_up: bool,
    messages: FxHashMap<u64, Vec<u8>>,
    open_bytes: usize,
    last_id: u64,
}

impl Hostcalls {
    pub fn new(memory: &mut Memory) -> Result<Self> {
        let buffer = memory.reserve_own(PAYLOADS + PACKETS * 64 * LANE_SIZE)?;
        Ok(Self { buffer, is_set_up: false, messages: FxHashMap::default(), open_bytes: 0, last_id: 0 })
    }

    pub fn address(&mut self, memory: &mut Memory) -> Result<u64> {
        let start = self.buffer.start;
        if !std::mem::replace(&mut self.is_set_up, true) {
            memory.map_own(self.buffer.clone())?;
            let (last, signal) = (PACKETS - 1, start + DOORBELL);
            memory.write(start, &from_words(&[start + HEADERS, start + PAYLOADS, signal, last, 0, last]))?;
            memory.write(signal, &from_words(&[SIGNAL_USER, 0, start + MAILBOX, 0]))?;
            // A link of 0 ends a list, so the one to the first packet has a tag above its index.
            let link = |index| if index == 1 { PACKETS } else { u64::saturating_sub(index, 1) };
            let headers: Vec<_> = (0..PACKETS).flat_map(|index| [link(index), 0, 0]).collect();
            memory.write(start + HEADERS, &from_words(&headers))?;
        }
        Ok(start)
    }

    pub fn serve(&mut self, memory: &mut Memory) -> Result<()> {
        let (start, mut ready, mut indices) = (self.buffer.start, [0; 8], Vec::new());
        if self.is_set_up {
            memory.read(start + READY_STACK, &mut ready)?;
        }
        let mut next = word(&ready);
        while next != 0 && indices.len() < PACKETS as usize {
            indices.push(next % PACKETS);
            memory.read(start + HEADERS + next % PACKETS * HEADER_SIZE, &mut ready)?;
            next = word(&ready);
            memory.write(start + READY_STACK, &[0; 8])?;
        }
        for index in indices.into_iter().rev() {
            let (place, mut header) = (start + HEADERS + index * HEADER_SIZE, [0; HEADER_SIZE as usize]);
            memory.read(place, &mut header)?;
            ensure!(
                word(&header[16..20]) == SERVICE_PRINTF,
                "a kernel asks the host for more than printf, which is not emulated"
            );
            for lane in (0..64).filter(|lane| word(&header[8..]) >> lane & 1 == 1) {
                let (place, mut payload) =
                    (start + PAYLOADS + (index * 64 + lane) * LANE_SIZE, [0; LANE_SIZE as usize]);
                memory.read(place, &mut payload)?;
                memory.write(place, &self.append(&payload)?.to_le_bytes())?;
            }
            memory.write(place + 20, &[0; 4])?;
        }
        Ok(())
    }

    /// Takes a piece of a message, and returns the answer.
    fn append(&mut self, payload: &[u8]) -> Result<u64> {
        let descriptor = words(payload).next().unwrap_or(0);
        let (begins, ends, len) = (descriptor & 1 != 0, descriptor & 2 != 0, (descriptor >> 5 & 7) as usize);
        if begins {
            self.last_id += 1;
            self.messages.insert(self.last_id, Vec::new());
        }
        let id = if begins { self.last_id } else { descriptor >> 8 };
        let message = self.messages.get_mut(&id).context("a kernel's printf sent a piece of no message")?;
        message.extend(&payload[8..][..8 * len]);
        self.open_bytes += payload.len();
        ensure!(self.open_bytes <= MAX_OPEN_BYTES, "a kernel's unfinished printf calls hold more than 256 MiB");
        if !ends {
            return Ok(descriptor & 0xfe | id << 8);
        }
        let message = self.messages.remove(&id).unwrap_or_default();
        if self.messages.is_empty() {
            self.open_bytes = 0;
        }
        // The first word chooses between standard output and standard error, which are one here.
        let text = printf::format(message.get(8..).unwrap_or_default());
        let shown: String = String::from_utf8_lossy(&text)
            .split_inclusive(['\n', '\t'])
            .map(|piece| piece.split_at(piece.trim_end_matches(['\n', '\t']).len()))
            .map(|(text, space)| printable(text).into_owned() + space)
            .collect();
        _ = std::io::stderr().write_all(shown.as_bytes());
        Ok(text.len() as u64)
    }
}
