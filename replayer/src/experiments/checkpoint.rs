//! Reads the memory of a checkpoint out of a replay, a piece at a time.

use super::setup::{Setup, Until};
use crate::controller::attempts::Replay;
use crate::controller::client::{Client, Paused, Resume};
use crate::controller::report::Report;
use crate::protocol::command::{Goal, Location, Pause, Stop};
use crate::protocol::event::Event;
use anyhow::Result;
use hiptape_formats::checkpoint::Place;
use hiptape_formats::ids::{BlobId, CodeId, ProcessId, Seq};
use hiptape_formats::trace::BLOB_SIZE;
use hiptape_state::history::Contents;
use std::cell::RefCell;
use std::ops::Range;

/// Some memory that is wanted. Arrays are too, but only the replay knows their sizes.
pub struct Part {
    pub place: Place,
    pub size: u64,
    /// The code and the name of a variable.
    pub variable: Option<(CodeId, String)>,
}

pub type Store<'a> = &'a mut dyn FnMut(&[u8]) -> Result<BlobId>;

struct Reader<'a, 'b> {
    goal: Goal,
    parts: Option<&'a [Part]>,
    store: &'a RefCell<Store<'b>>,
    contents: Option<Contents>,
}

/// Replays the process of a call until that begins, and hands each blob to `store`. There are no contents if it does
/// not get so far.
pub fn contents_before(
    replay: &mut Replay,
    seq: Seq,
    parts: &[Part],
    store: Store,
) -> Result<(Report, Option<Contents>)> {
    let until = Until::new(replay.trace, &[Stop::Before(seq)])?;
    let (goal, wanted, store) = (until.goals[0], until.process, &RefCell::new(store));
    let reader =
        |process: ProcessId| Reader { goal, parts: (process == wanted).then_some(parts), store, contents: None };
    let (tally, readers) = replay.steer(&Setup { until: Some(until), ..Setup::default() }.manner(), &reader)?;
    Ok((tally.report(&replay.options), readers.into_iter().find_map(|reader| reader.contents)))
}

impl Client for Reader<'_, '_> {
    fn paused(&mut self, pause: Pause, worker: &mut Paused) -> Result<Resume> {
        match pause {
            Pause::Ready(_) => Ok(Resume::RunTo(self.goal)),
            Pause::Stopped { .. } => {
                self.contents = self.parts.map(|parts| self.read(parts, worker)).transpose()?;
                Ok(Resume::End(vec![Event::Unproven(format!("the replay stopped {}, as asked", self.goal.stop))]))
            }
            _ => Ok(Resume::GoOn),
        }
    }
}

impl Reader<'_, '_> {
    fn read(&self, parts: &[Part], worker: &mut Paused) -> Result<Contents> {
        let mut contents = Contents::default();
        for Part { place, size, variable } in parts {
            let from = match (*place, variable.clone()) {
                (Place::Variable { device, .. }, Some((code, name))) => {
                    Location::Variable { code, name, size: *size, device }
                }
                (Place::Device { address, .. } | Place::Watched { address, .. }, _) => Location::Memory(address),
                _ => continue,
            };
            self.take((*place, from), 0..*size, worker, &mut contents)?;
        }
        for place in worker.arrays()? {
            for offsets in place.pieces_of_array() {
                self.take((place, Location::Array(place)), offsets, worker, &mut contents)?;
            }
        }
        Ok(contents)
    }

    fn take(
        &self,
        (place, from): (Place, Location),
        offsets: Range<u64>,
        worker: &mut Paused,
        contents: &mut Contents,
    ) -> Result<()> {
        let mut stored = Ok(());
        worker.read((from, offsets.start), offsets.end - offsets.start, &mut |offset, bytes| {
            for (offset, blob) in (offsets.start + offset..).step_by(BLOB_SIZE).zip(bytes.chunks(BLOB_SIZE)) {
                if stored.is_ok() {
                    stored = contents.add(place, offset, blob, &mut **self.store.borrow_mut());
                }
            }
        })?;
        stored
    }
}
