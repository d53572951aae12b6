//! The descriptors of hipDNN, and of MIOpen's graph API, whose functions have the same shape.

use super::defined::{Defined, Use};
use super::from_descriptors::{self, Attribute, Object, constant};
use crate::arguments::by_name::Arguments;
use hiptape_formats::api::{Library, Purpose};
use hiptape_formats::bytes::words;
use hiptape_formats::operations::Graph;
use rustc_hash::FxHashMap;
use std::sync::Arc;
use xxhash_rust::xxh3::xxh3_64;

const MAX_SAVED_PLANS: usize = 1 << 12;

#[derive(Clone, Debug, Default)]
pub struct Descriptors {
    /// An object outlives its handle while another refers to it.
    alive: FxHashMap<u64, Arc<Object>>,
    /// A plan's bytes are opaque, so its graph is known only if this process serialized it. By their hash.
    saved_plans: FxHashMap<u64, Arc<Defined>>,
}

impl Descriptors {
    pub fn len(&self) -> usize {
        self.alive.len() + self.saved_plans.len()
    }
}

fn defined(arguments: Arguments, graph: anyhow::Result<Graph>) -> Arc<Defined> {
    let kind = if arguments.function.library == Library::Hipdnn { "hipDNN graph" } else { "MIOpen graph" };
    Arc::new(Defined { graph: graph.map_err(|error| error.to_string()), kind, by: arguments.call.seq })
}

/// A graph that the library refuses is shown all the same.
pub fn follow(all: &mut Arc<Descriptors>, arguments: Arguments) -> Option<Use> {
    let object = |param| all.alive.get(&arguments.word(param)?).cloned();
    match arguments.function.traits.purpose {
        Purpose::Executes => return object("executionPlan")?.defined.clone().map(Use::Executes),
        Purpose::Finalizes => return finalize(all, object("descriptor")?, arguments),
        Purpose::ReadsFlatbufferGraph => {
            return deserialized(all, arguments, Graph::from_flatbuffer(arguments.read("serializedGraph")?));
        }
        Purpose::ReadsJsonGraph => {
            return deserialized(all, arguments, Graph::from_json(arguments.read("jsonGraph")?));
        }
        _ if !arguments.succeeded() => {}
        Purpose::CreatesDescriptor => {
            let kind = from_descriptors::kind_of(&constant(arguments, "descriptorType")?);
            // One is made for each execution, and none has a part in a graph.
            if kind != "variant pack" {
                keep(all, arguments.new_handle("descriptor")?, Object { kind, ..Object::default() });
            }
        }
        Purpose::DestroysDescriptor => {
            _ = object("descriptor").and(arguments.word("descriptor")).map(|key| forget(all, key))
        }
        Purpose::SetsAttribute => {
            let mut changed = Arc::unwrap_or_clone(object("descriptor")?);
            let array = arguments.value("arrayOfElements")?;
            let attribute =
                Attribute::of(array, arguments.read("arrayOfElements")?, &|handle| all.alive.get(&handle).cloned());
            changed.set(constant(arguments, "attributeName")?, attribute);
            keep(all, arguments.word("descriptor")?, changed);
        }
        Purpose::GetsAttribute if constant(arguments, "attributeType")?.ends_with("_BACKEND_DESCRIPTOR") => {
            let (parent, name) = (object("descriptor")?, constant(arguments, "attributeName")?);
            // The results of heuristics go into descriptors that the caller made.
            let handles = arguments.written("arrayOfElements").or_else(|| arguments.read("arrayOfElements"))?;
            for (index, handle) in words(handles).enumerate() {
                let blank = || Object { defined: parent.defined.clone(), ..Object::default() };
                keep(all, handle, parent.children(&name).get(index).map_or_else(blank, |child| (**child).clone()));
            }
        }
        Purpose::SavesPlan => {
            let (graph, key) = (object("descriptor")?.defined.clone()?, xxh3_64(arguments.written("serializedPlan")?));
            if all.saved_plans.len() < MAX_SAVED_PLANS {
                Arc::make_mut(all).saved_plans.insert(key, graph);
            }
        }
        Purpose::LoadsPlan => {
            let bytes = arguments.read("serializedPlan")?;
            if bytes.get(4..8) == Some(b"HDGP") {
                return deserialized(all, arguments, Graph::from_flatbuffer(bytes));
            }
            let defined = all.saved_plans.get(&xxh3_64(bytes)).cloned();
            keep(all, arguments.new_handle("descriptor")?, Object { defined, ..Object::default() });
        }
        _ => {}
    }
    None
}

fn keep(all: &mut Arc<Descriptors>, handle: u64, object: Object) {
    Arc::make_mut(all).alive.insert(handle, Arc::new(object));
}

fn forget(all: &mut Arc<Descriptors>, handle: u64) {
    Arc::make_mut(all).alive.remove(&handle);
}

fn deserialized(all: &mut Arc<Descriptors>, arguments: Arguments, graph: anyhow::Result<Graph>) -> Option<Use> {
    let defined = defined(arguments, graph);
    if let Some(handle) = arguments.new_handle("descriptor") {
        let kind = from_descriptors::GRAPH.into();
        keep(all, handle, Object { kind, defined: Some(defined.clone()), ..Object::default() });
    }
    Some(Use::Defines(defined))
}

fn finalize(all: &mut Arc<Descriptors>, object: Arc<Object>, arguments: Arguments) -> Option<Use> {
    if object.kind != from_descriptors::GRAPH {
        return None;
    }
    if let Some(deserialized) = &object.defined {
        return Some(Use::Finalizes(deserialized.clone()));
    }
    let defined = defined(arguments, object.graph());
    if arguments.succeeded() {
        keep(
            all,
            arguments.word("descriptor")?,
            Object { defined: Some(defined.clone()), ..Arc::unwrap_or_clone(object) },
        );
    }
    Some(Use::Defines(defined))
}
