//! Counts a process's collectives, since the ranks of a job take their checkpoints at different ones.

use crate::group::Group;
use crate::state::State;
use crate::step::Step;
use hiptape_formats::api::{Action, Channel, Collective, Function, Membership, Purpose, Tally, Traffic};
use hiptape_formats::ids::{Seq, ThreadId};
use hiptape_formats::trace::Call;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;

#[derive(Default)]
pub(super) struct Collectives {
    pub counts: BTreeMap<Tally, u64>,
    groups: FxHashMap<ThreadId, Group<Collective>>,
    /// Each thread's that are captured, until RCCL has given them a node.
    uncarried: FxHashMap<ThreadId, Vec<Collective>>,
    /// By the call that set the node.
    in_nodes: FxHashMap<Seq, Vec<Collective>>,
}

impl Collectives {
    pub fn are_in_graphs(&self) -> bool {
        !self.in_nodes.is_empty()
    }

    /// Takes one of the program's calls of RCCL's.
    pub fn follow(&mut self, function: &Function, call: &Call, state: &State) {
        let has_succeeded = call.status(function) == Some(0);
        let asked = Collective::of(function, call.args, &call.memory()).filter(|it| has_succeeded && !it.is_empty());
        let launched = self.groups.entry(call.thread).or_default().take(function, asked);
        for collective in launched.into_iter().filter(|_| has_succeeded && !function.is(Purpose::DropsGroup)) {
            let stream = state.streams.resolve_on(call.thread, collective.stream, collective.member.device);
            match state.streams.capture_of(stream) {
                Some(_) => self.uncarried.entry(call.thread).or_default().push(collective),
                None => count(&mut self.counts, &collective),
            }
        }
        let parent = function.word("comm", call.args).filter(|_| function.is(Purpose::SplitsCommunicator));
        if let Some(member) = parent.and_then(|it| call.inputs.description_of(it)).and_then(Membership::decode) {
            let splits = Channel { key: member.key, traffic: Traffic::Splits };
            *self.counts.entry(Tally::new(splits, member)).or_default() += 1;
        }
    }

    /// Takes a step of any call of HIP's.
    pub fn follow_step(&mut self, call: &Call, step: &Step, state: &State) {
        match step.action {
            Action::Launches { .. } if !step.runs() => {
                self.in_nodes.extend(self.uncarried.remove(&call.thread).map(|carried| (call.seq, carried)))
            }
            Action::LaunchesGraph { exec } if step.runs() && self.are_in_graphs() => {
                state.graphs.get(exec).into_iter().for_each(|graph| {
                    graph.for_each_running(&mut |node| {
                        self.in_nodes.get(&node.set_by).into_iter().flatten().for_each(|it| count(&mut self.counts, it))
                    })
                })
            }
            Action::EndsCapture { .. } => _ = self.uncarried.remove(&call.thread),
            _ => {}
        }
    }

    /// Forgets the nodes that other calls than these have set.
    pub fn retain(&mut self, calls: impl Iterator<Item = Seq>) {
        if self.are_in_graphs() {
            let calls: FxHashSet<_> = calls.collect();
            self.in_nodes.retain(|seq, _| calls.contains(seq));
        }
    }
}

fn count(counts: &mut BTreeMap<Tally, u64>, collective: &Collective) {
    let parts = Channel::of_parts(collective).map(|(channel, _)| Tally::new(channel, collective.member));
    parts.chain([Tally::of(collective)]).for_each(|tally| *counts.entry(tally).or_default() += 1);
}
