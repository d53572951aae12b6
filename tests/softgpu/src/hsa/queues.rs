//! Queues of AQL packets. Each has a thread of its own, so none waits for another.

use super::agents::Agent;
use super::signals::{Handle, Signal, holds, hsa_signal_destroy};
use super::*;
use crate::memory::{Devices, backing::garbage, heap::HostPages};
use crate::{dispatch, settings::SETTINGS};
use hiptape_emulator::{Cause, LDS_APERTURE, Launch, Machine, SCRATCH_APERTURE, clock};
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU16, AtomicU64, Ordering::*};
use std::sync::{Arc, Mutex};

const PACKET_BYTES: u64 = 64;
const VENDOR: u16 = 0;
const INVALID: u16 = 1;
const KERNEL_DISPATCH: u16 = 2;
const BARRIER_AND: u16 = 3;
/// The one format of vendor's packets that HIP sends.
const BARRIER_VALUE: u8 = 2;

/// The start of `amd_queue_t`, which kernels may read.
#[repr(C)]
struct Descriptor {
    kind: u32,
    features: u32,
    ring: u64,
    doorbell: Handle,
    size: u64,
    id: u64,
    reserved: [u64; 2],
    write_index: AtomicU64,
    apertures: [u32; 2],
    reserved_too: [u64; 7],
    read_index: AtomicU64,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Barrier {
    header: u64,
    dependencies: [Option<Handle>; 5],
    reserved: u64,
    /// Every kind of packet has it here.
    completion: Option<Handle>,
}

/// Waits until the masked value of a signal meets a condition.
#[derive(Clone, Copy)]
#[repr(C)]
struct ValueBarrier {
    header: u16,
    format: u8,
    signal: Option<Handle>,
    value: i64,
    mask: i64,
    condition: u32,
}

type ErrorCallback = extern "C" fn(Status, &Descriptor, usize);

pub struct Queue {
    descriptor: HostPages,
    ring: HostPages,
    device: usize,
    on_error: Option<(ErrorCallback, usize)>,
    destroyed: AtomicBool,
    /// Held by whoever consumes packets.
    machine: Mutex<Machine>,
}

static QUEUES: Mutex<BTreeMap<u64, Arc<Queue>>> = Mutex::new(BTreeMap::new());

impl Queue {
    fn descriptor(&self) -> &Descriptor {
        // SAFETY: hsa_queue_create wrote it there, and the pages live as long as the queue.
        unsafe { &*(self.descriptor.address() as *const Descriptor) }
    }

    /// The next packet's address and header, which is INVALID until the producer has finished writing it.
    fn front(&self) -> (u64, &AtomicU16) {
        let Descriptor { read_index, size, .. } = self.descriptor();
        let address = self.ring.address() + (read_index.load(Relaxed) & (size - 1)) * PACKET_BYTES;
        // SAFETY: the address is that of a slot in the ring.
        (address, unsafe { AtomicU16::from_ptr(address as *mut u16) })
    }

    fn next_kind(&self) -> u16 {
        self.front().1.load(Acquire) & 0xff
    }

    fn packet<T: Copy>(&self) -> T {
        // SAFETY: callers have seen from the header that the slot holds a complete T.
        unsafe { *(self.front().0 as *const T) }
    }

    /// A signal that the next packet still has to wait for.
    fn blocker(&self) -> Option<Handle> {
        match self.next_kind() {
            BARRIER_AND => {
                self.packet::<Barrier>().dependencies.into_iter().flatten().find(|signal| signal.load() != 0)
            }
            VENDOR => match self.packet() {
                ValueBarrier { format: BARRIER_VALUE, signal, value, mask, condition, .. } => {
                    signal.filter(|signal| !holds(signal.load() & mask, condition, value))
                }
                ValueBarrier { format, .. } => crate::stop(format!("unknown vendor packet {format}")),
            },
            _ => None,
        }
    }

    fn retire(&self, start: impl FnOnce() -> u64) {
        let completion = self.packet::<Barrier>().completion;
        self.front().1.store(INVALID, Relaxed);
        let read_index = &self.descriptor().read_index;
        read_index.store(read_index.load(Relaxed) + 1, Release);
        if let Some(signal) = completion {
            signal.complete(start());
        }
    }

    /// Completes packets without running them, which spares a launch the cost of waking the queue's thread.
    /// Returns whether that emptied the queue.
    pub fn drain_without_waiting(&self) -> bool {
        let Ok(_consumer) = self.machine.try_lock() else { return false };
        while matches!(self.next_kind(), KERNEL_DISPATCH | BARRIER_AND | VENDOR) && self.blocker().is_none() {
            self.retire(clock::nanoseconds);
        }
        self.next_kind() == INVALID
    }

    fn serve(&self) -> Result<(), Cause> {
        let destroyed = || self.destroyed.load(Relaxed);
        while !destroyed() {
            self.descriptor().doorbell.changed.wait(|| (self.next_kind() != INVALID || destroyed()).then_some(()));
            let mut machine = self.machine.lock().unwrap();
            let start = match self.next_kind() {
                INVALID => continue,
                KERNEL_DISPATCH => self.dispatch(&mut machine)?,
                BARRIER_AND => {
                    for signal in self.packet::<Barrier>().dependencies.into_iter().flatten() {
                        signal.changed.wait(|| (signal.load() == 0 || destroyed()).then_some(()));
                    }
                    clock::nanoseconds()
                }
                VENDOR => {
                    if let Some(signal) = self.blocker() {
                        signal.changed.wait(|| (self.blocker().is_none() || destroyed()).then_some(()));
                    }
                    clock::nanoseconds()
                }
                kind => crate::stop(format!("unknown AQL packet type {kind}")),
            };
            if !destroyed() {
                self.retire(|| start);
            }
        }
        Ok(())
    }

    /// Runs the kernel of the next packet, and returns when it started.
    fn dispatch(&self, machine: &mut Machine) -> Result<u64, Cause> {
        let Descriptor { id, read_index, .. } = self.descriptor();
        if SETTINGS.delayed_queue == Some(*id) {
            std::thread::sleep(SETTINGS.delay);
        }
        let start = clock::nanoseconds();
        if SETTINGS.execute {
            let (packet, packet_address, packet_index) = (self.packet(), self.front().0, read_index.load(Relaxed));
            let (queue_address, compute_units) = (self.descriptor.address(), SETTINGS.compute_units);
            let launch = Launch { packet, packet_address, packet_index, queue_address, compute_units };
            dispatch::run(machine, &launch, (self.device, *id), &self.destroyed)?;
        }
        Ok(start)
    }

    /// The queue stays stalled afterwards, as on hardware.
    fn fail(&self, failure: Cause) {
        let (status, what) = match failure {
            Cause::Fault(fault) => return faults::report(Agent::gpu(self.device), fault),
            Cause::Trap => (EXCEPTION, "a kernel trapped"),
            Cause::Aperture => (APERTURE_VIOLATION, "a kernel left its LDS or scratch memory"),
            Cause::TooLarge | Cause::Unmodelled => {
                (INVALID_ALLOCATION, "a dispatch asked for more than a compute unit has")
            }
        };
        if let Some((callback, data)) = self.on_error.filter(|&(callback, _)| faults::is_told(callback as *const _)) {
            callback(status, self.descriptor(), data);
        }
        if self.on_error.is_none() || SETTINGS.abort_on_fault {
            crate::stop(what);
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn hsa_queue_create(
    agent: Agent,
    size: u32,
    kind: u32,
    on_error: Option<ErrorCallback>,
    data: usize,
    _private_size: u32,
    _group_size: u32,
    address: &mut u64,
) -> Status {
    static CREATED: AtomicU64 = AtomicU64::new(0);
    let Some(device) = agent.device() else { return INVALID_AGENT };
    if !size.is_power_of_two() {
        return INVALID_ARGUMENT;
    }
    let size = u64::from(size);
    let pages = |bytes| HostPages::new(bytes, Devices::one(device));
    let (Some(descriptor), Some(ring)) = (pages(size_of::<Descriptor>() as u64), pages(size * PACKET_BYTES)) else {
        return OUT_OF_RESOURCES;
    };
    let (id, doorbell) = (CREATED.fetch_add(1, Relaxed), Signal::create(0));
    *address = descriptor.address();
    // SAFETY: both allocations are new, and large enough for what is written.
    unsafe {
        (0..size).for_each(|slot| ((ring.address() + slot * PACKET_BYTES) as *mut u16).write(INVALID));
        (*address as *mut Descriptor).write(Descriptor {
            kind,
            features: 1,
            ring: ring.address(),
            doorbell,
            size,
            id,
            reserved: [0; 2],
            write_index: AtomicU64::new(0),
            apertures: [LDS_APERTURE, SCRATCH_APERTURE].map(|base| (base >> 32) as u32),
            reserved_too: [0; 7],
            read_index: AtomicU64::new(0),
        });
    }
    let on_error = on_error.map(|callback| (callback, data));
    let machine = Machine::new(SETTINGS.threads, garbage().next().unwrap_or_default()).into();
    let queue = Arc::new(Queue { descriptor, ring, device, on_error, destroyed: false.into(), machine });
    if !SETTINGS.execute && SETTINGS.delayed_queue != Some(id) {
        *doorbell.inline_queue.lock().unwrap() = Some(queue.clone());
    }
    QUEUES.lock().unwrap().insert(*address, queue.clone());
    crate::spawn(&format!("q{id}"), move || queue.serve().unwrap_or_else(|failure| queue.fail(failure)));
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn hsa_queue_destroy(address: u64) -> Status {
    let Some(queue) = QUEUES.lock().unwrap().remove(&address) else { return INVALID_ARGUMENT };
    let doorbell = queue.descriptor().doorbell;
    queue.destroyed.store(true, SeqCst);
    doorbell.inline_queue.lock().unwrap().take();
    doorbell.changed.notify();
    hsa_signal_destroy(Some(doorbell))
}

#[unsafe(no_mangle)]
extern "C" fn hsa_queue_add_write_index_screlease(queue: &Descriptor, amount: u64) -> u64 {
    queue.write_index.fetch_add(amount, AcqRel)
}

#[unsafe(no_mangle)]
extern "C" fn hsa_queue_load_write_index_relaxed(queue: &Descriptor) -> u64 {
    queue.write_index.load(Relaxed)
}

#[unsafe(no_mangle)]
extern "C" fn hsa_queue_load_write_index_scacquire(queue: &Descriptor) -> u64 {
    queue.write_index.load(Acquire)
}

#[unsafe(no_mangle)]
extern "C" fn hsa_queue_load_read_index_relaxed(queue: &Descriptor) -> u64 {
    queue.read_index.load(Relaxed)
}

#[unsafe(no_mangle)]
extern "C" fn hsa_queue_load_read_index_scacquire(queue: &Descriptor) -> u64 {
    queue.read_index.load(Acquire)
}
