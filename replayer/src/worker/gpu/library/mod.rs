//! Calls MIOpen and hipDNN again. What they choose depends on the machine, so each call is fitted to this one first,
//! and whatever is not as it was in the recording is reported.

pub mod dnn;
pub mod nested;
pub mod pending;

use crate::protocol::event::Event;
use crate::worker::reporter::Reporter;
use anyhow::Result;
use dnn::backend::Descriptors;
use dnn::convolution::Algorithms;
use dnn::saved::Saved;
use dnn::workspaces::Workspaces;
use dnn::{engines, solutions};
use nested::Nested;
use pending::Pending;

pub struct Libraries {
    pub nested: Nested,
    reporter: &'static Reporter,
    /// The user has said how far results may differ.
    is_tolerant: bool,
    has_substituted: bool,
    algorithms: Algorithms,
    backend: Descriptors,
    saved: Saved,
    workspaces: Workspaces,
}

impl Libraries {
    pub fn new(reporter: &'static Reporter, is_tolerant: bool) -> Self {
        let (nested, algorithms, backend, saved, workspaces) = Default::default();
        Self { nested, reporter, is_tolerant, has_substituted: false, algorithms, backend, saved, workspaces }
    }

    /// Reports something that is not as in the recording, and so may change results.
    pub fn substitution(&mut self, what: String) {
        self.has_substituted = true;
        self.reporter.send_once(&what, || match self.is_tolerant {
            true => Event::Note(format!("substitution: {what}")),
            false => Event::Caveat(format!("substitution: {what}; --tolerance allows for other rounding")),
        });
    }

    /// Reports why a difference, if there is one, may be the replay's own doing, however small a tolerance is.
    fn caveat(&self, what: &str) {
        self.reporter.send_once(what, || Event::Caveat(what.into()));
    }

    /// A call that failed is left as it is, so that it can fail again.
    pub fn before(&mut self, call: &mut Pending) -> Result<()> {
        self.restore_descriptors(call)?;
        self.saved.before(call)?;
        if call.has_failed() {
            return Ok(());
        }
        self.choose_algorithm(call)?;
        solutions::ask_for_all(call);
        self.prefer_engine(call);
        self.repack(call)?;
        self.grow_workspaces(call)
    }

    /// Returns the call's status, which is success where a failure was made good.
    pub fn after(&mut self, call: &mut Pending, status: u64) -> u64 {
        self.backend.destroy_temporaries(call);
        match status {
            _ if call.has_failed() => status,
            0 => {
                self.note_find(call);
                solutions::pair(call);
                self.saved.after(call);
                self.backend.follow(call);
                self.prepare_replacement(call);
                engines::fill_results(call);
                0
            }
            _ if self.replace_engine(call).is_some() => 0,
            _ => {
                if self.saved.is_foreign(call) {
                    self.caveat(
                        "the program loads a plan or a solution that another run saved, and that does not fit here",
                    );
                }
                status
            }
        }
    }
}
