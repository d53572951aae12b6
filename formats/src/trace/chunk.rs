//! A chunk: consecutive calls, held as rows in memory and as delta-coded columns in the file.

use super::block::Blocks;
use super::call::{Call, Entry, Exit};
use super::facts::Facts;
use crate::api::{Function, Model};
use crate::bytes::{COLUMN_BATCH, Cursor, folded_difference, put_column, put_counted, put_varint};
use crate::ids::{CallerId, FunctionId, Seq, ThreadId};
use serde::{Deserialize, Serialize};
use std::ops::Range;

pub(super) const MAX_CHUNK_CALLS: usize = 1 << 16;
/// A larger chunk compresses no better, and falls out of the cache.
const HELD_BYTES: usize = 2 << 20;
/// For a trace's first calls. A short program would otherwise wait for all of its calls to be compressed as it ends.
const EARLY_HELD_BYTES: usize = 256 << 10;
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
        let held = if self.first.index() < MAX_CHUNK_CALLS { EARLY_HELD_BYTES } else { HELD_BYTES };
        self.len() == MAX_CHUNK_CALLS || self.payloads.len() >= held || self.payload_bytes >= PAYLOAD_BYTES
    }

    /// Those that have been called since it was last drained.
    pub(super) fn functions(&self) -> impl Iterator<Item = FunctionId> {
        (0..).map(FunctionId).zip(&self.last_stored.0).filter(|(_, [entry, _])| entry.len > 0).map(|(id, _)| id)
    }

    pub(super) fn payload_bytes(&self) -> usize {
        self.payload_bytes
    }

    /// Panics unless `index` is below [`Self::len`].
    #[inline(always)]
    pub fn call(&self, index: usize) -> Call<'_> {
        let row = &self.rows[index];
        let (args, inputs) = split(&self.payloads[row.entry.range()]).unwrap_or_default();
        let Row { function, thread, caller, depth, start_ns, end_ns, .. } = *row;
        Call {
            seq: Seq(self.first.0 + index as u64),
            entry: Entry { function, thread, depth, caller, start_ns, args, inputs },
            exit: split(&self.payloads[row.exit.range()]).map(|(result, outputs)| Exit { end_ns, result, outputs }),
        }
    }

    /// When a call began, with nothing decoded. `None` past the last.
    #[inline]
    pub fn start_ns(&self, index: usize) -> Option<u64> {
        self.rows.get(index).map(|row| row.start_ns)
    }

    pub fn get(&self, seq: Seq) -> Option<Call<'_>> {
        self.seqs().contains(&seq).then(|| self.call((seq.0 - self.first.0) as usize))
    }

    pub fn calls(&self) -> impl DoubleEndedIterator<Item = Call<'_>> + ExactSizeIterator {
        (0..self.len()).map(
            #[inline(always)]
            |index| self.call(index),
        )
    }

    #[inline(always)]
    fn store(&mut self, function: FunctionId, is_exit: bool, head: &[u8], blocks: Blocks) -> Payload {
        self.payload_bytes += head.len() + blocks.0.len();
        let last = &mut self.last_stored.of(function)[usize::from(is_exit)];
        let is_repeat =
            |(last_head, last_blocks): (&[u8], Blocks)| is_same(last_blocks.0, blocks.0) && is_same(last_head, head);
        if !split(&self.payloads[last.range()]).is_some_and(is_repeat) {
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
    /// Returns the time from the first entry to the last entry or exit.
    pub(super) fn drain_into(&mut self, columns: &mut Columns) -> Range<u64> {
        let Columns { functions, threads, callers, depths, gaps, durations, repeats, lengths, payloads } = columns;
        [&mut *functions, threads, callers, depths, gaps, durations, repeats, lengths, payloads]
            .into_iter()
            .for_each(Vec::clear);
        let mut previous = Previous::default();
        let (mut time, mut span) = (0, self.rows.first().map_or(0, |row| row.start_ns)..0);
        self.first = self.seqs().end;
        for rows in self.rows.chunks(COLUMN_BATCH) {
            put_column(functions, rows.iter().map(|row| row.function.0.into()));
            put_column(threads, rows.iter().map(|row| row.thread.0.into()));
            put_column(callers, rows.iter().map(|row| row.caller.0.into()));
            put_column(depths, rows.iter().map(|row| row.depth.into()));
            put_column(durations, rows.iter().map(|row| row.end_ns.saturating_sub(row.start_ns)));
            let gap = |row: &Row| {
                let before = std::mem::replace(&mut time, row.start_ns.max(row.end_ns));
                span.end = span.end.max(time);
                folded_difference(row.start_ns, before)
            };
            put_column(gaps, rows.iter().map(gap));
            repeats.extend(rows.iter().map(|row| {
                let [entry, exit] = std::mem::replace(previous.of(row.function), [row.entry, row.exit]);
                for (payload, before) in [(row.entry, entry), (row.exit, exit)] {
                    if payload != before {
                        put_varint(lengths, payload.len);
                        let start = payloads.len();
                        payloads.extend_from_slice(&self.payloads[payload.range()]);
                        xor(&mut payloads[start..], &self.payloads[before.range()]);
                    }
                }
                u8::from(row.entry == entry) | u8::from(row.exit == exit) << 1
            }));
        }
        self.rows.clear();
        self.payloads.clear();
        (self.last_stored, self.payload_bytes) = Default::default();
        span
    }

    /// `None` unless every call fits the model and the facts, so that readers can index them freely.
    pub(super) fn decode(
        seqs: Range<Seq>,
        columns: Columns,
        model: &Model,
        facts: &Facts,
        has_unknown_blocks: bool,
    ) -> Option<Self> {
        let Columns { functions, threads, callers, depths, gaps, durations, mut repeats, lengths, mut payloads } =
            columns;
        let [mut functions, mut threads, mut callers, mut depths, mut gaps, mut durations, mut lengths] =
            [&functions, &threads, &callers, &depths, &gaps, &durations, &lengths].map(|column| Cursor(column));
        repeats.resize(seqs.end.index() - seqs.start.index(), 0);
        let (mut rows, mut previous) =
            (Vec::with_capacity(repeats.len()), vec![[Payload::default(); 2]; model.functions.len()]);
        let (mut time, mut start, mut payload_bytes) = (0u64, 0u32, 0);
        let mut next_payload = |before: Payload, function: &Function, is_sound: fn(&[u8], &Function, bool) -> bool| {
            let payload = Payload { start, len: lengths.varint()? };
            let (done, rest) = payloads.split_at_mut(start as usize);
            let bytes = rest.get_mut(..payload.len as usize)?;
            xor(bytes, &done[before.range()]);
            start += payload.len;
            is_sound(bytes, function, has_unknown_blocks).then_some(payload)
        };
        for repeated in repeats {
            let function = FunctionId(functions.varint()?);
            let [entry, exit] = previous.get_mut(function.index())?;
            if repeated & 1 == 0 {
                *entry = next_payload(*entry, &model[function], is_sound_entry)?;
            }
            if repeated & 2 == 0 {
                *exit = next_payload(*exit, &model[function], is_sound_exit)?;
            }
            let (thread, caller) = (ThreadId(threads.varint()?), CallerId(callers.varint()?));
            (entry.len > 0 && thread.index() < facts.threads.len() && caller.index() < facts.callers.len())
                .then_some(())?;
            let (depth, start_ns) = (depths.varint()?, gaps.difference(time)?);
            time = start_ns.checked_add(durations.time()?)?;
            payload_bytes += entry.len as usize + exit.len as usize;
            rows.push(Row { function, thread, caller, depth, start_ns, end_ns: time, entry: *entry, exit: *exit });
        }
        Some(Self { first: seqs.start, rows, payloads, payload_bytes, last_stored: Previous::default() })
    }

    /// As [`Self::leave`], for an exit from the file. Returns whether it fits its call.
    pub(super) fn leave_late(&mut self, seq: Seq, exit: &Exit, model: &Model, has_unknown_blocks: bool) -> bool {
        self.leave(seq, exit);
        let row = &self.rows[seq.index() - self.first.index()];
        row.end_ns >= row.start_ns
            && is_sound_exit(&self.payloads[row.exit.range()], &model[row.function], has_unknown_blocks)
    }
}

/// A payload's arguments or result, and its blocks.
#[inline(always)]
fn split(payload: &[u8]) -> Option<(&[u8], Blocks<'_>)> {
    let mut cursor = Cursor(payload);
    Some((cursor.counted()?, Blocks(cursor.0)))
}

#[inline]
fn is_sound_entry(payload: &[u8], function: &Function, has_unknown_blocks: bool) -> bool {
    split(payload)
        .is_some_and(|(args, inputs)| args.len() == function.args_size && inputs.are_whole(has_unknown_blocks))
}

#[inline]
fn is_sound_exit(payload: &[u8], function: &Function, has_unknown_blocks: bool) -> bool {
    let is_sound = |(result, outputs): (&[u8], Blocks)| {
        [0, function.result.size].contains(&result.len()) && outputs.are_whole(has_unknown_blocks)
    };
    payload.is_empty() || split(payload).is_some_and(is_sound)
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
    let are_ends_same = || match (a.last_chunk::<8>(), b.last_chunk::<8>()) {
        (Some(a), Some(b)) => a == b,
        _ => rest.iter().zip(other_rest).all(|(a, b)| a == b),
    };
    a.len() == b.len() && are_ends_same() && words.iter().zip(other_words).all(|(a, b)| a == b)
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
