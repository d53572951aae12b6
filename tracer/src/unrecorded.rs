//! Notices a descendant of the command that uses the GPU without being recorded. Nothing tells us of one, so this
//! looks at each process: often while its program is new, and seldom later.

use crate::processes::{Stat, code_size, last_pid};
use hiptape_channel::{LIBRARY_NAME, SESSION_NAME, SESSION_VARIABLE, now};
use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

const MIN_INTERVAL_NS: u64 = 4_000_000;
/// No runtime starts and ends in less than this on a GPU.
const MAX_INTERVAL_NS: u64 = 100_000_000;
/// How long a new process can go unseen.
const DISCOVERY_INTERVAL_NS: u64 = 10_000_000;
/// Between those, the interval is this part of the program's age.
const AGE_DIVISOR: u64 = 16;
/// A pid is given out before /proc shows it, and a process has no environment while it starts a program.
const UNDECIDED_NS: u64 = 1_000_000_000;
/// Most of those have simply ended, and each costs a system call at every look.
const MAX_UNDECIDED: u32 = 64;
const WRAP_MARGIN: u32 = 1024;
const DRIVER: &str = "/dev/kfd";
/// It has an entry for each user of the driver, even one whose mappings we may not read.
const DRIVERS_USERS: &str = "/sys/class/kfd/kfd/proc";

#[derive(Default)]
struct Descendant {
    /// Tells the process from a later one with its pid.
    started: u64,
    /// Changes with its program.
    image: [u64; 2],
    image_seen: u64,
    next_look: u64,
    /// Its size and its threads when its mappings were last read, and when they may be read again.
    shape: [u64; 2],
    next_reading: u64,
    /// The size of its libraries' code, if that reading showed that only a new library can go unrecorded.
    recorded_code: Option<u64>,
    is_reported: bool,
}

pub struct Descendants {
    processes: BTreeMap<u32, Descendant>,
    last_pid: u32,
    /// Pids that could not be judged yet, each with the time at which that is given up.
    undecided: BTreeMap<u32, u64>,
    has_driver: bool,
    /// One of these takes in a descendant whose parent has ended. Only the session's variable then shows it to be ours.
    ancestors: Vec<u32>,
    variable: Vec<u8>,
}

impl Descendants {
    pub fn new(command: u32, session: &Path) -> Self {
        let watched = |stat: Stat| (command, Descendant { started: stat.started, ..Descendant::default() });
        let processes = Stat::of(command).map(watched).into_iter().collect();
        let ancestors = std::iter::successors(Some(std::process::id()), |&pid| Some(Stat::of(pid)?.parent)).collect();
        let variable = [SESSION_VARIABLE.as_bytes(), b"=", session.as_os_str().as_bytes()].concat();
        let (undecided, has_driver) = (BTreeMap::new(), Path::new(DRIVER).exists());
        Self { processes, last_pid: command, undecided, has_driver, ancestors, variable }
    }

    /// Returns how long the next look can wait.
    pub fn look(&mut self, mut report: impl FnMut(String)) -> Duration {
        self.discover();
        let (time, has_driver) = (now(), self.has_driver);
        self.processes.retain(|&pid, watched| {
            let is_due = watched.next_look <= time;
            !is_due || watched.look(pid, time, has_driver).map(|gap| gap.map(&mut report)).is_some()
        });
        let next = self.processes.values().map(|watched| watched.next_look.saturating_sub(time)).min();
        Duration::from_nanos(next.unwrap_or(u64::MAX).clamp(MIN_INTERVAL_NS, DISCOVERY_INTERVAL_NS))
    }

    /// Pids are given out in order, so a parent comes before its child.
    fn discover(&mut self) {
        let Some(last) = last_pid() else { return };
        let before = std::mem::replace(&mut self.last_pid, last);
        // They start again from the lowest, soon after the highest that was seen.
        let (older, first) = if last < before { (before + 1..before + WRAP_MARGIN, 1) } else { (0..0, before + 1) };
        let (time, newest) = (now(), last.saturating_sub(MAX_UNDECIDED));
        let earlier = std::mem::take(&mut self.undecided);
        for (pid, deadline) in
            earlier.into_iter().chain(older.chain(first..=last).map(|pid| (pid, time + UNDECIDED_NS)))
        {
            match Stat::of(pid).and_then(|stat| Some((self.is_ours(pid, &stat)?, stat.started))) {
                Some((true, started)) => {
                    self.processes.entry(pid).or_insert(Descendant { started, ..Descendant::default() });
                }
                None if time < deadline && pid >= newest => _ = self.undecided.insert(pid, deadline),
                _ => {}
            }
        }
    }

    /// `None` if that cannot be told now.
    fn is_ours(&self, pid: u32, stat: &Stat) -> Option<bool> {
        if stat.is_thread || self.processes.contains_key(&stat.parent) {
            return Some(!stat.is_thread);
        } else if !self.ancestors.contains(&stat.parent) {
            return (!self.undecided.contains_key(&stat.parent)).then_some(false);
        }
        let variables = std::fs::read(format!("/proc/{pid}/environ")).ok().filter(|all| !all.is_empty())?;
        Some(variables.split(|&byte| byte == 0).any(|variable| variable == self.variable))
    }
}

impl Descendant {
    /// `None` once the process has gone; otherwise the gap, if there is a new one.
    fn look(&mut self, pid: u32, time: u64, has_driver: bool) -> Option<Option<String>> {
        let stat = Stat::of(pid).filter(|stat| stat.started == self.started)?;
        if stat.image != self.image || self.image_seen == 0 {
            *self = Self { started: self.started, image: stat.image, image_seen: time, ..Self::default() };
        }
        let interval = (time - self.image_seen) / AGE_DIVISOR;
        self.next_look = time + interval.clamp(MIN_INTERVAL_NS, MAX_INTERVAL_NS);
        // A runtime starts a thread. A program that speaks to the driver itself need not, but it takes a while.
        let is_too_early = stat.threads == 1 && (!has_driver || time - self.image_seen < MAX_INTERVAL_NS);
        if is_too_early || self.is_reported || self.shape == [stat.size, stat.threads] || time < self.next_reading {
            return Some(None);
        }
        self.shape = [stat.size, stat.threads];
        let code = code_size(pid);
        if code.is_some() && code == self.recorded_code {
            return Some(None);
        }
        let threads = if has_driver { None } else { Some(stat.threads) };
        let cause = match Maps::of(pid) {
            Ok(maps) => {
                // Reading them holds up the process's own changes to them.
                self.next_reading = if maps.is_recorded() { time + interval } else { 0 };
                self.recorded_code = code.filter(|_| maps.is_recorded() && maps.is_whole() && !maps.has_namespaces());
                // They are read in parts, so the recording can have been mapped behind the reader.
                maps.why_missed(threads).filter(|cause| {
                    let again = Maps::of(pid).ok().filter(Maps::is_whole);
                    again.is_none_or(|again| again.why_missed(threads) == Some(cause))
                })
            }
            Err(_) => Path::new(DRIVERS_USERS).join(pid.to_string()).exists().then_some("it runs as another user"),
        };
        self.is_reported = cause.is_some();
        Some(cause.map(|cause| format!("process {pid} ({}) used the GPU, and was not recorded: {cause}", stat.name)))
    }
}

/// The text of /proc/PID/maps.
struct Maps(String);

impl Maps {
    fn of(pid: u32) -> std::io::Result<Self> {
        Ok(Self(String::from_utf8_lossy(&std::fs::read(format!("/proc/{pid}/maps"))?).into()))
    }

    /// The text breaks off if the process ends or starts another program meanwhile. The stack is above all libraries.
    fn is_whole(&self) -> bool {
        self.0.contains(" [stack]")
    }

    fn copies_of(&self, name: &str) -> usize {
        let is_first_page = |line: &&str| line.split(' ').nth(2) == Some("00000000");
        let files = self.0.lines().filter(is_first_page).filter_map(|line| line.rsplit('/').next());
        files.filter(|file| file.trim_start_matches("memfd:").starts_with(name)).count()
    }

    fn is_recorded(&self) -> bool {
        self.copies_of(&SESSION_NAME.to_string_lossy()) > 0
    }

    fn has_namespaces(&self) -> bool {
        self.copies_of("libc.so.6") > 1
    }

    /// `threads` is given where the GPU is not reached through the usual driver, as under WSL. The runtime's own thread
    /// then shows that it has started.
    fn why_missed(&self, threads: Option<u64>) -> Option<&'static str> {
        let runtimes = self.copies_of("libhsa-runtime64");
        let uses_driver = self.0.lines().any(|line| line.ends_with(DRIVER));
        (self.is_whole() && (uses_driver || runtimes > 0 && threads.is_some_and(|threads| threads > 1)))
            .then_some(())?;
        if self.has_namespaces() && runtimes > usize::from(self.is_recorded()) {
            Some("it loaded the runtime with dlmopen")
        } else if self.is_recorded() {
            None
        } else if self.copies_of(&LIBRARY_NAME.to_string_lossy()) == 0 {
            Some("it is linked statically, or was started without the recorder's library")
        } else {
            // Threads alone may be the program's, and the runtime still being loaded.
            uses_driver.then_some("it does not use ROCm's runtime, or cannot reach the recording")
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Maps;

    fn why_missed(files: &[&str], threads: Option<u64>) -> Option<&'static str> {
        let lines: Vec<_> =
            files.iter().chain(&["[stack]"]).map(|file| format!("1000-2000 r--p 00000000 00:01 7    {file}")).collect();
        Maps(lines.join("\n")).why_missed(threads)
    }

    #[test]
    fn a_list_that_breaks_off_shows_nothing() {
        assert_eq!(Maps("1000-2000 r--p 00000000 00:01 7    /dev/kfd".into()).why_missed(None), None);
    }

    #[test]
    fn with_the_usual_driver_only_its_use_counts() {
        let [runtime, session] = ["/opt/rocm/lib/libhsa-runtime64.so.1.18", "/memfd:hiptape-session (deleted)"];
        assert!(why_missed(&["/bin/static", "/dev/kfd"], None).unwrap().contains("statically"));
        assert_eq!(why_missed(&["/bin/python", runtime], None), None);
        assert_eq!(why_missed(&["/bin/python", runtime, session, "/dev/kfd"], None), None);
        assert!(why_missed(&["/memfd:libhiptape.so (deleted)", "/dev/kfd"], None).unwrap().contains("does not use"));
    }
}
