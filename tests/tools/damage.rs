//! A trace that is cut at any byte, or has any bit flipped.

use crate::{Ran, VERBS, run};
use hiptape_formats::trace::{Content, Data, Outcome, SpanKind, Storage};
use hiptape_test_support::script::*;
use serde_json::Value;
use std::path::Path;

/// Several frames of each kind. Returns where the header ends.
fn write_trace(path: &Path) -> usize {
    let mut script = Script::new(path, &["./train"], 0);
    let header_end = path.metadata().unwrap().len() as usize;
    let data = script.create("hipMalloc", &[OUT, 4096], DEVICE);
    for round in 0..3 {
        let id = script.writer.blob(&[round; 1024]).unwrap().0.to_le_bytes();
        script.inputs.push(HOST, Content::Upload(Data { len: 1024, storage: Storage::Blobs(&id) }));
        let copy = script.call("hipMemcpy", &[data, HOST, 1024, 1], 2000);
        script.ran(copy, None, SpanKind::Copy, script.now_ns, 500);
        let wait = script.enter("hipDeviceSynchronize", &[]);
        script.writer.flush().unwrap();
        script.leave(wait, 9000, 0);
    }
    script.call("hipFree", &[data], 3000);
    script.end(Outcome::Exited(0));
    header_end
}

/// What a call was given, which no later frame adds to.
fn entries(dump: &str) -> Vec<[Value; 3]> {
    let calls = dump.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    calls.map(|call| ["seq", "name", "args"].map(|key| call[key].clone())).collect()
}

fn check(folder: &Path, verb: &str, intact: &Ran, intact_dump: &str, harm: &str) {
    let ran = run(folder, verb, "run");
    let what = format!("{verb}, {harm}: {ran:#?}");
    let may_end_with = |status| match status {
        1 => verb.starts_with("diff") || verb.starts_with("doctor"),
        3 => verb.starts_with("replay"),
        status => status == 0 || status == 2,
    };
    assert!(may_end_with(ran.status) && !ran.stderr.contains("panicked"), "{what}");
    let causes = ["damaged", "cut off", "not a hiptape trace", "is empty", "format version", "there is no call"];
    let names_cause = |text: &str| causes.iter().any(|cause| text.contains(cause));
    // A verb need not notice harm to a part that it does not read.
    assert!(ran == *intact || names_cause(&ran.stderr) || ran.status == 3 && names_cause(&ran.stdout), "{what}");
    if verb == "dump FILE --json" {
        assert!(entries(intact_dump).starts_with(&entries(&ran.stdout)), "{what}");
    }
    if verb.contains("-o copy") && ran.status == 0 {
        let copy = run(folder, "dump FILE --json", "copy");
        assert!(copy.status == 0 && entries(intact_dump).starts_with(&entries(&copy.stdout)), "{what}{copy:#?}");
    }
}

fn harm_and_read(rounds: usize, verbs_each_round: usize) {
    let folder = tempfile::tempdir().unwrap();
    let (folder, mut seed) = (folder.path(), 1u64);
    let mut below = |limit: usize| {
        seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (seed >> 33) as usize % limit
    };
    let header_end = write_trace(&folder.join("run"));
    std::fs::copy(folder.join("run"), folder.join("other")).unwrap();
    let (bytes, intact) = (std::fs::read(folder.join("run")).unwrap(), VERBS.map(|verb| run(folder, verb, "run")));
    assert!(intact.iter().all(|ran| [0, 3].contains(&ran.status)), "{intact:#?}");
    let dump = run(folder, "dump FILE --json", "run").stdout;
    let mut verbs = VERBS.iter().zip(&intact).cycle();
    for round in 0..rounds {
        // The header is most of the file, and all of it is one frame.
        let at = match below(10) {
            0 => below(80),
            1 => below(header_end),
            _ => header_end + below(bytes.len() - header_end),
        };
        let (mut harmed, is_cut) = (bytes.clone(), round % 5 < 2);
        if is_cut {
            harmed.truncate(at)
        } else {
            harmed[at] ^= 1 << below(8)
        }
        std::fs::write(folder.join("run"), harmed).unwrap();
        // A file that has just been written counts as still being recorded.
        std::fs::File::open(folder.join("run")).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
        let harm = format!("{} at byte {at}", if is_cut { "cut" } else { "flipped" });
        verbs.by_ref().take(verbs_each_round).for_each(|(verb, intact)| check(folder, verb, intact, &dump, &harm));
    }
}

#[test]
fn every_verb_gives_what_is_intact_and_names_the_rest() {
    harm_and_read(54, 3);
}

#[test]
fn full_every_verb_meets_every_harm() {
    harm_and_read(60, VERBS.len());
}
