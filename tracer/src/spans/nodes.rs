//! Tells which node of a graph each span of a launch belongs to. HIP gives only the kernel's name, so nodes that run the
//! same thing are told apart by their order, where the graph's edges fix one.

use hiptape_channel::GraphNode;
use hiptape_formats::trace::DeviceSpan;
use rustc_hash::FxHashMap;

/// What a node runs, as far as HIP's reports show it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Class {
    /// Numbers the kernel's bare name, and the whole name that tells a template's instances or overloads apart.
    Kernel {
        bare: u32,
        whole: Option<u32>,
    },
    Copy,
    Fill,
}

impl Class {
    /// The class of all kernels with its bare name.
    fn family(self) -> Self {
        if let Self::Kernel { bare, .. } = self { Self::Kernel { bare, whole: None } } else { self }
    }
}

enum Members {
    /// All of the class's work is in this node.
    One(u32),
    /// A node for each span, in the order in which they run.
    Ordered(Vec<u32>),
    Unordered,
}

pub struct GraphShape {
    /// Of each class and each family, with how many spans it should have.
    classes: FxHashMap<Class, (usize, Members)>,
    /// How many spans a launch should give.
    pub spans: usize,
}

impl GraphShape {
    /// `classes_of` gives `None` for a kernel that is unknown, and so could pass for any other.
    pub fn new(nodes: &[GraphNode], mut classes_of: impl FnMut(&GraphNode) -> Option<Vec<Class>>) -> Option<Self> {
        let order = running_order(nodes)?;
        let mut positions = vec![0; nodes.len()];
        let (mut members, mut spans) = (FxHashMap::<Class, Vec<u32>>::default(), 0);
        for (position, &node) in order.iter().enumerate() {
            positions[node as usize] = position;
            for class in classes_of(&nodes[node as usize])? {
                spans += 1;
                members.entry(class.family()).or_default().push(node);
                if class != class.family() {
                    members.entry(class).or_default().push(node);
                }
            }
        }
        let classify = |list: Vec<u32>| match list[..] {
            [first, .., last] if first != last => {
                let is_ordered = list.windows(2).all(|pair| precedes(pair[0], pair[1], nodes, &positions));
                if is_ordered { Members::Ordered(list) } else { Members::Unordered }
            }
            _ => Members::One(list[0]),
        };
        let classes = members.into_iter().map(|(class, list)| (class, (list.len(), classify(list))));
        Some(Self { classes: classes.collect(), spans })
    }

    /// Whether these are reports of all of a launch's work.
    pub fn is_covered_by(&self, reported: &[Class]) -> bool {
        let mut counts = FxHashMap::<Class, usize>::default();
        reported.iter().for_each(|class| *counts.entry(class.family()).or_default() += 1);
        let mut families = self.classes.iter().filter(|(class, _)| **class == class.family());
        families.all(|(family, (expected, _))| counts.get(family).is_some_and(|count| count >= expected))
    }

    /// Sets the node of each of one launch's spans, where there is no doubt.
    pub fn assign(&self, spans: &mut [(Class, DeviceSpan)]) {
        spans.sort_by_key(|(class, span)| (class.family(), span.start_ns));
        for family in spans.chunk_by_mut(|a, b| a.0.family() == b.0.family()) {
            if self.place(family[0].0.family(), family) {
                continue;
            }
            // Two demanglers made the whole names, so they count only if every one came as often as expected.
            family.sort_by_key(|(class, _)| *class);
            let is_complete =
                |class, alike: &[_]| self.classes.get(&class).is_some_and(|(count, _)| *count == alike.len());
            if is_complete(family[0].0.family(), family)
                && family.chunk_by(|a, b| a.0 == b.0).all(|alike| is_complete(alike[0].0, alike))
            {
                family.chunk_by_mut(|a, b| a.0 == b.0).for_each(|alike| _ = self.place(alike[0].0, alike));
            }
        }
    }

    /// Takes all of a class's spans in the order in which they ran, and says whether they got their nodes.
    fn place(&self, class: Class, alike: &mut [(Class, DeviceSpan)]) -> bool {
        match self.classes.get(&class) {
            Some((_, Members::One(node))) => alike.iter_mut().for_each(|(_, span)| span.node = Some(*node)),
            Some((count, Members::Ordered(nodes))) if *count == alike.len() => {
                alike.iter_mut().zip(nodes).for_each(|((_, span), node)| span.node = Some(*node));
            }
            _ => return false,
        }
        true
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

/// The words and numbers of a name, without what demanglers write differently: `4u` and `(unsigned int)4` are both `4`.
pub fn whole_name(name: &str) -> String {
    let demangled = hiptape_formats::text::demangle(name);
    let mut words = Vec::<&str>::new();
    let (mut group_start, mut cast) = (0, None);
    for piece in demangled.split_inclusive(|c: char| !c.is_alphanumeric() && c != '_') {
        let word = piece.trim_end_matches(|c: char| !c.is_alphanumeric() && c != '_');
        let mark = &piece[word.len()..];
        let is_number = word.starts_with(|c: char| c.is_ascii_digit());
        if let Some(start) = cast.take().filter(|_| is_number || word.is_empty() && mark == "-") {
            words.truncate(start);
        }
        words.extend(
            [if is_number { word.trim_end_matches(['u', 'l']) } else { word }]
                .into_iter()
                .filter(|word| !word.is_empty()),
        );
        match mark {
            "(" => group_start = words.len(),
            ")" => cast = Some(group_start),
            "-" | "*" => words.push(mark),
            _ => {}
        }
    }
    words.join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;
    use hiptape_formats::ids::Seq;
    use hiptape_formats::trace::SpanKind;

    /// The nodes given to spans that start at these times, each with the instance of one template that it ran.
    fn assigned_among(edges: &[&[u32]], instances: &[u32], reported: &[(u32, u64)]) -> Vec<Option<u32>> {
        let instance = |whole| Class::Kernel { bare: 0, whole: Some(whole) };
        let nodes: Vec<_> = edges.iter().map(|after| GraphNode { after: after.to_vec(), work: Vec::new() }).collect();
        let span =
            |start_ns| DeviceSpan { seq: Seq(0), node: None, kind: SpanKind::Kernel, device: 0, start_ns, end_ns: 9 };
        let mut spans: Vec<_> = reported.iter().map(|&(whole, start)| (instance(whole), span(start))).collect();
        let mut order = running_order(&nodes).unwrap().into_iter();
        GraphShape::new(&nodes, |_| Some(vec![instance(instances[order.next()? as usize])]))
            .unwrap()
            .assign(&mut spans);
        spans.sort_by_key(|(_, span)| span.start_ns);
        spans.iter().map(|(_, span)| span.node).collect()
    }

    /// In a graph whose nodes all run one kernel.
    fn assigned(edges: &[&[u32]], starts: &[u64]) -> Vec<Option<u32>> {
        assigned_among(edges, &[0; 3], &starts.iter().map(|&start| (0, start)).collect::<Vec<_>>())
    }

    #[test]
    fn parallel_instances_of_a_template_get_nodes_only_if_all_their_names_fit() {
        let parallel: [&[u32]; 3] = [&[], &[], &[]];
        assert_eq!(assigned_among(&parallel, &[4, 5, 6], &[(6, 1), (4, 2), (5, 3)]), [Some(2), Some(0), Some(1)]);
        assert_eq!(assigned_among(&parallel, &[4, 5, 5], &[(5, 1), (4, 2), (5, 3)]), [None, Some(0), None]);
        assert_eq!(assigned_among(&parallel, &[4, 5, 6], &[(6, 1), (4, 2), (9, 3)]), [None; 3]);
        assert_eq!(assigned_among(&parallel, &[4, 5, 6], &[(6, 1), (4, 2)]), [None; 2]);
        // Edges need no names.
        assert_eq!(assigned_among(&[&[], &[0]], &[4, 5], &[(8, 1), (9, 2)]), [Some(0), Some(1)]);
    }

    #[test]
    fn whole_names_agree_however_their_numbers_are_written() {
        assert_eq!(whole_name("_Z1fILj4ELin2ELb1EEvPKf"), whole_name("void f<4u, -2, true>(float const*)"));
        assert_eq!(whole_name("void f<(long)-2, (Mode)1>()"), "void f - 2 1");
        assert_ne!(whole_name("void f<-2>()"), whole_name("void f<2>()"));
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
