//! Calls that HIP refused for a reason which a check can name. How grave that is depends on what the program did next.

use super::failures::{Aftermath, Failures};
use super::finding::{Finding, Severity};
use super::finish::Finish;
use super::site::Site;

/// Further lines of the program are left out.
const MAX_LINES: usize = 50;

/// Those from one line, for one reason.
#[derive(Clone)]
pub struct Refusal {
    /// About the first of them, with their count.
    finding: Finding,
    pub last: Site,
    /// Why nothing may have been lost.
    pub excuse: Option<&'static str>,
}

#[derive(Clone, Default)]
pub struct Refusals(pub Vec<Refusal>);

impl Refusals {
    /// Returns its index. Findings with the same advice have the same reason.
    pub fn add(&mut self, site: Site, finding: Finding) -> Option<usize> {
        let known = self.0.iter().position(|it| it.last.origin() == site.origin() && it.finding.next == finding.next);
        let index = known.or(Some(self.0.len()).filter(|len| *len < MAX_LINES))?;
        match self.0.get_mut(index) {
            Some(known) => (known.last, known.finding.count) = (site, known.finding.count + 1),
            None => self.0.push(Refusal { finding, last: site, excuse: None }),
        }
        Some(index)
    }

    pub fn weighed<'a>(&'a self, end: &'a Finish, failures: &'a Failures) -> impl Iterator<Item = Finding> {
        const UNSEEN: &str = "It did nothing, and no call shows that the program noticed.";
        self.0.iter().map(|Refusal { finding, last, excuse }| {
            let is_seen = failures.get(last).is_none_or(|failure| failure.is_checked || failure.is_worded);
            let (severity, fate) = match (failures.aftermath(last, end), excuse) {
                (Aftermath::Fatal, _) => (Severity::Error, ""),
                _ if is_seen && end.has_succeeded() => (Severity::Note, "The program saw that, and succeeded."),
                (_, Some(excuse)) => (Severity::Note, *excuse),
                _ if is_seen => (Severity::Warning, "The program saw that, and went on."),
                // A status that is only compared leaves no sign.
                _ => (Severity::error_if(end.outcome.is_some() && !end.has_succeeded()), UNSEEN),
            };
            Finding { severity, ..finding.clone() }.and(fate)
        })
    }
}
