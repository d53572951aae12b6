//! A graph's tensors and nodes in words.

use super::defined::Defined;
use crate::arguments::shown::Shown;
use hiptape_formats::api;
use hiptape_formats::operations::{Graph, Node, Port, Tensor, list};
use rustc_hash::FxHashMap;

/// A name is repeated at each use.
const MAX_NAME: usize = 100;

/// What each tensor is called: by its name where no other has that, else with its uid.
pub struct Labels<'a> {
    graph: &'a Graph,
    uses: FxHashMap<&'a str, usize>,
}

impl<'a> Labels<'a> {
    pub fn of(graph: &'a Graph) -> Self {
        let mut uses = FxHashMap::default();
        graph.tensors.iter().for_each(|tensor| *uses.entry(tensor.name.as_str()).or_default() += 1);
        Self { graph, uses }
    }

    pub fn get(&self, uid: i64) -> String {
        match self.graph.tensor(uid).map_or("", |tensor| &tensor.name[..tensor.name.floor_char_boundary(MAX_NAME)]) {
            "" => format!("t{uid}"),
            name if self.uses.get(name) == Some(&1) => name.into(),
            name => format!("{name}#{uid}"),
        }
    }
}

/// `f16[32,64,56,56]`, and its layout or its strides unless it is packed.
pub fn shape(tensor: &Tensor) -> String {
    let name = tensor.element.map_or("?", |element| element.name);
    let unsigned = |numbers: &[i64]| numbers.iter().map(|&number| number.try_into().ok()).collect::<Option<Vec<u64>>>();
    match (unsigned(&tensor.dims), unsigned(&tensor.strides)) {
        (Some(dims), Some(strides)) if strides.len() == dims.len() => {
            api::Tensor { element: hiptape_formats::operations::Element { name, bits: 0 }, dims, strides }.to_string()
        }
        _ => format!("{name}{}", list(&tensor.dims)),
    }
}

/// How it differs from a tensor in device memory.
pub fn nature(tensor: &Tensor) -> Option<String> {
    match tensor.value {
        Some(value) => Some(format!("constant {value}")),
        None if tensor.by_value => Some("by value".into()),
        None => tensor.is_virtual.then(|| "virtual".into()),
    }
}

/// `y = pointwise(x, bias, mode=add)`
fn equation(node: &Node, labels: &Labels) -> String {
    let named = |ports: &[Port]| ports.iter().map(|port| labels.get(port.uid)).collect::<Vec<_>>();
    let parameters = node.parameters.iter().map(|(name, value)| format!("{name}={value}"));
    let operands: Vec<_> = named(&node.inputs).into_iter().chain(parameters).collect();
    let results = if node.outputs.is_empty() { "?".into() } else { named(&node.outputs).join(", ") };
    format!("{results} = {}({})", node.kind, operands.join(", "))
}

pub fn shown(defined: &Defined) -> Shown {
    let graph = match &defined.graph {
        Ok(graph) => graph,
        Err(problem) => return Shown::Raw(format!("<not decoded: {problem}>")),
    };
    let labels = Labels::of(graph);
    let tensors = graph.tensors.iter().map(|tensor| {
        let text = [shape(tensor)].into_iter().chain(nature(tensor)).collect::<Vec<_>>().join(" ");
        (labels.get(tensor.uid).into(), Shown::Constant(text))
    });
    let nodes = graph.nodes.iter().map(|node| Shown::Raw(equation(node, &labels)));
    let name = (!graph.name.is_empty()).then(|| ("name", Shown::Text(graph.name.clone())));
    let members = [("tensors", Shown::Struct(tensors.collect())), ("nodes", Shown::List(nodes.collect()))];
    Shown::Struct(name.into_iter().chain(members).map(|(name, value)| (name.into(), value)).collect())
}
