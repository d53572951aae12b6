//! The functions of the large libraries. There are thousands, of which a program calls a few, so each is parsed, linked
//! and given its notes when it is first asked for. A trace declares only those that were called.

use super::declarations;
use super::library::Library;
use super::model::{Function, Model};
use crate::ids::FunctionId;
use rustc_hash::FxHashMap;
use std::sync::OnceLock;

/// Each library has a block of ids, above all that a trace can have.
const FIRST_ID: usize = 1 << 24;
const BLOCK: usize = 1 << 16;

/// One library's part of the catalogue.
struct Shelf {
    lines: Vec<(&'static str, OnceLock<Box<Function>>)>,
    /// By name, and by symbol where that differs.
    places: FxHashMap<&'static str, usize>,
}

fn text_of(line: &'static str, key: &str) -> Option<&'static str> {
    line.split_once(key)?.1.split('"').next()
}

impl Shelf {
    fn of(library: Library) -> &'static Self {
        static ALL: [OnceLock<Shelf>; Library::ALL.len()] = [const { OnceLock::new() }; _];
        ALL[library as usize].get_or_init(|| {
            let lines: Vec<_> = library.manifest().catalogue.lines().map(|line| (line, OnceLock::new())).collect();
            let mut places = FxHashMap::default();
            for (place, &(line, _)) in lines.iter().enumerate() {
                let symbol = line.ends_with("\"}").then(|| text_of(line, "\"symbol\":\"")).flatten();
                places.extend(text_of(line, "\"name\":\"").into_iter().chain(symbol).map(|name| (name, place)));
            }
            Self { lines, places }
        })
    }
}

fn parse(line: &str) -> declarations::Function {
    serde_json::from_str(line).expect("the built-in declarations parse")
}

pub(super) fn find(name: &str) -> Option<FunctionId> {
    let mut likely = Library::ALL.into_iter().filter(|it| it.is_catalogued() && it.names_entry_point(name));
    likely.find_map(|library| {
        Some(FunctionId((FIRST_ID + library as usize * BLOCK + Shelf::of(library).places.get(name)?) as u32))
    })
}

#[cold]
pub(super) fn function(id: FunctionId) -> &'static Function {
    let library = Library::ALL[(id.index() - FIRST_ID) / BLOCK];
    let (line, linked) = &Shelf::of(library).lines[id.index() % BLOCK];
    let link = || Model::builtin().link_catalogued(&parse(line), library, &mut 0).map(Box::new);
    linked.get_or_init(|| link().expect("the built-in declarations link"))
}

impl Library {
    /// The names of its catalogued functions, in order.
    pub fn catalogued(self) -> impl Iterator<Item = &'static str> {
        self.manifest().catalogue.lines().filter_map(|line| text_of(line, "\"name\":\""))
    }

    /// The declaration of one of those.
    pub fn declaration(self, name: &str) -> Option<declarations::Function> {
        let shelf = self.is_catalogued().then(|| Shelf::of(self))?;
        Some(parse(shelf.lines[*shelf.places.get(name)?].0))
    }
}
