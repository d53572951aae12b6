//! The diagrams of many graphs and their versions, in two passes over the trace however many there are.

use super::nodes::Diagram;
use super::{hip, operations};
use crate::index::graphs::{GraphAt, GraphEntry, GraphId};
use crate::index::{Progress, Snapshot};
use hiptape_formats::ids::Seq;
use std::collections::{BTreeMap, BTreeSet};
use std::io;

/// Whose diagram a graph at some call is.
#[derive(Clone, Copy)]
enum Purpose {
    Entry(usize),
    /// The version that an entry is compared with.
    Before(usize),
}

/// Gives `take` each diagram with its entry's index, in the order of the calls that complete them.
pub fn visit(
    snapshot: &Snapshot,
    entries: &[&GraphEntry],
    mut take: impl FnMut(usize, &Diagram) -> io::Result<()>,
) -> io::Result<()> {
    let mut wanted = BTreeMap::<Seq, Vec<(GraphId, Purpose)>>::new();
    for (index, entry) in entries.iter().enumerate() {
        let before = entry.previous.map(|at| (at, Purpose::Before(index)));
        for (GraphAt { graph, seq }, purpose) in before.into_iter().chain([(entry.at, Purpose::Entry(index))]) {
            wanted.entry(seq).or_default().push((graph, purpose));
        }
    }
    let (progress, ends) = (Progress::default(), BTreeSet::from_iter(wanted.keys().copied()));
    // By each call that sets a node, the last call at which a diagram needs it.
    let mut needed_until = BTreeMap::new();
    snapshot.read_calls(&ends, &progress, |seen| {
        for (graph, _) in &wanted[&seen.call.seq] {
            if let GraphId::Hip(handle) = *graph {
                needed_until.extend(
                    hip::outline(seen, handle, &Default::default()).1.into_iter().map(|call| (call, seen.call.seq)),
                );
            }
        }
    });

    let (mut parameters, mut earlier, mut result) = (hip::Parameters::new(), BTreeMap::new(), Ok(()));
    snapshot.read_calls(&ends.iter().chain(needed_until.keys()).copied().collect(), &progress, |seen| {
        let (seq, mut used) = (seen.call.seq, Vec::new());
        parameters.extend(needed_until.contains_key(&seq).then(|| (seq, hip::parameters_of(seen))));
        for &(graph, purpose) in wanted.get(&seq).into_iter().flatten() {
            let mut diagram = match graph {
                GraphId::Operations(_) => operations::of(seen),
                GraphId::Hip(handle) => {
                    let (mut diagram, calls) = hip::outline(seen, handle, &Default::default());
                    hip::add_parameters(&mut diagram, &parameters);
                    used.extend(calls);
                    diagram
                }
            };
            match purpose {
                Purpose::Before(index) => _ = earlier.insert(index, diagram),
                Purpose::Entry(index) if result.is_ok() => {
                    earlier.remove(&index).inspect(|earlier| diagram.compare_with(earlier));
                    result = take(index, &diagram);
                }
                Purpose::Entry(_) => {}
            }
        }
        used.iter().filter(|call| needed_until.get(call) == Some(&seq)).for_each(|call| _ = parameters.remove(call));
    });
    result
}
