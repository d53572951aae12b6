//! A second process in the group, which runs when the supervisor cannot.
//!
//! A signal that it got too was sent to the whole group or job, so the command has it already. While the supervisor
//! is stopped, it watches for the command to be continued.

use super::signals::{only, send, take};
use crate::processes::is_stopped;
use libc::c_int;
use nix::sys::prctl::set_name;
use nix::unistd::{ForkResult, fork, setsid};
use std::io::{ErrorKind, Read, Result, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

/// A scheduler that signals a job's processes one by one has reached them all after this long.
const SIGNAL_SPREAD: Duration = Duration::from_millis(50);
const LOOK_INTERVAL: Duration = Duration::from_millis(100);

/// A request is a signal to ask about, or the negated pid of the command to watch.
pub struct Witness {
    pub pid: u32,
    requests: UnixStream,
}

impl Witness {
    /// Call this while the process has one thread. The witness holds no descriptor but `kept`, and once the supervisor
    /// has gone it runs `afterwards`.
    pub fn start(kept: RawFd, afterwards: impl FnOnce()) -> Result<Self> {
        let ((requests, theirs), supervisor) = (UnixStream::pair()?, std::process::id());
        // SAFETY: the process has one thread, so the child may run any code.
        if let ForkResult::Parent { child } = unsafe { fork() }? {
            return Ok(Self { pid: child.as_raw() as u32, requests });
        }
        let_go_of_all_but([kept, theirs.as_raw_fd()]);
        // This keeps `pkill hiptape` from looking like a signal to the group.
        _ = set_name(c"signal-witness");
        _ = serve(&theirs, supervisor);
        // The job is over, and this process is no longer part of it.
        _ = setsid();
        afterwards();
        // SAFETY: this copy of the process has nothing to clean up.
        unsafe { libc::_exit(0) }
    }

    pub fn got(&mut self, signal: c_int) -> bool {
        if is_stopped(self.pid) {
            send(self.pid as i32, libc::SIGCONT);
        }
        let mut answer = [0];
        let asked = self.requests.write_all(&signal.to_ne_bytes()).and_then(|()| self.requests.read_exact(&mut answer));
        asked.is_ok() && answer == [1]
    }

    pub fn wake_us_with(&mut self, command: i32) {
        _ = self.requests.write_all(&(-command).to_ne_bytes());
    }
}

/// Whoever waits for the end of a pipe, or for a disk to be free, must not wait for the witness.
fn let_go_of_all_but(kept: [RawFd; 2]) {
    _ = std::env::set_current_dir("/");
    let entries = std::fs::read_dir("/proc/self/fd").into_iter().flatten();
    let open: Vec<RawFd> = entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect();
    // SAFETY: this copy of the process never returns to the code that owns them.
    open.into_iter().filter(|open| !kept.contains(open)).for_each(|open| _ = unsafe { libc::close(open) });
}

fn serve(mut requests: &UnixStream, supervisor: u32) -> Result<()> {
    let (mut request, mut watched) = ([0; 4], None);
    loop {
        requests.set_read_timeout(watched.and(Some(LOOK_INTERVAL)))?;
        match requests.read_exact(&mut request).map(|()| i32::from_ne_bytes(request)) {
            Ok(command @ ..0) => watched = Some(command.unsigned_abs()),
            Ok(signal) => {
                watched = None;
                requests.write_all(&[take(only(signal), Some(SIGNAL_SPREAD)).is_some().into()])?;
            }
            Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error),
            Err(_) if watched.is_some_and(is_stopped) || !is_stopped(supervisor) => {}
            Err(_) => send(supervisor as i32, libc::SIGCONT),
        }
    }
}
