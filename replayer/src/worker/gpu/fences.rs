//! Events of the replayer's own, which mark how far each stream has been given work.

use super::runtime::{Runtime, place};
use hiptape_formats::status::{NOT_READY, is_gpu_fault};
use hiptape_state::Stream;
use rustc_hash::FxHashMap;
use rustc_hash::FxHashSet;

const EVENT_DISABLE_TIMING: u64 = 2;

/// A recorded stream, as the replaying thread can name it.
#[derive(Clone, Copy)]
pub struct LiveStream {
    pub recorded: Stream,
    pub handle: u64,
    pub device: u32,
}

pub struct Fences {
    runtime: &'static Runtime,
    events: FxHashMap<(Stream, u32), u64>,
    /// Those that have moved since [`Self::retire`].
    moved: FxHashSet<u64>,
}

impl Fences {
    pub fn new(runtime: &'static Runtime) -> Self {
        Self { runtime, events: FxHashMap::default(), moved: FxHashSet::default() }
    }

    /// Moves the stream's fence to its end, and returns the event. Call this on the thread that has just used the stream.
    pub fn advance(&mut self, stream: LiveStream) -> u64 {
        let runtime = self.runtime;
        let create = move || {
            let mut event = 0u64;
            // SAFETY: the event's place is valid.
            _ = unsafe { runtime.check("hipEventCreateWithFlags", &[place(&mut event), EVENT_DISABLE_TIMING]) };
            event
        };
        let event = *self
            .events
            .entry((stream.recorded, stream.device))
            .or_insert_with(|| runtime.aside(stream.device, create));
        // SAFETY: both handles are HIP's own. It fails only after a GPU fault, which the next replayed call reports.
        _ = unsafe { runtime.check("hipEventRecord", &[event, stream.handle]) };
        self.moved.insert(event);
        event
    }

    /// All have been passed, and need not be asked about again: that can break a capture on a fence's stream.
    pub fn retire(&mut self) {
        self.moved.clear();
    }

    /// These streams are about to go, and HIP looks into an event's stream even once that is freed. Returns their fences.
    pub fn forget(&mut self, is_going: &dyn Fn(Stream) -> bool) -> Vec<u64> {
        let going = self.events.iter().filter(|((stream, _), _)| is_going(*stream));
        going.map(|(_, &event)| event).inspect(|event| _ = self.moved.remove(event)).collect()
    }

    /// Whether all work before the fences has finished.
    pub fn are_passed(&self) -> bool {
        self.status() != NOT_READY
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
