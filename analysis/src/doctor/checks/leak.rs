//! What was never freed. It is only ever a note, since the end of a process frees everything.

use crate::doctor::buffers::{Buffer, Buffers, Group, grouped};
use crate::doctor::check::{Check, Known};
use crate::doctor::finding::{Finding, Findings, Kind, Severity};
use crate::doctor::finish::Finish;
use crate::doctor::handles::HandleSites;
use crate::doctor::site::Site;
use crate::follow::handles::prefix;
use crate::source::Source;
use crate::units;
use hiptape_formats::api::{Library, MemoryKind, Purpose, RECORDER};
use hiptape_formats::trace::Outcome;
use std::collections::BTreeMap;

pub const KIND: Kind = Kind("leak");

const MAX_GROUPS: usize = 5;

#[derive(Clone, Default)]
pub struct Leaks;

impl Check for Leaks {
    fn conclude(&self, end: &Finish, known: &Known, found: &mut Findings) {
        let Known { buffers, .. } = known;
        // A program that was killed, or still runs, has not had the chance. After a fault HIP refuses to free anything.
        if matches!(end.outcome, Some(Outcome::Exited(_))) && !known.fault.has_happened(end) {
            memory(end, buffers)
                .into_iter()
                .chain(objects(end, &known.handles))
                .for_each(|finding| found.push(finding));
        }
    }
}

/// What RCCL keeps goes with its communicator, which is counted itself.
fn is_programs(source: &Source, site: &Site) -> bool {
    let path = &source.trace.facts.callers[site.caller.index()];
    path != RECORDER && !Library::is_networked_file(path)
}

fn memory(end: &Finish, buffers: &Buffers) -> Option<Finding> {
    let is_owned = |buffer: &&Buffer| {
        !buffer.allocation.in_graph && !matches!(buffer.allocation.kind, MemoryKind::Variable | MemoryKind::Descriptor)
    };
    let groups = grouped(
        buffers.alive().filter(is_owned).filter(|buffer| buffer.held > 0 && is_programs(end.source, &buffer.made)),
    );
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

fn objects(end: &Finish, handles: &HandleSites) -> Option<Finding> {
    let model = &end.source.trace.model;
    let mut types: BTreeMap<&str, (u64, Site)> = BTreeMap::new();
    // The levels of a mipmapped array go with it.
    let is_level = |site: &Site| model[site.function].is(Purpose::HandsOutPart);
    for (ty, site) in handles.alive().filter(|(_, site)| !is_level(site) && is_programs(end.source, site)) {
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
