//! The process that replays one recorded process. It pauses where its job says, and takes commands there.

pub mod compare;
pub mod cpu;
pub mod ending;
pub mod executor;
pub mod failure_finder;
pub mod feeds;
pub mod first_pass;
pub mod gpu;
pub mod holds;
pub mod host_bytes;
pub mod host_runs;
pub mod host_work;
pub mod lookup;
pub mod memory;
pub mod reporter;

use crate::protocol::command::Pause;
use crate::protocol::event::Event;
use anyhow::Result;
use cpu::Cpu;
use executor::Executor;
use gpu::Gpu;
use reporter::Reporter;
use std::convert::Infallible;
use std::ops::ControlFlow;

/// The whole life of a worker process.
pub fn work() -> Result<Infallible> {
    let (reporter, job) = Reporter::connect()?;
    let reporter: &Reporter = Box::leak(Box::new(reporter));
    set_up_process();
    std::panic::set_hook(Box::new(|panic| reporter.stop([Event::Doubt(format!("the replayer failed: {panic}"))])));
    let events = match job.options.cpu {
        true => Cpu::start(&job, reporter).map(|mut cpu| serve(&mut cpu, reporter)),
        false => Gpu::start(&job, reporter).map(|started| match started {
            ControlFlow::Continue(mut gpu) => serve(&mut gpu, reporter),
            ControlFlow::Break(events) => events,
        }),
    };
    reporter.stop(events.unwrap_or_else(|error| vec![Event::Doubt(format!("{error:#}"))]))
}

fn serve(executor: &mut dyn Executor, reporter: &Reporter) -> Vec<Event> {
    let mut pause = Pause::Ready(executor.machine());
    loop {
        let mut goal = None;
        executor.inspect(&mut |memory| goal = reporter.pause(pause.clone(), memory));
        match executor.run_to(goal) {
            ControlFlow::Continue(device) => pause = Pause::Stopped { device },
            ControlFlow::Break(events) => return events,
        }
    }
}

fn set_up_process() {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the struct is valid for each call, and the others take numbers.
    unsafe {
        // What kernels print must not mix with the report.
        libc::dup2(libc::STDERR_FILENO, libc::STDOUT_FILENO);
        libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
        // A crash is an outcome, and ROCr would dump the GPU's memory for it.
        libc::setrlimit(libc::RLIMIT_CORE, &limit);
        // Each block of memory may hold a descriptor.
        libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit);
        libc::setrlimit(libc::RLIMIT_NOFILE, &libc::rlimit { rlim_cur: limit.rlim_max, ..limit });
    }
}
