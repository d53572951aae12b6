//! Ties HIP's reports of finished work to the calls that queued it. A report that is in doubt is left out.

mod nodes;
mod tickets;

pub use nodes::Plan;
pub use tickets::Issued;

use hiptape_channel::{GraphNode, Ran, Work};
use hiptape_formats::ids::{ProcessId, Seq, SymbolId};
use hiptape_formats::trace::{DeviceSpan, SpanKind};
use nodes::{Class, bare_name, whole_name};
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
use tickets::Tickets;

/// The driver's conversion of device time to host time is off by less than this.
const CLOCK_TOLERANCE_NS: u64 = 20_000_000;
const MAX_HELD_SPANS: usize = 1 << 16;

/// The spans of one graph launch, held until they can be given their nodes.
struct Launch {
    plan: Rc<Plan>,
    spans: Vec<(Class, DeviceSpan)>,
    has_grown: bool,
}

#[derive(Default)]
pub struct Spans {
    /// For the writer to take.
    pub ready: Vec<DeviceSpan>,
    origin: u64,
    tickets: Tickets,
    /// Reports name a device by the driver's number. Work whose device is certain shows which one that is.
    devices: BTreeMap<(ProcessId, u32), u32>,
    on_unknown_devices: Vec<((ProcessId, u32), DeviceSpan)>,
    launches: BTreeMap<Seq, Launch>,
    held_spans: usize,
    kernel_names: HashMap<SymbolId, Vec<u8>>,
    classes: HashMap<Vec<u8>, Option<Class>>,
    name_numbers: HashMap<String, u32>,
}

impl Spans {
    pub fn new(origin: u64) -> Self {
        Self { origin, ..Self::default() }
    }

    pub fn name_kernel(&mut self, id: SymbolId, name: &str) {
        self.kernel_names.insert(id, name.into());
    }

    pub fn plan(&mut self, nodes: &[GraphNode]) -> Option<Plan> {
        let mut class = |work: &Work| match work {
            Work::Kernel(id) => self.class_of(&self.kernel_names.get(id.as_ref()?)?.clone()),
            Work::Copy => Some(Class::Copy),
            Work::Fill => Some(Class::Fill),
        };
        Plan::new(nodes, |node| node.work.iter().map(&mut class).collect())
    }

    pub fn queued(&mut self, issued: Issued) {
        self.tickets.insert(issued);
    }

    /// `reported_ns` is on the trace's axis.
    pub fn ran(&mut self, ran: &Ran, reported_ns: u64) -> Option<()> {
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
        let duration = ran.end_ns.checked_sub(ran.begin_ns)?;
        let possible = call.start_ns.saturating_sub(CLOCK_TOLERANCE_NS)..=reported_ns + CLOCK_TOLERANCE_NS;
        let is_possible = |start: &u64| possible.contains(start) && possible.contains(&start.saturating_add(duration));
        let on_our_clock = ran.begin_ns.checked_sub(self.origin)?;
        let start_ns = Some(on_our_clock)
            .filter(is_possible)
            .or_else(|| on_our_clock.checked_sub(time_suspended()).filter(is_possible))?;
        let mut span = DeviceSpan { seq: call.seq, node: None, kind, device: 0, start_ns, end_ns: start_ns + duration };

        let (agent, plan) = ((call.process, ran.agent), call.plan.clone());
        let known = self.devices.get(&agent).copied();
        // A graph can have nodes on other devices than its stream's.
        let is_taken = |device| self.devices.iter().any(|(other, known)| other.0 == agent.0 && *known == device);
        let Some(device) = known.or_else(|| call.device.filter(|&device| !is_taken(device))) else {
            self.on_unknown_devices.extend((self.on_unknown_devices.len() < MAX_HELD_SPANS).then_some((agent, span)));
            return None;
        };
        span.device = device;
        match plan {
            Some(plan) => self.hold(plan, class, span),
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

    fn hold(&mut self, plan: Rc<Plan>, class: Class, span: DeviceSpan) {
        let launch = self.launches.entry(span.seq).or_insert(Launch { plan, spans: Vec::new(), has_grown: true });
        launch.spans.push((class, span));
        launch.has_grown = true;
        self.held_spans += 1;
        if self.held_spans > MAX_HELD_SPANS {
            self.launches.pop_first().into_iter().for_each(|(_, oldest)| self.release(oldest));
        }
    }

    /// Releases the launches that are complete and have not grown since the last time, or at the end all of them.
    pub fn settle(&mut self, is_end: bool) {
        let is_over = |_: &Seq, launch: &mut Launch| {
            is_end || !std::mem::take(&mut launch.has_grown) && launch.spans.len() >= launch.plan.spans
        };
        let over: Vec<_> = self.launches.extract_if(.., is_over).collect();
        over.into_iter().for_each(|(_, launch)| self.release(launch));
    }

    fn release(&mut self, mut launch: Launch) {
        self.held_spans -= launch.spans.len();
        launch.plan.assign(&mut launch.spans);
        self.ready.extend(launch.spans.into_iter().map(|(_, span)| span));
    }
}

/// The driver's clock runs on while the machine sleeps, and ours does not.
fn time_suspended() -> u64 {
    hiptape_channel::read_clock(libc::CLOCK_BOOTTIME).saturating_sub(hiptape_channel::now())
}
