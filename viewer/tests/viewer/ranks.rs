//! The files of a job's ranks, together.

use crate::driver::Driver;
use hiptape_analysis::source::Source;
use hiptape_test_support::ranks::*;
use tempfile::TempDir;

/// Each rank began recording a second later than the one before. Rank 1 leaves out the last collective.
fn stuck_job() -> (TempDir, Driver) {
    let folder = tempfile::tempdir().unwrap();
    let paths = job(folder.path(), 3, |mut rank| {
        rank.join_world();
        for (op, second) in [(SUM, 5), (GATHER, 6), (SUM, 7)] {
            rank.run_until(&[op], (second - u64::from(rank.number)) * SECOND);
        }
        if rank.number == 1 {
            rank.copy()
        } else {
            rank.hang_in(&[BROADCAST])
        }
        rank.stop_after(60 * SECOND);
    });
    let mut driver = Driver::of(paths.iter().map(|path| Source::open(path).unwrap()).collect(), Default::default());
    driver.resize(160, 40);
    (folder, driver)
}

#[test]
fn a_collective_leads_to_the_same_on_each_rank() {
    let (_folder, mut driver) = stuck_job();
    driver.keys("4r").shows("choose a collective first");
    driver.keys("/ncclAllGather\n").shows("all-gather of f32[16]; collective 2 on").shows("rank 0 of 3");
    driver.keys("r").shows("all-gather of f32[16]; collective 2 on").shows("rank 1 of 3").shows("rank1.hiptape");
    driver.keys("rr").shows("rank 0 of 3").keys("R").shows("rank 2 of 3").keys("\x1b").shows("rank 0 of 3");
    driver.keys("/\x7fncclBroadcast\nr").shows("rank 1 has no such collective");
}

#[test]
fn collectives_line_up_clocks_that_are_hours_apart() {
    let (_folder, mut driver) = stuck_job();
    driver.keys("4/ncclAllGather\nj\no").shows("ncclAllGather, queued by");
    let cursor = |driver: &mut Driver| {
        let screen = driver.keys("m").screen();
        driver.keys("m");
        screen
            .lines()
            .find(|line| line.contains("queued by"))
            .unwrap()
            .rsplit('─')
            .find(|it| !it.is_empty())
            .unwrap()
            .to_owned()
    };
    let own = cursor(&mut driver);
    assert!(own.contains("6.0"), "{own}");
    driver.shows("← 68.3 s →");
    driver.keys("r").shows("ncclAllGather, queued by").shows("rank 1 of 3");
    assert_eq!(cursor(&mut driver), own);
}

#[test]
fn enter_on_a_stuck_collective_goes_to_the_missing_rank() {
    let (_folder, mut driver) = stuck_job();
    driver.shows("collective-mismatch: rank 1 never came to collective 4");
    driver.keys("\n").shows("rank1.hiptape").shows("rank 1 never came").shows("train.py:40").keys("<");
    for keys in ["G", "k", "k"] {
        driver.keys(keys).shows("held up by rank 1");
        driver.keys("\n").shows("rank1.hiptape").shows("rank 1 never came").keys("\x1b");
    }
    driver.keys("kk").lacks("held up").keys("\n").lacks("rank 1 never came");
}
