//! Estimates the time that is left, from how long each kernel's threads have taken so far.

use super::work::grids;
use crate::calls::schedule::{Entry, Follower};
use crate::protocol::board::Progress;
use hiptape_formats::api::{Action, Grid, Model};
use hiptape_formats::ids::{Seq, SymbolId};
use hiptape_state::Step;
use rustc_hash::FxHashMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

const BETWEEN_ESTIMATES: Duration = Duration::from_millis(100);

#[derive(Default)]
struct Share {
    threads: f64,
    done: f64,
    seconds: f64,
}

/// The threads of all launches, by kernel.
#[derive(Default)]
pub struct Load {
    kernels: FxHashMap<Option<SymbolId>, Share>,
    nodes: FxHashMap<Seq, (Option<SymbolId>, f64)>,
    since_estimate: Duration,
}

pub fn threads_of(grid: &Grid) -> f64 {
    grid.threads.iter().map(|&count| count as f64).product()
}

impl Load {
    pub fn observe(&mut self, follower: &Follower, entry: &Entry, steps: &[Step]) {
        let launches = |step: &&Step| matches!(step.action, Action::Launches { .. } | Action::LaunchesGraph { .. });
        let Some((step, function)) = steps.iter().find(launches).zip(entry.function()) else { return };
        let call = entry.call();
        let details = Model::builtin().details(function, call.args, &call.memory());
        let own = (call.inputs.any_symbol(), grids(&details).map(|grid| threads_of(&grid)).sum());
        if !step.runs() {
            self.nodes.insert(call.seq, own);
        }
        follower.for_each_running(step, &call, &mut |action, by| {
            if matches!(action, Action::Launches { .. }) && entry.status().is_none_or(|status| status == 0) {
                let (kernel, threads) = self.nodes.get(&by).copied().unwrap_or(own);
                self.kernels.entry(kernel).or_default().threads += threads;
            }
        });
    }

    /// So many more of a kernel's threads have ended.
    pub fn note(&mut self, kernel: SymbolId, threads: f64, took: Duration, progress: &Progress) {
        let share = self.kernels.entry(Some(kernel)).or_default();
        (share.done, share.seconds) = (share.done + threads, share.seconds + took.as_secs_f64());
        self.since_estimate += took;
        if self.since_estimate >= BETWEEN_ESTIMATES {
            self.since_estimate = Duration::ZERO;
            progress.left_ms.store((1e3 * self.seconds_left()) as u64, Relaxed);
        }
    }

    fn seconds_left(&self) -> f64 {
        let rates = self.kernels.values().filter(|it| it.done > 0.0).map(|it| it.seconds / it.done);
        // A kernel of few threads is slow for each, and says little about those that have not run.
        let usual = rates.min_by(f64::total_cmp).unwrap_or(0.0);
        let left =
            |it: &Share| (it.threads - it.done).max(0.0) * if it.done > 0.0 { it.seconds / it.done } else { usual };
        self.kernels.values().map(left).sum()
    }
}
