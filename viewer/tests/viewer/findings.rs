//! The doctor's findings, and stacks, in the viewer.

use crate::driver::Driver;
use hiptape_formats::ids::StackId;
use hiptape_formats::trace::{Content, Fact, Outcome, StackFrame};
use hiptape_test_support::printed::text;
use hiptape_test_support::script::*;
use hiptape_test_support::traces::{STARTED_UNIX_NS, open, with_lines};
use hiptape_viewer::diagram::dot;
use std::path::Path;

/// No call fails, but a kernel is given memory that has been freed.
fn use_after_free(path: &Path) {
    let mut script = Script::new(path, &["./train"], STARTED_UNIX_NS);
    let frame = |function: &str, line| StackFrame {
        object: "/home/ada/train".into(),
        offset: 0x1000,
        function: Some(function.into()),
        file: Some("train.hip".into()),
        line: Some(line),
        ..StackFrame::default()
    };
    script.writer.fact(Fact::Stack { id: StackId(0), frames: vec![frame("drop_batch", 31), frame("main", 77)] });
    let scale = script.kernel("_Z5scalePffi");
    script.create("hipMalloc", &[OUT, 1 << 20], DEVICE + (1 << 30));
    let data = script.create("hipMalloc", &[OUT, 4096], DEVICE);
    script.inputs.push(0, Content::Stack(StackId(0)));
    script.call("hipFree", &[data], 3000);
    script.launch(scale, data, 0);
    script.call("hipDeviceSynchronize", &[], 9000);
    script.end(Outcome::Exited(0));
}

#[test]
fn the_overview_lists_them_and_enter_shows_one_in_full() {
    let mut viewer = Driver::new(use_after_free);
    insta::assert_snapshot!("overview", viewer.screen());
    viewer
        .resize(80, 36)
        .keys("\n")
        .shows("us !hipLaunchKernel(")
        .shows("us *hipFree(")
        .shows("us  hipMalloc(ptr=&dev1");
    viewer.shows("freed by      #2 hipFree").shows("drop_batch at train.hip:31").shows("next: ");
    viewer.keys("\x1b↓\n").shows("#0 hipMalloc").shows("note: leak");
}

#[test]
fn a_call_shows_its_part_in_a_finding_and_its_stack() {
    let mut viewer = Driver::new(use_after_free);
    viewer.keys("4/hipFree\n").shows("use-after-free at #3: freed by this call");
    viewer.shows("stack     drop_batch at train.hip:31\n           main at train.hip:77");
}

#[test]
fn the_timeline_marks_them_and_the_error_key_finds_them() {
    let mut viewer = Driver::new(use_after_free);
    viewer.keys("20").shows("!").lacks("use-after-free").keys("e").shows("#3 hipLaunchKernel").shows("use-after-free");
    viewer.keys("e").shows("no later call");
}

#[test]
fn a_call_shows_its_own_line_and_a_node_the_line_that_captured_it() {
    let mut viewer = Driver::new(with_lines);
    viewer.resize(80, 70).keys("\n").shows("line      train.py:21 in forward").shows("in range  step 7 › forward");
    let (_folder, source) = open(with_lines);
    let dot = text(|out| dot::write(out, source, Default::default()));
    assert!(dot.contains("pretrain.py:21 in forward"), "{dot}");
}
