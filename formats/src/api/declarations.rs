//! What the headers declare. This is the form of `formats/api/*/*.json`, and of the schema in a trace's header.

use super::library::Library;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::sync::LazyLock;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Declarations<F = Function> {
    pub name: Library,
    pub version: String,
    pub handles: Vec<String>,
    pub constants: BTreeMap<String, serde_json::Number>,
    pub enums: Vec<Enum>,
    pub structs: Vec<Struct>,
    pub functions: Vec<F>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Enum {
    pub name: String,
    pub size: u8,
    pub values: Vec<(String, i64)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Struct {
    pub name: String,
    pub size: u32,
    pub align: u32,
    pub union: bool,
    pub fields: Vec<Field>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Field {
    pub name: String,
    pub offset: u32,
    #[serde(rename = "type")]
    pub ty: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bits: Option<(u8, u8)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Function {
    pub name: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub symbol: Option<String>,
    pub returns: String,
    pub params: Vec<(String, String)>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub variadic: bool,
}

impl Declarations {
    /// The declarations that this release records with.
    pub fn builtin() -> &'static [Self] {
        static PARSED: LazyLock<Vec<Declarations>> = LazyLock::new(|| {
            let files = Library::ALL.into_iter().flat_map(|library| library.manifest().declarations);
            files.map(|json| serde_json::from_str(json).expect("the built-in declarations parse")).collect()
        });
        &PARSED
    }
}

impl<F> Declarations<F> {
    /// Its types alone, and its functions.
    pub(super) fn split(self) -> (Declarations, Vec<F>) {
        let Self { name, version, handles, constants, enums, structs, functions } = self;
        (Declarations { name, version, handles, constants, enums, structs, functions: Vec::new() }, functions)
    }
}
