//! Which calls a list may fold into one line, because they say nothing about the program's work.

use hiptape_formats::api::{Function, Purpose};
use hiptape_formats::ids::FunctionId;
use hiptape_formats::trace::Call;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fold {
    /// The compiler's code announces each kernel when a library is loaded, and withdraws it at the end.
    Registration,
    /// The same question, with the same answer.
    Poll(FunctionId, u64),
    /// It rebuilds what the program had made before the recording began.
    Checkpoint,
}

impl Fold {
    #[inline]
    pub(super) fn of(call: &Call, function: &Function, is_in_checkpoint: bool) -> Option<Self> {
        if is_in_checkpoint {
            Some(Self::Checkpoint)
        } else if function.traits.registers {
            call.exit.map(|_| Self::Registration)
        } else if function.traits.polls || function.is(Purpose::PollsCommunicator) {
            let answer = call.status(function).filter(|status| *status == 0 || function.is_answer(*status));
            answer.map(|status| Self::Poll(call.function, status))
        } else {
            None
        }
    }

    pub fn noun(self) -> &'static str {
        match self {
            Self::Registration => "registration",
            Self::Poll(..) => "folded call",
            Self::Checkpoint => "checkpoint call",
        }
    }
}

/// For each thread, the run of such calls that it is in, and whether that has more than one.
#[derive(Clone, Default)]
pub(super) struct Runs(Vec<(Option<Fold>, bool)>);

impl Runs {
    pub fn make_room(&mut self, threads: usize) {
        self.0.resize(threads, (None, false));
    }

    /// Whether the call carries its thread's run on. Frameworks ask for the device or the last error between polls.
    #[inline]
    pub fn continues(&mut self, call: &Call, fold: Option<Fold>, is_query: impl FnOnce() -> bool) -> bool {
        let (run, is_long) = &mut self.0[call.thread.index()];
        if fold.is_some() || !matches!(run, Some(Fold::Poll(_, 1..))) || !is_query() {
            *is_long = std::mem::replace(run, fold) == fold && fold.is_some();
        }
        *is_long
    }
}
