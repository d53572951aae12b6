//! The process that replays one recorded process. Its stdin is the board, and its stdout carries events.

pub mod arguments;
pub mod code;
pub mod confinement;
pub mod engine;
pub mod failure_finder;
pub mod feeds;
pub mod fences;
pub mod handles;
pub mod host_bytes;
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

use crate::calls::ownership;
use crate::calls::schedule::{Follower, Schedule};
use crate::calls::types::ResultTypes;
use crate::protocol::board::Board;
use crate::protocol::event::Event;
use crate::protocol::job::Job;
use crate::protocol::level::Called;
use crate::worker::reporter::Reporter;
use anyhow::{Result, anyhow};
use code::CodeStore;
use engine::Engine;
use engine::ending::conclude;
use fences::Fences;
use handles::Handles;
use hiptape_formats::api::Library;
use hiptape_formats::rewrite::Part;
use hiptape_formats::trace::Trace;
use host_bytes::HostBytes;
use library::Libraries;
use memory::Memory;
use memory::space::Space;
use plan::Plan;
use preflight::{Machine, major, no_rocm};
use runtime::Runtime;
use sharing::Sharing;
use status::Statuses;
use std::fs::File;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// `job` is what the supervisor passed after the worker's command.
pub fn work(job: &str) -> Result<std::convert::Infallible> {
    let job: Job = serde_json::from_str(job)?;
    let board = Board::map(&File::from(std::io::stdin().as_fd().try_clone_to_owned()?))?;
    let events = File::from(std::io::stdout().as_fd().try_clone_to_owned()?);
    // SAFETY: neither call has a precondition. What kernels print must not mix with events, or with the report.
    unsafe {
        libc::dup2(libc::STDERR_FILENO, libc::STDOUT_FILENO);
        libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
    }
    set_limits();
    let reporter: &Reporter = Box::leak(Box::new(Reporter::new(board, job.worker, events)));
    std::panic::set_hook(Box::new(|panic| reporter.stop([Event::Doubt(format!("the replayer failed: {panic}"))])));
    reporter.stop(replay(&job, reporter).unwrap_or_else(|error| vec![Event::Doubt(format!("{error:#}"))]))
}

/// Each block of memory may hold a descriptor. A crash is an outcome, and ROCr would dump the GPU's memory for it.
fn set_limits() {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the struct is valid for each call.
    unsafe {
        libc::setrlimit(libc::RLIMIT_CORE, &limit);
        libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit);
        libc::setrlimit(libc::RLIMIT_NOFILE, &libc::rlimit { rlim_cur: limit.rlim_max, ..limit });
    }
}

fn replay(job: &Job, reporter: &'static Reporter) -> Result<Vec<Event>> {
    let trace: &Trace = Box::leak(Box::new(Trace::open(&job.trace)?));
    let scope = ownership::scope(trace, job.process, job.called)?;
    if job.may_call_libraries && Part::Code.was_stripped(&trace.facts) {
        return Ok(vec![Event::OtherLevel(Called::Hipdnn, "the trace was stripped of its code".into())]);
    }
    let (recorded, plan) = (&trace.facts.processes[job.process.index()], Plan::new(trace, job.process, scope.clone())?);
    let types = match job.options.tolerance.is_some() || job.conditions.measures {
        true => ResultTypes::of(trace, job.process, None)?,
        false => ResultTypes::default(),
    };
    // Before HIP starts, or it would settle in these addresses.
    let (space, is_complete) = Space::hold(&plan.memory.wanted);
    if !is_complete && !job.is_last_layout {
        return Ok(vec![Event::AddressTaken]);
    }
    reporter.send(Event::Expects(Box::new(plan.failure.clone())));
    let recorded_version = recorded.versions.get(&Library::Hip).cloned().unwrap_or_default();
    let runtime = Runtime::open(job.options.hip_library.as_ref().map(Path::new), major(&recorded_version))?;
    let runtime = runtime.ok_or_else(|| anyhow!(no_rocm(recorded)))?;
    let hears_hsa = hsa::stand_between(reporter.progress(), job.conditions.fill);
    let (mut code, mut blobs) = (CodeStore::new(runtime, trace), trace.blobs());
    code.register_misfits(&recorded.devices, &mut blobs);
    let machine = Machine::describe(runtime);
    let mut obstacles = machine.obstacles(recorded, &plan, &job.options.device_map);
    if obstacles.is_empty() {
        obstacles = machine.misfits(trace, recorded, &plan);
        if !obstacles.is_empty() && job.may_call_libraries {
            return Ok(vec![Event::OtherLevel(
                Called::Hipdnn,
                "the recorded code does not fit this machine's GPU".into(),
            )]);
        }
    }
    if !obstacles.is_empty() {
        return Ok(obstacles.into_iter().map(Event::Doubt).collect());
    }
    for &library in plan.libraries.iter().rev() {
        match runtime.add(library) {
            Err(missing) if library == Library::Hipdnn => {
                return Ok(vec![Event::OtherLevel(Called::Miopen, missing.to_string())]);
            }
            added => added.map_err(|missing| anyhow!("{missing}: install it, or set ROCM_PATH"))?,
        }
    }
    let mut libraries = Libraries::new(reporter, job.options.tolerance.is_some());
    machine.other_choices(runtime, recorded, &plan).into_iter().for_each(|what| libraries.substitution(what));
    machine.remarks(recorded, &plan).into_iter().for_each(|event| reporter.send(event));

    let Plan { mut memory, failure, last_calls, devices, needs_fences, feeds, .. } = plan;
    // Without that, blocks would not get the access that HIP gives to other GPUs.
    memory.moves_all = job.options.setup.moves_memory() || !hears_hsa && devices.len() > 1;
    let needs_turns = memory.holds_streams_up || needs_fences || job.workers > 1 || job.options.setup.is_active();
    let mut memory = Memory::new(runtime, reporter, memory, space, job.conditions);
    if !failure.involves_gpu() {
        memory.map_early_blocks();
    }
    let mut engine = Engine {
        reporter,
        runtime,
        trace,
        blobs,
        follower: Follower::default(),
        handles: Handles::default(),
        memory,
        code,
        host_bytes: HostBytes::new(reporter, job, types, feeds),
        fences: Fences::new(runtime),
        needs_fences,
        statuses: Statuses::new(failure, reporter.progress(), recorded_version, machine.hip_version.clone()),
        signatures: Default::default(),
        sharing: Sharing::new(reporter, job.sockets.clone().map(PathBuf::from)),
        devices,
        in_graphs: Default::default(),
        returned_after: Vec::new(),
        confinement: Default::default(),
        takes_shortcuts: !needs_turns,
        lab: None,
        libraries,
    };
    engine.statuses.releases().into_iter().for_each(|text| reporter.send(Event::OtherRelease(text)));
    stepping::install(&mut engine, job, machine)?;
    let end_ns = job.options.setup.end_ns();
    let table = threads::run(
        engine,
        Schedule::new(trace, job.process, scope)?.reading_ahead(),
        end_ns,
        last_calls,
        job.workers,
    );
    if end_ns.is_some() {
        return stepping::stop::stop(table);
    }
    // If they never do return, the supervisor ends this process.
    while reporter.progress().stuck_calls.load(Relaxed) > 0 {
        std::thread::sleep(Duration::from_millis(1));
    }
    // What this process has exported lives only as long as it does.
    while !reporter.board.has_reached(u64::MAX - 1, job.worker, job.workers) {
        std::thread::sleep(Duration::from_millis(1));
    }
    Ok(conclude(&mut table.lock().expect("a panic ends the worker").engine))
}
