//! Makes a model of declarations and notes.

use super::declarations::Declarations;
use super::model::Model;
use super::{link, notes};
use anyhow::Result;
use std::sync::LazyLock;

impl Model {
    /// The model that this release records and replays with.
    #[inline]
    pub fn builtin() -> &'static Self {
        static MODEL: LazyLock<Model> =
            LazyLock::new(|| Model::new(Declarations::builtin()).expect("the built-in declarations link"));
        &MODEL
    }

    /// Links declarations, which may be a trace's, with this release's notes. Of a note that does not fit them,
    /// the rest is left out, and its function does not replay.
    pub fn new(declarations: &[Declarations]) -> Result<Self> {
        let mut model = link::link(declarations)?;
        notes::apply(&mut model, &notes::builtin());
        for function in &mut model.functions {
            function.no_replay = function.library.needs_no_replay().map(String::from).or(function.no_replay.take());
        }
        Ok(model)
    }
}
