//! Finds the thread-local variable from which HIP copies a correlation id into each command that it builds.
//!
//! HIP sets it only for a tracer that fills in a struct whose layout differs by release. Writing it ourselves needs no
//! layout, and the code that follows HIP's question to the tracer shows where it is.

use hiptape_formats::api::Memory;
use hiptape_formats::bytes::word;
use iced_x86::{Code, Decoder, DecoderOptions, FlowControl, Mnemonic, OpKind, Register};

const MAX_INSTRUCTIONS: usize = 24;
const MAX_INSTRUCTION_SIZE: usize = 15;
/// Static thread-local storage lies just below the thread pointer.
const MAX_DISTANCE: i64 = 1 << 28;

#[derive(Clone, Copy)]
enum Held {
    /// From the library's table of offsets.
    Constant(i64),
    Id,
}

/// The variable's offset from the thread pointer. `resume` is where the callback returns to: after a test of its answer,
/// the path for 0 must load the id and store it at an offset that the loader has fixed.
pub fn find_variable(resume: u64, memory: &dyn Memory) -> Option<i64> {
    let mut registers = [None; 16];
    let (mut next, mut has_tested, mut has_branched) = (resume, false, false);
    // Code that is not optimised keeps the answer as a truth value, and tests that.
    let (mut has_noted, mut has_tested_note) = (false, false);
    for _ in 0..MAX_INSTRUCTIONS {
        let step = Decoder::with_ip(64, memory.read(next, MAX_INSTRUCTION_SIZE)?, next, DecoderOptions::NONE).decode();
        next = step.next_ip();
        let [target, source] = [step.op0_register(), step.op1_register()];
        has_noted |= has_tested && step.mnemonic() == Mnemonic::Sete;
        match (step.mnemonic(), step.flow_control()) {
            (Mnemonic::Test | Mnemonic::Cmp, _) => {
                let with_zero = match step.mnemonic() {
                    Mnemonic::Test => target == source,
                    _ => step.try_immediate(1).ok() == Some(0),
                };
                has_tested = with_zero && target == Register::EAX;
                has_tested_note = with_zero && has_noted && target.is_gpr8();
            }
            (Mnemonic::Je | Mnemonic::Jne, _) if has_tested_note => {
                has_branched = true;
                next = if step.mnemonic() == Mnemonic::Jne { step.near_branch_target() } else { next };
            }
            (Mnemonic::Je | Mnemonic::Jne, _) if has_tested && !has_branched => {
                has_branched = true;
                next = if step.mnemonic() == Mnemonic::Je { step.near_branch_target() } else { next };
            }
            (_, FlowControl::UnconditionalBranch) => next = step.near_branch_target(),
            (_, FlowControl::Next) if step.segment_prefix() == Register::FS => {
                let is_plain_store = step.code() == Code::Mov_rm64_r64
                    && step.memory_index() == Register::None
                    && step.memory_displacement64() == 0;
                let loaded = |register: Register| register.is_gpr64().then(|| registers[register.number()]).flatten();
                let (Held::Constant(offset), Held::Id) = (loaded(step.memory_base())?, loaded(source)?) else {
                    return None;
                };
                let is_plausible = (-MAX_DISTANCE..0).contains(&offset) && offset % 8 == 0;
                return (has_branched && is_plain_store && is_plausible).then_some(offset);
            }
            (_, FlowControl::Next) if target.is_gpr() => {
                let is_load = step.code() == Code::Mov_r64_rm64 && step.op1_kind() == OpKind::Memory;
                registers[target.full_register().number()] = match (is_load, step.is_ip_rel_memory_operand()) {
                    (true, true) => Some(Held::Constant(word(memory.read(step.ip_rel_memory_address(), 8)?) as i64)),
                    (true, false) => Some(Held::Id),
                    (false, _) => None,
                };
            }
            (_, FlowControl::Next) => {}
            _ => return None,
        }
    }
    None
}
