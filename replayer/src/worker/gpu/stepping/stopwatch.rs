//! Times one operation at a time, between two events on its stream.

use crate::worker::gpu::engine::Engine;
use crate::worker::gpu::fences::LiveStream;
use crate::worker::gpu::runtime::place;
use crate::worker::lookup::Launch;
use rustc_hash::FxHashMap;

#[derive(Default)]
pub struct Stopwatch {
    events: FxHashMap<u32, [u64; 2]>,
    device: u32,
}

impl Stopwatch {
    pub fn start(&mut self, engine: &mut Engine, launches: &[Launch], stream: LiveStream) {
        // HIP loads code at its first launch, which is no part of the kernel's time.
        launches.iter().filter_map(|launch| launch.kernel).for_each(|kernel| engine.code.load(kernel));
        self.record(engine, stream, 0);
    }

    pub fn stop(&mut self, engine: &Engine, stream: LiveStream) {
        self.record(engine, stream, 1);
    }

    fn record(&mut self, engine: &Engine, stream: LiveStream, which: usize) {
        let runtime = engine.runtime;
        let create = move || {
            let mut event = 0u64;
            // SAFETY: the event's place is valid.
            _ = unsafe { runtime.check("hipEventCreate", &[place(&mut event)]) };
            event
        };
        self.device = stream.device;
        let events = self
            .events
            .entry(stream.device)
            .or_insert_with(|| runtime.aside(stream.device, move || [create(), create()]));
        // SAFETY: both handles are HIP's own. If it fails, there is no time to read.
        _ = unsafe { runtime.check("hipEventRecord", &[events[which], stream.handle]) };
    }

    /// Nanoseconds, once the work has finished.
    pub fn read(&self, engine: &Engine) -> Option<u64> {
        let (runtime, [start, stop]) = (engine.runtime, *self.events.get(&self.device)?);
        runtime.aside(self.device, move || {
            let mut milliseconds = 0f32;
            // SAFETY: the events are HIP's own, and the time's place is valid.
            unsafe {
                runtime.check("hipEventSynchronize", &[stop]).ok()?;
                runtime.check("hipEventElapsedTime", &[place(&mut milliseconds), start, stop]).ok()?;
            }
            Some((f64::from(milliseconds) * 1e6) as u64)
        })
    }
}
