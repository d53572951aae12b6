//! Stores what a collective sends and receives, without waiting for the GPU. Before it and after it, its stream copies
//! the bytes into a slot piece by piece, and a host function stores each piece. A capture takes all that into its graph.
//!
//! These calls go through the hooks as if RCCL had made them, so the trace shows their time and their nodes.

use super::pending::Transfer;
use super::slots::{DEVICE_SIZE, SLOT_SIZE, Slot, slots};
use crate::gate::Pass;
use crate::hook::LibraryCopy;
use crate::outbox::{Outbox, Payload};
use crate::thread::{report_gap, with_thread};
use crate::window;
use hiptape_formats::api::{COLLECTIVE_BYTES, Collective, Model};
use hiptape_formats::ids::ThreadId;
use hiptape_state::State;
use std::ops::Range;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

const DEVICE_TO_HOST: u64 = 2;
const PORTABLE: u64 = 1;

/// The copy of HIP that RCCL calls.
static HIP: AtomicPtr<LibraryCopy> = AtomicPtr::new(std::ptr::null_mut());

pub fn note_hip(copy: &'static LibraryCopy) {
    HIP.store(std::ptr::from_ref(copy).cast_mut(), Release);
}

/// # Safety
/// The arguments must be valid for the function.
unsafe fn hip(name: &str, args: &[u64]) -> bool {
    // SAFETY: a copy is never freed, and the caller vouches for the arguments.
    unsafe { HIP.load(Acquire).as_ref().is_some_and(|copy| copy.call_recorded(name, args)) }
}

/// A default stream is the current device's.
fn on_device(device: u32, work: impl FnOnce() -> bool) -> bool {
    let mut current = 0u32;
    // SAFETY: the place takes a device's number.
    let choose = |device: u32| unsafe { hip("hipSetDevice", &[device.into()]) };
    // SAFETY: as above.
    let is_known = unsafe { hip("hipGetDevice", &[(&raw mut current) as u64]) };
    is_known && if current == device { work() } else { choose(device) && work() & choose(current) }
}

fn report_loss(why: &str) {
    report_gap(format!("some bytes of a collective are not recorded: {why}"));
}

/// What goes with one call of RCCL's.
#[derive(Default)]
pub struct Staging {
    /// Those that are joining a communicator.
    pub devices: Vec<u32>,
    pub before: Vec<Transfer>,
    /// Each with its communicator.
    pub after: Vec<(u64, Transfer)>,
}

impl Staging {
    /// Runs just before the real function, with no lock held.
    pub fn begin(&self) {
        for &device in self.devices.iter().filter(|&&device| !slots().has(device)) {
            let mut memory = 0u64;
            // SAFETY: the place takes a pointer.
            if on_device(device, || unsafe { hip("hipHostMalloc", &[(&raw mut memory) as u64, DEVICE_SIZE, PORTABLE]) })
            {
                slots().add(device, memory);
            }
        }
        self.before.iter().for_each(Transfer::queue);
    }
}

/// What a host function stores.
struct Piece {
    id: u64,
    payload: Payload,
    range: Range<u64>,
    slot: Option<&'static Slot>,
    is_captured: bool,
}

impl Transfer {
    pub fn both(id: u64, collective: &Collective, thread: ThreadId, state: &State, outbox: &mut Outbox) -> [Self; 2] {
        let (device, handle) = (collective.member.device, collective.stream);
        let stream = state.streams.resolve_on(thread, handle, device);
        let is_captured = state.streams.capture_of(stream).is_some();
        let mut placed = |range: Range<u64>| {
            let found = state.allocations.find(range.start).filter(|found| range.end <= found.range().end);
            if found.is_none() {
                outbox.gap("a collective was given bytes that lie in no allocation, and those are not recorded".into());
            }
            Some((range, found?.kind.is_shared()))
        };
        [(collective.sent(), Payload::ReadBack), (collective.received(), Payload::Upload)].map(|(ranges, payload)| {
            let ranges = ranges.into_iter().filter_map(&mut placed).collect();
            Self { id, payload, ranges, device, handle, stream, is_captured }
        })
    }

    /// With no lock held, and outside the shield.
    pub fn queue(&self) {
        if window::is_outside() && !self.is_captured {
            return;
        }
        let queue_all = |(range, is_on_host): &(Range<u64>, bool)| {
            let mut starts = range.clone().step_by(SLOT_SIZE as usize);
            starts.all(|start| self.queue_piece(start..range.end.min(start + SLOT_SIZE), *is_on_host))
        };
        if !self.ranges.is_empty() && !on_device(self.device, || self.ranges.iter().all(queue_all)) {
            report_loss("HIP refused to copy them, or too many streams were running collectives at once");
        }
    }

    fn queue_piece(&self, range: Range<u64>, is_on_host: bool) -> bool {
        let &Self { id, payload, is_captured, handle, .. } = self;
        let slot = (!is_on_host).then(|| slots().take(self.device, self.stream, is_captured));
        let (start, len) = (range.start, range.end - range.start);
        let piece = Box::into_raw(Box::new(Piece { id, payload, range, slot: slot.flatten(), is_captured })) as u64;
        // SAFETY: the slot has room, the bytes lie in an allocation, and the piece lives until it has been stored.
        unsafe {
            let call = |function: extern "C" fn(*mut Piece)| {
                hip("hipLaunchHostFunc", &[handle, function as usize as u64, piece])
            };
            let copy = |slot: &Slot| hip("hipMemcpyAsync", &[slot.address, start, len, DEVICE_TO_HOST, handle]);
            slot.is_none_or(|slot| slot.is_some_and(|slot| (!is_captured || call(claim)) && copy(slot))) && call(store)
        }
    }
}

extern "C" fn claim(piece: *mut Piece) {
    // SAFETY: a graph's pieces are never freed.
    if unsafe { &*piece }.slot.is_some_and(|slot| slot.users.fetch_add(1, AcqRel) > 0) {
        report_loss("two graphs that were captured on one stream ran collectives at the same time");
    }
}

extern "C" fn store(piece: *mut Piece) {
    // SAFETY: it is the one that was queued with this function.
    let &Piece { id, payload, ref range, slot, is_captured } = unsafe { &*piece };
    let _pass = window::steered().map(Pass::at_once);
    with_thread(|thread| {
        if window::is_outside() {
            return;
        }
        let start = slot.map_or(range.start, |slot| slot.address);
        // SAFETY: the stream has filled the slot, or the program has given it this memory, and it waits for us.
        let bytes = unsafe { std::slice::from_raw_parts(start as *const u8, (range.end - range.start) as usize) };
        let caller = thread.callers.find(store as *const () as u64, &mut thread.outbox.sender);
        thread.outbox.buffer(range.start, bytes, payload);
        let function = Model::builtin().function_named(COLLECTIVE_BYTES).map(|function| function.0);
        thread.outbox.enter(function, caller, &id.to_le_bytes());
        thread.outbox.leave(thread.outbox.clock.ticks(), &[]);
    });
    slot.into_iter().for_each(|slot| _ = slot.users.fetch_sub(1, Release));
    if !is_captured {
        // SAFETY: a stream runs the function once.
        drop(unsafe { Box::from_raw(piece) });
    }
}
