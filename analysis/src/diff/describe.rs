//! Puts the place of a difference into words, for one of the two traces.

use super::call::Turn;
use super::token::{Identities, Token};
use crate::arguments::{Decoded, Shown, pointer};
use crate::follow::{Seen, Subject};
use crate::units::counted;
use hiptape_formats::api::Action;
use hiptape_formats::bytes::word;
use hiptape_formats::ids::{ProcessId, Seq, SymbolId};
use hiptape_formats::trace::Content;
use hiptape_formats::whereabouts::Whereabouts as Site;
use hiptape_state::pointers;
use rustc_hash::FxHashMap;
use std::collections::VecDeque;

/// How many of its thread's earlier calls are shown.
const CONTEXT: usize = 2;

/// A part of a call, or of its data.
#[derive(Clone, Debug, Default)]
pub struct Part {
    pub what: &'static str,
    /// The argument's path, or the allocation's name.
    pub name: Option<String>,
    pub value: String,
    pub bytes: Option<Bytes>,
    /// Which of a graph's kernels it is about.
    kernel: Option<String>,
}

/// A piece of a buffer.
#[derive(Clone, Debug)]
pub struct Bytes {
    /// Where the buffer starts in host memory, and the piece in the buffer.
    address: u64,
    pub offset: u64,
    pub bytes: Vec<u8>,
    pub words: Vec<Token>,
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(" ")
}

impl Part {
    pub fn of_call(seen: &Seen, way: &[Turn]) -> Self {
        let decoded = Decoded::of(seen);
        let (what, param) = match way.first() {
            Some(Turn::Argument(param)) => ("argument", param),
            Some(Turn::Output(param)) => ("output", param),
            Some(Turn::Result) => {
                return Self { what: "result", value: decoded.bare_outcome(), ..Self::default() };
            }
            _ => return Self { what: "call", value: decoded.name, ..Self::default() },
        };
        let mut name = param.to_string();
        let mut shown = decoded.args.iter().find(|(name, _)| name == param).map_or(&Shown::Null, |(_, value)| value);
        for turn in &way[1..] {
            let children = shown.children();
            let (step, child) = match *turn {
                Turn::Member(member) if !member.is_empty() => {
                    (format!(".{member}"), children.iter().find(|(name, _)| name == member))
                }
                Turn::Index(index) => (format!("[{index}]"), children.get(index)),
                _ => continue,
            };
            name += &step;
            shown = child.map_or(shown, |(_, child)| child);
        }
        Self { what, name: Some(name), value: shown.phrase().to_string(), ..Self::default() }
    }

    pub fn of_checksum(seen: &Seen, address: u64, hash: u64, kernel: Option<SymbolId>) -> Self {
        let name = pointer(seen.process, address, seen.call.start_ns).phrase().to_string();
        let kernel = kernel.map(|kernel| seen.source.signature(kernel).name.clone());
        Self { what: "checksum", name: Some(name), value: format!("{hash:016x}"), bytes: None, kernel }
    }

    pub fn of_output(seen: &Seen, kernel: Option<SymbolId>, buffer: &str, bytes: &[u8]) -> Self {
        let kernel = Some(Subject::Kernel(kernel).name(seen.source));
        Self { what: "kernel", name: Some(buffer.into()), value: hex(bytes), bytes: None, kernel }
    }

    pub fn of_length(what: &'static str, len: u64) -> Self {
        Self { what, value: counted(len, "byte"), ..Self::default() }
    }

    pub fn of_bytes(
        seen: &Seen,
        what: &'static str,
        known: &Identities,
        address: u64,
        offset: u64,
        piece: &[u8],
    ) -> Self {
        let words = piece.chunks(8).map(|bytes| known.word(seen.process, word(bytes), seen.call.start_ns)).collect();
        Self { what, bytes: Some(Bytes { address, offset, bytes: piece.into(), words }), ..Self::default() }
    }
}

#[derive(Clone, Debug)]
pub struct Line {
    pub seq: Seq,
    pub text: String,
}

/// A launch, by the names of its kernels.
#[derive(Clone, Debug)]
pub struct Launch {
    pub seq: Seq,
    pub kernel: String,
    pub site: Site,
}

#[derive(Clone, Debug)]
pub struct Whereabouts {
    pub function: String,
    pub thread: String,
    /// The calls that it follows on its thread, and then itself.
    pub lines: Vec<Line>,
    pub part: Part,
    /// The call's own kernel, or the last one that was handed the buffer that differs.
    pub launch: Option<Launch>,
    pub site: Site,
    /// Its arguments say what a kernel or a fill computes.
    pub shapes_work: bool,
    /// The call that described the graph's node that it is about.
    pub node: Option<Seq>,
}

impl Whereabouts {
    /// A node has the line that captured it, and the ranges of its graph's launch.
    pub fn in_node(mut self, node: Seq, site: Option<Site>) -> Self {
        if let Some(site) = site {
            (self.node, self.site) = (Some(node), Site { ranges: self.site.ranges, ..site });
        }
        self
    }
}

/// What the calls before a difference tell of it.
#[derive(Default)]
pub struct Trail {
    lines: VecDeque<Line>,
    /// By the host address that a copy wrote to: the allocation that it read, with its last launch by then.
    fetched: FxHashMap<(ProcessId, u64), (String, Option<Launch>)>,
    /// By the start of an allocation.
    launches: FxHashMap<(ProcessId, u64), Launch>,
}

fn line(seen: &Seen) -> Line {
    let decoded = Decoded::of(seen);
    Line { seq: seen.call.seq, text: decoded.invocation().then(decoded.outcome()).to_string() }
}

fn launch(seen: &Seen) -> Option<Launch> {
    let kernels = seen.work.iter().filter(|work| matches!(work.subject, Subject::Kernel(_)));
    let names: Vec<_> = kernels.map(|work| work.subject.name(seen.source)).collect();
    let kernel = match &names[..] {
        [] => return None,
        [first, .., last] if names.len() > 4 => {
            format!("one of a graph's {} kernels, from {first} to {last}", names.len())
        }
        _ => names.join(" or "),
    };
    Some(Launch { seq: seen.call.seq, kernel, site: seen.whereabouts() })
}

impl Trail {
    pub fn pass(&mut self, seen: &Seen, is_context: bool) {
        if is_context {
            self.lines.drain(..self.lines.len().saturating_sub(CONTEXT - 1));
            self.lines.push_back(line(seen));
        }
        let (process, allocations) = (seen.process_id, &seen.process.state.allocations);
        let start_of = |address| allocations.find(allocations.unalias(address)).map(|found| (process, found.address));
        for (block, launch) in seen.call.inputs.iter().filter_map(|block| match block.content {
            Content::KernelArgs(args) => Some((args, launch(seen)?)),
            _ => None,
        }) {
            let handed = pointers::packed(block).filter_map(|(_, address)| start_of(address));
            self.launches.extend(handed.map(|start| (start, launch.clone())));
        }
        for step in seen.steps {
            match step.action {
                Action::Copies(copy) if copy.dst.base != 0 && copy.src.base != 0 => {
                    let source = pointer(seen.process, copy.src.span().start, seen.call.start_ns).phrase().to_string();
                    let launch = start_of(copy.src.base).and_then(|start| self.launches.get(&start)).cloned();
                    self.fetched.insert((process, copy.dst.span().start), (source, launch.filter(|_| step.runs())));
                }
                // Its nodes' arguments are not at hand, and any of them may come after the launches so far.
                Action::LaunchesGraph { .. } => self.launches.clear(),
                _ => {}
            }
        }
    }

    pub fn place(&mut self, seen: &Seen, mut part: Part) -> Whereabouts {
        self.pass(seen, false);
        let mut launch = part
            .kernel
            .take()
            .map(|kernel| Launch { seq: seen.call.seq, kernel, site: seen.whereabouts() })
            .or_else(|| launch(seen));
        if let Some(&Bytes { address, .. }) = part.bytes.as_ref() {
            let key = (seen.process_id, address);
            let copy = self.fetched.get(&key).filter(|_| part.what == "read-back");
            let shared = seen.process.state.allocations.find(address).filter(|_| part.what != "read-back");
            part.name = copy.map(|(source, _)| source.clone()).or_else(|| shared.map(|shared| shared.to_string()));
            launch = match part.what {
                "upload" => None,
                "read-back" => copy.and_then(|(_, launch)| launch.clone()),
                _ => self.launches.get(&key).cloned(),
            };
        }
        let shapes = |action| matches!(action, Action::Launches { .. } | Action::ConfiguresLaunch | Action::Fills(_));
        let shapes_work = seen.steps.iter().any(|step| shapes(step.action));
        let lines = self.lines.drain(..).chain([line(seen)]).collect();
        let (function, thread) = (seen.function.name.clone(), seen.source.thread_label(seen.call.thread));
        Whereabouts { function, thread, lines, part, launch, site: seen.whereabouts(), shapes_work, node: None }
    }
}
