//! Looks for the smallest trace in which the method that found the cause still finds it.

use crate::isolation::isolate;
use crate::kinds;
use crate::lab::Lab;
use crate::lead::{Launch, Lead, Method};
use crate::survey::Survey;
use anyhow::Result;
use hiptape_analysis::source::Source;
use hiptape_reduce::shrink::{Goal, shrink};
use tempfile::NamedTempFile;

/// A launch that was cut out is thinned further if its inputs and results take more calls than this.
const FEW_CALLS: u64 = 24;
/// Calls in these roles stay only if the failure needs them.
const BYSTANDERS: [&str; 3] = ["in flight", "also stuck", "allocated by"];
/// Every float that is filled with this is a NaN.
const NAN_FILL: u8 = 0xff;

#[derive(Clone)]
pub struct Judge<'a> {
    pub lab: Lab<'a>,
    pub cause: &'a Lead,
    /// What was found in the whole trace. Any other finding would be the shrinking's own doing.
    pub known: Vec<&'a Lead>,
    /// A plain replay must also end in the recorded failure.
    pub must_fail: bool,
}

impl Judge<'_> {
    /// The cause, as that trace has it.
    pub fn finds(&self, source: &Source) -> Result<Option<Lead>> {
        let Ok(outcome) = self.cause.method.run(&self.lab, source) else { return Ok(None) };
        let is_new = |lead: &Lead| {
            (lead.is_shown() || lead.kind() == kinds::UNWRITTEN_READ)
                && !self.known.iter().any(|known| known.is_like(lead))
        };
        if outcome.leads.iter().any(is_new) {
            return Ok(None);
        }
        let is_as_sure = |lead: &Lead| lead.finding.severity <= self.cause.finding.severity;
        let found = outcome.leads.into_iter().find(|lead| lead.is_like(self.cause) && is_as_sure(lead));
        Ok(if found.is_some() && self.must_fail && !self.fails(source)? { None } else { found })
    }

    fn fails(&self, source: &Source) -> Result<bool> {
        let report = self.lab.replay(source, |replay| replay.run())?;
        Ok(report.failure.is_some() && report.first_difference.is_none())
    }

    /// `lead` is the cause as `source` has it.
    fn thin(&self, source: &Source, lead: &Lead, is_quick: bool) -> Result<Option<NamedTempFile>> {
        let calls = lead.finding.calls.iter().filter(|call| !BYSTANDERS.contains(&call.role));
        let mut anchors: Vec<_> = calls.map(|call| call.site.seq).chain([lead.finding.seq]).collect();
        // A deadlock also needs the work that the other thread waits for.
        let waits = self.known.iter().filter(|known| lead.is_held_up() && known.kind() == kinds::HANG);
        anchors.extend(waits.flat_map(|wait| wait.seqs()));
        let keeps_ending = self.must_fail
            || matches!(lead.method, Method::Doctor { .. } | Method::Sync(_))
            || !source.trace.facts.faults.is_empty();
        // An input whose upload was dropped holds the usual fill, which can give a NaN of its own. This one shows as such.
        let fill = (lead.method == Method::Nans && lead.kind() == kinds::NAN).then_some(NAN_FILL);
        let judge = Self { lab: self.lab.with_options(|options| options.fill = fill), ..self.clone() };
        let goal = Goal { anchors: &anchors, keeps_ending, is_quick, deadline: self.lab.deadline };
        // Likewise, the usual fill makes a wild index.
        let with_zeros = Self { lab: self.lab.with_options(|options| options.fill = Some(0)), ..self.clone() };
        shrink(&source.trace, &goal, &mut |path| {
            let small = Source::open(path)?;
            Ok(judge.finds(&small)?.is_some()
                && (!matches!(lead.method, Method::Sync(_)) || with_zeros.fails(&small)?))
        })
    }

    /// `isolated` is a launch that has been cut out already. `None` if no smaller trace was found.
    pub fn smallest(
        &self,
        source: &Source,
        isolated: Option<&(Launch, NamedTempFile)>,
    ) -> Result<Option<NamedTempFile>> {
        // What memory holds is all that the other mistakes need of the past.
        let needs_past = [kinds::USE_AFTER_FREE, kinds::UNWRITTEN_READ].contains(&self.cause.kind());
        let Some(launch) =
            self.cause.launch.filter(|_| !needs_past && !matches!(self.cause.method, Method::Doctor { .. }))
        else {
            return self.thin(source, self.cause, false);
        };
        let file = match isolated {
            Some((own, isolated)) if *own == launch => {
                let copy = NamedTempFile::new()?;
                std::fs::copy(isolated.path(), copy.path())?;
                Ok(copy)
            }
            // That takes no replay of the whole trace, and `check` would notice an input that was lost.
            _ if self.must_fail
                && self.cause.method == Method::Check
                && let Ok(Some(thinned)) = self.thin(source, self.cause, true) =>
            {
                return Ok(Some(thinned));
            }
            _ => isolate(&self.lab, source, launch),
        };
        if let Ok(file) = file {
            let alone = Source::open(file.path())?;
            if let Some(lead) = self.finds(&alone)? {
                let is_long = Survey::of(&alone)?.work_calls > FEW_CALLS;
                return Ok(if is_long { self.thin(&alone, &lead, false)? } else { None }.or(Some(file)));
            }
        }
        self.thin(source, self.cause, false)
    }
}
