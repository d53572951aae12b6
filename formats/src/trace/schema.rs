//! The schema in a file. Its header lists the libraries, which fixes the functions' numbers, and the declarations of
//! each follow once the recording has used it.

use super::facts::Header;
use super::limits;
use crate::api::{Declarations, Library};
use crate::ids::FunctionId;
use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::json;
use std::borrow::Cow;

/// What a header says of one entry of the schema.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Listed {
    /// As text, so that a reader can name one that it does not know.
    pub name: String,
    version: String,
    functions: usize,
}

impl Listed {
    pub fn of(declarations: &Declarations) -> Self {
        let name = json!(declarations.name).as_str().unwrap_or_default().into();
        Self { name, version: declarations.version.clone(), functions: declarations.functions.len() }
    }

    /// Keeps the numbers of its functions, which no call has.
    fn stand_in(&self) -> Result<Declarations> {
        let functions = vec![json!({"name": "", "returns": "void", "params": []}); self.functions];
        Ok(serde_json::from_value(json!({"name": self.name, "version": self.version, "handles": [], "constants": {},
            "enums": [], "structs": [], "functions": functions}))?)
    }
}

/// The part of a header that [`Header`] lacks. Format 1 has its whole schema there instead.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Listing {
    #[serde(default)]
    pub libraries: Vec<Listed>,
}

impl Listing {
    /// The schema before any of it has been read. With this release's own list, names mean the same in every trace,
    /// and the model of one that is still being recorded never changes.
    pub fn first_schema(&self) -> Result<Cow<'static, [Declarations]>> {
        let functions = self.libraries.iter().fold(0usize, |sum, listed| sum.saturating_add(listed.functions));
        ensure!(
            self.libraries.len() <= limits::MAX_LIBRARIES && functions <= limits::MAX_FUNCTIONS,
            "it lists more than {} libraries, or more than {} functions",
            limits::MAX_LIBRARIES,
            limits::MAX_FUNCTIONS
        );
        let builtin = Declarations::builtin();
        if builtin.iter().map(Listed::of).eq(self.libraries.iter().cloned()) {
            return Ok(builtin.into());
        }
        self.libraries.iter().map(Listed::stand_in).collect()
    }
}

#[derive(Serialize)]
pub(super) struct StoredHeader {
    #[serde(flatten)]
    header: Header,
    #[serde(flatten)]
    listing: Listing,
}

/// The entries that a writer has yet to store.
pub(super) struct Unstored {
    schema: Cow<'static, [Declarations]>,
    is_stored: Vec<bool>,
    /// The library of each function, by its number.
    libraries: Vec<Library>,
}

impl Unstored {
    pub fn split(header: &Header) -> (StoredHeader, Self) {
        let mut header = header.clone();
        let schema = std::mem::take(&mut header.schema);
        let listing = Listing { libraries: schema.iter().map(Listed::of).collect() };
        let libraries = schema.iter().flat_map(|entry| entry.functions.iter().map(|_| entry.name)).collect();
        (StoredHeader { header, listing }, Self { is_stored: vec![false; schema.len()], schema, libraries })
    }

    pub fn library_of(&self, function: FunctionId) -> Option<Library> {
        self.libraries.get(function.index()).copied()
    }

    /// The entries of these libraries, each with its index. The first entry goes with any: the others use its types.
    pub fn take(&mut self, used: &[Library]) -> impl Iterator<Item = (usize, &Declarations)> {
        self.schema.iter().enumerate().filter(|&(index, entry)| {
            let is_used = used.contains(&entry.name) || index == 0 && !used.is_empty();
            is_used && !std::mem::replace(&mut self.is_stored[index], true)
        })
    }
}
