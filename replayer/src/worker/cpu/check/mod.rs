//! Tells the emulator's checks what the program's memory is, and gathers what they find. docs/checking.md has the rules.

mod lines;
mod place;
pub mod races;
mod wording;

pub use place::Place;

use super::code::Codes;
use super::memory::Memory;
use super::queue::Job;
use crate::calls::lookup::with_call;
use crate::protocol::event::{Checked, Event};
use crate::protocol::job::Checks;
use anyhow::Result;
use hiptape_emulator::checks::{Checker, Finding, Findings, Mistake, Occasion, Region};
use hiptape_emulator::{Failure, Machine, Wait};
use hiptape_formats::api::{Action, MemoryKind};
use hiptape_formats::ids::{Seq, SymbolId, ThreadId};
use hiptape_formats::observation::{self, Observation};
use hiptape_formats::trace::{Call, Trace};
use hiptape_state::order::Order;
use hiptape_state::{Allocation, State, pointers};
use indexmap::IndexMap;
use races::Races;
use rustc_hash::{FxHashMap, FxHashSet};
use std::ops::Range;
use std::sync::Arc;
use wording::Wording;

/// Further ones are left out.
const MAX_OBSERVATIONS: usize = 1000;

/// Observations with the same key are repeats of one mistake: in one kernel, on one of its lines if that is known.
type RepeatKey = (observation::Mistake, bool, [Option<SymbolId>; 2], Option<(String, u32)>, bool);

pub struct Check {
    pub races: Races,
    /// A kernel has faulted where the GPU did not, so that had memory which the trace does not show.
    pub lacks_memory: bool,
    wording: Wording,
    only: Option<(Seq, ThreadId)>,
    launches: u64,
    /// The launches that findings may still be about, and the number of the one in each slot.
    places: FxHashMap<u64, Place>,
    running: FxHashMap<u64, u64>,
    /// When each region was freed that a graph's node has a pointer into, by the call that made it.
    captured: FxHashMap<u64, Option<u64>>,
    /// Tensors that were made during a capture. A framework keeps their bytes for the graph, even once they are freed.
    graphs_own: FxHashSet<u64>,
    found: IndexMap<RepeatKey, Observation>,
}

fn checker(machine: &mut Machine) -> &mut Checker {
    machine.checker.get_or_insert_default()
}

fn region(range: Range<u64>, name: String, is_tensor: bool, made_by: Option<Seq>) -> Region {
    Region { range, name, is_tensor, made_at: made_by.map(|seq| seq.0), freed_at: None, earlier: None }
}

impl Check {
    /// `own` is the memory that stands for the runtime's.
    pub fn new(trace: &'static Trace, checks: Checks, machine: &mut Machine, own: [Range<u64>; 2]) -> Result<Self> {
        let only = checks.only.map(|seq| with_call(trace, seq, |call| (seq, call.thread))).transpose()?;
        let (races, places, running, captured, graphs_own, found) = Default::default();
        let mut check = Self {
            races,
            lacks_memory: false,
            wording: Wording::new(trace),
            only,
            launches: 0,
            places,
            running,
            captured,
            graphs_own,
            found,
        };
        own.into_iter().for_each(|range| check.add_unchecked(machine, range));
        Ok(check)
    }

    /// Whether a call's kernels are to be checked. The replay ends with the one that the user has chosen.
    pub fn is_for(&self, call: &Call) -> bool {
        self.only.is_none_or(|(seq, thread)| call.seq >= seq && call.thread == thread)
    }

    pub fn add_unchecked(&mut self, machine: &mut Machine, range: Range<u64>) {
        checker(machine).add_region(region(range, "the runtime's memory".into(), false, None));
    }

    /// Without `is_idle`, earlier work may be still to use the bytes of their last owner.
    pub fn allocated(&mut self, machine: &mut Machine, new: &Allocation, seq: Seq, is_idle: bool) {
        // A graph's allocations share bytes, each in its time.
        checker(machine).add_region(region(new.range(), new.to_string(), false, (!new.in_graph).then_some(seq)));
        let is_fresh = matches!(new.kind, MemoryKind::Device | MemoryKind::Pool) && !new.in_graph && is_idle;
        checker(machine).set_written(new.range(), !is_fresh);
        self.races.forget(&new.range());
    }

    pub fn freed(&mut self, machine: &mut Machine, start: u64, seq: Seq) {
        self.end_region(checker(machine), start, false, Some(seq.0));
    }

    fn end_region(&mut self, checker: &mut Checker, start: u64, is_tensor: bool, time: Option<u64>) {
        let made_at = checker.region(start).filter(|it| it.is_tensor == is_tensor).and_then(|it| it.made_at);
        if let Some(freed_at) = made_at.and_then(|made_at| self.captured.get_mut(&made_at)) {
            *freed_at = freed_at.or(time);
        }
        checker.end_region(start, is_tensor, time);
    }

    pub fn follow_tensor(&mut self, machine: &mut Machine, state: &State, (action, seq): (Action, Seq), is_idle: bool) {
        let (checker, is_captured) = (checker(machine), state.streams.is_any_captured());
        let is_device = |address| state.allocations.find(address).is_some_and(|pool| !pool.kind.is_shared());
        let (range, is_unused) = match action {
            Action::AllocatesTensor(new) => {
                let Some(tensor) =
                    state.tensors.find(state.allocations.unalias(new.address)).filter(|it| it.made_by == seq)
                else {
                    return;
                };
                let name = tensor.form().map_or_else(|| tensor.to_string(), |form| format!("{tensor} ({form})"));
                checker.add_region(region(tensor.range(), name, true, Some(seq)));
                self.graphs_own.extend(is_captured.then_some(seq.0));
                // An operator's result is announced once its kernels have been launched.
                (tensor.range(), tensor.operator.is_none())
            }
            Action::FreesTensor { address } | Action::ReleasesTensor { address } => {
                let start = state.allocations.unalias(address);
                let Some(old) = checker.region(start).filter(|it| it.is_tensor && it.range.start == start).cloned()
                else {
                    return;
                };
                let is_graphs_own = old.made_at.is_some_and(|made_at| self.graphs_own.contains(&made_at));
                let is_freed = matches!(action, Action::FreesTensor { .. });
                self.end_region(checker, start, true, is_freed.then_some(seq.0));
                (old.range.clone(), is_freed && !is_graphs_own)
            }
            _ => return,
        };
        if is_unused && is_idle && !is_captured && is_device(range.start) {
            checker.set_written(range, false);
        }
    }

    /// What the arguments of a graph's node lead to now.
    pub fn capture(&mut self, machine: &Machine, arguments: &[u8]) -> Vec<Arc<Region>> {
        let found =
            pointers::aligned(0, arguments).filter_map(|(_, pointer)| machine.checker.as_ref()?.region(pointer));
        let mut all: Vec<_> = found.filter(|it| it.made_at.is_some() && it.freed_at.is_none()).cloned().collect();
        all.dedup();
        let outside = all.iter().filter_map(|it| it.made_at).filter(|made_at| !self.graphs_own.contains(made_at));
        self.captured.extend(outside.map(|made_at| (made_at, None)));
        all
    }

    pub fn occasion(&mut self, place: Place, slot: u64) -> Occasion {
        self.launches += 1;
        let as_now = |region: &Arc<Region>| match region.made_at.and_then(|made_at| *self.captured.get(&made_at)?) {
            Some(freed_at) => Arc::new(Region { freed_at: Some(freed_at), ..(**region).clone() }),
            None => region.clone(),
        };
        let captured =
            place.work.dispatch().and_then(|it| it.captured.as_ref()).map(|all| all.iter().map(as_now).collect());
        let occasion = Occasion { launch: self.launches, queued_at: place.seq.0, captured };
        self.places.insert(self.launches, place);
        self.running.insert(slot, self.launches);
        occasion
    }

    pub fn launch_ended(&mut self, codes: &mut Codes, slot: u64, findings: Findings) {
        findings.mistakes.iter().for_each(|finding| self.add_finding(codes, finding, true));
        if let Some(launch) = self.running.remove(&slot).filter(|_| !findings.has_open_suspects) {
            self.places.remove(&launch);
        }
    }

    pub fn read_back(&mut self, machine: &mut Machine, codes: &mut Codes, bytes: Range<u64>, seq: Seq) {
        checker(machine).read_back(bytes, seq.0).iter().for_each(|finding| self.add_finding(codes, finding, true));
    }

    /// A task has read and written these bytes.
    pub fn touched(
        &mut self,
        machine: &Machine,
        task: (&Job, usize),
        bytes: [Vec<Range<u64>>; 2],
        (memory, order): (&Memory, &Order),
    ) {
        let writes_host = bytes[1].iter().any(|range| memory.is_on_host(range.start));
        let race = self.races.add(task, bytes, order.finished());
        if writes_host {
            self.races.note_flag();
        }
        if let Some(race) = race.filter(|_| task.0.is_checked) {
            let region = machine.checker.as_ref().and_then(|checker| checker.region(race.bytes.start));
            let mut kernels = race.sides.each_ref().map(|side| side.work.dispatch().map(|it| it.kernel));
            kernels.sort();
            self.add(self.wording.stream_race(&race, region), kernels, false);
        }
    }

    pub fn failed(&mut self, codes: &mut Codes, place: &Place, failure: Failure, is_as_recorded: bool) {
        let observation = self.wording.failure(codes, place, failure, is_as_recorded);
        self.add(observation, [place.kernel(), None], false);
    }

    pub fn hangs(&mut self, machine: &Machine, codes: &mut Codes, place: &Place, wait: Option<Wait>) {
        let word = wait.and_then(|wait| wait.word).filter(|word| !word.is_shared);
        let region = word.and_then(|word| machine.checker.as_ref()?.region(word.address));
        let observation = self.wording.hang(codes, place, wait, region);
        self.add(observation, [place.kernel(), None], false);
    }

    /// How many mistakes there have been.
    pub fn count(&self) -> u64 {
        self.found.values().map(|observation| observation.count).sum()
    }

    fn add_finding(&mut self, codes: &mut Codes, finding: &Finding, is_confirmed: bool) {
        let Some(place) = self.places.get(&finding.launch) else { return };
        if self.lacks_memory && finding.mistake == (Mistake::OutOfBounds { pointer: None, wrapped: None }) {
            return;
        }
        let (observation, kernel) = (self.wording.finding(codes, place, finding, is_confirmed), place.kernel());
        self.add(observation, [kernel, None], finding.is_write && !matches!(finding.mistake, Mistake::Race { .. }));
    }

    fn add(&mut self, new: Observation, kernels: [Option<SymbolId>; 2], is_write: bool) {
        let line = new.inside.as_ref().and_then(|inside| inside.file.clone().zip(inside.line));
        let (key, has_room) =
            ((new.mistake, new.is_proved, kernels, line, is_write), self.found.len() < MAX_OBSERVATIONS);
        match self.found.get_mut(&key) {
            Some(first) => first.count += new.count,
            None if has_room => _ = self.found.insert(key, new),
            None => {}
        }
    }

    pub fn conclude(mut self, machine: &mut Machine, codes: &mut Codes, is_whole: bool) -> Event {
        for finding in checker(machine).unconfirmed() {
            // With one launch, whatever it stored is its result.
            let is_confirmed = self.only.is_some() || !matches!(finding.mistake, Mistake::UnwrittenRead(_));
            self.add_finding(codes, &finding, is_confirmed);
        }
        Event::Checked(Checked { launches: self.launches, is_whole, observations: self.found.into_values().collect() })
    }
}
