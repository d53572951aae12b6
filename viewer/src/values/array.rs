//! Reads a captured buffer's elements, a piece at a time.

use super::form::Form;
use crate::index::Progress;
use hiptape_formats::api::Element;
use hiptape_formats::capture::Captured;
use std::fs::File;
use std::io::{self, Read};
use std::ops::{ControlFlow, Range};
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// In elements. It is a multiple of how many share a word.
const PIECE: u64 = 1 << 16;
/// One narrower element could have the fill's bits by chance.
const WORD: usize = 4;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Side {
    Before,
    #[default]
    After,
}

impl Side {
    pub fn name(self) -> &'static str {
        ["before", "after"][self as usize]
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Value {
    pub bits: u64,
    pub number: f64,
    /// It still holds what new memory was filled with.
    pub is_unwritten: bool,
}

impl Value {
    /// With all its digits.
    pub fn exact(self, element: Element) -> String {
        match element.name {
            "f32" => format!("{:?}", self.number as f32),
            "i64" => (self.bits as i64).to_string(),
            "u64" => self.bits.to_string(),
            _ if element.is_float() && element.bits < 32 => format!("{:?}", self.number as f32),
            _ if element.is_float() => format!("{:?}", self.number),
            _ => self.number.to_string(),
        }
    }
}

#[derive(Clone)]
pub struct Array {
    captured: Arc<Captured>,
    fill: u8,
    pub form: Form,
    /// How many of its elements were captured.
    pub count: u64,
}

impl Array {
    pub fn new(captured: Arc<Captured>, fill: u8, form: Form) -> Self {
        Self { count: form.count_within(captured.len), captured, fill, form }
    }

    /// The latest that there is, if the one asked for is missing.
    pub fn side(&self, side: Side) -> Side {
        if self.captured.after.is_some() { side } else { Side::Before }
    }

    fn file(&self, side: Side) -> &File {
        self.captured.after.as_ref().filter(|_| side == Side::After).unwrap_or(&self.captured.before)
    }

    fn bytes(&self, side: Side, indices: Range<u64>) -> io::Result<Vec<u8>> {
        let (size, run, end) = (self.form.element.size(), self.form.run(), indices.end.min(self.count));
        let (mut bytes, mut index) = (vec![0; end.saturating_sub(indices.start) as usize * size], indices.start);
        while index < end {
            let len = (run - index % run).min(end - index);
            let piece = &mut bytes[(index - indices.start) as usize * size..][..len as usize * size];
            self.file(side).read_exact_at(piece, self.form.offset(index))?;
            index += len;
        }
        Ok(bytes)
    }

    pub fn values(&self, side: Side, indices: Range<u64>) -> io::Result<Vec<Value>> {
        let (size, decode) = (self.form.element.size(), self.form.element.decoder().unwrap_or(|bits| bits as f64));
        let together = (WORD / size).max(1) as u64;
        let whole = indices.start / together * together..indices.end.next_multiple_of(together);
        let bytes = self.bytes(side, whole.clone())?;
        let mut values = Vec::with_capacity(bytes.len() / size);
        for word in bytes.chunks(size.max(WORD)) {
            let is_unwritten = word.len() > 1 && word.iter().all(|&byte| byte == self.fill);
            let all = word.chunks_exact(size).map(hiptape_formats::bytes::word);
            values.extend(all.map(|bits| Value { bits, number: decode(bits), is_unwritten }));
        }
        values.truncate((indices.end - whole.start) as usize);
        values.drain(..values.len().min((indices.start - whole.start) as usize));
        Ok(values)
    }

    /// Visits pieces from an index on, each with its first index and its values before and after.
    pub fn scan<B>(
        &self,
        from: u64,
        progress: &Progress,
        mut visit: impl FnMut(u64, [&[Value]; 2]) -> ControlFlow<B>,
    ) -> io::Result<Option<B>> {
        for first in (from..self.count).step_by(PIECE as usize).take_while(|_| !progress.cancelled.load(Relaxed)) {
            let [before, after] = [Side::Before, Side::After].map(|side| self.values(side, first..first + PIECE));
            if let ControlFlow::Break(found) = visit(first, [&before?, &after?]) {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    /// The next element that passes, round and round.
    pub fn find(&self, after: u64, progress: &Progress, test: impl Fn([Value; 2]) -> bool) -> Option<u64> {
        let visit = |first: u64, [before, after]: [&[Value]; 2]| {
            let found = before.iter().zip(after).position(|(before, after)| test([*before, *after]));
            found.map_or(ControlFlow::Continue(()), |at| ControlFlow::Break(first + at as u64))
        };
        [after + 1, 0].into_iter().find_map(|from| self.scan(from, progress, visit).ok().flatten())
    }

    /// All its elements' bytes, with no gaps.
    pub fn reader(&self, side: Side) -> impl Read {
        Packed { array: self, side, next: 0, piece: io::Cursor::default() }
    }
}

struct Packed<'a> {
    array: &'a Array,
    side: Side,
    next: u64,
    piece: io::Cursor<Vec<u8>>,
}

impl Read for Packed<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.piece.position() == self.piece.get_ref().len() as u64 {
            self.piece = io::Cursor::new(self.array.bytes(self.side, self.next..self.next + PIECE)?);
            self.next += PIECE;
        }
        self.piece.read(out)
    }
}
