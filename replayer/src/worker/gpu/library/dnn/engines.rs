//! hipDNN's engines: the recorded one, by its id, where this machine has it, and else the one that heuristics prefer.

use super::backend::{attribute, with_backend};
use super::state::Dnn;
use crate::worker::gpu::library::pending::Pending;
use hiptape_formats::api::backend::{Backend, constant};
use hiptape_formats::api::{Library, Model, Purpose};
use hiptape_formats::bytes::{word, words};

const DESCRIPTOR: &str = "TYPE_BACKEND_DESCRIPTOR";
const RESULTS: &str = "ATTR_ENGINEHEUR_RESULTS";
const GRAPH: &str = "ATTR_ENGINE_OPERATION_GRAPH";
const ID: &str = "ATTR_ENGINE_GLOBAL_INDEX";

/// A finalized descriptor with these attributes, each a name, a type and a value. It is added to `made` in any case.
fn make(backend: Backend, kind: &str, attributes: &[(&str, &str, u64)], made: &mut Vec<u64>) -> Option<u64> {
    let new = backend.create(kind).inspect(|&new| made.push(new))?;
    attributes.iter().try_for_each(|&(name, ty, value)| backend.set(new, name, ty, value))?;
    backend.call("Finalize", &[new]).map(|()| new)
}

/// Where heuristics have fewer results here, the best fills the rest of the program's descriptors.
pub fn fill_results(call: &Pending) -> Option<()> {
    let get =
        attribute(call, Purpose::GetsAttribute).filter(|get| get.library == Library::Hipdnn && get.is(RESULTS))?;
    let filled_there = words(call.wrote("elementCount")).next().unwrap_or(get.count).min(get.count) as usize;
    let filled_here =
        call.ask_for(&call.function.name, "elementCount", &[("requestedElementCount", 0), ("arrayOfElements", 0)])?;
    let mut unfilled = words(call.read("arrayOfElements", 8 * filled_there)).skip(filled_here as usize);
    with_backend(call, |backend| {
        unfilled.try_for_each(|config| backend.get(call.get("descriptor"), RESULTS, DESCRIPTOR, config).map(drop))
    })
}

impl Dnn {
    fn engine_substitution(&mut self, there: u64, here: u64) {
        self.substitutions.report(format!(
            "hipDNN runs engine {}, since it has no engine {} for the graph here",
            here as i64, there as i64
        ));
    }

    /// A plan is being given its configuration.
    pub fn prefer_engine(&mut self, call: &mut Pending) -> Option<()> {
        let set = attribute(call, Purpose::SetsAttribute).filter(|set| set.is("ATTR_EXECUTION_PLAN_ENGINE_CONFIG"))?;
        // With another type, its element would be the trace's own number, and no handle of ours.
        (constant(set.library, DESCRIPTOR) == Some(set.ty) && set.count == 1).then_some(())?;
        let there = call.recorded.outputs().engine(word(call.recorded.inputs.pointee(set.elements)?))?;
        let config = word(call.read("arrayOfElements", 8));
        let here = with_backend(call, |backend| backend.engine_of(config)).filter(|&here| here != there)?;
        let made = &mut self.backend.temporaries;
        let recorded = with_backend(call, |backend| {
            let by_id = |graph| {
                make(
                    backend,
                    "BACKEND_ENGINE_DESCRIPTOR",
                    &[(GRAPH, DESCRIPTOR, graph), (ID, "TYPE_INT64", there)],
                    made,
                )
            };
            let engine =
                backend.with_part(config, "ATTR_ENGINECFG_ENGINE", |engine| backend.with_part(engine, GRAPH, by_id))?;
            make(backend, "BACKEND_ENGINECFG_DESCRIPTOR", &[("ATTR_ENGINECFG_ENGINE", DESCRIPTOR, engine)], made)
        });
        match recorded {
            Some(config) => call.arguments.put_word_at(call.get("arrayOfElements"), config),
            None => self.engine_substitution(there, here),
        }
        Some(())
    }

    /// An engine has been given its graph.
    pub fn prepare_replacement(&mut self, call: &Pending) -> Option<()> {
        let set =
            attribute(call, Purpose::SetsAttribute).filter(|set| set.library == Library::Hipdnn && set.is(GRAPH))?;
        let heuristics = &mut self.backend.known.get_mut(&set.descriptor)?.heuristics;
        with_backend(call, |backend| {
            *heuristics = heuristics.or_else(|| backend.create("BACKEND_ENGINEHEUR_DESCRIPTOR"));
            backend.set(
                (*heuristics)?,
                "ATTR_ENGINEHEUR_OPERATION_GRAPH",
                DESCRIPTOR,
                word(call.read("arrayOfElements", 8)),
            )
        })
    }

    /// An engine that the program chose by its id has failed to finalize. Another takes over its handle.
    pub fn replace_engine(&mut self, call: &mut Pending) -> Option<()> {
        let recorded = (call.function.library == Library::Hipdnn && call.function.is(Purpose::Finalizes))
            .then(|| call.was("descriptor"))?;
        let engine = self.backend.known.get(&recorded)?;
        let ty = Model::builtin().handle_type("hipdnnBackendDescriptor_t")?;
        let (heuristics, there) = (engine.heuristics?, engine.attribute(ID)?);
        let made = &mut self.backend.temporaries;
        let replacement = with_backend(call, |backend| {
            backend.set(
                heuristics,
                "ATTR_ENGINEHEUR_MODE",
                "TYPE_HEUR_MODE",
                constant(Library::Hipdnn, "HEUR_MODE_FALLBACK")?,
            )?;
            backend.call("Finalize", &[heuristics])?;
            let config = backend.create("BACKEND_ENGINECFG_DESCRIPTOR").inspect(|&new| made.push(new))?;
            backend.get(heuristics, RESULTS, DESCRIPTOR, config)?;
            backend.call("Finalize", &[config])?;
            made.push(call.get("descriptor"));
            backend.get(config, "ATTR_ENGINECFG_ENGINE", DESCRIPTOR, 0).zip(backend.engine_of(config))
        });
        self.backend.destroy_temporaries(call);
        let (engine, here) = replacement?;
        call.handles.replace((ty, call.get("descriptor")), recorded, engine);
        self.engine_substitution(there, here);
        Some(())
    }
}
