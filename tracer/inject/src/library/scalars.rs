//! hipDNN's pass-by-value tensors: a variant pack points at them on the host, and each execution reads them anew.

use crate::live::Live;
use crate::process::shared;
use hiptape_formats::api::backend::Attribute;
use hiptape_formats::api::{Function, Memory, Purpose};
use hiptape_formats::bytes::word;
use hiptape_formats::operations::{Element, Graph};
use hiptape_formats::trace::{BlocksBuf, Content};
use rustc_hash::FxHashMap;

#[derive(Default)]
pub struct Scalars {
    /// By handle, until it is destroyed.
    descriptors: FxHashMap<u64, Descriptor>,
    /// The size of each such tensor, by its uid. A plan can come from a file, so there is no telling which graph it runs.
    sizes: FxHashMap<u64, usize>,
}

/// What matters here of a tensor or a variant pack.
#[derive(Default)]
struct Descriptor {
    uids: Vec<u64>,
    pointers: Vec<u64>,
    data_type: u64,
    is_by_value: bool,
}

impl Scalars {
    fn add(&mut self, uid: u64, element: Element) {
        let known = self.sizes.entry(uid).or_default();
        *known = element.size().max(*known);
    }
}

/// Takes in a call of hipDNN's that succeeded.
pub fn follow(scalars: &mut Scalars, function: &Function, args: &[u8], live: &Live) -> Option<()> {
    match function.traits.purpose {
        Purpose::SetsAttribute => {
            let set = Attribute::of(function, args)?;
            let words =
                || Some(live.read(set.elements, set.count.checked_mul(8)? as usize)?.chunks(8).map(word).collect());
            let descriptor = scalars.descriptors.entry(set.descriptor).or_default();
            if set.is("ATTR_TENSOR_UNIQUE_ID") || set.is("ATTR_VARIANT_PACK_UNIQUE_IDS") {
                descriptor.uids = words()?;
            } else if set.is("ATTR_VARIANT_PACK_DATA_POINTERS") {
                descriptor.pointers = words()?;
            } else if set.is("ATTR_TENSOR_DATA_TYPE") {
                descriptor.data_type = word(live.read(set.elements, 4)?);
            } else if set.is("ATTR_TENSOR_IS_RUNTIME_PASS_BY_VALUE_EXT") {
                descriptor.is_by_value = live.read(set.elements, 1)? != [0];
            }
        }
        Purpose::Finalizes => {
            let tensor = scalars.descriptors.get(&word(args)).filter(|tensor| tensor.is_by_value)?;
            scalars.add(*tensor.uids.first()?, Element::of_hipdnn(tensor.data_type)?);
        }
        Purpose::ReadsFlatbufferGraph | Purpose::ReadsJsonGraph => {
            let decode = if function.is(Purpose::ReadsJsonGraph) { Graph::from_json } else { Graph::from_flatbuffer };
            let graph = decode(live.read(word(&args[8..]), word(&args[16..]) as usize)?).ok()?;
            for tensor in graph.tensors.iter().filter(|tensor| tensor.by_value) {
                scalars.add(tensor.uid as u64, tensor.element?);
            }
        }
        Purpose::DestroysDescriptor => _ = scalars.descriptors.remove(&word(args)),
        _ => {}
    }
    Some(())
}

/// Adds the value of each such tensor in a variant pack.
pub fn capture(scalars: &Scalars, pack: u64, live: &Live, blocks: &mut BlocksBuf) {
    let shared = shared();
    let Some(Descriptor { uids, pointers, .. }) = scalars.descriptors.get(&pack) else { return };
    // Another graph may use the uid for a tensor on the device.
    for (uid, &pointer) in
        uids.iter().zip(pointers).filter(|&(_, &pointer)| shared.state.allocations.find(pointer).is_none())
    {
        if let Some(value) = scalars.sizes.get(uid).and_then(|&size| live.read(pointer, size)) {
            blocks.push(pointer, Content::Pointee(value));
        }
    }
}
