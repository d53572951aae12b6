//! What a call of a library above HIP needs recorded beyond its arguments.

mod allocator;
pub mod objects;
mod scalars;

pub use allocator::wrap_allocator;

use crate::hook::{Hook, LibraryCopy};
use crate::live::Live;
use crate::process::shared;
use hiptape_formats::api::backend::{Attribute, Backend};
use hiptape_formats::api::{Direction, Library, Memory, Model, Purpose, Role, Type, Value};
use hiptape_formats::bytes::word;
use hiptape_formats::ids::{FunctionId, HandleTypeId};
use hiptape_formats::trace::{BlocksBuf, Content};
use objects::objects;
use rustc_hash::FxHashSet;
use std::sync::LazyLock;

/// In bytes. A larger count of batches is garbage.
const MAX_SCALARS: usize = 64 << 20;

/// The program's memory, with what has been found out for one call.
pub struct Informed<'a> {
    pub live: &'a Live,
    pub found: &'a BlocksBuf,
}

impl Memory for Informed<'_> {
    fn read(&self, address: u64, len: usize) -> Option<&[u8]> {
        self.live.read(address, len)
    }

    fn found_size(&self) -> Option<u64> {
        self.found.blocks().found_size()
    }

    fn description(&self, handle: u64) -> Option<&[u8]> {
        self.found.blocks().description_of(handle)
    }
}

/// The numbers that a scalar points at, unless they lie on the device. Reading those could move managed memory.
pub fn scalar_on_host<'a>(value: Value, memory: &'a Informed) -> Option<&'a [u8]> {
    let Role::Scalar(scalar) = value.role() else { return None };
    let mode = scalar.pointer_mode.as_ref().and_then(|mode| mode.eval(value.scope, memory));
    let is_on_device = mode.is_some_and(|mode| mode != 0) && shared().state.allocations.find(value.word()).is_some();
    memory.read(value.word(), value.scalar_size(memory).filter(|size| !is_on_device && *size <= MAX_SCALARS)?)
}

/// A library that logs its calls would log ours too, in the program's output.
fn is_logging(library: Library) -> bool {
    fn is_on(variable: &str) -> bool {
        let off = ["", "0", "no", "off", "false", "disable", "disabled", "error", "fatal", "warn"];
        std::env::var(variable).is_ok_and(|value| !off.contains(&value.to_lowercase().as_str()))
    }
    static LOGGING: LazyLock<[bool; Library::ALL.len()]> =
        LazyLock::new(|| Library::ALL.map(|library| library.manifest().logging.is_some_and(is_on)));
    LOGGING[library as usize]
}

fn ask(copy: &LibraryCopy, function: FunctionId, args: &[u64]) -> bool {
    // SAFETY: each of our questions is about a live object, and has places for all that the answer writes.
    !is_logging(copy.library) && unsafe { copy.probe_by_id(function, args) }
}

fn descriptor(value: Value) -> Option<(HandleTypeId, u64)> {
    let &Type::Handle(ty) = value.ty else { return None };
    value.model.descriptors.contains_key(&ty).then_some((ty, value.word()))
}

/// C++ clients, MIOpenDriver among them, make tensor descriptors without the API. One starts with its lengths and its
/// strides, each in a `std::vector`, which garbage does not look like.
fn looks_like_a_tensor(handle: u64, live: &Live) -> bool {
    let words: Vec<u64> = live.read(handle, 96).unwrap_or_default().chunks(8).map(word).collect();
    let length = |vector: &[u64]| {
        let bytes =
            vector[1].checked_sub(vector[0]).filter(|bytes| (8..=64).contains(bytes) && vector[1] <= vector[2])?;
        live.read(vector[0], bytes as usize).map(<[u8]>::len)
    };
    words.windows(6).any(|pair| length(pair).is_some_and(|first| length(&pair[3..]) == Some(first)))
}

fn describe(copy: &LibraryCopy, key @ (ty, handle): (HandleTypeId, u64), live: &Live, blocks: &mut BlocksBuf) {
    if Model::builtin().descriptors[&ty].is_followed() {
        return objects()
            .followed
            .get(&handle)
            .into_iter()
            .for_each(|it| blocks.push(handle, Content::Description(it)));
    }
    let is_known = objects().descriptors.contains(&key);
    let is_alive = is_known || Model::builtin()[ty] == "miopenTensorDescriptor_t" && looks_like_a_tensor(handle, live);
    if is_alive && let Some(bytes) = Model::builtin().descriptors[&ty].read(handle, &|id, args| ask(copy, id, args)) {
        blocks.push(handle, Content::Description(&bytes));
    }
}

/// The blocks for a call's entry, which the counts of its arrays may depend on.
pub fn before_call(hook: &Hook, args: &[u8], live: &Live) -> BlocksBuf {
    let (function, mut blocks, mut seen) = (hook.function, BlocksBuf::new(), FxHashSet::default());
    Model::builtin().for_each_reference(function, args, live, &mut |value, direction| match (
        descriptor(value),
        value.role(),
    ) {
        (Some(key), Role::Plain) if direction.is_read() && seen.insert(key) => {
            describe(hook.copy, key, live, &mut blocks)
        }
        (Some(key), Role::Destroyed) => {
            let mut objects = objects();
            objects.descriptors.remove(&key);
            objects.followed.remove(&key.1);
        }
        _ => {}
    });
    if function.is(Purpose::SavesSolution) {
        let solution = function.word("solution", args).filter(|&handle| blocks.blocks().description(handle).is_some());
        let (query, mut size) = (Model::builtin().function_named("miopenGetSolutionSize"), 0u64);
        if query.zip(solution).is_some_and(|(id, solution)| ask(hook.copy, id, &[solution, (&raw mut size) as u64])) {
            blocks.push(0, Content::FoundSize(size));
        }
    }
    if function.library == Library::Hipdnn && function.is(Purpose::Executes) {
        scalars::capture(&objects().scalars, function.word("variantPack", args).unwrap_or(0), live, &mut blocks);
    }
    blocks
}

/// Adds to the blocks for the exit of a call that succeeded.
pub fn after_success(hook: &Hook, args: &[u8], informed: &Informed, blocks: &mut BlocksBuf) {
    let (model, function, live) = (Model::builtin(), hook.function, informed.live);
    model.for_each_reference(function, args, live, &mut |value, direction| match (descriptor(value), value.role()) {
        (Some((ty, handle)), role @ (Role::New | Role::Changed)) if model.descriptors[&ty].is_followed() => {
            let followed = &mut objects().followed;
            let before = if matches!(role, Role::New) { Some(Vec::new()) } else { followed.remove(&handle) };
            if let Some(after) = before.map(|before| function.changed(&model.descriptors[&ty], &before, args, informed))
            {
                followed.insert(handle, after);
            }
        }
        (_, Role::Scalar(scalar)) if scalar.is_written => {
            scalar_on_host(value, informed).into_iter().for_each(|it| blocks.push(value.word(), Content::Pointee(it)))
        }
        (Some(key), Role::New) if direction == Direction::Out => {
            objects().descriptors.insert(key);
            // The others are still empty. Without a count, there is no telling which solutions were found.
            if model[key.0] == "miopenSolution_t" && function.word("numSolutions", args) != Some(0) {
                describe(hook.copy, key, live, blocks);
            }
        }
        (Some(key), Role::Changed) => describe(hook.copy, key, live, blocks),
        _ => {}
    });
    if function.library != Library::Hipdnn {
        return;
    }
    scalars::follow(&mut objects().scalars, function, args, live);
    // Heuristics choose the engine, and the program need not ask which.
    if function.is(Purpose::SetsAttribute)
        && let Some(set) = Attribute::of(function, args).filter(|set| set.is("ATTR_EXECUTION_PLAN_ENGINE_CONFIG"))
        && let Some(config) = live.word(set.elements)
        && let Some(engine) =
            (Backend { library: Library::Hipdnn, call: &|id, args| ask(hook.copy, id, args) }).engine_of(config)
    {
        blocks.push(config, Content::Engine(engine));
    }
}
