//! Chooses the cause among the leads: the mistake from which the failure follows, and not the failure itself.

use crate::kinds::{self, EFFECTS, HARMLESS};
use crate::lead::{Lead, Method};
use hiptape_analysis::doctor::Severity;

pub struct Cause {
    pub lead: Lead,
    /// It is the failure, it was seen in the very work that failed, or it was seen to change the program's results.
    pub is_linked: bool,
}

pub fn is_root(lead: &Lead) -> bool {
    lead.is_shown() && !EFFECTS.contains(&lead.kind())
}

/// Of leads about the same thing, the one from the method that tells most goes first.
fn rank(method: Method) -> usize {
    match method {
        Method::Doctor { .. } => 0,
        Method::Check => 1,
        Method::Orders => 2,
        Method::Guard => 3,
        Method::Nans | Method::Sync(_) => 4,
        Method::Fills | Method::Repeat | Method::Graphs | Method::Pools => 5,
    }
}

/// The gravest failure that was shown, as the method that saw it most closely has it.
pub fn effect(leads: &[Lead]) -> Option<&Lead> {
    let shown = || leads.iter().filter(|lead| lead.is_shown());
    let kind = EFFECTS.into_iter().find(|kind| shown().any(|lead| lead.kind() == *kind))?;
    let all = || shown().filter(move |lead| lead.kind() == kind);
    let is_doctors = |lead: &&Lead| matches!(lead.method, Method::Doctor { .. });
    // A thread that is held up behind another's wait is the cause, and the kernel that waits for that thread is not.
    let blocked = all().find(|lead| lead.is_held_up());
    blocked.or_else(|| all().min_by_key(|lead| (is_doctors(lead), rank(lead.method))))
}

/// The doctor knows a fault's page or a hang's wait, and can only guess the kernel, which a replay has pinned.
fn join_pinned(leads: &mut Vec<Lead>) {
    let Some(pinned) = leads.iter().position(|lead| matches!(lead.method, Method::Sync(_))) else { return };
    let mut pinned = leads.remove(pinned);
    let is_doctors = |it: &Lead| {
        matches!(it.method, Method::Doctor { .. }) && it.kind() == pinned.kind() && it.is_shown() && !it.is_held_up()
    };
    if let Some(doctors) = leads.iter().position(is_doctors).map(|index| leads.remove(index).finding) {
        let (page, _) = doctors.message.split_once(" In flight:").unwrap_or((&doctors.message, ""));
        pinned.finding = pinned.finding.and(page);
        let known: Vec<_> = pinned.seqs().collect();
        let others = doctors.calls.into_iter().filter(|it| !["in flight", "node set by"].contains(&it.role));
        pinned.finding.calls.extend(others.filter(|it| !known.contains(&it.site.seq)));
    }
    leads.push(pinned);
}

/// Takes the cause out of `leads`, and leaves the rest in order, without those that say the same.
pub fn choose(leads: &mut Vec<Lead>) -> Option<Cause> {
    join_pinned(leads);
    leads.sort_by_key(|lead| (lead.finding.severity, rank(lead.method)));
    let (effect, roots) = (effect(leads), || leads.iter().filter(|lead| is_root(lead)));
    let is_in_it = |root: &&Lead| {
        effect.is_some_and(|effect| {
            let described_by = effect.launch.map_or(effect.finding.seq, |launch| launch.described_by);
            root.seqs().any(|seq| seq == described_by)
        })
    };
    let comes_first = |root: &&Lead| match effect {
        // Another thread's call can have begun before the mistake.
        Some(effect) if [kinds::HANG, kinds::CRASH].contains(&effect.kind()) => true,
        Some(effect) => root.finding.seq <= effect.finding.seq,
        None => true,
    };
    let earlier = || roots().filter(|root| !HARMLESS.contains(&root.kind())).find(comes_first);
    let (lead, is_linked) = match (roots().find(is_in_it), effect) {
        (Some(root), _) => (root, true),
        (None, Some(effect)) => earlier().map_or((effect, true), |root| (root, false)),
        (None, None) => earlier().or(roots().next()).map(|root| (root, root.method == Method::Nans))?,
    };
    let mut lead = lead.clone();
    let is_same = |other: &Lead| {
        other.is_like(&lead)
            && (kinds::is_race(lead.kind()) || other.finding.seq == lead.finding.seq || other.method != lead.method)
    };
    let (same, rest): (Vec<_>, _) = std::mem::take(leads).into_iter().partition(is_same);
    *leads = rest;
    if let Some(order) = same.iter().find(|it| it.method == Method::Orders && lead.method != it.method) {
        lead.evidence = format!("{} {}", lead.evidence, order.evidence);
    }
    // The doctor knows a race's bytes, and forced orders that it matters.
    let is_suspicion = |it: &&Lead| {
        let first = it.finding.race().filter(|_| it.method != Method::Orders).map(|[first, _]| first.site.seq);
        lead.seqs().any(|seq| Some(seq) == first)
    };
    if let Some(suspicion) = same.iter().find(is_suspicion).filter(|_| lead.method == Method::Orders) {
        let bytes = suspicion.finding.message.split(". ").next().unwrap_or_default().trim_end_matches('.');
        lead.finding.message = format!("{bytes}. {}", lead.finding.message);
    }
    drop_repeats(leads);
    let changes_results = same.iter().any(|it| it.is_shown() && [Method::Orders, Method::Fills].contains(&it.method));
    Some(Cause { lead, is_linked: is_linked || changes_results })
}

/// Several methods can find one thing.
pub fn drop_repeats(leads: &mut Vec<Lead>) {
    let mut kept: Vec<Lead> = Vec::new();
    for lead in leads.drain(..) {
        let is_repeat = |old: &Lead| old.is_like(&lead) && old.method != lead.method;
        if !kept.iter().any(is_repeat) && lead.finding.severity < Severity::Note {
            kept.push(lead);
        }
    }
    *leads = kept;
}
