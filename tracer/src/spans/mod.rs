//! Ties HIP's reports of finished work to the calls that queued it. A report that is in doubt is left out.

mod nodes;
mod tickets;

pub use nodes::GraphShape;
pub use tickets::Issued;

use hiptape_channel::{GraphNode, NodeWork, Ran};
use hiptape_formats::ids::{ProcessId, Seq, SymbolId};
use hiptape_formats::trace::{DeviceSpan, SpanKind};
use nodes::{Class, bare_name, whole_name};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::rc::Rc;
use tickets::AwaitedTickets;

/// The driver's conversion of device time to host time is off by less than this.
const CLOCK_TOLERANCE_NS: u64 = 20_000_000;
const MAX_HELD_SPANS: usize = 1 << 16;

/// The spans of one graph launch, held until they can be given their nodes.
struct HeldLaunch {
    shape: Rc<GraphShape>,
    /// Those too whose times were left out.
    reported: Vec<Class>,
    spans: Vec<(Class, DeviceSpan)>,
    /// HIP 7.15 pairs the names of a graph's last stretch with the times of its first, and reports no others. So pairs
    /// count only if all of the launch's work is reported.
    paired: Vec<(Class, DeviceSpan)>,
    has_grown: bool,
}

#[derive(Default)]
pub struct Spans {
    /// For the writer to take.
    pub ready: Vec<DeviceSpan>,
    origin: u64,
    tickets: AwaitedTickets,
    /// Reports name a device by the driver's number. Work whose device is certain shows which one that is.
    devices: BTreeMap<(ProcessId, u32), u32>,
    on_unknown_devices: Vec<((ProcessId, u32), DeviceSpan)>,
    launches: BTreeMap<Seq, HeldLaunch>,
    held_spans: usize,
    kernel_names: FxHashMap<SymbolId, Vec<u8>>,
    classes: FxHashMap<Vec<u8>, Option<Class>>,
    name_numbers: FxHashMap<String, u32>,
}

impl Spans {
    pub fn new(origin: u64) -> Self {
        Self { origin, ..Self::default() }
    }

    pub fn name_kernel(&mut self, id: SymbolId, name: &str) {
        self.kernel_names.insert(id, name.into());
    }

    pub fn shape(&mut self, nodes: &[GraphNode]) -> Option<GraphShape> {
        let mut class = |work: &NodeWork| match work {
            NodeWork::Kernel(id) => self.class_of(&self.kernel_names.get(id.as_ref()?)?.clone()),
            NodeWork::Copy => Some(Class::Copy),
            NodeWork::Fill => Some(Class::Fill),
        };
        GraphShape::new(nodes, |node| node.work.iter().map(&mut class).collect())
    }

    pub fn queued(&mut self, issued: Issued) {
        self.tickets.insert(issued);
    }

    /// `reported_ns` is on the trace's axis.
    pub fn ran(&mut self, ran: &Ran, reported_ns: u64) -> Option<()> {
        if self.held_spans >= MAX_HELD_SPANS {
            self.launches.pop_first().into_iter().for_each(|(_, oldest)| self.release(oldest));
        }
        let class = match ran.kind {
            SpanKind::Kernel if ran.name.is_empty() => Class::Kernel { bare: u32::MAX, whole: None },
            SpanKind::Kernel => self.class_of(ran.name)?,
            SpanKind::Copy => Class::Copy,
            SpanKind::Fill => Class::Fill,
        };
        let kind = match class {
            Class::Kernel { .. } => SpanKind::Kernel,
            Class::Copy => SpanKind::Copy,
            Class::Fill => SpanKind::Fill,
        };
        let call = self.tickets.find(ran.ticket)?;
        call.is_reported = true;
        if let Some(shape) = call.shape.clone() {
            let (reported, spans, paired) = Default::default();
            let new = HeldLaunch { shape, reported, spans, paired, has_grown: true };
            let launch = self.launches.entry(call.seq).or_insert(new);
            launch.reported.push(class);
            launch.has_grown = true;
            self.held_spans += 1;
        } else if ran.is_paired {
            return None;
        }
        let duration = ran.end_ns.checked_sub(ran.begin_ns)?;
        let possible = call.start_ns.saturating_sub(CLOCK_TOLERANCE_NS)..=reported_ns + CLOCK_TOLERANCE_NS;
        let is_possible = |start: &u64| possible.contains(start) && possible.contains(&start.saturating_add(duration));
        let on_our_clock = ran.begin_ns.checked_sub(self.origin)?;
        let start_ns = Some(on_our_clock)
            .filter(is_possible)
            .or_else(|| on_our_clock.checked_sub(time_suspended()).filter(is_possible))?;
        let mut span = DeviceSpan { seq: call.seq, node: None, kind, device: 0, start_ns, end_ns: start_ns + duration };

        let agent = (call.process, ran.agent);
        let known = self.devices.get(&agent).copied();
        // A graph can have nodes on other devices than its stream's.
        let is_taken = |device| self.devices.iter().any(|(other, known)| other.0 == agent.0 && *known == device);
        let Some(device) = known.or_else(|| call.device.filter(|&device| !is_taken(device))) else {
            let is_kept = !ran.is_paired && self.on_unknown_devices.len() < MAX_HELD_SPANS;
            self.on_unknown_devices.extend(is_kept.then_some((agent, span)));
            return None;
        };
        span.device = device;
        match self.launches.get_mut(&span.seq) {
            Some(launch) if ran.is_paired => launch.paired.push((class, span)),
            Some(launch) => launch.spans.push((class, span)),
            None if known.is_none() => {
                self.devices.insert(agent, device);
                let waiting = self.on_unknown_devices.extract_if(.., |(other, _)| *other == agent);
                self.ready.extend(waiting.map(|(_, span)| DeviceSpan { device, ..span }).chain([span]));
            }
            None => self.ready.push(span),
        }
        Some(())
    }

    /// In a graph, HIP reports copies and fills as the kernels that it does them with. `None` for its other kernels.
    fn class_of(&mut self, name: &[u8]) -> Option<Class> {
        if let Some(class) = self.classes.get(name) {
            return *class;
        }
        let text = String::from_utf8_lossy(name);
        let bare = bare_name(&text);
        let mut number = |name: String| {
            let next = self.name_numbers.len() as u32;
            *self.name_numbers.entry(name).or_insert(next)
        };
        let class = match bare.strip_prefix("__amd_rocclr_") {
            Some(own) if own.starts_with("copy") => Some(Class::Copy),
            Some(own) if own.starts_with("fill") => Some(Class::Fill),
            Some(_) => None,
            None => Some(Class::Kernel { bare: number(bare), whole: Some(number(whole_name(&text))) }),
        };
        self.classes.insert(name.into(), class);
        class
    }

    /// Releases the launches that are complete and have not grown since the last time, or at the end all of them.
    pub fn settle(&mut self, is_end: bool) {
        let is_over = |_: &Seq, launch: &mut HeldLaunch| {
            is_end || !std::mem::take(&mut launch.has_grown) && launch.reported.len() >= launch.shape.spans
        };
        let over: Vec<_> = self.launches.extract_if(.., is_over).collect();
        over.into_iter().for_each(|(_, launch)| self.release(launch));
    }

    fn release(&mut self, mut launch: HeldLaunch) {
        self.held_spans -= launch.reported.len();
        if launch.shape.is_covered_by(&launch.reported) {
            launch.spans.append(&mut launch.paired);
        }
        launch.shape.assign(&mut launch.spans);
        self.ready.extend(launch.spans.into_iter().map(|(_, span)| span));
    }
}

/// The driver's clock runs on while the machine sleeps, and ours does not.
fn time_suspended() -> u64 {
    hiptape_channel::read_clock(libc::CLOCK_BOOTTIME).saturating_sub(hiptape_channel::now())
}

#[cfg(test)]
mod tests {
    use super::*;
    use hiptape_channel::Ticket;

    /// The nodes of the spans that are kept, from a chain of a fill and two kernels.
    fn kept(names: &[&str], is_paired: bool) -> Vec<Option<u32>> {
        let mut spans = Spans::new(0);
        [(0, "first"), (1, "second")].into_iter().for_each(|(id, name)| spans.name_kernel(SymbolId(id), name));
        let work = [NodeWork::Fill, NodeWork::Kernel(Some(SymbolId(0))), NodeWork::Kernel(Some(SymbolId(1)))];
        let nodes = (0u32..)
            .zip(work)
            .map(|(at, work)| GraphNode { after: Vec::from_iter(at.checked_sub(1)), work: vec![work] });
        let (ticket, shape) = (Ticket(1), spans.shape(&nodes.collect::<Vec<_>>()).map(Rc::new));
        let (seq, process) = Default::default();
        spans.queued(Issued { ticket, seq, process, start_ns: 0, device: Some(0), shape, is_reported: false });
        for (begin_ns, name) in (1..).zip(names) {
            let (kind, name) = (SpanKind::Kernel, name.as_bytes());
            spans.ran(&Ran { ticket, kind, agent: 1, begin_ns, end_ns: begin_ns + 1, is_paired, name }, 9);
        }
        spans.settle(true);
        spans.ready.sort_by_key(|span| span.start_ns);
        spans.ready.iter().map(|span| span.node).collect()
    }

    #[test]
    fn names_that_hip_pairs_with_times_count_only_if_none_is_missing() {
        assert_eq!(kept(&["__amd_rocclr_fillBuffer", "first", "second"], true), [Some(0), Some(1), Some(2)]);
        assert_eq!(kept(&["first", "second"], true), []);
        assert_eq!(kept(&["second"], true), []);
        assert_eq!(kept(&["second"], false), [Some(2)]);
    }
}
