//! The thread that makes a checkpoint's calls. HIP keeps a last error and a current device for each thread, and so
//! leaves those of the program's threads alone.

use super::drain::{drain, drain_null_streams};
use super::hip::Hip;
use super::memory::{Memory, stalled};
use super::own_calls::record_wait;
use crate::gate::Hold;
use crate::thread::{Thread, shielded, with_thread};
use crate::window::{self, Steered};
use hiptape_channel::{Allowance, CheckpointStep, Notice, Obstacle, now};
use std::sync::OnceLock;
use std::sync::mpsc::{Sender, channel};
use std::time::Duration;

/// For the marker behind our own copies.
const SETTLE_NS: u64 = 1_000_000_000;

type Job = Box<dyn FnOnce() + Send>;

/// A job that cannot run is dropped.
pub fn run(job: impl FnOnce() + Send + 'static) {
    static JOBS: OnceLock<Option<Sender<Job>>> = OnceLock::new();
    JOBS.get_or_init(start).iter().next().map(|jobs| jobs.send(Box::new(job)));
}

fn start() -> Option<Sender<Job>> {
    let (sender, jobs) = channel::<Job>();
    // SAFETY: the sets are filled in before they are read. The new thread inherits the mask, and so takes no signal.
    unsafe {
        let (mut all, mut earlier) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut earlier);
        // HIP may compile its own kernels on it.
        let builder = std::thread::Builder::new().name("hiptape".into()).stack_size(8 << 20);
        let started = builder.spawn(|| jobs.into_iter().for_each(|job| job()));
        libc::pthread_sigmask(libc::SIG_SETMASK, &earlier, std::ptr::null_mut());
        started.ok().map(|_| sender)
    }
}

pub fn tell(thread: &mut Thread, step: CheckpointStep) {
    thread.outbox.sender.notice(&Notice::Checkpoint { time: thread.outbox.clock.ticks(), step });
}

/// What came of trying.
pub enum Outcome {
    /// With how many bytes it read.
    Taken(u64),
    /// Nothing was sent, and nothing read.
    NotIdle(&'static str),
    /// The GPU has failed.
    Broken,
    Failed(Obstacle),
}

/// Sends all but the last step of a checkpoint. No call is open.
pub fn take(steered: &Steered, is_first: bool, hip: Hip, hold: &Hold, deadline: u64) -> Outcome {
    // HIP does not time the work of a call that is outside.
    window::set_outside(true);
    if shielded(|| drain(hip, deadline)) != Some(true) {
        // After a fault, HIP refuses every call.
        return if shielded(|| hip.choose(0)) == Some(true) {
            Outcome::NotIdle("the GPU was still busy")
        } else {
            Outcome::Broken
        };
    }
    if !hold.extend(Duration::from_secs(20)) {
        return Outcome::Failed(stalled());
    }
    window::set_outside(is_first);
    record_wait(hip);
    window::set_outside(true);
    let Allowance { room, reading, .. } = steered.steering.allowance();
    let sent = with_thread(|thread| {
        let memory = Memory::list(hip, hold, thread)?;
        let bytes = memory.size();
        (is_first || bytes <= reading).then_some(()).ok_or(Obstacle::TooSoon { bytes })?;
        memory.check_room(room)?;
        tell(thread, CheckpointStep::Begin);
        memory.send(is_first, thread)?;
        // Or the program's next query of the null stream would find it busy with HIP's flush after our copies.
        drain_null_streams(hip, now() + SETTLE_NS);
        Ok(bytes)
    });
    sent.unwrap_or_else(|| Err(stalled())).map_or_else(Outcome::Failed, Outcome::Taken)
}
