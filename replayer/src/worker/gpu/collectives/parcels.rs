//! Pinned buffers on their way through a stream. The stream marks each when it is done with it, so that nothing need be
//! asked of a stream that has since been captured or destroyed.

use crate::calls::collectives::Expected;
use crate::worker::gpu::runtime::{Runtime, place};
use anyhow::Result;
use rustc_hash::FxHashMap;
use std::sync::atomic::{AtomicU32, Ordering::Acquire};

const COPY_DEFAULT: u64 = 4;
const PORTABLE_AND_COHERENT: u64 = 0x4000_0001;
/// The mark lies ahead of the bytes.
const HEADER: u64 = 256;
/// With more under way, the replay waits for the GPU.
const MAX_PARCELS: usize = 1024;
const MAX_BYTES: u64 = 1 << 30;

struct Parcel {
    memory: u64,
    size: u64,
    expected: Option<Expected>,
}

#[derive(Default)]
pub struct Parcels {
    under_way: Vec<Parcel>,
    /// By size. Freeing one would wait for the GPU.
    spare: FxHashMap<u64, Vec<u64>>,
}

/// Queues a copy on the calling thread.
pub fn copy(runtime: &Runtime, (to, from): (u64, u64), len: u64, stream: u64) -> Result<()> {
    // SAFETY: each side is memory that HIP knows, of at least this length.
    Ok(unsafe { runtime.check("hipMemcpyAsync", &[to, from, len, COPY_DEFAULT, stream]) }?)
}

impl Parcels {
    fn take(&mut self, runtime: &'static Runtime, len: usize) -> Result<Parcel> {
        let size = (len as u64).next_power_of_two().max(HEADER);
        let allocate = move || {
            let mut memory = 0u64;
            // SAFETY: the place takes a pointer.
            unsafe { runtime.check("hipHostMalloc", &[place(&mut memory), HEADER + size, PORTABLE_AND_COHERENT]) }
                .map(|()| memory)
        };
        let memory = self.spare.entry(size).or_default().pop().map_or_else(|| runtime.aside(0, allocate), Ok)?;
        // SAFETY: no stream is using it.
        unsafe { (memory as *mut u32).write(0) };
        Ok(Parcel { memory, size, expected: None })
    }

    fn send(&mut self, runtime: &Runtime, parcel: Parcel, stream: u64) -> Result<()> {
        // SAFETY: the mark is a word of pinned memory.
        unsafe { runtime.check("hipMemsetD32Async", &[parcel.memory, 1, 1, stream]) }?;
        self.under_way.push(parcel);
        Ok(())
    }

    pub fn put(&mut self, runtime: &'static Runtime, bytes: &[u8], to: u64, stream: u64) -> Result<()> {
        let parcel = self.take(runtime, bytes.len())?;
        // SAFETY: it has room, and no stream is using it.
        unsafe { ((parcel.memory + HEADER) as *mut u8).copy_from(bytes.as_ptr(), bytes.len()) };
        copy(runtime, (to, parcel.memory + HEADER), bytes.len() as u64, stream)?;
        self.send(runtime, parcel, stream)
    }

    pub fn fetch(&mut self, runtime: &'static Runtime, expected: Expected, from: u64, stream: u64) -> Result<()> {
        let parcel = self.take(runtime, expected.bytes.len())?;
        copy(runtime, (parcel.memory + HEADER, from), expected.bytes.len() as u64, stream)?;
        self.send(runtime, Parcel { expected: Some(expected), ..parcel }, stream)
    }

    /// Takes back those that have arrived, and shows `compare` the bytes that were fetched.
    pub fn collect(&mut self, mut compare: impl FnMut(&Expected, &[u8])) {
        // SAFETY: the mark is aligned, and stays mapped.
        let has_arrived = |parcel: &mut Parcel| unsafe { AtomicU32::from_ptr(parcel.memory as _) }.load(Acquire) != 0;
        for Parcel { memory, size, expected } in self.under_way.extract_if(.., has_arrived) {
            if let Some(expected) = expected {
                // SAFETY: its stream has copied so many bytes into it.
                compare(&expected, unsafe { std::slice::from_raw_parts((memory + HEADER) as _, expected.bytes.len()) });
            }
            self.spare.entry(size).or_default().push(memory);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.under_way.is_empty()
    }

    pub fn are_too_many(&self) -> bool {
        self.under_way.len() > MAX_PARCELS || self.under_way.iter().map(|parcel| parcel.size).sum::<u64>() > MAX_BYTES
    }
}
