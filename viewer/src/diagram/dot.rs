//! The trace's graphs for Graphviz, each as a cluster.

use super::{Diagram, every};
use crate::index::Snapshot;
use anyhow::Result;
use hiptape_analysis::filter::Filter;
use hiptape_analysis::source::Source;
use hiptape_analysis::units;
use hiptape_formats::text::printable;
use std::collections::BTreeMap;
use std::io::{self, Write};

/// Graphviz refuses a string of more than 16 KiB.
const MAX_LINE: usize = 200;

/// Graphviz reads escapes and HTML entities in a label.
fn label(lines: &[&str]) -> String {
    let escape = |line: &&str| {
        let line = printable(&line[..line.floor_char_boundary(MAX_LINE)]);
        line.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;")
    };
    format!("label=\"{}\"", lines.iter().filter(|line| !line.is_empty()).map(escape).collect::<Vec<_>>().join("\\n"))
}

pub fn write(out: &mut dyn Write, source: Source, filter: Filter) -> Result<Option<String>> {
    let snapshot = Snapshot::whole(source, filter);
    let graphs = &snapshot.index.graphs;
    writeln!(out, "digraph hiptape {{\nnode [shape=box, style=rounded]")?;
    // A graph that is still launched at the end is complete only then, and keeps its place all the same.
    let (entries, mut early, mut next) = (Vec::from_iter(graphs.iter()), BTreeMap::new(), 0);
    every::visit(&snapshot, &entries, |index, diagram| {
        cluster(early.entry(index).or_insert_with(Vec::new), &format!("g{index}"), &entries[index].title(), diagram)?;
        while let Some(text) = early.remove(&next) {
            out.write_all(&text)?;
            next += 1;
        }
        Ok(())
    })?;
    early.values().try_for_each(|text| out.write_all(text))?;
    writeln!(out, "}}")?;
    Ok(snapshot.shortfall().or_else(|| match graphs.iter().count() {
        0 if snapshot.filter.is_empty() => Some("the trace holds no graphs".into()),
        0 => Some("no graph passes the filter".into()),
        count => graphs.is_cut.then(|| format!("only the first {count} graphs were exported")),
    }))
}

fn cluster(out: &mut dyn Write, id: &str, title: &str, diagram: &Diagram) -> io::Result<()> {
    writeln!(out, "subgraph cluster_{id} {{\n{}", label(&[title]))?;
    let mut is_critical = vec![false; diagram.nodes.len()];
    diagram.critical_path().into_iter().for_each(|index| is_critical[index] = true);
    for (index, node) in diagram.nodes.iter().enumerate() {
        let time = node.duration_ns().map(units::duration).unwrap_or_default();
        let changed = if node.was.is_empty() { "" } else { "changed" };
        let (shape, line) = (node.shape.as_deref().unwrap_or_default(), node.line().unwrap_or_default());
        let text = label(&[&node.kind, &node.name, shape, &line, &time, changed]);
        let width = if is_critical[index] { ", penwidth=3" } else { "" };
        let style = match node.disabled {
            true => ", style=\"rounded,dashed\"",
            false if node.is_tensor => ", style=solid",
            false => "",
        };
        writeln!(out, "{id}_{index} [{text}{width}{style}]")?;
        node.after.iter().try_for_each(|before| writeln!(out, "{id}_{before} -> {id}_{index}"))?;
        if let Some(child) = node.child.as_ref().filter(|child| !child.nodes.is_empty()) {
            cluster(out, &format!("{id}_{index}"), "child graph", child)?;
            writeln!(out, "{id}_{index} -> {id}_{index}_0 [style=dotted, arrowhead=none]")?;
        }
    }
    writeln!(out, "}}")
}
