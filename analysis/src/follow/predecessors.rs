//! Names the earlier work that a call or its work had to wait for, by the rules in [`hiptape_state::order`].

use super::work::{StreamId, Work};
use crate::phrase::{Phrase, Tone};
use crate::source::Source;
use hiptape_formats::api::Action;
use hiptape_formats::ids::Seq;
use hiptape_state::order::{self, Link, Scope};
use hiptape_state::{Graph, Node, State, Step, Stream};
use rustc_hash::FxHashMap;

/// A stream that waits again and again, and runs nothing, remembers this many waits.
const MAX_PENDING: usize = 16;
/// With values written to more words, all are forgotten.
const MAX_WORDS: usize = 1 << 10;

#[derive(Clone, Debug, PartialEq)]
pub struct Predecessor {
    /// The number of the event that stood for it.
    pub event: Option<u32>,
    pub stream: StreamId,
    /// The stream's last work at the time, and the call that queued it.
    pub last: Option<(Seq, Work)>,
}

impl Predecessor {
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

/// What a process's streams and events are called.
pub(super) struct Names<'a> {
    pub state: &'a State,
    pub stream: &'a dyn Fn(Stream) -> StreamId,
    pub event: &'a dyn Fn(u64) -> Option<u32>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Predecessors {
    last: FxHashMap<StreamId, (Seq, Work)>,
    /// Those streams as the calls name them.
    streams: FxHashMap<StreamId, Stream>,
    events: FxHashMap<u64, Predecessor>,
    /// The last value that a stream wrote to each word.
    words: FxHashMap<u64, (u64, Predecessor)>,
    /// The events that each stream's next work waits for.
    pending: FxHashMap<StreamId, Vec<Predecessor>>,
}

impl Predecessors {
    pub fn len(&self) -> usize {
        2 * self.last.len() + self.events.len() + self.words.len() + self.pending.len()
    }

    fn tail(&self, stream: StreamId) -> Predecessor {
        Predecessor { event: None, stream, last: self.last.get(&stream).cloned() }
    }

    #[inline]
    pub(super) fn add_work(&mut self, seq: Seq, stream: Stream, last: &Work, awaited: &mut Vec<Predecessor>) {
        if !self.pending.is_empty() {
            awaited.extend(self.pending.remove(&last.stream).into_iter().flatten());
        }
        match self.last.get_mut(&last.stream) {
            Some(known) => *known = (seq, last.clone()),
            None => {
                self.last.insert(last.stream, (seq, last.clone()));
                self.streams.insert(last.stream, stream);
            }
        }
    }

    pub(super) fn follow(
        &mut self,
        names: &Names,
        seq: Seq,
        (steps, waits): (&[Step], &[order::Awaited]),
        work: &[Work],
        awaited: &mut Vec<Predecessor>,
    ) {
        // A blocking copy shows as work of its own.
        for wait in waits.iter().filter(|_| work.is_empty()) {
            self.name_scope(names, wait.scope, awaited);
        }
        let mut links = Vec::new();
        for (index, step) in steps.iter().enumerate().filter(|(_, step)| step.runs()) {
            let mut add = |link| links.push(((names.stream)(step.stream), link));
            Link::of(&steps[index..]).into_iter().for_each(&mut add);
            if let Action::LaunchesGraph { exec } = step.action {
                let graph = names.state.graphs.get(exec).map(|graph| &**graph).filter(|graph| graph.has_links());
                Graph::for_each_once(graph, Node::runs, |node| {
                    node.work.iter().copied().filter_map(Link::of_event).for_each(&mut add)
                });
            }
        }
        for &(stream, link) in &links {
            let signal = match link {
                Link::WaitsFor { event } => self.events.get(&event),
                Link::Expects { word, condition } => {
                    self.words.get(&word.base).filter(|(value, _)| condition.is_met_by(*value)).map(|(_, by)| by)
                }
                _ => continue,
            };
            let signal = signal.cloned();
            awaited.extend(signal.clone().filter(|_| work.is_empty()));
            let pending = self.pending.entry(stream).or_default();
            pending.truncate(MAX_PENDING - 1);
            pending.extend(signal);
        }
        if let Some(last) = work.iter().max_by_key(|work| work.ran_ns.as_ref().map(|ran| ran.end)) {
            let is_its = |stream: &Stream| (names.stream)(*stream) == last.stream;
            let stream = steps.iter().map(|step| step.stream).find(is_its);
            self.add_work(seq, stream.unwrap_or(Stream::Null { device: last.stream.device() }), last, awaited);
        }
        for (stream, link) in links {
            match link {
                Link::Records { event } => {
                    let recorded = Predecessor { event: (names.event)(event), ..self.tail(stream) };
                    self.events.insert(event, recorded);
                }
                Link::Writes { word, value } => {
                    if self.words.len() == MAX_WORDS {
                        self.words.clear();
                    }
                    self.words.insert(word.base, (value, self.tail(stream)));
                }
                _ => {}
            }
        }
        for step in steps {
            match step.action {
                Action::DestroysEvent { event } => _ = self.events.remove(&event),
                Action::DestroysStream => {
                    let stream = (names.stream)(step.stream);
                    self.last.remove(&stream);
                    self.streams.remove(&stream);
                    self.pending.remove(&stream);
                }
                _ => {}
            }
        }
    }

    /// The last work of each stream in it, from the one that ended last.
    fn name_scope(&self, names: &Names, scope: Scope, awaited: &mut Vec<Predecessor>) {
        let own = match scope {
            Scope::Event(event) => return awaited.extend(self.events.get(&event).cloned()),
            Scope::Stream(own) => return awaited.push(self.tail((names.stream)(own))),
            Scope::Before(own) => Some((names.stream)(own)),
            Scope::Device(_) => None,
        };
        let others =
            self.streams.iter().filter(|&(&id, &other)| Some(id) != own && scope.includes(other, &names.state.streams));
        awaited.extend(own.into_iter().chain(others.map(|(&id, _)| id)).map(|stream| self.tail(stream)));
        let end = |awaited: &Predecessor| {
            awaited.last.as_ref().map(|(seq, work)| (work.ran_ns.as_ref().map_or(u64::MAX, |ran| ran.end), *seq))
        };
        awaited.sort_unstable_by_key(|awaited| std::cmp::Reverse(end(awaited)));
    }
}
