//! Which file a recording writes, and that it harms no other.

use crate::{hiptape, parts, record_script};
use std::io::Read;
use std::path::Path;
use std::process::Command;

fn names(folder: &Path) -> Vec<String> {
    let mut names: Vec<_> =
        std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[test]
fn a_file_is_replaced_only_when_forced_and_only_once_the_command_runs() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("t.hiptape");
    std::fs::write(&path, "precious").unwrap();
    let record = |words: &[&str]| {
        parts(hiptape(folder.path()).args(["record", "-o", "t.hiptape"]).args(words).output().unwrap())
    };
    assert!(matches!(record(&["--", "true"]), (2, _, stderr) if stderr.contains("--force")));
    assert_eq!(record(&["--force", "--", "./absent"]).0, 127);
    assert_eq!(std::fs::read(&path).unwrap(), b"precious");
    assert_eq!(record(&["--force", "--", "true"]).0, 0);
    assert_ne!(std::fs::read(&path).unwrap(), b"precious");
}

#[test]
fn a_trace_that_cannot_be_written_does_not_disturb_the_command() {
    let folder = tempfile::tempdir().unwrap();
    let (status, stdout, stderr) =
        parts(hiptape(folder.path()).args(["record", "-o", "/dev/full", "--", "echo", "done"]).output().unwrap());
    assert_eq!((status, stdout.as_str()), (0, "done\n"));
    assert!(stderr.contains("No space left"), "{stderr}");
}

#[test]
fn not_even_force_lets_two_recordings_write_one_file() {
    let folder = tempfile::tempdir().unwrap();
    let mut first = record_script(folder.path(), "echo; read").spawn().unwrap();
    first.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    let second = ["record", "--force", "-o", "t.hiptape", "--", "true"];
    let (status, _, stderr) = parts(hiptape(folder.path()).args(second).env("PMI_RANK", "1").output().unwrap());
    assert!(status == 2 && stderr.contains("another recording") && stderr.contains("%r"), "{stderr}");
    first.wait().unwrap();
}

#[test]
fn a_default_name_that_is_taken_gets_a_number() {
    let folder = tempfile::tempdir().unwrap();
    let script = r#"echo $$; touch true-$$.hiptape; ln -s nowhere true-$$-2.hiptape; exec "$0" record true"#;
    let output = Command::new("bash").args(["-c", script, env!("CARGO_BIN_EXE_hiptape")]).current_dir(&folder).output();
    let pid = parts(output.unwrap()).1;
    assert_eq!(names(folder.path()), ["-2", "-3", ""].map(|number| format!("true-{}{number}.hiptape", pid.trim())));
}

#[test]
fn a_name_takes_the_rank_of_the_innermost_launcher() {
    let folder = tempfile::tempdir().unwrap();
    for env in [&[][..], &[("SLURM_PROCID", "12")], &[("SLURM_PROCID", "12"), ("PMI_RANK", "3")]] {
        let mut command = hiptape(folder.path());
        command.env_clear().envs(env.iter().copied()).args(["record", "-o", "%r 5%x %%r %", "/bin/true"]);
        assert_eq!(parts(command.output().unwrap()).0, 0);
    }
    assert_eq!(names(folder.path()), ["0 5%x %r %", "12 5%x %r %", "3 5%x %r %"]);
}

#[test]
fn a_size_that_makes_no_sense_is_refused_before_the_command_runs() {
    let folder = tempfile::tempdir().unwrap();
    for (size, cause) in [("lots", "such as 500MB"), ("-1G", "such as 500MB"), ("100", "at least 64")] {
        let words = ["record", &format!("--max-size={size}"), "touch", "ran"];
        let (status, _, stderr) = parts(hiptape(folder.path()).args(words).output().unwrap());
        assert!(status == 2 && stderr.contains(cause) && names(folder.path()).is_empty(), "{stderr}");
    }
}

#[test]
fn not_even_force_replaces_what_the_command_needs() {
    let folder = tempfile::tempdir().unwrap();
    let setup = "mkdir bin; cp /bin/true bin/prog; ln -s bin/prog soft; ln bin/prog hard; echo true >script; echo pass >module.py; echo 1 >'an input'";
    assert!(Command::new("sh").args(["-ec", setup]).current_dir(&folder).status().unwrap().success());
    let path = format!("{}/bin:{}", folder.path().display(), std::env::var("PATH").unwrap());
    for (output, command) in [
        ("bin/prog", "./bin/prog"),
        ("bin/prog", "prog"),
        ("soft", "env|prog"),
        ("hard", "./soft"),
        ("hard", "make|run"),
        ("script", "sh|./script"),
        ("script", "sh|-c|sh script; true"),
        ("module.py", "python3|-m|module"),
        ("an input", "true|an input"),
        ("an input", "true|--in=an input"),
        ("an input", "true|-ian input"),
        ("an input", "sh|-c|cat <'an input'"),
        ("an input", "cat"),
    ] {
        let file = folder.path().join(output);
        let state = || (std::fs::read(&file).unwrap(), file.metadata().unwrap().permissions());
        let (before, mut record) = (state(), hiptape(folder.path()));
        if command == "cat" {
            record.stdin(std::fs::File::open(&file).unwrap());
        }
        record.env("PATH", &path).args(["record", "--force", "-o", output, "--"]).args(command.split('|'));
        let (status, _, stderr) = parts(record.output().unwrap());
        assert!(status == 2 && stderr.contains("choose another name") && state() == before, "{command}: {stderr}");
    }
}
