//! Jobs of real RCCL, on loopback. analysis/tests/doctor/jobs.rs has the doctor's reasoning, on scripted ranks.

use crate::checkpoints::has_checkpoint;
use crate::doctor::Findings;
use crate::frameworks::{VARIABLES, with_rccl};
use crate::harness::{Ran, Recording, assert_contains, checkout, hiptape, replay};
use crate::mutate::{Mutation, mutate};
use serde_json::{Value, json};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use tempfile::TempDir;

const JOB: &str = "tests/programs/ranks/job.hip";
const ONE_GPU: &[(&str, &str)] = &[("SOFTGPU_DEVICES", "1")];

struct Job {
    folder: TempDir,
    size: usize,
}

impl Job {
    fn of(size: usize) -> Self {
        crate::switches::require("SOFTGPU_DEVICES", &size.to_string());
        Self { folder: tempfile::tempdir().unwrap(), size }
    }

    fn prepare<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command.envs(VARIABLES.iter().copied()).env("SOFTGPU_DEVICES", self.size.to_string()).current_dir(&self.folder)
    }

    /// With no options, it is not recorded. Returns the ranks' lines, sorted.
    fn under_mpirun(&self, record: &[&str], plot: &str) -> Vec<String> {
        let (mut mpirun, size) = (Command::new("mpirun"), self.size);
        mpirun.args(
            format!("--allow-run-as-root --oversubscribe --bind-to none -n {size} --host localhost:{size}").split(' '),
        );
        mpirun.envs(["PRTE_MCA_oob_tcp_if_include", "PRTE_MCA_prte_if_include"].map(|name| (name, "lo")));
        if !record.is_empty() {
            mpirun.arg(hiptape().get_program()).arg("record").args(record).args(["-o", "%r.hiptape", "--"]);
        }
        let ran = Ran::of(self.prepare(&mut mpirun).args([&with_rccl(JOB), "id", plot])).succeeded();
        let mut lines: Vec<_> = ran.stdout.lines().map(String::from).collect();
        lines.sort();
        lines
    }

    /// Unlike mpirun, it leaves the other ranks alone when one ends.
    fn start(&self, rank: usize, record: &[&str], plot: &str) -> Child {
        let mut command = hiptape();
        command.arg("record").args(record).args(["-o", "%r.hiptape", "--", &with_rccl(JOB), "id", plot]);
        command.env("OMPI_COMM_WORLD_RANK", rank.to_string()).env("OMPI_COMM_WORLD_SIZE", self.size.to_string());
        self.prepare(&mut command).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap()
    }

    fn trace(&self, rank: usize) -> PathBuf {
        self.folder.path().join(format!("{rank}.hiptape"))
    }

    fn findings(&self) -> Findings {
        let others: Vec<_> = (1..self.size).map(|rank| self.trace(rank).display().to_string()).collect();
        Findings::of(&self.trace(0), &others.iter().map(String::as_str).collect::<Vec<_>>())
    }

    fn each_rank_replays_alone(&self) {
        self.findings().are(&[], &[]);
        for rank in 0..self.size {
            replay(&self.trace(rank), &[], ONE_GPU).is("match").says("RCCL was not called");
            replay(&self.trace(rank), &["--cpu"], &[]).is("match");
        }
    }
}

fn collectives(trace: &Path) -> Vec<Value> {
    let dump = Ran::of(hiptape().args(["dump", "--json"]).arg(trace)).succeeded().stdout;
    let calls = dump.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let own = calls.filter(|call| call["depth"] == 0 && call["name"] != "ncclGroupEnd");
    own.flat_map(|call| call["collectives"].as_array().cloned().unwrap_or_default()).collect()
}

fn diverges_with_other_data(trace: &Path, gpus: &[(&str, &str)]) {
    let mutated = trace.with_extension("mutated");
    for mutation in [Mutation::ChangeFirstUpload, Mutation::ChangeFirstReceived] {
        assert!(mutate(trace, &mutated, mutation));
        replay(&mutated, &[], gpus).is("diverged");
        replay(&mutated, &["--cpu"], &[]).is("diverged");
    }
}

fn two_gpus(options: &[&str]) -> Recording {
    let program = with_rccl("tests/programs/frameworks/collective.hip");
    let recording = Recording::with_options(options, &[&program, "all-reduce"], &VARIABLES);
    assert_contains(&recording.ran.stdout, "data: 5001, ");
    assert!(recording.path.metadata().unwrap().len() < 5_000_000);
    Findings::of(&recording.path, &[]).are(&[], &[]);
    let dump = recording.read(&["dump", "--filter", "ncclAllReduce"]);
    ["rank 0 of 2, group 1]", "rank 1 of 2, group 1]"].iter().for_each(|part| assert_contains(&dump, part));
    recording
}

#[test]
#[ignore = "needs ROCm"]
fn one_process_with_two_gpus_replays_without_rccl() {
    let recording = two_gpus(&["--collectives"]);
    recording.replay(&[], &VARIABLES).is("match").says("RCCL was not called");
    recording.replay(&["--cpu"], &[]).is("match");
    diverges_with_other_data(&recording.path, &VARIABLES);
    let seq = collectives(&recording.path)[0]["seq"].to_string();
    let trimmed = Ran::of(hiptape().args(["trim", "--only", &seq]).arg(&recording.path));
    assert_contains(&trimmed.stderr, "cannot run without the other ranks");
}

#[test]
#[ignore = "needs ROCm"]
fn full_a_replay_names_the_option_that_was_missing() {
    two_gpus(&[]).replay(&[], &VARIABLES).is("incomplete").says("--collectives");
}

#[test]
#[ignore = "needs ROCm"]
fn full_four_ranks_under_mpirun_make_every_collective() {
    let job = Job::of(4);
    assert_eq!(job.under_mpirun(&["--collectives"], "everything"), Job::of(4).under_mpirun(&[], "everything"));
    job.each_rank_replays_alone();
    diverges_with_other_data(&job.trace(1), ONE_GPU);

    let sums = |rank| {
        let sums = collectives(&job.trace(rank)).into_iter().filter(|it| it["operation"] == "all-reduce");
        sums.filter(|it| !it["number"].is_null()).collect::<Vec<_>>()
    };
    let [first, last] = [0, 3].map(sums);
    let places: Vec<_> = last.iter().map(|it| json!([it["rank"], it["size"], it["number"]])).collect();
    // The halves are ordered backwards, and each launch of the graph takes the next number.
    assert_eq!(json!(places), json!([[3, 4, 1], [0, 2, 1], [3, 4, 11], [3, 4, 12], [3, 4, 13]]));
    let same: Vec<_> = first.iter().zip(&last).map(|(a, b)| a["communicator"] == b["communicator"]).collect();
    assert_eq!(same, [true, false, true, true, true]);

    let id = std::fs::read(job.folder.path().join("id")).unwrap();
    for rank in 0..4 {
        let bytes = Command::new("zstd").args(["-d", "-c"]).arg(job.trace(rank)).output().unwrap().stdout;
        assert!(bytes.len() > 10_000 && !bytes.windows(8).any(|part| part == &id[..8]));
    }
}

#[test]
#[ignore = "needs ROCm"]
fn full_large_buffers_and_communicators_that_do_not_block_replay() {
    for plot in ["large", "unblocked"] {
        let job = Job::of(2);
        job.under_mpirun(&["--collectives"], plot);
        job.each_rank_replays_alone();
    }
}

#[test]
#[ignore = "needs ROCm"]
fn full_a_collective_that_waits_for_its_peers_only_puts_a_checkpoint_off() {
    let plain = Job::of(2).under_mpirun(&[], "held");
    for window in [["--start", "profiler"], ["--keep", "50ms"]] {
        let job = Job::of(2);
        assert_eq!(job.under_mpirun(&[&["--collectives"][..], &window].concat(), "held"), plain);
        job.each_rank_replays_alone();
        for trace in [0, 1].map(|rank| job.trace(rank)) {
            assert!(has_checkpoint(&trace), "{window:?}");
            assert_eq!(collectives(&trace).last().unwrap()["number"], 102);
        }
    }
}

#[test]
#[ignore = "needs ROCm"]
fn full_the_rank_that_left_early_is_named() {
    let ring = &["--light", "--keep", "50ms"];
    for options in [&[][..], &["--light"], &["--collectives"], ring] {
        let (job, (plot, number)) = (Job::of(2), if options == ring { ("skip-late", 102) } else { ("skip", 2) });
        let [mut waiter, mut leaver] = [0, 1].map(|rank| job.start(rank, options, plot));
        let mut lines = BufReader::new(waiter.stdout.take().unwrap()).lines();
        assert!(lines.any(|line| line.unwrap() == "launched") && leaver.wait().unwrap().success());
        Ran::of(Command::new("kill").arg(waiter.id().to_string())).succeeded();
        waiter.wait().unwrap();
        assert_eq!(has_checkpoint(&job.trace(0)), options == ring);
        let parts = [&format!("rank 1 never came to collective {number} on"), "job.hip:", "exited with status 0"];
        assert_eq!(
            job.findings().are(&["collective-mismatch"], &[]).says("collective-mismatch", &parts)["ranks"],
            json!([1])
        );
    }
}

#[test]
#[ignore = "needs ROCm"]
fn full_a_psum_of_jax_replays_without_rccl() {
    let script = checkout().join("tests/programs/ranks/psum.py");
    let recording =
        Recording::with_options(&["--collectives"], &["python3", "-B", script.to_str().unwrap()], &VARIABLES);
    assert_contains(&recording.ran.stdout, "[[533. 597. 661.]");
    Findings::of(&recording.path, &[]).are(&[], &[]);
    assert_eq!(collectives(&recording.path).len(), 6);
    recording.replay(&[], &VARIABLES).is("match").says("RCCL was not called");
}
