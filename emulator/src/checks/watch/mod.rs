//! Runs a launch's instructions with all the checks looking on.

mod inspect;
mod notes;
mod worlds;

pub use notes::{GroupNotes, LaunchCheck, Watch};

use super::finding::{Effect, Mistake};
use super::origins::Origin;
use crate::bits::joined;
use crate::code::Code;
use crate::group::{Halt, Stage, State, Watcher, Workgroup};
use crate::isa::access::Access;
use crate::isa::addressing::for_each_access;
use crate::isa::block::Block;
use crate::isa::operand::Location;
use crate::isa::step::{Step, perform, register_number};
use crate::isa::transfer::Transfer;
use crate::isa::wave::{LANES, Outcome, Stop, Wave, mask_of};
use crate::simd::vectorized;

/// So many instructions may a twin run by itself to meet its wave again.
const MAX_APART: u64 = 1 << 16;

impl Watcher<GroupNotes> for Watch<'_> {
    fn started(&mut self, group: &mut Workgroup<GroupNotes>) {
        let (number, waves) = (group.number, group.members().len());
        group.notes.start(number, waves, self.kernel.packet.lds_bytes, &mut self.launch.spare_twins);
        self.launch.renew_ids(&mut group.notes);
        // Arguments may have been preloaded.
        let mut high_dwords = [Origin::default(); 40];
        for (origin, pair) in high_dwords[1..].iter_mut().zip(self.kernel.user_registers.windows(2)) {
            *origin = self.origin(joined(pair[1], pair[0]));
        }
        for wave in &mut group.notes.waves[..waves] {
            (0..).zip(high_dwords).for_each(|(register, origin)| wave.origins.set(register, u64::MAX, origin));
        }
    }

    fn released(&mut self, group: &mut Workgroup<GroupNotes>) {
        let mut waiting = group.members().iter().enumerate().filter(|(_, member)| member.state == State::AtBarrier);
        // A wave is past its barrier's one word.
        let place = |index, wave: &Wave| self.kernel.place(group.number, index, 0, wave.pc.wrapping_sub(4));
        if let Some((first, own)) = waiting.next()
            && let Some((index, other)) = waiting.find(|(_, other)| other.wave.pc != own.wave.pc)
        {
            let (own, other) = (place(first, &own.wave), place(index, &other.wave));
            self.report_barrier(own, Mistake::Barrier(other));
        }
        self.launch.renew_ids(&mut group.notes);
    }

    #[inline(always)]
    fn run(&mut self, notes: &mut GroupNotes, stage: &mut Stage, code: &Code, block: &Block) -> Result<(), Halt> {
        stage.wave.pc = block.end;
        for step in &block.steps {
            let own = &mut notes.waves[stage.index];
            let outcome = if own.twin.is_some() {
                self.step_with_twin(notes, stage, step, block)
            } else if step.is_transfer {
                self.transfer(notes, stage, step, false)
            } else {
                let inherited = own.origins.inherited(step, stage.wave);
                let outcome = step.execute(stage.wave, stage.port, stage.lds);
                own.origins.assign(step, stage.wave, inherited);
                outcome
            };
            if let Err(stop) = outcome {
                self.stopped(notes, stage, code, block, stop);
                return Err((stop, step.address));
            }
        }
        if notes.waves[stage.index].twin.is_some() {
            self.catch_up(notes, stage, code, block, stage.wave.pc);
        }
        Ok(())
    }
}

/// While a wave runs a block, its twin is with it if its `pc` is not past the step. Otherwise it waits there.
impl Watch<'_> {
    #[inline(never)]
    fn step_with_twin(&mut self, notes: &mut GroupNotes, stage: &mut Stage, step: &Step, block: &Block) -> Outcome {
        let own = &mut notes.waves[stage.index];
        let (twin, instruction) = (own.twin.as_deref_mut().expect("it has one"), &step.instruction);
        let is_together = twin.wave.pc <= step.address;
        if step.is_transfer {
            return self.transfer(notes, stage, step, is_together);
        }
        let cause = if is_together { twin.of_result(stage.wave, instruction) } else { twin.of_control() };
        let with_nan = if is_together && cause.is_some() { twin.lanes_with_nan(stage.wave, instruction) } else { 0 };
        let inherited = own.origins.inherited(step, stage.wave);
        let outcome = step.execute(stage.wave, stage.port, stage.lds);
        own.origins.assign(step, stage.wave, inherited);
        if is_together {
            let before = std::mem::replace(&mut twin.wave.pc, block.end);
            _ = step.execute(&mut twin.wave, stage.port, stage.lds);
            own.has_steered = step.steers();
            twin.wave.pc = if own.has_steered { twin.wave.pc } else { before };
        }
        if with_nan != 0 {
            twin.set_apart(stage.wave, instruction, with_nan);
        }
        twin.compare(stage.wave, instruction, cause);
        outcome
    }

    /// The wave has stopped at the end of a block, or failed in it.
    #[cold]
    fn stopped(&mut self, notes: &mut GroupNotes, stage: &mut Stage, code: &Code, block: &Block, stop: Stop) {
        let own = &mut notes.waves[stage.index];
        if let Stop::GridBarrier(_) = stop {
            own.is_at_grid_barrier = true;
        }
        let Some(twin) = &own.twin else { return };
        match stop {
            Stop::End if !own.has_steered => self.catch_up(notes, stage, code, block, u64::MAX),
            Stop::Barrier | Stop::Trap if !own.has_steered => {
                self.checker.confirm(twin.of_control().suspect, Effect::Control)
            }
            Stop::Fault(_) | Stop::Aperture => self.checker.confirm(own.of_address.suspect, Effect::Address),
            Stop::End => {}
            _ => return self.catch_up(notes, stage, code, block, stage.wave.pc),
        }
        self.launch.spare_twins.extend(notes.waves[stage.index].twin.take());
        notes.waves[stage.index].has_steered = false;
    }

    /// After the wave's block, runs the twin alone until it is at `goal` or past it.
    #[inline(never)]
    fn catch_up(&mut self, notes: &mut GroupNotes, stage: &mut Stage, code: &Code, ended: &Block, goal: u64) {
        let (own, mut instructions) = (&mut notes.waves[stage.index], 0);
        if let Some(twin) = own.twin.as_deref_mut().filter(|_| !std::mem::take(&mut own.has_steered)) {
            twin.wave.pc = twin.wave.pc.max(ended.end);
        }
        while let Some(twin) = notes.waves[stage.index].twin.as_deref_mut() {
            if twin.wave.pc == stage.wave.pc && twin.is_same() {
                break;
            } else if twin.wave.pc >= goal {
                return;
            }
            let cause = twin.of_control();
            let block = code.block(twin.wave.pc, stage.wave.shape.halves == 2);
            let outcome = match block.filter(|block| block.instructions > 0 && instructions < MAX_APART) {
                Some(block) => {
                    instructions += block.instructions;
                    self.run_twin(notes, stage, block, goal)
                }
                None => Err(Stop::Unmodelled),
            };
            match (outcome, notes.waves[stage.index].twin.as_deref_mut()) {
                (Ok(()) | Err(Stop::Sleep), _) => {}
                (Err(Stop::End), Some(twin)) => twin.wave.pc = u64::MAX,
                _ => {
                    self.checker.confirm(cause.suspect, Effect::Control);
                    break;
                }
            }
        }
        self.launch.spare_twins.extend(notes.waves[stage.index].twin.take());
    }

    fn run_twin(&mut self, notes: &mut GroupNotes, stage: &mut Stage, block: &Block, goal: u64) -> Outcome {
        let Some(twin) = &mut notes.waves[stage.index].twin else { return Ok(()) };
        twin.wave.pc = block.end.min(goal);
        for step in block.steps.iter().take_while(|step| step.address < goal) {
            let Some(twin) = notes.waves[stage.index].twin.as_deref_mut() else { break };
            let cause = twin.of_control();
            if step.is_transfer {
                for access in accesses(&mut twin.wave, step, Vec::new())? {
                    self.in_both_worlds(notes, stage, step, [None, Some(&access)], cause)?;
                }
            } else {
                step.execute(&mut twin.wave, stage.port, stage.lds)?;
                twin.compare(stage.wave, &step.instruction, cause);
            }
        }
        Ok(())
    }

    /// `is_together` says that the wave has a twin, which runs the step too.
    #[inline(never)]
    fn transfer(&mut self, notes: &mut GroupNotes, stage: &mut Stage, step: &Step, mut is_together: bool) -> Outcome {
        let (own, instruction) = (&mut notes.waves[stage.index], &step.instruction);
        let origin = own.origins.of_address(instruction, stage.wave.exec());
        let all = accesses(stage.wave, step, std::mem::take(&mut self.launch.spare_accesses))?;
        let (mut others, mut cause) = Default::default();
        if let Some(twin) = own.twin.as_deref_mut() {
            cause = if is_together { twin.of_result(stage.wave, instruction) } else { twin.of_control() };
            own.of_address = instruction.sources[0]
                .registers()
                .fold(Default::default(), |any, it| twin.of_register(stage.wave, it).or(any));
            others = is_together.then(|| accesses(&mut twin.wave, step, Vec::new()).unwrap_or_default());
        }
        for index in 0..all.len().max(others.as_ref().map_or(0, Vec::len)) {
            let access = all.get(index);
            let is_suspect = match access {
                Some(access) => vectorized(
                    #[inline(always)]
                    || self.inspect(notes, stage, step, access, origin),
                ),
                None => false,
            };
            let own = &mut notes.waves[stage.index];
            if is_suspect && own.twin.is_none() {
                let mut twin = self.launch.spare_twins.pop().unwrap_or_default();
                twin.become_like(stage.wave);
                (twin.wave.pc, own.of_address, is_together) = (step.address, Default::default(), true);
                own.twin = Some(twin);
            }
            match access {
                Some(access) if own.twin.is_none() => perform(access, stage.wave, stage.port, stage.lds)?,
                _ => {
                    let other = others.as_ref().map_or(access.filter(|_| is_together), |others| others.get(index));
                    self.in_both_worlds(notes, stage, step, [access, other], cause)?
                }
            }
        }
        self.find_pointers(notes, stage, step, &all);
        self.launch.spare_accesses = all;
        Ok(())
    }

    /// Gives each pointer that has just been loaded its origin, if all lanes have the same.
    #[inline(always)]
    fn find_pointers(&mut self, notes: &mut GroupNotes, stage: &Stage, step: &Step, accesses: &[Access]) {
        let (result, wave, origins) = (&step.instruction.result, &*stage.wave, &mut notes.waves[stage.index].origins);
        let (first, exec) = (register_number(result.place), wave.exec());
        (0..result.dwords).for_each(|dword| origins.forget(first + u16::from(dword), exec));
        let (lane, is_load) =
            (exec.trailing_zeros() as usize, matches!(accesses, [Access { transfer: Transfer::Load { .. }, .. }, ..]));
        for high in (1..u16::from(result.dwords)).filter(|_| is_load) {
            let dword = |dword: u16| match result.place {
                Location::Vector(row) => wave.bank(lane / LANES)[row + dword][lane % LANES],
                _ => wave.scalars[usize::from(first + dword)],
            };
            let (pair, origin) = ([high - 1, high], self.origin(joined(dword(high), dword(high - 1))));
            let is_uniform = |row: u16| {
                let differs = |half, own| {
                    wave.exec_of(half) & mask_of(|lane| wave.bank(half)[row + own][lane] != dword(own)) != 0
                };
                !wave.halves().any(|half| pair.into_iter().any(|own| differs(half, own)))
            };
            if origin.number().is_some() && !matches!(result.place, Location::Vector(row) if !is_uniform(row)) {
                origins.set(first + high, exec, origin);
            }
        }
    }
}

/// All that a memory instruction is about to do. `list` lends its room.
#[inline(never)]
fn accesses(wave: &mut Wave, step: &Step, mut list: Vec<Access>) -> Result<Vec<Access>, Stop> {
    list.clear();
    let transfer = step.instruction.transfer().expect("it is one");
    vectorized(
        #[inline(always)]
        || {
            for_each_access(
                wave,
                &step.instruction,
                transfer,
                #[inline(always)]
                |_: &mut Wave, access: &Access| {
                    list.push(*access);
                    Ok(())
                },
            )
        },
    )?;
    Ok(list)
}
