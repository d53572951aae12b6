//! Proves that a workgroup can never go on by itself: a copy of it comes back to the same state, and changes nothing.

use crate::bits::ones;
use crate::group::{Grid, State, Workgroup};
use crate::isa::access::{Access, Space, WIDEST};
use crate::isa::addressing::for_each_access;
use crate::isa::instruction::Action;
use crate::isa::step::{Step, perform};
use crate::isa::wave::{LANES, Outcome, Stop, Wave};
use crate::kernel::Place;
use crate::memory::Port;
use rustc_hash::{FxBuildHasher, FxHashSet};
use std::hash::BuildHasher;
use std::sync::atomic::Ordering::SeqCst;

/// A loop that takes longer to repeat itself is not found.
const MAX_INSTRUCTIONS: u64 = 4096;
const MAX_LOOPS: usize = 64;
const MAX_BARRIERS: usize = 16;

/// A loop that never ends while memory stays as it is.
#[derive(Clone, Copy, Debug)]
pub struct Wait {
    /// At the instruction that reads the word, if there is one.
    pub place: Place,
    pub word: Option<Word>,
}

#[derive(Clone, Copy, Debug)]
pub struct Word {
    pub address: u64,
    pub is_shared: bool,
    pub value: u64,
    is_coherent: bool,
}

struct Probe<'a, 'b> {
    grid: &'a Grid,
    group: u64,
    lds: Vec<u8>,
    port: &'a mut Port<'b>,
    /// The last word that was read, or the last that was read past the caches.
    wait: Option<Wait>,
}

/// `None` if it may go on.
pub fn stuck<N>(group: &Workgroup<N>, grid: &Grid, port: &mut Port) -> Option<Wait> {
    let mut probe = Probe { grid, group: group.number, lds: group.lds().into(), port, wait: None };
    let mut waves = Vec::new();
    for (index, member) in group.members().iter().enumerate().filter(|(_, member)| member.state != State::Ended) {
        let mut wave = Wave::default();
        wave.copy_from(&member.wave);
        let state = match member.state {
            State::AtGridBarrier(all) if grid.arrivals.load(SeqCst) >= all => return None,
            State::Running => probe.run(&mut wave, index)?,
            waiting => waiting,
        };
        waves.push((index, wave, state));
    }
    let mut seen = FxHashSet::default();
    while waves.iter().all(|(.., state)| *state == State::AtBarrier) {
        if !seen.insert(FxBuildHasher.hash_one(Vec::from_iter(waves.iter().map(|(_, wave, _)| wave)))) {
            break;
        }
        (seen.len() < MAX_BARRIERS).then_some(())?;
        waves.iter_mut().try_for_each(|(index, wave, state)| probe.run(wave, *index).map(|new| *state = new))?;
    }
    let (index, wave, _) = waves.iter().min_by_key(|(.., state)| *state == State::AtBarrier)?;
    let place = grid.kernel.place(group.number, *index, wave.exec().trailing_zeros() as usize % 64, wave.pc);
    Some(probe.wait.unwrap_or(Wait { place, word: None }))
}

impl Probe<'_, '_> {
    /// Up to a barrier, or until it has repeated itself, which leaves it running. `None` if it gets anywhere.
    fn run(&mut self, wave: &mut Wave, index: usize) -> Option<State> {
        let (mut seen, mut instructions, before) = (FxHashSet::default(), 0, self.wait);
        // What it reads before its loop is not what it waits for.
        let mut is_confirming = false;
        while instructions < MAX_INSTRUCTIONS && seen.len() < MAX_LOOPS {
            let (start, code) = (wave.pc, &self.grid.kernel.code);
            let block = code.block(start, wave.shape.halves == 2)?;
            // What it reads of a clock may be gone from its registers by the end of the loop.
            (block.instructions > 0 && !block.varies).then_some(())?;
            (wave.pc, instructions) = (block.end, instructions + block.instructions);
            match block.steps.iter().try_for_each(|step| self.execute(step, wave, index)) {
                Ok(()) | Err(Stop::Sleep) => {}
                Err(Stop::Barrier) => return Some(State::AtBarrier),
                Err(_) => return None,
            }
            if wave.pc <= start && !seen.insert(FxBuildHasher.hash_one(&*wave)) {
                if std::mem::replace(&mut is_confirming, true) {
                    return Some(State::Running);
                }
                (self.wait, seen, instructions) = (before, FxHashSet::default(), 0);
            }
        }
        None
    }

    fn execute(&mut self, step: &Step, wave: &mut Wave, index: usize) -> Outcome {
        match &step.instruction.op.action {
            Action::Memory(transfer) => {
                for_each_access(wave, &step.instruction, transfer, |wave: &mut Wave, access: &_| {
                    self.access(access, step, wave, index)
                })
            }
            Action::Image(_) => Err(Stop::End),
            _ => step.execute(wave, self.port, &mut self.lds),
        }
    }

    /// Ends the wave if it would change memory.
    fn access(&mut self, access: &Access, step: &Step, wave: &mut Wave, index: usize) -> Outcome {
        if matches!(access.space, Space::Scratch | Space::Nowhere) {
            return perform(access, wave, self.port, &mut self.lds);
        }
        for lane in ones(access.lanes) {
            let old = access.peek(lane, self.port, &self.lds)?;
            let mut new: [u8; WIDEST] = old;
            access.on_copy(wave, lane, &mut new)?;
            (old == new).then_some(()).ok_or(Stop::End)?;
            let is_coherent = step.instruction.is_coherent;
            let had_coherent = self.wait.and_then(|wait| wait.word).is_some_and(|word| word.is_coherent);
            if access.transfer.reads() && lane == access.lanes.trailing_zeros() as usize && is_coherent >= had_coherent
            {
                let (address, is_shared) = (access.address(lane), access.space != Space::Global);
                let word = Word { address, is_shared, value: u128::from_le_bytes(old) as u64, is_coherent };
                let place = self.grid.kernel.place(self.group, index, access.half * LANES + lane, step.address);
                self.wait = Some(Wait { place, word: Some(word) });
            }
        }
        Ok(())
    }
}
