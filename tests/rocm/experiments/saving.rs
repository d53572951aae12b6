//! The experiments that write files.

use super::{assert_refused, calls_of, record, run};
use crate::harness::{Ran, Recording, assert_contains, hiptape, replay};
use crate::programs::Program;
use hiptape_formats::ids::Seq;
use hiptape_formats::trace::{Content, Trace};
use hiptape_replayer::{Options, Origin, Replay, Stop, Wanted, snapshot};
use std::path::Path;
use std::process::Command;

fn numpy(recording: &Recording, script: &str) -> String {
    let script = format!("from numpy import *\n{script}");
    Ran::of(Command::new("python3").args(["-c", &script]).current_dir(recording.folder.path())).succeeded().stdout
}

#[test]
#[ignore = "needs ROCm"]
fn numpy_loads_any_buffer_at_any_moment() {
    let recording = record("none");
    let second = calls_of(&recording, "scale")[1].to_string();
    let saves =
        ["--save=arg0:f32:8x-1=before.npy", "--save=DEV1+0x8:float32:2=a part.npy", "--save=dev1:bf16=wide.npy"];
    let ran = run(&recording, &[&["--before", &second][..], &saves].concat());
    assert!(ran.status == 3 && ran.stdout.contains("as asked") && ran.stdout.contains("wrote a part.npy"), "{ran:#?}");
    run(&recording, &["--until", &second, "--save=dev2:f32=after.npy", "--save=dev2=bytes.npy"]);
    let count = calls_of(&recording, "count")[0].to_string();
    run(&recording, &["--until", &count, "--save=counter+4:i32=variable.npy"]);
    let script = "ramp = arange(64, dtype='f4') + 0.5
assert array_equal(load('before.npy'), (ramp * 2).reshape(8, 8)) and array_equal(load('after.npy'), ramp * 6)
assert load('bytes.npy').tobytes() == (ramp * 6).tobytes() and array_equal(load('wide.npy')[1::2], ramp)
print(load('a part.npy'), load('variable.npy'), load('bytes.npy').dtype)";
    assert_eq!(numpy(&recording, script), "[2.5 3.5] [7] uint8\n");
}

#[test]
#[ignore = "needs ROCm"]
fn a_bad_request_to_save_is_refused_and_writes_nothing() {
    let recording = record("fault");
    let (first, fault) = (calls_of(&recording, "scale")[0], calls_of(&recording, "poke")[0]);
    let until = format!("--until={first}");
    assert_refused(&recording, &[&until, "--save=dev9=x.npy"], "the allocations then are: dev1, dev2");
    assert_refused(&recording, &[&until, "--save=dev1:f64:33=x.npy"], "take 264 bytes, and it has 256");
    assert_refused(&recording, &[&until, "--save=dev1+256=x.npy"], "past its end");
    assert_refused(&recording, &[&until, "--save=arg2=x.npy"], "is no pointer");
    assert_refused(&recording, &[&until, "--save=dev1=x.npy", "--save=dev2=./x.npy"], "given twice");
    assert_refused(&recording, &[&until, "--save=dev1=a trace.hiptape", "--force"], "the trace itself");
    assert_refused(&recording, &["--until=999999"], "there is no call 999999");
    assert_refused(&recording, &["--save=dev1=x.npy"], "--until");
    assert_contains(&run(&recording, &[&format!("--until={fault}"), "--save=dev1=x.npy"]).stdout, "nothing was saved");
    assert_eq!(recording.folder.path().read_dir().unwrap().count(), 1);
    run(&recording, &[&until, "--save=dev1=x.npy"]);
    assert_refused(&recording, &[&until, "--save=dev1=x.npy"], "--force");
    assert_eq!(run(&recording, &[&until, "--save=dev1=x.npy", "--force"]).status, 3);
}

#[test]
#[ignore = "needs ROCm"]
fn a_snapshot_follows_pointers_and_holds_the_recorded_ones() {
    let recording = Program::named("pointers_in_memory").record(&[]);
    let trace = Trace::open(&recording.path).unwrap();
    let mut launch = None;
    let find = |call: hiptape_formats::trace::Call| {
        for block in call.inputs.iter() {
            if let Content::KernelArgs(args) = block.content {
                launch.get_or_insert((call.seq, args.windows(8).map(hiptape_formats::bytes::word).collect::<Vec<_>>()));
            }
        }
        Ok(())
    };
    trace.for_each_call(find).unwrap();
    let (seq, addresses) = launch.unwrap();
    let take = |follow_pointers, hints: &str| {
        let worker = || {
            let mut command = hiptape();
            command.arg("replay-worker").env("SOFTGPU_ADDRESS_HINTS", hints);
            crate::switches::require_those_of(&command);
            command
        };
        let (path, options) = (&recording.path, Options::default());
        let mut replay = Replay { trace: &trace, path, options, worker: &worker, show_progress: &mut |_, _| {} };
        let wanted = Wanted { addresses: addresses.clone(), follow_pointers, ..Wanted::default() };
        let snapshot = snapshot(&mut replay, &[Stop::Before(seq)], &wanted).unwrap();
        let buffers = snapshot.buffers.first().unwrap_or_else(|| panic!("{}", snapshot.report));
        buffers
            .iter()
            .map(|buffer| (buffer.origin.clone(), std::fs::read(&buffer.file).unwrap()))
            .collect::<Vec<(Origin, _)>>()
    };
    let followed = take(true, "1");
    assert!((1..followed.len()).contains(&take(false, "1").len()));
    assert_eq!(take(true, "0"), followed);
}

fn checksums(path: &Path) -> Vec<(Seq, u64)> {
    let mut found = Vec::new();
    let collect = |call: hiptape_formats::trace::Call| {
        for block in call.outputs().iter() {
            found.extend(if let Content::Checksum(hash) = block.content { Some((call.seq, hash)) } else { None });
        }
        Ok(())
    };
    Trace::open(path).unwrap().for_each_call(collect).unwrap();
    found
}

#[test]
#[ignore = "needs ROCm"]
fn checksums_of_two_machines_first_differ_at_the_kernel_that_does() {
    let recording = record("clock");
    let [here, there] = ["96", "8"].map(|units| {
        let path = recording.folder.path().join(units);
        recording
            .replay(&["--checksums", "-o", path.to_str().unwrap()], &[("SOFTGPU_COMPUTE_UNITS", units)])
            .is("diverged");
        path
    });
    let first = checksums(&here).into_iter().zip(checksums(&there)).find(|(one, other)| one != other).unwrap();
    assert_eq!(first.0.0, Seq(calls_of(&recording, "stamp")[0]));
    let units = |path| Trace::open(path).unwrap().facts.processes[0].devices[0].compute_units;
    assert_ne!(units(&here), units(&there));
    // The copy replays, and gets new checksums in place of its old ones.
    let again = recording.folder.path().join("again");
    replay(&here, &["--checksums", "-o", again.to_str().unwrap()], &[]).is("diverged");
    assert_eq!((checksums(&again).len(), checksums(&again)[0]), (4, checksums(&here)[0]));
}
