//! The replays that a search for NaNs takes. Where new memory holds NaNs, one with the usual fill goes first.

use super::nan::plan::{NanSearch, Plan};
use super::results::Results;
use super::setup::Setup;
use crate::controller::attempts::Replay;
use crate::controller::verdict::Tally;
use crate::protocol::difference::Difference;
use anyhow::Result;

/// Every float that is filled with this is a NaN.
const NAN_FILL: u8 = 0xff;

/// `setup` has the other experiments of the run, and gets the search's plan.
pub fn search(replay: &mut Replay, setup: &mut Setup, search: &NanSearch) -> Result<(Tally, Results)> {
    let chosen = replay.options.fill;
    let mut run = |setup: &Setup, fill| {
        replay.options.fill = fill;
        let ran = Results::of(replay, setup);
        replay.options.fill = chosen;
        ran
    };
    let mut plan = Plan::new(search, chosen, Default::default());
    if plan.sought.is_in_the_fill() {
        let whole = Plan::new(&NanSearch { lists_all: true, ..search.clone() }, None, Default::default());
        let (_, usual) = run(&Setup { nan: Some(whole), ..setup.changes_only() }, None)?;
        plan = Plan::new(search, chosen, usual.first_writes);
    }
    setup.nan = Some(plan);
    let (mut tally, mut results) = run(setup, chosen)?;
    // The recorded run's NaN may have been garbage in its new memory.
    let may_be_nan = |it: &Difference| {
        let numbers = it.bytes.as_ref().map(|bytes| bytes.numbers.as_ref());
        numbers.is_some_and(|numbers| numbers.is_none_or(|numbers| numbers.recorded.iter().any(|it| it == "NaN")))
    };
    if chosen.is_none() && results.finding.is_none() && tally.difference.as_ref().is_some_and(may_be_nan) {
        let plan = Plan::new(search, Some(NAN_FILL), std::mem::take(&mut results.first_writes));
        let (_, filled) = run(&Setup { nan: Some(plan), ..setup.changes_only() }, Some(NAN_FILL))?;
        if filled.finding.is_some() {
            (results.finding, results.hits, results.nan_read_back) =
                (filled.finding, filled.hits, filled.nan_read_back);
            tally.notes.push("this was found with new memory full of NaNs, as --fill 0xff makes it".into());
        }
    }
    Ok((tally, results))
}
