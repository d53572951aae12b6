//! The contents of an opaque descriptor: read through its getters, and put back through its setters. One that has no
//! getters is followed instead, through the calls that change it.

use super::expr::{Expr, Memory, members};
use super::types::Type;
use crate::bytes::{from_words, put_counted, word};
use crate::ids::FunctionId;

/// No tensor has more dimensions than this.
const MAX_COUNT: usize = 16;

/// Room for one member.
type MemberWords = [u64; MAX_COUNT];

/// Calls a function with one word for each parameter, and says whether it succeeded.
pub type Caller<'a> = &'a dyn Fn(FunctionId, &[u64]) -> bool;

/// What one type of handle holds. Traces store members by position, so a new one goes last.
#[derive(Clone, Debug, Default)]
pub struct Descriptor {
    pub members: Vec<Member>,
    pub(super) getters: Vec<Accessor>,
    pub(super) setters: Vec<Accessor>,
}

#[derive(Clone, Debug)]
pub struct Member {
    pub name: String,
    /// Of an element, for an array.
    pub ty: Type,
    pub size: usize,
    /// For an array, the member that holds its length.
    pub count: Option<usize>,
    /// For one that is followed: what it starts as, unless its creation says, and the attribute that sets it.
    pub(super) initial: Option<u64>,
    pub(super) attribute: Option<u64>,
}

impl Member {
    /// It holds what it does in every new descriptor.
    pub fn is_unset(&self, bytes: &[u8]) -> bool {
        self.initial == Some(word(bytes))
    }
}

/// What a call sets in a descriptor that is followed.
#[derive(Clone, Debug)]
pub enum Setting {
    Member {
        name: String,
        value: Expr,
    },
    Attribute {
        which: Expr,
        buffer: Expr,
    },
    /// All that the one with this handle holds.
    All(Expr),
}

#[derive(Clone, Debug)]
pub(super) struct Accessor {
    pub function: FunctionId,
    pub operands: Vec<Operand>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Operand {
    Handle,
    Number(u64),
    Value(usize),
    Place(usize),
    Scratch,
}

impl Accessor {
    fn members(&self) -> impl Iterator<Item = usize> {
        self.operands.iter().filter_map(|operand| match *operand {
            Operand::Value(member) | Operand::Place(member) => Some(member),
            _ => None,
        })
    }

    fn call(&self, handle: u64, places: &mut [MemberWords], call: Caller) -> bool {
        let mut scratch = MemberWords::default();
        let args = self.operands.iter().map(|operand| match *operand {
            Operand::Handle => handle,
            Operand::Number(number) => number,
            Operand::Value(member) => places[member][0],
            Operand::Place(member) => places[member].as_mut_ptr() as u64,
            Operand::Scratch => scratch.as_mut_ptr() as u64,
        });
        call(self.function, &args.collect::<Vec<_>>())
    }
}

impl Descriptor {
    pub fn position(&self, name: &str) -> Option<usize> {
        self.members.iter().position(|member| member.name == name)
    }

    pub fn is_followed(&self) -> bool {
        self.getters.is_empty()
    }

    /// What it holds after these settings. `before` is empty for a new one.
    pub(super) fn follow(&self, before: &[u8], settings: &[Setting], args: &[u8], memory: &dyn Memory) -> Vec<u8> {
        let (mut bytes, mut before) = (Vec::new(), members(before).map(word));
        for (index, member) in self.members.iter().enumerate() {
            let set = settings.iter().find_map(|setting| match setting {
                Setting::Member { name, value } if *name == member.name => Some(value.signed(args, memory)? as u64),
                Setting::Attribute { which, buffer } if which.eval(args, memory) == member.attribute => {
                    memory.read(buffer.eval(args, memory)?, member.size).map(word)
                }
                Setting::All(source) => members(memory.description(source.eval(args, memory)?)?).nth(index).map(word),
                _ => None,
            });
            put_counted(
                &mut bytes,
                &set.or(before.next()).or(member.initial).unwrap_or(0).to_le_bytes()[..member.size],
            );
        }
        bytes
    }

    /// Whether a call can put it right. If not, it is as it was made.
    pub fn has_setters(&self) -> bool {
        !self.setters.is_empty()
    }

    fn len_of(&self, member: usize, places: &[MemberWords]) -> Option<usize> {
        let count = self.members[member].count.map_or(1, |count| places[count][0] as usize);
        (count <= MAX_COUNT).then(|| count * self.members[member].size)
    }

    fn fits(&self, accessor: &Accessor, places: &[MemberWords]) -> bool {
        accessor.members().all(|member| self.len_of(member, places).is_some())
    }

    /// The bytes of a [`Description`] of a live object.
    pub fn read(&self, handle: u64, call: Caller) -> Option<Vec<u8>> {
        let mut places = vec![MemberWords::default(); self.members.len()];
        for getter in &self.getters {
            (self.fits(getter, &places) && getter.call(handle, &mut places, call)).then_some(())?;
        }
        let mut bytes = Vec::new();
        for (member, place) in places.iter().enumerate() {
            put_counted(&mut bytes, &from_words(place)[..self.len_of(member, &places)?]);
        }
        Some(bytes)
    }

    /// Makes a live object, which now holds `present`, hold `wanted`. A setter resets more than its members, so only
    /// those from the first that has something to change are called.
    pub fn write(&self, handle: u64, present: &[u8], wanted: &[u8], call: Caller) -> bool {
        let mut places = vec![MemberWords::default(); self.members.len()];
        for (place, bytes) in places.iter_mut().zip(members(wanted)) {
            place.iter_mut().zip(bytes.chunks(8)).for_each(|(slot, bytes)| *slot = word(bytes));
        }
        let is_right = |member| members(present).nth(member) == members(wanted).nth(member);
        let mut needed = self.setters.iter().skip_while(|setter| setter.members().all(is_right));
        needed.all(|setter| self.fits(setter, &places) && setter.call(handle, &mut places, call))
    }
}

/// What a descriptor held when a call was given it.
#[derive(Clone, Copy)]
pub struct Description<'a> {
    pub descriptor: &'a Descriptor,
    pub bytes: &'a [u8],
}

impl<'a> Description<'a> {
    pub fn members(self) -> impl Iterator<Item = (&'a Member, &'a [u8])> {
        self.descriptor.members.iter().zip(members(self.bytes))
    }

    fn member(self, name: &str) -> Option<(&'a Member, &'a [u8])> {
        self.members().find(|(member, _)| member.name == name)
    }

    /// A member that is a whole number or an enum's value, or the elements of an array of such.
    pub fn numbers(self, name: &str) -> Vec<u64> {
        self.member(name)
            .map(|(member, bytes)| bytes.chunks(member.size.max(1)).map(word).collect())
            .unwrap_or_default()
    }

    pub fn number(self, name: &str) -> Option<u64> {
        self.member(name).map(|(_, bytes)| word(bytes))
    }

    pub fn float(self, name: &str) -> Option<f64> {
        self.member(name).map(|(_, bytes)| crate::bytes::float(bytes))
    }
}
