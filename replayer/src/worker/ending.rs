//! What the end of the recorded process means for a replay that has come to its own.

use crate::protocol::difference::Difference;
use crate::protocol::event::Event;
use crate::protocol::failure::Failure;
use hiptape_formats::ids::Seq;

pub fn differs(seq: Seq, what: &str, recorded: String, replayed: String) -> Event {
    Event::Differs(Difference::new(seq, what, recorded, replayed))
}

/// What there is to say where no kernel has failed or hung here. `has_returned` tells the calls that never did in the
/// recording, and `has_failed_again` the one that the program gave up after.
pub fn other_ending(failure: &Failure, has_returned: &dyn Fn(Seq) -> bool, has_failed_again: bool) -> Option<Event> {
    let who = &failure.who;
    let mut waits = failure.unfinished.iter().chain(&failure.polling);
    let returned = waits.find(|call| has_returned(call.seq));
    let last_error = failure.last_error.as_ref().filter(|_| has_failed_again);
    Some(match (failure.crash, returned, last_error) {
        (Some(signal), Some(call), _) => Event::Doubt(format!(
            "{who} crashed with signal {signal} during call {} ({}), which returns here",
            call.seq, call.name
        )),
        (Some(_), None, _) if failure.involves_gpu() && failure.aborts_on_faults => {
            Event::Doubt(format!("{who} aborted while GPU work was outstanding, and that work does not fail here"))
        }
        (Some(signal), None, error) => {
            let after = error.map(|it| format!(", after call {} ({}) had failed with {}", it.seq, it.name, it.status));
            Event::Note(format!(
                "the program crashed with signal {signal} outside HIP, in code that a trace does not hold{}",
                after.unwrap_or_default()
            ))
        }
        (None, _, Some(error)) => {
            Event::Reproduced(format!("call {} ({}) failed again with {}", error.seq, error.name, error.status))
        }
        (None, _, None) if let Some(error) = &failure.last_error => Event::Doubt(format!(
            "{who} gave up after call {} ({}) had failed with {}, which it does not here",
            error.seq, error.name, error.status
        )),
        (None, Some(call), _) if failure.hang().is_some() => Event::Note(format!(
            "{who} ended during call {} ({}), where it may have hung or crashed; that call returns here",
            call.seq, call.name
        )),
        (None, Some(call), _) => {
            Event::Note(format!("{who} ended during call {} ({}), which returns here", call.seq, call.name))
        }
        (None, None, None) if failure.was_stopped => {
            Event::Note(format!("the program was stopped from outside, with status {}", failure.status))
        }
        (None, None, None) if failure.status != 0 => Event::Note(format!(
            "the program failed with status {}, and no call shows why: it may have found its results wrong",
            failure.status
        )),
        (None, None, None) => return None,
    })
}
