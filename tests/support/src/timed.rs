//! Scripts of a Python program on a GPU that runs its work in order, for the tests of steps and of notes on speed.

use crate::script::*;
use hiptape_formats::ids::{Seq, StackId};
use hiptape_formats::trace::{Content, Fact, Outcome, SpanKind, StackFrame};
use std::path::Path;

pub const US: u64 = 1000;
pub const MS: u64 = 1_000_000;
const LINES: u32 = 100;
/// From the end of a call to the start of its work, and from the end of work to the end of a wait for it.
const LATENCY: u64 = 5 * US;

/// Each method takes the line of train.py that calls it.
pub struct Program {
    pub script: Script,
    /// That of the next work.
    pub stream: u64,
    kernels: Vec<u64>,
    free_ns: u64,
}

impl Program {
    pub fn write(path: &Path, body: impl FnOnce(&mut Self)) {
        let mut script = Script::new(path, &["python", "train.py"], crate::traces::STARTED_UNIX_NS);
        for line in 0..LINES {
            let frames = vec![StackFrame::of_python("/home/ada/train.py".into(), "train".into(), Some(line))];
            script.writer.fact(Fact::Stack { id: StackId(line), frames });
        }
        let kernels = (0..LINES).map(|line| script.kernel(&format!("op{line}"))).collect();
        script.malloc(DEVICE, 1 << 30);
        let mut program = Self { script, stream: 0, kernels, free_ns: 0 };
        body(&mut program);
        program.wait(LINES - 1);
        program.script.free(DEVICE);
        program.script.end(Outcome::Exited(0));
    }

    pub fn at(&mut self, line: u32) -> &mut Script {
        self.script.inputs.push(0, Content::Stack(StackId(line)));
        &mut self.script
    }

    pub fn think(&mut self, ns: u64) {
        self.script.now_ns += ns;
    }

    fn run(&mut self, seq: Seq, kind: SpanKind, ns: u64) {
        self.free_ns = self.script.ran(seq, None, kind, self.free_ns.max(self.script.now_ns + LATENCY), ns);
    }

    fn until_done(&self) -> u64 {
        self.free_ns.saturating_sub(self.script.now_ns) + LATENCY
    }

    /// Each line has a kernel of its own.
    pub fn launch(&mut self, line: u32, ns: u64) {
        let (kernel, stream) = (self.kernels[line as usize], self.stream);
        let seq = self.at(line).launch(kernel, DEVICE, stream);
        self.run(seq, SpanKind::Kernel, ns);
    }

    pub fn wait(&mut self, line: u32) {
        let ns = self.until_done();
        self.at(line).call("hipDeviceSynchronize", &[], ns);
    }

    /// From pageable memory, which HIP stages at once.
    pub fn upload(&mut self, line: u32, bytes: u64) {
        let stream = self.stream;
        let seq = self.at(line).call("hipMemcpyAsync", &[DEVICE, HOST, bytes, 1, stream], 6 * US);
        self.run(seq, SpanKind::Copy, 10 * US + bytes / 20);
    }

    /// Into pageable memory, so it returns only once the bytes are there.
    pub fn read_back(&mut self, line: u32) {
        let stream = self.stream;
        let seq = self.at(line).enter("hipMemcpyAsync", &[HOST, DEVICE, 4, 2, stream]);
        self.run(seq, SpanKind::Copy, 10 * US);
        self.script.leave(seq, self.until_done(), 0);
    }

    /// What `float(x)` does in a framework.
    pub fn item(&mut self, line: u32) {
        self.read_back(line);
        self.wait(line);
    }

    /// It loads a batch for `loading_ns`, runs four layers in about 10 ms, and prints the loss.
    pub fn step(&mut self, loading_ns: u64) {
        self.think(loading_ns);
        self.upload(10, 1024);
        self.launch(11, MS);
        for _ in 0..4 {
            self.launch(20, MS);
            self.launch(21, MS);
        }
        self.launch(30, MS);
        self.item(31);
    }
}

/// Twelve steps after a start-up, of which the eighth is slow to load its batch.
pub fn training(path: &Path) {
    Program::write(path, |program| {
        (0..100).for_each(|_| program.upload(2, 256));
        program.launch(3, MS);
        program.think(500 * MS);
        (1..=12).for_each(|step| program.step(if step == 8 { 30 * MS } else { 5 * MS + step * US }));
    });
}
