//! What a worker tells its controller.

use super::command::{Answer, Pause};
use super::difference::Difference;
use super::failure::Failure;
use super::fault::{Fault, status_name};
use super::level::Called;
use super::sequence::{OtherResult, WorkId};
use super::tolerance::Float;
use hiptape_formats::ids::Seq;
use hiptape_formats::observation::Observation;
use hiptape_formats::text::demangle;
use serde::{Deserialize, Serialize};

/// Part of the caveat about a host function that did not wait for its turn.
pub const ENDED_EARLY: &str = "had to end before its turn";
/// The caveat about results that the CPU may have changed before they were recorded.
pub const REUSED: &str = "host memory is not as recorded after the GPU set a flag; the CPU may have polled that flag and \
                          changed the results between two calls, which no trace shows";

#[derive(Debug, Serialize, Deserialize)]
pub enum Event {
    /// Something that the user should know, and that changes no verdict.
    Note(String),
    /// The replay is not faithful.
    Doubt(String),
    /// A reason why finding no difference proves too little.
    Unproven(String),
    /// A reason why a difference, if there is one, may be the replay's own doing.
    Caveat(String),
    /// Bytes differ that still hold what new memory was filled with.
    Unwritten(Difference),
    Differs(Difference),
    /// A GPU fault, or an abort that may stand for one, showed at this call.
    Faulted(Seq),
    /// A memory fault is not at the recorded page, and several kernels were in flight. It may be the same kernel's.
    /// This is its page, if both are known.
    OtherPage(Option<u64>),
    Reproduced(String),
    /// Every call was replayed, and so many launches can have fed a compared byte.
    Fed(Fed),
    /// The difference is another, or none, with new memory filled with this byte.
    DependsOnFill(u8),
    /// This tolerance would have let every difference through.
    Covered(Float, f64),
    /// How the recorded process failed, which the supervisor needs if this one crashes or hangs.
    Expects(Box<Failure>),
    /// HIP is another release here, as this says. So a crash inside it proves nothing.
    OtherRelease(String),
    /// A recorded address is taken in this process, so another layout is worth a try.
    AddressTaken,
    /// Parts of large allocations have no memory, so a failure may be the replay's own doing.
    Spared,
    /// The replay cannot be at this level, for this reason, and may be at that one.
    OtherLevel(Called, String),
    Checked(Checked),
    /// With a sequence: one of the results that differ.
    OtherResult(OtherResult),
    /// With a sequence: this work did not end by itself in time, and the replay ends.
    Outlasts(WorkId),
    /// With a sequence: this work cannot be queued apart from its call, and the replay ends.
    CannotBeHeld(WorkId),
    /// It waits for commands.
    Paused(Pause),
    Answers(Answer),
    Finished,
}

/// What the emulator's checks have found.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Checked {
    pub launches: u64,
    /// They are all that there were to check.
    pub is_whole: bool,
    pub observations: Vec<Observation>,
}

impl Event {
    pub fn own_variable(name: &str) -> Self {
        Self::Caveat(format!("the replacement has its own copy of the device variable {}", demangle(name)))
    }
}

/// How many launches can have fed a compared byte, how many cannot, and how many of those came after the last that can.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Fed {
    pub can: u64,
    pub cannot: u64,
    pub at_the_end: u64,
}

impl Failure {
    /// What a GPU fault that shows at `seq` here means. `otherwise` is the difference if the recording had none by then.
    pub fn weigh_fault(&self, seq: Seq, here: Fault, otherwise: Difference) -> Vec<Event> {
        let first_suspect = self.first_suspect.filter(|&first| self.involves_gpu() && first <= seq);
        let difference = match first_suspect {
            Some(first) if self.fault.is_like(here, self.suspects_one_kernel) => {
                let how =
                    here.status.map_or("and the runtime aborted".into(), |it| format!("with {}", status_name(it)));
                return vec![Event::Reproduced(format!(
                    "the GPU faulted again {how}, in work queued from call {first} on"
                ))];
            }
            _ if self.involves_gpu() => {
                let (recorded, replayed) = (self.fault.to_string(), here.to_string());
                Difference { what: "outcome".into(), recorded, replayed, ..otherwise }
            }
            _ if self.may_have_aborted() => {
                let doubt =
                    format!("a signal ended {} with GPU work outstanding, which may have been this failure", self.who);
                return vec![Event::Doubt(doubt), Event::Faulted(seq), Event::Differs(otherwise)];
            }
            _ => otherwise,
        };
        let is_same_kind = first_suspect.is_some() && self.fault.is_about_memory() && here.is_about_memory();
        let other_page = is_same_kind.then_some(Event::OtherPage(self.fault.page.and(here.page)));
        other_page.into_iter().chain([Event::Faulted(seq), Event::Differs(difference)]).collect()
    }
}
