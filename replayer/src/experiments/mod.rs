//! Experiments: replays that wait, look at memory, or change one thing, to lead from a symptom to its kernel.
//!
//! This side plans the runs and weighs what they yield. [`lab`] is the part inside each worker.

pub mod checksums;
pub mod log;
pub mod npy;
pub mod repeat;
pub mod replace;
pub mod results;
pub mod save;
pub mod setup;
pub mod snapshot;
pub mod timing;

use crate::controller::attempts::gather;
use crate::controller::report::Report;
use crate::controller::verdict::Tally;
use crate::protocol::options::Options;
use anyhow::{Context, Result, ensure};
use hiptape_formats::ids::Seq;
use hiptape_formats::trace::Trace;
use replace::Replacement;
use results::Results;
use save::Save;
use setup::{Guard, NanSearch, Setup, Stop, Until};
use std::fs::File;
use std::path::Path;
use std::process::Command;

/// A trace, and all that it takes to replay it.
pub struct Replay<'a> {
    pub trace: &'a Trace,
    pub path: &'a Path,
    pub options: Options,
    /// Makes the command that runs [`crate::work`] on its next argument.
    pub worker: &'a dyn Fn() -> Command,
    /// Is told the call that has been reached.
    pub show_progress: &'a mut dyn FnMut(Seq),
}

/// An open file, and the name that it will get if [`Report::written`] lists it.
#[derive(Clone, Copy)]
pub struct Destination<'a> {
    pub path: &'a Path,
    pub file: &'a File,
}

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
    /// An error means that the trace is unreadable.
    pub fn run(&mut self) -> Result<Report> {
        Ok(self.gather(&Setup::default())?.report(&self.options))
    }

    fn gather(&mut self, setup: &Setup) -> Result<Tally> {
        let options = Options { setup: setup.clone(), ..self.options.clone() };
        gather(self.trace, self.path, &options, self.worker, self.show_progress)
    }

    /// An error can also mean that the experiments do not fit the trace.
    pub fn experiment(&mut self, experiments: &Experiments) -> Result<Report> {
        let (trace, folder) = (self.trace, tempfile::tempdir().context("cannot make a temporary folder")?);
        let mut until = experiments.stop.map(|stop| Until::new(trace, stop)).transpose()?;
        let mut saves = Vec::new();
        if let Some(until) = &mut until {
            let (seq, owner) = (until.stop.seq(), trace.facts.processes[until.process.index()].pid);
            ensure!(self.options.pid.is_none_or(|pid| pid == owner), "call {seq} is one of process {owner}");
            saves = save::locate(trace, until, &experiments.saves)?;
            until.sources = saves.iter().map(|located| located.source.clone()).collect();
        }
        let setup = Setup {
            sync: experiments.sync,
            nan: experiments.find_nan,
            guard: experiments.guard.then_some(Guard::InPlace),
            graphs_as_launches: experiments.graphs_as_launches,
            substitutes: replace::resolve(trace, experiments.replacements)?,
            until,
            checksums: experiments.checksums.is_some(),
            read_backs: experiments.repeat.is_some(),
            timing: experiments.timing,
            folder: folder.path().into(),
        };
        let mut tally = self.gather(&setup)?;
        let mut results = std::mem::take(&mut tally.results);
        if experiments.guard && results.finding.is_none() && results.sum(|readings| readings.without_room) > 0 {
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
        let culprit = results.weigh(trace, &setup, &mut tally)?;
        Ok(Report { culprit, timing, written, ..tally.report(&self.options) })
    }

    /// Some allocations end where the next begins. They get room in a run of its own, whose translated pointers
    /// have no say in the verdict.
    fn guard_apart(&mut self, setup: &Setup, tally: &mut Tally, results: &mut Results) -> Result<()> {
        let mut apart = self.gather(&Setup { guard: Some(Guard::Apart), ..setup.changes_only() })?;
        if let Some(finding) = apart.results.finding.take() {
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
        } else if apart.results.sum(|readings| readings.without_room) > 0 {
            tally.notes.push("some allocations have no room behind them, and were not guarded".into());
        }
        Ok(())
    }
}
