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

#[cfg(test)]
mod tests {
    use super::*;

    const TEST_ANSWER: &[u8] = &[0x85, 0xc0];
    const NOTE_ANSWER: &[u8] = &[0x0f, 0x94, 0x44, 0x24, 0x10];
    const SKIP_UNLESS_ZERO: &[u8] = &[0x75, 0x40];
    const TEST_NOTE: &[u8] = &[0x84, 0xc0];
    const SKIP_IF_ZERO: &[u8] = &[0x74, 0x40];
    const JUMP_OVER_RETURN_IF_ZERO: &[u8] = &[0x74, 0x01, 0xc3];
    const ID_FROM_FRAME_TO_RDX: &[u8] = &[0x48, 0x8b, 0x95, 0xb8, 0xf9, 0xff, 0xff];
    const ID_FROM_OBJECT_TO_RDX: &[u8] = &[0x48, 0x8b, 0x53, 0x08];
    /// Reads the table, wherever in the code it stands.
    const OFFSET_TO_RAX: &[u8] = &[0x48, 0x8b, 0x05, 0x00, 0x10, 0x00, 0x00];
    const STORE_RDX_AT_RAX: &[u8] = &[0x64, 0x48, 0x89, 0x10];
    const STORE_EDX_AT_RAX: &[u8] = &[0x64, 0x89, 0x10];
    const CLEAR_EDX: &[u8] = &[0x31, 0xd2];
    const CALL_RCX: &[u8] = &[0xff, 0xd1];

    struct Library {
        code: Vec<u8>,
        table: [u8; 8],
    }

    impl Memory for Library {
        fn read(&self, address: u64, len: usize) -> Option<&[u8]> {
            if address >= 0x1000 { Some(&self.table) } else { self.code.get(address as usize..)?.get(..len) }
        }
    }

    fn find(code: &[&[u8]], offset: i64) -> Option<i64> {
        find_variable(0, &Library { code: [code.concat(), vec![0xcc; 99]].concat(), table: offset.to_le_bytes() })
    }

    #[test]
    fn either_branch_and_either_order_of_loads_is_followed() {
        let inline =
            [TEST_ANSWER, NOTE_ANSWER, SKIP_UNLESS_ZERO, ID_FROM_FRAME_TO_RDX, OFFSET_TO_RAX, STORE_RDX_AT_RAX];
        let outlined = [TEST_ANSWER, JUMP_OVER_RETURN_IF_ZERO, OFFSET_TO_RAX, ID_FROM_OBJECT_TO_RDX, STORE_RDX_AT_RAX];
        assert_eq!([find(&inline, -264), find(&outlined, -8)], [Some(-264), Some(-8)]);
        let unoptimised = [TEST_ANSWER, NOTE_ANSWER, TEST_NOTE, SKIP_IF_ZERO, ID_FROM_OBJECT_TO_RDX, OFFSET_TO_RAX];
        assert_eq!(find(&[&unoptimised[..], &[STORE_RDX_AT_RAX]].concat(), -16), Some(-16));
    }

    #[test]
    fn anything_else_is_refused() {
        let ending_with = |end: &[&[u8]], offset| {
            find(&[&[TEST_ANSWER, SKIP_UNLESS_ZERO, ID_FROM_FRAME_TO_RDX, OFFSET_TO_RAX], end].concat(), offset)
        };
        assert_eq!(ending_with(&[STORE_RDX_AT_RAX], -8), Some(-8));
        assert_eq!(ending_with(&[STORE_RDX_AT_RAX], 0x7f00_0000_0000), None);
        assert_eq!(ending_with(&[STORE_EDX_AT_RAX], -8), None);
        assert_eq!(ending_with(&[CLEAR_EDX, STORE_RDX_AT_RAX], -8), None);
        assert_eq!(ending_with(&[CALL_RCX, STORE_RDX_AT_RAX], -8), None);
        assert_eq!(find(&[ID_FROM_FRAME_TO_RDX, OFFSET_TO_RAX, STORE_RDX_AT_RAX], -8), None);
    }
}
