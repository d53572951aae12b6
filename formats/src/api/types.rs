//! The types of C, as declarations give them.

use crate::ids::{EnumId, HandleTypeId, StructId};

#[derive(Clone, Debug, PartialEq)]
pub enum Type {
    Void,
    Bool,
    Char,
    Int { size: u8, signed: bool },
    Float { size: u8 },
    Callback,
    Pointer { to: Box<Type>, constant: bool },
    Array { of: Box<Type>, len: usize },
    Enum(EnumId),
    Struct(StructId),
    Handle(HandleTypeId),
}

#[derive(Clone, Debug)]
pub struct Enum {
    pub name: String,
    pub size: usize,
    pub values: Vec<(String, i64)>,
}

impl Enum {
    /// The first name with this value: later ones are deprecated aliases.
    pub fn name_of(&self, value: u64) -> Option<&str> {
        let mask = u64::MAX >> (64 - 8 * self.size);
        self.values.iter().find(|(_, known)| (*known as u64 ^ value) & mask == 0).map(|(name, _)| name.as_str())
    }
}
