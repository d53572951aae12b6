//! Calls the libraries above HIP again. What they choose depends on the machine, so each call is fitted to this one
//! first, and whatever is not as it was in the recording is reported.

pub mod adapter;
pub mod blas;
pub mod dnn;
pub mod nested;
pub mod pending;

use adapter::{Adapter, Substitutions};
use blas::Blas;
use dnn::state::Dnn;
use hiptape_formats::api::Library;
use nested::Nested;

pub struct Libraries {
    pub nested: Nested,
    adapters: Vec<Box<dyn Adapter>>,
}

impl Libraries {
    pub fn new(substitutions: &'static Substitutions) -> Self {
        Self {
            nested: Nested::default(),
            adapters: vec![Box::new(Dnn::new(substitutions)), Box::new(Blas::new(substitutions))],
        }
    }

    pub fn adapter(&mut self, library: Library) -> Option<&mut Box<dyn Adapter>> {
        self.adapters.iter_mut().find(|adapter| adapter.serves(library))
    }
}
