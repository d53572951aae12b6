//! While a thread captured, it queued a step of the same computation in a stream that was not being captured. That step
//! ran once, and the graph lacks it.
//!
//! Uploads and set-up during a capture are sound. So the step must depend on captured work before it, and feed some after it.

use crate::doctor::access::{Access, Contact};
use crate::doctor::check::{Check, Handed, Known};
use crate::doctor::finding::{Finding, Findings, Kind, Severity};
use crate::doctor::site::Site;
use crate::doctor::touches::Touch;
use crate::doctor::visit::Visit;
use hiptape_formats::api::Action;
use hiptape_formats::ids::Seq;
use hiptape_state::order::Lane;
use hiptape_state::{Destination, Stream};
use std::collections::VecDeque;

pub const KIND: Kind = Kind("outside-capture");

/// A step is held against so many of the last nodes.
const MAX_NODES: usize = 256;
/// Of open captures, of each one's stray writes, and of findings that wait for a launch.
const MAX_KEPT: usize = 64;

#[derive(Clone)]
struct Capture {
    begun: Site,
    stream: Stream,
    /// The calls that have given it work, the latest first.
    nodes: VecDeque<Seq>,
    /// What its thread has written outside it, each with the node that this depends on.
    strays: Vec<(Access, Site)>,
}

#[derive(Clone, Default)]
pub struct Escapes {
    open: Vec<Capture>,
    /// Each is reported once a graph is launched that has the node of this call.
    due: VecDeque<(Seq, [Site; 2], Finding)>,
}

fn shares_bytes(a: &Touch, b: &Touch) -> bool {
    (a.buffer, a.tensor) == (b.buffer, b.tensor) && a.is_meant && b.is_meant && a.overlaps(b)
}

impl Check for Escapes {
    fn step(&mut self, visit: &Visit, (step, touches): Handed, known: &Known, _: &mut Findings) {
        let (streams, site) = (&visit.seen.process.state.streams, visit.site);
        self.open.retain(|capture| streams.capture_of(capture.stream).is_some());
        if matches!(step.action, Action::BeginsCapture { .. }) && visit.succeeded() && self.open.len() < MAX_KEPT {
            self.open.push(Capture { begun: site, stream: step.stream, nodes: VecDeque::new(), strays: Vec::new() });
        }
        let Destination::Capture(id) = step.destination else { return };
        let capture = self.open.iter_mut().find(|capture| streams.capture_of(capture.stream) == Some(id));
        let Some(capture) = capture.filter(|_| !touches.is_empty() && visit.succeeded()) else { return };
        capture.nodes.truncate(MAX_NODES - 1);
        capture.nodes.push_front(site.seq);
        let feeds_it =
            |(stray, _): &(Access, Site)| touches.iter().any(|it| !it.how.is_write() && shares_bytes(it, &stray.touch));
        let Some((stray, before)) = capture.strays.iter().find(|it| feeds_it(it)).cloned() else { return };
        capture.strays.retain(|(other, _)| other.site != stray.site);
        let (source, Some(buffer)) = (visit.source(), known.buffers.get(stray.touch.buffer)) else { return };
        let message = format!(
            "{} ran once, outside the capture, so the graph lacks it. It comes between the captured {} and {}, and writes {} for the latter.",
            stray.name(source, &known.queues),
            before.name(source),
            site.name(source),
            buffer.at(stray.touch.start)
        );
        let finding = Finding::new(KIND, Severity::Warning, stray.site.seq, message)
            .call("queued by", stray.site)
            .call("node before", before)
            .call("node after", site)
            .call("capture begun by", capture.begun)
            .next("Queue it in the stream that is being captured. A library needs to be given that stream too.");
        self.due.truncate(MAX_KEPT - 1);
        self.due.push_front((site.seq, [stray.site, site], finding));
    }

    fn queued(&mut self, visit: &Visit, (step, _): Handed, _: Lane, known: &Known, found: &mut Findings) {
        if let Action::LaunchesGraph { exec } = step.action {
            let Some(graph) = visit.seen.process.state.graphs.get(exec).filter(|_| !self.due.is_empty()) else {
                return;
            };
            return graph.for_each_running(&mut |node| {
                while let Some((_, [stray, after], finding)) =
                    self.due.iter().position(|(call, ..)| *call == node.set_by).and_then(|at| self.due.remove(at))
                {
                    found.add((KIND, Severity::Warning), (&stray, Some(&after)), |_| {
                        finding.call("launched by", visit.site)
                    });
                }
            });
        }
        let writes = |contact: Contact| contact.deeds(visit.source(), &known.buffers).any(|(deed, _)| deed.is_write());
        for capture in
            self.open.iter_mut().filter(|it| it.begun.thread == visit.site.thread && it.strays.len() < MAX_KEPT)
        {
            let mut nodes = capture.nodes.iter().filter_map(|&call| known.nodes.set_by(call));
            let before = nodes.find(|given| {
                let pairs = given.touches.iter().flat_map(|touch| known.accesses.iter().map(move |own| (touch, own)));
                pairs
                    .filter(|(touch, own)| shares_bytes(touch, &own.touch))
                    .any(|(touch, own)| writes(Contact::of_node(given, &touch.as_known())) || writes(own.contact()))
            });
            let Some(before) = before else { continue };
            let written = known.accesses.iter().filter(|own| writes(own.contact()));
            capture.strays.extend(written.map(|own| (own.clone(), before.site)));
        }
    }
}
