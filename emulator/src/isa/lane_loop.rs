//! Applies a meaning in every lane of a half. This loop is all that is compiled for each vector opcode.

use super::operand::Kind;
use super::value::{Meaning, Output};
use super::wave::{Bank, LANES};
use crate::simd;

/// The first row of each source and of the result.
#[derive(Clone, Copy, Default)]
pub struct Places {
    pub sources: [u16; 4],
    pub result: u16,
}

/// One half's share of an instruction.
#[derive(Clone, Copy)]
pub struct Share {
    /// Only these lanes of the result change.
    pub lanes: u32,
    /// The source that is a mask.
    pub mask: u32,
    pub first_lane: u32,
}

/// Gives each lane's flag.
pub type LaneFunction = Box<dyn Fn(&mut Bank, &Places, Share) -> u32 + Send + Sync>;

/// `is_wide` asks for vector instructions, if the CPU has them.
pub fn in_every_lane<I, M: Meaning<I>>(meaning: M, is_wide: bool) -> LaneFunction {
    simd::wide! {
        fn wide<I, M: Meaning<I>>(meaning: M) -> LaneFunction {
            Box::new(move |bank, places, share| {
                let types = (M::SOURCES, M::Result::RESULT);
                run(types, #[inline(always)] |sources| meaning.apply(sources).parts(), bank, places, share)
            })
        }
    }
    /// One copy serves every opcode.
    #[inline(never)]
    fn narrow(types: ([Kind; 4], Kind), meaning: Box<dyn Fn([u64; 4]) -> (u64, bool) + Send + Sync>) -> LaneFunction {
        Box::new(move |bank, places, share| run(types, &meaning, bank, places, share))
    }
    if is_wide && simd::is_wide() {
        // SAFETY: the CPU has those instructions.
        return unsafe { wide(meaning) };
    }
    narrow((M::SOURCES, M::Result::RESULT), Box::new(move |sources| meaning.apply(sources).parts()))
}

#[inline(always)]
fn run(
    (kinds, result): ([Kind; 4], Kind),
    meaning: impl Fn([u64; 4]) -> (u64, bool),
    bank: &mut Bank,
    places: &Places,
    share: Share,
) -> u32 {
    let (mut low, mut high, mut flags) = ([0; LANES], [0; LANES], 0);
    for lane in 0..LANES {
        macro_rules! source {
            ($index:literal) => {{
                let dword = |dword: u16| u64::from(bank[places.sources[$index] + dword][lane]);
                match kinds[$index] {
                    Kind::None => 0,
                    Kind::Mask => (share.mask & 1 << lane).into(),
                    Kind::Lane => u64::from(share.first_lane + lane as u32),
                    kind if kind.dwords() == 2 => dword(1) << 32 | dword(0),
                    _ => dword(0),
                }
            }};
        }
        let (value, flag) = meaning([source!(0), source!(1), source!(2), source!(3)]);
        (low[lane], high[lane]) = (value as u32, (value >> 32) as u32);
        flags |= if flag { 1 << lane } else { 0 };
    }
    if result.dwords() > 0 {
        bank.merge(places.result, share.lanes, u32::MAX, &low);
    }
    if result.dwords() > 1 {
        bank.merge(places.result + 1, share.lanes, u32::MAX, &high);
    }
    flags & share.lanes
}
