//! Tells which node of a graph each span of a launch belongs to. HIP gives only the kernel's name, so nodes that run the
//! same thing are told apart by their order, where the graph's edges fix one.

use hiptape_channel::GraphNode;
use hiptape_formats::trace::DeviceSpan;
use std::collections::HashMap;

/// What a node runs, as far as HIP's reports show it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Class {
    /// Numbers the kernels' bare names.
    Kernel(u32),
    Copy,
    Fill,
}

enum Members {
    /// All of the class's work is in this node.
    One(u32),
    /// A node for each span, in the order in which they run.
    Ordered(Vec<u32>),
    Unordered,
}

pub struct Plan {
    classes: HashMap<Class, Members>,
    /// How many spans a launch should give.
    pub spans: usize,
}

impl Plan {
    /// `classes_of` gives `None` for a kernel that is unknown, and so could pass for any other.
    pub fn new(nodes: &[GraphNode], mut classes_of: impl FnMut(&GraphNode) -> Option<Vec<Class>>) -> Option<Self> {
        let order = running_order(nodes)?;
        let mut positions = vec![0; nodes.len()];
        let mut members = HashMap::<Class, Vec<u32>>::new();
        for (position, &node) in order.iter().enumerate() {
            positions[node as usize] = position;
            classes_of(&nodes[node as usize])?
                .into_iter()
                .for_each(|class| members.entry(class).or_default().push(node));
        }
        let spans = members.values().map(Vec::len).sum();
        let classify = |list: Vec<u32>| match list[..] {
            [first, .., last] if first != last => {
                let is_ordered = list.windows(2).all(|pair| precedes(pair[0], pair[1], nodes, &positions));
                if is_ordered { Members::Ordered(list) } else { Members::Unordered }
            }
            _ => Members::One(list[0]),
        };
        Some(Self { classes: members.into_iter().map(|(class, list)| (class, classify(list))).collect(), spans })
    }

    /// Sets the node of each of one launch's spans, where there is no doubt.
    pub fn assign(&self, spans: &mut [(Class, DeviceSpan)]) {
        spans.sort_by_key(|(class, span)| (*class, span.start_ns));
        for alike in spans.chunk_by_mut(|a, b| a.0 == b.0) {
            match self.classes.get(&alike[0].0) {
                Some(Members::One(node)) => alike.iter_mut().for_each(|(_, span)| span.node = Some(*node)),
                Some(Members::Ordered(nodes)) if nodes.len() == alike.len() => {
                    alike.iter_mut().zip(nodes).for_each(|((_, span), node)| span.node = Some(*node));
                }
                _ => {}
            }
        }
    }
}

/// Each node after those that it waits for. `None` if there is no such order.
fn running_order(nodes: &[GraphNode]) -> Option<Vec<u32>> {
    let mut followers = vec![0; nodes.len()];
    for &before in nodes.iter().flat_map(|node| &node.after) {
        *followers.get_mut(before as usize)? += 1;
    }
    let mut ready: Vec<_> = (0..nodes.len() as u32).filter(|&node| followers[node as usize] == 0).collect();
    let mut order = Vec::new();
    while let Some(node) = ready.pop() {
        order.push(node);
        for &before in &nodes[node as usize].after {
            followers[before as usize] -= 1;
            ready.extend((followers[before as usize] == 0).then_some(before));
        }
    }
    order.reverse();
    (order.len() == nodes.len()).then_some(order)
}

fn precedes(earlier: u32, later: u32, nodes: &[GraphNode], positions: &[usize]) -> bool {
    let (start, end) = (positions[earlier as usize], positions[later as usize]);
    let (mut seen, mut frontier) = (vec![false; end - start], vec![later]);
    while let Some(node) = frontier.pop() {
        if node == earlier {
            return true;
        }
        frontier.extend(nodes[node as usize].after.iter().filter(|&&before| {
            positions[before as usize].checked_sub(start).is_some_and(|at| !std::mem::replace(&mut seen[at], true))
        }));
    }
    false
}

/// The function's own name. HIP demangles some names and not others, and no two demanglers agree on the rest.
pub fn bare_name(name: &str) -> String {
    let mut depth = 0;
    let demangled = hiptape_formats::text::demangle(name);
    let outside_brackets = demangled.chars().filter(|c| {
        depth += i32::from("(<[{".contains(*c)) - i32::from(")>]}".contains(*c));
        depth == 0 && !")>]}".contains(*c)
    });
    outside_brackets.collect::<String>().trim_end().rsplit([' ', ':']).next().unwrap_or_default().into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use hiptape_formats::ids::Seq;
    use hiptape_formats::trace::SpanKind;

    /// The nodes given to spans that start at these times, in a graph whose nodes all run one kernel.
    fn assigned(edges: &[&[u32]], starts: &[u64]) -> Vec<Option<u32>> {
        let nodes: Vec<_> = edges.iter().map(|after| GraphNode { after: after.to_vec(), work: Vec::new() }).collect();
        let span =
            |start_ns| DeviceSpan { seq: Seq(0), node: None, kind: SpanKind::Kernel, device: 0, start_ns, end_ns: 9 };
        let mut spans: Vec<_> = starts.iter().map(|&start| (Class::Kernel(0), span(start))).collect();
        Plan::new(&nodes, |_| Some(vec![Class::Kernel(0)])).unwrap().assign(&mut spans);
        spans.iter().map(|(_, span)| span.node).collect()
    }

    #[test]
    fn equal_kernels_get_nodes_only_if_edges_order_them_and_none_is_missing() {
        assert_eq!(assigned(&[&[2], &[], &[1]], &[3, 1, 2]), [Some(1), Some(2), Some(0)]);
        assert_eq!(assigned(&[&[2], &[], &[1]], &[3, 1]), [None; 2]);
        assert_eq!(assigned(&[&[], &[0], &[0]], &[1, 2, 3]), [None; 3]);
    }

    #[test]
    fn mangled_and_demangled_names_agree() {
        assert_eq!(bare_name("_ZN2at12_GLOBAL__N_15scaleIfLi4EEEvPT_"), "scale");
        assert_eq!(bare_name("void at::(anonymous namespace)::scale<'lambda'(int), 4>(float*)"), "scale");
        assert_eq!(bare_name("triton_poi_0"), "triton_poi_0");
    }
}
