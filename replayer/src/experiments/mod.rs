//! Experiments: replays that wait, look at memory, or change one thing, to lead from a symptom to its kernel.
//! Each is a client of the controller, and [`lab`] carries them out.

mod check;
pub mod checkpoint;
pub mod checksums;
pub mod guard;
pub mod hand_over;
pub mod lab;
pub mod log;
pub mod nan;
pub mod nan_runs;
pub mod npy;
pub mod orders;
pub mod output_runs;
pub mod outputs;
pub mod pools;
mod repeat;
pub mod replace;
pub mod results;
pub mod save;
pub mod setup;
pub mod snapshot;
pub mod timing;
pub mod tour;
pub mod writes;

use crate::controller::attempts::Replay;
use crate::controller::report::Report;
use crate::controller::verdict::Tally;
use crate::protocol::command::Stop;
use anyhow::{Context, Result, ensure};
use nan::plan::NanSearch;
use replace::Replacement;
use results::Results;
use save::{Destination, Save};
use setup::{Guard, Setup, Until};

#[derive(Default)]
pub struct Experiments<'a> {
    pub sync: bool,
    pub find_nan: Option<NanSearch>,
    pub guard: bool,
    pub graphs_as_launches: bool,
    pub repeat: Option<u32>,
    pub replacements: &'a [Replacement],
    pub stop: Option<Stop>,
    pub saves: Vec<(&'a Save, Destination<'a>)>,
    pub checksums: Option<Destination<'a>>,
    pub timing: bool,
}

impl Replay<'_> {
    /// An error means that the trace is unreadable, or that the experiments do not fit it.
    pub fn experiment(&mut self, experiments: &Experiments) -> Result<Report> {
        let (trace, folder) = (self.trace, tempfile::tempdir().context("cannot make a temporary folder")?);
        let mut until = experiments.stop.map(|stop| Until::new(trace, &[stop])).transpose()?;
        let mut saves = Vec::new();
        if let Some(until) = &mut until {
            let (seq, owner) = (until.goals[0].stop.seq(), trace.facts.processes[until.process.index()].pid);
            ensure!(self.options.pid.is_none_or(|pid| pid == owner), "call {seq} is one of process {owner}");
            saves = save::locate(trace, until, &experiments.saves)?;
            until.sources = saves.iter().map(|located| located.source.clone()).collect();
        }
        let mut setup = Setup {
            sync: experiments.sync,
            nan: None,
            outputs: None,
            guard: experiments.guard.then_some(Guard::InPlace),
            graphs_as_launches: experiments.graphs_as_launches,
            substitutes: replace::resolve(trace, experiments.replacements)?,
            until,
            checksums: experiments.checksums.is_some(),
            read_backs: experiments.repeat.is_some(),
            timing: experiments.timing,
            folder: folder.path().into(),
        };
        let (mut tally, mut results) = match &experiments.find_nan {
            Some(search) => nan_runs::search(self, &mut setup, search)?,
            None => Results::of(self, &setup)?,
        };
        if experiments.guard && results.finding.is_none() && results.without_room > 0 {
            self.guard_apart(&setup, &mut tally, &mut results)?;
        }
        if let Some(runs) = experiments.repeat.filter(|_| results.finding.is_none() && tally.calls > 0) {
            repeat::find_variation(self, &setup, runs, &mut tally, &mut results)?;
        }

        let mut written = save::write(&saves, &results, &mut tally)?;
        if let Some(destination) = experiments.checksums.filter(|_| !results.logs.is_empty()) {
            checksums::write(trace, &results, destination.file)?;
            written.push(destination.path.display().to_string());
        }
        let timing = if experiments.timing { timing::tabulate(trace, &results, &mut tally)? } else { Vec::new() };
        let hits = results.list_hits(trace, &setup)?;
        let (nan_read_back, strays) = (results.nan_read_back, results.warnings.clone());
        let culprit = results.weigh(trace, &setup, &mut tally)?;
        Ok(Report { culprit, hits, timing, written, nan_read_back, strays, ..tally.report(&self.options) })
    }

    /// Some allocations end where the next begins. They get room in a run of its own, whose translated pointers
    /// have no say in the verdict.
    fn guard_apart(&mut self, setup: &Setup, tally: &mut Tally, results: &mut Results) -> Result<()> {
        let (apart, found) = Results::of(self, &Setup { guard: Some(Guard::Apart), ..setup.changes_only() })?;
        if let Some(finding) = found.finding {
            results.finding = Some(finding);
            tally.notes.push(
                "this was found with the allocations moved apart; if the kernel is handed a pointer to the end of one, \
                 that was taken for the start of the next, and the finding may be the replay's own doing"
                    .into(),
            );
        } else if apart.calls < tally.calls || apart.difference.is_some() && tally.difference.is_none() {
            tally.unproven.push(
                "some allocations have no room behind them for a guard, and the replay goes otherwise when they are \
                 moved apart: a kernel may read past an end, or a pointer was not translated"
                    .into(),
            );
        } else if found.without_room > 0 {
            tally.notes.push("some allocations have no room behind them, and were not guarded".into());
        }
        Ok(())
    }
}
