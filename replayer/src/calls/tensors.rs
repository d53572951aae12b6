//! The types of the buffers that a library call is given, by its operands, its tensors' descriptors or its operation graph.

use super::schedule::Entry;
use hiptape_formats::api::backend::{Attribute, constant};
use hiptape_formats::api::{Function, Library, Model, Purpose, Role, Tensor, Type};
use hiptape_formats::bytes::{word, words};
use hiptape_formats::operations::{Element, Graph};
use hiptape_formats::trace::Call;
use rustc_hash::FxHashMap;
use std::rc::Rc;
use xxhash_rust::xxh3::xxh3_64;

/// Descriptors can share their parts, so a small trace could otherwise take any time to follow.
const MAX_TENSORS: usize = 1 << 12;

/// By each tensor's id in its graph.
type Elements = Rc<FxHashMap<u64, Element>>;

#[derive(Default)]
struct Descriptor {
    /// A tensor has one id and a type, and a variant pack has a pointer for each of its ids.
    ids: Vec<u64>,
    element: Option<Element>,
    pointers: Vec<u64>,
    /// Of the graph that it is a part of, or was made for.
    elements: Elements,
}

#[derive(Default)]
pub struct Tensors {
    descriptors: FxHashMap<u64, Descriptor>,
    /// By the hash of a plan's bytes, which are opaque.
    saved_plans: FxHashMap<u64, Elements>,
}

impl Tensors {
    /// Takes in a call, and returns its typed buffers.
    pub fn follow(&mut self, entry: &Entry) -> Vec<(u64, Element)> {
        let Some(function) = entry.function().filter(|function| !function.acts) else { return Vec::new() };
        let call = &entry.call();
        if function.is(Purpose::Executes) {
            return self.executed(function, call).unwrap_or_default();
        }
        if entry.status() == Some(0) && function.library.works_through_hip() {
            self.change(function, call);
        }
        described(function, call)
    }

    fn executed(&self, function: &Function, call: &Call) -> Option<Vec<(u64, Element)>> {
        let descriptor = |param| self.descriptors.get(&function.word(param, call.args)?);
        let (plan, pack) = (descriptor("executionPlan")?, descriptor("variantPack")?);
        let typed = |(id, &pointer)| Some((pointer, *plan.elements.get(id)?));
        Some(pack.ids.iter().zip(&pack.pointers).filter_map(typed).collect())
    }

    fn change(&mut self, function: &Function, call: &Call) -> Option<()> {
        let argument = |param| function.word(param, call.args);
        let read = |param| call.inputs.pointee(argument(param)?);
        let written = |param| call.outputs().pointee(argument(param)?);
        let handle = word(call.args);
        if function.is(Purpose::SetsAttribute) {
            self.set(Attribute::of(function, call.args)?, read("arrayOfElements")?);
        } else if function.is(Purpose::GetsAttribute) {
            let get = Attribute::of(function, call.args).filter(holds_descriptors)?;
            // The results of heuristics go into descriptors that the caller has made.
            let parts = written("arrayOfElements").or(read("arrayOfElements"))?;
            let elements = self.descriptors.get(&get.descriptor)?.elements.clone();
            words(parts).for_each(|part| self.descriptors.entry(part).or_default().elements = elements.clone());
        } else if function.is(Purpose::DestroysDescriptor) {
            self.descriptors.remove(&handle);
        } else if let Some(plan) = written("serializedPlan").or(written("serializedBlob")) {
            self.saved_plans.insert(xxh3_64(plan), self.descriptors.get(&handle)?.elements.clone());
        } else {
            let elements = match (read("serializedPlan").or(read("serializedGraph")), read("jsonGraph")) {
                (Some(bytes), _) if let Some(saved) = self.saved_plans.get(&xxh3_64(bytes)) => saved.clone(),
                (Some(bytes), _) => elements_of(Graph::from_flatbuffer(bytes).ok()?),
                (None, text) => elements_of(Graph::from_json(text?).ok()?),
            };
            self.descriptors.insert(word(written("descriptor")?), Descriptor { elements, ..Descriptor::default() });
        }
        Some(())
    }

    fn set(&mut self, attribute: Attribute, bytes: &[u8]) {
        let mut own = self.descriptors.remove(&attribute.descriptor).unwrap_or_default();
        let values = || words(bytes).take(MAX_TENSORS);
        if attribute.is("ATTR_TENSOR_UNIQUE_ID") || attribute.is("ATTR_VARIANT_PACK_UNIQUE_IDS") {
            own.ids = values().collect();
        } else if attribute.is("ATTR_VARIANT_PACK_DATA_POINTERS") {
            own.pointers = values().collect();
        } else if attribute.is("ATTR_TENSOR_DATA_TYPE") {
            let is_hipdnn = attribute.library == Library::Hipdnn;
            own.element = if is_hipdnn { Element::of_hipdnn(word(bytes)) } else { Element::of_miopen(word(bytes)) };
        } else if holds_descriptors(&attribute) {
            let parts = values().filter_map(|part| self.descriptors.get(&part));
            let tensors = parts.flat_map(|part| {
                let inner = part.elements.iter().map(|(&id, &element)| (id, element));
                inner.chain(part.ids.first().copied().zip(part.element))
            });
            let room = MAX_TENSORS.saturating_sub(own.elements.len());
            Rc::make_mut(&mut own.elements).extend(tensors.take(room));
        }
        self.descriptors.insert(attribute.descriptor, own);
    }
}

fn holds_descriptors(attribute: &Attribute) -> bool {
    constant(attribute.library, "TYPE_BACKEND_DESCRIPTOR") == Some(attribute.ty)
}

fn elements_of(graph: Graph) -> Elements {
    Rc::new(graph.tensors.iter().filter_map(|tensor| Some((tensor.uid as u64, tensor.element?))).collect())
}

/// Its operands, and the other buffers that follow a tensor's descriptor among its arguments.
fn described(function: &Function, call: &Call) -> Vec<(u64, Element)> {
    let model = Model::builtin();
    let values: Vec<_> = model.arguments(function, call.args).map(|(_, value)| value).collect();
    let typed = values.windows(2).filter_map(|pair| {
        let (&Type::Handle(ty), Role::Address) = (pair[0].ty, pair[1].role()) else { return None };
        Some((pair[1].word(), Tensor::of(model.description(ty, pair[0].word(), &call.inputs)?)?.element))
    });
    let operands = model.operands(function, call.args, &call.inputs).into_iter().filter(|it| !it.is_indirect);
    let mut all: Vec<_> = typed.chain(operands.map(|operand| (operand.address(), operand.number.element))).collect();
    let on_device = values.iter().filter(|value| call.inputs.pointee(value.word()).is_none());
    all.extend(on_device.filter_map(|value| Some((value.word(), value.scalar_type(&call.inputs)?.element))));
    all
}
