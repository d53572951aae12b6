//! Reads one of the two traces as records: lists of tokens, each in a lane.

use super::call::CallTokens;
use super::describe::{Part, Trail, Whereabouts};
use super::lanes::{Lane, Threads, checksums};
use super::suspects::Doubt;
use super::token::{Identities, Token, digest};
use super::watched::Watched;
use crate::filter::Filter;
use crate::follow::{Change, Follower, Seen};
use crate::source::Source;
use anyhow::Result;
use hiptape_formats::api::{Action, Field, Library, MemoryKind, Role, Type};
use hiptape_formats::bytes::word;
use hiptape_formats::ids::{ProcessId, Seq, ThreadId};
use hiptape_formats::status::NOT_READY;
use hiptape_formats::trace::{BlobReader, Content};
use hiptape_state::{Maker, Nesting};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::ops::ControlFlow;

/// Only this many calls before a difference are put into words, which is slow.
const NEAR: u64 = 1000;

/// What both traces hold, and the user wants compared.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub filter: &'a Filter,
    pub contents: bool,
    pub shared_memory: bool,
    pub checksums: bool,
    /// Whether a program compiles its kernels or finds them in a cache depends on its earlier runs.
    pub compilations: bool,
    /// A program that polls destroys its events once it finds them done, and until then takes new pinned memory for copies.
    pub event_ends: bool,
    pub staging: bool,
}

#[derive(Clone, Debug)]
pub struct Record {
    pub lane: Lane,
    pub seq: Seq,
    thread: ThreadId,
    /// Counts the records of its call.
    pub index: usize,
    pub tokens: Vec<Token>,
    /// The tokens that are words of a struct passed by value, in order.
    pub members: Vec<(usize, Doubt)>,
    /// The identity of its call or, for bytes, of the call that moved them or was last handed them.
    pub call: u64,
    /// It holds what the GPU computed.
    pub is_result: bool,
}

#[derive(Default)]
pub struct Process {
    pub identities: Identities,
    pub watched: Watched,
    /// By the start of each copy's host target: its end, and the copy's identity if it is compared.
    pub fetched: BTreeMap<u64, (u64, Option<u64>)>,
    pub host_functions: FxHashMap<u64, u64>,
}

pub struct Side<'a> {
    pub source: &'a Source,
    pub threads: &'a Threads,
    follower: Follower,
    reader: Reader<'a>,
    /// The first call that has not been read.
    pub next: Seq,
    pub damage: Option<String>,
}

pub struct Reader<'a> {
    pub scope: Scope<'a>,
    threads: &'a Threads,
    pub blobs: BlobReader<'a>,
    processes: FxHashMap<ProcessId, Process>,
    counts: FxHashMap<Lane, u64>,
    nesting: Nesting,
    /// The current call's.
    records: Vec<Record>,
    /// A call, one of its records and one of its tokens. While there is one, the contents of other calls are not read.
    pub wanted: Option<(Seq, usize, usize)>,
    pub found: Option<Part>,
}

impl<'a> Side<'a> {
    pub fn new(source: &'a Source, threads: &'a Threads, scope: Scope<'a>) -> Self {
        let (processes, counts, nesting, records, wanted, found) = Default::default();
        let reader =
            Reader { scope, threads, blobs: source.trace.blobs(), processes, counts, nesting, records, wanted, found };
        Self { source, threads, follower: Follower::default(), reader, next: Seq(0), damage: None }
    }

    pub fn is_done(&self) -> bool {
        self.damage.is_some() || self.follower.next_chunk() == self.source.trace.chunks.len()
    }

    pub fn shortfall(&self) -> Option<String> {
        let damage = self.damage.as_ref().map(|damage| format!("{damage}; its first {} calls are intact", self.next));
        damage.or_else(|| self.threads.damage.clone()).or_else(|| self.source.trace.shortfall())
    }

    /// Whether any call so far was one to compare.
    pub fn has_calls(&self) -> bool {
        !self.reader.counts.is_empty()
    }

    pub fn has_left_out_memory(&self) -> bool {
        self.reader.processes.values().any(|process| process.watched.has_left_out)
    }

    pub fn read_chunk(&mut self, mut take: impl FnMut(Record)) {
        let read = self.follower.chunk(self.source, |seen| {
            if let Err(error) = self.reader.read(seen) {
                return ControlFlow::Break(error);
            }
            self.reader.records.drain(..).for_each(&mut take);
            self.next = Seq(seen.call.seq.0 + 1);
            ControlFlow::Continue(())
        });
        if let Err(error) | Ok(ControlFlow::Break(error)) = read {
            self.damage = Some(error.to_string());
        }
    }

    /// Reads the trace again, to tell what one of a record's tokens stands for.
    pub fn describe(&self, record: &Record, token: usize) -> Result<Whereabouts> {
        let Self { mut follower, mut reader, .. } = Self::new(self.source, self.threads, self.reader.scope);
        reader.wanted = Some((record.seq, record.index, token));
        let mut trail = Trail::default();
        loop {
            let visit = |seen: &Seen| match reader.read(seen) {
                Err(error) => ControlFlow::Break(Err(error)),
                Ok(()) if seen.call.seq == record.seq => {
                    ControlFlow::Break(Ok(trail.place(seen, reader.found.take().unwrap_or_default())))
                }
                Ok(()) => {
                    let is_near = seen.call.thread == record.thread && record.seq.0 - seen.call.seq.0 < NEAR;
                    trail.pass(seen, is_near && !reader.records.is_empty());
                    ControlFlow::Continue(())
                }
            };
            if let ControlFlow::Break(place) = follower.chunk(self.source, visit)? {
                return place;
            }
        }
    }
}

impl Reader<'_> {
    fn read(&mut self, seen: &Seen) -> Result<()> {
        self.records.clear();
        if !self.threads.processes.contains(&seen.process_id) {
            return Ok(());
        }
        let mut process = self.processes.remove(&seen.process_id).unwrap_or_default();
        let lane = self.lane(seen, &process);
        let identity = lane.map(|lane| {
            let count = self.counts.entry(lane).or_default();
            *count += 1;
            digest((lane, *count))
        });
        process.follow(seen, identity);
        if let Some((lane, identity)) = lane.zip(identity) {
            let call = CallTokens::of(seen, &mut process.identities, identity, self.wanted_token(seen));
            self.found = self.wanted_token(seen).map(|_| Part::of_call(seen, &call.found));
            self.add(seen, (lane, identity), call.tokens).members = call.members;
        }
        if self.scope.contents {
            self.contents(seen, lane.zip(identity), &mut process)?;
        }
        if let Some(own) = lane.zip(identity).filter(|_| self.scope.checksums) {
            for (address, hash, kernel) in checksums(&seen.call) {
                if self.wanted_token(seen).is_some() {
                    self.found = Some(Part::of_checksum(seen, address, hash, kernel));
                }
                self.add(seen, own, vec![Token::number(hash)]).is_result = true;
            }
        }
        for change in seen.changes {
            if let Change::Freed(allocation) = change {
                process.watched.forget(allocation.address);
            }
        }
        self.processes.insert(seen.process_id, process);
        Ok(())
    }

    /// `None` for a call that is not compared.
    fn lane(&mut self, seen: &Seen, process: &Process) -> Option<Lane> {
        let (call, function) = (&seen.call, seen.function);
        // What HIP, hiprtc and RCCL call in turn is their own affair.
        if self.nesting.enter(call, function, |library| library == Library::Hiprtc) != Maker::Program
            && function.is_entry_point()
            || seen.is_networks
            || function.library.is_networked() && !function.is_entry_point()
        {
            return None;
        }
        let is_timing = self.is_a_matter_of_timing(seen);
        match function.is_entry_point() {
            _ if is_timing || function.traits.registers || !self.scope.filter.passes_either(seen) => None,
            _ if function.library == Library::Hiprtc && !self.scope.compilations => None,
            true => self.threads.lane(call.thread),
            false if function.library != Library::Hip => None,
            false => process.host_functions.get(&word(call.args)).copied().map(Lane::HostFunction),
        }
    }

    fn is_a_matter_of_timing(&self, seen: &Seen) -> bool {
        let function = seen.function;
        let ends_event = |param: &Field| matches!((&param.ty, &param.meaning.role), (Type::Handle(ty), Role::Destroyed) if seen.model()[*ty] == "hipEvent_t");
        let is_pinned = |change: &Change| {
            let (Change::Allocated(allocation) | Change::Freed(allocation)) = change;
            allocation.kind == MemoryKind::Pinned
        };
        match seen.call.status(function) {
            Some(0) => {
                function.traits.polls
                    || !self.scope.event_ends && function.params.iter().any(ends_event)
                    || !self.scope.staging && !seen.changes.is_empty() && seen.changes.iter().all(is_pinned)
            }
            status => function.library == Library::Hip && status == Some(NOT_READY),
        }
    }

    /// The token that is wanted of the next record.
    pub fn wanted_token(&self, seen: &Seen) -> Option<usize> {
        self.wanted.filter(|&(seq, index, _)| (seq, index) == (seen.call.seq, self.records.len())).map(|it| it.2)
    }

    pub fn add(&mut self, seen: &Seen, (lane, call): (Lane, u64), tokens: Vec<Token>) -> &mut Record {
        self.records.push(Record {
            lane,
            seq: seen.call.seq,
            thread: seen.call.thread,
            index: self.records.len(),
            tokens,
            members: Vec::new(),
            call,
            is_result: false,
        });
        self.records.last_mut().expect("it has just been added")
    }
}

impl Process {
    fn follow(&mut self, seen: &Seen, identity: Option<u64>) {
        for block in seen.call.inputs.iter().chain(seen.call.outputs().iter()) {
            self.identities.saw_address(block.address);
            if let (Content::HostFunction(id), Some(identity)) = (block.content, identity) {
                self.host_functions.insert(id, identity);
            }
        }
        let made =
            seen.changes.iter().filter_map(|change| if let Change::Allocated(new) = change { Some(new) } else { None });
        for (index, allocation) in made.enumerate() {
            self.identities.allocated(allocation.range(), seen.call.seq, identity.map(|call| digest((call, index))));
        }
        for step in seen.steps {
            let Action::Copies(copy) = step.action else { continue };
            let (span, target) = (copy.dst.span(), seen.process.state.allocations.find(copy.dst.base));
            if !span.is_empty() && target.is_none_or(|target| target.kind.is_shared()) {
                self.fetched.extract_if(span.clone(), |_, (end, _)| *end <= span.end).for_each(drop);
                self.fetched.insert(span.start, (span.end, identity));
            }
        }
    }
}
