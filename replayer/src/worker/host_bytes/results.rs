//! Holds the GPU's results against the recorded ones, counts them, and reports what differs.

use super::device::Device;
use super::polled::{self, Current};
use super::watched::Watched;
use crate::calls::types::ResultTypes;
use crate::protocol::difference::{ByteDifference, Difference, Excerpt};
use crate::protocol::event::Event;
use crate::protocol::job::Job;
use crate::protocol::sequence::{MAX_OTHER_RESULTS, OtherResult};
use crate::protocol::tolerance::{Float, Tolerance};
use crate::worker::compare::{Comparison, Differing, First, Rules, differ_by_rounding};
use crate::worker::reporter::Reporter;
use anyhow::Result;
use hiptape_formats::ids::Seq;
use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

/// A few units in the last place of the coarsest type, `bf16`.
const OTHER_ROUNDING: f64 = 0.03;

/// Is handed each piece of a block: its address, the recorded bytes, and those here.
pub type Piece<'a> = &'a mut dyn FnMut(u64, &[u8], &[u8]);

#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    /// The program copied it back.
    ReadBack,
    /// The recorder took it from device memory, which may be unwritten with no harm.
    Sample,
    /// Host memory that kernels can reach, whose changes have been counted already.
    Watched,
}

pub struct Judge {
    reporter: &'static Reporter,
    tolerance: Option<Tolerance>,
    types: ResultTypes,
    marker: Option<u8>,
    /// The user chose the fill, perhaps zero, which results often are: bytes that hold it never count as checked.
    is_fill_chosen: bool,
    /// An experiment goes on past bytes that differ.
    goes_on: bool,
    measures: bool,
    /// How many more results that differ are to be listed.
    to_list: Cell<usize>,
    has_differed: Cell<bool>,
}

impl Judge {
    pub fn new(reporter: &'static Reporter, job: &Job, types: ResultTypes) -> Self {
        let (options, conditions) = (&job.options, job.conditions);
        Self {
            reporter,
            tolerance: options.tolerance,
            types,
            marker: conditions.fill_is_marker.then_some(conditions.fill),
            is_fill_chosen: options.fill.is_some(),
            goes_on: !job.manner.is_plain() || conditions.measures,
            measures: conditions.measures,
            to_list: Cell::new(job.manner.sequence.as_ref().map_or(0, |_| MAX_OTHER_RESULTS)),
            has_differed: Cell::new(false),
        }
    }

    pub fn count(&self, bytes: u64) {
        self.reporter.progress().checked_bytes.fetch_add(bytes, Relaxed);
    }

    /// Compares the block at `block`, whose pieces `read` hands over. Returns how many bytes that checked.
    /// `watched` and `now` are for [`polled::excuse`].
    pub fn compare(
        &self,
        source: Source,
        (block, seq): (u64, Seq),
        (watched, now): (&BTreeMap<u64, Watched>, Current),
        device: &mut dyn Device,
        mut read: impl FnMut(Piece) -> Result<()>,
    ) -> Result<u64> {
        let fill = self.marker.filter(|_| source != Source::Watched);
        let addresses = device.addresses_mut();
        let mut compare_with = |tolerance| {
            let mut comparison = Comparison::new(Rules { fill, tolerance, types: self.types.at(block, seq) });
            read(&mut |at, old, new| comparison.feed(at, old, new, &mut |old, new| addresses.same_pointer(old, new)))?;
            anyhow::Ok(comparison)
        };
        let comparison = compare_with(self.tolerance)?;
        if comparison.different.count > 0 && self.measures {
            let mut needed = [f64::INFINITY; Float::ALL.len()];
            for (assumed, needed) in Float::ALL.into_iter().zip(&mut needed) {
                let lenient = compare_with(Some(Tolerance { assumed, limit: f64::MAX }))?;
                *needed = if lenient.different.count == 0 { lenient.tolerated.largest_error } else { *needed };
            }
            self.reporter.progress().note_needed(needed);
        }
        if let Some(&why) = self.reporter.other_rounding.get().filter(|_| comparison.different.count > 0) {
            // No convolution has `f64`, and as one, half of all the bytes would count as low digits.
            for assumed in Float::ALL.into_iter().filter(|float| *float != Float::F64) {
                if compare_with(Some(Tolerance { assumed, limit: OTHER_ROUNDING }))?.different.count == 0 {
                    self.reporter.send_once(why, || Event::Caveat(why.into()));
                }
            }
        }
        if let Some(digest) = comparison.digest().filter(|_| source != Source::Sample && self.to_list.get() > 0) {
            let mut is_rounding = true;
            read(&mut |at, old, new| is_rounding &= differ_by_rounding(at, old, new))?;
            self.reporter.send(Event::OtherResult(OtherResult { seq, address: block, digest, is_rounding }));
            self.to_list.set(self.to_list.get() - 1);
        }
        let checked = match source {
            Source::Watched => 0,
            Source::ReadBack if !self.is_fill_chosen => comparison.checked(),
            _ => comparison.beside_fill(),
        };
        if source != Source::Watched {
            self.reporter.progress().note_tolerated(comparison.tolerated);
        }
        self.count(checked);
        let excuse = comparison.different.first.as_ref().and_then(|first| device.excuse(first.address));
        if let Some(difference) = difference(comparison.different, block, seq) {
            excuse.into_iter().for_each(|excuse| self.reporter.send_once("excuse", || Event::Caveat(excuse)));
            if !self.has_differed.replace(true)
                && let Some(why) = polled::excuse(watched, now, device.addresses())
            {
                self.reporter.send_once(why, || Event::Caveat(why.into()));
            }
            match self.goes_on {
                true => self.reporter.send_once("differs", || Event::Differs(difference)),
                false => self.reporter.stop([Event::Differs(difference)]),
            }
        }
        if let Some(difference) = difference(comparison.unwritten, block, seq).filter(|_| source != Source::Sample) {
            self.reporter.send_once("unwritten", || Event::Unwritten(difference));
        }
        Ok(checked)
    }

    /// Whether a few changed bytes of the block at `block` differ by no more than the tolerance.
    pub fn tolerates(&self, (block, seq): (u64, Seq), address: u64, recorded: &[u8], live: &[u8]) -> bool {
        let Some(tolerance) = self.tolerance else { return false };
        let types = self.types.at(block, seq);
        let mut comparison = Comparison::new(Rules { fill: None, tolerance: Some(tolerance), types });
        comparison.feed(address, recorded, live, &mut |_, _| None);
        (comparison.different.count == 0)
            .then(|| self.reporter.progress().note_tolerated(comparison.tolerated))
            .is_some()
    }

    /// How many bytes at an address are judged together: a wrong number can share some with the right one.
    pub fn unit(&self, (block, seq): (u64, Seq)) -> usize {
        let known = ResultTypes::around(self.types.at(block, seq), block).and_then(|(_, it)| Float::of(it));
        self.tolerance.map_or(8, |tolerance| known.unwrap_or(tolerance.assumed).size())
    }
}

fn difference(Differing { count, first }: Differing, block: u64, seq: Seq) -> Option<Difference> {
    let First { address, recorded, replayed, excerpt } = first?;
    let excerpt = Some(Excerpt { block, ..excerpt });
    let bytes = Some(ByteDifference { host_address: address, differing_bytes: count, excerpt, ..Default::default() });
    Some(Difference { seq, what: "bytes".into(), recorded, replayed, bytes, ..Difference::default() })
}
