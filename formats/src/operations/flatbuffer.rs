//! Reads FlatBuffers tables by slot. The `flatbuffers` crate can do that only in unsafe code that trusts its input.

use crate::bytes::{signed, word};
use anyhow::{Context, Result};
use std::cell::Cell;

/// Tables can share a vector, so a small buffer could otherwise decode to any size.
const MAX_GROWTH: usize = 16;

pub struct Flatbuffer<'a> {
    bytes: &'a [u8],
    budget: Cell<usize>,
}

impl<'a> Flatbuffer<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, budget: Cell::new(bytes.len().saturating_mul(MAX_GROWTH)) }
    }

    pub fn root(&'a self) -> Result<Table<'a>> {
        self.table(self.follow(0)?)
    }

    fn read(&self, at: usize, len: usize) -> Result<&'a [u8]> {
        self.budget.set(self.budget.get().checked_sub(len).context("it refers to its own bytes too often")?);
        self.bytes.get(at..).and_then(|rest| rest.get(..len)).context("an offset leads past its end")
    }

    fn follow(&self, at: usize) -> Result<usize> {
        Ok(at + word(self.read(at, 4)?) as usize)
    }

    fn table(&'a self, start: usize) -> Result<Table<'a>> {
        let vtable = start.wrapping_sub(word(self.read(start, 4)?) as i32 as usize);
        let slots = self.read(vtable, word(self.read(vtable, 2)?) as usize)?.get(4..).unwrap_or_default();
        Ok(Table { buffer: self, start, slots })
    }
}

#[derive(Clone, Copy)]
pub struct Table<'a> {
    buffer: &'a Flatbuffer<'a>,
    start: usize,
    slots: &'a [u8],
}

impl<'a> Table<'a> {
    fn place(&self, slot: usize) -> Option<usize> {
        let offset = word(self.slots.get(2 * slot..2 * slot + 2)?) as usize;
        (offset != 0).then_some(self.start + offset)
    }

    pub fn has(&self, slot: usize) -> bool {
        self.place(slot).is_some()
    }

    pub fn optional(&self, slot: usize, size: usize) -> Result<Option<u64>> {
        self.place(slot).map(|at| self.buffer.read(at, size).map(word)).transpose()
    }

    /// For a field whose default is 0.
    pub fn number(&self, slot: usize, size: usize) -> Result<u64> {
        Ok(self.optional(slot, size)?.unwrap_or(0))
    }

    fn target(&self, slot: usize) -> Result<Option<usize>> {
        self.place(slot).map(|at| self.buffer.follow(at)).transpose()
    }

    pub fn table(&self, slot: usize) -> Result<Option<Self>> {
        self.target(slot)?.map(|start| self.buffer.table(start)).transpose()
    }

    /// A union's member that is a struct of one number.
    pub fn boxed(&self, slot: usize, size: usize) -> Result<Option<u64>> {
        self.target(slot)?.map(|at| self.buffer.read(at, size).map(word)).transpose()
    }

    /// Where a vector's elements begin, and their bytes.
    fn vector(&self, slot: usize, element_size: usize) -> Result<(usize, &'a [u8])> {
        let Some(at) = self.target(slot)? else { return Ok((0, &[])) };
        let count = word(self.buffer.read(at, 4)?) as usize;
        Ok((at + 4, self.buffer.read(at + 4, count * element_size)?))
    }

    pub fn bytes(&self, slot: usize) -> Result<&'a [u8]> {
        Ok(self.vector(slot, 1)?.1)
    }

    pub fn text(&self, slot: usize) -> Result<String> {
        Ok(String::from_utf8_lossy(self.bytes(slot)?).into())
    }

    pub fn integers(&self, slot: usize, size: usize) -> Result<Vec<i64>> {
        Ok(self.vector(slot, size)?.1.chunks(size).map(|bytes| signed(word(bytes), 8 * size)).collect())
    }

    pub fn tables(&self, slot: usize) -> Result<Vec<Self>> {
        let (first, offsets) = self.vector(slot, 4)?;
        (0..offsets.len()).step_by(4).map(|at| self.buffer.table(self.buffer.follow(first + at)?)).collect()
    }
}
