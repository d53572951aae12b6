//! The instructions that a kernel can reach, in runs that are entered only at their starts.

use hiptape_emulator::isa::decode::{Encoding, decode};
use hiptape_emulator::isa::instruction::Instruction;
use hiptape_emulator::isa::operand::Location;
use rustc_hash::{FxHashMap, FxHashSet};

const MAX_INSTRUCTIONS: usize = 1 << 18;
/// This trap is for a debugger, and the kernel goes on.
const DEBUG_TRAP: i32 = 3;
/// After these, any register may have been read or written.
const UNFOLLOWED: [&str; 4] = ["s_swappc", "s_call", "movrel", "s_set_gpr_idx_on"];

/// Places are indexes of words.
#[derive(Default)]
pub struct Block {
    pub instructions: Vec<Instruction>,
    pub next: [Option<usize>; 2],
}

pub struct Blocks {
    by_start: FxHashMap<usize, Block>,
    /// Each instruction is known, and so is all that can come after it.
    pub is_complete: bool,
}

/// A jump that is too long for a branch adds a constant to the program counter, in a pair of registers.
#[derive(Default)]
struct LongJump(Option<(Location, usize)>);

impl LongJump {
    fn follow(&mut self, instruction: &Instruction, after: usize) {
        let [first, second, ..] = instruction.sources.map(|source| source.place);
        self.0 = match (instruction.name, self.0, second) {
            ("s_getpc_b64", ..) => Some((instruction.result.place, after)),
            ("s_add_u32", Some((pair, base)), Location::Constant(bytes))
                if [first, instruction.result.place] == [pair; 2] =>
            {
                Some((pair, base.wrapping_add_signed(bytes as i32 as isize / 4)))
            }
            ("s_addc_u32" | "s_waitcnt_depctr" | "s_delay_alu" | "s_nop" | "s_setpc_b64", known, _) => known,
            _ => None,
        };
    }

    fn target(&self, jump: &Instruction) -> Option<usize> {
        self.0.filter(|(pair, _)| *pair == jump.sources[0].place).map(|(_, target)| target)
    }
}

impl Blocks {
    /// `None` if there are too many.
    pub fn from(words: &[u32], entry: usize, encoding: Encoding, steps: &mut usize) -> Option<Self> {
        let (mut decoded, mut is_complete) = (FxHashMap::default(), true);
        let (mut starts, mut open) = (FxHashSet::from_iter([entry]), vec![entry]);
        while let Some(mut index) = open.pop() {
            let mut jump = LongJump::default();
            while !decoded.contains_key(&index) {
                *steps += 1;
                (decoded.len() < MAX_INSTRUCTIONS).then_some(())?;
                let Ok(instruction) = decode(words.get(index..).unwrap_or_default(), encoding) else {
                    is_complete = false;
                    break;
                };
                let (name, after) = (instruction.name, index + usize::from(instruction.words));
                let relative = after.wrapping_add_signed(instruction.immediate as isize);
                jump.follow(&instruction, after);
                let next = match name {
                    "s_branch" => Some([Some(relative), None]),
                    "s_setpc_b64" => Some([jump.target(&instruction), None]),
                    "s_endpgm" | "s_code_end" => Some([None; 2]),
                    "s_trap" if instruction.immediate != DEBUG_TRAP => Some([None; 2]),
                    _ => name.starts_with("s_cbranch").then_some([Some(after), Some(relative)]),
                };
                is_complete &= !UNFOLLOWED.iter().any(|part| name.contains(part));
                is_complete &= name != "s_setpc_b64" || jump.target(&instruction).is_some();
                decoded.insert(index, (instruction, next));
                if let Some(next) = next {
                    open.extend(next.into_iter().flatten().filter(|&start| starts.insert(start)));
                    break;
                }
                index = after;
                // Code that is entered in the middle of an instruction can run into another run.
                starts.extend(decoded.contains_key(&index).then_some(index));
            }
        }
        let mut block_at = |mut index: usize| {
            let mut block = Block::default();
            while let Some((instruction, next)) = decoded.remove(&index) {
                index += usize::from(instruction.words);
                block.instructions.push(instruction);
                if let Some(next) = next.or(starts.contains(&index).then_some([Some(index), None])) {
                    block.next = next;
                    break;
                }
            }
            block
        };
        Some(Self { by_start: starts.iter().map(|&start| (start, block_at(start))).collect(), is_complete })
    }

    pub fn at(&self, start: usize) -> &Block {
        &self.by_start[&start]
    }
}
