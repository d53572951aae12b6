//! Measures the doctor on made-up jobs: `cargo run --release -p hiptape-analysis --example ranks -- 1024x100000`, for
//! that many ranks of that many calls. Each job is written to the temporary folder, and deleted.

use anyhow::{Context, Result, ensure};
use hiptape_analysis::doctor::job::{Job, Request};
use hiptape_analysis::report::Form;
use hiptape_formats::trace::SpanKind;
use hiptape_test_support::ranks::{GATHER, MS, Op, Rank, SECOND, STREAM, SUM, receive, send};
use hiptape_test_support::script::DEVICE;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

const NODE_SIZE: u32 = 8;
const STEP_CALLS: u64 = 20;

/// Each step has a collective within the node, one with two neighbours and one of all. One rank leaves out the last.
fn write_rank(folder: &Path, number: u32, size: u32, calls: u64) {
    let mut rank = Rank::new(&folder.join(format!("{number}.hiptape")), number, size);
    let (key, kernel) = (u64::from(1 + number / NODE_SIZE) << 32, rank.script.kernel("_Z5scalePffi"));
    rank.join_world().join(key, number % NODE_SIZE, NODE_SIZE);
    for step in 1..calls / STEP_CALLS {
        for _ in 0..10 {
            let seq = rank.at(15).launch(kernel, DEVICE, STREAM);
            rank.script.ran(seq, None, SpanKind::Kernel, rank.script.now_ns, 5000);
        }
        let ring = [send((number + 1) % size), receive((number + size - 1) % size)];
        for ops in [&[Op { key, count: 1 + step % 7, ..GATHER }][..], &ring] {
            let seq = rank.launch(ops);
            rank.script.ran(seq, None, SpanKind::Kernel, rank.script.now_ns, 300);
        }
        rank.run_until(&[SUM], (10 + step) * MS);
    }
    if number == size / 2 {
        rank.copy()
    } else {
        rank.hang_in(&[SUM])
    }
    rank.stop_after(60 * SECOND);
}

fn measure(folder: &Path) -> Result<()> {
    let paths = folder.read_dir()?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    let (size, start, mut report) = (paths.len(), Instant::now(), Vec::new());
    let job = Job::of(paths, &Request { examines_ranks: true, ..Request::across_ranks() })?;
    job.write(&mut report, Form::Text)?;
    let (seconds, report) = (start.elapsed().as_secs_f64(), String::from_utf8(report)?);
    let culprit = format!("error: collective-mismatch: rank {} never came", size / 2);
    ensure!(report.starts_with(&culprit) && job.findings.len() == 1, "the doctor said\n{report}");
    let status = std::fs::read_to_string("/proc/self/status")?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("no peak memory")?;
    let stat = std::fs::read_to_string("/proc/self/stat")?;
    let ticks: f64 = stat.split(' ').skip(13).take(2).flat_map(str::parse::<f64>).sum();
    let (calls, processor) = (job.calls, ticks / 100.0);
    println!("{size} ranks, {calls} calls: {seconds:.1} s by the clock, {processor:.1} s on the processors");
    println!("  {:.0} ns for each call; peak memory {}", processor * 1e9 / calls as f64, peak.trim());
    Ok(())
}

fn main() -> Result<()> {
    for argument in std::env::args().skip(1) {
        if Path::new(&argument).is_dir() {
            return measure(Path::new(&argument));
        }
        let (size, calls) = argument.split_once('x').context("give RANKSxCALLS, such as 1024x100000")?;
        let (size, calls, folder): (u32, u64, _) = (size.parse()?, calls.parse()?, tempfile::tempdir()?);
        ensure!(size > 0 && size % NODE_SIZE == 0, "the ranks must be a multiple of {NODE_SIZE}");
        let (threads, path) = (std::thread::available_parallelism()?.get(), folder.path());
        std::thread::scope(|scope| {
            for first in 0..threads as u32 {
                scope.spawn(move || (first..size).step_by(threads).for_each(|it| write_rank(path, it, size, calls)));
            }
        });
        // In a process of its own, so that the peak memory is the doctor's.
        ensure!(Command::new(std::env::current_exe()?).arg(path).status()?.success(), "the doctor failed");
    }
    Ok(())
}
