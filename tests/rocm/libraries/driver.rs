//! MIOpenDriver, as a program to record, and as the reader of `export --format miopen-driver`.

use super::{Miopen, cases};
use crate::harness::Recording;

const CONVOLUTION: &str = "-n 1 -c 4 -H 8 -W 8 -k 4 -y 3 -x 3 -p 1 -q 1";

fn exported(recording: &Recording) -> Vec<String> {
    recording.read(&["export", "--format", "miopen-driver", "--filter", "!errors"]).lines().map(String::from).collect()
}

fn has_verified(recording: &Recording) -> bool {
    recording.ran.status == 0 && !recording.ran.stdout.to_lowercase().contains("failed")
}

fn record(miopen: &Miopen, command: &str) -> Recording {
    let recording = miopen.record(&command.split(' ').chain(["--iter", "1"]).collect::<Vec<_>>());
    assert!(has_verified(&recording) && recording.ran.stdout.contains("Verifies"), "{:#?}", recording.ran);
    recording
}

fn records_and_replays(precision: &str) {
    for (operation, arguments) in [
        ("conv", CONVOLUTION),
        ("activ", "-n 2 -c 3 -H 8 -W 8 -m 2"),
        ("softmax", "-n 2 -c 30 -H 4 -W 4"),
        ("pool", "--input 1x2x10x10"),
        ("bnorm", "-n 4 -c 3 -H 8 -W 8 -m 1 -F 1 -s 1 -r 1"),
        ("bnorm", "-n 4 -c 3 -H 8 -W 8 -m 1 -F 0 -b 1 -s 1"),
    ] {
        let miopen = Miopen::new();
        let recording = record(&miopen, &format!("MIOpenDriver {operation}{precision} {arguments}"));
        // Its pooling reads back a mask that nothing wrote.
        miopen.matches_at_both_levels(&recording, if operation == "pool" { &["--ignore-unwritten"] } else { &[] }, &[]);
    }
}

#[test]
#[ignore = "needs ROCm"]
fn its_runs_record_and_replay_at_both_levels() {
    records_and_replays("");
}

#[test]
#[ignore = "needs ROCm"]
fn full_its_runs_record_and_replay_in_half_precision() {
    records_and_replays("fp16");
}

/// Each command must run and verify, and make the very operation that it was exported from.
fn run_exported(miopen: &Miopen, commands: &[String]) {
    let fault = |command: &String| {
        let recording = miopen.record(&command.split(' ').chain(["--iter", "1"]).collect::<Vec<_>>());
        let again = exported(&recording);
        (!has_verified(&recording) || !again.contains(command))
            .then(|| format!("{}{}{again:#?}", recording.ran.stdout, recording.ran.stderr))
    };
    let faults: Vec<_> = commands.iter().filter(|line| !line.starts_with('#')).filter_map(fault).collect();
    assert!(faults.is_empty(), "{}", faults.join("\n\n"));
}

#[test]
#[ignore = "needs ROCm"]
fn exported_commands_run() {
    let miopen = Miopen::new();
    let mut commands = exported(&miopen.record_cases("convolution", &["direct", "direct", "solutions"]));
    assert_eq!(
        commands[0],
        "MIOpenDriver conv -n 1 -c 4 -H 8 -W 8 -k 4 -y 3 -x 3 -p 1 -q 1 -u 2 -v 2 -l 1 -j 1 -g 1 -m conv -F 1"
    );
    commands.extend(exported(&miopen.record_cases("layers", &["activation", "pooling"])));
    assert_eq!(commands.len(), 5, "{commands:#?}");
    run_exported(&miopen, &commands);
}

#[test]
#[ignore = "needs ROCm"]
fn full_every_exported_command_runs() {
    let miopen = Miopen::new();
    let mut commands = Vec::new();
    for name in ["convolution", "fusion", "layers", "sequences"] {
        commands
            .extend(exported(&miopen.record_cases(name, &cases(name).iter().map(String::as_str).collect::<Vec<_>>())));
    }
    for shape in [
        "convfp16 -n 1 -c 4 -H 6 -W 5 -k 4 -y 3 -x 2 -u 2 -v 1 -g 2 -F 1 --in_layout NHWC --fil_layout NHWC --out_layout NHWC",
        "conv -n 1 -c 2 -H 4 -W 4 -k 4 -y 3 -x 3 -u 2 -v 2 -m trans -Y 1 -F 1",
        "conv -n 1 -c 2 --in_d 3 -H 4 -W 5 -k 2 --fil_d 2 -y 3 -x 1 --spatial_dim 3 -F 1",
        "pool --input 1x2x4x6x8 -m avg -Z 2 -y 3 -x 2 -s 1 -v 3 -u 2 -F 1",
    ] {
        commands.extend(exported(&record(&miopen, &format!("MIOpenDriver {shape}"))));
    }
    // MIOpenDriver 7.2 runs no recurrent network, whatever its arguments: it looks for a flag that it has not defined.
    commands.retain(|command| !command.starts_with("MIOpenDriver rnn"));
    run_exported(&miopen, &commands);
}
