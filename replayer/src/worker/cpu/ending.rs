//! What it means that work fails or never ends here, or does neither where it did in the recording.

use super::check::Place;
use super::code::Kernel;
use super::engine::Engine;
use super::launch::{Flow, Launched};
use super::queue::TaskId;
use super::work::Kind;
use crate::protocol::difference::Difference;
use crate::protocol::event::Event;
use crate::protocol::fault::{Fault, status_name};
use crate::worker::ending::{differs, other_ending};
use crate::worker::executor::Inspect;
use anyhow::anyhow;
use hiptape_emulator::{Cause, Failure, Wait};
use hiptape_formats::bytes::PAGE;
use hiptape_formats::ids::Seq;
use hiptape_formats::status::{ILLEGAL_ADDRESS, LAUNCH_FAILURE};
use std::time::Instant;

impl Engine {
    pub fn fail_launch(&mut self, id: TaskId, failure: Failure, kernel: &Kernel, launched: Option<Box<Launched>>) -> ! {
        let (work, seq) = (self.queue.task(id).work.clone(), self.queue.job(id).seq);
        let (name, excuse) = (self.name(&work, seq), launched.as_ref().and_then(|launched| launched.excuse.clone()));
        let fault = match failure.cause {
            Cause::Fault(fault) if let Some(lack) = self.launcher.lack_at(fault.address) => Err(lack.into()),
            Cause::Fault(fault) => Ok(Fault { status: Some(ILLEGAL_ADDRESS), page: Some(fault.address / PAGE * PAGE) }),
            Cause::Aperture => Ok(Fault { status: Some(ILLEGAL_ADDRESS), page: None }),
            Cause::Trap => Ok(Fault { status: Some(LAUNCH_FAILURE), page: None }),
            Cause::TooLarge => {
                Err("it needs more threads, shared memory, scratch memory or code than are emulated".into())
            }
            Cause::Unmodelled => {
                let (code, pc) = (&kernel.loaded.code, failure.place.unwrap_or_default().pc);
                let (function, offset) = code.symbol_before(pc);
                Err(format!("this instruction is not emulated: {} at {function}+{offset:#x}", code.describe(pc)))
            }
        };
        let fault = fault.unwrap_or_else(|lack: String| self.fail(&anyhow!("{name}: {lack}")));
        let otherwise = Difference::new(seq, "status", status_name(0), status_name(fault.status.unwrap_or(0)));
        let mut events = self.failure.weigh_fault(seq, fault, otherwise);
        let is_as_recorded = matches!(events[..], [Event::Reproduced(_)]);
        events.extend(
            excuse
                .filter(|_| !is_as_recorded)
                .map(|it| Event::Caveat(format!("the CPU may differ from a GPU here: {it}"))),
        );
        let inside = failure.place.map(|at| format!(", in workgroup {:?}, thread {:?}", at.group, at.thread));
        events.push(Event::Note(format!("{name} has {fault}{}", inside.unwrap_or_default())));
        self.check.iter_mut().for_each(|check| check.lacks_memory = !self.failure.involves_gpu());
        let found_before = self.check.as_ref().map(|check| check.count());
        launched.into_iter().for_each(|launched| self.end_launch(id, launched));
        let is_checked = self.queue.job(id).is_checked;
        if let Some(check) = self.check.as_mut().filter(|check| is_checked && Some(check.count()) == found_before) {
            let place = Place { seq, work, loaded: kernel.loaded.clone() };
            check.failed(&mut self.codes, &place, failure, is_as_recorded);
        }
        self.stop(events, is_as_recorded && is_checked)
    }

    /// The recording had a fault by this call, with this status if that is known.
    pub fn miss_fault(&mut self, seq: Seq, status: Option<u64>) -> ! {
        let is_whole = self.wait_for(None);
        let difference = match status {
            Some(status) => differs(seq, "status", status_name(status), status_name(0)),
            None => differs(seq, "outcome", self.failure.fault.to_string(), "no fault".into()),
        };
        let waiting = (!is_whole).then(|| format!("work was still waiting here: {}", self.obstacle()));
        let inexact =
            || self.excuses.within(&(0..u64::MAX)).map(|it| format!("the CPU may differ from a GPU here: {it}"));
        let is_allocated =
            |page: &u64| self.memory.addresses.overlapping(&(*page..page.saturating_add(PAGE))).next().is_some();
        let denied = self.failure.fault.page.filter(is_allocated).map(|page| {
            format!("the GPU was denied the page at {page:#x}, which has memory, and rights of access are not emulated")
        });
        let excuse = denied.or(waiting).or_else(inexact).map(Event::Caveat);
        self.stop(excuse.into_iter().chain([difference]).collect(), is_whole)
    }

    /// The program has learnt at this call that all that is due has finished.
    pub fn end_wait(&mut self, seq: Seq) {
        let due = std::mem::take(&mut self.due);
        if !self.wait_for(Some(&due)) {
            let doubt = format!(
                "call {seq} waits for work that ended in the recording, and does not here: {}",
                self.obstacle()
            );
            self.stop(vec![Event::Doubt(doubt)], false);
        }
        self.queue.order.finish(&due);
    }

    /// The task that holds the others up. A host function only does so for want of a turn.
    fn blocker(&self) -> Option<TaskId> {
        self.queue.ready().min_by_key(|&id| {
            let (job, task) = (self.queue.job(id), &self.queue.job(id).tasks[id.index]);
            (matches!(task.work.kind, Kind::HostFunction(_)), task.launched.is_none(), job.seq)
        })
    }

    pub fn obstacle(&self) -> String {
        let Some(id) = self.blocker() else { return "streams wait for each other".into() };
        let (job, task) = (self.queue.job(id), &self.queue.job(id).tasks[id.index]);
        let name = self.name(&task.work, job.seq);
        match (task.launched.as_ref().map(|launched| &launched.flow), &task.work.kind) {
            (Some(Flow::Stuck(Wait { word: Some(word), .. })), _) if !word.is_shared => {
                format!("{name} waits for the word at {:#x} to change", word.address)
            }
            (Some(Flow::Stuck(_)), _) => format!("{name} is in a loop that can never end"),
            (Some(_), _) => {
                format!("no workgroup of {name} ends in {:.0?}; if it is only slow, raise --timeout", self.patience())
            }
            (None, Kind::Wait(word, _)) => format!("{name} waits for a value at {:#x}", word.base),
            _ => format!("the host function of {name} has not run"),
        }
    }

    /// What there is to say if the program was waiting as it ended, and the work does not end here either.
    pub fn hang(&mut self) -> Option<Vec<Event>> {
        let call = self.failure.hang().cloned()?;
        let awaited = self.call_returned(call.seq);
        (!self.wait_for(awaited.as_ref())).then_some(())?;
        let (obstacle, id) = (self.obstacle(), self.blocker()?);
        let (seq, is_checked) = (self.queue.job(id).seq, self.queue.job(id).is_checked);
        let task = self.queue.task(id);
        let (work, launched) = (task.work.clone(), task.launched.take());
        let wait = launched.as_ref().and_then(|it| if let Flow::Stuck(wait) = it.flow { Some(wait) } else { None });
        // A kernel that runs on and on may have been slow there too.
        let is_proved = wait.is_some() || matches!(work.kind, Kind::Wait(..));
        let is_long = self.failure.is_long(&call);
        if let Some(launched) = launched {
            let place = Place { seq, work, loaded: launched.kernel.loaded.clone() };
            if let Some(check) = self.check.as_mut().filter(|_| is_checked) {
                check.hangs(&self.machine, &mut self.codes, &place, wait);
            }
            self.end_launch(id, launched);
        } else if !is_proved {
            return Some(vec![Event::Doubt(format!("call {} ({}) never returned: {obstacle}", call.seq, call.name))]);
        }
        self.has_gaps |= !is_proved;
        Some(vec![match is_proved || is_long {
            true => Event::Reproduced(format!("call {} ({}) hangs again: {obstacle}", call.seq, call.name)),
            false => Event::Doubt(obstacle),
        }])
    }

    /// Every call has had its turns.
    pub fn conclude(&mut self) -> Vec<Event> {
        if self.failure.fault.page.is_some() {
            self.miss_fault(self.reporter.progress().seq(), None);
        }
        let started = Instant::now();
        if let Some(events) = self.hang() {
            return events;
        }
        let took = started.elapsed();
        if self.failure.involves_gpu() || self.failure.may_have_aborted() || self.check.is_some() {
            self.has_gaps |= !self.wait_for(None)
                && self.queue.unfinished().any(|(job, index)| job.tasks[index].work.dispatch().is_some());
        }
        let (failure, who) = (&self.failure, &self.failure.who);
        Vec::from_iter(
            match (failure.hang_despite(took), &failure.last_error, failure.crash.and(failure.unfinished.first())) {
                (Some(call), ..) => Some(Event::Doubt(format!(
                    "{who} was stopped during call {} ({}), and no kernel hangs here: replay it on a GPU",
                    call.seq, call.name
                ))),
                (_, _, Some(call)) => Some(Event::Doubt(format!(
                    "{who} crashed during call {} ({}), and no kernel fails here: replay it on a GPU",
                    call.seq, call.name
                ))),
                (_, Some(error), _) if failure.crash.is_none() => Some(Event::Doubt(format!(
                    "{who} gave up after call {} ({}) had failed with {}, and only HIP can repeat that: replay it on a GPU",
                    error.seq, error.name, error.status
                ))),
                _ => other_ending(failure, &|_| true, false),
            },
        )
    }
}
