//! The state of one wave. One of 64 lanes is two halves of 32, so each instruction's meaning is compiled for one size.

use super::operand::{ACCUMULATORS, EXEC, Location, M0, Operand, SCC, Uniform};
use crate::bits::joined;
use crate::memory::Fault;
use memmap2::MmapMut;
use std::hash::{Hash, Hasher};
use std::ops::{Index, IndexMut, Range};

/// In one half.
pub const LANES: usize = 32;
/// Round to nearest, and keep denormals.
pub const USUAL_MODE: u32 = 0xf0;
/// The bit of the mode that has M0 added to the numbers of vector registers.
pub const INDEXING: u32 = 1 << 27;
const ROWS: usize = 1024;

/// One vector register of one half.
pub type Row = [u32; LANES];
pub type Outcome = Result<(), Stop>;

/// Why a wave does not simply go on to its next instruction.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stop {
    End,
    Barrier,
    /// It waits until so many waves of the whole launch do.
    GridBarrier(u64),
    Sleep,
    Interrupt,
    Trap,
    Fault(Fault),
    /// An access beyond the wave's scratch memory, a flat one beyond its LDS, or an atomic that is not aligned.
    Aperture,
    Unmodelled,
}

impl From<Fault> for Stop {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

/// The vector registers of one half. Any number gives some row, so that no use needs a check.
#[repr(C)]
pub struct Bank([Row; ROWS + 2]);

impl Index<u16> for Bank {
    type Output = Row;
    #[inline(always)]
    fn index(&self, row: u16) -> &Row {
        &self.0[usize::from(row) % ROWS]
    }
}

impl IndexMut<u16> for Bank {
    #[inline(always)]
    fn index_mut(&mut self, row: u16) -> &mut Row {
        &mut self.0[usize::from(row) % ROWS]
    }
}

impl Bank {
    /// Changes `bits` of a register in the given lanes.
    #[inline(always)]
    pub fn merge(&mut self, row: u16, lanes: u32, bits: u32, values: &Row) {
        let row = &mut self[row];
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

/// Like `std::array::from_fn`, which the compiler does not always inline.
#[inline(always)]
pub fn row_of(mut value: impl FnMut(usize) -> u32) -> Row {
    let mut row = [0; LANES];
    for (lane, place) in row.iter_mut().enumerate() {
        *place = value(lane);
    }
    row
}

#[inline(always)]
pub fn mask_of(mut holds: impl FnMut(usize) -> bool) -> u32 {
    let mut mask = 0;
    for lane in 0..LANES {
        mask |= if holds(lane) { 1 << lane } else { 0 };
    }
    mask
}

/// What a kernel's waves are like.
#[derive(Clone, Copy, Default)]
pub struct Shape {
    pub halves: usize,
    pub is_cdna: bool,
    /// How many vector and accumulation registers it has.
    pub rows: [u16; 2],
}

impl Shape {
    pub fn lanes(&self) -> usize {
        self.halves * LANES
    }

    pub fn rows(&self) -> [Range<u16>; 2] {
        [0..self.rows[0], ACCUMULATORS..ACCUMULATORS + self.rows[1]]
    }
}

pub struct Wave {
    /// Two banks. Only the pages of rows that are used take memory.
    banks: MmapMut,
    pub scalars: [u32; 256],
    pub pc: u64,
    pub mode: u32,
    pub shape: Shape,
    /// Lane after lane.
    pub scratch: Vec<u8>,
}

impl Default for Wave {
    fn default() -> Self {
        let banks = MmapMut::map_anon(size_of::<[Bank; 2]>()).expect("there is memory for a wave");
        Self { banks, scalars: [0; _], pc: 0, mode: 0, shape: Shape::default(), scratch: Vec::new() }
    }
}

impl Wave {
    #[inline(always)]
    pub fn bank(&self, half: usize) -> &Bank {
        // SAFETY: the mapping is page-aligned and holds two banks, for which any bytes are valid.
        unsafe { &*self.banks.as_ptr().cast::<Bank>().add(half % 2) }
    }

    #[inline(always)]
    pub fn bank_mut(&mut self, half: usize) -> &mut Bank {
        // SAFETY: as above.
        unsafe { &mut *self.banks.as_mut_ptr().cast::<Bank>().add(half % 2) }
    }

    #[inline(always)]
    pub fn halves(&self) -> Range<usize> {
        0..self.shape.halves
    }

    pub fn copy_from(&mut self, other: &Self) {
        (self.scalars, self.pc, self.mode, self.shape) = (other.scalars, other.pc, other.mode, other.shape);
        self.scratch.clone_from(&other.scratch);
        for half in other.halves() {
            other.shape.rows().into_iter().flatten().for_each(|row| self.bank_mut(half)[row] = other.bank(half)[row]);
        }
    }

    #[inline(always)]
    pub fn exec_of(&self, half: usize) -> u32 {
        self.scalars[usize::from(EXEC) + half % 2]
    }

    /// A pair of scalar registers, as far as it has a bit for each lane.
    #[inline(always)]
    pub fn mask(&self, first: u8) -> u64 {
        let first = usize::from(first);
        joined(if self.shape.halves == 2 { self.scalars[first + 1] } else { 0 }, self.scalars[first])
    }

    #[inline(always)]
    pub fn exec(&self) -> u64 {
        self.mask(EXEC)
    }

    pub fn m0(&self) -> u32 {
        self.scalars[usize::from(M0)]
    }

    #[inline(always)]
    pub fn scc(&self) -> bool {
        self.scalars[usize::from(SCC)] != 0
    }

    #[inline(always)]
    pub fn read(&self, Uniform { constant, registers: [low, high] }: Uniform) -> u64 {
        constant | joined(self.scalars[usize::from(high)], self.scalars[usize::from(low)])
    }

    #[inline(always)]
    pub fn write(&mut self, [low, high]: [u8; 2], value: u64) {
        self.scalars[usize::from(low)] = value as u32;
        self.scalars[usize::from(high)] = (value >> 32) as u32;
    }

    /// The value of an operand that is the same in every lane.
    #[inline(always)]
    pub fn scalar(&self, operand: &Operand) -> u64 {
        self.read(Uniform::source(operand))
    }

    #[inline(always)]
    pub fn set_scalar(&mut self, operand: &Operand, value: u64) {
        self.write(Uniform::target(operand), value)
    }

    /// One of the first two dwords of an operand, in each lane of a half, without modifiers.
    #[inline(always)]
    pub fn row(&self, half: usize, operand: &Operand, dword: u16) -> Row {
        match operand.place {
            Location::Vector(first) => self.bank(half)[first + dword],
            _ => [(self.scalar(operand) >> (32 * dword)) as u32; LANES],
        }
    }

    /// The first dword of an operand in all lanes.
    pub fn column(&self, operand: &Operand) -> [Row; 2] {
        [0, 1].map(|half| if half < self.shape.halves { self.row(half, operand, 0) } else { [0; LANES] })
    }

    /// Changes a register in the given lanes of both halves.
    pub fn set_column(&mut self, row: u16, lanes: u64, values: &[Row; 2]) {
        self.halves().for_each(|half| self.bank_mut(half).merge(row, (lanes >> (32 * half)) as u32, !0, &values[half]));
    }
}

impl Hash for Wave {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.pc, self.mode, &self.scalars[..=SCC.into()]).hash(state);
        for half in self.halves() {
            self.shape.rows().into_iter().flatten().for_each(|row| self.bank(half)[row].hash(state));
        }
    }
}
