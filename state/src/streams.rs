//! Which stream a handle means on which thread, and which streams are being captured.

use crate::step::{CaptureId, Destination, Step, Stream};
use hiptape_formats::api::Action;
use hiptape_formats::ids::ThreadId;
use hiptape_formats::status::{CAPTURE_INVALIDATED, CAPTURE_UNJOINED};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

pub(super) const STREAM_LEGACY: u64 = 1;
pub const STREAM_PER_THREAD: u64 = 2;

/// Whether `hipStreamEndCapture` ended the capture, with a graph or without one.
pub(super) fn capture_is_over(status: u64) -> bool {
    matches!(status, 0 | CAPTURE_INVALIDATED | CAPTURE_UNJOINED)
}

#[derive(Clone, Copy, Debug)]
struct Created {
    device: u32,
    blocking: bool,
}

#[derive(Clone, Debug, Default)]
struct Thread {
    device: u32,
    pushed_devices: Vec<u32>,
    configured: Option<Stream>,
}

#[derive(Clone, Debug, Default)]
pub struct Streams {
    threads: FxHashMap<ThreadId, Thread>,
    contexts: FxHashMap<u64, u32>,
    created: FxHashMap<u64, Created>,
    /// The execution context of each stream that has one.
    members: BTreeMap<u64, u64>,
    capturing: FxHashMap<Stream, CaptureId>,
    captured_events: FxHashMap<u64, CaptureId>,
    captures: u32,
}

impl Streams {
    #[inline]
    pub fn current_device(&self, thread: ThreadId) -> u32 {
        self.threads.get(&thread).map_or(0, |thread| thread.device)
    }

    #[inline]
    pub fn resolve(&self, thread: ThreadId, handle: u64, per_thread: bool) -> Stream {
        match handle {
            STREAM_PER_THREAD => Stream::PerThread { thread, device: self.current_device(thread) },
            0 if per_thread => self.resolve(thread, STREAM_PER_THREAD, true),
            0 | STREAM_LEGACY => Stream::Null { device: self.current_device(thread) },
            handle => Stream::Created { handle },
        }
    }

    /// For a library that makes `device` current before it uses the stream.
    pub fn resolve_on(&self, thread: ThreadId, handle: u64, device: u32) -> Stream {
        match self.resolve(thread, handle, false) {
            Stream::Null { .. } => Stream::Null { device },
            Stream::PerThread { thread, .. } => Stream::PerThread { thread, device },
            created => created,
        }
    }

    /// The id that the next capture will get.
    pub(super) fn next_capture(&self) -> CaptureId {
        CaptureId(self.captures + 1)
    }

    pub(super) fn configured(&self, thread: ThreadId) -> Option<Stream> {
        self.threads.get(&thread)?.configured
    }

    #[inline]
    pub fn device_of(&self, stream: Stream) -> u32 {
        match stream {
            Stream::Null { device } | Stream::PerThread { device, .. } => device,
            Stream::Created { handle } => self.created.get(&handle).map_or(0, |created| created.device),
        }
    }

    /// Whether its work and the null stream's wait for each other.
    pub fn is_blocking(&self, stream: Stream) -> bool {
        match stream {
            Stream::Created { handle } => self.created.get(&handle).is_some_and(|created| created.blocking),
            _ => true,
        }
    }

    #[inline]
    pub fn capture_of(&self, stream: Stream) -> Option<CaptureId> {
        self.capturing.get(&stream).copied()
    }

    pub fn is_any_captured(&self) -> bool {
        !self.capturing.is_empty()
    }

    /// The capture that an event was last recorded in, which a stream joins by waiting for the event.
    pub fn capture_of_event(&self, event: u64) -> Option<CaptureId> {
        self.captured_events.get(&event).copied()
    }

    /// What each stream of an execution context does, when the context does `action`.
    pub(super) fn spread_over(&self, context: u64, action: Action) -> Vec<(u64, Action)> {
        let mut streams = self.members.iter().filter(|(_, own)| **own == context).map(|(&stream, _)| stream);
        let Action::RecordsEvent { event } = action else { return streams.map(|stream| (stream, action)).collect() };
        // As in HIP, one stream waits for the others, and the event marks that one.
        let Some(first) = streams.next() else { return Vec::new() };
        let joins = streams.flat_map(|other| [(other, action), (first, Action::WaitsForEvent { event })]);
        joins.chain([(first, action)]).collect()
    }

    pub fn apply(&mut self, thread: ThreadId, step: &Step, status: u64) {
        match step.action {
            Action::EndsCapture { .. } if capture_is_over(status) => {
                let ended = self.capture_of(step.stream);
                self.capturing.retain(|_, capture| Some(*capture) != ended);
                self.captured_events.retain(|_, capture| Some(*capture) != ended);
            }
            _ if status != 0 => {}
            Action::BeginsCapture { .. } => {
                self.captures += 1;
                self.capturing.insert(step.stream, CaptureId(self.captures));
            }
            Action::RecordsEvent { event } => match step.destination {
                Destination::Capture(capture) => _ = self.captured_events.insert(event, capture),
                _ => _ = self.captured_events.remove(&event),
            },
            Action::WaitsForEvent { event } if step.runs() => {
                self.capturing.extend(self.capture_of_event(event).map(|capture| (step.stream, capture)));
            }
            Action::CreatesStream { stream, blocking, .. } => {
                self.created.insert(stream, Created { device: self.current_device(thread), blocking });
            }
            Action::JoinsContext { stream, context } => {
                self.members.insert(stream, context);
                if let Some((created, &device)) = self.created.get_mut(&stream).zip(self.contexts.get(&context)) {
                    created.device = device;
                }
            }
            Action::DestroysContext { context } => self.members.retain(|_, own| *own != context),
            Action::DestroysStream => {
                self.capturing.remove(&step.stream);
                self.members.retain(|&handle, _| step.stream != Stream::Created { handle });
            }
            Action::ConfiguresLaunch => self.threads.entry(thread).or_default().configured = Some(step.stream),
            Action::NamesContext { context, device } => _ = self.contexts.insert(context, device as u32),
            Action::SetsDevice { device } => self.threads.entry(thread).or_default().device = device as u32,
            Action::SetsContext { context } | Action::PushesContext { context } => {
                let thread = self.threads.entry(thread).or_default();
                if matches!(step.action, Action::PushesContext { .. }) {
                    thread.pushed_devices.push(thread.device);
                }
                thread.device = self.contexts.get(&context).copied().unwrap_or(thread.device);
            }
            Action::PopsContext => {
                let thread = self.threads.entry(thread).or_default();
                thread.device = thread.pushed_devices.pop().unwrap_or(thread.device);
            }
            _ => {}
        }
    }
}
