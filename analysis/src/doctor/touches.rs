//! The memory that one step of a call is handed: a copy's two sides, a fill's bytes, a kernel's pointers.

use super::buffers::{BufferId, Buffers};
use super::kernel_call::KernelCall;
use super::operands::OpenOperands;
use super::visit::Visit;
use hiptape_formats::api::{Action, Purpose, Region};
use hiptape_formats::bytes::word;
use hiptape_formats::ids::ThreadId;
use hiptape_formats::trace::Content;
use hiptape_state::pointers;
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::sync::Arc;

/// HIP takes no more than this for a kernel's arguments.
const MAX_SETUP_BYTES: usize = 1 << 16;
/// Two pitched regions are compared for this many rows.
const MAX_ROWS: usize = 1 << 12;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum How {
    Reads,
    Writes,
    Fills,
    Frees,
    /// The kernel's parameter of this index is a pointer.
    Pointer(u32),
    /// Eight bytes at an offset in a by-value argument spell the address. They may be padding, or a number.
    Inside(u32, u32),
}

impl How {
    pub fn is_write(self) -> bool {
        matches!(self, Self::Writes | Self::Fills | Self::Frees)
    }

    pub fn is_kernels(self) -> bool {
        self.argument().is_some()
    }

    /// The index of the kernel's parameter, and the offset in it.
    pub fn argument(self) -> Option<(u32, u32)> {
        match self {
            Self::Pointer(index) => Some((index, 0)),
            Self::Inside(index, offset) => Some((index, offset)),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Touch {
    pub how: How,
    pub buffer: BufferId,
    /// The tensor that its first byte lies in, or last lay in.
    pub tensor: Option<BufferId>,
    /// It cannot be a struct's padding: in its argument, only other pointers come before it.
    pub is_meant: bool,
    /// The CPU can read and write those bytes too.
    pub is_shared: bool,
    /// Set if a kernel's pointer is an operand of the library call around it.
    is_operand_written: Option<bool>,
    /// For a kernel only the first byte, unless it is such an operand. Only the first slice where slices have gaps.
    pub start: u64,
    pub end: u64,
    /// The pitch and the width, if there are gaps between its rows.
    rows: Option<(u64, u64)>,
}

impl Touch {
    pub fn is_operand(&self) -> bool {
        self.is_operand_written.is_some()
    }

    /// A read or a write in place of a kernel's pointer, where a library call says which it is.
    pub fn as_known(self) -> Self {
        match self.is_operand_written {
            Some(is_written) => Self { how: if is_written { How::Writes } else { How::Reads }, is_meant: true, ..self },
            None => self,
        }
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        let Some((pitch, width)) = self.rows else { return other.meets(self.start..self.end) };
        let skipped = other.start.saturating_sub(self.start) / pitch * pitch;
        let starts = (self.start.saturating_add(skipped)..self.end.min(other.end)).step_by(pitch as usize);
        starts.take(MAX_ROWS).any(|start| other.meets(start..start.saturating_add(width)))
    }

    fn meets(&self, range: Range<u64>) -> bool {
        let (start, end) = (range.start.max(self.start), range.end.min(self.end));
        start < end
            && self.rows.is_none_or(|(pitch, width)| {
                let column = (start - self.start) % pitch;
                column < width || pitch - column < end - start
            })
    }

    /// `was handed dev2+64 as argument 1`, where `place` is `dev2+64`.
    pub fn phrase(&self, place: &str) -> String {
        let size = crate::units::size(self.end - self.start);
        match self.how {
            How::Reads => format!("reads {size} at {place}"),
            How::Writes => format!("writes {size} at {place}"),
            How::Fills => format!("fills {size} at {place}"),
            How::Frees => format!("frees {place}"),
            How::Pointer(index) => format!("was handed {place} as argument {}", index + 1),
            How::Inside(index, offset) => format!("was handed {place} at byte {offset} of argument {}", index + 1),
        }
    }
}

#[derive(Clone, Default)]
pub struct Touches {
    list: Vec<Touch>,
    /// What `hipSetupArgument` has laid out for each thread's next `hipLaunchByPtr`.
    set_up: FxHashMap<ThreadId, Vec<u8>>,
}

impl Touches {
    pub fn note_setup(&mut self, visit: &Visit) {
        let call = &visit.seen.call;
        if visit.seen.function.is(Purpose::AddsArgument)
            && let Some(bytes) = visit.word("arg").and_then(|address| call.inputs.kernel_args(address))
            && let Some(offset) = visit.word("offset").map(|offset| offset as usize).filter(|at| *at < MAX_SETUP_BYTES)
        {
            let laid_out = self.set_up.entry(call.thread).or_default();
            laid_out.resize(laid_out.len().max(offset + bytes.len()), 0);
            laid_out[offset..][..bytes.len()].copy_from_slice(bytes);
        }
    }

    /// Those of the call's step of this index that lie in an allocation, alive or freed, and its kernel.
    pub fn of(
        &mut self,
        visit: &Visit,
        index: usize,
        buffers: &Buffers,
        tensors: &Buffers,
        operands: &OpenOperands,
    ) -> (&[Touch], Option<Arc<KernelCall>>) {
        let (seen, steps) = (visit.seen, visit.seen.steps);
        self.list.clear();
        let mut finder = Finder { visit, buffers, tensors, list: &mut self.list, kernel: None };
        match steps[index].action {
            Action::Copies(copy) => {
                finder.region(How::Reads, &copy.src);
                finder.region(How::Writes, &copy.dst);
            }
            Action::Fills(region) => finder.region(How::Fills, &region),
            // Only a free in a stream's order can overtake other streams' work.
            Action::Frees { address } if seen.function.stream.is_some() && steps[index].runs() => {
                let alive = buffers.find(address, seen.call.start_ns).filter(|(_, buffer)| buffer.freed.is_none());
                if let Some((_, buffer)) = alive {
                    finder.region(How::Frees, &Region::linear(buffer.allocation.address, buffer.allocation.size));
                }
            }
            Action::Launches { kernel } if seen.function.traits.as_configured => {
                finder.kernel(kernel, &self.set_up.remove(&seen.call.thread).unwrap_or_default());
            }
            Action::Launches { kernel } => {
                let earlier = steps[..index].iter().filter(|step| matches!(step.action, Action::Launches { .. }));
                let mut blocks = seen.call.inputs.iter().filter_map(|block| match block.content {
                    Content::KernelArgs(bytes) => Some(bytes),
                    _ => None,
                });
                finder.kernel(kernel, blocks.nth(earlier.count()).unwrap_or_default());
            }
            _ => {}
        }
        let kernel = finder.kernel;
        for touch in self.list.iter_mut().filter(|touch| seen.call.depth > 0 && touch.how.is_kernels()) {
            if let Some((region, is_written)) = operands.at(visit, touch.start) {
                (touch.end, touch.rows) = (region.span().end, gaps_in(&region));
                touch.is_operand_written = Some(is_written);
            }
        }
        (&self.list, kernel)
    }
}

/// The pitch and the width, if there are gaps between its rows.
fn gaps_in(region: &Region) -> Option<(u64, u64)> {
    Some((region.pitch[0], region.extent[0])).filter(|(pitch, width)| width < pitch)
}

struct Finder<'a> {
    visit: &'a Visit<'a>,
    buffers: &'a Buffers,
    tensors: &'a Buffers,
    list: &'a mut Vec<Touch>,
    kernel: Option<Arc<KernelCall>>,
}

impl Finder<'_> {
    fn region(&mut self, how: How, region: &Region) {
        let [width, rows, _] = region.extent;
        let region = match region.pitch[1] == rows {
            _ if region.base == 0 || region.bytes() == 0 => return,
            true => *region,
            false => Region { extent: [width, rows, 1], ..*region },
        };
        let span = region.span();
        self.push(how, span.start, span.end - span.start, gaps_in(&region));
    }

    fn kernel(&mut self, kernel: u64, bytes: &[u8]) {
        let seen = self.visit.seen;
        let symbol = seen.call.inputs.symbol(kernel);
        self.kernel = symbol.map(|symbol| Arc::new(KernelCall::new(symbol, bytes)));
        let Some(layout) = symbol.and_then(|id| seen.source.layout(id)) else {
            return self.scan(0, bytes);
        };
        for (arg, index) in layout.iter().zip(0..).filter(|(arg, _)| arg.size >= 8) {
            match bytes.get(arg.range()) {
                Some(bytes) if arg.is_pointer() => self.push(How::Pointer(index), word(bytes), 1, None),
                Some(bytes) => self.scan(index, bytes),
                None => {}
            }
        }
    }

    /// At every offset, since a struct may be packed.
    fn scan(&mut self, index: u32, bytes: &[u8]) {
        for (offset, address) in pointers::packed(bytes) {
            if self.buffers.may_hold(address) {
                self.push(How::Inside(index, offset as u32), address, 1, None);
            }
        }
    }

    fn push(&mut self, how: How, address: u64, len: u64, rows: Option<(u64, u64)>) {
        let seen = self.visit.seen;
        let start = seen.process.state.allocations.unalias(address);
        if let Some((buffer, found)) = self.buffers.find(start, seen.call.start_ns) {
            let tensor = self.tensors.find(start, seen.call.start_ns).map(|(id, _)| id);
            let is_meant = match how {
                How::Inside(index, offset @ 1..) => {
                    let mut before = self.list.iter().rev().take(8);
                    before.any(|it| it.is_meant && it.how == How::Inside(index, offset.wrapping_sub(8)))
                }
                _ => true,
            };
            let (end, is_shared) = (start.saturating_add(len), found.allocation.kind.is_shared());
            self.list.push(Touch {
                how,
                buffer,
                tensor,
                is_meant,
                is_shared,
                is_operand_written: None,
                start,
                end,
                rows,
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overlap_agrees_with_a_comparison_of_bytes() {
        let shapes = [(1, 1, 1), (5, 5, 1), (2, 8, 3), (3, 8, 2), (1, 5, 4), (7, 8, 2)];
        let all = shapes.into_iter().flat_map(|shape| (0..20).map(move |start| (start, shape)));
        let all: Vec<_> = all
            .map(|(start, (width, pitch, rows))| {
                let bytes = (0..rows).fold(0u64, |bits, row| bits | ((1 << width) - 1) << (start + row * pitch));
                let (end, rows) = (start + (rows - 1) * pitch + width, (width < pitch).then_some((pitch, width)));
                (
                    Touch {
                        how: How::Fills,
                        buffer: BufferId::default(),
                        tensor: None,
                        is_meant: true,
                        is_shared: false,
                        is_operand_written: None,
                        start,
                        end,
                        rows,
                    },
                    bytes,
                )
            })
            .collect();
        for (a, a_bytes) in &all {
            all.iter().for_each(|(b, b_bytes)| assert_eq!(a.overlaps(b), a_bytes & b_bytes != 0, "{a:?} {b:?}"));
        }
    }
}
