//! What every verb that writes a file promises.

use crate::{run, sample};
use std::fs;
use std::os::unix::fs::PermissionsExt;

const WRITERS: [&str; 3] = ["trim FILE --until 5", "strip FILE --host", "export FILE --format csv"];

fn folder_with_trace() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::copy(sample(), folder.path().join("run.hiptape")).unwrap();
    folder
}

#[test]
fn a_file_is_private_replaced_only_by_force_and_never_the_trace() {
    let folder = folder_with_trace();
    let (folder, kept) = (folder.path(), folder.path().join("kept"));
    std::os::unix::fs::symlink("run.hiptape", folder.join("link")).unwrap();
    for verb in WRITERS {
        let write = |rest: &str| run(folder, &format!("{verb} -o {rest}"), "run.hiptape");
        fs::write(&kept, "mine").unwrap();
        for (target, cause) in [
            ("kept", "--force"),
            ("link --force", "the trace itself"),
            (". --force", "directory"),
            ("no/such", "no directory"),
        ] {
            let ran = write(target);
            assert!(ran.status == 2 && ran.stderr.contains(cause), "{verb} -o {target}: {ran:?}");
        }
        assert_eq!(fs::read(&kept).unwrap(), b"mine");
        assert_eq!(write("kept --force").status, 0);
        let metadata = kept.metadata().unwrap();
        assert!(metadata.len() > 4 && metadata.permissions().mode() & 0o777 == 0o600, "{verb}");
        assert_eq!(folder.read_dir().unwrap().count(), 3);
    }
    assert!(fs::read(folder.join("run.hiptape")).unwrap() == fs::read(sample()).unwrap());
}

#[test]
fn a_failure_leaves_the_old_file_and_nothing_else() {
    let folder = folder_with_trace();
    fs::write(folder.path().join("kept"), "mine").unwrap();
    assert_eq!(run(folder.path(), "trim FILE --until 99999 -o kept --force", "run.hiptape").status, 2);
    assert_eq!(fs::read(folder.path().join("kept")).unwrap(), b"mine");
    assert_eq!(folder.path().read_dir().unwrap().count(), 2);
}

#[test]
fn default_names_never_collide() {
    let folder = folder_with_trace();
    for name in ["run-stripped.hiptape", "run-stripped-2.hiptape"] {
        assert!(run(folder.path(), "strip FILE --host", "run.hiptape").stderr.contains(name));
        assert_eq!(run(folder.path(), "diff run.hiptape FILE", name).status, 0);
    }
}

#[test]
fn a_program_goes_into_a_full_directory_only_by_force_and_leaves_other_files() {
    let folder = folder_with_trace();
    let export = |rest: &str| run(folder.path(), &format!("export FILE --format hip{rest}"), "run.hiptape");
    assert!(export("").stderr.contains("give -o DIR") && export(" -o .").stderr.contains("--force"));
    assert_eq!(export(" -o . --force").status, 0);
    assert!(["run.hiptape", "main.cpp", "support.h"].iter().all(|name| folder.path().join(name).exists()));
}
