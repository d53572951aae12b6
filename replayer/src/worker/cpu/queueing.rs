//! Does what a call does, as it starts: queues its work, or keeps that for a graph.

use super::engine::Engine;
use super::queue::Task;
use super::work::{Exchange, Kind, Work};
use crate::calls::collectives::{Launched, NOT_RECORDED, is_unrecorded};
use crate::calls::schedule::Entry;
use crate::protocol::event::Event;
use anyhow::{Context, Result, bail, ensure};
use hiptape_formats::api::{Action, Detail, Function, Model, Wait};
use hiptape_formats::ids::Seq;
use hiptape_formats::status::is_gpu_fault;
use hiptape_state::order::Clock;
use hiptape_state::{Allocation, Destination, FlatGraph, Step};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

impl Engine {
    pub fn start_call(&mut self, entry: &Entry, steps: &[Step]) -> Result<()> {
        let (call, name) = (entry.call(), &self.trace.model[entry.call().function].name);
        let succeeded = call.exit.is_none() || entry.status() == Some(0);
        let function = entry.function().filter(|function| {
            function.no_replay.is_none() || function.traits.dispensable || function.library.needs_no_replay().is_some()
        });
        let Some(function) = function else {
            self.has_gaps |= succeeded || entry.id.is_none();
            let reason = entry.function().and_then(|it| it.no_replay.as_deref()).unwrap_or("it is not known here");
            self.reporter
                .send_once(name, || Event::Doubt(format!("{name} (call {}) cannot be replayed: {reason}", call.seq)));
            self.follower.apply(entry, steps);
            return Ok(());
        };
        let launches = |step: &Step| matches!(step.action, Action::Launches { .. } | Action::LaunchesGraph { .. });
        let context = || name.clone();
        if function.library.is_networked() {
            self.queue_collectives(entry, function).with_context(context)?;
        } else if succeeded || entry.status().is_some_and(is_gpu_fault) && steps.iter().any(launches) {
            self.queue_work(entry, function, steps).with_context(context)?;
        } else {
            self.excuse_failed_batch(steps, call.seq);
        }
        let allocations = &self.follower.state.allocations;
        let going: Vec<Allocation> = steps
            .iter()
            .filter(|_| succeeded)
            .flat_map(|step| match step.action {
                Action::Frees { address } => Vec::from_iter(allocations.find(address).copied()),
                Action::ResetsDevice => allocations.iter().copied().collect(),
                _ => Vec::new(),
            })
            .collect();
        self.queue.order.follow(if succeeded { steps } else { &[] });
        self.follower.apply(entry, steps);
        // What has run must be judged by the memory as it was.
        self.run_ready();
        for old in going {
            if self.follower.state.allocations.find(old.address) != Some(&old) {
                self.memory.free(&old.range());
                self.check.iter_mut().for_each(|check| check.freed(&mut self.machine, old.address, call.seq));
            }
        }
        steps.iter().filter(|_| succeeded).try_for_each(|step| self.follow(entry, step)).with_context(context)?;
        if self.queue.is_empty() {
            self.memory.bury();
        }
        Ok(())
    }

    /// Releases of HIP differ in whether they make the copies before the one that fails.
    fn excuse_failed_batch(&mut self, steps: &[Step], seq: Seq) {
        let targets = steps
            .iter()
            .filter_map(|it| if let Action::Copies(copy) = it.action { Some(copy.dst.span()) } else { None });
        for target in targets.clone().filter(|_| targets.clone().nth(1).is_some()) {
            self.note_written(target.clone());
            self.excuses.set(target, Some(format!("call {seq} failed, and may have made some of its copies").into()));
        }
    }

    fn queue_work(&mut self, entry: &Entry, function: &Function, steps: &[Step]) -> Result<()> {
        let call = entry.call();
        let details = Model::builtin().details(function, call.args, &call.memory());
        self.configurations.follow(entry, steps, &details)?;
        if let [Detail::StackSize(size)] = details[..] {
            self.launcher.stack_size = size;
        }
        let state = &self.follower.state;
        for awaited in state.awaited_by(function, steps, &|_| true) {
            self.queue.add_wait(call.seq, awaited.scope, &state.streams);
        }
        for index in (0..steps.len()).filter(|&index| steps[index].action.is_work()) {
            let kind = self.configurations.kind_of(entry, (steps, index), &details)?;
            self.queue_step(entry, &steps[index..], kind)?;
        }
        Ok(())
    }

    /// Queues the first of `steps`, or keeps it for its graph.
    fn queue_step(&mut self, entry: &Entry, steps: &[Step], mut kind: Kind) -> Result<()> {
        let (Step { action, stream, .. }, seq) = (steps[0], entry.call().seq);
        if let (Kind::Launch(dispatch), Some(check), false) = (&mut kind, &mut self.check, steps[0].runs()) {
            dispatch.captured = Some(check.capture(&self.machine, &dispatch.arguments));
        }
        let work =
            Arc::new(Work { kind, action, described_by: seq, device: self.follower.state.streams.device_of(stream) });
        if !steps[0].runs() {
            self.nodes.entry(seq).or_default().push(work);
            return Ok(());
        }
        let mut tasks = match action {
            Action::LaunchesGraph { exec } => self.tasks_of_graph(exec, &work)?,
            _ => vec![Task::new(work.clone(), None, Vec::new())],
        };
        for task in tasks.iter_mut().filter(|_| self.holds.as_ref().is_some_and(|holds| holds.holds(seq))) {
            task.is_held = matches!(task.work.action, Action::Launches { .. } | Action::Copies(_) | Action::Fills(_));
        }
        let mut may_be_done = steps.iter().any(|step| step.action == Action::Waits(Wait::StreamIfHostMemory));
        if let Kind::Copy(copy, _) = work.kind
            && copy.src.base != 0
            && self.memory.is_pageable(self.memory.on_device(copy.src.base))
        {
            may_be_done = true;
            tasks[0].staged = (!self.queue.is_empty()).then(|| self.gather(&copy.src)).transpose()?;
        }
        let is_checked = self.check.as_ref().is_some_and(|check| check.is_for(&entry.call()));
        if let Some(job) = self.queue.push(&self.follower.state, steps, (seq, entry.call().thread), tasks) {
            (job.is_checked, job.may_be_done) = (is_checked, may_be_done);
        }
        Ok(())
    }

    /// `launch` is the work of the launch itself, which is none.
    fn tasks_of_graph(&self, exec: u64, launch: &Arc<Work>) -> Result<Vec<Task>> {
        let graphs = &self.follower.state.graphs;
        if let Some(edit) = graphs.lost_track_at() {
            bail!("call {edit} edits a node whose place in its graph the trace does not tell");
        }
        let graph = FlatGraph::of(graphs.get(exec).context("the trace does not show its graph")?, usize::MAX);
        let (mut tasks, mut places) = (Vec::new(), vec![0; graph.nodes.len()]);
        for index in graph.in_order().context("the nodes of its graph wait for each other")? {
            let (node, number) = (graph.nodes[index], Some(graph.outermost(index)));
            let mut after: Vec<_> = graph.before(index).iter().map(|&before| places[before]).collect();
            after.extend(tasks.len().checked_sub(1).filter(|_| self.manner.unrolls_graphs));
            let described = self.nodes.get(&node.set_by).map_or(&[][..], Vec::as_slice);
            let mut all = Vec::new();
            for action in node.work.iter().filter(|action| node.runs() && node.child.is_none() && action.is_work()) {
                let known = described.iter().filter(|work| work.action == *action);
                let count = all.len();
                // One collective can have several parts.
                all.extend(known.take(if *action == Action::Queues { usize::MAX } else { 1 }));
                let is_lost = matches!(action, Action::Embeds { .. } | Action::LaunchesGraph { .. });
                ensure!(
                    all.len() > count && !is_lost || *action == Action::Queues,
                    "the node of call {} is not known",
                    node.set_by
                );
            }
            for work in if all.is_empty() { vec![launch] } else { all } {
                tasks.push(Task::new(work.clone(), number, std::mem::replace(&mut after, vec![tasks.len()])));
            }
            places[index] = tasks.len() - 1;
        }
        self.reporter.progress().unrolled_graphs.fetch_add(self.manner.unrolls_graphs.into(), Relaxed);
        Ok(tasks)
    }

    fn queue_collectives(&mut self, entry: &Entry, function: &Function) -> Result<()> {
        let call = entry.call();
        ensure!(!is_unrecorded(function, &call), NOT_RECORDED);
        ensure!(call.exit.is_some(), "it never returned, and one rank cannot show why");
        let mut groups = std::mem::take(&mut self.groups);
        groups.take(function, &call, |launched @ &Launched { seq, id, ref collective }, side| {
            let (streams, device) = (&self.follower.state.streams, collective.member.device);
            let stream = streams.resolve_on(call.thread, collective.stream, device);
            let kind =
                Kind::Collective(launched.ranges(side).into_iter().map(|range| Exchange { id, side, range }).collect());
            if streams.capture_of(stream).is_some() {
                let work = Work { kind, action: Action::Queues, described_by: seq, device };
                self.nodes.entry(seq).or_default().push(work.into());
                return Ok(());
            }
            let step = Step { action: Action::Queues, stream, destination: Destination::Stream, names_legacy: false };
            self.queue_step(entry, &[step], kind)
        })?;
        self.groups = groups;
        Ok(())
    }

    /// Gives what it has waited for, if it waits.
    pub fn call_returned(&mut self, seq: Seq) -> Option<Clock> {
        let (awaited, points) = self.queue.returned(seq);
        self.check.iter_mut().for_each(|check| points.iter().for_each(|point| check.races.returned(*point)));
        awaited
    }
}
