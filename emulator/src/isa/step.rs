//! An instruction made ready to run. The commonest kinds have all that they need worked out, in few bytes.

use super::access::Access;
use super::addressing::{for_each_access, scalar_address};
use super::instruction::{Action, Format, Instruction, Nature};
use super::lane_loop::{Places, Share};
use super::lanes;
use super::operand::{Kind, Location, SCC, SINK, STAGING, Uniform, ZERO};
use super::transfer::Transfer;
use super::wave::{Bank, LANES, Outcome, USUAL_MODE, Wave};
use crate::memory::Port;
use crate::simd::vectorized;

type LaneFunction = &'static (dyn Fn(&mut Bank, &Places, Share) -> u32 + Send + Sync);
type ScalarFunction = &'static (dyn Fn(u64, u64, u64) -> (u64, bool) + Send + Sync);
type CustomFunction = &'static (dyn Fn(&mut Wave, &Instruction) -> Outcome + Send + Sync);

enum Plan {
    Scalar {
        function: ScalarFunction,
        sources: [Uniform; 3],
        result: [u8; 2],
        flag: u8,
    },
    /// No operand is modified.
    Lanes {
        function: LaneFunction,
        places: Places,
        /// Each row that a scalar or a constant must be copied to first, with the register and the constant.
        broadcasts: Box<[(u16, u8, u32)]>,
        mask: Uniform,
        flag: [u8; 2],
        mode_bits: u32,
    },
    Custom(CustomFunction),
    Memory(&'static Transfer),
    Other,
}

pub struct Step {
    plan: Plan,
    pub instruction: Box<Instruction>,
    pub address: u64,
    /// The [numbers](register_number) of the top register of each source, and of the result's first two.
    pub tops: [u16; 3],
    pub results: [u16; 2],
    pub is_transfer: bool,
    /// It works on each lane by itself, or on scalars.
    pub is_arithmetic: bool,
}

/// One count for the scalar registers, and then the vector ones.
#[inline(always)]
pub fn register_number(place: Location) -> u16 {
    match place {
        Location::Scalar(index) => index.into(),
        Location::Vector(row) => 256 + row,
        _ => ZERO.into(),
    }
}

fn plan_lanes(instruction: &Instruction, function: LaneFunction) -> Option<Plan> {
    let Instruction { sources, result, flag, clamp: false, output_modifier: 0, sets_exec: false, .. } = instruction
    else {
        return None;
    };
    (result.part.is_none() && (0..4).all(|index| lanes::is_unchanged(instruction, index))).then_some(())?;
    let mut places = Places { sources: [0; 4], result: result.register() };
    let (mut broadcasts, mut mask) = (Vec::new(), Uniform::source(&Default::default()));
    for ((source, place), staging) in sources.iter().zip(&mut places.sources).zip((STAGING..).step_by(2)) {
        let Uniform { constant, registers } = Uniform::source(source);
        match (source.kind, source.place) {
            (Kind::Mask, _) => mask = Uniform::source(source),
            (_, Location::Vector(row)) => *place = row,
            _ => {
                *place = staging;
                let dword = |n: u8| (staging + u16::from(n), registers[usize::from(n)], (constant >> (32 * n)) as u32);
                broadcasts.extend((0..source.dwords).map(dword));
            }
        }
    }
    let (broadcasts, flag, mode_bits) = (broadcasts.into(), Uniform::target(flag), lanes::mode_bits(instruction));
    Some(Plan::Lanes { function, places, broadcasts, mask, flag, mode_bits })
}

impl Step {
    pub fn new(instruction: Instruction, address: u64) -> Self {
        let plan = match &instruction.op.action {
            Action::Scalar(function) => Plan::Scalar {
                function: &**function,
                sources: [0, 1, 2].map(|index| Uniform::source(&instruction.sources[index])),
                result: Uniform::target(&instruction.result),
                flag: if instruction.op.sets_flag { SCC } else { SINK },
            },
            Action::Lanes { plain, .. } => plan_lanes(&instruction, &**plain).unwrap_or(Plan::Other),
            Action::Custom(function) => Plan::Custom(&**function),
            Action::Memory(transfer) => Plan::Memory(transfer),
            _ => Plan::Other,
        };
        let number = |place: Option<Location>, absent: u8| place.map_or(absent.into(), register_number);
        let tops = [0, 1, 2].map(|index| number(instruction.sources[index].registers().last(), ZERO));
        let results = [0, 1].map(|dword| number(instruction.result.registers().nth(dword), SINK));
        let is_transfer = instruction.transfer().is_some();
        let is_arithmetic = matches!(instruction.op.action, Action::Scalar(_) | Action::Lanes { .. });
        Self { plan, instruction: Box::new(instruction), address, tops, results, is_transfer, is_arithmetic }
    }

    /// It is the last of its block.
    pub fn steers(&self) -> bool {
        self.instruction.op.nature == Nature::Steers
    }

    /// The wave's `pc` is already past the block that it is in.
    #[inline(always)]
    pub fn execute(&self, wave: &mut Wave, port: &mut Port, lds: &mut [u8]) -> Outcome {
        match &self.plan {
            Plan::Scalar { function, sources: [a, b, c], result, flag } => {
                let (value, is_set) = function(wave.read(*a), wave.read(*b), wave.read(*c));
                wave.write(*result, value);
                wave.scalars[usize::from(*flag)] = is_set.into();
            }
            Plan::Lanes { function, places, broadcasts, mask, flag, mode_bits }
                if (wave.mode ^ USUAL_MODE) & mode_bits == 0 =>
            {
                let (mask, mut flags) = (wave.read(*mask), 0);
                for half in wave.halves() {
                    let (lanes, shift) = (wave.exec_of(half), half * LANES);
                    if lanes != 0 {
                        for &(row, register, constant) in broadcasts {
                            wave.bank_mut(half)[row] = [wave.scalars[usize::from(register)] | constant; LANES];
                        }
                        let share = Share { lanes, mask: (mask >> shift) as u32, first_lane: shift as u32 };
                        flags |= u64::from(function(wave.bank_mut(half), places, share)) << shift;
                    }
                }
                wave.write(*flag, flags);
            }
            Plan::Custom(function) => return function(wave, &self.instruction),
            Plan::Memory(transfer) => return transfer_all(&self.instruction, transfer, wave, port, lds),
            _ => return execute_other(&self.instruction, wave, port),
        }
        Ok(())
    }
}

#[inline(always)]
fn execute_other(instruction: &Instruction, wave: &mut Wave, port: &mut Port) -> Outcome {
    match &instruction.op.action {
        Action::Lanes { .. } => execute_lanes(instruction, wave),
        Action::Image(action) => action(wave, instruction, port),
        _ => unreachable!("{} has a plan, or is no step", instruction.name),
    }
}

#[inline(never)]
fn execute_lanes(instruction: &Instruction, wave: &mut Wave) -> Outcome {
    vectorized(
        #[inline(always)]
        || lanes::execute(wave, instruction),
    )
}

#[inline(never)]
fn transfer_all(
    instruction: &Instruction,
    transfer: &Transfer,
    wave: &mut Wave,
    port: &mut Port,
    lds: &mut [u8],
) -> Outcome {
    if let (Format::Smem, Transfer::Load { bytes, .. }, Location::Scalar(first)) =
        (instruction.format, transfer, instruction.result.place)
        && let (address, u64::MAX) = scalar_address(wave, instruction)
    {
        let mut words = [[0; 4]; 16];
        let words = &mut words[..*bytes as usize / 4];
        port.read(address, words.as_flattened_mut())?;
        wave.scalars[first.into()..]
            .iter_mut()
            .zip(words)
            .for_each(|(register, word)| *register = u32::from_le_bytes(*word));
        return Ok(());
    }
    vectorized(
        #[inline(always)]
        || for_each_access(wave, instruction, transfer, |wave: &mut Wave, access: &_| perform(access, wave, port, lds)),
    )
}

/// One copy for each kind of CPU serves every format.
#[inline(never)]
pub fn perform(access: &Access, wave: &mut Wave, port: &mut Port, lds: &mut [u8]) -> Outcome {
    vectorized(
        #[inline(always)]
        || access.perform(wave, port, lds),
    )
}
