//! Takes the registers through a run of instructions.

use super::arithmetic;
use super::memory::Accesses;
use super::registers::{Registers, Value};
use hiptape_emulator::isa::instruction::{Action, Instruction};
use hiptape_emulator::isa::operand::{EXEC, Location, Operand};

/// Lanes that are switched off keep their registers. A branch around the code that they sit out shows that to any data
/// flow, but compilers leave short ones out. So their registers are kept here, until they are switched on again.
#[derive(Default)]
struct Idle {
    registers: Option<Registers>,
    depth: usize,
}

impl Idle {
    /// Returns how many registers it has handled.
    fn follow(&mut self, instruction: &Instruction, registers: &mut Registers) -> usize {
        let is_exec = |operand: &Operand| operand.registers().any(|it| matches!(it, Location::Scalar(EXEC | 127)));
        let (name, [first, second, ..]) = (instruction.name, &instruction.sources);
        let sets_exec = instruction.sets_exec || name.contains("exec_b");
        if !sets_exec && !is_exec(&instruction.result) && !is_exec(&instruction.flag) {
            return 0;
        }
        let only_narrows = instruction.sets_exec
            || name.starts_with("s_and_saveexec")
            || name.starts_with("s_and_b") && (is_exec(first) || is_exec(second))
            || ["s_andn2_b", "s_and_not1_b"].iter().any(|it| name.starts_with(it)) && is_exec(first);
        let only_widens = name.starts_with("s_or_b") && (is_exec(first) || is_exec(second));
        if !only_narrows {
            self.wake(registers);
            self.depth = self.depth.saturating_sub(1);
            self.registers.take_if(|_| self.depth == 0);
        }
        if !only_widens {
            self.registers.get_or_insert_with(|| registers.vectors()).join_vectors(registers);
            self.depth += 1;
        }
        registers.len()
    }

    fn wake(&self, registers: &mut Registers) {
        self.registers.iter().for_each(|idle| registers.join_vectors(idle));
    }
}

/// Returns how much work that was.
pub fn run(instructions: &[Instruction], registers: &mut Registers, accesses: &mut Accesses) -> usize {
    let (mut idle, mut steps) = (Idle::default(), instructions.len());
    for instruction in instructions {
        match (&instruction.op.action, instruction.transfer()) {
            (Action::Nothing, _) => continue,
            (_, Some(transfer)) => accesses.follow(instruction, transfer, registers),
            (Action::Image(_), _) => {
                // The result's registers are the data of a store, too.
                let operands =
                    instruction.sources.iter().chain(instruction.name.contains("store").then_some(&instruction.result));
                operands.for_each(|operand| accesses.lose(registers.pointers_in(operand)));
                registers.set_all(&instruction.result, std::iter::repeat(Value::LOADED));
            }
            _ => compute(instruction, registers),
        }
        steps += idle.follow(instruction, registers);
    }
    idle.wake(registers);
    steps
}

fn compute(instruction: &Instruction, registers: &mut Registers) {
    let ([first, second, ..], result) = (&instruction.sources, &instruction.result);
    match (instruction.name, second.place) {
        ("v_readlane_b32", Location::Constant(lane)) => {
            registers.set(result.place, registers.lane(first, lane as u8 % 64))
        }
        ("v_writelane_b32", Location::Constant(lane)) => {
            registers.set_lane(result, lane as u8 % 64, registers.dword(first, 0))
        }
        ("v_writelane_b32", _) => registers.set(result.place, registers.dword(result, 0).or(registers.dword(first, 0))),
        ("v_swap_b32" | "v_swap_b16", _) => {
            let [a, b] = [result, first].map(|operand| registers.dword(operand, 0));
            let swapped = if result.part.is_some() { [a.or(b); 2] } else { [b, a] };
            [result, first].into_iter().zip(swapped).for_each(|(operand, value)| registers.set(operand.place, value));
        }
        _ => {
            // Both halves of a dual instruction read before either writes.
            let halves = [Some(instruction), instruction.partner.as_deref()];
            for (half, values) in
                halves.map(|it| it.map(|it| (it, arithmetic::results(it, registers)))).into_iter().flatten()
            {
                registers.set_all(&half.result, values.into_iter().chain(std::iter::repeat(Value::LOADED)));
                registers.set_all(&half.flag, [Value::LOADED; 2]);
            }
        }
    }
}
