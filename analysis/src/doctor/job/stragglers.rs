//! Ranks that the others keep waiting for. A collective ends on all ranks at once, so the one that came last spent the
//! least time in it. That compares durations only, and needs no common clock.

use super::part::Pace;
use super::rank::RankId;
use super::roster::{JobFinding, Roster};
use crate::doctor::finding::{Kind, Severity};
use crate::units;
use hiptape_formats::api::Membership;
use std::collections::BTreeMap;

pub const KIND: Kind = Kind("straggler");

const MIN_STRETCHES: usize = 4;
const MIN_LOST_NS: u64 = 200_000_000;
/// It is late in a stretch if it costs the others one part in so many of that time.
const LATE_PARTS: u64 = 10;

#[derive(Clone, Copy)]
struct Lateness {
    key: u64,
    lost_ns: u64,
    of_ns: u64,
}

pub fn find(roster: &Roster) -> Option<JobFinding> {
    let (mut waited_ns, mut late) = (vec![0u64; roster.ledger.ranks.len()], BTreeMap::new());
    for (&key, communicator) in &roster.ledger.communicators {
        let least = communicator.paces.iter().map(|(_, pace)| pace.total_ns).min().unwrap_or(0);
        for (id, pace) in &communicator.paces {
            waited_ns[id.0] = waited_ns[id.0].saturating_add(pace.total_ns - least);
        }
        for (id, lateness) in late_in(key, &communicator.paces) {
            let worst: &mut Lateness = late.entry((roster.rank(id).file, id)).or_insert(lateness);
            *worst = std::cmp::max_by_key(*worst, lateness, |it| (it.lost_ns, it.key));
        }
    }
    // One that lost that time waiting elsewhere only passes a delay on.
    late.retain(|(_, id), lateness| waited_ns[id.0] < lateness.lost_ns / 2);
    let ranks: Vec<_> = late.keys().map(|(_, id)| *id).collect();
    let (&(_, worst), &Lateness { key, lost_ns, of_ns }) = late.iter().max_by_key(|(_, it)| it.lost_ns)?;
    let message = format!(
        "The others keep waiting for {}. On communicator {} they waited {} for {}, which is {}% of that time.",
        roster.names(&ranks),
        Membership::name(key),
        units::duration(lost_ns),
        roster.names(&[worst]),
        (100 * u128::from(lost_ns) / u128::from(of_ns.max(1))).min(100)
    );
    let finding = JobFinding::new(KIND, Severity::Warning, &ranks, message);
    let advice = "Compare its times with another rank's. If its kernels take as long, the delay is on its CPU, as in loading data.";
    Some(
        finding.call("late for", worst, roster.rank(worst).last_collective).with(|it| it.next(advice).command("stats")),
    )
}

fn late_in(key: u64, paces: &[(RankId, Pace)]) -> Vec<(RankId, Lateness)> {
    let mut paces: Vec<_> = paces.iter().filter(|(_, pace)| !pace.stretches.is_empty()).cloned().collect();
    let scale = paces.iter().map(|(_, pace)| pace.scale).max().unwrap_or(0);
    paces.iter_mut().for_each(|(_, pace)| (pace.scale..scale).for_each(|_| pace.widen()));
    let count = paces.iter().map(|(_, pace)| pace.stretches.len()).min().unwrap_or(0);
    let usual = |place: usize| {
        let mut times: Vec<_> = paces.iter().map(|(_, pace)| pace.stretches[place]).collect();
        times.sort_by_key(|stretch| stretch.inside_ns);
        times.iter().all(|stretch| stretch.end_ns > 0).then(|| (place, times[times.len() / 2].inside_ns))
    };
    // The first holds the start-up, and the last may be partial or aborted.
    let usual: Vec<_> = (0..count.saturating_sub(1)).filter_map(usual).collect();
    let lateness = |pace: &Pace| {
        let (mut late, mut lost_ns, mut of_ns) = (0, 0u64, 0u64);
        for pair in usual.windows(2) {
            let ([before, own], usual_ns) = ([0, 1].map(|it| pace.stretches[pair[it].0]), pair[1].1);
            let (lost, took) = (usual_ns.saturating_sub(own.inside_ns), own.end_ns.saturating_sub(before.end_ns));
            late += usize::from(lost > took / LATE_PARTS);
            (lost_ns, of_ns) = (lost_ns.saturating_add(lost), of_ns.saturating_add(took));
        }
        let stretches = usual.len().saturating_sub(1);
        let keeps_on = stretches >= MIN_STRETCHES && 4 * late >= 3 * stretches && lost_ns >= MIN_LOST_NS;
        keeps_on.then_some(Lateness { key, lost_ns, of_ns })
    };
    paces.iter().filter_map(|(id, pace)| Some((*id, lateness(pace)?))).collect()
}
