//! What new memory is filled with, and what a second replay with another byte shows.

use super::outcome::Outcome;
use crate::protocol::conditions::FILLS;
use crate::protocol::event::Event;

/// The byte for the first replay, and the one for a second.
pub fn fills(chosen: Option<u8>) -> [u8; 2] {
    chosen.map_or(FILLS, |byte| [byte, FILLS[usize::from(byte != FILLS[1])]])
}

fn has_unwritten(outcome: &Outcome) -> bool {
    outcome.events.iter().any(|event| matches!(event, Event::Unwritten(_)))
}

/// Runs `replay_with` the second byte where that can tell more, and adds what it shows to `outcomes`.
pub fn weigh_fills(
    chosen: Option<u8>,
    outcomes: &mut [Outcome],
    replay_with: impl FnOnce(u8) -> anyhow::Result<Vec<Outcome>>,
) -> anyhow::Result<()> {
    let is_worth_it = match outcomes.iter().find_map(Outcome::difference) {
        Some(_) => chosen.is_some(),
        None => outcomes.iter().any(has_unwritten),
    };
    if !is_worth_it {
        return Ok(());
    }
    let other = fills(chosen)[1];
    let note = |how: &str| {
        Event::Note(format!(
            "with new memory filled with {other:#04x}, {how}: the program may read memory that nothing wrote"
        ))
    };
    for (first, second) in outcomes.iter_mut().zip(replay_with(other)?) {
        match (first.difference(), second.difference()) {
            (Some(_), None) => first.events.push(note("this does not differ")),
            (Some(one), Some(two)) if (one.seq, &one.replayed) != (two.seq, &two.replayed) => {
                first.events.push(note("the result is yet another"))
            }
            (Some(_), Some(_)) => {}
            (None, Some(_)) => {
                let is_about_it = |event: &Event| matches!(event, Event::Differs(_) | Event::Faulted(_));
                first.events.extend(second.events.into_iter().filter(is_about_it));
            }
            // Something did write them, and wrote what it had found there, as 0 times a NaN does.
            (None, None) if chosen.is_some() && has_unwritten(first) && !has_unwritten(&second) => {
                let unwritten = first.events.extract_if(.., |event| matches!(event, Event::Unwritten(_))).next();
                if let Some(Event::Unwritten(found)) = unwritten {
                    first.events.extend([Event::Differs(found), note("this does not differ")]);
                }
            }
            (None, None) => {}
        }
    }
    Ok(())
}
