//! Decodes hipDNN's FlatBuffers graphs. The numbers here are the slots of its tables.

use super::flatbuffer::{Flatbuffer, Table};
use super::schema::{KINDS, value_names};
use super::{Element, Graph, Node, Port, Tensor, list};
use crate::bytes::{float, signed};
use anyhow::{Result, ensure};

const CONTAINER: &[u8] = b"HDGP";

impl Graph {
    /// Takes a serialized graph, or a container of one and its plan.
    pub fn from_flatbuffer(bytes: &[u8]) -> Result<Self> {
        let outer = Flatbuffer::new(bytes);
        let buffer = Flatbuffer::new(if bytes.get(4..8) == Some(CONTAINER) { outer.root()?.bytes(0)? } else { bytes });
        let root = buffer.root()?;
        let defaults = [Element::numbered(root.number(3, 1)?), Element::numbered(root.number(2, 1)?)];
        let tensors = root.tables(4)?.into_iter().map(|table| tensor(table, defaults)).collect::<Result<_>>()?;
        let nodes: Vec<_> = root.tables(5)?.into_iter().map(node).collect::<Result<_>>()?;
        ensure!(!nodes.is_empty(), "it has no nodes");
        Ok(Self { name: root.text(0)?, tensors, nodes }.sorted())
    }
}

/// `defaults` are the graph's types for tensors in memory, and for virtual ones.
fn tensor(table: Table, defaults: [Option<Element>; 2]) -> Result<Tensor> {
    let is_virtual = table.number(5, 1)? != 0;
    let value = match table.number(6, 1)? {
        1..=3 => table.boxed(7, 4)?.map(|bits| float(&bits.to_le_bytes()[..4])),
        5 => table.boxed(7, 4)?.map(|bits| signed(bits, 32) as f64),
        6 => table.boxed(7, 8)?.map(f64::from_bits),
        7 => table.boxed(7, 8)?.map(|bits| bits as i64 as f64),
        4 | 8 => table.boxed(7, 1)?.map(|bits| bits as f64),
        _ => None,
    };
    Ok(Tensor {
        uid: table.number(0, 8)? as i64,
        name: table.text(1)?,
        element: table
            .optional(2, 1)?
            .filter(|&ty| ty != 0)
            .map_or(defaults[usize::from(is_virtual)], Element::numbered),
        strides: table.integers(3, 8)?,
        dims: table.integers(4, 8)?,
        is_virtual,
        by_value: table.number(8, 1)? != 0,
        value,
    })
}

fn node(table: Table) -> Result<Node> {
    // Nodes had no compute type at first, so the union was one slot earlier.
    let tag_slot = if table.has(3) { 2 } else { 1 };
    let tag = table.number(tag_slot, 1)? as usize;
    let kind = tag.checked_sub(1).and_then(|index| KINDS.get(index));
    let words = kind.map_or_else(|| format!("operation {tag}"), |kind| kind.words.into());
    let mut node = Node { name: table.text(0)?, kind: words, ..Node::default() };
    if let Some(compute) = Element::numbered(table.number(1, 1)?).filter(|_| tag_slot == 2) {
        node.set("compute", compute.name.into());
    }
    if let (Some(kind), Some(attributes)) = (kind, table.table(tag_slot + 1)?) {
        for (slot, field) in kind.fields.split_whitespace().enumerate() {
            match field.split_once(':') {
                Some((name, ty)) => parameter(attributes, slot, ty)?.into_iter().for_each(|text| node.set(name, text)),
                None if field.starts_with('<') => node.inputs.extend(ports(attributes, slot, field)?),
                None => node.outputs.extend(ports(attributes, slot, field)?),
            }
        }
    }
    Ok(node)
}

fn ports(table: Table, slot: usize, field: &str) -> Result<impl Iterator<Item = Port>> {
    let uids = match field.chars().last() {
        Some('*') => table.integers(slot, 8)?,
        Some('?') => table.optional(slot, 8)?.map(|uid| uid as i64).into_iter().collect(),
        _ => vec![table.number(slot, 8)? as i64],
    };
    Ok(uids.into_iter().map(|uid| Port { role: field.trim_matches(['<', '>', '?', '*']).into(), uid }))
}

fn parameter(table: Table, slot: usize, ty: &str) -> Result<Option<String>> {
    if !table.has(slot) {
        return Ok(None);
    }
    Ok(Some(match ty {
        "text" => table.text(slot)?,
        "[i64]" => list(table.integers(slot, 8)?),
        "[i32]" => list(table.integers(slot, 4)?),
        "i64" => signed(table.number(slot, 8)?, 64).to_string(),
        "i32" => signed(table.number(slot, 4)?, 32).to_string(),
        "f32" => f32::from_bits(table.number(slot, 4)? as u32).to_string(),
        "bool" => (table.number(slot, 1)? != 0).to_string(),
        _ => {
            let number = table.number(slot, 1)? as usize;
            let name = number.checked_sub(1).and_then(|index| value_names(ty).split(' ').nth(index));
            name.map_or_else(|| number.to_string(), String::from)
        }
    }))
}
