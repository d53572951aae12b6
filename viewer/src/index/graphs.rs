//! Which graphs a trace holds. Only where to find each is kept: its diagram is made on demand.

use hiptape_analysis::filter::Filter;
use hiptape_analysis::follow::{Ending, Seen};
use hiptape_analysis::operations::{Defined, Use};
use hiptape_formats::api::{Action, NodeTarget};
use hiptape_formats::ids::{ProcessId, Seq};
use rustc_hash::FxHashMap;

/// A program that updates a graph before each launch has no end of versions.
const MAX_ENTRIES: usize = 10_000;
const MAX_NAME: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum GraphId {
    /// The handle of a graph or an executable.
    Hip(u64),
    /// The call that defined an operation graph.
    Operations(Seq),
}

/// A graph as one call left it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct GraphAt {
    pub graph: GraphId,
    pub seq: Seq,
}

impl GraphAt {
    /// The graph that a call launches, executes or completes.
    pub fn of(seen: &Seen) -> Option<Self> {
        let hip = seen.steps.iter().find_map(|step| match step.action {
            Action::LaunchesGraph { exec: handle }
            | Action::Instantiates { exec: handle, .. }
            | Action::Updates { exec: handle, .. }
            | Action::EndsCapture { graph: handle } => Some(GraphId::Hip(handle)),
            _ => None,
        });
        let operations = || Some(GraphId::Operations(seen.process.operations.used_by(seen.call.seq)?.defined().by));
        Some(Self { graph: hip.or_else(operations)?, seq: seen.call.seq })
    }
}

/// A graph, or one version of an executable graph.
#[derive(Clone, Debug, PartialEq)]
pub struct GraphEntry {
    pub process: ProcessId,
    pub name: String,
    /// The graph that an executable was made from.
    pub origin: Option<String>,
    /// Counts the times that an executable was changed and then launched.
    pub version: u32,
    pub nodes: usize,
    pub launches: u64,
    pub since: Seq,
    /// At its last launch or change.
    pub at: GraphAt,
    pub previous: Option<GraphAt>,
    /// An edit before then that has no known place, and may have been of this graph.
    unplaced_edit: Option<Seq>,
    /// An executable or a parent graph shows the same nodes.
    copied: bool,
    passes_filter: bool,
}

impl GraphEntry {
    fn new(process: ProcessId, name: String, at: GraphAt) -> Self {
        Self {
            process,
            name,
            origin: None,
            version: 0,
            nodes: 0,
            launches: 0,
            since: at.seq,
            at,
            previous: None,
            unplaced_edit: None,
            copied: false,
            passes_filter: false,
        }
    }

    /// What a run of it is called.
    pub fn launched(&self) -> &'static str {
        if matches!(self.at.graph, GraphId::Hip(_)) { "launched" } else { "executed" }
    }

    pub fn title(&self) -> String {
        let title = match (&self.origin, self.version) {
            (Some(origin), 0) => format!("{} of {origin}", self.name),
            (_, 0) => self.name.clone(),
            (_, version) => format!("{}, update {version}", self.name),
        };
        self.unplaced_edit.map_or(title.clone(), |seq| format!("{title} (may lack the edit of call {seq})"))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Graphs {
    entries: Vec<GraphEntry>,
    alive: FxHashMap<(ProcessId, GraphId), usize>,
    operation_graphs: u32,
    pub is_cut: bool,
}

impl Graphs {
    pub fn iter(&self) -> impl Iterator<Item = &GraphEntry> {
        self.entries.iter().filter(|entry| !entry.copied && entry.passes_filter)
    }

    pub(super) fn add(&mut self, seen: &Seen, filter: &Filter) {
        if let Some(used) = seen.process.operations.used_by(seen.call.seq) {
            self.add_operations(seen, used, filter);
        }
        for step in seen.steps.iter().filter(|_| seen.ending == Ending::Succeeded) {
            let owner = |node| seen.process.state.graphs.locate(node).map_or(0, |(graph, _)| graph);
            let touched = match step.action {
                Action::LaunchesGraph { exec } if step.runs() => {
                    self.entry(seen, exec).into_iter().for_each(|entry| entry.launches += 1);
                    self.entry(seen, exec)
                }
                Action::Instantiates { exec, graph } | Action::Updates { exec, graph } => {
                    let origin = self.mark_copied(seen, graph);
                    if let Some(entry) = self.changed(seen, exec) {
                        entry.origin = origin;
                    }
                    self.entry(seen, exec)
                }
                Action::Embeds { graph } => {
                    self.mark_copied(seen, graph);
                    None
                }
                Action::DestroysGraph { graph } => {
                    self.alive.remove(&(seen.process_id, GraphId::Hip(graph)));
                    None
                }
                Action::Node(NodeTarget::Changed { node, exec: 0 }) => self.changed(seen, owner(node)),
                Action::Node(NodeTarget::Changed { exec: graph, .. } | NodeTarget::Added { graph, .. })
                | Action::EnablesNode { exec: graph, .. }
                | Action::EndsCapture { graph }
                | Action::Clones { clone: graph, .. }
                | Action::AddsEdges { graph, .. }
                | Action::RemovesEdges { graph, .. } => self.changed(seen, graph),
                _ => None,
            };
            if let Some(entry) = touched
                && let GraphId::Hip(handle) = entry.at.graph
            {
                entry.at.seq = seen.call.seq;
                entry.unplaced_edit = seen.process.state.graphs.lost_track_at();
                entry.nodes = seen.process.state.graphs.get(handle).map_or(0, |graph| graph.nodes.len());
                entry.passes_filter |= filter.passes_either(seen);
            }
        }
    }

    fn add_operations(&mut self, seen: &Seen, used: &Use, filter: &Filter) {
        let (Defined { graph, kind, by }, seq) = (used.defined().as_ref(), seen.call.seq);
        let at = GraphAt { graph: GraphId::Operations(*by), seq };
        if let Use::Defines(_) = used {
            self.operation_graphs += 1;
            let (number, graph) = (self.operation_graphs, graph.as_ref().ok());
            let name = match graph.map_or("", |graph| &graph.name[..graph.name.floor_char_boundary(MAX_NAME)]) {
                "" => format!("{kind} {number}"),
                name => format!("{name}, {kind} {number}"),
            };
            let nodes = graph.map_or(0, |graph| graph.nodes.len());
            self.push(GraphEntry { nodes, ..GraphEntry::new(seen.process_id, name, at) });
        }
        if let Some(entry) = self.alive.get(&(seen.process_id, at.graph)).map(|&index| &mut self.entries[index]) {
            entry.at = at;
            entry.launches += u64::from(matches!(used, Use::Executes(_)));
            entry.passes_filter |= filter.passes_either(seen);
        }
    }

    fn entry(&mut self, seen: &Seen, handle: u64) -> Option<&mut GraphEntry> {
        self.alive.get(&(seen.process_id, GraphId::Hip(handle))).map(|&index| &mut self.entries[index])
    }

    fn mark_copied(&mut self, seen: &Seen, graph: u64) -> Option<String> {
        let entry = self.entry(seen, graph)?;
        entry.copied = true;
        Some(entry.name.clone())
    }

    /// The entry that a change goes into: a new version if the last one has run.
    fn changed(&mut self, seen: &Seen, handle: u64) -> Option<&mut GraphEntry> {
        let (process, seq) = (seen.process_id, seen.call.seq);
        let new = match self.entry(seen, handle) {
            Some(old) if old.launches == 0 => {
                old.copied = false;
                return self.entry(seen, handle);
            }
            Some(old) => {
                let (version, previous) = (old.version + 1, Some(old.at));
                GraphEntry { version, previous, launches: 0, since: seq, passes_filter: false, ..old.clone() }
            }
            None => {
                let named = |(ty, prefix)| Some(format!("{prefix}{}", seen.process.number(seen.model(), ty, handle)?));
                let is_exec = seen.steps.iter().any(|step| matches!(step.action, Action::Instantiates { .. }));
                let name = named(if is_exec { ("hipGraphExec_t", "exec") } else { ("hipGraph_t", "graph") })?;
                GraphEntry::new(process, name, GraphAt { graph: GraphId::Hip(handle), seq })
            }
        };
        self.push(new)
    }

    fn push(&mut self, entry: GraphEntry) -> Option<&mut GraphEntry> {
        let key = (entry.process, entry.at.graph);
        if self.entries.len() == MAX_ENTRIES {
            self.is_cut = true;
            self.alive.remove(&key);
            return None;
        }
        self.alive.insert(key, self.entries.len());
        self.entries.push(entry);
        self.entries.last_mut()
    }
}
