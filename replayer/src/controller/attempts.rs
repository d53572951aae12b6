//! Replays every process of a trace, each as often as it takes to know what its outcome means.

use super::client::Client;
use super::diagnosis::diagnose;
use super::fills::{fills, weigh_fills};
use super::levels::Levels;
use super::outcome::{Outcome, any};
use super::report::Report;
use super::supervisor::supervise;
use super::survey::Survey;
use super::verdict::Tally;
use crate::protocol::board::MAX_WORKERS;
use crate::protocol::conditions::Conditions;
use crate::protocol::difference::Difference;
use crate::protocol::event::Event;
use crate::protocol::job::{Job, Manner};
use crate::protocol::level::Level;
use crate::protocol::options::Options;
use anyhow::{Context, Result, ensure};
use hiptape_formats::ids::{ProcessId, Seq};
use hiptape_formats::trace::Trace;
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

/// Each new process has its libraries at other addresses.
const LAYOUTS: usize = 6;

/// A trace, and all that it takes to replay it.
pub struct Replay<'a> {
    pub trace: &'a Trace,
    pub path: &'a Path,
    pub options: Options,
    /// Makes the command that runs [`crate::work`].
    pub worker: &'a dyn Fn() -> Command,
    /// Is told the call that has been reached, and on the CPU the time that is left.
    pub show_progress: &'a mut dyn FnMut(Seq, Duration),
}

/// What becomes of what the kernels print.
#[derive(Clone, Copy)]
enum Output {
    /// It goes to the stderr of the worker's command.
    Kept,
    Dropped,
}

struct Attempts<'a, 'b, C> {
    replay: &'a mut Replay<'b>,
    manner: &'a Manner,
    levels: Levels<'a>,
    may_spare: bool,
    new_client: &'a dyn Fn(ProcessId) -> C,
    /// Those of every attempt so far.
    clients: Vec<C>,
}

impl Replay<'_> {
    /// An error means that the trace is unreadable.
    pub fn run(&mut self) -> Result<Report> {
        Ok(self.steer(&Manner::default(), &|_| ())?.0.report(&self.options))
    }

    /// Replays each process for a client of its own. Returns those whose attempts count.
    pub(crate) fn steer<C: Client>(
        &mut self,
        manner: &Manner,
        new_client: &dyn Fn(ProcessId) -> C,
    ) -> Result<(Tally, Vec<C>)> {
        let (trace, options) = (self.trace, &self.options.clone());
        ensure!(
            options.level != Some(Level::Library) || !manner.needs_kernels(),
            "this experiment looks at single kernels, so it needs --level hip"
        );
        let mut survey = Survey::of(trace)?;
        survey.choose(trace, options, manner);
        let may_diagnose = options.diagnoses && manner.is_plain() && survey.doubts.is_empty();
        let (mut tally, mut counting) = (Tally::new(survey.doubts, survey.notes), Vec::new());
        tally.cut_off = survey.cut_off;
        let levels = Levels::new(options, manner, &survey.libraries);
        // Other experiments look at whole allocations.
        let may_spare = manner.is_plain() || manner.sequence.is_some();
        let mut attempts = Attempts { replay: self, manner, levels, may_spare, new_client, clients: Vec::new() };
        // Processes that share memory take their turns in one order. Others have the GPU one after another.
        for group in survey.processes.chunks(if survey.shares_memory { MAX_WORKERS } else { 1 }) {
            let (mut outcomes, mut conditions) = attempts.first(group)?;
            let mut again = |conditions| attempts.run(group, conditions, Output::Dropped);
            if may_diagnose && !tally.has_difference() {
                diagnose(&mut outcomes, &mut conditions, options, &mut again)?;
            }
            if manner.checks.is_none() && manner.sequence.is_none() {
                weigh_fills(options.fill, &mut outcomes, |fill| again(Conditions { fill, ..conditions }))?;
            }
            for (&process, outcome) in group.iter().zip(outcomes) {
                counting.push(outcome.client);
                tally.add(trace, process, outcome)?;
            }
        }
        tally.level = attempts.levels.called.level();
        tally.notes.splice(..0, attempts.levels.notes());
        let clients = attempts.clients.into_iter().enumerate().filter(|(index, _)| counting.contains(index));
        Ok((tally, clients.map(|(_, client)| client).collect()))
    }
}

impl<C: Client> Attempts<'_, '_, C> {
    /// The attempt that counts, unless others show it to be the machine's doing.
    fn first(&mut self, group: &[ProcessId]) -> Result<(Vec<Outcome>, Conditions)> {
        // The checks know what nothing wrote. With zeros there, as on most GPUs, the run goes as the recorded one did.
        let usual =
            Conditions::usual(if self.manner.checks.is_some() { 0 } else { fills(self.replay.options.fill)[0] });
        let outcomes = self.run(group, usual, Output::Kept)?;
        let is_reproduced = |outcomes: &[Outcome]| any(outcomes, |event| matches!(event, Event::Reproduced(_)));
        // The trace cannot say which of the memory around live allocations ROCm had mapped.
        if outcomes.iter().any(|outcome| outcome.expected_fault)
            && !is_reproduced(&outcomes)
            && !outcomes.iter().any(|outcome| outcome.was_ended)
        {
            let in_pages = Conditions { in_blocks: false, ..usual };
            let again = self.run(group, in_pages, Output::Kept)?;
            if is_reproduced(&again) {
                return Ok((again, in_pages));
            }
        }
        Ok((outcomes, usual))
    }

    fn run(&mut self, group: &[ProcessId], conditions: Conditions, output: Output) -> Result<Vec<Outcome>> {
        let (trace, options) = (self.replay.trace, &self.replay.options);
        let mut layout = 1;
        loop {
            let is_private = Permissions::from_mode(0o700);
            let folder = (group.len() > 1).then(|| tempfile::Builder::new().permissions(is_private).tempdir());
            let folder = folder.transpose().context("cannot make a temporary folder")?;
            let job = |(worker, &process)| Job {
                trace: self.replay.path.into(),
                options: options.clone(),
                process,
                worker,
                workers: group.len(),
                sockets: folder.as_ref().map(|folder| folder.path().into()),
                conditions,
                manner: self.manner.clone(),
                called: self.levels.called.clone(),
                may_call_libraries: self.levels.may_rise,
                is_last_layout: layout == LAYOUTS,
                may_spare: self.may_spare,
            };
            let jobs: Vec<_> = group.iter().enumerate().map(job).collect();
            let databases = self.levels.databases()?;
            let start = |job: &Job| {
                let mut command = (self.replay.worker)();
                // With that, ROCr reserves one vast range for itself, and maps its buffers over our placeholders.
                command.env_remove("HSA_RESERVE_SVM");
                if options.is_quiet || matches!(output, Output::Dropped) {
                    command.stderr(Stdio::null());
                }
                databases.inspect(|databases| databases.lend(&mut command));
                let devices = trace.facts.processes[job.process.index()].devices.len() as u32;
                if let Some(order) = options.device_map.order(devices) {
                    command.env("HIP_VISIBLE_DEVICES", visible_devices(&order));
                }
                command
            };
            let known = self.clients.len();
            self.clients.extend(group.iter().map(|&process| (self.new_client)(process)));
            let mut outcomes = supervise(&jobs, &mut self.clients[known..], &start, self.replay.show_progress)?;
            outcomes.iter_mut().for_each(|outcome| outcome.client += known);
            if any(&outcomes, |event| matches!(event, Event::AddressTaken)) {
                layout += 1;
            } else if any(&outcomes, |event| matches!(event, Event::Spared))
                && any(&outcomes, may_be_for_want_of_memory)
            {
                self.may_spare = false;
            } else if !self.levels.change(outcomes.iter().flat_map(|outcome| &outcome.events)) {
                return Ok(outcomes);
            }
        }
    }
}

fn may_be_for_want_of_memory(event: &Event) -> bool {
    matches!(
        event,
        Event::Doubt(_) | Event::Faulted(_) | Event::Differs(Difference { bytes: None, .. }) | Event::CannotBeHeld(_)
    )
}

/// The numbers count among the devices that the user has left visible.
fn visible_devices(order: &[u32]) -> String {
    let chosen = std::env::var("HIP_VISIBLE_DEVICES").or_else(|_| std::env::var("CUDA_VISIBLE_DEVICES")).ok();
    let name = |&device: &u32| match &chosen {
        Some(list) => list.split(',').nth(device as usize).unwrap_or("-1").into(),
        None => device.to_string(),
    };
    order.iter().map(name).collect::<Vec<String>>().join(",")
}
