//! Whole jobs. Above all, no correct rank may be blamed.

use hiptape_analysis::doctor::job::{Job, Request};
use hiptape_analysis::report::Form;
use hiptape_formats::trace::{Ending, Outcome};
use hiptape_test_support::ranks::*;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

const MINUTE: u64 = 60 * SECOND;
const MISMATCH: &str = "error: collective-mismatch: ";
const PAIR: u64 = 0xbbbb_bbbb << 32;
const OTHER_PAIR: u64 = 0xcccc_cccc << 32;
const SIGABRT: i32 = 6;
const SIGSEGV: i32 = 11;

struct Report(String);

impl Report {
    fn of_files(paths: Vec<PathBuf>) -> Self {
        let mut text = Vec::new();
        let job = Job::of(paths, &Request { examines_ranks: true, ..Request::across_ranks() }).unwrap();
        job.write(&mut text, Form::Text).unwrap();
        Self(String::from_utf8(text).unwrap())
    }

    /// `choose` can take files away or change them. They are no longer being written.
    fn with(size: u32, plot: impl Fn(Rank), choose: impl FnOnce(&mut Vec<PathBuf>)) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut paths = job(folder.path(), size, plot);
        choose(&mut paths);
        let long_ago = SystemTime::now() - Duration::from_secs(3600);
        paths.iter().for_each(|path| std::fs::File::open(path).unwrap().set_modified(long_ago).unwrap());
        Self::of_files(paths)
    }

    fn of(size: u32, plot: impl Fn(Rank)) -> Self {
        Self::with(size, plot, |_| {})
    }

    /// Its errors and warnings start with these.
    #[track_caller]
    fn finds(&self, starts: &[&str]) -> &Self {
        let found: Vec<_> = self.0.lines().filter(|it| it.starts_with("error") || it.starts_with("warning")).collect();
        let fits = found.iter().zip(starts).all(|(line, start)| line.starts_with(start));
        assert!(fits && found.len() == starts.len(), "{}", self.0);
        self
    }

    #[track_caller]
    fn blames(&self, start: &str) -> &Self {
        self.finds(&[&format!("{MISMATCH}{start}")])
    }

    #[track_caller]
    fn says(&self, part: &str) -> &Self {
        assert!(self.0.contains(part), "`{part}` is not in\n{}", self.0);
        self
    }
}

/// After two sums, each rank hangs in what `ops` gives it.
fn hanging(size: u32, ops: impl Fn(u32) -> Vec<Op>) -> Report {
    Report::of(size, |mut rank| {
        rank.join_world().run(&[SUM, SUM]);
        rank.hang_in(&ops(rank.number));
        rank.stop_after(MINUTE);
    })
}

fn one_differs(usual: &[Op], odd: &[Op]) -> Report {
    hanging(4, |number| if number == 2 { odd } else { usual }.into())
}

fn without_rank_2(mut rank: Rank) {
    rank.join_world().run(&[SUM, SUM]);
    if rank.number == 2 {
        rank.copy()
    } else {
        rank.hang_in(&[SUM])
    }
    rank.stop_after(MINUTE);
}

#[test]
fn a_sound_job_has_no_findings() {
    let report = Report::of(4, |mut rank| {
        let (number, key) = (rank.number, [PAIR, OTHER_PAIR][rank.number as usize / 2]);
        rank.join_world().join(key, number % 2, 2);
        for _ in 0..2 + number / 2 {
            rank.run(&[Op { key, ..SUM }]);
        }
        // RCCL drops a collective of nothing.
        rank.run(&[SUM, Op { count: 0, ..SUM }][..1 + number as usize % 2]).run(&[BROADCAST, GATHER]);
        rank.run_until(&[send((number + 1) % 4), receive((number + 3) % 4)], 0);
        rank.end(Outcome::Exited(0));
    });
    report.finds(&[]).says("of 4 ranks.");
}

#[test]
fn the_rank_that_never_came_is_named_with_its_line() {
    for is_light in [false, true] {
        Report::of(5, |mut rank| {
            rank.is_light = is_light;
            without_rank_2(rank)
        })
        .blames("rank 2 never came to collective 3 on communicator aaaaaaaa, which ranks 0-1, 3-4 made")
        .says("all-reduce of f32[16] by sum, ncclAllReduce at /home/ada/train.py:20")
        .says("Its last call was hipMemcpy at /home/ada/train.py:40");
    }
}

#[test]
fn a_live_job_is_examined_too() {
    let folder = tempfile::tempdir().unwrap();
    let paths = job(folder.path(), 3, |mut rank| {
        rank.join_world().run(&[SUM]);
        if rank.number == 1 {
            rank.copy()
        } else {
            rank.hang_in(&[SUM])
        }
        rank.idle(MINUTE);
        rank.cut_off();
    });
    Report::of_files(paths).says("collective-mismatch: rank 1 ").says("collective 2 on");
}

#[test]
fn what_a_rank_brought_instead_is_named() {
    for (usual, odd, aspect) in [
        (SUM, GATHER, "operation"),
        (SUM, Op { count: 8, ..SUM }, "count"),
        (SUM, Op { data_type: HALF, ..SUM }, "type"),
        (SUM, Op { choice: 2, ..SUM }, "reduction"),
        (BROADCAST, Op { choice: 2, ..BROADCAST }, "root"),
    ] {
        let start = format!("rank 2 came to collective 3 on communicator aaaaaaaa with another {aspect}: ");
        one_differs(&[usual], &[odd]).blames(&start).says("ranks 0-1, 3 came with");
    }
    one_differs(&[SUM, GATHER], &[GATHER, SUM]).blames("rank 2 came").says("with another order");
    one_differs(&[SUM, GATHER, BROADCAST], &[GATHER, BROADCAST]).blames("rank 2 came").says("rank 2 is one ahead");
}

#[test]
fn of_two_that_differ_neither_is_the_culprit() {
    hanging(2, |number| vec![[SUM, GATHER][number as usize]])
        .blames("The ranks differ in the operation of collective 3");
}

#[test]
fn a_mismatch_that_did_not_hang_is_found() {
    let report = |odd: Op| {
        Report::of(3, |mut rank| {
            let op = if rank.number == 1 { odd } else { BROADCAST };
            rank.join_world().run(&[SUM, op]).run(&[SUM; 1100]);
            rank.end(Outcome::Exited(0));
        })
    };
    report(Op { count: 4, line: 33, ..BROADCAST }).blames("rank 1 came to collective 2").says("train.py:33");
    report(Op { count: 32, data_type: HALF, ..BROADCAST }).finds(&["warning: collective-mismatch: rank 1 came"]);
}

#[test]
fn a_send_without_a_receive_is_found() {
    Report::of(3, |mut rank| {
        rank.join_world().run(&[SUM]);
        if rank.number == 0 {
            rank.hang_in(&[send(2)])
        } else {
            rank.copy()
        }
        rank.stop_after(MINUTE);
    })
    .blames("rank 2 never came to send 1 from 0 to 2")
    .says("the send of rank 0 has no receive");
}

#[test]
fn ranks_that_wait_for_each_other_are_a_deadlock() {
    hanging(2, |number| vec![receive(1 - number), send(1 - number)]).blames("rank").says("they wait for each other");
    Report::of(4, |mut rank| {
        let (number, other) = (rank.number, Op { key: PAIR, ..SUM });
        rank.join_world().join(PAIR, number, 4);
        rank.hang_in(&if number == 3 { [other, SUM] } else { [SUM, other] });
        rank.stop_after(MINUTE);
    })
    .blames("rank 3 never came to collective 1 on communicator aaaaaaaa");
}

#[test]
fn a_rank_that_was_itself_waiting_is_not_blamed() {
    Report::of(4, |mut rank| {
        let (number, key) = (rank.number, [PAIR, OTHER_PAIR][rank.number as usize / 2]);
        rank.join_world().join(key, number % 2, 2).run(&[SUM]);
        match number {
            3 => rank.copy(),
            2 => rank.hang_in(&[Op { key, ..SUM }]),
            _ => rank.hang_in(&[SUM]),
        }
        rank.stop_after(MINUTE);
    })
    .blames("rank 3 never came");
}

#[test]
fn the_first_to_fail_is_named_and_not_those_that_timed_out() {
    for (outcome, fate) in [(Outcome::Killed(SIGSEGV), "SIGSEGV"), (Outcome::Exited(1), "exited with status 1")] {
        Report::of(32, |mut rank| {
            rank.join_world().run(&[SUM]);
            if rank.number == 20 {
                rank.copy();
                return rank.end(outcome);
            }
            let (kernel, start_ns) = (rank.launch(&[SUM]), rank.script.now_ns);
            rank.idle(10 * MINUTE).abort();
            rank.script.ran(kernel, None, hiptape_formats::trace::SpanKind::Kernel, start_ns, 10 * MINUTE + MS / 2);
            rank.end(Outcome::Killed(SIGABRT));
        })
        .blames("rank 20 never came to collective 2 on communicator aaaaaaaa, which ranks 0-19, 21-31 made")
        .says(fate);
    }
}

#[test]
fn a_job_that_was_stopped_in_good_health_has_no_culprit() {
    Report::of(4, |mut rank| {
        rank.join_world().run(&[SUM; 3]);
        if rank.number == 2 {
            rank.copy()
        } else {
            rank.hang_in(&[SUM, GATHER])
        }
        rank.stop_after(20 * MS);
    })
    .finds(&[]);
}

#[test]
fn a_hang_that_every_rank_came_to_has_no_culprit_and_one_line() {
    hanging(4, |_| vec![SUM]).finds(&["error: hang: ranks 0-3: "]);
}

#[test]
fn a_missing_file_is_no_culprit() {
    let expected = ["error: hang: ranks 0-1, 3", "warning: missing-trace: No trace was given for rank 2"];
    Report::with(4, without_rank_2, |paths| _ = paths.remove(2)).finds(&expected);
    Report::with(4, without_rank_2, |paths| _ = paths.remove(0))
        .finds(&[&format!("{MISMATCH}rank 2 never"), "warning: missing-trace: No trace was given for rank 0"]);
}

#[test]
fn windows_that_end_at_different_collectives_are_healthy() {
    let plot = |mut rank: Rank| {
        let sums = vec![SUM; 2 + rank.number as usize];
        rank.join_world().run(&sums);
        rank.end_window();
    };
    Report::of(3, plot).finds(&[]).says("went on after its trace ended");
}

#[test]
fn a_file_that_is_cut_off_is_no_culprit() {
    let plot = |mut rank: Rank| {
        rank.join_world().run(&[SUM]);
        if rank.number == 1 {
            return rank.cut_off();
        }
        rank.run(&[SUM]).hang_in(&[SUM]);
        rank.stop_after(MINUTE);
    };
    Report::of(3, plot).finds(&["error: hang: ranks 0, 2", "warning: missing-trace: The trace of rank 1 is cut off"]);
    let whole = |mut rank: Rank| {
        rank.join_world().run(&[SUM]).hang_in(&[SUM]);
        rank.stop_after(MINUTE);
    };
    for part in [0, 1, 50, 90, 97, 99] {
        let cut = |paths: &mut Vec<PathBuf>| {
            let bytes = std::fs::read(&paths[1]).unwrap();
            std::fs::write(&paths[1], &bytes[..bytes.len() * part / 100]).unwrap();
        };
        let report = Report::with(3, whole, cut);
        let is_wrong = ["collective-mismatch", "No trace was given"].iter().any(|it| report.0.contains(it));
        assert!(!is_wrong, "{}", report.says("is cut off").0);
    }
}

#[test]
fn a_rank_that_never_joined_is_named() {
    Report::of(3, |mut rank| {
        if rank.number == 1 {
            rank.copy()
        } else {
            _ = rank.start_joining(WORLD, rank.number, 3)
        }
        rank.stop_after(MINUTE);
    })
    .blames("rank 1 of communicator aaaaaaaa never joined it, and ranks 0, 2 waited.")
    .says("rank1.hiptape");
}

#[test]
fn ranks_can_be_processes_of_one_trace() {
    Report::of(1, |mut rank| {
        rank.size = 3;
        for number in 0..3 {
            rank.join_world().run(&[SUM]);
            if number == 1 {
                rank.copy()
            } else {
                rank.hang_in(&[SUM])
            }
            rank.end_process(if number == 1 { Ending::Exited(1) } else { Ending::Killed });
            rank.next_process();
        }
        rank.idle(MINUTE);
        rank.end(Outcome::Exited(1));
    })
    .says(&format!("{MISMATCH}rank 1 never came to collective 2"));
}

#[test]
fn a_launchers_signal_is_that_of_the_process_that_went_first() {
    let report = |absent: u32| {
        Report::of(1, |mut rank| {
            rank.size = 2;
            for number in 0..2 {
                if number > 0 {
                    rank.next_process();
                }
                rank.join_world().run(&[SUM]);
                if number == absent {
                    rank.copy()
                } else {
                    rank.hang_in(&[SUM])
                }
                rank.end_process(Ending::Killed);
            }
            rank.end(Outcome::Exited(128 + SIGSEGV));
        })
    };
    report(0).blames("rank 0 never came").says("it was killed by SIGSEGV");
    assert!(!report(1).0.contains("error: collective-mismatch"), "{}", report(1).0);
}

#[test]
fn each_launch_of_a_graph_counts() {
    Report::of(3, |mut rank| {
        rank.join_world().script.call("hipStreamBeginCapture", &[STREAM], 100);
        rank.launch(&[SUM]);
        let graph = rank.script.create("hipStreamEndCapture", &[STREAM, hiptape_test_support::script::OUT], 0xc000);
        (0..if rank.number == 0 { 2 } else { 3 }).for_each(|_| rank.script.launch_graph(graph, STREAM));
        let wait = rank.wait();
        if rank.number == 0 {
            rank.script.leave(wait, MS, 0);
        }
        rank.stop_after(MINUTE);
    })
    .blames("rank 0 never came to collective 3");
}

#[test]
fn a_collectives_buffers_are_examined() {
    let report = |op: Op, is_freed: bool| {
        Report::of(2, |mut rank| {
            if is_freed && rank.number == 1 {
                rank.script.free(hiptape_test_support::script::DEVICE);
            }
            rank.join_world().run(&[op]);
            rank.end(Outcome::Exited(0));
        })
    };
    report(Op { count: 1 << 18, ..SUM }, false).finds(&[]);
    report(Op { count: 1 << 18, ..GATHER }, false)
        .finds(&["error: operand-too-small: ranks 0-1: ncclAllGather"])
        .says("writes 2,097,152 bytes at dev1, which has 1,048,576");
    // The script's kernel of RCCL's is handed it too, which must not count.
    report(SUM, true).finds(&["error: use-after-free: rank 1: ncclAllReduce"]);
}

/// Each step ends 100 ms after the last. `arrival_ms` is when in it a rank comes.
fn paced(is_light: bool, arrival_ms: impl Fn(u32, u64) -> u64) -> Report {
    Report::of(4, |mut rank| {
        rank.is_light = is_light;
        rank.join_world();
        for step in 1..100 {
            rank.script.now_ns = (100 * step + arrival_ms(rank.number, step)) * MS;
            rank.run_until(&[SUM], 100 * (step + 1) * MS);
        }
        rank.end(Outcome::Exited(0));
    })
}

#[test]
fn a_straggler_is_late_again_and_again() {
    for is_light in [false, true] {
        paced(is_light, |rank, _| if rank == 2 { 95 } else { 60 })
            .finds(&["warning: straggler: The others keep waiting for rank 2."])
            .says("35%");
    }
    paced(false, |rank, step| if u64::from(rank) == step % 4 { 95 } else { 60 }).finds(&[]);
    paced(false, |rank, step| if rank == 2 && step < 20 { 95 } else { 60 }).finds(&[]);
    paced(false, |rank, _| 90 + u64::from(rank)).finds(&[]);
}

#[test]
fn a_rank_that_passes_a_delay_on_is_no_straggler() {
    Report::of(4, |mut rank| {
        let (number, key) = (rank.number, [PAIR, OTHER_PAIR][rank.number as usize / 2]);
        let across = u64::from(1 + number % 2) << 32;
        rank.join_world().join(key, number % 2, 2).join(across, number / 2, 2);
        for start in (1..100).map(|step| 100 * step) {
            rank.script.now_ns = (start + if number == 3 { 80 } else { 10 }) * MS;
            rank.run_until(&[Op { key, ..SUM }], (start + if number < 2 { 11 } else { 81 }) * MS);
            rank.run_until(&[Op { key: across, ..SUM }], (start + 90) * MS);
        }
        rank.end(Outcome::Exited(0));
    })
    .finds(&["warning: straggler: The others keep waiting for rank 3."]);
}
