//! The bytes behind a tensor are its neighbours', so they take no pattern: they are compared
//! before and after each kernel that is handed the tensor.

use crate::controller::client::Paused;
use crate::experiments::guard::{ZONE_SIZE, overrun};
use crate::protocol::command::{Location, Operation};
use crate::protocol::difference::Difference;
use anyhow::Result;
use hiptape_state::{Tensor, Tensors, pointers};
use std::collections::BTreeSet;
use std::ops::Range;

pub struct Neighbours {
    behind: Tensor,
    before: Vec<u8>,
    /// The tensors among those bytes, from the highest down.
    tensors: Vec<Tensor>,
    /// All the memory that the kernel is handed.
    handed: Vec<Range<u64>>,
}

pub fn read(worker: &mut Paused, range: Range<u64>) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    worker.read((Location::Memory(range.start), 0), range.end - range.start, &mut |_, it| bytes.extend(it))?;
    Ok(bytes)
}

impl Neighbours {
    /// For each tensor that a kernel is handed, up to the next bytes that it is handed too.
    pub fn of(operation: &Operation, tensors: &Tensors, worker: &mut Paused) -> Result<Vec<Self>> {
        // A graph's node knows nothing of a tensor that got its bytes later.
        let tensor_at = |address| tensors.find(address).filter(|tensor| tensor.made_by < operation.described_by);
        let extent_at = |address| operation.handed.iter().map(|it| &it.recorded).find(|it| it.contains(&address));
        let addresses = operation.pointers.iter().map(|pointer| pointer.address);
        let starts: BTreeSet<_> = addresses.map(|at| tensor_at(at).map_or(at, |tensor| tensor.address)).collect();
        let reach = |&start: &u64| {
            let unknown = || Some(start..extent_at(start)?.end.min(start.saturating_add(ZONE_SIZE)));
            tensor_at(start).map(Tensor::range).or_else(unknown)
        };
        let (handed, mut all): (Vec<_>, _) = (starts.iter().filter_map(reach).collect(), Vec::new());
        for behind in starts.iter().filter_map(|&start| tensor_at(start)) {
            let (start, Some(extent)) = (behind.range().end, extent_at(behind.address)) else { continue };
            let next = starts.range(start..).next().copied().unwrap_or(u64::MAX);
            let zone = start..next.min(extent.end).min(start.saturating_add(ZONE_SIZE));
            if !zone.is_empty() {
                let (tensors, before) = (tensors.overlapping(zone.clone()).cloned().collect(), read(worker, zone)?);
                all.push(Self { behind: behind.clone(), before, tensors, handed: handed.clone() });
            }
        }
        Ok(all)
    }

    pub fn check(&self, worker: &mut Paused) -> Result<Option<Difference>> {
        let start = self.behind.range().end;
        let after = read(worker, start..start + self.before.len() as u64)?;
        let is_written = |at: usize| after[at] != self.before[at];
        let Some(first) = (0..after.len()).find(|&at| is_written(at)).map(|at| start + at as u64) else {
            return Ok(None);
        };
        let victim = self.tensors.iter().find(|tensor| tensor.range().contains(&first));
        let below = self.tensors.iter().map(|tensor| tensor.range().end).find(|end| *end <= first);
        if self.leads_to(victim.map_or(below.unwrap_or(start)..first + 1, Tensor::range), worker)? {
            return Ok(None);
        }
        let label = |tensor: &Tensor| tensor.form().map_or(tensor.to_string(), |form| format!("{tensor} ({form})"));
        let found = overrun(&self.behind.to_string(), self.behind.range(), &after, &is_written);
        Ok(found.map(|mut found| {
            let into =
                victim.map(|victim| format!(", into {}, which call {} allocated", label(victim), victim.made_by));
            found.message.iter_mut().for_each(|message| message.extend(into.clone()));
            found
        }))
    }

    /// A batched kernel finds its tensors in a table of pointers.
    fn leads_to(&self, target: Range<u64>, worker: &mut Paused) -> Result<bool> {
        let mut is_found = false;
        for Range { start, end } in &self.handed {
            worker.read((Location::Memory(*start), 0), end - start, &mut |offset, bytes| {
                is_found |= pointers::aligned(start + offset, bytes).any(|(_, pointer)| target.contains(&pointer));
            })?;
        }
        Ok(is_found)
    }
}
