//! Where replays run, and for how long.

use anyhow::Result;
use hiptape_analysis::source::Source;
use hiptape_formats::ids::Seq;
use hiptape_replayer::{Options, Replay};
use std::process::Command;
use std::time::{Duration, Instant};

/// Is told what triage is doing.
pub trait Watcher {
    fn begins(&self, step: &str);
    fn reached(&self, seq: Seq);
    fn ends(&self, step: &str, outcome: &str, took: Duration);
}

#[derive(Clone)]
pub struct Lab<'a> {
    /// Makes the command that starts a replay's worker.
    pub worker: &'a dyn Fn() -> Command,
    pub options: Options,
    pub deadline: Instant,
    pub watcher: &'a dyn Watcher,
}

impl Lab<'_> {
    pub(crate) fn time_left(&self) -> Duration {
        self.deadline.saturating_duration_since(Instant::now())
    }

    /// The same with no more than this long.
    pub(crate) fn within(&self, time: Duration) -> Self {
        Self { deadline: Instant::now() + time.min(self.time_left()), ..self.clone() }
    }

    pub(crate) fn with_options(&self, change: impl FnOnce(&mut Options)) -> Self {
        let mut lab = self.clone();
        change(&mut lab.options);
        lab
    }

    pub(crate) fn on_cpu(&self) -> Self {
        self.with_options(|options| (options.cpu, options.level) = (true, None))
    }

    /// `on the GPU`
    pub(crate) fn place(&self) -> &'static str {
        if self.options.cpu { "on the CPU" } else { "on the GPU" }
    }

    pub(crate) fn replay<T>(&self, source: &Source, work: impl FnOnce(&mut Replay) -> Result<T>) -> Result<T> {
        let options = Options { deadline: Some(self.deadline), is_quiet: true, ..self.options.clone() };
        let (trace, path, show_progress) = (&source.trace, &*source.path, &mut |seq, _| self.watcher.reached(seq));
        work(&mut Replay { trace, path, options, worker: self.worker, show_progress })
    }
}
