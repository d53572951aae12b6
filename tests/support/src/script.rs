//! Writes traces call by call, with a clock that the caller sets.

use hiptape_formats::api::{Declarations, Library, Model};
use hiptape_formats::code::KernelArg;
use hiptape_formats::ids::*;
use hiptape_formats::trace::*;
use std::fs::File;
use std::path::Path;

/// Where the calls' pointers to host memory point.
pub const OUT: u64 = 0x7ffc_0000_1000;
pub const IN: u64 = 0x7ffc_0000_2000;
pub const HOST: u64 = 0x5555_0000_0000;
pub const PARAMS: u64 = 0x7ffc_0000_3000;
pub const DEVICE: u64 = 0x7f00_0000_0000;
const FIRST_NODE: u64 = 0x90_0000;
const FIRST_STUB: u64 = 0x40_0000;

pub struct Script {
    pub writer: Writer<File>,
    pub now_ns: u64,
    pub thread: u32,
    pub depth: u16,
    pub caller: CallerId,
    /// These belong to the next entry and the next exit.
    pub inputs: BlocksBuf,
    pub outputs: BlocksBuf,
    kernels: u32,
    nodes: u64,
}

pub fn bytes(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

/// Draws numbers below a limit, the same in every run.
pub fn dice(mut seed: u64) -> impl FnMut(usize) -> usize {
    move |limit| {
        seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (seed >> 33) as usize % limit
    }
}

impl Script {
    pub fn new(path: &Path, command: &[&str], started_unix_ns: u64) -> Self {
        let command: Vec<String> = command.iter().map(|word| word.to_string()).collect();
        let (recorder, host, schema) = ("0.1.0".into(), "node7".into(), Declarations::builtin().into());
        let header = Header { recorder, command: command.clone(), host, started_unix_ns, light: false, schema };
        let mut writer = Writer::new(File::create(path).unwrap(), &header).unwrap();
        let process = ProcessId(0);
        writer.fact(Fact::Process { pid: 4100, parent_pid: 1, command });
        for (tid, name) in [(4100, "train"), (4107, "loader")] {
            writer.fact(Fact::Thread(Thread { process, tid, name: name.into() }));
        }
        writer.fact(Fact::Caller { path: "/home/ada/train".into() });
        writer.fact(Fact::Library { process, library: Library::Hip, path: "/opt/rocm/lib/libamdhip64.so.7".into() });
        writer.fact(Fact::Version { process, library: Library::Hip, version: "7.2".into() });
        writer.fact(Fact::Environment { process, variables: [("HIP_VISIBLE_DEVICES".into(), "3".into())].into() });
        let (name, target, pci) = ("Test GPU".into(), "gfx1100".into(), "0000:03:00.0".into());
        let devices = vec![Device { name, target, memory: 24 << 30, compute_units: 96, pci, large_bar: false }];
        writer.fact(Fact::Devices { process, devices });
        let (inputs, outputs) = Default::default();
        Self { writer, now_ns: 1000, thread: 0, depth: 0, caller: CallerId(0), inputs, outputs, kernels: 0, nodes: 0 }
    }

    /// Each parameter takes one word of `args`, and a `dim3` two.
    pub fn enter(&mut self, name: &str, args: &[u64]) -> Seq {
        let function = Model::builtin().function_named(name).expect(name);
        let mut args = bytes(args);
        args.resize(Model::builtin()[function].args_size, 0);
        self.now_ns += 300;
        let (thread, caller, inputs) = (ThreadId(self.thread), self.caller, self.inputs.blocks());
        let entry = Entry { function, thread, depth: self.depth, caller, start_ns: self.now_ns, args: &args, inputs };
        let seq = self.writer.enter(&entry).unwrap();
        self.inputs.clear();
        seq
    }

    pub fn leave(&mut self, seq: Seq, after_ns: u64, status: u32) -> Seq {
        self.now_ns += after_ns;
        let exit = Exit { end_ns: self.now_ns, result: &status.to_le_bytes(), outputs: self.outputs.blocks() };
        self.writer.leave(seq, &exit);
        self.outputs.clear();
        seq
    }

    pub fn call(&mut self, name: &str, args: &[u64], duration_ns: u64) -> Seq {
        let seq = self.enter(name, args);
        self.leave(seq, duration_ns, 0)
    }

    pub fn fail(&mut self, name: &str, args: &[u64], status: u32) -> Seq {
        let seq = self.enter(name, args);
        self.leave(seq, 2000, status)
    }

    /// A call that writes `value` to [`OUT`], which is among its arguments.
    pub fn create(&mut self, name: &str, args: &[u64], value: u64) -> u64 {
        self.outputs.push(OUT, Content::Pointee(&value.to_le_bytes()));
        self.call(name, args, 9000);
        value
    }

    /// Declares a kernel that takes a pointer, a float and an int, and returns its host stub.
    pub fn kernel(&mut self, symbol: &str) -> u64 {
        let arg = |offset, size, kind: &str| KernelArg { name: None, offset, size, kind: kind.into() };
        let args = Some(vec![arg(0, 8, "global_buffer"), arg(8, 4, "by_value"), arg(12, 4, "by_value")]);
        let symbol = Symbol { code: CodeId(0), name: symbol.into(), kind: SymbolKind::Kernel { args } };
        self.writer.fact(Fact::Symbol { id: SymbolId(self.kernels), symbol });
        self.kernels += 1;
        FIRST_STUB + u64::from(self.kernels - 1)
    }

    /// Gives the next call a kernel, with its arguments at [`IN`].
    pub fn pass_kernel(&mut self, stub: u64, pointer: u64) {
        self.inputs.push(stub, Content::Symbol(SymbolId((stub - FIRST_STUB) as u32)));
        self.inputs.push(IN, Content::KernelArgs(&bytes(&[pointer, u64::from(0.5f32.to_bits()) | 1024 << 32])));
    }

    pub fn launch(&mut self, stub: u64, pointer: u64, stream: u64) -> Seq {
        self.pass_kernel(stub, pointer);
        self.call("hipLaunchKernel", &[stub, 4 | 1 << 32, 1, 256 | 1 << 32, 1, IN, 0, stream], 6000)
    }

    /// The device ran some of a call's work. Returns when it had finished.
    pub fn ran(&mut self, seq: Seq, node: Option<u32>, kind: SpanKind, start_ns: u64, duration_ns: u64) -> u64 {
        let end_ns = start_ns + duration_ns;
        self.writer.span(DeviceSpan { seq, node, kind, device: 0, start_ns, end_ns }).unwrap();
        end_ns
    }

    /// Gives the next call a `hipKernelNodeParams` at [`PARAMS`].
    pub fn pass_node_params(&mut self, stub: u64, pointer: u64, blocks: u64) {
        self.pass_kernel(stub, pointer);
        self.inputs.push(PARAMS, Content::Pointee(&bytes(&[256 | 1 << 32, 1, 0, stub, blocks | 1 << 32, 1, IN, 0])));
    }

    /// Calls one of the functions that add a node, whose last arguments are `rest`. Returns the node.
    pub fn add_node(&mut self, name: &str, graph: u64, after: &[u64], rest: &[u64]) -> u64 {
        self.nodes += 1;
        self.inputs.push(HOST, Content::Pointee(&bytes(after)));
        self.create(name, &[&[OUT, graph, HOST, after.len() as u64], rest].concat(), FIRST_NODE + self.nodes)
    }

    pub fn kernel_node(&mut self, graph: u64, after: &[u64], stub: u64, pointer: u64) -> u64 {
        self.pass_node_params(stub, pointer, 4);
        self.add_node("hipGraphAddKernelNode", graph, after, &[PARAMS])
    }

    /// Calls a function of roctx's whose one parameter is a message.
    pub fn label(&mut self, name: &str, message: &str, result: u64) -> Seq {
        self.inputs.push(IN, Content::Pointee(message.as_bytes()));
        let seq = self.enter(name, &[IN]);
        self.returns(seq, name, result)
    }

    /// Ends a call whose result is no status.
    pub fn returns(&mut self, seq: Seq, name: &str, result: u64) -> Seq {
        let size = Model::builtin()[Model::builtin().function_named(name).expect(name)].result.size;
        self.now_ns += 100;
        self.writer.leave(
            seq,
            &Exit { end_ns: self.now_ns, result: &result.to_le_bytes()[..size], outputs: Blocks::default() },
        );
        seq
    }

    pub fn end(mut self, outcome: Outcome) {
        self.writer.fact(Fact::End(End { time_ns: self.now_ns + 5000, outcome }));
        self.writer.flush().unwrap();
    }
}

/// Calls that many scripts make.
impl Script {
    pub fn malloc(&mut self, address: u64, size: u64) -> u64 {
        self.create("hipMalloc", &[OUT, size], address)
    }

    pub fn free(&mut self, address: u64) {
        self.call("hipFree", &[address], 100);
    }

    pub fn stream(&mut self, handle: u64, flags: u64) -> u64 {
        self.create("hipStreamCreateWithFlags", &[OUT, flags], handle)
    }

    pub fn capture(&mut self, stream: u64, work: impl FnOnce(&mut Self)) -> u64 {
        self.call("hipStreamBeginCapture", &[stream], 100);
        work(self);
        self.create("hipStreamEndCapture", &[stream, OUT], 0xc000)
    }

    pub fn root_of(&mut self, graph: u64) -> u64 {
        self.create("hipGraphGetRootNodes", &[graph, OUT, IN], 0xc100)
    }

    pub fn launch_graph(&mut self, graph: u64, stream: u64) {
        let exec = self.create("hipGraphInstantiate", &[OUT, graph], 0xd000);
        self.call("hipGraphLaunch", &[exec, stream], 100);
    }

    /// An executable graph of one kernel.
    pub fn graph(&mut self, kernel: u64, pointer: u64, handle: u64) -> u64 {
        let graph = self.create("hipGraphCreate", &[OUT, 0], 0xc000);
        self.kernel_node(graph, &[], kernel, pointer);
        self.create("hipGraphInstantiate", &[OUT, graph], handle);
        self.call("hipGraphDestroy", &[graph], 100);
        handle
    }
}
