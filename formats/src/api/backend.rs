//! The descriptors of hipDNN's backend and of MIOpen's graph API, which are made and read in the same way.

use super::descriptor::Caller;
use super::library::Library;
use super::model::{Function, Model};
use crate::bytes::word;

/// Constants and functions go by their names without the library's prefix.
#[derive(Clone, Copy)]
pub struct Backend<'a> {
    pub library: Library,
    pub call: Caller<'a>,
}

/// The value of a constant such as `ATTR_ENGINEHEUR_RESULTS` in a library.
pub fn constant(library: Library, name: &str) -> Option<u64> {
    Model::builtin().constants.get(&format!("{}_{name}", library.name().to_uppercase())).copied()
}

/// The arguments of a call that sets or gets an attribute.
#[derive(Clone, Copy)]
pub struct Attribute {
    pub library: Library,
    pub descriptor: u64,
    pub name: u64,
    pub ty: u64,
    pub count: u64,
    pub elements: u64,
}

impl Attribute {
    pub fn of(function: &Function, args: &[u8]) -> Option<Self> {
        let elements = function.word("arrayOfElements", args)?;
        let [descriptor, name, ty, count] = [0, 8, 16, 24].map(|offset| args.get(offset..).map(word));
        Some(Self { library: function.library, descriptor: descriptor?, name: name?, ty: ty?, count: count?, elements })
    }

    pub fn is(&self, name: &str) -> bool {
        constant(self.library, name) == Some(self.name)
    }
}

impl Backend<'_> {
    pub fn call(&self, name: &str, args: &[u64]) -> Option<()> {
        let function = Model::builtin().function_named(&format!("{}Backend{name}", self.library.manifest().prefix))?;
        (self.call)(function, args).then_some(())
    }

    pub fn create(&self, kind: &str) -> Option<u64> {
        let mut descriptor = 0u64;
        self.call("CreateDescriptor", &[constant(self.library, kind)?, (&raw mut descriptor) as u64])?;
        Some(descriptor)
    }

    /// Sets an attribute of one element.
    pub fn set(&self, descriptor: u64, name: &str, ty: &str, value: u64) -> Option<()> {
        let (name, ty) = (constant(self.library, name)?, constant(self.library, ty)?);
        self.call("SetAttribute", &[descriptor, name, ty, 1, (&raw const value) as u64])
    }

    /// Gets the first element of an attribute, into a place that starts as `value`.
    pub fn get(&self, descriptor: u64, name: &str, ty: &str, mut value: u64) -> Option<u64> {
        let (name, ty, mut count) = (constant(self.library, name)?, constant(self.library, ty)?, 0u64);
        self.call("GetAttribute", &[descriptor, name, ty, 1, (&raw mut count) as u64, (&raw mut value) as u64])?;
        (count > 0).then_some(value)
    }

    /// Lends a descriptor that another of hipDNN's holds. Each is a new object, which its caller must destroy.
    pub fn with_part<T>(&self, whole: u64, name: &str, visit: impl FnOnce(u64) -> Option<T>) -> Option<T> {
        let part = self.get(whole, name, "TYPE_BACKEND_DESCRIPTOR", 0)?;
        let result = visit(part);
        self.call("DestroyDescriptor", &[part]);
        result
    }

    /// The id of the engine in one of hipDNN's finalized configurations.
    pub fn engine_of(&self, config: u64) -> Option<u64> {
        self.with_part(config, "ATTR_ENGINECFG_ENGINE", |engine| {
            self.get(engine, "ATTR_ENGINE_GLOBAL_INDEX", "TYPE_INT64", 0)
        })
    }
}
