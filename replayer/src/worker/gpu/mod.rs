//! Executes a trace's calls on this machine's GPU, through ROCm.

pub mod arguments;
pub mod code;
pub mod collectives;
pub mod confinement;
pub mod engine;
pub mod fences;
pub mod handles;
pub mod host_functions;
pub mod hsa;
pub mod library;
pub mod memory;
pub mod outputs;
pub mod plan;
pub mod preflight;
pub mod runtime;
pub mod sharing;
pub mod status;
pub mod stepping;
pub mod threads;

use crate::calls::collectives::StoredBytes;
use crate::calls::lookup::with_call;
use crate::calls::ownership;
use crate::calls::schedule::Schedule;
use crate::calls::types::ResultTypes;
use crate::protocol::command::{Goal, Machine, Stop};
use crate::protocol::event::Event;
use crate::protocol::job::Job;
use crate::protocol::level::Called;
use crate::worker::executor::{Executor, Inspect};
use crate::worker::failure_finder::major;
use crate::worker::host_bytes::HostBytes;
use crate::worker::reporter::Reporter;
use code::CodeStore;
use collectives::Collectives;
use engine::ending::conclude;
use engine::{Engine, Parts};
use hiptape_formats::status::NOT_READY;
use library::Libraries;
use library::adapter::Substitutions;
use memory::Memory;
use memory::space::Space;
use plan::Plan;
use preflight::no_rocm;
use runtime::Runtime;
use sharing::Sharing;
use status::Statuses;
use std::ops::ControlFlow::{self, Break, Continue};
use stepping::inspection::Inspection;
use stepping::{Stepper, pace};
use threads::{Shared, Table, Turns, lock};

use anyhow::{Result, anyhow};
use hiptape_formats::api::Library;
use hiptape_formats::rewrite::Part;
use hiptape_formats::trace::Trace;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

pub struct Gpu {
    trace: &'static Trace,
    reporter: &'static Reporter,
    machine: Machine,
    table: Shared,
    workers: usize,
}

impl Gpu {
    /// Or the events that say why there can be no replay like this.
    pub fn start(job: &Job, reporter: &'static Reporter) -> Result<ControlFlow<Vec<Event>, Self>> {
        let trace: &Trace = Box::leak(Box::new(Trace::open(&job.trace)?));
        let scope = ownership::scope(trace, job.process, job.called.clone())?;
        if job.may_call_libraries && Part::Code.was_stripped(&trace.facts) {
            return Ok(Break(vec![Event::OtherLevel(Called::ALL, "the trace was stripped of its code".into())]));
        }
        let (recorded, plan) =
            (&trace.facts.processes[job.process.index()], Plan::new(trace, job.process, scope.clone())?);
        let types = ResultTypes::for_job(trace, job)?;
        // Before HIP starts, or it would settle in these addresses.
        let (space, is_complete) = Space::hold(&plan.memory.wanted);
        if !is_complete && !job.is_last_layout {
            return Ok(Break(vec![Event::AddressTaken]));
        }
        reporter.send(Event::Expects(Box::new(plan.failure.clone())));
        let recorded_version = recorded.versions.get(&Library::Hip).cloned().unwrap_or_default();
        let runtime = Runtime::open(job.options.hip_library.as_ref().map(Path::new), major(&recorded_version))?;
        let runtime = runtime.ok_or_else(|| anyhow!(no_rocm(recorded)))?;
        let hears_hsa = hsa::stand_between(reporter.progress(), job.conditions.fill);
        if recorded.has_network() && job.options.device_map.order(recorded.devices.len() as u32).is_none() {
            hsa::agents::show_at_least(recorded.devices.len());
        }
        // Before HIP starts, or it would unpack all their code at once. One that another calls is opened for its version.
        let inner = recorded.versions.keys().filter(|it| !plan.libraries.is_empty() && job.called.includes(**it));
        let large = plan.libraries.iter().chain(inner).filter(|library| library.is_catalogued());
        large.for_each(|&library| _ = runtime.add(library));
        let (mut code, mut blobs) = (CodeStore::new(runtime, trace), trace.blobs());
        code.register_misfits(&recorded.devices, &mut blobs);
        let machine = Machine::describe(runtime);
        let mut obstacles = machine.obstacles(recorded, &plan, &job.options.device_map);
        if obstacles.is_empty() {
            obstacles = machine.misfits(trace, recorded, &plan);
            if !obstacles.is_empty() && job.may_call_libraries {
                return Ok(Break(vec![Event::OtherLevel(
                    Called::ALL,
                    "the recorded code does not fit this machine's GPU".into(),
                )]));
            }
        }
        if !obstacles.is_empty() {
            return Ok(Break(obstacles.into_iter().map(Event::Doubt).collect()));
        }
        for &library in plan.libraries.iter().rev() {
            // The calls that it made can stand for it, if some of them are another library's.
            let is_other = |(other, _): &(Library, String)| {
                ![Library::Hip, library].contains(other) && job.called.includes(*other)
            };
            match runtime.add(library) {
                Err(missing) if recorded.libraries.iter().any(is_other) => {
                    return Ok(Break(vec![Event::OtherLevel(job.called.without(library), missing.to_string())]));
                }
                added => added.map_err(|missing| anyhow!("{missing}: install it, or set ROCM_PATH"))?,
            }
        }
        let substitutions = Box::leak(Box::new(Substitutions::new(reporter, job.options.tolerance.is_some())));
        machine.other_choices(runtime, recorded, &plan).into_iter().for_each(|what| substitutions.report(what));
        let libraries = Libraries::new(substitutions);
        machine.remarks(recorded, &plan).into_iter().for_each(|event| reporter.send(event));
        if let Some(real) = hsa::agents::real_count() {
            let text =
                format!("the recording had {} GPUs, and this machine's {real} stood for all", recorded.devices.len());
            // No GPU is its own peer.
            reporter.send(if plan.devices.len() > 1 { Event::Caveat(text) } else { Event::Note(text) });
        }

        let has_other_gpu = machine.other_devices(recorded, &plan).next().is_some();
        let Plan { mut memory, failure, last_calls, devices, needs_fences, feeds, .. } = plan;
        // Without that, blocks would not get the access that HIP gives to other GPUs.
        memory.moves_all = job.manner.padding > 0 || !hears_hsa && devices.len() > 1;
        let needs_turns = memory.holds_streams_up || needs_fences || job.workers > 1 || !job.manner.is_plain();
        // An allocation that this GPU has no room for must fail here too.
        let has_room =
            |&index: &u32| machine.devices.get(index as usize).is_some_and(|it| memory.peak(index) < it.memory);
        let may_spare = job.may_spare && devices.iter().all(has_room);
        let mut memory = Memory::new(runtime, reporter, memory, space, job.conditions);
        if !failure.involves_gpu() {
            memory.map_early_blocks();
        }
        // A fault would pass for the recorded failure, and a library or a collective names memory in its own ways.
        let is_simple = !failure.involves_gpu()
            && failure.unfinished.is_empty()
            && job.called == Called::Hip
            && !recorded.has_network();
        if let (true, 1, Some(&device)) = (may_spare && is_simple && job.workers == 1, devices.len(), devices.first()) {
            memory.spare_if_slow(device);
        }
        let mut statuses = Statuses::new(failure, reporter.progress(), recorded_version, machine.hip_version.clone());
        statuses.has_other_gpu = has_other_gpu;
        statuses.has_checkpoint = trace.facts.processes[job.process.index()].checkpoint.is_some();
        statuses.releases().into_iter().for_each(|text| reporter.send(Event::OtherRelease(text)));
        let host_bytes = HostBytes::new(reporter, job, types, feeds);
        let sharing = Sharing::new(reporter, job.sockets.clone().map(PathBuf::from));
        let parts =
            Parts { trace, runtime, memory, code, statuses, host_bytes, libraries, sharing, devices, needs_fences };
        let mut engine = Engine::new(reporter, parts);
        if recorded.has_network() {
            let (stored, waits) = (StoredBytes::of(trace)?, !job.manner.is_plain());
            engine.collectives = Collectives { stored, waits, ..Collectives::default() };
        }
        let stepper = Stepper::new(&mut engine, job)?;
        let turns = Turns { last_calls, workers: job.workers, takes_shortcuts: !needs_turns };
        let table = threads::lay(engine, stepper, Schedule::new(trace, job.process, scope)?.reading_ahead(), turns);
        Ok(Continue(Self { trace, reporter, machine, table, workers: job.workers }))
    }

    fn run_to_end(&self) -> Vec<Event> {
        let reporter = self.reporter;
        threads::run(self.table, None);
        // If they never do return, the controller ends this process. And what it has exported lives only as long.
        while reporter.progress().stuck_calls.load(Relaxed) > 0
            || !reporter.board.has_reached(u64::MAX - 1, reporter.worker, self.workers)
        {
            std::thread::sleep(Duration::from_millis(1));
        }
        conclude(&mut lock(self.table).engine)
    }
}

impl Executor for Gpu {
    fn machine(&self) -> Machine {
        self.machine.clone()
    }

    fn run_to(&mut self, goal: Option<Goal>) -> ControlFlow<Vec<Event>, u32> {
        let Some(Goal { stop, end_ns }) = goal else { return Break(self.run_to_end()) };
        threads::run(self.table, Some(end_ns));
        let mut table = lock(self.table);
        if let Some(entry) = table.next_entry().filter(|entry| stop == Stop::Before(entry.call().seq)) {
            table.engine.anticipate(&entry);
        }
        let patience = table.stepper.pace.patience;
        drop(table);
        // Host functions that are still queued need the table, to be replayed ahead of their turns.
        let status = pace::poll(patience, || match &lock(self.table).stepper {
            stepper if stepper.in_flight == 0 => stepper.pace.status(),
            _ => NOT_READY,
        });
        let engine = &lock(self.table).engine;
        match status {
            0 => {
                let device =
                    with_call(self.trace, stop.seq(), |call| engine.follower.state.streams.current_device(call.thread));
                Continue(device.unwrap_or_else(|error| engine.give_up(&error)))
            }
            NOT_READY => Break(vec![Event::Doubt(format!(
                "the work that is queued {stop} had not finished after {patience:.0?}: it hangs, or waits for a later call; if the GPU is only slow, raise --timeout"
            ))]),
            _ => Break(engine.statuses.fault(stop.seq(), Some(0), status)),
        }
    }

    fn inspect(&mut self, visit: &mut dyn FnMut(&mut dyn Inspect)) {
        let Table { engine, stepper, .. } = &mut *lock(self.table);
        visit(&mut Inspection { engine, padding: &stepper.padding });
    }
}
