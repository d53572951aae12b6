//! Mistakes inside a pool, and the correct habits that look like them.

use super::{record_cupy, record_pool};
use crate::doctor::Findings;
use crate::harness::{assert_contains, checkout};
use serde_json::Value;

fn findings(habit: &str) -> Findings {
    Findings::of(&record_pool(habit).path, &[])
}

/// The line of a test program that ends in this comment.
fn place(file: &str, comment: &str) -> String {
    let source = std::fs::read_to_string(checkout().join("tests/programs/tensors").join(file)).unwrap();
    format!("{file}:{}", 1 + source.lines().position(|line| line.ends_with(comment)).unwrap())
}

#[track_caller]
pub fn assert_lines(finding: &Value, file: &str, comments: [&str; 3]) {
    for (role, comment) in ["allocated by", "freed by", "used by"].into_iter().zip(comments) {
        let call = finding["calls"].as_array().unwrap().iter().find(|call| call["role"] == role).unwrap();
        assert!(call["where"].as_str().is_some_and(|line| line.ends_with(&place(file, comment))), "{call:#}");
    }
}

#[test]
#[ignore = "needs ROCm"]
fn a_freed_tensor_that_is_used_is_a_use_after_free() {
    let found = findings("freed-kernel").are(&["use-after-free"], &[]);
    let finding = found.says("use-after-free", &["kernel mix (#_) was handed tensor2 as argument 2"]);
    assert_contains(&finding["details"].to_string(), "tensor2 (i32[8,8] from cut, 256 B at dev1+256)");
    assert_lines(finding, "pool.hip", ["// b is cut", "// b is freed", "// b is used"]);
    for (habit, words) in [
        ("freed-copy", "reads 16 B at tensor2+16"),
        ("freed-table", "tensor2 at byte 8 of argument 1"),
        ("graph-input", "runs a graph in which kernel mix (#_) was handed tensor2"),
    ] {
        findings(habit).are(&["use-after-free"], &[]).says("use-after-free", &[words]);
    }
    findings("freed-member").are(&[], &["use-after-free"]);
}

#[test]
#[ignore = "needs ROCm"]
fn a_stale_pointer_in_cupy_gets_its_three_lines() {
    let found = Findings::of(&record_cupy("stale").path, &[]).are(&["use-after-free"], &[]);
    let finding = found.says("use-after-free", &["was handed tensor1"]);
    assert_contains(&finding["details"].to_string(), "f32[8,16]");
    assert_lines(finding, "in_cupy.py", ["# allocated", "# freed", "# used"]);
}

#[test]
#[ignore = "needs ROCm"]
fn copies_and_fills_end_with_their_tensor() {
    let kind = "out-of-bounds-copy";
    findings("long-copy")
        .are(&[kind], &[])
        .says(kind, &["writes bytes 0 to 264 of tensor1, which has 256: 8 too many"]);
    findings("long-fill").are(&[kind], &[]).says(kind, &["writes bytes 4 to 260 of tensor3"]);
    findings("two-at-once").are(&[], &[kind]);
}

#[test]
#[ignore = "needs ROCm"]
fn races_are_found_in_a_tensors_middle_and_where_its_bytes_are_reused() {
    let kind = "stream-race";
    findings("race").are(&[], &[kind]).says(kind, &["was handed tensor1 as", "writes 128 B at tensor1+128"]);
    findings("reuse-at-once").are(&[], &[kind]).says(kind, &["was handed tensor2 as", "was handed tensor4 as"]);
}

#[test]
#[ignore = "needs ROCm"]
fn correct_use_of_a_pool_is_not_blamed() {
    for habit in
        ["", "freed-neighbour", "freed-released", "freed-reused", "graph-scratch", "halves", "reuse-after-wait"]
    {
        findings(habit).are(&[], &[]);
    }
}

#[test]
#[ignore = "needs ROCm"]
fn out_of_memory_lists_tensors_by_line() {
    let found = findings("out-of-memory").are(&["out-of-memory"], &[]);
    let finding = found.says("out-of-memory", &["Pools had 8 MiB of that: 2.00 MiB in tensors, and 6.00 MiB free."]);
    let largest = finding["details"][0].as_str().unwrap();
    assert!(largest.starts_with("2 MiB in 1 tensor from "), "{largest}");
    assert_contains(largest, &place("pool.hip", "// the large one"));
}
