//! Lays a launch out in memory as HIP does: its packet, its arguments, and those that the runtime adds.

use super::code::Kernel;
use super::memory::Memory;
use super::work::Dispatch;
use anyhow::{Context, Result, ensure};
use hiptape_emulator::{KernelDescriptor, Launch, Packet, Running, Wait};
use hiptape_formats::code::KernelArg;
use hiptape_formats::ranges::Ranges;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

/// Each running launch has a slot, with these at its start. A kernel may load from a page past its arguments.
const SLOT: u64 = 2 << 20;
const QUEUE: u64 = 256;
const GRID_INFO: u64 = 768;
const ARGUMENTS: u64 = 4096;
const GRID_INFO_COUNT: usize = 40;
const SLOTS: u64 = 1 << 16;
/// A dispatch packet of three dimensions, with fences at both ends.
const HEADER: u32 = 3 << 16 | 0x1502;
const MAX_COMPUTE_UNITS: u32 = 512;

/// Hidden arguments that lead to what is not emulated, and so to nothing here.
const LACKING: [(&str, &str); 4] = [
    ("hidden_heap_v1", "malloc in a kernel is not emulated"),
    ("hidden_printf_buffer", "buffered printf is not emulated"),
    ("hidden_default_queue", "launches from a kernel are not emulated"),
    ("hidden_multigrid_sync_arg", "grids that wait for each other across GPUs are not emulated"),
];
const LACKING_SIZE: u64 = 1 << 30;

pub enum Flow {
    Running,
    /// It gets no further for now, and is run only for work that the program waits for.
    Aside,
    Stuck(Wait),
}

pub struct Launched {
    pub running: Running,
    pub kernel: Kernel,
    pub slot: Range<u64>,
    pub flow: Flow,
    /// How long it has run in all, and since a workgroup ended or memory changed.
    pub spent: Duration,
    pub quiet: Duration,
    pub polling_slices: u32,
    /// Why hardware may write other bytes than it does here, and roughly which it has written.
    pub excuse: Option<Arc<str>>,
    pub written: Ranges,
}

pub struct Launcher {
    slots: Range<u64>,
    taken: Ranges,
    lacking: u64,
    pub stack_size: u64,
}

impl Launcher {
    pub fn new(memory: &mut Memory) -> Result<Self> {
        let lacking = memory.reserve_own(LACKING_SIZE * LACKING.len() as u64)?.start;
        Ok(Self { slots: memory.reserve_own(SLOT * SLOTS)?, taken: Ranges::default(), lacking, stack_size: 1024 })
    }

    pub fn addresses(&self) -> Range<u64> {
        self.slots.clone()
    }

    /// What a kernel wanted that faulted at this address, if that is not emulated.
    pub fn lack_at(&self, address: u64) -> Option<&'static str> {
        LACKING.get((address.checked_sub(self.lacking)? / LACKING_SIZE) as usize).map(|(_, lack)| *lack)
    }

    /// Returns its slot too. `hostcalls` gives the address of their buffer.
    pub fn lay_out(
        &mut self,
        (dispatch, kernel): (&Dispatch, &Kernel),
        compute_units: u32,
        memory: &mut Memory,
        hostcalls: &mut dyn FnMut(&mut Memory) -> Result<u64>,
    ) -> Result<(Launch, Range<u64>)> {
        let mut bytes = [0; 64];
        memory.read(kernel.descriptor, &mut bytes)?;
        let (descriptor, grid) = (KernelDescriptor::new(&bytes), dispatch.grid);
        let start = self.taken.outside(self.slots.clone()).first().context("too many kernels wait at once")?.start;
        let stack = if descriptor.has_dynamic_stack() { self.stack_size } else { 0 };
        let narrow = |number: u64| u32::try_from(number).unwrap_or(u32::MAX);
        let packet = Packet {
            header: HEADER,
            group_size: grid.workgroup.map(|size| u16::try_from(size).unwrap_or(0)),
            reserved: 0,
            grid_size: grid.threads.map(|count| count as u32),
            scratch_bytes: narrow(stack.max(descriptor.scratch_bytes.into())),
            lds_bytes: narrow(grid.shared_bytes.saturating_add(descriptor.lds_bytes.into())),
            kernel: kernel.descriptor,
            arguments: start + ARGUMENTS,
        };
        let mut arguments = dispatch.arguments.clone();
        memory.addresses.translate(&mut arguments, 0, 1);
        for arg in kernel.hidden.iter() {
            let value = match arg.kind.as_str() {
                "hidden_hostcall_buffer" => hostcalls(memory)?,
                "hidden_multigrid_sync_arg" if !dispatch.cooperates => 0,
                "hidden_multigrid_sync_arg" if !dispatch.has_siblings => start + GRID_INFO,
                "hidden_queue_ptr" => start + QUEUE,
                "hidden_dynamic_lds_size" => grid.shared_bytes,
                "hidden_grid_dims" => 3,
                _ => self.hidden_value(arg, &packet),
            };
            arguments.resize(arguments.len().max(arg.range().end), 0);
            arguments[arg.range()].iter_mut().zip(value.to_le_bytes()).for_each(|(byte, new)| *byte = new);
        }
        let size = 2 * ARGUMENTS + (arguments.len() as u64).max(descriptor.argument_bytes.into());
        ensure!(size <= SLOT, "a kernel has more than 1 MiB of arguments");
        memory.map_own(start..start + size)?;
        self.taken.insert(start..start + SLOT);
        memory.write(start, &packet.bytes())?;
        memory.write(start + GRID_INFO, &grid_info(&packet))?;
        memory.write(packet.arguments, &arguments)?;
        let compute_units = compute_units.clamp(1, MAX_COMPUTE_UNITS);
        let launch =
            Launch { packet, packet_address: start, packet_index: 0, queue_address: start + QUEUE, compute_units };
        Ok((launch, start..start + SLOT))
    }

    fn hidden_value(&self, arg: &KernelArg, packet: &Packet) -> u64 {
        if let Some(index) = LACKING.iter().position(|(kind, _)| *kind == arg.kind) {
            return self.lacking + LACKING_SIZE * index as u64;
        }
        let Some((what, axis)) = arg.kind.rsplit_once('_') else { return 0 };
        let Some(axis) = ["x", "y", "z"].iter().position(|name| *name == axis) else { return 0 };
        let (all, each) = (u64::from(packet.grid_size[axis]), u64::from(packet.group_size[axis]).max(1));
        match what {
            "hidden_block_count" => all / each,
            "hidden_group_size" => each,
            "hidden_remainder" => all % each,
            _ => 0,
        }
    }

    pub fn clear(&mut self, slot: Range<u64>, memory: &mut Memory) {
        memory.space.unmap(slot.clone());
        self.taken.remove(slot);
    }
}

/// What the device library reads to make all workgroups wait for each other: zeros, and then how many they are.
fn grid_info(packet: &Packet) -> Vec<u8> {
    let groups = [0, 1, 2].map(|axis| packet.grid_size[axis].div_ceil(u32::from(packet.group_size[axis]).max(1)));
    [&[0; GRID_INFO_COUNT][..], &groups.into_iter().fold(1, u32::wrapping_mul).to_le_bytes()].concat()
}
