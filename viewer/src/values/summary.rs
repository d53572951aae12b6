//! What a buffer's values add up to before and after a launch, in memory that does not grow with the buffer.

use super::array::{Array, Value};
use crate::index::Progress;
use std::io;
use std::ops::{ControlFlow, Range};

const BINS: usize = 1024;
/// The most rows and columns of a map, which is more than a terminal shows.
const MAP_SIDES: [u64; 2] = [128, 256];

/// Stands for some elements in a map. The later kinds hide the earlier, so that no NaN goes unseen.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Patch {
    #[default]
    Empty,
    Unwritten,
    /// The one of the greatest magnitude.
    Number(f64),
    Infinite,
    Nan,
}

impl Patch {
    fn of(number: f64) -> Self {
        match number {
            _ if number.is_finite() => Self::Number(number),
            _ if number.is_nan() => Self::Nan,
            _ => Self::Infinite,
        }
    }

    #[inline]
    fn or(self, other: Self) -> Self {
        let weight = |patch| match patch {
            Self::Empty => (0, 0.0),
            Self::Unwritten => (1, 0.0),
            Self::Number(number) => (2, f64::abs(number)),
            Self::Infinite => (3, 0.0),
            Self::Nan => (4, 0.0),
        };
        if weight(other) > weight(self) { other } else { self }
    }
}

/// The share of `len` things that falls to one of so many parts, which is never empty.
pub fn share(part: usize, parts: usize, len: usize) -> Range<usize> {
    let start = part * len / parts;
    start..((part + 1) * len / parts).max(start + 1)
}

#[derive(Clone, Debug)]
pub struct Map {
    /// Rows and columns.
    pub sides: [usize; 2],
    patches: Vec<Patch>,
}

impl Map {
    /// What one cell shows of it, in a picture of so many rows and columns.
    pub fn patch(&self, [row, column]: [usize; 2], [rows, columns]: [usize; 2]) -> Patch {
        let own = |row: usize| &self.patches[row * self.sides[1]..][share(column, columns, self.sides[1])];
        share(row, rows, self.sides[0]).flat_map(own).fold(Patch::Empty, |all, patch| all.or(*patch))
    }
}

/// Of one side. NaNs, infinities and what nothing wrote are counted, and left out of the rest.
#[derive(Clone, Debug)]
pub struct Statistics {
    pub finite: u64,
    pub least: f64,
    pub greatest: f64,
    pub mean: f64,
    pub nans: u64,
    pub infinities: u64,
    pub zeros: u64,
    pub unwritten: u64,
    /// From the least to the greatest.
    pub bins: Vec<u64>,
    pub map: Map,
}

impl Statistics {
    /// Where a number lies from the least, 0, to the greatest, 1.
    pub fn level(&self, number: f64) -> f64 {
        // Halves cannot overflow.
        let level = (number / 2.0 - self.least / 2.0) / (self.greatest / 2.0 - self.least / 2.0);
        if level.is_finite() { level } else { 0.5 }
    }

    #[inline]
    fn add(&mut self, value: Value, patch: usize, weight: f64) {
        let own = if value.is_unwritten { Patch::Unwritten } else { Patch::of(value.number) };
        match own {
            Patch::Number(number) => {
                (self.least, self.greatest) = (self.least.min(number), self.greatest.max(number));
                (self.finite, self.mean) = (self.finite + 1, self.mean + number * weight);
                self.zeros += u64::from(number == 0.0);
            }
            Patch::Nan => self.nans += 1,
            Patch::Infinite => self.infinities += 1,
            Patch::Unwritten | Patch::Empty => self.unwritten += 1,
        }
        self.map.patches[patch] = self.map.patches[patch].or(own);
    }
}

/// The elements whose bits differ.
#[derive(Clone, Debug)]
pub struct Changes {
    pub count: u64,
    pub first: u64,
    pub last: u64,
    /// Among those that were numbers, and still are.
    pub largest: Option<f64>,
    /// Of the differences. One that was no number before is `Unwritten`.
    pub map: Map,
}

impl Changes {
    fn add(&mut self, index: u64, [before, after]: [Value; 2], patch: usize) {
        (self.first, self.last, self.count) = (self.first.min(index), index, self.count + 1);
        let own = match Patch::of(after.number) {
            Patch::Number(_) if before.is_unwritten || !before.number.is_finite() => Patch::Unwritten,
            Patch::Number(number) => {
                let distance = (number - before.number).abs().min(f64::MAX);
                self.largest = Some(self.largest.unwrap_or(0.0).max(distance));
                Patch::Number(distance)
            }
            other => other,
        };
        self.map.patches[patch] = self.map.patches[patch].or(own);
    }
}

#[derive(Clone, Debug)]
pub struct Summary {
    /// Before and after.
    pub sides: [Statistics; 2],
    pub changes: Changes,
    /// How many elements a row of the maps stands for.
    pub columns: u64,
}

impl Summary {
    pub fn of(array: &Array, progress: &Progress) -> io::Result<Self> {
        let count = array.count.max(1);
        // One long row is folded into a picture that is wider than high.
        let columns = array.form.columns().unwrap_or((2 * count.isqrt()).next_power_of_two().max(32)).min(count);
        let rows = count.div_ceil(columns);
        let sides = [rows.min(MAP_SIDES[0]), columns.min(MAP_SIDES[1])];
        let map =
            Map { sides: sides.map(|it| it as usize), patches: vec![Patch::Empty; (sides[0] * sides[1]) as usize] };
        let (least, greatest, bins) = (f64::INFINITY, f64::NEG_INFINITY, vec![0; BINS]);
        let (finite, mean, nans, infinities, zeros, unwritten) = Default::default();
        let none =
            Statistics { finite, least, greatest, mean, nans, infinities, zeros, unwritten, bins, map: map.clone() };
        let changes = Changes { count: 0, first: u64::MAX, last: 0, largest: None, map };
        let mut summary = Self { sides: [none.clone(), none], changes, columns };
        // A power of two costs no precision, and keeps the sum from overflowing.
        let weight = (count.next_power_of_two() as f64).recip();
        array.scan(0, progress, |first, [before, after]| {
            for ((&before, &after), index) in before.iter().zip(after).zip(first..) {
                let patch =
                    (index / columns * sides[0] / rows * sides[1] + index % columns * sides[1] / columns) as usize;
                summary.sides[0].add(before, patch, weight);
                summary.sides[1].add(after, patch, weight);
                if before.bits != after.bits {
                    summary.changes.add(index, [before, after], patch);
                }
            }
            ControlFlow::<()>::Continue(())
        })?;
        summary.sides.iter_mut().for_each(|side| side.mean /= side.finite as f64 * weight);
        array.scan(0, progress, |_, both| {
            for (side, values) in summary.sides.iter_mut().zip(both) {
                for value in values.iter().filter(|value| !value.is_unwritten && value.number.is_finite()) {
                    let bin = (side.level(value.number) * BINS as f64) as usize;
                    side.bins[bin.min(BINS - 1)] += 1;
                }
            }
            ControlFlow::<()>::Continue(())
        })?;
        Ok(summary)
    }
}
