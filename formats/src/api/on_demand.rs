//! The built-in model as a recorded process has it. A program calls few of the functions and waits while the model is
//! made, so each is parsed, linked and given its notes when it is first asked for.

use super::declarations::{self, Declarations};
use super::library::Library;
use super::model::{Catalogue, Function, Model, PER_THREAD};
use super::notes::{self, Note};
use super::{catalogue, link};
use crate::ids::FunctionId;
use rustc_hash::FxHashMap;
use serde::Deserialize;
use std::sync::{LazyLock, OnceLock};

#[derive(Deserialize)]
struct Names<'a> {
    name: &'a str,
    symbol: Option<&'a str>,
}

struct Listed {
    name: &'static str,
    symbol: &'static str,
    library: Library,
    /// Starts with its declaration.
    json: &'static str,
    linked: OnceLock<Box<Function>>,
}

#[derive(Default)]
struct Index {
    types: Vec<Declarations>,
    functions: Vec<Listed>,
    ids: FxHashMap<&'static str, FunctionId>,
    notes: Vec<Note<'static>>,
    bound_to_releases: Vec<&'static str>,
}

static INDEX: LazyLock<Index> = LazyLock::new(|| {
    let mut index = Index::default();
    for text in Library::ALL.into_iter().flat_map(|library| library.manifest().declarations) {
        let parsed: Declarations<Names> = serde_json::from_str(text).expect("the built-in declarations parse");
        let (types, functions) = parsed.split();
        index.functions.extend(functions.into_iter().map(|Names { name, symbol }| {
            let start = text[..name.as_ptr().addr() - text.as_ptr().addr()].rfind('{').expect("it is in an object");
            let (symbol, json, linked) = (symbol.unwrap_or(name), &text[start..], OnceLock::new());
            Listed { name, symbol, library: types.name, json, linked }
        }));
        index.types.push(types);
    }
    index.ids = index.functions.iter().map(|listed| listed.name).zip((0..).map(FunctionId)).collect();
    index.notes = notes::builtin().into_iter().flat_map(|file| Note::all_in(notes::joined(file).leak())).collect();
    index.bound_to_releases = index.notes.iter().flat_map(Note::bound_to_releases).collect();
    index
});

pub(super) fn model() -> &'static Model {
    static MODEL: LazyLock<Model> = LazyLock::new(|| {
        let find = |name: &str| INDEX.ids.get(name).copied().or_else(|| catalogue::find(name));
        let params = |model: &Model, id: FunctionId| INDEX.functions[id.index()].without_notes(model).params;
        let mut model = link::link(&INDEX.types).expect("the built-in declarations link");
        model.catalogue = Some(Catalogue { find, function, params });
        INDEX
            .notes
            .iter()
            .filter(|note| note.is_about_types())
            .for_each(|note| note.apply(&mut model, &mut Vec::new()));
        model
    });
    &MODEL
}

fn function(id: FunctionId) -> &'static Function {
    let Some(listed) = INDEX.functions.get(id.index()) else { return catalogue::function(id) };
    listed.linked.get_or_init(|| {
        let base = listed.name.strip_suffix(PER_THREAD).and_then(|base| INDEX.ids.get(base));
        let base = base.map(|base| INDEX.functions[base.index()].without_notes(model()));
        let mut function = listed.without_notes(model());
        if notes::apply_to_one(&mut function, base, &INDEX.notes, model()).is_err() {
            function.no_replay = Some("what its arguments mean is not described".into());
        }
        function.into()
    })
}

impl Listed {
    fn without_notes(&self, model: &Model) -> Function {
        let declared = declarations::Function::deserialize(&mut serde_json::Deserializer::from_str(self.json));
        let declared = declared.expect("the built-in declarations parse");
        link::function(model, &declared, self.library, &mut 0).expect("the built-in declarations link")
    }
}

impl Library {
    /// The built-in functions of a copy with these exports, each with its symbol. Hardly any gets linked for that.
    pub fn symbols(self, has_export: impl Fn(&str) -> bool) -> impl Iterator<Item = (&'static str, FunctionId)> {
        let own = INDEX.functions.iter().zip((0..).map(FunctionId)).filter(move |(it, _)| it.library == self);
        own.filter(move |(it, id)| !INDEX.bound_to_releases.contains(&it.name) || function(*id).is_in(&has_export))
            .map(|(listed, id)| (listed.symbol, id))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_the_model_that_is_linked_at_once() {
        let (whole, lazy) = (Model::builtin(), model());
        assert!(lazy.functions.is_empty() && whole.functions.len() == INDEX.functions.len());
        for function in &whole.functions {
            let id = lazy.function_named(&function.name).unwrap();
            assert_eq!(
                (Some(id), format!("{:?}", lazy[id])),
                (whole.function_named(&function.name), format!("{function:?}"))
            );
        }
        let types = |it: &Model| format!("{:?}", (&it.structs, &it.enums, &it.descriptors, &it.lifetimes));
        assert_eq!(types(lazy), types(whole));
    }
}
