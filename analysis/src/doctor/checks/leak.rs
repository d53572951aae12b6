//! What was never freed. It is only ever a note, since the end of a process frees everything.

use crate::doctor::buffers::{Buffer, Buffers, Group, grouped};
use crate::doctor::check::{Check, Known};
use crate::doctor::finding::{Finding, Findings, Kind, Severity};
use crate::doctor::finish::Finish;
use crate::doctor::handles::HandleSites;
use crate::doctor::site::{Origin, Site};
use crate::follow::handles::prefix;
use crate::source::Source;
use crate::units;
use hiptape_formats::api::{Library, MemoryKind, Purpose, RECORDER};
use hiptape_formats::ids::Seq;
use hiptape_formats::trace::Outcome;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;

pub const KIND: Kind = Kind("leak");

const MAX_GROUPS: usize = 5;
/// A library that keeps fewer from one place has no leak there.
const MIN_PILE: usize = 16;

#[derive(Clone, Default)]
pub struct Leaks;

impl Check for Leaks {
    fn conclude(&self, end: &Finish, known: &Known, found: &mut Findings) {
        let Known { buffers, .. } = known;
        // A program that was killed, or still runs, has not had the chance. After a fault HIP refuses to free anything.
        if matches!(end.outcome, Some(Outcome::Exited(_))) && !known.fault.has_happened(end) {
            let kept = Kept::of(end, buffers, &known.handles);
            for is_folded in [false, true] {
                let is_wanted = |site: &Site| is_programs(end.source, site) && kept.holds(site) == is_folded;
                let notes =
                    memory(end, buffers, &is_wanted).into_iter().chain(objects(end, &known.handles, &is_wanted));
                notes.for_each(|note| found.push(if is_folded { kept_by_libraries(note) } else { note }));
            }
        }
    }
}

fn kept_by_libraries(note: Finding) -> Finding {
    Finding { is_folded: true, ..note.and("Libraries keep these.").next("Nothing: they do not pile up.") }
}

/// The places at which libraries make what they keep until the end, such as pools, modules and handles.
struct Kept(FxHashSet<Origin>);

impl Kept {
    fn of(end: &Finish, buffers: &Buffers, handles: &HandleSites) -> Self {
        // With --tensors, a framework's pool grows because freed tensors are held back.
        let made = buffers.alive().map(|buffer| (&buffer.made, !buffer.is_pool));
        let mut origins = FxHashMap::<Origin, (&Site, Vec<Seq>)>::default();
        for (site, counts) in made.chain(handles.alive().map(|(_, site)| (site, true))) {
            origins.entry(site.origin()).or_insert((site, Vec::new())).1.extend(counts.then_some(site.seq));
        }
        origins.retain(|_, (site, seqs)| is_a_librarys(end.source, site) && !piles_up(seqs, end));
        Self(origins.into_keys().collect())
    }

    fn holds(&self, site: &Site) -> bool {
        self.0.contains(&site.origin())
    }
}

/// A shared object is the program's own if the line that made the call is in it.
fn is_a_librarys(source: &Source, site: &Site) -> bool {
    let path = &source.trace.facts.callers[site.caller.index()];
    let is_own = site.frames(source).iter().any(|frame| frame.is_own() && frame.object == *path);
    source.caller(site.caller).contains(".so") && !is_own
}

/// Many were made, and a quarter of them or more in the later half of the calls since the first.
fn piles_up(seqs: &[Seq], end: &Finish) -> bool {
    let first = seqs.iter().min().map_or(0, |seq| seq.0);
    let halfway = first.midpoint(end.source.trace.call_count());
    seqs.len() >= MIN_PILE && 4 * seqs.iter().filter(|seq| seq.0 > halfway).count() >= seqs.len()
}

/// What RCCL keeps goes with its communicator, which is counted itself.
fn is_programs(source: &Source, site: &Site) -> bool {
    let path = &source.trace.facts.callers[site.caller.index()];
    path != RECORDER && !Library::is_networked_file(path)
}

fn memory(end: &Finish, buffers: &Buffers, is_wanted: &dyn Fn(&Site) -> bool) -> Option<Finding> {
    let is_owned = |buffer: &&Buffer| {
        !buffer.allocation.in_graph && !matches!(buffer.allocation.kind, MemoryKind::Variable | MemoryKind::Descriptor)
    };
    let groups = grouped(buffers.alive().filter(is_owned).filter(|buffer| buffer.held > 0 && is_wanted(&buffer.made)));
    let (count, bytes) =
        groups.iter().fold((0, 0u64), |sum, group| (sum.0 + group.count, sum.1.saturating_add(group.bytes)));
    let message = format!("Never freed: {} in {}.", units::size(bytes), units::counted(count, "allocation"));
    let mut finding = Finding::new(KIND, Severity::Note, groups.first()?.first.made.seq, message);
    for group in groups.iter().take(MAX_GROUPS) {
        finding = finding.details([describe(end.source, group)]).call("allocated by", group.first.made);
    }
    let more = groups.len().saturating_sub(MAX_GROUPS);
    Some(
        finding
            .details((more > 0).then(|| format!("and {}", units::counted(more as u64, "smaller group"))))
            .next("It matters if the count grows with the length of the run."),
    )
}

/// `3 MiB in 2 allocations from libfoo.so, the first being dev1 by hipMalloc (#4)`
pub fn describe(source: &Source, group: &Group) -> String {
    let (size, first) = (units::size(group.bytes), group.first);
    let (count, caller) = (units::counted(group.count, "allocation"), source.caller(first.made.caller));
    let lead = if group.count > 1 { ", starting with" } else { ":" };
    format!("{size} in {count} from {caller}{lead} {} by {}", first.allocation, first.made.call(source))
}

fn objects(end: &Finish, handles: &HandleSites, is_wanted: &dyn Fn(&Site) -> bool) -> Option<Finding> {
    let model = &end.source.trace.model;
    let mut types: BTreeMap<&str, (u64, Site)> = BTreeMap::new();
    // The levels of a mipmapped array go with it.
    let is_level = |site: &Site| model[site.function].is(Purpose::HandsOutPart);
    for (ty, site) in handles.alive().filter(|(_, site)| !is_level(site) && is_wanted(site)) {
        let (count, first) = types.entry(&model[ty]).or_insert((0, *site));
        (*count, *first) = (*count + 1, std::cmp::min_by_key(*first, *site, |site| site.seq));
    }
    let mut types: Vec<_> = types.into_iter().collect();
    types.sort_by_key(|(_, (count, _))| std::cmp::Reverse(*count));
    let counts = units::listed(types.iter().map(|(name, (count, _))| units::counted(*count, &prefix(name))));
    let finding = Finding::new(KIND, Severity::Note, types.first()?.1.1.seq, format!("Never destroyed: {counts}."));
    let finding =
        types.iter().take(MAX_GROUPS).fold(finding, |finding, (_, (_, first))| finding.call("created by", *first));
    Some(finding.next("It matters if the count grows with the length of the run."))
}
