//! Branches, calls, waits, messages and hardware registers.

use crate::bits::field;
use crate::clock;
use crate::isa::instruction::Nature::{Steers, Varies};
use crate::isa::instruction::{Action, Form, Instruction};
use crate::isa::operand::{Kind, M0, VCC};
use crate::isa::table::Table;
use crate::isa::wave::{INDEXING, Outcome, Stop, Wave};
use std::sync::atomic::{Ordering::SeqCst, fence};

const MODE: u32 = 1;

pub fn add(t: &mut Table) {
    waits(t);
    branches(t);
    hardware_registers(t);
    indexing(t);
    let stops = [("s_sleep", Stop::Sleep), ("s_endpgm", Stop::End), ("s_barrier", Stop::Barrier)];
    // These follow a trap or the end of the code, and are never reached.
    let unreached = ["s_sethalt", "v_illegal", "s_code_end"].map(|name| (name, Stop::Unmodelled));
    for (name, stop) in stops.into_iter().chain(unreached) {
        t.custom(name, move |_, _| Err(stop)).nature(Steers);
    }
    // Trap 3 is for a debugger, and does nothing without one.
    t.custom("s_trap", |_, i| if i.immediate == 3 { Ok(()) } else { Err(Stop::Trap) }).nature(Steers);
    t.custom("s_sendmsg", |_, instruction| match instruction.immediate {
        1 => Err(Stop::Interrupt),
        3 => Ok(()), // gives back the vector registers
        _ => Err(Stop::Unmodelled),
    })
    .nature(Steers);
    // Each wave that comes says how many others will, so the count need not be kept.
    t.add(&"ds_gws_init", Action::Nothing).operands(Kind::None, &[Kind::B32]);
    t.custom("ds_gws_barrier", |wave, instruction| {
        let others = wave.column(&instruction.sources[0]).as_flattened()[wave.exec().trailing_zeros() as usize % 64];
        if wave.exec() == 0 { Ok(()) } else { Err(Stop::GridBarrier(u64::from(others) + 1)) }
    })
    .operands(Kind::None, &[Kind::B32])
    .nature(Steers);
    clocks(t);
}

fn clocks(t: &mut Table) {
    for (name, kind) in [("s_sendmsg_rtn_b32", Kind::B32), ("s_sendmsg_rtn_b64", Kind::U64)] {
        t.custom(name, |wave, instruction| {
            const GET_REALTIME: i32 = 131;
            (instruction.immediate & 0xff == GET_REALTIME).then_some(()).ok_or(Stop::Unmodelled)?;
            wave.set_scalar(&instruction.result, clock::wall_clock());
            Ok(())
        })
        .operands(kind, &[])
        .nature(Varies);
    }
    for (name, read) in [("s_memrealtime", clock::wall_clock as fn() -> u64), ("s_memtime", clock::shader_cycles)] {
        t.custom(name, move |wave, instruction| {
            wave.set_scalar(&instruction.result, read());
            Ok(())
        })
        .operands(Kind::U64, &[])
        .nature(Varies);
    }
}

/// Every instruction is complete before the next one starts, so waits and hints have nothing to do.
fn waits(t: &mut Table) {
    let hints = "s_nop s_set_inst_prefetch_distance s_clause s_delay_alu s_waitcnt_depctr s_waitcnt s_wait_idle s_wakeup \
                 s_setprio s_icache_inv s_version s_waitcnt_vmcnt s_waitcnt_expcnt s_waitcnt_lgkmcnt s_gl1_inv \
                 s_dcache_inv s_dcache_inv_vol s_dcache_wb s_dcache_wb_vol s_ttracedata s_incperflevel s_decperflevel \
                 v_nop v_pipeflush ds_nop buffer_gl0_inv buffer_gl1_inv";
    hints.split(' ').for_each(|name| _ = t.add(&name, Action::Nothing));
    // The host's own store buffer is the one thing that can still be outstanding.
    for name in "s_waitcnt_vscnt buffer_wbl2 buffer_inv buffer_invl2 buffer_wbinvl1 buffer_wbinvl1_vol".split(' ') {
        t.custom(name, |_, _| {
            fence(SeqCst);
            Ok(())
        });
    }
}

fn relative(wave: &Wave, instruction: &Instruction) -> u64 {
    wave.pc.wrapping_add_signed(i64::from(instruction.immediate) * 4)
}

/// Leaves the return address in the instruction's result.
fn call(wave: &mut Wave, instruction: &Instruction, target: u64) -> Outcome {
    wave.set_scalar(&instruction.result, wave.pc);
    wave.pc = target;
    Ok(())
}

fn branch(t: &mut Table, name: &str, is_taken: impl Fn(&Wave) -> bool + Send + Sync + 'static) {
    t.custom(name, move |wave, instruction| {
        wave.pc = if is_taken(wave) { relative(wave, instruction) } else { wave.pc };
        Ok(())
    })
    .nature(Steers);
}

fn branches(t: &mut Table) {
    branch(t, "s_branch", |_| true);
    branch(t, "s_cbranch_scc0", |wave| !wave.scc());
    branch(t, "s_cbranch_scc1", Wave::scc);
    branch(t, "s_cbranch_vccz", |wave| wave.mask(VCC) == 0);
    branch(t, "s_cbranch_vccnz", |wave| wave.mask(VCC) != 0);
    branch(t, "s_cbranch_execz", |wave| wave.exec() == 0);
    branch(t, "s_cbranch_execnz", |wave| wave.exec() != 0);
    let indirect = |wave: &mut Wave, i: &Instruction| call(wave, i, wave.scalar(&i.sources[0]));
    t.custom("s_getpc_b64", |wave, i| call(wave, i, wave.pc)).operands(Kind::U64, &[]).nature(Steers);
    t.custom("s_setpc_b64", indirect).operands(Kind::None, &[Kind::U64]).nature(Steers);
    t.custom("s_swappc_b64", indirect).operands(Kind::U64, &[Kind::U64]).nature(Steers);
    t.custom("s_call_b64", |wave, i| call(wave, i, relative(wave, i))).operands(Kind::U64, &[]).nature(Steers);
}

/// The register that the immediate names, and the offset and mask of the field in it.
fn register_field(instruction: &Instruction) -> (u32, u32, u32) {
    let word = instruction.immediate as u32;
    (field(word, 0, 6), field(word, 6, 5), u32::MAX >> (31 - field(word, 11, 5)))
}

fn set_bits(register: &mut u32, offset: u32, mask: u32, value: u32) -> Outcome {
    *register = *register & !(mask << offset) | (value & mask) << offset;
    Ok(())
}

fn hardware_registers(t: &mut Table) {
    t.custom("s_getreg_b32", |wave, instruction| {
        let (register, offset, mask) = register_field(instruction);
        let value = match (register, wave.shape.is_cdna) {
            (MODE, _) => wave.mode,
            (4 | 20, true) | (23 | 24, false) => 0, // HW_ID, XCC_ID: every wave is on the first compute unit
            (29, false) => field(clock::shader_cycles() as u32, 0, 20), // SHADER_CYCLES
            _ => return Err(Stop::Unmodelled),
        };
        wave.set_scalar(&instruction.result, (value >> offset & mask).into());
        Ok(())
    })
    .operands(Kind::B32, &[])
    .nature(Varies);
    for (name, form) in [("s_setreg_b32", Form::Plain), ("s_setreg_imm32_b32", Form::Literal(0))] {
        t.custom(name, |wave, instruction| match (register_field(instruction), wave.scalar(&instruction.sources[0])) {
            ((MODE, offset, mask), value) => set_bits(&mut wave.mode, offset, mask, value as u32),
            _ => Err(Stop::Unmodelled),
        })
        .operands(Kind::None, &[Kind::B32])
        .form(form);
    }
    t.custom("s_round_mode", |wave, instruction| set_bits(&mut wave.mode, 0, 15, instruction.immediate as u32));
    t.custom("s_denorm_mode", |wave, instruction| set_bits(&mut wave.mode, 4, 15, instruction.immediate as u32));
}

/// M0 holds the index, and from bit 12 on which of the sources and the result it is for.
fn indexing(t: &mut Table) {
    fn set_index(wave: &mut Wave, instruction: &Instruction) -> Outcome {
        let index = wave.scalar(&instruction.sources[0]) as u32;
        set_bits(&mut wave.scalars[usize::from(M0)], 0, 255, index)
    }
    t.custom("s_set_gpr_idx_on", |wave, instruction| {
        wave.mode |= INDEXING;
        set_index(wave, instruction)?;
        set_bits(&mut wave.scalars[usize::from(M0)], 12, 15, instruction.immediate as u32 >> 8)
    })
    .operands(Kind::None, &[Kind::B32]);
    t.custom("s_set_gpr_idx_idx", set_index).operands(Kind::None, &[Kind::B32]);
    t.custom("s_set_gpr_idx_mode", |wave, i| set_bits(&mut wave.scalars[usize::from(M0)], 12, 15, i.immediate as u32));
    t.custom("s_set_gpr_idx_off", |wave, _| set_bits(&mut wave.mode, INDEXING.ilog2(), 1, 0));
}
