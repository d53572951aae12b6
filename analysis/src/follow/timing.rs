//! Ties the device's spans to the work that a call queued. A span gets a name only where that is certain.

use super::process::Process;
use super::work::{StreamId, Subject, Work};
use hiptape_formats::api::{Action, Model};
use hiptape_formats::trace::{DeviceSpan, SpanKind};
use hiptape_state::{Node, Step};
use std::ops::Range;

pub fn union(times: impl Iterator<Item = Range<u64>>) -> Option<Range<u64>> {
    times.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))
}

impl Process {
    /// `spans` are the call's, by their starts. `work` stays in the order of its nodes.
    pub(super) fn time(&self, model: &Model, steps: &[Step], spans: &[DeviceSpan], work: &mut Vec<Work>) {
        if let ([only], [span]) = (work.as_mut_slice(), spans) {
            return only.ran_ns = Some(span.start_ns..span.end_ns);
        }
        let graph = steps.iter().find_map(|step| match step.action {
            Action::LaunchesGraph { exec } => self.state.graphs.get(exec),
            _ => None,
        });
        let node_at = |index: u32| graph.and_then(|graph| graph.nodes.get(index as usize));
        let stream =
            work.first().map(|work| work.stream).or(steps.first().map(|step| self.stream_id(model, step.stream)));
        let mut spans: Vec<_> = spans
            .iter()
            .map(|span| DeviceSpan { node: span.node.filter(|index| node_at(*index).is_some()), ..*span })
            .collect();
        spans.sort_by_key(|span| span.node);
        let mut unnamed = Vec::new();
        for spans in spans.chunk_by(|a, b| a.node == b.node) {
            let node = spans[0].node;
            let own = work.partition_point(|work| work.node < node)..work.partition_point(|work| work.node <= node);
            let times = spans.iter().map(|span| span.start_ns..span.end_ns);
            match &mut work[own] {
                // HIP splits a large copy into several.
                [only] => only.ran_ns = union(times),
                several if several.len() == spans.len() && node.and_then(node_at).is_none_or(Node::is_chain) => {
                    several.iter_mut().zip(times).for_each(|(work, time)| work.ran_ns = Some(time));
                }
                _ => unnamed.extend(spans.iter().map(|span| unnamed_work(span, stream))),
            }
        }
        if !unnamed.is_empty() {
            // They stand for work that would otherwise count twice.
            let is_replaced =
                |node| unnamed[0].node.is_none() || unnamed.binary_search_by_key(&node, |work| work.node).is_ok();
            work.retain(|work| work.ran_ns.is_some() || !is_replaced(work.node));
            work.append(&mut unnamed);
            work.sort_by_key(|work| work.node.unwrap_or(u32::MAX));
        }
    }
}

fn unnamed_work(span: &DeviceSpan, stream: Option<StreamId>) -> Work {
    let subject = match span.kind {
        SpanKind::Kernel => Subject::Kernel(None),
        SpanKind::Copy => Subject::UnknownCopy,
        SpanKind::Fill => Subject::Fill,
    };
    let stream = stream.unwrap_or(StreamId::Null { device: span.device });
    Work { subject, stream, bytes: 0, node: span.node, node_stack: None, ran_ns: Some(span.start_ns..span.end_ns) }
}
