//! Finds results that depend on the order of work, or on chance.

use super::memory::last_kernel;
use super::outcome::{Outcome, obstacle};
use crate::kinds;
use crate::lab::Lab;
use crate::lead::{Launch, Lead, Method, name_of_launch, with_calls};
use anyhow::Result;
use hiptape_analysis::doctor::observed::mentions;
use hiptape_analysis::doctor::{Finding, Severity};
use hiptape_analysis::source::Source;
use hiptape_replayer::{Dependence, Experiments, Race, Reordered};

const REPEATS: u32 = 4;
const IF_INTENDED: &str = "Atomic additions of floats and clocks do that in correct programs too. If the result must be \
                           the same each time, sum in a fixed order.";

fn as_sentence(text: &str) -> String {
    let mut letters = text.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).chain(['.']).collect()
}

fn race(race: &Race, lab: &Lab, source: &Source) -> Result<Lead> {
    let mut calls = [Launch::of(&race.first).calls_as("first"), Launch::of(&race.second).calls_as("second")].concat();
    calls.extend(race.result.filter(|seq| calls.iter().all(|(_, own)| own != seq)).map(|seq| ("read back by", seq)));
    let (kind, next) = match race.is_with_host {
        true => (kinds::HOST_RACE, "Wait for the first before the CPU writes there again, or use a second buffer."),
        false => (
            kinds::STREAM_RACE,
            "Put both in one stream, or have the second wait for the first: by an event, or in a graph by an edge.",
        ),
    };
    let seq = if race.is_with_host { race.first.seq } else { race.second.seq };
    let finding = Finding::new(kind, Severity::Error, seq, as_sentence(&race.message)).next(next);
    let evidence =
        format!("Forced {}, each of the two orders gave the program its own result, every time.", lab.place());
    Ok(Lead::new(with_calls(finding, source, &calls)?, Method::Orders, evidence))
}

pub fn orders(lab: &Lab, source: &Source) -> Result<Outcome> {
    let Reordered { dependence, replays, .. } = lab.replay(source, |replay| replay.reorder(Some(lab.deadline)))?;
    Ok(match dependence {
        Dependence::None if replays == 0 => {
            Outcome::whole([], "races between streams: no work can overtake other work")
        }
        Dependence::None => {
            Outcome::whole([], format!("results that depend on the order of work, in {replays} replays"))
        }
        Dependence::Race(found) => Outcome::whole([race(&found, lab, source)?], ""),
        Dependence::Varies { seq, message } => {
            let finding = Finding::new(kinds::VARIES, Severity::Warning, seq, as_sentence(&message)).next(IF_INTENDED);
            let evidence = "No order of the work gave one result every time.";
            Outcome::whole(
                [Lead::new(with_calls(finding, source, &[("read back by", seq)])?, Method::Orders, evidence)],
                "",
            )
        }
        Dependence::Unknown(why) => Outcome::unknown(why),
    })
}

/// For a trace whose plain replay has the recorded results.
pub fn graphs(lab: &Lab, source: &Source) -> Result<Outcome> {
    let experiments = Experiments { graphs_as_launches: true, ..Experiments::default() };
    let report = lab.replay(source, |replay| replay.experiment(&experiments))?;
    let differs =
        report.first_difference.as_ref().filter(|it| it.bytes.is_some() && !report.differs_only_where_unwritten);
    let Some(difference) = differs.filter(|_| obstacle(&report).is_none()) else {
        return Ok(Outcome::of_replay(&report, [], "graphs that give other results than their nodes do one by one"));
    };
    let mut calls = vec![("read back by", difference.seq)];
    calls.extend(last_kernel(difference).into_iter().flat_map(|launch| launch.calls_as("last handed to")));
    let message = format!(
        "{} (#{}) reads back other bytes when graphs run node by node than when they run whole.",
        difference.call, difference.seq
    );
    let finding = Finding::new(kinds::VARIES, Severity::Warning, difference.seq, message)
        .next("Look for a missing edge. If none is missing, the runtime may run the graph wrongly.");
    let evidence = "One replay of each sort was compared, so chance can do the same.";
    Ok(Outcome::whole([Lead::new(with_calls(finding, source, &calls)?, Method::Graphs, evidence)], ""))
}

pub fn repeat(lab: &Lab, source: &Source) -> Result<Outcome> {
    let experiments = Experiments { repeat: Some(REPEATS), ..Experiments::default() };
    let report = lab.replay(source, |replay| replay.experiment(&experiments))?;
    let Some((seq, message)) = report.first_difference.as_ref().and_then(|it| Some((it.seq, it.message.as_ref()?)))
    else {
        return Ok(Outcome::of_replay(&report, [], &format!("results that vary by chance, in {REPEATS} replays")));
    };
    let calls = report.culprit.as_ref().map_or(vec![("read back by", seq)], |culprit| Launch::of(culprit).calls());
    let calls = mentions(source, &calls)?;
    let message = format!("{} is the first call whose results vary: {message}.", name_of_launch(&calls, source));
    let finding = Finding::new(kinds::VARIES, Severity::Warning, seq, message).next(IF_INTENDED);
    let evidence = format!("Replays {} of the same calls on the same data gave other bytes.", lab.place());
    Ok(Outcome::whole([Lead::new(Finding { calls, ..finding }, Method::Repeat, evidence)], ""))
}
