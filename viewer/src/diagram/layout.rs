//! Places a diagram's nodes in layers from top to bottom, and routes its edges through the channels between them.
//! Layout crates give curves in the plane; a terminal needs whole cells and shared, right-angled wires.

use super::Diagram;
use std::collections::BTreeMap;

/// Edges that skip layers are routed, the shortest first, until they pass this many layers in all.
const MAX_TRUNK_SLOTS: usize = 200_000;
const SWEEPS: usize = 4;
const GAP: i64 = 2;

/// A node, or the place where the edges from a node in an earlier layer pass through.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Slot {
    pub node: usize,
    pub is_trunk: bool,
    pub width: i64,
    pub centre: i64,
}

impl Slot {
    pub fn left(&self) -> i64 {
        self.centre - self.width / 2
    }
}

/// Joins each of its sources to each of its targets, which are slots of two layers in a row.
#[derive(Clone, Debug)]
pub struct Wire {
    pub sources: Vec<usize>,
    pub targets: Vec<usize>,
    pub extent: [i64; 2],
    /// Its row in the channel.
    pub track: i64,
}

#[derive(Clone, Debug, Default)]
pub struct Layer {
    pub top: i64,
    /// From left to right.
    pub slots: Vec<usize>,
    /// Those that lead to the next layer.
    pub wires: Vec<Wire>,
}

#[derive(Clone, Debug, Default)]
pub struct Layout {
    /// Each node has the slot of its own index.
    pub slots: Vec<Slot>,
    pub layer_of: Vec<usize>,
    pub layers: Vec<Layer>,
    pub node_height: i64,
    pub size: [i64; 2],
    /// Edges that close a cycle, or that were too long to route.
    pub undrawn_edges: usize,
}

impl Layout {
    pub fn of(diagram: &Diagram, widths: &[i64], node_height: i64) -> Self {
        let slots = widths.iter().enumerate().map(|(node, &width)| Slot { node, is_trunk: false, width, centre: 0 });
        let mut layout = Self { slots: slots.collect(), layer_of: layer_of(diagram), node_height, ..Self::default() };
        let below = layout.add_trunks(diagram);
        let mut above = vec![Vec::new(); below.len()];
        below
            .iter()
            .enumerate()
            .for_each(|(slot, targets)| targets.iter().for_each(|&target| above[target].push(slot)));
        layout.layers.resize_with(layout.layer_of.iter().max().map_or(0, |last| last + 1), Layer::default);
        layout.layer_of.iter().enumerate().for_each(|(slot, &layer)| layout.layers[layer].slots.push(slot));
        let count = layout.layers.len();
        (0..count).for_each(|layer| layout.arrange(layer, &above));
        for _ in 0..SWEEPS {
            (0..count).rev().for_each(|layer| layout.arrange(layer, &below));
            (0..count).for_each(|layer| layout.arrange(layer, &above));
        }
        let left = layout.slots.iter().map(Slot::left).min().unwrap_or(0);
        layout.slots.iter_mut().for_each(|slot| slot.centre -= left);
        let mut top = 0;
        for layer in 0..count {
            layout.layers[layer].top = top;
            top += node_height + layout.route(layer, &below) + 1;
        }
        layout.size = [layout.slots.iter().map(|slot| slot.left() + slot.width).max().unwrap_or(0), (top - 1).max(0)];
        layout
    }

    /// Gives each node one trunk, down to its last successor. Returns each slot's targets in the next layer.
    fn add_trunks(&mut self, diagram: &Diagram) -> Vec<Vec<usize>> {
        let mut edges: Vec<(usize, usize, usize)> = Vec::new();
        for (to, node) in diagram.nodes.iter().enumerate() {
            edges.extend(
                node.after.iter().map(|&from| (self.layer_of[to].saturating_sub(self.layer_of[from]), from, to)),
            );
        }
        edges.sort_unstable();
        let mut below = vec![Vec::new(); self.slots.len()];
        let mut ends: Vec<usize> = (0..self.slots.len()).collect();
        for (length, from, to) in edges {
            if length == 0 || length > 1 && self.slots.len() + length > diagram.nodes.len() + MAX_TRUNK_SLOTS {
                self.undrawn_edges += 1;
                continue;
            }
            for layer in self.layer_of[ends[from]] + 1..self.layer_of[to] {
                below[std::mem::replace(&mut ends[from], self.slots.len())].push(self.slots.len());
                self.slots.push(Slot { node: from, is_trunk: true, width: 1, centre: 0 });
                self.layer_of.push(layer);
                below.push(Vec::new());
            }
            below[ends[from]].push(to);
        }
        below
    }

    /// Orders a layer by where its slots' neighbours are, and moves each as near to them as the others allow.
    fn arrange(&mut self, layer: usize, neighbours: &[Vec<usize>]) {
        let wish = |slot: usize| match neighbours[slot].as_slice() {
            [] => self.slots[slot].centre,
            some => some.iter().map(|&other| self.slots[other].centre).sum::<i64>().div_euclid(some.len() as i64),
        };
        let mut wishes: Vec<(i64, usize)> = self.layers[layer].slots.iter().map(|&slot| (wish(slot), slot)).collect();
        wishes.sort_by_key(|(wish, _)| *wish);
        // Slots that push against each other form a run, which lies at the mean of their wishes.
        let (mut runs, mut offsets, mut edge) = (Vec::<(i64, i64)>::new(), Vec::new(), 0);
        for &(wish, slot) in &wishes {
            offsets.push(edge + self.slots[slot].width / 2);
            edge += self.slots[slot].width + GAP;
            let (mut sum, mut len) = (wish - offsets[offsets.len() - 1], 1);
            while let Some((other_sum, other_len)) =
                runs.pop_if(|(other, count)| other.div_euclid(*count) > sum.div_euclid(len))
            {
                (sum, len) = (sum + other_sum, len + other_len);
            }
            runs.push((sum, len));
        }
        let shifts = runs.into_iter().flat_map(|(sum, len)| std::iter::repeat_n(sum.div_euclid(len), len as usize));
        for ((&(_, slot), offset), shift) in wishes.iter().zip(offsets).zip(shifts) {
            self.slots[slot].centre = offset + shift;
        }
        self.layers[layer].slots = wishes.into_iter().map(|(_, slot)| slot).collect();
    }

    /// Lays the wires below a layer, and returns how many tracks they need.
    fn route(&mut self, layer: usize, below: &[Vec<usize>]) -> i64 {
        // Sources with the same targets share a wire, so a join of a thousand nodes takes one track.
        let mut shared: BTreeMap<Vec<usize>, Vec<usize>> = BTreeMap::new();
        for &slot in self.layers[layer].slots.iter().filter(|&&slot| !below[slot].is_empty()) {
            let mut targets = below[slot].clone();
            targets.sort_unstable();
            shared.entry(targets).or_default().push(slot);
        }
        let centre = |slot: &usize| self.slots[*slot].centre;
        let wire = |(targets, sources): (Vec<usize>, Vec<usize>)| {
            let centres = || sources.iter().chain(&targets).map(centre);
            Wire { extent: [centres().min().unwrap_or(0), centres().max().unwrap_or(0)], sources, targets, track: 0 }
        };
        let mut wires: Vec<Wire> = shared.into_iter().map(wire).collect();
        // Of wires that run one way, the foremost turns first, and then they do not cross.
        wires.sort_by_key(|wire| {
            let from = centre(&wire.sources[0]);
            if 2 * from < wire.extent[0] + wire.extent[1] { (0, -from) } else { (1, from) }
        });
        self.lift_wires_that_would_merge(&mut wires);
        let mut tracks = 0;
        for index in 0..wires.len() {
            let [left, right] = wires[index].extent;
            let is_in_the_way = |other: &&Wire| {
                other.extent[0] < other.extent[1] && other.extent[0] <= right && left <= other.extent[1]
            };
            if left < right {
                wires[index].track =
                    wires[..index].iter().filter(is_in_the_way).map(|other| other.track + 1).max().unwrap_or(0);
                tracks = tracks.max(wires[index].track + 1);
            }
        }
        self.layers[layer].wires = wires;
        tracks
    }

    /// A wire must leave a column before another enters it, or the two would look joined.
    fn lift_wires_that_would_merge(&self, wires: &mut Vec<Wire>) {
        let mut leaves = BTreeMap::new();
        for (index, wire) in wires.iter().enumerate() {
            leaves.extend(wire.sources.iter().map(|&slot| (self.slots[slot].centre, index)));
        }
        let (mut is_met, mut order) = (vec![false; wires.len()], Vec::new());
        let mut pending: Vec<(usize, bool)> = (0..wires.len()).rev().map(|index| (index, false)).collect();
        while let Some((index, is_ready)) = pending.pop() {
            if is_ready {
                order.push(wires[index].clone());
            } else if !std::mem::replace(&mut is_met[index], true) {
                pending.push((index, true));
                let first = wires[index].targets.iter().filter_map(|&slot| leaves.get(&self.slots[slot].centre));
                pending.extend(first.map(|&other| (other, false)));
            }
        }
        *wires = order;
    }
}

/// Each node lies below all that it waits for, and one that waits for nothing just above its first successor.
fn layer_of(diagram: &Diagram) -> Vec<usize> {
    let mut layers = vec![None; diagram.nodes.len()];
    for index in diagram.order() {
        layers[index] = Some(
            diagram.nodes[index]
                .after
                .iter()
                .filter_map(|&before| layers[before])
                .max()
                .map_or(0, |last: usize| last + 1),
        );
    }
    let layers: Vec<usize> = layers.into_iter().map(Option::unwrap_or_default).collect();
    let sunk = diagram.successors().into_iter().zip(&diagram.nodes).zip(&layers).map(|((successors, node), &layer)| {
        let first = successors.iter().map(|&next| layers[next]).min().filter(|_| node.after.is_empty());
        first.map_or(layer, |first| first.saturating_sub(1))
    });
    sunk.collect()
}

#[cfg(test)]
mod tests {
    use super::super::Node;
    use super::*;
    use std::collections::BTreeSet;

    fn diagram(after: impl Iterator<Item = Vec<usize>>) -> Diagram {
        Diagram { nodes: after.map(|after| Node { after, ..Node::default() }).collect(), remark: None }
    }

    #[test]
    fn wires_carry_exactly_the_edges_and_no_slots_overlap() {
        let earlier = |node: usize| (0..node).filter(|before| (node * 31 + before * 17).is_multiple_of(23)).collect();
        let diagram = diagram((0..120).map(earlier));
        let layout = Layout::of(&diagram, &[9; 120], 3);
        let mut drawn = BTreeSet::new();
        for layer in &layout.layers {
            assert!(
                layer
                    .slots
                    .is_sorted_by(|&a, &b| layout.slots[a].left() + layout.slots[a].width < layout.slots[b].left())
            );
            for wire in &layer.wires {
                for &target in wire.targets.iter().filter(|&&target| !layout.slots[target].is_trunk) {
                    drawn.extend(wire.sources.iter().map(|&source| (layout.slots[source].node, target)));
                }
            }
        }
        let edges =
            diagram.nodes.iter().enumerate().flat_map(|(to, node)| node.after.iter().map(move |&from| (from, to)));
        assert_eq!(drawn, edges.collect());
    }

    #[test]
    fn a_cycle_loses_one_edge() {
        let layout = Layout::of(&diagram([vec![2], vec![0], vec![1]].into_iter()), &[5; 3], 1);
        assert_eq!((layout.layer_of, layout.undrawn_edges), (vec![0, 1, 2], 1));
    }
}
