//! Follows each pointer from where it was loaded, so that an access is held against the region that it came from.
//!
//! A pointer is known by its high dword, which arithmetic on it hardly changes. So a register keeps a source's origin if
//! its value is still near that pointer's. Where two pointers meet, or the trail is lost, only the address counts.

use crate::isa::instruction::{Action, Form, Format, Instruction};
use crate::isa::operand::Location;
use crate::isa::step::{Step, register_number};
use crate::isa::wave::{INDEXING, LANES, Wave};

const REGISTERS: usize = 1024;
const FIRST_VECTOR: u16 = 256;
/// In steps of 4 GiB.
const NEAR: u16 = 32;

/// The number of a pointer among its launch's, from 1, with the bits of its high dword that an address has.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Origin(u32);

impl Origin {
    const NONE: Self = Self(0);
    /// It comes of two pointers, as their difference does.
    const MIXED: Self = Self(u32::MAX);

    pub fn new(number: u16, pointer: u64) -> Self {
        Self(u32::from(number) << 16 | u32::from((pointer >> 32) as u16))
    }

    pub fn number(self) -> Option<usize> {
        (self != Self::NONE && self != Self::MIXED).then_some((self.0 >> 16) as usize)
    }

    /// A buffer's descriptor has more in the dword's upper half.
    fn is_near(self, high: u32) -> bool {
        (high as u16).wrapping_sub(self.0 as u16).wrapping_add(NEAR) <= 2 * NEAR
    }
}

pub struct Origins {
    of: [Origin; REGISTERS],
    /// Those for which that holds.
    lanes: [u64; REGISTERS],
}

impl Default for Origins {
    fn default() -> Self {
        Self { of: [Origin::NONE; _], lanes: [0; _] }
    }
}

/// In the first lane that is active.
#[inline(always)]
fn value(wave: &Wave, register: u16) -> u32 {
    let lane = wave.exec().trailing_zeros() as usize;
    match register.checked_sub(FIRST_VECTOR) {
        Some(row) => wave.bank(lane / LANES)[row][lane % LANES],
        None => wave.scalars[usize::from(register)],
    }
}

impl Origins {
    /// If it is the same in all of these lanes.
    #[inline(always)]
    fn get(&self, register: u16, lanes: u64) -> Origin {
        let index = usize::from(register) % REGISTERS;
        match self.lanes[index] & lanes {
            0 => Origin::NONE,
            some if some == lanes => self.of[index],
            _ => Origin::MIXED,
        }
    }

    /// A scalar register changes in all lanes.
    #[inline(always)]
    pub fn set(&mut self, register: u16, lanes: u64, origin: Origin) {
        let (index, lanes) =
            (usize::from(register) % REGISTERS, if register < FIRST_VECTOR { u64::MAX } else { lanes });
        if origin == Origin::NONE {
            self.lanes[index] &= !lanes;
        } else {
            self.lanes[index] = lanes | if self.of[index] == origin { self.lanes[index] } else { 0 };
            self.of[index] = origin;
        }
    }

    pub fn forget(&mut self, register: u16, lanes: u64) {
        self.set(register, lanes, Origin::NONE)
    }

    /// What the result of a step that is about to run may inherit.
    #[inline(always)]
    pub fn inherited(&mut self, step: &Step, wave: &Wave) -> Origin {
        let any = step.tops.iter().fold(0, |any, &top| any | self.lanes[usize::from(top) % REGISTERS]);
        if any == 0 && step.is_arithmetic && wave.mode & INDEXING == 0 { Origin::NONE } else { self.search(step, wave) }
    }

    fn search(&mut self, step: &Step, wave: &Wave) -> Origin {
        let instruction = &step.instruction;
        let is_lane_read = instruction.op.form == Form::ScalarResult && instruction.sources[1].dwords == 0;
        if wave.mode & INDEXING != 0 || !step.is_arithmetic && instruction.name.contains("movreld") {
            self.lanes.fill(0);
        } else if !step.is_arithmetic && instruction.name.contains("v_swap") {
            self.forget(step.tops[0], u64::MAX);
        }
        if !(step.is_arithmetic && instruction.shuffle.is_none() || is_lane_read) {
            return Origin::NONE;
        }
        let lanes = if matches!(instruction.op.action, Action::Scalar(_)) { u64::MAX } else { wave.exec() };
        let origins = step.tops.map(|top| self.get(top, lanes));
        let Some(&first) = origins.iter().find(|origin| **origin != Origin::NONE) else { return Origin::NONE };
        let is_other = |(&origin, &top): (&Origin, &u16)| {
            origin != first && (origin != Origin::NONE || first.is_near(value(wave, top)))
        };
        if origins.iter().zip(&step.tops).any(is_other) { Origin::MIXED } else { first }
    }

    /// The step has run.
    #[inline(always)]
    pub fn assign(&mut self, step: &Step, wave: &Wave, inherited: Origin) {
        let ([low, high], lanes) = (step.results, wave.exec());
        self.forget(low, lanes);
        self.forget(high, lanes);
        if inherited != Origin::NONE {
            let top = if step.instruction.result.dwords == 2 { high } else { low };
            if inherited == Origin::MIXED || inherited.is_near(value(wave, top)) {
                self.set(top, lanes, inherited);
            }
        }
    }

    /// That of a memory instruction's address, in these lanes.
    #[inline(always)]
    pub fn of_address(&self, instruction: &Instruction, lanes: u64) -> Origin {
        let [address, _, base, _] = &instruction.sources;
        match (instruction.format, base.place) {
            (Format::Ds | Format::Scratch, _) => Origin::NONE,
            (_, Location::Scalar(first)) => self.get(u16::from(first) + 1, u64::MAX),
            _ => self.get(register_number(address.place) + 1, lanes),
        }
    }
}
