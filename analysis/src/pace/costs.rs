//! Adds up the time that each habit costs at each place. Time counts only once, and only where a GPU could have been
//! computing instead. The exception is a blocked copy, for which it is the time that other work was held up.

use super::places::PlaceId;
use super::queueing::{Form, OVERHEAD_NS, Stall, Stalled};
use super::shares::Activity;
use super::sweep::Ran;
use rustc_hash::FxHashMap;

const SHORT_KERNEL_NS: u64 = 100_000;
/// One delay among small copies that otherwise follow each other at once counts as theirs, up to this.
const HICCUP_NS: u64 = 5_000_000;
/// A place recurs closely if no more kernels lie between its calls.
const CLOSE_KERNELS: u64 = 4;
/// A call is costly if it cost one part in so many of the time since its place's last.
const COSTLY_PARTS: u64 = 40;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Habit {
    BlockedCopies,
    Waits,
    SmallCopies,
    Launches,
    Allocations,
    Frees,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Cost {
    pub ns: u64,
    pub bytes: u64,
    /// How many calls there were.
    pub calls: u64,
    /// How often they held work up, and how many of those times came closely after the last, or were costly.
    pub times: u64,
    pub close: u64,
    pub costly: u64,
}

impl Cost {
    pub fn plus(self, other: &Self) -> Self {
        Self {
            ns: self.ns.saturating_add(other.ns),
            bytes: self.bytes.saturating_add(other.bytes),
            calls: self.calls + other.calls,
            times: self.times + other.times,
            close: self.close + other.close,
            costly: self.costly + other.costly,
        }
    }
}

#[derive(Clone, Copy, Default)]
struct Tally {
    cost: Cost,
    /// The kernels and the steady time at its last time.
    last: Option<(u64, u64)>,
}

#[derive(Clone, Default)]
pub struct Costs {
    /// The time of the work that had run before, and of the gaps before that work.
    pub steady_ns: u64,
    tallies: FxHashMap<(Habit, PlaceId), Tally>,
    kernels: u64,
    /// How many had run at the last wait.
    awaited_kernels: u64,
    /// The time since the last kernel.
    between_ns: u64,
    /// The duration of the last work, if that was a kernel.
    last_kernel_ns: Option<u64>,
    /// The place of the last work, if that was a small copy which followed at once.
    burst: Option<PlaceId>,
    /// The last work, if it was a small read-back after a kernel. That is part of a wait, if one follows.
    read_back: Option<(PlaceId, u64, u32)>,
}

impl Costs {
    pub fn iter(&self) -> impl Iterator<Item = (Habit, PlaceId, &Cost)> {
        self.tallies.iter().map(|(&(habit, place), tally)| (habit, place, &tally.cost))
    }

    /// Until the run `is_steady`, work counts the first time too: there may never be a second.
    #[inline]
    pub(super) fn add(&mut self, ran: &Ran, is_steady: bool) {
        let piece = ran.piece;
        let is_kernel = piece.activity != Activity::Copying;
        if piece.is_repeat || !is_steady {
            let own_ns = piece.time.end.saturating_sub(piece.time.start.max(ran.busy.until_ns()));
            self.charge_for(ran, if piece.is_repeat { ran.gap_ns } else { 0 }, own_ns);
        }
        self.kernels += u64::from(is_kernel);
        self.last_kernel_ns = is_kernel.then(|| piece.time.end - piece.time.start);
        self.between_ns = if is_kernel { 0 } else { self.between_ns };
    }

    #[inline]
    fn charge_for(&mut self, ran: &Ran, mut gap_ns: u64, own_ns: u64) {
        let piece = ran.piece;
        self.steady_ns = self.steady_ns.saturating_add(gap_ns + own_ns);
        self.between_ns = self.between_ns.saturating_add(gap_ns);
        let (is_prompt, stalls) =
            (piece.turnaround_ns <= OVERHEAD_NS, piece.before.as_ref().map_or(&[][..], |it| &it.stalls));
        if !stalls.is_empty() {
            self.charge_stalls(stalls, &mut gap_ns, is_prompt);
        }
        self.between_ns = self.between_ns.saturating_add(own_ns);
        if let Some((place, ns, bytes)) = self.read_back.take() {
            self.charge(Habit::SmallCopies, place, ns, 1).bytes += u64::from(bytes);
        }
        let (burst, follows_short_kernel) =
            (self.burst.take(), self.last_kernel_ns.is_some_and(|ns| ns <= SHORT_KERNEL_NS));
        match piece.form {
            Form::SmallCopy { to_host, bytes } => {
                let ns = own_ns + if is_prompt || burst == Some(piece.place) { gap_ns.min(HICCUP_NS) } else { 0 };
                self.burst = is_prompt.then_some(piece.place);
                match to_host && self.last_kernel_ns.is_some() {
                    true => self.read_back = Some((piece.place, ns, bytes)),
                    false => self.charge(Habit::SmallCopies, piece.place, ns, 1).bytes += u64::from(bytes),
                }
            }
            Form::Kernel if gap_ns > 0 && is_prompt && stalls.is_empty() && follows_short_kernel => {
                self.charge(Habit::Launches, piece.place, gap_ns.min(OVERHEAD_NS), 1);
            }
            _ => {}
        }
    }

    /// Takes their parts out of the gap.
    fn charge_stalls(&mut self, stalls: &[Stalled], gap_ns: &mut u64, is_prompt: bool) {
        let mut take = |most_ns: u64| {
            let ns = most_ns.min(*gap_ns);
            *gap_ns -= ns;
            ns
        };
        for &Stalled { stall, place, ns, count } in stalls {
            match stall {
                Stall::Allocation => self.charge(Habit::Allocations, place, take(ns), count),
                Stall::Free => self.charge(Habit::Frees, place, take(ns), count),
                Stall::BlockedCopy { held_up_more } => {
                    let ns = if held_up_more { ns } else { ns.min(self.between_ns) };
                    self.charge(Habit::BlockedCopies, place, ns, count)
                }
                Stall::Wait | Stall::Upload => continue,
            };
        }
        let Some(wait) = stalls.iter().find(|it| matches!(it.stall, Stall::Wait | Stall::Upload)) else { return };
        // A gap that is far longer than the wait, or in which the program did work of its own, is not the wait's doing.
        let most_ns = if is_prompt { wait.ns.saturating_mul(3) } else { 0 };
        let has_computed = std::mem::replace(&mut self.awaited_kernels, self.kernels) < self.kernels;
        if wait.stall == Stall::Upload {
            self.tallies.entry((Habit::SmallCopies, wait.place)).or_default().cost.ns += take(most_ns);
        } else if has_computed {
            let read_back_ns = self.read_back.take().map_or(0, |(_, ns, _)| ns);
            self.charge(Habit::Waits, wait.place, take(most_ns) + read_back_ns, 1);
        }
    }

    fn charge(&mut self, habit: Habit, place: PlaceId, ns: u64, calls: u64) -> &mut Cost {
        let tally = self.tallies.entry((habit, place)).or_default();
        let last = tally.last.replace((self.kernels, self.steady_ns));
        let close = last.is_none_or(|(kernels, _)| self.kernels - kernels <= CLOSE_KERNELS).into();
        let costly = last.is_none_or(|(_, steady_ns)| ns >= (self.steady_ns - steady_ns) / COSTLY_PARTS).into();
        tally.cost = tally.cost.plus(&Cost { ns, bytes: 0, calls, times: 1, close, costly });
        &mut tally.cost
    }
}
