//! A decoded value, and its forms: one line, several lines, and JSON.

use crate::phrase::{Phrase, Tone};
use hiptape_formats::ids::Seq;
use hiptape_state::Allocation;
use serde_json::{Value as Json, json};

/// On one line, a list or a struct shows this many items.
const MAX_ITEMS: usize = 24;
const MAX_TEXT: usize = 200;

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
    Struct(Vec<(String, Shown)>),
    /// Its handle, and then what it held. On one line, a tensor is just its shape.
    Descriptor {
        shape: Option<String>,
        members: Vec<(String, Shown)>,
    },
    /// A `dim3`, which is short enough without its members' names.
    Dimensions([u64; 3]),
    /// A kernel's arguments, each with its name or type where that is known.
    KernelArgs(Vec<(String, Shown)>),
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

    pub fn write(&self, out: &mut Phrase) {
        match self {
            Self::Null => out.push(Tone::Constant, "NULL"),
            Self::Bool(value) => out.push(Tone::Constant, value.to_string()),
            Self::Unsigned(value) => out.push(Tone::Number, value.to_string()),
            Self::Signed(value) => out.push(Tone::Number, value.to_string()),
            Self::Float(value) => out.push(Tone::Number, format!("{value:?}")),
            Self::Constant(name) => out.push(Tone::Constant, name),
            Self::Text(text) => {
                let end = text.floor_char_boundary(MAX_TEXT);
                out.push(Tone::Text, format!("{:?}{}", &text[..end], if end < text.len() { "..." } else { "" }));
            }
            Self::Raw(text) => out.push(Tone::Plain, text),
            Self::Object { name, offset, gone, .. } => {
                out.push(Tone::Object, if *offset == 0 { name.clone() } else { format!("{name}+{offset}") });
                gone.iter().for_each(|gone| out.push(Tone::Error, format!(" ({gone})")));
            }
            Self::Symbol(name) => out.push(Tone::Kernel, name),
            Self::List(items) => write_items(out, ["[", "]"], items.iter().map(|item| ("", item))),
            Self::Struct(members) => write_members(out, ["{", "}"], members),
            Self::Descriptor { shape: Some(shape), .. } => out.push(Tone::Object, shape),
            Self::Descriptor { members, .. } => {
                members[0].1.write(out);
                write_members(out, ["{", "}"], &members[1..]);
            }
            Self::Dimensions([x, y, z]) => out.push(Tone::Number, format!("{{{x},{y},{z}}}")),
            Self::KernelArgs(args) => write_items(out, ["(", ")"], args.iter().map(|(_, value)| ("", value))),
            Self::Written(value) => {
                out.push(Tone::Faint, "&");
                value.write(out);
            }
        }
    }

    /// Its parts, each with its name or index.
    pub fn children(&self) -> Vec<(String, &Self)> {
        match self {
            Self::List(items) => items.iter().enumerate().map(|(index, item)| (format!("[{index}]"), item)).collect(),
            Self::Struct(members) | Self::KernelArgs(members) | Self::Descriptor { members, .. } => {
                members.iter().map(|(name, value)| (name.clone(), value)).collect()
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

    pub fn json(&self) -> Json {
        match self {
            Self::Null => Json::Null,
            Self::Bool(value) => json!(value),
            Self::Unsigned(value) => json!(value),
            Self::Signed(value) => json!(value),
            Self::Float(value) if value.is_finite() => json!(value),
            Self::Float(value) => json!(value.to_string()),
            Self::Constant(text) | Self::Text(text) | Self::Raw(text) | Self::Symbol(text) => json!(text),
            Self::Object { .. } => json!(self.phrase().to_string()),
            Self::List(items) => items.iter().map(Self::json).collect(),
            Self::Struct(members) | Self::Descriptor { members, .. } => json_object(members),
            Self::Dimensions([x, y, z]) => json!({"x": x, "y": y, "z": z}),
            Self::KernelArgs(args) => args.iter().map(|(_, value)| value.json()).collect(),
            Self::Written(value) => value.json(),
        }
    }
}

pub fn json_object(members: &[(String, Shown)]) -> Json {
    members.iter().map(|(name, value)| (name.as_str(), value.json())).collect()
}

pub(super) fn write_members(out: &mut Phrase, brackets: [&str; 2], members: &[(String, Shown)]) {
    write_items(out, brackets, members.iter().map(|(name, value)| (name.as_str(), value)));
}

fn write_items<'a>(out: &mut Phrase, brackets: [&str; 2], items: impl ExactSizeIterator<Item = (&'a str, &'a Shown)>) {
    let left_out = items.len().saturating_sub(MAX_ITEMS);
    out.push(Tone::Faint, brackets[0]);
    for (index, (name, value)) in items.take(MAX_ITEMS).enumerate() {
        out.push(Tone::Faint, if index == 0 { "" } else { ", " });
        if !name.is_empty() {
            out.push(Tone::Faint, name);
            out.push(Tone::Faint, "=");
        }
        value.write(out);
    }
    if left_out > 0 {
        out.push(Tone::Faint, format!(", ... {left_out} more"));
    }
    out.push(Tone::Faint, brackets[1]);
}
