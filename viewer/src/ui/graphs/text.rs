//! What the graphs screen says of a graph, and of the selected node.

use super::picture::Picture;
use crate::diagram::Node;
use crate::index::graphs::{GraphAt, GraphEntry};
use crate::ui::canvas::wrap;
use hiptape_analysis::phrase::{Phrase, Tone};
use hiptape_analysis::units;

pub fn summary(entry: &GraphEntry, picture: &Picture, at: GraphAt) -> Phrase {
    let nodes = &picture.diagram.nodes;
    let tensors = nodes.iter().filter(|node| node.is_tensor).count();
    let mut line = Phrase::from(units::counted((nodes.len() - tensors) as u64, "node"));
    line.push(
        Tone::Plain,
        if tensors > 0 { format!(", {}", units::counted(tensors as u64, "tensor")) } else { "".into() },
    );
    let times = || nodes.iter().filter_map(|node| node.ran_ns.as_ref());
    if let Some((start, end)) = times().map(|ran| ran.start).min().zip(times().map(|ran| ran.end).max()) {
        let critical =
            picture.critical_path.iter().filter_map(|&node| nodes[node].duration_ns()).fold(0, u64::saturating_add);
        line.push(Tone::Faint, format!(" · #{} took ", at.seq));
        line = line.and(Tone::Number, units::duration(end - start)).and(Tone::Faint, " · critical path ");
        line.push(Tone::Number, units::duration(critical));
    } else if let Some(remark) = &picture.diagram.remark {
        line = line.and(Tone::Faint, " · ").then(remark.clone());
    } else if entry.launches == 0 {
        line.push(Tone::Faint, format!(" · never {}", entry.launched()));
    } else {
        line.push(Tone::Faint, " · no device times");
    }
    let lacks_time =
        |node: &&Node| node.runs_on_device && !node.disabled && node.ran_ns.is_none() && times().next().is_some();
    let counts = [
        (nodes.iter().filter(lacks_time).count(), "untimed"),
        (nodes.iter().filter(|node| !node.was.is_empty()).count(), "changed"),
        (picture.layouts[0].undrawn_edges, "edges not drawn"),
    ];
    for (count, what) in counts.into_iter().filter(|(count, _)| *count > 0) {
        line = line.and(Tone::Faint, " · ").and(Tone::Warning, format!("{count} {what}"));
    }
    line
}

pub fn node_lines(picture: &Picture, index: usize, width: i64) -> Vec<Phrase> {
    let nodes = &picture.diagram.nodes;
    let node = &nodes[index];
    let names = |others: &[usize]| {
        let names: Vec<_> = others.iter().take(4).map(|&other| nodes[other].name.as_str()).collect();
        let more = if others.len() > 4 { format!(" and {} more", others.len() - 4) } else { String::new() };
        (!others.is_empty()).then(|| Phrase::from(names.join(", ") + &more))
    };
    let unknown = node.runs_on_device.then(|| Phrase::of(Tone::Faint, "unknown"));
    let time = node.ran_ns.as_ref().map(|ran| {
        let first = nodes.iter().filter_map(|node| Some(node.ran_ns.as_ref()?.start)).min().unwrap_or(0);
        Phrase::of(Tone::Number, units::duration(ran.end - ran.start))
            .and(Tone::Faint, format!(" at +{}", units::duration(ran.start - first)))
    });
    let changes = node.was.iter().map(|(label, old)| {
        let new = node
            .facts
            .iter()
            .find(|(other, _)| other == label)
            .map(|(_, new)| Phrase::from(", now ").then(new.clone()));
        (label.as_str(), Some(Phrase::of(Tone::Warning, "was ").then(old.clone()).then(new.unwrap_or_default())))
    });
    let unchanged = node.facts.iter().filter(|(label, _)| node.was.iter().all(|(other, _)| other != label));
    let facts = changes
        .chain([("time", time.or(unknown))])
        .chain(unchanged.map(|(label, value)| (label.as_str(), Some(value.clone()))));
    let set_by = node.call.map(|seq| format!("#{seq}").into());
    let facts =
        facts.chain([("after", names(&node.after)), ("before", names(&picture.successors[index])), ("set by", set_by)]);
    let indent = node.facts.iter().map(|(label, _)| label.len()).fold(7, usize::max).min(12);
    let line = |(label, value): (&str, Option<Phrase>)| {
        Some(Phrase::of(Tone::Faint, format!("{label:indent$} ")).then(value?))
    };
    facts.filter_map(line).flat_map(|line| wrap(&line, width, indent + 1)).collect()
}
