//! The tools that read a replay's memory go by tensor.

use super::record_pool;
use crate::harness::{Recording, assert_contains, replay};
use crate::mutate::{Mutation, mutate};

/// The number of the last launch of a kernel.
fn launch(recording: &Recording, kernel: &str) -> String {
    let calls = recording.read(&["dump", "--json", "--filter", &format!("kernel:{kernel}")]);
    serde_json::from_str::<serde_json::Value>(calls.lines().last().unwrap()).unwrap()["seq"].to_string()
}

#[test]
#[ignore = "needs ROCm"]
fn the_guard_sees_a_store_into_the_next_tensor() {
    let report = record_pool("long-store").replay(&["--guard"], &[]).is("diverged");
    report.says("past the end of tensor1, which has 256 bytes: from offset 264 to 268, into tensor2 (i32[8,8])");
    for habit in ["last-store", "pointer-table", "graph-scratch"] {
        record_pool(habit).replay(&["--guard"], &[]).is("match");
    }
}

#[test]
#[ignore = "needs ROCm"]
fn with_no_tensors_announced_the_guard_only_warns() {
    let report = record_pool("silent-overrun").replay(&["--guard"], &[]).is("match");
    report.says("warning: store").says("which was handed only dev1+256, changed bytes at dev1+520");
    let report = record_pool("silent").replay(&["--guard"], &[]).is("match");
    assert!(!report.text.contains("warning"), "{}", report.text);
}

#[test]
#[ignore = "needs ROCm"]
fn a_tensor_is_saved_with_its_type_and_shape() {
    let recording = record_pool("");
    let (file, seq) = (recording.folder.path().join("out.npy"), launch(&recording, "mix"));
    for (buffer, header, first, size) in [
        ("tensor2", "'<i4', 'fortran_order': False, 'shape': (8,8,)", 3001, 256),
        ("arg1", "'<i4', 'fortran_order': False, 'shape': (8,8,)", 3001, 256),
        ("tensor1+8", "'<i4', 'fortran_order': False, 'shape': (62,)", 1002, 248),
        ("tensor1:u8", "'<u1', 'fortran_order': False, 'shape': (256,)", 1000, 256),
    ] {
        recording.replay(&["--before", &seq, "--force", "--save", &format!("{buffer}={}", file.display())], &[]);
        let bytes = std::fs::read(&file).unwrap();
        assert_contains(&String::from_utf8_lossy(&bytes), header);
        assert_eq!((&bytes[128..132], bytes.len() - 128), (&i32::to_le_bytes(first)[..], size), "{buffer}");
    }
}

#[test]
#[ignore = "needs ROCm"]
fn a_difference_names_the_last_kernel_that_was_handed_its_tensor() {
    let recording = record_pool("last-store");
    let mutated = recording.folder.path().join("mutated.hiptape");
    assert!(mutate(&recording.path, &mutated, Mutation::ChangeFirstUpload));
    let difference = &replay(&mutated, &[], &[]).is("diverged").json["first_difference"];
    assert_eq!(difference["buffer"], "tensor3", "{difference}");
    assert_eq!(difference["last_kernel_seq"].to_string(), launch(&recording, "mix"), "{difference}");
    for uses in ["uses:tensor2", "uses:dev1"] {
        assert_contains(&recording.read(&["dump", "--filter", uses]), "(tensor3, tensor2, 2)");
    }
}

#[test]
#[ignore = "needs ROCm"]
fn one_launch_is_cut_out_with_only_its_tensors() {
    let recording = record_pool("");
    let small = recording.folder.path().join("small.hiptape");
    recording.read(&["trim", "--only", &launch(&recording, "mix"), "-o", small.to_str().unwrap()]);
    assert_eq!(replay(&small, &[], &[]).is("match").json["checked_bytes"], 512);
}
