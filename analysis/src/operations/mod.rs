//! Follows the calls that build operation graphs, and ties each execution to the graph that it runs.

mod backend;
pub mod convolution;
mod defined;
mod from_descriptors;
mod fusion;
pub mod text;

pub use defined::{Defined, Use};

use crate::arguments::by_name::Arguments;
use hiptape_formats::api::{Function, Model};
use hiptape_formats::ids::{Seq, ThreadId};
use hiptape_formats::trace::Call;
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// Those of one process. Copies share the maps until they change.
#[derive(Clone, Debug, Default)]
pub struct Operations {
    backend: Arc<backend::Descriptors>,
    fusion: Arc<fusion::Plans>,
    last: Option<(Seq, Use)>,
    /// For each thread, the call that defined the last graph it executed, and when that execution ended.
    executions: FxHashMap<ThreadId, (Seq, u64)>,
}

impl Operations {
    /// What this call, the last one followed, did.
    #[inline]
    pub fn used_by(&self, seq: Seq) -> Option<&Use> {
        self.last.as_ref().filter(|(by, _)| *by == seq).map(|(_, used)| used)
    }

    /// This copy's share, in entries of about 50 bytes.
    pub fn weight(&self) -> usize {
        self.backend.len() / Arc::strong_count(&self.backend) + self.fusion.len() / Arc::strong_count(&self.fusion)
    }

    #[inline]
    pub fn follow(&mut self, model: &Model, function: &Function, call: &Call) {
        if function.library.works_through_hip() {
            let arguments = Arguments { model, function, call };
            let used =
                backend::follow(&mut self.backend, arguments).or_else(|| fusion::follow(&mut self.fusion, arguments));
            self.last = used.filter(|used| !self.repeats(used, call)).map(|used| (call.seq, used));
        }
    }

    /// MIOpen executes a fusion plan by calling another of its own entry points.
    fn repeats(&mut self, used: &Use, call: &Call) -> bool {
        let Use::Executes(defined) = used else { return false };
        let last = self.executions.insert(call.thread, (defined.by, call.exit.map_or(u64::MAX, |exit| exit.end_ns)));
        last.is_some_and(|(by, end_ns)| by == defined.by && call.start_ns < end_ns)
    }
}
