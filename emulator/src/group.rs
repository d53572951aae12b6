//! One workgroup, whose waves take turns.

use crate::bits::garbage;
use crate::code::{Code, Device};
use crate::isa::block::{Block, Inexact};
use crate::isa::operand::VCC;
use crate::isa::wave::{Stop, Wave};
use crate::kernel::{Cause, Failure, Kernel};
use crate::memory::{Fault, Port};
use crate::simd::vectorized;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

/// Instructions that a wave runs before the next one gets its turn, and a workgroup likewise.
const WAVE_TURN: u64 = 4096;
const GROUP_TURN: u64 = 1 << 16;
/// A wave that has looked at memory so often in one turn is taken to wait for something.
const MAX_POLLS: u32 = 64;
/// The hardware hands out LDS and a lane's scratch memory in these steps.
const LDS_STEP: usize = 512;
const SCRATCH_STEP: usize = 8;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum State {
    Running,
    AtBarrier,
    /// Until so many waves have come in all.
    AtGridBarrier(u64),
    #[default]
    Ended,
}

#[derive(Default)]
pub struct Member {
    pub wave: Wave,
    pub state: State,
    /// The rows that hold garbage, or what an earlier wave left.
    spoiled: [u16; 2],
}

/// An ended one is used again, so the next finds stale registers and LDS, as on hardware. `N` is its watcher's.
#[derive(Default)]
pub struct Workgroup<N> {
    pub number: u64,
    members: Vec<Member>,
    count: usize,
    lds: Vec<u8>,
    lds_bytes: usize,
    pub notes: N,
}

/// What a wave has while it runs.
pub struct Stage<'a, 'b> {
    pub wave: &'a mut Wave,
    /// Among its workgroup's.
    pub index: usize,
    pub lds: &'a mut [u8],
    pub port: &'a mut Port<'b>,
}

/// A stop, and the address of its instruction.
pub type Halt = (Stop, u64);

/// Runs each block of instructions, and may look on.
pub trait Watcher<N>: Send {
    fn started(&mut self, _group: &mut Workgroup<N>) {}

    /// The workgroup's waves go on from their barrier.
    fn released(&mut self, _group: &mut Workgroup<N>) {}

    fn run(&mut self, notes: &mut N, stage: &mut Stage, code: &Code, block: &Block) -> Result<(), Halt>;
}

impl<N> Watcher<N> for () {
    #[inline(always)]
    fn run(&mut self, _: &mut N, stage: &mut Stage, _: &Code, block: &Block) -> Result<(), Halt> {
        stage.wave.pc = block.end;
        for step in &block.steps {
            step.execute(stage.wave, stage.port, stage.lds).map_err(|stop| (stop, step.address))?;
        }
        Ok(())
    }
}

/// What all the workgroups of a launch share.
pub struct Grid {
    pub kernel: Kernel,
    /// The ids of a whole workgroup's threads.
    thread_ids: Vec<u32>,
    /// How many waves have come to a barrier of the whole launch.
    pub arrivals: AtomicU64,
    /// Of the garbage in new registers and LDS.
    seed: u64,
}

impl Grid {
    pub fn new(kernel: Kernel, seed: u64) -> Self {
        Self {
            thread_ids: kernel.thread_ids(kernel.packet.group_size.map(u32::from)),
            kernel,
            arrivals: 0.into(),
            seed,
        }
    }
}

/// What one thread has done for a launch.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub instructions: u64,
    pub ended_groups: u64,
    /// Turns in which a workgroup only waited.
    pub waits: u64,
    pub inexact: Option<Inexact>,
}

/// How a workgroup's turn has ended.
#[derive(Clone, Copy, PartialEq)]
pub enum Turn {
    Ended,
    Busy,
    /// None of its waves seems able to go on by itself.
    Waiting,
    /// A wave asks for the host.
    Interrupted,
}

fn grow_with_garbage(bytes: &mut Vec<u8>, size: usize, seed: u64) {
    bytes.extend(garbage(seed).flat_map(u64::to_le_bytes).take(size.saturating_sub(bytes.len())));
}

impl Member {
    fn spoil(&mut self, scratch_bytes: usize, seed: u64) {
        let shape = self.wave.shape;
        if (0..2).any(|file| self.spoiled[file] < shape.rows[file] * shape.halves as u16) {
            let mut random = garbage(seed).map(|word| word as u32);
            self.spoiled = shape.rows.map(|rows| rows * shape.halves as u16);
            for half in self.wave.halves() {
                for row in shape.rows().into_iter().flatten().skip(1) {
                    self.wave.bank_mut(half)[row].iter_mut().zip(&mut random).for_each(|(lane, word)| *lane = word);
                }
            }
            self.wave.scalars[40..VCC.into()].iter_mut().zip(random).for_each(|(register, word)| *register = word);
        }
        self.wave.scratch.truncate(scratch_bytes);
        grow_with_garbage(&mut self.wave.scratch, scratch_bytes, seed);
    }
}

impl<N> Workgroup<N> {
    pub fn members(&self) -> &[Member] {
        &self.members[..self.count]
    }

    pub fn lds(&self) -> &[u8] {
        &self.lds[..self.lds_bytes]
    }

    pub fn start(&mut self, grid: &Grid, number: u64) {
        let (kernel, [id, size]) = (&grid.kernel, grid.kernel.group(number));
        let partial = (size != kernel.packet.group_size.map(u32::from)).then(|| kernel.thread_ids(size));
        let waves = partial.as_ref().unwrap_or(&grid.thread_ids).chunks(kernel.shape.lanes());
        (self.number, self.count) = (number, waves.len());
        self.lds_bytes = (kernel.packet.lds_bytes as usize).next_multiple_of(LDS_STEP);
        grow_with_garbage(&mut self.lds, self.lds_bytes, grid.seed);
        self.members.resize_with(self.members.len().max(self.count), Member::default);
        let scratch_bytes =
            (kernel.packet.scratch_bytes as usize).next_multiple_of(SCRATCH_STEP) * kernel.shape.lanes();
        for (index, (member, threads)) in self.members.iter_mut().zip(waves).enumerate() {
            kernel.start(&mut member.wave, id, (index, self.count), threads);
            member.spoil(scratch_bytes, grid.seed.wrapping_add(index as u64));
            member.state = State::Running;
        }
    }

    pub fn take_turn(
        &mut self,
        (grid, device): (&Grid, &dyn Device),
        watcher: &mut impl Watcher<N>,
        port: &mut Port,
        tally: &mut Tally,
    ) -> Result<Turn, Failure> {
        let limit = tally.instructions + GROUP_TURN;
        while tally.instructions < limit {
            let (mut all_wait, mut states) = (true, [0; 3]);
            for (index, Member { wave, state, .. }) in self.members[..self.count].iter_mut().enumerate() {
                if matches!(*state, State::AtGridBarrier(all) if grid.arrivals.load(SeqCst) >= all) {
                    *state = State::Running;
                }
                if *state == State::Running {
                    let mut stage = Stage { wave, index, lds: &mut self.lds[..self.lds_bytes], port };
                    let halt = run_wave(&mut stage, (&grid.kernel.code, device), watcher, &mut self.notes, tally);
                    let fail = |cause, pc| {
                        let lane = stage.wave.exec().trailing_zeros() as usize % 64;
                        Err(Failure { cause, place: Some(grid.kernel.place(self.number, index, lane, pc)) })
                    };
                    match halt {
                        None => all_wait = false,
                        Some((Stop::Sleep, _)) => {}
                        Some((Stop::End, _)) => *state = State::Ended,
                        Some((Stop::Barrier, _)) => *state = State::AtBarrier,
                        Some((Stop::GridBarrier(waves), _)) => {
                            *state =
                                State::AtGridBarrier((grid.arrivals.fetch_add(1, SeqCst) + 1).next_multiple_of(waves))
                        }
                        Some((Stop::Interrupt, _)) => return Ok(Turn::Interrupted),
                        Some((Stop::Fault(fault), pc)) => return fail(Cause::Fault(fault), pc),
                        Some((Stop::Trap, pc)) => return fail(Cause::Trap, pc),
                        Some((Stop::Aperture, pc)) => return fail(Cause::Aperture, pc),
                        Some((Stop::Unmodelled, pc)) if grid.kernel.code.is_exhausted() => {
                            return fail(Cause::TooLarge, pc);
                        }
                        Some((Stop::Unmodelled, pc)) => return fail(Cause::Unmodelled, pc),
                    }
                }
                states[usize::from(*state == State::AtBarrier) + 2 * usize::from(*state == State::Ended)] += 1;
            }
            match states {
                [0, 0, _] => return Ok(Turn::Ended),
                [0, ..] => {
                    watcher.released(self);
                    let waiting =
                        self.members[..self.count].iter_mut().filter(|member| member.state == State::AtBarrier);
                    waiting.for_each(|member| member.state = State::Running);
                }
                _ if all_wait => return Ok(Turn::Waiting),
                _ => {}
            }
        }
        Ok(Turn::Busy)
    }
}

/// Gives a wave its turn. `None` means that it used all of it.
fn run_wave<N>(
    stage: &mut Stage,
    (own_code, device): (&Code, &dyn Device),
    watcher: &mut impl Watcher<N>,
    notes: &mut N,
    tally: &mut Tally,
) -> Option<Halt> {
    vectorized(
        #[inline(always)]
        || {
            let (limit, is_wave64) = (tally.instructions + WAVE_TURN, stage.wave.shape.halves == 2);
            let (mut other_code, mut polls) = (None::<Arc<Code>>, 0);
            while tally.instructions < limit {
                let (pc, code) = (stage.wave.pc, other_code.as_deref().unwrap_or(own_code));
                let Some(block) = code.block(pc, is_wave64) else {
                    other_code = device.code_at(pc).filter(|code| code.block(pc, is_wave64).is_some());
                    if other_code.is_none() {
                        return Some((Stop::Fault(Fault { address: pc, is_read_only: false }), pc));
                    }
                    continue;
                };
                if block.instructions == 0 {
                    return Some((Stop::Unmodelled, pc));
                }
                tally.instructions += block.instructions;
                if block.inexact.is_some() && tally.inexact.is_none() {
                    tally.inexact = block.inexact;
                }
                if let Err(halt) = watcher.run(notes, stage, code, block) {
                    return Some(halt);
                }
                polls += u32::from(block.polls);
                if polls == MAX_POLLS {
                    return Some((Stop::Sleep, pc));
                }
            }
            None
        },
    )
}
