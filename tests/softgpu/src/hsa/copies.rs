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

struct Part {
    destination: Pitched,
    source: Pitched,
    /// Bytes, rows and slices.
    extent: [u64; 3],
}

impl Part {
    fn linear(destination: u64, source: u64, size: u64) -> Self {
        Self { destination: Pitched::linear(destination), source: Pitched::linear(source), extent: [size, 1, 1] }
    }

    fn run(&self) -> Result<(), Fault> {
        let [bytes, rows, slices] = self.extent;
        (0..slices)
            .flat_map(|z| (0..rows).map(move |y| [0, y, z]))
            .try_for_each(|row| memory::copy(self.destination.at(row).address, self.source.at(row).address, bytes))
    }
}

struct Transfer {
    parts: Vec<Part>,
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
}

fn run_transfers() {
    loop {
        let transfer = WATCHED.wait(|| {
            let mut pending = PENDING.lock().unwrap();
            let ready = pending.iter().position(|next| next.dependencies.iter().all(|signal| signal.0.load() == 0))?;
            pending.remove(ready)
        });
        let start = hiptape_emulator::clock::nanoseconds();
        match transfer.parts.iter().try_for_each(Part::run) {
            Ok(()) => transfer.completion.complete(start),
            Err(fault) => faults::report(transfer.agent, fault),
        }
    }
}

fn watch(signals: &[Handle]) -> Vec<Watched> {
    signals.iter().copied().map(Watched::new).collect()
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
    let parts = vec![Part::linear(destination, source, size)];
    Transfer { parts, agent, dependencies: watch(dependencies.take(count as usize)), completion }.submit()
}

/// `hsa_amd_memory_copy_op_t`. Where it has entries, the words that differ between them point at lists.
#[repr(C)]
struct Operation {
    version: u16,
    kind: u16,
    entries: u16,
    completion: Handle,
    source: u64,
    source_agent: Agent,
    destination_agent: u64,
    destination: u64,
    size: [u64; 2],
    wait_and_signal: [u64; 8],
}

impl Operation {
    fn transfer(&self, dependencies: &[Handle]) -> Option<Transfer> {
        const LINEAR: u16 = 0;
        const BROADCAST: u16 = 1;
        let list = |word: u64| match self.entries {
            0 => vec![word],
            // SAFETY: the caller passes lists of that length.
            entries => unsafe { std::slice::from_raw_parts(word as *const u64, entries.into()) }.to_vec(),
        };
        let (sources, sizes) = match self.kind {
            _ if self.version != 1 || self.wait_and_signal != [0; 8] => return None,
            LINEAR => (list(self.source), list(self.size[0])),
            BROADCAST => (vec![self.source; self.entries.into()], vec![self.size[0]; self.entries.into()]),
            // gfx1100's engines neither swap nor follow pointers.
            _ => return None,
        };
        let sides = list(self.destination).into_iter().zip(sources).zip(sizes);
        Some(Transfer {
            parts: sides.map(|((destination, source), size)| Part::linear(destination, source, size)).collect(),
            agent: self.source_agent.device().map_or_else(|| Agent(list(self.destination_agent)[0]), Agent::gpu),
            dependencies: watch(dependencies),
            completion: self.completion,
        })
    }
}

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_memory_async_batch_copy(
    operations: Array<Operation>,
    operation_count: u32,
    count: u32,
    dependencies: Array<Handle>,
) -> Status {
    let (operations, dependencies) = (operations.take(operation_count as usize), dependencies.take(count as usize));
    let transfers: Option<Vec<_>> = operations.iter().map(|operation| operation.transfer(dependencies)).collect();
    let Some(transfers) = transfers else { return INVALID_ARGUMENT };
    transfers.into_iter().for_each(|transfer| _ = transfer.submit());
    SUCCESS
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
    let parts = vec![Part { destination, source, extent: extent.map(u64::from) }];
    Transfer { parts, agent, dependencies: watch(dependencies.take(count as usize)), completion }.submit()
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

#[unsafe(no_mangle)]
extern "C" fn hsa_amd_memory_fill(address: u64, value: u32, count: usize) -> Status {
    let (page, size) = (value.to_le_bytes().repeat(memory::PAGE as usize / 4), 4 * count);
    let fill = |offset: usize| {
        let _pinned = page_table::pin();
        memory::write(Devices::ALL, address + offset as u64, &page[..page.len().min(size - offset)])
    };
    match (0..size).step_by(page.len()).try_for_each(fill) {
        Ok(()) => SUCCESS,
        Err(_) => INVALID_ALLOCATION,
    }
}
