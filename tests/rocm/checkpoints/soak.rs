//! Nothing grows with the number of checkpoints.

use super::{Running, has_checkpoint};
use crate::invisible::wait_until;
use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// The heaps grow by about 4 MB in these, and then stay as they are.
const WARM_UP: usize = 300;
const CHECKPOINTS: usize = WARM_UP + 240;

fn anonymous_kib(pid: u32) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    status.split_once("RssAnon:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
}

/// The files that a process has open in a folder, with their sizes. Some have no name of their own.
fn files_in(folder: &Path, pid: u32) -> Vec<(PathBuf, u64)> {
    let open = Path::new(&format!("/proc/{pid}/fd")).read_dir().unwrap().flatten().map(|entry| entry.path());
    let own = open.filter(|link| link.read_link().is_ok_and(|path| path.starts_with(folder)));
    let by_inode: BTreeMap<_, _> =
        own.filter_map(|link| link.metadata().ok().map(|file| (file.ino(), (link, file.len())))).collect();
    by_inode.into_values().collect()
}

#[test]
#[ignore = "needs ROCm"]
fn memory_that_has_not_changed_since_the_last_checkpoint_is_stored_once() {
    let running = Running::start("--keep 1s", "noise-mib 8 until-told", &[]);
    running.await_checkpoint();
    wait_until(|| {
        let files = files_in(running.folder.path(), running.recorder.id());
        let with_checkpoint = files.iter().filter(|(link, _)| has_checkpoint(link));
        // A file's size is read after its checkpoint has been seen.
        let sizes: Vec<_> = with_checkpoint.filter_map(|(link, _)| Some(link.metadata().ok()?.len())).collect();
        sizes.len() > 1 && (8 << 20..12 << 20).contains(&sizes.iter().sum::<u64>())
    });
    running.finish().replay(&[], &[]).is("match");
}

#[test]
#[ignore = "needs ROCm"]
fn full_two_hundred_checkpoints_leave_disk_and_memory_flat() {
    let mut running = Running::start("--keep 20ms", "steps 1 noise-mib 1 pause until-told fault", &[]);
    running.await_pause();
    running.go_on();
    let recorder = running.recorder.id();
    let children = std::fs::read_to_string(format!("/proc/{recorder}/task/{recorder}/children")).unwrap();
    let is_job = |pid: &u32| std::fs::read_to_string(format!("/proc/{pid}/comm")).unwrap() == "job\n";
    let program = children.split_whitespace().map(|pid| pid.parse().unwrap()).find(is_job).unwrap();
    // The disk, the collector's memory and the program's, each time that the output is replaced.
    let (mut samples, mut last, began) = (Vec::new(), None, Instant::now());
    while samples.len() < CHECKPOINTS {
        assert!(began.elapsed() < Duration::from_secs(3600), "only {} checkpoints came", samples.len());
        let output = running.path.metadata().map(|file| (file.ino(), file.created().ok())).ok();
        if std::mem::replace(&mut last, output) != output {
            let disk: u64 = files_in(running.folder.path(), recorder).iter().map(|(_, size)| size).sum();
            samples.push([disk / 1024, anonymous_kib(recorder), anonymous_kib(program)]);
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    running.go_on();
    for (index, (what, slack)) in [("disk", 1536), ("collector", 4096), ("program", 1024)].into_iter().enumerate() {
        let median = |samples: &[[u64; 3]]| {
            let mut values: Vec<_> = samples.iter().map(|sample| sample[index]).collect();
            *values.select_nth_unstable(samples.len() / 2).1
        };
        let (early, late) = (median(&samples[WARM_UP..][..40]), median(&samples[CHECKPOINTS - 40..]));
        println!("{what}: {early} KiB, and {late} KiB after 200 more checkpoints");
        assert!(late <= early + slack, "{what} grew from {early} KiB to {late} KiB");
    }
    running.finish().replay(&[], &[]).is("reproduced");
}
