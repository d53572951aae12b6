//! What /proc says of other processes.

use std::fs::{DirEntry, File, read, read_dir};
use std::io::Read;

pub fn is_running(pid: u32) -> bool {
    // A zombie has no address space. Its threads are asked one by one, since the first may end before the others.
    let has_memory = |task: DirEntry| read(task.path().join("statm")).is_ok_and(|sizes| !sizes.starts_with(b"0 "));
    read_dir(format!("/proc/{pid}/task")).is_ok_and(|tasks| tasks.flatten().any(has_memory))
}

/// By a signal, and not by a debugger.
pub fn is_stopped(pid: u32) -> bool {
    stat_field(pid, 3).as_deref() == Some("T")
}

/// Those that began no earlier than this one.
pub fn newer_than(pid: u32) -> impl Iterator<Item = u32> {
    let began = |pid| stat_field(pid, 22)?.parse::<u64>().ok();
    let all =
        read_dir("/proc").into_iter().flatten().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let earliest = began(pid);
    all.filter(move |&other| other != pid && began(other) >= earliest)
}

/// Numbered as in proc(5). The second is the name, which may hold anything.
fn stat_field(pid: u32, number: usize) -> Option<String> {
    // This is asked of every process, so it takes one read.
    let mut stat = [0; 1024];
    let len = File::open(format!("/proc/{pid}/stat")).ok()?.read(&mut stat).ok()?;
    Some(String::from_utf8_lossy(&stat[..len]).rsplit_once(") ")?.1.split(' ').nth(number - 3)?.into())
}
