//! Decodes hipDNN's JSON graphs, whose nodes name their own inputs and outputs.

use super::schema::KINDS;
use super::{Element, Graph, Node, Port, Tensor};
use crate::bytes::until_nul;
use anyhow::{Result, ensure};
use serde_json::Value as Json;

impl Graph {
    pub fn from_json(text: &[u8]) -> Result<Self> {
        let graph: Json = serde_json::from_slice(until_nul(text))?;
        let tensors = items(&graph["tensors"]).map(|described| tensor(described, &graph)).collect();
        let nodes: Vec<_> = items(&graph["nodes"]).map(node).collect();
        ensure!(!nodes.is_empty(), "it has no nodes");
        Ok(Self { name: text_of(&graph["name"]).into(), tensors, nodes }.sorted())
    }
}

fn items(list: &Json) -> impl Iterator<Item = &Json> {
    list.as_array().into_iter().flatten()
}

fn text_of(value: &Json) -> &str {
    value.as_str().unwrap_or_default()
}

fn tensor(described: &Json, graph: &Json) -> Tensor {
    let is_virtual = described["virtual"] == true;
    let element = match text_of(&described["data_type"]) {
        "" | "unset" => text_of(&graph[if is_virtual { "intermediate_data_type" } else { "io_data_type" }]),
        name => name,
    };
    let integers = |key: &str| items(&described[key]).filter_map(Json::as_i64).collect();
    Tensor {
        uid: described["uid"].as_i64().unwrap_or(0),
        name: text_of(&described["name"]).into(),
        element: Element::named(element),
        dims: integers("dims"),
        strides: integers("strides"),
        is_virtual,
        by_value: described["is_runtime_pass_by_value"] == true,
        value: described["value"].as_f64(),
    }
}

fn node(described: &Json) -> Node {
    let table = text_of(&described["type"]);
    let kind = KINDS.iter().find(|kind| kind.table == table).map_or(table, |kind| kind.words);
    let mut node = Node { name: text_of(&described["name"]).into(), kind: kind.into(), ..Node::default() };
    node.set("compute", text_of(&described["compute_data_type"]).into());
    // Some kinds keep their parameters among their inputs.
    for group in ["inputs", "outputs", "parameters", "attributes"] {
        for (key, value) in described[group].as_object().into_iter().flatten().filter(|(_, value)| !value.is_null()) {
            // In spite of its name, that one is an axis.
            match key.split_once("_tensor_uid").filter(|_| key != "axis_tensor_uid") {
                Some((role, _)) => {
                    let uids = items(value).chain([value]).filter_map(Json::as_i64);
                    let ports = if group == "outputs" { &mut node.outputs } else { &mut node.inputs };
                    ports.extend(uids.map(|uid| Port { role: role.into(), uid }));
                }
                None => node.set(key, value.as_str().map_or_else(|| value.to_string(), str::to_ascii_lowercase)),
            }
        }
    }
    node
}
