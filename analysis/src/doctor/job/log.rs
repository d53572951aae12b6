//! Gathers what the ranks in one trace did with their communicators.

use super::part::{Pace, Part, Signature};
use super::rank::{Queued, Rank, Seat};
use crate::doctor::fate::Fate;
use crate::doctor::site::Site;
use crate::follow::{Channel, Ending, Numbered, Seen, Traffic};
use crate::source::Source;
use hiptape_formats::api::{Exchange, Membership, Purpose, Tally};
use hiptape_formats::bytes::word;
use hiptape_formats::ids::{ProcessId, ThreadId};
use hiptape_formats::status::NOT_READY;
use hiptape_formats::trace::Content;
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, VecDeque};

/// Of a rank's latest collectives, so many are kept whole.
const MAX_RECENT: usize = 1024;
/// `ncclInvalidArgument` and `ncclInvalidUsage` are the rank's own doing, and no sign that it gave up on others.
const OWN_MISTAKES: [u64; 2] = [4, 5];

/// A rank, with all that is needed to compare it with the others.
#[derive(Default)]
pub struct Record {
    pub rank: Rank,
    pub parts: FxHashMap<Channel, Part>,
    pub paces: FxHashMap<u64, Pace>,
    /// Each with the time by which it had finished.
    recent: VecDeque<(Queued, Option<u64>)>,
    launched_ns: u64,
    thread: Option<ThreadId>,
}

#[derive(Default)]
struct ProcessLog {
    /// By device.
    records: BTreeMap<u32, Record>,
    /// Each thread's last call, whether it returned, and whether it was waiting.
    last_calls: FxHashMap<ThreadId, (Site, bool, bool)>,
    gave_up_ns: Option<u64>,
    has_faulted: bool,
    unlaunched: Vec<Numbered>,
}

#[derive(Default)]
pub struct Log(BTreeMap<ProcessId, ProcessLog>);

impl Log {
    pub fn add(&mut self, seen: &Seen) {
        let (call, function) = (&seen.call, seen.function);
        let is_programs = call.depth == 0 && !seen.is_networks && function.is_entry_point();
        let is_telling = is_programs && (!seen.steps.is_empty() || function.library.is_networked());
        if !is_telling && seen.exchanges.carried.is_empty() {
            return;
        }
        let (log, site) = (
            self.0.entry(seen.process_id).or_insert_with(|| ProcessLog::new(seen)),
            Site::of(call, seen.stack(), None),
        );
        if function.library.is_networked() {
            log.follow_communicators(seen, site);
        }
        for numbered in &seen.exchanges.launched {
            log.record_of(numbered.request.collective.member).launch(seen, numbered);
        }
        for carried in seen.exchanges.carried.chunk_by(|a, b| a.0 == b.0) {
            if let Some(ran) = seen.work.get(carried[0].0).and_then(|work| work.ran_ns.as_ref()) {
                let record = log.record_of(carried[0].1.request.collective.member);
                record.finish_runs(carried, ran.end);
                record.time(&carried[0].1, ran.start, ran.end);
            }
        }
        if !is_telling {
            return;
        }
        if let Some(exit) = call.exit.filter(|_| !seen.waits.is_empty() && call.status(function) == Some(0)) {
            log.records.values_mut().for_each(|record| record.finish_awaited(seen, exit.end_ns));
        }
        log.has_faulted |=
            matches!(seen.ending, Ending::Failed(status) if hiptape_formats::status::is_gpu_fault(status));
        let has_returned = seen.ending != Ending::Unfinished;
        let is_polling = function.traits.polls && call.status(function) == Some(NOT_READY);
        let is_waiting = is_polling || !has_returned && (!seen.waits.is_empty() || function.library.is_networked());
        if seen.stack().is_some() || is_waiting || !log.last_calls.contains_key(&call.thread) {
            log.last_calls.insert(call.thread, (site, has_returned, is_waiting));
        }
    }

    /// `is_whole` is false if the reading stopped at damage.
    pub fn finish(self, source: &Source, file: usize, is_whole: bool) -> Vec<Record> {
        let (mut all, end_ns) = (Vec::new(), source.trace.duration_ns());
        let fate = |process| if is_whole { Fate::of(source, process) } else { Fate::CutOff };
        for (process, mut log) in self.0 {
            let fate = if log.has_faulted { Fate::Faulted } else { fate(Some(process)) };
            let latest = log.last_calls.values().max_by_key(|(site, ..)| site.seq);
            if log.records.is_empty() {
                log.records.insert(0, Record::default());
            }
            for (device, mut record) in log.records {
                record.conclude(log.gave_up_ns, end_ns);
                let own = record.thread.and_then(|thread| log.last_calls.get(&thread));
                let unlaunched = log.unlaunched.iter().find(|it| it.request.collective.member.device == device);
                record.rank = Rank {
                    file,
                    process: Some(process),
                    pid: source.trace.facts.processes[process.index()].pid,
                    fate,
                    has_given_up: log.gave_up_ns.is_some(),
                    is_blocked: log.last_calls.values().any(|&(.., is_waiting)| is_waiting),
                    last_call: own.or(latest).map(|&(site, has_returned, _)| (site, has_returned)),
                    unlaunched: unlaunched.map(|it| Site::of_request(&it.request)),
                    ..record.rank
                };
                all.push(record);
            }
        }
        if all.is_empty() {
            all.push(Record::of(Rank { file, fate: fate(None), idle_ns: end_ns, ..Rank::default() }));
        }
        all
    }
}

impl ProcessLog {
    fn new(seen: &Seen) -> Self {
        let (mut log, checkpoint) = (Self::default(), &seen.source.trace.facts.process_of(seen.call.thread).checkpoint);
        for &(Tally { channel, device, .. }, count) in checkpoint.iter().flat_map(|it| &it.collectives) {
            if !matches!(channel.traffic, Traffic::Pair { from, to } if from == to) {
                log.records.entry(device).or_default().parts.entry(channel).or_default().first = count.min(1 << 62);
            }
        }
        log
    }

    fn record_of(&mut self, member: Membership) -> &mut Record {
        self.records.entry(member.device).or_default()
    }

    fn follow_communicators(&mut self, seen: &Seen, site: Site) {
        let (call, function) = (&seen.call, seen.function);
        let is_in_group = seen.process.collectives.is_in_group(call.thread);
        let reported = function.word("asyncError", call.args).and_then(|place| call.outputs().pointee(place));
        let status = reported.or(call.result(function).filter(|_| function.returns_status)).map(word);
        let is_error = |status| ![0, function.traits.goes_on_with].contains(&status) && !OWN_MISTAKES.contains(&status);
        if function.is(Purpose::AbortsCommunicator) {
            self.gave_up_ns.get_or_insert(call.start_ns);
        } else if status.is_some_and(is_error) {
            self.gave_up_ns = self.gave_up_ns.or(call.exit.map(|exit| exit.end_ns));
        }
        match &seen.exchanges.asked {
            _ if !is_in_group => self.unlaunched.retain(|it| it.request.thread != call.thread),
            Some(asked) => self.unlaunched.push(asked.clone()),
            None => {}
        }
        let described = call.inputs.iter().chain(call.outputs().iter()).filter_map(|block| match block.content {
            Content::Description(bytes) => Some((block.address, Membership::decode(bytes)?)),
            _ => None,
        });
        for (address, member) in described {
            let record = self.record_of(member);
            let seat = record.seat(member, site, call.start_ns);
            seat.is_settled |= function.traits.collective.is_some() || status == Some(0) && !is_in_group;
            match function.traits.purpose {
                Purpose::LeavesCommunicator => seat.left_by = Some(site),
                Purpose::SplitsCommunicator
                    if function.word("comm", call.args) == Some(address) && !seen.is_in_checkpoint() =>
                {
                    let channel = Channel { key: member.key, traffic: Traffic::Splits };
                    let end_ns = call.exit.filter(|_| status == Some(0)).map(|exit| exit.end_ns);
                    record.push(seen, (channel, Signature::default()), site, None, end_ns);
                }
                _ => {}
            }
        }
        if function.is(Purpose::EndsGroup) && status == Some(0) && !is_in_group {
            let seats = self.records.values_mut().flat_map(|record| &mut record.rank.seats);
            seats.filter(|seat| seat.joined_by.thread == call.thread).for_each(|seat| seat.is_settled = true);
        }
    }
}

impl Record {
    pub fn of(rank: Rank) -> Self {
        Self { rank, ..Self::default() }
    }

    fn seat(&mut self, member: Membership, site: Site, now_ns: u64) -> &mut Seat {
        let seats = &mut self.rank.seats;
        let place = seats.iter().rposition(|seat| seat.member.key == member.key).unwrap_or_else(|| {
            seats.push(Seat { member, joined_by: site, is_settled: false, left_by: None });
            (self.launched_ns, self.thread) = (now_ns, Some(site.thread));
            seats.len() - 1
        });
        if member.size > 0 {
            seats[place].member = member;
        }
        &mut seats[place]
    }

    fn launch(&mut self, seen: &Seen, numbered: &Numbered) {
        let site = Site::of_request(&numbered.request);
        // A graph runs in the stream that it is launched in, whichever it was captured from.
        let stream = seen.steps.first().map_or(numbered.request.stream, |step| step.stream);
        self.rank.last_collective = Some(site);
        Signature::for_each(&numbered.request.collective, |channel, signature| match channel.traffic {
            Traffic::Parts { .. } => self.parts.entry(channel).or_default().signatures.push(signature),
            _ => self.push(seen, (channel, signature), site, Some((stream, numbered.clone())), None),
        });
    }

    fn push(
        &mut self,
        seen: &Seen,
        (channel, signature): (Channel, Signature),
        site: Site,
        run: Option<(hiptape_state::Stream, Numbered)>,
        end_ns: Option<u64>,
    ) {
        let Part { first, signatures, .. } = self.parts.entry(channel).or_default();
        let index = *first + signatures.len() as u64;
        signatures.push(signature);
        if self.recent.len() == MAX_RECENT
            && let Some((oldest, Some(_))) = self.recent.pop_front()
        {
            self.prove(&oldest);
        }
        self.recent.push_back((Queued { channel, index, site, run, batch: seen.call.seq.0 }, end_ns));
        (self.launched_ns, self.thread) = (seen.call.start_ns, Some(seen.call.thread));
    }

    fn prove(&mut self, finished: &Queued) {
        let operation = finished.run.as_ref().map(|(_, run)| run.request.collective.operation);
        if operation.is_some_and(|operation| operation.is_barrier() || operation == Exchange::Receive) {
            let part = self.parts.entry(finished.channel).or_default();
            part.proved = part.proved.max(finished.index + 1);
        }
    }

    fn finish_runs(&mut self, carried: &[(usize, Numbered)], end_ns: u64) {
        for (_, numbered) in carried.iter().rev() {
            let is_it = |queued: &Queued| queued.run.as_ref().is_some_and(|(_, run)| run.id() == numbered.id());
            let found = self.recent.iter_mut().rev().find(|(queued, _)| is_it(queued));
            found.into_iter().for_each(|(_, end)| *end = Some(end_ns));
        }
    }

    /// With no device times, the program's own wait stands for the time that the last collective took.
    fn finish_awaited(&mut self, seen: &Seen, end_ns: u64) {
        let (streams, mut last) = (&seen.process.state.streams, None);
        for (queued, end) in self.recent.iter_mut().rev().take_while(|(_, end)| end.is_none()) {
            let Some((stream, run)) = &queued.run else { continue };
            if seen.waits.iter().any(|wait| wait.scope.includes(*stream, streams)) {
                *end = Some(end_ns);
                last.get_or_insert_with(|| run.clone());
            }
        }
        if let Some(last) = last.filter(|_| seen.source.trace.span_chunks.is_empty()) {
            self.time(&last, seen.call.start_ns, end_ns);
        }
    }

    fn time(&mut self, numbered: &Numbered, start_ns: u64, end_ns: u64) {
        let collective = &numbered.request.collective;
        let pace = self.paces.entry(collective.member.key).or_default();
        pace.total_ns = pace.total_ns.saturating_add(end_ns.saturating_sub(start_ns));
        if let Some(number) = numbered.number.filter(|_| collective.operation.is_barrier()) {
            pace.add(number - 1, start_ns, end_ns);
        }
    }

    /// An abort ends kernels and waits too, so what ended after it did not finish.
    fn conclude(&mut self, gave_up_ns: Option<u64>, end_ns: u64) {
        let (mut active_ns, mut passed) = (self.launched_ns, Vec::new());
        for (queued, end) in std::mem::take(&mut self.recent).into_iter().rev() {
            let stream = queued.run.as_ref().map(|(stream, _)| *stream);
            match end.filter(|&end| gave_up_ns.is_none_or(|gave_up| end < gave_up)) {
                Some(end) => {
                    active_ns = active_ns.max(end);
                    passed.extend(stream.filter(|stream| !passed.contains(stream)));
                    self.prove(&queued);
                }
                None if stream.is_some_and(|stream| passed.contains(&stream)) => {}
                None => self.rank.pending.push(queued),
            }
        }
        self.rank.pending.reverse();
        self.rank.idle_ns =
            gave_up_ns.filter(|&gave_up| gave_up > active_ns).unwrap_or(end_ns).saturating_sub(active_ns);
    }
}
