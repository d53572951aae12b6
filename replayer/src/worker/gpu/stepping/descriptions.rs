//! Keeps the calls that described graph nodes, and tells which kernels a call runs with which arguments.

use super::pace::Hold;
use crate::worker::gpu::engine::Engine;
use crate::worker::gpu::engine::issued::Issued;
use crate::worker::lookup::Launch;
use hiptape_formats::api::{Action, NodeTarget, Purpose};
use hiptape_formats::ids::{FunctionId, Seq};
use hiptape_formats::rewrite::Draft;
use hiptape_formats::trace::{Call, Content};
use hiptape_state::{Destination, Graph};
use rustc_hash::FxHashMap;
use rustc_hash::FxHashSet;

/// Fewer descriptions than this are not worth sorting out.
const MIN_SWEEP: usize = 4096;

impl Launch {
    pub fn of(call: &Call, kernel: u64) -> Self {
        let mut args = Vec::new();
        for block in call.inputs.iter() {
            if let Content::KernelArgs(bytes) = block.content {
                args.extend_from_slice(bytes);
            }
        }
        Self { kernel: call.inputs.symbol(kernel), args }
    }
}

/// What a call runs, or one node of a graph that it launches.
#[derive(Default)]
pub struct Work {
    pub seq: Seq,
    pub described_by: Seq,
    pub node: Option<u32>,
    pub launches: Vec<Launch>,
    /// Its copies and fills.
    pub moves: Vec<Action>,
    pub is_whole_graph: bool,
    pub hold: Hold,
}

pub struct Description {
    pub call: Draft,
    /// In our own model.
    pub function: FunctionId,
    pub was_captured: bool,
}

#[derive(Default)]
pub struct Descriptions {
    by_seq: FxHashMap<Seq, Description>,
    graphs: FxHashSet<u64>,
    open_captures: usize,
    kept_by_last_sweep: usize,
    /// What `hipSetupArgument` has given for each thread's next launch.
    set_up: FxHashMap<hiptape_formats::ids::ThreadId, Vec<u8>>,
}

impl Descriptions {
    pub fn get(&self, seq: Seq) -> Option<&Description> {
        self.by_seq.get(&seq)
    }

    pub fn observe(&mut self, engine: &Engine, issued: &Issued) {
        let call = issued.entry.call();
        if issued.steps.is_empty() && issued.function.is(Purpose::AddsArgument) {
            self.set_up.entry(call.thread).or_default().extend(Launch::of(&call, 0).args);
        }
        for step in &issued.steps {
            match step.action {
                Action::ConfiguresLaunch => _ = self.set_up.remove(&call.thread),
                Action::BeginsCapture { .. } => self.open_captures += 1,
                Action::EndsCapture { graph } => {
                    self.open_captures = self.open_captures.saturating_sub(1);
                    self.graphs.insert(graph);
                }
                Action::Node(NodeTarget::Added { graph, .. })
                | Action::Clones { clone: graph, .. }
                | Action::Instantiates { exec: graph, .. } => _ = self.graphs.insert(graph),
                Action::LaunchesGraph { .. } => self.sweep(engine),
                _ => {}
            }
        }
        if let Some((step, function)) = issued.steps.iter().find(|step| !step.runs()).zip(issued.entry.id) {
            let was_captured = matches!(step.destination, Destination::Capture(_));
            self.by_seq.insert(call.seq, Description { call: call.into(), function, was_captured });
        }
    }

    /// Drops what no graph refers to any more: a program can capture anew for every step.
    fn sweep(&mut self, engine: &Engine) {
        if self.open_captures == 0 && self.by_seq.len() > MIN_SWEEP.max(2 * self.kept_by_last_sweep) {
            let (graphs, mut used) = (&engine.follower.state.graphs, FxHashSet::default());
            self.graphs.retain(|&handle| graphs.get(handle).is_some());
            let alive = self.graphs.iter().filter_map(|&handle| graphs.get(handle)).map(|graph| &**graph);
            Graph::for_each_once(alive, |_| true, |node| _ = used.insert(node.set_by));
            self.by_seq.retain(|seq, _| used.contains(seq));
            self.kept_by_last_sweep = self.by_seq.len();
        }
    }

    /// All that a call runs.
    pub fn work(&self, engine: &Engine, issued: &Issued) -> Work {
        let call = issued.entry.call();
        let mut work = Work { seq: call.seq, described_by: call.seq, ..Work::default() };
        for step in &issued.steps {
            work.is_whole_graph |= matches!(step.action, Action::LaunchesGraph { .. });
            engine.follower.for_each_running(step, &call, &mut |action, described_by| {
                work.hold = work.hold.max(Hold::of(&action));
                work.moves.extend(matches!(action, Action::Copies(_) | Action::Fills(_)).then_some(action));
                if let Action::Launches { kernel } = action {
                    let description = self.get(described_by).map_or(call, |description| description.call.view());
                    let mut launch = Launch::of(&description, kernel);
                    launch.args.extend(
                        self.set_up
                            .get(&call.thread)
                            .filter(|_| issued.function.traits.as_configured)
                            .into_iter()
                            .flatten(),
                    );
                    work.launches.push(launch);
                }
            });
        }
        work
    }
}
