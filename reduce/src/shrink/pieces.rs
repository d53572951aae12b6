//! A trace as pieces that stay or go as one: each is a call of the program's, with the calls inside it.

use super::suppliers::{PieceId, Suppliers};
use crate::calls::fault_status;
use anyhow::{Result, ensure};
use hiptape_formats::api::Action;
use hiptape_formats::ids::Seq;
use hiptape_formats::trace::Trace;
use hiptape_state::Walk;

/// This many calls take about 1 GB.
const MAX_CALLS: u64 = 20_000_000;

/// Pairs of pieces, in order.
#[derive(Default)]
struct Links(Vec<(PieceId, PieceId)>);

impl Links {
    fn add(&mut self, from: PieceId, mut to: Vec<PieceId>) {
        to.sort_unstable();
        to.dedup();
        self.0.extend(to.into_iter().filter(|to| *to != from).map(|to| (from, to)));
    }

    fn from(&self, piece: PieceId) -> impl Iterator<Item = PieceId> {
        let links = &self.0[self.0.partition_point(|(from, _)| *from < piece)..];
        links.iter().take_while(move |(from, _)| *from == piece).map(|(_, to)| *to)
    }
}

#[derive(Default)]
pub(super) struct Pieces {
    /// By the calls' numbers.
    of_call: Vec<PieceId>,
    /// For each piece, whether it queues work, waits, or changes a graph.
    pub is_active: Vec<bool>,
    /// Those that show how the run failed: the first to report a fault, the last to fail, and those that never returned.
    pub ending: Vec<PieceId>,
    needs: Links,
    enders: Links,
    inputs: Links,
}

impl Pieces {
    pub fn of(trace: &Trace) -> Result<Self> {
        ensure!(trace.call_count() <= MAX_CALLS, "it has more than {MAX_CALLS} calls");
        let mut pieces = Self::default();
        let mut processes: Vec<(Walk, Suppliers)> = trace.facts.processes.iter().map(|_| Default::default()).collect();
        let (mut open, mut first_fault, mut last_failure) = (vec![None; trace.facts.threads.len()], None, None);
        trace.for_each_call(|call| {
            let piece = open[call.thread.index()].filter(|_| call.depth > 0).unwrap_or_else(|| {
                pieces.is_active.push(false);
                pieces.is_active.len() as PieceId - 1
            });
            open[call.thread.index()] = Some(piece);
            pieces.of_call.push(piece);
            let function = &trace.model[call.function];
            match call.status(function) {
                _ if call.exit.is_none() => pieces.ending.push(piece),
                Some(1..) if first_fault.is_none() && call.depth == 0 => last_failure = Some(piece),
                _ => {}
            }
            first_fault = first_fault.or(fault_status(trace, &call).map(|_| piece));
            let (walk, suppliers) = &mut processes[trace.facts.threads[call.thread.index()].process.index()];
            walk.take(&trace.model, &call, |state, steps| {
                let Some(steps) = steps else { return };
                let ties = suppliers.add(trace, (&call, piece), state, steps);
                pieces.is_active[piece as usize] |= steps.iter().any(|step| {
                    step.action.is_work() || matches!(step.action, Action::Waits(_) | Action::AddsEdges { .. })
                });
                pieces.needs.add(piece, ties.needs);
                pieces.inputs.add(piece, ties.inputs);
                pieces.enders.0.extend(ties.ends.into_iter().map(|begun| (begun, piece)));
            });
            Ok(())
        })?;
        pieces.ending.extend(first_fault.or(last_failure));
        [&mut pieces.needs, &mut pieces.enders, &mut pieces.inputs].into_iter().for_each(|it| it.0.sort_unstable());
        Ok(pieces)
    }

    pub fn count(&self) -> PieceId {
        self.is_active.len() as PieceId
    }

    pub fn of_call(&self, seq: Seq) -> Option<PieceId> {
        self.of_call.get(seq.0 as usize).copied()
    }

    pub fn inputs_of(&self, piece: PieceId) -> impl Iterator<Item = PieceId> {
        self.inputs.from(piece)
    }

    /// For each piece, whether it is one of these or must stay with them.
    pub fn closure(&self, mut waiting: Vec<PieceId>) -> Vec<bool> {
        let (mut kept, last) = (vec![false; self.is_active.len()], waiting.iter().copied().max().unwrap_or(0));
        while let Some(piece) = waiting.pop() {
            if !std::mem::replace(&mut kept[piece as usize], true) {
                waiting.extend(self.needs.from(piece).chain(self.enders.from(piece).filter(|ender| *ender < last)));
            }
        }
        kept
    }
}
