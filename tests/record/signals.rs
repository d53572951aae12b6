//! Signals, Ctrl-C and job control work on `record` as they would on the command.

use crate::{hiptape, parts, record_script, wait_until};
use libc::{SIGCONT, SIGINT, SIGSTOP, SIGTERM, SIGTSTP, SIGUSR2};
use std::fs::File;
use std::io::{BufRead, BufReader, Lines, Write};
use std::os::fd::FromRawFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, ChildStdout, Command, ExitStatus};
use std::ptr::{null, null_mut};
use tempfile::TempDir;

const IDLE: &str = "while :; do read -t 0.05; done";

/// A recorded script in a group of its own, which has printed its pid.
struct Job {
    child: Child,
    lines: Lines<BufReader<ChildStdout>>,
    hiptape: i32,
    script: i32,
    folder: TempDir,
}

impl Job {
    fn start(before: &str, after: &str) -> Self {
        Self::start_with(&format!("{before}\necho $$; {after}"), |command| _ = command.process_group(0))
    }

    fn start_with(script: &str, prepare: impl FnOnce(&mut Command)) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut command = record_script(folder.path(), script);
        prepare(&mut command);
        let mut child = command.spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let script = lines.next().unwrap().unwrap().parse().unwrap();
        Self { hiptape: child.id() as i32, child, lines, script, folder }
    }

    fn line(&mut self) -> Option<String> {
        self.lines.next().map(Result::unwrap)
    }

    /// What a shell would see next: a stop or the end.
    fn change(&self) -> ExitStatus {
        let mut status = 0;
        // SAFETY: the child is ours, and `status` takes the answer.
        wait_until(|| unsafe { libc::waitpid(self.hiptape, &mut status, libc::WUNTRACED | libc::WNOHANG) } > 0);
        ExitStatus::from_raw(status)
    }

    fn has_a_finished_trace(&self) -> bool {
        let (status, _, stderr) = parts(hiptape(self.folder.path()).args(["info", "t.hiptape"]).output().unwrap());
        status == 0 && !stderr.contains("cut off")
    }
}

fn send(pid: i32, signal: i32) {
    // SAFETY: the process or group is a job's, which has not been reaped.
    assert_eq!(unsafe { libc::kill(pid, signal) }, 0);
}

#[test]
fn a_signal_reaches_the_command_once_whoever_it_was_sent_to() {
    for (signal, sign) in [(SIGTERM, 1), (SIGTERM, -1), (libc::SIGABRT, 1), (libc::SIGRTMIN(), -1)] {
        let mut job = Job::start(&format!("trap 'echo got it' {signal}; trap exit USR2"), IDLE);
        send(sign * job.hiptape, signal);
        assert_eq!(job.line().unwrap(), "got it");
        wait_until(|| {
            std::fs::read_to_string(format!("/proc/{}/status", job.hiptape))
                .unwrap()
                .contains("ShdPnd:\t0000000000000000")
        });
        // It is passed on after the first, so a second copy of that would show before it.
        send(job.hiptape, SIGUSR2);
        assert_eq!(job.line(), None);
        job.change();
        assert!(job.has_a_finished_trace());
    }
}

#[test]
fn the_job_stops_and_goes_on_with_the_command() {
    type Target = fn(&Job) -> i32;
    let (group, hiptape, script): (Target, Target, Target) = (|job| -job.hiptape, |job| job.hiptape, |job| job.script);
    for (stopped, signal, continued) in
        [(group, SIGTSTP, group), (hiptape, SIGTSTP, hiptape), (script, SIGSTOP, script), (group, SIGSTOP, hiptape)]
    {
        let mut job = Job::start("", "read; exit 5");
        send(stopped(&job), signal);
        assert_eq!(job.change().stopped_signal(), Some(signal));
        wait_until(|| std::fs::read_to_string(format!("/proc/{}/stat", job.script)).unwrap().contains(") T "));
        send(continued(&job), SIGCONT);
        job.child.stdin.take().unwrap().write_all(b"\n").unwrap();
        assert_eq!(job.change().code(), Some(5));
    }
}

#[test]
fn a_command_that_handles_ctrl_z_keeps_running() {
    let job = Job::start("trap 'exit 6' TSTP", IDLE);
    send(-job.hiptape, SIGTSTP);
    assert_eq!(job.change().code(), Some(6));
}

#[test]
fn ctrl_c_ends_the_job_as_it_ends_the_command() {
    // The last leaves the terminal's group.
    for (script, code) in [
        ("echo $$; exec sleep 200", None),
        (&format!("trap 'exit 9' INT; echo $$; {IDLE}"), Some(9)),
        ("exec timeout 200 sh -c 'echo $$; exec sleep 200'", None),
    ] {
        let (mut keyboard, mut terminal) = (0, 0);
        // SAFETY: both places take a descriptor, which then has one owner.
        let [mut keyboard, _terminal] = unsafe {
            assert_eq!(libc::openpty(&mut keyboard, &mut terminal, null_mut(), null(), null()), 0);
            [keyboard, terminal].map(|descriptor| File::from_raw_fd(descriptor))
        };
        // SAFETY: these calls are safe after a fork.
        let job = Job::start_with(script, |command| unsafe {
            command.pre_exec(move || {
                libc::signal(SIGINT, libc::SIG_DFL);
                libc::setsid();
                libc::ioctl(terminal, libc::TIOCSCTTY, 0);
                Ok(())
            });
        });
        keyboard.write_all(b"\x03").unwrap();
        let status = job.change();
        assert_eq!((status.code(), status.signal()), (code, code.is_none().then_some(SIGINT)), "{script}");
        assert!(job.has_a_finished_trace());
    }
}
