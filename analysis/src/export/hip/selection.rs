//! Chooses the calls that the program makes.

use crate::follow::{Ending, Seen};
use crate::source::file_name;
use anyhow::{Result, ensure};
use hiptape_formats::api::{Direction, Library, Purpose, Role, Type};
use hiptape_formats::ids::ProcessId;
use hiptape_formats::status::{NOT_READY, is_gpu_fault};
use hiptape_formats::trace::Outcome;
use hiptape_state::{Maker, Nesting};

/// Nobody reads more, and compilers take long over it.
const MAX_CALLS: usize = 10_000;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Choice {
    Made,
    /// The program does the same without it, though not without the memory contents that it carries.
    Idle,
    /// A library makes it, and it can carry the contents of the program's memory too.
    Inside,
    Ignored,
}

#[derive(Default)]
pub(super) struct Selection {
    /// Whether MIOpen and hipDNN are called, and not the HIP calls that they made.
    calls_libraries: bool,
    pub process: Option<ProcessId>,
    nesting: Nesting,
    calls: usize,
    /// When a call had failed for good, so that nothing follows.
    ended_ns: Option<u64>,
}

impl Selection {
    pub fn new(calls_libraries: bool) -> Self {
        Self { calls_libraries, ..Self::default() }
    }

    pub fn choose(&mut self, seen: &Seen) -> Result<Choice> {
        let (function, call) = (seen.function, &seen.call);
        ensure!(function.is_entry_point() || function.library != Library::Hip, "it runs the program's own code");
        ensure!(function.traits.collective.is_none(), "it needs the other ranks; `hiptape replay` does not");
        if seen.is_networks || function.library.is_networked() {
            return Ok(Choice::Ignored);
        }
        let is_called = |library: Library| self.calls_libraries && can_be_called(library);
        let (maker, is_called) = (self.nesting.enter(call, function, is_called), is_called(function.library));
        let is_own_process = self.process == Some(seen.process_id);
        let if_own_process = |choice| Ok(if is_own_process { choice } else { Choice::Ignored });
        // A thread can be in any call when its process exits.
        let has_exited = seen.source.trace.facts.end.is_some_and(|end| end.outcome == Outcome::Exited(0));
        if self.ended_ns.is_some_and(|ended_ns| call.start_ns > ended_ns)
            || function.traits.registers
            || has_exited && seen.ending == Ending::Unfinished
        {
            return Ok(Choice::Ignored);
        }
        if maker != Maker::Program || self.is_librarys_own(seen) {
            return if_own_process(Choice::Inside);
        }
        if function.library != Library::Hip && !is_called {
            return Ok(Choice::Ignored);
        }
        if fault_of(seen).is_some() || seen.ending == Ending::Threw {
            self.ended_ns = self.ended_ns.or(call.exit.map(|exit| exit.end_ns));
        }
        if is_idle(seen) {
            return if_own_process(Choice::Idle);
        }
        ensure!(
            *self.process.get_or_insert(seen.process_id) == seen.process_id,
            "it is in a second process; `hiptape trim --process PID` makes a trace that can be"
        );
        self.calls += 1;
        ensure!(
            self.calls <= MAX_CALLS,
            "there are more than {MAX_CALLS} calls; `hiptape trim --only SEQ` makes a trace that can be"
        );
        Ok(Choice::Made)
    }

    /// A library also makes calls outside its entry points: it loads code on threads of its own, and unloads it at exit.
    fn is_librarys_own(&self, seen: &Seen) -> bool {
        fn stem(path: &str) -> Option<&str> {
            file_name(path).split(".so").next()
        }
        let (facts, call) = (&seen.source.trace.facts, &seen.call);
        let is_caller = |(library, path): &(Library, String)| {
            can_be_called(*library) && stem(path) == stem(&facts.callers[call.caller.index()])
        };
        self.calls_libraries && facts.process_of(call.thread).libraries.iter().any(is_caller)
    }
}

/// For a math library, the program makes the HIP calls that the library made. Its bench is the better reproducer.
fn can_be_called(library: Library) -> bool {
    library.works_through_hip() && !library.is_catalogued()
}

/// The status by which a call told that a kernel had failed, if it did.
pub(super) fn fault_of(seen: &Seen) -> Option<u64> {
    let Ending::Failed(status) = seen.ending else { return None };
    (seen.function.library == Library::Hip && is_gpu_fault(status)).then_some(status)
}

fn is_idle(seen: &Seen) -> bool {
    let (function, call) = (seen.function, &seen.call);
    let (mut answers, mut does_more) = (false, false);
    seen.model().for_each_reference(function, call.args, &call.memory(), &mut |value, direction| {
        if let Role::Points { direction, .. } = value.role() {
            answers |= *direction == Direction::Out;
            does_more |= *direction == Direction::InOut;
        }
        does_more |= direction.is_written() && matches!(value.ty, Type::Handle(_));
    });
    let only_asks =
        function.library == Library::Hip && !function.acts && (answers || !function.returns_status) && !does_more;
    only_asks
        || matches!(function.traits.purpose, Purpose::PushesConfiguration | Purpose::PopsConfiguration)
        || function.traits.reports_last_error
        || function.traits.dispensable
        || !function.is_entry_point()
        || function.traits.polls && call.status(function) == Some(NOT_READY)
}
