//! The diagram of an operation graph. Tensors in memory are nodes, and a virtual one is the shape of the node that makes it.

use super::nodes::{Diagram, Node};
use crate::index::inside::Stretch;
use crate::index::{Progress, Snapshot};
use hiptape_analysis::follow::Seen;
use hiptape_analysis::operations::text::{Labels, nature, shape};
use hiptape_analysis::operations::{Defined, Use};
use hiptape_analysis::phrase::{Phrase, Tone};
use hiptape_formats::ids::Seq;
use hiptape_formats::operations::{self, Graph, Port, list};
use rustc_hash::FxHashMap;

/// Of the graph that a call defines or executes.
pub fn read(snapshot: &Snapshot, seq: Seq, progress: &Progress) -> Diagram {
    let read = |seen: &Seen| {
        let executes = matches!(seen.process.operations.used_by(seq), Some(Use::Executes(_)));
        (of(seen), executes.then(|| Stretch::of_call(seen)))
    };
    let (diagram, stretch) = snapshot.read_call(seq, progress, read).unwrap_or_default();
    // An engine may fuse or split nodes, so its kernels are not any one node's.
    let work = stretch.and_then(|stretch| snapshot.work_inside(stretch, progress));
    Diagram { remark: work.map(|work| Phrase::of(Tone::Faint, format!("#{seq} ran ")).then(work.total())), ..diagram }
}

/// The same, without what it ran.
pub fn of(seen: &Seen) -> Diagram {
    let Some(used) = seen.process.operations.used_by(seen.call.seq) else { return Diagram::default() };
    let Defined { graph, by, .. } = used.defined().as_ref();
    let mut nodes = graph.as_ref().map_or_else(|problem| vec![undecoded(problem)], nodes_of);
    nodes.iter_mut().for_each(|node| node.call = Some(*by));
    Diagram { nodes, remark: None }
}

fn undecoded(problem: &str) -> Node {
    let facts = vec![("problem".into(), Phrase::of(Tone::Error, problem))];
    Node { kind: "graph".into(), name: "not decoded".into(), facts, ..Node::default() }
}

fn nodes_of(graph: &Graph) -> Vec<Node> {
    let labels = Labels::of(graph);
    let mut nodes: Vec<Node> = graph.nodes.iter().map(|node| operation(node, graph, &labels)).collect();
    let written =
        graph.nodes.iter().zip(0..).flat_map(|(node, index)| node.outputs.iter().map(move |port| (port.uid, index)));
    let mut sources: FxHashMap<i64, usize> = written.collect();
    for (index, node) in graph.nodes.iter().enumerate() {
        let source_of = |port: &Port| {
            *sources.entry(port.uid).or_insert_with(|| {
                nodes.push(tensor("input", port.uid, graph, &labels));
                nodes.len() - 1
            })
        };
        let mut after: Vec<usize> = node.inputs.iter().map(source_of).filter(|&before| before != index).collect();
        after.sort_unstable();
        after.dedup();
        nodes[index].after = after;
        let is_kept = |port: &&Port| graph.tensor(port.uid).is_none_or(|tensor| !tensor.is_virtual);
        let outputs = node.outputs.iter().filter(is_kept);
        nodes.extend(outputs.map(|port| Node { after: vec![index], ..tensor("output", port.uid, graph, &labels) }));
    }
    nodes
}

fn operation(node: &operations::Node, graph: &Graph, labels: &Labels) -> Node {
    let described = |port: &Port| {
        let tensor = graph.tensor(port.uid);
        let label = Some(labels.get(port.uid)).filter(|label| *label != port.role);
        let text = Phrase::of(Tone::Object, label.map(|label| label + " ").unwrap_or_default());
        let text = tensor.into_iter().fold(text, |text, tensor| text.and(Tone::Number, shape(tensor)));
        let nature = tensor.map_or(Some("not declared".into()), nature);
        (port.role.clone(), nature.into_iter().fold(text, |text, nature| text.and(Tone::Faint, format!(" {nature}"))))
    };
    let parameters = node.parameters.iter().map(|(name, value)| (name.clone(), Phrase::of(Tone::Constant, value)));
    // For these kinds, the mode is what the node does.
    let mode =
        node.parameter("mode").filter(|_| ["pointwise", "reduction", "activation"].contains(&node.kind.as_str()));
    let (kind, name) = match (mode, node.name.is_empty()) {
        (Some(mode), true) => (node.kind.clone(), mode.into()),
        (Some(mode), false) => (format!("{} {mode}", node.kind), node.name.clone()),
        (None, true) => ("operation".into(), node.kind.clone()),
        (None, false) => (node.kind.clone(), node.name.clone()),
    };
    Node {
        kind,
        name,
        shape: node.outputs.first().and_then(|port| graph.tensor(port.uid)).map(shape),
        facts: node.inputs.iter().chain(&node.outputs).map(described).chain(parameters).collect(),
        ..Node::default()
    }
}

fn tensor(kind: &str, uid: i64, graph: &Graph, labels: &Labels) -> Node {
    let tensor = graph.tensor(uid);
    let facts = [
        ("shape", Some(tensor.map_or("not declared".into(), shape))),
        ("strides", tensor.filter(|tensor| !tensor.strides.is_empty()).map(|tensor| list(&tensor.strides))),
        ("is", tensor.and_then(nature)),
        ("uid", Some(uid.to_string())),
    ];
    let facts = facts.into_iter().filter_map(|(label, text)| Some((label.into(), Phrase::of(Tone::Number, text?))));
    let (name, shape) = (labels.get(uid), tensor.map(shape));
    Node { kind: kind.into(), name, shape, is_tensor: true, facts: facts.collect(), ..Node::default() }
}
