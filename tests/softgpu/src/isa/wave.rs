//! The state of one wave.

use super::instruction::{Instruction, Location, Operand};
use super::table::Action;
use crate::memory::{Devices, Fault, backing::garbage};

pub const LANES: usize = 32;
pub const VCC: u8 = 106;
pub const M0: u8 = 125;
pub const EXEC: u8 = 126;
/// Rows from here on are not registers: they hold operands that had to be broadcast or modified.
pub const STAGING: usize = 272;

/// One vector register.
pub type Row = [u32; LANES];
pub type Rows = [Row; STAGING + 8];
pub type Step = Result<(), Stop>;

/// Why a wave does not simply go on to its next instruction.
pub enum Stop {
    End,
    Barrier,
    Sleep,
    Interrupt,
    Trap,
    Fault(Fault),
    /// An access beyond the wave's scratch memory, or a flat one beyond its LDS.
    Aperture,
    Unmodelled,
}

impl From<Fault> for Stop {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

#[repr(C, align(64))]
pub struct Wave {
    pub vectors: Rows,
    /// By their operand numbers, so with VCC, M0 and EXEC. The excess is for wide operands that start near the end.
    pub scalars: [u32; 128 + 16],
    pub pc: u64,
    pub scc: bool,
    pub mode: u32,
    pub device: Devices,
    /// The workgroup's, lent for the wave's turn.
    pub lds: Vec<u8>,
    /// Lane after lane.
    pub scratch: Vec<u8>,
}

/// The numbers of the set bits.
pub fn lanes_of(mut mask: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = mask.trailing_zeros() as usize;
        mask &= mask.wrapping_sub(1);
        (lane < LANES).then_some(lane)
    })
}

#[inline(always)]
pub fn mask_of(mut holds: impl FnMut(usize) -> bool) -> u32 {
    (0..LANES).fold(0, |mask, lane| mask | u32::from(holds(lane)) << lane)
}

impl Wave {
    pub fn new() -> Box<Self> {
        let (vectors, scalars, device) = ([[0; _]; _], [0; _], Devices::default());
        let mut wave =
            Box::new(Self { vectors, scalars, pc: 0, scc: false, mode: 0, device, lds: vec![], scratch: vec![] });
        let registers = wave.scalars[..VCC.into()].iter_mut().chain(wave.vectors.as_flattened_mut());
        registers.zip(garbage()).for_each(|(register, random)| *register = random as u32);
        wave
    }

    /// `pc` is already past the instruction.
    #[inline]
    pub fn execute(&mut self, instruction: &Instruction) -> Step {
        match &instruction.op.action {
            Action::Nothing => Ok(()),
            Action::Scalar(function) => {
                let [a, b, c, _] = &instruction.sources;
                let (value, flag) = function([self.scalar(a), self.scalar(b), self.scalar(c), 0]);
                self.set_scalar(&instruction.result, value);
                if instruction.op.sets_flag {
                    self.scc = flag;
                }
                Ok(())
            }
            Action::Lanes { .. } => super::lanes::execute(self, instruction),
            Action::Memory(transfer) => super::addressing::execute(self, instruction, transfer),
            Action::Custom(action) => action(self, instruction),
        }
    }

    pub fn exec(&self) -> u32 {
        self.scalars[EXEC as usize]
    }

    pub fn set_exec(&mut self, mask: u32) {
        self.scalars[EXEC as usize] = mask;
    }

    pub fn m0(&self) -> u32 {
        self.scalars[M0 as usize]
    }

    /// The value of an operand that is the same in every lane.
    #[inline]
    pub fn scalar(&self, operand: &Operand) -> u64 {
        match operand.place {
            Location::Scalar(index) => {
                let index = usize::from(index & 127);
                let high = if operand.kind.dwords() > 1 { self.scalars[index + 1] } else { 0 };
                u64::from(self.scalars[index]) | u64::from(high) << 32
            }
            Location::Constant(value) => value,
            Location::Scc => self.scc.into(),
            Location::None | Location::Vector(_) => 0,
        }
    }

    #[inline]
    pub fn set_scalar(&mut self, operand: &Operand, value: u64) {
        if let Location::Scalar(index) = operand.place {
            let index = usize::from(index & 127);
            self.scalars[index] = value as u32;
            if operand.kind.dwords() > 1 {
                self.scalars[index + 1] = (value >> 32) as u32;
            }
        }
    }

    /// The first dword of an operand in every lane, without modifiers.
    #[inline]
    pub fn row(&self, operand: &Operand) -> Row {
        match operand.place {
            Location::Vector(index) => self.vectors[usize::from(index)],
            _ => [self.scalar(operand) as u32; LANES],
        }
    }

    /// Changes `bits` of a register in the given lanes.
    #[inline]
    pub fn merge(&mut self, register: usize, lanes: u32, bits: u32, values: &Row) {
        let row = &mut self.vectors[register];
        if lanes & bits == u32::MAX {
            *row = *values;
            return;
        }
        for lane in 0..LANES {
            let changed = if lanes & 1 << lane != 0 { bits } else { 0 };
            row[lane] = row[lane] & !changed | values[lane] & changed;
        }
    }
}
