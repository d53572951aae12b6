//! The stretch of time that a screen shows, across its columns.

use super::canvas::Canvas;
use super::theme;
use crate::index::Direction;
use hiptape_analysis::phrase::{Phrase, Tone};
use hiptape_analysis::units;
use std::ops::Range;

#[derive(Clone, Copy, Debug)]
pub struct Axis {
    start_ns: u64,
    len_ns: u64,
    pub columns: i64,
}

impl Default for Axis {
    fn default() -> Self {
        Self { start_ns: 0, len_ns: 1, columns: 1 }
    }
}

impl Axis {
    pub fn new(time: Range<u64>, columns: i64) -> Self {
        let columns = columns.max(1);
        let len_ns = time.end.saturating_sub(time.start).max(columns as u64);
        Self { start_ns: time.start.min(u64::MAX - len_ns), len_ns, columns }
    }

    /// Shows a time with a margin on each side.
    pub fn around(time: Range<u64>, margin_percent: u64, columns: i64) -> Self {
        let margin = (time.end.saturating_sub(time.start) / 100).saturating_mul(margin_percent);
        Self::new(time.start.saturating_sub(margin)..time.end.saturating_add(margin), columns)
    }

    pub fn time(&self) -> Range<u64> {
        self.start_ns..self.start_ns + self.len_ns
    }

    pub fn len_ns(&self) -> u64 {
        self.len_ns
    }

    pub fn cell_ns(&self) -> u64 {
        (self.len_ns / self.columns as u64).max(1)
    }

    pub fn cell(&self, column: i64) -> Range<u64> {
        let edge = |column: i64| {
            let offset =
                (column.clamp(0, self.columns) as u128 * u128::from(self.len_ns)).div_ceil(self.columns as u128);
            self.start_ns + offset as u64
        };
        edge(column)..edge(column + 1)
    }

    pub fn middle(&self, column: i64) -> u64 {
        self.cell(column).start.midpoint(self.cell(column).end)
    }

    /// In eighths of a column. Times far outside are brought nearer.
    pub fn eighth(&self, time_ns: u64) -> i64 {
        let offset = i128::from(time_ns) - i128::from(self.start_ns);
        (offset * 8 * i128::from(self.columns))
            .div_euclid(self.len_ns.into())
            .clamp(-16, (8 * self.columns + 16).into()) as i64
    }

    pub fn column(&self, time_ns: u64) -> i64 {
        self.eighth(time_ns).div_euclid(8)
    }

    /// The same axis for a file whose recording began `offset_ns` later. Its cells before that are empty.
    pub fn cell_in(&self, column: i64, offset_ns: u64) -> Range<u64> {
        let cell = self.cell(column);
        cell.start.saturating_sub(offset_ns)..cell.end.saturating_sub(offset_ns)
    }

    /// Keeps `anchor_ns` in its column.
    pub fn zoom(&mut self, direction: Direction, anchor_ns: u64, end_ns: u64) {
        let anchor_ns = anchor_ns.clamp(self.start_ns, self.time().end);
        let wished = if direction == Direction::Forward { self.len_ns / 2 } else { self.len_ns.saturating_mul(2) };
        let len_ns = wished.min(end_ns).max(self.columns as u64);
        let before = u128::from(anchor_ns - self.start_ns) * u128::from(len_ns) / u128::from(self.len_ns);
        self.len_ns = len_ns;
        self.move_to(anchor_ns.saturating_sub(before as u64), end_ns);
    }

    pub fn pan(&mut self, columns: i64, end_ns: u64) {
        let shift = i128::from(columns) * i128::from(self.len_ns) / i128::from(self.columns);
        self.move_to((i128::from(self.start_ns) + shift).clamp(0, u64::MAX.into()) as u64, end_ns);
    }

    pub fn move_to(&mut self, start_ns: u64, end_ns: u64) {
        self.start_ns = start_ns.min(end_ns.saturating_sub(self.len_ns));
    }

    /// Pans to a time if it is out of view. Returns whether it did.
    pub fn reveal(&mut self, time_ns: u64, end_ns: u64) -> bool {
        let is_hidden = !self.time().contains(&time_ns);
        if is_hidden {
            self.move_to(time_ns.saturating_sub(self.len_ns / 2), end_ns);
        }
        is_hidden
    }

    /// Labels round times on the canvas's first row, and returns their columns.
    pub fn draw_ruler(&self, canvas: &mut Canvas) -> Vec<i64> {
        let label_width = units::moment(self.time().end, self.cell_ns().saturating_mul(10)).len() as u64 + 4;
        let mut steps = (0..19).flat_map(|power| [1, 2, 5].map(|digit| digit * 10u64.pow(power)));
        let step = steps.find(|step| *step / label_width.max(11) > self.cell_ns()).unwrap_or(u64::MAX);
        let ticks = (self.start_ns.div_ceil(step)..).map_while(|index| index.checked_mul(step));
        let draw = |tick| {
            let (column, label) = (
                self.column(tick),
                Phrase::of(Tone::Faint, if tick == 0 { "0".into() } else { units::moment(tick, step) }),
            );
            canvas.put(column, 0, '▏', theme::FAINT);
            if column + (label.width() as i64) < self.columns {
                canvas.text(column + 1, 0, &label);
            }
            column
        };
        ticks.take_while(|tick| *tick < self.time().end).map(draw).collect()
    }
}
