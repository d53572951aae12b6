//! Holds the end of a replay against the end of the recorded process.

use super::Engine;
use crate::protocol::difference::Difference;
use crate::protocol::event::Event;
use crate::protocol::failure::Failure;
use hiptape_formats::ids::Seq;
use hiptape_formats::status::is_gpu_fault;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// Every call has been replayed, and has returned.
pub fn conclude(engine: &mut Engine) -> Vec<Event> {
    let seq = engine.reporter.progress().seq();
    engine.host_bytes.forget(0..u64::MAX);
    let has_parcels = !engine.collectives.parcels.is_empty();
    engine.compare_sent(true);
    let failure = &engine.statuses.failure;
    if failure.involves_gpu() || has_parcels {
        let status = Engine::drain(engine.runtime, &engine.devices);
        if is_gpu_fault(status) {
            return engine.statuses.fault(seq, Some(0), status);
        } else if failure.fault.page.is_some() {
            return vec![differs(seq, "outcome", failure.fault.to_string(), "no fault".into())];
        }
    }
    if let Some(poll) = &failure.polling {
        // The program was waiting too. If this wait never ends, the supervisor ends the process.
        let started = Instant::now();
        engine.reporter.progress().stuck_calls.store(1, Relaxed);
        Engine::drain(engine.runtime, &engine.devices);
        engine.returned_after.push((poll.seq, started.elapsed()));
    }
    let ending = unrepeated_hang(failure, &engine.returned_after).or_else(|| other_ending(engine));
    let unfetched = (!engine.collectives.parcels.is_empty()).then(|| "some bytes that were sent never arrived".into());
    let lack = engine.collectives.lack.take().or(unfetched).map(Event::Unproven);
    ending.into_iter().chain(lack).chain([Event::Fed(engine.host_bytes.feeds.count())]).collect()
}

fn differs(seq: Seq, what: &str, recorded: String, replayed: String) -> Event {
    Event::Differs(Difference { seq, what: what.into(), recorded, replayed, ..Difference::default() })
}

/// A job that was killed in a long but healthy wait takes about as long here.
fn unrepeated_hang(failure: &Failure, returned_after: &[(Seq, Duration)]) -> Option<Event> {
    let hang = failure.hang().filter(|hang| failure.was_stopped && hang.waited_ns > 2 * failure.longest_wait_ns)?;
    let waited = Duration::from_nanos(hang.waited_ns);
    let (_, took) = returned_after.iter().find(|(seq, took)| *seq == hang.seq && *took < waited / 4)?;
    Some(differs(hang.seq, "progress", format!("no return after {waited:.1?}"), format!("returned after {took:.1?}")))
}

fn other_ending(engine: &Engine) -> Option<Event> {
    let (failure, who) = (&engine.statuses.failure, &engine.statuses.failure.who);
    let mut waits = failure.unfinished.iter().chain(&failure.polling);
    let returned = waits.find(|call| engine.returned_after.iter().any(|(seq, _)| *seq == call.seq));
    let last_error = failure.last_error.as_ref().filter(|_| engine.statuses.has_repeated_last_error());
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
