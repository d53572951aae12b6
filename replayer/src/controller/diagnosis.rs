//! After a difference, more replays show what it depends on: chance, memory that nothing wrote, or virtual memory.

use super::outcome::{Outcome, any, first_difference};
use crate::protocol::conditions::{Conditions, OTHER_FILLS};
use crate::protocol::event::{Event, REUSED};
use crate::protocol::options::Options;
use crate::protocol::tolerance::Float;
use anyhow::Result;

/// How many more times each outcome must come before virtual memory is blamed. A race could give any once.
const REPEATS: usize = 2;
/// Numbers that are further apart than this are not the same number, rounded otherwise.
const MAX_ROUNDING: f64 = 0.1;
/// The next replay may be further off than the one that was measured.
const MARGIN: f64 = 3.0;

type Run<'a> = &'a mut dyn FnMut(Conditions) -> Result<Vec<Outcome>>;

/// Adds notes to `outcomes`. It replaces them, and their `conditions`, if the difference is the machine's doing.
pub fn diagnose(outcomes: &mut Vec<Outcome>, conditions: &mut Conditions, options: &Options, run: Run) -> Result<()> {
    let Some(first) = first_difference(outcomes).filter(|_| !is_in_doubt(outcomes)).cloned() else { return Ok(()) };
    let is_the_same = |others: &[Outcome]| first_difference(others).is_some_and(|other| other.is_like(&first));
    let mut events = Vec::new();

    let without = Conditions { virtual_memory: false, ..*conditions };
    let mut other = if options.cpu { Vec::new() } else { run(without)? };
    if !options.cpu && is_clean(&other) {
        let mut repeats = true;
        for _ in 0..REPEATS {
            repeats = repeats && first_difference(&run(*conditions)?).is_some() && is_clean(&run(without)?);
        }
        if repeats {
            let why = match any(outcomes, |event| matches!(event, Event::Caveat(_))) {
                true => "some memory was not at its recorded address then",
                false => "virtual memory seems to be unreliable on this GPU",
            };
            other[0].events.push(Event::Note(format!(
                "this is a replay without virtual memory: with it, call {} differed in each of {} replays; {why}",
                first.seq,
                REPEATS + 1
            )));
            (*outcomes, *conditions) = (other, without);
            return Ok(());
        }
        events.push(note("a replay without virtual memory did not differ, but the two outcomes do not repeat"));
    } else if first_difference(&other).is_some() {
        events.push(note("a replay without virtual memory differs too"));
    }

    if other_page(outcomes).is_some() {
        outcomes[0].events.extend(events);
        return weigh_page(outcomes, conditions, options, run);
    }

    let again = run(Conditions { measures: true, ..*conditions })?;
    let varies = !is_the_same(&again);
    // Each replay lacks the same bytes of the CPU's, so those cannot make one differ from another.
    for outcome in outcomes.iter_mut().filter(|_| varies) {
        outcome.events.retain(|event| !matches!(event, Event::Caveat(why) if why == REUSED));
    }
    events.push(note(match first_difference(&again) {
        None => {
            "two replays here differ from each other: the second did not differ from the recording, so look for a race"
        }
        Some(_) if varies => "two replays here differ from each other too, as with float atomics, a race or a clock",
        Some(_) if options.cpu => {
            "the CPU runs waves in an order of its own, so look for a race too: try hiptape check"
        }
        Some(_) => "two replays here give the same result, so it does not vary by chance",
    }));
    if first.bytes.is_some() {
        events.extend(covering_tolerance(outcomes, &again).map(|(float, limit)| Event::Covered(float, limit)));
    }
    // With a fill of the user's choice, that is an experiment of its own.
    for fill in OTHER_FILLS.into_iter().filter(|_| !varies && options.fill.is_none()) {
        let other = run(Conditions { fill, fill_is_marker: false, ..*conditions })?;
        // Unwritten bytes that the program only read back can end this replay before it gets there.
        let got_there = first_difference(&other).is_none_or(|other| other.seq >= first.seq);
        if got_there && !is_the_same(&other) && !is_in_doubt(&other) {
            events.push(Event::DependsOnFill(fill));
            break;
        }
    }
    outcomes[0].events.extend(events);
    Ok(())
}

fn other_page(outcomes: &[Outcome]) -> Option<u64> {
    let mut events = outcomes.iter().flat_map(|outcome| &outcome.events);
    events.find_map(|event| if let Event::OtherPage(page) = event { *page } else { None })
}

/// A kernel can fault at another page in each run. So the page shows another failure only if it is always the same here.
fn weigh_page(outcomes: &mut Vec<Outcome>, conditions: &mut Conditions, options: &Options, run: Run) -> Result<()> {
    let fills = [conditions.fill].into_iter().chain(OTHER_FILLS.into_iter().filter(|_| options.fill.is_none()));
    for fill in fills {
        let is_usual = fill == conditions.fill;
        let changed = Conditions { fill, fill_is_marker: is_usual, ..*conditions };
        let mut other = run(changed)?;
        let why = match is_usual {
            true => note("two replays here differ from each other too, in the page of the fault"),
            false => Event::Note(format!(
                "the fault depends on memory that nothing wrote: it is another with new memory filled with {fill:#04x}"
            )),
        };
        if is_clean(&other) && any(&other, |event| matches!(event, Event::Reproduced(_))) {
            other[0].events.push(why);
            (*outcomes, *conditions) = (other, changed);
            return Ok(());
        } else if other_page(&other) != other_page(outcomes) {
            outcomes[0].events.push(why);
            return Ok(());
        }
    }
    outcomes.iter_mut().for_each(|outcome| outcome.events.retain(|event| !matches!(event, Event::OtherPage(Some(_)))));
    outcomes[0].events.push(note("each replay here faults at this page, so it does not vary by chance"));
    Ok(())
}

fn note(text: &str) -> Event {
    Event::Note(text.into())
}

fn is_in_doubt(outcomes: &[Outcome]) -> bool {
    any(outcomes, |event| matches!(event, Event::Doubt(_)))
}

fn is_clean(outcomes: &[Outcome]) -> bool {
    first_difference(outcomes).is_none() && !is_in_doubt(outcomes)
}

/// The type to assume and the limit that would have let all that was measured through, if any would.
fn covering_tolerance(first: &[Outcome], second: &[Outcome]) -> Option<(Float, f64)> {
    let needed = |index: usize| first.iter().chain(second).map(|it| it.counts.needed[index]).fold(0.0, f64::max);
    let has_other_difference = any(second, |event| matches!(event, Event::Differs(found) if found.bytes.is_none()));
    let limits = Float::ALL.into_iter().enumerate().map(|(index, float)| (float, needed(index)));
    let (float, error) = limits.into_iter().find(|&(_, error)| error > 0.0 && error < MAX_ROUNDING)?;
    (!has_other_difference).then(|| (float, 10f64.powf((error * MARGIN).log10().ceil())))
}
