//! Events of the replayer's own, which mark how far each stream has been given work.

use super::runtime::{Runtime, place};
use hiptape_formats::status::{NOT_READY, is_gpu_fault};
use hiptape_state::Stream;
use rustc_hash::{FxHashMap, FxHashSet};
use std::time::Instant;

const EVENT_DISABLE_TIMING: u64 = 2;

/// A recorded stream, as the replaying thread can name it.
#[derive(Clone, Copy)]
pub struct LiveStream {
    pub recorded: Stream,
    pub handle: u64,
    pub device: u32,
}

impl LiveStream {
    pub fn key(self) -> (Stream, u32) {
        (self.recorded, self.device)
    }
}

pub fn new_event(runtime: &'static Runtime, device: u32) -> u64 {
    runtime.aside(device, move || {
        let mut event = 0u64;
        // SAFETY: the event's place is valid.
        _ = unsafe { runtime.check("hipEventCreateWithFlags", &[place(&mut event), EVENT_DISABLE_TIMING]) };
        event
    })
}

/// An event on its way to a stream's end. Recording it can wait for another thread's call, and so for a host function.
/// It is apart from [`Fences`] then, so that other turns can be taken meanwhile.
pub struct Fence {
    stream: LiveStream,
    event: u64,
    recorded_at: Option<Instant>,
}

impl Fence {
    /// Call this on the thread that has just used the stream.
    pub fn record(&mut self, runtime: &Runtime) {
        self.recorded_at = Some(Instant::now());
        // SAFETY: both handles are HIP's own. It fails only after a GPU fault, which the next replayed call reports.
        _ = unsafe { runtime.check("hipEventRecord", &[self.event, self.stream.handle]) };
    }
}

pub struct Fences {
    runtime: &'static Runtime,
    /// The last that was recorded on each stream.
    standing: FxHashMap<(Stream, u32), Fence>,
    spare: FxHashMap<(Stream, u32), Vec<u64>>,
    /// Those that have moved since [`Self::retire`].
    moved: FxHashSet<u64>,
    /// How many are with calls that have not returned, whose work may be running already.
    lent: usize,
}

impl Fences {
    pub fn new(runtime: &'static Runtime) -> Self {
        let (standing, spare, moved) = Default::default();
        Self { runtime, standing, spare, moved, lent: 0 }
    }

    pub fn lend(&mut self, stream: LiveStream) -> Fence {
        self.lent += 1;
        let spare = self.spare.get_mut(&stream.key()).and_then(Vec::pop);
        Fence { stream, event: spare.unwrap_or_else(|| new_event(self.runtime, stream.device)), recorded_at: None }
    }

    /// Takes a fence back. It stands for its stream, unless another thread has recorded a later one there.
    pub fn place(&mut self, fence: Fence) {
        self.lent = self.lent.saturating_sub(1);
        let key = fence.stream.key();
        let replaced = if fence.recorded_at > self.standing.get(&key).and_then(|standing| standing.recorded_at) {
            self.moved.insert(fence.event);
            self.standing.insert(key, fence)
        } else {
            Some(fence)
        };
        if let Some(Fence { event, .. }) = replaced {
            self.moved.remove(&event);
            self.spare.entry(key).or_default().push(event);
        }
    }

    /// Moves the stream's fence to its end. Call this on the thread that has just used the stream.
    pub fn advance(&mut self, stream: LiveStream) {
        let mut fence =
            self.standing.remove(&stream.key()).inspect(|_| self.lent += 1).unwrap_or_else(|| self.lend(stream));
        fence.stream = stream;
        fence.record(self.runtime);
        self.place(fence);
    }

    /// All have been passed, and need not be asked about again: that can break a capture on a fence's stream.
    pub fn retire(&mut self) {
        self.moved.clear();
    }

    /// These streams are about to go, and HIP looks into an event's stream even once that is freed.
    pub fn forget(&mut self, is_going: &dyn Fn(Stream) -> bool) {
        let going = self.standing.iter().filter(|((stream, _), _)| is_going(*stream));
        going.for_each(|(_, fence)| _ = self.moved.remove(&fence.event));
    }

    /// Whether all work before the fences has finished.
    pub fn are_passed(&self) -> bool {
        self.lent == 0 && self.status() != NOT_READY
    }

    /// 0 if it has, `NOT_READY`, or the status of a GPU fault.
    pub fn status(&self) -> u64 {
        let (runtime, events) = (self.runtime, self.moved.iter().copied().collect::<Vec<_>>());
        let trouble = move |&event: &u64| {
            // SAFETY: the events are HIP's own.
            let status = unsafe { runtime.check("hipEventQuery", &[event]) }.err()?.status;
            (status == NOT_READY || is_gpu_fault(status)).then_some(status)
        };
        if events.is_empty() { 0 } else { runtime.aside(0, move || events.iter().find_map(trouble).unwrap_or(0)) }
    }
}
