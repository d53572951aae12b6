//! Tries likely choices of pieces first, and then drops ever smaller runs from the first that still fails.

use super::pieces::Pieces;
use super::selection::Selection;
use super::suppliers::PieceId;
use anyhow::{Context, Result};
use hiptape_formats::ids::Seq;
use hiptape_formats::trace::Trace;
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::hash::BuildHasher;
use std::path::Path;
use std::time::Instant;
use tempfile::NamedTempFile;

/// If none of this many runs can go, the failure builds on all the work, and smaller runs are not tried.
const MAX_FRUITLESS: usize = 48;

pub struct Goal<'a> {
    /// The calls that the failure is about. They stay.
    pub anchors: &'a [Seq],
    /// The failure is how the run ended: a fault, a hang, a crash or a failed call.
    pub keeps_ending: bool,
    /// Only the anchors are tried, with the copies that gave them their inputs.
    pub is_quick: bool,
    /// The smallest trace so far is given then.
    pub deadline: Instant,
}

/// Says whether a trace still has the failure.
pub type Judge<'a> = &'a mut dyn FnMut(&Path) -> Result<bool>;

struct Search<'a> {
    trace: &'a Trace,
    goal: &'a Goal<'a>,
    judge: Judge<'a>,
    pieces: &'a Pieces,
    anchors: Vec<PieceId>,
    /// By the hash of what was kept.
    verdicts: FxHashMap<u64, bool>,
    best: Option<NamedTempFile>,
}

/// `None` if the judge saw the failure in no part of the trace, or not in time.
pub fn shrink(trace: &Trace, goal: &Goal, judge: Judge) -> Result<Option<NamedTempFile>> {
    let pieces = &Pieces::of(trace)?;
    let anchors: Vec<_> = goal.anchors.iter().filter_map(|seq| pieces.of_call(*seq)).collect();
    let ending = if goal.keeps_ending { pieces.ending.clone() } else { Vec::new() };
    let inputs: Vec<_> = anchors.iter().flat_map(|anchor| pieces.inputs_of(*anchor)).collect();
    let last = anchors.iter().chain(&ending).copied().max().unwrap_or(0);
    let is_active = |piece: &PieceId| pieces.is_active[*piece as usize];
    let guesses: [&dyn Fn() -> Vec<PieceId>; 5] = [
        &|| ending.clone(),
        &|| [&ending[..], &inputs].concat(),
        &|| (0..last).filter(is_active).chain(ending.iter().copied()).collect(),
        &|| (0..pieces.count()).filter(is_active).chain(ending.iter().copied()).collect(),
        &|| (0..pieces.count()).collect(),
    ];
    let mut search =
        Search { trace, goal, judge, pieces, anchors: anchors.clone(), verdicts: FxHashMap::default(), best: None };
    for guess in &guesses[..if goal.is_quick { 2 } else { guesses.len() }] {
        let mut chosen = guess();
        chosen.sort_unstable();
        chosen.dedup();
        chosen.retain(|piece| !anchors.contains(piece));
        if search.fails_with(&chosen)? {
            search.thin_out(chosen)?;
            break;
        }
    }
    Ok(search.best)
}

impl Search<'_> {
    fn is_late(&self) -> bool {
        Instant::now() >= self.goal.deadline
    }

    fn fails_with(&mut self, chosen: &[PieceId]) -> Result<bool> {
        let kept = self.pieces.closure([&self.anchors, chosen].concat());
        let key = FxBuildHasher.hash_one(&kept);
        if let Some(&known) = self.verdicts.get(&key) {
            return Ok(known);
        }
        if self.is_late() || !kept.contains(&true) {
            return Ok(false);
        }
        let file = NamedTempFile::new().context("cannot make a temporary file")?;
        Selection { trace: self.trace, pieces: self.pieces, kept: &kept }
            .write(file.as_file(), self.goal.keeps_ending)?;
        let fails = (self.judge)(file.path())?;
        self.verdicts.insert(key, fails);
        if fails {
            self.best = Some(file);
        }
        Ok(fails)
    }

    /// From the last piece backwards, since what comes late uses what came early.
    fn thin_out(&mut self, mut chosen: Vec<PieceId>) -> Result<()> {
        let mut run = chosen.len();
        while run > 0 && !self.is_late() {
            let (before, mut end) = (chosen.len(), chosen.len());
            while end > 0 && !self.is_late() {
                let start = end.saturating_sub(run);
                let rest = [&chosen[..start], &chosen[end..]].concat();
                if self.fails_with(&rest)? {
                    chosen = rest;
                }
                end = start;
            }
            if run == 1 || chosen.len() == before && before / run >= MAX_FRUITLESS {
                break;
            }
            run = run.min(chosen.len()).div_ceil(2);
        }
        Ok(())
    }
}
