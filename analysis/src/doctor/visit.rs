//! A call, as each check is shown it.

use super::site::Site;
use crate::follow::{Ending, Seen};
use crate::source::Source;
use hiptape_formats::api::Action;
use hiptape_formats::ids::{CallerId, FunctionId};

pub struct Visit<'a> {
    pub seen: &'a Seen<'a>,
    pub site: Site,
    /// `None` if it never returned.
    pub status: Option<u64>,
    /// It lies inside a call of HIP's, or a library's call that succeeded, so the program never sees its status.
    pub is_absorbed: bool,
}

/// For each thread, its last call of depth 0, and whether that answers for the failures inside it.
#[derive(Clone, Default)]
pub struct Visits(Vec<Option<((FunctionId, CallerId), bool)>>);

impl Visits {
    #[inline]
    pub fn of<'a>(&mut self, seen: &'a Seen<'a>) -> Visit<'a> {
        let call = &seen.call;
        if self.0.len() <= call.thread.index() {
            self.0.resize(call.thread.index() + 1, None);
        }
        let outermost = &mut self.0[call.thread.index()];
        if call.depth == 0 {
            *outermost = Some((
                (call.function, call.caller),
                seen.ending == Ending::Succeeded && seen.function.is_entry_point(),
            ));
        }
        let (within, absorbs) = outermost.filter(|_| call.depth > 0).unzip();
        let (site, is_absorbed) =
            (Site::of(call, seen.stack(), within), seen.is_enclosed || absorbs.unwrap_or(seen.is_networks));
        Visit { seen, site, status: call.status(seen.function), is_absorbed }
    }
}

pub fn in_ranges(names: &[String]) -> Option<String> {
    (!names.is_empty()).then(|| format!("In the roctx range {}.", names.join(" > ")))
}

impl Visit<'_> {
    pub fn source(&self) -> &Source {
        self.seen.source
    }

    pub fn succeeded(&self) -> bool {
        self.status == Some(0)
    }

    pub fn launches_kernel(&self) -> bool {
        self.seen.steps.iter().any(|step| matches!(step.action, Action::Launches { .. }))
    }

    /// It allocates, frees, loads, queues or waits, and does not only ask or choose.
    pub fn uses_gpu(&self) -> bool {
        !self.seen.function.traits.polls && !self.seen.steps.iter().all(|step| step.action.only_chooses())
    }

    pub fn end_ns(&self) -> u64 {
        self.seen.call.exit.map_or(u64::MAX, |exit| exit.end_ns)
    }

    pub fn word(&self, param: &str) -> Option<u64> {
        self.seen.function.word(param, self.seen.call.args)
    }

    /// Why a graph's nodes and edges may not be what the trace shows.
    pub fn doubt_about_graphs(&self) -> Option<&'static str> {
        let doubt = "The program edited a node that it found by walking edges, so the graph may have changed unseen.";
        self.seen.process.state.graphs.lost_track_at().map(|_| doubt)
    }

    /// `In the roctx range step 3 > backward.`
    pub fn ranges(&self) -> Option<String> {
        in_ranges(&self.seen.ranges())
    }

    /// `It returned hipErrorInvalidValue.`
    pub fn outcome(&self) -> String {
        match self.status {
            Some(status) => {
                format!("It returned {}.", self.seen.model().status_name(self.seen.function.library, status))
            }
            None => "It never returned.".into(),
        }
    }
}
