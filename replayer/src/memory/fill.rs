//! Fills new device memory with one byte, by which bytes that nothing wrote can be told later.
//! A fill fails only after a GPU fault, which the next replayed call reports.

use crate::fences::{Fences, LiveStream};
use crate::runtime::{Runtime, place};
use hiptape_formats::ranges::Ranges;
use std::collections::{HashMap, HashSet};
use std::ops::Range;

const STREAM_NON_BLOCKING: u64 = 1;
/// Such a stream has a hardware queue of its own, so it never waits behind the program's work.
const PRIORITY_HIGH: i32 = -1;

pub struct Filler {
    pub byte: u8,
    runtime: &'static Runtime,
    streams: HashMap<u32, u64>,
    fences: Fences,
    /// Pooled memory that has been freed, by the fence behind its last use.
    freed: HashMap<u64, Ranges>,
    /// Physical memory that has been mapped before, and ranges that hold some that has not.
    used_handles: HashSet<u64>,
    fresh: Ranges,
}

impl Filler {
    pub fn new(runtime: &'static Runtime, byte: u8) -> Self {
        let (streams, freed, used_handles, fresh) = Default::default();
        Self { byte, runtime, streams, fences: Fences::new(runtime), freed, used_handles, fresh }
    }

    /// A stream for the replayer's own work.
    pub fn stream(&mut self, device: u32) -> u64 {
        let runtime = self.runtime;
        let create = move || {
            let mut stream = 0u64;
            // SAFETY: the stream's place is valid.
            _ = unsafe {
                runtime.check(
                    "hipStreamCreateWithPriority",
                    &[place(&mut stream), STREAM_NON_BLOCKING, PRIORITY_HIGH as u64],
                )
            };
            stream
        };
        *self.streams.entry(device).or_insert_with(|| runtime.aside(device, create))
    }

    pub fn fill(&mut self, start: u64, size: u64, device: u32) {
        let (runtime, byte, stream) = (self.runtime, self.byte, self.stream(device));
        // SAFETY: HIP checks device addresses itself.
        runtime.aside(device, move || unsafe {
            _ = runtime.check("hipMemsetAsync", &[start, byte.into(), size, stream]);
            _ = runtime.check("hipStreamSynchronize", &[stream]);
        });
    }

    /// The recorded pool handed this memory out only after its last use on any stream. Here that is up to us.
    pub fn fill_in_order(&mut self, recorded: &Range<u64>, live: u64, stream: LiveStream) {
        for (&fence, freed) in
            self.freed.iter_mut().filter(|(_, freed)| freed.within(recorded.clone()).next().is_some())
        {
            freed.remove(recorded.clone());
            // SAFETY: both handles are HIP's own.
            _ = unsafe { self.runtime.check("hipStreamWaitEvent", &[stream.handle, fence, 0]) };
        }
        // SAFETY: HIP checks device addresses itself.
        _ = unsafe {
            self.runtime
                .check("hipMemsetAsync", &[live, self.byte.into(), recorded.end - recorded.start, stream.handle])
        };
    }

    pub fn freed_in_order(&mut self, recorded: Range<u64>, stream: LiveStream) {
        self.freed.entry(self.fences.advance(stream)).or_default().insert(recorded);
    }

    pub fn created(&mut self, handle: u64) {
        self.used_handles.remove(&handle);
    }

    pub fn mapped(&mut self, live: Range<u64>, handle: u64) {
        if self.used_handles.insert(handle) { self.fresh.insert(live) } else { self.fresh.remove(live) }
    }

    /// Mapped memory can be written once access to it is granted.
    pub fn granted(&mut self, live: Range<u64>, device: u32) {
        for part in self.fresh.within(live.clone()).collect::<Vec<_>>() {
            self.fill(part.start, part.end - part.start, device);
        }
        self.fresh.remove(live);
    }
}
