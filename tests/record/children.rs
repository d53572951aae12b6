//! A child has the library whatever variables it is given, and sees only those.

use crate::{parts, record_script};
use std::process::Command;

#[test]
fn a_child_that_is_given_other_variables_has_the_library_and_sees_only_them() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("script"), "#! /usr/bin/env sh\necho \"$LD_PRELOAD\"\n").unwrap();
    let script =
        "chmod +x script; env -i env; env -i A=1 LD_PRELOAD=libm.so.6 ASAN_OPTIONS=x B=2 env env; env -i ./script
        LD_PRELOAD=libm.so.6 ./script; env -i ./absent 2>&1; echo $?";
    let plain = Command::new("bash").args(["-c", script]).current_dir(&folder).output().unwrap();
    assert_eq!(parts(record_script(folder.path(), script).output().unwrap()).1, parts(plain).1);

    for start in ["env -i", "LD_PRELOAD=libm.so.6", "env -i env -i", "env -u HIPTAPE_SESSION"] {
        std::fs::remove_file(folder.path().join("t.hiptape")).unwrap();
        let script = format!("{start} /bin/cat /proc/self/maps");
        let maps = parts(record_script(folder.path(), &script).output().unwrap()).1;
        assert!(
            maps.contains("libhiptape.so") && maps.contains("libm.so") == start.contains("libm"),
            "{start}: {maps}"
        );
    }
}
