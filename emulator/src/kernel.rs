//! A launch, and the state in which each of its waves starts.

use crate::bits::{bit, field, joined};
use crate::code::{Code, Device};
use crate::isa::operand::EXEC;
use crate::isa::wave::{LANES, Shape, Wave};
use crate::memory::{Fault, Port, Windows};
use crate::target::Target;
use std::sync::Arc;

pub const LDS_BYTES: u32 = 64 << 10;
pub const WAVES_PER_COMPUTE_UNIT: u32 = 32;
/// The most that hardware gives a lane, and the most for all the waves that run at once here.
const MAX_SCRATCH_BYTES: u32 = 256 << 10;
const MAX_ALL_SCRATCH_BYTES: u64 = 1 << 30;
/// A kernel that has arguments preloaded starts with code that loads them where the firmware cannot.
const PRELOAD_PROLOGUE: u64 = 256;

/// A dispatch packet, which kernels may read.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Packet {
    /// With the number of dimensions in its high half.
    pub header: u32,
    pub group_size: [u16; 3],
    pub reserved: u16,
    /// In threads.
    pub grid_size: [u32; 3],
    pub scratch_bytes: u32,
    pub lds_bytes: u32,
    /// The address of its descriptor.
    pub kernel: u64,
    pub arguments: u64,
}

impl Packet {
    /// As it lies in memory.
    pub fn bytes(&self) -> Vec<u8> {
        let [x, y, z] = self.group_size.map(u32::from);
        let words = [[self.header, x | y << 16, z], self.grid_size]
            .concat()
            .into_iter()
            .chain([self.scratch_bytes, self.lds_bytes]);
        words
            .flat_map(u32::to_le_bytes)
            .chain([self.kernel, self.arguments].into_iter().flat_map(u64::to_le_bytes))
            .collect()
    }
}

#[derive(Clone, Copy, Default)]
pub struct Launch {
    pub packet: Packet,
    pub packet_address: u64,
    pub packet_index: u64,
    pub queue_address: u64,
    /// They bound how many workgroups run at once.
    pub compute_units: u32,
}

/// One thread, at one instruction.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Place {
    pub group: [u32; 3],
    pub thread: [u32; 3],
    pub pc: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    Fault(Fault),
    Trap,
    /// It left its LDS or its scratch memory.
    Aperture,
    /// It asks for more than a compute unit has, or its code is entered in too many places.
    TooLarge,
    /// The instruction, or this use of it, is not modelled.
    Unmodelled,
}

#[derive(Clone, Copy, Debug)]
pub struct Failure {
    pub cause: Cause,
    /// `None` if no wave had started.
    pub place: Option<Place>,
}

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Self {
        Self { cause: Cause::Fault(fault), place: None }
    }
}

pub struct KernelDescriptor {
    pub lds_bytes: u32,
    pub scratch_bytes: u32,
    pub argument_bytes: u32,
    entry_offset: u64,
    resources: [u32; 3],
    /// With the preloaded arguments in its high half.
    properties: u32,
}

impl KernelDescriptor {
    pub fn new(bytes: &[u8; 64]) -> Self {
        let word = |index: usize| u32::from_le_bytes(bytes.as_chunks().0[index]);
        Self {
            lds_bytes: word(0),
            scratch_bytes: word(1),
            argument_bytes: word(2),
            entry_offset: joined(word(5), word(4)),
            resources: [word(12), word(13), word(11)],
            properties: word(14),
        }
    }

    pub fn has_dynamic_stack(&self) -> bool {
        bit(self.properties, 11)
    }

    fn shape(&self, target: Target) -> Shape {
        let (is_cdna, granules) = (target.is_cdna(), field(self.resources[0], 0, 6) as u16 + 1);
        let halves = if is_cdna || !bit(self.properties, 10) { 2 } else { 1 };
        let all = granules * if is_cdna || halves == 1 { 8 } else { 4 };
        let vectors = if is_cdna { 4 * (field(self.resources[2], 0, 6) as u16 + 1) } else { 256 }.min(all);
        Shape { halves, is_cdna, rows: [vectors, if is_cdna { (all - vectors).min(256) } else { 0 }] }
    }

    /// The scalar registers that every wave of a launch starts with.
    fn user_registers(&self, launch: &Launch, target: Target, port: &mut Port) -> Result<Vec<u32>, Fault> {
        const SWIZZLED_BY_LANE: [u32; 4] = [0, 1 << 31, u32::MAX, 1 << 23];
        let Packet { arguments, scratch_bytes, .. } = launch.packet;
        let mut registers = Vec::from(if bit(self.properties, 0) { &SWIZZLED_BY_LANE[..] } else { &[] });
        // Each wave's scratch memory starts at 0 here.
        let pairs = [launch.packet_address, launch.queue_address, arguments, launch.packet_index, 0];
        for (_, value) in (1..).zip(pairs).filter(|&(index, _)| bit(self.properties, index)) {
            registers.extend([value as u32, (value >> 32) as u32]);
        }
        registers.extend(bit(self.properties, 6).then_some(scratch_bytes));
        if target.is_cdna() {
            let mut preloaded = vec![[0; 4]; field(self.properties, 16, 7) as usize];
            port.read(arguments.wrapping_add(4 * u64::from(self.properties >> 23)), preloaded.as_flattened_mut())?;
            registers.extend(preloaded.into_iter().map(u32::from_le_bytes));
        }
        // The count is often larger than what is in use.
        registers.resize(field(self.resources[1], 1, 5) as usize, 0);
        Ok(registers)
    }
}

/// A launch that is ready to run.
pub struct Kernel {
    pub packet: Packet,
    pub code: Arc<Code>,
    pub entry: u64,
    pub shape: Shape,
    pub user_registers: Vec<u32>,
    resources: [u32; 3],
    groups: [u32; 3],
    pub group_count: u64,
    /// How many workgroups can run at once.
    pub capacity: u64,
}

impl Kernel {
    pub fn prepare(launch: &Launch, device: &dyn Device, windows: &mut Windows) -> Result<Self, Failure> {
        let packet @ Packet { group_size, grid_size, lds_bytes, scratch_bytes, .. } = launch.packet;
        let too_large = Failure { cause: Cause::TooLarge, place: None };
        let threads: u64 = group_size.iter().map(|&size| u64::from(size)).product();
        if !(1..=1024).contains(&threads) || lds_bytes > LDS_BYTES || scratch_bytes > MAX_SCRATCH_BYTES {
            return Err(too_large);
        }
        let mut bytes = [0; 64];
        windows.open(device, |port| port.read(packet.kernel, &mut bytes))?;
        let descriptor = KernelDescriptor::new(&bytes);
        let entry = packet.kernel.wrapping_add(descriptor.entry_offset);
        let code = device.code_at(entry).ok_or(Fault { address: entry, is_read_only: false })?;
        let user_registers = windows.open(device, |port| descriptor.user_registers(launch, code.target, port))?;
        let (shape, is_preloaded) = (descriptor.shape(code.target), field(descriptor.properties, 16, 7) > 0);
        let groups = [0, 1, 2].map(|axis| grid_size[axis].div_ceil(group_size[axis].into()));
        let group_count = groups.iter().try_fold(1u64, |all, &count| all.checked_mul(count.into())).ok_or(too_large)?;
        let waves = threads.div_ceil(shape.lanes() as u64);
        let by_scratch = MAX_ALL_SCRATCH_BYTES / (u64::from(scratch_bytes) * waves * shape.lanes() as u64).max(1);
        let capacity = (u64::from(launch.compute_units * WAVES_PER_COMPUTE_UNIT) / waves).clamp(1, by_scratch);
        let entry = entry + if is_preloaded && shape.is_cdna { PRELOAD_PROLOGUE } else { 0 };
        let resources = descriptor.resources;
        Ok(Self { packet, code, entry, shape, user_registers, resources, groups, group_count, capacity })
    }

    /// A workgroup's position, and its size: the last one on an axis may be smaller.
    pub fn group(&self, number: u64) -> [[u32; 3]; 2] {
        let [width, height, _] = self.groups.map(u64::from);
        let id = [number % width, number / width % height, number / width / height].map(|it| it as u32);
        let Packet { group_size, grid_size, .. } = self.packet;
        [
            id,
            [0, 1, 2]
                .map(|axis| (grid_size[axis] - id[axis] * u32::from(group_size[axis])).min(group_size[axis].into())),
        ]
    }

    pub fn place(&self, group: u64, wave: usize, lane: usize, pc: u64) -> Place {
        let ([group, [width, height, _]], flat) = (self.group(group), (wave * self.shape.lanes() + lane) as u32);
        Place { group, thread: [flat % width, flat / width % height, flat / width / height], pc }
    }

    /// The packed ids of the threads of a workgroup of this size, x fastest.
    pub fn thread_ids(&self, [width, height, depth]: [u32; 3]) -> Vec<u32> {
        let axes = (1 << (10 * (field(self.resources[1], 11, 2).min(2) + 1))) - 1;
        let rows = (0..depth).flat_map(|z| (0..height).map(move |y| y << 10 | z << 20));
        rows.flat_map(|row| (0..width).map(move |x| (row | x) & axes)).collect()
    }

    /// It is wave `index` of `count`, and runs these threads. Its other registers stay as they are.
    pub fn start(&self, wave: &mut Wave, id: [u32; 3], (index, count): (usize, usize), threads: &[u32]) {
        let [modes, enabled, _] = self.resources;
        (wave.pc, wave.shape) = (self.entry, self.shape);
        wave.mode = field(modes, 12, 8) | field(modes, 21, 1) << 8 | field(modes, 23, 1) << 9;
        wave.write([EXEC, EXEC + 1], u64::MAX >> (64 - threads.len()));
        let group_info =
            u32::from(index == 0) << 31 | (index as u32) << if self.shape.is_cdna { 6 } else { 20 } | count as u32;
        let mut next = self.user_registers.len();
        wave.scalars[..next].copy_from_slice(&self.user_registers);
        // The last is where the wave's scratch memory starts.
        for (enabling_bit, value) in [(7, id[0]), (8, id[1]), (9, id[2]), (10, group_info), (0, 0)] {
            if bit(enabled, enabling_bit) {
                wave.scalars[next] = value;
                next += 1;
            }
        }
        for (half, ids) in threads.chunks(LANES).enumerate() {
            wave.bank_mut(half)[0][..ids.len()].copy_from_slice(ids);
        }
    }
}
