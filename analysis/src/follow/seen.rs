//! A call in its setting.

use super::predecessors::Predecessor;
use super::process::{Change, Process};
use super::work::{StreamId, Work};
use crate::source::Source;
use hiptape_formats::api::{Action, Function, Model};
use hiptape_formats::ids::{ProcessId, SymbolId};
use hiptape_formats::trace::Call;
use hiptape_state::{Destination, Step, Stream};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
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

    #[inline]
    pub fn is_error(&self) -> bool {
        matches!(self.ending, Ending::Failed(_) | Ending::Threw)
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
