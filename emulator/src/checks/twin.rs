//! A wave as it is in the second world, where each suspect read gave other bytes.
//!
//! It exists while any of its registers differs. So a value that is read and then dropped, masked or only copied along
//! needs no rule of its own: it makes no difference.

use super::marks::Cause;
use crate::bits::ones;
use crate::isa::instruction::{Action, Instruction, Nature};
use crate::isa::operand::{Kind, Location};
use crate::isa::wave::{LANES, Wave, mask_of};

const ROWS: usize = 1024;
const NOT_A_NUMBER: u32 = 0x7fff_7fff;

pub struct Twin {
    pub wave: Wave,
    /// Why each vector register differs, and how many do.
    causes: [Cause; ROWS],
    differing: usize,
    /// The same for all scalar registers, and for scratch memory.
    scalars: Cause,
    pub scratch: Cause,
    /// For a difference that no source explains.
    pub last: Cause,
}

impl Default for Twin {
    fn default() -> Self {
        let (wave, differing, scalars, scratch, last) = Default::default();
        Self { wave, causes: [Cause::default(); _], differing, scalars, scratch, last }
    }
}

impl Twin {
    pub fn become_like(&mut self, wave: &Wave) {
        self.wave.copy_from(wave);
        if self.differing > 0 {
            self.causes.fill(Cause::default());
        }
        (self.differing, self.scalars, self.scratch) = Default::default();
    }

    pub fn is_same(&self) -> bool {
        self.differing == 0 && !self.scalars.is_some() && !self.scratch.is_some()
    }

    /// Why the two take different ways, if they do.
    pub fn of_control(&self) -> Cause {
        self.scalars.or(self.last).computed()
    }

    pub fn of_register(&self, wave: &Wave, place: Location) -> Cause {
        match place {
            Location::Vector(row) => self.causes[usize::from(row) % ROWS],
            Location::Scalar(index) if wave.scalars[usize::from(index)] != self.wave.scalars[usize::from(index)] => {
                self.scalars
            }
            _ => Cause::default(),
        }
    }

    /// Why the result of an instruction that both are about to run may differ.
    pub fn of_result(&self, wave: &Wave, instruction: &Instruction) -> Cause {
        let (mut copied, mut computed) = (Cause::default(), Cause::default());
        for (index, source) in instruction.sources.iter().enumerate() {
            // A mask or an address chooses among values, which is more than copying one.
            let chooses = source.kind == Kind::Mask || instruction.transfer().is_some() && index == 0;
            for cause in source.registers().map(|place| self.of_register(wave, place)) {
                match (chooses, cause.is_computed) {
                    (true, _) if cause.is_some() => return cause.computed(),
                    (_, true) => computed = computed.or(cause),
                    _ => copied = copied.or(cause),
                }
            }
        }
        // Padding is often merged with a member that was computed in the same register.
        let own =
            if instruction.op.nature == Nature::Moves { copied.or(computed) } else { computed.or(copied).computed() };
        if wave.exec() == self.wave.exec() { own } else { self.of_control() }
    }

    /// The lanes in which a float source differs and is a NaN in either world. Comparisons, minima and conversions
    /// can give the same for a NaN as for one number, and another for the next.
    pub fn lanes_with_nan(&self, wave: &Wave, instruction: &Instruction) -> u64 {
        // These say that zero times anything is zero.
        let ignores_nan = ["dx9", "mul_legacy"].iter().any(|word| instruction.name.contains(word));
        let mut lanes = 0;
        for source in instruction.sources.iter().filter(|_| matches!(instruction.op.action, Action::Lanes { .. })) {
            let (top, shift) = (u16::from(source.dwords).saturating_sub(1), source.part.map_or(0, |part| part.shift));
            let (size, infinity) = match source.kind {
                _ if !self.of_register(wave, source.registers().last().unwrap_or_default()).is_some() => continue,
                Kind::F16 => (0x7fff, 0x7c00),
                Kind::F32 => (0x7fff_ffff, 0x7f80_0000),
                Kind::F64 => (0x7fff_ffff, 0x7ff0_0000),
                _ => continue,
            };
            for half in wave.halves() {
                let [own, other] =
                    [wave, &self.wave].map(|it| it.row(half, source, top).map(|bits| bits >> shift & size));
                lanes |= u64::from(mask_of(|lane| own[lane] != other[lane] && own[lane].max(other[lane]) > infinity))
                    << (half * LANES);
            }
        }
        if ignores_nan || instruction.shuffle.is_some() { 0 } else { lanes & wave.exec() & self.wave.exec() }
    }

    /// Makes the instruction's results differ in these lanes.
    pub fn set_apart(&mut self, wave: &Wave, instruction: &Instruction, lanes: u64) {
        if instruction.op.result == Kind::None {
            let flags = self.wave.scalar(&instruction.flag) & !lanes | !wave.scalar(&instruction.flag) & lanes;
            return self.wave.set_scalar(&instruction.flag, flags);
        }
        let Some(Location::Vector(row)) = instruction.result.registers().last() else { return };
        let half_bits = if instruction.result.kind.is_half() { 0xffff } else { u32::MAX };
        let bits = instruction.result.part.map_or(half_bits, |part| u32::MAX >> (32 - part.width) << part.shift);
        for (half, lane) in ones(lanes).map(|lane| (lane / LANES, lane % LANES)) {
            let (own, other) = (wave.bank(half)[row][lane], &mut self.wave.bank_mut(half)[row][lane]);
            if (own ^ *other) & bits == 0 {
                *other = *other & !bits | NOT_A_NUMBER & bits;
            }
        }
    }

    /// Notes whether a vector register differs, after either has written it.
    pub fn compare_row(&mut self, wave: &Wave, row: u16, cause: Cause) {
        let differs = wave.halves().any(|half| wave.bank(half)[row] != self.wave.bank(half)[row]);
        let own = &mut self.causes[usize::from(row) % ROWS];
        let new = if differs { cause.or(*own).or(self.last) } else { Cause::default() };
        self.differing = self.differing + usize::from(new.is_some()) - usize::from(own.is_some());
        *own = new;
    }

    pub fn compare_scalars(&mut self, wave: &Wave, cause: Cause) {
        let differs = wave.scalars[..128] != self.wave.scalars[..128] || wave.scc() != self.wave.scc();
        self.scalars = if differs { cause.or(self.scalars).or(self.last) } else { Cause::default() };
    }

    /// Either has run an instruction that is no transfer.
    pub fn compare(&mut self, wave: &Wave, instruction: &Instruction, cause: Cause) {
        self.last = cause.or(self.last);
        if instruction.op.nature == Nature::Varies {
            self.wave.set_scalar(&instruction.result, wave.scalar(&instruction.result));
        }
        for place in instruction.result.registers() {
            if let Location::Vector(row) = place {
                self.compare_row(wave, row, cause);
            }
        }
        if !matches!(instruction.result.place, Location::Vector(_)) || instruction.op.sets_flag {
            self.compare_scalars(wave, cause);
        }
    }
}
