//! Runs one kernel: starts its workgroups, and takes turns among their waves.

use crate::code::Code;
use crate::isa::{LANES, Stop, Wave};
use crate::memory::{self, Devices, Fault, backing::garbage, page_table};
use crate::{clock, settings::SETTINGS};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

pub const LDS_BYTES: usize = 64 << 10;
pub const WAVES_PER_COMPUTE_UNIT: u32 = 32;
/// The hardware hands out LDS and a lane's scratch memory in these steps.
const LDS_STEP: usize = 512;
const SCRATCH_STEP: usize = 8;
/// Instructions that a wave runs before the next one gets its turn, and a workgroup likewise.
const WAVE_TURN: u64 = 4096;
const GROUP_TURN: u64 = 1 << 18;

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Packet {
    header: u32,
    group_size: [u16; 3],
    grid_size: [u32; 3],
    scratch_bytes: u32,
    lds_bytes: u32,
    kernel: u64,
    arguments: u64,
}

pub struct Launch<'a> {
    pub packet: Packet,
    pub packet_address: u64,
    pub packet_index: u64,
    pub queue_address: u64,
    pub queue_id: u64,
    pub device: usize,
    pub cancelled: &'a AtomicBool,
}

pub enum Failure {
    Fault(Fault),
    Trap,
    Aperture,
    TooLarge,
    Cancelled,
}

pub struct KernelDescriptor {
    pub lds_bytes: u32,
    pub scratch_bytes: u32,
    pub argument_bytes: u32,
    entry: u64,
    resources: [u32; 2],
    properties: u32,
}

impl KernelDescriptor {
    pub fn read(address: u64) -> Result<Self, Fault> {
        let mut bytes = [0; 64];
        let _pinned = page_table::pin();
        memory::read(Devices::ALL, address, &mut bytes)?;
        let word = |index: usize| u32::from_le_bytes(bytes.as_chunks().0[index]);
        Ok(Self {
            lds_bytes: word(0),
            scratch_bytes: word(1),
            argument_bytes: word(2),
            entry: address.wrapping_add(u64::from_le_bytes(bytes.as_chunks().0[2])),
            resources: [word(12), word(13)],
            properties: word(14),
        })
    }

    pub fn has_dynamic_stack(&self) -> bool {
        self.properties >> 11 & 1 == 1
    }

    fn is_wave32(&self) -> bool {
        self.properties >> 10 & 1 == 1
    }

    /// The scalar registers that every wave of a launch starts with.
    fn user_registers(&self, launch: &Launch) -> Vec<u32> {
        let Packet { arguments, scratch_bytes, .. } = launch.packet;
        let optional = [
            (4, 0), // the scratch descriptor and, below, the scratch base: gfx11 has no use for either
            (2, launch.packet_address),
            (2, launch.queue_address),
            (2, arguments),
            (2, launch.packet_index),
            (2, 0),
            (1, scratch_bytes.into()),
        ];
        let mut registers = Vec::new();
        for (bit, (count, value)) in optional.into_iter().enumerate() {
            if self.properties >> bit & 1 == 1 {
                registers.extend(&[value as u32, (value >> 32) as u32, 0, 0][..count]);
            }
        }
        // The count is often larger than what is in use.
        registers.resize((self.resources[1] >> 1 & 31) as usize, 0);
        registers
    }
}

#[derive(PartialEq)]
enum State {
    Running,
    AtBarrier,
    Ended,
}

#[derive(Default)]
struct Workgroup {
    waves: Vec<(Box<Wave>, State)>,
    lds: Vec<u8>,
}

/// Keeps ended workgroups for the next ones, which so find stale registers and LDS, as on hardware.
#[derive(Default)]
pub struct Machine {
    spare: Vec<Workgroup>,
}

struct Run<'a> {
    launch: &'a Launch<'a>,
    kernel: KernelDescriptor,
    user_registers: Vec<u32>,
    code: Arc<Code>,
    instructions: u64,
}

#[derive(PartialEq)]
enum Turn {
    Ended,
    Busy,
    Asleep,
}

fn code_at(address: u64) -> Result<Arc<Code>, Failure> {
    Code::at(address).ok_or(Failure::Fault(Fault { address, read_only: false }))
}

/// Every position in a box, x fastest.
fn positions([width, height, depth]: [u32; 3]) -> impl Iterator<Item = [u32; 3]> {
    (0..depth).flat_map(move |z| (0..height).flat_map(move |y| (0..width).map(move |x| [x, y, z])))
}

fn resize_with_garbage(bytes: &mut Vec<u8>, size: usize) {
    bytes.truncate(size);
    if bytes.len() < size {
        bytes.extend(garbage().flat_map(u64::to_le_bytes).take(size - bytes.len()));
    }
}

impl Machine {
    pub fn run(&mut self, launch: &Launch) -> Result<(), Failure> {
        let Packet { group_size, grid_size, lds_bytes, kernel: descriptor, .. } = launch.packet;
        let threads: u64 = group_size.iter().map(|&size| u64::from(size)).product();
        if !(1..=1024).contains(&threads) || lds_bytes as usize > LDS_BYTES {
            return Err(Failure::TooLarge);
        }
        let kernel = KernelDescriptor::read(descriptor).map_err(Failure::Fault)?;
        let code = code_at(kernel.entry)?;
        if !kernel.is_wave32() {
            code.stop_at(kernel.entry, "wave64 is not modelled");
        }
        let started = SETTINGS.log.then(clock::thread_cpu_time);
        let user_registers = kernel.user_registers(launch);
        let mut run = Run { launch, kernel, user_registers, code: code.clone(), instructions: 0 };
        let capacity = SETTINGS.compute_units * WAVES_PER_COMPUTE_UNIT / threads.div_ceil(LANES as u64) as u32;
        let groups = positions([0, 1, 2].map(|axis| grid_size[axis].div_ceil(group_size[axis].into())));
        let outcome = self.schedule(&mut run, groups, capacity as usize);
        if let Some(started) = started {
            let (name, nanoseconds) = (code.kernel_name(descriptor), (clock::thread_cpu_time() - started).as_nanos());
            let (queue, count) = (launch.queue_id, run.instructions);
            eprintln!("softgpu: queue {queue} ran {count} instructions in {nanoseconds} ns: {name}");
        }
        outcome
    }

    /// Workgroups run one after the other while they end quickly. Those that do not may be waiting for later ones,
    /// so more are then started beside them, up to what the device holds.
    fn schedule(
        &mut self,
        run: &mut Run,
        mut groups: impl Iterator<Item = [u32; 3]>,
        capacity: usize,
    ) -> Result<(), Failure> {
        let (mut resident, mut unfinished) = (Vec::new(), Vec::new());
        let mut idle_rounds = 0;
        loop {
            for id in groups.by_ref().take(resident.len().max(1).min(capacity - resident.len())) {
                resident.push(run.start(self.spare.pop().unwrap_or_default(), id));
            }
            if resident.is_empty() {
                self.spare.truncate(4);
                return Ok(());
            }
            idle_rounds += 1;
            for mut group in resident.drain(..) {
                let turn = run.take_turn(&mut group)?;
                if turn != Turn::Asleep {
                    idle_rounds = 0;
                }
                if turn == Turn::Ended { &mut self.spare } else { &mut unfinished }.push(group);
            }
            std::mem::swap(&mut resident, &mut unfinished);
            // A kernel that waits for the host should leave it the processor.
            if idle_rounds > 100 {
                std::thread::sleep(Duration::from_micros(20));
            }
        }
    }
}

impl Run<'_> {
    fn start(&self, mut group: Workgroup, id: [u32; 3]) -> Workgroup {
        let Packet { group_size, grid_size, lds_bytes, scratch_bytes, .. } = self.launch.packet;
        let [modes, enabled] = self.kernel.resources;
        // The last workgroup on an axis may be smaller.
        let size = [0, 1, 2]
            .map(|axis| (grid_size[axis] - id[axis] * u32::from(group_size[axis])).min(group_size[axis].into()));
        let threads = size.iter().product::<u32>() as usize;
        let wave_count = threads.div_ceil(LANES);
        let mut thread_ids = positions(size).map(|[x, y, z]| x | y << 10 | z << 20);
        let enabled_axes = (1 << (10 * ((enabled >> 11 & 3).min(2) + 1))) - 1;
        resize_with_garbage(&mut group.lds, (lds_bytes as usize).next_multiple_of(LDS_STEP));
        group.waves.resize_with(wave_count, || (Wave::new(), State::Ended));
        for (index, (wave, state)) in group.waves.iter_mut().enumerate() {
            *state = State::Running;
            wave.pc = self.kernel.entry;
            wave.device = Devices::one(self.launch.device);
            wave.mode = modes >> 12 & 0xff | (modes >> 21 & 1) << 8 | (modes >> 23 & 1) << 9;
            wave.set_exec(u32::MAX >> (LANES - (threads - index * LANES).min(LANES)));
            resize_with_garbage(&mut wave.scratch, (scratch_bytes as usize).next_multiple_of(SCRATCH_STEP) * LANES);
            let group_info = u32::from(index == 0) << 31 | (index as u32) << 20 | wave_count as u32;
            let system = id.into_iter().chain([group_info]).zip(7..).filter(|(_, bit)| enabled >> bit & 1 == 1);
            let initial = self.user_registers.iter().copied().chain(system.map(|(value, _)| value));
            wave.scalars.iter_mut().zip(initial).for_each(|(register, value)| *register = value);
            wave.vectors[0].iter_mut().zip(&mut thread_ids).for_each(|(lane, id)| *lane = id & enabled_axes);
        }
        group
    }

    fn take_turn(&mut self, group: &mut Workgroup) -> Result<Turn, Failure> {
        let limit = self.instructions + GROUP_TURN;
        while self.instructions < limit {
            if self.launch.cancelled.load(Relaxed) {
                return Err(Failure::Cancelled);
            }
            let mut all_slept = true;
            for (wave, state) in group.waves.iter_mut().filter(|(_, state)| *state == State::Running) {
                std::mem::swap(&mut wave.lds, &mut group.lds);
                let stop = self.run_wave(wave)?;
                std::mem::swap(&mut wave.lds, &mut group.lds);
                all_slept &= matches!(stop, Some(Stop::Sleep));
                match stop {
                    None | Some(Stop::Sleep) => {}
                    Some(Stop::End) => *state = State::Ended,
                    Some(Stop::Barrier) => *state = State::AtBarrier,
                    Some(Stop::Interrupt) => crate::hsa::signals::interrupt(),
                    Some(Stop::Fault(fault)) => return Err(Failure::Fault(fault)),
                    Some(Stop::Trap) => return Err(Failure::Trap),
                    Some(Stop::Aperture) => return Err(Failure::Aperture),
                    Some(Stop::Unmodelled) => unreachable!("run_wave has ended the process"),
                }
            }
            if group.waves.iter().all(|(_, state)| *state == State::Ended) {
                return Ok(Turn::Ended);
            }
            if group.waves.iter().all(|(_, state)| *state != State::Running) {
                let waiting = group.waves.iter_mut().filter(|(_, state)| *state == State::AtBarrier);
                waiting.for_each(|(_, state)| *state = State::Running);
            } else if all_slept {
                return Ok(Turn::Asleep);
            }
        }
        Ok(Turn::Busy)
    }

    /// Gives a wave its turn. None means that it used all of it.
    fn run_wave(&mut self, wave: &mut Wave) -> Result<Option<Stop>, Failure> {
        let _pinned = page_table::pin();
        let limit = self.instructions + WAVE_TURN;
        while self.instructions < limit {
            let mut address = wave.pc;
            let Some(instructions) = self.code.instructions(address) else {
                self.code = code_at(address)?;
                continue;
            };
            for instruction in instructions {
                let next = address + 4 * u64::from(instruction.words);
                wave.pc = next;
                self.instructions += 1;
                match wave.execute(instruction) {
                    Ok(()) if wave.pc == next => address = next,
                    Ok(()) => break,
                    Err(Stop::Unmodelled) => {
                        self.code.stop_at(address, "instruction used in a way that is not modelled")
                    }
                    Err(stop) => return Ok(Some(stop)),
                }
            }
        }
        Ok(None)
    }
}
