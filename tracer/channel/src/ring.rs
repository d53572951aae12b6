//! One thread's ring of records. A record becomes visible with one release store, so none is ever seen torn.

use crate::bell::Bell;
use crate::session::{SLOT_SIZE, Session, Slot};
use hiptape_formats::bytes::{Put, copy_short};
use memmap2::{Advice, MmapRaw};
use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

const CONTROL_SIZE: usize = 4096;
const CAPACITY: usize = SLOT_SIZE - CONTROL_SIZE;
/// A longer message is sent as several records.
const MAX_DRAFT: usize = CAPACITY / 4;
/// A record starts with its length and its kind, and ends on a multiple of this size.
const RECORD_HEADER: usize = 8;
/// The receiver tells the sender of new room each time that it has read this much.
const ROOM_STEP: u64 = MAX_DRAFT as u64;
/// A sender that waits for room looks this often whether the collector is still there.
const LOOK_INTERVAL: Duration = Duration::from_millis(20);
const READ_AHEAD: u64 = 1024;
const KIND_PADDING: u32 = u32::MAX;
const KIND_PART: u32 = u32::MAX - 1;

impl Session {
    /// A ring for the calling thread.
    pub fn claim(&'static self) -> Option<Sender> {
        self.claim_slot().map(|(index, memory)| Sender::new(self, index, memory))
    }

    pub fn receiver(&self, slot: Slot) -> std::io::Result<Receiver> {
        self.map_slot(slot.index).map(Receiver::new)
    }

    /// Lets another thread claim a slot whose sender is gone.
    pub fn release(&self, slot: Slot, receiver: Receiver) {
        receiver.reset();
        self.free(slot);
    }
}

struct Ring(MmapRaw);

impl Ring {
    /// How many bytes have been written, and how many read: each on a cache line of its own.
    #[inline]
    fn head(&self) -> &AtomicU64 {
        // SAFETY: the control page is mapped and aligned, and is only accessed atomically.
        unsafe { &*self.0.as_ptr().cast() }
    }

    #[inline]
    fn tail(&self) -> &AtomicU64 {
        // SAFETY: as for `head`.
        unsafe { &*self.0.as_ptr().add(128).cast() }
    }

    fn room_bell(&self) -> &Bell {
        // SAFETY: as for `head`.
        unsafe { &*self.0.as_ptr().add(256).cast() }
    }

    #[inline]
    fn at(&self, position: u64) -> *mut u8 {
        self.0.as_mut_ptr().wrapping_add(CONTROL_SIZE + position as usize % CAPACITY)
    }
}

#[inline]
fn record_size(len: usize) -> usize {
    RECORD_HEADER + len.next_multiple_of(RECORD_HEADER)
}

pub struct Sender {
    session: &'static Session,
    slot: usize,
    ring: Ring,
    head: u64,
    /// The sender may write up to here without looking at the tail.
    limit: u64,
    abandoned: bool,
}

impl Sender {
    pub(crate) fn new(session: &'static Session, slot: usize, memory: MmapRaw) -> Self {
        Self { session, slot, ring: Ring(memory), head: 0, limit: 0, abandoned: false }
    }

    /// Whether the collector has gone, so that sending does nothing.
    #[inline]
    pub fn is_abandoned(&self) -> bool {
        self.abandoned
    }

    /// Frees the slot once the collector has read it. Merely dropping a sender does not, for a forked child drops its parent's.
    pub fn close(self) {
        self.session.close(self.slot);
    }

    #[inline(always)]
    pub(crate) fn send(&mut self, kind: u32, parts: &[&[u8]]) {
        let len = parts.iter().map(|part| part.len()).sum();
        if len > MAX_DRAFT {
            self.send_in_parts(kind, parts);
        } else if let Some(mut draft) = self.draft(kind, len) {
            parts.iter().for_each(|part| draft.put(part));
            draft.send();
        }
    }

    #[cold]
    fn send_in_parts(&mut self, kind: u32, parts: &[&[u8]]) {
        parts.iter().flat_map(|part| part.chunks(MAX_DRAFT)).for_each(|part| self.send(KIND_PART, &[part]));
        self.send(kind, &[]);
    }

    /// Waits while the ring is full. `None` if the collector has gone.
    #[inline(always)]
    pub(crate) fn draft(&mut self, kind: u32, room: usize) -> Option<Draft<'_>> {
        if self.head + record_size(room) as u64 > self.limit {
            self.make_room(room)?;
        }
        // SAFETY: the bytes below the limit are free, and do not wrap.
        let room = unsafe { std::slice::from_raw_parts_mut(self.ring.at(self.head).add(RECORD_HEADER), room) };
        Some(Draft { sender: self, kind, room, len: 0 })
    }

    #[inline(always)]
    fn publish(&mut self, kind: u32, len: usize) {
        // SAFETY: the head is aligned, and room has been made for this record.
        unsafe { self.ring.at(self.head).cast::<[u32; 2]>().write([len as u32, kind]) };
        self.head += record_size(len) as u64;
        self.ring.head().store(self.head, Release);
    }

    #[cold]
    fn make_room(&mut self, len: usize) -> Option<()> {
        assert!(len <= MAX_DRAFT);
        let wrap = |head: u64| (head + 1).next_multiple_of(CAPACITY as u64);
        if self.head + record_size(len) as u64 > wrap(self.head) {
            self.wait_for_room(wrap(self.head))?;
            self.publish(KIND_PADDING, (wrap(self.head) - self.head) as usize - RECORD_HEADER);
        }
        self.limit = self.wait_for_room(self.head + record_size(len) as u64)?.min(wrap(self.head));
        // A thread that has sent this much will send more, and one call costs less than a fault for each page.
        if (1..CAPACITY as u64).contains(&self.head) {
            // Or a short program would wait, as it ends, for all of its calls to be collected.
            self.session.wake();
            _ = self.ring.0.advise_range(
                Advice::PopulateWrite,
                CONTROL_SIZE + self.head as usize,
                (self.limit - self.head) as usize,
            );
        }
        Some(())
    }

    /// Returns how far the sender may write before it asks again.
    fn wait_for_room(&mut self, end: u64) -> Option<u64> {
        self.limit = 0;
        while !self.abandoned {
            let free_up_to = self.ring.tail().load(Acquire) + CAPACITY as u64;
            if end + CAPACITY as u64 / 2 > free_up_to {
                self.session.wake();
            }
            if end <= free_up_to {
                // Looking again soon wakes the collector well before the ring is full.
                return Some(free_up_to.min(end + CAPACITY as u64 / 8));
            }
            self.ring.room_bell().wait(LOOK_INTERVAL);
            if self.ring.tail().load(Acquire) + CAPACITY as u64 == free_up_to && self.session.is_stopped() {
                // A process that has changed its user or its root cannot see a collector that is still there.
                self.session.lose_thread();
                self.abandoned = true;
            }
        }
        None
    }
}

/// A record that is being written, in place.
pub struct Draft<'a> {
    sender: &'a mut Sender,
    kind: u32,
    room: &'a mut [u8],
    len: usize,
}

impl Draft<'_> {
    /// The next bytes, for the caller to fill.
    #[inline(always)]
    pub fn next_mut(&mut self, len: usize) -> &mut [u8] {
        self.len += len;
        self.last_mut(len)
    }

    /// The last bytes that were put.
    #[inline(always)]
    pub fn last_mut(&mut self, len: usize) -> &mut [u8] {
        &mut self.room[self.len - len..self.len]
    }

    /// A draft that is dropped instead leaves no trace.
    #[inline(always)]
    pub fn send(self) {
        self.sender.publish(self.kind, self.len);
    }
}

impl Put for Draft<'_> {
    #[inline(always)]
    fn put(&mut self, bytes: &[u8]) {
        let end = self.len + bytes.len();
        copy_short(&mut self.room[self.len..end], bytes);
        self.len = end;
    }
}

pub struct Receiver {
    ring: Ring,
    tail: u64,
    /// Records up to here were there at the last [`Self::refresh`].
    head: u64,
    /// The end of the record that was last looked at.
    next: u64,
    parts: Vec<u8>,
}

impl Receiver {
    pub(crate) fn new(memory: MmapRaw) -> Self {
        Self { ring: Ring(memory), tail: 0, head: 0, next: 0, parts: Vec::new() }
    }

    pub(crate) fn reset(self) {
        self.ring.head().store(0, Relaxed);
        self.ring.tail().store(0, Relaxed);
    }

    /// Takes in what has been sent. Returns how many bytes are waiting.
    pub fn refresh(&mut self) -> u64 {
        self.head = self.ring.head().load(Acquire);
        self.head.saturating_sub(self.tail)
    }

    /// The first record's kind and bytes. A program that overwrites its ring can garble them, but never leads outside it.
    #[inline(always)]
    fn record<'a>(&mut self) -> Option<(u32, &'a [u8])> {
        if self.tail >= self.head {
            return None;
        }
        let record = self.ring.at(self.tail);
        let room = CAPACITY - self.tail as usize % CAPACITY - RECORD_HEADER;
        // SAFETY: the tail is aligned and inside the ring, and the length is held to what is left of it. No caller keeps
        // the bytes beyond its own borrow of the ring.
        let (kind, bytes) = unsafe {
            let [len, kind] = record.cast::<[u32; 2]>().read();
            (kind, std::slice::from_raw_parts(record.add(RECORD_HEADER), room.min(len as usize)))
        };
        self.next = self.tail + record_size(bytes.len()) as u64;
        Some((kind, bytes))
    }

    #[inline(always)]
    pub(crate) fn peek_raw(&mut self) -> Option<(u32, &[u8])> {
        match self.record()? {
            (kind, bytes) if kind < KIND_PART && self.parts.is_empty() => Some((kind, bytes)),
            _ => self.join_parts(),
        }
    }

    #[cold]
    fn join_parts(&mut self) -> Option<(u32, &[u8])> {
        loop {
            match self.record()? {
                (KIND_PART, part) => self.parts.extend(part),
                (KIND_PADDING, _) => {}
                (kind, bytes) => return Some((kind, if self.parts.is_empty() { bytes } else { &self.parts })),
            }
            self.skip_record();
        }
    }

    /// Drops the message that [`Self::peek`] gave.
    #[inline(always)]
    pub fn pop(&mut self) {
        if !self.parts.is_empty() {
            self.parts = Vec::new();
        }
        self.skip_record();
    }

    #[inline(always)]
    fn skip_record(&mut self) {
        let before = std::mem::replace(&mut self.tail, self.next);
        // SAFETY: a prefetch reads nothing. The bytes are in another core's cache, and slow to come.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(self.ring.at((self.tail + READ_AHEAD).min(self.head)).cast()) };
        if before / ROOM_STEP != self.tail / ROOM_STEP || self.tail >= self.head {
            self.give_room(before);
        }
    }

    #[cold]
    fn give_room(&self, before: u64) {
        self.ring.tail().store(self.tail, Release);
        if before / ROOM_STEP != self.tail / ROOM_STEP {
            self.ring.room_bell().ring();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Options;

    #[test]
    fn messages_of_any_length_arrive_whole_and_in_order() {
        let session: &Session = Box::leak(Box::new(Session::create(Options::default()).unwrap()));
        let message = |index: usize| vec![index as u8; [0, 1, 4093, MAX_DRAFT, 3 * CAPACITY + 5][index % 5]];
        let mut sender = session.claim().unwrap();
        let sending =
            std::thread::spawn(move || (0..20).for_each(|index| sender.send(index as u32, &[&message(index)])));
        let mut receiver = session.receiver(session.slots().next().unwrap()).unwrap();
        for index in 0..20 {
            while receiver.peek_raw().is_none() {
                receiver.refresh();
            }
            assert!(receiver.peek_raw() == Some((index as u32, &message(index))), "message {index}");
            receiver.pop();
        }
        sending.join().unwrap();
    }

    #[test]
    fn a_ring_with_no_room_lets_go_once_the_collector_stops() {
        let session: &Session = Box::leak(Box::new(Session::create(Options::default()).unwrap()));
        let mut sender = session.claim().unwrap();
        session.stop();
        sender.send(0, &[&vec![0; 2 * CAPACITY]]);
        assert!(sender.is_abandoned());
    }
}
