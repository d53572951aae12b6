//! A chunk: consecutive calls, held as rows in memory and as delta-coded columns in the file.

use super::{Blocks, Call, Entry, Exit, Facts};
use crate::api::Model;
use crate::bytes::{Cursor, put_counted, put_difference, put_varint};
use crate::ids::{CallerId, FunctionId, Seq, ThreadId};
use serde::{Deserialize, Serialize};
use std::ops::Range;

pub(super) const MAX_CHUNK_CALLS: usize = 1 << 16;
/// A larger chunk compresses no better, and falls out of the cache.
const HELD_BYTES: usize = 2 << 20;
/// Bounds the frame, however few repeats are left once exits are in the order of their calls.
const PAYLOAD_BYTES: usize = 32 << 20;

/// Where a payload lies in [`Chunk::payloads`]: the arguments or the result, then the blocks.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Payload {
    start: u32,
    len: u32,
}

impl Payload {
    #[inline]
    fn range(self) -> Range<usize> {
        self.start as usize..self.start as usize + self.len as usize
    }
}

#[derive(Clone, Debug)]
struct Row {
    function: FunctionId,
    thread: ThreadId,
    caller: CallerId,
    depth: u16,
    start_ns: u64,
    end_ns: u64,
    entry: Payload,
    /// Of length 0 if the call has not ended.
    exit: Payload,
}

#[derive(Clone, Debug, Default)]
pub struct Chunk {
    first: Seq,
    rows: Vec<Row>,
    /// A payload that repeats its function's last one is held once.
    payloads: Vec<u8>,
    last_stored: Previous,
    /// With the repeats.
    payload_bytes: usize,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Columns {
    #[serde(with = "serde_bytes")]
    functions: Vec<u8>,
    #[serde(with = "serde_bytes")]
    threads: Vec<u8>,
    #[serde(with = "serde_bytes")]
    callers: Vec<u8>,
    #[serde(with = "serde_bytes")]
    depths: Vec<u8>,
    #[serde(with = "serde_bytes")]
    gaps: Vec<u8>,
    #[serde(with = "serde_bytes")]
    durations: Vec<u8>,
    /// For each call, a bit for its entry and one for its exit, set where the payload is the same as the previous.
    #[serde(with = "serde_bytes", default)]
    repeats: Vec<u8>,
    #[serde(with = "serde_bytes")]
    lengths: Vec<u8>,
    #[serde(with = "serde_bytes")]
    payloads: Vec<u8>,
}

impl Chunk {
    #[inline]
    pub fn seqs(&self) -> Range<Seq> {
        self.first..Seq(self.first.0 + self.rows.len() as u64)
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    #[inline]
    pub(super) fn is_full(&self) -> bool {
        self.len() == MAX_CHUNK_CALLS || self.payloads.len() >= HELD_BYTES || self.payload_bytes >= PAYLOAD_BYTES
    }

    pub(super) fn payload_bytes(&self) -> usize {
        self.payload_bytes
    }

    /// From the first entry to the last entry or exit.
    pub(super) fn time_span(&self) -> Range<u64> {
        let end = self.rows.iter().map(|row| row.start_ns.max(row.end_ns)).max();
        self.rows.first().map_or(0, |row| row.start_ns)..end.unwrap_or(0)
    }

    /// Panics unless `index` is below [`Self::len`].
    #[inline(always)]
    pub fn call(&self, index: usize) -> Call<'_> {
        let row = &self.rows[index];
        let (args, inputs) = self.split(row.entry).unwrap_or_default();
        let Row { function, thread, caller, depth, start_ns, end_ns, .. } = *row;
        Call {
            seq: Seq(self.first.0 + index as u64),
            entry: Entry { function, thread, depth, caller, start_ns, args, inputs },
            exit: self.split(row.exit).map(|(result, outputs)| Exit { end_ns, result, outputs }),
        }
    }

    pub fn get(&self, seq: Seq) -> Option<Call<'_>> {
        self.seqs().contains(&seq).then(|| self.call((seq.0 - self.first.0) as usize))
    }

    pub fn calls(&self) -> impl DoubleEndedIterator<Item = Call<'_>> + ExactSizeIterator {
        (0..self.len()).map(|index| self.call(index))
    }

    #[inline(always)]
    fn split(&self, payload: Payload) -> Option<(&[u8], Blocks<'_>)> {
        let mut cursor = Cursor(&self.payloads[payload.range()]);
        Some((cursor.counted()?, Blocks(cursor.0)))
    }

    #[inline(always)]
    fn store(&mut self, function: FunctionId, is_exit: bool, head: &[u8], blocks: Blocks) -> Payload {
        self.payload_bytes += head.len() + blocks.0.len();
        let last = &mut self.last_stored.of(function)[usize::from(is_exit)];
        let mut cursor = Cursor(&self.payloads[last.range()]);
        if !cursor.counted().is_some_and(|last_head| is_same(last_head, head) && is_same(cursor.0, blocks.0)) {
            let start = self.payloads.len();
            put_counted(&mut self.payloads, head);
            self.payloads.extend_from_slice(blocks.0);
            *last = Payload { start: start as u32, len: (self.payloads.len() - start) as u32 };
        }
        *last
    }

    #[inline]
    pub(super) fn enter(&mut self, entry: &Entry) -> Seq {
        let Entry { function, thread, caller, depth, start_ns, args, inputs } = *entry;
        let (seq, entry) = (self.seqs().end, self.store(function, false, args, inputs));
        self.rows.push(Row { function, thread, caller, depth, start_ns, end_ns: 0, entry, exit: Payload::default() });
        seq
    }

    /// Panics unless the call is in this chunk.
    #[inline]
    pub(super) fn leave(&mut self, seq: Seq, exit: &Exit) {
        let index = (seq.0 - self.first.0) as usize;
        let payload = self.store(self.rows[index].function, true, exit.result, exit.outputs);
        let row = &mut self.rows[index];
        (row.end_ns, row.exit) = (exit.end_ns, payload);
    }

    /// Encodes its calls, and goes on from the next. Both keep their memory.
    pub(super) fn drain_into(&mut self, columns: &mut Columns) {
        let Columns { functions, threads, callers, depths, gaps, durations, repeats, lengths, payloads } = columns;
        [&mut *functions, threads, callers, depths, gaps, durations, repeats, lengths, payloads]
            .into_iter()
            .for_each(Vec::clear);
        let mut previous = Previous::default();
        let mut time = 0;
        self.first = self.seqs().end;
        for row in self.rows.drain(..) {
            put_varint(functions, row.function.0);
            put_varint(threads, row.thread.0);
            put_varint(callers, row.caller.0);
            put_varint(depths, row.depth);
            put_difference(gaps, row.start_ns, time);
            time = row.start_ns.max(row.end_ns);
            put_varint(durations, time - row.start_ns);
            let [entry, exit] = std::mem::replace(previous.of(row.function), [row.entry, row.exit]);
            repeats.push(u8::from(row.entry == entry) | u8::from(row.exit == exit) << 1);
            for (payload, before) in [(row.entry, entry), (row.exit, exit)] {
                if payload != before {
                    put_varint(lengths, payload.len);
                    let start = payloads.len();
                    payloads.extend_from_slice(&self.payloads[payload.range()]);
                    xor(&mut payloads[start..], &self.payloads[before.range()]);
                }
            }
        }
        self.payloads.clear();
        (self.last_stored, self.payload_bytes) = Default::default();
    }

    pub(super) fn decode(first: Seq, count: usize, columns: Columns, model: &Model) -> Option<Self> {
        let Columns { functions, threads, callers, depths, gaps, durations, repeats, lengths, payloads } = columns;
        let [mut functions, mut threads, mut callers, mut depths, mut gaps, mut durations, mut lengths] =
            [&functions, &threads, &callers, &depths, &gaps, &durations, &lengths].map(|column| Cursor(column));
        let mut chunk = Self { first, rows: Vec::with_capacity(count), payloads, ..Self::default() };
        let mut previous = Previous::default();
        let (mut time, mut start) = (0u64, 0u32);
        for index in 0..count {
            let function = FunctionId(functions.varint()?);
            model.functions.get(function.index())?;
            let start_ns = gaps.difference(time)?;
            time = start_ns.checked_add(durations.varint()?)?;
            let last = previous.of(function);
            let repeated = repeats.get(index).unwrap_or(&0);
            for (_, before) in last.iter_mut().enumerate().filter(|(bit, _)| repeated >> bit & 1 == 0) {
                let len: u32 = lengths.varint()?;
                let (done, rest) = chunk.payloads.split_at_mut(start as usize);
                xor(rest.get_mut(..len as usize)?, &done[before.range()]);
                *before = Payload { start, len };
                start += len;
            }
            let (thread, caller) = (ThreadId(threads.varint()?), CallerId(callers.varint()?));
            let [entry, exit] = *last;
            chunk.payload_bytes += entry.len as usize + exit.len as usize;
            chunk.rows.push(Row {
                function,
                thread,
                caller,
                depth: depths.varint()?,
                start_ns,
                end_ns: time,
                entry,
                exit,
            });
        }
        Some(chunk)
    }

    /// Whether every call fits the model and the facts, so that readers can index them freely.
    pub(super) fn is_sound(&self, model: &Model, facts: &Facts) -> bool {
        let mut checked = vec![None; model.functions.len()];
        self.rows.iter().all(|row| {
            let function = &model[row.function];
            let sound_entry = |(args, inputs): (&[u8], Blocks)| args.len() == function.args_size && inputs.are_whole();
            let sound_exit = |(result, outputs): (&[u8], Blocks)| {
                [0, function.result.size].contains(&result.len()) && outputs.are_whole()
            };
            let (entry, exit) = checked[row.function.index()].replace((row.entry, row.exit)).unzip();
            row.thread.index() < facts.threads.len()
                && row.caller.index() < facts.callers.len()
                && row.end_ns >= row.start_ns
                && (entry == Some(row.entry) || self.split(row.entry).is_some_and(sound_entry))
                && (exit == Some(row.exit) || row.exit.len == 0 || self.split(row.exit).is_some_and(sound_exit))
        })
    }
}

/// The payloads of each function's last call. The next are stored as their difference from these, which is mostly zeros.
#[derive(Clone, Debug, Default)]
struct Previous(Vec<[Payload; 2]>);

impl Previous {
    #[inline]
    fn of(&mut self, function: FunctionId) -> &mut [Payload; 2] {
        if function.index() >= self.0.len() {
            self.0.resize(function.index() + 1, Default::default());
        }
        &mut self.0[function.index()]
    }
}

// Payloads are so short that a call of memcmp, or a loop of vector instructions, costs more than going by words.

#[inline]
fn is_same(a: &[u8], b: &[u8]) -> bool {
    let ((words, rest), (other_words, other_rest)) = (a.as_chunks::<8>(), b.as_chunks::<8>());
    a.len() == b.len()
        && words.iter().zip(other_words).all(|(a, b)| a == b)
        && rest.iter().zip(other_rest).all(|(a, b)| a == b)
}

#[inline]
fn xor(bytes: &mut [u8], with: &[u8]) {
    let len = bytes.len().min(with.len());
    let ((words, rest), (other_words, other_rest)) = (bytes[..len].as_chunks_mut(), with[..len].as_chunks());
    for (word, other) in words.iter_mut().zip(other_words) {
        *word = (u64::from_ne_bytes(*word) ^ u64::from_ne_bytes(*other)).to_ne_bytes();
    }
    rest.iter_mut().zip(other_rest).for_each(|(byte, other)| *byte ^= other);
}
