//! Follows which bytes may be others on hardware, and why. It errs towards too many.

use hiptape_emulator::Inexact;
use rangemap::RangeMap;
use std::ops::Range;
use std::sync::Arc;

#[derive(Default)]
pub struct Excuses(RangeMap<u64, Arc<str>>);

/// `kernel` is as in "kernel add (call 7)".
pub fn of_instruction(kernel: &str, inexact: Inexact) -> String {
    match inexact {
        Inexact::Approximated(name) => format!("{kernel} uses {name}, whose result hardware rounds in its own way"),
        Inexact::Ordered(name) => {
            format!("{kernel} uses {name}, whose result depends on the order in which threads come")
        }
        Inexact::Varying(name) => format!("{kernel} uses {name}, which gives another value in each run"),
    }
}

impl Excuses {
    pub fn within(&self, range: &Range<u64>) -> Option<&Arc<str>> {
        self.0.overlapping(range).next().map(|(_, excuse)| excuse)
    }

    pub fn set(&mut self, range: Range<u64>, excuse: Option<Arc<str>>) {
        match excuse {
            _ if range.is_empty() => {}
            Some(excuse) => self.0.insert(range, excuse),
            None => self.0.remove(range),
        }
    }

    pub fn copied(&mut self, to: u64, from: Range<u64>) {
        let moved = |address: u64| to + (address.clamp(from.start, from.end) - from.start);
        let parts: Vec<_> =
            self.0.overlapping(&from).map(|(it, why)| (moved(it.start)..moved(it.end), why.clone())).collect();
        self.set(to..moved(from.end), None);
        parts.into_iter().for_each(|(part, excuse)| self.set(part, Some(excuse)));
    }
}
