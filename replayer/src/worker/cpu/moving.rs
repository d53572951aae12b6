//! Runs copies and what stands for collectives, and tells the checks which bytes were written.

use super::engine::Engine;
use super::queue::TaskId;
use super::work::Exchange;
use crate::calls::collectives::{Expected, Side};
use crate::protocol::sequence::DISCARD_SIZE;
use anyhow::{Context, Result};
use hiptape_formats::api::{Region, Transfer};
use hiptape_formats::ids::Seq;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

const PIECE: u64 = 1 << 20;

/// The runs of two regions of as many bytes, cut to the same small sizes.
fn pieces(copy: &Transfer) -> impl Iterator<Item = (u64, Range<u64>)> {
    let (mut targets, mut sources, mut to, mut from) = (copy.dst.runs(), copy.src.runs(), 0..0, 0..0);
    std::iter::from_fn(move || {
        if to.is_empty() {
            to = targets.next()?;
        }
        if from.is_empty() {
            from = sources.next()?;
        }
        let len = PIECE.min(to.end - to.start).min(from.end - from.start);
        (to.start, from.start) = (to.start + len, from.start + len);
        Some((to.start - len, from.start - len..from.start))
    })
}

impl Engine {
    /// The bytes of a region in pageable memory, as they are now.
    pub fn gather(&mut self, region: &Region) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        for (_, from) in pieces(&Transfer { dst: *region, src: *region }) {
            let known = bytes.len();
            bytes.resize(known + (from.end - from.start) as usize, 0);
            self.memory.read(from.start, &mut bytes[known..])?;
        }
        Ok(bytes)
    }

    pub fn copy(&mut self, id: TaskId, copy: &Transfer) -> Result<()> {
        let (staged, seq) = (self.queue.task(id).staged.take(), self.queue.job(id).seq);
        let [is_upload, is_to_pageable] = [copy.src, copy.dst].map(|side| self.memory.is_pageable(side.base));
        let is_read_back = is_to_pageable || self.memory.is_on_host(copy.dst.base);
        let (mut staged, mut buffer) = (staged.as_deref(), Vec::new());
        for (to, from) in pieces(copy) {
            let len = from.end - from.start;
            let bytes = match &mut staged {
                Some(staged) => staged.split_off(..len as usize).context("its bytes are missing")?,
                None => {
                    buffer.resize(len as usize, 0);
                    self.memory.read(from.start, &mut buffer).map(|()| &buffer[..])?
                }
            };
            self.memory.write(to, bytes)?;
            self.note_written(to..to + len);
            if !is_upload {
                self.excuses.copied(to, from.clone());
                match (&mut self.check, &mut self.machine.checker) {
                    (Some(check), _) if is_read_back => check.read_back(&mut self.machine, &mut self.codes, from, seq),
                    (_, Some(checker)) => checker.copied(to, from),
                    _ => {}
                }
            }
            self.reporter.progress().turns.fetch_add(1, Relaxed);
        }
        if is_upload && copy.src.bytes() >= DISCARD_SIZE && self.nodes.is_empty() {
            self.memory.addresses.discard(&copy.src.span());
        }
        self.note_moved(id, Some(&copy.src), &copy.dst);
        Ok(())
    }

    pub fn exchange(&mut self, &Exchange { id, side, ref range }: &Exchange, seq: Seq) -> Result<()> {
        let bytes = self.stored.take((id, side), range, &mut self.blobs)?;
        let bytes = bytes.context("the collective did not finish in the recording, and one rank cannot show why")?;
        let place = self.memory.on_device(range.start);
        if side == Side::Received {
            self.note_written(place..place + bytes.len() as u64);
            return self.memory.write(place, &bytes);
        }
        let mut live = vec![0; bytes.len()];
        self.memory.read(place, &mut live)?;
        self.check.iter_mut().for_each(|check| check.read_back(&mut self.machine, &mut self.codes, range.clone(), seq));
        self.sent.push((Expected { seq, address: range.start, bytes }, live));
        Ok(())
    }

    /// Something other than a kernel has put bytes there that are the same on any machine.
    pub fn note_written(&mut self, range: Range<u64>) {
        self.excuses.set(range.clone(), None);
        self.machine.checker.iter_mut().for_each(|checker| checker.set_written(range.clone(), true));
    }

    pub fn note_moved(&mut self, id: TaskId, from: Option<&Region>, to: &Region) {
        let runs = |side: &Region| Vec::from_iter(side.runs().filter(|run| !self.memory.is_pageable(run.start)));
        if let Some(check) = &mut self.check {
            let touched = [from.map(runs).unwrap_or_default(), runs(to)];
            check.touched(&self.machine, (self.queue.job(id), id.index), touched, (&self.memory, &self.queue.order));
        }
    }
}
