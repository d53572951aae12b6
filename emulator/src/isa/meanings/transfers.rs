//! Loads, stores and atomics. Each GPU spells their names its own way, from the same few words.

use super::float;
use crate::isa::instruction::{Action, Form, Op};
use crate::isa::number::{Half, from_bf16, to_bf16};
use crate::isa::operand::Kind;
use crate::isa::transfer::{Narrow, Transfer};
use crate::isa::value::{Meaning, Output};

pub fn named(name: &str) -> Option<Op> {
    let (prefix, rest) = name.split_once('_')?;
    ["s", "ds", "flat", "global", "scratch", "buffer"].contains(&prefix).then_some(())?;
    let rest = rest.replace("2st64", "_2addr_stride64").replace("read2", "read_2addr").replace("write2", "write_2addr");
    let rest = rest.replace("xchg2", "xchg_2addr");
    let mut words: Vec<_> = rest.split('_').collect();
    let mut take = |word: &str| words.extract_if(.., |own| *own == word).count() > 0;
    let [in_buffer, _, is_d16, is_high, to_lds, has_two, has_stride, returns, is_wide, is_packed] =
        ["buffer", "atomic", "d16", "hi", "lds", "2addr", "stride64", "rtn", "x2", "pk"].map(&mut take);
    let part = [Narrow::Whole, Narrow::Low, Narrow::High][usize::from(is_d16) + usize::from(is_high)];
    let transfer = match words[..] {
        ["load" | "read", ty] => size(ty).map(|(bytes, is_signed)| Transfer::Load { bytes, is_signed, part })?,
        ["store" | "write", ty] if !to_lds => Transfer::Store { bytes: size(ty)?.0, part },
        ["add", "f16"] if is_packed => atomic(|old: [Half; 2], a: [Half; 2]| [old[0] + a[0], old[1] + a[1]], false),
        ["add", "bf16"] if is_packed => atomic(|old: [u16; 2], a: [u16; 2]| [0, 1].map(|i| sum(old[i], a[i])), false),
        [verb, ty] if ty.ends_with("32") => narrow_atomic(verb, &ty[..1])?,
        [verb, ty] if ty.ends_with("64") => wide_atomic(verb, &ty[..1])?,
        [verb] if prefix != "ds" => {
            let (letter, verb) = match verb {
                "smin" | "smax" => ("i", &verb[1..]),
                _ => ("u", verb.trim_start_matches('u')),
            };
            if is_wide { wide_atomic(verb, letter) } else { narrow_atomic(verb, letter) }?
        }
        _ => return None,
    };
    let mut op = Op::new(Action::Memory(transfer));
    op.moves().form(match (has_two, returns, to_lds) {
        (true, ..) => Form::TwoAddresses(if has_stride { 64 } else { 1 }),
        (_, true, _) => Form::Returning,
        (.., true) => Form::ToLds,
        _ => Form::Plain,
    });
    op.sources[2] = if in_buffer { Kind::Dwords(4) } else { Kind::U64 };
    Some(op)
}

fn sum(a: u16, b: u16) -> u16 {
    to_bf16(f64::from(from_bf16(a)) + f64::from(from_bf16(b)))
}

/// A type's bytes, and whether it is signed.
fn size(ty: &str) -> Option<(u32, bool)> {
    let bytes = match ty {
        "byte" | "ubyte" | "sbyte" => 1,
        "short" | "ushort" | "sshort" => 2,
        "dword" => 4,
        _ if let Some(count) = ty.strip_prefix("dwordx") => 4 * count.parse::<u32>().ok()?,
        _ => ty.strip_prefix(['b', 'u', 'i'])?.parse::<u32>().ok()? / 8,
    };
    Some((bytes, ty.starts_with('i') || ["sbyte", "sshort"].contains(&ty)))
}

/// The meaning takes the old value, then the instruction's inputs.
fn atomic<I, M: Meaning<I>>(meaning: M, commutes: bool) -> Transfer {
    let inputs = M::SOURCES.iter().filter(|&&kind| kind != Kind::None).count() as u32 - 1;
    let update = Box::leak(Box::new(move |values| meaning.apply(values).parts().0));
    Transfer::Atomic { bytes: 4 * u32::from(M::SOURCES[0].dwords()), inputs, update, commutes }
}

macro_rules! atomics_of_one_width {
    ($name:ident, $unsigned:ty, $signed:ty, $float:ty) => {
        /// `letter` starts the name of the type.
        fn $name(verb: &str, letter: &str) -> Option<Transfer> {
            type U = $unsigned;
            type F = $float;
            Some(match (verb, letter) {
                ("add", "f") => atomic(|old: F, a: F| old + a, false),
                ("min", "f") => atomic(float::min::<F>, true),
                ("max", "f") => atomic(float::max::<F>, true),
                ("min", "i") => atomic(<$signed>::min, true),
                ("max", "i") => atomic(<$signed>::max, true),
                ("min", _) => atomic(U::min, true),
                ("max", _) => atomic(U::max, true),
                ("add", _) => atomic(U::wrapping_add, true),
                ("sub", _) => atomic(U::wrapping_sub, true),
                ("csub", _) => atomic(U::saturating_sub, true),
                ("rsub", _) => atomic(|old: U, a: U| a.wrapping_sub(old), false),
                ("inc", _) => atomic(|old: U, limit: U| if old >= limit { 0 } else { old + 1 }, true),
                ("dec", _) => atomic(|old: U, limit: U| if old == 0 || old > limit { limit } else { old - 1 }, true),
                ("and", _) => atomic(|old: U, a: U| old & a, true),
                ("or", _) => atomic(|old: U, a: U| old | a, true),
                ("xor", _) => atomic(|old: U, a: U| old ^ a, true),
                ("mskor", _) => atomic(|old: U, mask: U, a: U| old & !mask | a, false),
                ("swap" | "storexchg" | "wrxchg", _) => atomic(|_: U, new: U| new, false),
                ("cmpswap" | "cmpstore", "f") => {
                    atomic(|old: F, new: F, if_: F| if old == if_ { new } else { old }, false)
                }
                ("cmpswap" | "cmpstore", _) => {
                    atomic(|old: U, new: U, if_: U| if old == if_ { new } else { old }, false)
                }
                ("cmpst", "f") => atomic(|old: F, if_: F, new: F| if old == if_ { new } else { old }, false),
                ("cmpst", _) => atomic(|old: U, if_: U, new: U| if old == if_ { new } else { old }, false),
                _ => return None,
            })
        }
    };
}
atomics_of_one_width!(narrow_atomic, u32, i32, f32);
atomics_of_one_width!(wide_atomic, u64, i64, f64);
