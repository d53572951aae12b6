//! The experiments' part inside a worker. The engine calls it before and after each call, and at the stop.

pub mod buffers;
pub mod descriptions;
pub mod guard;
pub mod nan;
pub mod nodes;
pub mod pace;
pub mod stop;
pub mod stopwatch;

use crate::experiments::log;
use crate::experiments::log::{Measure, Record};
use crate::experiments::results::{Culprit, Finding, Gauges, Log, Yield};
use crate::experiments::setup::{Guard, Setup};
use crate::protocol::difference::Difference;
use crate::protocol::event::Event;
use crate::protocol::job::Job;
use crate::worker::gpu::engine::Engine;
use crate::worker::gpu::engine::issued::Issued;
use crate::worker::gpu::fences::LiveStream;
use crate::worker::gpu::preflight::Machine;
use crate::worker::gpu::status::Judgement;
use anyhow::{Context, Result};
use buffers::{Buffers, Extent};
use descriptions::{Descriptions, Launch};
use guard::{Guards, Zone};
use hiptape_formats::api::Action;
use hiptape_formats::ids::{ProcessId, Seq};
use hiptape_formats::status::{NOT_READY, is_gpu_fault};
use hiptape_formats::trace::{Blocks, Content};
use hiptape_state::Step;
use nan::Nans;
use nodes::Part;
use pace::{Hold, Pace};
use std::collections::VecDeque;
use std::fs::File;
use std::sync::atomic::Ordering::Relaxed;
use stopwatch::Stopwatch;
use xxhash_rust::xxh3::Xxh3;

pub struct Lab {
    setup: Setup,
    process: ProcessId,
    pace: Pace,
    buffers: Buffers,
    descriptions: Descriptions,
    guards: Guards,
    stopwatch: Stopwatch,
    log: Option<File>,
    /// How many calls are queueing work right now.
    in_flight: usize,
    /// Operations that have been queued, and not seen to finish.
    pending: Vec<Probe>,
}

/// Work that is waited for as one: a call's, or a graph node's.
#[derive(Default)]
pub struct Operation {
    seq: Seq,
    described_by: Seq,
    node: Option<u32>,
    launches: Vec<Launch>,
    is_whole_graph: bool,
    hold: Hold,
}

/// An operation, and how things were before it.
#[derive(Default)]
struct Probe {
    operation: Operation,
    handed: Vec<Extent>,
    nans: Vec<Nans>,
    zones: Vec<Zone>,
    is_timed: bool,
}

/// The lab's share of a call between its start and its return.
pub struct Trial {
    streams: Vec<LiveStream>,
    probe: Probe,
    /// What runs in place of the call, and what is to follow it.
    part: Option<Part>,
    rest: VecDeque<(Operation, Part)>,
}

impl Trial {
    /// Issues the graph node that stands in for the call this time, if one does. Returns its status.
    pub fn issue_part(&mut self) -> Option<u64> {
        self.part.take().map(|part| part())
    }
}

pub fn gauges(engine: &Engine) -> &'static Gauges {
    &engine.reporter.progress().gauges
}

/// Gives the engine its lab, if there is any experiment.
pub fn install(engine: &mut Engine, job: &Job, machine: Machine) -> Result<()> {
    let setup = job.options.setup.clone();
    if !setup.is_active() {
        return Ok(());
    }
    for substitute in &setup.substitutes {
        let image = std::fs::read(&substitute.file)?;
        let replaced = engine.code.replace(substitute.recorded, &image, &substitute.name);
        replaced.with_context(|| format!("cannot use {}", substitute.file.display()))?;
        if let Some(name) = &substitute.own_variable {
            let name = hiptape_formats::text::demangle(name);
            engine
                .reporter
                .send(Event::Caveat(format!("the replacement has its own copy of the device variable {name}")));
        }
    }
    let mut log = None;
    if setup.checksums || setup.read_backs || setup.timing {
        let (file, path) = tempfile::NamedTempFile::new_in(&setup.folder)?.keep()?;
        let Machine { devices, hip_version } = machine;
        engine.reporter.send(Event::Yields(Yield::Log(Log { process: job.process, path, devices, hip_version })));
        log = Some(file);
    }
    engine.lab = Some(Box::new(Lab {
        setup,
        process: job.process,
        pace: Pace::new(engine, job.options.hang_timeout),
        buffers: Buffers::default(),
        descriptions: Descriptions::default(),
        guards: Guards::default(),
        stopwatch: Stopwatch::default(),
        log,
        in_flight: 0,
        pending: Vec::new(),
    }));
    Ok(())
}

impl Engine {
    /// Runs one of the lab's hooks, if there is a lab. An error ends the replay.
    #[inline]
    pub fn in_lab<T: Default>(&mut self, hook: impl FnOnce(&mut Lab, &mut Self) -> Result<T>) -> T {
        let Some(mut lab) = self.lab.take() else { return T::default() };
        let result = hook(&mut lab, self).unwrap_or_else(|error| self.fail(&error));
        self.lab = Some(lab);
        result
    }
}

impl Lab {
    /// The call is ready to be issued.
    pub fn before(&mut self, engine: &mut Engine, issued: &mut Issued) -> Result<()> {
        self.log_read_backs(engine, issued.entry.call().seq, issued.entry.call().inputs)?;
        if issued.entry.status().is_some_and(|status| status != 0 && !is_gpu_fault(status)) {
            return Ok(());
        }
        self.descriptions.observe(engine, issued);
        let streams = &engine.follower.state.streams;
        let enters_capture = |step: &Step| step.runs() && streams.capture_of(step.stream).is_some();
        if self.setup.until.is_some() && !self.setup.waits() && issued.steps.iter().any(enters_capture) {
            // The stop may lie inside the capture, where the stream's earlier work cannot be waited for.
            self.pace.wait(engine, issued.entry.call().seq);
        }
        if self.setup.guard == Some(Guard::Apart) {
            self.guards.widen(issued);
        }
        let work: Vec<&Step> = issued.steps.iter().filter(|step| step.runs() && step.action.is_work()).collect();
        let mut streams: Vec<_> = work.iter().filter_map(|step| engine.live_stream(step)).collect();
        streams.dedup_by_key(|stream| stream.recorded);
        let Some(&stream) = streams.first() else { return Ok(()) };
        let mut rest = VecDeque::new();
        if let (Action::LaunchesGraph { exec }, true) = (work[0].action, self.setup.graphs_as_launches) {
            rest = nodes::unroll(engine, &self.descriptions, issued.entry.call().seq, exec, stream);
        }
        let (operation, part) = match rest.pop_front() {
            Some((operation, part)) => (operation, Some(part)),
            None => (self.descriptions.operation(engine, issued), None),
        };
        self.in_flight += 1;
        let probe = self.probe(engine, operation, stream)?;
        issued.trial = Some(Box::new(Trial { streams, probe, part, rest }));
        Ok(())
    }

    /// The call, or one node in its place, has returned. Returns whether there is another node to issue.
    pub fn after(&mut self, engine: &mut Engine, issued: &mut Issued) -> Result<bool> {
        let status = issued.function.status(&issued.result);
        if status == 0 {
            self.buffers.observe(&issued.steps);
            if issued.steps.iter().any(|step| step.action == Action::ResetsDevice) {
                self.pace.forget(engine);
                self.stopwatch = Stopwatch::default();
            }
        }
        let Some(mut trial) = issued.trial.take() else {
            return self.catch_up(engine, issued).map(|()| false);
        };
        let (probe, stream) = (std::mem::take(&mut trial.probe), trial.streams[0]);
        if probe.is_timed {
            self.stopwatch.stop(engine, stream);
        }
        if self.setup.waits() || self.setup.until.is_some() {
            trial.streams.iter().for_each(|&stream| self.pace.queued(stream, probe.operation.hold));
        }
        if self.setup.waits() {
            // One that HIP refused has nothing to look at.
            self.pending.push(if status == 0 { probe } else { Probe::default() });
            self.catch_up(engine, issued)?;
        }
        let Some((operation, part)) = trial.rest.pop_front().filter(|_| status == 0) else {
            self.in_flight -= 1;
            return Ok(false);
        };
        (trial.probe, trial.part) = (self.probe(engine, operation, stream)?, Some(part));
        issued.trial = Some(trial);
        Ok(true)
    }

    /// Logs the host memory that a call's blocks say the GPU has written.
    pub fn log_read_backs(&mut self, engine: &mut Engine, seq: Seq, blocks: Blocks) -> Result<()> {
        for block in blocks.iter().filter(|_| self.setup.read_backs) {
            let range = match (block.content, engine.memory.addresses.find(block.address)) {
                (Content::ReadBack(_), _) => block.range(),
                (Content::Settled, Some(found)) => found.recorded.clone(),
                _ => continue,
            };
            let mut hasher = Xxh3::new();
            buffers::read_host(engine, &range, &mut |_, piece| hasher.update(piece))?;
            self.log(seq, seq, Measure::ReadBack { address: range.start, hash: hasher.digest() })?;
        }
        Ok(())
    }

    fn log(&self, seq: Seq, described_by: Seq, measure: Measure) -> Result<()> {
        let record = Record { seq, described_by, measure };
        self.log.iter().try_for_each(|file| log::append(file, &record)).context("cannot write to the temporary folder")
    }

    /// Notes how things are before an operation.
    fn probe(&mut self, engine: &mut Engine, operation: Operation, stream: LiveStream) -> Result<Probe> {
        let (setup, gauges) = (&self.setup, gauges(engine));
        let is_replaced = |launch: &&Launch| setup.substitutes.iter().any(|new| Some(new.recorded) == launch.kernel);
        gauges.replaced.fetch_add(operation.launches.iter().filter(is_replaced).count() as u64, Relaxed);
        let mut probe = Probe { operation, ..Probe::default() };
        if !setup.waits() {
            return Ok(probe);
        }
        let is_alone = gauges.pending.fetch_add(1, Relaxed) == 0;
        gauges.last.store(probe.operation.seq.0, Relaxed);
        if is_alone {
            gauges.first.store(probe.operation.seq.0, Relaxed);
            gauges.first_described_by.store(probe.operation.described_by.0, Relaxed);
        }
        let launches = &probe.operation.launches;
        probe.handed = self.buffers.named_in(engine, launches.iter().map(|launch| launch.args.as_slice()));
        if let Some(search) = setup.nan {
            probe.nans = probe.handed.iter().map(|extent| Nans::of(engine, extent, search)).collect::<Result<_>>()?;
        }
        if setup.guard.is_some() && is_alone {
            probe.zones = self.guards.arm(engine, &probe.handed)?;
        }
        probe.is_timed = setup.timing && is_alone && !launches.is_empty();
        if probe.is_timed {
            self.stopwatch.start(engine, launches, stream);
        }
        Ok(probe)
    }

    /// Waits for the pending operations, unless they wait for later calls, and looks at what they did.
    fn catch_up(&mut self, engine: &mut Engine, issued: &Issued) -> Result<()> {
        if self.pending.is_empty() {
            return Ok(());
        }
        match self.pace.wait(engine, Seq(gauges(engine).first.load(Relaxed))) {
            0 => {}
            NOT_READY => return Ok(()),
            status => match engine.statuses.judge(issued.entry.call().seq, issued.function, Some(0), status, || status)
            {
                Judgement::Final(events) => engine.reporter.stop(events),
                _ => return Ok(()),
            },
        }
        let (pending, gauges) = (std::mem::take(&mut self.pending), gauges(engine));
        let is_alone = gauges.pending.fetch_sub(pending.len() as u64, Relaxed) == 1;
        // Calls that came in between may have changed the buffers too.
        let is_alone = is_alone && pending[0].operation.seq == issued.entry.call().seq;
        let or_up_to = (!is_alone).then(|| issued.entry.call().seq);
        for probe in pending.iter().filter(|probe| !probe.operation.launches.is_empty()) {
            let Operation { seq, described_by, .. } = probe.operation;
            if is_alone { &gauges.alone } else { &gauges.together }.fetch_add(1, Relaxed);
            if let Some(difference) = self.inspect(engine, probe, is_alone)? {
                let culprit = Some(Culprit { seq, described_by, or_up_to, ..Culprit::default() });
                let finding = Finding { difference: Difference { seq, ..difference }, culprit };
                engine.reporter.stop([Event::Yields(Yield::Finding(Box::new(finding)))]);
            }
        }
        Ok(())
    }

    fn inspect(&mut self, engine: &mut Engine, probe: &Probe, is_alone: bool) -> Result<Option<Difference>> {
        let Operation { seq, described_by, node, ref launches, is_whole_graph, .. } = probe.operation;
        if is_alone {
            if let Some(ns) = probe.is_timed.then(|| self.stopwatch.read(engine)).flatten() {
                let kernel = launches[0].kernel.filter(|_| !is_whole_graph);
                self.log(seq, described_by, Measure::Time { kernel, node, ns })?;
            }
            if let Some(kernel) = launches[0].kernel.filter(|_| self.setup.checksums && node.is_some()) {
                self.log(seq, described_by, Measure::Node(kernel))?;
            }
            for extent in probe.handed.iter().filter(|_| self.setup.checksums) {
                let mut hasher = Xxh3::new();
                extent.read(engine, &mut |_, piece| hasher.update(piece))?;
                let (address, buffer, hash) = (extent.recorded.start, extent.name.clone(), hasher.digest());
                self.log(seq, described_by, Measure::Checksum { address, buffer, hash })?;
            }
            for zone in &probe.zones {
                if let Some(overrun) = zone.check(engine)? {
                    return Ok(Some(overrun));
                }
            }
        }
        for (extent, before) in probe.handed.iter().zip(&probe.nans) {
            if extent.is_alive(engine)
                && let Some(new) = before.first_new(engine, extent)?
            {
                return Ok(Some(new));
            }
        }
        Ok(None)
    }
}
