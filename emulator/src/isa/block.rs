//! Instructions that run one after the other, up to the first that may go on elsewhere.

use super::decode::{Encoding, decode};
use super::instruction::{Action, Format, Instruction, Nature, Op};
use super::meanings;
use super::operand::{Kind, Location, Modifiers, Operand, PARKED};
use super::step::Step;
use super::transfer::Transfer;

const MAX_INSTRUCTIONS: u64 = 128;
/// The reciprocal that starts a correctly rounded division is followed by the last step within so many instructions.
const DIVISION_LENGTH: usize = 96;

/// Why hardware may give another result than this emulator, with the instruction's name.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Inexact {
    Approximated(&'static str),
    /// An atomic whose result depends on which wave comes first.
    Ordered(&'static str),
    /// It reads a clock, or where the wave runs.
    Varying(&'static str),
}

pub struct Block {
    /// Without those that do nothing.
    pub steps: Box<[Step]>,
    pub instructions: u64,
    /// The address behind it. A block is empty if its first instruction is not modelled.
    pub end: u64,
    pub inexact: Option<Inexact>,
    pub varies: bool,
    /// It reads memory in a way that sees what other workgroups write.
    pub polls: bool,
}

fn instructions(mut words: &[u32], encoding: Encoding) -> impl Iterator<Item = Instruction> {
    std::iter::from_fn(move || decode(words, encoding).ok().inspect(|next| words = &words[next.words.into()..]))
}

impl Block {
    /// `words` start at `address`.
    pub fn decode(words: &[u32], address: u64, encoding: Encoding) -> Self {
        let (mut steps, mut end, mut count, mut inexact, mut polls) = (Vec::new(), address, 0, None, false);
        let mut varies = false;
        for mut instruction in instructions(words, encoding) {
            let (at, steers) = (end, instruction.op.nature == Nature::Steers);
            (end, count) = (end + 4 * u64::from(instruction.words), count + 1);
            let later = || instructions(&words[(end - address) as usize / 4..], encoding);
            let own = inexactness(&instruction, later);
            (inexact, varies) = (inexact.or(own), varies || matches!(own, Some(Inexact::Varying(_))));
            polls |= instruction.is_coherent && instruction.result.place != Location::None;
            let is_load = matches!(instruction.transfer(), Some(Transfer::Load { .. }));
            instruction.loads_once =
                instruction.is_coherent && instruction.format == Format::Flat && is_load && has_no_loop(later());
            steps.extend(parts(instruction).into_iter().map(|part| Step::new(part, at)));
            if steers || count == MAX_INSTRUCTIONS {
                break;
            }
        }
        Self { steps: steps.into(), instructions: count, end, inexact, varies, polls }
    }
}

/// Whether every path through these instructions soon comes to a barrier or to the end, without ever going back.
fn has_no_loop(instructions: impl Iterator<Item = Instruction>) -> bool {
    let (mut place, mut furthest) = (0, 0);
    for Instruction { name, words, immediate, .. } in instructions.take(MAX_INSTRUCTIONS as usize) {
        if matches!(name, "s_endpgm" | "s_barrier") && furthest <= place {
            return true;
        }
        place += i32::from(words);
        match name {
            "s_setpc_b64" | "s_swappc_b64" => return false,
            _ if !name.contains("branch") => {}
            _ if immediate < 0 => return false,
            _ => furthest = furthest.max(place + immediate),
        }
    }
    false
}

fn inexactness<I: Iterator<Item = Instruction>>(instruction: &Instruction, later: impl Fn() -> I) -> Option<Inexact> {
    let name = instruction.name;
    // Both kinds of division correct their reciprocal: that of floats at its end, that of integers once it is one.
    let ends_division =
        |next: Instruction| ["v_div_fmas", "v_cvt_u32_f32"].iter().any(|end| next.name.starts_with(end));
    let is_corrected = || name.starts_with("v_rcp") && later().take(DIVISION_LENGTH).any(ends_division);
    match (instruction.op.nature, instruction.transfer()) {
        (Nature::Approximates, _) if !is_corrected() => Some(Inexact::Approximated(name)),
        (Nature::Varies, _) => Some(Inexact::Varying(name)),
        (_, Some(Transfer::Atomic { commutes, .. })) if !commutes || instruction.result.place != Location::None => {
            Some(Inexact::Ordered(name))
        }
        _ => instruction.partner.as_ref().and_then(|partner| inexactness(partner, later)),
    }
}

/// The single operations that an instruction comes to.
fn parts(mut instruction: Instruction) -> Vec<Instruction> {
    let (first, second) = match (&instruction.op.action, instruction.partner.take()) {
        (Action::Nothing, _) => return Vec::new(),
        (Action::Pair(each), _) => (dword_of(&instruction, each, 0), dword_of(&instruction, each, 1)),
        (_, Some(partner)) => (instruction, *partner),
        _ => return vec![instruction],
    };
    // Both read before either writes.
    if !second.sources.iter().any(|source| source.place == first.result.place) {
        return vec![first, second];
    }
    let parked = Operand::new(Location::Vector(PARKED), Kind::B32);
    let mut delivery = Instruction::new(meaning("v_mov_b32"), first.name, Format::Vector);
    (delivery.result, delivery.sources[0]) = (first.result, parked);
    vec![Instruction { result: parked, ..first }, second, delivery]
}

fn meaning(name: &str) -> &'static Op {
    meanings::named(name).expect("the table has it")
}

/// One half of an instruction on pairs of dwords. Its modifiers are those of pairs of 16 bits.
fn dword_of(pair: &Instruction, each: &str, dword: usize) -> Instruction {
    let mut half = Instruction { op: meaning(each), ..pair.clone() };
    let select = |operand: &Operand, is_high: bool, kind: Kind| {
        let place = match operand.place {
            Location::Constant(value) => Location::Constant(value >> (32 * u32::from(is_high)) & 0xffff_ffff),
            _ => operand.registers().nth(is_high.into()).unwrap_or_default(),
        };
        Operand::new(place, kind)
    };
    half.result = select(&pair.result, dword == 1, half.op.result);
    let is_move = half.op.sources[1] == Kind::None;
    for (index, source) in half.sources.iter_mut().enumerate() {
        // A move takes the low half of its result from one source, and the high half from the other.
        let (own, side) = if is_move { (&pair.sources[dword], 0) } else { (&pair.sources[index], dword) };
        let Modifiers { low_from_high, high_from_low, flip, .. } = own.modifiers;
        *source = select(own, [low_from_high, !high_from_low][side], half.op.sources[index]);
        source.modifiers.flip = if is_move { 0 } else { flip << (16 * (1 - side)) & 1 << 31 };
    }
    half
}
