//! Ranks that came to one collective, or one communicator, with different things.

use super::ledger::{Communicator, Disagreement};
use super::part::Signature;
use super::rank::RankId;
use super::roster::{JobFinding, Roster};
use crate::doctor::finding::{Kind, Severity};
use crate::follow::{Channel, Numbered, Traffic};
use hiptape_formats::api::{Collective, Membership};
use std::collections::BTreeMap;

pub const KIND: Kind = Kind("collective-mismatch");

/// Each may take another reading of some traces.
const MAX_DESCRIBED: usize = 8;
const MAX_CAMPS: usize = 3;

/// Each with the ranks that have a part in it. The earliest in its channel first.
pub fn in_channels(roster: &Roster) -> Vec<(JobFinding, Vec<RankId>)> {
    let channels = roster.ledger.channels.iter();
    let mut all: Vec<_> = channels.filter_map(|(&channel, tally)| Some((channel, tally.disagreement()?))).collect();
    all.sort_by_key(|(channel, it)| (it.is_harmless, it.index, *channel));
    let mut found: Vec<(JobFinding, Vec<RankId>)> = Vec::new();
    let mut left_out = 0;
    for (channel, mut disagreement) in all {
        disagreement.camps.iter_mut().for_each(|(ids, _)| ids.sort_by_key(|&id| roster.ledger.order_of(id)));
        let ranks: Vec<_> = disagreement.camps.iter().flat_map(|(ids, _)| ids).copied().collect();
        let ranks = if disagreement.is_harmless { Vec::new() } else { ranks };
        match found.get_mut(MAX_DESCRIBED - 1) {
            Some((_, involved)) => {
                involved.extend(ranks);
                left_out += 1;
            }
            None => found.push((describe(roster, channel, &disagreement), ranks)),
        }
    }
    if let Some((last, _)) = found.last_mut().filter(|_| left_out > 0) {
        last.finding.details.push(format!("{left_out} more of this kind are not listed."));
    }
    found
}

fn describe(
    roster: &Roster,
    channel: Channel,
    Disagreement { index, camps, is_harmless }: &Disagreement,
) -> JobFinding {
    let calls: Vec<_> = camps.iter().take(MAX_CAMPS).map(|(ids, _)| roster.find(ids[0], channel, *index)).collect();
    let run = |camp: usize| calls[camp].as_ref().and_then(|(_, run)| run.as_ref());
    let brought = |camp: usize| {
        let what = run(camp).map_or("another call".into(), |run| what(run, channel));
        let spot = calls[camp].iter().map(|(site, _)| format!(" ({})", roster.spot(camps[camp].0[0], site)));
        format!("{} came with {what}{}", roster.names(&camps[camp].0), spot.collect::<String>())
    };
    let has_majority = camps[0].0.len() > camps[1].0.len();
    let blamed: Vec<_> = camps.iter().skip(has_majority.into()).flat_map(|(ids, _)| ids).copied().collect();
    let (shift, place) = (shift(&camps[0].1, &camps[1].1), roster.place(channel, *index));
    let aspect = match run(0).zip(run(1)) {
        _ if shift == Some(Shift::Swapped) => "order",
        Some((a, b)) => aspect(&a.request.collective, &b.request.collective),
        None => "operation",
    };
    let all = (1..calls.len()).chain([0]).map(brought).collect::<Vec<_>>().join("; ");
    let message = match has_majority {
        true => format!("{} came to {place} with another {aspect}: {all}.", roster.names(&blamed)),
        false => format!("The ranks differ in the {aspect} of {place}: {all}."),
    };
    let [usual, odd] = [0, 1].map(|camp| roster.names(&camps[camp].0));
    let hint = match shift {
        Some(Shift::Swapped) => {
            format!("The next one differs the other way, so {odd} made two in another order than {usual}.")
        }
        Some(Shift::Ahead) => format!("From there on {odd} is one ahead, as if it had skipped that of {usual}."),
        Some(Shift::Behind) => format!("From there on {usual} is one ahead, as if it had skipped that of {odd}."),
        None if *is_harmless => "The sizes in bytes agree, so RCCL moves them all the same.".into(),
        None => String::new(),
    };
    let finding = JobFinding::new(KIND, Severity::error_if(!is_harmless), &blamed, message);
    let finding = (1..calls.len()).chain([0]).fold(finding, |finding, camp| {
        let role = if camp == 0 && has_majority { "the others' call" } else { "came with" };
        finding.call(role, camps[camp].0[0], calls[camp].as_ref().map(|(site, _)| *site))
    });
    finding.with(|it| it.and(hint).next("Every rank must make the same collectives, in the same order. Look for a branch or a size that depends on the rank or on its data."))
}

fn what(run: &Numbered, channel: Channel) -> String {
    let Collective { parts, member, element, .. } = &run.request.collective;
    match (channel.traffic, parts) {
        (Traffic::Parts { from, to }, Some(parts)) => {
            let (verb, part) = if from == member.rank {
                ("send", &parts[0][to as usize])
            } else {
                ("receive", &parts[1][from as usize])
            };
            format!("{}[{}] to {verb}", element.name, part.end - part.start)
        }
        _ => run.what(),
    }
}

fn aspect(a: &Collective, b: &Collective) -> &'static str {
    match () {
        _ if a.operation != b.operation && !a.operation.is_pairwise() => "operation",
        _ if a.element != b.element => "type",
        _ if a.count != b.count || a.parts.is_some() => "count",
        _ if a.reduction_name() != b.reduction_name() => "reduction",
        _ => "root",
    }
}

/// How what one camp went on to launch compares with another's.
#[derive(Clone, Copy, PartialEq)]
enum Shift {
    Swapped,
    Ahead,
    Behind,
}

fn shift(usual: &[Signature], odd: &[Signature]) -> Option<Shift> {
    let is_ahead = |of: &[Signature], it: &[Signature]| of.len() > 1 && of[1..].iter().zip(it).all(|(a, b)| a == b);
    match (usual, odd) {
        ([a, b, rest @ ..], [c, d, other @ ..]) if (a, b) == (d, c) && rest.iter().zip(other).all(|(a, b)| a == b) => {
            Some(Shift::Swapped)
        }
        _ if is_ahead(usual, odd) => Some(Shift::Ahead),
        _ => is_ahead(odd, usual).then_some(Shift::Behind),
    }
}

/// Ranks that joined with the same number, or gave different sizes.
pub fn in_joining(roster: &Roster, key: u64, communicator: &Communicator) -> Option<JobFinding> {
    let seats = communicator.members.iter().map(|&(id, seat)| (id, &roster.rank(id).seats[seat]));
    let (mut sizes, mut numbers) = (BTreeMap::<u32, Vec<_>>::new(), BTreeMap::<u32, Vec<_>>::new());
    for (id, seat) in seats.filter(|(_, seat)| seat.member.size > 0) {
        sizes.entry(seat.member.size).or_default().push((id, seat.joined_by));
        numbers.entry(seat.member.rank).or_default().push((id, seat.joined_by));
    }
    let name = Membership::name(key);
    let (mut blamed, what) = match numbers.into_iter().find(|(_, ranks)| ranks.len() > 1) {
        Some((number, ranks)) => (ranks, format!("joined communicator {name} as rank {number}, which only one may")),
        None => {
            let (size, ranks) = sizes.iter().filter(|_| sizes.len() > 1).min_by_key(|(_, ranks)| ranks.len())?;
            let usual = sizes.iter().filter(|(other, _)| *other != size).max_by_key(|(_, ranks)| ranks.len())?.0;
            (ranks.clone(), format!("joined communicator {name} as one of {size} ranks, and others as one of {usual}"))
        }
    };
    blamed.sort_by_key(|(id, _)| roster.ledger.order_of(*id));
    let ids: Vec<_> = blamed.iter().map(|(id, _)| *id).collect();
    let who =
        crate::units::listed(ids.iter().map(|&id| format!("pid {} of {}", roster.rank(id).pid, roster.file_name(id))));
    let finding = JobFinding::new(KIND, Severity::Error, &ids, format!("{who} {what}."));
    let finding =
        blamed.iter().take(MAX_CAMPS).fold(finding, |finding, (id, site)| finding.call("joined by", *id, *site));
    Some(finding.with(|it| it.next("Check where each process gets its rank and the number of ranks from.")))
}
