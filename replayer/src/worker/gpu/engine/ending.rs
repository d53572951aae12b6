//! Holds the end of a replay against the end of the recorded process.

use super::Engine;
use crate::protocol::event::Event;
use crate::protocol::failure::Failure;
use crate::worker::ending::{differs, other_ending};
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
    if failure.involves_gpu() || failure.may_have_aborted() || has_parcels {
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
    let has_returned = |call| engine.returned_after.iter().any(|(seq, _)| *seq == call);
    let ending = unrepeated_hang(failure, &engine.returned_after)
        .or_else(|| other_ending(failure, &has_returned, engine.statuses.has_repeated_last_error()));
    let unfetched = (!engine.collectives.parcels.is_empty()).then(|| "some bytes that were sent never arrived".into());
    let lack = engine.collectives.lack.take().or(unfetched).map(Event::Unproven);
    ending.into_iter().chain(lack).chain([Event::Fed(engine.host_bytes.feeds.count())]).collect()
}

fn unrepeated_hang(failure: &Failure, returned_after: &[(Seq, Duration)]) -> Option<Event> {
    let &(_, took) = returned_after.iter().find(|(seq, _)| failure.hang().is_some_and(|hang| hang.seq == *seq))?;
    let hang = failure.hang_despite(took)?;
    let waited = Duration::from_nanos(hang.waited_ns);
    Some(differs(hang.seq, "progress", format!("no return after {waited:.1?}"), format!("returned after {took:.1?}")))
}
