//! Stands in for the command: a signal that is meant for it reaches it once, this process stops when it does, and its
//! end is reported.

mod signals;
mod witness;

use crate::processes::is_stopped;
use hiptape_formats::trace::Outcome;
use libc::{SIGCHLD, SIGCONT, SIGINT, siginfo_t};
use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use nix::unistd::{Pid, getpgid, getpgrp};
use signals::{is_pending, only, send, set_ignored, suffer, take};
use std::io::Result;
use std::os::fd::RawFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use witness::Witness;

static SIGPIPE_WAS_IGNORED: AtomicBool = AtomicBool::new(false);

/// Runs before Rust's start-up code, which ignores SIGPIPE and forgets what the command should inherit.
#[used]
#[unsafe(link_section = ".init_array")]
static NOTE_SIGPIPE: extern "C" fn() = {
    extern "C" fn note() {
        SIGPIPE_WAS_IGNORED.store(set_ignored(Signal::SIGPIPE, true), Relaxed);
    }
    note
};

/// Ctrl-C has killed the command.
pub struct Interrupted;

impl Interrupted {
    /// A shell gives up its loop or script only if the command that it waits for dies of the signal too.
    pub fn die_likewise(self) {
        _ = suffer(Signal::SIGINT);
    }
}

pub struct Supervisor {
    awaited: SigSet,
    inherited_mask: SigSet,
    /// Whether each was ignored.
    inherited_dispositions: [(Signal, bool); 3],
    witness: Witness,
}

impl Supervisor {
    /// Call this while the process has one thread. The arguments are for [`Witness::start`].
    pub fn new(kept: RawFd, afterwards: impl FnOnce()) -> Result<Self> {
        // Our own writes raise these two.
        let mut awaited = SigSet::all();
        [Signal::SIGPIPE, Signal::SIGXFSZ].into_iter().for_each(|signal| awaited.remove(signal));
        let inherited_mask = awaited.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        let inherited_dispositions = [
            (Signal::SIGPIPE, SIGPIPE_WAS_IGNORED.load(Relaxed)),
            // Ignoring it would discard the command's status.
            (Signal::SIGCHLD, set_ignored(Signal::SIGCHLD, false)),
            // A limit on file sizes must be a write error here, not death.
            (Signal::SIGXFSZ, set_ignored(Signal::SIGXFSZ, true)),
        ];
        Ok(Self { awaited, inherited_mask, inherited_dispositions, witness: Witness::start(kept, afterwards)? })
    }

    pub fn witness_pid(&self) -> u32 {
        self.witness.pid
    }

    pub fn spawn(&self, mut command: Command) -> Result<Child> {
        let (mask, dispositions) = (self.inherited_mask, self.inherited_dispositions);
        // SAFETY: the closure makes only async-signal-safe calls.
        unsafe {
            command.pre_exec(move || {
                dispositions.iter().for_each(|&(signal, was_ignored)| _ = set_ignored(signal, was_ignored));
                Ok(mask.thread_set_mask()?)
            })
        };
        command.spawn()
    }

    pub fn wait(mut self, child: Child) -> (Outcome, Option<Interrupted>) {
        let pid = child.id() as i32;
        let is_ctrl_c = |signal: &siginfo_t| signal.si_signo == SIGINT && signal.si_code == libc::SI_KERNEL;
        let mut saw_ctrl_c = false;
        loop {
            if let Some(status) = change_of(pid) {
                if let Some(code) = status.code() {
                    return (Outcome::Exited(code), None);
                }
                if let Some(signal) = status.signal() {
                    saw_ctrl_c |= take(only(SIGINT), Some(Duration::ZERO)).as_ref().is_some_and(is_ctrl_c);
                    return (Outcome::Killed(signal), (saw_ctrl_c && signal == SIGINT).then_some(Interrupted));
                }
                // Stopping would discard a SIGCONT that has yet to be passed on.
                if !is_pending(Signal::SIGCONT) {
                    self.witness.wake_us_with(pid);
                    _ = status.stopped_signal().map(|signal| Signal::try_from(signal).and_then(suffer));
                }
            }
            if let Some(signal) = take(self.awaited, None).filter(|signal| signal.si_signo != SIGCHLD) {
                saw_ctrl_c |= is_ctrl_c(&signal);
                self.pass_on(&signal, pid);
            }
        }
    }

    /// The command has not been reaped, so `pid` is still its own.
    fn pass_on(&mut self, details: &siginfo_t, pid: i32) {
        let signal = details.si_signo;
        // SAFETY: a signal from a process names its sender.
        let sender = unsafe { details.si_pid() };
        let went_to_group = self.witness.got(signal);
        if details.si_code == libc::SI_USER && sender as u32 == self.witness.pid {
            return;
        }
        if went_to_group && getpgid(Some(Pid::from_raw(pid))).map(Pid::as_raw) == Ok(pid) && getpgrp() == Pid::this() {
            // It has started a group of its own, as `timeout` does. In our place it would have led this one.
            send(-pid, signal);
        } else if !went_to_group || signal == SIGCONT && is_stopped(pid as u32) {
            send(pid, signal);
        }
    }
}

/// Whether the child has ended or stopped.
fn change_of(pid: i32) -> Option<ExitStatus> {
    let mut status = 0;
    // SAFETY: `status` takes the answer.
    let changed = unsafe { libc::waitpid(pid, &mut status, libc::WNOHANG | libc::WUNTRACED) };
    assert!(changed >= 0, "the command is our child");
    (changed == pid).then(|| ExitStatus::from_raw(status))
}
