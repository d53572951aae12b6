//! The decoder against buffers that FlatBuffers' own builder makes.

use super::*;
use flatbuffers::{FlatBufferBuilder, UnionWIPOffset, WIPOffset};

type Offset = WIPOffset<UnionWIPOffset>;

#[derive(Clone, Copy)]
enum Field {
    Byte(u8),
    Long(i64),
    Float(f32),
    To(Offset),
}
use Field::*;

struct Builder(FlatBufferBuilder<'static>);

impl Builder {
    fn table(&mut self, fields: &[(u16, Field)]) -> Offset {
        let start = self.0.start_table();
        for &(slot, field) in fields {
            match field {
                Byte(value) => self.0.push_slot_always(4 + 2 * slot, value),
                Long(value) => self.0.push_slot_always(4 + 2 * slot, value),
                Float(value) => self.0.push_slot_always(4 + 2 * slot, value),
                To(offset) => self.0.push_slot_always(4 + 2 * slot, offset),
            }
        }
        self.0.end_table(start).as_union_value()
    }

    fn text(&mut self, text: &str) -> Field {
        To(self.0.create_string(text).as_union_value())
    }

    fn longs(&mut self, values: &[i64]) -> Field {
        To(self.0.create_vector(values).as_union_value())
    }

    fn node(&mut self, tag: u8, attributes: &[(u16, Field)]) -> Offset {
        let attributes = self.table(attributes);
        self.table(&[(1, Byte(2)), (2, Byte(tag)), (3, To(attributes))])
    }

    fn graph(mut self, tensors: &[Offset], nodes: &[Offset]) -> Vec<u8> {
        let [tensors, nodes] = [tensors, nodes].map(|list| To(self.0.create_vector(list).as_union_value()));
        let name = self.text("attention");
        let root = self.table(&[(0, name), (2, Byte(1)), (3, Byte(3)), (4, tensors), (5, nodes)]);
        self.0.finish(root, None);
        self.0.finished_data().into()
    }
}

fn sample() -> Vec<u8> {
    let mut builder = Builder(FlatBufferBuilder::new());
    let (dims, name, id, inputs) =
        (builder.longs(&[2, 8]), builder.text("q"), builder.text("my.rope"), builder.longs(&[3, -7]));
    let constant = To(builder.0.push(0.1f32).as_union_value());
    let tensors = [
        builder.table(&[(0, Long(3)), (4, dims), (5, Byte(1))]),
        builder.table(&[(1, name), (4, dims)]),
        builder.table(&[(0, Long(-7)), (2, Byte(99)), (6, Byte(1)), (7, constant)]),
    ];
    let early = builder.table(&[(0, Byte(34)), (1, Float(0.5)), (4, Long(1)), (5, Long(3)), (8, Long(4))]);
    let nodes = [
        builder.node(12, &[(3, Long(3)), (5, Long(-7)), (22, Long(9)), (31, Byte(1)), (36, Long(-1))]),
        builder.node(16, &[(0, id), (1, inputs)]),
        builder.table(&[(1, Byte(2)), (2, To(early))]),
        builder.node(200, &[(0, Long(3))]),
    ];
    builder.graph(&tensors, &nodes)
}

#[test]
fn tensors_take_the_graphs_types_and_nodes_their_ports_and_parameters() {
    let graph = Graph::from_flatbuffer(&sample()).unwrap();
    let tensors =
        graph.tensors.iter().map(|tensor| (tensor.uid, tensor.element.map(|element| element.name), tensor.value));
    assert_eq!(tensors.collect::<Vec<_>>(), [(-7, None, Some(0.1)), (0, Some("bf16"), None), (3, Some("f32"), None)]);
    assert_eq!((&*graph.name, &*graph.tensors[1].name, &*graph.tensors[1].dims), ("attention", "q", &[2, 8][..]));
    let ports = |ports: &[Port]| list(ports.iter().map(|port| format!("{}={}", port.role, port.uid)));
    let described = |node: &Node| {
        let parameters = list(node.parameters.iter().map(|(name, value)| format!("{name}={value}")));
        format!("{} {} {} {parameters}", node.kind, ports(&node.inputs), ports(&node.outputs))
    };
    let expected = [
        "sdpa fwd [q=0,k=0,v=0,scale=-7] [o=3,stats=9] [causal_mask=true,compute=f16,right_bound=-1]",
        "custom op [inputs=3,inputs=-7] [] [compute=f16,id=my.rope]",
        "pointwise [in_0=3] [out_0=4] [axis=1,mode=relu_fwd,relu_lower_clip=0.5]",
        "operation 200 [] [] [compute=f16]",
    ];
    assert_eq!(graph.nodes.iter().map(described).collect::<Vec<_>>(), expected);
}

#[test]
fn a_cut_or_changed_buffer_gives_an_error_or_another_graph() {
    let whole = sample();
    let cuts = (0..whole.len()).filter(|&len| Graph::from_flatbuffer(&whole[..len]).is_err());
    assert!(cuts.count() >= whole.len() - 16);
    let mut refused = 0;
    for (at, byte) in (0..whole.len()).flat_map(|at| [0, 0x7f, 0xff].map(|byte| (at, byte))) {
        let mut changed = whole.clone();
        changed[at] = byte;
        refused += usize::from(Graph::from_flatbuffer(&changed).is_err());
    }
    assert!(refused > 100);
}

#[test]
fn tables_that_share_a_long_vector_do_not_multiply_it() {
    let mut builder = Builder(FlatBufferBuilder::new());
    let dims = builder.longs(&[1; 1000]);
    let (tensor, node) = (builder.table(&[(4, dims)]), builder.node(9, &[]));
    let error = Graph::from_flatbuffer(&builder.graph(&[tensor; 1000], &[node])).unwrap_err();
    assert_eq!(error.to_string(), "it refers to its own bytes too often");
}
