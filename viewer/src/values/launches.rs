//! Finds the launches whose values can be looked at, and goes from one to the next.

use crate::index::{Direction, Progress, Snapshot};
use hiptape_analysis::follow::Seen;
use hiptape_formats::api::Action;
use hiptape_formats::capture::Launch;
use hiptape_formats::ids::{ProcessId, Seq};
use hiptape_formats::status::is_gpu_fault;
use hiptape_state::{FlatGraph, Step};
use rustc_hash::FxHashSet;

/// Graphs that embed each other twice at each level multiply out to any size.
const MAX_CHILD_NODES: usize = 1 << 16;

/// How the user has named a launch.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sought {
    /// A call or one piece of its work, or else the first launch after it.
    At {
        seq: Seq,
        work: Option<u32>,
    },
    /// The first run of a graph's node, from a call on.
    Node {
        from: Seq,
        set_by: Seq,
    },
    Beside(Launch, Direction),
}

/// The kernels that a call runs, in an order that they can run in.
fn kernels(seen: &Seen) -> Vec<Launch> {
    let launch = |node| Launch { seq: seen.call.seq, node, is_library_call: false };
    let runs =
        |step: &Step| step.runs() && matches!(step.action, Action::Launches { .. } | Action::LaunchesGraph { .. });
    // A launch can be the first to report its own kernel's fault.
    let was_taken = || seen.was_accepted() || seen.call.status(seen.function).is_some_and(is_gpu_fault);
    // A replay leaves RCCL's kernels out.
    if seen.is_networks || !seen.steps.iter().any(runs) || !was_taken() {
        return Vec::new();
    }
    let graph = seen.steps.iter().find_map(|step| match step.action {
        Action::LaunchesGraph { exec } => seen.process.state.graphs.get(exec),
        _ => None,
    });
    let Some(graph) = graph else { return vec![launch(None)] };
    let (flat, mut known) = (FlatGraph::of(graph, MAX_CHILD_NODES), FxHashSet::default());
    let is_kernel = |index: &usize| {
        let node = flat.nodes[*index];
        let is_collective = !seen.process.collectives.in_node(node.set_by).is_empty();
        node.runs() && !is_collective && matches!(node.work.first(), Some(Action::Launches { .. }))
    };
    let nodes = flat.in_order().into_iter().flatten().filter(is_kernel);
    let nodes = nodes.map(|index| (flat.outermost(index), flat.nodes[index].set_by));
    nodes.filter(|node| known.insert(*node)).map(Some).map(launch).collect()
}

fn as_library_call(seen: &Seen) -> Option<Launch> {
    let computes = || !seen.model().operands(seen.function, seen.call.args, &seen.call.inputs).is_empty();
    (seen.function.library.works_through_hip() && seen.call.exit.is_some() && computes()).then_some(Launch {
        seq: seen.call.seq,
        node: None,
        is_library_call: true,
    })
}

pub fn find(snapshot: &Snapshot, sought: Sought, progress: &Progress) -> Option<Launch> {
    let (Sought::At { seq, .. } | Sought::Node { from: seq, .. } | Sought::Beside(Launch { seq, .. }, _)) = sought;
    let look = |seen: &Seen| {
        let (all, describes) = (kernels(seen), seen.steps.iter().any(|step| !step.runs()));
        let own = match sought {
            Sought::At { work, .. } => {
                let node = work.and_then(|work| seen.work.get(work as usize)?.node);
                let chosen = all.iter().find(|launch| launch.node.map(|(index, _)| index) == node);
                chosen.or(all.first()).copied().or_else(|| as_library_call(seen))
            }
            Sought::Node { set_by, .. } => all.into_iter().find(|launch| is_set_by(launch, set_by)),
            Sought::Beside(launch, direction) => all.iter().position(|other| *other == launch).and_then(|at| {
                all.get(if direction == Direction::Forward { at + 1 } else { at.checked_sub(1)? }).copied()
            }),
        };
        let set_by = match sought {
            Sought::At { .. } => (describes && seen.kernels().next().is_some()).then_some(seq),
            Sought::Node { set_by, .. } => Some(set_by),
            Sought::Beside(..) => None,
        };
        // The launches inside a library's call have been looked at with it.
        let is_whole = matches!(sought, Sought::Beside(launch, Direction::Forward) if launch.is_library_call);
        (own, seen.process_id, set_by, seen.call.exit.filter(|_| is_whole).map_or(0, |exit| exit.end_ns))
    };
    let (own, process, set_by, from_ns) = snapshot.read_call(seq, progress, look)?;
    let direction = if let Sought::Beside(_, direction) = sought { direction } else { Direction::Forward };
    own.or_else(|| search(snapshot, (seq, process, from_ns), direction, set_by, progress))
}

fn is_set_by(launch: &Launch, call: Seq) -> bool {
    launch.node.is_some_and(|(_, set_by)| set_by == call)
}

/// Among the process's other calls that pass the filter.
fn search(
    snapshot: &Snapshot,
    (seq, process, from_ns): (Seq, ProcessId, u64),
    direction: Direction,
    set_by: Option<Seq>,
    progress: &Progress,
) -> Option<Launch> {
    let pick = |seen: &Seen| {
        (seen.process_id == process && seen.call.start_ns >= from_ns).then_some(())?;
        let mut all = kernels(seen).into_iter().filter(|launch| set_by.is_none_or(|call| is_set_by(launch, call)));
        if direction == Direction::Forward { all.next() } else { all.next_back() }
    };
    let from = Seq(seq.0 + u64::from(direction == Direction::Forward));
    let found = snapshot.find(from, direction, 1, progress, &|seen| pick(seen).is_some()).pop()?;
    snapshot.read_call(found, progress, pick)?
}
