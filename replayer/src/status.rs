//! Judges a call's status against the recorded one.

use crate::board::Event;
use crate::failure::Failure;
use crate::report::Difference;
use hiptape_formats::api::{Function, Library, Model};
use hiptape_formats::ids::Seq;
use hiptape_formats::status::{NOT_READY, OUT_OF_MEMORY, is_gpu_fault};

pub enum Judgement {
    Same,
    /// It differs, and may.
    Excused(Vec<Event>),
    /// The replay ends here.
    Final(Vec<Event>),
}

pub struct Statuses {
    pub failure: Failure,
    /// The recorded and the present HIP, if they keep the last error by different rules.
    pub other_rules: Option<(String, String)>,
}

pub fn name(status: u64) -> String {
    Model::builtin().status_name(Library::Hip, status)
}

fn difference(seq: Seq, library: Library, recorded: Option<u64>, replayed: u64) -> Event {
    let name = |status| Model::builtin().status_name(library, status);
    let (recorded, replayed) = (recorded.map_or("no return".into(), name), name(replayed));
    Event::Differs(Difference { seq, what: "status".into(), recorded, replayed, ..Difference::default() })
}

impl Statuses {
    /// `recorded` is `None` for a call that never returned. `drain` waits for the GPU, and gives the status of that.
    pub fn judge(
        &self,
        seq: Seq,
        function: &Function,
        recorded: Option<u64>,
        replayed: u64,
        drain: impl FnOnce() -> u64,
    ) -> Judgement {
        if function.library != Library::Hip {
            return self.judge_library(seq, function, recorded, replayed, drain);
        }
        // A fault shows at whichever call comes after it, so here it may be still to come.
        let replayed = if recorded.is_some_and(is_gpu_fault) && !is_gpu_fault(replayed) { drain() } else { replayed };
        let call = format_args!("call {seq} ({})", function.name);
        let traits = function.traits;
        let differs = |recorded| difference(seq, Library::Hip, recorded, replayed);
        let with_doubt = |doubt| Judgement::Final(vec![Event::Doubt(doubt), differs(recorded)]);
        match recorded {
            _ if is_gpu_fault(replayed) => Judgement::Final(
                self.fault(seq, replayed)
                    .map_or_else(|| vec![Event::Faulted(seq), differs(recorded)], |event| vec![event]),
            ),
            Some(recorded) if recorded == replayed => Judgement::Same,
            None => Judgement::Excused(Vec::new()),
            Some(recorded)
                if (traits.polls || traits.reports_last_error) && [recorded, replayed].contains(&NOT_READY) =>
            {
                Judgement::Excused(Vec::new())
            }
            Some(recorded) if traits.describes_machine => Judgement::Excused(vec![Event::Note(format!(
                "{call} gave {} there, and {} here",
                name(recorded),
                name(replayed)
            ))]),
            Some(_) if let (true, Some((there, here))) = (traits.reports_last_error, &self.other_rules) => {
                Judgement::Excused(vec![Event::Doubt(format!(
                    "{call} gives another status: HIP {there} and {here} differ in whether a call that succeeds clears the last error"
                ))])
            }
            Some(OUT_OF_MEMORY) => with_doubt(format!(
                "{call} ran out of memory there and not here: replay it on a GPU with as little free memory"
            )),
            Some(_) if replayed == OUT_OF_MEMORY => {
                with_doubt(format!("{call} runs out of memory here: replay it on a GPU with more free memory"))
            }
            Some(_) => Judgement::Final(vec![differs(recorded)]),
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
        let has_faulted = self.failure.fault.is_some_and(|(at, _)| at == seq);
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
        let cause = match hip_status {
            _ if is_gpu_fault(hip_status)
                && let Some(event) = self.fault(seq, hip_status) =>
            {
                return Judgement::Final(vec![event]);
            }
            _ if is_gpu_fault(hip_status) => Some(Event::Faulted(seq)),
            _ if says("alloc") => Some(Event::Doubt(format!("{call}: the machines differ in free memory"))),
            _ if says("support") || says("implemented") => Some(Event::Doubt(format!(
                "{call}: the two builds of {} differ in what they can do on their GPUs",
                library.name()
            ))),
            _ => None,
        };
        let differs = match self.failure.fault.filter(|_| has_faulted) {
            Some((_, fault)) => difference(seq, Library::Hip, Some(fault), hip_status),
            None => difference(seq, library, recorded, replayed),
        };
        Judgement::Final(cause.into_iter().chain([differs]).collect())
    }

    /// The event for a GPU fault that shows at `seq`, if it is the recorded one.
    pub fn fault(&self, seq: Seq, status: u64) -> Option<Event> {
        let first = self.failure.first_suspect.filter(|_| self.failure.explains_fault(seq, Some(status)))?;
        Some(Event::Reproduced(format!(
            "the GPU faulted again with {}, in work queued from call {first} on",
            name(status)
        )))
    }
}
