//! Writes some of a trace's pieces as a trace.

use super::pieces::Pieces;
use crate::calls::{actions, for_each_in};
use crate::subset::Subset;
use anyhow::Result;
use hiptape_formats::api::{Action, NodeTarget};
use hiptape_formats::bytes::from_words;
use hiptape_formats::ids::Seq;
use hiptape_formats::ranges::Ranges;
use hiptape_formats::rewrite::{Draft, Rewriter};
use hiptape_formats::trace::{Call, Content, End, Outcome, Trace};
use rustc_hash::FxHashMap;
use std::io::Write;

/// The parameter that counts a new node's edges, in every function that adds one.
const EDGE_COUNT: &str = "numDependencies";

pub(super) struct Selection<'a> {
    pub trace: &'a Trace,
    pub pieces: &'a Pieces,
    /// For each piece.
    pub kept: &'a [bool],
}

/// For each graph node that is dropped, the nearest ones before it that stay.
#[derive(Default)]
struct Detours(FxHashMap<u64, Vec<u64>>);

impl Detours {
    /// Takes in a call that may add a node. Returns the address and the new list of its edges, if they must change.
    fn add(&mut self, trace: &Trace, call: &Call, is_kept: bool) -> Option<(u64, Vec<u64>)> {
        trace.model[call.function].does(|action| matches!(action, Action::Node(_))).then_some(())?;
        let (node, after) = actions(trace, call).into_iter().find_map(|action| match action {
            Action::Node(NodeTarget::Added { node, after, .. }) => Some((node, after)),
            _ => None,
        })?;
        let old: Vec<_> = after.read(&call.inputs).collect();
        let mut new: Vec<_> = old.iter().flat_map(|it| self.0.get(it).cloned().unwrap_or(vec![*it])).collect();
        new.sort_unstable();
        new.dedup();
        let changes = old.iter().any(|it| self.0.contains_key(it));
        match is_kept {
            true => self.0.remove(&node),
            false => self.0.insert(node, new.clone()),
        };
        changes.then_some((after.address, new))
    }
}

impl Selection<'_> {
    fn has(&self, seq: Seq) -> bool {
        self.pieces.of_call(seq).is_some_and(|piece| self.kept[piece as usize])
    }

    /// Without `keeps_ending`, the new trace ends well.
    pub fn write(&self, out: impl Write, keeps_ending: bool) -> Result<()> {
        let trace = self.trace;
        let last = (0..trace.call_count()).rfind(|seq| self.has(Seq(*seq))).unwrap_or(0);
        let (seqs, mut subset, mut end_ns) = (Seq(0)..Seq(last + 1), Subset::default(), 0);
        for_each_in(trace, seqs.clone(), |call| {
            if self.has(call.seq) {
                subset.add(&call);
                end_ns = end_ns.max(call.exit.map_or(call.start_ns, |exit| exit.end_ns));
            }
            Ok(())
        })?;
        let mut facts = trace.facts.clone();
        if !keeps_ending {
            facts.faults.clear();
            facts.processes.iter_mut().for_each(|process| process.ending = None);
            facts.end = Some(End { time_ns: end_ns.saturating_add(1), outcome: Outcome::Exited(0) });
        }
        facts.edits.push(format!("shrunk from {} calls to those that its failure needs", trace.call_count()));
        let numbering = subset.apply(&mut facts);
        let mut rewriter = Rewriter::new(trace, out, &trace.header, &facts)?;
        let (mut detours, mut fetched) = (Detours::default(), Ranges::default());
        for_each_in(trace, seqs, |call| {
            let edges = detours.add(trace, &call, self.has(call.seq));
            if !self.has(call.seq) {
                return Ok(());
            }
            for action in actions(trace, &call) {
                if let Action::Copies(copy) = action {
                    fetched.insert(copy.dst.span());
                }
            }
            // A wait can carry the results of work that is gone.
            let mut draft = Draft::from(call);
            draft.retain_blocks(|block| match block.content {
                Content::ReadBack(_) => fetched.find(block.address).is_some(),
                content => !matches!(content, Content::Sample(_) | Content::Checksum(_)),
            });
            edges.iter().for_each(|(address, nodes)| set_edges(trace, &mut draft, *address, nodes));
            rewriter.copy(numbering.of(draft.view())).map(drop)
        })?;
        rewriter.finish()
    }
}

fn set_edges(trace: &Trace, call: &mut Draft, address: u64, nodes: &[u64]) {
    let params = &trace.model[call.function].params;
    let Some(count) = params.iter().find(|param| param.name == EDGE_COUNT && param.size == 8) else { return };
    call.args[count.offset..][..8].copy_from_slice(&(nodes.len() as u64).to_le_bytes());
    let list = from_words(nodes);
    let mut is_input = true;
    call.edit_blocks(|block, out| match block.content {
        // The new node's handle may be written over the list.
        Content::Pointee(_) if block.address == address && std::mem::take(&mut is_input) => {
            out.push(address, Content::Pointee(&list))
        }
        content => out.push(block.address, content),
    });
}
