//! What /proc says of other processes.

use std::fs::{DirEntry, File, read, read_dir};
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;

pub fn is_running(pid: u32) -> bool {
    // A zombie has no address space. Its threads are asked one by one, since the first may end before the others.
    let has_memory = |task: DirEntry| read(task.path().join("statm")).is_ok_and(|sizes| !sizes.starts_with(b"0 "));
    read_dir(format!("/proc/{pid}/task")).is_ok_and(|tasks| tasks.flatten().any(has_memory))
}

/// By a signal, and not by a debugger.
pub fn is_stopped(pid: u32) -> bool {
    Stat::of(pid).is_some_and(|stat| stat.is_stopped)
}

/// Those that began no earlier than this one.
pub fn newer_than(pid: u32) -> impl Iterator<Item = u32> {
    let began = |pid| Stat::of(pid).map(|stat| stat.started);
    let all =
        read_dir("/proc").into_iter().flatten().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let earliest = began(pid);
    all.filter(move |&other| other != pid && began(other) >= earliest)
}

/// The one that was last given to a process or a thread.
pub fn last_pid() -> Option<u32> {
    // It is read a hundred times a second, and opening costs more than reading.
    static LOAD: LazyLock<Option<File>> = LazyLock::new(|| File::open("/proc/loadavg").ok());
    read_short(LOAD.as_ref()?)?.split_whitespace().nth(4)?.parse().ok()
}

/// How many KiB of libraries' code it has mapped.
pub fn code_size(pid: u32) -> Option<u64> {
    let status = read(format!("/proc/{pid}/status")).ok()?;
    String::from_utf8_lossy(&status).split_once("\nVmLib:")?.1.split_whitespace().next()?.parse().ok()
}

pub struct Stat {
    pub name: String,
    pub is_stopped: bool,
    pub is_thread: bool,
    pub parent: u32,
    pub threads: u64,
    pub started: u64,
    /// Of its address space.
    pub size: u64,
    /// Where its code and its stack start.
    pub image: [u64; 2],
}

impl Stat {
    pub fn of(pid: u32) -> Option<Self> {
        let text = read_short(&File::open(format!("/proc/{pid}/stat")).ok()?)?;
        // The name may hold anything.
        let (name, rest) = text.split_once(" (")?.1.rsplit_once(") ")?;
        let fields: Vec<_> = rest.split(' ').collect();
        // Numbered as in proc(5).
        let field = |number: usize| fields.get(number - 3).copied();
        let number = |number| field(number)?.parse::<u64>().ok();
        Some(Self {
            name: name.into(),
            is_stopped: field(3)? == "T",
            is_thread: field(38)? == "-1",
            parent: number(4)? as u32,
            threads: number(20)?,
            started: number(22)?,
            size: number(23)?,
            image: [number(26)?, number(28)?],
        })
    }
}

/// These are read often, so it takes one read.
fn read_short(file: &File) -> Option<String> {
    let mut text = [0; 1024];
    let len = file.read_at(&mut text, 0).ok()?;
    Some(String::from_utf8_lossy(&text[..len]).into())
}
