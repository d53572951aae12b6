//! Stands in for the command: a signal that is meant for it reaches it once, and its end is reported.

use hiptape_formats::trace::Outcome;
use libc::{c_int, sigset_t};
use std::io::{Error, Read, Result, Write};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

const FORWARDED: [c_int; 9] = [
    libc::SIGHUP,
    libc::SIGINT,
    libc::SIGQUIT,
    libc::SIGTERM,
    libc::SIGUSR1,
    libc::SIGUSR2,
    libc::SIGALRM,
    libc::SIGURG,
    libc::SIGXCPU,
];
/// A scheduler that signals a job's processes one by one has reached them all after this long.
const SIGNAL_SPREAD: Duration = Duration::from_millis(50);

static SIGPIPE_WAS_IGNORED: AtomicBool = AtomicBool::new(false);

/// Runs before Rust's start-up code, which ignores SIGPIPE and forgets what the command should inherit.
#[used]
#[unsafe(link_section = ".init_array")]
static NOTE_SIGPIPE: extern "C" fn() = {
    extern "C" fn note() {
        SIGPIPE_WAS_IGNORED.store(set_disposition(libc::SIGPIPE, libc::SIG_IGN) == libc::SIG_IGN, Relaxed);
    }
    note
};

pub struct Supervisor {
    awaited: sigset_t,
    inherited_mask: sigset_t,
    inherited_dispositions: [(c_int, libc::sighandler_t); 3],
    /// A process in the same group that does nothing but say which signals it got. One that it got too was sent
    /// to the whole group or job, so the command has it already.
    witness: UnixStream,
}

impl Supervisor {
    /// Call this while the process has one thread.
    pub fn new() -> Result<Self> {
        let awaited = signal_set(FORWARDED.into_iter().chain([libc::SIGCHLD]));
        let mut inherited_mask = signal_set([]);
        // SAFETY: both sets are initialised.
        unsafe { libc::pthread_sigmask(libc::SIG_BLOCK, &awaited, &mut inherited_mask) };
        let inherited_dispositions = [
            (libc::SIGPIPE, if SIGPIPE_WAS_IGNORED.load(Relaxed) { libc::SIG_IGN } else { libc::SIG_DFL }),
            // Ignoring it would discard the command's status.
            (libc::SIGCHLD, set_disposition(libc::SIGCHLD, libc::SIG_DFL)),
            // A limit on file sizes must be a write error here, not death.
            (libc::SIGXFSZ, set_disposition(libc::SIGXFSZ, libc::SIG_IGN)),
        ];
        Ok(Self { awaited, inherited_mask, inherited_dispositions, witness: start_witness()? })
    }

    pub fn spawn(&self, mut command: Command) -> Result<Child> {
        let (mask, dispositions) = (self.inherited_mask, self.inherited_dispositions);
        // SAFETY: the closure makes only async-signal-safe calls.
        unsafe {
            command.pre_exec(move || {
                dispositions.iter().for_each(|&(signal, disposition)| _ = set_disposition(signal, disposition));
                libc::pthread_sigmask(libc::SIG_SETMASK, &mask, std::ptr::null_mut());
                Ok(())
            })
        };
        command.spawn()
    }

    pub fn wait(mut self, mut child: Child) -> Outcome {
        loop {
            if let Some(status) = child.try_wait().expect("the command is our child") {
                return status.code().map_or_else(|| Outcome::Killed(status.signal().unwrap_or(0)), Outcome::Exited);
            }
            // SAFETY: the set is initialised, and no details are asked for.
            let signal = unsafe { libc::sigwaitinfo(&self.awaited, std::ptr::null_mut()) };
            if FORWARDED.contains(&signal) && !self.witnessed(signal).unwrap_or(false) {
                // SAFETY: the child has not been reaped, so the pid is still its own.
                unsafe { libc::kill(child.id() as i32, signal) };
            }
        }
    }

    fn witnessed(&mut self, signal: c_int) -> Result<bool> {
        let mut answer = [0];
        self.witness.write_all(&[signal as u8])?;
        self.witness.read_exact(&mut answer)?;
        Ok(answer == [1])
    }
}

fn start_witness() -> Result<UnixStream> {
    let (ours, mut theirs) = UnixStream::pair()?;
    // SAFETY: the process has one thread, so the child may run any code.
    match unsafe { libc::fork() } {
        -1 => return Err(Error::last_os_error()),
        0 => drop(ours),
        _ => return Ok(ours),
    }
    // SAFETY: the name is a C string. It keeps `pkill hiptape` from looking like a signal to the group.
    unsafe { libc::prctl(libc::PR_SET_NAME, c"signal-witness".as_ptr()) };
    let mut asked = [0];
    while theirs.read_exact(&mut asked).is_ok() {
        let timeout = libc::timespec { tv_sec: 0, tv_nsec: SIGNAL_SPREAD.as_nanos() as i64 };
        // SAFETY: the set and the timeout are initialised.
        let got = unsafe { libc::sigtimedwait(&signal_set([asked[0].into()]), std::ptr::null_mut(), &timeout) };
        _ = theirs.write_all(&[(got > 0).into()]);
    }
    // SAFETY: this copy of the process has nothing to clean up.
    unsafe { libc::_exit(0) }
}

fn signal_set(signals: impl IntoIterator<Item = c_int>) -> sigset_t {
    // SAFETY: zeros are the empty set.
    let mut set = unsafe { std::mem::zeroed() };
    // SAFETY: the set is initialised.
    signals.into_iter().for_each(|signal| _ = unsafe { libc::sigaddset(&mut set, signal) });
    set
}

/// Returns the earlier one.
fn set_disposition(signal: c_int, disposition: libc::sighandler_t) -> libc::sighandler_t {
    // SAFETY: only SIG_IGN and SIG_DFL are ever passed, so no handler is installed.
    unsafe { libc::signal(signal, disposition) }
}
