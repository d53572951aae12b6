//! The traces that the tests look at.

use crate::script::*;
use hiptape_formats::trace::Outcome;
use hiptape_viewer::source::Source;
use std::path::Path;
use tempfile::TempDir;

pub const STARTED_UNIX_NS: u64 = 1_790_000_000_000_000_000;
pub const DEVICE: u64 = 0x7f00_0000_0000;

pub fn open(write: impl FnOnce(&Path)) -> (TempDir, Source) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("run.hiptape");
    write(&path);
    (folder, Source::open(&path).unwrap())
}

/// Each way that a call can end, a nest, and a use after free.
pub fn small(path: &Path) {
    let mut script = Script::new(path, &["./train", "--name", "a b"], STARTED_UNIX_NS);
    let scale = script.kernel("_Z5scalePffi");
    let stream = script.create("hipStreamCreateWithFlags", &[OUT, 1], 0xa000);
    let data = script.create("hipMalloc", &[OUT, 4096], DEVICE);
    script.call("hipMemcpy", &[data + 16, HOST, 1024, 1], 20_000);
    let outer = script.enter("miopenCreate", &[OUT]);
    script.depth = 1;
    script.launch(scale, data, stream);
    script.depth = 0;
    script.leave(outer, 1000, 0);
    script.fail("hipStreamQuery", &[stream], 600);
    script.call("hipFree", &[data], 3000);
    script.fail("hipFree", &[data], 1);
    script.thread = 1;
    script.enter("hipStreamSynchronize", &[stream]);
    script.end(Outcome::Killed(9));
}
