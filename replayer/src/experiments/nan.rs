//! Finds the NaNs that a kernel has added to a buffer.

use crate::controller::client::Paused;
use crate::protocol::command::Extent;
use crate::protocol::difference::{ByteDifference, Difference};
use crate::protocol::tolerance::Float;
use anyhow::Result;
use hiptape_formats::bytes::word;
use std::ops::Range;

#[derive(Clone, Copy, Debug)]
pub struct NanSearch {
    pub float: Float,
    pub infinities: bool,
}

/// The NaNs in a buffer.
pub struct Nans {
    search: NanSearch,
    /// Runs of equal ones, by offset, with their bits. Masks and fills are long runs.
    runs: Vec<(Range<u64>, u64)>,
}

/// Visits each NaN's offset and bits.
fn scan(worker: &mut Paused, extent: &Extent, search: NanSearch, mut visit: impl FnMut(u64, u64)) -> Result<()> {
    let (size, infinity) = (search.float.size(), search.float.infinity());
    let (magnitude, lowest) = (u64::MAX >> (65 - 8 * size), infinity + u64::from(!search.infinities));
    worker.read(extent.location(), extent.size(), &mut |offset, piece| {
        for (at, bits) in (offset..).step_by(size).zip(piece.chunks_exact(size).map(word)) {
            if bits & magnitude >= lowest {
                visit(at, bits);
            }
        }
    })
}

impl Nans {
    pub fn of(worker: &mut Paused, extent: &Extent, search: NanSearch) -> Result<Self> {
        let (size, mut runs) = (search.float.size() as u64, Vec::<(Range<u64>, u64)>::new());
        scan(worker, extent, search, |at, bits| match runs.last_mut() {
            Some((run, old)) if run.end == at && *old == bits => run.end += size,
            _ => runs.push((at..at + size, bits)),
        })?;
        Ok(Self { search, runs })
    }

    /// A NaN is new unless the same bits were in its place.
    pub fn first_new(&self, worker: &mut Paused, extent: &Extent) -> Result<Option<Difference>> {
        let (mut old, mut first, mut count) = (self.runs.iter().peekable(), None, 0);
        scan(worker, extent, self.search, |at, bits| {
            while old.next_if(|(run, _)| run.end <= at).is_some() {}
            if !old.peek().is_some_and(|(run, old)| run.contains(&at) && *old == bits) {
                first.get_or_insert((at, bits));
                count += 1;
            }
        })?;
        let (float, name) = (self.search.float, &extent.name);
        let size = float.size() as u64;
        Ok(first.map(|(at, bits)| {
            let (value, offset) = (float.value(&bits.to_le_bytes()), extent.recorded.start - extent.base + at);
            let (what, noun) = if value.is_nan() { ("nan", "NaN") } else { ("infinity", "infinity") };
            Difference {
                what: what.into(),
                recorded: format!("no {noun} before this call"),
                replayed: value.to_string(),
                message: Some(format!(
                    "a new {noun} at {name}+{offset:#x}, which is element {} (new in that buffer: {count})",
                    offset / size
                )),
                bytes: Some(ByteDifference {
                    host_address: extent.base + offset,
                    differing_bytes: count * size,
                    buffer: name.clone(),
                    buffer_offset: offset,
                    offset,
                    ..ByteDifference::default()
                }),
                ..Difference::default()
            }
        }))
    }
}
