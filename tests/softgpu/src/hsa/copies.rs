//! The copy engines. A copy starts when its dependencies allow, whatever was submitted before it.

use super::agents::Agent;
use super::signals::{Handle, WATCHED, Watched};
use super::*;
use crate::memory::{self, Devices, Fault, page_table};
use std::collections::VecDeque;
use std::sync::{Mutex, Once};

#[derive(Clone, Copy)]
#[repr(C)]
struct Pitched {
    address: u64,
    row_pitch: u64,
    slice_pitch: u64,
}

impl Pitched {
    fn linear(address: u64) -> Self {
        Self { address, row_pitch: 0, slice_pitch: 0 }
    }

    fn at(self, [x, y, z]: [u64; 3]) -> Self {
        Self { address: self.address + x + y * self.row_pitch + z * self.slice_pitch, ..self }
    }
}

struct Transfer {
    destination: Pitched,
    source: Pitched,
    /// Bytes, rows and slices.
    extent: [u64; 3],
    agent: Agent,
    dependencies: Vec<Watched>,
    completion: Handle,
}

static PENDING: Mutex<VecDeque<Transfer>> = Mutex::new(VecDeque::new());

impl Transfer {
    fn submit(self) -> Status {
        static THREAD: Once = Once::new();
        THREAD.call_once(|| crate::spawn("copies", run_transfers));
        PENDING.lock().unwrap().push_back(self);
        WATCHED.notify();
        SUCCESS
    }

    fn run(&self) -> Result<(), Fault> {
        let [bytes, rows, slices] = self.extent;
        (0..slices)
            .flat_map(|z| (0..rows).map(move |y| [0, y, z]))
            .try_for_each(|row| memory::copy(self.destination.at(row).address, self.source.at(row).address, bytes))
    }
}

fn run_transfers() {
    loop {
        let transfer = WATCHED.wait(|| {
            let mut pending = PENDING.lock().unwrap();
            let ready = pending.iter().position(|next| next.dependencies.iter().all(|signal| signal.0.load() == 0))?;
            pending.remove(ready)
        });
        let start = crate::clock::nanoseconds();
        match transfer.run() {
            Ok(()) => transfer.completion.complete(start),
            Err(fault) => faults::report(transfer.agent, fault),
        }
    }
}

fn watch(signals: Array<Handle>, count: u32) -> Vec<Watched> {
    signals.take(count as usize).iter().copied().map(Watched::new).collect()
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_memory_async_copy(
    destination: u64,
    destination_agent: Agent,
    source: u64,
    source_agent: Agent,
    size: u64,
    count: u32,
    dependencies: Array<Handle>,
    completion: Handle,
) -> Status {
    let agent = if source_agent == Agent::CPU { destination_agent } else { source_agent };
    let (destination, source) = (Pitched::linear(destination), Pitched::linear(source));
    let dependencies = watch(dependencies, count);
    Transfer { destination, source, extent: [size, 1, 1], agent, dependencies, completion }.submit()
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_memory_async_copy_on_engine(
    destination: u64,
    destination_agent: Agent,
    source: u64,
    source_agent: Agent,
    size: u64,
    count: u32,
    dependencies: Array<Handle>,
    completion: Handle,
    _engine: u32,
    _force: bool,
) -> Status {
    hsa_amd_memory_async_copy(
        destination,
        destination_agent,
        source,
        source_agent,
        size,
        count,
        dependencies,
        completion,
    )
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_memory_async_copy_rect(
    destination: &Pitched,
    destination_offset: &[u32; 3],
    source: &Pitched,
    source_offset: &[u32; 3],
    extent: &[u32; 3],
    agent: Agent,
    _direction: u32,
    count: u32,
    dependencies: Array<Handle>,
    completion: Handle,
) -> Status {
    let destination = destination.at(destination_offset.map(u64::from));
    let source = source.at(source_offset.map(u64::from));
    let dependencies = watch(dependencies, count);
    Transfer { destination, source, extent: extent.map(u64::from), agent, dependencies, completion }.submit()
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_memory_copy_engine_status(_destination: Agent, _source: Agent, free: &mut u32) -> Status {
    *free = 0b11;
    SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_memory_get_preferred_copy_engine(_destination: Agent, _source: Agent, mask: &mut u32) -> Status {
    *mask = 0;
    SUCCESS
}

/// The one copy that also takes pageable memory.
#[unsafe(no_mangle)]
extern "C" fn hsa_memory_copy(destination: u64, source: u64, size: usize) -> Status {
    let _pinned = page_table::pin();
    let mapped = |address| page_table::allows(address, Devices::ALL.read());
    let mut bytes = vec![0; size];
    if !mapped(source) {
        // SAFETY: what no device knows is the caller's own memory.
        unsafe { bytes.as_mut_ptr().copy_from(source as *const u8, size) }
    } else if memory::read(Devices::ALL, source, &mut bytes).is_err() {
        return INVALID_ARGUMENT;
    }
    if !mapped(destination) {
        // SAFETY: as above.
        unsafe { bytes.as_ptr().copy_to(destination as *mut u8, size) }
    } else if memory::write(Devices::ALL, destination, &bytes).is_err() {
        return INVALID_ARGUMENT;
    }
    SUCCESS
}
