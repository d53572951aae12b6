//! A decoded value, and its forms: one line, several lines, and JSON.

use crate::phrase::{Pen, Phrase, Tone};
use hiptape_formats::ids::Seq;
use hiptape_formats::text::printable;
use hiptape_state::Allocation;
use serde::{Serialize, Serializer};
use serde_json::json;

/// On one line, a list or a struct shows this many items.
const MAX_ITEMS: usize = 24;
const MAX_TEXT: usize = 200;

/// Of a member. Most are short enough to need no allocation.
pub type Name = compact_str::CompactString;

#[derive(Clone, Debug, PartialEq)]
pub enum Shown {
    Null,
    Bool(bool),
    Unsigned(u64),
    Signed(i64),
    Float(f64),
    /// An enum's value, or flags.
    Constant(String),
    Text(String),
    /// An address or bytes that stand for nothing known.
    Raw(String),
    /// A handle, an allocation or a tensor, by its short name. `gone` says how it had ended before the call.
    Object {
        name: String,
        created_by: Seq,
        offset: u64,
        gone: Option<&'static str>,
        /// The allocation that a tensor lies in, and the call that made that.
        pool: Option<(Allocation, Seq)>,
    },
    Symbol(String),
    List(Vec<Shown>),
    Struct(Vec<(Name, Shown)>),
    /// Its handle, and then what it held. On one line, a tensor is just its shape.
    Descriptor {
        shape: Option<String>,
        members: Vec<(Name, Shown)>,
    },
    /// A `dim3`, which is short enough without its members' names.
    Dimensions([u64; 3]),
    /// A kernel's arguments, each with its name or type where that is known.
    KernelArgs(Vec<(Name, Shown)>),
    /// What the call wrote through a pointer.
    Written(Box<Shown>),
}

impl Shown {
    pub fn address(address: u64) -> Self {
        if address == 0 { Self::Null } else { Self::Raw(format!("{address:#x}")) }
    }

    pub fn phrase(&self) -> Phrase {
        let mut phrase = Phrase::default();
        self.write(&mut phrase);
        phrase
    }

    pub fn write(&self, out: &mut impl Pen) {
        match self {
            Self::Null => out.put(Tone::Constant, "NULL"),
            Self::Bool(value) => out.put(Tone::Constant, if *value { "true" } else { "false" }),
            Self::Unsigned(value) => out.put_number(Tone::Number, *value),
            Self::Signed(value) => out.put_number(Tone::Number, *value),
            Self::Float(value) => out.put(Tone::Number, &format!("{value:?}")),
            Self::Constant(name) => out.put(Tone::Constant, name),
            Self::Text(text) => {
                let end = text.floor_char_boundary(MAX_TEXT);
                out.put(Tone::Text, &format!("{:?}{}", &text[..end], if end < text.len() { "..." } else { "" }));
            }
            Self::Raw(text) => out.put(Tone::Plain, text),
            Self::Object { name, offset, gone, .. } => {
                out.put(Tone::Object, name);
                if *offset != 0 {
                    out.put(Tone::Object, "+");
                    out.put_number(Tone::Object, *offset);
                }
                gone.iter().for_each(|gone| out.put(Tone::Error, &format!(" ({gone})")));
            }
            Self::Symbol(name) => out.put(Tone::Kernel, name),
            Self::List(items) => write_items(out, ["[", "]"], items.iter().map(|item| ("", item))),
            Self::Struct(members) => write_members(out, ["{", "}"], members),
            Self::Descriptor { shape: Some(shape), .. } => out.put(Tone::Object, shape),
            Self::Descriptor { members, .. } => {
                members[0].1.write(out);
                write_members(out, ["{", "}"], &members[1..]);
            }
            Self::Dimensions(sides) => {
                for (before, side) in ["{", ",", ","].into_iter().zip(sides) {
                    out.put(Tone::Number, before);
                    out.put_number(Tone::Number, *side);
                }
                out.put(Tone::Number, "}");
            }
            Self::KernelArgs(args) => write_items(out, ["(", ")"], args.iter().map(|(_, value)| ("", value))),
            Self::Written(value) => {
                out.put(Tone::Faint, "&");
                value.write(out);
            }
        }
    }

    /// Its parts, each with its name or index.
    pub fn children(&self) -> Vec<(String, &Self)> {
        match self {
            Self::List(items) => items.iter().enumerate().map(|(index, item)| (format!("[{index}]"), item)).collect(),
            Self::Struct(members) | Self::KernelArgs(members) | Self::Descriptor { members, .. } => {
                members.iter().map(|(name, value)| (name.to_string(), value)).collect()
            }
            Self::Written(value) => value.children(),
            _ => Vec::new(),
        }
    }

    pub(super) fn mentions(&self, test: &mut dyn FnMut(&str, Seq) -> bool) -> bool {
        match self {
            Self::Object { name, created_by, pool, .. } => {
                test(name, *created_by) || pool.is_some_and(|(pool, by)| test(&pool.to_string(), by))
            }
            Self::List(items) => items.iter().any(|item| item.mentions(test)),
            Self::Struct(members) | Self::KernelArgs(members) | Self::Descriptor { members, .. } => {
                members.iter().any(|(_, value)| value.mentions(test))
            }
            Self::Written(value) => value.mentions(test),
            _ => false,
        }
    }
}

impl Serialize for Shown {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Null => out.serialize_unit(),
            Self::Bool(value) => value.serialize(out),
            Self::Unsigned(value) => value.serialize(out),
            Self::Signed(value) => value.serialize(out),
            Self::Float(value) if value.is_finite() => value.serialize(out),
            Self::Float(value) => out.collect_str(value),
            Self::Constant(text) | Self::Text(text) | Self::Raw(text) | Self::Symbol(text) => text.serialize(out),
            Self::Object { name, offset: 0, gone: None, .. } => printable(name).serialize(out),
            Self::Object { .. } => out.collect_str(&self.phrase()),
            Self::List(items) => items.serialize(out),
            Self::Struct(members) | Self::Descriptor { members, .. } => Members(members).serialize(out),
            Self::Dimensions(sides) => out.collect_map(["x", "y", "z"].into_iter().zip(sides)),
            Self::KernelArgs(args) => out.collect_seq(args.iter().map(|(_, value)| value)),
            Self::Written(value) => value.serialize(out),
        }
    }
}

/// An object in JSON. Of several members with one name, the last counts.
pub struct Members<'a>(pub &'a [(Name, Shown)]);

impl Serialize for Members<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let members = self.0.iter().map(|(name, value)| (name.as_str(), value));
        let is_new = |(at, (name, _)): (usize, (&str, _))| self.0[..at].iter().all(|(other, _)| other != name);
        if self.0.len() <= MAX_ITEMS && members.clone().enumerate().all(is_new) {
            return out.collect_map(members);
        }
        serde_json::Map::from_iter(members.map(|(name, value)| (name.to_string(), json!(value)))).serialize(out)
    }
}

pub(super) fn write_members(out: &mut impl Pen, brackets: [&str; 2], members: &[(Name, Shown)]) {
    write_items(out, brackets, members.iter().map(|(name, value)| (name.as_str(), value)));
}

fn write_items<'a>(
    out: &mut impl Pen,
    brackets: [&str; 2],
    items: impl ExactSizeIterator<Item = (&'a str, &'a Shown)>,
) {
    let left_out = items.len().saturating_sub(MAX_ITEMS);
    out.put(Tone::Faint, brackets[0]);
    for (index, (name, value)) in items.take(MAX_ITEMS).enumerate() {
        out.put(Tone::Faint, if index == 0 { "" } else { ", " });
        if !name.is_empty() {
            out.put(Tone::Faint, name);
            out.put(Tone::Faint, "=");
        }
        value.write(out);
    }
    if left_out > 0 {
        out.put(Tone::Faint, &format!(", ... {left_out} more"));
    }
    out.put(Tone::Faint, brackets[1]);
}
