//! The tensors that an allocator has cut out of its allocations, by address.

use hiptape_formats::api::{Element, NewTensor};
use hiptape_formats::bytes::{until_nul, words};
use hiptape_formats::ids::Seq;
use hiptape_formats::text::printable;
use hiptape_formats::trace::Call;
use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

/// How their names start.
pub(super) const PREFIX: &str = "tensor";

/// It lies inside one live allocation, and overlaps no other tensor.
#[derive(Clone, Debug, PartialEq)]
pub struct Tensor {
    /// Counts the process's tensors from 1.
    pub number: u32,
    pub address: u64,
    pub size: u64,
    pub element: Option<Element>,
    /// As it was allocated. Its views can have any other.
    pub shape: Option<Arc<[u64]>>,
    /// Safe to print.
    pub operator: Option<Arc<str>>,
    pub made_by: Seq,
    pub made_ns: u64,
}

impl Tensor {
    pub fn range(&self) -> Range<u64> {
        self.address..self.address + self.size
    }

    /// `f16[8,32]`, or what is known of that.
    pub fn form(&self) -> Option<String> {
        let sides = self.shape.as_ref().map(|shape| Vec::from_iter(shape.iter().map(u64::to_string)).join(","));
        let sides = sides.map(|sides| format!("[{sides}]")).unwrap_or_default();
        Some(format!("{}{sides}", self.element.map_or("", |element| element.name))).filter(|form| !form.is_empty())
    }
}

/// Its short name, such as `tensor7`.
impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{PREFIX}{}", self.number)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Tensors {
    alive: BTreeMap<u64, Tensor>,
    pub(super) count: u32,
}

impl Tensors {
    pub fn find(&self, address: u64) -> Option<&Tensor> {
        self.overlapping(address..address.saturating_add(1)).next()
    }

    /// From the highest address down.
    pub fn overlapping(&self, range: Range<u64>) -> impl Iterator<Item = &Tensor> {
        let below = self.alive.range(..range.end).rev().map(|(_, found)| found);
        below.take_while(move |found| found.range().end > range.start)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Tensor> {
        self.alive.values()
    }

    pub fn is_empty(&self) -> bool {
        self.alive.is_empty()
    }

    /// It takes the place of any that it overlaps. `room` is the allocation that it starts in.
    pub(super) fn add(&mut self, new: NewTensor, room: Range<u64>, call: &Call) {
        let NewTensor { address, size, element, shape, rank, operator } = new;
        let Some(end) = address.checked_add(size).filter(|end| size > 0 && *end <= room.end) else { return };
        let text = |address| call.inputs.pointee(address).map(|bytes| String::from_utf8_lossy(until_nul(bytes)));
        let element = text(element).and_then(|name| Element::named(&name));
        let operator = text(operator).filter(|name| !name.is_empty()).map(|name| printable(&name).into());
        let fits = |sides: &Arc<[u64]>| {
            let bits = element.map_or(1, |element| element.bits.into());
            let bits = sides.iter().try_fold(bits, |bits: u64, side| bits.checked_mul(*side));
            sides.len() as u64 == rank && bits.is_some_and(|bits| (1..=size).contains(&bits.div_ceil(8)))
        };
        let shape = (shape != 0).then(|| words(call.inputs.pointee(shape).unwrap_or_default()).collect()).filter(fits);
        self.end_within(address..end);
        self.count = self.count.wrapping_add(1);
        let (number, made_by, made_ns) = (self.count, call.seq, call.start_ns);
        self.alive.insert(address, Tensor { number, address, size, element, shape, operator, made_by, made_ns });
    }

    pub(super) fn free(&mut self, address: u64) {
        self.alive.remove(&address);
    }

    pub(super) fn end_within(&mut self, range: Range<u64>) {
        for start in self.overlapping(range).map(|old| old.address).collect::<Vec<_>>() {
            self.alive.remove(&start);
        }
    }

    pub(super) fn retain(&mut self, mut is_kept: impl FnMut(&Tensor) -> bool) {
        self.alive.retain(|_, tensor| is_kept(tensor));
    }
}
