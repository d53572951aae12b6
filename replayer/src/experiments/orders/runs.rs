//! One replay in one order, and how its results compare with another's.

use crate::controller::attempts::Replay;
use crate::controller::client::{Client, Paused, Resume};
use crate::controller::outcome::Outcome;
use crate::controller::verdict::Tally;
use crate::protocol::command::Pause;
use crate::protocol::event::Event;
use crate::protocol::job::Manner;
use crate::protocol::sequence::{MAX_OTHER_RESULTS, OtherResult, Sequence, WorkId};
use anyhow::Result;
use hiptape_formats::ids::Seq;
use std::collections::BTreeMap;

/// Something that a replay yields.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    /// Whether the GPU faults.
    Fault,
    /// A block of results, by its call and its address.
    Block(Seq, u64),
}

#[derive(Default)]
pub struct Run {
    pub has_faulted: bool,
    /// Those that are not as recorded.
    blocks: BTreeMap<Key, OtherResult>,
    /// Nothing is known of the results from this call on.
    cut_at: Option<Seq>,
    /// Why it is no faithful replay.
    pub doubt: Option<String>,
    pub outlasted: Option<WorkId>,
    pub refused: Option<WorkId>,
}

impl Client for Run {
    fn paused(&mut self, _: Pause, _: &mut Paused) -> Result<Resume> {
        Ok(Resume::GoOn)
    }

    fn ended(&mut self, outcome: &Outcome) {
        let mut cut_at = Some(outcome.counts.reached);
        for event in &outcome.events {
            match event {
                Event::OtherResult(other) => _ = self.blocks.insert(Key::Block(other.seq, other.address), *other),
                Event::Faulted(_) => self.has_faulted = true,
                Event::Reproduced(_) => self.has_faulted |= outcome.expected_fault,
                Event::Doubt(doubt) => _ = self.doubt.get_or_insert(doubt.clone()),
                Event::Outlasts(work) => self.outlasted = Some(*work),
                Event::CannotBeHeld(work) => self.refused = Some(*work),
                Event::Fed(_) => cut_at = None,
                _ => {}
            }
        }
        let told =
            outcome.events.iter().filter_map(|it| if let Event::OtherResult(it) = it { Some(it.seq) } else { None });
        self.cut_at = told.skip(MAX_OTHER_RESULTS - 1).chain(cut_at).min();
    }
}

impl Run {
    pub fn of(replay: &mut Replay, sequence: Sequence) -> Result<(Self, Tally)> {
        let (tally, runs) =
            replay.steer(&Manner { sequence: Some(sequence), ..Manner::default() }, &|_| Self::default())?;
        let mut all = Self::default();
        for mut run in runs {
            all.has_faulted |= run.has_faulted;
            all.blocks.append(&mut run.blocks);
            all.cut_at = all.cut_at.into_iter().chain(run.cut_at).min();
            all.doubt = all.doubt.or(run.doubt);
            (all.outlasted, all.refused) = (all.outlasted.or(run.outlasted), all.refused.or(run.refused));
        }
        Ok((all, tally))
    }

    /// `None` if the replay did not get that far.
    pub fn value(&self, key: Key) -> Option<Option<u64>> {
        match key {
            Key::Fault if self.has_faulted => Some(Some(0)),
            Key::Fault => self.doubt.as_ref().and(self.cut_at).is_none().then_some(None),
            Key::Block(seq, _) => {
                self.cut_at.is_none_or(|cut| seq < cut).then(|| self.blocks.get(&key).map(|block| block.digest))
            }
        }
    }

    /// All that both have yielded, and not alike.
    pub fn differences(&self, other: &Self) -> Vec<Key> {
        let blocks = self.blocks.keys().chain(other.blocks.keys().filter(|key| !self.blocks.contains_key(key)));
        let differs = |key: &Key| self.value(*key).zip(other.value(*key)).is_some_and(|(a, b)| a != b);
        let mut keys: Vec<_> = blocks.copied().chain([Key::Fault]).filter(differs).collect();
        keys.sort();
        keys
    }

    /// Whether a block is as recorded, but for the last digits of floats.
    pub fn is_close(&self, key: Key) -> bool {
        key != Key::Fault && self.blocks.get(&key).is_none_or(|block| block.is_rounding)
    }
}
