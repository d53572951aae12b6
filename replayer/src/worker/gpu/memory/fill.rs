//! Fills new device memory with one byte, by which bytes that nothing wrote can be told later.
//! A fill fails only after a GPU fault, which the next replayed call reports.

use crate::worker::gpu::fences::{LiveStream, new_event};
use crate::worker::gpu::runtime::{Refused, Runtime, as_own_call, place};
use hiptape_formats::ranges::Ranges;
use hiptape_state::Stream;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;
use std::ops::Range;

pub const LOCATION_TYPE_DEVICE: u32 = 1;
pub const ACCESS_READ_WRITE: u32 = 3;
const STREAM_NON_BLOCKING: u64 = 1;
const PRIORITY_HIGH: i32 = -1;
const PRIORITY_LOW: i32 = 1;

pub type Chore = Box<dyn FnOnce() -> Result<(), Refused> + Send>;

pub struct Filler {
    pub byte: u8,
    /// These can wait for a host function, which needs the engine. So the thread that has just taken a turn runs them in
    /// order, before the next turn.
    pub due: Vec<Chore>,
    runtime: &'static Runtime,
    streams: FxHashMap<u32, u64>,
    /// Streams share hardware queues within a priority, so with another ours never waits behind the program's work.
    priority: i32,
    /// Pooled memory that has been freed on each stream, with the event behind its last use.
    freed: FxHashMap<(Stream, u32), (u64, Ranges)>,
    /// Physical memory that nothing can have written yet, and where that is mapped.
    fresh_handles: FxHashSet<u64>,
    fresh: BTreeMap<u64, (u64, u64)>,
}

impl Filler {
    pub fn new(runtime: &'static Runtime, byte: u8, has_urgent_streams: bool) -> Self {
        let priority = if has_urgent_streams { PRIORITY_LOW } else { PRIORITY_HIGH };
        let (due, streams, freed, fresh_handles, fresh) = Default::default();
        Self { byte, due, runtime, streams, priority, freed, fresh_handles, fresh }
    }

    /// A stream for the replayer's own work.
    pub fn stream(&mut self, device: u32) -> u64 {
        let (runtime, priority) = (self.runtime, self.priority);
        let create = move || {
            let mut stream = 0u64;
            // SAFETY: the stream's place is valid.
            _ = unsafe {
                runtime
                    .check("hipStreamCreateWithPriority", &[place(&mut stream), STREAM_NON_BLOCKING, priority as u64])
            };
            stream
        };
        *self.streams.entry(device).or_insert_with(|| runtime.aside(device, create))
    }

    pub fn fill_soon(&mut self, start: u64, size: u64, device: u32) {
        let fill = self.prepare(self.byte, start, size, device);
        self.due.push(fill);
    }

    pub fn fill_with(&mut self, byte: u8, start: u64, size: u64, device: u32) -> Result<(), Refused> {
        self.prepare(byte, start, size, device)()
    }

    fn prepare(&mut self, byte: u8, start: u64, size: u64, device: u32) -> Chore {
        let (runtime, stream) = (self.runtime, self.stream(device));
        // SAFETY: HIP checks device addresses itself.
        let fill = move || unsafe {
            runtime.check("hipMemsetAsync", &[start, byte.into(), size, stream])?;
            runtime.check("hipStreamSynchronize", &[stream])
        };
        Box::new(move || runtime.aside(device, fill))
    }

    /// The recorded pool handed this memory out only after its last use on any stream. Here that is up to us.
    pub fn fill_in_order(&mut self, recorded: &Range<u64>, live: u64, stream: LiveStream) {
        for (event, freed) in
            self.freed.values_mut().filter(|(_, freed)| freed.within(recorded.clone()).next().is_some())
        {
            freed.remove(recorded.clone());
            self.due.push(queuing(self.runtime, "hipStreamWaitEvent", [stream.handle, *event, 0]));
        }
        let fill = [live, self.byte.into(), recorded.end - recorded.start, stream.handle];
        self.due.push(queuing(self.runtime, "hipMemsetAsync", fill));
    }

    pub fn freed_in_order(&mut self, recorded: Range<u64>, stream: LiveStream) {
        let first = || (new_event(self.runtime, stream.device), Ranges::default());
        let (event, freed) = self.freed.entry(stream.key()).or_insert_with(first);
        self.due.push(queuing(self.runtime, "hipEventRecord", [*event, stream.handle]));
        freed.insert(recorded);
    }

    /// A stream ends only once its work is done.
    pub fn forget_streams(&mut self, is_going: &dyn Fn(Stream) -> bool) {
        let going = self.freed.iter_mut().filter(|((stream, _), _)| is_going(*stream));
        going.for_each(|(_, (_, freed))| *freed = Ranges::default());
    }

    pub fn created(&mut self, handle: u64) {
        self.fresh_handles.insert(handle);
    }

    /// Whoever imports it may write to it first.
    pub fn exported(&mut self, handle: u64) {
        self.fresh_handles.remove(&handle);
    }

    pub fn mapped(&mut self, live: Range<u64>, handle: u64) {
        self.fresh.insert(live.start, (live.end, handle));
    }

    /// Mapped memory can be filled once a device has access to it. Where that is only to read, it may write meanwhile.
    pub fn granted(&mut self, live: Range<u64>) {
        if !self.fresh.range(live.clone()).any(|(_, (_, handle))| self.fresh_handles.contains(handle)) {
            return;
        }
        let (runtime, start) = (self.runtime, live.start);
        let Some((device, flags)) = runtime.aside(0, move || widest_access(runtime, start)) else { return };
        let set = |live: Range<u64>, flags| runtime.aside(device, move || set_access(runtime, live, device, flags));
        if flags != ACCESS_READ_WRITE && set(live.clone(), ACCESS_READ_WRITE).is_err() {
            return;
        }
        for (start, (end, handle)) in self.fresh.extract_if(live.clone(), |_, _| true).collect::<Vec<_>>() {
            if self.fresh_handles.remove(&handle) {
                _ = self.fill_with(self.byte, start, end - start, device);
            }
        }
        if flags != ACCESS_READ_WRITE {
            _ = set(live, flags);
        }
    }

    pub fn unmapped(&mut self, live: Range<u64>) {
        self.fresh.extract_if(live, |_, _| true).for_each(drop);
    }
}

/// A call that adds work to one of the program's streams. Another thread's call may be holding HIP's lock on that.
fn queuing<const N: usize>(runtime: &'static Runtime, function: &'static str, args: [u64; N]) -> Chore {
    // SAFETY: the handles are HIP's own, and it checks device addresses itself.
    Box::new(move || as_own_call(|| unsafe { runtime.check(function, &args) }))
}

/// The device that may do the most with mapped memory, and what that is.
fn widest_access(runtime: &Runtime, address: u64) -> Option<(u32, u32)> {
    let ask = |device: u32| {
        let mut flags = 0u64;
        let location = &mut [LOCATION_TYPE_DEVICE, device];
        // SAFETY: the array is a hipMemLocation, and the flags' place is valid.
        _ = unsafe { runtime.check("hipMemGetAccess", &[place(&mut flags), place(location), address]) };
        (device, flags as u32)
    };
    let mut count = 0u32;
    // SAFETY: the count's place is valid.
    _ = unsafe { runtime.check("hipGetDeviceCount", &[place(&mut count)]) };
    (0..count).rev().map(ask).filter(|(_, flags)| *flags != 0).max_by_key(|(_, flags)| *flags)
}

pub fn set_access(runtime: &Runtime, range: Range<u64>, device: u32, flags: u32) -> Result<(), Refused> {
    let access = &mut [LOCATION_TYPE_DEVICE, device, flags];
    // SAFETY: the array is a hipMemAccessDesc.
    unsafe { runtime.check("hipMemSetAccess", &[range.start, range.end - range.start, place(access), 1]) }
}
