//! Judges a call's status against the recorded one.

use crate::protocol::board::Progress;
use crate::protocol::difference::Difference;
use crate::protocol::event::Event;
use crate::protocol::failure::Failure;
use crate::protocol::fault::status_name;
use crate::worker::failure_finder::major;
use hiptape_formats::api::{Function, Library, Model};
use hiptape_formats::ids::Seq;
use hiptape_formats::status::{NOT_READY, OUT_OF_MEMORY, is_gpu_fault};
use std::cell::Cell;

/// From this major version on, a call that succeeds leaves the last error alone.
const STICKY_LAST_ERROR: u32 = 7;

pub enum Judgement {
    Same,
    /// It differs, and may.
    Excused(Vec<Event>),
    /// The replay ends here.
    Final(Vec<Event>),
}

pub struct Statuses {
    pub failure: Failure,
    /// A device in use is of another model here.
    pub has_other_gpu: bool,
    /// The thread's last error may have been set by a call that the trace leaves out.
    pub has_checkpoint: bool,
    progress: &'static Progress,
    /// The versions of the recorded and the present HIP, if they are different releases.
    releases: Option<(String, String)>,
    /// The call that the program gave up after has succeeded here.
    missed_last_error: Cell<bool>,
}

fn difference(seq: Seq, library: Library, recorded: Option<u64>, replayed: u64) -> Difference {
    let name = |status| Model::builtin().status_name(library, status);
    Difference::new(seq, "status", recorded.map_or("no return".into(), name), name(replayed))
}

impl Statuses {
    pub fn new(failure: Failure, progress: &'static Progress, there: String, here: String) -> Self {
        let is_same = there.is_empty() || there.split('.').take(2).eq(here.split('.').take(2));
        Self {
            failure,
            has_other_gpu: false,
            has_checkpoint: false,
            progress,
            releases: (!is_same).then_some((there, here)),
            missed_last_error: Cell::new(false),
        }
    }

    /// Why a call may answer otherwise here, with no fault of the program's or the GPU's.
    pub fn other_release(&self, seq: Seq, function: &Function) -> Option<Event> {
        let (there, here) = self.releases.as_ref().filter(|_| function.library == Library::Hip)?;
        Some(Event::Doubt(format!(
            "HIP {there} and {here} answer call {seq} ({}) differently: replay it on the recorded release",
            function.name
        )))
    }

    pub fn releases(&self) -> Option<String> {
        self.releases.as_ref().map(|(there, here)| format!("it was recorded with HIP {there}, and this is {here}"))
    }

    pub fn has_recorded_release(&self) -> bool {
        self.releases.is_none()
    }

    /// Whether the call that the program gave up after has failed here too.
    pub fn has_repeated_last_error(&self) -> bool {
        !self.missed_last_error.get()
    }

    /// `recorded` is `None` for a call that never returned. `drain` waits for the GPU, and gives the status of that.
    pub fn judge(
        &self,
        seq: Seq,
        function: &Function,
        recorded: Option<u64>,
        replayed: u64,
        drain: impl FnOnce() -> u64,
    ) -> Judgement {
        if self.failure.last_error.as_ref().is_some_and(|error| error.seq == seq) {
            self.missed_last_error.set(replayed == 0);
        }
        if function.library != Library::Hip {
            return self.judge_library(seq, function, recorded, replayed, drain);
        }
        // A fault shows at whichever call comes after it, so here it may be still to come.
        let replayed = if recorded.is_some_and(is_gpu_fault) && !is_gpu_fault(replayed) { drain() } else { replayed };
        let call = format_args!("call {seq} ({})", function.name);
        let traits = function.traits;
        let differs = |recorded| Event::Differs(difference(seq, Library::Hip, recorded, replayed));
        let with_doubt = |doubt| Judgement::Final(vec![Event::Doubt(doubt), differs(recorded)]);
        match recorded {
            _ if is_gpu_fault(replayed) => Judgement::Final(self.fault(seq, recorded, replayed)),
            Some(recorded) if recorded == replayed => Judgement::Same,
            None => Judgement::Excused(Vec::new()),
            Some(recorded)
                if (traits.polls || traits.reports_last_error) && [recorded, replayed].contains(&NOT_READY) =>
            {
                Judgement::Excused(Vec::new())
            }
            Some(recorded)
                if traits.reports_last_error && self.has_checkpoint && replayed == 0 && !is_gpu_fault(recorded) =>
            {
                let recorded = status_name(recorded);
                Judgement::Excused(vec![Event::Note(format!("{call} reported {recorded}, from before the checkpoint"))])
            }
            Some(recorded) if traits.describes_machine => Judgement::Excused(vec![Event::Note(format!(
                "{call} gave {} there, and {} here",
                status_name(recorded),
                status_name(replayed)
            ))]),
            // It only repeats an earlier status, and those were the same.
            Some(_) if let (true, Some((there, here))) = (traits.reports_last_error, &self.releases) => {
                let is_sticky = |version| major(version) >= Some(STICKY_LAST_ERROR);
                let differ = format!("{call} gives another status: HIP {there} and {here} differ in");
                Judgement::Excused(vec![match is_sticky(there) == is_sticky(here) {
                    true => Event::Note(format!("{differ} which failures set the last error")),
                    false => Event::Doubt(format!("{differ} whether a call that succeeds clears the last error")),
                }])
            }
            Some(OUT_OF_MEMORY) => with_doubt(format!(
                "{call} ran out of memory there and not here: replay it on a GPU with as little free memory"
            )),
            Some(_) if replayed == OUT_OF_MEMORY => {
                with_doubt(format!("{call} runs out of memory here: replay it on a GPU with more free memory"))
            }
            Some(status @ 1..) if replayed != 0 && !is_gpu_fault(status) && self.releases.is_some() => {
                let [there, here] = [status, replayed].map(status_name);
                Judgement::Excused(vec![Event::Note(format!(
                    "{call} failed with {there} there, and with {here} in this release"
                ))])
            }
            Some(status) => {
                let excuse = self.other_release(seq, function).filter(|_| !is_gpu_fault(status));
                Judgement::Final(excuse.into_iter().chain([differs(recorded)]).collect())
            }
        }
    }

    fn judge_library(
        &self,
        seq: Seq,
        function: &Function,
        recorded: Option<u64>,
        replayed: u64,
        drain: impl FnOnce() -> u64,
    ) -> Judgement {
        let has_faulted = self.failure.fault_reported_at == Some(seq);
        if !has_faulted && recorded.is_none_or(|recorded| recorded == replayed) {
            return if recorded.is_some() { Judgement::Same } else { Judgement::Excused(Vec::new()) };
        }
        let library = function.library;
        let [there, here] =
            [recorded.unwrap_or(0), replayed].map(|status| Model::builtin().status_name(library, status));
        let call = format!("call {seq} ({}) gave {there} there, and {here} here", function.name);
        if function.traits.describes_machine {
            return Judgement::Excused(vec![Event::Note(call)]);
        }
        // A library has no status of its own for a GPU fault.
        let hip_status = drain();
        let says = |word| [&there, &here].iter().any(|status| status.replace('_', "").to_lowercase().contains(word));
        let differs = match self.failure.fault.status.filter(|_| has_faulted) {
            Some(fault) => difference(seq, Library::Hip, Some(fault), hip_status),
            None => difference(seq, library, recorded, replayed),
        };
        let cause = match hip_status {
            _ if is_gpu_fault(hip_status) => return Judgement::Final(self.weigh_fault(seq, hip_status, differs)),
            _ if says("alloc") => Some(Event::Doubt(format!("{call}: the machines differ in free memory"))),
            _ if says("support") || says("implemented") || self.has_other_gpu => Some(Event::Doubt(format!(
                "{call}: the two builds of {} differ in what they can do on their GPUs",
                library.name()
            ))),
            _ => None,
        };
        Judgement::Final(cause.into_iter().chain([Event::Differs(differs)]).collect())
    }

    /// What it means that a call gives `status`, which stands for a GPU fault, where it gave `recorded`.
    pub fn fault(&self, seq: Seq, recorded: Option<u64>, status: u64) -> Vec<Event> {
        let differs = difference(seq, Library::Hip, recorded, status);
        if is_gpu_fault(status) { self.weigh_fault(seq, status, differs) } else { vec![Event::Differs(differs)] }
    }

    fn weigh_fault(&self, seq: Seq, status: u64, otherwise: Difference) -> Vec<Event> {
        self.failure.weigh_fault(seq, self.progress.fault(Some(status)).unwrap_or_default(), otherwise)
    }
}
