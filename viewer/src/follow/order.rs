//! Which earlier work a call or its work had to wait for.

use super::{Process, StreamId, Work};
use crate::phrase::{Phrase, Tone};
use crate::source::Source;
use hiptape_formats::api::{Action, Model, Wait};
use hiptape_formats::ids::Seq;
use hiptape_formats::state::Step;
use rustc_hash::FxHashMap;

/// A stream that waits again and again, and runs nothing, remembers this many waits.
const MAX_PENDING: usize = 16;

#[derive(Clone, Debug, PartialEq)]
pub struct Awaited {
    /// The number of the event that stood for it.
    pub event: Option<u32>,
    pub stream: StreamId,
    /// The stream's last work at the time, and the call that queued it.
    pub last: Option<(Seq, Work)>,
}

impl Awaited {
    /// `event1 in stream 2, after scale (#17)`
    pub fn phrase(&self, source: &Source) -> Phrase {
        let event =
            self.event.map(|number| Phrase::of(Tone::Object, format!("event{number}")).and(Tone::Plain, " in "));
        let phrase = event.unwrap_or_default().and(Tone::Object, self.stream.to_string());
        let Some((seq, work)) = &self.last else { return phrase.and(Tone::Faint, ", which had no work") };
        let phrase = phrase.and(Tone::Plain, ", after ").and(Tone::Kernel, work.subject.short_name(source));
        phrase.and(Tone::Faint, format!(" (#{seq})"))
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Order {
    last: FxHashMap<StreamId, (Seq, Work)>,
    events: FxHashMap<u64, Awaited>,
    /// The events that each stream's next work waits for.
    pending: FxHashMap<StreamId, Vec<Awaited>>,
}

impl Order {
    pub fn len(&self) -> usize {
        self.last.len() + self.events.len() + self.pending.len()
    }

    fn tail(&self, stream: StreamId) -> Awaited {
        Awaited { event: None, stream, last: self.last.get(&stream).cloned() }
    }
}

impl Process {
    #[inline]
    pub(super) fn order_work(&mut self, seq: Seq, last: &Work, awaited: &mut Vec<Awaited>) {
        if !self.order.pending.is_empty() {
            awaited.extend(self.order.pending.remove(&last.stream).into_iter().flatten());
        }
        match self.order.last.get_mut(&last.stream) {
            Some(known) => *known = (seq, last.clone()),
            None => _ = self.order.last.insert(last.stream, (seq, last.clone())),
        }
    }

    pub(super) fn order(&mut self, model: &Model, seq: Seq, steps: &[Step], work: &[Work], awaited: &mut Vec<Awaited>) {
        if let Some(last) = work.iter().max_by_key(|work| work.ran_ns.as_ref().map(|ran| ran.end)) {
            self.order_work(seq, last, awaited);
        }
        for step in steps.iter().filter(|step| step.runs()) {
            let stream = || self.stream_id(model, step.stream);
            match step.action {
                Action::RecordsEvent { event } => {
                    let recorded =
                        Awaited { event: self.number(model, "hipEvent_t", event), ..self.order.tail(stream()) };
                    self.order.events.insert(event, recorded);
                }
                Action::WaitsForEvent { event } => {
                    let (stream, recorded) = (stream(), self.order.events.get(&event).cloned());
                    awaited.extend(recorded.clone());
                    let pending = self.order.pending.entry(stream).or_default();
                    pending.truncate(MAX_PENDING - 1);
                    pending.extend(recorded);
                }
                Action::Waits(Wait::Event(event)) => awaited.extend(self.order.events.get(&event).cloned()),
                Action::Waits(Wait::Stream) => awaited.push(self.order.tail(stream())),
                Action::Waits(Wait::Device) => {
                    let device = stream().device();
                    let streams = self.order.last.keys().filter(|stream| stream.device() == device);
                    awaited.extend(streams.map(|stream| self.order.tail(*stream)));
                    let end = |awaited: &Awaited| {
                        awaited
                            .last
                            .as_ref()
                            .map(|(seq, work)| (work.ran_ns.as_ref().map_or(u64::MAX, |ran| ran.end), *seq))
                    };
                    awaited.sort_unstable_by_key(|awaited| std::cmp::Reverse(end(awaited)));
                }
                Action::DestroysStream => {
                    let stream = stream();
                    self.order.last.remove(&stream);
                    self.order.pending.remove(&stream);
                }
                _ => {}
            }
        }
    }
}
