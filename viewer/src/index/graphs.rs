//! Which graphs a trace holds. Only where to find each is kept: its diagram is made on demand.

use crate::filter::Filter;
use crate::follow::{Ending, Seen};
use hiptape_formats::api::{Action, NodeTarget};
use hiptape_formats::ids::{ProcessId, Seq};
use rustc_hash::FxHashMap;

/// A program that updates a graph before each launch has no end of versions.
const MAX_ENTRIES: usize = 10_000;

/// A graph as one call left it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct GraphAt {
    pub handle: u64,
    pub seq: Seq,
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
    /// An executable or a parent graph shows the same nodes.
    copied: bool,
    passes_filter: bool,
}

impl GraphEntry {
    pub fn title(&self) -> String {
        match (&self.origin, self.version) {
            (Some(origin), 0) => format!("{} of {origin}", self.name),
            (_, 0) => self.name.clone(),
            (_, version) => format!("{}, update {version}", self.name),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Graphs {
    entries: Vec<GraphEntry>,
    alive: FxHashMap<(ProcessId, u64), usize>,
    pub is_cut: bool,
}

impl Graphs {
    pub fn iter(&self) -> impl Iterator<Item = &GraphEntry> {
        self.entries.iter().filter(|entry| !entry.copied && entry.passes_filter)
    }

    pub(super) fn add(&mut self, seen: &Seen, filter: &Filter) {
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
                    self.alive.remove(&(seen.process_id, graph));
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
            if let Some(entry) = touched {
                entry.at.seq = seen.call.seq;
                entry.nodes = seen.process.state.graphs.get(entry.at.handle).map_or(0, |graph| graph.nodes.len());
                entry.passes_filter |= filter.passes_either(seen);
            }
        }
    }

    fn entry(&mut self, seen: &Seen, handle: u64) -> Option<&mut GraphEntry> {
        self.alive.get(&(seen.process_id, handle)).map(|&index| &mut self.entries[index])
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
                GraphEntry {
                    process,
                    name: named(if is_exec { ("hipGraphExec_t", "exec") } else { ("hipGraph_t", "graph") })?,
                    origin: None,
                    version: 0,
                    nodes: 0,
                    launches: 0,
                    since: seq,
                    at: GraphAt { handle, seq },
                    previous: None,
                    copied: false,
                    passes_filter: false,
                }
            }
        };
        if self.entries.len() == MAX_ENTRIES {
            self.is_cut = true;
            self.alive.remove(&(process, handle));
            return None;
        }
        self.alive.insert((process, handle), self.entries.len());
        self.entries.push(new);
        self.entries.last_mut()
    }
}
