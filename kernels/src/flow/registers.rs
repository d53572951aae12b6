//! What each register may hold at one place in the code.

use crate::uses::Shift;
use hiptape_emulator::isa::operand::{Location, Operand};
use std::collections::BTreeMap;

/// Pointers, by their numbers among those that are followed. The later ones share the last bit.
pub type Pointers = u64;

/// Stands for the pointer to the arguments themselves.
pub const SEGMENT: Pointers = 1 << 63;
pub const LAST_NUMBER: usize = 62;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exact {
    Number(u32),
    /// The low dword of the address of this byte of the arguments.
    InSegment(u32),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Value {
    /// Those whose high dwords it may come from. Low dwords also go into plain numbers, as in tests for alignment.
    pub pointers: Pointers,
    pub shift: Shift,
    pub exact: Option<Exact>,
}

impl Value {
    pub const LOADED: Self = Self::number(Shift::LOADED);
    pub const ZERO: Self = Self::constant(0);
    pub const SEGMENT: [Self; 2] = [
        Self { exact: Some(Exact::InSegment(0)), ..Self::number(Shift::NONE) },
        Self { pointers: SEGMENT, ..Self::number(Shift::NONE) },
    ];

    pub const fn number(shift: Shift) -> Self {
        Self { pointers: 0, shift, exact: None }
    }

    pub const fn constant(value: u32) -> Self {
        Self {
            pointers: 0,
            shift: if value == 0 { Shift::NONE } else { Shift::CONSTANT },
            exact: Some(Exact::Number(value)),
        }
    }

    /// It is one or the other.
    pub fn or(self, other: Self) -> Self {
        let exact = self.exact.filter(|_| self.exact == other.exact);
        Self { pointers: self.pointers | other.pointers, shift: self.shift.least(other.shift), exact }
    }

    pub fn plus(self, other: Self) -> Self {
        let exact = match (self.exact, other.exact) {
            (Some(Exact::Number(a)), Some(Exact::Number(b))) => Some(Exact::Number(a.wrapping_add(b))),
            (Some(Exact::InSegment(a)), Some(Exact::Number(b)))
            | (Some(Exact::Number(a)), Some(Exact::InSegment(b))) => Some(Exact::InSegment(a.wrapping_add(b))),
            _ => None,
        };
        Self { pointers: self.pointers | other.pointers, shift: self.shift.plus(other.shift), exact }
    }
}

/// A register, or one lane of a vector register, in which compilers keep scalar ones that they have no room for.
type Key = (u16, Option<u8>);

const FIRST_VECTOR: u16 = 256;

fn number(place: Location) -> Option<u16> {
    match place {
        Location::Scalar(index) => Some(index.into()),
        Location::Vector(row) => Some(FIRST_VECTOR + row),
        _ => None,
    }
}

/// Those that are left out hold [`Value::LOADED`], as most do.
#[derive(Clone, Default)]
pub struct Registers(BTreeMap<Key, Value>);

impl Registers {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    fn get(&self, key: Key) -> Value {
        self.0.get(&key).copied().unwrap_or(Value::LOADED)
    }

    /// An operand that is absent, or has no such dword, reads as zero.
    pub fn dword(&self, operand: &Operand, dword: u8) -> Value {
        match (operand.place, number(operand.place)) {
            _ if dword >= operand.dwords => Value::ZERO,
            (Location::Constant(value), _) => {
                Value::constant(value.checked_shr(32 * u32::from(dword)).unwrap_or(0) as u32)
            }
            (_, Some(first)) => self.get((first + u16::from(dword), None)),
            _ => Value::ZERO,
        }
    }

    pub fn pointers_in(&self, operand: &Operand) -> Pointers {
        (0..operand.dwords).fold(0, |all, dword| all | self.dword(operand, dword).pointers)
    }

    pub fn set(&mut self, place: Location, value: Value) {
        let Some(register) = number(place) else { return };
        self.0.extract_if((register, None)..(register + 1, None), |_, _| true).for_each(drop);
        self.0.extend((value != Value::LOADED).then_some(((register, None), value)));
    }

    /// Sets the registers of an operand, from the first on.
    pub fn set_all(&mut self, operand: &Operand, values: impl IntoIterator<Item = Value>) {
        operand.registers().zip(values).for_each(|(place, value)| self.set(place, value));
    }

    pub fn lane(&self, vector: &Operand, lane: u8) -> Value {
        let known = number(vector.place).and_then(|register| self.0.get(&(register, Some(lane))));
        known.copied().unwrap_or(self.dword(vector, 0))
    }

    pub fn set_lane(&mut self, vector: &Operand, lane: u8, value: Value) {
        let Some(register) = number(vector.place) else { return };
        let whole = Value { pointers: self.get((register, None)).pointers | value.pointers, ..Value::LOADED };
        self.0.extend([((register, None), whole), ((register, Some(lane)), value)]);
    }

    /// A copy of its vector registers alone.
    pub fn vectors(&self) -> Self {
        Self(self.0.range((FIRST_VECTOR, None)..).map(|(key, value)| (*key, *value)).collect())
    }

    /// Each register may also hold what it does in `other`. Returns whether that is news.
    pub fn join(&mut self, other: &Self) -> bool {
        self.join_from((0, None), other)
    }

    pub fn join_vectors(&mut self, other: &Self) {
        self.join_from((FIRST_VECTOR, None), other);
    }

    fn join_from(&mut self, first: Key, other: &Self) -> bool {
        // A lane that only one side has written is not read on the other: what is spilled is stored before it is loaded.
        let only_own = self.0.range(first..).filter(|(key, _)| key.1.is_none() && !other.0.contains_key(key));
        let only_own = only_own.map(|(key, own)| (*key, own.or(Value::LOADED)));
        let theirs = other.0.range(first..).map(|(key, value)| match self.0.get(key) {
            None if key.1.is_some() => (*key, *value),
            _ => (*key, self.get(*key).or(*value)),
        });
        let news: Vec<_> = only_own.chain(theirs).filter(|(key, value)| self.0.get(key) != Some(value)).collect();
        self.0.extend(news.iter().copied());
        !news.is_empty()
    }
}
