//! The diagram of a HIP graph, captured or built.

use super::nodes::{Diagram, LINE, Node};
use crate::index::{Progress, Snapshot};
use hiptape_analysis::arguments::{Decoded, Shown, pointer};
use hiptape_analysis::follow::{Numbered, Request, Seen, Subject, Work, union};
use hiptape_analysis::phrase::{Phrase, Tone};
use hiptape_analysis::tables::Names;
use hiptape_analysis::units;
use hiptape_formats::api::Action;
use hiptape_formats::ids::Seq;
use hiptape_state as state;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// Graphs that embed each other twice at each level multiply out to any size.
const MAX_CHILD_NODES: usize = 1 << 16;

type Facts = Vec<(String, Phrase)>;

/// By the call that set a node.
pub type Parameters = BTreeMap<Seq, Facts>;

/// As a call left it.
pub fn read(snapshot: &Snapshot, handle: u64, seq: Seq, progress: &Progress) -> Diagram {
    let names = &snapshot.totals.names;
    let (mut diagram, calls) =
        snapshot.read_call(seq, progress, |seen| outline(seen, handle, names)).unwrap_or_default();
    let mut parameters = Parameters::new();
    snapshot.read_calls(&calls, progress, |seen| _ = parameters.insert(seen.call.seq, parameters_of(seen)));
    add_parameters(&mut diagram, &parameters);
    diagram
}

/// Without its nodes' parameters, and with the calls that hold those.
pub fn outline(seen: &Seen, handle: u64, names: &Names) -> (Diagram, BTreeSet<Seq>) {
    let mut builder = Builder { seen, names, work: [].iter(), budget: MAX_CHILD_NODES, calls: BTreeSet::new() };
    let diagram = seen.process.state.graphs.get(handle).map(|graph| builder.diagram(graph, None));
    (diagram.unwrap_or_default(), builder.calls)
}

struct Builder<'a> {
    seen: &'a Seen<'a>,
    names: &'a Names,
    /// What is left of one outermost node's work, which lies in the order in which its children are visited here.
    work: std::slice::Iter<'a, Work>,
    budget: usize,
    calls: BTreeSet<Seq>,
}

impl Builder<'_> {
    /// `is_timed` is given for a child graph, and says whether device times can be tied to its nodes.
    fn diagram(&mut self, graph: &state::Graph, is_timed: Option<bool>) -> Diagram {
        let kept = || graph.nodes.iter().enumerate().filter(|(_, node)| !node.removed);
        let places: BTreeMap<usize, usize> = kept().zip(0..).map(|((index, _), place)| (index, place)).collect();
        let mut groups = self.seen.work.chunk_by(|a, b| a.node == b.node).peekable();
        let nodes = kept().map(|(index, node)| {
            let after = node
                .after
                .iter()
                .filter_map(|before| places.get(before))
                .copied()
                .collect::<BTreeSet<_>>()
                .into_iter()
                .collect();
            if let Some(is_timed) = is_timed {
                return Node { after, ..self.node(node, is_timed && !node.disabled) };
            }
            let work = groups.next_if(|work| work[0].node == Some(index as u32)).unwrap_or_default();
            self.work = work.iter();
            let is_known =
                work.iter().all(|work| !matches!(work.subject, Subject::Kernel(None) | Subject::UnknownCopy));
            let ran_ns = union(work.iter().filter_map(|work| work.ran_ns.clone()));
            Node { after, ran_ns, ..self.node(node, is_known && node.is_chain()) }
        });
        Diagram { nodes: nodes.collect(), remark: None }
    }

    fn node(&mut self, node: &state::Node, is_timed: bool) -> Node {
        self.calls.insert(node.set_by);
        let pieces =
            node.work.iter().filter(|action| is_timed && self.seen.process.subject_of(action).is_some()).count();
        let own = union(self.work.by_ref().take(pieces).filter_map(|work| work.ran_ns.clone()));
        let child = node.child.as_ref().filter(|child| child.nodes.len() <= self.budget).map(|child| {
            self.budget -= child.nodes.len();
            Arc::new(self.diagram(child, Some(is_timed)))
        });
        Node {
            ran_ns: own
                .or_else(|| union(child.iter().flat_map(|child| &child.nodes).filter_map(|node| node.ran_ns.clone()))),
            runs_on_device: node.work.iter().any(|action| self.seen.process.subject_of(action).is_some()),
            disabled: node.disabled,
            call: Some(node.set_by),
            child,
            ..self.described(node)
        }
    }

    fn described(&self, node: &state::Node) -> Node {
        let (seen, action) = (self.seen, node.work.first());
        let place = |address| pointer(seen.process, address, seen.call.start_ns).phrase();
        let event = |event| {
            seen.process.number(seen.model(), "hipEvent_t", event).map_or("event".into(), |n| format!("event{n}"))
        };
        let named = |kind: &str, name: String| Node { kind: kind.into(), name, ..Node::default() };
        let sized = |kind, name, bytes: u64, mut facts: Facts| {
            facts.push(("bytes".into(), Shown::Unsigned(bytes).phrase()));
            Node { shape: Some(units::size(bytes)), facts, ..named(kind, name) }
        };
        match (action, action.and_then(|action| seen.process.subject_of(action))) {
            _ if let all @ [first, ..] = seen.process.collectives.in_node(node.set_by) => {
                let what = |request: &Arc<Request>| Numbered { request: request.clone(), number: None }.what();
                Node {
                    facts: all.iter().map(|it| ("runs".into(), Phrase::of(Tone::Kernel, what(it)))).collect(),
                    ..named("kernel", first.collective.operation.name().into())
                }
            }
            (_, Some((subject @ Subject::Kernel(_), _))) => Node {
                facts: vec![("kernel".into(), Phrase::of(Tone::Kernel, subject.name(seen.source)))],
                ..named("kernel", self.names.of(subject, seen.source))
            },
            (Some(Action::Copies(copy)), Some((subject, bytes))) => {
                let facts = vec![("from".into(), place(copy.src.base)), ("to".into(), place(copy.dst.base))];
                sized("copy", subject.short_name(seen.source).replace("copy ", ""), bytes, facts)
            }
            (Some(Action::Fills(region)), _) => {
                sized("fill", place(region.base).to_string(), region.bytes(), vec![("to".into(), place(region.base))])
            }
            (Some(&Action::Allocates { address, size, .. }), _) => {
                sized("alloc", place(address).to_string(), size, Vec::new())
            }
            (Some(&Action::Frees { address }), _) => named("free", place(address).to_string()),
            (Some(Action::Embeds { .. } | Action::LaunchesGraph { .. }), _) => named(
                "child graph",
                units::counted(node.child.as_ref().map_or(0, |child| child.nodes.len() as u64), "node"),
            ),
            (Some(&Action::CallsHost { function }), _) => {
                Node { facts: vec![("function".into(), place(function))], ..named("host", "function".into()) }
            }
            (Some(&Action::RecordsEvent { event: handle }), _) => {
                Node { facts: vec![("event".into(), event(handle).into())], ..named("record", event(handle)) }
            }
            (Some(&Action::WaitsForEvent { event: handle }), _) => {
                Node { facts: vec![("event".into(), event(handle).into())], ..named("wait", event(handle)) }
            }
            (Some(Action::WaitsForValue(region)), _) => named("wait", place(region.base).to_string()),
            (Some(_), _) => named("other", "work".into()),
            (None, _) => named("empty", "no work".into()),
        }
    }
}

/// A launch's or a fill's parameters under the same names, whichever of HIP's many calls gave them.
pub fn parameters_of(seen: &Seen) -> Facts {
    const NAMES: [(&str, &[&str]); 4] = [
        ("grid", &["grid", "numblocks", "globalworksize"]),
        ("block", &["block", "localworksize"]),
        ("shared", &["sharedmem", "dynamicsmem"]),
        ("value", &["value"]),
    ];
    let all = Shown::Struct(Decoded::of(seen).args);
    let (mut pending, mut found, mut args) = (vec![(String::new(), &all)], NAMES.map(|_| Vec::new()), Vec::new());
    while let Some((name, value)) = pending.pop() {
        let name = name.to_lowercase();
        match (value, NAMES.iter().position(|(_, parts)| parts.iter().any(|part| name.contains(part)))) {
            (Shown::KernelArgs(list), _) => args.clone_from(list),
            (Shown::Dimensions(sides), Some(at)) => found[at].extend(sides.map(|side| side.to_string())),
            (Shown::Unsigned(_) | Shown::Signed(_), Some(at)) => found[at].push(value.phrase().to_string()),
            _ => pending.extend(value.children().into_iter().rev()),
        }
    }
    let named = NAMES.iter().zip(found).filter(|(_, numbers)| !numbers.is_empty());
    let named = named.map(|((name, _), numbers)| (name.to_string(), Phrase::of(Tone::Number, numbers.join("x"))));
    let line = seen.whereabouts().line().map(|line| (LINE.into(), Phrase::of(Tone::Text, line)));
    line.into_iter()
        .chain(named)
        .chain(args.iter().enumerate().map(|(index, (_, value))| (format!("arg {index}"), value.phrase())))
        .collect()
}

pub fn add_parameters(diagram: &mut Diagram, parameters: &Parameters) {
    for node in &mut diagram.nodes {
        node.facts.extend(node.call.and_then(|seq| parameters.get(&seq)).into_iter().flatten().cloned());
        node.child.iter_mut().for_each(|child| add_parameters(Arc::make_mut(child), parameters));
    }
}
