//! Tells the failed calls that are worth a look from those that their callers dealt with.

use super::failures::Failures;
use super::visit::Visits;
use crate::follow::{Ending, Seen};
use hiptape_formats::api::{Library, Model};
use hiptape_formats::ids::FunctionId;
use hiptape_formats::status::is_gpu_fault;

/// What the failed calls have in common that are judged together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Failed {
    pub function: FunctionId,
    pub ending: Ending,
    /// It lies inside another call.
    pub is_nested: bool,
}

impl Failed {
    pub fn of(seen: &Seen) -> Self {
        Self { function: seen.call.function, ending: seen.ending, is_nested: seen.call.depth > 0 }
    }
}

/// The failures that nobody dealt with, once every call is in.
#[derive(Clone, Debug, Default)]
pub struct Unhandled(Vec<Failed>);

impl Unhandled {
    pub(super) fn among<'a>(all: impl Iterator<Item = &'a Failures>) -> Self {
        let failed = all.flat_map(Failures::unhandled).map(|it| Failed {
            function: it.site.function,
            ending: Ending::Failed(it.status),
            is_nested: it.site.within.is_some(),
        });
        Self(failed.collect())
    }

    /// Whether the caller dealt with these. Nobody deals with a fault.
    pub fn spares(&self, failed: Failed, model: &Model) -> bool {
        let (function, Ending::Failed(status)) = (&model[failed.function], failed.ending) else { return false };
        let is_echo = |own: &Failed| function.traits.reports_last_error && own.ending == failed.ending;
        let is_fault = function.library == Library::Hip && is_gpu_fault(status);
        !(is_fault || self.0.iter().any(|it| *it == failed || is_echo(it)))
    }
}

/// Follows only the failures, for those who need no other finding.
#[derive(Default)]
pub struct Handling {
    visits: Visits,
    failures: Failures,
}

impl Handling {
    #[inline]
    pub fn add(&mut self, seen: &Seen) {
        self.failures.examine(&self.visits.of(seen));
    }

    pub fn unhandled(&self) -> Unhandled {
        Unhandled::among([&self.failures].into_iter())
    }
}
