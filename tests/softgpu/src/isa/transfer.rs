//! What memory instructions move: the loads, stores and atomics that LDS, flat, global, scratch and buffers share.

use super::addressing;
use super::float;
use super::instruction::Format::{self, Buffer, Ds, Flat, Global, Scratch, Smem};
use super::instruction::Kind;
use super::table::{Action, Form, Table};
use super::value::{Meaning, Output};

/// The part of a register that a narrow load or store uses.
#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    Whole,
    Low,
    High,
}

/// From the old value and up to two inputs, to the new value.
pub type Update = &'static (dyn Fn([u64; 4]) -> u64 + Send + Sync);

#[derive(Clone, Copy)]
pub enum Transfer {
    Load { bytes: u32, signed: bool, part: Part },
    Store { bytes: u32, part: Part },
    Atomic { bytes: u32, inputs: u32, update: Update },
}

impl Transfer {
    pub fn bytes(&self) -> u32 {
        let (Self::Load { bytes, .. } | Self::Store { bytes, .. } | Self::Atomic { bytes, .. }) = *self;
        bytes
    }
}

const NONE: u32 = u32::MAX;

pub fn add(t: &mut Table) {
    loads_and_stores(t);
    atomics(t);
    for size in 0..5 {
        let (bits, result) = (32 << size, Kind::Dwords(1 << size));
        t.custom(Smem, size, format!("load_b{bits}"), addressing::load_scalars)
            .operands(result, &[Kind::None, Kind::None, Kind::U64, Kind::B32]);
        t.custom(Smem, size + 8, format!("buffer_load_b{bits}"), addressing::load_scalars)
            .operands(result, &[Kind::None, Kind::None, Kind::Dwords(4), Kind::B32]);
    }
}

fn add_to(t: &mut Table, formats: &[Format], opcode: u32, name: &str, transfer: Transfer, form: Form) {
    for &format in formats.iter().filter(|_| opcode != NONE) {
        t.add(format, opcode, &name, Action::Memory(transfer)).form(form);
    }
}

fn loads_and_stores(t: &mut Table) {
    use Part::*;
    // The type, then the opcodes in LDS and elsewhere.
    let loads = [
        ("u8", Whole, 58, 16),
        ("i8", Whole, 57, 17),
        ("u16", Whole, 60, 18),
        ("i16", Whole, 59, 19),
        ("b32", Whole, 54, 20),
        ("b64", Whole, 118, 21),
        ("b96", Whole, 254, 22),
        ("b128", Whole, 255, 23),
        ("u8", Low, 162, 30),
        ("i8", Low, 164, 31),
        ("b16", Low, 166, 32),
        ("u8", High, 163, 33),
        ("i8", High, 165, 34),
        ("b16", High, 167, 35),
    ];
    let stores = [
        ("b8", Whole, 30, 24),
        ("b16", Whole, 31, 25),
        ("b32", Whole, 13, 26),
        ("b64", Whole, 77, 27),
        ("b96", Whole, 222, 28),
        ("b128", Whole, 223, 29),
        ("b8", High, 160, 36),
        ("b16", High, 161, 37),
    ];
    for (verb, rows) in [("load", &loads[..]), ("store", &stores)] {
        for &(name, part, in_lds, elsewhere) in rows {
            let bytes = name[1..].parse::<u32>().expect("the type ends in its width") / 8;
            let (transfer, lds_name) = match verb {
                "load" => (Transfer::Load { bytes, signed: name.starts_with('i'), part }, name.replace("b16", "u16")),
                _ => (Transfer::Store { bytes, part }, name.to_owned()),
            };
            let half = ["", "_d16", "_d16_hi"][part as usize];
            add_to(t, &[Ds], in_lds, &format!("{verb}_{lds_name}{half}"), transfer, Form::Plain);
            add_to(
                t,
                &[Flat, Global, Scratch, Buffer],
                elsewhere,
                &format!("{verb}{half}_{name}"),
                transfer,
                Form::Plain,
            );
            if matches!(bytes, 4 | 8) {
                two_addresses(t, in_lds + 1, verb, name, transfer);
            }
        }
    }
}

fn two_addresses(t: &mut Table, opcode: u32, verb: &str, suffix: &str, transfer: Transfer) {
    add_to(t, &[Ds], opcode, &format!("{verb}_2addr_{suffix}"), transfer, Form::TwoAddresses(1));
    add_to(t, &[Ds], opcode + 1, &format!("{verb}_2addr_stride64_{suffix}"), transfer, Form::TwoAddresses(64));
}

/// The meaning takes the old value, then the instruction's inputs.
fn atomic<I, M: Meaning<I>>(meaning: M) -> Transfer {
    let inputs = M::SOURCES.iter().filter(|&&kind| kind != Kind::None).count() as u32 - 1;
    let update = Box::leak(Box::new(move |values| meaning.apply(values).parts().0));
    Transfer::Atomic { bytes: 4 * u32::from(M::SOURCES[0].dwords()), inputs, update }
}

/// Each row has the name, the type's letter, the opcodes of the 32-bit form in LDS and elsewhere, and the meaning.
macro_rules! atomics_of_one_width {
    ($unsigned:ty, $signed:ty, $float:ty) => {{
        type U = $unsigned;
        [
            ("add", 'u', 0, 53, atomic(U::wrapping_add)),
            ("sub", 'u', 1, 54, atomic(U::wrapping_sub)),
            ("rsub", 'u', 2, NONE, atomic(|old: U, a: U| a.wrapping_sub(old))),
            ("inc", 'u', 3, 63, atomic(|old: U, limit: U| if old >= limit { 0 } else { old + 1 })),
            ("dec", 'u', 4, 64, atomic(|old: U, limit: U| if old == 0 || old > limit { limit } else { old - 1 })),
            ("min", 'i', 5, 56, atomic(<$signed>::min)),
            ("max", 'i', 6, 58, atomic(<$signed>::max)),
            ("min", 'u', 7, 57, atomic(U::min)),
            ("max", 'u', 8, 59, atomic(U::max)),
            ("and", 'b', 9, 60, atomic(|old: U, a: U| old & a)),
            ("or", 'b', 10, 61, atomic(|old: U, a: U| old | a)),
            ("xor", 'b', 11, 62, atomic(|old: U, a: U| old ^ a)),
            ("mskor", 'b', 12, NONE, atomic(|old: U, mask: U, a: U| old & !mask | a)),
            ("swap", 'b', 13, 51, atomic(|_: U, new: U| new)),
            ("cmpswap", 'b', 16, 52, atomic(|old: U, new: U, expected: U| if old == expected { new } else { old })),
            (
                "cmpswap",
                'f',
                17,
                80,
                atomic(|old: $float, new: $float, expected: $float| if old == expected { new } else { old }),
            ),
            ("min", 'f', 18, 81, atomic(float::min::<$float>)),
            ("max", 'f', 19, 82, atomic(float::max::<$float>)),
        ]
    }};
}

fn atomics(t: &mut Table) {
    const VECTOR_MEMORY: &[Format] = &[Flat, Global, Buffer];
    for (bits, rows) in [(32, atomics_of_one_width!(u32, i32, f32)), (64, atomics_of_one_width!(u64, i64, f64))] {
        for (name, letter, in_lds, elsewhere, transfer) in rows {
            let (in_lds, elsewhere) = match (bits, elsewhere) {
                (32, _) => (in_lds, elsewhere),
                (_, 51..=54) => (in_lds + 64, elsewhere + 14),
                (_, 56..=64) => (in_lds + 64, elsewhere + 13),
                _ => (in_lds + 64, NONE),
            };
            add_to(t, VECTOR_MEMORY, elsewhere, &format!("atomic_{name}_{letter}{bits}"), transfer, Form::Plain);
            let lds_name = if name == "swap" { "storexchg".to_owned() } else { name.replace("swap", "store") };
            add_to(t, &[Ds], in_lds + 32, &format!("{lds_name}_rtn_{letter}{bits}"), transfer, Form::Returning);
            if name == "swap" {
                two_addresses(t, in_lds + 33, &lds_name, &format!("rtn_b{bits}"), transfer);
            } else {
                add_to(t, &[Ds], in_lds, &format!("{lds_name}_{letter}{bits}"), transfer, Form::Plain);
            }
        }
    }
    let float_sum = atomic(|old: f32, a: f32| old + a);
    add_to(t, VECTOR_MEMORY, 86, "atomic_add_f32", float_sum, Form::Plain);
    add_to(t, &[Ds], 21, "add_f32", float_sum, Form::Plain);
    add_to(t, &[Ds], 121, "add_rtn_f32", float_sum, Form::Returning);
    add_to(t, &[Global, Buffer], 55, "atomic_csub_u32", atomic(u32::saturating_sub), Form::Plain);
}
