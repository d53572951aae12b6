//! Reads a graph out of descriptors. The names of their attributes say what each is, so a new kind of node needs no code.

use super::defined::Defined;
use crate::arguments::by_name::Arguments;
use anyhow::{Result, ensure};
use hiptape_formats::api::{Type, Value};
use hiptape_formats::bytes::{float, until_nul};
use hiptape_formats::operations::{Element, Graph, Node, Port, Tensor, list};
use std::sync::Arc;

pub const GRAPH: &str = "operationgraph";
/// A tensor lies in an operation, and that in a graph. A trace could make the chain as long as it liked.
const MAX_HEIGHT: u8 = 3;
/// Operations can share a long list of tensors, so a small trace could otherwise decode to any size.
const MAX_ITEMS: usize = 1 << 18;
const MAX_ELEMENTS: usize = 64;
const MAX_TEXT: usize = 256;

#[derive(Clone, Debug, Default)]
pub struct Object {
    /// Its type in words, as `operation convolution forward`.
    pub kind: String,
    pub attributes: Vec<Arc<(String, Attribute)>>,
    /// The graph that it is, or that it was made for.
    pub defined: Option<Arc<Defined>>,
    pub height: u8,
}

#[derive(Debug)]
pub enum Attribute {
    Objects(Vec<Arc<Object>>),
    Bytes(Vec<u8>),
    Values(Vec<String>),
}

impl Attribute {
    pub fn of(array: Value, block: &[u8], object: &dyn Fn(u64) -> Option<Arc<Object>>) -> Self {
        let elements = || array.pointees(block);
        match elements().next().map(|first| first.ty) {
            Some(Type::Handle(_)) => Self::Objects(elements().filter_map(|handle| object(handle.word())).collect()),
            Some(Type::Char | Type::Int { size: 1, .. }) => Self::Bytes(block[..block.len().min(MAX_TEXT)].into()),
            _ => Self::Values(elements().take(MAX_ELEMENTS).map(scalar_text).collect()),
        }
    }
}

pub fn scalar_text(value: Value) -> String {
    match value.ty {
        Type::Bool => (value.word() != 0).to_string(),
        Type::Float { .. } => float(value.bytes).to_string(),
        Type::Enum(id) if let Some(name) = value.model[*id].name_of(value.word()) => name.into(),
        _ => value.signed().to_string(),
    }
}

/// The name of an enum's value, or its number.
pub fn constant(arguments: Arguments, param: &str) -> Option<String> {
    arguments.value(param).map(scalar_text)
}

/// The words of a constant, without the library's name and `_EXT`.
fn words(constant: &str) -> Vec<String> {
    let bare = constant.trim_end_matches("_EXT").trim_start_matches("HIPDNN_").trim_start_matches("MIOPEN_");
    bare.split('_').map(str::to_ascii_lowercase).collect()
}

pub fn kind_of(descriptor_type: &str) -> String {
    words(descriptor_type).join(" ").trim_start_matches("backend ").trim_end_matches(" descriptor").into()
}

/// What an attribute's name says beyond the kind of its owner: `x` for `HIPDNN_ATTR_OPERATION_REDUCTION_XDESC`.
fn role_of(attribute: &str, kind: &str) -> String {
    const ALWAYS_SAID: &str = "attr operation forward fwd backward bwd inf var";
    let mut said: Vec<&str> = ALWAYS_SAID.split(' ').chain(kind.split(' ')).collect();
    let mut is_said = |word: &String| said.iter().position(|own| own == word).map(|at| said.swap_remove(at)).is_some();
    let role = words(attribute).into_iter().skip_while(|word| is_said(word)).collect::<Vec<_>>().join("_");
    role.trim_end_matches("descs").trim_end_matches("desc").trim_end_matches('_').into()
}

/// `relu_fwd` for `HIPDNN_POINTWISE_RELU_FWD`, and `add` for `MIOPEN_REDUCE_TENSOR_ADD`.
pub fn plain_value(value: &str) -> String {
    const PREFIXES: [&str; 8] = [
        "miopen",
        "activation",
        "pointwise_",
        "reduce_tensor_",
        "norm_fwd_",
        "resample_",
        "diagonal_alignment_",
        "rng_",
    ];
    let plain = words(value).join("_");
    PREFIXES.iter().fold(plain.as_str(), |rest, prefix| rest.trim_start_matches(prefix)).into()
}

fn is_output(kind: &str, role: &str, is_backward: bool) -> bool {
    const GRADIENTS: &str = "dx dw dscale dbias dq dk dv dweight";
    const RESULTS: &str = "y c o out_0 output outputs stats max sum_exp rng_dump amax_s amax_o inv_rms idx values \
                           final_state container sum sqsum";
    match role {
        _ if is_backward => GRADIENTS.split(' ').any(|own| own == role),
        "mean" | "inv_variance" => !kind.contains("inference"),
        "scale" => kind.ends_with(" quantize"),
        "indices" => kind == "topk",
        _ => RESULTS.split(' ').any(|own| own == role) || role.starts_with("next_") || role.starts_with("output_"),
    }
}

impl Object {
    pub fn set(&mut self, name: String, mut attribute: Attribute) {
        if let Attribute::Objects(children) = &mut attribute {
            self.defined = children.iter().find_map(|child| child.defined.clone()).or(self.defined.take());
            children.retain(|child| child.height < MAX_HEIGHT && child.defined.is_none());
            self.height = children.iter().map(|child| child.height + 1).fold(self.height, u8::max);
        }
        self.attributes.retain(|old| old.0 != name);
        self.attributes.truncate(MAX_ELEMENTS - 1);
        self.attributes.push(Arc::new((name, attribute)));
    }

    fn get(&self, name_end: &str) -> Option<&Attribute> {
        self.attributes.iter().find(|attribute| attribute.0.ends_with(name_end)).map(|attribute| &attribute.1)
    }

    pub fn children(&self, name_end: &str) -> &[Arc<Self>] {
        if let Some(Attribute::Objects(children)) = self.get(name_end) { children } else { &[] }
    }

    fn values(&self, name_end: &str) -> &[String] {
        if let Some(Attribute::Values(values)) = self.get(name_end) { values } else { &[] }
    }

    fn bytes(&self, name_end: &str) -> &[u8] {
        if let Some(Attribute::Bytes(bytes)) = self.get(name_end) { bytes } else { &[] }
    }

    fn name(&self) -> String {
        String::from_utf8_lossy(until_nul(self.bytes("_NAME_EXT"))).into()
    }

    pub fn graph(&self) -> Result<Graph> {
        let mut graph = Graph { name: self.name(), ..Graph::default() };
        for operation in self.children("_OPS") {
            let node = operation.node(&mut graph.tensors)?;
            graph.nodes.push(node);
        }
        ensure!(!graph.nodes.is_empty(), "it has no nodes");
        Ok(graph.sorted())
    }

    fn node(&self, tensors: &mut Vec<Tensor>) -> Result<Node> {
        let kind = self.kind.trim_start_matches("operation ");
        let mut node = Node { name: self.name(), kind: kind.into(), ..Node::default() };
        // MIOpen's pointwise node runs backward if it is given gradients.
        let is_backward = kind.contains("backward") || kind.contains("bwd") || self.get("POINTWISE_DXDESC").is_some();
        self.add_parameters(&mut node);
        for (name, attribute) in self.attributes.iter().map(Arc::as_ref) {
            let Attribute::Objects(children) = attribute else { continue };
            for child in children {
                ensure!(tensors.len() + node.parameters.len() < MAX_ITEMS, "it is too large");
                if child.kind == "tensor" {
                    let (role, tensor) = (role_of(name, kind), child.tensor());
                    let ports = if is_output(kind, &role, is_backward) { &mut node.outputs } else { &mut node.inputs };
                    ports.push(Port { role, uid: tensor.uid });
                    tensors.push(tensor);
                } else {
                    // MIOpen keeps a node's parameters in a descriptor of their own.
                    child.add_parameters(&mut node);
                }
            }
        }
        Ok(node)
    }

    fn add_parameters(&self, node: &mut Node) {
        for (name, attribute) in
            self.attributes.iter().map(Arc::as_ref).filter(|(name, _)| !name.ends_with("_NAME_EXT"))
        {
            let role = role_of(name, &self.kind);
            match attribute {
                Attribute::Values(values) if values.len() != 1 => node.set(&role, list(values)),
                Attribute::Values(values) if Element::named(&values[0]).is_some() => node.set(&role, values[0].clone()),
                Attribute::Values(values) => node.set(&role, plain_value(&values[0])),
                Attribute::Bytes(text) if role == "id" => node.set(&role, String::from_utf8_lossy(text).into()),
                _ => {}
            }
        }
    }

    fn tensor(&self) -> Tensor {
        let integers =
            |name_end| self.values(name_end).iter().filter_map(|text| text.parse().ok()).collect::<Vec<i64>>();
        let is_set = |name_end| self.values(name_end).iter().any(|text| text == "true");
        let element = self.values("_DATA_TYPE").first().and_then(|name| Element::named(name));
        let bytes = self.bytes("_VALUE_EXT");
        let value = element.filter(|element| element.bits > 8 && element.size() == bytes.len());
        let value = value.map(|element| element.value(bytes));
        Tensor {
            uid: integers("_UNIQUE_ID").first().copied().unwrap_or(0),
            name: self.name(),
            element,
            dims: integers("_DIMENSIONS"),
            strides: integers("_STRIDES"),
            is_virtual: is_set("_IS_VIRTUAL"),
            by_value: is_set("_PASS_BY_VALUE_EXT") || is_set("MIOPEN_ATTR_TENSOR_IS_BY_VALUE"),
            value,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_attributes_name_gives_its_role_and_direction() {
        let cases = [
            ("BATCHNORM_INFERENCE_VARIANCE", "BATCHNORM_INFERENCE_VARIANCE_VARIANCE_EXT", "variance", false),
            ("BATCHNORM_INFERENCE", "BATCHNORM_INFERENCE_MEAN_EXT", "mean", false),
            ("BATCHNORM", "BATCHNORM_MEAN_EXT", "mean", true),
            ("BLOCK_SCALE_QUANTIZE", "BLOCK_SCALE_QUANTIZE_SCALE_DESC", "scale", true),
            ("BLOCK_SCALE_DEQUANTIZE", "BLOCK_SCALE_DEQUANTIZE_SCALE_DESC", "scale", false),
            ("CONVOLUTION_BACKWARD_FILTER", "CONVOLUTION_BWD_FILTER_DW", "dw", true),
            ("SDPA_BWD", "SDPA_BWD_O_EXT", "o", false),
            ("SDPA_FWD", "SDPA_FWD_ODESC", "o", true),
        ];
        for (descriptor, attribute, role, writes) in cases {
            let kind = kind_of(&format!("HIPDNN_BACKEND_{descriptor}_DESCRIPTOR_EXT"));
            assert_eq!(role_of(&format!("HIPDNN_ATTR_OPERATION_{attribute}"), &kind), role);
            assert_eq!(is_output(&kind, role, attribute.contains("BWD")), writes, "{attribute}");
        }
    }
}
