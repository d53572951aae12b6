//! A call in its setting.

use super::collectives::Exchanges;
use super::folds::Fold;
use super::predecessors::Predecessor;
use super::process::{Change, Process};
use super::work::{StreamId, Work};
use crate::source::Source;
use hiptape_formats::api::{Action, Function, Model};
use hiptape_formats::ids::{ProcessId, StackId, SymbolId};
use hiptape_formats::trace::{Call, StackFrame};
use hiptape_formats::whereabouts::Whereabouts;
use hiptape_state::{Destination, Step, Stream};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Ending {
    Succeeded,
    Failed(u64),
    /// An exception ended it.
    Threw,
    Unfinished,
}

pub struct Seen<'a> {
    pub source: &'a Source,
    pub call: Call<'a>,
    pub function: &'a Function,
    pub ending: Ending,
    pub process_id: ProcessId,
    /// As the call left it.
    pub process: &'a Process,
    /// Empty for a call that another HIP call encloses.
    pub steps: &'a [Step],
    /// Another HIP call encloses it, so its arguments are HIP's own.
    pub is_enclosed: bool,
    /// RCCL made it, inside one of its calls or on a thread of its own.
    pub is_networks: bool,
    pub fold: Option<Fold>,
    /// It follows a call of the same fold, which can stand for it.
    pub is_folded: bool,
    pub exchanges: &'a Exchanges,
    /// That of the outermost call around it.
    pub enclosing_stack: Option<StackId>,
    /// Its function can hand out or destroy a handle.
    pub changes_handles: bool,
    /// What must finish before it returns.
    pub waits: &'a [hiptape_state::order::Awaited],
    pub work: &'a [Work],
    /// What the call, or the work that it queued, had to wait for.
    pub awaited: &'a [Predecessor],
    pub changes: &'a [Change],
}

impl Seen<'_> {
    pub fn model(&self) -> &Model {
        &self.source.trace.model
    }

    /// It only brings back what was alive at a checkpoint, and is no part of the run.
    #[inline]
    pub fn is_in_checkpoint(&self) -> bool {
        self.fold == Some(Fold::Checkpoint)
    }

    #[inline]
    pub fn is_error(&self) -> bool {
        matches!(self.ending, Ending::Failed(_) | Ending::Threw)
    }

    /// The program made it for its work, and no compiler or checkpoint did.
    #[inline]
    pub fn is_of_the_run(&self) -> bool {
        !matches!(self.fold, Some(Fold::Registration | Fold::Checkpoint))
    }

    /// It returned neither an error nor a mere answer, so it may have done its work.
    pub fn was_accepted(&self) -> bool {
        self.ending != Ending::Threw && self.call.status(self.function).is_none_or(|status| status == 0)
    }

    /// Its own, or else that of the call around it.
    #[inline]
    pub fn stack(&self) -> Option<StackId> {
        match (self.call.stack(), self.enclosing_stack) {
            (Some(own), Some(outer)) => {
                [own, outer].into_iter().find(|&it| self.source.trace.facts.own_frame(it).is_some()).or(Some(own))
            }
            (own, outer) => own.or(outer),
        }
    }

    /// The program's own line.
    pub fn own_frame(&self) -> Option<&StackFrame> {
        self.source.trace.facts.own_frame(self.stack()?)
    }

    /// A graph's node has the line that captured it.
    pub fn frame_of(&self, work: &Work) -> Option<&StackFrame> {
        match work.node {
            Some(_) => self.source.trace.facts.own_frame(work.node_stack?),
            None => self.own_frame(),
        }
    }

    /// The names of the ranges around it, from the outside in.
    pub fn ranges(&self) -> Vec<String> {
        let around = self.process.ranges.around(self.call.thread).filter(|range| range.began != self.call.seq);
        around.map(|range| range.name.to_string()).collect()
    }

    pub fn whereabouts(&self) -> Whereabouts {
        Whereabouts::new(self.own_frame(), self.ranges())
    }

    pub fn whereabouts_of(&self, work: &Work) -> Whereabouts {
        Whereabouts::new(self.frame_of(work), self.ranges())
    }

    /// The kernels that it launches or puts into a graph.
    pub fn kernels(&self) -> impl Iterator<Item = SymbolId> {
        self.steps.iter().filter_map(|step| match step.action {
            Action::Launches { kernel } => self.call.inputs.symbol(kernel),
            _ => None,
        })
    }

    /// The streams that it acts on or creates.
    pub fn streams(&self) -> impl Iterator<Item = StreamId> {
        let streams = self.steps.iter().filter_map(|step| match step.action {
            Action::CreatesStream { stream: handle, .. } => Some(Stream::Created { handle }),
            _ if matches!(step.destination, Destination::Node(_)) => None,
            action => (self.function.stream.is_some() || action.is_work()).then_some(step.stream),
        });
        streams.map(|stream| self.process.stream_id(self.model(), stream))
    }
}
