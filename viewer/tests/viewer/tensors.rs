//! Tensors on the Memory screen.

use crate::driver::Driver;
use hiptape_formats::api::Library;
use hiptape_formats::ids::ProcessId;
use hiptape_formats::trace::{Content, Fact, Outcome};
use hiptape_test_support::script::{Script, bytes};
use hiptape_test_support::traces::STARTED_UNIX_NS;
use std::path::Path;

fn pooled(path: &Path) {
    let mut script = Script::new(path, &["train"], STARTED_UNIX_NS);
    script.writer.fact(Fact::Library { process: ProcessId(0), library: Library::Tensors, path: "hiptape".into() });
    let pool = script.malloc(0x7f00_0000_0000, 4096);
    for offset in [0, 1024] {
        script.inputs.push(0x1000, Content::Pointee(b"f16"));
        script.inputs.push(0x2000, Content::Pointee(&bytes(&[8, 64])));
        script.inputs.push(0x3000, Content::Pointee(b"mm"));
        let seq = script.enter("hiptapeTensorAllocated", &[pool + offset, 1024, 0x1000, 0x2000, 2, 0x3000]);
        script.returns(seq, "hiptapeTensorAllocated", 0);
    }
    let seq = script.enter("hiptapeTensorFreed", &[pool]);
    script.returns(seq, "hiptapeTensorFreed", 0);
    script.malloc(0x7f00_0010_0000, 1024);
    script.end(Outcome::Exited(0));
}

#[test]
fn memory_lists_each_pools_tensors() {
    let mut viewer = Driver::new(pooled);
    viewer.keys("5").shows("2 allocations, 5 KiB; 1 tensor, 1 KiB").shows("3 KiB free").lacks("tensor1");
    viewer.shows("tensor2").shows("f16[8,64] mm").keys("/tensor2\n\n").shows("#2 hiptapeTensorAllocated");
}
