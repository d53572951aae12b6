//! The work that may have been running when the GPU faulted, ranked by what ties it to the address.

use super::buffers::{Buffer, BufferId, PAGE};
use super::check::Known;
use super::kernel_call::{Argument, KernelCall};
use super::queues::{PendingWork, WorkKind};
use super::site::Site;
use crate::source::Source;
use hiptape_formats::trace::{Circumstance, GpuFault};
use rustc_hash::FxHashSet;
use std::sync::Arc;

/// Below this, an address is a null pointer and an offset.
pub const NEAR_NULL: u64 = 1 << 24;
/// A 32-bit index into 8-byte elements reaches this far.
const MAX_GAP: u64 = 1 << 35;
/// An access that is this close to a pointer has probably run on from it.
const CLOSE: u64 = 2 << 20;
/// A pointer into no allocation is taken to explain a fault up to this far behind it.
const STRAY_REACH: u64 = 1 << 30;
/// It is no chance if an address is a multiple of 4 GiB from an allocation of this size.
const SMALL: u64 = 64 << 20;
/// Only so many have their code read.
const MAX_EXAMINED: usize = 64;

/// The strongest first.
#[derive(Clone, Copy)]
pub enum Evidence {
    /// It has a pointer to ordinary host memory, in or before the page.
    HostPointer(Argument),
    Null(Argument),
    /// With so many times 4 GiB added, the address is this one, in or next to an allocation that it was handed.
    Wrapped {
        laps: i64,
        valid: u64,
        buffer: BufferId,
    },
    /// It has a pointer into no allocation, in or before the page.
    Stray(Argument),
    /// It was handed the allocation that is nearest, and `is_close` if its pointer is near too.
    Handed {
        is_close: bool,
    },
    None,
}

impl Evidence {
    pub fn rank(&self) -> u8 {
        match self {
            Self::HostPointer(_) | Self::Null(_) => 0,
            Self::Wrapped { .. } => 1,
            Self::Handed { is_close: true } => 2,
            Self::Stray(_) => 3,
            Self::Handed { is_close: false } => 4,
            Self::None => 5,
        }
    }
}

pub struct Suspect<'a> {
    pub pending: &'a PendingWork,
    /// The call that made its node, if it is in a graph.
    pub node: Option<Site>,
    pub is_kernel: bool,
    pub evidence: Evidence,
    kernel: Option<&'a KernelCall>,
    handed: Vec<BufferId>,
}

impl Suspect<'_> {
    /// `kernel scale (#12) in stream 1`
    pub fn name(&self, source: &Source) -> String {
        let launch = self.pending.name(source);
        self.node.map_or(launch.clone(), |node| format!("{} of {launch}", node.name(source)))
    }
}

pub struct Scene<'a> {
    /// The likeliest first. Of equals, the one that was queued first is likelier to have begun.
    pub suspects: Vec<Suspect<'a>>,
    /// The allocation that the page lies in, or else the likeliest one for an access to have run out of.
    pub near: Option<&'a Buffer>,
    /// The CPU could read the page, and no allocation has it.
    pub is_pageable: bool,
}

/// How far an allocation is from the page at an address.
fn gap(buffer: &Buffer, address: u64) -> u64 {
    let range = buffer.allocation.range();
    range
        .start
        .saturating_sub(address.saturating_add(PAGE - 1))
        .max(address.saturating_sub(range.end.saturating_sub(1)))
}

impl<'a> Scene<'a> {
    pub fn of(fault: Option<&GpuFault>, source: &Source, known: &'a Known) -> Self {
        let mut suspects = in_flight(fault, source, known);
        let (mut near, mut is_pageable) = (None, false);
        if let Some(fault @ &GpuFault { address, process, .. }) = fault {
            near = nearest(address, &suspects, known);
            let is_host = source.trace.facts.processes[process.index()]
                .circumstances
                .contains(&Circumstance::HostPage { address });
            is_pageable = is_host && near.is_none_or(|(_, it)| gap(it, address) > 0 || it.freed.is_some());
            let (mut examined, weighing) =
                (0, Weighing { fault, source, known, near: near.map(|(id, _)| id), is_pageable });
            for suspect in &mut suspects {
                suspect.evidence = weighing.evidence(suspect, examined < MAX_EXAMINED);
                examined += usize::from(!matches!(suspect.evidence, Evidence::None));
            }
        }
        suspects.sort_by_key(|suspect| (suspect.evidence.rank(), !suspect.is_kernel));
        let near = match suspects.first().map(|suspect| suspect.evidence) {
            Some(Evidence::Wrapped { buffer, .. }) => known.buffers.get(buffer),
            Some(Evidence::HostPointer(_) | Evidence::Stray(_)) => None,
            _ => near.map(|(_, buffer)| buffer),
        };
        Self { suspects, near, is_pageable }
    }
}

fn in_flight<'a>(fault: Option<&GpuFault>, source: &Source, known: &'a Known) -> Vec<Suspect<'a>> {
    let (mut suspects, mut graphs) = (Vec::new(), FxHashSet::default());
    let (mut pending, device) = (known.queues.pending(None), fault.and_then(|fault| fault.device));
    // A kernel that traps can still get a device time, and so can one whose fault is reported late.
    if fault.is_none() || pending.is_empty() {
        let mut timed = known.queues.timed().into_iter();
        pending = timed.next().into_iter().chain(pending).chain(timed).collect();
    }
    for pending in pending.into_iter().filter(|pending| device.is_none_or(|device| device == pending.stream.device())) {
        let evidence = Evidence::None;
        match &pending.job {
            WorkKind::Memory { is_kernel, buffers, kernel } => {
                // Only the first few were kept.
                let later =
                    kernel.iter().filter(|_| buffers.iter().all(Option::is_some)).flat_map(|it| it.arguments(source));
                let later = later.filter_map(|it| Some(known.buffers.find(it.value, u64::MAX)?.0));
                let handed = buffers.iter().flatten().copied().chain(later).collect();
                suspects.push(Suspect {
                    pending,
                    node: None,
                    is_kernel: *is_kernel,
                    evidence,
                    kernel: kernel.as_deref(),
                    handed,
                });
            }
            WorkKind::Graph(graph) if graphs.insert(Arc::as_ptr(graph)) => known.nodes.for_each(graph, |given| {
                let (handed, kernel) =
                    (given.touches.iter().map(|touch| touch.buffer).collect(), given.kernel.as_ref());
                let (node, is_kernel) = (Some(given.site), given.site.symbol.is_some());
                suspects.push(Suspect { pending, node, is_kernel, evidence, kernel: kernel.map(|it| &**it), handed });
            }),
            _ => {}
        }
    }
    suspects
}

fn nearest<'a>(address: u64, suspects: &[Suspect], Known { buffers, .. }: &'a Known) -> Option<(BufferId, &'a Buffer)> {
    let (page, gap) = (address..address.saturating_add(PAGE), |buffer: &Buffer| gap(buffer, address));
    let handed: FxHashSet<_> = suspects.iter().flat_map(|suspect| &suspect.handed).copied().collect();
    let around = buffers.around(page.clone());
    let inside = around.iter().filter(|(place, ..)| place.start < page.end && page.start < place.end);
    let inside = inside
        .map(|&(_, id, buffer)| (id, buffer))
        .min_by_key(|(id, buffer)| (!handed.contains(id), buffer.freed.is_none()));
    // Small allocations share a block, so an overrun can cross several before it faults.
    let own =
        handed.iter().filter_map(|id| Some((*id, buffers.get(*id)?))).min_by_key(|(id, buffer)| (gap(buffer), *id));
    let own = own.filter(|(_, buffer)| gap(buffer) < MAX_GAP);
    let neighbour = around.iter().map(|&(_, id, buffer)| (id, buffer)).min_by_key(|(_, buffer)| gap(buffer));
    inside.or(own).or(neighbour.filter(|(_, buffer)| gap(buffer) < MAX_GAP)).filter(|_| address >= NEAR_NULL)
}

struct Weighing<'a> {
    fault: &'a GpuFault,
    source: &'a Source,
    known: &'a Known,
    near: Option<BufferId>,
    is_pageable: bool,
}

impl Weighing<'_> {
    fn evidence(&self, suspect: &Suspect, reads_code: bool) -> Evidence {
        let handed = |is_close| {
            if self.near.is_some_and(|id| suspect.handed.contains(&id)) {
                Evidence::Handed { is_close }
            } else {
                Evidence::None
            }
        };
        let Some(kernel) = suspect.kernel else { return handed(false) };
        let arguments = kernel.arguments(self.source);
        let mut all: Vec<_> = arguments.iter().map(|argument| (self.of_argument(argument), argument)).collect();
        all.retain(|(evidence, _)| !matches!(evidence, Evidence::None));
        all.sort_by_key(|(evidence, argument)| (evidence.rank(), argument.value.abs_diff(self.fault.address)));
        let is_used = |(evidence, argument): &&(Evidence, &Argument)| match evidence {
            _ if !reads_code => argument.inside.is_none(),
            Evidence::Wrapped { .. } | Evidence::Handed { .. } => {
                let found =
                    kernel.use_of((argument.index, argument.inside.unwrap_or(0)), self.source, &self.known.buffers);
                found.may_read || found.may_write
            }
            // Padding is full of addresses of the host's.
            _ => match kernel.use_of_stray(argument, self.source) {
                found if argument.inside.is_some() => {
                    found.deeds().next().is_some()
                        || argument.value / PAGE == self.fault.address / PAGE && found.may_read
                }
                found => found.may_read || found.may_write,
            },
        };
        match all.iter().take(MAX_EXAMINED).find(is_used) {
            Some((evidence, _)) => *evidence,
            None if all.is_empty() => handed(false),
            None => Evidence::None,
        }
    }

    fn of_argument(&self, argument: &Argument) -> Evidence {
        let (address, pointer) = (self.fault.address, argument.value);
        if address < NEAR_NULL {
            return if pointer < address + PAGE && argument.inside.is_none() {
                Evidence::Null(*argument)
            } else {
                Evidence::None
            };
        }
        let Some((id, buffer)) = self.known.buffers.find(pointer, u64::MAX) else {
            let distance = address.saturating_add(PAGE - 1).checked_sub(pointer).filter(|it| *it < STRAY_REACH);
            let other = self.near.and_then(|id| self.known.buffers.get(id)).map_or(u64::MAX, |it| gap(it, address));
            return match distance {
                Some(distance) if self.is_pageable && (distance < CLOSE || distance < other) => {
                    Evidence::HostPointer(*argument)
                }
                Some(distance) if distance < other.min(CLOSE) => Evidence::Stray(*argument),
                _ => Evidence::None,
            };
        };
        match wrapped(address, pointer, buffer).filter(|_| buffer.freed.is_none()) {
            Some((laps, valid)) => Evidence::Wrapped { laps, valid, buffer: id },
            None if self.near == Some(id) => Evidence::Handed { is_close: pointer.abs_diff(address) < CLOSE },
            None => Evidence::None,
        }
    }
}

/// How many times 4 GiB lie between the address and the one that a wider index would have given, and that one.
///
/// A signed index or offset that passes 2^31 turns negative. A negative one that is taken as unsigned lands far above.
/// Any address near a large allocation is 4 GiB from some other, so the valid one must lie where such an index points.
fn wrapped(address: u64, pointer: u64, buffer: &Buffer) -> Option<(i64, u64)> {
    const LAP: i128 = 1 << 32;
    let range = buffer.allocation.range();
    let sizes = [1i64, 2, 4, 8, 16].into_iter().filter(|_| gap(buffer, address) > CLOSE);
    sizes.flat_map(|size| [size, -size]).find_map(|laps| {
        let (reach, valid) = (LAP * i128::from(laps), i128::from(address) + LAP * i128::from(laps));
        let is_valid = i128::from(range.start) - i128::from(2 * PAGE) < valid && valid < range.end.into();
        let ahead = valid - i128::from(pointer);
        let fits = if laps > 0 { ahead + i128::from(PAGE) > reach / 2 } else { ahead < 0 };
        (is_valid && (fits || buffer.allocation.size <= SMALL)).then_some((laps, valid as u64))
    })
}
