//! Signals.

use super::*;
use crate::event::Event;
use crate::memory::{Devices, PAGE, heap::HostPages};
use std::collections::VecDeque;
use std::fs::File;
use std::sync::atomic::{AtomicI64, AtomicU32, AtomicU64, Ordering::*};
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// Starts as `amd_signal_t` does, because device code reads that through the handle.
#[derive(Default)]
#[repr(C, align(64))]
pub struct Signal {
    kind: i64,
    pub value: AtomicI64,
    /// Device code interrupts the host only if this points somewhere that it can write.
    mailbox_address: u64,
    event_id: u64,
    start: AtomicU64,
    end: AtomicU64,
    mailbox: [u64; 2],
    /// From here on, each process that shares the signal has its own.
    pub changed: Event,
    /// How many handlers and copies wait for it.
    watchers: AtomicU32,
    /// Set on a doorbell that is answered by the thread that rings it.
    pub inline_queue: Mutex<Option<Arc<queues::Queue>>>,
}

/// Signals are recycled and never unmapped, so every handle stays safe to follow.
pub type Handle = &'static Signal;

static ALL: Mutex<Vec<&'static [Signal]>> = Mutex::new(Vec::new());
static FREE: Mutex<VecDeque<Handle>> = Mutex::new(VecDeque::new());
/// Notified when any watched signal changes.
pub static WATCHED: Event = Event::new();

fn new_batch() -> &'static [Signal] {
    const COUNT: usize = 512;
    let pages = HostPages::new((COUNT * size_of::<Signal>()) as u64, Devices::ALL).expect("no memory for signals");
    let first = std::mem::ManuallyDrop::new(pages).address() as *mut Signal;
    // SAFETY: the pages are aligned, hold COUNT signals and are never unmapped; each signal is written before use.
    let batch = unsafe {
        for place in (0..COUNT).map(|index| first.add(index)) {
            place.write(Signal { kind: 1, mailbox_address: &raw const (*place).mailbox as u64, ..Signal::default() });
        }
        std::slice::from_raw_parts(first, COUNT)
    };
    ALL.lock().unwrap().push(batch);
    batch
}

/// A kernel's interrupt. Waking every sleeper is simpler than finding the right one, and as correct.
pub fn interrupt() {
    ALL.lock().unwrap().iter().copied().flatten().for_each(Signal::notify);
}

impl Signal {
    pub fn create(value: i64) -> Handle {
        let mut free = FREE.lock().unwrap();
        // As in ROCr, a destroyed signal lives on while something waits for it.
        let unwatched = free.iter().position(|signal| signal.watchers.load(SeqCst) == 0).unwrap_or_else(|| {
            let first = free.len();
            free.extend(new_batch());
            first
        });
        let signal = free.remove(unwatched).expect("the position is in the list");
        signal.value.store(value, SeqCst);
        signal
    }

    /// One whose `amd_signal_t` is the end of a page that other processes map too. Its sleepers notice them by polling.
    pub fn shared(page: &File) -> Option<Handle> {
        let pages = std::mem::ManuallyDrop::new(HostPages::new(2 * PAGE, Devices::ALL)?);
        let place = (pages.address() + PAGE - std::mem::offset_of!(Self, changed) as u64) as *mut Self;
        // SAFETY: the place is aligned, its pages are never unmapped, and any bytes are valid in the shared part.
        unsafe {
            place.write(Self::default());
            pages.share_first(page);
            (*place).kind = 1;
            Some(&*place)
        }
    }

    pub fn load(&self) -> i64 {
        self.value.load(SeqCst)
    }

    fn notify(&self) {
        self.changed.notify();
        if self.watchers.load(SeqCst) > 0 {
            WATCHED.notify();
        }
    }

    /// Reports the end of a packet or copy that began at `start`.
    pub fn complete(&self, start: u64) {
        self.start.store(start, Relaxed);
        self.end.store(hiptape_emulator::clock::nanoseconds(), Relaxed);
        hsa_signal_subtract_relaxed(self, 1);
    }
}

/// A signal whose changes notify `WATCHED`.
pub struct Watched(pub Handle);

impl Watched {
    pub fn new(signal: Handle) -> Self {
        signal.watchers.fetch_add(1, SeqCst);
        Self(signal)
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        self.0.watchers.fetch_sub(1, SeqCst);
    }
}

pub fn holds(value: i64, condition: u32, reference: i64) -> bool {
    match condition {
        0 => value == reference,
        1 => value != reference,
        2 => value < reference,
        _ => value >= reference,
    }
}

#[unsafe(no_mangle)]
extern "C" fn hsa_signal_create(value: i64, _count: u32, _consumers: usize, signal: &mut Option<Handle>) -> Status {
    *signal = Some(Signal::create(value));
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_signal_create(value: i64, _: u32, _: usize, flags: u64, signal: &mut Option<Handle>) -> Status {
    const IPC: u64 = 2;
    *signal = if flags & IPC == 0 { Some(Signal::create(value)) } else { ipc::new_signal(value) };
    signal.map_or(OUT_OF_RESOURCES, |_| SUCCESS)
}

#[unsafe(no_mangle)]
pub extern "C" fn hsa_signal_destroy(signal: Option<Handle>) -> Status {
    let Some(signal) = signal else { return INVALID_ARGUMENT };
    if !ipc::close_signal(signal) {
        FREE.lock().unwrap().push_back(signal);
    }
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_signal_value_pointer(signal: Handle, pointer: &mut *mut i64) -> Status {
    *pointer = signal.value.as_ptr();
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn hsa_signal_load_relaxed(signal: Handle) -> i64 {
    signal.load()
}

#[unsafe(no_mangle)]
extern "C" fn hsa_signal_silent_store_relaxed(signal: Handle, value: i64) {
    signal.value.store(value, Release);
}

#[unsafe(no_mangle)]
extern "C" fn hsa_signal_store_relaxed(signal: Handle, value: i64) {
    hsa_signal_store_screlease(signal, value);
}

#[unsafe(no_mangle)]
extern "C" fn hsa_signal_store_screlease(signal: Handle, value: i64) {
    signal.value.store(value, Release);
    if !signal.inline_queue.lock().unwrap().as_ref().is_some_and(|queue| queue.drain_without_waiting()) {
        signal.notify();
    }
    crate::settings::SETTINGS.ringer_pause.into_iter().for_each(std::thread::sleep);
}

#[unsafe(no_mangle)]
extern "C" fn hsa_signal_add_relaxed(signal: &Signal, amount: i64) {
    signal.value.fetch_add(amount, SeqCst);
    signal.notify();
}

#[unsafe(no_mangle)]
extern "C" fn hsa_signal_subtract_relaxed(signal: &Signal, amount: i64) {
    hsa_signal_add_relaxed(signal, amount.wrapping_neg());
}

#[unsafe(no_mangle)]
extern "C" fn hsa_signal_wait_scacquire(signal: Handle, condition: u32, reference: i64, timeout: u64, _: u32) -> i64 {
    let satisfying = || Some(signal.load()).filter(|&value| holds(value, condition, reference));
    signal.changed.wait_for(Duration::from_nanos(timeout), satisfying).unwrap_or_else(|| signal.load())
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_profiling_get_dispatch_time(_agent: u64, signal: Handle, times: &mut [u64; 2]) -> Status {
    hsa_amd_profiling_get_async_copy_time(signal, times)
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_profiling_get_async_copy_time(signal: Handle, times: &mut [u64; 2]) -> Status {
    *times = [signal.start.load(Relaxed), signal.end.load(Relaxed)];
    SUCCESS
}
