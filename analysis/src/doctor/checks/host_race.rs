//! The CPU changed host memory that queued work had yet to read, or a graph copies from a stack frame that is gone.
//!
//! The recorder says which bytes have changed. It is told here whether the GPU can have changed them, and whether the
//! program held the work back, or polled for its end.

use crate::doctor::access::Access;
use crate::doctor::check::{Check, Handed, Known};
use crate::doctor::finding::{Findings, Kind, Severity};
use crate::doctor::host_work::HostAccess;
use crate::doctor::site::Site;
use crate::doctor::touches::How;
use crate::doctor::visit::Visit;
use crate::follow::ByNode;
use crate::units;
use hiptape_formats::api::Action;
use hiptape_formats::trace::Content;
use hiptape_kernels::{Deed, Start};
use hiptape_state::order::Lane;
use std::ops::Range;

pub const KIND: Kind = Kind("host-race");

/// The recorder follows so many bytes at a kernel's pointer.
const AT_POINTER: u64 = 64;
/// A read-back is compared with so many before it.
const MAX_READ_BACKS: usize = 32;

#[derive(Clone, Default)]
pub struct HostRaces {
    /// What the present call found changed.
    changes: Vec<Range<u64>>,
    /// The calls that have put a copy into a graph.
    copy_nodes: ByNode<Site>,
}

impl Check for HostRaces {
    fn hip_call(&mut self, visit: &Visit, known: &Known, found: &mut Findings) {
        self.changes.clear();
        let (seen, call) = (visit.seen, &visit.seen.call);
        if seen.steps.iter().any(|step| !step.runs() && matches!(step.action, Action::Copies(_))) {
            self.copy_nodes.known.insert(call.seq, visit.site);
            self.copy_nodes.sweep(&seen.process.state);
        }
        if seen.steps.is_empty() || self.copy_nodes.known.is_empty() && known.host_work.accesses().next().is_none() {
            return;
        }
        for block in call.inputs.iter().chain(call.outputs().iter()) {
            match block.content {
                Content::Rewritten(len) => self.changes.push(block.address..block.address + len),
                Content::GoneFrame(len) => self.report_frame(visit, block.address..block.address + len, found),
                _ => {}
            }
        }
        for changed in &self.changes {
            let reads_it = |access: &Access| match access.touch.how {
                How::Reads => access.touch.start <= changed.start && changed.end <= access.touch.end,
                how => how.is_kernels() && changed.contains(&access.touch.start),
            };
            examine_change(visit, changed, reads_it, known, found);
        }
    }

    fn queued(&mut self, visit: &Visit, _: Handed, _: Lane, known: &Known, found: &mut Findings) {
        for new in known.accesses.iter().filter(|new| new.touch.is_shared) {
            // The same pointer again, with other bytes soon after it: it is no slot beside the earlier kernel's.
            let start = new.touch.start;
            let is_behind = |changed: &&Range<u64>| start < changed.start && changed.start - start < AT_POINTER;
            for changed in self
                .changes
                .iter()
                .filter(is_behind)
                .filter(|_| new.touch.how.is_kernels() && reads_at_pointer(new, visit, known))
            {
                examine_change(
                    visit,
                    changed,
                    |old| old.touch.how.is_kernels() && old.touch.start == start,
                    known,
                    found,
                );
            }
            if is_read_back(new) {
                examine_read_back(visit, new, known, found);
            }
        }
    }
}

fn reads_at_pointer(access: &Access, visit: &Visit, known: &Known) -> bool {
    access
        .contact()
        .deeds(visit.source(), &known.buffers)
        .any(|it| matches!(it, (Deed::Reads, Start::AtPointer | Start::Presumed(_))))
}

fn examine_change(
    visit: &Visit,
    changed: &Range<u64>,
    reads_it: impl Fn(&Access) -> bool,
    known: &Known,
    found: &mut Findings,
) -> Option<()> {
    let (Known { buffers, host_work, queues, .. }, source) = (known, visit.source());
    let is_reader = |it: &&HostAccess| {
        reads_it(&it.access) && !queues.is_awaited(&it.access.point()) && reads_at_pointer(&it.access, visit, known)
    };
    let HostAccess { access: reader, start_ns, unfinished_from, is_gated } = host_work.accesses().rfind(is_reader)?;
    // Where threads' calls overlap, a host function can come before the reader in a way that their entries do not show.
    let is_excused = *is_gated || queues.has_host_function_since(*start_ns);
    let buffer = buffers.get(reader.touch.buffer).filter(|buffer| buffer.freed.is_none() && !is_excused)?;
    let excuses = |other: &Access| {
        let may_reach = other.touch.buffer == reader.touch.buffer
            && other.touch.start < changed.end
            && (other.touch.how.is_kernels() || changed.start < other.touch.end);
        may_reach && other.contact().may_write(source, buffers)
            || other.site.seq <= reader.site.seq && other.contact().may_wait_for_flag(source, buffers)
    };
    let mut meanwhile = host_work.accesses().map(|it| &it.access).filter(|it| it.site.seq >= *unfinished_from);
    (!meanwhile.any(excuses)).then_some(())?;
    let (severity, remark) = match host_work.may_have_polled_for(reader, visit, buffers) {
        true => (Severity::Note, "The program may have polled a flag instead."),
        false if reader.ran_until_ns > visit.seen.call.start_ns && visit.seen.waits.is_empty() => {
            (Severity::Warning, "The GPU had not finished it by then.")
        }
        false => (Severity::Warning, "It may have read the old bytes or the new ones."),
    };
    found.add((KIND, severity), (&visit.site, Some(&reader.site)), |new| {
        let (name, what) = (reader.name(source, queues), reader.contact().phrase(Some(Deed::Reads), buffer));
        let place = buffer.at(changed.start);
        new(format!("{name} {what}, and the CPU changed {place} before anything had waited for that."))
            .and(remark)
            .details([format!("The change was seen at {}.", visit.site.call(source))])
            .call("first", reader.site)
            .call("second", visit.site)
            .call("allocated by", buffer.made)
            .next("Wait for that work, by an event or its stream, before you reuse the buffer, or take turns between two buffers.")
            .command(format!("dump --filter uses:{}", buffer.allocation))
    });
    Some(())
}

fn is_read_back(access: &Access) -> bool {
    access.touch.how == How::Writes && access.kernel.is_none() && !access.may_be_done
}

/// The program cannot have known when it was safe to read the earlier one, unless it polled. It may not have cared.
fn examine_read_back(visit: &Visit, new: &Access, known: &Known, found: &mut Findings) -> Option<()> {
    let Known { buffers, host_work, queues, .. } = known;
    let old = host_work
        .accesses()
        .rev()
        .take(MAX_READ_BACKS)
        .map(|it| &it.access)
        .find(|old| old.touch.overlaps(&new.touch))?;
    let is_replaced = is_read_back(old)
        && old.lane == new.lane
        && (old.touch.start, old.touch.end) == (new.touch.start, new.touch.end);
    let buffer = buffers.get(new.touch.buffer).filter(|_| is_replaced && !queues.is_awaited(&old.point()))?;
    found.add((KIND, Severity::Note), (&new.site, Some(&old.site)), |finding| {
        let [first, second] = [old, new].map(|access| access.name(visit.source(), queues));
        let (size, place) = (units::size(new.touch.end - new.touch.start), buffer.at(new.touch.start));
        finding(format!(
            "{first} reads {size} back into {place}, and {second} overwrites that before anything has waited for it."
        ))
        .and("If the CPU read it in between, it may have seen an older value.")
        .call("first", old.site)
        .call("second", new.site)
        .next("If the program reads it there, wait for the copy first, by an event or its stream.")
    });
    Some(())
}

impl HostRaces {
    fn report_frame(&self, visit: &Visit, bytes: Range<u64>, found: &mut Findings) {
        let launched = visit.seen.steps.iter().filter_map(|step| match step.action {
            Action::LaunchesGraph { exec } => visit.seen.process.state.graphs.get(exec),
            _ => None,
        });
        let mut copy = None;
        for graph in launched {
            graph.for_each_running(&mut |node| {
                for action in node.work.iter() {
                    if let Action::Copies(it) = action
                        && [it.src.span(), it.dst.span()].contains(&bytes)
                    {
                        copy = Some((self.copy_nodes.get(node).copied(), it.src.span() == bytes));
                    }
                }
            });
        }
        let Some((node, is_source)) = copy else { return };
        let doubt = visit.doubt_about_graphs();
        found.add((KIND, Severity::error_if(doubt.is_none())), (&visit.site, node.as_ref()), |new| {
            let (source, size) = (visit.source(), units::size(bytes.end - bytes.start));
            let (copy, way) = (node.map_or("a node".into(), |node| node.call(source)), if is_source { "from" } else { "into" });
            new(format!(
                "{} runs a graph in which {copy} copies {size} {way} the stack at {:#x}, but the function that owned those bytes has returned.",
                visit.site.call(source), bytes.start
            ))
            .and(doubt.unwrap_or_default())
            .call("launched by", visit.site)
            .call("node set by", node)
            .next("A graph keeps a copy's addresses, not its bytes. Use memory that lives as long as the graph, such as hipHostMalloc's.")
        });
    }
}
