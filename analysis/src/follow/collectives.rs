//! Numbers one process's collectives as they are launched, and finds the kernels that carry them.

use super::by_node::ByNode;
use hiptape_formats::api::{Channel, Collective, Exchange, Function, Membership, Purpose, Tally};
use hiptape_formats::ids::{CallerId, FunctionId, Seq, StackId, ThreadId};
use hiptape_formats::trace::Call;
use hiptape_state::{Group, State, Step, Stream};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// No more are kept for a kernel that may never come, as on a communicator of one rank.
const MAX_UNCARRIED: usize = 1 << 14;

/// A collective, and the call that asked for it.
#[derive(Debug, PartialEq)]
pub struct Request {
    pub collective: Collective,
    pub seq: Seq,
    pub function: FunctionId,
    pub thread: ThreadId,
    pub caller: CallerId,
    pub stack: Option<StackId>,
    pub stream: Stream,
    /// Counts the process's outermost groups, from 1.
    pub group: Option<u64>,
}

/// One run of a collective.
#[derive(Clone, Debug, PartialEq)]
pub struct Numbered {
    pub request: Arc<Request>,
    /// Its place in its channel, from 1. `None` while it is only being captured, or if RCCL drops it.
    pub number: Option<u64>,
}

impl Numbered {
    /// The same on each rank that takes part.
    pub fn id(&self) -> Option<(Channel, u64)> {
        Some((Channel::of(&self.request.collective), self.number?))
    }

    /// `all-reduce of f32[16] by sum`
    pub fn what(&self) -> String {
        let it = &self.request.collective;
        let count = if it.parts.is_some() { String::new() } else { format!("[{}]", it.count) };
        let reduction = it.reduction_name().map(|name| format!(" by {name}")).unwrap_or_default();
        let way = match it.operation {
            Exchange::Broadcast | Exchange::Scatter => "from root",
            Exchange::Send => "to rank",
            Exchange::Receive => "from rank",
            _ => "to root",
        };
        let peer = it.peer.map(|peer| format!(" {way} {peer}")).unwrap_or_default();
        format!("{} of {}{count}{reduction}{peer}", it.operation.name(), it.element.name)
    }

    /// `collective 3 on communicator 1a2b3c4d, rank 0 of 2, group 1`
    pub fn place(&self) -> String {
        let Request { collective: Collective { operation, member, .. }, group, .. } = &*self.request;
        let noun = if operation.is_pairwise() { operation.name() } else { "collective" };
        let number =
            self.number.map_or(format!("a {noun} that does not run here"), |number| format!("{noun} {number}"));
        let group = group.map(|group| format!(", group {group}")).unwrap_or_default();
        format!(
            "{number} on communicator {}, rank {} of {}{group}",
            Membership::name(member.key),
            member.rank,
            member.size
        )
    }
}

/// What one call does with collectives.
#[derive(Default)]
pub struct Exchanges {
    /// The one that it asks for.
    pub asked: Option<Numbered>,
    /// Those that it gives to their streams: its own, its group's, or its graph's.
    pub launched: Vec<Numbered>,
    /// Those that its work runs, each with the index of that work.
    pub carried: Vec<(usize, Numbered)>,
}

impl Exchanges {
    #[inline]
    pub(super) fn clear(&mut self) {
        self.asked = None;
        self.launched.clear();
        self.carried.clear();
    }

    /// Each that the call has a part in.
    pub fn all(&self) -> Vec<&Numbered> {
        match &self.asked {
            Some(asked) => vec![asked],
            None if self.launched.is_empty() => self.carried.iter().map(|(_, carried)| carried).collect(),
            None => self.launched.iter().collect(),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Collectives {
    /// Each thread's open group, and its number.
    groups: FxHashMap<ThreadId, (Group<Numbered>, u64)>,
    group_count: u64,
    pub(super) counts: FxHashMap<Tally, u64>,
    /// Launched or captured, and RCCL has not queued their kernel yet.
    uncarried: Vec<Numbered>,
    pub(super) nodes: ByNode<Vec<Arc<Request>>>,
}

impl Collectives {
    pub(super) fn weight(&self) -> usize {
        self.counts.len() + self.uncarried.len() + self.nodes.known.len()
    }

    pub fn is_in_group(&self, thread: ThreadId) -> bool {
        self.groups.get(&thread).is_some_and(|(group, _)| group.is_open())
    }

    /// Those in groups that have not ended.
    pub fn unlaunched(&self) -> impl Iterator<Item = &Numbered> {
        self.groups.values().flat_map(|(group, _)| group.waiting())
    }

    /// Those that a node of a graph runs.
    pub fn in_node(&self, set_by: Seq) -> &[Arc<Request>] {
        self.nodes.known.get(&set_by).map_or(&[], Vec::as_slice)
    }

    fn count(&mut self, collective: &Collective) -> &mut u64 {
        self.counts.entry(Tally::of(collective)).or_default()
    }

    pub(super) fn number(&mut self, request: Arc<Request>) -> Numbered {
        let count = self.count(&request.collective);
        *count = count.saturating_add(1);
        Numbered { number: Some(*count), request }
    }

    /// Takes one of the program's calls of RCCL's.
    pub(super) fn follow(&mut self, function: &Function, call: &Call, state: &State, out: &mut Exchanges) {
        let has_failed = call.exit.is_some() && call.status(function) != Some(0);
        let (group, number) = self.groups.entry(call.thread).or_default();
        if function.is(Purpose::StartsGroup) && !group.is_open() {
            self.group_count += 1;
            *number = self.group_count;
        }
        let group = group.is_open().then_some(*number);
        out.asked = Collective::of(function, call.args, &call.memory()).map(|collective| {
            let stream = state.streams.resolve_on(call.thread, collective.stream, collective.member.device);
            let runs = !has_failed && !collective.is_empty() && state.streams.capture_of(stream).is_none();
            let (seq, function, thread, caller, stack) =
                (call.seq, call.function, call.thread, call.caller, call.stack());
            let request = Arc::new(Request { collective, seq, function, thread, caller, stack, stream, group });
            if runs { self.number(request) } else { Numbered { request, number: None } }
        });
        let asked = out.asked.clone().filter(|asked| !has_failed && !asked.request.collective.is_empty());
        let launched = self.groups.entry(call.thread).or_default().0.take(function, asked);
        if has_failed || function.is(Purpose::DropsGroup) {
            let numbered = launched.iter().filter(|it| it.number.is_some());
            numbered.for_each(|dropped| *self.count(&dropped.request.collective) -= 1);
        } else if !launched.is_empty() {
            self.uncarried.retain(|old| old.request.thread != call.thread);
            self.uncarried.truncate(MAX_UNCARRIED);
            self.uncarried.extend(launched.iter().cloned());
            out.launched.extend(launched.into_iter().filter(|it| it.number.is_some()));
        }
    }

    /// RCCL launches or captures a kernel. One runs all of a group that is on its communicator, whatever their streams.
    pub(super) fn carry(&mut self, seq: Seq, step: &Step, state: &State, out: &mut Exchanges) {
        let first = self.uncarried.iter().find(|it| it.request.stream == step.stream);
        let Some(member) = first.map(|first| first.request.collective.member) else { return };
        let carried = self.uncarried.extract_if(.., |it| it.request.collective.member == member);
        if step.runs() {
            out.carried.extend(carried.map(|carried| (0, carried)));
        } else {
            self.nodes.known.insert(seq, carried.map(|carried| carried.request).collect());
            self.nodes.sweep(state);
        }
    }
}
