//! A graph's copy keeps the address of a local variable, and uses it at each launch. This notices when the function that
//! owned the variable has returned: its return address is then out of use, or gone.

use crate::live::Live;
use crate::outbox::Outbox;
use crate::stacks::{Word, end_of_frame};
use hiptape_formats::api::Action;
use hiptape_formats::trace::Content;
use hiptape_state::{State, Step};
use std::collections::VecDeque;
use std::ops::Range;

/// Older ones are forgotten.
const MAX_LOCALS: usize = 64;

/// One side of a node's copy, and the return address of its frame if it lies on the stack.
pub struct Side(Range<u64>, Option<Word>);

#[derive(Default)]
pub struct NodeFrames(VecDeque<(Range<u64>, Word)>);

fn sides(action: &Action) -> impl Iterator<Item = Range<u64>> + use<> {
    let copy = if let Action::Copies(copy) = action { Some(*copy) } else { None };
    copy.into_iter().flat_map(|copy| [copy.src.span(), copy.dst.span()])
}

/// Those of the copies that a call puts into a graph. This asks the loader, so the shared state must not be locked.
pub fn sides_of_nodes(steps: &[Step], in_use: Range<u64>) -> Vec<Side> {
    let all = steps.iter().filter(|step| !step.runs()).flat_map(|step| sides(&step.action));
    all.map(|side| Side(side.clone(), end_of_frame(side.start, in_use.clone()))).collect()
}

impl NodeFrames {
    pub fn remember(&mut self, sides: Vec<Side>) {
        for Side(bytes, end) in sides {
            self.0.retain(|(old, _)| old.end <= bytes.start || bytes.end <= old.start);
            self.0.truncate(MAX_LOCALS - 1);
            end.into_iter().for_each(|end| self.0.push_front((bytes.clone(), end)));
        }
    }

    /// Adds a block for each local that is gone, and that a graph among the steps uses. `unused` is the part of the
    /// thread's stack that the program has left.
    pub fn report_gone(&self, steps: &[Step], unused: Range<u64>, state: &State, live: &Live, outbox: &mut Outbox) {
        for step in steps {
            let Action::LaunchesGraph { exec } = step.action else { continue };
            let is_gone = |end: &Word| unused.contains(&end.place) || live.word(end.place) != Some(end.value);
            let mut gone: Vec<_> = self.0.iter().filter(|(_, end)| is_gone(end)).map(|(bytes, _)| bytes).collect();
            let Some(graph) = state.graphs.get(exec).filter(|_| !gone.is_empty()) else { continue };
            graph.for_each_running(&mut |node| {
                for side in node.work.iter().flat_map(sides) {
                    if gone.extract_if(.., |bytes| **bytes == side).count() > 0 {
                        outbox.blocks.push(side.start, Content::GoneFrame(side.end - side.start));
                    }
                }
            });
        }
    }
}
