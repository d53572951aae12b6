//! MIOpen's fusion plans: chains of operations, each of which takes the result of the one before.

use super::defined::{Defined, Use};
use super::from_descriptors::{constant, plain_value};
use crate::arguments::by_name::Arguments;
use hiptape_formats::api::Purpose;
use hiptape_formats::operations::{Element, Graph, Node, Port, Tensor, list};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// MIOpen fuses a handful at most.
const MAX_NODES: usize = 32;

#[derive(Clone, Debug, Default)]
pub struct FusionPlan {
    /// Its last tensor is its result so far.
    graph: Graph,
    compiled: Option<Arc<Defined>>,
}

pub type Plans = FxHashMap<u64, Arc<FusionPlan>>;

/// A plan that MIOpen cannot compile is shown all the same.
pub fn follow(plans: &mut Arc<Plans>, arguments: Arguments) -> Option<Use> {
    let handle = arguments.word("fusePlanDesc")?;
    let mut keep = |handle, plan| _ = Arc::make_mut(plans).insert(handle, Arc::new(plan));
    let purpose = arguments.function.traits.purpose;
    if purpose == Purpose::CreatesFusionPlan {
        let graph = Graph { tensors: vec![tensor(arguments, "inputDesc", "x")], ..Graph::default() };
        keep(arguments.new_handle("fusePlanDesc")?, FusionPlan { graph, compiled: None });
        return None;
    }
    let old = plans.get(&handle)?.clone();
    let mut keep = |plan| _ = Arc::make_mut(plans).insert(handle, Arc::new(plan));
    match purpose {
        Purpose::ExecutesFusionPlan => return old.compiled.clone().map(Use::Executes),
        Purpose::CompilesFusionPlan => {
            let mut graph = old.graph.clone();
            if let [_, .., last] = &mut graph.tensors[..] {
                (last.name, last.is_virtual) = ("y".into(), false);
            }
            let defined = Arc::new(Defined { graph: Ok(graph.sorted()), kind: "fusion plan", by: arguments.call.seq });
            keep(FusionPlan { compiled: Some(defined.clone()), graph: old.graph.clone() });
            return Some(Use::Defines(defined));
        }
        _ if !arguments.succeeded() => {}
        Purpose::DestroysFusionPlan => _ = Arc::make_mut(plans).remove(&handle),
        _ if old.graph.nodes.len() == MAX_NODES => {}
        _ => keep(FusionPlan { graph: extended(old.graph.clone(), arguments)?, compiled: None }),
    }
    None
}

fn tensor(arguments: Arguments, param: &str, name: &str) -> Tensor {
    let signed = |numbers: Vec<u64>| numbers.into_iter().map(|number| number as i64).collect();
    let known = arguments.tensor(param).map(|known| Tensor {
        element: Element::named(known.element.name),
        dims: signed(known.dims),
        strides: signed(known.strides),
        ..Tensor::default()
    });
    Tensor { name: name.into(), ..known.unwrap_or_default() }
}

fn extended(mut graph: Graph, arguments: Arguments) -> Option<Graph> {
    let input = graph.tensors.last()?.clone();
    let mut result = Tensor { name: String::new(), strides: Vec::new(), is_virtual: true, ..input.clone() };
    let (kind, param, roles): (_, _, &[&str]) = match arguments.function.traits.purpose {
        Purpose::FusesConvolution => ("convolution forward", "wDesc", &["w"]),
        Purpose::FusesBias => ("bias", "bDesc", &["bias"]),
        Purpose::FusesActivation => ("activation", "", &[]),
        Purpose::FusesActivationBackward => ("activation backward", "", &[]),
        Purpose::FusesBatchnormInference => {
            ("batchnorm inference", "bnScaleBiasMeanVarDesc", &["scale", "bias", "mean", "variance"])
        }
        Purpose::FusesBatchnorm => ("batchnorm", "", &[]),
        Purpose::FusesBatchnormBackward => ("batchnorm backward", "", &[]),
        _ => return None,
    };
    let mut node =
        Node { kind: kind.into(), inputs: vec![Port { role: "x".into(), uid: input.uid }], ..Node::default() };
    let mut add = |role: &str, tensor| {
        let uid = graph.tensors.len() as i64;
        graph.tensors.push(Tensor { uid, ..tensor });
        Port { role: role.into(), uid }
    };
    node.inputs.extend(roles.iter().map(|role| add(role, tensor(arguments, param, role))));
    if let Some(mode) = constant(arguments, "mode").or_else(|| constant(arguments, "bn_mode")) {
        node.set("mode", plain_value(&mode).trim_start_matches("bn").into());
    }
    if let Some(convolution) = arguments.description("convDesc") {
        let [pads, strides, dilations, groups] =
            ["pads", "strides", "dilations", "groups"].map(|name| convolution.numbers(name));
        let weights = tensor(arguments, "wDesc", "");
        result.dims = convolved(&input.dims, &weights.dims, [&pads, &strides, &dilations]).unwrap_or_default();
        [("padding", pads), ("stride", strides), ("dilation", dilations)]
            .into_iter()
            .for_each(|(name, numbers)| node.set(name, list(numbers)));
        groups.into_iter().filter(|&count| count > 1).for_each(|count| node.set("groups", count.to_string()));
    }
    node.outputs.push(add("y", result));
    graph.nodes.push(node);
    Some(graph)
}

/// The dimensions of a convolution's result.
fn convolved(input: &[i64], weights: &[i64], [pads, strides, dilations]: [&[u64]; 3]) -> Option<Vec<i64>> {
    let side = |axis: usize| {
        let [pad, stride, dilation] =
            [pads, strides, dilations].map(|numbers| Some(*numbers.get(axis)? as i32 as i128));
        let reach = dilation? * (i128::from(*weights.get(axis + 2)?) - 1) + 1;
        i64::try_from((i128::from(input[axis + 2]) + 2 * pad? - reach).checked_div(stride?)? + 1).ok()
    };
    [input.first().copied(), weights.first().copied()]
        .into_iter()
        .chain((0..input.len().checked_sub(2)?).map(side))
        .collect()
}
