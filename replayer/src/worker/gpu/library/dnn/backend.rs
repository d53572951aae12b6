//! Follows the descriptors of hipDNN and of MIOpen's graph API. A variant pack cannot change once it is finalized, so
//! an execution that needs other pointers here gets a new one.

use super::state::{Descriptors, Dnn};
use crate::worker::gpu::library::pending::Pending;
use anyhow::{Context, Result};
use hiptape_formats::api::backend::{Attribute, Backend, constant};
use hiptape_formats::api::{Model, Purpose, Type};
use hiptape_formats::bytes::{from_words, word, words};

const WORKSPACE: &str = "ATTR_VARIANT_PACK_WORKSPACE";

/// Lends the means to make calls of the replayer's own in the call's library.
pub fn with_backend<T>(call: &Pending, visit: impl FnOnce(Backend) -> T) -> T {
    visit(Backend { library: call.function.library, call: &call.caller() })
}

/// The recorded arguments of a call that sets an attribute, or of one that gets one.
pub fn attribute(call: &Pending, purpose: Purpose) -> Option<Attribute> {
    Attribute::of(call.function, call.recorded.args).filter(|_| call.function.is(purpose))
}

fn name_of(call: &Pending, attribute: Attribute) -> Option<&'static str> {
    let Type::Enum(names) = call.function.param("attributeName")?.ty else { return None };
    Model::builtin()[names].name_of(attribute.name)
}

impl Descriptors {
    pub fn follow(&mut self, call: &Pending) {
        if let Some(set) = attribute(call, Purpose::SetsAttribute) {
            let elements = call.recorded.inputs.pointee(set.elements).unwrap_or_default();
            if name_of(call, set).is_some_and(|name| name.contains("_VARIANT_PACK_") || name.contains("_ENGINE_")) {
                self.known.entry(set.descriptor).or_default().attributes.push((set, elements.into()));
            }
            if set.is("ATTR_EXECUTION_PLAN_ENGINE_CONFIG") {
                let workspace = self.known.get(&word(elements)).and_then(|config| config.workspace);
                self.known.entry(set.descriptor).or_default().workspace = workspace;
            }
        } else if let Some(get) = attribute(call, Purpose::GetsAttribute) {
            if get.is("ATTR_EXECUTION_PLAN_WORKSPACE_SIZE") || get.is("ATTR_ENGINECFG_WORKSPACE_SIZE") {
                self.known.entry(get.descriptor).or_default().workspace = words(call.wrote("arrayOfElements")).next();
            }
        } else if call.function.is(Purpose::DestroysDescriptor) {
            self.temporaries.extend(self.known.remove(&call.was("descriptor")).and_then(|gone| gone.heuristics));
            self.destroy_temporaries(call);
        }
    }

    pub fn destroy_temporaries(&mut self, call: &Pending) {
        for descriptor in self.temporaries.drain(..) {
            with_backend(call, |backend| backend.call("DestroyDescriptor", &[descriptor]));
        }
    }
}

impl Dnn {
    /// No argument gives the size of an execution's workspace. The program is taken to have given what it was asked for.
    fn larger_workspace(&mut self, call: &Pending) -> Result<Option<u64>> {
        let plan = call.get("executionPlan");
        let needed =
            with_backend(call, |backend| backend.get(plan, "ATTR_EXECUTION_PLAN_WORKSPACE_SIZE", "TYPE_INT64", 0));
        let known = |name| self.backend.known.get(&call.was(name));
        let pointer = known("variantPack").and_then(|pack| pack.attribute(WORKSPACE)).unwrap_or(0);
        let rest_of_allocation = call.addresses.find(pointer).map_or(0, |found| found.recorded.end - pointer);
        let unasked = if self.substitutions.has_any() { 0 } else { rest_of_allocation };
        let supplied = known("executionPlan").and_then(|plan| plan.workspace).unwrap_or(unasked);
        let Some(needed) = needed.filter(|&needed| needed > supplied) else { return Ok(None) };
        self.grew(call, supplied, needed);
        self.workspaces.scratch(call, needed).map(Some)
    }

    /// The pointers that the call has blocks for are those of scalars on the host.
    pub fn repack(&mut self, call: &mut Pending) -> Result<()> {
        if call.purpose() != Purpose::Executes {
            return Ok(());
        }
        let (workspace, inputs, library) = (self.larger_workspace(call)?, call.recorded.inputs, call.function.library);
        let Some(pack) = self.backend.known.get(&call.was("variantPack")) else { return Ok(()) };
        let holds_pointers = |set: &Attribute| constant(library, "TYPE_VOID_PTR") == Some(set.ty);
        let pointers =
            pack.attributes.iter().filter(|(set, _)| holds_pointers(set)).flat_map(|(_, bytes)| words(bytes));
        if workspace.is_none() && pointers.into_iter().all(|pointer| inputs.pointee(pointer).is_none()) {
            return Ok(());
        }
        let mut calls = Vec::new();
        for (set, bytes) in pack.attributes.iter().filter(|(set, _)| workspace.is_none() || !set.is(WORKSPACE)) {
            let live = |pointer| match inputs.pointee(pointer) {
                Some(scalar) => call.arguments.keep(scalar),
                None if pointer == 0 => 0,
                None => call.addresses.for_library(pointer).pointer,
            };
            let elements = if holds_pointers(set) {
                from_words(&words(bytes).map(live).collect::<Vec<_>>())
            } else {
                bytes.clone()
            };
            let is_plain = holds_pointers(set) || constant(library, "TYPE_INT64") == Some(set.ty);
            anyhow::ensure!(is_plain, "its variant pack has an attribute of a type that cannot be copied");
            calls.push([set.name, set.ty, (elements.len() / 8) as u64, call.arguments.keep(&elements)]);
        }
        let temporaries = &mut self.backend.temporaries;
        let new = with_backend(call, |backend| {
            let new = backend.create("BACKEND_VARIANT_PACK_DESCRIPTOR").inspect(|&new| temporaries.push(new))?;
            calls.iter().try_for_each(|args| backend.call("SetAttribute", &[&[new], args.as_slice()].concat()))?;
            workspace.into_iter().try_for_each(|workspace| backend.set(new, WORKSPACE, "TYPE_VOID_PTR", workspace))?;
            backend.call("Finalize", &[new]).map(|()| new)
        });
        call.set("variantPack", new.context("its variant pack cannot be made again")?);
        Ok(())
    }
}
