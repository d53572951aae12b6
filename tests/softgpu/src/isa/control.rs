//! Branches, calls, waits, messages and hardware registers.

use super::field;
use super::instruction::Format::{Buffer, Ds, Smem, Sop1, Sopk, Sopp, Vector};
use super::instruction::{Instruction, Kind};
use super::table::{Action, Form, Table, VOP1, VOP2};
use super::wave::{Step, Stop, VCC, Wave};
use crate::clock;
use std::sync::atomic::{Ordering::SeqCst, fence};

const MODE: u32 = 1;

pub fn add(t: &mut Table) {
    waits(t);
    branches(t);
    hardware_registers(t);
    t.custom(Sopp, 3, "sleep", |_, _| Err(Stop::Sleep));
    t.custom(Sopp, 48, "endpgm", |_, _| Err(Stop::End));
    t.custom(Sopp, 61, "barrier", |_, _| Err(Stop::Barrier));
    // Trap 3 is for a debugger, and does nothing without one.
    t.custom(Sopp, 16, "trap", |_, instruction| if instruction.immediate == 3 { Ok(()) } else { Err(Stop::Trap) });
    // These follow a trap or the end of the code, and are never reached.
    t.custom(Sopp, 2, "sethalt", |_, _| Err(Stop::Unmodelled));
    t.custom(Vector, VOP2, "illegal", |_, _| Err(Stop::Unmodelled));
    t.custom(Sopp, 31, "code_end", |_, _| Err(Stop::Unmodelled));
    t.custom(Sopp, 54, "sendmsg", |_, instruction| match instruction.immediate {
        1 => Err(Stop::Interrupt),
        3 => Ok(()), // gives back the vector registers
        _ => Err(Stop::Unmodelled),
    });
    for (opcode, name, kind) in [(76, "sendmsg_rtn_b32", Kind::B32), (77, "sendmsg_rtn_b64", Kind::U64)] {
        t.custom(Sop1, opcode, name, |wave, instruction| {
            const GET_REALTIME: i32 = 131;
            (instruction.immediate & 0xff == GET_REALTIME).then_some(()).ok_or(Stop::Unmodelled)?;
            wave.set_scalar(&instruction.result, clock::wall_clock());
            Ok(())
        })
        .operands(kind, &[]);
    }
}

/// Every instruction is complete before the next one starts, so waits and hints have nothing to do.
fn waits(t: &mut Table) {
    let hints = [
        (Sopp, 0, "nop"),
        (Sopp, 4, "set_inst_prefetch_distance"),
        (Sopp, 5, "clause"),
        (Sopp, 7, "delay_alu"),
        (Sopp, 8, "waitcnt_depctr"),
        (Sopp, 9, "waitcnt"),
        (Sopp, 10, "wait_idle"),
        (Sopp, 52, "wakeup"),
        (Sopp, 53, "setprio"),
        (Sopp, 60, "icache_inv"),
        (Sopk, 1, "version"),
        (Sopk, 25, "waitcnt_vmcnt"),
        (Sopk, 26, "waitcnt_expcnt"),
        (Sopk, 27, "waitcnt_lgkmcnt"),
        (Smem, 32, "gl1_inv"),
        (Smem, 33, "dcache_inv"),
        (Vector, VOP1, "nop"),
        (Vector, VOP1 + 27, "pipeflush"),
        (Ds, 20, "nop"),
        (Buffer, 43, "gl0_inv"),
        (Buffer, 44, "gl1_inv"),
    ];
    for (format, opcode, name) in hints {
        t.add(format, opcode, &name, Action::Nothing);
    }
    // The host's own store buffer is the one thing that can still be outstanding.
    t.custom(Sopk, 24, "waitcnt_vscnt", |_, _| {
        fence(SeqCst);
        Ok(())
    });
}

fn relative(wave: &Wave, instruction: &Instruction) -> u64 {
    wave.pc.wrapping_add_signed(i64::from(instruction.immediate) * 4)
}

/// Leaves the return address in the instruction's result, if it has one.
fn jump(wave: &mut Wave, instruction: &Instruction, target: u64) -> Step {
    wave.set_scalar(&instruction.result, wave.pc);
    wave.pc = target;
    Ok(())
}

fn branches(t: &mut Table) {
    type Condition = fn(&Wave) -> bool;
    let conditions: [(&str, Condition); 7] = [
        ("branch", |_| true),
        ("cbranch_scc0", |wave| !wave.scc),
        ("cbranch_scc1", |wave| wave.scc),
        ("cbranch_vccz", |wave| wave.scalars[VCC as usize] == 0),
        ("cbranch_vccnz", |wave| wave.scalars[VCC as usize] != 0),
        ("cbranch_execz", |wave| wave.exec() == 0),
        ("cbranch_execnz", |wave| wave.exec() != 0),
    ];
    for (opcode, (name, taken)) in (32..).zip(conditions) {
        t.custom(
            Sopp,
            opcode,
            name,
            move |wave, i| if taken(wave) { jump(wave, i, relative(wave, i)) } else { Ok(()) },
        );
    }
    let indirect = |wave: &mut Wave, i: &Instruction| jump(wave, i, wave.scalar(&i.sources[0]));
    t.custom(Sop1, 71, "getpc_b64", |wave, i| jump(wave, i, wave.pc)).operands(Kind::U64, &[]);
    t.custom(Sop1, 72, "setpc_b64", indirect).operands(Kind::None, &[Kind::U64]);
    t.custom(Sop1, 73, "swappc_b64", indirect).operands(Kind::U64, &[Kind::U64]);
    t.custom(Sopk, 20, "call_b64", |wave, i| jump(wave, i, relative(wave, i))).operands(Kind::U64, &[]);
}

/// The register that the immediate names, and the offset and mask of the field in it.
fn register_field(instruction: &Instruction) -> (u32, u32, u32) {
    let word = instruction.immediate as u32;
    (field(word, 0, 6), field(word, 6, 5), u32::MAX >> (31 - field(word, 11, 5)))
}

fn set_mode(wave: &mut Wave, offset: u32, mask: u32, value: u32) -> Step {
    wave.mode = wave.mode & !(mask << offset) | (value & mask) << offset;
    Ok(())
}

fn hardware_registers(t: &mut Table) {
    t.custom(Sopk, 17, "getreg_b32", |wave, instruction| {
        let (register, offset, mask) = register_field(instruction);
        let value = match register {
            MODE => wave.mode,
            23 | 24 => 0, // HW_ID: every wave is on the first compute unit
            29 => field(clock::shader_cycles() as u32, 0, 20), // SHADER_CYCLES
            _ => return Err(Stop::Unmodelled),
        };
        wave.set_scalar(&instruction.result, (value >> offset & mask).into());
        Ok(())
    })
    .operands(Kind::B32, &[]);
    for (opcode, name, form) in [(18, "setreg_b32", Form::Plain), (19, "setreg_imm32_b32", Form::Literal(0))] {
        t.custom(Sopk, opcode, name, |wave, instruction| match register_field(instruction) {
            (MODE, offset, mask) => set_mode(wave, offset, mask, wave.scalar(&instruction.sources[0]) as u32),
            _ => Err(Stop::Unmodelled),
        })
        .operands(Kind::None, &[Kind::B32])
        .form(form);
    }
    t.custom(Sopp, 17, "round_mode", |wave, instruction| set_mode(wave, 0, 15, instruction.immediate as u32));
    t.custom(Sopp, 18, "denorm_mode", |wave, instruction| set_mode(wave, 4, 15, instruction.immediate as u32));
}
