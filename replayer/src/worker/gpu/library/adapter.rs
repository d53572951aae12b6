//! What a library's replay needs beyond its notes. Most need nothing, and have no adapter.

use super::pending::Pending;
use crate::protocol::event::Event;
use crate::worker::gpu::handles::Handles;
use crate::worker::gpu::runtime::Runtime;
use crate::worker::reporter::Reporter;
use anyhow::Result;
use hiptape_formats::api::{Function, Library};
use hiptape_formats::trace::Call;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub trait Adapter: Send {
    fn serves(&self, library: Library) -> bool;

    /// Makes the objects that a call is given and that no recorded call made, before its arguments are built.
    fn supply(&self, _: &Function, _: Call, _: &mut Handles, _: &Runtime) {}

    /// Fits a call to this machine.
    fn before(&mut self, call: &mut Pending) -> Result<()>;

    /// Returns the call's status, which is the recorded one where a difference was made good.
    fn after(&mut self, call: &mut Pending, status: u64) -> u64;
}

/// Reports what is not as in the recording.
pub struct Substitutions {
    reporter: &'static Reporter,
    /// The user has said how far results may differ.
    is_tolerant: bool,
    has_any: AtomicBool,
}

impl Substitutions {
    pub fn new(reporter: &'static Reporter, is_tolerant: bool) -> Self {
        Self { reporter, is_tolerant, has_any: false.into() }
    }

    pub fn has_any(&self) -> bool {
        self.has_any.load(Relaxed)
    }

    /// Something that may change how results are rounded.
    pub fn report(&self, what: String) {
        self.has_any.store(true, Relaxed);
        self.reporter.send_once(&what, || match self.is_tolerant {
            true => Event::Note(format!("substitution: {what}")),
            false => Event::Caveat(format!("substitution: {what}; --tolerance allows for other rounding")),
        });
    }

    /// Something that may have been substituted unseen.
    pub fn suspect(&self, what: &'static str) {
        if !self.is_tolerant {
            _ = self.reporter.other_rounding.set(what);
        }
    }

    /// Why a difference, if there is one, may be the replay's own doing, however small a tolerance is.
    pub fn caveat(&self, what: &str) {
        self.reporter.send_once(what, || Event::Caveat(what.into()));
    }
}
