//! Ends a replay early, and hands over the memory that was asked for.

use super::buffers::{Extent, Visit, read_device};
use super::{Lab, pace};
use crate::calls::handed::could_be_pointer;
use crate::experiments::results::Yield;
use crate::experiments::setup::{Source, Stop, Until};
use crate::experiments::snapshot::{Buffer, Origin};
use crate::protocol::event::Event;
use crate::worker::gpu::engine::Engine;
use crate::worker::gpu::host_bytes::Moment;
use crate::worker::gpu::threads::Table;
use anyhow::{Context, Result};
use hiptape_formats::bytes::word;
use hiptape_formats::ranges::Ranges;
use hiptape_formats::status::NOT_READY;
use std::collections::VecDeque;
use std::io::Write;
use std::sync::Mutex;

/// Every turn before the stop has been taken.
pub fn stop(table: &Mutex<Table>) -> Result<Vec<Event>> {
    let lock = || table.lock().expect("a panic ends the worker");
    let mut guard = lock();
    let lab = guard.engine.lab.as_ref().context("there is no experiment")?;
    let (until, patience, process) =
        (lab.setup.until.clone().context("there is no stop")?, lab.pace.patience, lab.process);
    // What the CPU wrote for a call is in that call's blocks.
    if let Some(entry) = guard.next_entry().filter(|entry| until.stop == Stop::Before(entry.call().seq)) {
        let engine = &mut guard.engine;
        entry
            .call()
            .inputs
            .any_symbol()
            .map_or(Ok(()), |symbol| engine.code.place_managed(symbol, &mut engine.memory))?;
        engine.host_blocks(&entry, Moment::Entry);
    }
    drop(guard);
    // Host functions that are still queued need the table, to be replayed ahead of their turns.
    let status = pace::poll(patience, || match lock().engine.lab.as_ref() {
        Some(lab) if lab.in_flight == 0 => lab.pace.status(),
        _ => NOT_READY,
    });
    let (engine, stop) = (&mut lock().engine, until.stop);
    if status == NOT_READY {
        return Ok(vec![Event::Doubt(format!(
            "the work that is queued {stop} had not finished after {patience:.0?}: it hangs, or waits for a later call; if the GPU is only slow, raise --timeout"
        ))]);
    } else if status != 0 {
        return Ok(engine.statuses.fault(stop.seq(), Some(0), status));
    }
    let mut events = vec![Event::Unproven(format!("the replay stopped {stop}, as asked"))];
    if process == until.process {
        events.push(Event::Yields(Yield::Buffers(engine.in_lab(|lab, engine| lab.hand_over(engine, &until)))));
    }
    Ok(events)
}

impl Lab {
    fn hand_over(&self, engine: &mut Engine, until: &Until) -> Result<Vec<Buffer>> {
        let (mut sources, mut buffers) = (VecDeque::from(until.sources.clone()), Vec::new());
        let mut unseen: Ranges =
            engine.memory.addresses.overlapping(&(0..u64::MAX)).map(|found| found.recorded.clone()).collect();
        let alive: Vec<_> =
            engine.memory.addresses.overlapping(&(0..u64::MAX)).map(|found| found.recorded.clone()).collect();
        let (mut taken, device) = (std::collections::HashSet::new(), self.device_at_stop(engine, until)?);
        while let Some(source) = sources.pop_front() {
            let mut note_pointer = |pointer: u64| {
                if until.follows_pointers && could_be_pointer(pointer) && unseen.find(pointer).is_some() {
                    // They are in order from the highest down.
                    unseen.remove(alive[alive.partition_point(|range| range.start > pointer)].clone());
                    sources.push_back(Source::Around(pointer));
                }
            };
            let extents = match source {
                Source::Around(address) => self
                    .buffers
                    .around(engine, address)
                    .into_iter()
                    .filter(|extent| taken.insert(extent.recorded.start))
                    .collect(),
                Source::From { address, limit } => vec![self.part(engine, address, limit)?],
                Source::Variable { code, name, size } => {
                    let live = engine.code.variable(code, &name, size, device, &engine.handles, &mut engine.blobs);
                    let live = live.with_context(|| format!("cannot read {name}"))?;
                    let read = |visit: Visit| read_device(engine, live, size, device, visit);
                    let file = self.store(until, read, &mut note_pointer)?;
                    buffers.push(Buffer { origin: Origin::Variable { code, name }, size, device, file });
                    continue;
                }
            };
            for extent in extents {
                let file = self.store(until, |visit| extent.read(engine, visit), &mut note_pointer)?;
                let origin = Origin::Memory { kind: extent.kind, address: extent.recorded.start };
                buffers.push(Buffer { origin, size: extent.size(), device: extent.device, file });
            }
        }
        Ok(buffers)
    }

    /// Each device has its own copy of a variable.
    fn device_at_stop(&self, engine: &Engine, until: &Until) -> Result<u32> {
        let streams = &engine.follower.state.streams;
        crate::controller::explain::with_call(engine.trace, until.stop.seq(), |call| {
            streams.current_device(call.thread)
        })
    }

    fn part(&self, engine: &Engine, address: u64, limit: Option<u64>) -> Result<Extent> {
        let whole = self.buffers.around(engine, address).into_iter().find(|extent| extent.recorded.contains(&address));
        let whole = whole.with_context(|| format!("there is no memory at {address:#x}"))?;
        let end = whole.recorded.end.min(address.saturating_add(limit.unwrap_or(u64::MAX)));
        Ok(Extent { live: whole.live + (address - whole.recorded.start), recorded: address..end, ..whole })
    }

    /// Writes what `read` gives into a new file, and shows `note_pointer` every eight bytes of it.
    fn store(
        &self,
        until: &Until,
        read: impl FnOnce(Visit) -> Result<()>,
        note_pointer: &mut impl FnMut(u64),
    ) -> Result<std::path::PathBuf> {
        let (mut file, path) = tempfile::NamedTempFile::new_in(&self.setup.folder)?.keep()?;
        let (mut written, mut seam) = (Ok(()), Vec::new());
        read(&mut |_, piece| {
            written = std::mem::replace(&mut written, Ok(())).and_then(|()| file.write_all(piece));
            if until.follows_pointers {
                // Packed structs hold pointers at any offset, so one can lie across two pieces.
                seam.extend(piece.iter().take(7));
                seam.windows(8).chain(piece.windows(8)).map(word).for_each(&mut *note_pointer);
                seam = piece[piece.len().saturating_sub(7)..].to_vec();
            }
        })?;
        written.context("cannot write to the temporary folder")?;
        Ok(path)
    }
}
