//! Writes the traces of a job's ranks, as RCCL and the recorder would.

use crate::script::{DEVICE, OUT, Script};
use hiptape_formats::api::{Library, Membership};
use hiptape_formats::ids::*;
use hiptape_formats::trace::*;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

pub const MS: u64 = 1_000_000;
pub const SECOND: u64 = 1000 * MS;
pub const STREAM: u64 = 0x5000;
pub const WORLD: u64 = 0xaaaa_aaaa << 32;
pub const FLOAT: u64 = 7;
pub const HALF: u64 = 6;
const RCCL: CallerId = CallerId(1);

/// A collective. A communicator's handle is its key.
#[derive(Clone, Copy)]
pub struct Op {
    pub name: &'static str,
    pub key: u64,
    pub count: u64,
    pub data_type: u64,
    /// The reduction, the root or the peer.
    pub choice: u64,
    pub line: u32,
}

pub const SUM: Op = Op { name: "ncclAllReduce", key: WORLD, count: 16, data_type: FLOAT, choice: 0, line: 20 };
pub const GATHER: Op = Op { name: "ncclAllGather", line: 21, ..SUM };
pub const BROADCAST: Op = Op { name: "ncclBroadcast", line: 22, ..SUM };

pub fn send(to: u32) -> Op {
    Op { name: "ncclSend", choice: to.into(), line: 23, ..SUM }
}

pub fn receive(from: u32) -> Op {
    Op { name: "ncclRecv", choice: from.into(), line: 24, ..SUM }
}

pub struct Rank {
    pub script: Script,
    pub number: u32,
    pub size: u32,
    /// As under `--light`, it has no device times.
    pub is_light: bool,
    members: Vec<Membership>,
    kernel: u64,
    process: ProcessId,
    lines: BTreeSet<u32>,
}

/// Writes `rank0.hiptape` and so on. `plot` is to end each, or leave it cut off. No two wall clocks agree.
pub fn job(folder: &Path, size: u32, plot: impl Fn(Rank)) -> Vec<PathBuf> {
    let path = |number| folder.join(format!("rank{number}.hiptape"));
    (0..size).for_each(|number| plot(Rank::new(&path(number), number, size)));
    (0..size).map(path).collect()
}

impl Rank {
    pub fn new(path: &Path, number: u32, size: u32) -> Self {
        let mut script = Script::new(path, &["./train"], (1_800_000_000 - 3600 * u64::from(number)) * SECOND);
        script.writer.fact(Fact::Caller { path: "/opt/rocm/lib/librccl.so.1".into() });
        let (kernel, (members, lines)) = (script.kernel("ncclDevKernel_Generic"), Default::default());
        let mut rank = Self { script, number, size, is_light: false, members, kernel, process: ProcessId(0), lines };
        rank.load();
        rank
    }

    fn load(&mut self) {
        let (process, path) = (self.process, "/opt/rocm/lib/librccl.so.1".into());
        self.script.writer.fact(Fact::Library { process, library: Library::Rccl, path });
        self.script.malloc(DEVICE, 1 << 20);
        self.script.stream(STREAM, 1);
    }

    /// Goes on as the next rank, in another process of the same trace.
    pub fn next_process(&mut self) {
        (self.number, self.process) = (self.number + 1, ProcessId(self.process.0 + 1));
        let (pid, writer) = (5000 + self.number, &mut self.script.writer);
        writer.fact(Fact::Process { pid, parent_pid: 4100, command: vec!["./train".into()] });
        writer.fact(Fact::Thread(Thread { process: self.process, tid: pid, name: "train".into() }));
        self.script.thread = self.process.0 + 1;
        self.members.clear();
        self.load();
    }

    /// The next call is made on this line of train.py.
    pub fn at(&mut self, line: u32) -> &mut Script {
        if self.lines.insert(line) {
            let (object, file, function) = ("/home/ada/train".into(), Some("/home/ada/train.py".into()), None);
            let frame = StackFrame { object, offset: 0, function, file, line: Some(line), foreign: false };
            self.script.writer.fact(Fact::Stack { id: StackId(line), frames: vec![frame] });
        }
        self.script.inputs.push(0, Content::Stack(StackId(line)));
        &mut self.script
    }

    pub fn start_joining(&mut self, key: u64, rank: u32, size: u32) -> Seq {
        let member = Membership { key, size, rank, device: 0 };
        self.members.push(member);
        self.script.inputs.push(OUT, Content::Description(&member.encode()));
        self.at(10).enter("ncclCommInitRank", &[&[OUT, size.into()][..], &[0; 16], &[rank.into()]].concat())
    }

    pub fn join(&mut self, key: u64, rank: u32, size: u32) -> &mut Self {
        let seq = self.start_joining(key, rank, size);
        self.script.outputs.push(OUT, Content::Pointee(&key.to_le_bytes()));
        self.script.outputs.push(key, Content::Description(&self.members[self.members.len() - 1].encode()));
        self.script.leave(seq, MS, 0);
        self
    }

    pub fn join_world(&mut self) -> &mut Self {
        self.join(WORLD, self.number, self.size)
    }

    fn describe(&mut self, key: u64) {
        let member = self.members.iter().find(|member| member.key == key).unwrap();
        self.script.inputs.push(key, Content::Description(&member.encode()));
    }

    fn ask(&mut self, Op { name, key, count, data_type, choice, line }: Op) -> Seq {
        self.describe(key);
        self.at(line).enter(
            name,
            &match name {
                "ncclAllGather" => vec![DEVICE, DEVICE, count, data_type, key, STREAM],
                "ncclSend" | "ncclRecv" => vec![DEVICE, count, data_type, choice, key, STREAM],
                _ => vec![DEVICE, DEVICE, count, data_type, choice, key, STREAM],
            },
        )
    }

    /// Several make a group. Returns RCCL's launch of their kernel.
    pub fn launch(&mut self, ops: &[Op]) -> Seq {
        let outer = match ops {
            [op] => self.ask(*op),
            _ => {
                self.script.call("ncclGroupStart", &[], 100);
                for op in ops {
                    let seq = self.ask(*op);
                    self.script.leave(seq, 100, 0);
                }
                self.at(29).enter("ncclGroupEnd", &[])
            }
        };
        (self.script.depth, self.script.caller) = (1, RCCL);
        let kernel = self.script.launch(self.kernel, DEVICE, STREAM);
        (self.script.depth, self.script.caller) = (0, CallerId(0));
        self.script.leave(outer, 100, 0);
        kernel
    }

    /// Launches them, and waits until they have finished.
    pub fn run_until(&mut self, ops: &[Op], end_ns: u64) {
        let (kernel, wait) = (self.launch(ops), self.wait());
        let duration_ns = end_ns.saturating_sub(self.script.now_ns).max(1);
        if !self.is_light {
            self.script.ran(kernel, None, SpanKind::Kernel, self.script.now_ns, duration_ns);
        }
        self.script.leave(wait, duration_ns + 100, 0);
    }

    /// One after the other.
    pub fn run(&mut self, ops: &[Op]) -> &mut Self {
        ops.iter().for_each(|op| self.run_until(&[*op], self.script.now_ns + MS));
        self
    }

    pub fn wait(&mut self) -> Seq {
        self.at(30).enter("hipStreamSynchronize", &[STREAM])
    }

    /// Launches them one after the other, and waits for good.
    pub fn hang_in(&mut self, ops: &[Op]) {
        ops.iter().for_each(|op| _ = self.launch(&[*op]));
        self.wait();
    }

    /// Does something that is no collective.
    pub fn copy(&mut self) {
        self.at(40).call("hipMemcpy", &[DEVICE, DEVICE + 64, 64, 3], 1000);
    }

    pub fn abort(&mut self) {
        self.describe(WORLD);
        self.at(50).call("ncclCommAbort", &[WORLD], MS);
    }

    pub fn idle(&mut self, for_ns: u64) -> &mut Self {
        self.script.now_ns += for_ns;
        self
    }

    pub fn end_process(&mut self, ending: Ending) {
        self.script.writer.fact(Fact::Ending { process: self.process, ending, seen_ns: self.script.now_ns });
    }

    pub fn end(self, outcome: Outcome) {
        self.script.end(outcome);
    }

    /// As when someone gives up on the job, and the scheduler sends SIGTERM.
    pub fn stop_after(mut self, idle_ns: u64) {
        self.idle(idle_ns);
        self.end(Outcome::Killed(15));
    }

    /// As `--stop` does.
    pub fn end_window(mut self) {
        self.script.writer.fact(Fact::Cut { time_ns: self.script.now_ns });
        self.cut_off()
    }

    pub fn cut_off(mut self) {
        self.script.writer.flush_until(self.script.now_ns).unwrap();
    }
}
