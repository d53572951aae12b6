//! Makes a model of declarations and notes.

use super::declarations::{self, Declarations};
use super::library::Library;
use super::model::{Catalogue, Function, Model};
use super::{catalogue, link, notes, on_demand};
use crate::ids::FunctionId;
use anyhow::Result;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

static IS_ON_DEMAND: AtomicBool = AtomicBool::new(false);

impl Model {
    /// The model that this release records and replays with.
    #[inline]
    pub fn builtin() -> &'static Self {
        static MODEL: LazyLock<&Model> = LazyLock::new(|| match IS_ON_DEMAND.load(Relaxed) {
            true => on_demand::model(),
            false => {
                let params = |model: &Model, id: FunctionId| model[id].params.clone();
                let catalogue = Some(Catalogue { find: catalogue::find, function: catalogue::function, params });
                let model = Model::new(Declarations::builtin()).expect("the built-in declarations link");
                Box::leak(Box::new(Model { catalogue, ..model }))
            }
        });
        &MODEL
    }

    /// Has [`Self::builtin`] link each function when it is first asked for. This must come before any use of that.
    pub fn link_on_demand() {
        IS_ON_DEMAND.store(true, Relaxed);
    }

    /// Those of all its entry points, the catalogue's too.
    pub fn names() -> impl Iterator<Item = &'static str> {
        let linked = Self::builtin().functions.iter().filter(|function| function.is_entry_point());
        linked.map(|function| function.name.as_str()).chain(Library::ALL.into_iter().flat_map(Library::catalogued))
    }

    /// Links declarations, which may be a trace's, with this release's notes. Of a note that does not fit them,
    /// the rest is left out, and its function does not replay.
    pub fn new(declarations: &[Declarations]) -> Result<Self> {
        let mut model = link::link(declarations)?;
        notes::apply(&mut model, &notes::builtin());
        Ok(model)
    }

    /// Adds a function that a trace's schema lacks. It has a declaration if the recorder's catalogue had one.
    pub fn add(
        &mut self,
        name: &str,
        library: Library,
        declared: Option<&declarations::Function>,
    ) -> Result<FunctionId> {
        let mut weight = self.weight;
        let function = match declared {
            Some(declared) => self.link_catalogued(declared, library, &mut weight)?,
            None => self.undeclared(name, library),
        };
        self.weight = weight;
        Ok(self.push_function(function))
    }

    pub(super) fn link_catalogued(
        &self,
        declared: &declarations::Function,
        library: Library,
        weight: &mut usize,
    ) -> Result<Function> {
        let mut function = link::function(self, declared, library, weight)?;
        _ = notes::apply_to_catalogued(&mut function, self);
        Ok(function)
    }
}
