//! Operation graphs, as hipDNN and MIOpen are given them: tensors, and the nodes that read and write them.

mod flatbuffer;
mod json;
mod schema;
mod serialized;
#[cfg(test)]
mod tests;

pub use crate::api::Element;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Graph {
    pub name: String,
    pub tensors: Vec<Tensor>,
    pub nodes: Vec<Node>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tensor {
    pub uid: i64,
    pub name: String,
    /// `None` if it is not set, or newer than this release.
    pub element: Option<Element>,
    pub dims: Vec<i64>,
    pub strides: Vec<i64>,
    /// It only passes between nodes, so the program gives it no memory.
    pub is_virtual: bool,
    /// Its pointer in a variant pack leads to a scalar in host memory.
    pub by_value: bool,
    /// A scalar that is part of the graph.
    pub value: Option<f64>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub name: String,
    /// In words, as `convolution forward`.
    pub kind: String,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    /// Each with its value as text.
    pub parameters: Vec<(String, String)>,
}

/// A tensor, and what it is to a node.
#[derive(Clone, Debug, PartialEq)]
pub struct Port {
    pub role: String,
    pub uid: i64,
}

impl Graph {
    /// Puts what each form of a graph orders differently in one order.
    pub fn sorted(mut self) -> Self {
        const MAIN_ROLES: [&str; 7] = ["q", "k", "v", "o", "dy", "x", "y"];
        let rank = |port: &Port| MAIN_ROLES.iter().position(|role| *role == port.role).unwrap_or(MAIN_ROLES.len());
        let order = |a: &Port, b: &Port| (rank(a), &a.role).cmp(&(rank(b), &b.role));
        self.tensors.sort_by_key(|tensor| tensor.uid);
        self.tensors.dedup_by_key(|tensor| tensor.uid);
        for node in &mut self.nodes {
            node.inputs.sort_by(order);
            node.outputs.sort_by(order);
            node.parameters.sort();
        }
        self
    }

    /// Needs a graph that is [`Self::sorted`], as each decoded one is.
    pub fn tensor(&self, uid: i64) -> Option<&Tensor> {
        self.tensors.binary_search_by_key(&uid, |tensor| tensor.uid).ok().map(|index| &self.tensors[index])
    }
}

impl Node {
    /// Leaves out a compute type of f32, which nearly every node has.
    pub fn set(&mut self, name: &str, value: String) {
        let name = match name {
            "operation" | "operator" | "conv_mode" | "resample_mode" => "mode",
            "compute_data_type" | "comp_type" | "math_prec" => "compute",
            "filter_strides" | "strides" => "stride",
            "window_dims" => "window",
            "axis_tensor_uid" => "axis",
            "forward_phase" => "phase",
            "pre_paddings" | "post_paddings" | "dilations" => name.trim_end_matches('s'),
            _ => name,
        };
        match (name, Element::named(&value)) {
            ("compute", None | Some(Element { name: "f32", .. })) => {}
            ("compute", Some(element)) => self.parameters.push((name.into(), element.name.into())),
            _ => self.parameters.push((name.into(), value)),
        }
    }

    pub fn parameter(&self, name: &str) -> Option<&str> {
        self.parameters.iter().find(|(own, _)| own == name).map(|(_, value)| value.as_str())
    }
}

/// `[1,2,3]`
pub fn list<T: ToString>(items: impl IntoIterator<Item = T>) -> String {
    format!("[{}]", items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(","))
}
