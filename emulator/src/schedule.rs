//! Runs a launch's workgroups a slice at a time, on one thread or on several.

use crate::code::Device;
use crate::group::{Grid, Tally, Turn, Watcher, Workgroup};
use crate::kernel::Failure;
use crate::memory::Windows;
use crate::probe::{self, Wait};
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

/// In instructions for each thread. Most launches end in the first, which is not worth starting threads for.
const FIRST_SLICE: u64 = 1 << 16;
const LONGEST_SLICE: u64 = 1 << 23;
/// What a workgroup's turn counts as at the least, so that waiting uses a slice up too.
const LEAST_TURN: u64 = 256;
const SPARE_GROUPS: usize = 4;

/// Where a launch stands after a slice.
#[derive(Clone, Copy, Debug)]
pub enum Progress {
    Done,
    Busy,
    /// A wave asks for the host.
    Interrupted,
    /// Nothing in it can go on until something else changes memory.
    Stuck(Wait),
}

/// What one thread keeps from launch to launch.
#[derive(Default)]
pub struct Core<N> {
    pub windows: Windows,
    spare: Vec<Workgroup<N>>,
}

pub struct Schedule<N> {
    pub grid: Arc<Grid>,
    pub tally: Tally,
    started: AtomicU64,
    resident: VecDeque<Workgroup<N>>,
    slice: u64,
    /// Those that are resident cannot go on.
    needs_more: bool,
}

/// What the threads share during one slice.
struct Slice<'a> {
    grid: &'a Grid,
    device: &'a dyn Device,
    instructions: u64,
    needs_more: bool,
    started: &'a AtomicU64,
    /// How many more workgroups can be resident.
    room: AtomicU64,
    is_over: AtomicBool,
    is_interrupted: AtomicBool,
}

impl<N: Default + Send> Schedule<N> {
    pub fn new(grid: Grid) -> Self {
        let (tally, started, resident) = Default::default();
        Self { grid: grid.into(), tally, started, resident, slice: FIRST_SLICE, needs_more: false }
    }

    /// There is a thread for each watcher.
    pub fn advance(
        &mut self,
        cores: &mut [Core<N>],
        watchers: &mut [impl Watcher<N>],
        device: &dyn Device,
    ) -> Result<Progress, Failure> {
        let (kernel, ended_before) = (&self.grid.kernel, self.tally.ended_groups);
        let threads =
            if self.slice == FIRST_SLICE { 1 } else { (kernel.group_count - ended_before).min(watchers.len() as u64) }
                as usize;
        let slice = Slice {
            grid: &self.grid,
            device,
            instructions: self.slice,
            needs_more: std::mem::take(&mut self.needs_more),
            started: &self.started,
            room: (kernel.capacity - self.resident.len() as u64).into(),
            is_over: false.into(),
            is_interrupted: false.into(),
        };
        let (own_core, cores) = cores.split_first_mut().expect("there is a core");
        let (own_watcher, watchers) = watchers.split_first_mut().expect("there is a watcher");
        let outcomes = std::thread::scope(|scope| {
            let (each, slice) = (self.resident.len() / threads.max(1), &slice);
            let others = cores.iter_mut().zip(watchers).take(threads.saturating_sub(1)).map(|(core, watcher)| {
                let share = self.resident.split_off(self.resident.len() - each);
                scope.spawn(move || slice.run(core, watcher, share))
            });
            let others: Vec<_> = others.collect();
            let own = slice.run(own_core, own_watcher, std::mem::take(&mut self.resident));
            Vec::from_iter([own].into_iter().chain(others.into_iter().map(|it| it.join().expect("no wave panics"))))
        });
        for outcome in outcomes {
            let (tally, resident) = outcome?;
            self.tally.instructions += tally.instructions;
            self.tally.ended_groups += tally.ended_groups;
            self.tally.waits += tally.waits;
            self.tally.inexact = self.tally.inexact.or(tally.inexact);
            self.resident.extend(resident);
        }
        if self.tally.ended_groups == kernel.group_count {
            own_core.spare.truncate(SPARE_GROUPS);
            return Ok(Progress::Done);
        } else if slice.is_interrupted.into_inner() {
            return Ok(Progress::Interrupted);
        }
        self.slice = (4 * self.slice).min(LONGEST_SLICE);
        let may_be_stuck = self.tally.ended_groups == ended_before;
        let Some(wait) = may_be_stuck.then(|| self.stuck(&mut own_core.windows, device)).flatten() else {
            return Ok(Progress::Busy);
        };
        self.slice = FIRST_SLICE;
        self.needs_more =
            self.started.load(Relaxed) < kernel.group_count && (self.resident.len() as u64) < kernel.capacity;
        Ok(if self.needs_more { Progress::Busy } else { Progress::Stuck(wait) })
    }

    pub fn stuck(&self, windows: &mut Windows, device: &dyn Device) -> Option<Wait> {
        let waits = self
            .resident
            .iter()
            .map(|group| Some((group.number, windows.open(device, |port| probe::stuck(group, &self.grid, port))?)));
        let waits: Vec<_> = waits.collect::<Option<_>>()?;
        waits.into_iter().min_by_key(|(number, wait)| (wait.word.is_none(), *number)).map(|(_, wait)| wait)
    }
}

impl Slice<'_> {
    /// Workgroups run one after the other. Those that wait may be waiting for later ones, so more are then started
    /// beside them, up to what the device holds.
    fn run<N: Default>(
        &self,
        core: &mut Core<N>,
        watcher: &mut impl Watcher<N>,
        mut resident: VecDeque<Workgroup<N>>,
    ) -> Result<(Tally, VecDeque<Workgroup<N>>), Failure> {
        // An ended workgroup leaves its room to this thread's next, which spares the threads a shared count.
        let (mut tally, mut spent, mut own_room) = (Tally::default(), 0, 0);
        let mut waiting = if self.needs_more { resident.len() } else { 0 };
        while !self.is_over.load(Relaxed) {
            if waiting >= resident.len() {
                waiting = 0;
                let count = resident.len().max(1);
                resident.extend(std::iter::from_fn(|| self.start(core, watcher, &mut own_room)).take(count));
            }
            let Some(group) = resident.front_mut() else { break };
            let before = tally.instructions;
            let turn = core
                .windows
                .open(self.device, |port| group.take_turn((self.grid, self.device), watcher, port, &mut tally));
            spent += (tally.instructions - before).max(LEAST_TURN);
            if spent >= self.instructions || matches!(turn, Err(_) | Ok(Turn::Interrupted)) {
                self.is_over.store(true, Relaxed);
            }
            waiting = if matches!(turn, Ok(Turn::Waiting)) { waiting + 1 } else { 0 };
            tally.waits += u64::from(waiting > 0);
            match turn? {
                Turn::Ended => {
                    core.spare.extend(resident.pop_front());
                    tally.ended_groups += 1;
                    own_room += 1;
                }
                Turn::Interrupted => self.is_interrupted.store(true, Relaxed),
                Turn::Busy | Turn::Waiting => resident.rotate_left(1),
            }
        }
        Ok((tally, resident))
    }

    fn start<N: Default>(
        &self,
        core: &mut Core<N>,
        watcher: &mut impl Watcher<N>,
        own_room: &mut u64,
    ) -> Option<Workgroup<N>> {
        match own_room.checked_sub(1) {
            Some(left) => *own_room = left,
            None => _ = self.room.fetch_update(Relaxed, Relaxed, |room| room.checked_sub(1)).ok()?,
        }
        let number = self
            .started
            .fetch_update(Relaxed, Relaxed, |next| (next < self.grid.kernel.group_count).then(|| next + 1))
            .ok()?;
        let mut group = core.spare.pop().unwrap_or_default();
        group.start(self.grid, number);
        watcher.started(&mut group);
        Some(group)
    }
}
